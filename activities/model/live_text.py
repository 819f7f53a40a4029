"""Writes a reply to the store as it streams, for whoever is watching."""

import asyncio
from contextlib import suppress

from headway._types.errors import StoreBehind, StoreUnreachable
from headway._types.stored import StoredTurn
from headway._types.text import well_formed
from headway.activities.runtime import Runtime
from headway.policies.redaction import safe_to_show

_EVERY_SECONDS = 0.1


class LiveText:
    def __init__(self, runtime: Runtime, turn: StoredTurn, request_id: str) -> None:
        self._runtime = runtime
        self._turn = turn
        self._request_id = request_id
        self._pending: list[str] = []
        self._ready: dict[int, str] = {}  # A piece keeps its number and its text, in case a failed write got through.
        self._pieces = 0
        self._writer: asyncio.Task[None] | None = None
        self._closed = asyncio.Event()

    def add(self, text: str) -> None:
        self._pending.append(text)
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_periodically())

    async def rest(self) -> dict[int, str]:
        """Stops writing, and gives what is left, to be stored together with the reply."""
        self._closed.set()
        if self._writer:
            await self._writer
        self._add_piece("".join(self._pending), "")
        return self._ready

    async def _write_periodically(self) -> None:
        if not self._closed.is_set():
            await self._write()  # The first words are written at once, since a reader is waiting for them.
        while not self._closed.is_set():
            try:
                await asyncio.wait_for(self._closed.wait(), _EVERY_SECONDS)
            except TimeoutError:
                await self._write()

    async def _write(self) -> None:
        if not self._ready:
            self._add_piece(*safe_to_show("".join(self._pending), self._runtime.secrets))
        # The pieces stay in `_ready`, and are written next time or with the reply.
        with suppress(StoreUnreachable, StoreBehind):
            for number, text in self._ready.items():
                await self._runtime.ledger.add_text(self._turn, self._request_id, number, text)
            self._ready = {}

    def _add_piece(self, shown: str, held: str) -> None:
        self._pending = [held]
        if shown:
            self._ready[self._pieces] = well_formed(shown)
            self._pieces += 1
