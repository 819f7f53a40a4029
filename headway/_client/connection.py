"""One open connection: Temporal, the store, and the worker that it brings, if it brings one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from temporalio.client import Client

from headway._setup.project import Project
from headway._store.ledger import Ledger
from headway._types.errors import InvalidInput
from headway.workers import preflight
from headway.workers.embedded import Server
from headway.workers.worker import Workers


@dataclass
class Connection:
    project: Project
    temporal: Client
    queue: str
    server: Server | None  # The embedded one.
    surface: str
    brings_worker: bool
    waiters: int = 0
    last_sent: dict[str, str] = field(default_factory=dict)  # To each conversation lately, oldest first.

    @cached_property
    def workers(self) -> Workers:
        return Workers(self.project)

    @cached_property
    def store(self) -> Ledger:
        return self.workers.runtime.ledger if self.brings_worker else Ledger(self.project.store_url)

    @property
    def has_store(self) -> bool:
        """Looking must not create an empty store on a machine that has none."""
        return self.brings_worker or self.store.exists()

    async def serve(self, queue: str) -> None:
        if self.brings_worker:
            await self.workers.serve(self.temporal, queue)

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
        if not self.has_store or theirs not in (None, await self.store.id()):
            raise InvalidInput(
                f"{what} is kept in the workers' store, and {self.store} is another; set HEADWAY_STORE to theirs"
            )
        return self.store

    async def close(self) -> None:
        if "workers" in vars(self):
            await self.workers.drain()
        if "store" in vars(self):
            await self.store.close()
