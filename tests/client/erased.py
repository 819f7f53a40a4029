"""Looks for a text wherever headway keeps anything."""

from contextlib import suppress
from pathlib import Path

import psycopg
from temporalio.service import RPCError


def in_the_store(url):
    """All the bytes of a SQLite store's files, or the text of all PostgreSQL's rows."""
    if url.startswith("sqlite"):
        path = Path(url.removeprefix("sqlite:///"))
        return b"".join(each.read_bytes() for each in path.parent.glob(f"{path.name}*"))
    with psycopg.connect(url) as store:
        tables = store.execute("SELECT tablename FROM pg_tables WHERE tablename LIKE 'headway%'").fetchall()
        return repr([store.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables]).encode()


async def in_temporal(client):
    """The histories of all the runs on the client's task queue."""
    found = []
    async for run in client.temporal.list_workflows(f"TaskQueue = '{client.task_queue}'"):
        with suppress(RPCError):  # The listing lags behind a deletion.
            history = await client.temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
            found += [event.SerializeToString() for event in history.events]
    return b"".join(found)
