"""Runs a user's sync code off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


class Exited(Exception):
    """The code neither returned nor failed in the usual way. It stands in for SystemExit, among others."""


async def in_thread(work: Callable[[], T]) -> T:
    """A daemon thread of its own, so that code that hangs holds up neither other turns nor the worker's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(_safe_to_carry(error))

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return await asyncio.wrap_future(future)


def _safe_to_carry(error: BaseException) -> Exception:
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    exited = Exited(f"it raised {error!r}")
    exited.__cause__ = error
    return exited
