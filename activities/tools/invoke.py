"""Calls a tool once, and puts what came of it into words."""

import asyncio
import threading
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import to_jsonable_python

from headway._setup.tool import Call
from headway._types.errors import Blocked, OutcomeUnknown, ToolFailed
from headway._types.stored import StoredCall
from headway._types.text import digest, preview
from headway._types.turn import Stop, StopCode
from headway.activities.patience import patiently
from headway.activities.runtime import Runtime
from headway.activities.telemetry import span
from headway.activities.tools.results import window_chars
from headway.policies import control_tools, wording
from headway.policies.context import large_results


@dataclass(frozen=True)
class Returned:
    text: str
    failed: bool = False
    stop: Stop | None = None


@dataclass(frozen=True)
class Unknown:
    why: str


class _Cancellation(threading.Event):
    """It remembers whether the tool saw it set. What a tool returns after that says nothing of its outcome."""

    noticed = False

    def is_set(self) -> bool:
        return self.wait(0)

    def wait(self, timeout: float | None = None) -> bool:
        self.noticed = super().wait(timeout) or self.noticed
        return self.noticed


class Invocation:
    def __init__(self, runtime: Runtime, asked: StoredCall) -> None:
        self._runtime = runtime
        self._asked = asked
        self._cancellation = _Cancellation()
        self._in_thread = False
        self.task = asyncio.create_task(self._outcome())

    def interrupt(self) -> None:
        """A thread cannot be stopped from outside, so its task stays, to hear how it ends."""
        self._cancellation.set()
        if not self._in_thread:
            self.task.cancel()

    async def _outcome(self) -> Returned | Unknown:
        try:
            returned = Returned(await self._text())
        except OutcomeUnknown as lost:
            return Unknown(str(lost))
        except Blocked as blocked:
            returned = Returned(f"Blocked: {blocked}", True, self._stop(str(blocked)))
        except Exception as error:
            text = str(error) if isinstance(error, ToolFailed) else f"{type(error).__name__}: {error}"
            returned = Returned(f"Error: {text}", True)
        return Unknown("it was interrupted") if self._cancellation.noticed else returned

    def _stop(self, why: str) -> Stop:
        reason = (
            preview(self._runtime.redacted(why), 500) if self._asked.turn.spec.settings.previews else wording.HIDDEN
        )
        return Stop(code=StopCode.TOOL_BLOCKED, reason=f"{self._asked.attempt.preview}: {reason}")

    async def _text(self) -> str:
        turn, asked = self._asked.turn, self._asked.call
        if asked.name == control_tools.READ_RESULT:
            return await self._read_result()
        if (bound := await self._runtime.toolbox.find(turn.spec.agent, asked.name)) is None:
            raise ToolFailed(f"the tool {asked.name} is no longer available")
        call = Call(
            key=digest(turn.id, turn.started_at, asked.id, length=32),
            turn_id=turn.id,
            conversation_id=turn.view.conversation_id,
            workspace=Path(turn.spec.workspace),
            context=turn.spec.context,
            cancelled=self._cancellation,
            _secret_variables=self._runtime.secret_variables,
            _timeout=self._asked.contract.timeout,
        )
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": asked.name,
            "gen_ai.tool.call.id": asked.id,
        }
        self._in_thread = bound.tool.in_thread
        with span(f"execute_tool {asked.name}", attributes):
            value = await bound.tool.run(asked.arguments, call)
        return _as_text(value) if isinstance(value, str | None) else await asyncio.to_thread(_as_text, value)

    async def _read_result(self) -> str:
        result_id, offset = self._asked.call.arguments["id"], self._asked.call.arguments["offset"]
        conversation_id = self._asked.turn.view.conversation_id
        text = await patiently(lambda: self._runtime.ledger.whole_result(conversation_id, preview(result_id)))
        if text is None or offset > len(text):
            raise ToolFailed("no result has that id" if text is None else f"the result has only {len(text)} characters")
        return large_results.window(text, result_id, offset, window_chars(self._runtime, self._asked))


def _as_text(value: object) -> str:
    if not isinstance(value, str | bytes):
        try:
            value = to_jsonable_python(value, bytes_mode="base64", fallback=str)
        except ValueError:  # The tool did its work, so this must not read as its failure.
            value = repr(value)
    return large_results.as_text(value)
