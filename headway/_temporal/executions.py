"""What Temporal says of a turn's workflow. None of it needs a worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from headway._types import temporal_names as names
from headway._types.errors import HeadwayError, Unavailable
from headway._types.requests import context_digest
from headway._types.turn import Status, Stop, StopCode, Turn

OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
RPC_TIMEOUT = timedelta(seconds=5)
_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status in _PASSING:
            raise Unavailable(f"Temporal does not answer: {error.message}") from None
        raise HeadwayError(f"Temporal refused: {error.message}") from None


async def describe(client: Client, turn_id: str) -> WorkflowExecutionDescription | None:
    with plain_errors():
        try:
            described = await client.get_workflow_handle(turn_id).describe()
        except RPCError as error:
            missing = error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT)
            if missing and "namespace" not in error.message.lower():
                return None
            raise
    return described if described.workflow_type == names.WORKFLOW else None


async def is_unopened(client: Client, turn_id: str) -> bool:
    described = await describe(client, turn_id)
    return described is not None and await awaits_opening(described)


async def awaits_opening(described: WorkflowExecutionDescription) -> bool:
    return described.status in OPEN and names.MEMO_STORE not in await described.memo()


async def is_between_runs(client: Client, described: WorkflowExecutionDescription) -> bool:
    """Whether one run had ended and the next had yet to get a task, when the workflow was described.

    Temporal holds a run back if the run before it lasted under a second. A signal then waits with no task pending.
    """
    if described.status is WorkflowExecutionStatus.CONTINUED_AS_NEW:
        return True
    if described.execution_time == described.start_time:
        return False
    run = client.get_workflow_handle(described.id, run_id=described.run_id)
    async for event in run.fetch_history_events(rpc_timeout=RPC_TIMEOUT):
        if event.HasField("workflow_task_scheduled_event_attributes"):
            return event.event_id > described.history_length
    return True


async def store_of(client: Client, turn_id: str) -> str | None:
    """The id of the store that has the turn. None until a worker has opened it."""
    described = await describe(client, turn_id)
    return await described.memo_value(names.MEMO_STORE, None) if described else None


async def request_of(client: Client, turn_id: str, run_id: str) -> Any:
    """What a run was started with. Ask only for the latest run, since earlier ones may be past retention."""
    history = client.get_workflow_handle(turn_id, run_id=run_id).fetch_history_events(
        page_size=1, rpc_timeout=RPC_TIMEOUT
    )
    payloads = (await anext(history)).workflow_execution_started_event_attributes.input.payloads[:1]
    return next(iter(await client.data_converter.decode(payloads)), None)


async def context_of(client: Client, described: WorkflowExecutionDescription) -> str | None:
    """The digest of a turn's context, or None if Temporal no longer has that."""
    if noted := await described.memo_value(names.MEMO_CONTEXT, None):  # Only headway's own client puts it there.
        return str(noted)
    request = await request_of(client, described.id, described.run_id)
    return context_digest(request.get("context")) if isinstance(request, dict) else None


async def view_of(execution: WorkflowExecution) -> Turn:
    turn = Turn.model_validate(await execution.memo_value(names.MEMO_TURN, None) or {"turn_id": execution.id})
    if execution.status in OPEN or turn.status.ended:
        return turn
    how = execution.status.name.lower().replace("_", " ") if execution.status else "closed"
    reason = f"Temporal closed its workflow from outside, as {how}"
    if execution.status is WorkflowExecutionStatus.FAILED:
        reason = "a worker could not decode its input; give the client and the workers the same payload codec"
    return as_ended(turn, Status.FAILED, Stop(code=StopCode.INVALID_INPUT, reason=reason))


def as_ended(turn: Turn, status: Status, stop: Stop | None) -> Turn:
    return turn.but(
        status=status,
        revision=turn.revision + 1,
        stop=stop,
        pending=(),
        question=None,
        question_id=None,
        waiting=None,
    )
