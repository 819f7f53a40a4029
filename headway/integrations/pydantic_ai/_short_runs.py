"""Short runs of the unchanged agent. Each is stopped where it would send its first request, and does one job there."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pydantic_ai
from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, SystemPromptPart, TextPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.models.test import TestModel
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

import headway
from headway.integrations.pydantic_ai._messages import converted, without_open_calls

T = TypeVar("T")
Job = Callable[[RunContext[Any], ModelRequestContext], Awaitable[T]]

# With some history, pydantic-ai calls no system prompt function.
_SOME_HISTORY: list[ModelMessage] = [ModelRequest.user_text_prompt("-"), ModelResponse([TextPart("-")])]


class ShortRuns:
    def __init__(
        self,
        agent: pydantic_ai.Agent[Any, Any],
        deps_for: Callable[[headway.Run], Awaitable[Any]],
        definitions: Sequence[ToolDefinition],
    ) -> None:
        self._agent = agent
        self._deps_for = deps_for
        self._tools = _essentials(definitions)

    async def instructions(self, run: headway.Run) -> list[str]:
        """Gives the system prompts and the instructions for a turn that is opening."""
        messages = await run.messages()
        prompt = messages.pop()["content"] if messages and messages[-1]["role"] == "user" else ""
        history = without_open_calls(converted(messages))

        async def read(ctx: RunContext[Any], request: ModelRequestContext) -> list[str]:
            if changed := {name for name, *_ in _essentials(ctx.tools.values()) ^ self._tools}:
                raise RuntimeError(
                    f"the tools {', '.join(sorted(changed))} are not as they were when from_agent was called; "
                    "register every tool before that call, and let none vary"
                )
            last = request.messages[-1]
            assert isinstance(last, ModelRequest)
            system = [part for part in last.parts if isinstance(part, SystemPromptPart)]
            if history:
                system = await self._agent.system_prompt_parts(
                    deps=ctx.deps, model=TestModel(), message_history=history, prompt=prompt
                )
            return [text for text in (*(part.content for part in system), last.instructions) if text]

        texts: list[str] = await self._run(run, _Stop(read), prompt, history)
        return texts

    async def do(self, run: headway.Run, job: Callable[[RunContext[Any]], Awaitable[T]], errors: list[Exception]) -> T:
        """Does a job in a turn that is under way. If a tool fails, `errors` has why, even if a hook handles that."""
        messages = await run.messages()
        prompt = next((message["content"] for message in reversed(messages) if message["role"] == "user"), "")

        async def in_context(ctx: RunContext[Any], _: ModelRequestContext) -> T:
            assert ctx.tool_manager and ctx.tool_manager.ctx
            history = converted(messages)
            step = sum(message["role"] == "assistant" and message["turn_id"] == run.turn_id for message in messages)
            ctx.tool_manager.ctx = replace(ctx.tool_manager.ctx, messages=history, run_step=step)
            return await job(replace(ctx, messages=history, run_step=step))

        with self._agent.override(instructions=[]):
            result: T = await self._run(run, _Stop(in_context, errors), prompt, _SOME_HISTORY)
        return result

    async def _run(self, run: headway.Run, stop: "_Stop", prompt: str, history: list[ModelMessage]) -> Any:
        deps = await self._deps_for(run)
        try:
            await self._agent.run(
                prompt,
                message_history=list(history),
                model=TestModel(),
                deps=deps,
                conversation_id=run.conversation_id,
                run_id=run.turn_id,
                capabilities=[stop],
                infer_name=False,
            )
        except _Stopped as stopped:
            outcome = stopped.outcome
        else:
            raise RuntimeError("a capability has ended the pydantic-ai run before its first request")
        return outcome.result()


@dataclass
class _Outcome:
    """A job's result or its error. It is carried out of the run, so that no capability can handle or wrap the error."""

    value: Any = None
    error: Exception | None = None

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


class _Stopped(Exception):
    def __init__(self, outcome: _Outcome) -> None:
        self.outcome = outcome


class _Stop(AbstractCapability[Any]):
    def __init__(self, job: Job[Any], errors: list[Exception] | None = None) -> None:
        self._job = job
        self._errors = [] if errors is None else errors

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Watched(toolset, self._errors)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        try:
            outcome = _Outcome(await self._job(ctx, request_context))
        except Exception as error:
            outcome = _Outcome(error=error)
        raise _Stopped(outcome)


@dataclass
class _Watched(WrapperToolset[Any]):
    errors: list[Exception]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """Makes every tool callable, since headway has its own way to find tools on demand."""
        tools = await super().get_tools(ctx)
        return {
            name: replace(tool, tool_def=replace(tool.tool_def, defer_loading=False)) for name, tool in tools.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        try:
            result = await super().call_tool(name, tool_args, ctx, tool)
        except Exception as error:
            self.errors.append(error)
            raise
        self.errors.clear()  # A hook has tried again, and this result is a real one.
        return result


def _essentials(definitions: Any) -> set[tuple[str, str, str]]:
    return {(each.name, each.kind, repr(each.parameters_json_schema)) for each in definitions if each.kind != "output"}
