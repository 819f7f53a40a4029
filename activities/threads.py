"""Runs a user's sync code off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


class Exited(Exception):
    """Stands in for what no future can carry safely, such as SystemExit, which would end the worker."""


async def in_thread(work: Callable[[], T]) -> T:
    """A daemon thread of its own, so that code that hangs holds up neither other turns nor the worker's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            safe = isinstance(error, Exception) and not isinstance(error, StopIteration)
            future.set_exception(error if safe else Exited(f"it raised {error!r}"))

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return await asyncio.wrap_future(future)
