"""Puts a conversation's history in the form of the AI SDK's UI messages."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from headway.serve._ai_sdk.chunks import stop_data
from headway.serve._answer import ASK_USER, answer_id_of, call_id_of, is_a_signalled_answer
from headway.types import AssistantMessage, FileRef, History, HistoryTurn, ShownCall, UserMessage

Json = dict[str, Any]


def messages_of(history: History, file_url: Callable[[str], str], may_approve: bool) -> list[Json]:
    messages = []
    for turn in history.turns:
        metadata = metadata_of(history.conversation_id, turn.turn_id, history.last_event, may_approve)
        messages += _Drawing(turn, history.conversation_id, file_url, metadata).messages()
    return messages


def metadata_of(conversation_id: str, turn_id: str, cursor: int, may_approve: bool) -> Json:
    """The page sends an answer's metadata back, so `cursor` tells the server how much of the answer the page has."""
    return {"conversationId": conversation_id, "turnId": turn_id, "cursor": cursor, "mayApprove": may_approve}


class _Drawing:
    """Draws one turn: each of the user's messages, and after it all the replies to it as one message."""

    def __init__(self, turn: HistoryTurn, conversation_id: str, file_url: Callable[[str], str], metadata: Json) -> None:
        self._turn = turn
        self._conversation_id = conversation_id
        self._file_url = file_url
        self._metadata = metadata

    def messages(self) -> list[Json]:
        turn = self._turn
        messages = [self._answer_to(turn.message_id)]
        for item in [turn.queued_message] if turn.queued_message else turn.items:
            if isinstance(item, UserMessage) and not is_a_signalled_answer(item):
                message_id = item.message_id or f"{turn.turn_id}-{len(messages)}"  # An imported message has none.
                parts = [*self._files(item.files), {"type": "text", "text": item.text}]
                messages += [{"id": message_id, "role": "user", "parts": parts}, self._answer_to(message_id)]
            elif isinstance(item, AssistantMessage):
                messages[-1]["parts"] += self._reply(item)
        messages[-1]["parts"] += self._ending()
        return [message for message in messages if message["parts"]]

    def _answer_to(self, message_id: str) -> Json:
        answer_id = answer_id_of(self._conversation_id, message_id)
        return {"id": answer_id, "role": "assistant", "metadata": self._metadata, "parts": []}

    def _reply(self, reply: AssistantMessage) -> Iterator[Json]:
        yield {"type": "step-start"}
        state = "streaming" if reply.state == "streaming" else "done"
        if reply.reasoning:
            yield {"type": "reasoning", "text": reply.reasoning, "state": state}
        if reply.text:
            yield {"type": "text", "text": reply.text, "state": state}
        for call in reply.calls:
            if call.state != "open":  # As in the stream, a call that only waits for an earlier call is not shown.
                yield from self._call(call)

    def _call(self, call: ShownCall) -> Iterator[Json]:
        if call.tool == ASK_USER and isinstance(question := call.arguments.get("question"), str):
            yield {"type": "text", "text": question, "state": "done"}
        part = _tool_part(call.call_id, call.tool, call.arguments)
        if call.decision:
            part["approval"] = {"id": call.call_id, "approved": call.decision.approved}
        match call.state:
            case "awaiting_approval":
                return  # `_ending` has it.
            case "ok":
                part |= {"state": "output-available", "output": call.result}
            case "failed":
                part |= {"state": "output-error", "errorText": call.result}
            case "denied":
                part["state"] = "output-denied"
            case _:
                part.pop("approval", None)
        yield part
        yield from self._files(call.files)

    def _ending(self) -> Iterator[Json]:
        turn = self._turn
        for pending in turn.pending:
            part = _tool_part(call_id_of(pending), pending.tool, pending.arguments)
            yield part | {"state": "approval-requested", "approval": {"id": pending.id}}
        if turn.question_id:
            yield {"type": "text", "text": turn.question, "state": "done"}
            yield _tool_part(turn.question_id, ASK_USER, {"question": turn.question}) | {"providerExecuted": False}
        if not isinstance(turn.output, str | None):
            yield {"type": "data-output", "id": "output", "data": turn.output}
        if turn.stop:
            yield {"type": "data-stop", "id": "stop", "data": stop_data(turn.stop, turn.revision)}

    def _files(self, files: Iterable[FileRef]) -> Iterator[Json]:
        for file in files:
            url = self._file_url(file.digest)
            yield {"type": "file", "url": url, "mediaType": file.media_type, "filename": file.name}


def _tool_part(call_id: str, tool: str, arguments: Json) -> Json:
    return {
        "type": f"tool-{tool}",
        "toolCallId": call_id,
        "input": arguments,
        "state": "input-available",
        "providerExecuted": True,
    }
