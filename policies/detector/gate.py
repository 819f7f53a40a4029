"""The gate answers before each call: allow, reuse, ask or deny. A model that ignores it is stopped."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

from headway._types.observation import Attempt, CallPosition, Observation
from headway._types.settings import ActionType, Effect, Thresholds
from headway._types.turn import Stop, StopCode
from headway.policies.detector import excerpts, patterns, recurring
from headway.policies.detector.progress import (
    OUTAGE_RETRIES,
    DetectorState,
    Streak,
    has_waited_enough,
    is_a_pause,
    is_same_call,
    is_tried,
    since_renewal,
    stale_count,
    waits,
)

_SOFT_WARNING_AFTER = 3


@dataclass(frozen=True)
class Allow:
    kind: ClassVar[str] = "allow"
    warning: str = ""
    delay: float = 0
    on_credit: bool = False


@dataclass(frozen=True)
class Reuse:
    kind: ClassVar[str] = "reuse"
    slot: CallPosition


@dataclass(frozen=True)
class Question:
    kind: ClassVar[str] = "ask"
    why: str


@dataclass(frozen=True)
class Deny:
    kind: ClassVar[str] = "deny"
    why: str


GateVerdict = Allow | Reuse | Question | Deny


def judge(
    memory: DetectorState, call: Attempt, effect: Effect | None, rules: Thresholds, learned: Mapping[str, str]
) -> GateVerdict:
    """Decides what becomes of a call. The order of the checks matters: pauses, polls, denials, doubts, then reuse."""
    if call.action is ActionType.TASK_REFLECTION:
        return Allow()
    if is_a_pause(memory, call, _failed_last_time(memory, call)):
        if has_waited_enough(memory, rules):
            return Deny(f"{call.preview} would wait again, and nothing has changed in {memory.idle_waits} waits")
        return Allow()
    watching = memory.watching.get(call.signature)
    is_a_poll = waits(call, effect) or (watching and (watching.not_ready or (effect is None and call.shell)))
    if is_a_poll and not _failed_last_time(memory, call):
        if watching and watching.waited + watching.pace > rules.poll_seconds:
            return Deny(f"{call.preview} gave the same answer {watching.same + 1} times in a row")
        if watching or not _stale(memory, rules):
            return Allow(delay=watching.pace if watching and effect == "poll" else 0)

    if why := _repeating(memory, call, effect, rules) or _stuck(memory, call, rules):
        return Deny(why)
    if memory.version >= 2 and (why := _hidden_loop(memory, call, effect, rules)):
        return Deny(why)
    # Before version 2 the memory holds no errors, so `_same_error_again` finds nothing.
    doubt = (
        _stale(memory, rules)
        or _failing(memory, call, rules)
        or _same_error_again(memory, call, max(rules.failures - 1, 1))
    )
    if doubt:
        if memory.credit:
            return Allow(on_credit=True)
        return Question(doubt) if len(memory.reasons) < rules.reasons and not memory.asked else Deny(doubt)
    if call.signature in memory.reusable:
        return Reuse(memory.reusable[call.signature])
    outage = watching and watching.same < OUTAGE_RETRIES + rules.same_runs
    return Allow(_warning(memory, call, effect, rules, learned), delay=watching.pace if watching and outage else 0)


def after(memory: DetectorState, verdict: GateVerdict, step: int) -> DetectorState:
    """Gives the memory with a verdict noted: a refusal is counted, and an attempt on credit uses the credit up."""
    match verdict:
        case Question() | Deny():
            return memory.but(
                refusals=(*memory.refusals, step)[-200:], asked=memory.asked or isinstance(verdict, Question)
            )
        case Allow(on_credit=True):
            return memory.but(credit=False)
    return memory


def hear_reason(memory: DetectorState, reason: str, rules: Thresholds) -> DetectorState:
    """A reason buys one attempt if it was asked for and is new."""
    if not (memory.asked and reason) or reason in memory.reasons or len(memory.reasons) >= rules.reasons:
        return memory
    return memory.but(reasons=(*memory.reasons, reason), asked=False, credit=True, refusals=memory.refusals[:-1])


def give_up(memory: DetectorState, why: str, sees_from: int, rules: Thresholds) -> Stop | None:
    """Stop after enough refusals, provided that the model has had the chance to read one."""
    if len(memory.refusals) < rules.refusals or (rules.refusals > 1 and len(set(memory.refusals)) < 2):
        return None
    earlier = memory.recent[-1] if memory.recent else None
    shown = earlier is not None and sees_from <= earlier.step < memory.refusals[-1]
    evidence = [f"step {seen.step}: {seen.attempt.preview} {_describe_outcome(seen)}" for seen in memory.recent[-8:]]
    evidence.append(f"{len(memory.refusals)} further calls were refused")
    evidence.append(f"the model had {'been' if shown else 'not been'} shown the earlier result")
    return Stop(code=StopCode.LOOP_DETECTED, reason=why, evidence=tuple(evidence))


def _repeating(memory: DetectorState, call: Attempt, effect: Effect | None, rules: Thresholds) -> str | None:
    runs = _same_runs(memory, call, effect)
    if len(runs) >= rules.same_runs:
        return _describe_repeats(runs[-1], len(runs) + _outage_retries(memory, call))
    if stale_count(memory) > rules.repeated_calls and is_tried(memory, call):
        if memory.version >= 2 and _may_be_fixed(memory, call, effect):
            return None
        return f"{call.preview} would go round again: {_describe_stale_calls(memory)}"
    return None


def _may_be_fixed(memory: DetectorState, call: Attempt, effect: Effect | None) -> bool:
    """Whether the call's error depends on what other calls do, and one that may act has succeeded since it last failed.

    The rule on stale calls still applies, so a model that keeps failing this way is stopped a little later.
    """
    places = [n for n, seen in enumerate(memory.recent) if is_same_call(memory, seen, call, effect)]
    outcomes = [memory.recent[n].outcome for n in places]
    if len({outcome.cause for outcome in outcomes if outcome.failed}) < 2 or not outcomes[-1].failed:
        return False
    since = memory.recent[places[-1] + 1 :]
    return any(not (seen.outcome.cause or seen.attempt.checks) for seen in since)


def _stale(memory: DetectorState, rules: Thresholds) -> str | None:
    return _describe_stale_calls(memory) if stale_count(memory) > rules.stale_calls else None


def _streak_of(memory: DetectorState, call: Attempt) -> Streak | None:
    """Gives the failures of the call's action type, unless they are all another tool's."""
    subject = _subject(memory, call)
    has_failed = any(seen.outcome.failed and _subject(memory, seen.attempt) == subject for seen in memory.recent)
    return memory.streaks.get(call.action) if has_failed or subject == call.action else None


def _stuck(memory: DetectorState, call: Attempt, rules: Thresholds) -> str | None:
    streak = _streak_of(memory, call)
    if not streak or streak.windows < rules.stuck_windows or streak.at[-1] <= memory.count - rules.window:
        return None
    if memory.changed_at > streak.at[-1] and streak.windows < 2 * rules.stuck_windows:
        return None  # Something was changed since, and deserves a try.
    return f"{_describe_streak(memory, call)} (a stuck loop, confidence {patterns.loop_confidence(streak.windows):.2f})"


def _failing(memory: DetectorState, call: Attempt, rules: Thresholds) -> str | None:
    streak = _streak_of(memory, call)
    if not streak or memory.changed_at > streak.at[-1]:
        return None
    recent = sum(place > memory.count - rules.recent for place in streak.at)
    return _describe_streak(memory, call) if recent >= rules.failures else None


def _warning(
    memory: DetectorState, call: Attempt, effect: Effect | None, rules: Thresholds, learned: Mapping[str, str]
) -> str:
    if len(runs := _same_runs(memory, call, effect)) >= (max(2, rules.same_runs - 1) if memory.version >= 2 else 2):
        return f"{_describe_repeats(runs[-1], len(runs))} before this. Do something else."
    if call.action.bookkeeping:
        return ""
    subject = _subject(memory, call)
    alike = [seen for seen in memory.recent[-rules.recent :] if _subject(memory, seen.attempt) == subject]
    if memory.version:
        if warning := _soft_warning(memory, call):
            return warning
        alike = list({(seen.step, seen.outcome.failed): seen for seen in alike}.values())
    failures = sum(seen.outcome.failed for seen in alike)
    if confidence := patterns.confidence(failures, len(alike)):
        name = call.action if subject == call.action else call.tool
        return f"{failures} of the last {len(alike)} {name} calls failed (confidence {confidence:.1f})."
    tries = max(rules.same_runs - 1, 1) if _is_missing(memory, call) else _SOFT_WARNING_AFTER
    if why := _same_error_again(memory, call, tries, 1) or _wandering(memory, call, effect, rules):
        return f"{why}. Do something else."
    return patterns.without_quotation(learned.get(subject, "")) if failures or not alike else ""


def _subject(memory: DetectorState, call: Attempt) -> str:
    return patterns.subject(call.action, call.tool) if memory.version >= 2 else call.action


def _hidden_loop(memory: DetectorState, call: Attempt, effect: Effect | None, rules: Thresholds) -> str | None:
    """Says so if the call belongs to a loop that has some news between its repeats."""
    tries = _tries_at_one_error(memory, call, effect, rules)
    return (
        _same_error_again(memory, call, tries)
        or _circling(memory, call, effect, rules)
        or _rewriting(memory, call, rules)
    )


def _tries_at_one_error(memory: DetectorState, call: Attempt, effect: Effect | None, rules: Thresholds) -> int:
    """Gives how often the call's tool may end in one error before this call is denied."""
    if _is_missing(memory, call):
        return min(rules.same_runs, rules.failures)  # No arguments can help, so every try is the same call.
    if any(is_same_call(memory, seen, call, effect) for seen in memory.recent):
        return rules.failures
    # A new call may be the one that fixes the error, so the model may go on giving reasons for longer.
    return rules.failures + max(rules.reasons - 1, 0)


