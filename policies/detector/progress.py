"""The detector's memory of one turn.

The detector measures progress, and not repetition alone. A result that the model has not seen before is *news*, and
clears the count of stale calls and of refusals. A *change* is a successful call that may have altered the world, after
which earlier calls are worth making once more.
"""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import Field

from headway._types.base import Frozen, unwritten_if_empty
from headway._types.observation import Attempt, CallPosition, Observation
from headway._types.settings import ActionType, Effect, Thresholds
from headway.policies.backoff import Backoff
from headway.policies.detector import excerpts, recurring

REMEMBERED = 200  # The bound on each collection below.
POLLING = Backoff(1, 60)
OUTAGE_RETRIES = 2
_SHORT_CYCLE = 5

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
    not_ready: bool = unwritten_if_empty(False)  # The answer itself says so, which makes any check a poll.

    @property
    def pace(self) -> float:
        return POLLING.after(self.same)


class DetectorState(Frozen):
    version: int = 0  # Of the rules. A turn keeps those that it opened with.
    count: int = 0  # The observations so far. An observation's "place" is the count at which it was made.
    recent: tuple[Observation, ...] = ()
    known: tuple[str, ...] = ()  # Digests of the results that the model has seen, alone and with their calls.
    tried: tuple[str, ...] = ()  # The signatures of the calls that have run.
    stale: tuple[Observation, ...] = ()  # The last news, and all that came after it.
    streaks: dict[ActionType, Streak] = Field(default_factory=dict)
    changes: int = 0  # Successful changes that were news.
    changed_at: int = 0  # The place of the last successful change.
    watching: dict[str, Watching] = Field(default_factory=dict)
    rereads: dict[str, int] = Field(default_factory=dict)  # Of parts of each file that was read whole.
    reusable: dict[str, CallPosition] = Field(default_factory=dict)
    refusals: tuple[int, ...] = ()  # The steps in which the gate refused a call, since the last news.
    reasons: tuple[str, ...] = ()  # The reasons that the model has given for trying again.
    asked: bool = False  # The gate has asked for a reason, and has had no new one.
    credit: bool = False  # A new reason has bought one attempt.
    # The rest is kept from version 2 on.
    waits: int = unwritten_if_empty(0)  # How often time has passed.
    idle_waits: int = unwritten_if_empty(0)  # The model's own pauses since it last learned anything.
    paused_in: int | None = unwritten_if_empty(None)  # The latest step that held a pause.
    renewed_at: int = unwritten_if_empty(0)  # The place of the last change that was news, or of the last wait.
    trail: tuple[recurring.Gain, ...] = unwritten_if_empty(())  # What each of the latest steps brought.
    errors: dict[str, recurring.ErrorRun] = unwritten_if_empty({})
    texts: tuple[excerpts.ReadText, ...] = unwritten_if_empty(())


def observe(
    memory: DetectorState, seen: Observation, slot: CallPosition, effect: Effect | None, rules: Thresholds
) -> DetectorState:
    """Gives the memory after one more result. `effect` is None if it is unknown, as for another agent's tools."""
    memory = memory.but(reusable=_reusable(memory, seen, slot, effect))
    if seen.attempt.action is ActionType.TASK_REFLECTION:
        return memory
    if is_a_pause(memory, seen.attempt, seen.outcome.failed):
        return _observe_pause(memory, seen, effect, rules)
    if _is_waiting(seen, effect) or (memory.version >= 2 and seen.outcome.not_ready):
        before = memory.watching.get(seen.attempt.signature)
        # Going back and forth between two states that are not ready is no progress either.
        goes_back = memory.version >= 2 and seen.outcome.not_ready and _has_given(memory, seen)
        unchanged = before is not None and (before.digest == seen.outcome.digest or goes_back)
        watching = Watching(digest=seen.outcome.digest, not_ready=memory.version >= 2 and seen.outcome.not_ready)
        if before and unchanged:
            watching = watching.but(same=before.same + 1, waited=before.waited + before.pace)
        memory = memory.but(watching=_bounded({**memory.watching, seen.attempt.signature: watching}))
        if unchanged and (not seen.outcome.failed or watching.same <= OUTAGE_RETRIES):
            return memory
    elif seen.attempt.signature in memory.watching:
        memory = memory.but(watching={k: v for k, v in memory.watching.items() if k != seen.attempt.signature})
    return _count(memory, seen, effect, rules)


def after_a_wait(memory: DetectorState) -> DetectorState:
    """Waiting changes the world. Any call may be made once more, except one that itself makes a change."""
    return memory.but(
        waits=memory.waits + 1,
        renewed_at=memory.count,
        reusable={},
        rereads={},
        texts=(),
        errors={},
        trail=(),
        stale=tuple(seen for seen in memory.stale if seen.attempt.does == "changes"),
        streaks={kind: streak for kind, streak in memory.streaks.items() if streak.last.attempt.does == "changes"},
    )


