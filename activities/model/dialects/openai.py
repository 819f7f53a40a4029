"""OpenAI's chat completions, as its many imitators speak them."""

import json
from typing import Any

from pydantic_core import to_json

from headway._setup.providers import Endpoint
from headway._types.completion import Tokens
from headway._types.prompt import Exchange, Prompt, UserText
from headway.activities.model.dialects.call_ids import CallIds, wire_name
from headway.activities.model.dialects.reading import GrowingCall, Reader, StreamError, count

PATH = "/chat/completions"
NEEDS_OUTPUT_LIMIT = False

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_FOREIGN_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_MAX_DETAILS = 100_000


def headers(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def body(prompt: Prompt, endpoint: Endpoint) -> dict[str, Any]:
    ids = CallIds(endpoint.name, r"\S{1,64}")
    messages: list[dict[str, Any]] = [{"role": "system", "content": prompt.instructions}] if prompt.instructions else []
    for item in prompt.items:
        if isinstance(item, UserText):
            if messages and messages[-1]["role"] == "tool":  # Mistral rejects a user message in that place.
                messages.append({"role": "assistant", "content": "(paused)", **_reasoning({}, endpoint)})
            messages.append({"role": "user", "content": item.text})
        elif item.reply.text or item.reply.calls:
            messages += _exchange(item, endpoint, ids)

    fields: dict[str, Any] = {"model": endpoint.model_name, "stream": True}
    if endpoint.provider.stream_usage:
        fields["stream_options"] = {"include_usage": True}
    if prompt.max_output_tokens:
        fields[endpoint.provider.output_limit_field] = prompt.max_output_tokens
    if prompt.tools:
        fields["tools"] = [{"type": "function", "function": dict(tool)} for tool in prompt.tools]
    settings = endpoint.model.settings
    if not prompt.tools:
        settings = {name: value for name, value in settings.items() if "tool" not in name}
    return {**fields, **settings, "messages": messages}


def _exchange(exchange: Exchange, endpoint: Endpoint, ids: CallIds) -> list[dict[str, Any]]:
    reply = exchange.reply
    own = reply.model == endpoint.name
    said: dict[str, Any] = {"role": "assistant", "content": reply.text or None}
    said |= _reasoning(reply.reasoning if own and reply.calls else {}, endpoint)
    messages = [said]
    for call, shown in zip(reply.calls, exchange.results, strict=True):
        function = {"name": wire_name(call), "arguments": to_json(call.written).decode()}
        asked = {"id": ids.of(reply, call), "type": "function", "function": function}
        extra = call.extra if own else _FOREIGN_SIGNATURE if endpoint.model_name.startswith("gemini") else None
        said.setdefault("tool_calls", []).append(asked | ({"extra_content": extra} if extra else {}))
        messages.append({"role": "tool", "tool_call_id": asked["id"], "content": shown.text})
    return messages


def _reasoning(fields: dict[str, Any], endpoint: Endpoint) -> dict[str, Any]:
    match endpoint.provider.reasoning:
        case "never":
            return {}
        case "always":
            return {"reasoning_content": "", **fields}
    return fields


class StreamReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._by_index: dict[object, GrowingCall] = {}
        self._reasoning_field = ""
        self._details: list[Any] = []

    def _take(self, chunk: dict[str, Any]) -> None:
        groq = chunk.get("x_groq") or {}
        if groq.get("error"):
            raise StreamError(json.dumps(groq))
        if usage := chunk.get("usage") or groq.get("usage"):
            self._take_usage(usage)
        for choice in (chunk.get("choices") or [])[:1]:
            if choice.get("error"):
                raise StreamError(json.dumps({"error": choice["error"]}))
            self._take_delta(choice.get("delta") or choice.get("message") or {}, whole="delta" not in choice)
            if choice.get("finish_reason"):
                self.finish_reason = str(choice["finish_reason"])

    def _take_usage(self, usage: dict[str, Any]) -> None:
        given, written = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
        if given is not None and written is not None:
            written = max(written, (count(usage, "total_tokens") or 0) - given)  # Gemini's thinking shows only there.
        details = usage.get("prompt_tokens_details") or {}
        cached = count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens")
        self.tokens = Tokens(given, written, cached or 0, count(details, "cache_write_tokens"))

    def _take_delta(self, delta: dict[str, Any], whole: bool) -> None:
        if name := next((name for name in _REASONING_FIELDS if delta.get(name)), None):
            self._reasoning_field = name
            self._say("reasoning", delta[name])
        self._details += (delta.get("reasoning_details") or [])[: _MAX_DETAILS - len(self._details)]
        content = delta.get("content") or delta.get("refusal")
        for block in content if isinstance(content, list) else [{"text": content}]:
            self._say("text", block.get("text"))
            thinking = block.get("thinking") or []
            for thought in thinking if isinstance(thinking, list) else [{"text": thinking}]:
                self._say("reasoning", thought.get("text"))
        for part in delta.get("tool_calls") or []:
            function = part.get("function") or {}
            call = self._new_call() if whole else self._call_for(part, function)
            call.wire_id = call.wire_id or str(part.get("id") or "")
            call.name = call.name or str(function.get("name") or "")
            call.extra = part.get("extra_content") or call.extra
            self._extend(call, function.get("arguments"))

    def _call_for(self, part: dict[str, Any], function: dict[str, Any]) -> GrowingCall:
        """Servers omit the index, give every call the same one, and do both with the id."""
        index, wire_id = part.get("index"), part.get("id")
        call = self._by_index.get(index) if index is not None else self.calls[-1] if self.calls else None
        another_id = call and wire_id and call.wire_id and wire_id != call.wire_id
        if call is None or another_id or (function.get("name") and call.name and _is_complete(call, function)):
            call = self._by_index[index] = self._new_call()
        return call

    def _reasoning(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"reasoning_details": self._details} if self._details else {}
        return fields | ({self._reasoning_field: self._joined("reasoning")} if self._reasoning_field else {})


def _is_complete(call: GrowingCall, following: dict[str, Any]) -> bool:
    """Some servers repeat the name on every delta, so a name alone does not start another call."""
    if following["name"] != call.name:
        return True
    arguments = following.get("arguments")
    opens = isinstance(arguments, dict) or str(arguments).lstrip().startswith("{")
    if not (opens and call.parts and call.parts[-1].rstrip().endswith("}")):
        return False
    try:
        json.loads("".join(call.parts))
    except ValueError:
        return False
    return True