def _is_missing(memory: DetectorState, call: Attempt) -> bool:
    """Whether the last call of this tool was told that the tool does not exist."""
    run = memory.errors.get(recurring.key_of(call))
    return run is not None and run.no_such_tool


def _rewriting(memory: DetectorState, call: Attempt, rules: Thresholds) -> str | None:
    """Says so if the model keeps writing one text to one file, whatever it does between.

    Restoring a file before each experiment is healthy, but that never writes it twice with nothing between.
    """
    if not call.writes_file:
        return None
    recent = memory.recent[-rules.recent :]
    same = [seen for seen in recent if seen.attempt.signature == call.signature and not seen.outcome.cause]
    steps = {seen.step for seen in same if seen.outcome.digest == same[-1].outcome.digest}
    is_needless = any(
        first in same and second in same and first.step != second.step for first, second in pairwise(recent)
    )
    if len(steps) < rules.same_runs or not is_needless:
        return None
    return f"{call.preview} has written the same text {len(steps)} times"


def _same_error_again(memory: DetectorState, call: Attempt, tries: int, more_after_changes: int = 3) -> str | None:
    """Says so if this call's tool has ended in one error `tries` times, whatever other tools have brought between.

    A model that changes something between its tries gets `more_after_changes` more of them.
    """
    run = memory.errors.get(recurring.key_of(call))
    if run is None:
        return None
    if run.same_since_change >= tries or run.same >= tries + more_after_changes:
        return f"the last {run.same} calls of {call.tool} ended in the same error: {run.error}"
    return None


