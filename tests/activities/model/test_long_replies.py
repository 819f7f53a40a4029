"""A long reply costs Temporal no more than a short one, and can still be cut short."""

import asyncio

import pytest

from headway.testing import reply
from tests.driving import output_of, settled
from tests.rig import agent, eventually

pytestmark = pytest.mark.slow


def streaming_for(seconds):
    """The provider pauses between words only in a text under 2,000 characters, which allows for a minute."""
    return reply(" ".join(f"word{number}" for number in range(seconds * 4)), pause=0.25)


async def test_a_long_reply_sends_no_heartbeat_and_costs_few_actions(scripted, own_server):
    site = own_server()
    site.configure(scripted(streaming_for(15)))
    site.worker()
    async with site.connect() as client:
        assert (await output_of(await client.start("default", "Go"), 60)).endswith("word59")
        calls = await site.metrics.calls(client)
        actions = await site.metrics.actions(client)
    assert calls["StartWorkflowExecution"] == 1
    assert calls["RecordActivityTaskHeartbeat"] == 0, actions
    assert 0 < actions.total() <= 12, actions


@pytest.mark.parametrize(("decision", "status"), [("cancel", "CANCELLED"), ("escalate", "ESCALATED")])
async def test_stopping_a_turn_hangs_up_on_its_long_reply(scripted, connect, decision, status):
    provider = scripted(streaming_for(60))
    async with connect(agent(), a=provider) as client:
        turn = await client.start("default", "Go")
        await eventually(lambda: provider.requests)
        await asyncio.sleep(5)
        assert not provider.requests[0].hung_up
        await getattr(turn, decision)()
        assert (await settled(turn)).status == status
        await eventually(lambda: provider.requests[0].hung_up, 20)  # While the worker is still up.
    assert len(provider.requests) == 1
