"""One tool of an MCP server: its schema as providers take it, its validation, and its result."""

import base64
import json
from collections.abc import Awaitable, Callable
from typing import Any

import mcp

from headway._setup.file import File
from headway._setup.tool import Call
from headway._types.errors import OutcomeUnknown, ToolFailed
from headway._types.records import ToolCall
from headway._types.settings import Contract, Effect, ToolSpec
from headway._types.text import as_tool_name, preview
from headway.activities.tools.json_schema import SchemaTool
from headway.policies import wording
from headway.policies.turn import lost_answers

Send = Callable[[str, dict[str, Any]], Awaitable[mcp.types.CallToolResult]]


class McpTool(SchemaTool):
    is_checked_elsewhere = True  # By its server.

    def __init__(self, listed: mcp.types.Tool, server: str, timeout: float, send: Send, is_new: bool) -> None:
        name = as_tool_name(listed.name if listed.name[:1].isalpha() or listed.name[:1] == "_" else f"_{listed.name}")
        spec = ToolSpec(name=name, description=listed.description or "", parameters=listed.input_schema)
        super().__init__(spec, Contract(effect=_effect(listed.annotations), timeout=timeout))
        self.listed_name = listed.name
        self.server = server
        self.is_new = is_new  # True if the server added the tool after this worker first listed its tools.
        self._send = send

    async def run(self, tool_call: ToolCall, call: Call) -> object:
        result = await self._send(self.listed_name, tool_call.arguments)
        parts = [_part(block) for block in result.content if _is_for_the_model(block)]
        for_the_user = [_part(block) for block in result.content if not _is_for_the_model(block)]
        for part in for_the_user:
            call.progress(part if isinstance(part, str) else wording.file_named(part._ref))
        data = result.structured_content
        if data is not None and not (_text_repeats(parts, data) or _text_repeats(for_the_user, data)):
            parts.append(json.dumps(data, ensure_ascii=False))
        if for_the_user:
            parts.append(wording.ONLY_FOR_THE_USER)
        text = "\n".join(part for part in parts if isinstance(part, str))
        if result.is_error:
            if lost_answers.tells_of_loss(text):
                raise OutcomeUnknown(preview(text, 300))
            raise ToolFailed(text)
        return parts if any(isinstance(part, File) for part in parts) else text


def _effect(hints: mcp.types.ToolAnnotations | None) -> Effect:
    """A server's hint can make a call safe to retry. Only the configuration can make its result reusable."""
    return "idempotent" if hints and (hints.read_only_hint or hints.idempotent_hint) else "write"


def _is_for_the_model(block: Any) -> bool:
    audience = block.annotations and block.annotations.audience
    return not audience or "assistant" in audience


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
