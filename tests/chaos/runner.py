"""Runs the turns and the havoc side by side."""

import asyncio
import random
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, suppress

from temporalio.service import RPCError

import headway
from headway.testing import ScriptedProvider
from headway.workers.embedded import TUNING
from tests.chaos import fleet as fleets
from tests.chaos import journal
from tests.chaos.checks import CHECKS
from tests.chaos.deletions import Deletions
from tests.chaos.evidence import Evidence
from tests.chaos.havoc import Havoc
from tests.chaos.jobs import BACKLOG, random_jobs, staged_jobs, waiting_jobs
from tests.chaos.model import BrieflyThrottledModel, Model
from tests.chaos.outsiders import Outsiders
from tests.chaos.people import People
from tests.chaos.store import Store
from tests.chaos.timeline import Timeline
from tests.rig import Cable, Postgres, Site, TemporalServer, eventually

PATIENCE_SECONDS = 300  # From the last blow.
POOR_LISTINGS = (
    "frontend.namespaceRPS.visibility=3",
    "history.visibilityProcessorMaxPollRPS=1",  # Listings are then up to a second behind. It takes no fraction.
)
_LISTING_LAG_SECONDS = 1.5


def run(seed, turns, folder, *, long_seconds=60, repeats=2, release=None, sabotage=False, calm=False):
    """Returns what happened, and each broken promise's breaches. Even seeds use PostgreSQL, if there is one.

    `release` is the environment in which workers are those of an earlier commit. The client is always today's.
    """
    has_0_2 = release is None or _has_features_of_0_2(release, folder)
    staged = has_0_2 and not calm
    can_wait = release is None and not calm
    models = {"a": Model(seed, 0.1), "b": Model(seed, 0.1), "c": Model(seed, 0), "d": BrieflyThrottledModel(seed)}
    timeline = Timeline()
    with ExitStack() as stack:
        providers = {name: stack.enter_context(ScriptedProvider(model)) for name, model in models.items()}
        store = Store(folder, stack.enter_context(Postgres()) if seed % 2 == 0 and Postgres.programs() else None)
        server = stack.enter_context(_server(folder, store, staged))
        site = Site(folder, TEMPORAL_ADDRESS=server.address, HEADWAY_STORE=store.url, CHAOS_SABOTAGE="1" * sabotage)
        stack.enter_context(site)
        fleets.configure(site, {name: provider.url for name, provider in providers.items()}, staged, can_wait)
        fleet = fleets.Fleet(site, _seats(stack, server, store, staged), timeline, release)
        chance = random.Random(seed)
        havoc = Havoc(chance, fleet, server, models, store, timeline, long_seconds=long_seconds, repeats=repeats)
        jobs = random_jobs(seed, turns, with_budgets=has_0_2)
        if staged:
            jobs += staged_jobs(turns, havoc.outage_cues)
        if can_wait:
            jobs += waiting_jobs(turns)
        outsiders = Outsiders(seed, jobs, folder, store)
        people = People(seed, jobs, havoc, fleet, has_0_2)
        deletions = Deletions(seed, turns, site, store, havoc) if staged else None
        # Today's client migrates the store that it opens. 0.2's workers accept that, and 0.1's do not.
        client = headway.connect(
            config={}, address=server.address, home=folder / "none", store=store.url if has_0_2 else None
        )
        running = asyncio.run(_storm(client, people, outsiders, deletions, havoc, fleet, calm))
        seen = Evidence(
            seed=seed,
            staged=staged,
            people=people,
            outsiders=outsiders,
            deletions=deletions,
            timeline=timeline,
            journal=journal.read(folder),
            requests=[request for provider in providers.values() for request in provider.requests],
            blows=fleet.starts + havoc.done.total(),
            running=running,
            turns=store.turns(),
            records=store.records(),
        )
    return _summary(seen, fleet), {check.__name__: found for check in CHECKS if (found := list(check(seen)))}


def _has_features_of_0_2(release, folder):
    command = [sys.executable, "-c", "import headway; print(hasattr(headway, 'Hooks'))"]
    return subprocess.check_output(command, cwd=folder, env=release, text=True).strip() == "True"


def _server(folder, store, staged):
    options = TUNING
    if store.postgres:
        # An eager activity stays on the worker that has the workflow, so a call's second attempt would always meet
        # its first in the same process, and the lease would never be tested.
        options = [word.replace("EagerExecution=true", "EagerExecution=false") for word in TUNING]
    return TemporalServer(folder, tuned=False, settings=POOR_LISTINGS if staged else (), options=options)


def _seats(stack, server, store, staged):
    """Workers that share a SQLite file share a machine, and so a clock."""
    seats = []
    for _ in range(3 if store.postgres else 2):
        to_temporal = stack.enter_context(Cable(int(server.address.split(":")[1])))
        to_store = stack.enter_context(Cable(store.postgres.port)) if store.postgres else None
        seats.append(fleets.Seat(to_temporal, to_store))
    if store.postgres and staged:
        seats[-1].clock_ahead_seconds = fleets.CLOCK_AHEAD_SECONDS
    return seats


def _summary(seen, fleet):
    happened = Counter(str(job.ended and job.ended.status) for job in seen.people.jobs)
    happened += Counter(str(turn.stop.code) for turn in seen.people.stops)
    happened += {
        "worker starts": fleet.starts,
        "tool runs": len(seen.runs),
        "requests": len(seen.requests),
        "visibility calls": seen.listings,
        "poison deaths": len(seen.entries("poisoned")),
        "results accepted": sum(seen.outsiders.accepted.values()),
        "turns started by an outcome": sum('"message_id":"result-' in row.view for row in seen.turns),
        "stale resumes refused": sum(late.was_refused for late in seen.people.late_resumes),
    }
    return dict(happened)


async def _storm(connection, people, outsiders, deletions, havoc, fleet, calm):
    async with connection as client:
        work = [people.work(client), outsiders.work(client)]
        cues = people.cues
        if deletions:
            await deletions.prepare(client)
            work.append(deletions.work())
            cues += deletions.cues
        supervising = asyncio.create_task(fleet.keep_up())
        working = asyncio.gather(*work)
        if calm:
            havoc.over.set()
            havoc.cues[BACKLOG].set()
        else:
            # A small run often has every turn waiting, and long pauses between blows would be most of its time.
            await havoc.strike(people.progress, cues, longest_calm_seconds=min(len(people.jobs) / 30, 10))
        with suppress(TimeoutError):
            await asyncio.wait_for(working, PATIENCE_SECONDS)
        running = await _still_running(client.temporal)
        supervising.cancel()
    return running


async def _still_running(temporal):
    left = ["Temporal never listed them"]

    async def none_left():
        await asyncio.sleep(_LISTING_LAG_SECONDS)  # This also keeps within the server's ration of listings.
        with suppress(RPCError):  # A server that is short of CPU times out.
            listed = [each.id async for each in temporal.list_workflows("ExecutionStatus = 'Running'")]
            left[:] = [each for each in listed if not (await temporal.get_workflow_handle(each).describe()).close_time]
        return not left

    with suppress(AssertionError):
        await eventually(none_left, seconds=60)
    return left
