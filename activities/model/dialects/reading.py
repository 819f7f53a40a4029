"""What the dialects' readers share: the reply so far."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

from headway._types.completion import Completion, Native, RawCall, Tokens
from headway._types.failure import ErrorClass, Failure
from headway._types.text import preview, well_formed
from headway.activities.model.dialects.sse import Event
from headway.activities.model.dialects.think_tags import ThinkTags, split_unopened
from headway.policies.models.finishes import finish_of

Channel = Literal["text", "reasoning", "tool arguments"]

_MOST_TOKENS = 10**12  # More is nonsense, and counts as not reported.
_MAX_NATIVE_CHARS = 32 << 20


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
        self.finish_detail = ""
        self.labels: dict[str, str] = {}  # The provider's own `id` for the reply, and the `model` that made it.
        self.done = False
        self.signs_of_life = 0  # Events that bring no content, but show that the model is at work.
        self.may_be_silent = False
        self._tags = ThinkTags()
        self.calls: list[GrowingCall] = []
        self._parts: dict[Channel, list[str]] = {"text": [], "reasoning": []}
        self._pieces: list[Piece] = []

    def read(self, event: Event) -> list[Piece]:
        """The content that an event adds. Raises StreamError, or ValueError for what is no reply at all."""
        self._pieces = []
        if event.data.strip() == "[DONE]":
            self._end()
        elif event.name == "error":
            raise StreamError(event.data)
        elif event.name in ("ping", "keepalive"):
            self._ping()
        elif event.data.strip():
            try:
                chunk = json.loads(event.data)
                if isinstance(chunk, list) or chunk.get("error") or chunk.get("object") == "error":
                    raise StreamError(event.data)
                self._note_labels(chunk.get("message") or chunk.get("response") or chunk)
                self._take(chunk)
            except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
                if event.name == "body":
                    raise StreamError(event.data) from None
                raise ValueError(f"the stream holds a malformed event: {event.data[:2000]}") from None
        if self.finish_reason:
            self._split(*self._tags.rest())
        return self._pieces

    def completion(self) -> Completion | Failure:
        if not self.finish_reason:
            return Failure(error_class=ErrorClass.TRANSIENT, message="the stream ended before the reply did")
        if isinstance(finish := finish_of(self.finish_reason), ErrorClass):
            message = preview(
                f"the reply ended with {self.finish_reason}{self.finish_detail and ': '}{self.finish_detail}", 500
            )
            return Failure(error_class=finish, message=message, own=finish is not ErrorClass.OVERLOADED)
        every = [
            RawCall(well_formed(call.wire_id), well_formed(call.name), well_formed("".join(call.parts)), call.extra)
            for call in self.calls
        ]
        # Some servers send one call twice, at two indexes.
        once = {
            (c.wire_id, c.name, c.arguments) if c.wire_id else n: c
            for n, c in enumerate(every)
            if c.name or c.arguments
        }
        calls, (thought, text) = tuple(once.values()), split_unopened(self._joined("text"))
        if not calls and self.finish_reason in ("tool_calls", "tool_use"):
            message = f"the reply ended with {self.finish_reason}, and held no call"
            return Failure(error_class=ErrorClass.TRANSIENT, message=message, own=True)
        try:
            native = self._native() if len(calls) == len(every) else None
        except (TypeError, AttributeError, LookupError):  # Its items are malformed, so only the neutral form goes back.
            native = None
        if native and len(plain := well_formed(json.dumps(native.items, ensure_ascii=False))) <= _MAX_NATIVE_CHARS:
            native = Native(native.dialect, tuple(json.loads(plain)))
        else:
            native = None
        return Completion(text, calls, finish, self._joined("reasoning") + thought, self._reasoning(), native)

    @abstractmethod
    def _take(self, chunk: dict[str, Any]) -> None: ...

    def _note_labels(self, reply: object) -> None:
        if not self.labels and isinstance(reply, dict):
            self.labels = {name: preview(str(reply[name]), 200) for name in ("id", "model") if reply.get(name)}

    def _reasoning(self) -> dict[str, Any]:
        return {}

    def _native(self) -> Native | None:
        return None

    def _end(self) -> None:
        self.done = True

    def _ping(self) -> None:
        self.signs_of_life += self._is_in_the_middle()

    def _is_in_the_middle(self) -> bool:
        """Hidden thinking and long arguments bring only pings. Outside them, a ping says nothing of the model."""
        return False

    def _joined(self, channel: Channel) -> str:
        return well_formed("".join(self._parts[channel]))

    def _say(self, channel: Channel, text: object) -> None:
        if text and isinstance(text, str):
            self._split(*(self._tags.feed(text) if channel == "text" else (text, "")))

    def _split(self, thought: str, text: str) -> None:
        for piece in (Piece("reasoning", thought), Piece("text", text)):
            if piece.text:
                self._parts[piece.channel].append(piece.text)
                self._pieces.append(piece)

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


def reported_cost(usage: dict[str, Any]) -> float | None:
    """OpenRouter's. With the user's own key, that is only its fee."""
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
    parts: list[Any] = [usage.get("cost"), upstream or 0]
    return sum(parts) if all(isinstance(part, int | float) and 0 <= part < 1e6 for part in parts) else None
