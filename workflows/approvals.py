"""The calls that await a person: this turn's own, and its descendants'."""

import asyncio
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import FailureError

from headway._types.requests import Decision
from headway._types.turn import Pending, Status, Stop, StopCode
from headway.workflows.dispatch import Dispatcher, Ended

CHILD_PENDING = "_child_pending"
MAX_SHOWN = 16  # The rest are shown as these are answered, which keeps the status under Temporal's payload limit.


class Approvals:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._own: dict[str, Pending] = {}
        self._of_children: dict[str, tuple[Pending, ...]] = {}
        self._lock = asyncio.Lock()

    async def request(self, call: Pending) -> tuple[bool, Decision] | None:
        """Whether it was approved. None if the turn was escalated first."""
        dispatcher, decisions = self._dispatcher, self._dispatcher.state.inbox.decisions
        self._own[call.id] = call
        await self.announce()
        seconds = dispatcher.state.settings.limits.max_wait_seconds
        if not await dispatcher.wait(
            lambda: call.id in decisions or dispatcher.interrupted(), seconds, f"approval of {call.tool}"
        ):
            reason = f"max_wait_seconds reached: no one approved or denied {call.tool} in {seconds:g} s"
            raise Ended(Status.FAILED, Stop(code=StopCode.LIMIT_REACHED, reason=reason))
        del self._own[call.id]
        decision = decisions.pop(call.id, None)
        await self.announce()
        return decision

    def hear_child(self, child_id: str, pending: tuple[Pending, ...]) -> None:
        self._of_children[child_id] = pending

    def out_of_date(self) -> bool:
        return self._pending() != self._dispatcher.state.turn.pending

    def decided_for(self, child_id: str) -> list[str]:
        return [
            call.id for call in self._of_children.get(child_id, ()) if call.id in self._dispatcher.state.inbox.decisions
        ]

    def hand_over(self, child_id: str, call_id: str) -> tuple[bool, Decision]:
        self._of_children[child_id] = tuple(call for call in self._of_children[child_id] if call.id != call_id)
        return self._dispatcher.state.inbox.decisions.pop(call_id)

    def forget_child(self, child_id: str) -> None:
        self._of_children.pop(child_id, None)

    async def announce(self) -> None:
        async with self._lock:
            if not self.out_of_date():
                return
            pending = self._pending()
            await self._dispatcher.set_status(Status.AWAITING_APPROVAL if pending else Status.RUNNING, pending=pending)
            if lineage := self._dispatcher.state.lineage:
                told = {
                    "turn_id": self._dispatcher.state.turn.turn_id,
                    "pending": [p.model_dump(mode="json") for p in pending],
                }
                await tell(lineage.parent_id, CHILD_PENDING, told)

    def _pending(self) -> tuple[Pending, ...]:
        return (*self._own.values(), *(call for calls in self._of_children.values() for call in calls))[:MAX_SHOWN]


async def tell(turn_id: str, signal: str, payload: object) -> None:
    with suppress(FailureError):  # It has closed meanwhile.
        await workflow.get_external_workflow_handle(turn_id).signal(signal, payload)
