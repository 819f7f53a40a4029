"""The store, on SQLite and on PostgreSQL."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, text

import headway
from headway._store import learning, schema
from headway._store.database import Database
from headway._store.ledger import Ledger, deleting
from headway._types.observation import Outcome
from headway._types.settings import ActionType
from headway.policies.detector import patterns
from headway.testing import call
from tests.rig import agent

DAY = 86400


class Direct(Database):
    """Reaches past the ledger."""

    async def read(self, work, *arguments):
        return await self.run("read", lambda connection: work(connection, *arguments))

    async def write(self, work, *arguments):
        return await self.run("write", lambda connection: work(connection, *arguments))


@pytest.fixture
async def store(store_url):
    yield (database := Direct(store_url))
    await database.close()


@pytest.mark.filterwarnings("ignore:Skipped unsupported reflection")
async def test_the_migrations_give_the_schema_that_the_code_uses(store):
    def differences(connection):
        over_expressions = {f"headway_turns_by_{field}" for field in schema.VIEW_FIELDS["sqlite"]}
        options = {"version_table": "headway_version", "include_name": lambda name, *_: name not in over_expressions}
        context = MigrationContext.configure(connection, opts=options)
        return context.get_current_revision(), compare_metadata(context, schema.metadata)

    assert await store.read(differences) == (schema.REVISION, [])


@pytest.mark.slow
def test_workers_that_start_together_migrate_safely(store_url):
    code = "import asyncio, sys, alembic.command; from headway._store.database import Database; "
    code += "print(flush=True); input(); print(asyncio.run(Database(sys.argv[1]).id()))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    processes = [subprocess.Popen([sys.executable, "-c", code, store_url], **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write("\n")
    assert len({process.communicate()[0] for process in processes}) == 1
    assert [process.returncode for process in processes] == [0] * 3


async def test_a_store_from_a_newer_version_is_refused(store, store_url):
    await store.write(lambda connection: connection.execute(text("UPDATE headway_version SET version_num = '9999'")))
    with pytest.raises(headway.HeadwayError, match="newer headway"):
        await (other := Database(store_url)).id()
    await other.close()


async def test_a_newer_schema_that_only_adds_admits_this_version(store, store_url):
    def migrate(connection):
        connection.execute(text("ALTER TABLE headway_turns ADD COLUMN novelty TEXT"))
        connection.execute(text("UPDATE headway_version SET version_num = '9999'"))
        connection.execute(schema.compatibility.insert(), {"revision": "9999", "oldest_reader": schema.REVISION})

    await store.write(migrate)
    other = Database(store_url)
    assert await other.id() == await store.id()
    await other.close()


async def test_patterns_are_learned_and_fade_with_time_and_success(store):
    async def observe(times, failed):
        for _ in range(times):
            await store.write(
                learning.observe, "dev", "c", ActionType.CI_CD, Outcome(failed=failed, error="no runner"), 0
            )

    async def confidences(now=0, name="dev"):
        return [pattern.confidence for pattern in await store.read(learning.learned, name, now)]

    await observe(2, failed=True)
    assert await confidences() == []
    await observe(2, failed=True)
    assert [await confidences(), await confidences(2 * DAY), await confidences(6 * DAY)] == [[0.7], [0.66], []]
    assert await confidences(name="other") == []
    await observe(5, failed=False)
    assert await confidences() == []


async def test_the_observation_log_is_capped(store, monkeypatch):
    monkeypatch.setattr(patterns, "LOG_ENTRIES", 30)
    for _ in range(50):
        await store.write(learning.observe, "dev", "c", ActionType.COMMAND, Outcome(), 0)
    assert await store.read(lambda connection: connection.scalar(select(func.count(schema.observations.c.id)))) == 30


@pytest.mark.slow
async def test_deleting_a_conversation_takes_its_sub_agents_and_spares_open_ones(scripted, connect, store, store_url):
    a = scripted(call("child", task="a secret task"), "ok", "ok", call("mark_blocked", reason="?"))
    async with connect(agent(subagents=[headway.Agent(name="child")]), a=a, store=store_url) as client:
        done, blocked = await client.run("default", "Go"), await client.run("default", "Go")
    assert await store.read(deleting.idle_conversations, 0) == []
    assert await store.read(deleting.idle_conversations, 1e12) == [done.conversation_id]
    outcomes = [await store.write(deleting.delete, turn.conversation_id) for turn in (done, blocked)]
    assert outcomes == [deleting.Deletion.DELETED, deleting.Deletion.OPEN]
    left = await store.read(lambda connection: set(connection.scalars(select(schema.records.c.turn_id))))
    assert left == {blocked.turn_id}


async def test_one_process_makes_many_stores_at_once(tmp_path):
    stores = [Ledger(f"sqlite:///{tmp_path / f'{n}.db'}") for n in range(6)]
    assert len(set(await asyncio.gather(*(store.id() for store in stores)))) == 6
    await asyncio.gather(*(store.close() for store in stores))


async def test_a_brief_transaction_outwaits_a_lock_and_leaves_the_event_loop_free(tmp_path):
    store = Direct(f"sqlite:///{tmp_path / 'store.db'}")
    await store.id()

    def look(connection):
        return threading.current_thread() is threading.main_thread(), connection.scalar(text("PRAGMA busy_timeout"))

    assert await store.run_briefly("write", look) == (True, 0)
    with closing(sqlite3.connect(store.file)) as other:
        other.execute("BEGIN EXCLUSIVE")
        waiting = asyncio.create_task(store.run_briefly("write", look))
        await asyncio.sleep(1)
        assert not waiting.done()
    assert await waiting == (False, 5000)
    await store.close()
