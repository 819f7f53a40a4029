"""Work that no one watches: schedules, batches, many turns at once, and the morning after."""

import asyncio
import json
import signal
import threading
import uuid
from datetime import timedelta

import pytest
from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleIntervalSpec,
    ScheduleSpec,
    WorkflowFailureError,
)

import headway
from headway._cli.batch_file import read_jobs
from headway.testing import call, error
from tests.rig import TemporalServer, agent, eventually, until


@pytest.mark.slow
async def test_a_schedule_goes_on_after_a_turn_that_stops(scripted, connect):
    a = scripted(error(400, "No."), "Done.")
    async with connect(agent(), a=a) as client:
        name, given = client.task_queue, {"message": "Check the backups", "on_stuck": "fail"}
        action = ScheduleActionStartWorkflow("AgentTurn", given, id=name, task_queue=client.task_queue)
        spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(seconds=1))])
        schedule = await client.temporal.create_schedule(name, Schedule(action, spec))

        async def runs():
            return found if len(found := (await schedule.describe()).info.recent_actions) >= 2 else None

        try:
            first, second, *_ = [await client.turn(run.action.workflow_id).wait() for run in await eventually(runs)]
        finally:
            await schedule.delete()
    assert (first.status, first.stop.code, second.output) == ("FAILED", "PROVIDERS_EXHAUSTED", "Done.")


async def test_a_turn_that_fails_when_stuck_still_asks_its_manager(scripted, connect):
    manager = headway.Agent(name="lead", models=["lead/m"])
    a = scripted(call("escalate", reason="Which?"), call("escalate", reason="And now?"))
    mine = agent(manager=manager, on_stuck="fail", limits={"max_escalations": 1})
    async with connect(mine, manager, a=a, lead=scripted("The blue one.")) as client:
        turn = await client.run("default", "Go")
        with pytest.raises(WorkflowFailureError):
            await client.temporal.get_workflow_handle(turn.turn_id).result()
    assert (turn.status, turn.stop.code) == ("FAILED", "ESCALATION_REQUESTED")
    assert "The blue one." in json.dumps(a.requests[1].body)


async def test_a_turn_that_cannot_begin_fails_too(scripted, connect):
    config = {"mcp": {"gone": {"command": ["/no/such/program"]}}}
    async with connect(agent("mcp:gone", on_stuck="fail"), a=scripted("Done."), config=config) as client:
        turn = await client.run("default", "Go")
    assert (turn.status, turn.stop.code) == ("FAILED", "TOOL_BLOCKED")


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_busy_server_is_waited_for_and_one_that_is_gone_is_not(tmp_path):
    with TemporalServer(tmp_path, settings=["frontend.namespaceRPS=1"]) as server:
        async with headway.connect(address=server.address, config={}) as client:
            started = await asyncio.gather(*(client.start("default", f"Go {n}") for n in range(30)))
            assert len({turn.turn_id for turn in started}) == 30
            server.kill()
            failed = await asyncio.gather(*(client.start("default", "Go") for _ in range(200)), return_exceptions=True)
            assert {type(error) for error in failed} == {headway.Unavailable}


