"""Runs a tool of the OpenAI Agents SDK in a headway agent: `from_tool(their_tool, effect="read")`."""

import asyncio
import inspect
import json
from collections.abc import Iterator
from copy import copy
from typing import Any

import headway
from headway.integrations._results import ToolError, file_or_note, joined

try:
    import agents
    from agents import tool as sdk
    from agents.tool_context import ToolContext
except ImportError:
    raise ImportError("these tools need the OpenAI Agents SDK: pip install openai-agents") from None

__all__ = ["from_tool"]


def from_tool(tool: agents.FunctionTool, **options: Any) -> headway.Tool[..., Any]:
    """Make a function tool of the OpenAI Agents SDK a headway tool. The original is left as it is.

    Its `needs_approval`, guardrails and time-out apply. Its `ctx.context` is the worker's `deps` or, if there are none,
    the turn's `context`.

    Args:
        tool: A `FunctionTool`, such as `@function_tool` makes.
        **options: Those of `headway.tool`, such as `effect`, `reconcile` and `name`. As for any tool, the effect is
            "write" unless you say otherwise. `approval` and `timeout` replace the tool's own.

    Returns:
        The tool, for a `headway.Agent`'s `tools`.

    Raises:
        headway.InvalidInput: The tool uses something that only the SDK's runner can do. The message names it.
    """
    if not isinstance(tool, agents.FunctionTool):
        raise headway.InvalidInput(
            f"from_tool takes a FunctionTool, and not a {type(tool).__name__}; other kinds need the SDK's runner"
        )
    if unsupported := list(_unsupported(tool)):
        raise headway.InvalidInput(f"the tool {tool.name} uses what headway cannot honour: {'; '.join(unsupported)}")
    # By default the SDK turns any error into a successful text, which would hide a lost answer.
    raising = sdk.set_function_tool_failure_error_function(copy(tool), None)

    async def run_async(call: headway.Call, /, **arguments: Any) -> object:
        return await _run(tool, raising, call, arguments)

    def run(call: headway.Call, /, **arguments: Any) -> object:
        # This returns only when the SDK's thread has, so headway knows when a timed-out write is really over.
        return asyncio.run(_run(tool, raising, call, arguments))

    async def needs_approval(call: headway.Call, arguments: dict[str, Any]) -> bool:
        assert callable(tool.needs_approval)
        answer: Any = tool.needs_approval(_context(tool, call, arguments), arguments, call.key)
        return bool(await answer if inspect.isawaitable(answer) else answer)

    if tool.needs_approval:
        options.setdefault("approval", needs_approval if callable(tool.needs_approval) else "always")
    if tool.timeout_seconds:
        options.setdefault("timeout", tool.timeout_seconds)
    function = getattr(tool, "__wrapped__", None)
    is_async = function is None or any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    schema = _relaxed(tool.params_json_schema) if function and tool.strict_json_schema else tool.params_json_schema
    name = options.pop("name", tool.name)
    return headway.Tool.from_schema(name, tool.description, schema, run_async if is_async else run, **options)


def _unsupported(tool: agents.FunctionTool) -> Iterator[str]:
    if tool.is_enabled is not True:
        yield "is_enabled (refuse its calls in a `before_call` hook instead)"
    if tool.defer_loading:
        yield "defer_loading (turn that off, and put the tool in `on_demand_tools` instead)"
    if tool.allowed_callers and "direct" not in tool.allowed_callers:
        yield 'allowed_callers without "direct" (a model calls every tool directly here)'
    if tool._is_agent_tool:
        yield "Agent.as_tool (make it a headway.Agent in `subagents` instead)"


def _relaxed(schema: Any) -> Any:
    """The SDK marks every property as required, for a strict mode that headway does not ask of models."""
    if isinstance(schema, list):
        return [*map(_relaxed, schema)]
    if not isinstance(schema, dict):
        return schema
    relaxed = {key: _relaxed(inner) for key, inner in schema.items()}
    if isinstance(schema.get("required"), list) and "properties" in schema:
        relaxed["required"] = [name for name in schema["required"] if not _may_be_left_out(schema["properties"][name])]
    return relaxed


def _may_be_left_out(described: dict[str, Any]) -> bool:
    """A default of None is removed from the schema, so a nullable property may have one."""
    return "default" in described or {"type": "null"} in described.get("anyOf", ())


def _context(tool: agents.FunctionTool, call: headway.Call, arguments: dict[str, Any]) -> ToolContext[Any]:
    context = call.context if call.deps is None else call.deps
    return ToolContext(context, tool_name=tool.name, tool_call_id=call.key, tool_arguments=json.dumps(arguments))


async def _run(
    tool: agents.FunctionTool, raising: agents.FunctionTool, call: headway.Call, arguments: dict[str, Any]
) -> object:
    """Does for one call what the SDK's runner does, apart from approval and the time-out."""
    context = _context(tool, call, arguments)
    agent: agents.Agent[Any] = agents.Agent(call.run.agent)
    for before in tool.tool_input_guardrails or ():
        refusal = _rejection(before.get_name(), await before.run(agents.ToolInputGuardrailData(context, agent)))
        if refusal is not None:
            raise headway.Refused(refusal)
    try:
        output = await raising.on_invoke_tool(context, context.tool_arguments)
    except (headway.Refused, headway.Blocked, headway.OutcomeUnknown, headway.ApprovalRequired):
        raise
    except Exception as error:
        handler = sdk.resolve_function_tool_failure_error_function(tool)
        if handler is None or handler is sdk.default_tool_error_function:
            raise
        words = handler(context, error)
        raise ToolError(await words if inspect.isawaitable(words) else words) from error
    for after in tool.tool_output_guardrails or ():
        try:
            verdict = await after.run(agents.ToolOutputGuardrailData(context, agent, output))
        except Exception as error:  # As a plain failure, this would invite the model to make the call again.
            raise headway.Blocked(f"the tool has run, and then its guardrail raised {type(error).__name__}") from None
        if (replacement := _rejection(f"{after.get_name()}, after the tool had run,", verdict)) is not None:
            return replacement
    return _result(output)


def _rejection(guardrail: str, verdict: agents.ToolGuardrailFunctionOutput) -> str | None:
    """Gives the text that a guardrail wants the model to get, or None if it lets the call through."""
    behavior = verdict.behavior
    if behavior["type"] == "raise_exception":
        raise headway.Blocked(f"the guardrail {guardrail} stopped the call")
    return behavior["message"] if behavior["type"] == "reject_content" else None


def _result(output: object) -> object:
    items = output if isinstance(output, list | tuple) else [output]
    parts = [_part(item) for item in items]
    return joined(parts) if parts and None not in parts else output


def _part(item: object) -> object:
    """Converts one of the SDK's structured outputs, and gives None for anything else."""
    is_structured = isinstance(item, agents.ToolOutputText | agents.ToolOutputImage | agents.ToolOutputFileContent)
    match vars(item) if is_structured else item:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", "image_url": str(data)} | {"type": "file", "file_url": str(data)}:
            return file_or_note(data)
        case {"type": "file", "file_data": str(data), **rest}:
            return file_or_note(data, name=str(rest.get("filename") or ""))
        case {"type": "image" | "file", "file_id": str(file_id)}:
            return f"[The file {file_id} is kept by OpenAI, and is not shown.]"
    return None
