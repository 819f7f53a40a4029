"""Runs a sub-agent or a manager as a child turn, and passes signals down to it."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

from headway._types import temporal_names as names
from headway._types.operations import CallPosition, Lineage
from headway._types.text import code_span, digest
from headway._types.turn import Status, Stop, StopCode, Turn
from headway.policies.turn import limits
from headway.workflows.approvals import Approvals, tell
from headway.workflows.dispatch import Dispatcher
from headway.workflows.state import State


async def run_child(
    dispatcher: Dispatcher, approvals: Approvals, agent: str, task: CallPosition | Stop, siblings: int, summary: str
) -> Turn:
    state = dispatcher.state
    place = str(task) if isinstance(task, CallPosition) else f"manager-{state.next_serial()}"
    child = Turn(turn_id=f"turn-{digest(state.turn.turn_id, place, length=20)}")
    budget = limits.share(state.spent, dispatcher.seconds_worked(), state.settings.limits, siblings)
    if spent := [name for name, part in budget.items() if part <= 0]:
        stop = Stop(code=StopCode.LIMIT_REACHED, reason=f"too little of {spent[0]} is left to share")
        return child.but(status=Status.FAILED, stop=stop)
    lineage = Lineage(parent_id=state.turn.turn_id, depth=depth(state) + 1, budget=budget, task=task)
    try:
        handle = await workflow.start_child_workflow(
            names.WORKFLOW,
            args=[{"agent": agent}, State(turn=child, lineage=lineage).model_dump(mode="json", exclude_defaults=True)],
            id=child.turn_id,
            task_timeout=timedelta(seconds=names.TASK_TIMEOUT_SECONDS),
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,  # So that it cleans up.
            static_summary=code_span(summary, 180),
        )
        await _attend(dispatcher, approvals, handle, consulting=isinstance(task, Stop))
        return Turn.model_validate(handle.result())
    except FailureError as error:
        details = getattr(error.cause, "details", None)
        return Turn.model_validate(details[0]) if details else child.but(status=Status.FAILED)


def depth(state: State) -> int:
    return state.lineage.depth if state.lineage else 0


async def _attend(
    dispatcher: Dispatcher, approvals: Approvals, handle: workflow.ChildWorkflowHandle[Any, Any], consulting: bool
) -> None:
    passed_down: set[str] = set()

    def due() -> str | None:
        wanted = (
            "cancel" if dispatcher.cancelled() else "escalate" if dispatcher.interrupted() and not consulting else None
        )
        return None if wanted in passed_down else wanted

    while not handle.done():
        await workflow.wait_condition(
            lambda: handle.done() or bool(due() or approvals.decided_for(handle.id)) or approvals.out_of_date()
        )
        if signal := due():
            passed_down.add(signal)
            approvals.forget_child(handle.id)
            await tell(handle.id, signal, {"reason": f"its parent was sent {signal}"})
        decided = [approvals.hand_over(handle.id, call_id) for call_id in approvals.decided_for(handle.id)]
        await approvals.announce()
        for approved, decision in decided:
            await tell(handle.id, "approve" if approved else "deny", decision.model_dump())
    approvals.forget_child(handle.id)
    await approvals.announce()
