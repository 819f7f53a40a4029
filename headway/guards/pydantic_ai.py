"""Guards a pydantic-ai agent: `Agent(model, capabilities=[LoopGuard()])`."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext, ToolCallPart, ToolDefinition, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, WrapToolExecuteHandler
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ToolFailed, ToolFailedError, ToolRetryError

from headway._types.settings import Effect
from headway.guards._guard import Guard, warned

__all__ = ["LoopGuard"]


class LoopGuard(AbstractCapability[Any]):
    """A capability that stops a pydantic-ai agent from looping. Pass it in `Agent(capabilities=[…])`.

    A repeated call first gets a warning beside its result, and is then refused. If the model keeps trying, the run ends
    with `headway.LoopDetected`. Each run is watched separately.

    Args:
        effects: Each tool's effect, by name: "read", "poll", "idempotent" or "write". Mark a tool that is meant to be
            called repeatedly as "poll". For a tool that is not named, the guard guesses from its name and arguments.
        **thresholds: The settings of `[agents.NAME.detector]`, such as `same_runs=3`.

    Raises:
        headway.InvalidInput: An effect or a threshold is unknown or out of range.
    """

    def __init__(self, *, effects: Mapping[str, Effect] | None = None, **thresholds: float) -> None:
        self._guard = Guard(effects, thresholds)

    async def for_run(self, ctx: RunContext[Any]) -> "LoopGuard":
        """Called by pydantic-ai. Gives a copy with an empty memory, for one run."""
        own = copy(self)
        own._guard = self._guard.anew()
        return own

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, error: Exception
    ) -> Any:
        """Called by pydantic-ai. Counts a call with invalid arguments as a failure, and raises its error again."""
        if self._guard.before(call.tool_name, call.args, ctx.run_step).runs:
            self._guard.after(call.tool_name, call.args, str(error), True, ctx.run_step)
        raise error

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        """Called by pydantic-ai. Refuses the call, or runs it and records its result. Raises `LoopDetected` to stop."""
        if not (verdict := self._guard.before(call.tool_name, call.args, ctx.run_step)).runs:
            raise ToolFailed(verdict.message)  # ModelRetry would spend the tool's own retries.
        try:
            result = await handler(args)
        except (ApprovalRequired, CallDeferred):
            raise
        except Exception as error:
            self._guard.after(call.tool_name, call.args, str(error), True, ctx.run_step)
            part = (
                error.tool_retry
                if isinstance(error, ToolRetryError)
                else error.tool_failed
                if isinstance(error, ToolFailedError)
                else None
            )
            if part and isinstance(part.content, str):
                part.content = warned(part.content, verdict)
            raise
        shown = (result.return_value, result.content) if isinstance(result, ToolReturn) else result
        self._guard.after(call.tool_name, call.args, shown, False, ctx.run_step)
        if not verdict.message or isinstance(result, str):
            return warned(result, verdict)
        whole = result if isinstance(result, ToolReturn) else ToolReturn(result)
        beside = [whole.content] if isinstance(whole.content, str) else whole.content or []
        return replace(whole, content=[*beside, warned("", verdict).strip()])
