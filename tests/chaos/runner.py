"""Runs the turns and the havoc side by side."""

import asyncio
import random
import shutil
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from sqlalchemy import create_engine
from temporalio.service import RPCError

import headway
from headway.testing import ScriptedProvider
from tests.chaos import fleet as fleets
from tests.chaos.checks import CHECKS, Evidence
from tests.chaos.havoc import Havoc
from tests.chaos.model import Model
from tests.chaos.people import People
from tests.rig import Cable, Postgres, Site, TemporalServer, eventually

PATIENCE_SECONDS = 300  # From the last blow.


def run(seed, turns, folder, *, long_seconds=60, release=None, sabotage=False, calm=False):
    """Returns what happened, and each broken promise's breaches. Even seeds use PostgreSQL, if there is one.

    `release` is the environment in which workers are those of an earlier commit.
    """
    models = {"a": Model(seed, 0.1), "b": Model(seed, 0.1), "c": Model(seed, 0)}
    store = f"sqlite:///{(store_file := folder / 'store.db')}"
    with ExitStack() as stack:
        providers = {name: stack.enter_context(ScriptedProvider(model)) for name, model in models.items()}
        server, postgres = stack.enter_context(TemporalServer(folder)), None
        if seed % 2 == 0 and Postgres.programs():
            postgres = stack.enter_context(Postgres())
            store, store_file = postgres.new_database(), None
        site = Site(folder, TEMPORAL_ADDRESS=server.address, HEADWAY_STORE=store, CHAOS_SABOTAGE="1" * sabotage)
        stack.enter_context(site).environment |= release or {}
        fleets.configure(site, {name: provider.url for name, provider in providers.items()})
        shutil.copy(Path(__file__).with_name("tools.py"), folder / "chaos_tools.py")
        site.write("journal", "")
        ports = int(server.address.split(":")[1]), postgres and postgres.port
        seats = [fleets.Seat(*(port and stack.enter_context(Cable(port)) for port in ports)) for _ in range(2)]
        fleet = fleets.Fleet(site, seats)
        havoc = Havoc(random.Random(seed), fleet, server, models, store_file, long_seconds)
        people = People(seed, turns, havoc, fleet, is_current=release is None)
        # Today's client would migrate a release's store.
        client = headway.connect(
            config={}, address=server.address, home=folder / "none", store=None if release else store
        )
        running = asyncio.run(_storm(client, people, havoc, fleet, calm))
        requests = [request for provider in providers.values() for request in provider.requests]
        journal, blows = [line.split() for line in site.lines("journal")], fleet.starts + havoc.done.total()
        seen = Evidence(seed, people, journal, requests, blows, running, *_rows(store))
    happened = Counter(str(job.ended and job.ended.status) for job in people.jobs)
    happened += Counter(str(turn.stop.code) for turn in people.stops)
    happened += {"worker starts": fleet.starts, "tool runs": len(seen.runs), "requests": len(requests)}
    return dict(happened), {check.__name__: found for check in CHECKS if (found := list(check(seen)))}


async def _storm(connection, people, havoc, fleet, calm):
    async with connection as client:
        supervising, working = asyncio.create_task(fleet.keep_up()), asyncio.create_task(people.work(client))
        if calm:
            havoc.over.set()
            havoc.backlog.set()
        else:
            await havoc.strike(people.progress)
        with suppress(TimeoutError):
            await asyncio.wait_for(working, PATIENCE_SECONDS)
        running = await _still_running(client.temporal)
        supervising.cancel()
    return running


async def _still_running(temporal):
    left = ["Temporal never listed them"]

    async def none_left():
        with suppress(RPCError):  # A server that is short of CPU times out.
            listed = [each.id async for each in temporal.list_workflows("ExecutionStatus = 'Running'")]
            left[:] = [each for each in listed if not (await temporal.get_workflow_handle(each).describe()).close_time]
        return not left

    with suppress(AssertionError):
        await eventually(none_left, seconds=60)
    return left


def _rows(store):
    engine = create_engine(store.replace("postgresql:", "postgresql+psycopg:"))
    with engine.connect() as connection:
        turns = connection.exec_driver_sql("SELECT id, phase, view FROM headway_turns").all()
        wanted = "kind IN ('message', 'response') ORDER BY id"
        query = f"SELECT conversation_id, turn_id, kind, body FROM headway_records WHERE {wanted}"
        records = connection.exec_driver_sql(query).all()
    engine.dispose()
    return turns, records
