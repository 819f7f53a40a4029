"""One poll of the store for all of a client's followers, so that an idle one costs nothing."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from headway._store.ledger import Ledger
from headway._types.errors import HeadwayError

_IDLE_SECONDS = 0.05
_BUSY_SECONDS = 0.01  # For a while after a turn that is followed has had a new record.
_BUSY_POLLS = 30
_OVERLAP = 20  # Polls. On PostgreSQL, a record can be committed after one with a higher id.


class RecordWatch:
    def __init__(self, store: Ledger) -> None:
        self._store = store
        self._listeners: dict[asyncio.Event, str] = {}
        self._polling: asyncio.Task[None] | None = None

    @contextmanager
    def of(self, subject: str) -> Iterator[asyncio.Event]:
        """Gives an event that is set at each new record of a turn, or of a conversation and its sub-agents."""
        heard = asyncio.Event()
        self._listeners[heard] = subject
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            yield heard
        finally:
            del self._listeners[heard]

    async def close(self) -> None:
        if self._polling:
            self._polling.cancel()
            await asyncio.wait([self._polling])

    async def _poll(self) -> None:
        floors: deque[int] = deque(maxlen=_OVERLAP)
        known: dict[int, tuple[str, str]] = {}
        quiet_polls = 0
        while self._listeners:
            with suppress(HeadwayError):  # Each follower meets the same trouble when it reads.
                is_first = not floors
                found = await self._store.newest_records(floors[0] if floors else None)
                changed = {subject for number in found.keys() - known.keys() for subject in found[number]}
                floors.append(max([*found, floors[-1] if floors else 0]))
                known = found
                for heard, subject in self._listeners.items() if changed or is_first else ():
                    if is_first or subject in changed:
                        heard.set()
                        quiet_polls = 0
            quiet_polls += 1
            await asyncio.sleep(_BUSY_SECONDS if quiet_polls < _BUSY_POLLS else _IDLE_SECONDS)
