"""Decides whether a worker can do a turn's work, or should leave it to another.

Workers compare abilities through their leases, those of older versions included, so these texts can never change.
"""

from collections.abc import Collection, Iterable

from headway._types.settings import TurnSpec
from headway.policies.control_tools import CONTROL_TOOLS

# A worker that defines no agent still has an empty agent called "default", for turns that name their own model. Such a
# worker must list `agent("default")`, so that other workers hand those turns over. Only a worker whose "default" was
# really defined lists this ability too.
DEFINED_DEFAULT = "a definition of the agent default"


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
    """Gives the abilities that a turn waits for, since going on without them would mislead its model or its caller."""
    has_code = spec.typed or any(is_own_tool(spec, name) for name in spec.settings.contracts)
    essential = {rules(spec.settings.rules), *map(agent, spec.hooked)}
    if has_code:
        essential.add(agent(spec.agent))
    return essential


def with_defined_default(wanted: Collection[str]) -> set[str]:
    """Adds DEFINED_DEFAULT to the wanted abilities, if the agent "default" is among them."""
    return {*wanted, DEFINED_DEFAULT} if agent("default") in wanted else set(wanted)


def is_own_tool(spec: TurnSpec, name: str) -> bool:
    """Says whether the name is one of the agent's tools, as opposed to a sub-agent or a control tool."""
    contract = spec.settings.contracts.get(name)
    return contract is not None and not contract.agent and name not in CONTROL_TOOLS


def better_elsewhere(wanted: set[str], own: Collection[str], others: Iterable[Collection[str]]) -> str | None:
    """Names a wanted ability that this worker lacks, if another has it as well as every wanted one that this has."""
    lacking = wanted.difference(own)
    for other in others:
        other_lacks = wanted.difference(other)
        if other_lacks < lacking:
            return min(lacking - other_lacks)
    return None
