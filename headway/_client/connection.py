"""One open connection: Temporal, the store, and the worker that it brings, if it brings one."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

from temporalio.client import Client
from temporalio.service import RPCError

from headway._client.record_watch import RecordWatch
from headway._client.waiter import Lookout
from headway._setup.environment import make_home
from headway._setup.project import Project
from headway._store.ledger import Ledger
from headway._temporal import pollers
from headway._temporal.executions import plain_errors
from headway._temporal.namespaces import Namespaces
from headway._types.errors import InvalidInput, Unavailable
from headway._types.turn import Status
from headway.workers import preflight
from headway.workers.embedded import Server
from headway.workers.worker import Workers

_STARTS_AT_ONCE = 8
_BUSY_SECONDS = 300
_HEALTH_TIMEOUT = timedelta(seconds=10)


@dataclass
class Connection:
    project: Project
    temporal: Client
    queue: str
    server: Server | None  # The embedded one.
    surface: str
    brings_worker: bool
    # The last turn that was sent to each conversation by each owner lately, oldest first.
    last_sent: dict[tuple[str, str | None], str] = field(default_factory=dict)
    _starting: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_STARTS_AT_ONCE))
    _silent_at: float = 0

    @cached_property
    def workers(self) -> Workers:
        return Workers(self.project, self.namespaces)

    @cached_property
    def namespaces(self) -> Namespaces:
        return Namespaces(is_guest=self.server is not None and self.project.environment.store is not None)

    @cached_property
    def lookout(self) -> Lookout:
        async def statuses(turn_ids: Collection[str]) -> dict[str, tuple[Status, float]]:
            return await self.store.statuses(turn_ids) if self.has_store else {}

        return Lookout(self.temporal, statuses)

    @cached_property
    def store(self) -> Ledger:
        return self.workers.runtime.ledger if self.brings_worker else Ledger(self.project.store_url)

    @cached_property
    def record_watch(self) -> RecordWatch:
        return RecordWatch(self.store)

    @property
    def has_store(self) -> bool:
        """Looking must not create an empty store on a machine that has none."""
        return self.brings_worker or self.store.exists()

    @property
    def may_use_store(self) -> bool:
        """The embedded server's workers will use this store, even if none has made it yet."""
        with suppress(InvalidInput):  # A store that this machine cannot open is only the workers' concern.
            return self.server is not None or self.has_store
        return False

    async def serve(self, queue: str) -> None:
        if self.brings_worker:
            await self.workers.serve(self.temporal, queue)

    async def serve_open_turns(self, conversation_id: str) -> None:
        """Takes up a conversation's open turns, if an earlier configuration has left them on a queue of its own.

        That happens on the embedded server, whose queue is named after the configuration.
        """
        if self.server and self.brings_worker:
            for turn in await self.store.queue_of(conversation_id):
                if turn.spec.task_queue and turn.view.agent in self.project.agents:
                    await self.serve(turn.spec.task_queue)

    def nudge_own_worker(self) -> None:
        """Has a wake-up that was just stored go at once. Other workers look for wake-ups each second."""
        if self.brings_worker:
            self.workers.runtime.notifier.nudge()

    async def when_there_is_room(self, start: Callable[[], Awaitable[None]]) -> None:
        """Starts go a few at a time. A server that is busy is waited for, and one that is gone is not."""
        asked_at = time.monotonic()
        async with self._starting:
            deadline = time.monotonic() + _BUSY_SECONDS
            while self._silent_at < asked_at:  # Those in line need not each find it out again.
                try:
                    with plain_errors():
                        return await start()
                except Unavailable:
                    if time.monotonic() > deadline or not await self._is_alive():
                        self._silent_at = time.monotonic()
                        raise
                await asyncio.sleep(1)
        raise Unavailable("Temporal does not answer")

    async def _is_alive(self) -> bool:
        try:
            return await self.temporal.service_client.check_health(timeout=_HEALTH_TIMEOUT)
        except RPCError:
            return False

    async def workers_store(self) -> Ledger:
        """The store, provided that no worker of this queue is known to use another."""
        if self.server or self.brings_worker:
            make_home(self.project.home)
        elif not self.has_store:
            raise self._no_store_yet()
        elif await pollers.other_stores(self.temporal, self.queue, await self.store.id()):
            raise InvalidInput(f"the workers use another store than {self.store}; set HEADWAY_STORE to theirs")
        return self.store

    async def is_only_the_workers(self, agent: str) -> bool:
        """Whether this configuration lacks the agent, and a worker has it, as after `headway worker app:oncall`."""
        would_be_refused = agent not in self.project.agents and (self.server or self.project.defines_agents)
        return bool(would_be_refused) and await pollers.has_worker_for(self.temporal, self.queue, agent)

    def check(self, agent: str, models: Sequence[str]) -> None:
        """Refuses at once what a worker with this configuration would refuse later."""
        if self.server or self.brings_worker:
            chain = self.project.chain(self.project.agent(agent), models)
            _ = self.workers  # It imports the tools.
            preflight.check_keys(self.project, chain, required=self.brings_worker)
        elif self.project.defines_agents:
            self.project.agent(agent)

    async def own_store(self, theirs: str | None, what: str) -> Ledger:
        """The store, provided that it is the one that holds something."""
        if theirs is None and not self.may_use_store:
            raise self._no_store_yet()
        if not self.may_use_store or theirs not in (None, await self.store.id()):
            raise InvalidInput(
                f"{what} is kept in the workers' store, and {self.store} is another; set HEADWAY_STORE to theirs"
            )
        return self.store

    def _no_store_yet(self) -> InvalidInput:
        return InvalidInput(
            f"no worker has made {self.store}; start one or, if they use another store, set HEADWAY_STORE to theirs"
        )

    async def close(self) -> None:
        if "lookout" in vars(self):
            await self.lookout.close()
        if "record_watch" in vars(self):
            await self.record_watch.close()
        if "workers" in vars(self):
            await self.workers.drain()
        if "store" in vars(self):
            await self.store.close()
