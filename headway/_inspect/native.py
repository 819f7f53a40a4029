"""Turns agents' own transcripts into the chat messages that `transcripts` reads."""

import json
import re
from collections.abc import Iterator
from typing import Any

from headway._inspect import chat
from headway._inspect.chat import Json

_EXIT_CODE = re.compile(r'(?:^Process exited with code |^Exit code: |"exit_code": ?)(-?\d+)', re.MULTILINE)
_CODEX_HEADER = re.compile(r"^(?:Chunk ID|Wall time|Original token count):? .*\n", re.MULTILINE)
_CODEX_LINES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_CODEX_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant", "tool": "tool", "system": "system"}


class SessionLog:
    """A file of Claude Code's or Codex's, in which a line is an event. Each sub-agent in it is a run of its own."""

    def __init__(self) -> None:
        self.runs: dict[str, list[Json]] = {}
        self._replies: dict[object, Json] = {}
        self._seen: set[object] = set()

    @staticmethod
    def takes(line: Any) -> bool:
        if not isinstance(line, dict) or "messages" in line or "schema_version" in line:
            return False
        of_claude = "type" in line and not line.keys().isdisjoint(("sessionId", "uuid", "leafUuid", "messageId"))
        is_streamed = line.get("type") in ("system", "user", "assistant") and "session_id" in line
        of_early_codex = "record_type" in line or line.keys() >= {"id", "timestamp", "instructions"}
        return of_claude or is_streamed or of_early_codex or (line.get("type") in _CODEX_LINES and "payload" in line)

    def add(self, line: Json) -> None:
        if line.get("type") in ("user", "assistant") and "message" in line:
            self._add_of_claude(line, line["message"])
        else:
            self._add_of_codex(line.get("type"), line.get("payload", line), self.runs.setdefault("", []))

    def _add_of_claude(self, line: Json, message: Json) -> None:
        if line.get("isMeta") or line.get("toolDenialKind") or line.get("uuid") in self._seen:
            return
        if "uuid" in line:
            self._seen.add(line["uuid"])
        # A session's file marks a sub-agent's lines as a side chain. `stream-json` names the call that started it.
        agent = line.get("agentId", "sub-agent") if line.get("isSidechain") else line.get("parent_tool_use_id")
        messages = self.runs.setdefault(str(agent or ""), [])
        content = message.get("content")
        blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
        # Claude Code writes a line for each block of a reply, and they share the reply's id.
        if line["type"] == "assistant" and (reply := self._replies.get((agent, message.get("id")))):
            reply |= {"content": reply["content"] + blocks, "usage": message.get("usage")}
            return
        messages.append({"role": line["type"], "content": blocks, "usage": message.get("usage")})
        if "id" in message:
            self._replies[agent, message["id"]] = messages[-1]

    def _add_of_codex(self, envelope: Any, item: Json, messages: list[Json]) -> None:
        kind = item.get("type")
        last = next((m for m in reversed(messages) if m["role"] == "assistant"), None)
        if kind == "token_count" and last and (info := item.get("info")):
            last["usage"] = info.get("last_token_usage")
        elif envelope == "compacted" or (kind == "message" and item["role"] == "user"):
            messages.append(chat.user(item.get("content")))
        elif kind in _CODEX_CALLS or (kind == "message" and item["role"] == "assistant"):
            given = item.get("arguments") or item.get("action") or {"input": item.get("input")}
            calls = [(item.get("call_id"), item.get("name", "shell"), given)] if kind != "message" else []
            reply = chat.reply(item.get("content"), calls)
            if last and messages[-1] is last:
                last["tool_calls"] += reply["tool_calls"]
            else:
                messages.append(reply)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            output = item["output"]
            text = output if isinstance(output, str) else "\n".join(map(_part, output))
            status = _EXIT_CODE.search(f"{text[:400]}\n{text[-200:]}")
            messages.append(
                chat.result(item["call_id"], _CODEX_HEADER.sub("", text, 3), bool(status and int(status[1])))
            )


def _part(part: Any) -> str:
    return str(part.get("text", part) if isinstance(part, dict) else part)


def as_chat(messages: list[Any]) -> list[Any]:
    """pydantic-ai's and LangChain's messages are converted, and any other is left as it is."""
    return [converted for message in messages for converted in _converted(message)]


