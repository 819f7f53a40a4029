"""`if_busy="reject"` answers from `start`, whatever state the workers are in."""

import signal

import pytest

import headway
from headway.testing import call
from tests.driving import echo, output_of, settled, stop

pytestmark = pytest.mark.slow

TOOLS = """
@headway.tool(approval="always")
def ship() -> str:
    return "shipped"

def check() -> str:
    raise headway.Blocked("the account is frozen")
"""
AGENT = 'tools = ["mytools:ship", "mytools:check"]'


@pytest.mark.parametrize("workers", ["stopped", "frozen"])
async def test_a_message_to_a_busy_conversation_is_rejected_with_no_worker_to_ask(scripted, site, postgres, workers):
    site.environment["HEADWAY_STORE"] = postgres.new_database()
    site.configure(scripted(call("ship"), echo), AGENT, tools=TOOLS)
    worker = site.worker()
    async with site.connect() as client:
        chat = {"conversation": client.task_queue, "if_busy": "reject"}
        busy = await client.start("default", "one", **chat)
        await settled(busy)
        if workers == "stopped":
            await stop(worker)
        else:
            worker.send_signal(signal.SIGSTOP)
        with pytest.raises(headway.Conflict):
            await client.start("default", "rejected", message_id="second", **chat)

        # The conversation may be free by the time that a worker is back. The rejected message must still not run.
        await client.temporal.get_workflow_handle(busy.turn_id).signal("cancel")
        if workers == "stopped":
            site.worker()
        else:
            worker.send_signal(signal.SIGCONT)
        assert (await settled(busy)).status == "CANCELLED"
        said = await output_of(await client.start("default", "two", message_id="second", **chat))
    assert said.startswith("one")
    assert said.endswith("two")
    assert "rejected" not in said


async def test_a_message_that_no_worker_has_opened_makes_its_conversation_busy(scripted, site):
    site.configure(scripted(echo))
    await stop(site.worker())  # It makes the store.
    async with site.connect() as client:
        chat = {"conversation": client.task_queue, "if_busy": "reject"}
        first = await client.start("default", "one", message_id="first", **chat)
        with pytest.raises(headway.Conflict):
            await client.start("default", "rejected", **chat)
        repeated = await client.start("default", "one", message_id="first", **chat)
        assert repeated.turn_id == first.turn_id

        site.worker()
        assert await output_of(first) == "one"
        assert await output_of(await client.start("default", "two", **chat)) == "one two"


async def test_a_stopped_turn_does_not_make_its_conversation_busy(scripted, site):
    site.configure(scripted(call("check"), "Done."), AGENT, tools=TOOLS)
    worker = site.worker()
    async with site.connect() as client:
        blocked = await client.start("default", "one", conversation=client.task_queue)
        assert (await settled(blocked)).status == "BLOCKED"
        await stop(worker)
        turn = await client.start("default", "two", conversation=client.task_queue, if_busy="reject")
        site.worker()
        assert await output_of(turn) == "Done."
        assert (await settled(blocked)).stop.code == "SUPERSEDED"
