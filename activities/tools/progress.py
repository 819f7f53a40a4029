"""Writes a running call's progress messages to the store, up to a limit."""

import asyncio
import threading
from contextlib import suppress

from headway._types.errors import HeadwayError, StoreBehind
from headway._types.stored import StoredCall
from headway._types.text import clip, well_formed
from headway.activities.runtime import Runtime
from headway.policies.redaction import without_keys

MAX_EVENTS = 200
MAX_EVENT_CHARS = 2000
_EVERY_SECONDS = 0.1
_FLUSH_SECONDS = 1
_NO_MORE = "[No more progress is shown for this call.]"


class ProgressWriter:
    """Progress is best effort: a failure to store it never affects the call."""

    def __init__(self, runtime: Runtime, stored: StoredCall, start: int) -> None:
        self._runtime = runtime
        self._stored = stored
        self._start = start
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._unwritten: dict[int, str] = {}
        self._secrets = runtime.secrets  # Read now, because a tool's own threads lack the turn's context.
        self._count = 0
        self._hurry = asyncio.Event()
        self._writer: asyncio.Task[None] | None = None

    def add(self, text: str) -> None:
        """Queues a progress message. Any thread may call this."""
        if self._count > MAX_EVENTS:
            return
        text = clip(well_formed(without_keys(text, self._secrets)), MAX_EVENT_CHARS)
        with self._lock:
            self._count += 1
            self._unwritten[self._count] = text if self._count <= MAX_EVENTS else _NO_MORE
        with suppress(RuntimeError):  # The loop has closed, because the tool's thread has outlived its worker.
            self._loop.call_soon_threadsafe(self._write_soon)

    async def flush(self) -> None:
        self._write_soon()
        self._hurry.set()
        if self._writer:
            await asyncio.wait([self._writer], timeout=_FLUSH_SECONDS)

    def _write_soon(self) -> None:
        if self._unwritten and (self._writer is None or self._writer.done()):
            self._writer = asyncio.create_task(self._write())

    async def _write(self) -> None:
        while self._unwritten:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hurry.wait(), _EVERY_SECONDS)
            with self._lock:
                texts = self._unwritten
                self._unwritten = {}
            with suppress(HeadwayError, StoreBehind):  # Progress is only for display, so losing some is harmless.
                await self._runtime.ledger.add_progress(self._stored, self._start, texts)
