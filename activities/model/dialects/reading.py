"""What the two dialects' readers share: the reply so far."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

from headway._types.completion import Completion, Finish, RawCall, Tokens
from headway._types.failure import ErrorClass, Failure
from headway._types.text import well_formed
from headway.activities.model.dialects.sse import Event

Channel = Literal["text", "reasoning", "tool arguments"]

_MOST_TOKENS = 10**12  # More is nonsense, and counts as not reported.
_FINISHES: dict[str, Finish | ErrorClass] = {
    "length": "length",
    "max_tokens": "length",
    "pause_turn": "pause",
    "content_filter": ErrorClass.CONTENT_POLICY,
    "refusal": ErrorClass.CONTENT_POLICY,
    "safety": ErrorClass.CONTENT_POLICY,
    "model_length": ErrorClass.CONTEXT_OVERFLOW,
    "model_context_window_exceeded": ErrorClass.CONTEXT_OVERFLOW,
    "insufficient_system_resource": ErrorClass.OVERLOADED,
    "error": ErrorClass.TRANSIENT,
    "schema_enforcement_failed": ErrorClass.TRANSIENT,
}


class StreamError(Exception):
    """The provider sent an error in place of a reply. The argument is its text."""


@dataclass(frozen=True, slots=True)
class Piece:
    channel: Channel
    text: str
    call: int = 0


@dataclass
class GrowingCall:
    number: int
    wire_id: str = ""
    name: str = ""
    parts: list[str] = field(default_factory=list)
    extra: Any = None


class Reader(ABC):
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self.tokens = Tokens()
        self.done = False
        self.calls: list[GrowingCall] = []
        self._parts: dict[Channel, list[str]] = {"text": [], "reasoning": []}
        self._pieces: list[Piece] = []

    def read(self, event: Event) -> list[Piece]:
        """The content that an event adds. Raises StreamError, or ValueError for what is no reply at all."""
        self._pieces = []
        if event.data.strip() == "[DONE]":
            self.done = True
        elif event.name == "error":
            raise StreamError(event.data)
        elif event.name != "ping" and event.data.strip():
            try:
                chunk = json.loads(event.data)
                if isinstance(chunk, list) or chunk.get("error") or chunk.get("object") == "error":
                    raise StreamError(event.data)
                self._take(chunk)
            except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
                if event.name == "body":
                    raise StreamError(event.data) from None
                raise ValueError(f"the stream holds a malformed event: {event.data[:2000]}") from None
        return self._pieces

    def completion(self) -> Completion | Failure:
        if not self.finish_reason:
            return Failure(error_class=ErrorClass.TRANSIENT, message="the stream ended before the reply did")
        finish = _FINISHES.get(self.finish_reason.lower(), "stop")
        if isinstance(finish, ErrorClass):
            return Failure(error_class=finish, message=f"the reply ended with {self.finish_reason}")
        calls = tuple(
            RawCall(well_formed(call.wire_id), well_formed(call.name), well_formed("".join(call.parts)), call.extra)
            for call in self.calls
            if call.name or call.parts
        )
        return Completion(self._joined("text"), calls, finish, self._joined("reasoning"), self._reasoning())

    @abstractmethod
    def _take(self, chunk: dict[str, Any]) -> None: ...

    @abstractmethod
    def _reasoning(self) -> dict[str, Any]: ...

    def _joined(self, channel: Channel) -> str:
        return well_formed("".join(self._parts[channel]))

    def _say(self, channel: Channel, text: object) -> None:
        if text and isinstance(text, str):
            self._parts[channel].append(text)
            self._pieces.append(Piece(channel, text))

    def _new_call(self) -> GrowingCall:
        self.calls.append(GrowingCall(len(self.calls)))
        self._pieces.append(Piece("tool arguments", "", len(self.calls) - 1))
        return self.calls[-1]

    def _extend(self, call: GrowingCall, arguments: object) -> None:
        if arguments:
            call.parts.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
            self._pieces.append(Piece("tool arguments", call.parts[-1], call.number))


def count(usage: dict[str, Any], name: str) -> int | None:
    return value if isinstance(value := usage.get(name), int) and 0 <= value <= _MOST_TOKENS else None
