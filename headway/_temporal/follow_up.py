"""Starts a new turn for a steering message that its turn could not take."""

from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from headway._temporal import executions
from headway._types import temporal_names as names
from headway._types.errors import InvalidInput, NotFound
from headway._types.operations import Incoming
from headway._types.requests import turn_id_of

_KEPT = ("agent", "context", "models", "labels", "budget", "limits", "on_stuck", "surface")


async def start(client: Client, turn_id: str, incoming: Incoming) -> str:
    """It is started as that turn was, and gives its id. If the conversation is busy again, it steers."""
    if (described := await executions.describe(client, turn_id)) is None:
        raise NotFound(f"Temporal no longer has the turn {turn_id}; send the message to its conversation")
    with executions.plain_errors():
        first = await executions.request_of(client, turn_id, described.raw_info.first_run_id)
        if not (isinstance(first, dict) and first.keys() & {"message", "files", "action"}):
            raise InvalidInput(f"{turn_id} has ended, and no user began it; steer the turn at the top")
        conversation_id = (await executions.view_of(described)).conversation_id or first.get("conversation_id")
        request = {name: first[name] for name in _KEPT if name in first} | {"conversation_id": conversation_id}
        request |= {"message": incoming.text, "message_id": incoming.message_id, "if_busy": "steer"}
        follow_up_id = turn_id_of(conversation_id or "", incoming.message_id)
        with suppress(WorkflowAlreadyStartedError):
            await client.start_workflow(
                names.WORKFLOW,
                request,
                id=follow_up_id,
                task_queue=described.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                task_timeout=timedelta(seconds=names.TASK_TIMEOUT_SECONDS),
            )
    return follow_up_id
