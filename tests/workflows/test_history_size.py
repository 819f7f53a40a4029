"""What grows with a user's data stays out of Temporal, and a long history rolls over in any wait."""

import asyncio
import json
import threading
import uuid

import pytest
from temporalio.service import RPCError

import headway
from headway.testing import call, calls, throttled, until_waiting
from tests.rig import TemporalServer, agent, eventually, histories, reaches
from tests.workflows.waiting.jobs import Jobs, starts

pytestmark = pytest.mark.slow

LONG = " ".join(f"λέξη{n}" for n in range(2500))  # 75 kB as JSON.


@pytest.fixture(scope="module")
def headway_server(tmp_path_factory):
    """With Temporal Cloud's memo limit, and with limits on signals and history that a test can reach."""
    limits = [
        "limit.memoSize.error=40960",
        "history.maximumSignalsPerExecution=150",
        "limit.historyCount.suggestContinueAsNew=120",
    ]
    with TemporalServer(tmp_path_factory.mktemp("strict"), settings=limits) as server:
        yield server.address


@headway.tool(approval="always")
def publish(text: str) -> str:
    return f"published {len(text)}"


async def history_bytes(client, turn_id):
    return sum(event.ByteSize() for history in await histories(client, turn_id) for event in history.events)


async def flood(client, turn_id, signals=400):
    async def taken():
        try:
            await client.temporal.get_workflow_handle(turn_id).signal("_child_pending", {"pending": [1]})
        except RPCError as error:  # A sender can outrun the worker, and fill a run before it has rolled over.
            assert "limit for signal events" in error.message
            return False
        return True

    for _ in range(signals):
        await eventually(taken)
    assert len(await histories(client, turn_id)) > 1


async def test_long_arguments_are_previews_in_temporal_and_whole_for_the_reviewer(scripted, connect):
    def script(request):
        if request.last_message != "Go":
            return request.results[0] if request.results else call("publish", text=LONG)
        return "Done." if request.results else calls(*(call("writer", task=str(n)) for n in range(8)))

    async with connect(agent(subagents=[headway.Agent(name="writer", tools=[publish])]), a=scripted(script)) as client:
        turn = await client.start("default", "Go")

        async def all_eight():
            return pending if len(pending := (await turn.status()).pending) == 8 else None

        pending = await eventually(all_eight)
        assert [each.arguments for each in pending] == [{"text": LONG}] * 8
        assert [each.arguments for each in (await client.turns(agent="default", limit=1))[0].pending] == [
            {"text": LONG}
        ] * 8
        for each in pending:
            await turn.approve(each.id)
        await reaches(turn, "COMPLETED")
        assert await history_bytes(client, turn.turn_id) < 8 * len(json.dumps(LONG)) / 2


async def test_a_client_with_no_store_still_sees_whole_arguments(scripted, connect, headway_server, tmp_path):
    async with connect(agent(publish), a=scripted(call("publish", text=LONG))) as client:
        turn_id = (await client.run("default", "Go")).turn_id
        options = {"address": headway_server, "task_queue": client.task_queue, "home": tmp_path / "elsewhere"}
        async with headway.connect(**options) as remote:
            assert (await remote.turn(turn_id).status()).pending[0].arguments == {"text": LONG}
        (shown,) = (await client.temporal.get_workflow_handle(turn_id).query("status"))["pending"]
    assert shown["partial"] and LONG.startswith(shown["arguments"]["text"].rstrip("…"))


async def test_a_stop_with_much_evidence_fits_in_the_memo(scripted, connect):
    async with connect(agent(publish), a=scripted(call("mark_blocked", reason="?"), "Done.")) as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        for n in range(20):
            await client.temporal.get_workflow_handle(turn.turn_id).signal(
                "resume", {f"{n}{'😀' * 400}": 1, "😀" * 300: 1, "😁" * 300: 1}
            )
        await turn.resume()
        assert (await turn.wait()).output == "Done."


async def test_a_sub_agents_answer_stays_out_of_its_parents_history(scripted, connect):
    a = scripted(call("writer", task="Write"), LONG * 3, "Done.")
    async with connect(
        agent(subagents=[headway.Agent(name="writer", limits={})], detector={"repeated_chars": 10**6}), a=a
    ) as client:
        turn = await client.run("default", "Go")
        assert turn.output == "Done." and await history_bytes(client, turn.turn_id) < 40_000
        (child,) = [e.data["child_id"] async for e in client.turn(turn.turn_id).events() if e.kind == "result"]
        assert (await client.turn(child).wait()).output == LONG * 3


async def test_a_duplicate_of_a_huge_answer_ends(scripted, connect):
    huge, conversation = " ".join(map(str, range(380_000))), uuid.uuid4().hex
    async with connect(agent(), a=scripted(huge)) as client:
        first = await client.run("default", "Go", conversation=conversation, message_id="m")
        request = {"message": "Go", "conversation_id": conversation, "message_id": "m"}
        started = await client.temporal.start_workflow(
            "AgentTurn", request, id=conversation, task_queue=client.task_queue
        )
        again = await asyncio.wait_for(started.result(), 40)
    assert first.output == huge and huge.startswith(again["output"][:1000]) and "Cut" in again["output"][-100:]


