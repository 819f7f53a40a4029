"""One poll of the store for all of a client's followers, and one read for all of those who have news.

So an idle follower costs nothing, and a busy one costs no query of its own.
"""

import asyncio
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from headway._store.ledger import Ledger
from headway._store.ledger.reading import Cursor
from headway._types.errors import HeadwayError
from headway._types.records import Record

_IDLE_SECONDS = 0.05
_BUSY_SECONDS = 0.01  # For a while after a turn that is followed has had a new record.
_BUSY_POLLS = 30
_MAX_READERS_AT_ONCE = 500
_OVERLAP = 20  # Polls. On PostgreSQL, a record can be committed after one with a higher id.


class RecordWatch:
    def __init__(self, store: Ledger) -> None:
        self._store = store
        self._listeners: dict[asyncio.Event, str] = {}
        self._polling: asyncio.Task[None] | None = None
        self._next_read: tuple[set[Cursor], asyncio.Task[dict[Cursor, list[Record]]]] | None = None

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

    async def news_after(self, cursor: Cursor) -> list[Record] | None:
        """Reads together with the other followers that have just been woken. None means that the caller must read."""
        if self._next_read is None or len(self._next_read[0]) >= _MAX_READERS_AT_ONCE:
            cursors: set[Cursor] = set()
            self._next_read = cursors, asyncio.create_task(self._read(cursors))
        cursors, reading = self._next_read
        cursors.add(cursor)
        return (await asyncio.shield(reading)).get(cursor)

    async def _read(self, cursors: set[Cursor]) -> dict[Cursor, list[Record]]:
        self._next_read = None  # Whoever comes later may have heard of a record that this read does not see.
        try:
            return await self._store.news(cursors)
        except HeadwayError:  # Each follower meets the same trouble when it reads.
            return {}

    async def close(self) -> None:
        if self._polling:
            self._polling.cancel()
            await asyncio.wait([self._polling])

    async def _poll(self) -> None:
        seen = _SeenRecords()
        quiet_polls = 0
        while self._listeners:
            with suppress(HeadwayError):  # Each follower meets the same trouble when it reads.
                is_first = seen.floor is None
                found = await self._store.newest_records(seen.floor)
                changed = {subject for number in seen.add(found) for subject in found[number]}
                for heard, subject in self._listeners.items() if changed or is_first else ():
                    if is_first or subject in changed:
                        heard.set()
                        quiet_polls = 0
            quiet_polls += 1
            await asyncio.sleep(_BUSY_SECONDS if quiet_polls < _BUSY_POLLS else _IDLE_SECONDS)


class _SeenRecords:
    """Keeps the id above which the next poll must look. An id that is missing holds it back for `_OVERLAP` polls."""

    def __init__(self) -> None:
        self.floor: int | None = None
        self._above_the_floor: set[int] = set()
        self._highest: deque[int] = deque(maxlen=_OVERLAP)  # As of each of the latest polls.

    def add(self, found: Collection[int]) -> set[int]:
        """Takes a poll's ids, and gives those that are new."""
        new = set(found) - self._above_the_floor
        self._highest.append(max([*found, self._highest[-1] if self._highest else 0]))
        floor = max(self.floor or 0, self._highest[0])
        while floor + 1 in found:
            floor += 1
        self.floor = floor
        self._above_the_floor = {number for number in found if number > floor}
        return new
