"""The signals that people send. A handler only records its signal, and ignores a repeated or misplaced one."""

import json
from contextlib import suppress
from typing import Any

from temporalio import workflow

from headway._types.errors import Conflict, InvalidInput, NotFound, parse
from headway._types.operations import Arrived, Incoming
from headway._types.requests import AnswerRequest, DecisionRequest, Resume, Steer, message_id_of
from headway._types.text import preview
from headway._types.turn import STOPPED, Status
from headway.policies.turn import joining
from headway.policies.turn.approval import MAX_SHOWN_BYTES
from headway.workflows import approvals
from headway.workflows.dispatch import Dispatcher
from headway.workflows.display import display
from headway.workflows.state import State

Payloads = tuple[Any, ...]

DESCRIPTIONS = {
    "cancel": 'Stop the turn for good. Optional: {"reason": "…"}',
    "escalate": 'Ask the manager, then a person. Optional: {"reason": "…"}',
    "resume": 'Go on. Optional: {"guidance": "…", "model": "provider/model", "limits": {…}, "refresh": true, '
    '"revision": 3}',
    "approve": 'Let a pending call run: {"call_id": "…"}. Optional: "by", "reason", and edited "arguments"',
    "deny": 'Refuse a pending call: {"call_id": "…", "reason": "…"}',
    "steer": 'Add a message of the user: {"message": "…"}. Optional: "message_id", which makes it safe to repeat',
    "answer": 'Answer its question: {"text": "…"}. Optional: "question_id", which makes it safe to repeat',
}
REMEMBERED = 200  # How many recent ids or results the inbox keeps of each kind.
DEFAULT_ESCALATION = "a person escalated it"


