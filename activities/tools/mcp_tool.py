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
        self.is_new = is_new  # The server has added it since it was first asked.
        self._schema = listed.input_schema
        self._send = send
        name = as_tool_name(listed.name if listed.name[:1].isalpha() or listed.name[:1] == "_" else f"_{listed.name}")
        self.spec = ToolSpec(
            name=name, description=listed.description or "", parameters=schemas.for_a_tool(self._schema)
        )
        self.contract = Contract(effect=_effect(listed.annotations), timeout=timeout)

    def prepare(self, written: dict[str, Any], workspace: Path) -> dict[str, Any]:
        return self.validated(written, workspace)

    def validated(self, arguments: dict[str, Any], workspace: Path) -> dict[str, Any]:
        if problem := _problem(self._schema, arguments):
            raise InvalidInput(f"bad arguments: {problem.json_path}: {preview(problem.message, 300)}")
        properties = own.items() if isinstance(own := self._schema.get("properties"), dict) else ()
        return {
            name: p["default"] for name, p in properties if isinstance(p, dict) and p.get("default") is not None
        } | arguments

    def typed(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments

    async def run(self, arguments: dict[str, Any], call: Call) -> object:
        result = await self._send(self.listed_name, arguments)
        parts = [_part(block) for block in result.content]
        text = "\n".join(part for part in parts if isinstance(part, str))
        if (data := result.structured_content) is not None and not _says_the_same(parts, data):
            parts.append(json.dumps(data, ensure_ascii=False))
            text = f"{text}\n{parts[-1]}".lstrip()
        if result.is_error:
            raise OutcomeUnknown(preview(text, 300)) if lost_answers.tells_of_loss(text) else ToolFailed(text)
        return parts if any(isinstance(part, File) for part in parts) else text


def _problem(schema: dict[str, Any], arguments: dict[str, Any]) -> jsonschema.ValidationError | None:
    """A schema that cannot be used here is left to its server."""
    with suppress(Exception):
        draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        checker: Any = jsonschema.validators.extend(draft, {"pattern": _pattern})  # type: ignore[no-untyped-call]
        # An empty registry, so that a `$ref` in a server's schema is never fetched.
        found: jsonschema.ValidationError | None = jsonschema.exceptions.best_match(
            checker(schema, registry=referencing.Registry()).iter_errors(arguments)
        )
        return found
    return None


def _pattern(_: object, pattern: str, value: object, __: object) -> Iterator[jsonschema.ValidationError]:
    """`re` lacks ECMAScript's classes, and can neither time out nor let other threads run."""
    with suppress(regex.error, TimeoutError):
        if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_SECONDS, concurrent=True):
            yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _effect(hints: mcp.types.ToolAnnotations | None) -> Effect:
    """A hint may make a call safe to retry. Only the configuration can make its result reusable."""
    return "idempotent" if hints and (hints.read_only_hint or hints.idempotent_hint) else "write"


def _part(block: Any) -> str | File:
    inner = getattr(block, "resource", block)
    if isinstance(text := getattr(inner, "text", None), str):
        return text
    uri = str(getattr(inner, "uri", ""))
    if not (data := getattr(inner, "data", None) or getattr(inner, "blob", None)):
        about = filter(None, (uri, getattr(inner, "name", ""), getattr(inner, "description", "")))
        return f"[{block.type}: {', '.join(about)}]"
    try:
        return File(base64.b64decode(data), inner.mime_type or "", uri.rpartition("/")[2])
    except ValueError as error:
        return f"[{block.type} not shown: {error}]"


def _says_the_same(parts: list[str | File], data: Any) -> bool:
    """Most servers repeat their structured result as text, some of them wrapped, or a record to a block."""
    texts, values = [part for part in parts if isinstance(part, str)], []
    for text in texts:
        try:
            values.append(json.loads(text))
        except (ValueError, RecursionError):
            values.append(text)
    forms = [values, texts, *values, *texts]
    return bool(texts) and any(data in (form, {"result": form}) for form in forms)
