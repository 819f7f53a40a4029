"""The wire format of OpenAI's Responses API. The server's own state is not used, since headway keeps the transcript."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from headway._setup.endpoint import Endpoint
from headway._types.completion import Completion, Native, Tokens
from headway._types.failure import Failure
from headway._types.files import FileRef
from headway._types.prompt import Exchange, Prompt, ToolOutput, UserText
from headway._types.text import well_formed
from headway.activities.model.dialects import openai
from headway.activities.model.dialects.call_ids import CallIds, wire_name
from headway.activities.model.dialects.reading import GrowingCall, Reader, StreamError, count, reported_cost
from headway.activities.model.dialects.think_tags import answer_in
from headway.activities.model.dialects.writing import (
    Json,
    Prefix,
    Rendered,
    address,
    data_uri,
    ends_with_the_model,
    merged,
    with_providers_tools,
    without_format,
    without_tool_settings,
)
from headway.policies import wording

_PUT_INSTRUCTIONS_LAST = re.compile(r"gpt-6\.[2-9]")  # These models put `instructions` outside the cached prefix.
_SMALLEST_OUTPUT_LIMIT = 16


headers = openai.headers
needs_output_limit = openai.needs_output_limit
output_settings = openai.output_settings
takes_any_number_of_tools = openai.takes_any_number_of_tools


def url(endpoint: Endpoint) -> str:
    return address(endpoint.base_url, "/responses")


def render(prompt: Prompt, endpoint: Endpoint) -> Rendered:
    # The tools are not strict, since strict mode allows no optional argument.
    tools = [{"type": "function", **dict(tool), "strict": False} for tool in openai.tools_for(prompt, endpoint)]
    ids = CallIds(endpoint.name, r"\S{1,64}")
    prefix = Prefix(prompt, endpoint, prompt.instructions, tools)
    fields: Json = {
        "model": endpoint.model_name,
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    items: list[Json] = []
    if prompt.instructions and _PUT_INSTRUCTIONS_LAST.search(endpoint.model_name):
        items.append({"role": "developer", "content": prompt.instructions})
    elif prompt.instructions:
        fields["instructions"] = prompt.instructions
    for item in prompt.items:
        if isinstance(item, UserText):
            written = [{"role": "user", "content": _content(prompt, item)}]
        else:
            written = _exchange(prompt, item, prefix.native_items(item.reply), ids)
        prefix.add(written)
        items += written
    if ends_with_the_model(prompt) and "id" not in items[-1]:
        items.append({"role": "user", "content": wording.GO_ON})

    settings = _translated(endpoint.model.settings)
    if prompt.is_summary:
        settings = without_format(settings)
    fields |= openai.cache_fields(prompt, endpoint)
    if effort := openai.effort_of(endpoint):
        fields["reasoning"] = {"effort": effort}
    tools = with_providers_tools(tools, settings.pop("tools", None), prompt)
    if tools:
        fields["tools"] = tools
    else:
        settings = without_tool_settings(settings)
    if prompt.max_output_tokens:
        fields["max_output_tokens"] = max(prompt.max_output_tokens, _SMALLEST_OUTPUT_LIMIT)
    if prompt.output_schema and (described := openai.answer_format(prompt.output_schema)):
        fields["text"] = {"format": {"type": "json_schema", **described}}
    return Rendered({**merged(fields, settings), "input": _with_user_messages_joined(items)}, prefix.digest())


def _translated(settings: Mapping[str, Any]) -> Json:
    """Translates settings that were written for Chat Completions."""
    result: Json = {}
    for pair in settings.items():
        match pair:
            case "reasoning_effort", effort:
                change: Json = {"reasoning": {"effort": effort}}
            case "max_tokens" | "max_completion_tokens", limit:
                change = {"max_output_tokens": limit}
            case "verbosity", verbosity:
                change = {"text": {"verbosity": verbosity}}
            case "response_format", {"json_schema": described, **rest}:
                change = {"text": {"format": {**rest, **described}}}
            case "response_format", described:
                change = {"text": {"format": described}}
            case "tool_choice", {"function": named, **rest}:
                change = {"tool_choice": {**rest, **named}}
            case _:
                change = dict([pair])
        result = merged(result, change)
    return result


def _exchange(prompt: Prompt, exchange: Exchange, native: tuple[Json, ...], ids: CallIds) -> list[Json]:
    reply = exchange.reply
    results = []
    calls = zip(exchange.reply.calls, exchange.results, strict=True)
    neutral = [{"role": "assistant", "content": reply.text}] if reply.text else []
    written = [*native] or [*neutral, *({"type": "function_call"} for _ in reply.calls)]
    for position, item in enumerate(written):
        if item.get("type") == "function_call":
            call, output = next(calls)
            arguments = item["arguments"] if _is_an_object(item.get("arguments")) else to_json(call.written).decode()
            call_id = ids.of(reply, call)
            written[position] = {**item, "call_id": call_id, "name": wire_name(call), "arguments": arguments}
            results.append({"type": "function_call_output", "call_id": call_id, "output": _content(prompt, output)})
    return written + results


def _is_an_object(arguments: Any) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (ValueError, TypeError, RecursionError):
        return False


def _content(prompt: Prompt, item: UserText | ToolOutput) -> str | list[Json]:
    return [*_parts(item.text), *(_file(prompt, file) for file in item.files)] if item.files else item.text


def _parts(content: str | list[Json]) -> list[Json]:
    if isinstance(content, list):
        return content
    return [{"type": "input_text", "text": content}] if content else []


def _file(prompt: Prompt, file: FileRef) -> Json:
    if file.kind == "image":
        return {"type": "input_image", "image_url": data_uri(prompt, file), "detail": "auto"}
    return {"type": "input_file", "filename": file.name, "file_data": data_uri(prompt, file)}


def _with_user_messages_joined(items: list[Json]) -> list[Json]:
    """Joins neighbouring user messages, since a local server's template may refuse two in a row."""
    joined: list[Json] = []
    for item in items:
        if joined and joined[-1].get("role") == item.get("role") == "user":
            joined[-1] = {"role": "user", "content": [*_parts(joined[-1]["content"]), *_parts(item["content"])]}
        else:
            joined.append(item)
    return joined


class StreamReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._items: dict[object, Json] = {}  # In order, by the first index or id that each came with.
        self._keys: dict[object, object] = {}
        self._open: set[object] = set()
        self._streamed: set[object] = set()
        self._calls: dict[object, GrowingCall] = {}

    def completion(self) -> Completion | Failure:
        result = super().completion()
        messages = [item for item in self._items.values() if item.get("type") == "message"]
        final = [item for item in messages if item.get("phase") != "commentary"]
        if isinstance(result, Failure):
            return result
        is_over = result.finish == "stop" and not result.calls
        if is_over and messages and not final:  # Commentary is not the answer, so the model has only paused.
            return replace(result, finish="pause", text="")
        # The finished items have the last word, since a server may drop a delta, or send one under another name.
        final_text = "".join(answer_in(_text_of(item)) for item in (final if is_over else messages))
        return replace(result, text=well_formed(final_text)) if final_text and not self._open else result

    def _take(self, chunk: dict[str, Any]) -> None:
        kind = str(chunk.get("type") or "").removeprefix("response.")
        match kind:
            case "error":
                raise StreamError(json.dumps(chunk))
            case "output_item.added" | "output_item.done":
                self._note(self._key(chunk, chunk["item"].get("id")), chunk["item"], kind.endswith("done"))
            case "output_text.delta" | "refusal.delta":
                self._streamed.add(self._key(chunk, chunk.get("item_id")))
                self._add_text("text", chunk["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self._streamed.add(self._key(chunk, chunk.get("item_id")))
                self._add_text("reasoning", chunk["delta"])
            case "function_call_arguments.delta" if call := self._calls.get(self._key(chunk, chunk.get("item_id"))):
                self._add_arguments(call, chunk["delta"])
            case "completed" | "incomplete" | "failed":
                self._finish({"status": kind, **chunk["response"]})
            case "" if "output" in chunk:  # The server did not stream.
                self._finish(chunk)
            case "keepalive":
                self._ping()
            case _:
                if self._open:
                    self.signs_of_life += 1

    def _has_open_block(self) -> bool:
        return bool(self._open)

    def _key(self, event: Json, item_id: object) -> object:
        """Identifies an event's item. Some servers give no index, and some change an item's id between events."""
        names = [name for name in (event.get("output_index"), item_id) if name not in (None, "")] or ["only"]
        key = self._keys.get(names[0], names[0])
        self._keys |= dict.fromkeys(names, key)
        return key

    def _note(self, key: object, item: Json, done: bool) -> None:
        """Records an output item, and takes from a finished one any content that was not streamed."""
        self._items[key] = {name: value for name, value in item.items() if value is not None}
        self._open = self._open - {key} if done else self._open | {key}
        self.signs_of_life += 1
        for part in (item.get("content") or ()) if done and item["type"] == "message" else ():
            for cited in (part.get("annotations") or ()) if isinstance(part, dict) else ():
                self._cite(cited.get("url"), cited.get("title") or cited.get("filename"))
        self.may_be_silent = any(self._items[each]["type"] not in ("message", "function_call") for each in self._open)
        # headway offers no custom tools. As an ordinary call, this one gets an error that the model can read.
        if item["type"] == "custom_tool_call" and done:
            named = {name: item.get(name) for name in ("call_id", "name")}
            self._note(key, {"type": "function_call", **named, "arguments": item.get("input")}, done)
        elif item["type"] == "function_call":
            call = self._calls.get(key) or self._new_call()
            self._calls[key] = call
            call.wire_id = str(item.get("call_id") or "")
            call.name = str(item.get("name") or "")
            if done and call.parts and isinstance(item.get("arguments"), str) and item["arguments"]:
                call.parts = [item["arguments"]]
            elif done and not call.parts:
                self._add_arguments(call, item.get("arguments"))
        elif done and key not in self._streamed:
            self._streamed.add(key)
            if item["type"] in ("message", "reasoning"):
                self._add_text("text" if item["type"] == "message" else "reasoning", _text_of(item))

    def _finish(self, response: Json) -> None:
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            cached = count(details, "cached_tokens") or 0
            written = count(details, "cache_write_tokens")
            self.tokens = Tokens(
                count(usage, "input_tokens"), count(usage, "output_tokens"), cached, written, reported_cost(usage)
            )
        if response.get("error"):
            raise StreamError(json.dumps({"error": response["error"]}))
        for index, item in enumerate(response.get("output") or ()):
            key = self._keys.get(item.get("id"), index)
            if key in self._open or key not in self._items:
                self._note(key, item, done=True)
        # OpenAI charges for a search, and not for opening one of its pages.
        searches = [item for item in self._items.values() if item["type"] == "web_search_call"]
        self.tokens = replace(
            self.tokens,
            web_searches=sum((item.get("action") or {}).get("type", "search") == "search" for item in searches),
            file_searches=sum(item["type"] == "file_search_call" for item in self._items.values()),
        )
        reason = (response.get("incomplete_details") or {}).get("reason")
        statuses = (item.get("status") for item in self._items.values() if item["type"] == "message")
        status = response.get("status") or next((each for each in statuses if each), "completed")
        self.finish_reason = str(reason or status)
        self.done = True

    def _native(self) -> Native | None:
        items = list(self._items.values())
        while items and items[-1]["type"] == "reasoning":  # The API refuses a reasoning item that nothing follows.
            items.pop()
        if any(
            item["type"] == "reasoning" and not (item.get("encrypted_content") or item.get("content")) for item in items
        ):
            # Reasoning without content can be looked up only by a server that stored it, so it is left out. The other
            # items lose their ids, with which they would be refused for lacking their reasoning.
            plain = (item for item in items if item["type"] in ("message", "function_call"))
            items = [_without_id(item) for item in plain]
        if self._open:
            return None
        with_summaries = ({"summary": [], **item} if item.get("type") == "reasoning" else item for item in items)
        return Native("responses", tuple(with_summaries))


def _without_id(item: Json) -> Json:
    if item["type"] == "message":
        return {"role": "assistant", "content": _text_of(item)} | ({"phase": item["phase"]} if "phase" in item else {})
    return {name: value for name, value in item.items() if name != "id"}


def _text_of(item: Json) -> str:
    parts = [part for name in ("summary", "content") if isinstance(item.get(name), list) for part in item[name]]
    return "".join(str(part.get("text") or part.get("refusal") or "") for part in parts if isinstance(part, dict))
