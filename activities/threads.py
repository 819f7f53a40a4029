"""Runs a user's sync code off the event loop."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, TypeVar

from headway._types.errors import describe_error
from headway.policies.turn.lost_answers import words_of

T = TypeVar("T")


class Exited(Exception):
    """The user's code timed out, or raised something that asyncio cannot pass on safely, such as SystemExit."""


class KeptDying(Exited):
    """The code has killed its worker as often as it may. The message is headway's own, and quotes nothing."""


async def in_thread(work: Callable[[], T]) -> T:
    """Runs `work` in its own daemon thread, so that a hang holds up neither other turns nor the worker's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(_as_ordinary_exception(error))

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return await asyncio.wrap_future(future)


def _as_ordinary_exception(error: BaseException) -> Exception:
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    exited = Exited(f"it raised {describe_error(error, words_of(error))}")
    exited.__cause__ = error
    return exited


async def call_with_time_limit(what: str, work: Callable[[], Any], seconds: float) -> Any:
    """Calls a sync or async function. Raises Exited if the function exits or takes too long."""
    try:
        async with asyncio.timeout(seconds) as limit:
            value = await in_thread(work)
            return await value if inspect.isawaitable(value) else value
    except TimeoutError:
        if limit.expired():
            raise Exited(f"{what} did not return in {seconds:g} s") from None
        raise
    except (SystemExit, KeyboardInterrupt) as error:
        raise _as_ordinary_exception(error) from error
