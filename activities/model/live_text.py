"""Writes replies' text and reasoning to the store as they stream, for whoever is watching."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Literal

from headway._store.ledger import Ledger
from headway._store.ledger.streams import Streamed
from headway._telemetry.logs import log
from headway._types.errors import HeadwayError
from headway._types.records import Fragment
from headway._types.stored import StoredTurn
from headway._types.text import well_formed
from headway.policies.redaction import safe_to_show, without_keys

Kind = Literal["reasoning", "text"]

_EVERY_SECONDS = 0.1
# By this time after a reply's end, its readers have nearly always read it. That matters only to 0.2's readers, who
# would see a merged record's text twice if they were in the middle of it.
_MERGE_AFTER_SECONDS = 2
_FEWEST_TO_MERGE = 4
_MAX_TO_MERGE = 10_000
_CLOSING_SECONDS = 2


class LiveText:
    """One reply's text that has yet to be stored."""

    def __init__(
        self, writer: "TextWriter", turn: StoredTurn, request_id: str, secrets: Callable[[], Collection[str]]
    ) -> None:
        self.turn = turn
        self.request_id = request_id
        self.fragment_count = 0
        self._writer = writer
        self._read_secrets = secrets
        self._secrets: Collection[str] = ()
        self._pending: dict[Kind, list[str]] = {"reasoning": [], "text": []}
        # A fragment keeps its number and its text, in case a failed write got through.
        self._unstored: dict[int, Fragment] = {}
        self._has_begun = False

    def add(self, kind: Kind, text: str) -> None:
        self._pending[kind].append(text)
        if not self._has_begun:
            self._has_begun = True
            self._secrets = self._read_secrets()  # Only now, since a cloud's token is got as the request is sent.
            self._writer.begin(self)

    def rest(self) -> dict[int, Fragment]:
        """Stops writing, and gives what is left, to be stored together with the reply."""
        self._writer.end(self)
        for kind, parts in self._pending.items():
            self._add_fragment(kind, without_keys("".join(parts), self._secrets), held="")
        return dict(self._unstored)

    def next_to_store(self) -> Streamed:
        if not self._unstored:
            for kind, parts in self._pending.items():
                if parts:
                    self._add_fragment(kind, *safe_to_show("".join(parts), self._secrets))
        return Streamed(self.turn, self.request_id, dict(self._unstored))

    def mark_stored(self, streamed: Streamed) -> None:
        for number in streamed.fragments:
            del self._unstored[number]

    def _add_fragment(self, kind: Kind, shown: str, held: str) -> None:
        self._pending[kind] = [held] if held else []
        if shown:
            self._unstored[self.fragment_count] = Fragment(kind=kind, request=self.request_id, text=well_formed(shown))
            self.fragment_count += 1


class TextWriter:
    """Stores all of a worker's streams together, ten times a second, and merges each one's fragments afterwards."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._streams: set[LiveText] = set()
        self._just_begun: set[LiveText] = set()
        self._has_news = asyncio.Event()
        self._to_merge: deque[tuple[float, LiveText]] = deque(maxlen=_MAX_TO_MERGE)  # Each with its due time.
        self._writing: asyncio.Task[None] | None = None
        self._merging: asyncio.Task[None] | None = None

    def begin(self, stream: LiveText) -> None:
        self._streams.add(stream)
        self._just_begun.add(stream)
        if self._writing is None or self._writing.done():
            self._has_news = asyncio.Event()
            # The task serves every turn, so it must not inherit this one's context.
            self._writing = asyncio.create_task(self._keep_writing(), context=contextvars.Context())
        self._has_news.set()

    def end(self, stream: LiveText) -> None:
        self._streams.discard(stream)
        self._just_begun.discard(stream)

    def merge_later(self, stream: LiveText) -> None:
        """Call it once the request's outcome is stored."""
        if stream.fragment_count >= _FEWEST_TO_MERGE:
            self._to_merge.append((asyncio.get_running_loop().time() + _MERGE_AFTER_SECONDS, stream))
            if self._merging is None or self._merging.done():
                self._merging = asyncio.create_task(self._keep_merging(), context=contextvars.Context())

    async def close(self) -> None:
        tasks = [task for task in (self._writing, self._merging) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(TimeoutError):  # Fragments that are not merged only take more room.
            async with asyncio.timeout(_CLOSING_SECONDS):
                while self._to_merge:
                    await self._merge_next()

    async def _keep_writing(self) -> None:
        loop = asyncio.get_running_loop()
        next_round = loop.time() + _EVERY_SECONDS
        while self._streams:
            with suppress(TimeoutError):  # It is time for the next round.
                async with asyncio.timeout_at(next_round):
                    await self._has_news.wait()
            self._has_news.clear()
            due = self._just_begun  # A reply's first words are written at once, since a reader is waiting for them.
            self._just_begun = set()
            if loop.time() >= next_round:
                due = self._streams
                next_round = loop.time() + _EVERY_SECONDS
            await self._write(due)

    async def _write(self, streams: Collection[LiveText]) -> None:
        """What cannot be stored now stays with its stream, and is written next time or with the reply."""
        batch = {stream: streamed for stream in streams if (streamed := stream.next_to_store()).fragments}
        if not batch:
            return
        try:
            are_settled = await self._ledger.add_text(list(batch.values()))
        except HeadwayError as error:
            log.debug(f"cannot store streamed text: {error}")  # The requests meet the same trouble, and report it.
            return
        for (stream, streamed), is_settled in zip(batch.items(), are_settled, strict=True):
            if is_settled:
                stream.mark_stored(streamed)

    async def _keep_merging(self) -> None:
        while self._to_merge:
            due_at, _ = self._to_merge[0]
            await asyncio.sleep(due_at - asyncio.get_running_loop().time())
            await self._merge_next()

    async def _merge_next(self) -> None:
        _, stream = self._to_merge.popleft()
        with suppress(HeadwayError):  # Fragments that are not merged only take more room.
            await self._ledger.merge_text(stream.turn, stream.request_id)
