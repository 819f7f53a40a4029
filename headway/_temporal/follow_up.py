"""Starts a new turn for a steering message that its turn could not take, or for a deferred call's outcome."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from headway._store.ledger import Ledger
from headway._temporal import executions
from headway._types import temporal_names as names
from headway._types.errors import InvalidInput, NotFound
from headway._types.operations import Incoming
from headway._types.requests import inherited_by_follow_ups, turn_id_of
from headway._types.turn import Turn
from headway.policies import wording
from headway.policies.turn import deferral


async def start(client: Client, ledger: Ledger | None, turn_id: str, incoming: Incoming) -> str:
    """Starts the turn as `turn_id` was started, and gives its id. If the conversation is busy again, it steers."""
    described = await executions.describe(client, turn_id)
    if described is None:
        raise NotFound(f"Temporal no longer has the turn {turn_id}; send the message to its conversation")
    with executions.plain_errors():
        earlier = await _request_of(client, ledger, described)
        view = await executions.view_of(described)
        request = inherited_by_follow_ups(earlier) | {
            **({"owner": view.owner} if view.owner else {}),
            "conversation_id": view.conversation_id or earlier.get("conversation_id"),
            "message": incoming.text,
            "message_id": incoming.message_id,
            "if_busy": "steer",
        }
        return await _start_once(client, request, described.task_queue)


async def start_for_outcome(client: Client, ledger: Ledger, deferred_id: str) -> str | None:
    """Starts the turn that takes a detached call's outcome, as the call's own turn was started, and gives its id."""
    call = await ledger.deferred_state(deferred_id)
    if call is None or call.state != "detached" or not (call.has_result or call.deadline):
        return None
    stored = await ledger.call_behind(call)
    top = await ledger.turn(call.top_turn_id)
    if stored and top:
        request = deferral.request_like(top) | {
            "conversation_id": call.conversation_id,
            "message": wording.wait_is_over(stored.attempt.preview),
            "message_id": call.message_id,
            "result_of": call.id,
            "surface": "wake-up",
        }
        return await _start_once(client, request, top.spec.task_queue)
    return None


async def _start_once(client: Client, request: dict[str, Any], task_queue: str) -> str:
    turn_id = turn_id_of(request["conversation_id"] or "", request["message_id"], request.get("owner"))
    unopened = Turn(
        turn_id=turn_id,
        conversation_id=request["conversation_id"] or "",
        message_id=request["message_id"],
        agent=request.get("agent", "default"),
        owner=request.get("owner"),
    )
    with suppress(WorkflowAlreadyStartedError):
        await client.start_workflow(
            names.WORKFLOW,
            request,
            id=turn_id,
            task_queue=task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            task_timeout=timedelta(seconds=names.TASK_TIMEOUT_SECONDS),
            memo={names.MEMO_TURN: unopened.model_dump(mode="json")},
            rpc_timeout=executions.RPC_TIMEOUT,
        )
    return turn_id


async def _request_of(client: Client, ledger: Ledger | None, described: WorkflowExecutionDescription) -> dict[str, Any]:
    request = await executions.request_of(client, described.id, described.run_id)
    if request is None:  # An older headway continued the turn as new, and did not pass its request on.
        request = await _from_the_store(ledger, described.id) or await _from_the_first_run(client, described)
    if not (isinstance(request, dict) and request.keys() & {"message", "files", "action"}):
        raise InvalidInput(f"{described.id} has ended, and no user began it; steer the turn at the top")
    return request


async def _from_the_store(ledger: Ledger | None, turn_id: str) -> dict[str, Any] | None:
    turn = await ledger.turn(turn_id) if ledger else None
    if turn is None:
        return None
    request = deferral.request_like(turn)
    return request if turn.parent_id else request | {"message": turn.message}


async def _from_the_first_run(client: Client, described: WorkflowExecutionDescription) -> object:
    try:
        return await executions.request_of(client, described.id, described.raw_info.first_run_id)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
    raise NotFound(f"Temporal no longer has the start of {described.id}; send the message to its conversation")
