"""An agent's definition. It takes the same fields in Python as in `headway.toml`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, InstanceOf, ValidationError, field_validator
from pydantic.json_schema import SkipJsonSchema

from headway._setup import foreign
from headway._setup.hooks import Hooks
from headway._setup.tool import NAME, Run
from headway._types.base import Strict
from headway._types.errors import InvalidInput, problems_in
from headway._types.settings import Fallback, Limits, OnStuck, Thresholds


class Agent(Strict):
    """Instructions, a chain of models, and tools. Pass it to `headway.connect`, `headway.Plugin` or a worker.

    It takes keyword arguments only, which are the fields of `[agents.NAME]` in `headway.toml`.

    Args:
        name: 1 to 64 letters, digits, `_` and `-`. Clients send only this name, so the workers need the agent too.
        instructions: The system prompt, or a sync or async function of the `Run` that gives one for each turn.
        instructions_from: The `module:name` of such a function. What it gives follows `instructions`.
        description: What other agents are told of this one, when it is their sub-agent.
        models: `provider/model` names, in the order in which they are tried.
        tools: Functions, names of built-in tools, `module:function` references, or `mcp:SERVER`.
        on_demand_tools: Like `tools`, but each is offered only once the model has found it with `find_tools`.
        skills: Folders, each of which is an Agent Skill or holds some, relative to the configuration's folder.
        hooks: `Hooks` objects, their classes, or `module:name` references. They run in this order, after the hooks of
            the agents above this one.
        subagents: The agents, or their names, that this one may hand a task to.
        manager: The agent, or its name, that is asked for guidance on an escalation before a person is.
        on_stuck: What a stop does. With "block", the turn waits for a person. With "escalate", every stop but an
            internal error is an escalation. With "fail", the turn ends.
        workspace: The folder in which paths start and the file tools stay. By default, the configuration's folder.
        output: A type that the answer must validate as, or its `module:name`. By default the answer is text.
        preamble: Replaces what the model is told about repeats and stopping.
        control_tools: When the model is offered headway's own tools, such as `escalate`. "when_needed" is after a
            refusal or a large result. Extra tools confuse small models, so "auto" is "when_needed" if the first model
            may be small and the agent has no manager, and otherwise "always".
        limits: A `Limits`, or a mapping of its fields.
        fallback: When a failed request is retried or sent to the next model, as in `[agents.NAME.fallback]`.
        detector: The loop detector's thresholds, as in `[agents.NAME.detector]`.

    Raises:
        InvalidInput: A field is unknown, or its value cannot be used. Names of models, tools and other agents are
            checked later, when the agent is loaded.
    """

    name: str = Field(default="default", pattern=f"^{NAME.pattern}$")
    instructions: str | Callable[[Run], str | Awaitable[str]] = ""
    instructions_from: str | None = None
    description: str = ""
    models: Sequence[str] = ()
    tools: Sequence[str | Callable[..., Any]] = ()
    on_demand_tools: Sequence[str | Callable[..., Any]] = ()
    skills: Sequence[str | Path] = ()
    hooks: Sequence[str | SkipJsonSchema[InstanceOf[Hooks] | type[Hooks]]] = ()
    subagents: "Sequence[str | Agent]" = ()
    manager: "str | Agent | None" = None
    on_stuck: OnStuck = "block"
    workspace: str | Path | None = None
    output: Any = None
    preamble: str | None = None
    control_tools: Literal["auto", "always", "when_needed", "never"] = "auto"

    @field_validator("tools", "on_demand_tools", "subagents", mode="before")
    @classmethod
    def _none_of_another_framework(cls, items: Any) -> Any:
        for item in items if isinstance(items, list | tuple) else [items]:
            foreign.refuse(item)
        return items

    if TYPE_CHECKING:
        limits: Limits | Mapping[str, Any] = Limits()
        fallback: Fallback | Mapping[str, Any] = Fallback()
        detector: Thresholds | Mapping[str, Any] = Thresholds()
    else:
        limits: Limits = Limits()
        fallback: Fallback = Fallback()
        detector: Thresholds = Thresholds()

        def __init__(self, **fields: Any) -> None:
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise InvalidInput(f"agent {fields.get('name', 'default')}: {problems_in(error, Agent)}") from None


def name_of(agent: str | Agent) -> str:
    """Gives the name of an agent that was given as an object or by name. Raises InvalidInput for anything else."""
    if not isinstance(agent, str | Agent):
        foreign.refuse(agent)
        raise InvalidInput(f"an agent is a headway.Agent or its name, and not a {type(agent).__name__}")
    return agent if isinstance(agent, str) else agent.name
