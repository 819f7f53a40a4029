"""The wire format of Anthropic's Messages API."""

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from headway._setup.endpoint import Endpoint
from headway._types.completion import Native, Tokens
from headway._types.files import FileRef
from headway._types.prompt import Exchange, Prompt, ToolOutput, UserText
from headway.activities.model.dialects import claude
from headway.activities.model.dialects.call_ids import CallIds, wire_name
from headway.activities.model.dialects.reading import GrowingCall, Reader, count, reported_cost
from headway.activities.model.dialects.writing import (
    Json,
    Prefix,
    Rendered,
    address,
    ends_with_the_model,
    merged,
    open_run,
    with_providers_tools,
    without_format,
)
from headway.policies import wording
from headway.policies.context.sizing import DEFAULT_RESERVE

_THINKING = ("thinking", "redacted_thinking")
_VERTEX_VERSION = "vertex-2023-10-16"


def url(endpoint: Endpoint) -> str:
    if not endpoint.is_on_vertex:
        return address(endpoint.base_url, "/messages")
    location = endpoint.base_url.partition("/publishers/")[0].replace(".googleapis.com/v1beta1/", ".googleapis.com/v1/")
    return address(location, f"/publishers/anthropic/models/{quote(endpoint.model_name, '@')}:streamRawPredict")


def headers(endpoint: Endpoint, key: str) -> dict[str, str]:
    takes_a_bearer = endpoint.is_on_vertex or endpoint.is_on_bedrock
    authorization = {"authorization": f"Bearer {key}"} if takes_a_bearer else {"x-api-key": key}
    return {"anthropic-version": "2023-06-01"} | (authorization if key else {})


def needs_output_limit(endpoint: Endpoint) -> bool:
    return True


def output_settings(endpoint: Endpoint) -> Json:
    return _settings(endpoint)


def takes_any_number_of_tools(endpoint: Endpoint) -> bool:
    return True


def render(prompt: Prompt, endpoint: Endpoint) -> Rendered:
    tools = [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in prompt.tools]
    ids = CallIds(endpoint.name, r"[A-Za-z0-9_-]{1,64}")
    prefix = Prefix(
        prompt, endpoint, prompt.instructions, tools, *map(endpoint.model.settings.get, ("system", "tools"))
    )
    messages: list[Json] = []
    open_replies = open_run(prompt)
    began_with_thinking = True
    is_native = False

    def add(role: str, blocks: list[Json]) -> None:
        prefix.add(blocks)
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})

    for item in prompt.items:
        if isinstance(item, UserText):
            add("user", [*(_file(prompt, file) for file in item.files), *_text(item.text)])
            continue
        blocks = [*prefix.native_items(item.reply)]
        is_native = bool(blocks and (item.reply.text.strip() or item.reply.calls or item.reply.answer.slip == "pause"))
        if is_native:
            reply_blocks, results = _exchange(prompt, item, blocks, ids)
        else:
            legacy = item.reply.reasoning.get("blocks", []) if prefix.stands_for(item.reply) else []
            neutral = [*_text(item.reply.text), *({"type": "tool_use"} for _ in item.reply.calls)]
            reply_blocks, results = _exchange(prompt, item, [*legacy, *neutral] if neutral else [], ids)
        if reply_blocks and open_replies and item.reply is next((reply for reply in open_replies if reply.calls), None):
            began_with_thinking = reply_blocks[0]["type"] in _THINKING
        add("assistant", reply_blocks)
        add("user", results)
    if ends_with_the_model(prompt) and not is_native:  # A paused native reply is continued by sending it back alone.
        add("user", _text(wording.GO_ON))
    # The last user message's mark writes the cache. The previous one's reads it, however many blocks a step added.
    if mark := claude.cache_control(endpoint):
        for message in [message for message in messages if message["role"] == "user"][-2:]:
            message["content"][-1] |= {"cache_control": mark}
    return Rendered({**_fields(prompt, endpoint, tools, began_with_thinking), "messages": messages}, prefix.digest())


def _fields(prompt: Prompt, endpoint: Endpoint, tools: list[Json], began_with_thinking: bool) -> Json:
    fields: Json = {"anthropic_version": _VERTEX_VERSION} if endpoint.is_on_vertex else {"model": endpoint.model_name}
    fields |= {"stream": True, "max_tokens": prompt.max_output_tokens or DEFAULT_RESERVE}
    settings = without_format(_settings(endpoint)) if prompt.is_summary else _settings(endpoint)
    mark = claude.cache_control(endpoint)
    if mark and "cache_control" in settings:
        settings["cache_control"] = mark
    if system := _text(prompt.instructions):
        fields["system"] = [system[0] | ({"cache_control": mark} if mark else {})]
    tools = with_providers_tools(tools, settings.pop("tools", None), prompt)
    if tools:
        fields["tools"] = tools
    else:
        settings.pop("tool_choice", None)
    if narrow := claude.answer_schema(prompt):
        fields["output_config"] = {"format": {"type": "json_schema", "schema": narrow}}
    fields = merged(fields, settings)
    return claude.with_thinking_that_fits(fields, fields["max_tokens"], began_with_thinking)


def _settings(endpoint: Endpoint) -> Json:
    return claude.with_effort(endpoint, endpoint.model.settings)


