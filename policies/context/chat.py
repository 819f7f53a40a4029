"""Gives the transcript as OpenAI chat messages."""

import base64
import json
from collections.abc import Iterable, Mapping
from typing import Any

from headway._types.files import FileRef
from headway._types.records import Message, Record, Reply, Result, ToolCall
from headway.policies import wording

Json = dict[str, Any]


def said_in(records: Iterable[Record]) -> list[Json]:
    """Gives what people, the model and its tools said, without files, summaries or headway's own notes."""

    def is_said(body: object) -> bool:
        if isinstance(body, Message):
            return body.source == "user" or (body.source == "person" and body.text != wording.RESUMED)
        return isinstance(body, Result) or (isinstance(body, Reply) and body.unchecked != "all")

    return [as_chat(record, {}) for record in records if is_said(record.body)]


def files_in(record: Record) -> tuple[FileRef, ...]:
    return record.body.files if isinstance(record.body, Message | Result) else ()


def as_chat(record: Record, contents: Mapping[str, bytes]) -> Json:
    message: Json
    match body := record.body:
        case Reply():
            message = {"role": "assistant", "content": None if body.unchecked else body.text or None}
            message |= {"tool_calls": [*map(_call, body.calls)]} if body.calls else {}
            message |= {"cut_short": True} if body.cut_short else {}
        case Result():
            message = {"role": "tool", "tool_call_id": body.call_id, "content": _content(body, contents)}
            message |= {"outcome_of": body.outcome_of} if body.outcome_of else {}
        case _:
            assert isinstance(body, Message)
            message = {"role": "user", "content": _content(body, contents)}
    return message | {"turn_id": record.turn_id}


def _content(body: Message | Result, contents: Mapping[str, bytes]) -> str | list[Json]:
    text = [{"type": "text", "text": body.text}] if body.text else []
    files = [_part(file, contents[file.digest]) for file in body.files if file.digest in contents]
    return [*text, *files] if files else body.text


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": json.dumps(call.written, ensure_ascii=False)}
    return {"id": call.id, "type": "function", "function": function}


def _part(file: FileRef, data: bytes) -> Json:
    url = f"data:{file.media_type};base64,{base64.b64encode(data).decode()}"
    if file.kind == "pdf":
        return {"type": "file", "file": {"filename": file.name, "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}
