"""Server-sent events, with a bound on how many streams are open, for how long, and how slowly they are read."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from typing import Any

import anyio
from fastapi import HTTPException
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.event import ensure_bytes
from sse_starlette.sse import SendTimeoutError
from starlette.types import Message, Receive, Scope, Send

from headway.serve._user import User

MAX_SECONDS = 3600  # A reader who reconnects is authenticated again.
READER_SECONDS = 30
_PING_SECONDS = 25  # Some proxies drop a connection that is silent for 30 seconds.

DOCUMENTED: dict[int | str, dict[str, Any]] = {
    200: {"description": "Server-sent events.", "content": {"text/event-stream": {}}}
}


class StreamSlots:
    """Counts this process's open streams."""

    def __init__(self, limit: int, limit_per_user: int) -> None:
        self._limit = limit
        self._limit_per_user = limit_per_user
        self._total = 0
        self._by_user: Counter[str] = Counter()

    @contextmanager
    def held_by(self, user: User) -> Iterator[None]:
        retry = {"retry-after": "5"}
        if self._by_user[user.id] >= self._limit_per_user and not user.operator:
            raise HTTPException(429, f"You have {self._limit_per_user} streams open, which is the limit.", retry)
        if self._total >= self._limit:
            raise HTTPException(503, "The server has as many streams open as it can hold.", retry)
        self._total += 1
        self._by_user[user.id] += 1
        try:
            yield
        finally:
            self._total -= 1
            self._by_user[user.id] -= 1
            if not self._by_user[user.id]:
                del self._by_user[user.id]


class EventStream(EventSourceResponse):
    """`if_cut` is the data of a last event, for a stream that a shutdown or the time limit ends early."""

    def __init__(
        self,
        events: AsyncGenerator[ServerSentEvent | str, None],
        if_cut: str | None = None,
        headers: Mapping[str, str] | None = None,
        ping_seconds: float = _PING_SECONDS,
    ) -> None:
        # Without `no-transform`, a proxy that compresses would hold the events back.
        headers = {"cache-control": "no-store, no-transform", **(headers or {})}
        super().__init__(
            self._noting_the_end(events), headers=headers, ping=ping_seconds, sep="\n", send_timeout=READER_SECONDS
        )
        self._last_bytes = ServerSentEvent(if_cut, sep="\n").encode() if if_cut else b""

    async def _noting_the_end(self, events: AsyncGenerator[ServerSentEvent | str, None]) -> AsyncGenerator[bytes, None]:
        async with aclosing(events):
            async for event in events:
                yield ensure_bytes(event, "\n")
        self._last_bytes = b""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_ending(message: Message) -> None:
            is_last = message["type"] == "http.response.body" and not message["more_body"]
            await send({**message, "body": self._last_bytes} if is_last else message)

        with suppress(SendTimeoutError):  # The server closes the connection of a reader who has stopped reading.
            with anyio.move_on_after(MAX_SECONDS) as lifetime:
                await super().__call__(scope, receive, send_with_ending)
            if lifetime.cancelled_caught:
                with anyio.move_on_after(READER_SECONDS):
                    await send_with_ending({"type": "http.response.body", "more_body": False})
