"""Learns which kinds of action tend to fail for an agent, so that later turns are warned sooner."""

from collections.abc import Iterable, Sequence

from headway._types.observation import Pattern
from headway._types.settings import ActionType

LOG_ENTRIES = 10_000
LEARNED_FROM = 20  # The latest observations of a type. Successes push failures out.
INDEXED_FROM = 0.6
TOOLS_WARNED_OF = 50
FADES_A_DAY = 0.02
_ADVICE = "Find the cause before trying again."


def confidence(failures: int, attempts: int) -> float | None:
    """Gives how sure it is that these failures are a pattern, or None if they are too few to be one."""
    return round(min(0.9, 0.3 + 0.1 * failures), 2) if failures >= 3 and failures * 2 >= attempts else None


def loop_confidence(windows: int) -> float:
    return round(min(0.95, 0.6 + 0.05 * windows), 2)


def subject(action: ActionType, tool: str) -> str:
    """Names the calls whose failures count together.

    Every push is a git operation, whichever tool makes it. But `tool_use` and `command` are what is left over, and
    one such tool's failures say nothing about another's.
    """
    is_too_broad = action in (ActionType.TOOL_USE, ActionType.COMMAND)
    return f"{action}:{tool}" if is_too_broad and tool else action.value


def learn(agent: str, about: str, log: Sequence[tuple[float, bool]]) -> Pattern | None:
    """`about` is a `subject`, and `log` holds its latest observations, newest first: when, and whether it failed."""
    action, _, tool = about.partition(":")
    failures = [at for at, failed in log if failed]
    found = confidence(len(failures), len(log))
    if not found or found < INDEXED_FROM:
        return None
    rule = f"In earlier turns {tool or action} calls failed {len(failures)} times out of {len(log)}. {_ADVICE}"
    return Pattern(
        agent=agent,
        action_type=ActionType(action),
        tool=tool,
        failures=len(failures),
        attempts=len(log),
        confidence=found,
        rule=rule,
        updated_at=failures[0],
    )


def warnings(learned: Iterable[Pattern]) -> dict[str, str]:
    """Gives each pattern's warning by its `subject`."""
    return {subject(pattern.action_type, pattern.tool): pattern.rule for pattern in learned}


def warnings_for_tools(learned: Iterable[Pattern]) -> dict[str, str]:
    """Gives the latest warnings that are about one tool each. A turn carries them in its history, so they are few."""
    latest = sorted((pattern for pattern in learned if pattern.tool), key=lambda pattern: -pattern.updated_at)
    return warnings(latest[:TOOLS_WARNED_OF])


def without_quotation(rule: str) -> str:
    """A rule from 0.1 quotes an error of another conversation, and open turns still hold such rules."""
    counts, quotes, _ = rule.partition(", last with: ")
    return f"{counts}. {_ADVICE}" if quotes else rule


def faded(pattern: Pattern, now: float) -> Pattern | None:
    """Lowers a pattern's confidence for each day since its last failure. Gives None once it is too low to warn of."""
    days = int(max(0, now - pattern.updated_at) // 86400)
    left = round(pattern.confidence - FADES_A_DAY * days, 2)
    return pattern.but(confidence=left) if left >= INDEXED_FROM else None
