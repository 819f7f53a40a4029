"""What an application gives its tools and functions: opened when a worker starts, and closed when it stops."""

import asyncio
import inspect
from contextlib import AbstractAsyncContextManager, AsyncContextDecorator, nullcontext
from typing import Any

from headway._setup.project import Project
from headway._telemetry.logs import log
from headway._types.errors import Unavailable, describe_error
from headway._types.text import preview
from headway.policies.redaction import without_credentials

_OPENING_SECONDS = 60
_CLOSING_SECONDS = 30


class Deps:
    def __init__(self, project: Project) -> None:
        self._is_named = project.deps is None and project.config.deps is not None
        self._source: Any = project.imported(str(project.config.deps)) if self._is_named else project.deps
        self._holder: asyncio.Task[None] | None = None
        self.value: Any = None

    def open(self) -> None:
        if self._holder is None or self._holder.done():
            self._opened = asyncio.get_running_loop().create_future()
            self._closing = asyncio.Event()
            self._holder = asyncio.create_task(self._hold())

    async def ready(self) -> Any:
        """Gives the deps.

        If opening them fails, the turn waits as it does for the store, and its next try reopens them.
        """
        self.open()
        if problem := await asyncio.shield(self._opened):
            raise Unavailable(f"this worker cannot open its deps: {problem}")
        return self.value

    async def close(self) -> None:
        holder = self._holder
        if holder:
            self._holder = None
            self._closing.set()
            await asyncio.wait([holder], timeout=_CLOSING_SECONDS if self._opened.done() else 0)
            holder.cancel()

    async def _hold(self) -> None:
        """Opens the deps and closes them in one task, which many libraries require."""
        opened = self._opened
        closing = self._closing
        try:
            async with asyncio.timeout(_OPENING_SECONDS) as limit, self._context_manager() as self.value:
                limit.reschedule(None)
                opened.set_result("")
                await closing.wait()
        except Exception as error:
            problem = without_credentials(preview(describe_error(error), 300))
            log.error(f"cannot {'close' if opened.done() else 'open'} deps: {problem}")
            if not opened.done():
                opened.set_result(problem)

    def _context_manager(self) -> AbstractAsyncContextManager[Any]:
        """Gives the context manager that yields the deps.

        An object that was passed in Python is left for its owner to open and close, even if it is a context manager.
        """
        source = self._source
        is_generator_function = inspect.isfunction(source) and inspect.isasyncgenfunction(inspect.unwrap(source))
        is_named_factory = self._is_named and callable(source) and not isinstance(source, AsyncContextDecorator)
        if is_generator_function or is_named_factory:
            source = source()
        is_ours = self._is_named or isinstance(source, AsyncContextDecorator)
        return source if is_ours and isinstance(source, AbstractAsyncContextManager) else nullcontext(source)
