"""The gate answers before each call: allow, reuse, ask or deny. A model that ignores it is stopped."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from headway._types.observation import Attempt, CallPosition, Observation
from headway._types.settings import ActionType, Effect, Thresholds
from headway._types.turn import Stop, StopCode
from headway.policies.detector import patterns
from headway.policies.detector.progress import OUTAGE_RETRIES, DetectorState, is_same_call, is_tried, stale_count, waits

_HUNCH_AFTER = 3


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
    memory: DetectorState, call: Attempt, effect: Effect | None, rules: Thresholds, learned: Mapping[ActionType, str]
) -> GateVerdict:
    if call.action is ActionType.TASK_REFLECTION:
        return Allow()
    watching = memory.watching.get(call.signature)
    if (waits(call, effect) or (watching and effect is None and call.shell)) and not _failed_last_time(memory, call):
        if watching and watching.waited + watching.pace > rules.poll_seconds:
            return Deny(f"{call.preview} gave the same answer {watching.same + 1} times in a row")
        if watching or not _stale(memory, rules):
            return Allow(delay=watching.pace if watching and effect == "poll" else 0)

    if why := _repeating(memory, call, effect, rules) or _stuck(memory, call, rules):
        return Deny(why)
    if doubt := _stale(memory, rules) or _failing(memory, call, rules):
        if memory.credit:
            return Allow(on_credit=True)
        return Question(doubt) if len(memory.reasons) < rules.reasons and not memory.asked else Deny(doubt)
    if call.signature in memory.reusable:
        return Reuse(memory.reusable[call.signature])
    outage = watching and watching.same < OUTAGE_RETRIES + rules.same_runs
    return Allow(_warning(memory, call, effect, rules, learned), delay=watching.pace if watching and outage else 0)


def after(memory: DetectorState, verdict: GateVerdict, step: int) -> DetectorState:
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
    evidence = [f"step {seen.step}: {seen.attempt.preview} {_ending(seen)}" for seen in memory.recent[-8:]]
    evidence.append(f"{len(memory.refusals)} further calls were refused")
    evidence.append(f"the model had {'been' if shown else 'not been'} shown the earlier result")
    return Stop(code=StopCode.LOOP_DETECTED, reason=why, evidence=tuple(evidence))


def _repeating(memory: DetectorState, call: Attempt, effect: Effect | None, rules: Thresholds) -> str | None:
    runs = _same_runs(memory, call, effect)
    if len(runs) >= rules.same_runs:
        return _times(runs[-1], len(runs) + _outage_retries(memory, call))
    if stale_count(memory) > rules.repeated_calls and is_tried(memory, call):
        return f"{call.preview} would go round again: {_going_nowhere(memory)}"
    return None


def _stale(memory: DetectorState, rules: Thresholds) -> str | None:
    return _going_nowhere(memory) if stale_count(memory) > rules.stale_calls else None


def _stuck(memory: DetectorState, call: Attempt, rules: Thresholds) -> str | None:
    streak = memory.streaks.get(call.action)
    if not streak or streak.windows < rules.stuck_windows or streak.at[-1] <= memory.count - rules.window:
        return None
    if memory.changed_at > streak.at[-1] and streak.windows < 2 * rules.stuck_windows:
        return None  # Something was changed since, and deserves a try.
    return f"{_failed_running(memory, call)} (a stuck loop, confidence {patterns.loop_confidence(streak.windows):.2f})"


def _failing(memory: DetectorState, call: Attempt, rules: Thresholds) -> str | None:
    streak = memory.streaks.get(call.action)
    if not streak or memory.changed_at > streak.at[-1]:
        return None
    recent = sum(place > memory.count - rules.recent for place in streak.at)
    return _failed_running(memory, call) if recent >= rules.failures else None


def _warning(
    memory: DetectorState, call: Attempt, effect: Effect | None, rules: Thresholds, learned: Mapping[ActionType, str]
) -> str:
    if len(runs := _same_runs(memory, call, effect)) >= 2:
        return f"{_times(runs[-1], len(runs))} before this. Do something else."
    if call.action.bookkeeping:
        return ""
    alike = [seen for seen in memory.recent[-rules.recent :] if seen.attempt.action == call.action]
    if memory.version:
        if hunch := _hunch(memory, call):
            return hunch
        alike = list({(seen.step, seen.outcome.failed): seen for seen in alike}.values())
    failures = sum(seen.outcome.failed for seen in alike)
    if confidence := patterns.confidence(failures, len(alike)):
        return f"{failures} of the last {len(alike)} {call.action} calls failed (confidence {confidence:.1f})."
    return patterns.without_quotation(learned.get(call.action, "")) if failures or not alike else ""


def _hunch(memory: DetectorState, call: Attempt) -> str:
    """Good runs do these things too, so they never stop one."""
    if call.in_part and (parts := memory.rereads.get(call.file, 0)) >= _HUNCH_AFTER:
        return f"You have read this file whole, and {parts} parts of it since. Use what you have."
    own = {seen.step: seen for seen in memory.recent if seen.attempt.tool == call.tool}
    if len(last := [*own.values()][-_HUNCH_AFTER:]) == _HUNCH_AFTER and all(seen.outcome.hollow for seen in last):
        return f"The last {_HUNCH_AFTER} results of {call.tool} were empty. There may be no more to find."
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


def _times(seen: Observation, times: int) -> str:
    if seen.outcome.failed:
        return f"{seen.attempt.preview} failed {times} times with: {seen.outcome.error}"
    return f"{seen.attempt.preview} gave the same result {times} times"


def _going_nowhere(memory: DetectorState) -> str:
    last = next((seen for seen in reversed(memory.stale) if seen.outcome.failed), memory.stale[-1])
    return f"the last {len(memory.stale) - 1} calls brought nothing new; {last.attempt.preview} {_ending(last)}"


def _failed_running(memory: DetectorState, call: Attempt) -> str:
    streak = memory.streaks[call.action]
    last = f"{streak.last.attempt.preview} {_ending(streak.last)}"
    return f"{call.action} failed {len(streak.at)} times with no success; {last}"


def _ending(seen: Observation) -> str:
    return f"failed with: {seen.outcome.error}" if seen.outcome.failed else f"gave result {seen.outcome.digest[:6]}"
