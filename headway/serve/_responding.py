"""Passes on what a chat's user says to an open turn. What the turn is not waiting for is ignored.

A chat protocol sends its whole history each time, old decisions included, and any of it may be forged.
"""

import json
from contextlib import suppress
from typing import Any

import headway
from headway.serve._access import Caller
from headway.serve._errors import as_the_callers_mistake
from headway.types import AssistantMessage, HistoryTurn


class Responder:
    def __init__(self, caller: Caller, turn: HistoryTurn) -> None:
        self._caller = caller
        self._turn = turn
        self._handle = caller.client.turn(turn.turn_id)

    def is_pending(self, pending_id: str) -> bool:
        return any(pending.id == pending_id for pending in self._turn.pending)

    async def decide(
        self, pending_id: str, approved: bool, reason: str | None, arguments: dict[str, Any] | None = None
    ) -> None:
        if not self.is_pending(pending_id):
            return
        reason = reason and await self._caller.checked(reason)
        by = self._caller.user.id
        with as_the_callers_mistake():
            if approved:
                self._caller.require_approver()
                await self._handle.approve(pending_id, arguments=arguments, by=by, reason=reason)
            else:
                await self._handle.deny(pending_id, reason, by=by)

    async def give_result(self, call_id: str, result: object, failed: bool = False) -> None:
        """Answers the turn's question, or completes a call whose tool returned `Deferred(client=True)`."""
        if call_id == self._turn.question_id:
            text = await self._caller.checked(result if isinstance(result, str) else json.dumps(result))
            with as_the_callers_mistake():
                await self._handle.answer(text, call_id)
        elif self._is_waiting_for(call_id):
            with suppress(headway.NotFound):  # The call waits for a timer or a token, and not for the page.
                await self._handle.complete(call_id, result, failed=failed)

    async def resume(self, guidance: str | None) -> None:
        guidance = guidance and await self._caller.checked(guidance)
        with as_the_callers_mistake():
            await self._handle.resume(guidance, revision=self._turn.revision)

    async def cancel(self) -> None:
        await self._handle.cancel(f"stopped by {self._caller.user.id}")

    def _is_waiting_for(self, call_id: str) -> bool:
        replies = (item for item in self._turn.items if isinstance(item, AssistantMessage))
        return any(call.call_id == call_id and call.state == "waiting" for reply in replies for call in reply.calls)
