"""One tool of an MCP server: its schema as providers take it, its validation, and its result."""

import base64
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import jsonschema
import mcp
import referencing
import regex

from headway._setup.file import File
from headway._setup.tool import Call
from headway._types.errors import InvalidInput, OutcomeUnknown, ToolFailed
from headway._types.records import ToolCall
from headway._types.settings import ActionType, Contract, Effect, ToolSpec
from headway._types.text import as_tool_name, preview
from headway.policies.models import schemas
from headway.policies.turn import lost_answers

Send = Callable[[str, dict[str, Any]], Awaitable[mcp.types.CallToolResult]]

_PATTERN_SECONDS = 1


class McpTool:
    action_type: ActionType | None = None
    in_thread = False
    validates_with_users_code = False

    def __init__(self, listed: mcp.types.Tool, server: str, timeout: float, send: Send, is_new: bool) -> None:
        self.listed_name = listed.name
        self.server = server
        self.is_new = is_new  # True if the server added the tool after this worker first listed its tools.
        self._schema = listed.input_schema
        self._send = send
        name = as_tool_name(listed.name if listed.name[:1].isalpha() or listed.name[:1] == "_" else f"_{listed.name}")
        self.spec = ToolSpec(
            name=name, description=listed.description or "", parameters=schemas.for_a_tool(self._schema)
        )
        self.argument_names = list(self.spec.parameters["properties"])
        self.contract = Contract(effect=_effect(listed.annotations), timeout=timeout)

    def prepared(self, call: ToolCall, workspace: Path) -> ToolCall:
        return call.but(arguments=self._validated(call.written))

    def revalidated(self, call: ToolCall, workspace: Path) -> ToolCall:
        return call.but(arguments=self._validated(call.arguments))

    def _validated(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if problem := _schema_violation(self._schema, arguments):
            raise InvalidInput(f"bad arguments: {problem.json_path}: {preview(problem.message, 300)}")
        properties = self._schema.get("properties")
        if not isinstance(properties, dict):
            properties = {}
        defaults = {
            name: schema["default"]
            for name, schema in properties.items()
            if isinstance(schema, dict) and schema.get("default") is not None
        }
        return defaults | arguments

    def typed(self, call: ToolCall) -> dict[str, Any]:
        return call.arguments

    async def run(self, tool_call: ToolCall, call: Call) -> object:
        result = await self._send(self.listed_name, tool_call.arguments)
        parts = [_part(block) for block in result.content]
        text = "\n".join(part for part in parts if isinstance(part, str))
        data = result.structured_content
        if data is not None and not _text_repeats(parts, data):
            parts.append(json.dumps(data, ensure_ascii=False))
            text = f"{text}\n{parts[-1]}".lstrip()
        if result.is_error:
            if lost_answers.tells_of_loss(text):
                raise OutcomeUnknown(preview(text, 300))
            raise ToolFailed(text)
        return parts if any(isinstance(part, File) for part in parts) else text


def _schema_violation(schema: dict[str, Any], arguments: dict[str, Any]) -> jsonschema.ValidationError | None:
    """Gives the most relevant way in which the arguments break the schema, or None."""
    with suppress(Exception):  # If the schema cannot be used here, validation is left to the server.
        draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        checker: Any = jsonschema.validators.extend(draft, {"pattern": _pattern})  # type: ignore[no-untyped-call]
        # An empty registry, so that a `$ref` in a server's schema is never fetched.
        error: jsonschema.ValidationError | None = jsonschema.exceptions.best_match(
            checker(schema, registry=referencing.Registry()).iter_errors(arguments)
        )
        return error
    return None


def _pattern(_: object, pattern: str, value: object, __: object) -> Iterator[jsonschema.ValidationError]:
    """Checks a `pattern` with `regex`, since `re` lacks ECMAScript's classes, has no time-out, and holds the GIL."""
    with suppress(regex.error, TimeoutError):  # A pattern that is invalid or too slow is left for the server to check.
        if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_SECONDS, concurrent=True):
            yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _effect(hints: mcp.types.ToolAnnotations | None) -> Effect:
    """A server's hint can make a call safe to retry. Only the configuration can make its result reusable."""
    return "idempotent" if hints and (hints.read_only_hint or hints.idempotent_hint) else "write"


def _part(block: Any) -> str | File:
    """Converts one content block of a result to text or a file."""
    inner = getattr(block, "resource", block)
    text = getattr(inner, "text", None)
    if isinstance(text, str):
        return text
    uri = str(getattr(inner, "uri", ""))
    data = getattr(inner, "data", None) or getattr(inner, "blob", None)
    if not data:
        about = filter(None, (uri, getattr(inner, "name", ""), getattr(inner, "description", "")))
        return f"[{block.type}: {', '.join(about)}]"
    try:
        return File(base64.b64decode(data), inner.mime_type or "", uri.rpartition("/")[2])
    except ValueError as error:
        return f"[{block.type} not shown: {error}]"


def _text_repeats(parts: list[str | File], data: Any) -> bool:
    """Says whether the text parts already hold the structured result.

    Most servers repeat it as text: whole, without its `result` wrapper, or as one block for each record.
    """
    texts = [part for part in parts if isinstance(part, str)]
    values = []
    for text in texts:
        try:
            values.append(json.loads(text))
        except (ValueError, RecursionError):
            values.append(text)
    forms = [values, texts, *values, *texts]
    return bool(texts) and any(data in (form, {"result": form}) for form in forms)
