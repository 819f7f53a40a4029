"""`forget` leaves nothing of an owner's, and all of everyone else's."""

import asyncio
import random
import threading
import uuid
from collections import Counter

import pytest

import headway
from headway._temporal import erasing
from headway.testing import call, reply, stall, until_waiting
from tests.client.erased import in_temporal, in_the_store
from tests.driving import picture
from tests.rig import agent, eventually
from tests.workflows.waiting.jobs import Jobs

pytestmark = pytest.mark.slow


def echo(request):
    return reply(f"You said {request.last_message}", reasoning=f"About {request.last_message}")


async def test_nothing_of_an_owners_stays_whatever_became_of_their_messages(scripted, connect, store_url):
    jobs = Jobs()
    ann = f"ann-{uuid.uuid4().hex}"

    def model(request):
        first = {"ask": call("ask_user", question="SECRET?"), "wait": call("run_ci"), "stall": stall("SECRET so far")}
        first["delegate"] = call("helper", task="SECRET task")
        return (
            first.get(request.last_message.split()[-1])
            if not request.results and " " in request.last_message
            else echo(request)
        )

    helper = headway.Agent(name="helper", models=["b/m"])
    lead = agent("ask_user", jobs.tool, subagents=[helper])
    async with connect(lead, a=scripted(model), b=scripted(echo), store=store_url) as client:
        start_directly = client.temporal.start_workflow
        kept = await client.run("default", "KEPT", conversation="bobs", owner="bob", labels={"user": "bob"})
        as_ann = {"owner": ann, "labels": {"user": ann}}
        ended = await client.run("default", "SECRET", conversation="plain", files=[picture(7)], **as_ann)
        await client.run("default", "SECRET-from-the-backend", conversation="plain")
        await client.run("default", "SECRET delegate", conversation="deleted", **as_ann)
        await client.run("default", "SECRET-from-the-backend", conversation="deleted")
        await client.delete("deleted")
        await client.run("default", "SECRET", conversation=await client.fork("plain"), **as_ann)
        await client.run("default", "SECRET ask", **as_ann)
        await until_waiting(await client.start("default", "SECRET wait", **as_ann))
        await client.start("default", "SECRET stall", conversation="busy", **as_ann)
        await client.start("default", "SECRET-queued", conversation="busy", **as_ann)
        duplicate = {"message": "SECRET-from-the-backend", "conversation_id": "plain", "message_id": "d"}
        refused = {"message": "SECRET", "conversation_id": "bobs", "owner": ann}
        for request in (duplicate, duplicate, refused, {"owner": ann, "massage": "SECRET"}):
            direct = await start_directly("AgentTurn", request, id=uuid.uuid4().hex, task_queue=client.task_queue)
            await client.turn(direct.id).wait()
        assert b"SECRET" in in_the_store(store_url) and b"SECRET" in await in_temporal(client)

        forgotten = await client.forget(ann)
        left = in_the_store(store_url) + await in_temporal(client)
        assert (forgotten.conversations, forgotten.remaining) == (5, ())
        assert b"SECRET" not in left and ann.encode() not in left and picture(7)._ref.digest.encode() not in left
        with pytest.raises(headway.NotFound):
            await client.turn(ended.turn_id).wait()
        assert not await client.complete(jobs.token, "passed")
        assert (await client.turn(kept.turn_id).wait()).output == (await client.history("bobs")).turns[0].output
        assert [row.key for row in await client.usage("label:user")] == ["(forgotten)", "bob", None]
        assert (await client.forget(ann)).model_dump() == {"conversations": 0, "workflows": 0, "remaining": ()}


async def test_a_forget_that_is_cut_short_can_be_run_again(scripted, connect, monkeypatch):
    async def crash(*_):
        raise KeyboardInterrupt

    owner = uuid.uuid4().hex
    async with connect(agent(), a=scripted(echo)) as client:
        await client.run("default", "Hi", conversation="c", owner=owner)
        await client.run("default", "SECRET", conversation="c")
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(erasing.Eraser, "delete", crash)
            await client.forget(owner)
        assert await client.conversations() == [] and b"SECRET" in await in_temporal(client)
        assert (await client.forget(owner)).workflows == 2 and await in_temporal(client) == b""


