"""The promises, kept through kill -9, SIGTERM and outages of the store."""

import asyncio
import signal
import sqlite3
import uuid

import pytest

import headway
from headway.testing import call, stall
from tests.rig import Cable, account, agent, eventually, is_well_formed

pytestmark = pytest.mark.slow

TOOLS = """
def act(call: headway.Call, how: str) -> str:
    with open("ledger", "a") as ledger:
        print(call.key, file=ledger)
    if how == "die":
        os.kill(os.getpid(), 9)
    while how == "wait" and not os.path.exists("go"):
        time.sleep(0.05)
    return "done"

write = headway.tool(name="write")(act)
idempotent = headway.tool(name="idempotent", effect="idempotent")(act)
read = headway.tool(name="read", effect="read")(act)
"""
AGENT = 'tools = ["mytools:write", "mytools:idempotent", "mytools:read"]'


async def test_a_worker_killed_in_mid_stream_repeats_only_that_request(scripted, site):
    a = scripted(call("write", how="now"), stall("Half an ans"), "The whole answer.")
    site.configure(a, AGENT, tools=TOOLS)
    first = site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually(lambda: len(a.requests) == 2)
        first.kill()
        site.worker()
        ended = await turn.wait()
        rows = (await account(client, turn)).requests
    assert (ended.output, ended.usage.model_requests, len(site.lines("ledger"))) == ("The whole answer.", 3, 1)
    assert a.requests[1].messages == a.requests[2].messages
    assert [row.outcome for row in rows] == ["replied", "lost", "replied"]


async def test_with_fewer_heartbeats_a_dead_worker_is_given_that_much_longer(scripted, site):
    a = scripted(stall("Half an ans"), "The whole answer.")
    site.configure(a, top="heartbeat_seconds = 3\n")
    first = site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually(lambda: a.requests)
        first.kill()
        site.worker()
        assert (await turn.wait()).output == "The whole answer."
        events = (await client.temporal.get_workflow_handle(turn.turn_id).fetch_history()).events
    dispatched = [e.activity_task_scheduled_event_attributes for e in events]
    assert [each.heartbeat_timeout.seconds for each in dispatched if each.activity_id] == [7, 7]


async def test_a_write_cut_by_a_crash_is_never_run_again(scripted, site, store_url):
    site.environment["HEADWAY_STORE"] = store_url
    a = scripted(call("write", how="wait"), "Understood.")
    site.configure(a, AGENT, tools=TOOLS)
    first = site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually(lambda: site.lines("ledger"))
        first.kill()
        site.worker()
        blocked = await turn.wait()
        assert (blocked.status, blocked.stop.code, len(a.requests)) == ("BLOCKED", "OUTCOME_UNKNOWN", 1)
        await turn.resume("I checked, and it went through.")
        assert (await turn.wait()).output == "Understood."
    assert len(site.lines("ledger")) == 1 and is_well_formed(a.requests[1])
    assert "may have happened" in a.requests[1].results[0] and "I checked" in a.requests[1].last_message


async def test_another_worker_finishes_an_idempotent_call_with_the_same_key(scripted, site, store_url):
    site.environment["HEADWAY_STORE"] = store_url
    a = scripted(call("idempotent", how="wait"), "Done.")
    site.configure(a, AGENT, tools=TOOLS)
    first = site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually(lambda: site.lines("ledger"))
        site.worker()
        first.kill()
        site.write("go", "")
        assert (await turn.wait()).output == "Done."
    keys = site.lines("ledger")
    assert len(keys) == 2 and keys[0] == keys[1] and len(a.requests) == 2


@pytest.mark.parametrize("tool", ["read", "idempotent"])
async def test_a_call_that_keeps_killing_its_worker_is_given_up(scripted, site, tool):
    a = scripted(call(tool, how="die"), "It cannot be done.")
    site.configure(a, AGENT, tools=TOOLS)
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        for _ in range(3):
            await asyncio.to_thread(site.worker(wait=False).wait, 60)
        site.worker()
        assert (await turn.wait()).status == "COMPLETED"
    assert len(site.lines("ledger")) == 3 and "went away 3" in a.requests[1].results[0]