def is_a_pause(memory: DetectorState, call: Attempt, failed: bool) -> bool:
    """A pause that fails is a failure like any other, unless what failed is a check that came after the pause."""
    return memory.version >= 2 and call.pause is not None and (not failed or call.checks)


def has_waited_enough(memory: DetectorState, rules: Thresholds) -> bool:
    """The model's own pauses get as many tries as a poll that gives the same answer."""
    return sum(map(POLLING.after, range(memory.idle_waits))) > rules.poll_seconds


def _observe_pause(memory: DetectorState, seen: Observation, effect: Effect | None, rules: Thresholds) -> DetectorState:
    """A pause is news only if it also looked at something, and saw something new."""
    if seen.attempt.pause == "then_looks" and not _has_given(memory, seen):
        memory = _count(memory, seen, effect, rules)
    return after_a_wait(memory).but(idle_waits=memory.idle_waits + 1)


def _count(memory: DetectorState, seen: Observation, effect: Effect | None, rules: Thresholds) -> DetectorState:
    before = memory
    kept = seen.but(outcome=seen.outcome.but(sample=""))  # The state holds many observations, and needs few samples.
    memory = memory.but(count=memory.count + 1, recent=(*memory.recent, kept)[-max(rules.recent, rules.window) :])
    memory = _count_rereads(_count_news(memory, kept, effect), kept, effect)
    if memory.version >= 2:
        memory = _count_recurring(memory, before, seen, effect, rules)
    return _count_failures(memory, kept, effect, rules)


def _count_recurring(
    memory: DetectorState, before: DetectorState, seen: Observation, effect: Effect | None, rules: Thresholds
) -> DetectorState:
    """Updates what outlasts news. `before` is the memory as it was before this result."""
    call = seen.attempt
    outcome = seen.outcome
    changed = memory.changes > before.changes and not outcome.cause
    is_a_repeat = _has_given(before, seen)
    # A longer sleep before the same check makes a new call, but no news.
    is_new_by_its_call = _call_is_the_news(seen, effect) and not (call.pause and call.checks)
    is_new = not is_a_repeat and (outcome.digest + outcome.ids not in before.known or is_new_by_its_call)
    gain: recurring.Gain = "nothing" if is_a_repeat or outcome.cause else "little"
    if changed or (is_new and outcome.says == "much" and not (outcome.cause or outcome.hollow)):
        gain = "progress"
    errors = {key: run for key, run in memory.errors.items() if run.place > memory.count - rules.window}
    return memory.but(
        idle_waits=0 if is_new else memory.idle_waits,
        renewed_at=memory.count if changed else memory.renewed_at,
        trail=recurring.trail_after(memory.trail, gain, not before.recent or before.recent[-1].step != seen.step),
        errors=errors if call.action.bookkeeping else recurring.errors_after(errors, seen, memory.count, changed),
        texts=() if call.does == "changes" else excerpts.after_reading(memory.texts, call, outcome),
    )


def _has_given(memory: DetectorState, seen: Observation) -> bool:
    """Whether this call has given this result before."""
    names = (_name(seen.attempt), seen.attempt.signature)
    return any(f"{name}:{seen.outcome.digest}" in memory.known for name in names)


def since_renewal(memory: DetectorState) -> tuple[Observation, ...]:
    """The recent observations that came after the last change or wait."""
    return memory.recent[max(0, len(memory.recent) - (memory.count - memory.renewed_at)) :]


def waits(attempt: Attempt, effect: Effect | None) -> bool:
    return effect == "poll" or attempt.shell == "waits"


def is_same_call(memory: DetectorState, seen: Observation, call: Attempt, effect: Effect | None) -> bool:
    """A new comment does not make a new call. In a write that is no shell line, though, it may be the content."""
    if seen.attempt.signature == call.signature:
        return True
    only_comments = call.shell or effect in (None, "read")
    essences = {each.essence or each.signature for each in (seen.attempt, call)}
    return bool(memory.version and only_comments) and len(essences) == 1


def stale_count(memory: DetectorState) -> int:
    """The last news and the calls since. Those of one step count once, as the model had seen none of their results."""
    return len({seen.step for seen in memory.stale}) if memory.version else len(memory.stale)


def is_tried(memory: DetectorState, call: Attempt) -> bool:
    """Says whether the call has been made since the last change."""
    return _confirmation(memory, call) in memory.known if memory.version else call.signature in memory.tried


def _is_waiting(seen: Observation, effect: Effect | None) -> bool:
    if seen.outcome.failed:
        return seen.outcome.says == "outage"
    return waits(seen.attempt, effect) or (
        effect is None and bool(seen.attempt.shell) and seen.outcome.says == "under_way"
    )


