"""A long call holds no activity, and an idle follower makes no query. Every promise holds for both."""

import asyncio
import threading

import pytest

import headway
from headway.testing import call
from tests.rig import Cable, agent, eventually, reaches

pytestmark = pytest.mark.slow

TOOLS = """
    def pay() -> str:
        print("began", file=open("runs", "a"), flush=True)
        while not os.path.exists("go"):
            time.sleep(0.05)
        return "receipt"
"""


async def parked(client, turn):
    async def sleeps_on_a_timer():
        handle = client.temporal.get_workflow_handle(turn.turn_id)
        return (await handle.fetch_history()).events[-1].HasField("timer_started_event_attributes")

    await eventually(sleeps_on_a_timer)


async def test_a_long_call_frees_its_slot_and_is_still_answered_or_cancelled(scripted, connect, monkeypatch):
    monkeypatch.setenv("HEADWAY_CONCURRENCY", "2")
    go, ends = asyncio.Event(), []

    async def pay(call: headway.Call) -> str:
        try:
            return await go.wait() and "receipt"
        finally:
            ends.append(call.turn_id)

    a = scripted(lambda r: r.results[0] if r.results else call("pay") if r.last_message == "Pay" else "Hello.")
    async with connect(agent(pay), a=a) as client:
        kept, cancelled = turns = [await client.start("default", "Pay") for _ in "12"]
        for turn in turns:
            await parked(client, turn)
        assert (await client.run("default", "Hi")).output == "Hello."
        await cancelled.cancel()
        assert (await reaches(cancelled, "CANCELLED")).stop.code == "OUTCOME_UNKNOWN"
        assert await eventually(lambda: ends) == [cancelled.turn_id]
        go.set()
        assert (ended := await kept.wait()).output == "receipt" and ended.usage.tool_runs == 1


@pytest.mark.parametrize("fate", ["killed", "stopped too soon", "stopped", "cut from Temporal"])
async def test_a_parked_write_outlasts_whatever_becomes_of_its_worker(scripted, site, headway_server, fate):
    site.configure(scripted(call("pay"), lambda request: request.results[0]), 'tools = ["mytools:pay"]', tools=TOOLS)
    with Cable(int(headway_server.split(":")[1])) as cable:
        grace = "0.1" if fate == "stopped too soon" else "30"
        first = site.worker("--grace-seconds", grace, env={"TEMPORAL_ADDRESS": cable.through(headway_server)})
        async with site.connect() as client:
            await parked(client, turn := await client.start("default", "Pay"))
            site.worker()
            {"killed": first.kill, "cut from Temporal": cable.pull}.get(fate, first.terminate)()
            if finishes := fate in ("stopped", "cut from Temporal"):
                await asyncio.sleep(1)
                site.write("go", "")
            ended = await asyncio.wait_for(turn.wait(), 60)  # Before the turn would look for itself.
    assert ended.output == "receipt" if finishes else ended.stop.code == "OUTCOME_UNKNOWN"
    assert site.lines("runs") == ["began"]


async def test_idle_followers_read_nothing_and_still_hear_at_once(scripted, connect, monkeypatch):
    go, reads = threading.Event(), []

    @headway.tool(approval="always")
    def publish() -> str:
        return "published"

    async def kinds(turn):
        return [event.kind async for event in turn.events()]

    async with connect(agent(publish), a=(a := scripted(lambda _: go.wait(60) and call("publish")))) as client:
        turn, store = await client.start("default", "Go"), client._connection.store
        await eventually(lambda: a.requests)
        for name in ("turn_events", "news"):
            read = getattr(store, name)
            monkeypatch.setattr(store, name, lambda *given, read=read: reads.append(1) or read(*given))
        followers = asyncio.gather(*(kinds(turn) for _ in range(100)))
        await asyncio.sleep(3)
        assert len(reads) <= 200
        go.set()
        assert all(each[-2:] == ["pending", "status"] for each in await asyncio.wait_for(followers, 30))
