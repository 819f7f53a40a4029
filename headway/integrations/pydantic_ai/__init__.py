"""Runs a pydantic-ai agent in headway's loop: `from_agent(their_agent, models=[…], deps=lambda run: …)`.

headway does not replay the agent's own loop, which would skip finished tools along with whatever they did to `deps`.
It asks the unchanged agent for one thing at a time: its instructions, one call, or a verdict on an answer.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal

import headway

try:
    import pydantic_ai
except ImportError:
    raise ImportError("a pydantic-ai agent needs pydantic-ai: pip install pydantic-ai-slim") from None

from headway.integrations.pydantic_ai import _answers, _tools, _unsupported
from headway.integrations.pydantic_ai._short_runs import ShortRuns

__all__ = ["from_agent"]


def from_agent(
    agent: pydantic_ai.Agent[Any, Any],
    *,
    models: Sequence[str] = (),
    deps: Callable[[headway.Run], Any] | None = None,
    effects: Mapping[str, Literal["read", "poll", "idempotent", "write"]] | None = None,
    ignore: Collection[str] = (),
    **fields: Any,
) -> headway.Agent:
    """Make a headway agent from a pydantic-ai agent's instructions, tools, approvals, output type and validators.

    Args:
        agent: It is left as it is. Register its tools before you call this.
        models: The chain of `provider/model` names, which takes the place of the agent's own model.
        deps: A sync or async function of the `headway.Run` that gives `ctx.deps`. It is called afresh for each call, so
            keep no state in what it gives. Without it, `ctx.deps` is the worker's `deps`.
        effects: Each tool's effect, by name. A tool that is not named is a "write".
        ignore: What you accept to lose, by the names in the error that refuses it.
        **fields: Other fields of `headway.Agent`, such as `name`, `limits` or `hooks`. Any `tools` join the agent's.

    Returns:
        The agent, for `headway.connect` or a worker.

    Raises:
        headway.InvalidInput: The agent uses something that headway cannot honour. The message names each such thing.
    """
    if not isinstance(agent, pydantic_ai.Agent):
        raise headway.InvalidInput(f"from_agent takes a pydantic_ai.Agent, and not a {type(agent).__name__}")
    if not (deps is None or callable(deps)):
        raise headway.InvalidInput("deps must be a function of the run, such as `lambda run: Deps(…)`")
    if taken := fields.keys() & {"instructions", "output"}:
        raise headway.InvalidInput(f"{min(taken)} comes from the pydantic-ai agent, so set it there")
    if agent.model and not models:
        raise headway.InvalidInput("headway does not use the agent's own model; give models=['provider/model']")
    _unsupported.refuse(agent, [ignore] if isinstance(ignore, str) else ignore)

    async def deps_for(run: headway.Run) -> Any:
        value = deps(run) if deps else run.deps
        return await value if inspect.isawaitable(value) else value

    known = _tools.read(agent)
    short_runs = ShortRuns(agent, deps_for, [tool.tool_def for tool in known.values()])
    offered, on_demand = _tools.converted(known, short_runs, effects or {})
    name = fields.pop("name", None) or _name_of(agent)
    output = _answers.type_of(agent)

    async def instructions(run: headway.Run) -> str:
        return "\n\n".join([*await short_runs.instructions(run), *_answers.descriptions_of(agent)])

    return headway.Agent(
        name=name,
        description=fields.pop("description", agent.description or ""),
        instructions=instructions,
        models=models,
        tools=[*offered, *fields.pop("tools", ())],
        on_demand_tools=[*on_demand, *fields.pop("on_demand_tools", ())],
        output=output,
        hooks=[*_answers.validating_hooks(agent, name, output, short_runs), *fields.pop("hooks", ())],
        **fields,
    )


def _name_of(agent: pydantic_ai.Agent[Any, Any]) -> str:
    return "_".join((agent.name or "default").split())
