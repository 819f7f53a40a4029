"""headway's own worker, which can serve several queues and drains before it stops."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from importlib.metadata import version

from temporalio.client import Client
from temporalio.worker import Worker

from headway._setup.environment import make_home
from headway._setup.project import Project
from headway._temporal import pollers
from headway._temporal.namespaces import Namespaces
from headway._types.errors import HeadwayError, Unavailable
from headway.activities.runtime import Runtime
from headway.workers.plugin import plugin_for

_CACHED_WORKFLOWS = 300  # A blocked turn needs no memory; it is replayed when a signal comes.


class Workers:
    def __init__(self, project: Project, namespaces: Namespaces) -> None:
        self.runtime = Runtime(project, namespaces)
        if self.runtime.ledger.file == project.home / "store.db":
            with suppress(OSError):  # Opening the store says what is wrong.
                make_home(project.home)
        self._plugin = plugin_for(self.runtime)
        self._settings = project.environment
        self._running: dict[str, tuple[Worker, asyncio.Task[None]]] = {}

    async def serve(self, client: Client, queue: str) -> None:
        store_id = await self.runtime.ledger.id()
        if not self._running:
            await self.runtime.deps.ready()
        if queue in self._running:
            return
        self.runtime.lease.hold(queue)
        worker = Worker(
            client,
            task_queue=queue,
            plugins=[self._plugin],
            build_id=version("headway"),  # By default the SDK hashes every loaded module, which slows each command.
            identity=pollers.identity(store_id, self.runtime.project.agents_outside_the_file),
            max_concurrent_activities=self._settings.concurrency,
            max_concurrent_local_activities=self._settings.concurrency,
            max_cached_workflows=_CACHED_WORKFLOWS,
            graceful_shutdown_timeout=timedelta(seconds=max(self._settings.grace_seconds, 0.001)),
        )
        self._running[queue] = worker, asyncio.create_task(worker.run())
        with suppress(Unavailable):  # The lease is renewed in the background once the store is back.
            await self.runtime.lease.make_sure()  # From here on, others leave this worker's agents to it.

    async def until_one_fails(self) -> None:
        done, _ = await asyncio.wait([task for _, task in self._running.values()], return_when=asyncio.FIRST_COMPLETED)
        raise HeadwayError(f"the worker stopped: {done.pop().exception()}")

    def hurry(self) -> None:
        """Cuts model requests short. They are sent again when a worker is back."""
        self.runtime.runner.hurry()

    async def drain(self) -> None:
        running = list(self._running.values())
        self._running = {}
        self.runtime.begin_draining()
        await asyncio.gather(*(worker.shutdown() for worker, task in running if not task.done()))
        await asyncio.gather(*(task for _, task in running), return_exceptions=True)
        await self.runtime.close()
