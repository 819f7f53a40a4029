"""A conversation is its owner's alone, on every way in, and can be listed."""

import asyncio
import shutil
import sqlite3
import uuid
from contextlib import closing

import pytest

import headway
from headway.testing import call, fast_forward, until_waiting
from tests.driving import picture
from tests.rig import ROOT, agent, reaches
from tests.workflows.waiting.jobs import later_turn, starts


def echo(request):
    return f"You said: {request.last_message}"


async def test_another_owner_finds_nothing_on_any_way_in(scripted, connect, store_url):
    model = scripted(call("ask_user", question="Which?"))
    async with connect(agent("ask_user"), a=model, store=store_url) as client:
        own = await client.start("default", "Secret", conversation="c", message_id=client.task_queue, owner="ann")
        before = await own.wait()
        as_bob = {"conversation": "c", "owner": "bob"}
        ways = [
            client.start("default", "Hi", if_busy=way, **as_bob) for way in ("queue", "steer", "interrupt", "reject")
        ]
        ways += [
            client.start("default", text, message_id=client.task_queue, **as_bob) for text in ("Secret", "Another text")
        ]
        ways += [client.start("default", "Hi", files=[picture(1)], **as_bob), anext(client.events("c", owner="bob"))]
        ways += [each("c", owner="bob") for each in (client.fork, client.history, client.messages, client.delete)]
        ways.append(client.file("c", "0" * 64, owner="bob"))
        ways.append(client.import_messages("default", "c", [], owner="bob"))
        for way in ways:
            with pytest.raises(headway.NotFound, match=r"^there is no conversation 'c'$"):
                await way
        assert await own.wait() == before and await client.conversations(owner="bob") == []
    assert len(model.requests) == 1


@pytest.mark.parametrize("more", [{}, {"if_busy": "interrupt"}, {"message_id": "the same"}, {"action": "clear"}])
async def test_a_direct_start_is_checked_too(scripted, connect, more):
    async with connect(agent("ask_user"), a=scripted(call("ask_user", question="Which?"))) as client:
        own = await client.start(
            "default", "Secret", conversation="c", message_id=client.task_queue, owner="ann", labels={"a": "b"}
        )
        before = await own.wait()
        request = {"message": "Secret", "conversation_id": "c", "owner": "bob", **more}
        request |= {"message_id": client.task_queue} if "message_id" in more else {}
        direct = await client.temporal.start_workflow(
            "AgentTurn", request, id=uuid.uuid4().hex, task_queue=client.task_queue
        )
        refused = await client.turn(direct.id).wait()
        assert (refused.status, refused.stop.reason, refused.labels) == ("FAILED", "there is no conversation 'c'", {})
        steered = await client.turn(direct.id).steer("Let me in")  # This starts another turn of the same owner's.
        assert (await steered.wait()).stop == refused.stop
        assert await own.wait() == before


async def test_a_client_without_the_store_is_refused_too(scripted, connect, headway_server, tmp_path):
    async with connect(agent(), a=scripted(echo)) as client:
        name = client.task_queue
        await client.run("default", "Secret", conversation=name, message_id=client.task_queue, owner="ann")
        options = {"address": headway_server, "task_queue": client.task_queue, "home": tmp_path / "none"}
        async with headway.connect(config={}, **options) as remote:
            with pytest.raises(headway.NotFound):
                await remote.start("default", "Secret", conversation=name, message_id=client.task_queue, owner="bob")
            assert (await remote.run("default", "More", conversation=name, owner="ann")).output == "You said: More"


async def test_two_owners_with_one_message_id_never_share_a_turn(scripted, connect):
    async with connect(agent(), a=scripted(echo)) as client:
        sent = {"message_id": client.task_queue}
        turns = [await client.run("default", "Hi", owner=owner, **sent) for owner in ("ann", "bob", None, "ann")]
    assert len({turn.conversation_id for turn in turns}) == 3 and turns[0] == turns[3]


async def test_two_owners_who_begin_one_conversation_together_do_not_both_get_it(scripted, connect, store_url):
    async with connect(agent(), a=scripted(echo), store=store_url) as client:
        sends = (client.run("default", owner, conversation="c", owner=owner) for owner in ("ann", "bob"))
        outcomes = await asyncio.gather(*sends, return_exceptions=True)
        (winner,) = [each for each in outcomes if isinstance(each, headway.Turn) and each.status == "COMPLETED"]
        assert [message["content"] for message in await client.messages("c")] == [winner.owner, winner.output]


@pytest.mark.slow
async def test_an_owner_is_never_refused_the_conversation_that_they_are_beginning(scripted, connect, postgres):
    async with connect(agent(), a=scripted(echo), store=postgres.new_database()) as client:
        store = client._connection.store
        for number in range(10):
            starting = asyncio.create_task(client.start("default", "Hi", conversation=str(number), owner="ann"))
            while not starting.done():
                await asyncio.gather(*(store.check_owner(str(number), "ann") for _ in range(4)))
            assert (await starting.result().wait()).status == "COMPLETED"


