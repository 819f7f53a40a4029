"""Questions, and messages that reach a busy conversation. Each is in the context once, and none is lost."""

import asyncio
import os
import pty
import re
import signal
import subprocess
import threading
import uuid
from itertools import groupby

import pytest
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowUpdateFailedError

import headway
from headway.testing import call, calls, reply
from tests.rig import agent, eventually, is_well_formed, reaches, until

PNG = b"\x89PNG\r\n\x1a\n" + bytes(40)
HELPER = headway.Agent(name="helper", tools=["ask_user"])


@pytest.fixture
def c():
    return uuid.uuid4().hex


class Shop:
    def __init__(self):
        self.begun, self.go, self.refunds = threading.Event(), threading.Event(), []

    def check(self) -> str:
        self.begun.set()
        return self.go.wait(60) and "checked"

    def refund(self) -> str:
        self.refunds.append(1)
        return "refunded"

    @headway.tool(approval="always")
    def big_refund(self) -> str:
        return self.refund()


def echo(request):
    return "|".join(request.results)


def asking(depth):
    top = agent("ask_user", subagents=[HELPER])
    return top, [*[call("helper", task="Ask")] * depth, call("ask_user", question="Which?")]


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize("how", ["answer", "signal", "queue", "steer", "interrupt", "reject"])
@pytest.mark.slow
async def test_a_question_outlives_its_worker_and_takes_one_answer(scripted, connect, c, depth, how):
    top, script = asking(depth)
    a = scripted(*script, echo)
    async with connect(top, a=a) as client:
        turn = await client.run("default", "Go", conversation=c)
    assert (turn.status, turn.question, turn.stop) == ("AWAITING_INPUT", "Which?", None)
    async with connect(top, a=a) as client:
        handle = client.turn(turn.turn_id)
        if how == "answer":
            assert await handle.answer("Blue") and not await handle.answer("Red")
        elif how == "signal":
            await client.temporal.get_workflow_handle(turn.turn_id).signal("answer", "Blue")
        else:
            handle = await client.start("default", "Blue", conversation=c, message_id="m", if_busy=how)
        ended = await handle.wait()
        assert (ended.turn_id, ended.output, ended.question) == (turn.turn_id, "Blue", None)
        if how not in ("answer", "signal"):
            assert await client.run("default", "Blue", conversation=c, message_id="m") == ended
        events = [event async for event in handle.events()]
        assert (await client.run("default", "Thanks", conversation=c)).status == "COMPLETED"
    said = [
        (e.kind, e.data.get("text", e.data.get("output")))
        for e in events
        if e.kind in ("message", "question", "answer")
    ]
    assert said == [("message", "Go"), ("question", "Which?"), ("message", "Blue"), ("answer", "Blue")]
    assert a.requests[-1].user_messages == ["Go", "Thanks"] and len(a.requests) == 3 + 2 * depth


async def test_a_repeated_answer_does_not_answer_the_next_question(scripted, connect):
    a = scripted(calls(call("ask_user", question="Colour?"), call("ask_user", question="Size?")), echo)
    async with connect(agent("ask_user"), a=a) as client:
        turn = await client.start("default", "Go")
        first, stale = await turn.wait(), client.turn(turn.turn_id)
        await stale.status()
        assert await turn.answer("Blue") and (await turn.wait()).question == "Size?"
        assert not await stale.answer("Blue")
        workflow = client.temporal.get_workflow_handle(turn.turn_id)
        for bad in ({"text": "Blue", "question_id": first.question_id}, {"text": " "}, {"txt": "L"}):
            await workflow.signal("answer", bad)
            with pytest.raises(WorkflowUpdateFailedError):
                await workflow.execute_update("answer", bad)
        assert await workflow.execute_update("answer", {"text": "L"}) and (await turn.wait()).output == "Blue|L"


