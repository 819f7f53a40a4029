"""Guards an agent of the OpenAI Agents SDK: `guard(agent)`."""

import weakref
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agents import (
    Agent,
    AgentsException,
    FunctionTool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
)
from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function

from headway._types import errors
from headway._types.errors import describe_error
from headway._types.settings import Effect
from headway.guards._detector import Verdict
from headway.guards._guard import Guard, warned

__all__ = ["guard"]

A = TypeVar("A", bound=Agent[Any])
_NAME = "headway"


def guard(agent: A, *, effects: Mapping[str, Effect] | None = None, **thresholds: float) -> A:
    """Stop an agent of the OpenAI Agents SDK from looping, by adding guardrails to its function tools.

    A repeated call first gets a warning beside its result, and is then refused. If the model keeps trying, the run ends
    with `headway.LoopDetected`. Each run is watched separately.

    Args:
        agent: It is changed in place, as are its MCP servers and the agents that it hands off to. Give it its tools
            first.
        effects: Each tool's effect, by name: "read", "poll", "idempotent" or "write". Mark a tool that is meant to be
            called repeatedly as "poll". For a tool that is not named, the guard guesses from its name and arguments.
        **thresholds: The settings of `[agents.NAME.detector]`, such as `same_runs=3`.

    Returns:
        The same agent.

    Raises:
        headway.InvalidInput: An effect or a threshold is unknown or out of range.
    """
    rails = _Rails(Guard(effects, thresholds))
    seen: set[int] = set()
    left: list[Agent[Any]] = [agent]
    while left:
        if id(each := left.pop()) not in seen:
            seen.add(id(each))
            each.tools = [rails.round_a_copy(tool) if isinstance(tool, FunctionTool) else tool for tool in each.tools]
            for server in each.mcp_servers:
                rails.add_to(server)
            left += filter(None, map(_agent_of, each.handoffs))
    return agent


class LoopDetected(errors.LoopDetected, AgentsException):
    """A `headway.LoopDetected` that is also one of the SDK's exceptions, since the SDK wraps any other."""


@dataclass
class _Run:
    guard: Guard
    approvals: object  # Kept, so that its id stays its own.
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # By call.
    errors: dict[str, str] = field(default_factory=dict)


class _Rails:
    """The two guardrails that are added to each tool, and the memory of the runs that they watch."""

    def __init__(self, blank: Guard) -> None:
        self._blank = blank
        self._runs: dict[int, dict[int, _Run]] = {}

    def add_to(self, owner: Any) -> None:
        """Adds the guardrails to a tool or an MCP server. They go last, to see what the user's own let through."""
        before = [rail for rail in owner.tool_input_guardrails or () if rail.name != _NAME]
        after = [rail for rail in owner.tool_output_guardrails or () if rail.name != _NAME]
        owner.tool_input_guardrails = [*before, ToolInputGuardrail(self._before, _NAME)]
        owner.tool_output_guardrails = [*after, ToolOutputGuardrail(self._after, _NAME)]

    def round_a_copy(self, tool: FunctionTool) -> FunctionTool:
        """Gives a copy of the tool that has the guardrails. The original may be shared with an unguarded agent."""

        async def note_error(context: Any, error: Exception) -> Any:
            """Keeps the real error. The SDK gives the model one sentence for all errors, so they would look alike."""
            self._run_of(context).errors[context.tool_call_id] = describe_error(error)
            return await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )

        self.add_to(guarded := set_function_tool_failure_error_function(copy(tool), note_error))
        return guarded

    def _before(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        call = data.context
        run = self._run_of(data.context)
        try:
            verdict = run.guard.before(call.tool_name, call.tool_arguments, call.usage.requests)
        except errors.LoopDetected as stop:
            raise LoopDetected(str(stop)) from None
        if not verdict.runs:
            return ToolGuardrailFunctionOutput.reject_content(verdict.message)
        run.verdicts[call.tool_call_id] = verdict
        return ToolGuardrailFunctionOutput.allow()

    def _after(self, data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        call = data.context
        run = self._run_of(data.context)
        error = run.errors.pop(call.tool_call_id, None)
        verdict = run.verdicts.pop(call.tool_call_id, None)
        run.guard.after(call.tool_name, call.tool_arguments, error or data.output, bool(error), call.usage.requests)
        if verdict and verdict.message and _is_sent_as_text(data.output):
            return ToolGuardrailFunctionOutput.reject_content(warned(str(data.output), verdict))
        return ToolGuardrailFunctionOutput.allow()

    def _run_of(self, context: Any) -> _Run:
        """Each call has its own context. `usage` is shared with agents used as tools, and approvals are one run's."""
        if (family := id(context.usage)) not in self._runs:
            self._runs[family] = {}
            weakref.finalize(context.usage, self._runs.pop, family)
        runs = self._runs[family]
        approvals = context._approvals
        return runs.get(id(approvals)) or runs.setdefault(id(approvals), _Run(self._blank.anew(), approvals))


def _is_sent_as_text(output: object) -> bool:
    parts = output if isinstance(output, list | tuple) else [output]
    return all(isinstance(p, str | int | float | None) or (isinstance(p, dict) and "type" not in p) for p in parts)


def _agent_of(handoff: Any) -> Agent[Any] | None:
    return handoff if isinstance(handoff, Agent) else handoff._agent_ref() if handoff._agent_ref else None
