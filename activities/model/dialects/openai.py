"""The wire format of OpenAI's Chat Completions API, as the many compatible servers speak it."""

import json
import re
from itertools import groupby
from typing import Any

from pydantic_core import to_json

from headway._setup.endpoint import Endpoint
from headway._types.completion import Tokens
from headway._types.files import FileRef
from headway._types.prompt import Exchange, Prompt, UserText, files_of
from headway._types.settings import ToolSpec
from headway._types.text import well_formed
from headway.activities.model.dialects import claude
from headway.activities.model.dialects.call_ids import CallIds, wire_name
from headway.activities.model.dialects.reading import GrowingCall, Reader, StreamError, count, reported_cost
from headway.activities.model.dialects.writing import (
    Json,
    Prefix,
    Rendered,
    address,
    data_uri,
    ends_with_the_model,
    with_providers_tools,
    without_format,
    without_tool_settings,
)
from headway.policies import wording
from headway.policies.models import schemas

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_FOREIGN_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_GROWING_DETAILS = ("text", "summary")
_CACHED_FIELDS = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")
_MAX_DETAILS = 100_000
_LOWEST_EFFORTS = {
    "minimal": r"gpt-5(-mini|-nano)?(-20|$)",
    "low": r"(^|/)o\d|gpt-oss|gpt-6(-astra|\.1-sol|\.2-|\.3-astra)|gemini-([3-9]|2\.5-pro)",
}


def url(endpoint: Endpoint) -> str:
    return address(endpoint.base_url, "/chat/completions")