@pytest.mark.slow
async def test_sub_agents_side_by_side_ask_one_at_a_time(scripted, connect):
    def script(request):
        if request.results:
            return echo(request)
        if request.last_message == "Go":
            return calls(call("helper", task="1"), call("helper", task="2"))
        return call("ask_user", question=request.last_message)

    async with connect(agent(subagents=[HELPER]), a=scripted(script)) as client:
        turn = await client.start("default", "Go")
        while question := (await turn.wait()).question:
            assert await turn.answer(f"to {question}")
        assert (await turn.wait()).output == "to 1|to 2"
        kinds = [event.kind async for event in turn.events() if event.kind in ("message", "question")]
    assert kinds == ["message", *["question", "message"] * 2]


@pytest.mark.slow
async def test_only_a_later_message_of_the_same_context_is_the_answer(scripted, connect, c):
    shop = Shop()
    a = scripted(call("check"), call("ask_user", question="Which?"), "Done.")
    async with connect(agent(shop.check, "ask_user"), a=a) as client:
        first = await client.start("default", "Go", conversation=c, context="acme")
        early = await client.start("default", "Early", conversation=c, context="acme")
        await reaches(early, "QUEUED")
        shop.go.set()
        await first.wait()
        other = await client.start("default", "Other", conversation=c, context="zeta", if_busy="steer")
        await client.run("default", "This", conversation=c, context="acme", files=[headway.File(PNG, "image/png")])
        assert [(await each.wait()).message_id for each in (early, other)] != [(await first.wait()).message_id] * 2
    assert a.requests[2].results[1] == "This" and "image" in str(a.requests[2].messages)
    assert a.requests[-1].user_messages[-2:] == ["Early", "Other"]


@pytest.mark.slow
async def test_a_question_that_no_one_answers_ends_its_turn(scripted, connect):
    async with connect(
        agent("ask_user", limits={"max_wait_seconds": 0.5}), a=scripted(call("ask_user", question="?"))
    ) as client:
        assert "no one answered" in (await reaches(await client.start("default", "Go"), "FAILED")).stop.reason


async def send(how, client, turn, c, text="Do not refund"):
    if how == "steer":
        return await turn.steer(text, message_id=text)
    return await client.start("default", text, conversation=c, message_id=text, if_busy="steer")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["steer", "start"])
@pytest.mark.parametrize("when", ["a tool runs", "the model calls", "the model answers", "approval", "a question"])
async def test_a_steering_message_is_seen_once_before_the_next_call_and_the_end(scripted, connect, c, how, when):
    shop = Shop()
    first = {
        "a tool runs": calls(call("check"), call("refund")),
        "the model calls": lambda _: shop.check() and call("refund"),
        "the model answers": lambda _: shop.check() and "I will refund.",
        "approval": call("big_refund"),
        "a question": calls(call("check"), call("ask_user", question="Sure?"), call("refund")),
    }[when]
    a = scripted(first, "Left alone.")
    async with connect(agent(shop.check, shop.refund, shop.big_refund, "ask_user"), a=a) as client:
        turn = await client.start("default", "Refund", conversation=c)
        await (turn.wait() if when == "approval" else eventually(shop.begun.is_set))
        handles = [await send(how, client, turn, c) for _ in "12"]
        await turn.approve()
        shop.go.set()
        ended = [await each.wait() for each in (turn, *handles)]
        ended += [await (await send(road, client, turn, c)).wait() for road in ("steer", "start")]
        messages = await client.messages(c)
    assert {(each.turn_id, each.output) for each in ended} == {(turn.turn_id, "Left alone.")} and not shop.refunds
    assert len(a.requests) == 2 and a.requests[1].user_messages == ["Refund", "Do not refund"]
    assert is_well_formed(a.requests[1]) and [m["content"] for m in messages[-2:]] == ["Do not refund", "Left alone."]


