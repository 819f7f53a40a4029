"""A turn from message to answer, its duplicates, and the order within a conversation."""

import asyncio
import threading
import uuid

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError
from temporalio.common import RawValue

import headway
from headway.testing import call, calls, cut_stream, outage, reply, stall
from tests.rig import account, agent, eventually, is_well_formed, reaches


@headway.tool(effect="read")
def lookup(n: int) -> str:
    """Fetch a record."""
    return f"record {n} ".ljust(2048, "x")


def plain_start(client, *arguments, id=None):
    return client.temporal.start_workflow(
        "AgentTurn", args=arguments, id=id or uuid.uuid4().hex, task_queue=client.task_queue
    )


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
async def test_a_model_calls_tools_and_answers(scripted, connect, dialect, store_url):
    a = scripted(
        calls(call("lookup", n=1), call("lookup", n=2)), reply("Both found.", input_tokens=70), dialect=dialect
    )
    async with connect(agent(lookup, instructions="Be brief."), a=a, store=store_url) as client:
        turn = await client.run("default", "Find 1 and 2")
    assert (turn.status, turn.output, turn.stop) == ("COMPLETED", "Both found.", None)
    assert (turn.usage.steps, turn.usage.model_requests, turn.usage.tool_calls, turn.usage.tool_runs) == (2, 2, 2, 2)
    assert turn.usage.input_tokens > 70 and turn.usage.output_tokens > 0
    assert [result[:8] for result in a.requests[1].results] == ["record 1", "record 2"]
    assert is_well_formed(a.requests[1]) and "Be brief." in str(a.requests[0].body)


