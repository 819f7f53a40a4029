"""The repeat detector in running turns."""

import itertools
from pathlib import Path

import pytest

import headway
from headway.testing import Response, call, calls, endless, reply
from tests.rig import account, agent, is_well_formed


@pytest.fixture
def runs():
    return []


@pytest.fixture
def deploy(runs):
    def deploy(env: str = "prod") -> str:
        runs.append(env)
        raise LookupError("secret db-url not found")

    return deploy


@pytest.fixture
def look(runs):
    @headway.tool(effect="read")
    def look(path: Path, lines: int = 10) -> str:
        runs.append(path.name)
        return f"the text of {path.name}"

    return look


def touch() -> str:
    return "ok"


@pytest.mark.slow
async def test_a_hopeless_call_runs_three_times_and_blocks_within_eight_requests(scripted, connect, deploy, runs):
    a = scripted(call("deploy", env="prod"))
    async with connect(agent(deploy), a=a) as client:
        turn = await client.run("default", "Go")
        shown = await account(client, turn)
        assert (turn.status, turn.stop.code, len(runs)) == ("BLOCKED", "LOOP_DETECTED", 3) and len(a.requests) <= 8
        assert turn.stop.reason == "deploy(env='prod') failed 3 times with: LookupError: secret db-url not found"
        assert turn.stop.evidence[-1] == "the model had been shown the earlier result"
        assert all(way in a.requests[-1].results[-1] and way in a.requests[-1].tools for way in WAYS_ON)
        await client.turn(turn.turn_id).resume("I have added the secret")
        assert (await client.turn(turn.turn_id).wait()).stop.code == "LOOP_DETECTED" and len(runs) == 6
    assert (shown.growth.cause, shown.repeated[0].kind, shown.tools["deploy"].runs) == ("repetition", "tool_calls", 3)


WAYS_ON = ("split_task", "mark_blocked", "escalate")


async def test_a_read_spelled_three_ways_runs_once(scripted, connect, look, runs, tmp_path):
    spellings = [
        call("look", path="a.txt"),
        call("look", lines=10, path="./x/../a.txt"),
        call("look", path=f"{tmp_path}/a.txt"),
    ]
    a = scripted(*spellings, "Done.")
    async with connect(agent(look), a=a) as client:
        turn = await client.run("default", "Go")
        counts = (await account(client, turn)).tools["look"]
    assert runs == ["a.txt"] and (counts.calls, counts.runs, counts.exact_repeats) == (3, 1, 2)
    assert ["reused" in result for result in a.requests[-1].results] == [False, True, True]


async def test_a_tools_own_normaliser_decides_what_is_the_same(scripted, connect, runs):
    @headway.tool(effect="read", normalize=headway.normalize_pytest_ids)
    def collect(test: str) -> str:
        runs.append(test)
        return "1 test"

    a = scripted(
        calls(call("collect", test="./tests//a.py::T::()::b"), call("collect", test="tests/a.py::T::b")), "Done."
    )
    async with connect(agent(collect), a=a) as client:
        await client.run("default", "Go")
    assert runs == ["tests/a.py::T::b"]


@pytest.mark.parametrize("between", ["write", "subagent", "turn", "person"])
async def test_reuse_ends_when_the_world_may_have_changed(scripted, connect, look, runs, between):
    read = call("look", path="a.txt")
    middle = {
        "write": [call("touch")],
        "subagent": [call("child", task="x"), "ok"],
        "turn": ["Done."],
        "person": [call("mark_blocked", reason="?")],
    }[between]
    async with connect(
        agent(look, touch, subagents=[headway.Agent(name="child")]), a=scripted(read, *middle, read, "Done.")
    ) as client:
        turn = await client.run("default", "Go")
        if between == "turn":
            await client.run("default", "Again", conversation=turn.conversation_id)
        await client.turn(turn.turn_id).resume()
        assert (await client.turn(turn.turn_id).wait()).status == "COMPLETED"
    assert runs == ["a.txt", "a.txt"]


@pytest.mark.parametrize("length", [2, 5])
async def test_a_cycle_is_stopped_within_fifteen_calls(scripted, connect, look, length):
    a = scripted(lambda request: call("look", path=f"{request.number % length}.txt"))
    async with connect(agent(look), a=a) as client:
        turn = await client.run("default", "Go")
    assert turn.stop.code == "LOOP_DETECTED" and turn.usage.tool_calls <= 15


@pytest.mark.slow
async def test_failed_pushes_count_together_and_later_turns_are_warned_sooner(scripted, connect, store_url):
    def sh(command: str) -> str:
        raise PermissionError(f"rejected: {command}")

    a = scripted(lambda request: call("sh", command=f"cd app && git push origin try-{request.number}"))
    async with connect(agent(sh), a=a, store=store_url) as client:
        turn = await client.run("default", "Go")
        assert turn.stop.code == "LOOP_DETECTED" and "git_operation" in turn.stop.reason and turn.usage.tool_calls <= 15
        results = a.requests[-1].results
        assert (
            "3 of the last 3 git_operation calls failed" in results[3] and "Why will this attempt differ" in results[5]
        )
        a.play(call("sh", command="git pull"), "Done.")
        assert (await client.run("default", "Go")).usage.tool_runs == 1
    assert "In earlier turns git_operation calls failed 5 times" in a.requests[-1].results[0]


