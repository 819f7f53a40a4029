"""What a stopped turn does: asks its manager, waits for a person, and takes their guidance."""

from contextlib import suppress

from temporalio import workflow

from headway._types import operations as ops
from headway._types.deferred import call_id_in
from headway._types.requests import Resume
from headway._types.text import preview
from headway._types.turn import STOPPED, Status, Stop, StopCode, Waiting
from headway.policies import wording
from headway.policies.turn import budgets, escalation
from headway.policies.turn.escalation import Route
from headway.workflows.amending import amend
from headway.workflows.children import ChildTurn, child_id
from headway.workflows.dispatch import Dispatcher, Ended, Fault
from headway.workflows.signals import DEFAULT_ESCALATION
from headway.workflows.state import Stopped
from headway.workflows.status import StatusBoard


class StopHandler:
    def __init__(self, dispatcher: Dispatcher, board: StatusBoard, stopped: Stopped) -> None:
        self._dispatcher = dispatcher
        self._state = dispatcher.state
        self._board = board
        self._stopped = stopped

    async def wait(self) -> None:
        """Returns once the turn may go on."""
        state = self._state
        stopped = self._stopped
        await self._check_escalations_reason()
        if state.settings.rules >= 1 and self._dispatcher.cancelled():  # A cancelled turn needs no one's help.
            raise Ended(Status.CANCELLED, state.inbox.superseded or stopped.stop)
        while not self._outcomes_are_known():
            if stopped.resume is None:
                await self._check_escalations_reason()
                needs_a_person = stopped is state.fault or budgets.is_its_stop(stopped.stop)
                if state.lineage and (not needs_a_person or self._dispatcher.interruption()):
                    raise Ended(Status.FAILED, stopped.stop)  # A stuck child must not hang its parent.
                if guidance := await self._call_for_help():
                    await self._go_on(guidance)
                    return
                await self._wait_for_a_signal()
            resume = stopped.resume
            if resume and await self._take(resume):
                await self._go_on(escalation.guidance(stopped.stop, resume.guidance))
                return
        await self._go_on("")

    async def _check_escalations_reason(self) -> None:
        """Passes a person's reason for escalating through the hooks, before the store or the webhook gets it."""
        inbox = self._state.inbox
        stop = self._stopped.stop
        reason = inbox.escalate
        if reason in (None, DEFAULT_ESCALATION, inbox.checked_reason):
            return
        if not (self._state.settings.rules >= 2 or workflow.patched("check-escalations-reason")):
            return
        checked = wording.REASON_WITHHELD
        with suppress(Fault, Ended):  # The reason is then withheld, so that the turn can still stop or end.
            given = ops.ReasonText(text=str(reason))
            checked = (await self._dispatcher.local(ops.SCREEN_REASON, given, "check the reason")).text
        inbox.escalate = preview(checked, 2000)
        inbox.checked_reason = inbox.escalate
        if stop.code is StopCode.ESCALATION_REQUESTED and stop.reason == reason:
            self._stopped.stop = stop.but(reason=inbox.escalate)

    def _outcomes_are_known(self) -> bool:
        """Whether a late result has come for every call whose unknown outcome stopped the turn."""
        unknown = self._stopped.unknown
        inbox = self._state.inbox
        known = {*inbox.late_results, *(call_id_in(arrived.result_of) for arrived in inbox.arrived)}
        return bool(unknown) and set(unknown) <= known

    async def _call_for_help(self) -> str | None:
        """Gives the manager's guidance, or else shows the stop to people."""
        state = self._state
        inbox = state.inbox
        stopped = self._stopped
        if not stopped.manager_turn:
            if inbox.escalate is not None and inbox.escalate != stopped.stop.reason:
                stopped.stop = stopped.stop.adding(f"escalated: {inbox.escalate}")
            was_escalated = inbox.escalate is not None
            inbox.escalate = None
            if stopped.escalated:
                route = Route.PERSON
            else:
                route = escalation.route(stopped.stop, state.settings, was_escalated, state.consultations)
            stopped.escalated = route is not Route.BLOCK
            if route is Route.MANAGER and state.started:
                state.consultations += 1
                stopped.manager_turn = child_id(state, f"manager-{state.next_serial()}")
        if stopped.manager_turn:
            advice = await self._consult_manager(stopped.manager_turn)
            if isinstance(advice, str):
                return advice
            stopped.stop = advice
        if state.settings.on_stuck == "fail":
            raise Ended(Status.FAILED, stopped.stop)
        await self._board.move_to(Status.ESCALATED if stopped.escalated else Status.BLOCKED, stopped.stop)
        await self._board.report_to_parent()
        return None

    async def _consult_manager(self, turn_id: str) -> str | Stop:
        """Runs the manager's turn. Gives its guidance, or else the stop to show to people."""
        state = self._state
        stop = self._stopped.stop
        manager = str(state.settings.manager)
        if turn_id not in state.children:
            await self._board.move_to(Status.RUNNING, waiting=Waiting(reason=f"asking {manager} about {stop.code}"))
        child = ChildTurn(self._dispatcher, self._board, turn_id, stop)
        answer = await child.run(manager, 1, f"ask {manager} about {stop.code}")
        self._stopped.manager_turn = None
        state.spend_below(answer.usage + answer.subagent_usage)
        state.inbox.escalate = None  # An escalation that came while the manager worked is a repeat.
        self._dispatcher.interruption()
        return escalation.after_manager(stop, manager, answer)

    async def _wait_for_a_signal(self) -> None:
        dispatcher = self._dispatcher
        inbox = self._state.inbox
        stopped = self._stopped
        why = f"{self._state.turn.status} with {stopped.stop.code}: {stopped.stop.reason}"

        def answered() -> bool:
            return bool(inbox.resume or inbox.superseded_by) or dispatcher.interrupted() or self._outcomes_are_known()

        if not await dispatcher.wait(answered, stopped.deadline - workflow.time(), why):
            raise Ended(Status.FAILED, stopped.stop.adding("no one resumed it before its deadline, max_wait_seconds"))
        stopped.resume = inbox.resume
        newer = inbox.superseded_by
        inbox.resume = None
        inbox.superseded_by = None
        if newer and not stopped.resume:
            raise Ended(Status.CANCELLED, escalation.superseded(newer, why))

    async def _take(self, resume: Resume) -> bool:
        """Applies a resume, and returns whether it was accepted."""
        state = self._state
        stopped = self._stopped
        if refusal := await amend(self._dispatcher, resume):
            stopped.stop = stopped.stop.adding(refusal)
            stopped.resume = None
            return False
        if resume.model or resume.guidance or resume.refresh:
            # The model is asked afresh, so a stored reply that was never read is of no use now.
            state.asking = None
            state.compacting = None
        state.may_probe = stopped.stop.code is StopCode.PROVIDERS_EXHAUSTED
        return True

    async def _go_on(self, guidance: str) -> None:
        """Clears the stop, keeps the guidance for the next request, and shows that the turn is going on."""
        state = self._state
        if self._stopped is state.fault:
            state.fault = None
        else:
            state.stopped = None
            state.start_afresh()
        state.resumes += 1
        if guidance:
            state.guidance.append(guidance)
        # A repeated signal must not answer the next stop.
        state.inbox.resume = None
        state.inbox.superseded_by = None
        was_shown = state.turn.status in STOPPED
        await self._board.move_to(Status.RUNNING if state.started else Status.QUEUED)
        if was_shown:
            await self._board.report_to_parent()
