"""What goes wrong. The seed fixes the blows and their order, and not their timing."""

import asyncio
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing

_LONGEST_CALM_SECONDS = 10


class Havoc:
    def __init__(self, chance, fleet, server, models, store_file, long_seconds):
        self.done = Counter()
        self.backlog = asyncio.Event()  # Some messages are held back for it.
        self.over = asyncio.Event()
        self._chance, self._fleet, self._server, self._models = chance, fleet, server, models
        self._store_file, self._long_seconds = store_file, long_seconds

    async def strike(self, progress):
        """Each blow falls at a point of the run's progress, or soon if the turns are all waiting."""
        twice = [self.kill_worker, self.freeze_worker]
        once = [self.kill_server, self.cut_store, self.cut_worker_from_temporal, self.cut_worker_from_store]
        blows = [*twice, *twice, *once, self.build_a_backlog, self.deploy, self.blip, self.rate_limit, self.long_outage]
        points = sorted(self._chance.uniform(0.02, 0.7) for _ in blows)
        under_way = []
        for point, blow in zip(points, self._chance.sample(blows, len(blows)), strict=True):
            deadline = time.monotonic() + _LONGEST_CALM_SECONDS
            while progress() < point and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
            self.done[blow.__name__] += 1
            under_way.append(asyncio.create_task(blow()))
            if blow not in (self.blip, self.rate_limit, self.deploy):  # Other blows fall during these.
                await under_way[-1]
        await asyncio.gather(*under_way)
        self.over.set()

    async def kill_worker(self):
        self._any_seat().process.kill()

    async def freeze_worker(self):
        (worker := self._any_seat().process).send_signal(signal.SIGSTOP)
        await asyncio.sleep(self._chance.uniform(3, 14))
        worker.send_signal(signal.SIGCONT)

    async def kill_server(self, seconds=None):
        self._server.kill()
        await asyncio.sleep(seconds or self._chance.uniform(0, 3))
        await asyncio.to_thread(self._server.start)

    async def cut_store(self, seconds=None):
        seconds = seconds or self._chance.uniform(3, 7)
        if not self._store_file:
            return await _pull([seat.to_store for seat in self._fleet.seats], seconds)
        with closing(sqlite3.connect(self._store_file, timeout=60, check_same_thread=False)) as connection:
            await asyncio.to_thread(connection.execute, "BEGIN EXCLUSIVE")
            return await asyncio.sleep(seconds)

    async def cut_worker_from_temporal(self):
        await _pull([self._any_seat().to_temporal], self._chance.uniform(6, 14))

    async def cut_worker_from_store(self):
        """Workers that share a file cannot be cut from it one at a time."""
        await (
            self.cut_store() if self._store_file else _pull([self._any_seat().to_store], self._chance.uniform(6, 14))
        )

    async def build_a_backlog(self):
        self._fleet.staffed = False
        for seat in self._fleet.seats:
            seat.process.kill()
        self.backlog.set()
        await asyncio.sleep(6)
        self._fleet.staffed = True

    async def deploy(self):
        """One worker at a time, so that the two versions overlap."""
        for seat in self._fleet.seats:
            seat.deploy, old = 2, seat.process
            old.terminate()
            await asyncio.to_thread(old.wait)
            await asyncio.sleep(8)
        self._fleet.has_newcomer = True

    async def blip(self, seconds=None, names="c"):
        for name in names:
            self._models[name].down = True
        await asyncio.sleep(seconds or self._chance.uniform(3, 15))
        for name in names:
            self._models[name].down = False

    async def rate_limit(self):
        self._models["c"].limit = 2
        await asyncio.sleep(20)
        self._models["c"].limit = None

    async def long_outage(self):
        outages = [self.kill_server, self.cut_store, lambda seconds: self.blip(seconds, "abc")]
        await self._chance.choice(outages)(self._long_seconds)

    def _any_seat(self):
        return self._chance.choice(self._fleet.seats)


async def _pull(cables, seconds):
    for cable in cables:
        cable.pull()
    await asyncio.sleep(seconds)
    for cable in cables:
        cable.plug()