@pytest.mark.parametrize("how", ["steer", "start"])
@pytest.mark.slow
async def test_a_message_sent_with_no_worker_up_still_comes_before_a_later_approval(
    scripted, connect, c, how, tmp_path, headway_server
):
    shop = Shop()
    a = scripted(call("big_refund"), "Left alone.")
    async with connect(agent(shop.big_refund), a=a) as client:
        turn = await client.run("default", "Refund", conversation=c)
    async with headway.connect(
        address=headway_server, task_queue=client.task_queue, home=tmp_path / ".headway"
    ) as remote:
        await send(how, remote, remote.turn(turn.turn_id), c)
        await remote.temporal.get_workflow_handle(turn.turn_id).signal("approve", turn.pending[0].id)
    async with connect(agent(shop.big_refund), a=a) as client:
        assert (await client.turn(turn.turn_id).wait()).output == "Left alone." and not shop.refunds
    assert a.requests[1].last_message == "Do not refund"


@pytest.mark.parametrize("how", ["steer", "start"])
async def test_steering_reaches_a_sub_agent_before_its_call_runs(scripted, connect, c, how):
    shop = Shop()
    a = scripted(call("clerk", task="Refund"), call("big_refund"), "I did not.", "Left alone.")
    async with connect(agent(subagents=[headway.Agent(name="clerk", tools=[shop.big_refund])]), a=a) as client:
        turn = await client.start("default", "Refund", conversation=c)
        await turn.wait()
        assert (await (await send(how, client, turn, c)).wait()).output == "Left alone." and not shop.refunds
    assert [str(request.messages).count("Do not refund") for request in a.requests] == [0, 0, 1, 1]


@pytest.mark.parametrize("how", ["steer", "start"])
@pytest.mark.parametrize("ending", ["completed", "cancelled"])
async def test_a_message_that_its_turn_ends_without_starts_a_new_one(scripted, connect, c, how, ending):
    a = scripted("One." if ending == "completed" else call("mark_blocked", reason="?"), "Two.")
    async with connect(agent("list_files"), a=a) as client:
        turn = await client.start("default", "Go", conversation=c, labels={"tenant": "acme"})
        await turn.wait()
        handle = await send(how, client, turn, c, "More")
        await turn.cancel()
        second = await handle.wait()
    assert (second.output, second.conversation_id) == ("Two.", c) and second.turn_id != turn.turn_id
    assert a.requests[1].user_messages == ["Go", "More"] and (how == "start" or second.labels == {"tenant": "acme"})


@pytest.mark.slow
async def test_messages_that_race_with_endings_are_each_in_the_context_once(scripted, connect, c, store_url):
    async with connect(agent(), a=scripted(reply("a b c", pause=0.02)), store=store_url) as client:
        turn, handles = await client.start("default", "first", conversation=c), []
        for n in range(24):
            await asyncio.sleep(n % 6 * 0.04)
            handles.append(turn := await send(["steer", "start", "steer"][n % 3], client, turn, c, str(n)))
        assert {(await each.wait()).status for each in handles} == {"COMPLETED"}
        messages = await client.messages(c)
    said = [message["content"] for message in messages if message["role"] == "user"]
    assert sorted(said) == sorted(["first", *map(str, range(24))]) and messages[-1]["role"] == "assistant"


@pytest.mark.slow
async def test_more_messages_than_a_turn_can_hold_are_not_lost(scripted, connect, c):
    shop = Shop()
    async with connect(
        agent(shop.check, limits={"context_tokens": 10**6}), a=scripted(call("check"), "Done.")
    ) as client:
        turn = await client.start("default", "Go", conversation=c)
        await eventually(shop.begun.is_set)
        handles = [await turn.steer(f"{n} {'x' * 90_000}") for n in range(7)]
        shop.go.set()
        for handle in handles:
            await handle.wait()
        said = [m["content"][0] for m in await client.messages(c) if m["role"] == "user"]
    assert sorted(said) == [*"0123456G"]


