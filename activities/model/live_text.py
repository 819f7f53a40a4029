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
        self._writer = self._writer or asyncio.create_task(self._write_now_and_then())

    async def rest(self) -> dict[int, str]:
        """Stops writing, and gives what is left, to be stored together with the reply."""
        self._closed.set()
        if self._writer:
            await self._writer
        self._cut("".join(self._pending), "")
        return self._ready

    async def _write_now_and_then(self) -> None:
        if not self._closed.is_set():
            await self._write()  # The first words are what a reader waits for.
        while not self._closed.is_set():
            try:
                await asyncio.wait_for(self._closed.wait(), _EVERY_SECONDS)
            except TimeoutError:
                await self._write()

    async def _write(self) -> None:
        if not self._ready:
            self._cut(*safe_to_show("".join(self._pending), self._runtime.secrets))
        with suppress(StoreUnreachable, StoreBehind):  # The stream goes on.
            for number, text in self._ready.items():
                await self._runtime.ledger.add_text(self._turn, self._request_id, number, text)
            self._ready = {}

    def _cut(self, shown: str, held: str) -> None:
        self._pending = [held]
        if shown:
            self._ready[self._pieces] = well_formed(shown)
            self._pieces += 1
