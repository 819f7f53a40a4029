"""Decides when an agent's model is offered headway's own tools, and whether the provider will take them all."""

from collections.abc import Sequence
from typing import Literal

from headway._setup.agent import Agent
from headway._setup.endpoint import SMALL_WINDOW, Endpoint
from headway._types.errors import InvalidInput
from headway._types.settings import Limits, TurnSpec
from headway.activities.model.dialects import dialect_of
from headway.policies.context import on_demand
from headway.policies.control_tools import CONTROL_TOOLS
from headway.policies.models.schemas import MAX_TOOLS


def control_mode(
    agent: Agent, endpoints: list[Endpoint], parent: TurnSpec | None, consulted: bool
) -> Literal["always", "when_needed", "never"]:
    """Decides when the control tools are offered. Five more tools double a small model's prompt, and confuse it."""
    if agent.control_tools != "auto":
        return agent.control_tools
    window = Limits.model_validate(agent.limits).context_tokens
    parents_may_be_small = parent is not None and parent.controls != "always"
    may_be_small = endpoints[0].may_be_small if endpoints else parents_may_be_small  # A sub-agent may have no model.
    has_small_window = window and window <= SMALL_WINDOW
    if (may_be_small or has_small_window) and not (consulted or agent.manager):
        return "when_needed"
    return "always"


def takes_any_number(endpoints: Sequence[Endpoint]) -> bool:
    return all(dialect_of(each).takes_any_number_of_tools(each) for each in endpoints)


def room_for(has_tools_on_demand: bool) -> int:
    """Gives how many tools may always be offered, which leaves room for the matches of one search."""
    return MAX_TOOLS - (on_demand.MAX_MATCHES if has_tools_on_demand else 0)


def check_count(agent: Agent, functions: int, endpoints: Sequence[Endpoint], controls: str) -> None:
    """Raises InvalidInput if an agent with so many `functions` has more tools than one of its models takes."""
    count = functions + len(agent.subagents)
    count += len(CONTROL_TOOLS) if controls == "always" else 0
    if count > room_for(bool(agent.on_demand_tools)) and not takes_any_number(endpoints):
        model = next(each.name for each in endpoints if not takes_any_number([each]))
        raise InvalidInput(
            f"its requests would hold {count} tools, headway's own included, "
            f"and {model} takes at most {MAX_TOOLS}; "
            "move those that are seldom used to on_demand_tools"
        )
