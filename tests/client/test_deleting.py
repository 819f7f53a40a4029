"""`delete` never takes a conversation that someone has just written to."""

import asyncio
import json
import uuid
from contextlib import ExitStack

import psycopg
import pytest

import headway
from tests.driving import echo, output_of, picture, stop
from tests.rig import eventually

pytestmark = pytest.mark.slow

IDLE_SECONDS = 3


@pytest.mark.parametrize("new_message", ["answered", "waiting for a worker"])
async def test_a_conversation_that_gets_a_message_during_a_purge_is_kept(scripted, site, postgres, new_message):
    url = postgres.new_database()
    site.environment["HEADWAY_STORE"] = url
    site.configure(scripted(echo))
    worker = site.worker()
    conversations = [uuid.uuid4().hex for _ in range(3)]
    async with site.connect() as client:
        for conversation in conversations:
            await client.run("default", "old", conversation=conversation)
        if new_message == "waiting for a worker":
            await stop(worker)
        await asyncio.sleep(IDLE_SECONDS + 0.5)

        # Row locks hold the purge at the first conversation that it deletes, by when it has chosen all three.
        with ExitStack() as stack:
            locks = {name: stack.enter_context(psycopg.connect(url)) for name in conversations}
            for name, lock in locks.items():
                lock.execute("SELECT 1 FROM headway_turns WHERE conversation_id = %s FOR SHARE", [name])
            purge = site.spawn("delete", "--older-than", f"{IDLE_SECONDS / 86400:.10f}", "--json")
            first = await eventually(lambda: next((name for name in locks if is_in_the_way(locks[name])), None))
            revived, idle = [name for name in conversations if name != first]
            locks[revived].rollback()
            turn = await client.start("default", "new", conversation=revived)
            if new_message == "answered":
                await output_of(turn)
        printed, _ = await asyncio.to_thread(purge.communicate, timeout=60)

        assert sorted(json.loads(printed)["deleted"]) == sorted([first, idle])
        if new_message == "waiting for a worker":
            site.worker()
        assert await output_of(turn) == "old new"
        assert len(await client.messages(revived)) == 4


def is_in_the_way(connection):
    query = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    return connection.execute(query).fetchone() is not None


@pytest.fixture
def provider(scripted):
    return scripted("Seen.")


@pytest.fixture
async def unserved(site, provider):
    """A client, and a conversation with one ended turn. The worker that made the store has stopped."""
    site.configure(provider)
    worker = site.worker()
    conversation = uuid.uuid4().hex
    async with site.connect() as client:
        await client.run("default", "old", conversation=conversation)
        await stop(worker)
        yield client, conversation


async def test_a_conversation_whose_message_waits_for_a_worker_cannot_be_deleted(site, provider, unserved):
    client, conversation = unserved
    turn = await client.start("default", "new", conversation=conversation)
    with pytest.raises(headway.Conflict):
        await client.delete(conversation)
    assert site.json("delete", conversation, status=1) == {"deleted": []}

    site.worker()
    await output_of(turn)
    assert provider.requests[-1].user_messages == ["old", "new"]
    await client.delete(conversation)
    with pytest.raises(headway.NotFound):
        await client.messages(conversation)


async def test_the_file_of_a_first_message_that_waits_for_a_worker_cannot_be_deleted(site, provider, unserved):
    client, _ = unserved
    conversation = uuid.uuid4().hex
    turn = await client.start("default", "Look", conversation=conversation, files=[picture(1)])
    with pytest.raises(headway.Conflict):
        await client.delete(conversation)

    site.worker()
    assert await output_of(turn) == "Seen."
    assert "data:image/png" in str(provider.requests[-1].messages)


async def test_a_message_that_was_terminated_before_any_worker_saw_it_does_not_prevent_deleting(unserved):
    client, conversation = unserved
    turn = await client.start("default", "new", conversation=conversation)
    await client.temporal.get_workflow_handle(turn.turn_id).terminate()
    await client.delete(conversation)
    with pytest.raises(headway.NotFound):
        await client.messages(conversation)
