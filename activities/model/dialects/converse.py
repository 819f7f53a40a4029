"""The wire format of Amazon Bedrock's Converse API."""

import base64
import json
import re
from collections import defaultdict
from contextlib import suppress
from itertools import count as counting
from typing import Any
from urllib.parse import quote

from headway._setup.endpoint import Endpoint
from headway._types.completion import Native, Tokens
from headway._types.files import FileRef
from headway._types.prompt import Exchange, Prompt, UserText, files_of
from headway.activities.model.dialects import claude, event_stream, openai
from headway.activities.model.dialects.call_ids import CallIds, wire_name
from headway.activities.model.dialects.reading import GrowingCall, Reader, count
from headway.activities.model.dialects.sse import Splitter, Splitting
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

# The settings that Converse itself reads. Any other is passed on to the model.
_OWN_FIELDS = {
    "inferenceConfig",
    "toolConfig",
    "guardrailConfig",
    "additionalModelRequestFields",
    "outputConfig",
    "serviceTier",
    "additionalModelResponseFieldPaths",
    "requestMetadata",
    "performanceConfig",
    "promptVariables",
    "tools",
    "projectIdentifier",
}
_FOR_THE_MODEL = "additionalModelRequestFields"
# Settings as they are written for chat completions, with their names in `inferenceConfig`.
_INFERENCE_SETTINGS = {
    "temperature": "temperature",
    "top_p": "topP",
    "stop": "stopSequences",
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "maxTokens"),
}
_HAS_NO_CACHE = re.compile(r"claude-(v2|instant|3-(haiku|sonnet|opus|5-sonnet))")
# Converse refuses a history that holds calls unless some tool is offered, and has no way to forbid calling it.
_NO_TOOL = {
    "toolSpec": {
        "name": "no_tool",
        "description": "Never call this.",
        "inputSchema": {"json": {"type": "object", "properties": {}}},
    }
}

headers = openai.headers


def url(endpoint: Endpoint) -> str:
    return address(endpoint.base_url, f"/model/{quote(endpoint.model_name, '')}/converse-stream")


def needs_output_limit(endpoint: Endpoint) -> bool:
    return claude.is_claude(endpoint)  # Bedrock's default for Claude is too small for thinking.


def output_settings(endpoint: Endpoint) -> Json:
    settings = _settings(endpoint)
    limit = settings.get("inferenceConfig", {}).get("maxTokens")
    return {"thinking": settings.get(_FOR_THE_MODEL, {}).get("thinking")} | ({"max_tokens": limit} if limit else {})


def takes_any_number_of_tools(endpoint: Endpoint) -> bool:
    return claude.is_claude(endpoint)


def render(prompt: Prompt, endpoint: Endpoint) -> Rendered:
    return _Writer(prompt, endpoint).rendered()


