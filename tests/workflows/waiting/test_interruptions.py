"""What a message, a cancel or a deletion does to a wait, and how an outcome reaches the conversation afterwards."""

import asyncio
import random

import pytest

import headway
from headway._temporal import follow_up
from headway.testing import call, fast_forward, until_waiting
from tests.rig import agent, eventually, is_well_formed, reaches
from tests.workflows.waiting.jobs import Jobs, later_turn, starts, times_said


async def left_pending(client, **options):
    """Gives a turn that has answered a question while its job goes on."""
    handle = await client.start("default", "Go", conversation="c", **options)
    await until_waiting(handle)
    news = await client.run("default", "Any news?", conversation="c", context=options.get("context"))
    assert news.output.startswith("Still pending: CI has started.") and news.turn_id == handle.turn_id
    return handle


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["openai", "anthropic", "responses", "gemini", "converse"])
async def test_a_later_result_starts_a_turn_like_the_first_and_is_no_users_words(scripted, connect, dialect):
    jobs = Jobs()
    model = scripted(starts(), dialect=dialect)
    contexts = []

    def instructions(run):
        contexts.append(run.context)
        return "Be brief."

    async with connect(agent(jobs.tool, instructions=instructions), a=model) as client:
        await client.set_budget("team", max_total_tokens=10**6)
        first = await left_pending(client, context={"tenant": "acme"}, labels={"team": "ops"}, budget="team")
        (listed,) = await client.conversations()
        assert [each.reason for each in listed.outstanding] == ["CI has started."] and listed.open_turn is None
        assert (
            (await client.history("c")).outstanding
            == (await client.show(first.turn_id)).outstanding
            == listed.outstanding
        )
        assert await client.complete(jobs.token, "All passed.")
        handle = await later_turn(client)
        turn = await handle.wait()
        events = [event async for event in handle.events()]
        messages = await client.messages("c")
        charged = (await client.budget("team")).total_tokens
        account = await client.show(turn.turn_id)
    assert (turn.output, turn.labels, contexts[-1]) == ("All passed.", {"team": "ops"}, {"tenant": "acme"})
    assert charged == turn.earlier_usage.total_tokens + turn.usage.total_tokens > turn.earlier_usage.total_tokens
    assert not any("All passed." in text for text in model.requests[-1].user_messages)
    assert [message["content"] for message in messages if message["role"] == "user"] == ["Go", "Any news?"]
    (late,) = [event.data for event in events if event.kind in ("late_result", "message", "result")]
    assert (late["call_id"], late["tool"]) == (messages[1]["tool_calls"][0]["id"], "run_ci")
    assert messages[-2]["outcome_of"] == late["call_id"]
    assert [row.result for row in account.outcomes] == ["All passed."] and not account.calls


@pytest.mark.slow
@pytest.mark.parametrize("way", ["queue", "steer", "reject", "signal", "queued before"])
async def test_every_way_to_send_a_message_gets_an_answer_at_once(scripted, connect, way):
    jobs = Jobs(approval="always")
    async with connect(agent(jobs.tool), a=scripted(starts())) as client:
        first = await client.start("default", "Go", conversation="c")
        await first.wait()
        if way == "queued before":
            second = await client.start("default", "Any news?", conversation="c")
            await reaches(second, "QUEUED")
        await first.approve()
        if way != "queued before":
            await until_waiting(first)
        if way == "signal":
            second = await first.steer("Any news?")
        elif way != "queued before":
            second = await client.start("default", "Any news?", conversation="c", if_busy=way)
        await reaches(first, "COMPLETED")
        assert (await second.wait()).output.startswith("Still pending")
        assert await client.complete(jobs.token, "passed")
        assert (await (await later_turn(client)).wait()).output == "passed"


