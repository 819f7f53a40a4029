"""Paces one caller's looks at a turn. An ending needs none, since Temporal tells of it."""

import asyncio
import time
from typing import Any

_LOOKS_A_SECOND = 10  # For all of one client's waiters together.
_LONGEST_SECONDS = 5
_LONGEST_IF_TOLD_SECONDS = 60
_EAGER_SECONDS = 3


class Waiter:
    def __init__(self) -> None:
        self.is_done = False
        self.follower: asyncio.Event | None = None  # Set while the turn's events are read too.
        self._began = time.monotonic()
        self._told_at = -float("inf")
        self._told: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def look_now(self) -> None:
        """The store says that the turn needs a person. Temporal will say so in a moment."""
        self._began = self._told_at = time.monotonic()
        if not self._told.done():
            self._told.set_result(None)

    def wake_its_follower(self, done: bool = False) -> None:
        self.is_done = self.is_done or done
        if self.follower:
            self.follower.set()

    async def pause(self, closed: "asyncio.Future[Any]", waiters: int, is_running: bool) -> None:
        now = time.monotonic()
        seconds, share = min((now - self._began) / 10, 1), waiters / _LOOKS_A_SECOND
        if now - self._told_at < _EAGER_SECONDS:
            seconds = max(seconds, 0.02)
        elif self.follower and is_running and share > 1:
            seconds = min(5 * share, _LONGEST_IF_TOLD_SECONDS)
        else:
            seconds = min(max(seconds, share), _LONGEST_SECONDS)
        if closed.done():
            await asyncio.sleep(min(seconds, 1))
        else:
            await asyncio.wait([closed, self._told], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if self._told.done():
            self._told = asyncio.get_running_loop().create_future()
