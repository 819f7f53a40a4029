"""What goes wrong. The seed fixes the blows and their order, and not their timing."""

import asyncio
import signal
import time
from collections import Counter, defaultdict
from contextlib import nullcontext

from tests.chaos.jobs import BACKLOG, OUTAGE_WRITE
from tests.chaos.timeline import STORE

_WAIT_FOR_WRITES_SECONDS = 10
_WRITES_BEFORE_AN_OUTAGE = 3
_PARKING_SECONDS = 7  # A call that has run this long is parked, and only its worker's lease shows that it still runs.
_RECONNECT_GAP_SECONDS = 0.8
_AFTERMATH_SECONDS = 2  # A kill straight after an outage would excuse a write that the outage made start again.


class Havoc:
    def __init__(self, chance, fleet, server, models, store, timeline, *, long_seconds, repeats):
        """`repeats` is how often the commonest blows fall: a kill, a freeze, and a restart of the store."""
        self.done = Counter()
        self.cues = defaultdict(asyncio.Event)  # By name. People hold some messages back for them.
        self.over = asyncio.Event()
        self._chance = chance
        self._fleet = fleet
        self._server = server
        self._models = models
        self._store = store
        self._timeline = timeline
        self._long_seconds = long_seconds
        self._repeats = repeats
        self._store_blows = [self.restart_store] * repeats + ([self.fail_store_over] if store.postgres else [])
        self.outage_cues = [f"{OUTAGE_WRITE}{n}-" for n in range(len(self._store_blows))]  # Their jobs' prefixes.
        self._outage_cues_left = iter(self.outage_cues)

    async def strike(self, progress, cues, longest_calm_seconds):
        """Each blow falls at a point of the run's progress, or soon if the turns are all waiting.

        Those of the `cues` that belong to no particular blow are each given with a blow that the seed picks.
        """
        repeated = [self.kill_worker, self.freeze_worker] * self._repeats
        once = [self.kill_server, self.cut_worker_from_temporal, self.cut_worker_from_store]
        once += [self.build_a_backlog, self.deploy, self.blip, self.rate_limit, self.long_outage]
        blows = [*repeated, *once, *self._store_blows]
        self._chance.shuffle(blows)
        points = sorted(self._chance.uniform(0.02, 0.7) for _ in blows)
        cues_by_blow = defaultdict(list)
        for cue in sorted(set(cues) - {BACKLOG, *self.outage_cues}):
            cues_by_blow[self._chance.randrange(len(blows) * 2 // 3)].append(cue)  # Early, so as not to delay the end.
        in_the_background = self.blip, self.rate_limit, self.deploy, self.cut_worker_from_temporal
        under_way = []
        for number, (point, blow) in enumerate(zip(points, blows, strict=True)):
            deadline = time.monotonic() + longest_calm_seconds
            while progress() < point and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
            for cue in cues_by_blow[number]:
                self.cues[cue].set()
            self.done[blow.__name__] += 1
            under_way.append(asyncio.create_task(blow()))
            if blow not in in_the_background:
                await under_way[-1]
        await asyncio.gather(*under_way)
        self.over.set()

    async def kill_worker(self):
        self._any_seat().process.kill()

    async def freeze_worker(self):
        worker = self._any_seat().process
        # A worker that freezes in a transaction holds the whole of a SQLite store.
        store_may_be_held = nullcontext() if self._store.postgres else self._timeline.during(STORE, "down")
        with self._timeline.during(worker.pid, "frozen"), store_may_be_held:
            worker.send_signal(signal.SIGSTOP)
            await asyncio.sleep(self._chance.uniform(3, 14))
            worker.send_signal(signal.SIGCONT)

    async def kill_server(self, seconds=None):
        self._server.kill()
        await asyncio.sleep(seconds or self._chance.uniform(0, 3))
        await asyncio.to_thread(self._server.start)

    async def cut_store(self, seconds=None):
        seconds = seconds or self._chance.uniform(3, 7)
        if self._store.postgres:
            await _pull([seat.to_store for seat in self._fleet.seats], seconds)
        else:
            with self._timeline.during(STORE, "down"):
                await self._store.lock_file(seconds)

    async def restart_store(self):
        await self._during_long_writes(self._restart_and_reconnect_in_turn)

    async def _restart_and_reconnect_in_turn(self):
        """Machines find a restarted server at different moments. The last is still well within one lease period."""
        cables = [seat.to_store for seat in self._fleet.seats if seat.to_store]
        self._chance.shuffle(cables)
        for cable in cables:
            cable.pull()
        await self._store.restart()
        for cable in cables:
            cable.plug()
            await asyncio.sleep(_RECONNECT_GAP_SECONDS)

    async def fail_store_over(self):
        await self._during_long_writes(self._store.fail_over)

    async def _during_long_writes(self, outage):
        cue = next(self._outage_cues_left)
        self.cues[cue].set()
        deadline = time.monotonic() + _WAIT_FOR_WRITES_SECONDS
        while self._fleet.calls_begun(cue) < _WRITES_BEFORE_AN_OUTAGE and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        await asyncio.sleep(_PARKING_SECONDS)
        with self._timeline.during(STORE, "down"):
            await outage()
        await asyncio.sleep(_AFTERMATH_SECONDS)

    async def cut_worker_from_temporal(self):
        await _pull([self._any_seat().to_temporal], self._chance.uniform(6, 14))

    async def cut_worker_from_store(self):
        """Workers that share a file cannot be cut from it one at a time."""
        if not self._store.postgres:
            await self.cut_store()
            return
        seat = self._any_seat()
        # A worker that replaces this one during the cut can claim nothing, and so needs no excuse.
        with self._timeline.during(seat.process.pid, "cut off"):
            await _pull([seat.to_store], self._chance.uniform(6, 14))

    async def build_a_backlog(self):
        self._fleet.staffed = False
        for seat in self._fleet.seats:
            seat.process.kill()
        self.cues[BACKLOG].set()
        await asyncio.sleep(6)
        self._fleet.staffed = True

    async def deploy(self):
        """One worker at a time, so that the two versions overlap."""
        for seat in self._fleet.seats:
            seat.deploy = 2
            old = seat.process
            self._timeline.begin(old.pid, "stopped")
            old.terminate()
            await asyncio.to_thread(old.wait)
            await asyncio.sleep(16 / len(self._fleet.seats))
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