@pytest.mark.slow
@pytest.mark.parametrize("depth", [0, 1])
async def test_an_interruption_lets_a_write_finish_and_keeps_every_message(scripted, connect, c, depth):
    shop = Shop()
    a = scripted(*[call("clerk", task="Go")] * depth, calls(call("check"), call("refund")), "Done.")
    clerk = headway.Agent(name="clerk", tools=[shop.check, shop.refund])
    async with connect(agent(shop.check, shop.refund, subagents=[clerk]), a=a) as client:
        turns = [await client.start("default", "1", conversation=c)]
        await eventually(shop.begun.is_set)
        turns += [await client.start("default", text, conversation=c, if_busy="interrupt") for text in "23"]
        await asyncio.sleep(2)  # Long enough for a cancellation to reach the tool, if one were sent.
        shop.go.set()
        ended = [await turn.wait() for turn in turns]
    assert [(turn.status, turn.stop and turn.stop.code) for turn in ended] == [
        *[("CANCELLED", "SUPERSEDED")] * 2,
        ("COMPLETED", None),
    ]
    assert a.requests[-1].user_messages == ["1", "2", "3"] and not shop.refunds and not ended[0].stop.evidence
    assert "check" in a.requests[-1].results[0]


async def test_a_rejected_message_leaves_no_trace_and_can_be_sent_again(scripted, connect, c):
    shop = Shop()
    async with connect(agent(shop.check), a=(a := scripted(call("check"), "Done."))) as client:
        first = await client.start("default", "1", conversation=c, if_busy="reject")
        with pytest.raises(headway.Conflict, match=first.turn_id):
            await client.start("default", "2", conversation=c, message_id="m", if_busy="reject")
        shop.go.set()
        await first.wait()
        assert (await client.run("default", "2", conversation=c, message_id="m", if_busy="reject")).output == "Done."
    assert a.requests[-1].user_messages == ["1", "2"]


@pytest.mark.slow
async def test_a_plain_temporal_client_steers_and_gets_the_answer(scripted, connect, c):
    shop = Shop()
    async with connect(agent(shop.big_refund), a=scripted(call("big_refund"), "Left alone.")) as client:
        turn = await client.run("default", "Refund", conversation=c)
        request = {"message": "No", "conversation_id": c, "if_busy": "steer"}
        result = await client.temporal.execute_workflow("AgentTurn", request, id=c, task_queue=client.task_queue)
        assert (result["turn_id"], result["output"]) == (turn.turn_id, "Left alone.")
        assert [each.turn_id for each in await client.turns(conversation=c)] == [turn.turn_id]


@pytest.mark.slow
async def test_one_cursor_covers_a_turn_and_its_sub_agents(scripted, connect, store_url):
    @headway.tool(approval="always")
    def publish(text: str) -> str:
        return "published"

    a = scripted(call("writer", task="Write"), call("publish", text="x" * 5000), "Written.", "Done.")
    async with connect(
        agent(subagents=[headway.Agent(name="writer", tools=[publish])]), a=a, store=store_url
    ) as client:
        turn = await client.start("default", "Go")
        events = [event async for event in turn.events(subagents=True)]
        (pending,) = [event.data for event in events if event.kind == "pending"]
        await turn.approve(pending["id"])
        events += [event async for event in turn.events(events[-1].number, subagents=True)]
        own = [event async for event in turn.events()]
    assert pending["arguments"] == {"text": "x" * 5000} and own == [e for e in events if e.turn_id == turn.turn_id]
    assert [e.number for e in events] == sorted({e.number for e in events})
    told = [(e.kind, e.turn_id == turn.turn_id) for e in events if e.kind in ("message", "call", "decision", "answer")]
    assert told == [
        ("message", True),
        ("message", False),
        ("decision", True),
        ("call", False),
        ("answer", False),
        ("answer", True),
    ]