async def test_a_backend_may_continue_any_conversation_and_code_sees_its_owner(scripted, connect):
    seen = []

    def whoami(call: headway.Call) -> str:
        seen.append((call.owner, call.run.owner))
        return "ok"

    helper = headway.Agent(name="helper", models=["b/m"], tools=[whoami])
    lead = scripted("Hello.", call("helper", task="Ask"), "Done.")
    async with connect(agent(subagents=[helper]), a=lead, b=scripted(starts("whoami"))) as client:
        await client.run("default", "Hi", conversation="c", owner="ann")
        turn = await client.run("default", "A notice", conversation="c")
        (child,) = (await client.show(turn.turn_id)).subagents
        with pytest.raises(headway.NotFound):
            await client.start("default", "Hi", conversation=child.conversation_id, owner="bob")
        assert [each.id for each in await client.conversations()] == ["c"]
    assert (turn.owner, seen) == ("ann", [("ann", "ann")])


async def test_a_conversation_with_no_owner_is_no_users(scripted, connect):
    async with connect(agent(), a=scripted(echo)) as client:
        await client.run("default", "Hi", conversation="c")
        with pytest.raises(headway.NotFound):
            await client.start("default", "Hi", conversation="c", owner="ann")


@pytest.mark.parametrize("owner", ["", " ", 17, "a\n", "x" * 256])
async def test_an_unusable_owner_is_never_taken_for_a_trusted_caller(scripted, connect, owner):
    async with connect(agent(), a=scripted(echo)) as client:
        ways = [client.start("default", "Hi", owner=owner), client.conversations(owner=owner), client.forget(owner)]
        for way in (*ways, client.history("c", owner=owner), client.messages("c", owner=owner)):
            with pytest.raises(headway.InvalidInput):
                await way


async def test_a_turn_that_a_wake_up_starts_has_the_owner(scripted, connect):
    async with connect(agent("sleep"), a=scripted(starts("sleep", seconds=600, reason="x"))) as client:
        await until_waiting(await client.start("default", "Go", conversation="c", owner="ann"))
        await client.run("default", "News?", conversation="c", owner="ann")
        await fast_forward(client, 600)
        assert (await (await later_turn(client)).wait()).owner == "ann"


async def test_conversations_are_listed_newest_first_with_their_open_turns(scripted, connect, store_url):
    model = scripted(lambda request: call("ask_user", question="?") if "Ask" in request.user_messages else "Hi.")
    long_text = 'A "long"\n\x1b title 😀 ' * 200
    async with connect(agent("ask_user"), a=model, store=store_url) as client:
        await client.run("default", long_text, conversation="first", owner="ann")
        await client.run("default", "", conversation="second", owner="ann", files=[picture(1)])
        await client.run("default", "Bob's", conversation="third", owner="bob")
        asking = await client.start("default", "Ask", conversation="first", owner="ann")
        await reaches(asking, "AWAITING_INPUT")
        first, second = await client.conversations(owner="ann")
        assert [each.id for each in await client.conversations(limit=2, offset=1)] == ["third", "second"]
        await client.delete("second", owner="ann")
        assert [each.id for each in await client.conversations(owner="ann")] == ["first"]
    assert (first.id, first.owner, first.agent, first.open_turn.turn_id) == ("first", "ann", "default", asking.turn_id)
    assert first.title.startswith('A "long" \\x1b title 😀') and len(first.title) == 80
    assert (second.title, second.open_turn) == (picture(1)._ref.name, None) and second.updated_at < first.updated_at


@pytest.mark.parametrize("version", sorted(path.parent.name for path in ROOT.glob("tests/fixtures/*/store.db")))
async def test_a_released_stores_conversations_are_listed_drawn_and_forked(scripted, connect, tmp_path, version):
    copy = shutil.copy(ROOT / "tests" / "fixtures" / version / "store.db", tmp_path)
    with closing(sqlite3.connect(copy)) as old:
        stored = {row[0] for row in old.execute("SELECT conversation_id FROM headway_turns WHERE parent_id IS NULL")}
    # Since 0.3, `record.py` makes a conversation named "owned" for user-17 and rewinds it, so only its fork is listed.
    expected_owners = ["user-17"] if "owned" in stored else []
    async with connect(agent(), a=scripted(), store=f"sqlite:///{copy}") as client:
        listed = await client.conversations(limit=1000)
        assert {each.id for each in listed} == stored - {"owned"}
        assert [each.owner for each in listed if each.owner is not None] == expected_owners
        assert all(each.agent for each in listed) and any(each.title for each in listed)
        for each in listed:
            ended = [turn for turn in (await client.history(each.id)).turns if turn.status.ended]
            copies = (await client.history(await client.fork(each.id))).turns
            assert [(turn.output, len(turn.items)) for turn in copies] == [
                (turn.output, len(turn.items)) for turn in ended
            ]
