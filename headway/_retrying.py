"""Bounded polling and retrying, outside workflows."""

import asyncio
import itertools
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from headway._types.errors import Unavailable
from headway.policies.backoff import Backoff

T = TypeVar("T")

_PAUSES = Backoff(0.05, 1)


async def for_up_to(seconds: float, longest_round: float = math.inf) -> AsyncIterator[None]:
    """Yields at once, and then after growing pauses until the time is up.

    A round is one pause and one run of the caller's loop body. A round that lasts over `longest_round` seconds
    counts as only that long.
    """
    seconds_left = seconds
    round_began = time.monotonic()
    for pauses in itertools.count():
        yield
        round_ended = time.monotonic()
        seconds_left -= min(round_ended - round_began, longest_round)
        if seconds_left <= 0:
            return
        round_began = round_ended
        await asyncio.sleep(_PAUSES.after(pauses))


async def retry_through_outage(attempt: Callable[[], Awaitable[T]], seconds: float = 3600) -> T:
    """Tries again while `attempt` raises Unavailable. The default suits what exists nowhere else, such as a result."""
    async for _ in for_up_to(seconds):
        with suppress(Unavailable):  # If the outage lasts, the final attempt below raises it.
            return await attempt()
    return await attempt()
