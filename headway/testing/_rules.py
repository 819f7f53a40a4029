"""What real providers refuse. Each check gives the words of a 400, or None."""

import hashlib
import json
import re
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

from headway.policies.models.schemas import referred

Json = dict[str, Any]

_MAX_TOOLS = 128
_SCHEMA_FIELDS = ("parameters", "input_schema", "parametersJsonSchema")
_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_ONLY_IN_CHAT = (
    "messages",
    "seed",
    "stop",
    "max_tokens",
    "max_completion_tokens",
    "reasoning_effort",
    "response_format",
)


def seal(body: Json, before: list[Json], place: object) -> str:
    """Signs a thought to its model, to all that came before it, and to its place in its reply."""
    opening = [body.get(name) for name in ("model", "system", "instructions", "tools", "toolConfig")]
    text = json.dumps(_unmarked([opening, before, place]), sort_keys=True)
    return f"sealed-{hashlib.sha256(text.encode()).hexdigest()[:24]}"


def refusal(dialect: str, body: Json, seals: Mapping[str, Container[str]]) -> str | None:
    """`seals` has those under which each thought has been given out."""
    checks: dict[str, Callable[[Json], Iterator[str]]] = {
        "openai": _chat,
        "anthropic": partial(_messages, seals=seals),
        "responses": _responses,
    }
    return next(of_tools(dialect, body), None) or next(checks[dialect](body), None)


def _unmarked(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _unmarked(inner) for name, inner in value.items() if name != "cache_control"}
    if isinstance(value, list):
        return [_unmarked(inner) for inner in value if not (isinstance(inner, dict) and "cachePoint" in inner)]
    return value


def tools_in(body: Json) -> list[Json]:
    """Gives each tool's own description, without its dialect's wrapping."""
    listed = body.get("tools") or (body.get("toolConfig") or {}).get("tools") or ()
    flat = (each for tool in listed for each in tool.get("functionDeclarations", [tool]))
    return [tool.get("function") or tool.get("toolSpec") or tool.get("systemTool") or tool for tool in flat]


def of_tools(dialect: str, body: Json) -> Iterator[str]:
    tools = [tool for tool in tools_in(body) if tool.get("type") in (None, "function", "custom") and "name" in tool]
    if len(tools) > _MAX_TOOLS and dialect not in ("anthropic", "converse"):
        yield f"Invalid 'tools': array too long. Expected at most {_MAX_TOOLS}, but got {len(tools)}."
    if len({tool["name"] for tool in tools}) < len(tools):
        yield "tools: Tool names must be unique."
    for tool in tools:
        schema = next(filter(None, map(tool.get, _SCHEMA_FIELDS)), None) or tool.get("inputSchema", {}).get("json")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool["name"]):
            yield f"Invalid name for the function {tool['name']!r}."
        if schema is None:
            continue
        if schema.get("type") != "object" or {"oneOf", "anyOf", "allOf"} & set(schema):
            yield f"Invalid schema for function {tool['name']!r}: it must be an object, with no union at the top level."
        if "properties" not in schema and dialect != "anthropic":
            yield f"Invalid schema for function {tool['name']!r}: object schema missing properties."
        yield from (
            f"Invalid schema for function {tool['name']!r}: {flaw}." for flaw in _flaws(schema, schema, dialect)
        )


def _flaws(node: object, root: Json, dialect: str) -> Iterator[str]:
    if not isinstance(node, dict):
        yield from () if isinstance(node, bool) else [f"{node!r} is not a schema"]
        return
    types = node.get("type", [])
    yield from (
        f"{each!r} is not a type" for each in (types if isinstance(types, list) else [types]) if each not in _TYPES
    )
    if types == "array" and "items" not in node and dialect != "anthropic":
        yield "array schema missing items"
    if "$ref" in node and referred(node["$ref"], root) is None:
        yield f"the reference {node['$ref']!r} leads nowhere"
    named = (each for key in ("properties", "$defs") for each in (node.get(key) or {}).values())
    members = (each for key in ("anyOf", "oneOf", "allOf") for each in node.get(key) or ())
    for inner in (*named, *members, node.get("items", True)):
        yield from _flaws(inner, root, dialect)


