"""Runs this worker's requests and tool calls, each as a task that can outlive the activity that began it.

That happens when the work is parked, when a quick read turns out slow, and when Temporal loses sight of the worker.
The next activity for the same work joins its task, or finds its claim in the store, and so nothing is done twice.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from headway._retrying import for_up_to
from headway._store.ledger import Ledger
from headway._types import temporal_names as names
from headway._types.base import Frozen
from headway._types.claims import Running
from headway._types.errors import HeadwayError, Unavailable
from headway._types.stored import Attempted, WakeUp
from headway.activities.work.lease import WorkerLease
from headway.activities.work.notifier import Notifier

State = TypeVar("State")
Result = TypeVar("Result", bound=Frozen)

PARK_AFTER_SECONDS = 2
PARKED_FOR_EACH_SLOT = 5  # Work that finds no room to park keeps its activity, and so the worker takes on no more.
_LOOK_SECONDS = 0.3  # Between looks for work that is no longer wanted.
_WIND_DOWN_SECONDS = 1.5
_STALL_SECONDS = 2  # A longer gap between two looks at another worker's work is a stall.


@dataclass
class LocalWork:
    """One piece of work, as this worker has it."""

    attempt: Attempted
    task: "asyncio.Task[Any]" = field(init=False)
    may_hold_a_claim: bool = False
    may_park: bool = True
    is_cheap_to_cut: bool = False  # Cutting it short loses nothing but time.
    is_unwanted: bool = False  # Its turn has no more use for it, as opposed to its worker stopping.
    delivery: "asyncio.Task[None] | None" = None  # Set once it is parked.


Perform = Callable[[LocalWork], Coroutine[Any, Any, Result]]


class Runner:
    def __init__(
        self,
        ledger: Ledger,
        lease: WorkerLease,
        notifier: Notifier,
        concurrency: int,
        encoded: Callable[[Frozen], object],
    ) -> None:
        self._encoded = encoded
        self._ledger = ledger
        self._lease = lease
        self._notifier = notifier
        self._max_parked = concurrency * PARKED_FOR_EACH_SLOT
        self._work: dict[tuple[str, str], LocalWork] = {}  # By turn id and name.
        self._deliveries: set[asyncio.Task[None]] = set()
        self._background: set[asyncio.Task[None]] = set()
        self._watch: asyncio.Task[None] | None = None

    async def run(self, turn_id: str, name: str, perform: Perform[Result], may_park: bool) -> Result | None:
        """Gives the work's result, or None once the work is parked. The activity's time-out bounds the wait."""
        work = self._work.get((turn_id, name)) or self._begin(turn_id, name, perform)
        seconds = PARK_AFTER_SECONDS
        while not await self._ends_within(work, seconds):
            if may_park and await self._park(name, work):
                return None
            seconds = 1
        result: Result = work.task.result()
        return result

    async def run_briefly(self, turn_id: str, name: str, perform: Perform[Result], seconds: float) -> Result | None:
        """Gives None if the work takes longer than `seconds`. It then goes on, for another activity to join."""
        work = self._work.get((turn_id, name)) or self._begin(turn_id, name, perform)
        result: Result | None = work.task.result() if await self._ends_within(work, seconds) else None
        return result

    async def until_not_running(self, look: Callable[[], Awaitable[State]], seconds: float) -> State | Running:
        """Watches work that another worker holds. Gives Running if that worker still holds it after `seconds`.

        A stall of the store, or of this worker, counts as only `_STALL_SECONDS`. The holder may have been unable to
        store its result, and after an outage even a dead holder's lease lives for one more period.
        """
        async for _ in for_up_to(seconds, longest_round=_STALL_SECONDS):
            state = await look()
            if not isinstance(state, Running):
                return state
            if self._lease.is_draining:
                raise asyncio.CancelledError  # A worker that is staying can watch instead.
        return Running()

    def stop(self, turn_id: str, name: str) -> None:
        """Cuts short work that its turn no longer wants, if this worker has it."""
        work = self._work.get((turn_id, name))
        if work and not work.is_unwanted:
            work.is_unwanted = True
            work.task.cancel()

    def hurry(self) -> None:
        for work in self._work.values():
            if work.is_cheap_to_cut:
                work.task.cancel()

    def in_background(self, leftover: Coroutine[Any, Any, None]) -> None:
        """For what is left to do after a call has been answered. It does not hold up the worker's exit."""
        _keep(self._background, leftover)

    async def close(self, grace_seconds: float) -> None:
        """Work gets `grace_seconds` to finish. What is then cut short is released when the lease is given up."""
        finishing = [work.task for work in self._work.values() if not work.task.cancelling()]
        await _wait(finishing, max(grace_seconds, 0))
        for task in [work.task for work in self._work.values()]:
            task.cancel()
        await _wait([work.task for work in self._work.values()], 3)
        await _wait(list(self._deliveries), _WIND_DOWN_SECONDS)
        leftovers = [*self._deliveries, *self._background, *filter(None, [self._watch])]
        for task in leftovers:
            task.cancel()
        await _wait(leftovers, 3)

    def _begin(self, turn_id: str, name: str, perform: Perform[Result]) -> LocalWork:
        def ended(task: "asyncio.Task[Result]") -> None:
            del self._work[turn_id, name]
            if (task.cancelled() or task.exception()) and work.may_hold_a_claim:
                self._lease.drop(work.attempt)

        work = LocalWork(self._lease.new_attempt(turn_id))
        work.task = asyncio.create_task(perform(work))
        work.task.add_done_callback(ended)
        self._work[turn_id, name] = work
        if self._watch is None or self._watch.done():
            self._watch = asyncio.create_task(self._stop_unwanted_work())
        return work

    async def _ends_within(self, work: LocalWork, seconds: float) -> bool:
        try:
            await asyncio.wait([work.task], timeout=seconds)
        except asyncio.CancelledError:
            # An activity is also cancelled when Temporal has lost sight of it. Then its work goes on.
            why = activity.cancellation_details()
            if why and (why.cancel_requested or why.worker_shutdown):
                if not work.task.cancelling() and not work.is_unwanted:
                    work.is_unwanted = why.cancel_requested
                    work.task.cancel()
                await asyncio.wait([work.task], timeout=_WIND_DOWN_SECONDS)
            if not work.task.done():
                raise
        return work.task.done()

    async def _park(self, name: str, work: LocalWork) -> bool:
        """Returns whether the activity may end, which it may once the store has the wake-up."""
        if not (work.may_park and (work.delivery or len(self._deliveries) < self._max_parked)):
            return False
        holder = work.attempt.holder
        wakeup = WakeUp(f"{holder.lease}/{holder.ticket}", work.attempt.turn_id, names.WORK_ENDED, {})
        if work.delivery is None:  # First, so that the work counts against the bound from now on.
            work.delivery = _keep(self._deliveries, self._deliver(activity.client(), wakeup, name, work))
        with suppress(Unavailable):  # The activity goes on waiting, and tries again.
            await self._lease.make_sure()
            await self._ledger.park(wakeup, holder.lease)
            if not work.task.done():
                return True
            await self._ledger.remove_wakeups([wakeup.id])  # The delivery may have come before the row.
        return False

    async def _deliver(self, client: Client, wakeup: WakeUp, name: str, work: LocalWork) -> None:
        await asyncio.wait([work.task])
        outcome: dict[str, object] = {}
        if work.task.cancelled():
            if self._lease.is_draining:
                return  # The wake-up falls due when the lease is given up, together with the release.
        elif isinstance(error := work.task.exception(), ApplicationError):
            outcome = {"call": name, "failure": {"type": error.type, "message": error.message}}
        elif error is None:
            outcome = {"call": name, "result": self._encoded(work.task.result())}
        await self._notifier.deliver_parked(client, wakeup, outcome)

    async def _stop_unwanted_work(self) -> None:
        while self._work:
            before = dict(self._work)
            await asyncio.sleep(_LOOK_SECONDS)
            lasting = [key for key, work in before.items() if not (work.task.done() or work.is_unwanted)]
            with suppress(HeadwayError):  # The next look will do.
                for turn_id, name in await self._ledger.unwanted_work(lasting) if lasting else ():
                    self.stop(turn_id, name)


def _keep(tasks: set["asyncio.Task[None]"], coroutine: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
    task = asyncio.create_task(coroutine)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task


async def _wait(tasks: list["asyncio.Task[Any]"], seconds: float) -> None:
    if tasks:
        await asyncio.wait(tasks, timeout=seconds)
