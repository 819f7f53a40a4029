"""Makes a headway tool of each of a pydantic-ai agent's tools."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pydantic_ai
from pydantic_ai import BinaryContent, RunContext, ToolCallPart, ToolReturn
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import FileUrl
from pydantic_ai.models.test import TestModel
from pydantic_ai.toolsets import CombinedToolset, ToolsetTool
from pydantic_ai.usage import RunUsage

import headway
from headway.integrations._results import ToolError, file_or_note, joined
from headway.integrations.pydantic_ai._short_runs import ShortRuns

Tools = list[headway.Tool[..., Any]]

_READING_SECONDS = 30


def read(agent: pydantic_ai.Agent[Any, Any]) -> dict[str, ToolsetTool[Any]]:
    """Lists the agent's tools, with no deps. It uses a thread, since the caller may be in an event loop."""

    async def list_them() -> dict[str, ToolsetTool[Any]]:
        ctx = RunContext(deps=None, model=TestModel(), usage=RunUsage())
        async with asyncio.timeout(_READING_SECONDS), CombinedToolset(agent.toolsets) as toolset:
            return await toolset.get_tools(ctx)

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(asyncio.run, list_them()).result()
        except Exception as error:
            names = ", ".join(type(toolset).__name__ for toolset in agent.toolsets[1:]) or "its own"
            raise headway.InvalidInput(
                f"the agent's toolsets ({names}) must list their tools with no deps, and one raised {error!r}"
            ) from error


def converted(
    tools: Mapping[str, ToolsetTool[Any]], short_runs: ShortRuns, effects: Mapping[str, str]
) -> tuple[Tools, Tools]:
    """Gives the tools that are always offered, and those on demand."""
    if strangers := effects.keys() - tools.keys():
        raise headway.InvalidInput(
            f"effects names {min(strangers)}, which is not among the agent's tools: {list(tools)}"
        )
    offered: Tools = []
    on_demand: Tools = []
    for name, tool in tools.items():
        group = on_demand if tool.tool_def.defer_loading else offered
        group.append(_converted(tool, short_runs, effects.get(name, "write")))
    return offered, on_demand


def _converted(tool: ToolsetTool[Any], short_runs: ShortRuns, effect: str) -> headway.Tool[..., Any]:
    definition = tool.tool_def

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        """Applies the tool's own validators early, so that no one is asked to approve a bad call."""
        tool.args_validator.validate_json(json.dumps(arguments))
        return arguments

    async def run(call: headway.Call, /, **arguments: Any) -> object:
        return await _until_its_threads_end(lambda: _call(short_runs, definition.name, call, arguments))

    options: dict[str, Any] = {"effect": effect, "normalize": validate}
    if definition.kind == "unapproved":
        options["approval"] = "always"
    if definition.timeout:
        options["timeout"] = definition.timeout
    schema = _keeping_unset_fields(definition.parameters_json_schema)
    return headway.Tool.from_schema(definition.name, definition.description or "", schema, run, **options)


def _keeping_unset_fields(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool whose one parameter is a model has that model's schema, title included.

    headway fills in a schema's defaults, which would make those fields count as set. So they become descriptions.
    """
    if "title" not in schema:
        return schema
    properties = {name: dict(described) for name, described in schema.get("properties", {}).items()}
    for described in properties.values():
        if described.get("default") is not None:
            default = json.dumps(described.pop("default"), ensure_ascii=False)
            described["description"] = f"{described.get('description', '')} The default is {default}.".lstrip()
    return schema | {"properties": properties}


async def _call(short_runs: ShortRuns, name: str, call: headway.Call, arguments: dict[str, Any]) -> object:
    async def run_the_tool(ctx: RunContext[Any]) -> Any:
        assert ctx.tool_manager
        part = ToolCallPart(name, json.dumps(arguments), call.key)
        return await ctx.tool_manager.handle_call(part, approved=call.approved, wrap_validation_errors=False)

    errors: list[Exception] = []
    try:
        result = await short_runs.do(call.run, run_the_tool, errors)
    except pydantic_ai.ApprovalRequired:
        raise headway.ApprovalRequired from None
    except pydantic_ai.CallDeferred:
        raise headway.Blocked(f"{name} raised CallDeferred; make it a headway tool that returns Deferred") from None
    except (pydantic_ai.ModelRetry, ToolFailed) as error:
        raise ToolError(error.message) from error
    if errors:  # A hook has made a result of the tool's error, which would hide a lost answer.
        raise ToolError(result) from errors[0]
    return _result(result)


def _result(value: object) -> object:
    if isinstance(value, ToolReturn):
        beside = [value.content] if isinstance(value.content, str) else value.content or []
        return joined([_result(part) for part in (value.return_value, *beside)])
    if isinstance(value, BinaryContent):
        return file_or_note(value.data, value.media_type)
    if isinstance(value, FileUrl):
        return file_or_note(value.url)
    if type(value) is dict:
        return {key: _result(inner) for key, inner in value.items()}
    return [*map(_result, value)] if type(value) is list else value


class _Threads(ThreadPoolExecutor):
    """Runs one call's sync functions, and knows which have yet to return."""

    def __init__(self) -> None:
        super().__init__()
        self.futures: list[Future[Any]] = []

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        self.futures.append(super().submit(function, *args, **kwargs))
        return self.futures[-1]

    @property
    def running(self) -> list[Future[Any]]:
        return [future for future in self.futures if not future.done()]


async def _until_its_threads_end(work: Callable[[], Awaitable[object]]) -> object:
    """Nothing can stop a sync tool's thread, so the call must last as long as that does.

    Otherwise headway would believe a `reconcile` that says "it did not happen" of a write that is still under way.
    """
    threads = _Threads()
    with pydantic_ai.Agent.using_thread_executor(threads):
        task = asyncio.ensure_future(work())
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        if not threads.running:
            task.cancel()
        return await task
    finally:
        threads.shutdown(wait=False)
        if threads.running:  # pydantic-ai's own time-out leaves its thread behind.
            await _outlasting_one_cancel(
                asyncio.gather(*map(asyncio.wrap_future, threads.running), return_exceptions=True)
            )


async def _outlasting_one_cancel(future: "asyncio.Future[Any]") -> None:
    """headway cancels a call once at its time-out. It cancels again only when it no longer waits for the call."""
    try:
        await asyncio.shield(future)
    except asyncio.CancelledError:
        await future
