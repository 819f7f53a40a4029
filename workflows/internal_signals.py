"""The signals that turns and workers send to a turn."""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from temporalio import workflow

from headway._types import temporal_names as names
from headway._types.base import recorded
from headway._types.operations import Arrived, Incoming, Offer, WorkFailure
from headway._types.text import preview
from headway._types.turn import STOPPED, Status
from headway.policies.turn import escalation
from headway.workflows import approvals
from headway.workflows.signals import REMEMBERED, Signals, as_object
from headway.workflows.state import ChildReport


class InternalSignals(Signals):
    """A payload that does not parse is ignored, since an error in a handler would hang the workflow."""

    @workflow.signal(name=names.OFFER, description="Internal.")
    def offer(self, *payloads: Any) -> None:
        with suppress(ValidationError):
            self._consider(recorded(Offer, as_object(payloads, "turn_id")))

    @workflow.signal(name=names.PASS_DOWN, description="Internal.")
    def pass_down(self, *payloads: Any) -> None:
        given = as_object(payloads, "message")
        with suppress(ValidationError):
            message = recorded(Incoming, given.get("message"))
            question_id = given.get("question_id")
            if question_id is None:
                self._steer_with(message)
            elif question_id == self._open_question():
                self.state.inbox.answers[question_id] = message

    @workflow.signal(name=names.INTERRUPT, description="Internal.")
    def interrupt(self, *_: Any) -> None:
        if self.state.inbox.cancel is None:
            self.state.inbox.cancel = "a newer message came"
            self.state.inbox.gently = True

    @workflow.signal(name=names.WAKE, description="Internal.")
    def wake(self, *payloads: Any) -> None:
        turn_id = str(as_object(payloads, "turn_id").get("turn_id"))
        if child := self.state.children.get(turn_id):
            child.ended = True
        else:
            self.state.inbox.woken = True

    @workflow.signal(name=names.SUPERSEDE, description="Internal.")
    def supersede(self, *payloads: Any) -> None:
        state = self.state
        newer = as_object(payloads, "turn_id")
        sent_at = newer.get("sent_at")
        if state.turn.status in STOPPED and isinstance(sent_at, float) and sent_at >= state.status_since:
            state.inbox.superseded_by = preview(str(newer.get("turn_id")), 255)

    @workflow.signal(name=names.CHILD_PENDING, description="Internal.")
    def child_pending(self, *payloads: Any) -> None:
        with suppress(ValidationError):
            report = recorded(ChildReport, as_object(payloads, "turn_id"))
            if report.turn_id in self.state.children:
                approvals.hear_child(self.state, report)

    @workflow.signal(name=names.DETACH, description="Internal.")
    def detach(self, *_: Any) -> None:
        if self.state.lineage and not self.state.inbox.detached:
            self.state.inbox.detached = True
            self.state.inbox.spare_cancel = True

    @workflow.signal(name=names.LATE_RESULT, description="Internal.")
    def late_result(self, *payloads: Any) -> None:
        inbox = self.state.inbox
        call_id = preview(str(as_object(payloads, "call_id").get("call_id")), 64)
        inbox.late_results = [*inbox.late_results, call_id][-REMEMBERED:]

    @workflow.signal(name=names.WORK_ENDED, description="Internal.")
    def work_ended(self, *payloads: Any) -> None:
        state = self.state
        inbox = state.inbox
        given = as_object(payloads, "call")
        if given.get("call") is None:
            inbox.nudges += 1
            return
        name = str(given["call"])
        may_be_awaited = state.step or state.settings.rules >= 2
        if may_be_awaited and len(inbox.ended_calls) < REMEMBERED:
            result = given.get("result")
            inbox.ended_calls[name] = result if isinstance(result, dict) else None
            with suppress(ValidationError):  # Work that has not failed comes with no failure to parse.
                inbox.failed_work[name] = recorded(WorkFailure, given.get("failure"))

    @workflow.signal(name=names.RESULT_READY, description="Internal.")
    def result_ready(self, *payloads: Any) -> None:
        ready = self.state.inbox.ready
        position = preview(str(as_object(payloads, "call").get("call")), 64)
        if position not in ready:
            ready[:] = [*ready, position][-REMEMBERED:]

    @workflow.signal(name=names.GIVE_WAY, description="Internal.")
    def give_way(self, *_: Any) -> None:
        self.state.inbox.gives_way = True

    @workflow.signal(name=names.MODEL_READY, description="Internal.")
    def model_ready(self, *payloads: Any) -> None:
        inbox = self.state.inbox
        inbox.called_to = inbox.called_to or preview(str(as_object(payloads, "model").get("model")), 1000)

    def _consider(self, offer: Offer) -> None:
        """Takes a newer message as an answer or as steering, yields to it, or leaves it in the queue."""
        state = self.state
        message = Incoming(message_id=offer.message_id, turn_id=offer.turn_id)
        if offer.message_id in state.inbox.heard:
            return
        question_id = self._open_question()
        is_waiting = state.turn.status is Status.WAITING
        if offer.fits and offer.result_of:
            self._expect(Arrived(result_of=offer.result_of, message_id=offer.message_id, turn_id=offer.turn_id))
        elif offer.fits and question_id and (offer.sent_at is None or offer.sent_at >= state.asked_at):
            state.inbox.answers[question_id] = message
            self._remember(message)
        elif offer.fits and offer.if_busy == "steer":
            self._steer_with(message)
        elif offer.if_busy == "interrupt":
            self._yield_to(offer.turn_id)
        elif is_waiting and offer.fits:
            self._steer_with(message)
        elif is_waiting:  # The message is for another agent or context, so it needs this turn to end.
            self.give_way()

    def _expect(self, arrived: Arrived) -> None:
        """Keeps an outcome for the next step. One that finds no room stays in the queue, and is offered again."""
        inbox = self.state.inbox
        if arrived.message_id not in inbox.heard and len(inbox.arrived) < REMEMBERED:
            inbox.arrived.append(arrived)
            self._remember(arrived)

    def _yield_to(self, newer: str) -> None:
        """Lets a newer turn interrupt this one. A turn that has not started yields once its message is stored."""
        state = self.state
        if state.inbox.interrupted_by != newer:
            state.inbox.steering[:] = [message.but(superseded=True) for message in state.inbox.steering]
        state.inbox.interrupted_by = newer
        if state.started and not state.action and state.inbox.cancel is None:
            self.interrupt()
            state.inbox.superseded = escalation.superseded(newer)
