"""Decides whether a worker can do a turn's work, or should leave it to another.

Workers compare abilities through their leases, those of older versions included, so these texts can never change.
"""

from collections.abc import Collection, Iterable

from headway._types.settings import TurnSpec
from headway.policies.control_tools import CONTROL_TOOLS


def rules(version: int) -> str:
    return f"version {version} of headway's rules"


def agent(name: str) -> str:
    return f"the agent {name}"


def tool(agent_name: str, name: str) -> str:
    return f"the tool {name} of {agent_name}"


def hooks(agent_name: str) -> str:
    return f"the hooks of {agent_name}"


def provider(model: str) -> str:
    return f"the provider {model.partition('/')[0]}"


def essential_to(spec: TurnSpec) -> set[str]:
    """A turn waits for these, since going on without them would mislead its model or its caller."""
    has_code = spec.typed or any(is_own_tool(spec, name) for name in spec.settings.contracts)
    return {rules(spec.settings.rules), *([agent(spec.agent)] if has_code else []), *map(agent, spec.hooked)}


def is_own_tool(spec: TurnSpec, name: str) -> bool:
    contract = spec.settings.contracts.get(name)
    return contract is not None and not contract.agent and name not in CONTROL_TOOLS


def better_elsewhere(wanted: set[str], own: Collection[str], others: Iterable[Collection[str]]) -> str | None:
    """Something that this worker lacks, if another has that and all else that this one has."""
    lacking = wanted.difference(own)
    return next((min(lacking - theirs) for other in others if (theirs := wanted.difference(other)) < lacking), None)