@pytest.mark.slow
async def test_queued_messages_keep_their_order(scripted, connect):
    jobs = Jobs()
    async with connect(agent(jobs.tool), a=scripted(starts())) as client:
        await until_waiting(await client.start("default", "Go", conversation="c"))
        handles = [await client.start("default", str(number), conversation="c") for number in range(5)]
        await asyncio.gather(*(handle.wait() for handle in handles))
        said = [message["content"] for message in await client.messages("c") if message["role"] == "user"]
    assert said == ["Go", "0", "1", "2", "3", "4"]


@pytest.mark.slow
async def test_a_message_with_another_context_gets_a_turn_of_its_own_at_once(scripted, connect):
    jobs = Jobs()
    contexts = []

    def instructions(run):
        contexts.append(run.context)
        return ""

    async with connect(agent(jobs.tool, instructions=instructions), a=scripted(starts())) as client:
        first = await client.start("default", "Go", conversation="c", context="the alert's")
        await until_waiting(first)
        second = await client.run("default", "Any news?", conversation="c", context="the engineer's")
        assert second.turn_id != first.turn_id and (await first.wait()).status == second.status == "COMPLETED"
        await client.complete(jobs.token, "passed")
        assert (await (await later_turn(client)).wait()).output == "passed"
    assert contexts == ["the alert's", "the engineer's", "the alert's"]


@pytest.mark.parametrize("state", ["AWAITING_APPROVAL", "AWAITING_INPUT", "BLOCKED", "WAITING"])
@pytest.mark.slow
async def test_a_result_joins_the_open_turn_and_decides_nothing_for_a_person(scripted, connect, state):
    jobs = Jobs()
    pay = headway.tool(approval="always", name="pay")(lambda: "paid")
    holding = {
        "AWAITING_APPROVAL": call("pay"),
        "AWAITING_INPUT": call("ask_user", question="Which?"),
        "BLOCKED": call("mark_blocked", reason="Stuck."),
        "WAITING": call("sleep", seconds=600, reason="x"),
    }
    model = scripted(starts(), starts(), holding[state], starts())
    async with connect(agent(jobs.tool, pay, "ask_user", "sleep", control_tools="always"), a=model) as client:
        await left_pending(client)
        host = await client.start("default", "Another thing", conversation="c")
        before = await reaches(host, state)
        await client.complete(jobs.token, "passed")
        if state != "WAITING":
            await reaches(await later_turn(client), "QUEUED")
            assert (await host.wait()).revision == before.revision
            await {
                "AWAITING_APPROVAL": host.approve,
                "AWAITING_INPUT": lambda: host.answer("A"),
                "BLOCKED": host.resume,
            }[state]()
        assert (await host.wait()).output == "passed" and await times_said(client, "passed") == 2
    assert len(model.requests) == 4 and is_well_formed(model.requests[-1])


@pytest.mark.slow
async def test_the_turns_of_a_job_share_its_limits(scripted, connect):
    jobs = Jobs()
    script = [call("run_ci", pipeline="a"), "Pending.", call("run_ci", pipeline="b"), "Pending.", "Done a.", "Done b."]
    async with connect(agent(jobs.tool, limits={"max_steps": 5}), a=scripted(*script)) as client:
        first = await client.start("default", "Go", conversation="c")
        await until_waiting(first)
        await client.run("default", "Any news?", conversation="c")
        await client.complete(jobs.tokens[0], "a passed")
        second = await later_turn(client)
        await until_waiting(second)
        await client.run("default", "Any news?", conversation="c")
        await client.complete(jobs.tokens[1], "b passed")
        third = await (await later_turn(client, number=2)).wait()
        assert (third.output, third.earlier_usage.steps) == ("Done a.", 4)