def as_parts(content: Any, is_result: bool) -> list[Any]:
    """Gives the content of a converted message as chat's parts. A result that is plain data becomes JSON text."""
    items = content if isinstance(content, list) else [] if content is None else [content]
    parts = [_as_part(item) for item in items]
    is_list_of_texts = isinstance(content, list) and all(isinstance(item, str) for item in items)
    is_data = None in parts or is_list_of_texts
    if is_result and is_data and not any(part and part["type"] != "text" for part in parts):
        return [_as_part(json.dumps(content, ensure_ascii=False))]
    if is_result:
        return [part or _as_part(json.dumps(item, ensure_ascii=False)) for part, item in zip(parts, items, strict=True)]
    return [part or item for part, item in zip(parts, items, strict=True)]  # What is unknown is refused later.


def _as_part(item: Any) -> Json | None:
    match item:
        case str(text) | {"type": "text", "text": str(text)} | {"kind": "text-content", "content": str(text)}:
            return {"type": "text", "text": text}
        case {"kind": "cache-point"}:
            return {"type": "text", "text": ""}
        case {"kind": "binary", "media_type": str(kind), "data": str(data)}:  # pydantic-ai's base64 is URL-safe.
            return _file_part(f"data:{kind};base64,{data.replace('-', '+').replace('_', '/')}")
        case {"type": "image" | "file", "mime_type": str(kind), **rest} if "base64" in rest or "data" in rest:
            return _file_part(f"data:{kind};base64,{rest.get('base64', rest.get('data'))}")
        case {"type": "image", "source": {"media_type": str(kind), "data": str(data)}}:
            return _file_part(f"data:{kind};base64,{data}")
        case (
            {"type": "image_url", "image_url": {"url": str(url)} | str(url)}
            | {"type": "file", "file": {"file_data": str(url)}}
            | {"type": "image" | "file", "url": str(url)}
            | {"kind": "image-url" | "document-url", "url": str(url)}
        ):
            return _file_part(url)
    return None


def _file_part(url: str) -> Json:
    return {"type": "file", "file": {"file_data": url}}


def _converted(message: Any) -> Iterator[Any]:
    match message:
        case {"kind": "request", "parts": list(parts)}:
            yield from filter(None, map(_of_pydantic_ai, parts))
        case {"kind": "response", "parts": list(parts)}:
            text = "\n".join(part["content"] for part in parts if part["part_kind"] == "text")
            calls = [
                (p.get("tool_call_id"), p["tool_name"], p.get("args")) for p in parts if p["part_kind"] == "tool-call"
            ]
            yield chat.reply(text, calls, message.get("usage"))
        case {"lc": 1, "id": [*_, str(name)], "kwargs": dict(fields)}:
            yield _of_langchain(name.lower().removesuffix("chunk").removesuffix("message"), fields)
        case {"type": str(kind), "data": dict(fields)}:
            yield _of_langchain(kind.removesuffix("MessageChunk").lower(), fields)
        case {"type": "AIMessageChunk", "content": _}:
            yield _of_langchain("ai", message)
        case {"type": str(kind), "content": _} if kind in _LANGCHAIN_ROLES and "role" not in message:
            yield _of_langchain(kind, message)
        case _:
            yield message


def _of_pydantic_ai(part: Json) -> Json | None:
    if part["part_kind"] == "user-prompt":
        return chat.user(part["content"])
    if part["part_kind"] == "retry-prompt" and not part.get("tool_name"):  # It is about an answer, and not a call.
        return chat.user(part["content"] if isinstance(part["content"], str) else json.dumps(part["content"]))
    if part["part_kind"] not in ("tool-return", "retry-prompt"):
        return None
    failed = part["part_kind"] == "retry-prompt" or part.get("outcome", "success") != "success"
    return chat.result(part.get("tool_call_id"), part.get("content"), failed)


def _of_langchain(kind: str, fields: Json) -> Json:
    if kind == "tool":
        return chat.result(fields.get("tool_call_id"), fields.get("content"), fields.get("status") == "error")
    if kind != "ai":
        role = fields.get("role", kind) if kind == "chat" else kind
        return {"role": _LANGCHAIN_ROLES.get(role, role), "content": fields.get("content")}
    made = [*(fields.get("tool_calls") or ()), *(fields.get("invalid_tool_calls") or ())]
    calls = [(call.get("id"), call["name"], call.get("args")) for call in made]
    content = fields.get("content")  # As blocks, it may hold the calls again.
    text = (
        content
        if isinstance(content, str)
        else "\n".join(_part(p) for p in content or () if isinstance(p, str) or "text" in p)
    )
    return chat.reply(text, calls, fields.get("usage_metadata"))
