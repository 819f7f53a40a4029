"""How long a page of conversations takes in a store of 200,000 turns, beside the same page in a store of 200."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator
from pathlib import Path

from sqlalchemy import create_engine, text

import headway
from headway.testing import ScriptedProvider
from tests.rig import Postgres, TemporalServer

_TURNS_IN_A_CONVERSATION = 4
_CONVERSATIONS_OF_AN_OWNER = 50
_PAGES = 30

# Each statement copies the rows of one real turn, once for each number.
_NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < :turns - 1) "
_CONVERSATION = f"'copy-' || (n / {_TURNS_IN_A_CONVERSATION})"
_OWNER = f"'user-' || (n / {_TURNS_IN_A_CONVERSATION * _CONVERSATIONS_OF_AN_OWNER})"
_COPIES = [
    f"""INSERT INTO headway_conversations (id, owner, agent, updated_at)
    SELECT {_CONVERSATION}, {_OWNER}, agent, updated_at - n
    FROM headway_conversations, numbers WHERE id = 'original' AND n % {_TURNS_IN_A_CONVERSATION} = 0""",
    f"""INSERT INTO headway_turns (id, conversation_id, message_id, root_conversation_id, fingerprint, phase,
        started_at, updated_at, message, brief, view)
    SELECT 'turn-' || n, {_CONVERSATION}, 'm-' || n, {_CONVERSATION}, fingerprint, phase,
        started_at - n, updated_at - n, message, brief, view
    FROM headway_turns, numbers WHERE conversation_id = 'original'""",
    f"""INSERT INTO headway_records (conversation_id, turn_id, key, kind, body)
    SELECT {_CONVERSATION}, 'turn-' || n, key, kind, body
    FROM headway_records, numbers WHERE conversation_id = 'original' AND kind IN ('message', 'reply')""",
]


async def listing_conversations(folder: Path) -> AsyncIterator[str]:
    with Postgres() as postgres, TemporalServer(folder) as server, ScriptedProvider("Hello.") as provider:
        config = {"providers": {"a": provider.config}, "agents": {"default": {"models": ["a/m"]}}}
        for name in ("SQLite", "PostgreSQL"):
            for turns in (200, 200_000):
                url = postgres.new_database() if name == "PostgreSQL" else f"sqlite:///{folder}/{turns}.db"
                options = {"address": server.address, "store": url, "task_queue": f"{name}-{turns}", "worker": True}
                async with headway.connect(config=config, **options) as client:
                    await client.run("default", "Where is my order?", conversation="original")
                    await asyncio.to_thread(_fill, url, turns)
                    one_owner = await _milliseconds(client, "user-0")
                    everyone = await _milliseconds(client, None)
                yield f"{name}, {turns} turns, ms for 50: one owner's {one_owner}; everyone's {everyone}"


def _fill(url: str, turns: int) -> None:
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        for statement in _COPIES:
            connection.execute(text(_NUMBERS + statement), {"turns": turns})
        if engine.name == "postgresql":  # Its autovacuum would have done this for a store that grew by use.
            connection.execute(text("ANALYZE"))
    engine.dispose()


async def _milliseconds(client: headway.Client, owner: str | None) -> str:
    times = []
    for _ in range(_PAGES):
        began = time.perf_counter()
        page = await client.conversations(owner=owner)
        times.append(1000 * (time.perf_counter() - began))
        assert len(page) == 50 and all(each.title for each in page)
    return f"median {statistics.median(times):.1f}, worst {max(times):.1f}"