async def test_a_plain_temporal_client_starts_and_queries_a_turn(scripted, connect):
    async with connect(agent(), a=scripted("Hello.")) as client:
        handle = await plain_start(client, {"agent": "default", "message": "Hi"}, id=(turn_id := uuid.uuid4().hex))
        result = await handle.result()
        assert await handle.query("status") == result
    assert (result["turn_id"], result["status"], result["output"], result["pending"]) == (
        turn_id,
        "COMPLETED",
        "Hello.",
        [],
    )


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([{"agent": "defualt", "message": "Hi"}], "did you mean 'default'"),
        ([{"mesage": "Hi"}], "did you mean 'message'"),
        ([{"message": " \n"}], "empty"),
        ([{"message": 7}], "message"),
        ([{"message": "x" * (1 << 20) + "y"}], "1 MiB"),
        ([{"message": "Hi", "conversation_id": "a\0b"}], "control codes"),
        ([{"message": "Hi", "models": ["nowhere/m"]}], "unknown provider"),
        (["Hi", "there", 3], "one JSON object"),
        ([], "one JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_input_fails_the_workflow_and_says_why(scripted, connect, arguments, named):
    async with connect(agent(), a=scripted()) as client:
        with pytest.raises(WorkflowFailureError) as failure:
            await (await plain_start(client, *arguments)).result()
    turn = failure.value.cause.details[0]
    assert (turn["status"], turn["stop"]["code"]) == ("FAILED", "INVALID_INPUT")
    assert named in turn["stop"]["reason"]


async def test_input_that_is_not_json_does_not_leave_the_workflow_running(scripted, connect):
    async with connect(agent(), a=scripted()) as client:
        handle = await plain_start(client, RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{oops")))
        assert (await client.turn(handle.id).wait()).status == "FAILED"


async def test_a_message_of_one_mebibyte_in_another_script_passes(scripted, connect):
    a = scripted("Read.")
    async with connect(agent(), a=a) as client:
        assert (await client.run("default", "λ" * (1 << 19))).output == "Read."
    assert a.requests[0].last_message == "λ" * (1 << 19)


@pytest.mark.slow
async def test_a_message_sent_500_times_is_answered_once(scripted, connect):
    a, message_id = scripted("First.", "Second."), uuid.uuid4().hex
    async with connect(agent(), a=a) as client:
        turns = await asyncio.gather(*(client.run("default", "Hi", message_id=message_id) for _ in range(500)))
    async with connect(agent(), a=a) as client:
        turns.append(await client.run("default", "Hi", message_id=message_id))
        with pytest.raises(headway.HeadwayError, match="another text") as refusal:
            await client.run("default", "Something else", message_id=message_id)
        assert refusal.value.__context__ is None
        await client.run("default", "And now?", conversation=turns[0].conversation_id)
    assert all(turn == turns[0] for turn in turns) and turns[0].output == "First."
    assert [request.user_messages for request in a.requests] == [["Hi"], ["Hi", "And now?"]]


@pytest.mark.slow
async def test_the_store_has_the_last_word_on_duplicates(scripted, connect, store_url):
    a = scripted(reply("Only once.", pause=0.1), "Twice!")
    request = {"message": "Hi", "conversation_id": uuid.uuid4().hex, "message_id": "m-1"}
    async with connect(agent(), a=a, store=store_url) as client:
        handles = await asyncio.gather(*(plain_start(client, request) for _ in range(5)))
        results = [await handle.result() for handle in handles]
        results.append(await (await plain_start(client, request, id=results[0]["turn_id"])).result())
        with pytest.raises(WorkflowFailureError) as failure:
            await (await plain_start(client, request | {"message": "Other"})).result()
        repeated = (await account(client, client.turn(results[0]["turn_id"]))).repeated
    assert all(result == results[0] for result in results) and results[0]["output"] == "Only once."
    assert len(a.requests) == 1 and "another text" in str(failure.value.cause)
    assert [each.kind for each in repeated] == ["input_dispatched_again"]


@pytest.mark.slow
async def test_messages_in_one_conversation_are_answered_in_order(scripted, connect, store_url):
    a, conversation = scripted(lambda request: f"re {request.last_message}"), uuid.uuid4().hex
    async with connect(agent(), a=a, store=store_url) as client:
        handles = [await client.start("default", str(n), conversation=conversation) for n in range(12)]
        assert [(await handle.wait()).output for handle in handles] == [f"re {n}" for n in range(12)]
    assert a.requests[-1].user_messages == [str(n) for n in range(12)]


@pytest.mark.slow
async def test_messages_sent_while_no_worker_is_up_keep_their_order(scripted, site):
    a, conversation = scripted("ok"), uuid.uuid4().hex
    site.configure(a)
    async with site.connect() as client:
        handles = [await plain_start(client, {"message": str(n), "conversation_id": conversation}) for n in range(10)]
        site.worker()
        await asyncio.gather(*(handle.result() for handle in handles))
    assert a.requests[-1].user_messages == [str(n) for n in range(10)]


@pytest.mark.slow
async def test_a_message_queued_during_fallbacks_is_stored_once(scripted, connect):
    release = threading.Event()
    a, b, c = scripted(lambda _: release.wait(30) and outage()), scripted(outage()), scripted("ok")
    async with connect(agent(models=["a/m", "b/m", "c/m"]), a=a, b=b, c=c) as client:
        first = await client.start("default", "one", conversation=(conversation := uuid.uuid4().hex))
        await eventually(lambda: a.requests)
        second = await client.start("default", "two", conversation=conversation)
        assert (await reaches(second, "QUEUED")).waiting.turn_id == first.turn_id
        release.set()
        assert [(await turn.wait()).status for turn in (first, second)] == ["COMPLETED"] * 2
    assert [request.user_messages for request in c.requests] == [["one"], ["one", "two"]]


async def test_a_terminated_turn_does_not_hold_up_its_conversation(scripted, connect):
    a = scripted(stall(), "ok")
    async with connect(agent(), a=a) as client:
        first = await client.start("default", "one", conversation=(conversation := uuid.uuid4().hex))
        await eventually(lambda: a.requests)
        await client.temporal.get_workflow_handle(first.turn_id).terminate()
        assert (await client.run("default", "two", conversation=conversation)).output == "ok"
        assert (await first.wait()).status == "FAILED"


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
async def test_a_stream_cut_short_runs_no_tool_and_leaves_no_fragment(scripted, connect, dialect):
    cut_call = reply("Let me look", calls=(("lookup", {"n": 1}),), finish="cut")
    a = scripted(cut_call, cut_stream("A fragm"), "Whole.", dialect=dialect)
    async with connect(agent(lookup), a=a) as client:
        turn = await client.run("default", "Hi")
    assert (turn.output, turn.usage.tool_runs, turn.usage.model_requests) == ("Whole.", 0, 3)
    assert a.requests[0].messages == a.requests[2].messages


@pytest.mark.slow
async def test_keep_alive_bytes_do_not_hold_off_the_time_out(scripted, connect):
    a = scripted(stall(), stall("Some text"), "ok")
    patience = {"providers": {"a": {"first_token_seconds": 1, "idle_seconds": 0.3}}}
    async with connect(agent(fallback={"rules": {"transient": {"retries": 9}}}), a=a, config=patience) as client:
        turn = await client.run("default", "Hi")
        rows = (await account(client, turn)).requests
    assert turn.output == "ok" and all(row.error.startswith("timed out waiting for content") for row in rows[:2])
    assert rows[0].error.endswith("first_token_seconds (1)") and rows[1].error.endswith("idle_seconds (0.3)")


async def test_a_provider_that_reuses_one_call_id_loses_no_result(scripted, connect):
    ran = []

    def send(to: str) -> str:
        ran.append(to)
        return f"sent {len(ran)}"

    a = scripted(*(reply("", calls=(("send", {"to": to}),), call_id="call_0") for to in "xyyz"), "Done.")
    async with connect(agent(send), a=a) as client:
        await client.run("default", "Hi")
    assert ran == list("xyyz") and a.requests[-1].results == [f"sent {n}" for n in (1, 2, 3, 4)]
    assert all(map(is_well_formed, a.requests))


@pytest.mark.slow
async def test_100_steps_leave_under_500_kb_of_history(scripted, connect):
    a = scripted(lambda request: call("lookup", n=request.number) if request.number <= 100 else "Done.", keep=1)
    async with connect(agent(lookup, limits={"max_steps": 101}), a=a) as client:
        turn = await client.run("default", "Go")
        described = await client.temporal.get_workflow_handle(turn.turn_id).describe()
    assert (turn.usage.tool_runs, described.status) == (100, WorkflowExecutionStatus.COMPLETED)
    assert described.raw_info.history_size_bytes < 500_000 and described.history_length > 600
