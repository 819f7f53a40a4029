"""Under load, a worker's memory and its work at once have bounds, and every turn still completes."""

import asyncio
import threading
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from headway.testing import call, reply
from tests.driving import output_of, picture, plateau

pytestmark = pytest.mark.slow

CONCURRENCY = 2
LONGER_THAN_PARKING_TAKES = 9


async def statuses_after(turns, seconds):
    """Waits on all the turns at once, and counts how they settle."""
    waits = [asyncio.create_task(turn.wait()) for turn in turns]
    done, unfinished = await asyncio.wait(waits, timeout=seconds)
    for wait in unfinished:
        wait.cancel()
    counted = Counter(wait.result().stop.reason if wait.result().stop else wait.result().status for wait in done)
    return counted + Counter(unfinished=len(unfinished))


async def test_waiting_on_many_turns_leaves_enough_of_a_rate_limit_for_the_worker(scripted, own_server):
    site = own_server("frontend.namespaceRPS=20")
    site.configure(scripted(lambda _: time.sleep(2) or "Done."))
    site.worker()
    async with site.connect() as client:
        turns = await asyncio.gather(*(client.start("default", "Go") for _ in range(40)))
        assert await statuses_after(turns, 120) == {"COMPLETED": 40}


async def test_long_requests_count_towards_a_workers_concurrency(scripted, site):
    go = threading.Event()
    provider = scripted(lambda _: go.wait(120) and "Done.")
    site.configure(provider)
    site.worker("--concurrency", str(CONCURRENCY))
    async with site.connect() as client:
        turns = [await client.start("default", "Go") for _ in range(3 * CONCURRENCY)]
        at_once = await plateau(lambda: len(provider.requests), LONGER_THAN_PARKING_TAKES)
        go.set()
        assert at_once == CONCURRENCY
        for turn in turns:
            assert await output_of(turn) == "Done."
    assert len(provider.requests) == len(turns)


TOOLS = """
import asyncio

async def export(call: headway.Call) -> str:
    with open("starts", "a") as starts:
        print(call.key, file=starts)
    while not os.path.exists("go"):
        await asyncio.sleep(0.1)
    return "exported"
"""


async def test_a_worker_parks_at_most_five_times_its_concurrency(scripted, site):
    provider = scripted(lambda request: request.results[0] if request.results else call("export"))
    site.configure(provider, 'tools = ["mytools:export"]', tools=TOOLS)
    site.worker("--concurrency", str(CONCURRENCY))
    bound = 5 * CONCURRENCY + CONCURRENCY  # Those that are parked, and those that hold an activity beside them.
    async with site.connect() as client:
        turns = [await client.start("default", "Go") for _ in range(bound + 2)]
        at_once = await plateau(lambda: len(site.lines("starts")), LONGER_THAN_PARKING_TAKES)
        site.write("go", "")
        assert CONCURRENCY < at_once <= bound
        for turn in turns:
            assert await output_of(turn) == "exported"
    assert len(site.lines("starts")) == len(turns)


@asynccontextmanager
async def gate_before(provider):
    """Stands in for a provider that is slow to take uploads. It counts those that begin, and holds them until opened.

    A body that is far larger than a socket's buffers cannot leave the worker's memory while it is held.
    """
    gate = SimpleNamespace(dialect=provider.dialect, opened=asyncio.Event(), uploads=0)

    async def relay(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 20):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def hold(from_worker, to_worker):
        beginning = await from_worker.read(1)
        gate.uploads += len(beginning)
        await gate.opened.wait()
        from_provider, to_provider = await asyncio.open_connection("127.0.0.1", urlsplit(provider.url).port)
        to_provider.write(beginning)
        await asyncio.gather(relay(from_worker, to_provider), relay(from_provider, to_worker))

    server = await asyncio.start_server(hold, "127.0.0.1", 0)
    gate.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    try:
        yield gate
    finally:
        server.close()


@pytest.mark.parametrize(
    ("megabytes", "fewest", "most"),
    [pytest.param(15, 1, 3, id="large pictures"), pytest.param(0.1, 12, 12, id="small pictures")],
)
async def test_a_worker_holds_at_most_48_mib_of_files_for_requests(scripted, site, megabytes, fewest, most):
    def count_the_pictures(request):
        parts = request.messages[-1]["content"]
        return reply(str(sum(part["type"] == "image_url" for part in parts)), input_tokens=5000)

    async with gate_before(scripted(count_the_pictures, keep=1)) as gate:
        site.configure(gate)
        site.worker()
        async with site.connect() as client:
            turns = []
            for number in range(12):
                files = [picture(f"{number}-{each}", int(megabytes * 1_000_000 / 3)) for each in range(3)]
                turns.append(await client.start("default", "Look", files=files))
            at_once = await plateau(lambda: gate.uploads, 4)
            gate.opened.set()
            assert [await output_of(turn, 90) for turn in turns] == ["3"] * 12
    assert fewest <= at_once <= most
