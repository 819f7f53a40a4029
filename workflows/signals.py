"""The signal handlers. Each only records, and one that is repeated or out of place does nothing."""

from typing import Any

from temporalio import workflow

from headway._types.errors import UsageError, parse
from headway._types.requests import Decision, Resume
from headway._types.text import preview
from headway._types.turn import Pending, Status
from headway.workflows.approvals import CHILD_PENDING, Approvals
from headway.workflows.dispatch import Dispatcher
from headway.workflows.display import display
from headway.workflows.queueing import SUPERSEDE, WAKE


class Signals:
    # Handlers take any payloads at all: a signal that did not fit its handler would hang the workflow.
    dispatcher: Dispatcher
    approvals: Approvals

    @workflow.signal(description='Stop the turn for good. Optional: {"reason": "…"}')
    def cancel(self, *payloads: Any) -> None:
        self.dispatcher.state.inbox.cancel = self.dispatcher.state.inbox.cancel or _reason(
            payloads, "a person cancelled it"
        )

    @workflow.signal(description='Ask the manager, then a person. Optional: {"reason": "…"}')
    def escalate(self, *payloads: Any) -> None:
        state = self.dispatcher.state
        if state.turn.status is not Status.ESCALATED:
            state.inbox.escalate = state.inbox.escalate or _reason(payloads, "a person escalated it")

    @workflow.signal(description='Go on. Optional: {"guidance": "…", "model": "provider/model", "limits": {…}}')
    def resume(self, *payloads: Any) -> None:
        state = self.dispatcher.state
        if self._stopped() and state.turn.stop and not state.inbox.resume:
            try:
                state.inbox.resume = parse(Resume, _object(payloads, "guidance"), "resume was refused")
            except UsageError as error:
                state.turn = state.turn.but(stop=state.turn.stop.adding(preview(str(error), 500)))
                display(state)

    @workflow.signal(description='Let a pending call run: {"call_id": "…"}')
    def approve(self, *payloads: Any) -> None:
        self._decide(True, payloads)

    @workflow.signal(description='Refuse a pending call: {"call_id": "…", "reason": "…"}')
    def deny(self, *payloads: Any) -> None:
        self._decide(False, payloads)

    @workflow.signal(name=WAKE, description="Internal.")
    def wake(self, *_: Any) -> None:
        self.dispatcher.state.inbox.woken = True

    @workflow.signal(name=SUPERSEDE, description="Internal.")
    def supersede(self, *payloads: Any) -> None:
        state, newer = self.dispatcher.state, _object(payloads, "turn_id")
        if self._stopped() and isinstance(sent_at := newer.get("sent_at"), float) and sent_at >= state.status_since:
            state.inbox.superseded_by = preview(str(newer.get("turn_id")), 255)

    @workflow.signal(name=CHILD_PENDING, description="Internal.")
    def child_pending(self, *payloads: Any) -> None:
        told = _object(payloads, "turn_id")
        if isinstance(calls := told.get("pending"), list):
            self.approvals.hear_child(str(told.get("turn_id")), tuple(map(Pending.model_validate, calls)))

    def _stopped(self) -> bool:
        return self.dispatcher.state.turn.status in (Status.BLOCKED, Status.ESCALATED)

    def _decide(self, approved: bool, payloads: tuple[Any, ...]) -> None:
        # Only a call that is shown now can be decided, and only by its id: a late repeat must not approve the next.
        state, call_id = self.dispatcher.state, _object(payloads, "call_id").get("call_id")
        if any(call.id == call_id for call in state.turn.pending):
            decision = Decision(call_id=call_id, reason=_reason(payloads, "") if isinstance(payloads[0], dict) else "")
            state.inbox.decisions.setdefault(str(call_id), (approved, decision))


def _object(payloads: tuple[Any, ...], main_field: str) -> dict[str, Any]:
    """People typing into the UI often send the main field bare."""
    payload = payloads[0] if payloads else None
    return payload if isinstance(payload, dict) else {} if payload is None else {main_field: payload}


def _reason(payloads: tuple[Any, ...], default: str) -> str:
    return preview(str(_object(payloads, "reason").get("reason") or ""), 2000) or default
