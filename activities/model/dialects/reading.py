"""What the dialects' readers share: the reply so far."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

from headway._types.completion import Citation, Completion, Native, RawCall, Tokens
from headway._types.failure import ErrorClass, Failure
from headway._types.text import preview, well_formed
from headway.activities.model.dialects.sse import Event, Splitter, Splitting
from headway.activities.model.dialects.think_tags import ThinkTags, split_unopened
from headway.policies.models.finishes import finish_of

Channel = Literal["text", "reasoning", "tool arguments"]

_MOST_TOKENS = 10**12  # A larger count is nonsense, and is treated as not reported.
_MAX_NATIVE_CHARS = 32 << 20
_MAX_CITATIONS = 100


class StreamError(Exception):
    """The provider sent an error in place of a reply. The argument is its text."""


@dataclass(frozen=True, slots=True)
class Piece:
    """Content that has just streamed. For tool arguments, `call` is the call's position in the reply."""

    channel: Channel
    text: str
    call: int = 0


@dataclass
class GrowingCall:
    """A tool call whose arguments are still streaming, as `parts`."""

    number: int
    wire_id: str = ""
    name: str = ""
    parts: list[str] = field(default_factory=list)
    extra: Any = None


class Reader(ABC):
    """Builds one reply from the events of a stream. Each dialect implements `_take`, which adds an event to it."""

    SHOWS_PROGRESS = True  # False if a healthy stream may be silent for minutes at any point.

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self.tokens = Tokens()
        self.finish_detail = ""
        self.labels: dict[str, str] = {}  # The provider's own `id` for the reply, and the `model` that made it.
        self.done = False
        self.signs_of_life = 0  # Events that bring no content, but show that the model is at work.
        self.may_be_silent = False
        self.citations: dict[Citation, None] = {}  # In order, each once.
        self._tags = ThinkTags()
        self.calls: list[GrowingCall] = []
        self._parts: dict[Channel, list[str]] = {"text": [], "reasoning": []}
        self._pieces: list[Piece] = []

    def splitter(self, content_type: str) -> Splitting:
        """Gives what splits this response's bytes into events."""
        return Splitter()

    def advice_on(self, error: str) -> str:
        """Gives what a person can do about a provider's error, if this dialect knows."""
        return ""

    def read(self, event: Event) -> list[Piece]:
        """Gives the content that an event adds.

        Raises StreamError for a provider's error, and ValueError for garbage.
        """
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
            self._add_pieces(*self._tags.rest())
        return self._pieces

    def completion(self) -> Completion | Failure:
        """Gives the whole reply once the stream has ended, or the failure if it was cut off or refused."""
        if not self.finish_reason:
            return Failure(error_class=ErrorClass.TRANSIENT, message="the stream ended before the reply did")
        finish = finish_of(self.finish_reason)
        if isinstance(finish, ErrorClass):
            detail = f": {self.finish_detail}" if self.finish_detail else ""
            message = preview(f"the reply ended with {self.finish_reason}{detail}", 500)
            return Failure(error_class=finish, message=message, own=finish is not ErrorClass.OVERLOADED)
        all_calls = [
            RawCall(well_formed(call.wire_id), well_formed(call.name), well_formed("".join(call.parts)), call.extra)
            for call in self.calls
        ]
        # Some servers send one call twice, at two indexes.
        distinct = {
            (call.wire_id, call.name, call.arguments) if call.wire_id else position: call
            for position, call in enumerate(all_calls)
            if call.name or call.arguments
        }
        calls = tuple(distinct.values())
        thought, text = split_unopened(self._joined("text"))
        if not calls and self.finish_reason in ("tool_calls", "tool_use"):
            message = f"the reply ended with {self.finish_reason}, and held no call"
            return Failure(error_class=ErrorClass.TRANSIENT, message=message, own=True)
        native = self._storable_native() if len(calls) == len(all_calls) else None
        return Completion(text, calls, finish, self._joined("reasoning") + thought, self._reasoning(), native)

    def _storable_native(self) -> Native | None:
        """Gives the reply in the provider's own form, unless that is malformed or too large to store."""
        try:
            native = self._native()
        except (TypeError, AttributeError, LookupError):  # Its items are malformed, so only the neutral form goes back.
            return None
        if not native:
            return None
        plain = well_formed(json.dumps(native.items, ensure_ascii=False))
        if len(plain) > _MAX_NATIVE_CHARS:
            return None
        return Native(native.dialect, tuple(json.loads(plain)))

    @abstractmethod
    def _take(self, chunk: dict[str, Any]) -> None:
        """Adds one event's JSON to the reply. It may raise freely on a malformed event, which `read` reports."""

    def _note_labels(self, reply: object) -> None:
        if not self.labels and isinstance(reply, dict):
            self.labels = {name: preview(str(reply[name]), 200) for name in ("id", "model") if reply.get(name)}

    def _reasoning(self) -> dict[str, Any]:
        """Gives the reasoning fields to send back with this reply, in a dialect that keeps no native items."""
        return {}

    def _native(self) -> Native | None:
        """Gives the reply in the provider's own form, or None if it cannot be sent back in that form."""
        return None

    def _end(self) -> None:
        self.done = True

    def _ping(self) -> None:
        if self._has_open_block():
            self.signs_of_life += 1

    def _has_open_block(self) -> bool:
        """Says whether a block is open. Only then does a ping show that the model is at work, as in hidden thinking."""
        return False

    def _cite(self, url: object, title: object = None, text: object = None) -> None:
        parts = (
            preview(part, length) if isinstance(part, str) else ""
            for part, length in [(url, 2000), (title, 300), (text, 500)]
        )
        citation = Citation(*parts)
        if (citation.url or citation.title) and len(self.citations) < _MAX_CITATIONS:
            self.citations[citation] = None

    def _joined(self, channel: Channel) -> str:
        return well_formed("".join(self._parts[channel]))

    def _add_text(self, channel: Channel, text: object) -> None:
        """Adds streamed text or reasoning. A thought that is written in tags within the text counts as reasoning."""
        if not (text and isinstance(text, str)):
            return
        if channel == "text":
            thought, answer = self._tags.feed(text)
            self._add_pieces(thought, answer)
        else:
            self._add_pieces(text, "")

    def _add_pieces(self, thought: str, text: str) -> None:
        for piece in (Piece("reasoning", thought), Piece("text", text)):
            if piece.text:
                self._parts[piece.channel].append(piece.text)
                self._pieces.append(piece)

    def _new_call(self) -> GrowingCall:
        self.calls.append(GrowingCall(len(self.calls)))
        self._pieces.append(Piece("tool arguments", "", len(self.calls) - 1))
        return self.calls[-1]

    def _add_arguments(self, call: GrowingCall, arguments: object) -> None:
        if arguments:
            call.parts.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
            self._pieces.append(Piece("tool arguments", call.parts[-1], call.number))


def count(usage: dict[str, Any], name: str) -> int | None:
    """Reads a token count, or gives None if it is missing or absurd."""
    value = usage.get(name)
    return value if isinstance(value, int) and 0 <= value <= _MOST_TOKENS else None


def reported_cost(usage: dict[str, Any]) -> float | None:
    """Reads the cost that OpenRouter reports.

    With the user's own key, `cost` is only a fee on top of the upstream cost.
    """
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
    parts: list[Any] = [usage.get("cost"), upstream or 0]
    return sum(parts) if all(isinstance(part, int | float) and 0 <= part < 1e6 for part in parts) else None
