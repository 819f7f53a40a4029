"""A worker that is slow, is being replaced or has a wrong clock costs no turn its work."""

import asyncio
import os
import threading
import uuid

import psycopg
import pytest

from headway.testing import call, stall, throttled
from tests.driving import output_of, stop
from tests.rig import ROOT, Cable, eventually

pytestmark = pytest.mark.slow

# Blocks the worker's event loop once for each time that the file `stall` is written.
STALLING = """
import asyncio, contextlib

async def stall_on_request():
    while True:
        await asyncio.sleep(0.05)
        if os.path.exists("stall"):
            time.sleep(6.5)
            os.remove("stall")

@contextlib.asynccontextmanager
async def deps():
    task = asyncio.create_task(stall_on_request())
    yield None
    task.cancel()
"""


async def test_a_reply_survives_any_number_of_stalls_of_its_workers_event_loop(scripted, site):
    go = threading.Event()
    provider = scripted(lambda _: go.wait(150) and "The answer.")
    site.configure(provider, tools=STALLING, top='deps = "mytools:deps"\n')
    site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually(lambda: provider.requests)
        for _ in range(8):  # One more than the number of times that a lost activity is dispatched.
            site.write("stall", "")
            await eventually(lambda: not (site.folder / "stall").exists())
            await asyncio.sleep(1)
        go.set()
        assert await output_of(turn) == "The answer."
    assert len(provider.requests) == 1


TOOLS = """
def act(call: headway.Call) -> str:
    with open("starts", "a") as starts:
        print(call.key, file=starts)
    while not os.path.exists("go"):
        time.sleep(0.05)
    return "done"

idempotent = headway.tool(name="idempotent", effect="idempotent")(act)
read = headway.tool(name="read", effect="read")(act)
write = headway.tool(name="write")(act)
"""
AGENT = 'tools = ["mytools:idempotent", "mytools:read", "mytools:write"]'


async def deploy(site, times, starts, seconds_at_work=0):
    """Starts a worker, and stops it once it has begun the work, so many times or until the work is given up."""
    for _ in range(times):
        before = starts()
        worker = site.worker("--grace-seconds", "0.1")
        try:
            await eventually(lambda before=before: starts() > before, 20)
        except AssertionError:
            return  # The turn's outcome says why the work was not begun again.
        await asyncio.sleep(seconds_at_work)
        await stop(worker)


@pytest.mark.parametrize(
    ("tool", "seconds_at_work"),
    [("idempotent", 0), ("read", 0), pytest.param("idempotent", 7, id="parked")],
)
async def test_deploys_use_up_none_of_a_calls_starts(scripted, site, tool, seconds_at_work):
    site.configure(scripted(call(tool), lambda request: request.results[0]), AGENT, tools=TOOLS)
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await deploy(site, 3, lambda: len(site.lines("starts")), seconds_at_work)
        site.write("go", "")
        site.worker()
        assert await output_of(turn) == "done"
    keys = site.lines("starts")
    assert keys == [keys[0]] * 4


async def test_deploys_use_up_none_of_a_requests_starts(scripted, site):
    provider = scripted(stall("Half an ans"))
    site.configure(provider)
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await deploy(site, 8, lambda: len(provider.requests))  # A request may be lost with its worker seven times.
        provider.play("The whole answer.")
        site.worker()
        assert await output_of(turn) == "The whole answer."
    assert len(provider.requests) == 9


async def test_a_deploy_never_gives_a_write_a_second_start(scripted, site):
    site.configure(scripted(call("write"), "Done."), AGENT, tools=TOOLS)
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await deploy(site, 1, lambda: len(site.lines("starts")))
        site.write("go", "")
        site.worker()
        assert (await turn.wait()).stop.code == "OUTCOME_UNKNOWN"
    assert len(site.lines("starts")) == 1


LONGER_THAN_A_HOOK_IS_WATCHED = 42
SLOW_HOOK = """
class Slow(headway.Hooks):
    def on_message(self, turn, text):
        open("began", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.05)
        return text
"""


