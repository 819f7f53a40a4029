"""Runs the turns and the havoc side by side."""

import asyncio
import random
import shutil
import sqlite3
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import headway
from headway.testing import ScriptedProvider
from tests.chaos.checks import broken_promises
from tests.chaos.model import model
from tests.rig import Cable, Postgres, Site, TemporalServer, eventually

CONFIG = """
[providers.a]
base_url = "{a}"
[providers.b]
base_url = "{b}"
dialect = "anthropic"
[breaker]
cooldown_seconds = 0.5
[agents.default]
models = ["a/m", "b/m"]
tools = {tools}
subagents = ["child"]
fallback = {{ backoff_seconds = 0.1 }}
limits = {{ max_steps = 200 }}
[agents.child]
tools = {tools}
subagents = ["child"]
"""
TOOLS = [f"chaos_tools:{name}" for name in ("read", "poll", "idempotent", "write", "approved")]
AT_ONCE = 60
PATIENCE_SECONDS = 420


@dataclass
class Job:
    name: str
    conversation: str | None
    turn_ids: set = field(default_factory=set)
    cancelled: bool = False
    resumes: int = 0
    ended: headway.Turn | None = None


def run(seed, turns, folder, sabotage=False):
    """Returns what happened, and the promises that were broken. Even seeds use PostgreSQL, if there is one."""
    with ExitStack() as stack:
        a, b = (stack.enter_context(ScriptedProvider(model(seed))) for _ in range(2))
        server = stack.enter_context(TemporalServer(folder))
        site = stack.enter_context(Site(folder, TEMPORAL_ADDRESS=server.address, CHAOS_SABOTAGE="1" * sabotage))
        site.write("headway.toml", CONFIG.format(a=a.url, b=b.url, tools=TOOLS))
        shutil.copy(Path(__file__).with_name("tools.py"), folder / "chaos_tools.py")
        cable = None
        if seed % 2 == 0 and Postgres.programs():
            postgres = stack.enter_context(Postgres())
            cable = stack.enter_context(Cable(postgres.port))
            site.environment["HEADWAY_STORE"] = cable.through(postgres.new_database())
        havoc = Havoc(random.Random(seed), site, server, cable)
        jobs, still_running = asyncio.run(_storm(seed, turns, site, havoc))
    kills = havoc.done["worker starts"] + havoc.done["server kills"] + havoc.done["store outages"]
    broken = list(broken_promises(seed, jobs, site.lines("ledger"), a.requests + b.requests, kills, still_running))
    statuses = Counter(str(job.ended and job.ended.status) for job in jobs)
    return {
        **statuses,
        **havoc.done,
        "tool runs": len(site.lines("ledger")),
        "requests": len(a.requests + b.requests),
    }, broken


class Havoc:
    def __init__(self, chance, site, server, cable):
        self.done = Counter()
        self._chance, self._site, self._server, self._cable = chance, site, server, cable
        self._workers = [site.worker(), site.worker()]

    async def keep_workers_up(self):
        while True:
            for n, worker in enumerate(self._workers):
                if worker.poll() is not None:
                    self._workers[n] = self._site.worker(wait=False)
                    self.done["worker starts"] += 1
            await asyncio.sleep(0.2)

    async def strike(self, progress):
        """Each blow falls at a point of the run's progress, so that a slow machine gets no more of them."""
        blows = [self._kill_worker, self._kill_worker, self._kill_server, self._cut_store] * 2
        points = sorted(self._chance.uniform(0.02, 0.85) for _ in blows)
        for point, blow in zip(points, self._chance.sample(blows, len(blows)), strict=True):
            while progress() < point:
                await asyncio.sleep(0.05)
            if progress() < 1:
                await blow()

    async def _kill_worker(self):
        self._chance.choice(self._workers).kill()

    async def _kill_server(self):
        self.done["server kills"] += 1
        self._server.kill()
        await asyncio.sleep(self._chance.uniform(0, 3))
        await asyncio.to_thread(self._server.start)

    async def _cut_store(self):
        self.done["store outages"] += 1
        if self._cable:
            self._cable.pull()
            await asyncio.sleep(self._chance.uniform(0.1, 4))
            self._cable.plug()
            return
        with closing(sqlite3.connect(self._site.folder / ".headway/store.db", timeout=30)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            await asyncio.sleep(self._chance.uniform(3, 7))


async def _storm(seed, turns, site, havoc):
    chance, slots = random.Random(seed), asyncio.Semaphore(AT_ONCE)
    shared = [f"talk-{n}" for n in range(turns // 8)]
    jobs = [Job(f"job-{n}", chance.choice(shared) if n and chance.random() < 0.4 else None) for n in range(turns)]
    async with site.connect() as client:

        async def drive(job):
            async with slots:
                await _drive(client, job, random.Random(f"{seed} {job.name} person"))

        driving = asyncio.gather(*map(drive, jobs))

        def progress():
            return 1 if driving.done() else sum(job.ended is not None for job in jobs) / turns

        supervising, striking = (
            asyncio.create_task(havoc.keep_workers_up()),
            asyncio.create_task(havoc.strike(progress)),
        )
        with suppress(TimeoutError):
            await asyncio.wait_for(driving, PATIENCE_SECONDS)
        await striking
        still_running = await _still_running(client.temporal)
        supervising.cancel()
    return jobs, still_running


async def _drive(client, job, chance):
    def send():
        return _until_heard(client.start, "default", job.name, conversation=job.conversation, message_id=job.name)

    handles = await asyncio.gather(*(send() for _ in range(chance.choice([1, 1, 5]))))
    turn = handles[0]
    if job.name != "job-0" and (whim := chance.choice([None] * 8 + [turn.cancel, turn.escalate, turn.resume])):
        await asyncio.sleep(chance.uniform(0, 2))
        job.cancelled, job.resumes = whim == turn.cancel, 1
        await _until_heard(whim)
    while not (state := await _until_heard(turn.wait)).status.ended:
        if state.pending:
            await _until_heard(chance.choice([turn.approve, turn.approve, turn.deny]), state.pending[0].id)
        else:
            job.resumes += 1
            await _until_heard(turn.resume, "Go on.")
    job.turn_ids, job.ended = {handle.turn_id for handle in [*handles, await send()]}, state


async def _until_heard(action, *arguments, **options):
    """As a person would while the server is unreachable. The run's own deadline bounds it."""
    while True:
        try:
            return await action(*arguments, **options)
        except headway.HeadwayError as error:
            if "Temporal" not in str(error):
                raise
            await asyncio.sleep(0.5)


async def _still_running(temporal):
    left = []

    async def none_left():
        listed = [each.id async for each in temporal.list_workflows("ExecutionStatus = 'Running'")]
        left[:] = [name for name in listed if (await temporal.get_workflow_handle(name).describe()).close_time is None]
        return not left

    with suppress(AssertionError):
        await eventually(none_left, seconds=30)
    return left
