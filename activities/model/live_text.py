"""Writes a reply to the store as it streams, for whoever is watching."""

import asyncio
from contextlib import suppress

from headway._store.records import Log
from headway._types.errors import StoreUnreachable
from headway._types.records import Body, Fragment
from headway._types.text import well_formed
from headway.activities.runtime import Runtime
from headway.policies.redaction import safe_to_show

_EVERY_SECONDS = 0.1


class LiveText:
    def __init__(self, runtime: Runtime, log: Log, request_id: str) -> None:
        self._runtime = runtime
        self._log = log
        self._request_id = request_id
        self._pending: list[str] = []
        self._written = 0
        self._writer: asyncio.Task[None] | None = None
        self._closed = asyncio.Event()

    def add(self, text: str) -> None:
        self._pending.append(text)
        self._writer = self._writer or asyncio.create_task(self._write_now_and_then())

    async def rest(self) -> dict[str, Body]:
        """Stops writing, and gives what is left, to be stored together with the reply."""
        self._closed.set()
        if self._writer:
            await self._writer
        return self._record(self._runtime.redacted("".join(self._pending)))

    async def _write_now_and_then(self) -> None:
        while not self._closed.is_set():
            try:
                await asyncio.wait_for(self._closed.wait(), _EVERY_SECONDS)
            except TimeoutError:
                await self._write()

    async def _write(self) -> None:
        taken = len(self._pending)
        shown, held = safe_to_show("".join(self._pending), self._runtime.secrets)
        if shown:
            with suppress(StoreUnreachable):  # The text stays pending, and the stream goes on.
                await self._runtime.store.write(self._log.append, self._record(shown))
                self._pending[:taken] = [held]
                self._written += 1

    def _record(self, text: str) -> dict[str, Body]:
        fragment = Fragment(request=self._request_id, text=well_formed(text))
        return {f"text/{self._request_id}/{self._written}": fragment} if text else {}