def _reusable(
    memory: DetectorState, seen: Observation, slot: CallPosition, effect: Effect | None
) -> dict[str, CallPosition]:
    if not seen.attempt.valid:
        return memory.reusable
    if effect != "read":
        return {}
    if memory.version >= 2 and (seen.outcome.not_ready or seen.attempt.pause or seen.step == memory.paused_in):
        return {}  # Time is passing. A read beside a pause may have run before the pause ended.
    return memory.reusable if seen.outcome.failed else _bounded({seen.attempt.signature: slot, **memory.reusable})


def _count_news(memory: DetectorState, seen: Observation, effect: Effect | None) -> DetectorState:
    learn = _learn if memory.version else _learn_by_the_first_rules
    memory, news = learn(memory, seen, effect)
    if news:
        return memory.but(stale=(seen,), refusals=(), asked=False)
    return memory.but(stale=(*memory.stale, seen)[-REMEMBERED:])


def _learn(memory: DetectorState, seen: Observation, effect: Effect | None) -> tuple[DetectorState, bool]:
    """Noise is what differs between two results of one call. Between two calls, an id or a time is content."""
    call = seen.attempt
    outcome = seen.outcome
    name = _name(seen.attempt)
    own = f"{name}:{outcome.digest}"
    general = outcome.digest + outcome.ids
    if _call_is_the_news(seen, effect):
        own = own if call.shell or not _writes(call, effect) else f"{call.signature}:{outcome.digest}"
        news = own not in memory.known
    else:
        news = own not in memory.known and general not in memory.known
    # Going back to a much earlier version is a change too, the first time.
    lately = {_name(each.attempt) for each in memory.recent[-_SHORT_CYCLE - 1 : -1]}
    goes_back = not news and _writes(call, effect) and name not in lately and f"{name}~" not in memory.known
    changed = (news or goes_back) and _is_a_change(memory, seen, effect)
    # That a thing is still as it was is news too, once after each change.
    confirms = name in memory.tried and _confirmation(memory, call) not in memory.known
    memory = memory.but(changes=memory.changes + changed, tried=_with(memory.tried, name))
    learned = (own, general, _confirmation(memory, call), *([f"{name}~"] if goes_back else ()))
    known = (*(item for item in memory.known if item not in learned), *learned)[-3 * REMEMBERED :]
    return memory.but(known=known), news or confirms or (not outcome.failed and waits(call, effect))


def _learn_by_the_first_rules(
    memory: DetectorState, seen: Observation, effect: Effect | None
) -> tuple[DetectorState, bool]:
    signature = seen.attempt.signature
    succeeded = not seen.outcome.failed
    information = seen.outcome.digest + (signature if _call_is_the_news(seen, effect) else "")
    news = information not in memory.known or (succeeded and waits(seen.attempt, effect))
    known = _with(memory.known, information)
    if effect == "read" and succeeded:
        confirmation = f"{signature}@{memory.changes}"
        news = news or (signature in memory.tried and confirmation not in known)
        known = _with(known, confirmation)
    changed = news and succeeded and effect in ("write", "idempotent")
    return memory.but(known=known, tried=_with(memory.tried, signature), changes=memory.changes + changed), news


def _name(call: Attempt) -> str:
    return call.essence or call.signature


def _confirmation(memory: DetectorState, call: Attempt) -> str:
    waits = 0 if call.does == "changes" else memory.waits
    return f"{_name(call)}@{memory.changes + waits}"


def _writes(call: Attempt, effect: Effect | None) -> bool:
    if effect in ("read", "poll"):
        return False
    return call.does == "changes" or (effect is not None and not call.shell)


def _is_a_change(memory: DetectorState, seen: Observation, effect: Effect | None) -> bool:
    """A new command may do anything, unless it plainly only looks."""
    call = seen.attempt
    may_write = call.shell == "runs" and call.does is None and effect != "read" and _name(call) not in memory.tried
    return not seen.outcome.failed and (_writes(call, effect) or may_write)


def _call_is_the_news(seen: Observation, effect: Effect | None) -> bool:
    """An "ok" says nothing by itself. What counts is which call it answers."""
    if seen.outcome.failed:
        return False
    no_match = seen.outcome.says == "nothing_found" and seen.attempt.does == "searches"
    return _writes(seen.attempt, effect) or no_match or seen.outcome.says in ("little", "under_way")


def _count_rereads(memory: DetectorState, seen: Observation, effect: Effect | None) -> DetectorState:
    call = seen.attempt
    if seen.outcome.failed or not (call.file or memory.rereads):
        return memory
    if not call.file or effect not in (None, "read"):
        return memory if call.does in ("searches", "looks") or effect == "read" else memory.but(rereads={})
    if call.in_part and call.file in memory.rereads:
        return memory.but(rereads={**memory.rereads, call.file: memory.rereads[call.file] + 1})
    return (
        memory if call.in_part or seen.outcome.cut else memory.but(rereads=_bounded({call.file: 0, **memory.rereads}))
    )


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
    if streak and memory.version and streak.last.step == seen.step:  # The model had not seen the other failure.
        return memory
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