def headers(endpoint: Endpoint, key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def needs_output_limit(endpoint: Endpoint) -> bool:
    return False


def output_settings(endpoint: Endpoint) -> Json:
    return endpoint.model.settings


def takes_any_number_of_tools(endpoint: Endpoint) -> bool:
    return False


def tools_for(prompt: Prompt, endpoint: Endpoint) -> tuple[ToolSpec, ...]:
    """OpenAI refuses an array with no `items`. Other servers get a tuple as it is, since their grammars follow it."""
    if not endpoint.is_openai:
        return prompt.tools
    return tuple(tool.but(parameters=schemas.with_items(tool.parameters)) for tool in prompt.tools)


def effort_of(endpoint: Endpoint) -> str | None:
    """Gives the reasoning effort to send. A model that cannot stop thinking gets its lowest level for "none"."""
    effort = endpoint.model.reasoning_effort
    levels = (level for level, models in _LOWEST_EFFORTS.items() if re.search(models, endpoint.model_name))
    return next(levels, "none") if effort == "none" else effort


def cache_fields(prompt: Prompt, endpoint: Endpoint) -> Json:
    """OpenAI routes the requests that share a key to one cache. Other servers may refuse the field."""
    lifetime = endpoint.model.cache
    if lifetime == "none" or claude.is_claude(endpoint) or not (prompt.cache_key and (lifetime or endpoint.is_openai)):
        return {}
    return {"prompt_cache_key": prompt.cache_key} | ({"prompt_cache_retention": "24h"} if lifetime == "1h" else {})


def render(prompt: Prompt, endpoint: Endpoint) -> Rendered:
    tools = [{"type": "function", "function": dict(tool)} for tool in tools_for(prompt, endpoint)]
    ids = CallIds(endpoint.name, r"\S{1,64}")
    prefix = Prefix(prompt, endpoint, prompt.instructions, tools)
    messages: list[Json] = [{"role": "system", "content": prompt.instructions}] if prompt.instructions else []

    def add_user_parts(parts: list[Json]) -> None:
        prefix.add(parts)
        if messages and messages[-1]["role"] == "user":  # Strict templates refuse two user messages in a row.
            messages[-1]["content"] += parts
            return
        if messages and messages[-1]["role"] == "tool":  # Mistral rejects a user message straight after a tool's.
            messages.append({"role": "assistant", "content": wording.PAUSED, **_reasoning({}, endpoint)})
        messages.append({"role": "user", "content": parts})

    for item in prompt.items:
        if isinstance(item, UserText):
            add_user_parts([*_text(item.text), *(_file(prompt, file, endpoint) for file in item.files)])
        elif item.reply.text or item.reply.calls:
            written = _exchange(item, endpoint, ids, prefix.stands_for(item.reply))
            messages += written
            prefix.add(written)
            if files := files_of(item):  # A tool's message can hold only text.
                add_user_parts(
                    [*_text(wording.FILES_OF_THE_RESULTS), *(_file(prompt, file, endpoint) for file in files)]
                )
    if ends_with_the_model(prompt):
        add_user_parts(_text(wording.GO_ON))
    for message in messages:
        if message["role"] == "user" and [part["type"] for part in message["content"]] == ["text"]:
            message["content"] = message["content"][0]["text"]
    if mark := _cache_mark(endpoint):
        _mark_for_the_cache(messages, mark)
    return Rendered({**_fields(prompt, endpoint, tools), "messages": messages}, prefix.digest())


def _cache_mark(endpoint: Endpoint) -> Json | None:
    """Claude caches only what is marked. OpenRouter passes marks on, and another gateway may, if `cache` says so."""
    takes_marks = claude.is_claude(endpoint) and (endpoint.is_openrouter or endpoint.model.cache)
    return claude.cache_control(endpoint) if takes_marks else None


def _mark_for_the_cache(messages: list[Json], mark: Json) -> None:
    """Marks the instructions, the end of this request, and the end of the one before it."""
    roles = [message["role"] for message in messages]
    ends = [
        at for at, role in enumerate(roles) if role != "assistant" and roles[at + 1 : at + 2] in ([], ["assistant"])
    ]
    for at in {*ends[-2:], *(at for at, role in enumerate(roles) if role == "system")}:
        content = messages[at]["content"]
        *earlier, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
        messages[at]["content"] = [*earlier, last | {"cache_control": mark}]


def _fields(prompt: Prompt, endpoint: Endpoint, tools: list[Json]) -> Json:
    fields: Json = {"model": endpoint.model_name, "stream": True}
    settings = without_format(endpoint.model.settings) if prompt.is_summary else dict(endpoint.model.settings)
    fields |= cache_fields(prompt, endpoint)
    if "cache_control" in settings and (mark := _cache_mark(endpoint)):
        settings["cache_control"] = mark
    if effort := effort_of(endpoint):
        fields |= {"reasoning": {"effort": effort}} if endpoint.is_openrouter else {"reasoning_effort": effort}
    if endpoint.provider.stream_usage:
        fields["stream_options"] = {"include_usage": True}
    if prompt.max_output_tokens:
        fields[endpoint.provider.output_limit_field] = prompt.max_output_tokens
    if prompt.output_schema and (described := answer_format(prompt.output_schema)):
        fields["response_format"] = {"type": "json_schema", "json_schema": described}
    tools = with_providers_tools(tools, settings.pop("tools", None), prompt)
    return {**fields, "tools": tools, **settings} if tools else fields | without_tool_settings(settings)


def answer_format(schema: Json) -> Json | None:
    """Describes a typed answer, as a strict schema if it has that form. Gives None if it is not an object."""
    narrow = schemas.strict(schema, every_property_required=True, recursion=True)
    if not narrow and schema.get("type") != "object":
        return None
    return {"name": "answer", "schema": narrow or schema, "strict": narrow is not None}


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text else []


def _file(prompt: Prompt, file: FileRef, endpoint: Endpoint) -> Json:
    if file.kind == "image":
        return {"type": "image_url", "image_url": {"url": data_uri(prompt, file)}}
    if endpoint.provider_name == "mistral":
        return {"type": "document_url", "document_url": data_uri(prompt, file)}
    return {"type": "file", "file": {"filename": file.name, "file_data": data_uri(prompt, file)}}


def _exchange(exchange: Exchange, endpoint: Endpoint, ids: CallIds, prefix_holds: bool) -> list[Json]:
    reply = exchange.reply
    assistant: Json = {"role": "assistant", "content": reply.text or None}
    assistant |= _reasoning(reply.reasoning if prefix_holds and reply.calls else {}, endpoint)
    messages = [assistant]
    for call, output in zip(reply.calls, exchange.results, strict=True):
        function = {"name": wire_name(call), "arguments": to_json(call.written).decode()}
        tool_call = {"id": ids.of(reply, call), "type": "function", "function": function}
        if prefix_holds:
            extra = call.extra
        elif "gemini" in endpoint.model_name.lower():
            extra = _FOREIGN_SIGNATURE
        else:
            extra = None
        assistant.setdefault("tool_calls", []).append(tool_call | ({"extra_content": extra} if extra else {}))
        messages.append({"role": "tool", "tool_call_id": tool_call["id"], "content": output.text})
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
        self._ends_with_usage = False

    def _take(self, chunk: dict[str, Any]) -> None:
        groq = chunk.get("x_groq") or {}
        if groq.get("error"):
            raise StreamError(json.dumps(groq))
        if usage := chunk.get("usage") or groq.get("usage"):
            self._take_usage(usage)
        for source in chunk.get("citations") or []:  # Perplexity and xAI list bare addresses.
            self._cite(source)
        for choice in (chunk.get("choices") or [])[:1]:
            if choice.get("error"):
                raise StreamError(json.dumps({"error": choice["error"]}))
            self._take_delta(choice.get("delta") or choice.get("message") or {}, whole="delta" not in choice)
            if choice.get("finish_reason"):
                self.finish_reason = str(choice["finish_reason"])
        self._ends_with_usage = bool(usage and self.tokens.output) and not self._pieces
        if usage and any("message" in choice and "delta" not in choice for choice in chunk.get("choices") or ()):
            self.finish_reason = self.finish_reason or "stop"  # A reply that was not streamed is whole if it parses.

    def advice_on(self, error: str) -> str:
        needs_responses = re.search(r"v1/responses|responses api", error, re.IGNORECASE)
        return 'If its address serves OpenAI\'s Responses API, set dialect = "responses".' if needs_responses else ""

    def _end(self) -> None:
        self.done = True
        if not self.finish_reason:
            # Snowflake gives no finish reason. Its final usage, followed by the end mark, shows that nothing was cut.
            self.finish_reason = "stop" if self._ends_with_usage else None

    def _take_usage(self, usage: dict[str, Any]) -> None:
        input_tokens = count(usage, "prompt_tokens")
        output_tokens = count(usage, "completion_tokens")
        if input_tokens is not None and output_tokens is not None:
            # Gemini counts its thinking only in the total.
            output_tokens = max(output_tokens, (count(usage, "total_tokens") or 0) - input_tokens)
        details = usage.get("prompt_tokens_details") or {}
        cached = count(details, "cached_tokens") or next(
            filter(None, (count(usage, name) for name in _CACHED_FIELDS)), 0
        )
        self.tokens = Tokens(
            input_tokens, output_tokens, cached or 0, count(details, "cache_write_tokens"), reported_cost(usage)
        )

    def _take_delta(self, delta: dict[str, Any], whole: bool) -> None:
        if name := next((name for name in _REASONING_FIELDS if delta.get(name)), None):
            self._reasoning_field = name
            self._add_text("reasoning", delta[name])
        self._details += (delta.get("reasoning_details") or [])[: _MAX_DETAILS - len(self._details)]
        content = delta.get("content") or delta.get("refusal")
        for block in content if isinstance(content, list) else [{"text": content}]:
            self._add_text("text", block.get("text"))
            thinking = block.get("thinking") or []
            for thought in thinking if isinstance(thinking, list) else [{"text": thinking}]:
                self._add_text("reasoning", thought.get("text"))
        for annotation in delta.get("annotations") or []:
            cited = annotation.get("url_citation") or {}
            self._cite(cited.get("url"), cited.get("title"), cited.get("content"))
        for part in delta.get("tool_calls") or []:
            function = part.get("function") or {}
            call = self._new_call() if whole else self._call_for(part, function)
            call.wire_id = call.wire_id or str(part.get("id") or "")
            call.name = call.name or str(function.get("name") or "")
            call.extra = part.get("extra_content") or call.extra
            self._add_arguments(call, function.get("arguments"))

    def _call_for(self, part: dict[str, Any], function: dict[str, Any]) -> GrowingCall:
        """Finds the call that a delta continues, or starts a new one.

        Some servers omit the index or the id, and some give every call the same one.
        """
        index = part.get("index")
        wire_id = part.get("id")
        name = function.get("name")
        last = self.calls[-1] if self.calls else None
        call = last if index is None else self._by_index.get(index)
        if call is None and last and not name and (wire_id == last.wire_id or not (wire_id or last.parts)):
            call = last
            self._by_index[index] = call
        has_another_id = call and name and wire_id and call.wire_id and wire_id != call.wire_id
        if call is None or has_another_id or (name and call.name and _is_complete(call, function)):
            call = self._new_call()
            self._by_index[index] = call
        return call

    def _reasoning(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"reasoning_details": _joined_details(self._details)} if self._details else {}
        return fields | ({self._reasoning_field: self._joined("reasoning")} if self._reasoning_field else {})


def _joined_details(pieces: list[Any]) -> list[Json]:
    """Joins the pieces of each reasoning detail. OpenRouter streams a detail in pieces, and wants it back whole."""
    joined: list[Json] = []
    details = (piece for piece in pieces if isinstance(piece, dict))
    for (kind, _), group in groupby(details, lambda piece: (piece.get("type"), piece.get("index"))):
        run = list(group)
        if len(run) == 1 or kind not in ("reasoning.text", "reasoning.summary"):
            joined += run
        else:
            whole = {name: value for piece in run for name, value in piece.items() if value not in (None, "")}
            growing = (name for name in _GROWING_DETAILS if any(name in piece for piece in run))
            joined.append(whole | {name: well_formed("".join(str(p.get(name) or "") for p in run)) for name in growing})
    return joined


def _is_complete(call: GrowingCall, following: dict[str, Any]) -> bool:
    """Says whether the `following` delta starts another call. Some servers repeat the name on every delta."""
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
