"""The signal handlers. Each only records, and one that is repeated or out of place does nothing."""

import json
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from temporalio import workflow

from headway._types import temporal_names as names
from headway._types.base import recorded
from headway._types.errors import Conflict, InvalidInput, NotFound, parse
from headway._types.operations import CallResult, Incoming, Offer
from headway._types.requests import Answer, Decision, Resume, Steer
from headway._types.text import preview
from headway._types.turn import STOPPED, Status
from headway.policies.turn import escalation, joining
from headway.policies.turn.approval import MAX_SHOWN_BYTES
from headway.workflows import approvals
from headway.workflows.dispatch import Dispatcher
from headway.workflows.display import display
from headway.workflows.state import ChildReport, State

Payloads = tuple[Any, ...]

DESCRIPTIONS = {
    "cancel": 'Stop the turn for good. Optional: {"reason": "…"}',
    "escalate": 'Ask the manager, then a person. Optional: {"reason": "…"}',
    "resume": 'Go on. Optional: {"guidance": "…", "model": "provider/model", "limits": {…}, "refresh": true}',
    "approve": 'Let a pending call run: {"call_id": "…"}. Optional: "by", "reason", and edited "arguments"',
    "deny": 'Refuse a pending call: {"call_id": "…", "reason": "…"}',
    "steer": 'Add a message of the user: {"message": "…"}. Optional: "message_id", which makes it safe to repeat',
    "answer": 'Answer its question: {"text": "…"}. Optional: "question_id", which makes it safe to repeat',
}
_REMEMBERED = 200