async def test_sigterm_lets_a_running_write_finish(scripted, site):
    a = scripted(call("write", how="wait"), "Done.")
    site.configure(a, AGENT, tools=TOOLS)
    first = site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually(lambda: site.lines("ledger"))
        first.send_signal(signal.SIGTERM)
        await eventually(lambda: "draining" in first.log.read_text())
        site.worker()
        site.write("go", "")
        assert (await turn.wait()).output == "Done."
    assert first.wait(30) == 0 and len(site.lines("ledger")) == 1


async def test_a_worker_leaves_when_its_grace_time_is_up(scripted, site):
    site.configure(scripted(call("write", how="wait")), AGENT, tools=TOOLS)
    first = site.worker("--grace-seconds", "0.5")
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually(lambda: site.lines("ledger"))
        first.send_signal(signal.SIGTERM)
        assert await asyncio.to_thread(first.wait, 30) == 0
        site.worker()
        assert (await turn.wait()).stop.code == "OUTCOME_UNKNOWN"


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_a_store_outage_just_after_a_tool_returns_loses_nothing(scripted, connect, postgres, effect):
    runs = []

    @headway.tool(effect=effect)
    async def act() -> str:
        runs.append(1)
        cable.pull()
        asyncio.get_running_loop().call_later(2, cable.plug)
        return "the only copy"

    a = scripted(call("act"), "Done.")
    with Cable(postgres.port) as cable:
        async with connect(agent(act), a=a, store=cable.through(postgres.new_database())) as client:
            assert (await client.run("default", "Go")).output == "Done."
    assert runs == [1] and a.requests[1].results == ["the only copy"]


async def test_a_turn_waits_for_a_store_that_is_unreachable_and_says_so(scripted, connect, tmp_path):
    async with connect(agent(), a=scripted("Done.")) as client:
        with sqlite3.connect(tmp_path / ".headway" / "store.db") as other:
            other.execute("BEGIN EXCLUSIVE")
            turn = await client.start("default", "Go")

            async def waiting():
                return (await turn.status()).waiting

            assert "is unreachable" in (await eventually(waiting)).reason
        assert (await turn.wait()).output == "Done."


async def test_a_worker_waits_for_a_server_and_a_store_that_are_unreachable(scripted, site, postgres, headway_server):
    site.configure(scripted("Done."))
    with Cable(int(headway_server.rpartition(":")[2])) as server, Cable(postgres.port) as store:
        server.pull()
        store.pull()
        away = {
            "TEMPORAL_ADDRESS": server.through(headway_server),
            "HEADWAY_STORE": store.through(postgres.new_database()),
        }
        worker = site.worker(env=away, wait=False)
        await eventually(lambda: "trying again in 1 s" in worker.log.read_text())
        server.plug()
        await eventually(lambda: "the store at" in worker.log.read_text())
        store.plug()
        async with site.connect() as client:
            assert (await client.run("default", "Go")).output == "Done."


async def test_a_worker_with_another_store_does_not_answer_with_half_a_transcript(scripted, connect, tmp_path):
    a, conversation = scripted("ok"), uuid.uuid4().hex
    async with connect(agent(), a=a) as client:
        await client.run("default", "one", conversation=conversation)

        async def listed():
            return (await client.temporal.count_workflows(f"HeadwayConversation = '{conversation}'")).count

        await eventually(listed)
    async with connect(agent(), a=a, store=f"sqlite:///{tmp_path / 'other.db'}") as client:
        turn = await client.start("default", "two", conversation=conversation)

        async def waiting():
            return (await turn.status()).waiting

        assert "HEADWAY_STORE" in (await eventually(waiting)).reason and len(a.requests) == 1
    async with connect(agent(), a=a) as client:
        await client.turn(turn.turn_id).wait()
    assert a.requests[1].user_messages == ["one", "two"]
