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
    """Instructions, a chain of models, and tools."""

    name: str = Field(default="default", pattern=f"^{NAME.pattern}$")
    instructions: str | Callable[[Run], str | Awaitable[str]] = ""
    """A text, or a function that gives one for each turn."""
    instructions_from: str | None = None
    """Such a function's `module:name`. What it gives follows `instructions`."""
    description: str = ""
    """What other agents are told of it, when it is their sub-agent."""
    models: Sequence[str] = ()
    """`provider/model` names, in the order that they are tried."""
    tools: Sequence[str | Callable[..., Any]] = ()
    on_demand_tools: Sequence[str | Callable[..., Any]] = ()
    """Like `tools`, but each is offered only once the model has found it with `find_tools`."""
    skills: Sequence[str | Path] = ()
    """Folders, each of which is an Agent Skill or holds some. They are relative to the configuration's folder."""
    hooks: Sequence[str | SkipJsonSchema[InstanceOf[Hooks] | type[Hooks]]] = ()
    """They run in this order, after those of the agents above it."""
    subagents: "Sequence[str | Agent]" = ()
    manager: "str | Agent | None" = None
    on_stuck: OnStuck = "block"
    workspace: str | Path | None = None
    output: Any = None
    """A type that the answer must validate as, or its `module:name`."""
    preamble: str | None = None
    """Replaces what the model is told about repeats and stopping."""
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
    if not isinstance(agent, str | Agent):
        foreign.refuse(agent)
        raise InvalidInput(f"an agent is a headway.Agent or its name, and not a {type(agent).__name__}")
    return agent if isinstance(agent, str) else agent.name
