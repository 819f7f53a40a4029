"""Learns which kinds of action tend to fail for an agent, so that later turns are warned sooner."""

from collections.abc import Sequence

from headway._types.observation import Pattern
from headway._types.settings import ActionType

LOG_ENTRIES = 10_000
LEARNED_FROM = 20  # The latest observations of a type. Successes push failures out.
INDEXED_FROM = 0.6
FADES_A_DAY = 0.02


def confidence(failures: int, attempts: int) -> float | None:
    """None unless the failures make a pattern."""
    return round(min(0.9, 0.3 + 0.1 * failures), 2) if failures >= 3 and failures * 2 >= attempts else None


def loop_confidence(windows: int) -> float:
    return round(min(0.95, 0.6 + 0.05 * windows), 2)


def learn(agent: str, action: ActionType, log: Sequence[tuple[float, str | None]]) -> Pattern | None:
    """`log` holds the time and the error, if any, of the latest observations, newest first."""
    failures = [(at, error) for at, error in log if error is not None]
    found = confidence(len(failures), len(log))
    if not found or found < INDEXED_FROM:
        return None
    at, error = failures[0]
    rule = (
        f"In earlier turns {action} calls failed {len(failures)} times out of {len(log)}, last with: {error}. "
        "Find the cause before trying again."
    )
    return Pattern(
        agent=agent,
        action_type=action,
        failures=len(failures),
        attempts=len(log),
        confidence=found,
        rule=rule,
        updated_at=at,
    )


def faded(pattern: Pattern, now: float) -> Pattern | None:
    days = int(max(0, now - pattern.updated_at) // 86400)
    left = round(pattern.confidence - FADES_A_DAY * days, 2)
    return pattern.but(confidence=left) if left >= INDEXED_FROM else None
