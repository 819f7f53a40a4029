"""The tool calls that this worker is running.

A call can outlive the activity that began it: a quick read turns out slow, or the server loses sight of the
worker for a while. The next activity for that call then joins it, and does not run the tool again.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from headway._types.operations import CallResult

_UNCLAIMED_SECONDS = 10


class InFlight:
    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[CallResult]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def join(self, key: str, start: Callable[[], Coroutine[Any, Any, CallResult]]) -> asyncio.Task[CallResult]:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(start())
            self._tasks[key].add_done_callback(lambda task: self._finished(key, task))
        return self._tasks[key]

    def end_unless_joined(self, key: str) -> None:
        if key in self._tasks:
            self._timers[key] = asyncio.get_running_loop().call_later(_UNCLAIMED_SECONDS, self._tasks[key].cancel)

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=3)

    def _finished(self, key: str, task: asyncio.Task[CallResult]) -> None:
        del self._tasks[key]
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if not task.cancelled():
            task.exception()  # Whoever joined has seen it; asyncio need not log it too.