class _Writer:
    def __init__(self, prompt: Prompt, endpoint: Endpoint) -> None:
        self._prompt = prompt
        self._endpoint = endpoint
        self._tools = [
            {"toolSpec": {"name": tool.name, **_described(tool.description), "inputSchema": {"json": tool.parameters}}}
            for tool in prompt.tools
        ]
        self._ids = CallIds(endpoint.name, r"[A-Za-z0-9_.:-]{1,64}")
        self._prefix = Prefix(prompt, endpoint, prompt.instructions, self._tools)
        self._messages: list[Json] = []
        self._document_numbers = counting(1)
        self._began_with_thinking = True
        # Other models refuse a result's status, files in a result, and anything else in a message of results.
        self._has_rich_results = claude.is_claude(endpoint) or _is_nova(endpoint)

    def rendered(self) -> Rendered:
        prompt = self._prompt
        first_open_reply = next((reply for reply in open_run(prompt) if reply.calls), None)
        for item in prompt.items:
            if isinstance(item, UserText):
                # A message with a document must also have text.
                text = _text(item.text) or _text(", ".join(file.name for file in item.files))
                self._add("user", [*map(self._file, item.files), *text])
                continue
            said = self._add_exchange(item)
            if item.reply is first_open_reply:
                self._began_with_thinking = "reasoningContent" in said[0]
        if ends_with_the_model(prompt):
            self._add("user", _text(wording.GO_ON))
        mark = self._cache_point()
        # The last user message's mark writes the cache, and the previous one's reads it. Nova refuses both.
        if mark and not _is_nova(self._endpoint):
            for message in [message for message in self._messages if message["role"] == "user"][-2:]:
                message["content"].append(mark)
        return Rendered({**self._fields(), "messages": self._messages}, self._prefix.digest())

    def _add(self, role: str, blocks: list[Json]) -> None:
        self._prefix.add(blocks)
        if not blocks:
            return
        messages = self._messages
        if role == "assistant" and not messages:  # An imported conversation may begin with the model.
            messages.append({"role": "user", "content": _text(wording.GO_ON)})
        if role == "user" and messages and "toolResult" in messages[-1]["content"][0] and not self._has_rich_results:
            messages.append({"role": "assistant", "content": _text(wording.PAUSED)})
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": [*blocks]})

    def _add_exchange(self, exchange: Exchange) -> list[Json]:
        """Adds a reply and its results, and gives the reply's blocks."""
        reply = exchange.reply
        said = [*self._prefix.native_items(reply)] or [*_text(reply.text), *({"toolUse": {}} for _ in reply.calls)]
        results = []
        calls = zip(reply.calls, exchange.results, strict=True)
        for position, block in enumerate(said):
            if _is_a_call(block):
                call, output = next(calls)
                use = block["toolUse"]
                arguments = use["input"] if isinstance(use.get("input"), dict) else call.written
                call_id = self._ids.of(reply, call)
                said[position] = {"toolUse": {"toolUseId": call_id, "name": wire_name(call), "input": arguments}}
                result: Json = {"toolUseId": call_id, "content": _text(output.text) or _text("(no output)")}
                if self._has_rich_results:
                    result["content"] += map(self._file, output.files)
                    result["status"] = "error" if output.failed else "success"
                results.append({"toolResult": result})
        self._add("assistant", said)
        self._add("user", results)
        if files_of(exchange) and not self._has_rich_results:
            self._add("user", [*map(self._file, files_of(exchange)), *_text(wording.FILES_OF_THE_RESULTS)])
        return said

    def _file(self, file: FileRef) -> Json:
        source = {"bytes": self._prompt.data[file.digest]}
        if file.kind == "image":
            return {"image": {"format": file.media_type.removeprefix("image/"), "source": source}}
        # Each document's name must differ, and may hold few kinds of character.
        words = re.findall(r"[A-Za-z0-9-]+", file.name)[:10]
        name = " ".join([*words, f"({next(self._document_numbers)})"])
        return {"document": {"format": "pdf", "name": name, "source": source}}

    def _cache_point(self) -> Json | None:
        endpoint = self._endpoint
        lifetime = endpoint.model.cache
        has_a_cache = self._has_rich_results and not _HAS_NO_CACHE.search(endpoint.model_name)
        if lifetime == "none" or not (lifetime or has_a_cache):
            return None
        return {"cachePoint": {"type": "default"} | ({"ttl": "1h"} if lifetime == "1h" else {})}

    def _fields(self) -> Json:
        prompt = self._prompt
        settings = _settings(self._endpoint)
        if prompt.is_summary:
            settings = without_format(settings)
        tool_config = dict(settings.pop("toolConfig", {}))
        configured = [*tool_config.pop("tools", ()), *settings.pop("tools", ())]
        tools = with_providers_tools(self._tools, configured, prompt)
        fields: Json = {}
        if system := _text(prompt.instructions):
            fields["system"] = [*system, *filter(None, [self._cache_point()])]
        if tools:
            fields["toolConfig"] = {**tool_config, "tools": tools}
        elif any("toolUse" in block for message in self._messages for block in message["content"]):
            fields["toolConfig"] = {"tools": [_NO_TOOL]}
        if prompt.max_output_tokens:
            fields["inferenceConfig"] = {"maxTokens": prompt.max_output_tokens}
        if narrow := claude.answer_schema(prompt):
            structure = {"jsonSchema": {"name": "answer", "schema": json.dumps(narrow)}}
            fields["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
        fields = merged(fields, settings)
        if _FOR_THE_MODEL in fields and (limit := fields.get("inferenceConfig", {}).get("maxTokens")):
            fields[_FOR_THE_MODEL] = claude.with_thinking_that_fits(
                fields[_FOR_THE_MODEL], limit, self._began_with_thinking
            )
        return fields


def _settings(endpoint: Endpoint) -> Json:
    """Gives the settings in Converse's places. One that Converse does not know is passed on to the model."""
    result: Json = {}
    for name, value in endpoint.model.settings.items():
        change: Json = {name: value} if name in _OWN_FIELDS else {_FOR_THE_MODEL: {name: value}}
        if name in _INFERENCE_SETTINGS:
            value = [value] if name == "stop" and isinstance(value, str) else value
            change = {"inferenceConfig": {_INFERENCE_SETTINGS[name]: value}}
        result = merged(result, change)
    if for_the_model := _with_effort(endpoint, result.get(_FOR_THE_MODEL, {})):
        result[_FOR_THE_MODEL] = for_the_model
    return result


def _with_effort(endpoint: Endpoint, settings: Json) -> Json:
    """Adds the reasoning effort in the model maker's own field, since Converse has no common one."""
    effort = openai.effort_of(endpoint)
    if claude.is_claude(endpoint):
        return claude.with_effort(endpoint, settings)
    if effort in (None, "none"):
        return settings
    if _is_nova(endpoint):
        return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort}} | settings
    return {"reasoning_effort": effort} | settings