class Signals:
    # Handlers take any payloads at all: a signal that did not fit its handler would hang the workflow.
    state: State
    dispatcher: Dispatcher

    @workflow.signal(description=DESCRIPTIONS["cancel"])
    def cancel(self, *payloads: Any) -> None:
        if self._is_stale(_revision_beside(payloads)):
            return
        self.state.inbox.cancel = self.state.inbox.cancel or _reason(payloads, "a person cancelled it")
        self.state.inbox.gently = False

    @workflow.signal(description=DESCRIPTIONS["escalate"])
    def escalate(self, *payloads: Any) -> None:
        if self.state.turn.status is not Status.ESCALATED:
            self.state.inbox.escalate = self.state.inbox.escalate or _reason(payloads, DEFAULT_ESCALATION)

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
            pass  # The resume is repeated or stale. A signal has no way to reply, and the update reports this.

    @workflow.signal(description=DESCRIPTIONS["approve"])
    def approve(self, *payloads: Any) -> None:
        self._decide(True, payloads)

    @workflow.signal(description=DESCRIPTIONS["deny"])
    def deny(self, *payloads: Any) -> None:
        self._decide(False, payloads)

    @workflow.signal(description=DESCRIPTIONS["steer"])
    def steer(self, *payloads: Any) -> None:
        with suppress(InvalidInput):  # A signal has no way to reply. The update reports a malformed message.
            given = self._checked_steer(payloads)
            self._steer_with(
                Incoming(message_id=given.message_id or message_id_of(workflow.uuid4()), text=given.message)
            )

    @workflow.signal(description=DESCRIPTIONS["answer"])
    def answer(self, *payloads: Any) -> None:
        with suppress(InvalidInput, Conflict):  # A signal has no way to reply. The update reports these errors.
            question_id, text = self._checked_answer(payloads)
            self.state.inbox.answers[question_id] = Incoming(message_id=message_id_of(workflow.uuid4()), text=text)

    def _steer_with(self, message: Incoming) -> None:
        """Keeps a steering message for the next step or, if the inbox is full, for a follow-up turn."""
        inbox = self.state.inbox
        if message.message_id in inbox.heard:
            return
        if joining.has_room(inbox.steering, message):
            inbox.steering.append(message)
            self._remember(message)
        # A queued turn or the parent still holds any other message, so dropping it here loses nothing.
        elif not (message.turn_id or message.passed_down):
            inbox.left_over.append(message)

    def _remember(self, message: Incoming | Arrived) -> None:
        self.state.inbox.heard = [*self.state.inbox.heard, message.message_id][-REMEMBERED:]

    def _open_question(self) -> str | None:
        """The id of the question that is shown, unless an answer to it has come already."""
        question_id = self.state.turn.question_id
        return None if question_id in self.state.inbox.answers else question_id

    def _checked_steer(self, payloads: Payloads) -> Steer:
        return parse(Steer, as_object(payloads, "message"), "it was refused")

    def _checked_answer(self, payloads: Payloads) -> tuple[str, str]:
        given = parse(AnswerRequest, as_object(payloads, "text"), "it was refused")
        question_id = self._open_question()
        if question_id is None or given.question_id not in (None, question_id):
            raise Conflict("the turn does not await that answer")
        return question_id, given.text

    def _checked_resume(self, payloads: Payloads) -> Resume:
        turn = self.state.turn
        if not (turn.status in STOPPED and turn.stop):
            raise Conflict(f"the turn is {turn.status}, and only a BLOCKED or ESCALATED one can be resumed")
        if self.state.inbox.resume:
            raise Conflict("the turn is being resumed already")
        given = as_object(payloads, "guidance")
        if "revision" in given and not self._knows_revisions():
            raise InvalidInput("resume was refused: unknown field 'revision'")
        resume = parse(Resume, given, "resume was refused")
        revision = _revision_beside(payloads) if resume.revision is None else resume.revision
        if self._is_stale(revision):
            raise Conflict(f"the turn has changed, and is now at revision {turn.revision}; look at its stop again")
        return resume

    def _is_stale(self, revision: int | None) -> bool:
        """Whether a decision was made on another revision of the turn than the present one."""
        return revision not in (None, self.state.turn.revision) and self._knows_revisions()

    def _knows_revisions(self) -> bool:
        """0.2 did not check revisions, and its histories must replay. An update's validator is never replayed."""
        return self.state.settings.rules >= 2 or workflow.unsafe.is_read_only() or workflow.patched("revisions")

    def _checked_decision(self, payloads: Payloads) -> DecisionRequest:
        decision = parse(DecisionRequest, as_object(payloads, "call_id"), "it was refused")
        if len(payloads) > 1 or decision.call_id is None:
            raise InvalidInput('it was refused: send one object that names the call, as in {"call_id": "…"}')
        if len(json.dumps(decision.arguments)) > MAX_SHOWN_BYTES:
            raise InvalidInput(f"it was refused: the arguments are over {MAX_SHOWN_BYTES:,} bytes")
        self._check_awaited(decision.call_id)
        return decision.but(reason=preview(decision.reason or "", 2000))

    def _check_awaited(self, call_id: object) -> None:
        # Only a call that is shown now can be decided, and only by its id: a late repeat must not approve the next.
        inbox = self.state.inbox
        shown = [call.id for call in self.state.turn.pending]
        if call_id in shown and call_id not in inbox.decisions:
            return
        if shown and call_id not in shown and call_id not in inbox.decided:
            raise NotFound(f"name one of the calls that await approval: {', '.join(shown)}")
        raise Conflict(f"the call {preview(str(call_id), 64)} does not await approval")

    def _decide(self, approved: bool, payloads: Payloads) -> None:
        """Records an approval or a denial. A malformed approval is shown as a problem on the call instead."""
        state = self.state
        given = as_object(payloads, "call_id")
        with suppress(NotFound, Conflict):  # A decision on a call that is not awaited does nothing.
            try:
                decision = self._checked_decision(payloads)
            except InvalidInput as error:
                if approved and self._is_strict():
                    approvals.note_problem(state, [*given.values()], f"approve: {error}")
                    return
                self._check_awaited(given.get("call_id"))  # It is safe to deny, whatever else was sent.
                decision = DecisionRequest(call_id=given["call_id"], reason=_reason((given,), ""))
            if decision.arguments is not None and not (approved and self._is_strict()):
                decision = decision.but(arguments=None)
            state.inbox.decisions[str(decision.call_id)] = approved, decision
            state.inbox.decided = [*state.inbox.decided, str(decision.call_id)][-REMEMBERED:]

    def _is_strict(self) -> bool:
        """0.1 approved whatever else the signal held, and its histories must replay."""
        return self.state.settings.rules >= 1 or workflow.patched("strict-approvals")


def as_object(payloads: Payloads, main_field: str) -> dict[str, Any]:
    """Gives the first payload as an object. A bare value, as people often type in the UI, becomes `main_field`."""
    payload = payloads[0] if payloads else None
    if payload is None:
        return {}
    if isinstance(payload, dict):
        return payload
    return {main_field: payload}


def _revision_beside(payloads: Payloads) -> int | None:
    """headway's client sends the revision in a second payload, which a 0.2 worker ignores rather than refuses."""
    match payloads:
        case [_, {"revision": int(revision)}]:
            return revision
    return None


def _reason(payloads: Payloads, default: str) -> str:
    return preview(str(as_object(payloads, "reason").get("reason") or ""), 2000) or default
