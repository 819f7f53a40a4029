"""Bounds the bytes of pictures and PDFs that a worker loads at once. Encoding a file takes several times its size."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

MAX_MIB = 48


class FileMemory:
    def __init__(self) -> None:
        self._free_mib = asyncio.Semaphore(MAX_MIB)
        self._reserving = asyncio.Lock()  # Without this, two callers could each hold part of the room, and deadlock.

    @asynccontextmanager
    async def reserved(self, size: int) -> AsyncIterator[Callable[[], None]]:
        """Waits until there is room for `size` bytes. Yields a function that frees the room early."""
        held = 0

        def free() -> None:
            nonlocal held
            for _ in range(held):
                self._free_mib.release()
            held = 0

        try:
            if size:
                async with self._reserving:
                    while held < min(math.ceil(size / (1 << 20)), MAX_MIB):
                        await self._free_mib.acquire()
                        held += 1
            yield free
        finally:
            free()
