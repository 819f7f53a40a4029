"""Anthropic's messages."""

from typing import Any

from headway._setup.providers import Endpoint
from headway._types.completion import Tokens
from headway._types.prompt import Exchange, Prompt, UserText
from headway._types.text import well_formed
from headway.activities.model.dialects.call_ids import CallIds, wire_name
from headway.activities.model.dialects.reading import GrowingCall, Reader, count
from headway.policies.context.sizing import DEFAULT_RESERVE

PATH = "/messages"
NEEDS_OUTPUT_LIMIT = True

_CACHE = {"cache_control": {"type": "ephemeral"}}


def headers(key: str) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def body(prompt: Prompt, endpoint: Endpoint) -> dict[str, Any]:
    ids = CallIds(endpoint.name, r"[A-Za-z0-9_-]{1,64}")
    messages: list[dict[str, Any]] = []

    def add(role: str, blocks: list[dict[str, Any]]) -> None:
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})

    for item in prompt.items:
        if isinstance(item, UserText):
            add("user", _text(item.text))
        elif item.reply.text.strip() or item.reply.calls:
            said, results = _exchange(item, endpoint, ids)
            add("assistant", said)
            add("user", results)
    # The newest mark writes the cache. The one before reads it, however many blocks a step added.
    for message in [message for message in messages if message["role"] == "user"][-2:]:
        message["content"][-1] |= _CACHE

    fields: dict[str, Any] = {"model": endpoint.model_name, "stream": True}
    fields["max_tokens"] = prompt.max_output_tokens or DEFAULT_RESERVE
    if system := _text(prompt.instructions):
        fields["system"] = [system[0] | _CACHE]
    if prompt.tools:
        fields["tools"] = [
            {"name": t.name, "description": t.description, "input_schema": t.parameters} for t in prompt.tools
        ]
    settings = dict(endpoint.model.settings)
    if not prompt.tools:
        settings.pop("tool_choice", None)
    if _began_elsewhere(prompt, endpoint):
        settings.pop("thinking", None)
    return {**fields, **settings, "messages": messages}


def _exchange(exchange: Exchange, endpoint: Endpoint, ids: CallIds) -> tuple[list[Any], list[Any]]:
    reply = exchange.reply
    thinking = reply.reasoning.get("blocks", []) if reply.model == endpoint.name else []
    said, results = [*thinking, *_text(reply.text)], []
    for call, shown in zip(reply.calls, exchange.results, strict=True):
        call_id = ids.of(reply, call)
        said.append({"type": "tool_use", "id": call_id, "name": wire_name(call), "input": call.written})
        results.append({"type": "tool_result", "tool_use_id": call_id, "content": shown.text, "is_error": shown.failed})
    return said, results


def _text(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _began_elsewhere(prompt: Prompt, endpoint: Endpoint) -> bool:
    """With thinking on, an unfinished run of tool calls must open with this model's own thinking."""
    first = None
    for item in reversed(prompt.items):
        if isinstance(item, Exchange) and item.reply.calls:
            first = item.reply
        elif isinstance(item, Exchange):
            break
    return first is not None and first.model != endpoint.name


class StreamReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[int, GrowingCall] = {}
        self._given_inputs: dict[int, Any] = {}
        self._thinking: dict[int, dict[str, list[str]]] = {}
        self._usage: dict[str, Any] = {}

    def _take(self, chunk: dict[str, Any]) -> None:
        index = chunk.get("index", 0)
        match chunk.get("type"):
            case "message_start":
                self._take_usage(chunk["message"].get("usage"))
            case "content_block_start":
                self._open(index, chunk["content_block"])
            case "content_block_delta":
                self._grow(index, chunk["delta"])
            case "content_block_stop":
                self._close(index)
            case "message_delta":
                self._take_usage(chunk.get("usage"))
                self._stop(chunk["delta"].get("stop_reason"))
            case "message_stop":
                self.done = True
            case "message":  # The server did not stream.
                for index, block in enumerate(chunk["content"]):
                    self._open(index, block)
                    self._close(index)
                self._take_usage(chunk.get("usage"))
                self._stop(chunk.get("stop_reason"))

    def _open(self, index: int, block: dict[str, Any]) -> None:
        if block["type"] == "tool_use":
            call = self._calls[index] = self._new_call()
            call.wire_id, call.name = str(block.get("id") or ""), str(block.get("name") or "")
            self._given_inputs[index] = block.get("input")
        elif block["type"] == "redacted_thinking":
            self._thinking[index] = {"type": [block["type"]], "data": [str(block["data"])]}
        elif block["type"] == "thinking":
            self._thinking[index] = {"type": [block["type"]], "thinking": [], "signature": []}
        self._grow(index, block)

    def _grow(self, index: int, delta: dict[str, Any]) -> None:
        self._say("text", delta.get("text"))
        self._say("reasoning", delta.get("thinking"))
        for name, parts in self._thinking.get(index, {}).items():
            if name in ("thinking", "signature"):
                parts.append(str(delta.get(name) or ""))
        if index in self._calls:
            self._extend(self._calls[index], delta.get("partial_json"))

    def _close(self, index: int) -> None:
        if index in self._calls and not self._calls[index].parts:
            self._extend(self._calls[index], self._given_inputs[index])

    def _stop(self, reason: object) -> None:
        self.finish_reason = str(reason) if reason else self.finish_reason

    def _take_usage(self, usage: dict[str, Any] | None) -> None:
        # These are running totals, and a later one may leave out the input.
        self._usage |= {name: value for name, value in (usage or {}).items() if value is not None}
        fresh, read, written = (
            count(self._usage, f"{kind}input_tokens") for kind in ("", "cache_read_", "cache_creation_")
        )
        given = None if fresh is None else fresh + (read or 0) + (written or 0)
        self.tokens = Tokens(given, count(self._usage, "output_tokens"), read or 0, written)

    def _reasoning(self) -> dict[str, Any]:
        blocks = [{name: well_formed("".join(parts)) for name, parts in b.items()} for b in self._thinking.values()]
        signed = [block for block in blocks if block.get("signature") or block.get("data")]
        return {"blocks": signed} if signed else {}
