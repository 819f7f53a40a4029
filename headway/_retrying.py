"""Bounded polling and retrying, outside workflows."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from headway._types.errors import Unavailable
from headway.policies.backoff import Backoff

T = TypeVar("T")

_PAUSES = Backoff(0.05, 1)


async def for_up_to(seconds: float) -> AsyncIterator[None]:
    """Yields at once, and then after growing pauses until the time is up."""
    deadline = time.monotonic() + seconds
    pauses = 0
    yield
    while time.monotonic() < deadline:
        await asyncio.sleep(_PAUSES.after(pauses))
        pauses += 1
        yield


async def retry_through_outage(attempt: Callable[[], Awaitable[T]], seconds: float = 3600) -> T:
    """Tries again while `attempt` raises Unavailable. The default suits what exists nowhere else, such as a result."""
    async for _ in for_up_to(seconds):
        with suppress(Unavailable):  # If the outage lasts, the final attempt below raises it.
            return await attempt()
    return await attempt()
