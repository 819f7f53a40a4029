"""Runs a user's sync code off the event loop."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, TypeVar

from headway.policies.turn.lost_answers import words_of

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
    exited = Exited(f"it raised {type(error).__name__}: {words_of(error)}")
    exited.__cause__ = error
    return exited


async def call_with_time_limit(what: str, work: Callable[[], Any], seconds: float) -> Any:
    """Sync or async. Raises Exited if it exits or takes too long."""
    try:
        async with asyncio.timeout(seconds) as limit:
            value = await in_thread(work)
            return await value if inspect.isawaitable(value) else value
    except TimeoutError:
        if limit.expired():
            raise Exited(f"{what} did not return in {seconds:g} s") from None
        raise
    except (SystemExit, KeyboardInterrupt) as error:
        raise _safe_to_carry(error) from error
