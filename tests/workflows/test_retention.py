"""A long turn outlives Temporal's record of its first run, and loses no message because of that."""

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

from headway.testing import call
from tests.driving import output_of, settled
from tests.rig import eventually, histories

pytestmark = pytest.mark.slow

TOOLS = """
def step(number: int) -> str:
    return f"step {number} is done"

def check() -> str:
    raise headway.Blocked("the account is frozen")

def whoami(call: headway.Call) -> str:
    return call.context["tenant"]
"""
AGENT = 'tools = ["mytools:step", "mytools:check", "mytools:whoami"]'


async def forget_the_first_run(client, turn_id):
    """Does what the namespace's retention would do."""
    runs = await histories(client, turn_id)
    assert len(runs) > 1, "the turn never continued as new"
    run_id = runs[-1].events[0].workflow_execution_started_event_attributes.original_execution_run_id
    execution = WorkflowExecution(workflow_id=turn_id, run_id=run_id)
    request = DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=execution)
    await client.temporal.workflow_service.delete_workflow_execution(request)

    async def is_gone():
        try:
            await client.temporal.get_workflow_handle(turn_id, run_id=run_id).fetch_history()
        except RPCError as error:
            return error.status is RPCStatusCode.NOT_FOUND
        return False

    await eventually(is_gone, 90)


@pytest.mark.parametrize(
    ("first_run", "store"), [("gone", "with the store"), ("gone", "without the store"), ("kept", "without the store")]
)
@pytest.mark.parametrize("order", ["steer, then cancel", "cancel, then steer"])
async def test_a_steering_message_that_a_long_turn_left_starts_a_turn(scripted, own_server, order, first_run, store):
    site = own_server(
        "limit.historyCount.suggestContinueAsNew=60",
        # The server deletes a run only once its queues have recorded their progress past it.
        'history.transferProcessorUpdateAckInterval="200ms"',
        'history.visibilityProcessorUpdateAckInterval="200ms"',
    )
    steps = [call("step", number=number) for number in range(8)]
    provider = scripted(*steps, call("check"), call("whoami"), lambda request: request.results[-1])
    site.configure(provider, AGENT, tools=TOOLS)
    site.worker()
    overrides = {} if store == "with the store" else {"home": site.folder / "another-machine"}
    async with site.connect(**overrides) as client:
        turn = await client.start("default", "Go", context={"tenant": "acme"}, labels={"team": "ops"})
        assert (await settled(turn)).stop.code == "TOOL_BLOCKED"
        if first_run == "gone":
            await forget_the_first_run(client, turn.turn_id)
        if order == "steer, then cancel":
            follow_up = await turn.steer("Who am I?")
            await turn.cancel()
        else:
            await turn.cancel()
            await settled(turn)
            follow_up = await turn.steer("Who am I?")

        assert await output_of(follow_up, 20) == "acme"
        assert (await follow_up.status()).labels == {"team": "ops"}
        assert (await settled(turn)).status == "CANCELLED"
    assert provider.requests[-1].user_messages.count("Who am I?") == 1
