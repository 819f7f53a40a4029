"""Each signal's update, and the client's typed errors."""

import uuid

import pytest
from temporalio.client import WorkflowUpdateFailedError

import headway
from headway.testing import call
from headway.workers.embedded import free_ports
from tests.rig import agent, histories, reaches


@headway.tool(approval="always")
def ship(n: int) -> str:
    return "shipped"


async def refusal(workflow, name, payload):
    with pytest.raises(WorkflowUpdateFailedError) as refused:
        await workflow.execute_update(name, payload)
    return refused.value.cause.type


@pytest.mark.slow
async def test_updates_say_whether_they_took_effect(scripted, connect):
    a = scripted(call("ship", n=1), call("ship", n=2), call("mark_blocked", reason="?"), call("ship", n=3))
    async with connect(agent(ship), a=a) as client:
        turn = await client.start("default", "Go")
        workflow, first = client.temporal.get_workflow_handle(turn.turn_id), (await turn.wait()).pending[0].id
        events = len((await histories(client, turn.turn_id))[0].events)
        assert await refusal(workflow, "resume", {}) == "Conflict"
        assert await refusal(workflow, "approve", {}) == "InvalidInput"
        assert await refusal(workflow, "deny", {"call_id": "another"}) == "NotFound"
        assert await refusal(workflow, "cancel", {"resaon": "a slip"}) == "InvalidInput"
        assert len((await histories(client, turn.turn_id))[0].events) == events

        assert await workflow.execute_update("approve", {"call_id": first}) is True
        assert await refusal(workflow, "approve", {"call_id": first}) == "Conflict"
        assert await workflow.execute_update("deny", {"call_id": (await turn.wait()).pending[0].id, "reason": "no"})
        await reaches(turn, "BLOCKED")
        assert await workflow.execute_update("escalate") is True
        assert await refusal(workflow, "escalate", None) == "Conflict"
        assert await refusal(workflow, "resume", {"limits": {"max_steps": -1}}) == "InvalidInput"
        assert await workflow.execute_update("resume", {"model": "nowhere/m"}) is False
        assert await workflow.execute_update("resume", "Try a third.") is True
        await reaches(turn, "AWAITING_APPROVAL")
        assert await workflow.execute_update("cancel", "enough") is True
        assert (await turn.wait()).status == "CANCELLED"
    assert a.requests[-1].last_message == "Try a third."


async def test_the_clients_errors_are_typed(scripted, connect):
    async with connect(agent(ship), a=scripted(call("ship", n=1))) as client:
        turn = await client.start("default", "Go", message_id=(message_id := uuid.uuid4().hex))
        await turn.wait()
        for error, attempt in [
            (headway.InvalidInput, client.start("default", " ")),
            (headway.InvalidInput, turn.resume(limits={"steps": 1})),
            (headway.NotFound, client.start("nobody", "Go")),
            (headway.NotFound, client.turn("no-such-turn").status()),
            (headway.NotFound, turn.approve("no-such-call")),
            (headway.Conflict, client.start("default", "Another text", message_id=message_id)),
        ]:
            with pytest.raises(error) as raised:
                await attempt
            assert isinstance(raised.value, headway.HeadwayError) and isinstance(raised.value, ValueError)
    with pytest.raises(headway.Unavailable):
        async with headway.connect(address=f"127.0.0.1:{free_ports(0)[0]}"):
            pass
