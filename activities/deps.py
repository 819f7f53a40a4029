"""What an application gives its tools and functions: opened when a worker starts, and closed when it stops."""

import asyncio
import inspect
from contextlib import AbstractAsyncContextManager, AsyncContextDecorator, nullcontext
from typing import Any

from headway._setup.project import Project
from headway._telemetry.logs import log
from headway._types.errors import Unavailable
from headway._types.text import preview
from headway.policies.redaction import without_credentials

_OPENING_SECONDS = 60
_CLOSING_SECONDS = 30


class Deps:
    def __init__(self, project: Project) -> None:
        self._is_named = project.deps is None and project.config.deps is not None
        self._given: Any = project.imported(str(project.config.deps)) if self._is_named else project.deps
        self._holder: asyncio.Task[None] | None = None
        self.value: Any = None

    def open(self) -> None:
        if self._holder is None or self._holder.done():
            self._opened, self._closing = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._holder = asyncio.create_task(self._hold())

    async def ready(self) -> Any:
        """If they could not be opened, this tries again, and the turn waits as it does for the store."""
        self.open()
        if problem := await asyncio.shield(self._opened):
            raise Unavailable(f"this worker cannot open its deps: {problem}")
        return self.value

    async def close(self) -> None:
        if holder := self._holder:
            self._holder = None
            self._closing.set()
            await asyncio.wait([holder], timeout=_CLOSING_SECONDS if self._opened.done() else 0)
            holder.cancel()

    async def _hold(self) -> None:
        """One task enters and leaves, as many libraries demand."""
        opened, closing = self._opened, self._closing
        try:
            async with asyncio.timeout(_OPENING_SECONDS) as limit, self._manager() as self.value:
                limit.reschedule(None)
                opened.set_result("")
                await closing.wait()
        except Exception as error:
            problem = without_credentials(preview(f"{type(error).__name__}: {error}", 300))
            log.error(f"cannot {'close' if opened.done() else 'open'} deps: {problem}")
            if not opened.done():
                opened.set_result(problem)

    def _manager(self) -> AbstractAsyncContextManager[Any]:
        """An object that was given in Python is its owner's to open and close, even if it could be entered."""
        given = self._given
        makes_one = inspect.isasyncgenfunction(inspect.unwrap(given)) if inspect.isfunction(given) else False
        if makes_one or (self._is_named and callable(given) and not isinstance(given, AsyncContextDecorator)):
            given = given()
        is_ours = self._is_named or isinstance(given, AsyncContextDecorator)
        return given if is_ours and isinstance(given, AbstractAsyncContextManager) else nullcontext(given)
