"""An outage of the store proves nothing about a worker, and leaves nothing broken behind."""

import asyncio
import threading
from collections import Counter

import pytest

import headway
from headway.testing import call
from tests.conftest import missing
from tests.driving import output_of
from tests.rig import Cable, Postgres, TemporalServer, eventually

pytestmark = pytest.mark.slow

LONGER_THAN_A_LEASE = 7
UNTIL_CALLS_ARE_PARKED = 8

TOOLS = """
def act(order: str) -> str:
    with open("starts", "a") as starts:
        print(order, file=starts)
    while not os.path.exists("go"):
        time.sleep(0.1)
    return f"done: {order}"

def not_yet(order: str) -> None:
    return None

reconciled = headway.tool(name="reconciled", reconcile=not_yet)(act)
write = headway.tool(name="write")(act)
idempotent = headway.tool(name="idempotent", effect="idempotent")(act)
"""
AGENT = 'tools = ["mytools:reconciled", "mytools:write", "mytools:idempotent"]'


def call_the_named_tool(request):
    """The message's first word names the tool, and the whole message is the order."""
    order = request.user_messages[0]
    return request.results[0] if request.results else call(order.split()[0], order=order)


@pytest.fixture
def database(site):
    """A PostgreSQL server that this test may restart."""
    if not Postgres.programs():
        missing("PostgreSQL's server programs")
    with Postgres() as server:
        site.environment["HEADWAY_STORE"] = server.new_database()
        yield server


@pytest.fixture
def stock_server(site):
    """The embedded server keeps a turn's activities on one worker. A stock server gives them to any worker."""
    with TemporalServer(site.folder, tuned=False) as server:
        site.environment["TEMPORAL_ADDRESS"] = server.address
        yield


@pytest.mark.usefixtures("stock_server")
async def test_restarting_the_store_starts_no_write_twice(scripted, site, database):
    site.configure(scripted(call_the_named_tool), AGENT, tools=TOOLS)
    for _ in range(3):
        site.worker()
    orders = [f"reconciled {number}" for number in range(9)]
    async with site.connect() as client:
        turns = [await client.start("default", order) for order in orders]
        await eventually(lambda: len(site.lines("starts")) == len(orders))
        await asyncio.sleep(UNTIL_CALLS_ARE_PARKED)
        for _ in range(2):
            await asyncio.to_thread(database.restart, LONGER_THAN_A_LEASE)
            await asyncio.sleep(6)  # Long enough for a worker to give a write up, reconcile it and start it again.
        site.write("go", "")
        outputs = [await output_of(turn, 60) for turn in turns]
    assert Counter(site.lines("starts")) == Counter(orders)
    assert outputs == [f"done: {order}" for order in orders]


async def test_the_last_worker_to_reconnect_after_an_outage_keeps_its_work(scripted, site, database, headway_server):
    go = threading.Event()

    def model(request):
        if request.user_messages[0] == "think":
            return go.wait(120) and "done: think"
        return call_the_named_tool(request)

    provider = scripted(model)
    site.configure(provider, AGENT, tools=TOOLS)
    tools = ["reconciled", "write", "idempotent"]
    with Cable(database.port) as to_store, Cable(int(headway_server.rpartition(":")[2])) as to_temporal:
        store = to_store.through(site.environment["HEADWAY_STORE"])
        site.worker(env={"HEADWAY_STORE": store, "TEMPORAL_ADDRESS": to_temporal.through(headway_server)})
        async with site.connect() as client:
            turns = {order: await client.start("default", order) for order in [*tools, "think"]}
            await eventually(lambda: len(site.lines("starts")) == len(tools))
            site.worker()
            await asyncio.sleep(UNTIL_CALLS_ARE_PARKED)
            to_temporal.pull()  # So it is the idle worker that must judge whether the busy one is alive.
            to_store.pull()
            await asyncio.to_thread(database.restart, LONGER_THAN_A_LEASE)
            await asyncio.sleep(2)  # The idle worker is back, and sees the busy worker's lease expired.
            to_store.plug()
            await asyncio.sleep(6)
            assert Counter(site.lines("starts")) == Counter(tools)
            assert {(await turn.status()).status for turn in turns.values()} == {"RUNNING"}
            to_temporal.plug()
            go.set()
            site.write("go", "")
            for order, turn in turns.items():
                assert await output_of(turn, 60) == f"done: {order}"
    assert sum(request.user_messages == ["think"] for request in provider.requests) == 1


async def test_a_worker_that_died_during_an_outage_is_still_replaced(scripted, site, database):
    site.configure(scripted(call_the_named_tool), AGENT, tools=TOOLS)
    doomed = site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "reconciled")
        await eventually(lambda: site.lines("starts"))
        site.worker()
        database.stop()
        doomed.kill()
        doomed.wait()
        site.write("go", "")
        await asyncio.sleep(LONGER_THAN_A_LEASE)
        database.start()
        assert await output_of(turn, 60) == "done: reconciled"
    assert site.lines("starts") == ["reconciled", "reconciled"]


async def test_the_first_message_after_a_failover_is_recorded(scripted, site, postgres):
    url = postgres.new_database()
    site.environment["HEADWAY_STORE"] = url
    site.configure(scripted("Done."))
    async with site.connect() as client:
        await client.import_messages("default", "c", [{"role": "user", "content": "Hello"}])
        failover = asyncio.create_task(asyncio.to_thread(postgres.fail_over, url, 2))
        await asyncio.sleep(1)
        await client.messages("c")  # Its connection reads well, and stays read-only.
        await failover
        await client.start("default", "After", conversation="c")
        with pytest.raises(headway.Conflict, match="still open"):
            await client.delete("c")


async def test_turns_go_on_after_a_failover_that_left_connections_read_only(scripted, site, postgres):
    url = postgres.new_database()
    site.environment["HEADWAY_STORE"] = url
    site.configure(scripted("Done."))
    site.worker()
    async with site.connect() as client:
        assert await output_of(await client.start("default", "Before")) == "Done."
        failover = asyncio.create_task(asyncio.to_thread(postgres.fail_over, url, 5))
        await asyncio.sleep(1)
        during = await asyncio.gather(*(client.start("default", "During") for _ in range(8)))
        await failover
        after = await client.start("default", "After", conversation=client.task_queue)
        for turn in [*during, after]:
            assert await output_of(turn) == "Done."
        await client.delete(client.task_queue)  # The client's own connections must be able to write again too.
