"""What Gemini's own API and Bedrock's Converse refuse. Each check gives the words of a 400."""

import base64
import re
from collections.abc import Iterator
from itertools import pairwise

from headway.testing._rules import Json, paired, seal

_GEMINI_FIELDS = {
    *("contents", "systemInstruction", "generationConfig", "tools", "toolConfig", "safetySettings", "cachedContent"),
    *("labels", "modelArmorConfig", "serviceTier"),
}
_CONVERSE_FIELDS = {
    *("messages", "system", "inferenceConfig", "toolConfig", "guardrailConfig", "additionalModelRequestFields"),
    *("promptVariables", "additionalModelResponseFieldPaths", "requestMetadata", "performanceConfig", "serviceTier"),
    *("outputConfig", "projectIdentifier"),
}
_STAND_IN = base64.b64encode(b"skip_thought_signature_validator").decode()
_MAX_CACHE_POINTS = 4


def gemini_seal(model: str) -> str:
    return base64.b64encode(f"sealed for {model}".encode()).decode()


def gemini(body: Json, model: str) -> Iterator[str]:
    yield from (f'Invalid JSON payload received. Unknown name "{name}".' for name in body.keys() - _GEMINI_FIELDS)
    config = body.get("generationConfig") or {}
    if {"thinkingLevel", "thinkingBudget"} <= set(config.get("thinkingConfig") or ()):
        yield "You can only set only one of thinking budget and thinking level."
    for declaration in (each for tool in body.get("tools") or () for each in tool.get("functionDeclarations", ())):
        if not re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", declaration["name"]):
            yield "Invalid function name. Must start with a letter or an underscore."
        if re.search(r"'(\$schema|const|additionalProperties)':", str(declaration.get("parameters"))):
            yield "Invalid JSON payload received. Unknown name in function_declarations.parameters."
    contents = body.get("contents") or []
    if not contents or contents[0]["role"] != "user" or contents[-1]["role"] != "user":
        yield "Please ensure that multiturn requests begin and end with a user role."
    steps = []
    nothing: Json = {"parts": []}
    for said, following in pairwise([nothing, *contents, nothing]):
        calls = [part for part in said["parts"] if "functionCall" in part]
        results = [part["functionResponse"] for part in following["parts"] if "functionResponse" in part]
        if [part["functionCall"]["name"] for part in calls] != [result.get("name") for result in results]:
            yield "Please ensure that each function call part has its function response part."
        if not all(
            isinstance(each, dict)
            for each in [*(r.get("response") for r in results), *(c["functionCall"].get("args", {}) for c in calls)]
        ):
            yield "Invalid value: a call's args and a function's response must be objects."
        if any(
            "'$ref':" in str({k: v for k, v in result["response"].items() if not isinstance(v, str)})
            for result in results
        ):
            yield "The referenced name in function_response.response does not match a display_name."
        if calls and "thoughtSignature" not in calls[0]:
            yield "Function call is missing a thought_signature in functionCall parts."
        steps.append(
            (
                [c["functionCall"]["id"] for c in calls if "id" in c["functionCall"]],
                [r["id"] for r in results if "id" in r],
            )
        )
    yield from paired(steps)
    for content in contents:
        if not content["parts"] or {"text": ""} in content["parts"]:
            yield "contents.parts must not be empty."
        if any(
            part.get("thoughtSignature", _STAND_IN) not in (_STAND_IN, gemini_seal(model)) for part in content["parts"]
        ):
            yield "Corrupted thought signature."


def converse(body: Json, model: str) -> Iterator[str]:
    yield from (
        f"Malformed input request: extraneous key [{name}] is not permitted." for name in body.keys() - _CONVERSE_FIELDS
    )
    messages = body.get("messages") or []
    if [message["role"] for message in messages] != (["user", "assistant"] * len(messages))[: len(messages) | 1]:
        yield "A conversation must start and end with a user message, and alternate between user and assistant roles."
    blocks = [block for message in messages for block in message["content"]]
    results = [block["toolResult"] for block in blocks if "toolResult" in block]
    every = [*(body.get("system") or ()), *blocks, *(block for result in results for block in result["content"])]
    if any(len(block) != 1 for block in every):
        yield "Invalid number of parameters set for tagged union structure."
    if not all(each["content"] for each in [*messages, *results]) or any(not b.get("text", "-").strip() for b in every):
        yield "The text field in the ContentBlock object is blank."
    if sum("cachePoint" in block for block in every) > _MAX_CACHE_POINTS:
        yield f"A maximum of {_MAX_CACHE_POINTS} blocks with cache_control may be provided."
    names = [block["document"]["name"] for block in every if "document" in block]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"( ?[A-Za-z0-9()\[\]-])+", name) for name in names):
        yield "Document names must be unique, and hold only letters, digits, single spaces, hyphens and brackets."
    yield from _converse_tools(body, bool(results))
    steps = []
    nothing: Json = {"content": []}
    for number, (said, following) in enumerate(pairwise([nothing, *messages, nothing]), -1):
        uses = [block["toolUse"] for block in said["content"] if "toolUse" in block]
        answers = [] if following.get("role") == "assistant" else following["content"]
        own = [use["toolUseId"] for use in uses if use.get("type") != "server_tool_use"]
        steps.append((own, [block["toolResult"]["toolUseId"] for block in answers if "toolResult" in block]))
        if not all(
            re.fullmatch(r"[A-Za-z0-9_.:-]{1,64}", use["toolUseId"]) and isinstance(use["input"], dict) for use in uses
        ):
            yield "Value at 'toolUse' failed to satisfy constraint."
        for place, block in enumerate(said["content"]):
            signature = block.get("reasoningContent", {}).get("reasoningText", {}).get("signature", "")
            if signature.startswith("sealed-") and signature != seal(
                {**body, "model": model}, messages[:number], place
            ):
                yield f"messages.{number}.content.{place}: Invalid `signature` in `thinking` block"
    yield from paired(steps)
    thinking = (body.get("additionalModelRequestFields") or {}).get("thinking") or {}
    if thinking.get("budget_tokens", 0) >= (body.get("inferenceConfig") or {}).get("maxTokens", 4096):
        yield "`max_tokens` must be greater than `thinking.budget_tokens`."


def _converse_tools(body: Json, has_results: bool) -> Iterator[str]:
    config = body.get("toolConfig")
    if (has_results or config is not None) and not (config and config.get("tools")):
        yield "The toolConfig field must be defined when using toolUse and toolResult content blocks."
    for tool in (config or {}).get("tools", ()):
        if tool.get("toolSpec", {}).get("description") == "":
            yield "Value at 'toolSpec.description' failed to satisfy constraint: it must not be empty."