def _circling(memory: DetectorState, call: Attempt, effect: Effect | None, rules: Thresholds) -> str | None:
    """Says so if the model keeps coming back to this call, and gets almost nowhere between."""
    same = _same_since_renewal(memory, call, effect)
    if not same or len(same) < rules.same_runs - 1 or memory.trail.count("progress") > 1:
        return None
    # Going back to a list to open its next item repeats two calls in three, and is healthy. Failing again never is.
    fails_again = same[-1].outcome.cause and not _may_be_fixed(memory, call, effect)
    allowed = rules.stale_calls if fails_again else rules.stale_calls + 3
    return _describe_wasted_steps(memory, same) if memory.trail.count("nothing") > allowed else None


def _wandering(memory: DetectorState, call: Attempt, effect: Effect | None, rules: Thresholds) -> str | None:
    """A weaker form of `_circling`. Some good runs show it too, so it only warns."""
    same = _same_since_renewal(memory, call, effect)
    wanders = memory.trail.count("nothing") > rules.stale_calls + 1 and memory.trail.count("progress") <= 2
    return _describe_wasted_steps(memory, same) if wanders and len(same) >= rules.same_runs else None


def _same_since_renewal(memory: DetectorState, call: Attempt, effect: Effect | None) -> list[Observation]:
    runs = [seen for seen in since_renewal(memory) if is_same_call(memory, seen, call, effect)]
    return [*{seen.step: seen for seen in runs if seen.outcome.digest == runs[-1].outcome.digest}.values()]