@pytest.mark.slow
async def test_two_outcomes_do_not_each_get_what_is_left(scripted, connect):
    jobs = Jobs(effect="read")
    both = headway.testing.calls(call("run_ci", pipeline="a"), call("run_ci", pipeline="b"))
    async with connect(agent(jobs.tool, limits={"max_steps": 3}), a=scripted(both, "Noted.")) as client:
        await until_waiting(await client.start("default", "Go", conversation="c"))
        await client.run("default", "Any news?", conversation="c")
        await client.complete(jobs.tokens[0], "passed")
        assert (await (await later_turn(client)).wait()).status == "COMPLETED"
        await client.complete(jobs.tokens[1], "passed")
        last = await later_turn(client, number=2)
        assert (await last.wait()).stop.reason == "max_steps reached: used 3 of 3"
        await last.resume(limits={"max_steps": 4})
        assert (await last.wait()).output == "Noted."


@pytest.mark.parametrize("is_detached", [False, True])
@pytest.mark.parametrize("way", ["cancel", "interrupt"])
@pytest.mark.slow
async def test_cancel_and_interrupt_withdraw_what_is_outstanding(scripted, connect, store_url, way, is_detached):
    jobs = Jobs()
    model = scripted(starts())
    async with connect(agent(jobs.tool), a=model, store=store_url) as client:
        handle = await (left_pending(client) if is_detached else client.start("default", "Go", conversation="c"))
        if not is_detached:
            await until_waiting(handle)
        if way == "cancel":
            await handle.cancel()
        else:
            await client.start("default", "Never mind", conversation="c", if_busy="interrupt")
        assert not await client.complete(jobs.token, "passed")
        assert (await handle.wait()).status == ("COMPLETED" if is_detached else "CANCELLED")
        await fast_forward(client, 7200)
        await client.run("default", "Still there?", conversation="c")
        turns = await client._connection.store.turns_of("c")
    assert not any(turn.message_id.startswith("result-") for turn, _ in turns)
    assert ("About the earlier call run_ci(" in "".join(model.requests[-1].user_messages)) == is_detached
    assert is_well_formed(model.requests[-1])


async def test_a_cancel_signal_from_the_temporal_ui_withdraws_too(scripted, connect):
    jobs = Jobs()
    async with connect(agent(jobs.tool), a=scripted(starts())) as client:
        handle = await client.start("default", "Go")
        await until_waiting(handle)
        await client.temporal.get_workflow_handle(handle.turn_id).signal("cancel")
        turn = await handle.wait()
        assert turn.status == "CANCELLED" and "run_ci" in turn.stop.reason and turn.waiting is None
        assert not await client.complete(jobs.token, "passed")


@pytest.mark.slow
async def test_delete_withdraws_but_a_sweep_of_idle_conversations_spares_one_that_waits(scripted, connect, store_url):
    jobs = Jobs()
    async with connect(agent(jobs.tool), a=scripted(starts()), store=store_url) as client:
        await left_pending(client)
        store = client._connection.store
        assert (await store.delete_conversation("c", await store.now() + 1)).name == "WAITING"
        await client.delete("c")
        assert not await client.complete(jobs.token, "passed")
        await fast_forward(client, 7200)
        await client.run("default", "Go", conversation="other", limits={"max_wait_seconds": 0.1})
        assert await store.turns_of("c") == []


async def test_an_escalated_turn_keeps_its_job_and_hears_the_result_when_it_resumes(scripted, connect):
    jobs = Jobs()
    async with connect(agent(jobs.tool), a=scripted(starts())) as client:
        handle = await client.start("default", "Go", conversation="c")
        await until_waiting(handle)
        await handle.escalate()
        await reaches(handle, "ESCALATED")
        assert await client.complete(jobs.token, "passed")
        await reaches(await later_turn(client), "QUEUED")
        await handle.resume()
        assert (await handle.wait()).output == "passed"


async def test_no_one_can_start_a_turn_for_another_conversations_result(scripted, connect):
    jobs = Jobs()
    async with connect(agent(jobs.tool), a=scripted(starts())) as client:
        await left_pending(client)
        forged = {"message": "x", "conversation_id": "mine", "result_of": jobs.token[4:24]}
        await client.temporal.start_workflow("AgentTurn", forged, id=client.task_queue, task_queue=client.task_queue)
        assert (await client.turn(client.task_queue).wait()).stop.code == "INVALID_INPUT"


