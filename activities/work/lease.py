"""Keeps this worker's lease. While the lease lives, no one else concludes that the worker's work is lost."""

import asyncio
import itertools
import math
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from headway._store.ledger import Ledger
from headway._telemetry.logs import log
from headway._types.errors import HeadwayError, StoreUnreachable
from headway._types.records import Holder
from headway._types.stored import Attempted, Worker

_RENEW_SECONDS = 1
SURE_SECONDS = 2  # A lease that was renewed this recently cannot have lapsed.


class WorkerLease:
    """A thread of its own renews the lease, so that a tool which blocks the event loop does not look dead."""

    def __init__(self, ledger: Ledger, abilities: frozenset[str], after_renewal: Callable[[], None]) -> None:
        """`after_renewal` is called on the event loop, since a renewal may have made wake-ups due."""
        self.id = uuid.uuid4().hex
        self.is_draining = False
        self._ledger = ledger
        self._worker = Worker(abilities=abilities)
        self._after_renewal = after_renewal
        self._tickets = itertools.count(1)
        self._dropped: set[Attempted] = set()
        self._writing = threading.Lock()
        self._stopping: threading.Event | None = None
        self._renewed_at = 0.0  # By the wall clock, which also runs while the machine sleeps.
        self._failed_at = -math.inf

    @property
    def seconds_since_outage(self) -> float:
        return time.monotonic() - self._failed_at

    def hold(self, queue: str) -> None:
        if queue not in self._worker.queues:
            self._worker = self._worker.but(queues=(*self._worker.queues, queue))
            self._renewed_at = 0
        if self._stopping is None:
            self._stopping = threading.Event()
            self.is_draining = False
            arguments = [self._stopping, asyncio.get_running_loop()]
            threading.Thread(target=self._keep_renewing, args=arguments, name="headway-lease", daemon=True).start()

    async def give_up(self) -> None:
        if self._stopping:
            self._stopping.set()
            self._stopping = None
            self._worker = self._worker.but(queues=())
            await asyncio.to_thread(self._give_up)

    async def make_sure(self) -> None:
        """Call it before a claim. A start that named a lapsed lease would count as lost at once."""
        if self._stopping and time.time() - self._renewed_at > SURE_SECONDS:
            await asyncio.to_thread(self._renew, self._stopping)

    def new_attempt(self, turn_id: str) -> Attempted:
        return Attempted(turn_id, Holder(lease=self.id, ticket=next(self._tickets)))

    def drop(self, attempt: Attempted) -> None:
        """For an attempt that ends with no result. The next renewal to reach the store releases its start."""
        self._dropped.add(attempt)

    def _keep_renewing(self, stopping: threading.Event, loop: asyncio.AbstractEventLoop) -> None:
        while not stopping.is_set():
            try:
                self._renew(stopping)
                loop.call_soon_threadsafe(self._after_renewal)
            except Exception as error:
                self._failed_at = time.monotonic()
                log.debug(f"cannot renew the lease: {error}")  # Turns meet the same trouble, and report it.
            stopping.wait(_RENEW_SECONDS)

    def _renew(self, stopping: threading.Event) -> None:
        if not self._writing.acquire(timeout=SURE_SECONDS):
            raise StoreUnreachable(f"the store at {self._ledger} is unreachable: this worker cannot renew its lease")
        try:
            if not stopping.is_set():
                began = time.time()
                # A tool's thread may run until its worker exits, so a draining worker releases its work last of all.
                dropped = set() if self.is_draining else self._dropped.copy()
                self._ledger.renew_lease(self.id, self._worker, dropped)
                self._dropped -= dropped
                self._renewed_at = began
        finally:
            self._writing.release()

    def _give_up(self) -> None:
        with self._writing, suppress(HeadwayError):  # Then the lease lapses by itself.
            self._ledger.give_up_lease(self.id, self._dropped.copy())
            self._dropped.clear()