@pytest.mark.slow
def test_the_commands_answer_steer_and_reject(scripted, site):
    a = scripted(call("ask_user", question="Which?"), call("shell", command="true"), lambda r: r.last_message)
    site.configure(a, 'tools = ["ask_user", "shell"]', '[tools.shell]\napproval = "always"')
    site.worker()
    asked = site.run("run", "Go", "--conversation", site.folder.name)
    turn_id = asked.stderr.split()[0]
    assert asked.returncode == 3 and "Which?" in asked.stderr and f"headway answer {turn_id}" in asked.stderr
    assert site.json("answer", turn_id, "Blue", status=3)["status"] == "AWAITING_APPROVAL"
    busy = site.run("start", "And", "--conversation", site.folder.name, "--if-busy", "reject")
    assert busy.returncode == 2 and "busy" in busy.stderr
    assert (
        site.run("steer", turn_id, "Stop").stdout == "Stop\n" and site.run("steer", turn_id, "More").stdout == "More\n"
    )


@pytest.mark.slow
def test_chat_takes_an_answer_and_resumes(scripted, site):
    a = scripted(
        call("ask_user", question="Which?"),
        call("mark_blocked", reason="?"),
        lambda r: f"{r.results[0]} {r.last_message}",
    )
    site.configure(a, 'tools = ["ask_user"]')
    site.worker()
    done = site.run("chat", input="/resume\nGo\nBlue\n/resume Try again\n")
    assert done.stdout == "Which?\nBlue Try again\n" and "nothing to resume" in done.stderr


def shown_until(keyboard, text, screen=b""):
    while text not in screen:
        more = os.read(keyboard, 4096)
        assert more, screen
        screen += more
    return screen


@pytest.mark.slow
def test_on_a_terminal_run_prompts_for_an_answer_and_takes_a_reason_for_a_denial(scripted, site):
    a = scripted(call("ask_user", question="Which?"), call("shell", command="true"), echo)
    site.configure(a, 'tools = ["ask_user", "shell"]')
    site.worker()
    keyboard, terminal = pty.openpty()
    run = site.spawn("run", "Go", stdin=terminal, stderr=terminal)
    assert b"Which?" in shown_until(keyboard, b"Answer:")
    os.write(keyboard, b"Blue\n")
    shown_until(keyboard, b"[y/N]")
    os.write(keyboard, b"no, not on Fridays\n")
    assert (
        run.communicate(timeout=60)[0]
        == "Blue|A person denied this call, and it did not run. Their reason: not on Fridays\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("grace", "finishes"), [(60, True), (1, False)])
def test_ctrl_c_during_a_write_says_what_becomes_of_it(scripted, laptop, grace, finishes):
    tools = """
        def pay() -> str:
            open("begun", "w").close()
            while not os.path.exists("go"):
                time.sleep(0.05)
            return "paid"
    """
    laptop.configure(scripted(call("pay"), echo), 'tools = ["mytools:pay"]', tools=tools)
    chat = laptop.spawn("chat", stdin=subprocess.PIPE, env={"HEADWAY_GRACE_SECONDS": str(grace)})
    print("Pay", file=chat.stdin, flush=True)
    until((laptop.folder / "begun").exists)
    chat.send_signal(signal.SIGINT)
    said = shown_until(chat.stderr.fileno(), b"may or may not have happened.").decode()
    assert "pay() is still running" in said and f"up to {grace} s to finish" in said
    if finishes:
        laptop.write("go", "")
    chat.communicate(timeout=90)
    turn = laptop.json("wait", re.search(r"headway wait (turn-\w+)", said)[1], status=0 if finishes else 3)
    assert turn["output"] == "paid" if finishes else turn["stop"]["code"] == "OUTCOME_UNKNOWN"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["steer", "start"])
async def test_messages_keep_their_order_around_an_interruption(scripted, connect, c, how):
    shop = Shop()
    a = scripted(calls(call("check"), call("refund")), lambda r: "Done." if r.last_message == "4" else call("refund"))
    async with connect(agent(shop.check, shop.refund), a=a) as client:
        first = await client.start("default", "1", conversation=c)
        await eventually(shop.begun.is_set)
        await send(how, client, first, c, "2")
        await client.start("default", "3", conversation=c, if_busy="interrupt")
        last = await send("start", client, first, c, "4")
        shop.go.set()
        assert (await last.wait()).output == "Done."
        roles = [message["role"] for message in await client.messages(c)]
    assert a.requests[-1].user_messages == [*"1234"] and len(a.requests) == 2 and not shop.refunds
    assert roles == ["user", "assistant", "tool", "tool", "user", "user", "user", "assistant"]


