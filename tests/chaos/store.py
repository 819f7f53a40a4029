"""The store as the runner sees it: through plain SQL, and as something to break."""

import asyncio
import sqlite3
from contextlib import closing

from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.exc import OperationalError

RESTART_SECONDS = 7
READ_ONLY_SECONDS = 5


class Store:
    def __init__(self, folder, postgres):
        """Without `postgres`, it is a SQLite file in the folder."""
        self.postgres = postgres
        self._file = folder / "store.db"
        self.url = postgres.new_database() if postgres else f"sqlite:///{self._file}"
        self._engine = create_engine(self.url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)

    def unsettled(self, conversation):
        """How many of a conversation's deferred calls are open, and the ids of its open turns."""
        owed = "SELECT count(*) FROM headway_deferred WHERE conversation_id = :c AND is_open"
        turns = "SELECT id FROM headway_turns WHERE conversation_id = :c AND phase IN ('queued', 'active')"
        try:
            with self._engine.connect() as connection:
                wanted = {"c": conversation}
                return connection.scalar(text(owed), wanted), connection.scalars(text(turns), wanted).all()
        except OperationalError:  # The store is down, so it is too early to say.
            return 1, []

    async def lock_file(self, seconds):
        with closing(sqlite3.connect(self._file, timeout=60, check_same_thread=False)) as connection:
            await asyncio.to_thread(connection.execute, "BEGIN EXCLUSIVE")
            await asyncio.sleep(seconds)

    async def restart(self):
        """SQLite has no server, so its file is locked for as long as a restart takes."""
        if self.postgres:
            await asyncio.to_thread(self.postgres.restart, RESTART_SECONDS)
        else:
            await self.lock_file(RESTART_SECONDS)

    async def fail_over(self):
        await asyncio.to_thread(self.postgres.fail_over, self.url, READ_ONLY_SECONDS)

    def turns(self):
        return self._rows("SELECT id, conversation_id, phase, view FROM headway_turns")

    def records(self):
        return self._rows(
            "SELECT conversation_id, turn_id, kind, body FROM headway_records"
            " WHERE kind IN ('message', 'response', 'result') ORDER BY id"
        )

    def count_conversations(self, prefix):
        query = "SELECT count(DISTINCT conversation_id) FROM headway_turns WHERE conversation_id LIKE :pattern"
        return self._rows(query, pattern=f"{prefix}%")[0][0]

    def backdate(self, prefix, seconds):
        """Makes the conversations whose ids have this prefix look older."""
        statement = text(
            "UPDATE headway_turns SET started_at = started_at - :seconds, updated_at = updated_at - :seconds"
            " WHERE conversation_id LIKE :pattern"
        )
        with self._engine.begin() as connection:
            connection.execute(statement, {"seconds": seconds, "pattern": f"{prefix}%"})

    def _rows(self, query, **parameters):
        with self._engine.connect() as connection:
            return connection.execute(text(query), parameters).all()
