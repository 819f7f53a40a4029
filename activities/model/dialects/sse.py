"""Splits a response into events.

A conforming parser will not do: llama.cpp sends errors in a field of its own, streams end without their
last blank line, some servers answer a streaming request with plain JSON, and a line needs a bound.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

MAX_EVENT_BYTES = 8 << 20


class TooLong(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Event:
    name: str
    data: str


class Splitting(Protocol):
    def feed(self, chunk: bytes) -> Iterator[Event]: ...

    def close(self) -> Iterator[Event]: ...


class Splitter:
    """Splits server-sent events. Text that is no event, such as a plain JSON body, comes last as a "body" event."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._after_return = False
        self._name = ""
        self._data: list[bytes] = []
        self._size = 0
        self._other = bytearray()  # Lines that belong to no event.

    def feed(self, chunk: bytes) -> Iterator[Event]:
        if not chunk:
            return
        rest = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            self._line += piece
            if len(self._line) + self._size + len(self._other) > MAX_EVENT_BYTES:
                raise TooLong(f"one event of the stream is over {MAX_EVENT_BYTES >> 20} MiB")
            if piece.endswith((b"\n", b"\r")):
                yield from self._end_line()

    def close(self) -> Iterator[Event]:
        yield from self._end_line()
        yield from self._end_line()
        if self._other.strip():
            yield Event("body", self._other.decode(errors="replace"))

    def _end_line(self) -> Iterator[Event]:
        line = bytes(self._line).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
        self._line.clear()
        field, _, value = line.partition(b":")
        if not line:
            if self._data:
                yield Event(self._name, b"\n".join(self._data).decode(errors="replace"))
            self._name = ""
            self._data = []
            self._size = 0
        elif field == b"event":
            self._name = value.strip().decode(errors="replace")
        elif field in (b"data", b"error"):
            if field == b"error":
                self._name = "error"
            self._data.append(value.removeprefix(b" "))
            self._size += len(value) + 1
        elif field not in (b"", b"id", b"retry"):
            self._other += line + b"\n"