def _describe_wasted_steps(memory: DetectorState, same: list[Observation]) -> str:
    steps = f"{memory.trail.count('nothing')} of the last {len(memory.trail)} steps"
    return f"{steps} only failed or repeated themselves; {_describe_repeats(same[-1], len(same))}"


def _soft_warning(memory: DetectorState, call: Attempt) -> str:
    """Warns of rereading and of empty results. Good runs do these things too, so they never lead to a stop."""
    if call.in_part and (parts := memory.rereads.get(call.file, 0)) >= _SOFT_WARNING_AFTER:
        return f"You have read this file whole, and {parts} parts of it since. Use what you have."
    if (parts := excerpts.parts_read_again(memory.texts, call)) >= _SOFT_WARNING_AFTER:
        return (
            f"The last {parts} results of {call.tool} were parts of a text that you have read whole. Use what you have."
        )
    own = {seen.step: seen for seen in memory.recent if seen.attempt.tool == call.tool}
    if len(last := [*own.values()][-_SOFT_WARNING_AFTER:]) == _SOFT_WARNING_AFTER and all(
        seen.outcome.hollow for seen in last
    ):
        return f"The last {_SOFT_WARNING_AFTER} results of {call.tool} were empty. There may be no more to find."
    return ""


def _same_runs(memory: DetectorState, call: Attempt, effect: Effect | None) -> list[Observation]:
    runs = [seen for seen in memory.stale if is_same_call(memory, seen, call, effect)]
    return [seen for seen in runs if seen.outcome.digest == runs[-1].outcome.digest]


def _failed_last_time(memory: DetectorState, call: Attempt) -> bool:
    runs = (seen for seen in reversed(memory.recent) if seen.attempt.signature == call.signature)
    return next((seen.outcome.failed for seen in runs), False)


def _outage_retries(memory: DetectorState, call: Attempt) -> int:
    watching = memory.watching.get(call.signature)
    return min(watching.same, OUTAGE_RETRIES) if watching else 0


def _describe_repeats(seen: Observation, times: int) -> str:
    if seen.outcome.failed:
        return f"{seen.attempt.preview} failed {times} times with: {seen.outcome.error}"
    return f"{seen.attempt.preview} gave the same result {times} times"


def _describe_stale_calls(memory: DetectorState) -> str:
    last = next((seen for seen in reversed(memory.stale) if seen.outcome.failed), memory.stale[-1])
    return (
        f"the last {len(memory.stale) - 1} calls brought nothing new; {last.attempt.preview} {_describe_outcome(last)}"
    )


def _describe_streak(memory: DetectorState, call: Attempt) -> str:
    streak = memory.streaks[call.action]
    last = f"{streak.last.attempt.preview} {_describe_outcome(streak.last)}"
    return f"{call.action} failed {len(streak.at)} times with no success; {last}"


def _describe_outcome(seen: Observation) -> str:
    return f"failed with: {seen.outcome.error}" if seen.outcome.failed else f"gave result {seen.outcome.digest[:6]}"