async def test_a_tool_that_finishes_after_a_forget_brings_nothing_back(scripted, connect, store_url):
    has_begun = threading.Event()
    may_finish = threading.Event()

    def slow() -> list:
        has_begun.set()
        may_finish.wait(200)
        return ["SECRET", picture(7)]

    owner = uuid.uuid4().hex
    async with connect(agent(slow), a=scripted(call("slow")), store=store_url) as client:
        await client.start("default", "Go", owner=owner)
        await eventually(has_begun.is_set)
        assert (await client.forget(owner)).remaining == ()
        may_finish.set()
        await asyncio.sleep(1)
    assert b"SECRET" not in (left := in_the_store(store_url)) and picture(7)._ref.digest.encode() not in left


async def test_what_cannot_be_removed_is_said(scripted, connect):
    async with connect(agent(), a=scripted(echo)) as client:
        await client.set_budget("carol", max_cost_usd=1)
        (said,) = (await client.forget("carol")).remaining
    assert "a budget has this owner's name" in said


def test_the_commands_leave_nothing_in_the_embedded_servers_files_either(scripted, laptop):
    laptop.configure(scripted(echo))
    turn = laptop.json("run", "SECRET", "--owner", "ann", "--conversation", "c")
    laptop.run("run", "KEPT", "--owner", "bob")
    assert laptop.run("run", "Hi", "--owner", "bob", "--conversation", "c").returncode == 2
    fork = laptop.json("fork", "c")["conversation_id"]
    assert [each["id"] for each in laptop.json("conversations", "--owner", "ann")] == [fork, "c"]
    laptop.run("delete", "c")
    unopened = laptop.json("start", "SECRET", "--owner", "ann")
    assert laptop.json("forget", "ann") == {"conversations": 2, "workflows": 2, "remaining": []}
    files = b"".join(path.read_bytes() for path in (laptop.folder / ".headway").rglob("*") if path.is_file())
    assert b"SECRET" not in files and b"KEPT" in files
    assert [laptop.run("wait", each["turn_id"]).returncode for each in (turn, unopened)] == [2, 2]


@pytest.mark.timeout(900)
async def test_no_text_crosses_between_owners_or_survives_a_forget(scripted, connect, store_url):
    """A seeded walk over messages, forks, deletes and forgets, checked against a plain model of who has said what."""
    chance = random.Random(store_url.partition(":")[0])
    run = uuid.uuid4().hex[:8]
    owners = [f"{name}-{run}" for name in ("ann", "bob", "eve")]
    owner_of = {}
    said = {}  # By conversation: the text of each message.
    done = Counter()
    model = scripted(echo)

    async def send(owner, conversation, number):
        text = f"<{owner} says {number}>"
        earlier = said.get(conversation, [])
        turn = await client.run("default", text, conversation=conversation, message_id=f"m{number}", owner=owner)
        owner_of[conversation] = owner
        said[conversation] = [*earlier, text]
        assert model.requests[-1].user_messages == said[conversation] and turn.output == f"You said {text}"

    async def fork(owner, conversation, _):
        kept = chance.randint(0, len(said[conversation]))
        turns = (await client.history(conversation)).turns
        new_id = await client.fork(conversation, before=turns[kept].turn_id if turns[kept:] else None, owner=owner)
        owner_of[new_id] = owner
        said[new_id] = said[conversation][:kept]

    async def delete(owner, conversation, _):
        await client.delete(conversation, owner=owner)
        del said[conversation], owner_of[conversation]

    async def forget(owner):
        assert (await client.forget(owner)).remaining == ()
        for conversation in [each for each in said if owner_of[each] == owner]:
            del said[conversation], owner_of[conversation]
        left = in_the_store(store_url) + await in_temporal(client)
        assert owner.encode() not in left
        assert all(text.encode() in left for texts in said.values() for text in texts)

    async with connect(agent(), a=model, store=store_url) as client:
        for number in range(120):
            owner = chance.choice(owners)
            conversation = chance.choice([*said, *(f"shared-{n}" for n in range(4))])
            action = chance.choice([send, send, send, fork, delete]) if conversation in said else send
            if number % 40 == 39:
                await forget(owner)
            elif owner_of.get(conversation, owner) == owner:
                await action(owner, conversation, number)
                done[action.__name__] += 1
            else:
                with pytest.raises(headway.NotFound):
                    await action(owner, conversation, number)
                done["refused"] += 1
            listed = {each.id: each.owner for owner in owners for each in await client.conversations(owner=owner)}
            assert listed == owner_of
        for conversation, texts in said.items():
            messages = await client.messages(conversation, owner=owner_of[conversation])
            assert [message["content"] for message in messages if message["role"] == "user"] == texts
    assert all(done[kind] >= 3 for kind in ("send", "fork", "delete", "refused")), done
