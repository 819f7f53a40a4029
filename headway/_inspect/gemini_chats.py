"""Reads Gemini CLI's chats: a header and then a record on each line, or in older versions one object."""

import json
import re
from collections.abc import Iterator
from typing import Any

from headway._inspect import chat
from headway._inspect.chat import Json

_BAD_EXIT = re.compile(r"^Exit Code: -?[1-9]", re.MULTILINE)  # A command's failure sets no status.


class ChatLog:
    """One chat, as its records leave it. A message is written again whenever it grows."""

    def __init__(self) -> None:
        self._messages: dict[object, Json] = {}

    @staticmethod
    def takes(record: Any) -> bool:
        """Whether the record opens a chat."""
        if not isinstance(record, dict) or "sessionId" not in record or "type" in record:
            return False
        messages = record.get("messages") or []
        has_roles = isinstance(messages, list) and any(isinstance(each, dict) and "role" in each for each in messages)
        return not has_roles and not record.keys().isdisjoint(("projectHash", "startTime", "messages"))

    def add(self, record: Json) -> None:
        fields = record.get("$set", record)
        if "$rewindTo" in record:
            while self._messages and self._messages.popitem()[0] != record["$rewindTo"]:
                pass
        elif "messages" in fields:
            self._messages = {each.get("id", number): each for number, each in enumerate(fields["messages"])}
        elif "type" in record:
            self._messages[record.get("id", len(self._messages))] = record

    @property
    def runs(self) -> dict[str, list[Json]]:
        records = enumerate(self._messages.values())
        return {"": [message for number, record in records for message in _messages_of(record, number)]}


def _messages_of(record: Json, number: int) -> Iterator[Json]:
    parts = _parts(record.get("content"))
    responses = [part["functionResponse"] for part in parts if "functionResponse" in part]
    text = "\n".join(part["text"] for part in parts if "text" in part)
    if record["type"] == "user":  # Results go back to the model in the user's role, and are no new prompt.
        yield from [_result(each.get("id"), [{"functionResponse": each}]) for each in responses] or [chat.user(text)]
    elif record["type"] == "gemini":
        calls = {f"{number}.{place}": call for place, call in enumerate(record.get("toolCalls") or ())}
        asked = [(call.get("id") or place, call["name"], call.get("args")) for place, call in calls.items()]
        tokens = record.get("tokens") or {}
        yield chat.reply(text, asked, {"input_tokens": tokens.get("input"), "output_tokens": tokens.get("output")})
        for place, call in calls.items():
            if call.get("result") is not None and call.get("status") != "cancelled":
                yield _result(call.get("id") or place, _parts(call["result"]), call.get("status") == "error")


def _parts(content: Any) -> list[Json]:
    listed = content if isinstance(content, list) else [content or ""]
    return [{"text": part} if isinstance(part, str) else part for part in listed]


def _result(call_id: Any, parts: list[Json], failed: bool = False) -> Json:
    texts = []
    for part in parts:
        response = part["functionResponse"].get("response") or {} if "functionResponse" in part else part
        failed = failed or bool(response.get("error"))
        said = response.get("error") or response.get("output", response.get("text", response))
        texts.append(said if isinstance(said, str) else json.dumps(said, sort_keys=True))
    text = "\n".join(texts)
    return chat.result(call_id, text, failed or _BAD_EXIT.search(text[-400:]) is not None)