LINES = ['{"id": 1, "message": "Grüß dich"}', '{"id": "two", "message": "a\u2028b", "labels": null}']


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \n\n"])
def test_a_batchs_file_is_read_as_people_save_it(tmp_path, encoding, end):
    (tmp_path / "clean").write_text("\n".join(LINES) + "\n")
    (tmp_path / "saved").write_bytes(end.join(LINES).encode(encoding))
    assert read_jobs(tmp_path / "saved") == read_jobs(tmp_path / "clean")
    assert [job.request.message for job in read_jobs(tmp_path / "saved")] == ["Grüß dich", "a\u2028b"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"id": 3, "message": "Go"},', "one JSON object"),
        (b'{"id": "1", "message": "Go"}', "also that of line 1"),
        (b'{"id": 3, "mesage": "Go"}', "mesage"),
        (b'{"id": 3, "message": " "}', "empty"),
        (b'{"id": 3, "message": "Caf\xe9"}', "not UTF-8"),
        (b'{"id": 3, "message": "Go", "files": ["scan.png"]}', "scan.png"),
        (b"[" * 100_000, "one JSON object"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_named(tmp_path, line, words):
    (tmp_path / "jobs").write_bytes(LINES[0].encode() + b"\n\n" + line)
    with pytest.raises(headway.InvalidInput, match=f"line 3: .*{words}"):
        read_jobs(tmp_path / "jobs")


def jobs(site, *messages):
    run = uuid.uuid4().hex  # The tests share a server.
    lines = [
        {"id": n, "message": text, "context": run, "labels": {"n": str(n), "run": run}}
        for n, text in enumerate(messages)
    ]
    site.write("jobs.jsonl", "\n".join(map(json.dumps, lines)))
    return f"run={run}"


@pytest.mark.slow
def test_a_batch_that_is_interrupted_and_run_again_does_nothing_twice(site, scripted):
    go_on = threading.Event()
    a = scripted(lambda _: "Done." if len(a.requests) < 4 or go_on.wait(60) else "Late.")
    site.configure(a)
    site.worker()
    jobs(site, *(f"Job {n}" for n in range(8)))
    first = site.spawn("batch", "jobs.jsonl", "--concurrency", "2")
    until(lambda: len(a.requests) == 5)
    first.send_signal(signal.SIGTERM)
    assert "3 of 8, 3 COMPLETED" in first.communicate(timeout=60)[1] and first.returncode == 130
    go_on.set()
    done = site.run("batch", "jobs.jsonl")
    assert done.returncode == 0 and len(a.requests) == 8
    assert {(turn["id"], turn["output"]) for turn in map(json.loads, done.stdout.splitlines())} == {
        (n, "Done.") for n in range(8)
    }


@pytest.mark.slow
def test_a_batch_retries_what_failed_only_when_asked_and_then_remembers(site, scripted):
    a = scripted(lambda request: "Done." if request.last_message == "Good" else error(400, "No."))
    site.configure(a, 'on_stuck = "fail"')
    site.worker()
    jobs(site, "Good", "Bad")
    for flags, requests in (((), 2), ((), 2), (("--retry",), 3)):
        done = site.run("batch", "jobs.jsonl", *flags)
        assert (done.returncode, len(a.requests)) == (1, requests) and "add --retry" in done.stderr
    a.play("Done.")
    for flags in (("--retry",), (), ("--retry",)):
        assert (site.run("batch", "jobs.jsonl", *flags).returncode, len(a.requests)) == (0, 4)


async def test_a_sub_agent_that_finds_the_budget_spent_goes_on_with_its_parent(scripted, connect):
    a = scripted(call("helper", task="Look"), "Seen.", "Done.")
    async with connect(agent(subagents=[headway.Agent(name="helper")]), a=a) as client:
        await client.set_budget("night", max_total_tokens=1)
        handle = await client.start("default", "Go", budget="night")
        assert "night is spent" in (await handle.wait()).stop.reason
        await client.set_budget("night", max_total_tokens=None)
        await handle.resume()
        assert (await handle.wait()).output == "Done." and a.requests[-1].results == ["Seen."]


@pytest.mark.slow
def test_the_morning_after(site, scripted):
    mended = threading.Event()
    a = scripted(
        lambda request: (
            call("pay") if "Pay" in str(request.messages) else "Done." if mended.is_set() else error(400, "No.")
        )
    )
    site.configure(a, 'tools = ["mytools:pay"]', tools="def pay() -> str:\n    raise headway.OutcomeUnknown('lost')")
    site.worker()
    mine = ("--all", "--label", jobs(site, "Pay", *(f"Job {n}" for n in range(5))))
    assert site.run("batch", "jobs.jsonl").returncode == 3
    until(lambda: len(site.json("cancel", *mine, "--dry-run")) == 6)
    assert site.run("resume").returncode == site.run("resume", *mine, "--code", "NOPE").returncode == 2
    assert "1 turn(s) cancelled, 1 now CANCELLED" in site.run("cancel", *mine, "--label", "n=5").stdout
    mended.set()
    done = site.run("resume", *mine)
    assert "4 turn(s) resumed, 4 now COMPLETED" in done.stdout and "1 turn(s) with OUTCOME_UNKNOWN" in done.stderr
    assert site.json("cancel", *mine, "--code", "outcome_unknown")[0]["status"] == "CANCELLED"