def _exchange(prompt: Prompt, exchange: Exchange, blocks: list[Json], ids: CallIds) -> tuple[list[Json], list[Json]]:
    """Gives the assistant's blocks for one reply, and the user's blocks for its results."""
    reply_blocks = []
    results = []
    calls = zip(exchange.reply.calls, exchange.results, strict=True)
    for block in blocks:
        if block["type"] == "tool_use":
            call, output = next(calls)
            arguments = block["input"] if isinstance(block.get("input"), dict) else call.written
            block = {**block, "id": ids.of(exchange.reply, call), "name": wire_name(call), "input": arguments}
            results.append({"type": "tool_result", "tool_use_id": block["id"], **_result(prompt, output)})
        if block["type"] != "text" or block["text"].strip():
            reply_blocks.append(block)
    return reply_blocks, results


def _result(prompt: Prompt, output: ToolOutput) -> Json:
    parts = [*_text(output.text), *(_file(prompt, file) for file in output.files)]
    return {"content": parts if output.files else output.text, "is_error": output.failed}


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _file(prompt: Prompt, file: FileRef) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": prompt.data[file.digest]}
    return {"type": "document" if file.kind == "pdf" else "image", "source": source}


class StreamReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}
        self._growing: dict[int, dict[str, list[str]]] = {}  # The blocks that are open.
        self._calls: dict[int, GrowingCall] = {}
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
                self._stop(chunk["delta"])
            case "message_stop":
                self.done = True
            case "ping":
                self._ping()
            case "message":  # The server did not stream.
                for index, block in enumerate(chunk["content"]):
                    self._open(index, block)
                    self._close(index)
                self._take_usage(chunk.get("usage"))
                self._stop(chunk)

    def _has_open_block(self) -> bool:
        return bool(self._growing)

    def _open(self, index: int, block: Json) -> None:
        self._blocks[index] = {name: value for name, value in block.items() if value is not None}
        self._growing[index] = defaultdict(list)
        if block["type"] == "tool_use":
            call = self._new_call()
            self._calls[index] = call
            call.wire_id = str(block.get("id") or "")
            call.name = str(block.get("name") or "")
        self._grow(index, {name: block.get(name) for name in ("text", "thinking", "signature")})

    def _grow(self, index: int, delta: Json) -> None:
        self.signs_of_life += 1
        if index not in self._blocks:
            self._open(index, {"type": "thinking" if {"thinking", "signature"} & set(delta) else "text"})
        self._add_text("text", delta.get("text"))
        self._add_text("reasoning", delta.get("thinking"))
        for name in ("text", "thinking", "signature", "partial_json", "content"):
            if isinstance(delta.get(name), str):
                self._growing[index][name].append(delta[name])
        if "citation" in delta:
            self._blocks[index].setdefault("citations", []).append(delta["citation"])
        if index in self._calls:
            self._add_arguments(self._calls[index], delta.get("partial_json"))

    def _close(self, index: int) -> None:
        grown = {name: "".join(parts) for name, parts in self._growing.pop(index, {}).items()}
        block = self._blocks.get(index, {})
        arguments = grown.pop("partial_json", "")
        if arguments:
            block["input"] = None
            with suppress(ValueError):  # Invalid JSON is reported to the model when the call is prepared.
                # `int` rejects NaN and Infinity, which could not be sent back.
                block["input"] = json.loads(arguments, parse_constant=int)
        elif index in self._calls and not self._calls[index].parts:
            self._add_arguments(self._calls[index], block.get("input"))
        block |= grown
        for citation in block.get("citations") or ():
            title = citation.get("title") or citation.get("document_title")
            self._cite(citation.get("url") or citation.get("source"), title, citation.get("cited_text"))

    def _stop(self, fields: Json) -> None:
        if reason := fields.get("stop_reason"):
            self.finish_reason = str(reason)
            for index in list(self._growing):
                self._close(index)
        details = fields.get("stop_details")
        if isinstance(details, dict):
            self.finish_detail = ", ".join(
                str(details[name]) for name in ("category", "explanation") if details.get(name)
            )

    def _take_usage(self, usage: dict[str, Any] | None) -> None:
        # These are running totals, and a later one may leave out the input.
        self._usage |= {name: value for name, value in (usage or {}).items() if value is not None}
        fresh = count(self._usage, "input_tokens")
        read = count(self._usage, "cache_read_input_tokens")
        written = count(self._usage, "cache_creation_input_tokens")
        input_tokens = None if fresh is None else fresh + (read or 0) + (written or 0)
        self.tokens = Tokens(
            input_tokens,
            count(self._usage, "output_tokens"),
            read or 0,
            written,
            reported_cost(self._usage),
            cache_written_for_an_hour=count(self._usage.get("cache_creation") or {}, "ephemeral_1h_input_tokens") or 0,
            web_searches=count(self._usage.get("server_tool_use") or {}, "web_search_requests") or 0,
        )

    def _native(self) -> Native | None:
        blocks = [{"text": "", **b} if b["type"] == "text" else b for b in self._blocks.values()]
        kept = [block for block in blocks if block["type"] != "thinking" or block.get("signature")]
        has_every_call = sum(block["type"] == "tool_use" for block in kept) == len(self.calls)
        return Native("anthropic", tuple(kept)) if has_every_call else None
