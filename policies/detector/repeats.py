"""Counts, for each tool, how often it was called, run and repeated."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from headway._types.account import Repeats
from headway._types.text import digest
from headway.policies.detector.fingerprint import target_of


def tally(calls: Iterable[tuple[str, Mapping[str, Any], int]]) -> dict[str, Repeats]:
    """Each call is a tool's name, its arguments, and how often it ran."""
    table: dict[str, Counter[str]] = defaultdict(Counter)
    signatures = set()
    targets = set()
    for tool, arguments, runs in calls:
        signature = digest(tool, arguments)
        target = target_of(tool, arguments)
        counts = {"exact_repeats": signature in signatures, "target_repeats": target in targets}
        table[tool].update({"calls": 1, "runs": runs, **counts})
        signatures.add(signature)
        targets.add(target)
    return {tool: Repeats(**counts) for tool, counts in table.items()}
