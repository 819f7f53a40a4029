"""The wire format of Gemini's own API, at Google AI and on Vertex."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from pydantic.alias_generators import to_camel

from headway._setup.endpoint import Endpoint
from headway._types.completion import Native, Tokens
from headway._types.files import FileRef
from headway._types.prompt import Exchange, Prompt, UserText, files_of
from headway._types.text import preview
from headway.activities.model.dialects.call_ids import CallIds, wire_name
from headway.activities.model.dialects.reading import Reader, count
from headway.activities.model.dialects.writing import (
    Json,
    Prefix,
    Rendered,
    address,
    ends_with_the_model,
    merged,
    with_providers_tools,
    without_format,
    without_tool_settings,
)
from headway.policies import wording

_SIGNATURE = "thoughtSignature"
_FOREIGN_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()
_BEFORE_GEMINI_3 = re.compile(r"gemini-[12]\b|gemma")
_DOES_NOT_THINK = re.compile(r"gemini-(1\b|2\.0)|gemma")
_BUDGETS = {"none": 0, "low": 2048, "medium": 8192, "high": 24_576}
# Settings as they are written for chat completions, with their names in `generationConfig`.
_GENERATION_SETTINGS = {
    **{
        name: to_camel(name)
        for name in ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
    },
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "maxOutputTokens"),
    "stop": "stopSequences",
}


def url(endpoint: Endpoint) -> str:
    base = endpoint.base_url
    publisher = "/publishers/google" if endpoint.is_on_vertex and "/publishers/" not in base else ""
    model = quote(endpoint.model_name.removeprefix("models/"), "@")
    return address(base, f"{publisher}/models/{model}:streamGenerateContent", "alt=sse")


def headers(endpoint: Endpoint, key: str) -> dict[str, str]:
    return {"x-goog-api-key": key} if key else {}


def needs_output_limit(endpoint: Endpoint) -> bool:
    return False


def output_settings(endpoint: Endpoint) -> Json:
    limit = _settings(endpoint).get("generationConfig", {}).get("maxOutputTokens")
    return {"max_tokens": limit} if limit else {}


def takes_any_number_of_tools(endpoint: Endpoint) -> bool:
    return False


def render(prompt: Prompt, endpoint: Endpoint) -> Rendered:
    declarations = [
        {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
        for tool in prompt.tools
    ]
    ids = CallIds(endpoint.name, r"[\w-]{1,64}")
    prefix = Prefix(prompt, endpoint, prompt.instructions, declarations)
    takes_files_in_results = not _BEFORE_GEMINI_3.search(endpoint.model_name)
    contents: list[Json] = []

    def add(role: str, parts: list[Json]) -> None:
        prefix.add(parts)
        if parts and role == "model" and not contents:  # An imported conversation may begin with the model.
            contents.append({"role": "user", "parts": _text(wording.GO_ON)})
        # Results have a content to themselves.
        if contents and contents[-1]["role"] == role and "functionResponse" not in contents[-1]["parts"][0]:
            contents[-1]["parts"] += parts
        elif parts:
            contents.append({"role": role, "parts": [*parts]})

    for item in prompt.items:
        if isinstance(item, UserText):
            add("user", [*(_file(prompt, file) for file in item.files), *_text(item.text)])
            continue
        said, results = _exchange(prompt, item, prefix.native_items(item.reply), ids, takes_files_in_results)
        add("model", said)
        add("user", results)
        if files_of(item) and not takes_files_in_results:
            add("user", [*_text(wording.FILES_OF_THE_RESULTS), *(_file(prompt, file) for file in files_of(item))])
    if ends_with_the_model(prompt):
        add("user", _text(wording.GO_ON))
    return Rendered({**_fields(prompt, endpoint, declarations), "contents": contents}, prefix.digest())


def _fields(prompt: Prompt, endpoint: Endpoint, declarations: list[Json]) -> Json:
    settings = without_format(_settings(endpoint)) if prompt.is_summary else _settings(endpoint)
    is_older = bool(_BEFORE_GEMINI_3.search(endpoint.model_name))
    own = [{"functionDeclarations": declarations}] if declarations else []
    tools = with_providers_tools(own, settings.pop("tools", None), prompt)
    config: Json = {}
    fields: Json = {"generationConfig": config}
    if prompt.instructions:
        fields["systemInstruction"] = {"parts": _text(prompt.instructions)}
    if tools:
        fields["tools"] = tools
    else:
        settings = without_tool_settings(settings)
    if own and tools != own and not (is_older or endpoint.is_on_vertex):  # Google AI mixes the two kinds only so.
        fields["toolConfig"] = {"includeServerSideToolInvocations": True}
    if prompt.max_output_tokens:
        config["maxOutputTokens"] = prompt.max_output_tokens
    if prompt.output_schema and not (tools and is_older):
        config |= {"responseMimeType": "application/json", "responseJsonSchema": prompt.output_schema}
    if "thinkingConfig" not in settings.get("generationConfig", {}) and (thinking := _thinking(endpoint)):
        config["thinkingConfig"] = thinking
    return merged(fields, settings)


def _thinking(endpoint: Endpoint) -> Json:
    """Gives `thinkingConfig`. It asks for the thoughts, because they show that a silent model has not stalled."""
    name = endpoint.model_name
    effort = endpoint.model.reasoning_effort or endpoint.model.settings.get("reasoning_effort")
    if _DOES_NOT_THINK.search(name):
        return {}
    config: Json = {} if effort == "none" else {"includeThoughts": True}
    if effort is None:
        return config
    # No Pro model can turn its thinking off, and nor can any from Gemini 3 on. Those get the least that they take.
    if _BEFORE_GEMINI_3.search(name):
        return config | {"thinkingBudget": max(_BUDGETS.get(effort, 0), 128 if "-pro" in name else 0)}
    least = "MINIMAL" if re.search(r"gemini-3(\.[1-6])?-flash", name) else "LOW"
    return config | {"thinkingLevel": least if effort == "none" else str(effort).upper()}


def _settings(endpoint: Endpoint) -> Json:
    """Gives the settings in Gemini's own places and spelling, so that they merge with headway's."""
    result: Json = {}
    for name, value in endpoint.model.settings.items():
        change: Json = {to_camel(name): value}
        if name in _GENERATION_SETTINGS:
            value = [value] if name == "stop" and isinstance(value, str) else value
            change = {"generationConfig": {_GENERATION_SETTINGS[name]: value}}
        elif to_camel(name) in ("generationConfig", "toolConfig") and isinstance(value, Mapping):
            change = {to_camel(name): {to_camel(key): inner for key, inner in value.items()}}
        if name != "reasoning_effort":
            result = merged(result, change)
    return result


def _exchange(
    prompt: Prompt, exchange: Exchange, native: tuple[Json, ...], ids: CallIds, with_files: bool
) -> tuple[list[Json], list[Json]]:
    """Gives the model's parts for one reply, and the parts for its results."""
    reply = exchange.reply
    said = [*native] or [*_text(reply.text), *({"functionCall": {"args": call.written}} for call in reply.calls)]
    results: list[Json] = []
    calls = zip(reply.calls, exchange.results, strict=True)
    for position, part in enumerate(said):
        if "functionCall" in part:
            call, output = next(calls)
            named = {"name": wire_name(call), "id": ids.of(reply, call)}
            # Gemini 3 refuses a step whose first call has no signature.
            stand_in = {} if results else {_SIGNATURE: _FOREIGN_SIGNATURE}
            said[position] = stand_in | part | {"functionCall": {"args": {}} | part["functionCall"] | named}
            # As an object, a result could hold a `$ref`, which Gemini would take for a reference to a file.
            response: Json = {**named, "response": {"error" if output.failed else "output": output.text}}
            if output.files and with_files:
                response["parts"] = [_file(prompt, file) for file in output.files]
            results.append({"functionResponse": response})
    return said, results