async def test_a_blocked_turn_outlasts_a_flood_of_signals(scripted, connect):
    a = scripted(call("mark_blocked", reason="stuck"), "Done.")
    async with connect(agent(publish), a=a) as client:
        turn = await client.start("default", "Go")
        before = await turn.wait()
        await flood(client, turn.turn_id)
        assert await turn.wait() == before
        await turn.resume("Go on.")
        assert (await turn.wait()).output == "Done." and a.requests[1].user_messages == ["Go", "Go on."]


@pytest.mark.parametrize("flooded", ["parent", "child", "both"])
@pytest.mark.parametrize("then", ["approve", "cancel"])
async def test_an_approval_in_a_sub_agent_outlasts_a_flood(scripted, connect, flooded, then):
    a = scripted(
        call("writer", task="Write"), call("publish", text="abc"), lambda r: r.results[0], lambda r: r.results[0]
    )
    async with connect(agent(subagents=[headway.Agent(name="writer", tools=[publish])]), a=a) as client:
        turn = await client.start("default", "Go")
        before = await turn.wait()
        described = await client.temporal.get_workflow_handle(turn.turn_id).describe()
        child = client.turn(described.raw_description.pending_children[0].workflow_id)
        for each in {"parent": [turn], "child": [child], "both": [child, turn, child]}[flooded]:
            await flood(client, each.turn_id, 200)
        assert (await turn.wait()).pending == before.pending
        await getattr(turn, then)()
        status = "COMPLETED" if then == "approve" else "CANCELLED"
        ended = await reaches(turn, status)
        assert (await child.wait()).status == status
    assert then == "cancel" or (ended.output, len(a.requests), ended.subagent_usage.tool_runs) == ("published 3", 4, 1)


async def test_a_timer_a_running_write_and_a_place_in_line_outlast_a_flood(scripted, connect):
    go, runs, conversation = threading.Event(), [], uuid.uuid4().hex

    def pay() -> str:
        runs.append(1)
        return go.wait(90) and "receipt"

    a = scripted(throttled(retry_after=8), call("pay"), lambda request: request.results[0], "Second.")
    async with connect(agent(pay), a=a) as client:
        first, second = [await client.start("default", text, conversation=conversation) for text in "12"]
        await eventually(lambda: a.requests)
        await flood(client, first.turn_id, 160)
        await flood(client, second.turn_id, 160)
        await eventually(lambda: runs)
        await flood(client, first.turn_id, 200)
        go.set()
        ended = await first.wait()
        assert (ended.output, ended.usage.model_requests, (await second.wait()).output) == ("receipt", 3, "Second.")
    assert runs == [1] and a.requests[1].at - a.requests[0].at >= 8


async def test_a_summary_is_bought_once_through_a_flood(scripted, connect):
    go = threading.Event()
    a = scripted("One.", "Two.", lambda _: go.wait(90) and "A summary.")
    async with connect(agent(limits={"keep_recent": 1}), a=a) as client:
        for text in "12":
            await client.run("default", text, conversation=client.task_queue)
        compacting = asyncio.create_task(client.compact("default", client.task_queue))
        await eventually(lambda: len(a.requests) == 3)
        await flood(client, client._connection.last_sent[client.task_queue, None], 200)
        go.set()
        assert (await compacting).usage.model_requests == 1 and len(a.requests) == 3


async def test_cancel_works_after_a_sub_agent_of_an_earlier_run_is_terminated(scripted, connect):
    a = scripted(call("writer", task="Write"), call("publish", text="abc"))
    async with connect(agent(subagents=[headway.Agent(name="writer", tools=[publish])]), a=a) as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        (child,) = (await client.temporal.get_workflow_handle(turn.turn_id).describe()).raw_description.pending_children
        await flood(client, turn.turn_id)
        await client.temporal.get_workflow_handle(child.workflow_id).terminate()
        await turn.cancel()
        await reaches(turn, "CANCELLED")


@pytest.mark.parametrize("in_a_subagent", [False, True])
async def test_a_waiting_turn_rolls_over_and_keeps_its_deadline(scripted, connect, in_a_subagent):
    jobs = Jobs()
    builder = headway.Agent(name="builder", models=["b/m"], tools=[jobs.tool])
    lead = scripted(starts("builder", task="Build") if in_a_subagent else starts())
    async with connect(agent(jobs.tool, subagents=[builder]), builder, a=lead, b=scripted(starts())) as client:
        handle = await client.start("default", "Go")
        before = await until_waiting(handle)
        await flood(client, handle.turn_id)
        after = await until_waiting(handle)
        assert (after.waiting, after.revision) == (before.waiting, before.revision)
        assert await client.complete(jobs.token, "passed")
        assert (await handle.wait()).output == "passed"
