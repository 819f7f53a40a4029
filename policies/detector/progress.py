"""The detector's memory of one turn. The measure is progress: anything new clears the count."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import Field

from headway._types.base import Frozen
from headway._types.observation import Attempt, Observation
from headway._types.operations import CallPosition
from headway._types.settings import ActionType, Effect, Thresholds
from headway.policies.backoff import Backoff

REMEMBERED = 200  # The bound on each collection below.
POLLING = Backoff(1, 60)
OUTAGE_RETRIES = 2

V = TypeVar("V")


class Streak(Frozen):
    """One action type's failures since it last got anywhere."""

    at: tuple[int, ...] = ()  # Their places among the turn's observations.
    windows: int = 0  # In how many sliding windows they made a stuck loop.
    last: Observation


class Watching(Frozen):
    """A call that is waiting for its answer to change."""

    digest: str
    same: int = 0
    waited: float = 0

    @property
    def pace(self) -> float:
        return POLLING.after(self.same)


class DetectorState(Frozen):
    count: int = 0
    recent: tuple[Observation, ...] = ()
    known: tuple[str, ...] = ()  # What the model has been told.
    tried: tuple[str, ...] = ()
    stale: tuple[Observation, ...] = ()  # The last news, and all that came after it.
    streaks: dict[ActionType, Streak] = Field(default_factory=dict)
    changes: int = 0  # Successful changes that were news.
    changed_at: int = 0  # The last successful change.
    watching: dict[str, Watching] = Field(default_factory=dict)
    reusable: dict[str, CallPosition] = Field(default_factory=dict)
    refusals: tuple[int, ...] = ()  # The steps in which the gate refused a call, since the last news.
    reasons: tuple[str, ...] = ()
    asked: bool = False
    credit: bool = False  # A new reason has bought one attempt.


def observe(
    memory: DetectorState, seen: Observation, slot: CallPosition, effect: Effect | None, rules: Thresholds
) -> DetectorState:
    """`effect` is None where it is not known, as in another agent's transcript."""
    memory = memory.but(reusable=_reusable(memory, seen, slot, effect))
    if seen.attempt.action is ActionType.TASK_REFLECTION:
        return memory
    if _is_waiting(seen, effect):
        before = memory.watching.get(seen.attempt.signature)
        unchanged = before is not None and before.digest == seen.outcome.digest
        watching = Watching(digest=seen.outcome.digest)
        if before and unchanged:
            watching = before.but(same=before.same + 1, waited=before.waited + before.pace)
        memory = memory.but(watching=_bounded({**memory.watching, seen.attempt.signature: watching}))
        if unchanged and (not seen.outcome.failed or watching.same <= OUTAGE_RETRIES):
            return memory
    elif seen.attempt.signature in memory.watching:
        memory = memory.but(watching={k: v for k, v in memory.watching.items() if k != seen.attempt.signature})
    memory = memory.but(count=memory.count + 1, recent=(*memory.recent, seen)[-max(rules.recent, rules.window) :])
    return _count_failures(_count_news(memory, seen, effect), seen, effect, rules)


def waits(attempt: Attempt, effect: Effect | None) -> bool:
    return effect == "poll" or attempt.shell == "waits"


def _is_waiting(seen: Observation, effect: Effect | None) -> bool:
    return seen.outcome.says == "outage" if seen.outcome.failed else waits(seen.attempt, effect)


def _reusable(
    memory: DetectorState, seen: Observation, slot: CallPosition, effect: Effect | None
) -> dict[str, CallPosition]:
    if not seen.attempt.valid:
        return memory.reusable
    if effect != "read":
        return {}
    return memory.reusable if seen.outcome.failed else _bounded({seen.attempt.signature: slot, **memory.reusable})


def _count_news(memory: DetectorState, seen: Observation, effect: Effect | None) -> DetectorState:
    signature, succeeded = seen.attempt.signature, not seen.outcome.failed
    information = seen.outcome.digest + (signature if _call_is_the_news(seen, effect) else "")
    news = information not in memory.known or (succeeded and waits(seen.attempt, effect))
    known = _with(memory.known, information)
    if effect == "read" and succeeded:
        # That a thing is still as it was is news too, once after each real change.
        confirmation = f"{signature}@{memory.changes}"
        news = news or (signature in memory.tried and confirmation not in known)
        known = _with(known, confirmation)
    memory = memory.but(known=known, tried=_with(memory.tried, signature))
    if not news:
        return memory.but(stale=(*memory.stale, seen)[-REMEMBERED:])
    changed = succeeded and effect in ("write", "idempotent")
    return memory.but(stale=(seen,), refusals=(), asked=False, changes=memory.changes + changed)


def _call_is_the_news(seen: Observation, effect: Effect | None) -> bool:
    """An "ok" says nothing by itself. What counts is which call it answers."""
    if seen.outcome.failed:
        return False
    if effect in ("write", "idempotent") and not seen.attempt.shell:
        return True
    return seen.outcome.says == "little"


def _count_failures(
    memory: DetectorState, seen: Observation, effect: Effect | None, rules: Thresholds
) -> DetectorState:
    action = seen.attempt.action
    if action.bookkeeping:
        return memory
    others = {kind: streak for kind, streak in memory.streaks.items() if kind != action}
    if not seen.outcome.failed:
        changed = effect not in ("read", "poll")
        return memory.but(streaks=others, changed_at=memory.count if changed else memory.changed_at)
    streak = memory.streaks.get(action)
    if not streak or (memory.changed_at > streak.at[-1] and streak.last.outcome.digest != seen.outcome.digest):
        streak = Streak(last=seen)
    at = tuple(place for place in (*streak.at, memory.count) if place > memory.count - rules.window)
    windows = streak.windows + 1 if len(at) >= rules.failures else 0
    return memory.but(streaks={**others, action: Streak(at=at, windows=windows, last=seen)})


def _with(items: tuple[str, ...], item: str) -> tuple[str, ...]:
    return items if item in items else (*items, item)[-REMEMBERED:]


def _bounded(items: Mapping[str, V]) -> dict[str, V]:
    # By key, not by age: JSON does not keep a mapping's order across continue-as-new.
    return dict(items) if len(items) <= REMEMBERED else dict(sorted(items.items())[:REMEMBERED])
