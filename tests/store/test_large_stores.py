"""Purging and listing read the rows that they need, however many others the store has."""

import psycopg
import pytest

import headway
from headway.testing import call
from tests.driving import picture, stop
from tests.rig import until

pytestmark = pytest.mark.slow

TURNS = 30_000
WITH_A_FILE = 6_000
OLD = 5

TOOLS = """
def check() -> str:
    raise headway.Blocked("the account is frozen")
"""

# The copies have only the columns of release 0.2, as the rows that a 0.2 worker writes during an upgrade do.
COPY_TURNS = """
INSERT INTO headway_turns (
    id, conversation_id, message_id, root_conversation_id, fingerprint, phase, started_at, updated_at,
    message, brief, view
)
SELECT 'turn-' || n, 'copy-' || n, message_id, 'copy-' || n, fingerprint, phase, started_at - age, updated_at - age,
    message, brief, replace(replace(view, id, 'turn-' || n), conversation_id, 'copy-' || n)
FROM headway_turns, generate_series(1, %(turns)s) AS n,
    LATERAL (SELECT CASE WHEN n <= %(old)s THEN 100 * 86400 ELSE n END AS age) AS ages
WHERE conversation_id = 'original'
"""
COPY_FILE_USES = """
INSERT INTO headway_file_uses (conversation_id, digest, at)
SELECT 'copy-' || n, digest, at - CASE WHEN n <= %(old)s THEN 100 * 86400 ELSE n END
FROM headway_file_uses, generate_series(1, %(files)s) AS n
WHERE conversation_id = 'original'
"""
ROWS_READ = """
SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables) + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)
"""
OTHER_SESSIONS = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"


@pytest.fixture
async def large(scripted, own_server, postgres):
    """A project whose store has many completed turns, of which a few are old, with one blocked and one cancelled."""
    site = own_server()
    url = postgres.new_database()
    site.environment["HEADWAY_STORE"] = url
    site.configure(scripted("Seen.", call("check")), 'tools = ["mytools:check"]', tools=TOOLS)
    worker = site.worker()
    async with site.connect() as client:
        await client.run("default", "Look", conversation="original", files=[picture(1)])
        await client.run("default", "Check", conversation="BLOCKED")
        cancelled = client.turn((await client.run("default", "Check", conversation="CANCELLED")).turn_id)
        await cancelled.cancel()
        assert (await cancelled.wait()).status == headway.Status.CANCELLED
    await stop(worker)
    with psycopg.connect(url, autocommit=True) as store:
        store.execute(COPY_TURNS, {"turns": TURNS, "old": OLD})
        store.execute(COPY_FILE_USES, {"files": WITH_A_FILE, "old": OLD})
        store.execute("VACUUM ANALYZE")
    return site


def rows_read(site):
    """By all sessions so far. PostgreSQL is sure to have a session's counts only once that session has ended."""
    with psycopg.connect(site.environment["HEADWAY_STORE"], autocommit=True) as store:
        until(lambda: store.execute(OTHER_SESSIONS).fetchone() == (0,))
        return store.execute(ROWS_READ).fetchone()[0]


def test_a_purge_does_not_read_the_conversations_that_it_keeps(large):
    before = rows_read(large)
    deleted = large.json("delete", "--older-than", "30")["deleted"]
    assert sorted(deleted) == [f"copy-{number}" for number in range(1, OLD + 1)]
    assert 0 < rows_read(large) - before < TURNS / 10


@pytest.mark.parametrize("status", ["BLOCKED", "CANCELLED"])
def test_listing_a_rare_status_does_not_read_every_turn(large, status):
    before = rows_read(large)
    assert [turn["conversation_id"] for turn in large.json("list", "--status", status)] == [status]
    assert rows_read(large) - before < TURNS / 10


def test_listing_conversations_reads_only_a_page_and_has_those_that_an_older_worker_stored(large):
    before = rows_read(large)
    listed = large.json("conversations")
    assert len(listed) == 50 and listed[-1]["id"].startswith("copy-") and listed[-1]["agent"] == "default"
    assert large.json("conversations", "--owner", "nobody") == []
    assert 0 < rows_read(large) - before < TURNS / 10


def test_listing_a_common_status_reads_only_a_page(large):
    before = rows_read(large)
    assert [turn["status"] for turn in large.json("list", "--status", "COMPLETED")] == ["COMPLETED"] * 50
    assert 0 < rows_read(large) - before < TURNS / 10