@pytest.mark.slow
@pytest.mark.parametrize("rival", ["time-out", "cancel", "message", "interrupt"])
async def test_a_result_is_in_the_transcript_exactly_if_complete_said_so(scripted, connect, store_url, rival):
    chance = random.Random(rival)
    tokens = {}

    @headway.tool(effect="idempotent")
    def run_ci(call: headway.Call) -> headway.Deferred:
        tokens[call.conversation_id] = call.token
        return headway.Deferred("CI", timeout=2 if rival == "time-out" else None)

    async def race(client, conversation):
        handle = await client.start("default", "Go", conversation=conversation)
        await eventually(lambda: conversation in tokens)

        async def complete():
            await asyncio.sleep(chance.uniform(1.8, 2.4) if rival == "time-out" else chance.uniform(0, 0.4))
            return await client.complete(tokens[conversation], "passed")

        async def compete():
            await asyncio.sleep(chance.uniform(0, 0.3))
            if rival == "cancel":
                await handle.cancel()
            elif rival != "time-out":
                if_busy = "interrupt" if rival == "interrupt" else "queue"
                await client.run("default", "Any news?", conversation=conversation, if_busy=if_busy)

        took_effect, _ = await asyncio.gather(complete(), compete())
        await handle.wait()
        if took_effect:
            await eventually(lambda: times_said(client, "passed", conversation))
        return took_effect

    model = scripted(lambda request: "Noted." if request.results or len(request.user_messages) > 1 else call("run_ci"))
    async with connect(agent(run_ci), a=model, store=store_url) as client:
        taken = []
        for first in range(0, 24, 4):
            taken += await asyncio.gather(*(race(client, f"c{number}") for number in range(first, first + 4)))
        assert [await times_said(client, "passed", f"c{number}") for number in range(24)] == taken
    assert all(map(is_well_formed, model.requests)) and (rival != "message" or all(taken))


@pytest.mark.slow
@pytest.mark.parametrize("is_started", [False, True])
async def test_the_next_message_is_answered_knowing_a_result_that_has_come(scripted, connect, monkeypatch, is_started):
    async def too_slow(*_):
        pass

    if not is_started:
        monkeypatch.setattr(follow_up, "start_for_outcome", too_slow)
    jobs = Jobs()
    model = scripted(starts())
    async with connect(agent(jobs.tool), a=model) as client:
        await left_pending(client)
        assert await client.complete(jobs.token, "passed")
        assert (await client.run("default", "And?", conversation="c")).output == "passed"
        messages = await client.messages("c")
    assert [message["content"] for message in messages if message["role"] == "tool"].count("passed") == 1


@pytest.mark.slow
async def test_a_pending_write_is_not_made_again_unless_the_user_asks_in_a_later_turn(scripted, connect):
    jobs = Jobs()
    model = scripted(call("run_ci"), call("run_ci"), starts(), call("run_ci"))
    async with connect(agent(jobs.tool), a=model) as client:
        await until_waiting(await client.start("default", "Go", conversation="c"))
        news = await client.run("default", "Any news?", conversation="c")
        assert news.output.startswith("Not run: you have made this very call") and len(jobs.tokens) == 1
        await until_waiting(await client.start("default", "Run it again", conversation="c"))
    assert len(jobs.tokens) == 2


async def test_a_model_that_waits_again_still_answers_the_message_first(scripted, connect):
    model = scripted(call("sleep", seconds=600, reason="one"), call("sleep", seconds=60, reason="two"), "Not yet.")
    async with connect(agent("sleep"), a=model) as client:
        await until_waiting(await client.start("default", "Go", conversation="c"))
        assert (await client.run("default", "Any news?", conversation="c")).output == "Not yet."
