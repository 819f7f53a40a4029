"""An update for each signal. A misplaced update is refused with the reason, and leaves no history."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from headway._types.errors import Conflict, InvalidInput, UsageError, parse
from headway._types.requests import Reason
from headway._types.turn import Status
from headway.policies.turn import inheritance
from headway.workflows.signals import DESCRIPTIONS, Payloads, Signals, as_object


class Updates(Signals):
    """Each update returns whether it took effect."""

    @workflow.update(name="cancel", description=DESCRIPTIONS["cancel"])
    def cancel_update(self, *payloads: Any) -> bool:
        self.cancel(*payloads)
        return True

    @cancel_update.validator
    def can_cancel(self, *payloads: Any) -> None:
        with self._refusing():
            _check_reason(payloads)

    @workflow.update(name="escalate", description=DESCRIPTIONS["escalate"])
    def escalate_update(self, *payloads: Any) -> bool:
        self.escalate(*payloads)
        return True

    @escalate_update.validator
    def can_escalate(self, *payloads: Any) -> None:
        with self._refusing():
            _check_reason(payloads)
            if self.state.turn.status is Status.ESCALATED or self.state.inbox.escalate is not None:
                raise Conflict("the turn has been escalated already")

    @workflow.update(name="resume", description=DESCRIPTIONS["resume"])
    async def resume_update(self, *payloads: Any) -> bool:
        state = self.state
        revision = state.turn.revision
        refused = state.refused_resumes
        self.resume(*payloads)
        # Wait for the outcome, since only an activity can tell whether the worker has the model that the resume names.
        await workflow.wait_condition(
            lambda: (state.turn.revision, state.refused_resumes) != (revision, refused) or self.dispatcher.unwinding
        )
        return state.refused_resumes == refused

    @resume_update.validator
    def can_resume(self, *payloads: Any) -> None:
        with self._refusing():
            inheritance.amend(self.state.settings, None, self._checked_resume(payloads).limits)

    @workflow.update(name="approve", description=DESCRIPTIONS["approve"])
    async def approve_update(self, *payloads: Any) -> bool:
        try:
            # Checked again, since two updates may have passed the validator together.
            decision = self._checked_decision(payloads)
        except UsageError:
            return False
        self.approve(*payloads)
        if decision.arguments is None:
            return True
        # An edit may be refused, so wait until it has been checked.
        state = self.state
        dispatcher = self.dispatcher
        await workflow.wait_condition(
            lambda: decision.call_id not in state.inbox.decisions or dispatcher.unwinding or dispatcher.closing
        )
        refused = [call.problem for call in state.awaited if call.id == decision.call_id and call.problem]
        if refused and decision.call_id not in state.inbox.decisions:
            raise ApplicationError(refused[0], type=InvalidInput.__name__, non_retryable=True)
        return not dispatcher.closing or decision.call_id not in state.inbox.decisions

    @approve_update.validator
    def can_approve(self, *payloads: Any) -> None:
        with self._refusing():
            self._checked_decision(payloads)

    @workflow.update(name="deny", description=DESCRIPTIONS["deny"])
    def deny_update(self, *payloads: Any) -> bool:
        before = len(self.state.inbox.decisions)
        self.deny(*payloads)
        return len(self.state.inbox.decisions) > before

    @deny_update.validator
    def can_deny(self, *payloads: Any) -> None:
        with self._refusing():
            self._checked_decision(payloads)

    @workflow.update(name="steer", description=DESCRIPTIONS["steer"])
    def steer_update(self, *payloads: Any) -> bool:
        is_new = self._checked_steer(payloads).message_id not in self.state.inbox.heard
        self.steer(*payloads)
        return is_new

    @steer_update.validator
    def can_steer(self, *payloads: Any) -> None:
        with self._refusing():
            self._checked_steer(payloads)

    @workflow.update(name="answer", description=DESCRIPTIONS["answer"])
    def answer_update(self, *payloads: Any) -> bool:
        before = len(self.state.inbox.answers)
        self.answer(*payloads)
        return len(self.state.inbox.answers) > before

    @answer_update.validator
    def can_answer(self, *payloads: Any) -> None:
        with self._refusing():
            self._checked_answer(payloads)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        """Refuses an update if the turn is ending, and turns a usage error into the update's failure."""
        try:
            if self.state.inbox.cancel is not None or self.dispatcher.closing:
                raise Conflict("the turn is ending")
            yield
        except UsageError as error:
            raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from None


def _check_reason(payloads: Payloads) -> None:
    parse(Reason, as_object(payloads, "reason"), "it was refused")
