"""Writes a reply's text and reasoning to the store as they stream, for whoever is watching."""

import asyncio
from contextlib import suppress
from typing import Literal

from headway._types.errors import StoreBehind, StoreUnreachable
from headway._types.records import Fragment
from headway._types.stored import StoredTurn
from headway._types.text import well_formed
from headway.activities.runtime import Runtime
from headway.policies.redaction import safe_to_show, without_keys

Kind = Literal["reasoning", "text"]

_EVERY_SECONDS = 0.1


class LiveText:
    def __init__(self, runtime: Runtime, turn: StoredTurn, request_id: str) -> None:
        self._runtime = runtime
        self._turn = turn
        self._request_id = request_id
        self._pending: dict[Kind, list[str]] = {"reasoning": [], "text": []}
        # A fragment keeps its number and its text, in case a failed write got through.
        self._ready: dict[int, Fragment] = {}
        self._fragments = 0
        self._writer: asyncio.Task[None] | None = None
        self._closed = asyncio.Event()

    def add(self, kind: Kind, text: str) -> None:
        self._pending[kind].append(text)
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_periodically())

    async def rest(self) -> dict[int, Fragment]:
        """Stops writing, and gives what is left, to be stored together with the reply."""
        self._closed.set()
        if self._writer:
            await self._writer
        for kind, parts in self._pending.items():
            self._add_fragment(kind, without_keys("".join(parts), self._runtime.secrets), held="")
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
            for kind, parts in self._pending.items():
                self._add_fragment(kind, *safe_to_show("".join(parts), self._runtime.secrets))
        # The fragments stay in `_ready`, and are written next time or with the reply.
        with suppress(StoreUnreachable, StoreBehind):
            for number, fragment in self._ready.items():
                await self._runtime.ledger.add_text(self._turn, number, fragment)
            self._ready = {}

    def _add_fragment(self, kind: Kind, shown: str, held: str) -> None:
        self._pending[kind] = [held]
        if shown:
            self._ready[self._fragments] = Fragment(kind=kind, request=self._request_id, text=well_formed(shown))
            self._fragments += 1