async def test_a_call_that_was_made_before_the_answer_was_known_goes_back_to_the_model(scripted, connect):
    shop = Shop()
    async with connect(
        agent("ask_user", shop.refund), a=scripted(calls(call("ask_user", question="Sure?"), call("refund")), echo)
    ) as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        await turn.answer("No")
        assert (await turn.wait()).output.startswith("No|Not run") and not shop.refunds


@pytest.mark.slow
async def test_a_taken_message_stays_taken_when_its_own_workflow_runs_again(scripted, connect, c):
    """A reset does what a workflow task does that was lost after its activities had run."""
    a = scripted(call("ask_user", question="Which?"), call("ask_user", question="And?"), echo)
    async with connect(agent("ask_user"), a=a) as client:
        first = await client.run("default", "Go", conversation=c)
        own_id = (answer := await client.start("default", "Blue", conversation=c)).turn_id
        await answer.wait()
        workflow = client.temporal.get_workflow_handle(own_id)
        second_task = await eventually(lambda: second_task_of(workflow))
        reset = {"workflow_execution": {"workflow_id": own_id}, "workflow_task_finish_event_id": second_task}
        await client.temporal.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(namespace="default", request_id=c, **reset)
        )
        await answer.answer("Large")
        result = await asyncio.wait_for(workflow.result(), 60)
    assert (result["turn_id"], result["output"]) == (first.turn_id, "Blue|Large")


async def second_task_of(workflow):
    events = (await workflow.fetch_history()).events
    completed = [event.event_id for event in events if event.HasField("workflow_task_completed_event_attributes")]
    return completed[1] if len(completed) > 2 else None


@pytest.mark.parametrize("during", ["a quick read", "a hook"])
async def test_a_message_that_comes_during_a_local_activity_holds_the_next_call_back(scripted, connect, during):
    shop = Shop()

    class Slow(headway.Hooks):
        def before_call(self, run, tool, arguments):
            shop.check()

    tools = [headway.tool(effect="read")(shop.check), shop.refund]
    first = {"a quick read": calls(call("check"), call("refund")), "a hook": call("refund")}[during]
    async with connect(agent(*tools, hooks=[Slow] * (during == "a hook")), a=scripted(first, "Left alone.")) as client:
        turn = await client.start("default", "Refund")
        await eventually(shop.begun.is_set)
        await turn.steer("Do not")
        shop.go.set()
        assert (await turn.wait()).output == "Left alone." and not shop.refunds


@pytest.mark.parametrize("how", ["steer", "start"])
@pytest.mark.parametrize("asker", ["default", "clerk"])
async def test_the_task_that_passes_a_message_on_also_ends_the_wait_that_it_answers(scripted, connect, c, asker, how):
    """Between two tasks, a caller would take the old status for news."""
    delegating = [call("clerk", task="Refund")] * (asker == "clerk")
    a = scripted(*delegating, call("ask_user", question="Which?"), "Done.")
    async with connect(agent("ask_user", subagents=[headway.Agent(name="clerk", tools=["ask_user"])]), a=a) as client:
        turn = await client.start("default", "Refund", conversation=c)
        await turn.wait()
        assert (await (await send(how, client, turn, c)).wait()).output == "Done."
        events = (await client.temporal.get_workflow_handle(turn.turn_id).fetch_history()).events
    running = False
    for task in (
        list(group) for _, group in groupby(events, lambda e: e.HasField("workflow_task_started_event_attributes"))
    ):
        for event in task:
            if memo := event.workflow_properties_modified_event_attributes.upserted_memo.fields.get("turn"):
                running = b"AWAITING_INPUT" not in memo.data
        assert running or not any(
            e.HasField("signal_external_workflow_execution_initiated_event_attributes") for e in task
        )
