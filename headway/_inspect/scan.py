"""Runs the detector over another agent's recorded messages."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from headway._types.account import Repeats
from headway._types.errors import unknown
from headway._types.observation import Observation
from headway._types.operations import CallPosition
from headway._types.settings import Effect, Thresholds
from headway._types.text import preview
from headway._types.turn import StopCode
from headway.policies.detector import gate, progress
from headway.policies.detector.fingerprint import attempt_of, outcome_of
from headway.policies.detector.repeats import tally
from headway.policies.detector.repetition import Watch

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


@dataclass
class RecordedCall:
    tool: str
    arguments: dict[str, Any]
    result: str | None = None
    failed: bool = False


@dataclass
class RecordedMessage:
    role: str
    texts: list[str] = field(default_factory=list)
    calls: list[RecordedCall] = field(default_factory=list)


@dataclass
class Finding:
    calls: int
    tools: dict[str, Repeats]
    warn_after: int | None = None
    stop_after: int | None = None
    code: StopCode | None = None
    reason: str | None = None


def scan(messages: Sequence[Any], rules: Thresholds, polls: Collection[str] = ()) -> Finding:
    recorded = _read(messages)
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
    memory, seen = progress.DetectorState(), 0
    for step, message in enumerate(recorded):
        if message.role == "user":
            memory = progress.DetectorState()
            continue
        for text in message.texts:
            if passage := Watch(rules.repeated_chars).feed(text):
                yield seen, StopCode.DEGENERATE_OUTPUT, f"the message repeats {preview(passage, 80)!r}"
        for position, call in enumerate(message.calls):
            effect: Effect | None = "poll" if call.tool in polls else None
            attempt = attempt_of(call.tool, call.arguments)
            verdict = gate.judge(memory, attempt, effect, rules, {})
            memory = gate.after(memory, verdict, step)
            match verdict:
                case gate.Deny(why):
                    yield seen, StopCode.LOOP_DETECTED, why
                case gate.Question(why) | gate.Allow(why) if why:
                    yield seen, None, why
            seen += 1
            if call.result is not None:
                observation = Observation(step=step, attempt=attempt, outcome=outcome_of(call.result, call.failed))
                memory = progress.observe(
                    memory, observation, CallPosition(step=step, position=position), effect, rules
                )


def _read(messages: Sequence[Any]) -> list[RecordedMessage]:
    """Reads OpenAI and Anthropic messages alike. A result goes to the oldest open call with its id."""
    recorded: list[RecordedMessage] = []
    open_calls: dict[str, list[RecordedCall]] = {}

    def answer(call_id: Any, result: Mapping[str, Any]) -> None:
        if waiting := open_calls.get(str(call_id or "")):
            call = waiting.pop(0)
            call.result, call.failed = _text(result.get("content")), result.get("is_error") is True

    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise ValueError(f"message {number} is not an object with a role")
        role, content = message["role"].lower(), message.get("content")
        if role not in _ROLES:
            raise ValueError(f"message {number} has an {unknown('role', role, _ROLES)}")
        blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for result in results:
            answer(result.get("tool_use_id"), result)
        if role == "tool":
            answer(message.get("tool_call_id"), message)
        elif role == "user" and not results:
            recorded.append(RecordedMessage(role))
        elif role == "assistant":
            thoughts = [message.get("reasoning_content"), message.get("reasoning")]
            thoughts += [block.get("thinking") for block in blocks]
            reply = RecordedMessage(role, [_text(content), *(text for text in thoughts if isinstance(text, str))])
            fresh: dict[str, list[RecordedCall]] = {}
            for call_id, call in _calls(message, blocks, number):
                reply.calls.append(call)
                fresh.setdefault(call_id, []).append(call)
            open_calls.update(fresh)
            recorded.append(reply)
    return recorded


def _calls(message: Mapping[str, Any], blocks: list[Any], number: int) -> Iterator[tuple[str, RecordedCall]]:
    listed = message.get("tool_calls") or []
    if not isinstance(listed, list) or not all(
        isinstance(c, dict) and isinstance(c.get("function"), dict) for c in listed
    ):
        raise ValueError(f"message {number} has tool_calls that are not a list of function calls")
    asked = [(call.get("id"), call["function"].get("name"), call["function"].get("arguments")) for call in listed]
    asked += [(b.get("id"), b.get("name"), b.get("input")) for b in blocks if b.get("type") == "tool_use"]
    for call_id, name, arguments in asked:
        yield str(call_id or ""), RecordedCall(str(name), _arguments(arguments))


def _arguments(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        try:
            value = json.loads(value or "{}")
        except ValueError:
            return {"unparsed": value}
    return value if isinstance(value, dict) else {"unparsed": value}


def _text(content: Any) -> str:
    if isinstance(content, list) and all(isinstance(block, dict) and "type" in block for block in content):
        spoken = (block for block in content if block["type"] not in ("tool_use", "thinking"))
        return "\n".join(_text(block.get("text", block)) for block in spoken)
    return content if isinstance(content, str) else "" if content is None else json.dumps(content, sort_keys=True)
