"""Calls a tool once, and turns its return value or its exception into text."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from headway._retrying import retry_through_outage
from headway._returned import Returned, returned
from headway._setup.deferred import Deferred
from headway._setup.tool import Call
from headway._telemetry.tracing import span
from headway._types.claims import Unapproved
from headway._types.deferred import deferred_id
from headway._types.errors import (
    ApprovalRequired,
    Blocked,
    OutcomeUnknown,
    Refused,
    SignInRequired,
    ToolFailed,
    describe_error,
)
from headway._types.records import Holder
from headway._types.stored import StoredCall
from headway._types.text import preview
from headway._types.turn import Stop, StopCode
from headway.activities.runtime import Runtime
from headway.activities.threads import Exited
from headway.activities.tools.builtin.find_tools import Found
from headway.activities.tools.progress import ProgressWriter
from headway.activities.tools.results import window_chars
from headway.policies import control_tools, wording
from headway.policies.context import large_results
from headway.policies.redaction import without_credentials
from headway.policies.turn import lost_answers, tokens


@dataclass(frozen=True)
class Unknown:
    """A call whose outcome is not known."""

    why: str
    over: bool = True  # The attempt itself can do nothing more.
    lost_with: Holder | None = None  # Set if the attempt was another worker's.


CallEnding = Returned | Deferred | Unknown | Unapproved


class _Cancellation(threading.Event):
    """An event that remembers whether the tool saw it set. What a tool returns after that does not show its outcome."""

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
        """Asks the tool to stop.

        A thread cannot be stopped from outside, so its task is left to wait for its outcome.
        """
        self._cancellation.set()
        if not self._in_thread:
            self.task.cancel()

    def when_over(self, callback: Callable[[], None]) -> None:
        """Calls `callback` when the tool has stopped running."""

        def on_done(task: "asyncio.Task[CallEnding]") -> None:
            thread_may_still_run = task.cancelled() and self._in_thread
            if not thread_may_still_run:
                callback()

        self.task.add_done_callback(on_done)

    async def _outcome(self) -> CallEnding:
        try:
            outcome: CallEnding = await self._call_tool()
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # Left alone, SystemExit would end the worker.
            outcome = await asyncio.to_thread(self._failure, error)
        return Unknown("it was interrupted") if self._cancellation.noticed else outcome

    def _failure(self, error: BaseException) -> CallEnding:
        """Decides whether the tool's exception is a plain failure, or leaves the outcome unknown."""
        message = lost_answers.words_of(error)
        redacted = without_credentials(message)
        described = describe_error(error, redacted)
        masked = redacted != message
        match error:
            case Refused():
                return Returned(message, True)
            case ApprovalRequired() if self._stored.approved:
                return Returned(
                    "Error: the tool asked for approval again, although a person had approved the call", True
                )
            case ApprovalRequired():
                return Unapproved(preview(self._runtime.redacted(redacted), 300))
            case OutcomeUnknown():
                return Unknown(redacted or "the tool lost track of it")
            case Blocked():
                pages = error.pages if isinstance(error, SignInRequired) else ""
                if pages:
                    self.progress.add(pages)
                stop = blocked_by_tool(self._runtime, self._stored, redacted, pages)
                return Returned(f"Blocked: {redacted}", True, stop, masked, for_people=pages)
            case ToolFailed() | Exited():
                return Returned(f"Error: {redacted}", True, masked=masked)
            case _ if self._stored.contract.effect == "write" and lost_answers.may_have_left(error):
                cause = error.__cause__ or error.__context__
                after = f", after {type(cause).__name__}" if cause and type(cause).__name__ not in described else ""
                return Unknown(f"its answer was lost ({preview(described, 300)}{after})")
        return Returned(f"Error: {described}", True, masked=masked)

    async def _call_tool(self) -> Returned | Deferred:
        turn = self._stored.turn
        tool_call = self._stored.call
        if tool_call.name == control_tools.READ_RESULT:
            return Returned(await self._read_result())
        bound = await self._runtime.tools_of(turn).find(tool_call.name)
        if bound is None:
            raise ToolFailed(f"the tool {tool_call.name} is no longer available")
        # The progress of a built-in or an MCP tool is its output, which must not be shown unchecked by `after_call`.
        shows_output = not (bound.builtin or bound.server) or not self._runtime.hooks(turn.view, turn.spec).at(
            "after_call"
        )
        call = replace(
            call_for(self._runtime, self._stored),
            cancelled=self._cancellation,
            approved_by=self._approved_by,
            _progress=self.progress.add if shows_output else lambda _: None,
        )
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool_call.name,
            "gen_ai.tool.call.id": tool_call.id,
        }
        self._in_thread = bound.tool.in_thread
        with span(turn, f"execute_tool {tool_call.name}", attributes):
            value = await bound.tool.run(tool_call, call)
        if isinstance(value, Deferred):
            return value
        if isinstance(value, Found):
            return Returned(value.text, found=value.names)
        if isinstance(value, str | None):
            return returned(value, tool_call.name)
        return await asyncio.to_thread(returned, value, tool_call.name)

    async def _read_result(self) -> str:
        result_id = self._stored.call.arguments["id"]
        offset = self._stored.call.arguments["offset"]
        conversation_id = self._stored.turn.view.conversation_id
        text = await retry_through_outage(
            lambda: self._runtime.ledger.whole_result(conversation_id, preview(result_id))
        )
        if text is None:
            raise ToolFailed("no result has that id")
        if offset > len(text):
            raise ToolFailed(f"the result has only {len(text)} characters")
        return large_results.window(text, result_id, offset, window_chars(self._runtime, self._stored))


def blocked_by_tool(runtime: Runtime, stored: StoredCall, why: str, for_people: str = "") -> Stop:
    reason = ": ".join(filter(None, [preview(runtime.redacted(why), 500), for_people]))
    if not stored.turn.spec.settings.previews:
        reason = wording.HIDDEN
    return Stop(code=StopCode.TOOL_BLOCKED, reason=f"{stored.attempt.preview}: {reason}")


def call_for(runtime: Runtime, stored: StoredCall) -> Call:
    """Makes the `Call` that a tool, its approval function and its `reconcile` are given."""
    turn = stored.turn
    return Call(
        key=stored.key,
        token=tokens.issue(runtime.ledger.token_key, deferred_id(turn, stored.call.id)),
        turn_id=turn.id,
        conversation_id=turn.view.conversation_id,
        workspace=Path(turn.spec.workspace),
        context=turn.spec.context,
        deps=runtime.deps.value,
        approved=stored.approved,
        owner=turn.view.owner,
        _run=runtime.run_with_open_deps(turn.view, turn.spec.context),
        _guards_secrets=runtime.protects_own_files(turn.spec),
        _own_files=runtime.own_files,
        _secret_variables=runtime.secret_variables,
        _catalogue=runtime.tools_of(turn).catalogue,
        _timeout=stored.contract.timeout,
    )
