"""Paces a client's looks at the turns that it waits for, since Temporal rations its calls.

An ending needs no look, because Temporal answers a long poll with it. Looks are for a turn that needs a person.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from temporalio.client import Client

from headway._temporal import pollers
from headway._types.errors import HeadwayError
from headway._types.turn import Status

_FEW_WAITERS = 4  # More than these ask the store first, in one query, and look at Temporal only when it has news.
_STORE_POLL_SECONDS = 0.2
_QUICKEST_GAP = 0.1  # Seconds between two looks, for all of a client's waiters together.
_SLOWEST_GAP = 0.5
_LOOKS_AT_ONCE = 4
_SLOW_LOOK_SECONDS = 0.5  # The SDK hides a refusal by trying again, so a slow look is the sign of one.
_LONGEST_SECONDS = 30
_LONGEST_IF_DUE_SECONDS = 5  # While the store says that the turn needs a person, and Temporal does not yet.
_EAGER_SECONDS = 3
_SERVED_SECONDS = 3

Statuses = Callable[[Collection[str]], Awaitable[dict[str, tuple[Status, float]]]]


class Waiter:
    """One caller who waits for a turn."""

    def __init__(self) -> None:
        self.is_done = False
        self.follower: asyncio.Event | None = None  # Set while the turn's events are read too.
        self.in_store: tuple[Status, float] | None = None  # The stored status, and when it last changed.
        self._began = time.monotonic()
        self._told_at = -math.inf
        self._told: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def look_now(self) -> None:
        """The store says that the turn needs a person. Temporal will say so in a moment."""
        self._told_at = time.monotonic()
        self._began = self._told_at
        if not self._told.done():
            self._told.set_result(None)

    def wake_its_follower(self, done: bool = False) -> None:
        self.is_done = self.is_done or done
        if self.follower:
            self.follower.set()

    async def pause(self, closed: "asyncio.Future[Any]", share: float, is_running: bool) -> None:
        """`share` is the time between two looks that keeps this waiter within its part of the client's calls."""
        now = time.monotonic()
        seconds = min((now - self._began) / 10, 1)
        store_says_needs_person = self.in_store is not None and self.in_store[0].needs_person
        if store_says_needs_person or now - self._told_at < _EAGER_SECONDS:
            seconds = min(max((now - self._began) / 10, 0.02), _LONGEST_IF_DUE_SECONDS)
        elif (self.in_store or (self.follower and is_running)) and share > 1:  # The store will tell it when to look.
            seconds = min(5 * share, _LONGEST_SECONDS)
        else:
            seconds = min(max(seconds, share), _LONGEST_SECONDS)
        awaited = [self._told] if closed.done() else [self._told, closed]
        await asyncio.wait(awaited, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if self._told.done():
            self._told = asyncio.get_running_loop().create_future()


class Lookout:
    """What one client's waiters share."""

    def __init__(self, temporal: Client, statuses: Statuses) -> None:
        self._temporal = temporal
        self._statuses = statuses
        self._waiters: dict[Waiter, str] = {}
        self._gap = _QUICKEST_GAP
        self._looks = asyncio.Semaphore(_LOOKS_AT_ONCE)
        self._polling: asyncio.Task[None] | None = None
        self._results: dict[str, asyncio.Task[Any]] = {}
        self._waiters_of: Counter[str] = Counter()
        self._served: dict[str, tuple[float, bool]] = {}

    @property
    def share(self) -> float:
        return len(self._waiters) * self._gap

    @contextmanager
    def watching(self, waiter: Waiter, turn_id: str) -> Iterator[None]:
        self._waiters[waiter] = turn_id
        self._waiters_of[turn_id] += 1
        if len(self._waiters) > _FEW_WAITERS and (self._polling is None or self._polling.done()):
            self._polling = asyncio.create_task(self._poll_the_store())
        try:
            yield
        finally:
            del self._waiters[waiter]
            self._waiters_of[turn_id] -= 1
            if not self._waiters_of[turn_id]:
                del self._waiters_of[turn_id]
                if result := self._results.pop(turn_id, None):
                    result.cancel()

    def result_of(self, turn_id: str) -> "asyncio.Task[Any]":
        """One long poll for all who watch a turn. If it has failed, this begins another."""
        result = self._results.get(turn_id)
        if result is None or (result.done() and result.exception()):
            result = asyncio.create_task(self._temporal.get_workflow_handle(turn_id).result())
            result.add_done_callback(lambda task: task.cancelled() or task.exception())
            self._results[turn_id] = result
        return result

    @asynccontextmanager
    async def looking(self) -> AsyncIterator[None]:
        """Only a few looks are under way at once, so the slower the server is, the fewer it gets."""
        async with self._looks:
            began = time.monotonic()
            try:
                yield
            finally:
                is_slow = time.monotonic() - began > _SLOW_LOOK_SECONDS
                self._gap = min(max(self._gap * (1.2 if is_slow else 0.9), _QUICKEST_GAP), _SLOWEST_GAP)

    async def is_served(self, queue: str) -> bool:
        asked_at, is_served = self._served.get(queue, (-math.inf, True))
        if time.monotonic() - asked_at > _SERVED_SECONDS:
            self._served[queue] = time.monotonic(), is_served
            is_served = await pollers.is_served(self._temporal, queue)
            self._served[queue] = time.monotonic(), is_served
        return is_served

    async def close(self) -> None:
        if self._polling:
            self._polling.cancel()
            await asyncio.wait([self._polling])

    async def _poll_the_store(self) -> None:
        while self._waiters:
            with suppress(HeadwayError):  # The waiters still look by themselves now and then.
                found = await self._statuses(set(self._waiters_of))
                for waiter, turn_id in self._waiters.items():
                    latest = found.get(turn_id)
                    if latest and latest != waiter.in_store and latest[0].needs_person:
                        waiter.look_now()
                    waiter.in_store = latest
            await asyncio.sleep(_STORE_POLL_SECONDS)
