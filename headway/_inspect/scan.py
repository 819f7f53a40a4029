"""Runs the detector over another agent's recorded messages."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from headway._inspect.transcripts import RecordedCall, RecordedMessage, read
from headway._types.account import Repeats
from headway._types.observation import CallPosition
from headway._types.settings import Effect, Thresholds
from headway._types.text import preview
from headway._types.turn import StopCode
from headway.policies.context.sizing import CHARS_PER_TOKEN
from headway.policies.detector import gate
from headway.policies.detector.driver import Detector
from headway.policies.detector.fingerprint import attempt_of, outcome_of
from headway.policies.detector.progress import is_tried
from headway.policies.detector.repeats import tally
from headway.policies.detector.repetition import Watch


@dataclass
class Finding:
    """What the detector makes of one recorded run. `warn_after` and `stop_after` are positions among its calls."""

    calls: int
    tools: dict[str, Repeats]
    warn_after: int | None = None
    stop_after: int | None = None
    code: StopCode | None = None
    reason: str | None = None
    tokens: int = 0
    repeat_tokens: int = 0  # Of the steps that made a call again, and learned nothing by it.
    estimated: bool = False
    unseen: str = ""  # What the recording lacks, if that leaves the detector unable to call the run clean.


def scan(messages: Sequence[Any], rules: Thresholds, polls: Collection[str] = ()) -> Finding:
    recorded = read(messages)
    calls = [call for message in recorded for call in message.calls]
    finding = Finding(len(calls), tally((call.tool, call.arguments, True) for call in calls))
    finding.estimated = not any(message.tokens for message in recorded)
    finding.unseen = _what_is_missing(recorded)
    reading = _Reading(finding, rules, polls)
    for step, message in enumerate(recorded):
        reading.take(message, step)
    return finding


def _what_is_missing(recorded: list[RecordedMessage]) -> str:
    steps = [message.calls for message in recorded if message.calls]
    if not steps:
        return "saw no tool calls"
    calls = [call for step in steps for call in step]
    if all(call.result is None for call in calls):
        return f"saw no results of its {len(calls)} tool call(s)"
    # A run may end before its last step is answered, and a person may refuse a call or two.
    missing = sum(call.result is None for step in steps[:-1] for call in step)
    return f"saw no results for {missing} of its {len(calls)} tool calls" if missing * 3 > len(calls) else ""


class _Reading:
    def __init__(self, finding: Finding, rules: Thresholds, polls: Collection[str]) -> None:
        self._finding = finding
        self._rules = rules
        self._polls = polls
        self._detector = Detector(rules)
        self._calls_seen = 0
        self._chars_seen = 0

    def take(self, message: RecordedMessage, step: int) -> None:
        finding = self._finding
        self._chars_seen += sum(map(len, message.texts)) + sum(len(str(call.arguments)) for call in message.calls)
        if message.role == "user":
            self._detector = Detector(self._rules)
            return
        for text in message.texts:
            if passage := Watch(self._rules.repeated_chars).feed(text):
                self._note_objection(StopCode.DEGENERATE_OUTPUT, f"the message repeats {preview(passage, 80)!r}")
        tokens = self._chars_seen // CHARS_PER_TOKEN if finding.estimated else message.tokens or 0
        repeats = sum(self._repeats(call, CallPosition(step=step, position=n)) for n, call in enumerate(message.calls))
        finding.tokens += tokens
        if repeats:
            finding.repeat_tokens += tokens * repeats // len(message.calls)

    def _repeats(self, call: RecordedCall, position: CallPosition) -> bool:
        """Passes a call through the detector, and says whether it was a repeat that brought nothing new."""
        effect: Effect | None = "poll" if call.tool in self._polls else None
        attempt = attempt_of(call.tool, call.arguments)
        before = self._detector.state
        match self._detector.check(attempt, effect, position.step):
            case gate.Deny(why):
                self._note_objection(StopCode.LOOP_DETECTED, why)
            case gate.Question(why) | gate.Allow(why) if why:
                self._note_objection(None, why)
        self._calls_seen += 1
        if call.result is None:
            return False
        self._chars_seen += len(call.result)
        outcome = outcome_of(call.result, call.failed, attempt.does == "searches")
        self._detector.observe(attempt, outcome, effect, position)
        after = self._detector.state
        return is_tried(before, attempt) and after.count > before.count and len(after.stale) > 1

    def _note_objection(self, code: StopCode | None, reason: str) -> None:
        finding = self._finding
        last = max(0, self._calls_seen - 1)
        if finding.warn_after is None:
            finding.warn_after = last
        if code and not finding.code:
            finding.stop_after = last
            finding.code = code
            finding.reason = reason