def _is_nova(endpoint: Endpoint) -> bool:
    return "amazon.nova" in endpoint.model_name


def _is_a_call(block: Json) -> bool:
    """Says whether a block calls one of the agent's tools. The provider's own tools have `toolUse` blocks too."""
    return "toolUse" in block and block["toolUse"].get("type") != "server_tool_use"


def _described(description: str) -> Json:
    return {"description": description} if description.strip() else {}


def _text(text: str) -> list[Json]:
    return [{"text": text}] if text.strip() else []


class StreamReader(Reader):
    SHOWS_PROGRESS = False  # Bedrock sends no pings while a model thinks unseen.

    def __init__(self) -> None:
        super().__init__()
        self._starts: dict[int, Json] = {}  # Every block, in order, with what its start event said.
        self._grown: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self._calls: dict[int, GrowingCall] = {}

    def splitter(self, content_type: str) -> Splitting:
        """A gateway may answer in plain JSON."""
        return Splitter() if re.search("json|text/", content_type) else event_stream.FrameSplitter()

    def _take(self, chunk: dict[str, Any]) -> None:
        match chunk:
            case {"contentBlockStart": event}:
                self._open(event["contentBlockIndex"], event["start"])
            case {"contentBlockDelta": event}:
                self._grow(event["contentBlockIndex"], event["delta"])
            case {"messageStop": event}:
                self.finish_reason = str(event["stopReason"])
            case {"metadata": event}:
                self._take_usage(event.get("usage") or {})
                self.done = bool(self.finish_reason)
            case {"output": output}:  # The server did not stream.
                for index, block in enumerate(output["message"]["content"]):
                    self._take_whole(index, block)
                self.finish_reason = str(chunk["stopReason"])
                self._take_usage(chunk.get("usage") or {})

    def _take_whole(self, index: int, block: Json) -> None:
        self._open(index, block)
        match block:
            case {"toolUse": use}:
                self._grow(index, {"toolUse": {"input": json.dumps(use.get("input") or {})}})
            case {"toolResult": result}:
                self._grow(index, {"toolResult": result["content"]})
            case {"reasoningContent": reasoning}:
                self._grow(index, {"reasoningContent": reasoning.get("reasoningText") or reasoning})
            case {"citationsContent": cited}:
                self._grow(index, {"text": "".join(each.get("text", "") for each in cited.get("content", ()))})
                for citation in cited.get("citations", ()):
                    self._grow(index, {"citation": citation})
            case _:
                self._grow(index, block)

    def _open(self, index: int, start: Json) -> None:
        self.signs_of_life += 1
        self._starts[index] = start
        if _is_a_call(start):
            call = self._new_call()
            call.wire_id = str(start["toolUse"].get("toolUseId") or "")
            call.name = str(start["toolUse"].get("name") or "")
            self._calls[index] = call

    def _grow(self, index: int, delta: Json) -> None:
        self.signs_of_life += 1
        self._starts.setdefault(index, {})  # Text and reasoning have no start event.
        grown = self._grown[index]
        match delta:
            case {"text": text}:
                grown["text"].append(text)
                self._add_text("text", text)
            case {"toolUse": {"input": piece}}:
                grown["input"].append(piece)
                if index in self._calls:
                    self._add_arguments(self._calls[index], piece)
            case {"toolResult": list(contents)}:
                grown["result"] += contents
            case {"reasoningContent": dict(reasoning)}:
                self._add_text("reasoning", reasoning.get("text"))
                for name, piece in reasoning.items():
                    grown[f"reasoning {name}"].append(piece)
            case {"citation": dict(citation)}:
                grown["citations"].append(citation)
                page = (citation.get("location") or {}).get("web") or {}
                quoted = " ".join(str(each.get("text", "")) for each in citation.get("sourceContent") or ())
                self._cite(page.get("url") or citation.get("source"), citation.get("title"), quoted)

    def _take_usage(self, usage: Json) -> None:
        fresh = count(usage, "inputTokens")
        read = count(usage, "cacheReadInputTokens") or 0
        written = count(usage, "cacheWriteInputTokens") or 0
        for_an_hour = (
            count(each, "inputTokens") or 0 for each in usage.get("cacheDetails") or () if each["ttl"] == "1h"
        )
        input_tokens = None if fresh is None else fresh + read + written
        self.tokens = Tokens(
            input_tokens, count(usage, "outputTokens"), read, written, cache_written_for_an_hour=sum(for_an_hour)
        )

    def _native(self) -> Native | None:
        blocks = [block for index, start in self._starts.items() if (block := _block(start, self._grown[index]))]
        has_content = self.calls or self._joined("text").strip()
        has_every_call = sum(map(_is_a_call, blocks)) == len(self.calls)
        return Native("converse", tuple(blocks)) if has_content and has_every_call else None


