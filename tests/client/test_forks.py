"""Forks, for edit and regenerate."""

import json

import pytest

import headway
from headway.testing import call, calls, until_waiting
from tests.driving import picture
from tests.rig import agent, is_well_formed


def echo(request):
    return f"Answer {len(request.user_messages)} to {request.last_message}"


def pay(order: str) -> str:
    if order == "lost":
        raise TimeoutError("no answer")
    if order == "declined":
        raise ValueError("declined")
    return f"receipt for {order}"


def notice_in(request):
    return "\n".join(text for text in request.user_messages if "rewound" in text)


@pytest.mark.slow
async def test_a_fork_is_a_copy_whose_message_ids_stay_spent_and_frees_the_others(scripted, connect, store_url):
    model = scripted(echo)
    async with connect(agent(), a=model, store=store_url) as client:
        sent = {"conversation": client.task_queue, "owner": "ann"}
        turns = [await client.run("default", text, message_id=text, **sent) for text in ("one", "two", "three")]
        fork = await client.fork(client.task_queue, before=turns[1].turn_id, owner="ann")
        await client.delete(client.task_queue)
        sent["conversation"] = fork
        repeat = await client.run("default", "one", message_id="one", **sent)
        edit = await client.run("default", "two, edited", message_id="two", **sent)
        history = await client.history(fork, owner="ann")
        (listed,) = await client.conversations(owner="ann")
    assert (repeat.output, edit.output, len(model.requests)) == (turns[0].output, "Answer 2 to two, edited", 4)
    assert [turn.message_id for turn in history.turns] == ["one", "two"] and (listed.id, listed.title) == (fork, "one")


@pytest.mark.slow
async def test_a_fork_keeps_files_large_results_and_summaries_and_can_be_forked_again(scripted, connect, store_url):
    def big() -> str:
        return "x" * 30_000 + "the end"

    model = scripted("Old answer.", "A summary.", call("big"), "Got it.", "Later.")
    async with connect(agent(big, limits={"keep_recent": 0}), a=model, store=store_url) as client:
        await client.run("default", "Old words " * 300, conversation="c")
        await client.compact("default", "c")
        await client.run("default", "Fetch", conversation="c", files=[picture(1)])
        await client.run("default", "Left out", conversation="c", files=[picture(2)])
        first = await client.fork("c")
        second = await client.fork(first, before=(await client.history(first)).turns[-1].turn_id)
        await client.delete("c")
        await client.delete(first)
        result_id = (await client.history(second)).turns[-1].items[1].calls[0].call_id
        model.play(call("read_result", id=result_id, offset=30_000), lambda request: request.results[-1])
        turn = await client.run("default", "Read on", conversation=second)
        left_out = await client._connection.store.read_files(second, {picture(2)._ref.digest})
    sent = json.dumps(model.requests[-1].body)
    assert turn.output.startswith("the end") and is_well_formed(model.requests[-1]) and not left_out
    assert (
        "A summary." in sent
        and sent.count("data:image/png") == 1
        and "Old words" not in sent
        and "Left out" not in sent
    )


@pytest.mark.slow
async def test_the_model_is_told_of_each_write_that_a_fork_leaves_out(scripted, connect, store_url):
    helper = headway.Agent(name="helper", models=["b/m"], tools=[pay])
    look = headway.tool(effect="read", name="look")(lambda: "seen")
    made = calls(call("look"), call("pay", order="own"), call("pay", order="declined"), call("helper", task="x"))
    model = scripted(call("pay", order="kept"), "Done.", made, call("pay", order="lost"), "Again.")
    below = scripted(call("pay", order="below"), "Done.")
    async with connect(agent(pay, look, subagents=[helper]), a=model, b=below, store=store_url) as client:
        await client.run("default", "One", conversation="c")
        stopped = await client.run("default", "Two", conversation="c")
        fork = await client.fork("c", before=stopped.turn_id)
        await client.run("default", "Two", conversation=fork)
        told = notice_in(model.requests[-1])
        await client.turn(stopped.turn_id).cancel()
        await client.turn(stopped.turn_id).wait()
        whole = await client.fork("c")
        await client.delete("c")
        told_again = []
        for source in (fork, whole):
            again = await client.fork(source, before=(await client.history(source)).turns[0].turn_id)
            await client.run("default", "One", conversation=again)
            told_again.append(notice_in(model.requests[-1]))
    assert told.splitlines()[2:] == [
        "- pay(order='own'), which gave: receipt for own",
        "- pay(order='below'), which gave: receipt for below",
        "- pay(order='lost'), which may or may not have happened",
    ]
    for each in told_again:
        assert each.splitlines()[2:] == ["- pay(order='kept'), which gave: receipt for kept", *told.splitlines()[2:]]