class Signals:
    # Handlers take any payloads at all: a signal that did not fit its handler would hang the workflow.
    state: State
    dispatcher: Dispatcher

    @workflow.signal(description=DESCRIPTIONS["cancel"])
    def cancel(self, *payloads: Any) -> None:
        self.state.inbox.cancel = self.state.inbox.cancel or _reason(payloads, "a person cancelled it")
        self.state.inbox.gently = False

    @workflow.signal(description=DESCRIPTIONS["escalate"])
    def escalate(self, *payloads: Any) -> None:
        if self.state.turn.status is not Status.ESCALATED:
            self.state.inbox.escalate = self.state.inbox.escalate or _reason(payloads, "a person escalated it")

    @workflow.signal(description=DESCRIPTIONS["resume"])
    def resume(self, *payloads: Any) -> None:
        state = self.state
        try:
            state.inbox.resume = self._checked_resume(payloads)
        except InvalidInput as error:
            assert state.turn.stop
            state.turn = state.turn.but(stop=state.turn.stop.adding(preview(str(error), 500)))
            display(state)
        except Conflict:
            pass

    @workflow.signal(description=DESCRIPTIONS["approve"])
    def approve(self, *payloads: Any) -> None:
        self._decide(True, payloads)

    @workflow.signal(description=DESCRIPTIONS["deny"])
    def deny(self, *payloads: Any) -> None:
        self._decide(False, payloads)

    @workflow.signal(description=DESCRIPTIONS["steer"])
    def steer(self, *payloads: Any) -> None:
        with suppress(InvalidInput):
            given = self._checked_steer(payloads)
            self._steer_with(Incoming(message_id=given.message_id or self._new_message_id(), text=given.message))

    @workflow.signal(description=DESCRIPTIONS["answer"])
    def answer(self, *payloads: Any) -> None:
        with suppress(InvalidInput, Conflict):
            question_id, text = self._checked_answer(payloads)
            self.state.inbox.answers[question_id] = Incoming(message_id=self._new_message_id(), text=text)

    @workflow.signal(name=names.OFFER, description="Internal.")
    def offer(self, *payloads: Any) -> None:
        with suppress(ValidationError):
            self._consider(recorded(Offer, as_object(payloads, "turn_id")))

    @workflow.signal(name=names.PASS_DOWN, description="Internal.")
    def pass_down(self, *payloads: Any) -> None:
        given = as_object(payloads, "message")
        with suppress(ValidationError):
            message = recorded(Incoming, given.get("message"))
            if (question_id := given.get("question_id")) is None:
                self._steer_with(message)
            elif question_id == self._open_question():
                self.state.inbox.answers[question_id] = message

    @workflow.signal(name=names.INTERRUPT, description="Internal.")
    def interrupt(self, *_: Any) -> None:
        if self.state.inbox.cancel is None:
            self.state.inbox.cancel, self.state.inbox.gently = "a newer message came", True

    @workflow.signal(name=names.WAKE, description="Internal.")
    def wake(self, *payloads: Any) -> None:
        if child := self.state.children.get(str(as_object(payloads, "turn_id").get("turn_id"))):
            child.ended = True
        else:
            self.state.inbox.woken = True

    @workflow.signal(name=names.SUPERSEDE, description="Internal.")
    def supersede(self, *payloads: Any) -> None:
        state, newer = self.state, as_object(payloads, "turn_id")
        sent_at = newer.get("sent_at")
        if state.turn.status in STOPPED and isinstance(sent_at, float) and sent_at >= state.status_since:
            state.inbox.superseded_by = preview(str(newer.get("turn_id")), 255)

    @workflow.signal(name=names.CHILD_PENDING, description="Internal.")
    def child_pending(self, *payloads: Any) -> None:
        with suppress(ValidationError):
            if (report := recorded(ChildReport, as_object(payloads, "turn_id"))).turn_id in self.state.children:
                approvals.hear_child(self.state, report)

    @workflow.signal(name=names.DETACH, description="Internal.")
    def detach(self, *_: Any) -> None:
        if self.state.lineage and not self.state.inbox.detached:
            self.state.inbox.detached, self.state.inbox.spare_cancel = True, True

    @workflow.signal(name=names.LATE_RESULT, description="Internal.")
    def late_result(self, *payloads: Any) -> None:
        inbox, call_id = self.state.inbox, preview(str(as_object(payloads, "call_id").get("call_id")), 64)
        inbox.late_results = [*inbox.late_results, call_id][-_REMEMBERED:]

    @workflow.signal(name=names.CALL_ENDED, description="Internal.")
    def call_ended(self, *payloads: Any) -> None:
        inbox, given = self.state.inbox, as_object(payloads, "call")
        if (name := given.get("call")) is None:
            inbox.nudges += 1
        elif self.state.step and len(inbox.ended_calls) < _REMEMBERED:
            with suppress(ValidationError):
                inbox.ended_calls[str(name)] = recorded(CallResult, given["result"]) if given.get("result") else None

    @workflow.signal(name=names.CALLED, description="Internal.")
    def called(self, *payloads: Any) -> None:
        inbox = self.state.inbox
        inbox.called_to = inbox.called_to or preview(str(as_object(payloads, "model").get("model")), 1000)

    def _consider(self, offer: Offer) -> None:
        state, message = self.state, Incoming(message_id=offer.message_id, turn_id=offer.turn_id)
        if offer.message_id in state.inbox.heard:
            return
        question_id = self._open_question()
        if offer.fits and question_id and (offer.sent_at is None or offer.sent_at >= state.asked_at):
            state.inbox.answers[question_id] = message
            self._remember(message)
        elif offer.fits and offer.if_busy == "steer":
            self._steer_with(message)
        elif offer.if_busy == "interrupt":
            self._yield_to(offer.turn_id)

    def _yield_to(self, newer: str) -> None:
        state = self.state
        if state.inbox.interrupted_by != newer:
            state.inbox.steering[:] = [message.but(superseded=True) for message in state.inbox.steering]
        state.inbox.interrupted_by = newer
        if state.started and not state.action and state.inbox.cancel is None:
            self.interrupt()
            state.inbox.superseded = escalation.superseded(newer)

    def _steer_with(self, message: Incoming) -> None:
        inbox = self.state.inbox
        if message.message_id in inbox.heard:
            return
        if joining.has_room(inbox.steering, message):
            inbox.steering.append(message)
            self._remember(message)
        elif not (message.turn_id or message.passed_down):  # Those are held elsewhere, and will be offered again.
            inbox.left_over.append(message)

    def _remember(self, message: Incoming) -> None:
        self.state.inbox.heard = [*self.state.inbox.heard, message.message_id][-_REMEMBERED:]

    def _new_message_id(self) -> str:
        return f"msg-{workflow.uuid4().hex[:20]}"

    def _open_question(self) -> str | None:
        question_id = self.state.turn.question_id
        return None if question_id in self.state.inbox.answers else question_id

    def _checked_steer(self, payloads: Payloads) -> Steer:
        return parse(Steer, as_object(payloads, "message"), "it was refused")

    def _checked_answer(self, payloads: Payloads) -> tuple[str, str]:
        given = parse(Answer, as_object(payloads, "text"), "it was refused")
        if (question_id := self._open_question()) is None or given.question_id not in (None, question_id):
            raise Conflict("the turn does not await that answer")
        return question_id, given.text

    def _checked_resume(self, payloads: Payloads) -> Resume:
        turn = self.state.turn
        if not (turn.status in STOPPED and turn.stop):
            raise Conflict(f"the turn is {turn.status}, and only a BLOCKED or ESCALATED one can be resumed")
        if self.state.inbox.resume:
            raise Conflict("the turn is being resumed already")
        return parse(Resume, as_object(payloads, "guidance"), "resume was refused")

    def _checked_decision(self, payloads: Payloads) -> Decision:
        decision = parse(Decision, as_object(payloads, "call_id"), "it was refused")
        if len(payloads) > 1 or decision.call_id is None:
            raise InvalidInput('it was refused: send one object that names the call, as in {"call_id": "…"}')
        if len(json.dumps(decision.arguments)) > MAX_SHOWN_BYTES:
            raise InvalidInput(f"it was refused: the arguments are over {MAX_SHOWN_BYTES:,} bytes")
        self._check_awaited(decision.call_id)
        return decision.but(reason=preview(decision.reason or "", 2000))

    def _check_awaited(self, call_id: object) -> None:
        # Only a call that is shown now can be decided, and only by its id: a late repeat must not approve the next.
        inbox, shown = self.state.inbox, [call.id for call in self.state.turn.pending]
        if call_id in shown and call_id not in inbox.decisions:
            return
        if shown and call_id not in shown and call_id not in inbox.decided:
            raise NotFound(f"name one of the calls that await approval: {', '.join(shown)}")
        raise Conflict(f"the call {preview(str(call_id), 64)} does not await approval")

    def _decide(self, approved: bool, payloads: Payloads) -> None:
        state, given = self.state, as_object(payloads, "call_id")
        with suppress(NotFound, Conflict):
            try:
                decision = self._checked_decision(payloads)
            except InvalidInput as error:
                if approved and self._is_strict():
                    return approvals.note_problem(state, [*given.values()], f"approve: {error}")
                self._check_awaited(given.get("call_id"))  # It is safe to deny, whatever else was sent.
                decision = Decision(call_id=given["call_id"], reason=_reason((given,), ""))
            if decision.arguments is not None and not (approved and self._is_strict()):
                decision = decision.but(arguments=None)
            state.inbox.decisions[str(decision.call_id)] = approved, decision
            state.inbox.decided = [*state.inbox.decided, str(decision.call_id)][-_REMEMBERED:]
        return None

    def _is_strict(self) -> bool:
        """0.1 approved whatever else the signal held, and its histories must replay."""
        return self.state.settings.rules >= 1 or workflow.patched("strict-approvals")


def as_object(payloads: Payloads, main_field: str) -> dict[str, Any]:
    """People typing into the UI often send the main field bare."""
    payload = payloads[0] if payloads else None
    return payload if isinstance(payload, dict) else {} if payload is None else {main_field: payload}


def _reason(payloads: Payloads, default: str) -> str:
    return preview(str(as_object(payloads, "reason").get("reason") or ""), 2000) or default
