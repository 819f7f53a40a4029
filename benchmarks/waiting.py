"""What 5,000 waiting turns cost, and whether they all wake when their time comes together."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path

import psutil

import headway
from benchmarks.alone import idle_cpu, megabytes
from headway.testing import Request, Response, ScriptedProvider, call, fast_forward
from tests.rig import Site, TemporalServer, eventually

TURNS = 5000
_AT_ONCE = 20
_DETACHED_ONE_IN = 10
_HOURS = 2


async def waiting_turns(folder: Path) -> AsyncIterator[str]:
    """Each turn sleeps for two hours. Some get a message meanwhile, so their wake-ups must start new turns."""
    wake_ups: Counter[str] = Counter()

    def model(request: Request) -> Response | str:
        if not request.results:
            return call("sleep", seconds=_HOURS * 3600, reason="the others")
        wake_ups[request.user_messages[0]] += request.results[-1].startswith("Slept")
        return "Done."

    with (
        TemporalServer(folder) as server,
        ScriptedProvider(model, keep=1) as provider,
        Site(folder, TEMPORAL_ADDRESS=server.address) as site,
    ):
        site.configure(provider, 'tools = ["sleep"]')
        worker = psutil.Process(site.worker().pid)
        await asyncio.sleep(5)
        empty = await idle_cpu(worker)
        async with site.connect() as client:
            numbers = iter(range(TURNS))

            async def put_to_sleep() -> None:
                for number in numbers:
                    await _put_to_sleep(client, number)

            await asyncio.gather(*(put_to_sleep() for _ in range(_AT_ONCE)))
            await asyncio.sleep(10)
            full = await idle_cpu(worker)
            yield f"{TURNS} waiting: worker CPU {full:.2%}, and {empty:.2%} with no turns; {megabytes(worker)} MB"
            began = time.perf_counter()
            await fast_forward(client, _HOURS * 3600)
            await eventually(lambda: wake_ups.total() >= TURNS, seconds=3600, every=1)
            seconds = time.perf_counter() - began
            await asyncio.sleep(15)
            completed = await client.temporal.count_workflows("ExecutionStatus = 'Completed'")
            others = await client.temporal.count_workflows("ExecutionStatus != 'Completed'")
    yield f"woken in {seconds:.0f} s; conversations by their number of wake-ups: {dict(Counter(wake_ups.values()))}"
    yield f"workflows: {completed.count} completed, and {others.count} others"


async def _put_to_sleep(client: headway.Client, number: int) -> None:
    turn = await client.start("default", str(number), conversation=str(number))
    store = client._connection.store

    async def is_waiting() -> bool:  # The store is asked, so that the looks cost the server and the worker nothing.
        stored = await store.turn(turn.turn_id)
        return stored is not None and stored.view.status is headway.Status.WAITING

    await eventually(is_waiting, seconds=300, every=0.3)
    if number % _DETACHED_ONE_IN == 0:
        await client.run("default", "Any news?", conversation=str(number))