async def test_a_new_reason_buys_one_attempt_a_bounded_number_of_times(scripted, connect, runs):
    @headway.tool(effect="read")
    def search(query: str) -> str:
        runs.append(query)
        return "No results."

    def answer(request):
        asked = request.results and "Why will" in request.results[-1]
        return (
            call("explain_retry", reason=f"idea {request.number}")
            if asked
            else call("search", query=f"q{request.number}")
        )

    async with connect(agent(search), a=scripted(answer)) as client:
        turn = await client.run("default", "Go")
    assert turn.stop.code == "LOOP_DETECTED" and len(runs) == 5 + 3


async def test_a_denied_model_can_really_split_the_task(scripted, connect, deploy):
    def answer(request):
        if request.last_message == "a smaller part":
            return "That part is done."
        last = request.results[-1] if request.results else ""
        return (
            last
            if "done" in last
            else call("split_task", task="a smaller part")
            if "Denied" in last
            else call("deploy")
        )

    a = scripted(answer)
    async with connect(agent(deploy, control_tools="when_needed"), a=a) as client:
        assert (await client.run("default", "Go")).output.startswith("That part is done.")
    assert a.requests[0].tools == ["deploy"] and "split_task" in a.requests[4].tools


async def test_a_tool_can_end_the_attempts_itself(scripted, connect):
    def deploy() -> None:
        raise headway.Blocked("the account is closed")

    a = scripted(calls(call("deploy"), call("touch")), "Done.")
    async with connect(agent(deploy, touch, preamble="House rules."), a=a) as client:
        turn = await client.run("default", "Go")
        assert (turn.stop.code, turn.stop.reason, turn.usage.tool_runs) == (
            "TOOL_BLOCKED",
            "deploy(): the account is closed",
            1,
        )
        await client.turn(turn.turn_id).resume()
        await client.turn(turn.turn_id).wait()
    assert is_well_formed(a.requests[1]) and a.requests[0].messages[0]["content"] == "House rules."


@pytest.mark.slow
async def test_a_poll_is_paced_and_stops_at_its_time_budget(scripted, connect):
    @headway.tool(effect="poll")
    def job() -> str:
        return "still running"

    a = scripted(call("job"))
    async with connect(agent(job, detector={"poll_seconds": 3}), a=a) as client:
        turn = await client.run("default", "Go")
        events = (await client.temporal.get_workflow_handle(turn.turn_id).fetch_history()).events
    timers = [e.timer_started_event_attributes.start_to_fire_timeout.seconds for e in events if e.event_type == 17]
    assert timers[:2] == [1, 2] and (turn.usage.tool_runs, turn.stop.code) == (3, "LOOP_DETECTED")


@pytest.mark.slow
async def test_a_test_that_fails_differently_after_each_edit_is_progress(scripted, connect):
    failures = itertools.count(12, -1)

    def edit(line: int) -> str:
        return "ok"

    def sh(command: str) -> str:
        raise RuntimeError(f"{next(failures)} tests failed")

    script = [step for line in range(12) for step in (call("edit", line=line), call("sh", command="pytest"))]
    async with connect(agent(edit, sh), a=scripted(*script, "Done.")) as client:
        turn = await client.run("default", "Go")
    assert (turn.status, turn.usage.tool_runs) == ("COMPLETED", 24)


async def test_endless_text_is_cut_off_corrected_once_handed_on_and_then_stopped(scripted, connect):
    thinking = Response(reasoning="Wait, let me think again. ", times=2000, pause=0.001)
    a, b, c = scripted(endless()), scripted(thinking, dialect="anthropic"), scripted()
    async with connect(agent(models=["a/m", "b/m", "c/m"], limits={"max_output_tokens": 500}), a=a, b=b, c=c) as client:
        turn = await client.run("default", "Go")
        shown = await account(client, turn)
    assert (turn.stop.code, len(a.requests), len(b.requests), len(c.requests)) == ("DEGENERATE_OUTPUT", 2, 1, 0)
    assert all(row.streamed_chars < 2500 for row in shown.requests) and shown.repeated[0].kind == "text_in_one_message"
    assert a.requests[0].hung_up and "kept repeating" in a.requests[1].last_message
    assert all(r.body["max_tokens"] == 500 and "lamp" not in str(r.body) for r in a.requests + b.requests)


async def test_endless_tool_arguments_run_no_tool(scripted, connect, look, runs):
    a = scripted(call("look", path="again and " * 500), "Sorry.")
    async with connect(agent(look), a=a) as client:
        assert (await client.run("default", "Go")).output == "Sorry." and not runs


async def test_a_coherent_reply_that_is_cut_off_is_continued_a_bounded_number_of_times(scripted, connect, look, runs):
    def part(request):
        return reply(f"This is part {request.number} of a long and careful answer, ", finish="length")

    half_a_call = Response(
        calls=(("look", '{"path": "a rather long name that is cut off in the mid'),), finish="length"
    )
    a = scripted(half_a_call, part, "and its end.", part)
    async with connect(agent(look), a=a) as client:
        assert (await client.run("default", "Go")).output == "This is part 2 of a long and careful answer, and its end."
        turn = await client.run("default", "Go")
    assert (turn.stop.code, turn.usage.model_requests, runs) == ("OUTPUT_TRUNCATED", 4, [])
    assert len({str(request.messages) for request in a.requests[3:]}) == 4


async def test_a_length_finish_after_a_few_tokens_takes_the_next_model(scripted, connect):
    a = scripted(reply("The", finish="length"))
    async with connect(agent(models=["a/m", "b/m"]), a=a, b=scripted("Whole.")) as client:
        assert (await client.run("default", "Go")).output == "Whole."
        stop = (await client.run("default", "Go", models=["a/m"])).stop
    assert stop.code == "OUTPUT_TRUNCATED" and "suspect" in stop.reason and len(a.requests) == 2
