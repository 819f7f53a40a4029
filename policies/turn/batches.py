"""Decides which of a step's calls may run side by side."""

from collections.abc import Mapping, Sequence

from headway._types.observation import Attempt
from headway._types.settings import Contract

MAX_SIDE_BY_SIDE = 16


def batches(calls: Sequence[Attempt], contracts: Mapping[str, Contract], fan_out: int) -> list[list[int]]:
    """Groups the calls' positions, in order. Neighbouring reads go together, and so do neighbouring sub-agents."""
    groups: list[list[int]] = []
    previous = None
    for position, call in enumerate(calls):
        contract = contracts.get(call.tool, Contract())
        if contract.agent:
            kind = "agents"
        elif contract.effect in ("read", "poll"):
            kind = "reads"
        else:
            kind = None
        group: list[int] = groups[-1] if groups and kind and kind == previous else []
        # A duplicate waits for the first call, so that the gate can see that call's result.
        is_duplicate = any(calls[other].signature == call.signature for other in group)
        if group and not is_duplicate and len(group) < (fan_out if contract.agent else MAX_SIDE_BY_SIDE):
            group.append(position)
        else:
            groups.append([position])
        previous = kind
    return groups
