"""The calls that await a person: this turn's own, and its descendants'."""

from temporalio import workflow

from headway._types import operations as ops
from headway._types.observation import Attempt, CallPosition
from headway._types.requests import DecisionRequest
from headway._types.text import preview
from headway._types.turn import Pending, Status, Stop, StopCode
from headway.workflows.dispatch import Dispatcher, Ended
from headway.workflows.state import ChildReport, OwnPending, State
from headway.workflows.status import StatusBoard


async def request(
    dispatcher: Dispatcher, board: StatusBoard, slot: CallPosition, call: Pending
) -> tuple[ops.Decided, Attempt | None] | None:
    """The decision, with the call as it was edited. None if the turn was escalated or steered first."""
    state, decisions, answer = dispatcher.state, dispatcher.state.inbox.decisions, None
    if (own := next((each for each in state.own_pending if each.call.id == call.id), None)) is None:
        state.own_pending.append(
            own := OwnPending(call=call, deadline=workflow.time() + state.settings.limits.max_wait_seconds)
        )
    while answer is None:
        await board.announce()
        await _wait_for_news(dispatcher, own)
        if call.id in decisions:
            answer = await _take(dispatcher, slot, own, *decisions[call.id])
            del decisions[call.id]
        elif dispatcher.diverted():
            break
    state.own_pending.remove(own)
    return answer


async def _wait_for_news(dispatcher: Dispatcher, own: OwnPending) -> None:
    state, call = dispatcher.state, own.call

    def has_news() -> bool:
        unshown = (
            own.call.problem and own.call not in state.turn.pending and any(c.id == call.id for c in state.turn.pending)
        )
        return call.id in state.inbox.decisions or dispatcher.diverted() or bool(unshown)

    if not await dispatcher.wait(has_news, own.deadline - workflow.time(), f"approval of {call.tool}"):
        seconds = state.settings.limits.max_wait_seconds
        reason = f"max_wait_seconds reached: no one approved or denied {call.tool} in {seconds:g} s"
        raise Ended(Status.FAILED, Stop(code=StopCode.LIMIT_REACHED, reason=reason))


async def _take(
    dispatcher: Dispatcher, slot: CallPosition, own: OwnPending, approved: bool, decision: DecisionRequest
) -> tuple[ops.Decided, Attempt | None] | None:
    decided = ops.Decided(pending_id=own.call.id, approved=approved, by=decision.by, reason=decision.reason or None)
    if decision.arguments is None:
        return decided, None
    wanted = ops.EditCall(slot=slot, arguments=decision.arguments, edition=dispatcher.state.edition)
    edited = await dispatcher.local(ops.EDIT_CALL, wanted, f"check the edit of {own.call.tool}")
    if edited.attempt:
        return decided.but(pending_id=edited.pending_id), edited.attempt
    own.refusals += 1  # Numbered, so that a parent can tell this refusal from the last.
    own.call = own.call.but(problem=f"edit {own.refusals} was refused: {edited.problem}")
    return None


def note_problem(state: State, named: list[object], problem: str) -> None:
    """On the calls that a signal names, under whatever field."""

    def noted(call: Pending) -> Pending:
        return call.but(problem=preview(problem, 200)) if call.id in named else call

    for own in state.own_pending:
        own.call = noted(own.call)
    for report in state.reports:
        report.pending = tuple(map(noted, report.pending))


def hear_child(state: State, report: ChildReport) -> None:
    if (before := report_of(state, report.turn_id)) is None:
        state.reports.append(report)
        return
    problems = {call.id: call.problem for call in report.pending}
    _settle(state, [call.id for call in before.pending if problems.get(call.id) not in ("", call.problem)])
    before.pending, before.stop, before.waiting = report.pending, report.stop, report.waiting
    before.question, before.is_answered = report.question, False


def report_of(state: State, child_id: str) -> ChildReport | None:
    return next((report for report in state.reports if report.turn_id == child_id), None)


def decided_for(state: State, child_id: str) -> list[str]:
    report, inbox = report_of(state, child_id), state.inbox
    return [c.id for c in (report.pending if report else ()) if c.id in inbox.decisions and c.id not in inbox.forwarded]


def hand_over(state: State, child_id: str) -> list[tuple[bool, DecisionRequest]]:
    """An edited call stays pending until the sub-agent has checked it."""
    inbox, report = state.inbox, report_of(state, child_id)
    decided = {call_id: inbox.decisions[call_id] for call_id in decided_for(state, child_id)}
    for call_id, (_, decision) in decided.items():
        if decision.arguments is not None:
            inbox.forwarded.append(call_id)
        elif report:
            report.pending = tuple(call for call in report.pending if call.id != call_id)
            del inbox.decisions[call_id]
    return list(decided.values())


def forget_child(state: State, child_id: str) -> None:
    if report := report_of(state, child_id):
        _settle(state, [call.id for call in report.pending])
        state.reports.remove(report)


def _settle(state: State, call_ids: list[str]) -> None:
    for call_id in call_ids:
        if call_id in state.inbox.forwarded:
            state.inbox.forwarded.remove(call_id)
            del state.inbox.decisions[call_id]
