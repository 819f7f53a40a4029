"""Splits AWS's binary event stream into events.

A frame holds its total length, its headers' length, a checksum of those two, the headers, a payload, and a checksum of
all that. botocore reads it too, but a bearer key must work without botocore.
"""

import json
import struct
import zlib
from collections.abc import Iterator

from headway.activities.model.dialects.sse import MAX_EVENT_BYTES, Event, TooLong

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_STRING = 7
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # By a header's type. Types 6 and 7 give their size.
# An error in the stream has no status, so it gets the one that it would have had over HTTP.
_STATUSES = {
    "validationexception": 400,
    "accessdeniedexception": 403,
    "resourcenotfoundexception": 404,
    "throttlingexception": 429,
    "serviceunavailableexception": 503,
}


class FrameSplitter:
    """An event's data is JSON with its type as the one key, as AWS's own SDKs give it. Garbage raises ValueError."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Event]:
        self._buffer += chunk
        while len(self._buffer) >= _PRELUDE.size:
            total, headers_size, checksum = _PRELUDE.unpack_from(self._buffer)
            if checksum != zlib.crc32(self._buffer[:8]) or total < _PRELUDE.size + headers_size + _CHECKSUM_BYTES:
                raise ValueError("the stream holds a frame whose lengths are damaged")
            if total > MAX_EVENT_BYTES:
                raise TooLong(f"one event of the stream is over {MAX_EVENT_BYTES >> 20} MiB")
            if len(self._buffer) < total:
                return
            frame = bytes(self._buffer[: total - _CHECKSUM_BYTES])
            if zlib.crc32(frame) != int.from_bytes(self._buffer[len(frame) : total]):
                raise ValueError("the stream holds a frame whose checksum is wrong")
            del self._buffer[:total]
            payload_at = _PRELUDE.size + headers_size
            yield _event(_headers(frame[_PRELUDE.size : payload_at]), frame[payload_at:].decode(errors="replace"))

    def close(self) -> Iterator[Event]:
        """Half a frame is dropped. If the reply was not yet over, its reader reports that."""
        return iter(())


def _event(headers: dict[str, str], payload: str) -> Event:
    if headers.get(":message-type", "event") == "event":
        return Event("", f"{{{json.dumps(headers.get(':event-type', ''))}: {payload.strip() or '{}'}}}")
    kind = headers.get(":exception-type") or headers.get(":error-code", "")
    message = payload or headers.get(":error-message", "")
    return Event("error", json.dumps({"code": _STATUSES.get(kind.lower(), 500), "type": kind, "message": message}))


def _headers(data: bytes) -> dict[str, str]:
    """Gives the headers that are texts."""
    headers = {}
    at = 0
    while at < len(data):
        type_at = at + 1 + data[at]
        kind = data[type_at] if type_at < len(data) else None
        if kind in (6, _STRING):
            value_at = type_at + 3
            end = value_at + int.from_bytes(data[type_at + 1 : value_at])
        elif kind in _FIXED_SIZES:
            value_at = type_at + 1
            end = value_at + _FIXED_SIZES[kind]
        else:
            raise ValueError("the stream holds a frame with a header of no known type")
        if end > len(data):
            raise ValueError("the stream holds a frame whose headers are cut short")
        if kind == _STRING:
            headers[data[at + 1 : type_at].decode(errors="replace")] = data[value_at:end].decode(errors="replace")
        at = end
    return headers