async def until_another_worker_has(client, turn):
    async def has_the_turn():
        described = await client.temporal.get_workflow_handle(turn.turn_id).describe()
        task = described.raw_description.pending_workflow_task
        return task.attempt > 1 and task.HasField("started_time")

    await eventually(has_the_turn)
    await asyncio.sleep(1)


async def test_a_worker_that_stops_while_it_watches_anothers_work_hands_the_turn_on(scripted, site):
    site.configure(scripted("Done."), 'hooks = ["mytools:Slow"]', tools=SLOW_HOOK)
    address = site.environment["TEMPORAL_ADDRESS"]
    with Cable(int(address.rpartition(":")[2])) as cable:
        site.worker(env={"TEMPORAL_ADDRESS": cable.through(address)})
        async with site.connect() as client:
            turn = await client.start("default", "Go")
            await eventually((site.folder / "began").exists)
            cable.pull()  # The first worker keeps its lease, and so its claim on the hook.
            watcher = site.worker()
            await until_another_worker_has(client, turn)
            await stop(watcher)
            site.write("go", "")
            site.worker()
            assert await output_of(turn) == "Done."


async def test_a_stall_of_the_store_does_not_count_against_the_work_that_is_watched(scripted, site, postgres):
    site.environment["HEADWAY_STORE"] = postgres.new_database()
    site.configure(scripted("Done."), 'hooks = ["mytools:Slow"]', tools=SLOW_HOOK)
    address = site.environment["TEMPORAL_ADDRESS"]
    with Cable(int(address.rpartition(":")[2])) as cable:
        holder = site.worker(env={"TEMPORAL_ADDRESS": cable.through(address)})
        async with site.connect() as client:
            turn = await client.start("default", "Go")
            await eventually((site.folder / "began").exists)
            cable.pull()
            site.worker()
            await until_another_worker_has(client, turn)
            with psycopg.connect(site.environment["HEADWAY_STORE"]) as locker:
                locker.execute("LOCK TABLE headway_records")
                await asyncio.sleep(2)  # The watcher's next look is now stuck.
                locker.execute("LOCK TABLE headway_leases")
                holder.kill()
                site.write("go", "")
                await asyncio.sleep(LONGER_THAN_A_HOOK_IS_WATCHED)
            assert await output_of(turn, 60) == "Done."


# Python runs `sitecustomize` before it imports headway, so every way of reaching `time.time` gets the wrong clock.
WRONG_CLOCK = """
import time
true_time = time.time
time.time = lambda: true_time() + {error}
"""
HINT_SECONDS = 3


@pytest.mark.parametrize("error", [300, -300, 0], ids=["fast", "slow", "right"])
async def test_a_retry_hint_means_the_same_to_all_workers_whatever_one_clock_says(scripted, site, postgres, error):
    site.environment["HEADWAY_STORE"] = postgres.new_database()
    provider = scripted(throttled(HINT_SECONDS), "From the main model.")
    backup = scripted("From the backup.")
    rest = f'[providers.b]\nbase_url = "{backup.url}"\n[fallback]\nshort_hint_seconds = 1\n'
    site.configure(provider, rest=rest)
    site.worker()

    # The worker with the wrong clock has a queue of its own, so that it is the one that gets the hint.
    queue = uuid.uuid4().hex
    (site.folder / "clock").mkdir()
    site.write("clock/sitecustomize.py", WRONG_CLOCK.format(error=error))
    path = os.pathsep.join([str(site.folder / "clock"), str(ROOT)])
    site.worker(env={"HEADWAY_TASK_QUEUE": queue, "PYTHONPATH": path})

    async with site.connect(task_queue=queue) as skewed, site.connect() as client:
        assert await output_of(await skewed.start("default", "Go", models=["a/m", "b/m"])) == "From the backup."
        assert await output_of(await client.start("default", "Go")) == "From the main model."
    refused, answered = provider.requests
    assert answered.at - refused.at > HINT_SECONDS - 0.5