def _block(start: Json, grown: dict[str, list[Any]]) -> Json | None:
    """Gives a block as it must be sent back. Blank text and unsigned reasoning would be refused."""
    text = "".join(grown["text"])
    if "toolUse" in start:
        arguments = None
        with suppress(ValueError, RecursionError):  # Invalid JSON is reported to the model when the call is prepared.
            # `int` rejects NaN and Infinity, which could not be sent back.
            arguments = json.loads("".join(grown["input"]) or "{}", parse_constant=int)
        return {"toolUse": {**start["toolUse"], "input": arguments}}
    if "toolResult" in start:
        return {"toolResult": {**start["toolResult"], "content": grown["result"]}}
    if signature := "".join(grown["reasoning signature"]):
        return {
            "reasoningContent": {"reasoningText": {"text": "".join(grown["reasoning text"]), "signature": signature}}
        }
    if pieces := grown["reasoning redactedContent"]:
        with suppress(ValueError):  # Each piece is base64 by itself. If one is not, the block is left out.
            return {
                "reasoningContent": {
                    "redactedContent": base64.b64encode(b"".join(map(base64.b64decode, pieces))).decode()
                }
            }
    if grown["citations"]:
        return {"citationsContent": {"content": _text(text), "citations": grown["citations"]}}
    return {"text": text} if text.strip() else None
