"""Runs the detector over another agent's recorded messages."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from headway._inspect.transcripts import RecordedMessage, read
from headway._types.account import Repeats
from headway._types.observation import CallPosition
from headway._types.settings import Effect, Thresholds
from headway._types.text import preview
from headway._types.turn import StopCode
from headway.policies.detector import gate
from headway.policies.detector.driver import Detector
from headway.policies.detector.fingerprint import attempt_of, outcome_of
from headway.policies.detector.repeats import tally
from headway.policies.detector.repetition import Watch


@dataclass
class Finding:
    calls: int
    tools: dict[str, Repeats]
    warn_after: int | None = None
    stop_after: int | None = None
    code: StopCode | None = None
    reason: str | None = None


def scan(messages: Sequence[Any], rules: Thresholds, polls: Collection[str] = ()) -> Finding:
    recorded = read(messages)
    calls = [call for message in recorded for call in message.calls]
    finding = Finding(len(calls), tally((call.tool, call.arguments, True) for call in calls))
    for seen, code, reason in _objections(recorded, rules, polls):
        if finding.warn_after is None:
            finding.warn_after = max(0, seen - 1)
        if code:
            finding.stop_after, finding.code, finding.reason = max(0, seen - 1), code, reason
            break
    return finding


def _objections(
    recorded: list[RecordedMessage], rules: Thresholds, polls: Collection[str]
) -> Iterator[tuple[int, StopCode | None, str]]:
    """Each warning (with no code) and stop, with the number of calls seen before it."""
    detector, seen = Detector(rules), 0
    for step, message in enumerate(recorded):
        if message.role == "user":
            detector = Detector(rules)
            continue
        for text in message.texts:
            if passage := Watch(rules.repeated_chars).feed(text):
                yield seen, StopCode.DEGENERATE_OUTPUT, f"the message repeats {preview(passage, 80)!r}"
        for position, call in enumerate(message.calls):
            effect: Effect | None = "poll" if call.tool in polls else None
            attempt = attempt_of(call.tool, call.arguments)
            match detector.check(attempt, effect, step):
                case gate.Deny(why):
                    yield seen, StopCode.LOOP_DETECTED, why
                case gate.Question(why) | gate.Allow(why) if why:
                    yield seen, None, why
            seen += 1
            if call.result is not None:
                outcome = outcome_of(call.result, call.failed, attempt.does == "searches")
                detector.observe(attempt, outcome, effect, CallPosition(step=step, position=position))
