"""Gives a conversation to pydantic-ai as its own messages, for `ctx.messages`."""

from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)


def converted(messages: list[dict[str, Any]]) -> list[ModelMessage]:
    """Converts what `Run.messages` gives."""
    history: list[ModelMessage] = []
    tool_names: dict[str, str] = {}
    for message in messages:
        content = message["content"]
        if message["role"] == "assistant":
            calls = [
                ToolCallPart(call["function"]["name"], call["function"]["arguments"], call["id"])
                for call in message.get("tool_calls", ())
            ]
            tool_names |= {call.tool_call_id: call.tool_name for call in calls}
            history.append(ModelResponse([TextPart(content), *calls] if content else calls))
        elif message["role"] == "user":
            history.append(ModelRequest([UserPromptPart(content)]))
        elif (call_id := message["tool_call_id"]) in tool_names:
            history.append(ModelRequest([ToolReturnPart(tool_names[call_id], content, call_id)]))
    return history


def without_open_calls(history: list[ModelMessage]) -> list[ModelMessage]:
    """Cuts a history before its first unanswered call, as an earlier turn that is still running may have one."""
    answered = {part.tool_call_id for message in history for part in message.parts if isinstance(part, ToolReturnPart)}
    for place, message in enumerate(history):
        if isinstance(message, ModelResponse) and any(call.tool_call_id not in answered for call in message.tool_calls):
            return history[:place]
    return history