def _text(text: str) -> list[Json]:
    return [{"text": text}] if text.strip() else []


def _file(prompt: Prompt, file: FileRef) -> Json:
    return {"inlineData": {"mimeType": file.media_type, "data": prompt.data[file.digest]}}


class StreamReader(Reader):
    """Each event is a small whole response."""

    SHOWS_PROGRESS = False  # A call comes whole, however long it takes to write.

    def __init__(self) -> None:
        super().__init__()
        self._runs: list[list[Json]] = []  # Each holds the pieces of one part.
        self._is_signed = False  # Whether the last run has a signature.
        self._searches: set[str] = set()

    def _take(self, chunk: dict[str, Any]) -> None:
        self._note_labels({"id": chunk.get("responseId"), "model": chunk.get("modelVersion")})
        feedback = chunk.get("promptFeedback") or {}
        if feedback.get("blockReason"):
            self.finish_reason = f"prompt_filter_{feedback['blockReason']}"
            self.finish_detail = str(feedback.get("blockReasonMessage") or "")
        for candidate in (chunk.get("candidates") or [])[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._take_part(part)
            self._take_sources(candidate)
            if candidate.get("finishReason"):
                self.finish_reason = str(candidate["finishReason"])
                self.finish_detail = preview(str(candidate.get("finishMessage") or ""), 300)
        self._take_usage(chunk.get("usageMetadata") or {})

    def _take_part(self, part: Json) -> None:
        self.signs_of_life += 1
        if function := part.get("functionCall"):
            call = self._new_call()
            call.wire_id = str(function.get("id") or "")
            call.name = str(function.get("name") or "")
            self._add_arguments(call, json.dumps(function.get("args") or {}))
        self._add_text("reasoning" if part.get("thought") else "text", part.get("text"))
        last = self._runs[-1][0] if self._runs else {}
        is_same_text = "text" in part and "text" in last and bool(part.get("thought")) == bool(last.get("thought"))
        if not is_same_text or (self._is_signed and _SIGNATURE in part):
            self._runs.append([])
            self._is_signed = False
        self._runs[-1].append(part)
        self._is_signed |= _SIGNATURE in part

    def _take_sources(self, candidate: Json) -> None:
        grounding = candidate.get("groundingMetadata") or {}
        self._searches.update(filter(None, grounding.get("webSearchQueries") or ()))
        sources = [
            each.get("web") or each.get("retrievedContext") or {} for each in grounding.get("groundingChunks") or ()
        ]
        cited = candidate.get("citationMetadata") or {}
        for source in [*sources, *(cited.get("citations") or cited.get("citationSources") or ())]:
            self._cite(source.get("uri"), source.get("title") or source.get("fileSearchStore"), source.get("text"))

    def _take_usage(self, usage: Json) -> None:
        """These are running totals. What the provider's own tools fetched is billed as input."""
        prompt = count(usage, "promptTokenCount")
        if prompt is not None:
            self.tokens = Tokens(
                input=prompt + (count(usage, "toolUsePromptTokenCount") or 0),
                output=(count(usage, "candidatesTokenCount") or 0) + (count(usage, "thoughtsTokenCount") or 0),
                cached=count(usage, "cachedContentTokenCount") or 0,
            )
        self.tokens = replace(self.tokens, web_searches=len(self._searches))

    def _native(self) -> Native | None:
        parts = []
        for run in self._runs:
            part = {name: value for piece in run for name, value in piece.items()}
            if "text" in part:
                part["text"] = "".join(piece["text"] for piece in run)
            if part.get("text") != "" or _SIGNATURE in part:
                parts.append(part)
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        is_whole = len(calls) == len(self.calls) and all(isinstance(call.get("args", {}), dict) for call in calls)
        has_content = calls or self._joined("text").strip()
        return Native("gemini", tuple(parts)) if is_whole and has_content else None
