"""Decides what people are shown of the store's records, as events and in a conversation's history."""

from collections.abc import Mapping
from typing import Any

from headway import events
from headway._types.conversations import UserMessage
from headway._types.records import (
    Answered,
    Awaited,
    Concluded,
    Message,
    Record,
    Reply,
    Result,
    Started,
    StatusChange,
    Summary,
)
from headway._types.stored import StoredTurn
from headway._types.turn import Event
from headway.policies.context import delivery

# The kinds of record that events are made from. A turn has its own copy of its sub-agents' `FOR_THE_FAMILY`.
OWN = ("status", "message", "request", "text", "reasoning", "retracted", "response", "reply", "summary", "answer")
OF_CALLS = ("call", "progress", "deferred", "result")
FOR_THE_FAMILY = ("late_result", "decision", "awaited", "question", "answered")
KINDS = (*OWN, *OF_CALLS, *FOR_THE_FAMILY)


def event_of(record: Record, looked_up: Any = None) -> Event | None:
    """`looked_up` is what the record itself lacks: a call's arguments, a turn's output, or its queued message."""
    body = record.body
    kind: str = body.kind
    fields: dict[str, Any] = {}
    match body:
        case Message(source="headway"):
            return None
        case Message(source="person"):
            kind = "guidance"
        case Message():
            fields = {"question_id": None}
        case Answered():
            kind = "message"
        case Reply() if not is_shown(body):
            return None
        case Reply():
            calls = [{"call_id": call.id, "tool": call.name, "arguments": call.arguments} for call in body.calls]
            fields = {"message_id": message_id_of(record), "text": text_of(body), "calls": calls}
            fields["cut_short"] = body.cut_short
        case Started():
            fields = {"arguments": looked_up if body.arguments is None else body.arguments}
        case Result(outcome_of=""):
            fields = {"failed": body.ran.outcome.failed}
        case Result():
            kind = "late_result"
            fields = {"call_id": body.outcome_of, "preview": f"{body.tool}(…)", "failed": body.ran.outcome.failed}
        case Summary(unchecked=True):
            fields = {"text": ""}
        case Awaited(call=call):
            kind = "pending"
            fields = {"call_id": call.id.partition("-")[0], **call.model_dump(mode="json")}
        case StatusChange() if looked_up:
            fields = {"queued_message": looked_up.model_dump(mode="json", exclude={"kind"})}
        case Concluded():
            fields = {"output": looked_up}
    declared = events.DATA[kind].__annotations__.keys()  # Only these are public, whatever else the record holds.
    data = body.model_dump(mode="json", include=declared - fields.keys()) | fields
    return Event(number=record.id, kind=kind, data=data, turn_id=record.turn_id)


def message_of(turn: StoredTurn) -> UserMessage | None:
    """A turn's own message. It has none to show until the hooks have passed it, or if a user did not start the turn."""
    if turn.spec.result_of or not (turn.message or turn.spec.files):
        return None
    return UserMessage(message_id=turn.view.message_id, text=turn.message, files=turn.spec.files)


def is_shown(reply: Reply) -> bool:
    """A reply is not shown if headway wrote it, if `on_answer` has not passed it, or if it had to be given again."""
    return reply.model != delivery.AUTHOR and reply.unchecked != "all" and not reply.answer.invalid


def text_of(reply: Reply) -> str:
    return "" if reply.unchecked else reply.text


def message_id_of(record: Record) -> str:
    """The id of a reply. One that 0.2 stored, or that was imported, does not know its request."""
    request = record.body.request if isinstance(record.body, Reply) else ""
    return request or f"reply-{record.id}"


def arguments_by_call(reply: Reply) -> Mapping[str, dict[str, Any]]:
    return {call.id: call.arguments for call in reply.calls}
