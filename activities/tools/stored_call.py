"""A tool call as the store has it, and the one way that its result is written."""

import asyncio
import time
from dataclasses import dataclass

from sqlalchemy import Connection

from headway._store import learning, turns
from headway._types.operations import CallPosition, CallResult
from headway._types.records import Body, FullResult, Reply, Result, ToolCall, call_id
from headway._types.settings import Contract
from headway.activities.model.compact import token_budget_for
from headway.activities.runtime import Runtime
from headway.activities.telemetry import log
from headway.policies import control_tools, wording
from headway.policies.context import large_results, sizing
from headway.policies.detector.fingerprint import outcome_of
from headway.policies.turn.limits import MAX_TOOL_STARTS

_HEAVY_CHARS = 50_000  # Past this, digesting a result would hold up heartbeats.


@dataclass(frozen=True)
class StoredCall:
    runtime: Runtime
    turn: turns.StoredTurn
    reply: Reply
    position: int
    starts: int
    result: Result | None

    @classmethod
    def read(cls, connection: Connection, runtime: Runtime, turn: turns.StoredTurn, slot: CallPosition) -> "StoredCall":
        own_id = call_id(turn.view.turn_id, slot)
        starts = [f"started/{own_id}/{start + 1}" for start in range(MAX_TOOL_STARTS)]
        found = turn.log.get(connection, f"reply/{slot.step}", f"result/{own_id}", *starts)
        reply, result = found[f"reply/{slot.step}"], found.get(f"result/{own_id}")
        assert isinstance(reply, Reply) and isinstance(result, Result | None)
        return cls(runtime, turn, reply, slot.position, sum(key in found for key in starts), result)

    @property
    def call(self) -> ToolCall:
        return self.reply.calls[self.position]

    @property
    def contract(self) -> Contract:
        return self.turn.spec.settings.contracts[self.call.name]

    @property
    def preview(self) -> str:
        return self.reply.answer.attempts[self.position].preview

    @property
    def window_chars(self) -> int:
        budget = token_budget_for(self.runtime, self.turn, self.reply.model, None)
        return sizing.result_chars(self.turn.spec.settings.limits, budget)

    async def answer(
        self, text: str, ran: CallResult | None = None, *, failed: bool = False, learn: bool = False, **fields: object
    ) -> CallResult:
        text = self.runtime.redacted(large_results.as_text(text) if failed else text)
        heavy = len(text) > _HEAVY_CHARS
        outcome = await asyncio.to_thread(outcome_of, text, failed) if heavy else outcome_of(text, failed)
        if failed and not self.turn.spec.settings.previews:
            outcome = outcome.but(error=wording.HIDDEN)
        result = Result(
            call_id=self.call.id, tool=self.call.name, text=text, ran=(ran or CallResult()).but(outcome=outcome)
        )
        bodies: dict[str, Body] = {}
        if len(text) > self.window_chars and self.call.name != control_tools.READ_RESULT:
            bodies[f"whole/{self.call.id}"] = FullResult(text=text)
            window = large_results.window(text, self.call.id, 0, self.window_chars)
            result = result.but(text=window, total_chars=len(text))
        bodies[f"result/{self.call.id}"] = result.but(**fields)
        log.info("call", call_id=self.call.id, step=self.reply.step, tool=self.call.name, failed=failed)
        return await self.runtime.store.keep(self.save, bodies, learn)

    def save(self, connection: Connection, bodies: dict[str, Body], learn: bool = False) -> CallResult:
        key = f"result/{self.call.id}"
        taken = self.turn.log.append(connection, bodies)
        result = taken.get(key) or bodies[key]
        assert isinstance(result, Result)
        if learn and not taken:
            view, action = self.turn.view, self.reply.answer.attempts[self.position].action
            learning.observe(connection, view.agent, view.conversation_id, action, result.ran.outcome, time.time())
        return result.ran
