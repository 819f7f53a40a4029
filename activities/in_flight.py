"""The requests and tool calls that this worker has under way.

One can outlive the activity that began it: a quick read turns out slow, Temporal loses sight of the worker, or the
turn continues as new. The next activity for it joins it, here or through the store, and nothing is done twice.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from temporalio import activity

from headway._types.errors import HeadwayError

T = TypeVar("T")

_LOOK_SECONDS = 0.5  # How often work that no one waits for asks whether its turn has ended.
_WIND_DOWN_SECONDS = 1.5


@dataclass
class Flight:
    task: "asyncio.Task[Any]" = field(init=False)
    waiters: int = 0
    parkable: bool = False  # From here on, it ends with a result, and needs no activity to report an error.
    telling: "asyncio.Task[None] | None" = None  # Set once it is parked.
    repeatable: bool = False  # Cutting it short loses nothing but time.
    precious: bool = False  # Cutting it short leaves its outcome unknown.
    unwanted: bool = False  # Its turn has no more use for it, as opposed to its worker stopping.


class InFlight:
    def __init__(self, still_open: Callable[[Collection[str]], Awaitable[set[str]]]) -> None:
        self._still_open = still_open
        self._watch: asyncio.Task[None] | None = None
        self._flights: dict[tuple[str, str], Flight] = {}
        self._stragglers: set[asyncio.Task[None]] = set()

    async def join(
        self, turn_id: str, name: str, work: Callable[[Flight], Coroutine[Any, Any, T]], seconds: float | None = None
    ) -> T | None:
        """None if it takes longer than `seconds`."""
        flight = self._flights.get((turn_id, name)) or self._begin((turn_id, name), work)
        flight.waiters += 1
        try:
            await asyncio.wait([flight.task], timeout=seconds)
        except asyncio.CancelledError:
            why = activity.cancellation_details()
            if why and (why.cancel_requested or why.worker_shutdown):
                flight.unwanted = why.cancel_requested
                flight.task.cancel()
                await asyncio.wait([flight.task], timeout=_WIND_DOWN_SECONDS)
            if not flight.task.done():
                raise
        finally:
            flight.waiters -= 1
            if not flight.task.done() and (self._watch is None or self._watch.done()):
                self._watch = asyncio.create_task(self._end_with_their_turns())
        result: T | None = flight.task.result() if flight.task.done() else None
        return result

    def get(self, turn_id: str, name: str) -> Flight | None:
        return self._flights.get((turn_id, name))

    def follow_up(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """For what is left to do after a call has been answered, or parked."""
        task = asyncio.create_task(work)
        self._stragglers.add(task)
        task.add_done_callback(self._stragglers.discard)
        return task

    def hurry(self) -> None:
        for flight in self._flights.values():
            if flight.repeatable:
                flight.task.cancel()

    async def close(self, grace_seconds: float) -> None:
        """A parked call, or a write that Temporal has lost sight of, gets the same time to finish as any other."""
        flights = [f for f in self._flights.values() if (f.precious or f.telling) and not f.task.cancelling()]
        if flights:
            await asyncio.wait([flight.task for flight in flights], timeout=max(grace_seconds, 0))
        if telling := [flight.telling for flight in flights if flight.telling and flight.task.done()]:
            await asyncio.wait(telling, timeout=_WIND_DOWN_SECONDS)
        if self._watch:
            self._watch.cancel()
        for tasks in ([flight.task for flight in self._flights.values()], self._stragglers):
            for task in tasks:
                task.cancel()
            if tasks:
                await asyncio.wait(tasks, timeout=3)

    def _begin(self, key: tuple[str, str], work: Callable[[Flight], Coroutine[Any, Any, T]]) -> Flight:
        def landed(task: "asyncio.Task[T]") -> None:
            del self._flights[key]
            if not task.cancelled():
                task.exception()  # Whoever joined has seen it; asyncio need not log it too.

        flight = self._flights[key] = Flight()
        flight.task = asyncio.create_task(work(flight))
        flight.task.add_done_callback(landed)
        return flight

    async def _end_with_their_turns(self) -> None:
        while self._flights:
            await asyncio.sleep(_LOOK_SECONDS)
            alone = [(turn_id, f) for (turn_id, _), f in self._flights.items() if not (f.waiters or f.unwanted)]
            with suppress(HeadwayError):
                still_open = await self._still_open({turn_id for turn_id, _ in alone}) if alone else ()
                for flight in (flight for turn_id, flight in alone if turn_id not in still_open):
                    flight.unwanted = True
                    flight.task.cancel()
