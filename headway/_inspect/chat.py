"""Builds OpenAI-style chat messages. Each reader converts its format to these, and `transcripts` reads them."""

from typing import Any

Json = dict[str, Any]


def user(content: Any = "") -> Json:
    return {"role": "user", "content": content}


def reply(content: Any, calls: list[tuple[Any, Any, Any]], usage: Any = None) -> Json:
    """Each call is its id, its tool's name and its arguments."""
    listed = [{"id": call_id, "function": {"name": name, "arguments": given}} for call_id, name, given in calls]
    return {"role": "assistant", "content": content, "tool_calls": listed, "usage": usage}


def result(call_id: Any, content: Any, failed: bool) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content, "is_error": failed}