def paired(steps: list[tuple[list[str], list[str]]]) -> Iterator[str]:
    """Each step is the ids of its calls, and those of the results that follow them at once."""
    every = [call_id for calls, _ in steps for call_id in calls]
    if "" in every or len(set(every)) < len(every):
        yield "The ids of tool calls must be unique."
    for calls, results in steps:
        if sorted(calls) != sorted(results):
            yield f"Each tool call must be followed by its result, but the calls {calls} have the results {results}."


def _chat(body: Json) -> Iterator[str]:
    steps: list[tuple[list[str], list[str]]] = [([], [])]
    for message in body["messages"]:
        if message["role"] == "tool":
            steps[-1][1].append(message["tool_call_id"])
            if not isinstance(content := message["content"], str) and any(part["type"] != "text" for part in content):
                yield "A message with the role 'tool' can hold only text."
        else:
            steps.append(([call["id"] for call in message.get("tool_calls") or ()], []))
    yield from paired(steps)


def _messages(body: Json, seals: Mapping[str, Container[str]]) -> Iterator[str]:
    messages = body["messages"]
    steps = []
    blocks = [
        m["content"] if isinstance(m["content"], list) else [{"type": "text", "text": m["content"]}] for m in messages
    ]
    for said, following in pairwise([[], *blocks, []]):
        steps.append(
            (
                [b["id"] for b in said if b["type"] == "tool_use"],
                [b["tool_use_id"] for b in following if b["type"] == "tool_result"],
            )
        )
    yield from paired(steps)
    marked = [*(body.get("system") or ()), *(block for content in blocks for block in content), body]
    lifetimes = [
        each["cache_control"].get("ttl", "5m") for each in marked if isinstance(each, dict) and "cache_control" in each
    ]
    if lifetimes != sorted(lifetimes) or ("cache_control" in body and len(set(lifetimes[-2:])) > 1):
        yield "cache_control: the ttl of each mark must agree with those of the marks before it."
    if "max_tokens" not in body:
        yield "max_tokens: Field required"
    elif (body.get("thinking") or {}).get("budget_tokens", 0) >= body["max_tokens"]:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`."
    for number, content in enumerate(blocks):
        if not content or any(block["type"] == "text" and not block["text"].strip() for block in content):
            yield f"messages.{number}: content must not be empty."
        for place, block in enumerate(content):
            given = seals.get(block.get("thinking", "")) if block["type"] == "thinking" else None
            if given is not None and seal(body, messages[:number], place) not in given:
                yield f"messages.{number}.content.{place}: Invalid `signature` in `thinking` block"


def _responses(body: Json) -> Iterator[str]:
    items: list[Json] = body["input"] if isinstance(body["input"], list) else []
    calls, outputs = (
        [i["call_id"] for i in items if i.get("type") == kind] for kind in ("function_call", "function_call_output")
    )
    yield from (f"Unknown parameter: {name!r}." for name in _ONLY_IN_CHAT if name in body)
    yield from paired([(calls, outputs)])
    firsts = {item["call_id"]: item["type"] for item in reversed(items) if "call_id" in item}
    yield from (
        f"No call comes before the output {name!r}." for name, kind in firsts.items() if kind.endswith("output")
    )
    for number, (item, following) in enumerate(pairwise([*items, Json()])):
        if item.get("type") == "reasoning" and (sealed := item.get("encrypted_content") or "").startswith("sealed-"):
            if following.get("id") is None:
                yield f"Item {item.get('id')!r} of type 'reasoning' was provided without its required following item."
            if sealed != seal(body, items[:number], 0):
                yield f"The encrypted content for item {item.get('id')!r} could not be verified."
