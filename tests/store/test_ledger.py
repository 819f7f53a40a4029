"""The ledger's promises, under any interleaving of workers."""

import asyncio
import threading
from dataclasses import replace

import pytest
from sqlalchemy import Engine, event, text

import headway
from headway._store import deferred, leases, records
from headway._store.database import Database, lock
from headway._store.ledger import calls, deferring, deleting, fence, lifecycle, work
from headway._types.errors import TurnEnded
from headway._types.observation import CallPosition
from headway._types.records import Holder
from headway._types.stored import Stamp
from headway._types.turn import Status
from headway.testing import call
from tests.rig import agent, until
from tests.simulation import simulate

TROUBLES = (
    "crashes",
    "deploys",
    "outages",
    "cancels",
    "steers",
    "fenced",
    "verdicts",
    "late results",
    "fatal hooks",
    "refused deletes",
    "detached calls",
    "results from outside",
    "wake-ups",
)
CODE = work._code
SETTLE = deferring.settle


def settling_whatever_came(connection, stored, seen, result, whole):
    return SETTLE(connection, stored, deferred.get(connection, seen.id), result, whole)


@pytest.mark.slow
def test_the_promises_hold_with_crashing_frozen_and_duplicate_workers(store_url):
    seen = simulate(store_url, seed=1, turn_count=90 if "sqlite" in store_url else 45)
    assert all(seen[trouble] for trouble in TROUBLES), seen


@pytest.mark.parametrize(
    ("owner", "name", "sabotage", "noticed"),
    [
        (fence, "fenced", fence.locked, "had ended took a transcript record|an ending was replaced"),
        (lifecycle, "_stamped", lambda connection, turn, _: bool(fence.fenced(connection, turn)), "replaced a newer"),
        (work, "is_held", lambda *_: False, "while its worker was healthy|killed 4 workers"),
        (leases, "extend", lambda *_, **__: None, "while its worker was healthy"),
        (work, "release", lambda *_: None, "a deploy used up"),
        (records.Log, "has_gone_past", lambda *_: False, "without answering a message|replaced a newer"),
        (work, "_code", lambda *given: replace(CODE(*given), max_deaths=99), "killed 4 workers"),
        (deleting, "_OPEN_PHASES", ("active",), "deleted with a message unanswered"),
        (lifecycle, "_wake_the_next", lambda *_: None, "no wake-up"),
        (calls, "_keep_late", lambda *_: (), "a receipt was dropped"),
        (deferring, "put_and_wake", deferred.put, "not taken exactly once|did not end exactly once"),
        (deferring, "settle", settling_whatever_came, "a result was not taken exactly once"),
    ],
    ids=[
        "fence",
        "stamp",
        "lease",
        "outage",
        "release",
        "ending",
        "deaths",
        "delete",
        "outbox",
        "late results",
        "deliveries",
        "results at a deadline",
    ],
)
@pytest.mark.slow
def test_the_simulation_fails_when_a_safeguard_is_taken_out(tmp_path, monkeypatch, owner, name, sabotage, noticed):
    monkeypatch.setattr(owner, name, sabotage)
    with pytest.raises(AssertionError, match=noticed):
        simulate(f"sqlite:///{tmp_path / 'store.db'}", seed=1, turn_count=600)


async def test_a_writes_start_is_synced_to_the_disk_before_it_runs(scripted, connect):
    synchronous = {}

    def note(connection, cursor, statement, parameters, *_):
        if statement.startswith("INSERT") and "started/" in str(parameters):
            tool = "pay" if '"pay"' in str(parameters) else "look"
            synchronous[tool] = cursor.connection.execute("PRAGMA synchronous").fetchone()[0]

    tools = headway.tool(name="pay")(lambda: "paid"), headway.tool(name="look", effect="read")(lambda: "seen")
    event.listen(Engine, "before_cursor_execute", note)
    try:
        async with connect(agent(*tools), a=scripted(call("pay"), call("look"), "Done.")) as client:
            await client.run("default", "Go")
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert synchronous == {"pay": 2, "look": 1}  # FULL, and NORMAL.


@pytest.mark.slow
async def test_a_claim_looks_only_once_it_holds_the_lock(scripted, connect, postgres):
    """The claim waits for the lock, and the turn ends meanwhile. Had it looked first, the write would begin."""
    url, ship = postgres.new_database(), headway.tool(name="ship", approval="always")(lambda: "shipped")
    async with connect(agent(ship), a=scripted(call("ship")), store=url) as client:
        turn = await client.run("default", "Go")
        ledger = client._connection.store
        stored = await ledger.turn(turn.turn_id)
        asked = await ledger.read_call(stored, CallPosition(step=1, position=0))
        run_id = (await client.temporal.get_workflow_handle(turn.turn_id).describe()).run_id
        stamp = Stamp(run_id, 1 << 60)
        holding, other = threading.Event(), Database(url)

        def cancel(connection):
            lock(connection, stored.root_conversation_id)
            holding.set()
            until(lambda: connection.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted")))
            lifecycle.close_turn(connection, stored, turn.but(status=Status.CANCELLED), stamp)

        cancelling = asyncio.create_task(other.run("write", cancel))
        await asyncio.to_thread(holding.wait)
        with pytest.raises(TurnEnded):
            await ledger.claim_write(asked, Holder(lease="late", ticket=1))
        await cancelling
        await other.close()


@pytest.mark.slow
async def test_a_worker_frozen_inside_a_transaction_loses_its_locks(postgres):
    frozen, other, thaw = Database(url := postgres.new_database()), Database(url), threading.Event()
    holding = threading.Event()

    def freeze(connection):
        lock(connection, "conversation")
        holding.set()
        thaw.wait(60)

    freezing = asyncio.create_task(frozen.run("write", freeze))
    await asyncio.to_thread(holding.wait)
    await other.run("write", lambda connection: lock(connection, "conversation"))
    thaw.set()
    with pytest.raises(headway.Unavailable):
        await freezing
    await asyncio.gather(frozen.close(), other.close())
