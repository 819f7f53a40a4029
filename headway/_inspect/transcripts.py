"""Reads other agents' recorded messages."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from headway._types.errors import unknown
from headway.policies.detector.fingerprint import arguments_in

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_TOKEN_COUNTS = (
    *("input_tokens", "output_tokens", "prompt_tokens", "completion_tokens"),
    *("cache_read_input_tokens", "cache_creation_input_tokens"),
)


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
    tokens: int | None = None  # Of the request and the reply, if they were recorded.


def read(messages: Sequence[Any]) -> list[RecordedMessage]:
    """Reads OpenAI and Anthropic messages alike. A result goes to the oldest open call with its id."""
    recorded: list[RecordedMessage] = []
    open_calls: dict[str, list[RecordedCall]] = {}

    def answer(call_id: Any, result: Mapping[str, Any]) -> None:
        if waiting := open_calls.get(str(call_id or "")):
            call = waiting.pop(0)
            call.result = _text(result.get("content"))
            call.failed = result.get("is_error") is True

    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise ValueError(f"message {number} is not an object with a role")
        role = message["role"].lower()
        content = message.get("content")
        if role not in _ROLES:
            raise ValueError(f"message {number} has an {unknown('role', role, _ROLES)}")
        blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for result in results:
            answer(result.get("tool_use_id"), result)
        if role == "tool":
            answer(message.get("tool_call_id"), message)
        elif role == "user" and not results:
            recorded.append(RecordedMessage(role, [_text(content)]))
        elif role == "assistant":
            thoughts = [message.get("reasoning_content"), message.get("reasoning")]
            thoughts += [block.get("thinking") for block in blocks]
            reply = RecordedMessage(role, [_text(content), *(text for text in thoughts if isinstance(text, str))])
            reply.tokens = tokens_in(message.get("usage"))
            fresh: dict[str, list[RecordedCall]] = {}
            for call_id, call in _calls(message, blocks, number):
                reply.calls.append(call)
                fresh.setdefault(call_id, []).append(call)
            open_calls.update(fresh)
            recorded.append(reply)
    return recorded


def tokens_in(usage: Any) -> int | None:
    """Sums a reply's token counts. Only Anthropic's input leaves out cached tokens, so only its own are added."""
    counts = [usage.get(name) for name in _TOKEN_COUNTS] if isinstance(usage, dict) else []
    return sum(count for count in counts if isinstance(count, int)) or None


def _calls(message: Mapping[str, Any], blocks: list[Any], number: int) -> Iterator[tuple[str, RecordedCall]]:
    listed = message.get("tool_calls") or []
    if not isinstance(listed, list) or not all(
        isinstance(c, dict) and isinstance(c.get("function"), dict) for c in listed
    ):
        raise ValueError(f"message {number} has tool_calls that are not a list of function calls")
    asked = [(call.get("id"), call["function"].get("name"), call["function"].get("arguments")) for call in listed]
    asked += [(b.get("id"), b.get("name"), b.get("input")) for b in blocks if b.get("type") == "tool_use"]
    for call_id, name, arguments in asked:
        yield str(call_id or ""), RecordedCall(str(name), arguments_in(arguments))


def _text(content: Any) -> str:
    if isinstance(content, list) and all(isinstance(block, dict) and "type" in block for block in content):
        spoken = (block for block in content if block["type"] not in ("tool_use", "thinking"))
        return "\n".join(_text(block.get("text", block)) for block in spoken)
    if content is None:
        return ""
    return content if isinstance(content, str) else json.dumps(content, sort_keys=True)
