"""Calls a tool once, and puts what came of it into words."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic_core import to_jsonable_python

from headway._retrying import retry_through_outage
from headway._setup.file import File, check_together
from headway._setup.tool import Call
from headway._telemetry.tracing import span
from headway._types.errors import Blocked, InvalidInput, OutcomeUnknown, Refused, ToolFailed
from headway._types.records import Holder
from headway._types.stored import StoredCall
from headway._types.text import digest, preview
from headway._types.turn import Stop, StopCode
from headway.activities.runtime import Runtime
from headway.activities.threads import Exited
from headway.activities.tools.progress import ProgressWriter
from headway.activities.tools.results import window_chars
from headway.policies import control_tools, wording
from headway.policies.context import large_results
from headway.policies.redaction import without_credentials
from headway.policies.turn import lost_answers

_FILES_DEPTH = 3


@dataclass(frozen=True)
class Returned:
    text: str
    failed: bool = False
    stop: Stop | None = None
    masked: bool = False
    files: tuple[File, ...] = ()
    withheld: bool = False  # The text stands in for the result, whose files must not be shown either.


@dataclass(frozen=True)
class Unknown:
    why: str
    over: bool = True  # The attempt itself can do nothing more.
    lost_with: Holder | None = None  # Set if the attempt was another worker's.


class _Cancellation(threading.Event):
    """It remembers whether the tool saw it set. What a tool returns after that says nothing of its outcome."""

    noticed = False

    def is_set(self) -> bool:
        return self.wait(0)

    def wait(self, timeout: float | None = None) -> bool:
        self.noticed = super().wait(timeout) or self.noticed
        return self.noticed


class Invocation:
    def __init__(self, runtime: Runtime, stored: StoredCall, approved_by: str | None, start: int) -> None:
        self.progress = ProgressWriter(runtime, stored, start)
        self._approved_by = approved_by
        self._runtime = runtime
        self._stored = stored
        self._cancellation = _Cancellation()
        self._in_thread = False
        self.task = asyncio.create_task(self._outcome())

    def interrupt(self) -> None:
        """A thread cannot be stopped from outside, so its task stays, to hear how it ends."""
        self._cancellation.set()
        if not self._in_thread:
            self.task.cancel()

    def when_over(self, callback: Callable[[], None]) -> None:
        """The callback is never called for a thread that is no longer listened to, since that may run on."""
        self.task.add_done_callback(lambda task: None if task.cancelled() and self._in_thread else callback())

    async def _outcome(self) -> Returned | Unknown:
        try:
            outcome: Returned | Unknown = await self._returned()
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # Left alone, SystemExit would end the worker.
            outcome = await asyncio.to_thread(self._failure, error)
        return Unknown("it was interrupted") if self._cancellation.noticed else outcome

    def _failure(self, error: BaseException) -> Returned | Unknown:
        words = lost_answers.words_of(error)
        said = without_credentials(words)
        named, masked = f"{type(error).__name__}: {said}", said != words
        match error:
            case Refused():
                return Returned(words, True)
            case OutcomeUnknown():
                return Unknown(said or "the tool lost track of it")
            case Blocked():
                return Returned(f"Blocked: {said}", True, blocked_by_tool(self._runtime, self._stored, said), masked)
            case ToolFailed() | Exited():
                return Returned(f"Error: {said}", True, masked=masked)
            case _ if self._stored.contract.effect == "write" and lost_answers.may_have_left(error):
                return Unknown(f"its answer was lost ({preview(named, 300)})")
        return Returned(f"Error: {named}", True, masked=masked)

    async def _returned(self) -> Returned:
        turn, stored = self._stored.turn, self._stored.call
        if stored.name == control_tools.READ_RESULT:
            return Returned(await self._read_result())
        if (bound := await self._runtime.toolbox.find(turn.spec.agent, stored.name)) is None:
            raise ToolFailed(f"the tool {stored.name} is no longer available")
        shows_output = bound.builtin is None or not self._runtime.hooks(turn.view, turn.spec).at("after_call")
        call = replace(
            call_for(self._runtime, self._stored),
            cancelled=self._cancellation,
            approved_by=self._approved_by,
            _progress=self.progress.add if shows_output else lambda _: None,
        )
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": stored.name,
            "gen_ai.tool.call.id": stored.id,
        }
        self._in_thread = bound.tool.in_thread
        with span(turn, f"execute_tool {stored.name}", attributes):
            value = await bound.tool.run(stored.arguments, call)
        return Returned(as_text(value)) if isinstance(value, str | None) else await asyncio.to_thread(returned, value)

    async def _read_result(self) -> str:
        result_id, offset = self._stored.call.arguments["id"], self._stored.call.arguments["offset"]
        conversation_id = self._stored.turn.view.conversation_id
        text = await retry_through_outage(
            lambda: self._runtime.ledger.whole_result(conversation_id, preview(result_id))
        )
        if text is None or offset > len(text):
            raise ToolFailed("no result has that id" if text is None else f"the result has only {len(text)} characters")
        return large_results.window(text, result_id, offset, window_chars(self._runtime, self._stored))


def blocked_by_tool(runtime: Runtime, stored: StoredCall, why: str) -> Stop:
    reason = preview(runtime.redacted(why), 500) if stored.turn.spec.settings.previews else wording.HIDDEN
    return Stop(code=StopCode.TOOL_BLOCKED, reason=f"{stored.attempt.preview}: {reason}")


def call_for(runtime: Runtime, stored: StoredCall) -> Call:
    turn = stored.turn
    return Call(
        key=digest(turn.id, turn.started_at, stored.call.id, length=32),
        turn_id=turn.id,
        conversation_id=turn.view.conversation_id,
        workspace=Path(turn.spec.workspace),
        context=turn.spec.context,
        deps=runtime.deps.value,
        _guards_secrets=runtime.protects_own_files(turn.spec),
        _own_files=runtime.own_files,
        _secret_variables=runtime.secret_variables,
        _timeout=stored.contract.timeout,
    )


def returned(value: object) -> Returned:
    files: list[File] = []
    named = _with_files_named(value, files)
    if not files:
        return Returned(as_text(value))
    lines = [as_text(part) for part in (named if isinstance(named, list) else [named])]
    try:
        check_together(files)
    except InvalidInput as error:  # The call itself succeeded.
        return Returned("\n".join([*lines, f"[No file is shown: {error}.]"]))
    return Returned("\n".join(lines), files=tuple(files))


def _with_files_named(value: object, files: list[File], depth: int = 0) -> object:
    """Moves the files out of it, and leaves a line in the place of each."""
    if isinstance(value, File):
        files.append(value)
        return wording.file_named(value._ref)
    if isinstance(value, dict) and depth < _FILES_DEPTH:
        return {key: _with_files_named(inner, files, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple) and depth < _FILES_DEPTH:
        return [_with_files_named(inner, files, depth + 1) for inner in value]
    return value


def as_text(value: object) -> str:
    """The tool has done its work, so no trouble with its result may read as its failure."""
    for plain in (_as_data, repr):
        with suppress(BaseException):
            return large_results.as_text(plain(value))
    return f"The call succeeded. Its result, a {type(value).__name__}, cannot be shown."


def _as_data(value: object) -> object:
    return value if isinstance(value, str | bytes) else to_jsonable_python(value, bytes_mode="base64", fallback=str)
