"""The calls that await a person: this turn's own, and its descendants'."""

from temporalio import workflow

from headway._types import operations as ops
from headway._types.requests import Decision
from headway._types.turn import Status, Stop, StopCode
from headway.workflows.dispatch import Dispatcher, Ended
from headway.workflows.state import ChildReport, OwnPending, State
from headway.workflows.status import StatusBoard


async def request(
    dispatcher: Dispatcher, board: StatusBoard, slot: ops.CallPosition, preview: str
) -> tuple[bool, Decision] | None:
    """Whether it was approved. None if the turn was escalated first."""
    state, decisions = dispatcher.state, dispatcher.state.inbox.decisions
    call = await dispatcher.local(ops.SHOW_CALL, slot, f"show {preview}")
    seconds = state.settings.limits.max_wait_seconds
    if (own := next((each for each in state.own_pending if each.call.id == call.id), None)) is None:
        state.own_pending.append(own := OwnPending(call=call, deadline=workflow.time() + seconds))
    await board.announce()
    left = own.deadline - workflow.time()
    if not await dispatcher.wait(
        lambda: call.id in decisions or dispatcher.interrupted(), left, f"approval of {call.tool}"
    ):
        reason = f"max_wait_seconds reached: no one approved or denied {call.tool} in {seconds:g} s"
        raise Ended(Status.FAILED, Stop(code=StopCode.LIMIT_REACHED, reason=reason))
    state.own_pending.remove(own)
    return decisions.pop(call.id, None)


def hear_child(state: State, report: ChildReport) -> None:
    if report_of(state, report.turn_id):
        state.reports = [report if each.turn_id == report.turn_id else each for each in state.reports]
    else:
        state.reports.append(report)


def report_of(state: State, child_id: str) -> ChildReport | None:
    return next((report for report in state.reports if report.turn_id == child_id), None)


def decided_for(state: State, child_id: str) -> list[str]:
    report = report_of(state, child_id)
    return [call.id for call in (report.pending if report else ()) if call.id in state.inbox.decisions]


def hand_over(state: State, child_id: str) -> list[tuple[bool, Decision]]:
    decided = decided_for(state, child_id)
    if report := report_of(state, child_id):
        report.pending = tuple(call for call in report.pending if call.id not in decided)
    return [state.inbox.decisions.pop(call_id) for call_id in decided]


def forget_child(state: State, child_id: str) -> None:
    state.reports = [report for report in state.reports if report.turn_id != child_id]