async def test_a_fork_that_leaves_out_no_write_tells_the_model_nothing(scripted, connect):
    model = scripted(echo)
    async with connect(agent(), a=model) as client:
        first = await client.run("default", "one", conversation="c", owner="ann")
        fork = await client.fork("c", before=first.turn_id)
        assert (await client.history(fork, owner="ann")).turns == ()
        await client.run("default", "one", conversation=fork, owner="ann")
    assert model.requests[1].messages == model.requests[0].messages


@pytest.mark.slow
async def test_a_message_that_joined_a_turn_is_spent_with_it_and_a_pending_call_is_named(scripted, connect):
    model = scripted(call("sleep", seconds=600, reason="x"), echo)
    async with connect(agent("sleep"), a=model) as client:
        await until_waiting(await client.start("default", "Go", conversation="c"))
        news = await client.run("default", "News?", conversation="c", message_id=client.task_queue)
        fork = await client.fork("c")
        repeat = await client.run("default", "News?", conversation=fork, message_id=client.task_queue)
        await client.run("default", "More", conversation=fork)
    assert repeat.output == news.output and len(model.requests) == 3
    assert "will not reach you here: sleep(" in notice_in(model.requests[-1])


async def test_a_fork_needs_a_conversation_and_one_of_its_turns(scripted, connect):
    async with connect(agent(), a=scripted(echo)) as client:
        other = await client.run("default", "Hi", conversation="other")
        await client.run("default", "Hi", conversation="c")
        for conversation, before in (("missing", None), ("c", other.turn_id), ("c", "turn-0")):
            with pytest.raises(headway.NotFound):
                await client.fork(conversation, before=before)
        assert len(await client.conversations()) == 2


def pays_once(request):
    return "Paid." if request.messages[-1]["role"] == "tool" else call("pay", order=request.last_message)


@pytest.mark.slow
async def test_a_rewind_takes_the_place_of_its_original(scripted, connect, store_url):
    async with connect(agent(), a=scripted(echo), store=store_url) as client:
        first = client.task_queue
        turn = await client.run("default", "one", conversation=first, owner="ann")
        second = await client.rewind(first, before=turn.turn_id, owner="ann")
        with pytest.raises(headway.Conflict, match="rewound already"):
            await client.rewind(first, before=turn.turn_id)
        turn = await client.run("default", "two", conversation=second, owner="ann")
        third = await client.rewind(second, before=turn.turn_id)
        await client.run("default", "three", conversation=third, owner="ann")

        assert [await client.latest(each) for each in (first, second, third, "new")] == [third, third, third, "new"]
        assert [each.id for each in await client.conversations(owner="ann")] == [third]
        with pytest.raises(headway.NotFound):
            await client.latest(first, owner="bob")

        await client.delete(first)  # As `delete --older-than` would.
        assert await client.latest(first) == third
        await client.delete(third)
        assert await client.latest(first) == first
        with pytest.raises(headway.NotFound):
            await client.history(second)


@pytest.mark.slow
async def test_an_owner_is_forgotten_with_every_version_of_a_conversation(scripted, connect):
    async with connect(agent(), a=scripted(echo)) as client:
        turn = await client.run("default", "one", owner=client.task_queue)
        await client.rewind(turn.conversation_id, before=turn.turn_id)
        forgotten = await client.forget(client.task_queue)
        assert (forgotten.conversations, forgotten.remaining) == (2, ())
        assert await client.latest(turn.conversation_id) == turn.conversation_id


@pytest.mark.parametrize("effect", ["write", "idempotent"])
@pytest.mark.slow
async def test_after_a_rewind_only_that_message_needs_approval_to_repeat_a_write(scripted, connect, effect):
    paid = []

    @headway.tool(effect=effect)
    def pay(order: str) -> str:
        paid.append(order)
        return "receipt"

    async with connect(agent(pay), a=scripted(pays_once)) as client:
        turn = await client.run("default", "A", message_id="m1", conversation=client.task_queue)
        for text in ("A", "A, edited"):  # The second rewind cancels a turn that has made no write itself.
            fork = await client.rewind(turn.conversation_id, before=turn.turn_id)
            turn = await client.run("default", text, message_id="m1", conversation=fork)
            assert "pay(order='A')" in turn.pending[0].reason and paid == ["A"]
        await client.turn(turn.turn_id).approve()
        later = await client.run("default", "B", conversation=fork)
    assert later.output == "Paid." and paid == ["A", "A, edited", "B"]


async def test_a_rewind_withdraws_what_the_original_waits_for(scripted, connect):
    async with connect(agent("sleep"), a=scripted(call("sleep", seconds=600, reason="a build"))) as client:
        turn = await client.start("default", "Wait", conversation=client.task_queue)
        await until_waiting(turn)
        await client.rewind(client.task_queue, before=turn.turn_id)
        original = await client.history(client.task_queue)
    assert (original.turns[0].status, original.outstanding) == ("CANCELLED", ())
