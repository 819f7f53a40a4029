"""Reads a turn's JSON from what Temporal says of its workflow. It needs no worker."""

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus

from headway._types import temporal_names as names
from headway._types.turn import Status, Stop, StopCode, Turn

OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


async def view_of(execution: WorkflowExecution) -> Turn:
    turn = Turn.model_validate(await execution.memo_value(names.MEMO_TURN, None) or {"turn_id": execution.id})
    if execution.status in OPEN or turn.status.ended:
        return turn
    how = execution.status.name.lower().replace("_", " ") if execution.status else "closed"
    stop = Stop(code=StopCode.INVALID_INPUT, reason=f"Temporal closed its workflow from outside, as {how}")
    return turn.but(status=Status.FAILED, revision=turn.revision + 1, stop=stop, pending=(), waiting=None)
