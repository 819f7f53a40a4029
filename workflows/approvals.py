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
    """Waits for a person's decision, and gives it with the edited call, if there is one.

    Gives None if the turn was escalated or steered first.
    """
    state = dispatcher.state
    decisions = state.inbox.decisions
    own = next((each for each in state.own_pending if each.call.id == call.id), None)
    if own is None:
        own = OwnPending(call=call, deadline=workflow.time() + state.settings.limits.max_wait_seconds)
        state.own_pending.append(own)
    answer = None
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
    """Waits for a decision, a diversion, or a new problem to show. Fails the turn at the call's deadline."""
    state = dispatcher.state
    call = own.call

    def has_unshown_problem() -> bool:
        if not own.call.problem or own.call in state.turn.pending:
            return False
        return any(shown.id == call.id for shown in state.turn.pending)

    def has_news() -> bool:
        return call.id in state.inbox.decisions or dispatcher.diverted() or has_unshown_problem()

    if not await dispatcher.wait(has_news, own.deadline - workflow.time(), f"approval of {call.tool}"):
        seconds = state.settings.limits.max_wait_seconds
        reason = f"max_wait_seconds reached: no one approved or denied {call.tool} in {seconds:g} s"
        raise Ended(Status.FAILED, Stop(code=StopCode.LIMIT_REACHED, reason=reason))


async def _take(
    dispatcher: Dispatcher, slot: CallPosition, own: OwnPending, approved: bool, decision: DecisionRequest
) -> tuple[ops.Decided, Attempt | None] | None:
    """Checks a decision's edit, if it has one. Gives None if the edit is refused, and the call then stays pending."""
    decided = ops.Decided(pending_id=own.call.id, approved=approved, by=decision.by, reason=decision.reason or None)
    if decision.arguments is None:
        return decided, None
    wanted = ops.EditCall(slot=slot, arguments=decision.arguments, edition=dispatcher.state.edition)
    edited = await dispatcher.local(ops.EDIT_CALL, wanted, f"check the edit of {own.call.tool}")
    if edited.attempt:
        return decided.but(pending_id=edited.pending_id), edited.attempt
    own.refusals += 1  # Numbered, so that a parent can tell this refusal from the last.
    own.call = own.call.but(problem=f"the edited arguments were refused (attempt {own.refusals}): {edited.problem}")
    return None


def note_problem(state: State, named: list[object], problem: str) -> None:
    """Shows `problem` on each pending call whose id is among `named`, the values of a malformed signal."""

    def noted(call: Pending) -> Pending:
        return call.but(problem=preview(problem, 200)) if call.id in named else call

    for own in state.own_pending:
        own.call = noted(own.call)
    for report in state.reports:
        report.pending = tuple(map(noted, report.pending))


def hear_child(state: State, report: ChildReport) -> None:
    """Records a child's latest report, and forgets the forwarded edits that the child has taken or refused."""
    before = report_of(state, report.turn_id)
    state.has_waited = state.has_waited or report.is_idle
    if before is None:
        state.reports.append(report)
        return
    problems = {call.id: call.problem for call in report.pending}
    # An edit was taken if its call is no longer pending, and refused if its call has a new problem.
    _settle(state, [call.id for call in before.pending if problems.get(call.id) not in ("", call.problem)])
    before.pending = report.pending
    before.stop = report.stop
    before.waiting = report.waiting
    before.is_idle = report.is_idle
    before.question = report.question
    before.is_answered = False


def report_of(state: State, child_id: str) -> ChildReport | None:
    return next((report for report in state.reports if report.turn_id == child_id), None)


def decided_for(state: State, child_id: str) -> list[str]:
    """The ids of a child's pending calls whose decisions have yet to be sent to the child."""
    report = report_of(state, child_id)
    if report is None:
        return []
    inbox = state.inbox
    return [call.id for call in report.pending if call.id in inbox.decisions and call.id not in inbox.forwarded]


def hand_over(state: State, child_id: str) -> list[tuple[bool, DecisionRequest]]:
    """Gives the decisions to send to a child. An edited call stays pending until the child has checked it."""
    inbox = state.inbox
    report = report_of(state, child_id)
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
    """Forgets the forwarded edits of these calls."""
    for call_id in call_ids:
        if call_id in state.inbox.forwarded:
            state.inbox.forwarded.remove(call_id)
            del state.inbox.decisions[call_id]
