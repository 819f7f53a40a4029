"""This worker's lease. While it lives, no one else concludes that the worker's calls are lost."""

import asyncio
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from headway._store.ledger import Ledger
from headway._types.errors import HeadwayError, StoreUnreachable
from headway._types.records import Holder
from headway._types.stored import Worker

_RENEW_SECONDS = 1
_GAP_SECONDS = 4
SURE_SECONDS = 2  # A lease that was renewed this recently lives.


class WorkerLease:
    """A thread of its own renews it, so that a tool that blocks the event loop does not look dead."""

    def __init__(self, ledger: Ledger, abilities: frozenset[str], marks_its_process: bool = False) -> None:
        self._ledger = ledger
        self._id = uuid.uuid4().hex
        self._worker = Worker(abilities=abilities)  # Replaced whole, so the thread never sees half a change.
        self._recorded = self._worker
        self._mark = FileLock(_mark_of(self._id), thread_local=False) if marks_its_process else None
        self._writing = threading.Lock()
        self._stopping: threading.Event | None = None
        self._parked: Counter[str] = Counter()
        self._steady_since = 0.0
        self._renewed_at = 0.0  # By the wall clock, which also runs while the machine sleeps.

    @property
    def is_steady(self) -> bool:
        """It has been renewed without a gap for long enough that any other live worker's has been too."""
        return time.time() - self._renewed_at < _GAP_SECONDS < time.time() - self._steady_since

    def hold(self, queue: str) -> None:
        if queue not in self._worker.queues:
            self._worker, self._renewed_at = self._worker.but(queues=(*self._worker.queues, queue)), 0
        if self._stopping is None:
            self._stopping = threading.Event()
            if self._mark:
                with suppress(OSError):
                    self._mark.acquire()
            threading.Thread(target=self._keep, args=[self._stopping], name="headway-lease", daemon=True).start()

    async def release(self) -> None:
        if stopping := self._stopping:
            stopping.set()
            last, self._stopping, self._renewed_at = self._worker, None, 0
            self._worker = last.but(queues=(), parked=frozenset(), owed=frozenset())
            self._parked.clear()
            await asyncio.to_thread(self._give_up, last)
            if self._mark:
                self._mark.release(force=True)
                _mark_of(self._id).unlink(missing_ok=True)

    async def make_sure(self) -> None:
        if self._stopping and time.time() - self._renewed_at > SURE_SECONDS:
            await asyncio.to_thread(self._renew, self._stopping)

    def may_come_back(self, holder: Holder | None) -> bool:
        """Is a worker whose lease has lapsed only frozen? That can be told on its own machine, and nowhere else."""
        if holder is None or holder.lease == self._id or not (path := _mark_of(holder.lease)).exists():
            return False
        try:
            with FileLock(path, timeout=0):  # The kernel frees a dead process's locks.
                path.unlink(missing_ok=True)
        except OSError:
            return True
        return False

    @contextmanager
    def ticket(self) -> Iterator[Holder]:
        """A live worker can still drop a call, so the lease also says which ones it is at."""
        number = self._worker.issued + 1
        self._worker = self._worker.but(issued=number, active=self._worker.active | {number})
        try:
            yield Holder(lease=self._id, ticket=number)
        finally:
            self._worker = self._worker.but(active=self._worker.active - {number})

    def park(self, turn_id: str) -> None:
        self._parked[turn_id] += 1
        self._worker = self._worker.but(parked=frozenset(self._parked))

    def owe(self, turn_id: str) -> None:
        self._worker = self._worker.but(owed=self._worker.owed | {turn_id})

    def unpark(self, turn_id: str) -> None:
        self._parked -= Counter([turn_id])
        self._worker = self._worker.but(parked=frozenset(self._parked), owed=self._worker.owed - {turn_id})

    def has_recorded(self, turn_id: str) -> bool:
        """The store knows that this turn is parked here."""
        return turn_id in self._recorded.parked

    def _keep(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            with suppress(Exception):  # Turns meet the same trouble, and say what it is.
                self._renew(stopping)
            stopping.wait(_RENEW_SECONDS)

    def _renew(self, stopping: threading.Event) -> None:
        if not self._writing.acquire(timeout=SURE_SECONDS):
            raise StoreUnreachable(f"the store at {self._ledger} is unreachable: this worker cannot renew its lease")
        try:
            if not stopping.is_set():
                began, worker = time.time(), self._worker
                self._ledger.renew_lease(self._id, worker)
                self._recorded = worker
                self._steady_since = (
                    self._steady_since if time.time() - self._renewed_at < _GAP_SECONDS else time.time()
                )
                self._renewed_at = began
        finally:
            self._writing.release()

    def _give_up(self, last: Worker) -> None:
        with self._writing, suppress(HeadwayError):  # It lapses by itself.
            self._ledger.give_up_lease(self._id, last)


def _mark_of(lease: str) -> Path:
    return Path(tempfile.gettempdir(), f"headway-worker-{lease}.lock")
