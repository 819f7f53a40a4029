"""Hides from a user what only an operator may see: errors' texts, and what operators and managers tell a turn.

A stop's reason, a wait's reason and a failed call's result may each quote a provider, a tool's exception or a setting.
"""

from typing import Any, TypeVar

from headway import Event, Status, StopCode, Turn
from headway.serve._user import User
from headway.types import (
    AssistantMessage,
    Conversation,
    Guidance,
    History,
    HistoryTurn,
    LateOutcome,
    ShownCall,
    Stop,
    UserMessage,
    Waiting,
)

T = TypeVar("T", bound=Turn)

_CALL_FAILED = "The call failed, or did not run."
_REASONS = {
    StopCode.PROVIDERS_EXHAUSTED: "The model is not available just now.",
    StopCode.LIMIT_REACHED: "The agent has reached a limit on how much it may do.",
    StopCode.CONTEXT_OVERFLOW: "The conversation has grown too long for the model.",
    StopCode.CONTENT_POLICY: "The model would not answer this.",
    StopCode.OUTCOME_UNKNOWN: "It is not known whether an action took effect, so a person has to check.",
    StopCode.ESCALATION_REQUESTED: "This has been passed to a person.",
    StopCode.SUPERSEDED: "The conversation went on without this answer.",
    StopCode.INVALID_INPUT: "The message could not be answered.",
}
_ANY_OTHER_REASON = "The agent could not go on by itself."
_HARMLESS_EVENTS = frozenset(
    {"message", "request", "text", "reasoning", "retracted", "reply", "call", "progress", "deferred"}
    | {"pending", "decision", "question", "answer"}
)


def turn_for(user: User, turn: T) -> T:
    if user.operator:
        return turn
    return turn.but(stop=_stop(turn.stop), waiting=_waiting(turn.status, turn.waiting))


def conversation_for(user: User, conversation: Conversation) -> Conversation:
    return conversation.but(open_turn=conversation.open_turn and turn_for(user, conversation.open_turn))


def history_for(user: User, history: History) -> History:
    if user.operator:
        return history
    return history.but(turns=tuple(_with_plain_items(turn_for(user, turn)) for turn in history.turns))


def event_for(user: User, event: Event) -> Event | None:
    """None for an event that the user does not get. That includes any kind that this module does not know."""
    if user.operator or event.kind in _HARMLESS_EVENTS:
        return event
    data = event.data
    changes: dict[str, Any]
    match event.kind:
        case "status":
            stop = _stop(data["stop"] and Stop(**data["stop"]))
            waiting = _waiting(data["status"], data["waiting"] and Waiting(**data["waiting"]))
            changes = {
                "stop": stop and stop.model_dump(mode="json"),
                "waiting": waiting and waiting.model_dump(mode="json"),
            }
        case "response":
            changes = {"error": None}
        case "result":
            changes = {"text": _result(data["text"], data["failed"]), "note": ""}
        case "late_result":
            changes = {"text": _result(data["text"], data["failed"])}
        case _:
            return None
    return event.but(data=data | changes)


def _stop(stop: Stop | None) -> Stop | None:
    return stop and Stop(code=stop.code, reason=_REASONS.get(stop.code, _ANY_OTHER_REASON))


def _waiting(status: Status, waiting: Waiting | None) -> Waiting | None:
    """A WAITING turn's reason was written for people, by the tool or the model."""
    if waiting is None or (status == Status.WAITING and not waiting.outage):
        return waiting
    return waiting.but(reason="an earlier message" if waiting.turn_id else "a service that is busy or unavailable")


def _result(text: str, failed: bool) -> str:
    return _CALL_FAILED if failed else text


def _with_plain_items(turn: HistoryTurn) -> HistoryTurn:
    return turn.but(items=tuple(_item(item) for item in turn.items if not isinstance(item, Guidance)))


def _item(item: UserMessage | AssistantMessage | LateOutcome) -> UserMessage | AssistantMessage | LateOutcome:
    match item:
        case AssistantMessage():
            return item.but(calls=tuple(map(_call, item.calls)))
        case LateOutcome():
            return item.but(text=_result(item.text, item.failed))
    return item


def _call(call: ShownCall) -> ShownCall:
    return call.but(result=_CALL_FAILED) if call.state in ("failed", "denied") else call
