"""Transactions, locks and migration."""

import asyncio
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeVar

from filelock import FileLock
from pydantic import BaseModel
from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Table,
    exc,
    inspect,
    select,
    text,
    tuple_,
)

from headway._setup.environment import make_home
from headway._store import engines, schema
from headway._store.scrubbing import scrub_file
from headway._types.errors import InvalidInput, StoreUnreachable
from headway._types.text import digest, preview
from headway.policies.redaction import as_json_without_keys

R = TypeVar("R")
Mode = Literal["read", "write", "synced"]  # A synced write is on the disk before it returns.

SECRETS = "secrets"  # In a connection's `info`: the keys to mask in the present transaction.

_ALEMBIC = threading.Lock()  # Alembic keeps its state in globals, so a process migrates one store at a time.
_SQLITE_WAIT_SECONDS = 5
_PAUSES_FOR_A_LOCK = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)
# A worker that freezes inside a transaction must not keep its locks. The settings last for the transaction alone,
# since a pooler lends the session to others.
_BOUNDS = "set_config('idle_in_transaction_session_timeout', :idle, true), set_config('lock_timeout', '60s', true)"
_LOCK = text(f"SELECT {_BOUNDS}, pg_advisory_xact_lock(:name)")
_TRY_LOCKS = text(
    f"SELECT name, pg_try_advisory_xact_lock(name) AS is_held, {_BOUNDS} FROM unnest(CAST(:names AS bigint[])) AS name"
)
_SHARE = text("SELECT pg_advisory_xact_lock_shared(:name)")
_NOW = text("SELECT extract(epoch FROM clock_timestamp())")
_BOUND = text(f"SELECT {_BOUNDS}")
_SYNC = text("SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'")


class Database:
    """Runs each piece of work as one transaction. The event loop never waits for a lock or a network."""

    def __init__(self, url: str, impatient: bool = False) -> None:
        """An `impatient` database gives up on a silent PostgreSQL within a lease period, and connects again."""
        self._url = engines.checked_url(url)
        self._sqlite = self._url.get_backend_name() == "sqlite"
        if self._sqlite:
            self._engine = engines.for_sqlite(self._url, _SQLITE_WAIT_SECONDS)
            self._brief_engine = engines.for_sqlite(self._url, 0)  # It fails at once if the file is locked.
        else:
            self._engine = engines.for_postgres(self._url, impatient)
            # Each statement of a read sees the latest commits anyway, so a transaction would only add two round trips.
            self._brief_engine = self._engine.execution_options(isolation_level="AUTOCOMMIT")
        self._on_the_loop: Connection | None = None  # SQLite's connection for `run_briefly`, which is kept open.
        # SQLite has one writer at a time, and a queue is cheaper than its busy-wait.
        self._threads = ThreadPoolExecutor(1 if self._sqlite else engines.POSTGRES_CONNECTIONS, "headway-store")
        self._id: str | None = None
        self.token_key = ""  # The first transaction reads it.

    def __str__(self) -> str:
        return self._url.set(query={}).render_as_string(hide_password=True)

    @property
    def file(self) -> Path | None:
        return Path(self._url.database or "").resolve() if self._sqlite else None

    def exists(self) -> bool:
        return self.file is None or self.file.exists()

    async def id(self) -> str:
        """The id that tells this store from any other. The first transaction reads it."""
        return self._id or await self.run("read", lambda _: str(self._id))

    async def run(self, mode: Mode, work: Callable[[Connection], R]) -> R:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self.transact, mode, work)

    async def run_briefly(self, mode: Mode, work: Callable[[Connection], R]) -> R:
        """Runs work on a few rows, on the event loop if the store is SQLite.

        A thread would spend longer waiting for the GIL than at the work.
        """
        if mode == "read" and not self._sqlite:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, self._transact, self._brief_engine.connect, mode, work)
        if self._sqlite and self._id:
            for pause in _PAUSES_FOR_A_LOCK:
                # The store is probably locked. If this lasts, `run` below waits for the lock or raises the error.
                with suppress(StoreUnreachable):
                    return self._transact(self._connection_on_the_loop, mode, work)
                await asyncio.sleep(pause)
        return await self.run(mode, work)

    async def scrub(self) -> bool:
        """Rewrites a SQLite store's files, which keep deleted text in their free space. Returns whether that worked."""
        if self.file is None:
            return True
        return await asyncio.get_running_loop().run_in_executor(self._threads, scrub_file, self.file)

    async def close(self) -> None:
        """Closes the connections. They are opened again if the database is used again."""
        if self._on_the_loop:
            self._on_the_loop.close()
            self._on_the_loop = None
        for engine in (self._brief_engine, self._engine):
            await asyncio.get_running_loop().run_in_executor(self._threads, engine.dispose)

    def transact(self, mode: Mode, work: Callable[[Connection], R]) -> R:
        """Runs one transaction in the calling thread."""
        return self._transact(self._engine.connect, mode, work)

    def _connection_on_the_loop(self) -> AbstractContextManager[Connection]:
        self._on_the_loop = self._on_the_loop or self._brief_engine.connect()
        return nullcontext(self._on_the_loop)

    def _transact(
        self, connect: Callable[[], AbstractContextManager[Connection]], mode: Mode, work: Callable[[Connection], R]
    ) -> R:
        try:
            if self._id is None:
                self._id = self._migrate()
            with connect() as connection, connection.begin():
                if self._sqlite and mode != "read":
                    _begin_sqlite(connection, "FULL" if mode == "synced" else "NORMAL")
                elif mode == "synced":
                    connection.execute(_SYNC)
                return work(connection)
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError) as error:
            cause = preview(str(getattr(error, "orig", error)), 200)
            raise StoreUnreachable(f"the store at {self} is unreachable: {cause}") from None

    def _migrate(self) -> str:
        """Brings the schema up to date, and gives the store's id."""
        try:
            if not self._sqlite:
                return self._upgrade()
            path = Path(self._url.database or "")
            if path.parent.name == ".headway" or not path.parent.is_dir():
                make_home(path.parent)
            with FileLock(f"{path}.lock", timeout=60):  # Switching to WAL does not wait for other processes.
                return self._upgrade()
        except exc.OperationalError:
            raise
        except (OSError, exc.DatabaseError) as error:
            raise InvalidInput(f"cannot open the store at {self}: {getattr(error, 'orig', error)}") from None

    def _upgrade(self) -> str:
        with self._engine.begin() as connection:
            if self._sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            lock(connection, "migrations", idle_seconds=60)
            versioned = inspect(connection).has_table("headway_version")
            found = connection.scalar(text("SELECT version_num FROM headway_version")) if versioned else ""
            if found > schema.REVISION and not _admits_this_version(connection, found):
                raise InvalidInput(f"the store at {self} has schema {found}, from a newer headway; upgrade headway")
            if found < schema.REVISION:
                from alembic import command, config  # Slow to import, and seldom needed.

                settings = config.Config(attributes={"connection": connection})
                settings.set_main_option("script_location", f"{__package__}:migrations")
                with _ALEMBIC:
                    command.upgrade(settings, "head")
            identity = connection.execute(select(schema.identity)).one()
            self.token_key = identity.token_key
            return str(identity.id)


def lock(connection: Connection, name: str, idle_seconds: int = 5) -> None:
    """Holds `name` until the transaction ends. On SQLite, a write transaction holds everything already."""
    if connection.dialect.name == "postgresql":
        connection.execute(_LOCK, {"name": _number_of(name), "idle": f"{idle_seconds}s"})


def lock_shared(connection: Connection, name: str) -> None:
    """Keeps `lock` from taking `name` until the transaction ends. Any number of transactions may do so at once."""
    if connection.dialect.name == "postgresql":
        connection.execute(_SHARE, {"name": _number_of(name)})


def lock_those_free(connection: Connection, names: Collection[str]) -> set[str]:
    """Like `lock`, but it never waits. Gives the names that it now holds."""
    if connection.dialect.name != "postgresql":
        return set(names)
    by_number = {_number_of(name): name for name in names}
    taken = connection.execute(_TRY_LOCKS, {"names": list(by_number), "idle": "5s"})
    return {by_number[row.name] for row in taken if row.is_held}


def _number_of(name: str) -> int:
    return int(digest("headway", name), 16)


def to_json(connection: Connection, model: BaseModel) -> str:
    """Serialises a model with the API keys masked. Every new record and every view is stored through this."""
    return as_json_without_keys(model.model_dump_json(), connection.info.get(SECRETS, ()))


def limit_idling(connection: Connection, seconds: int) -> None:
    """Bounds how long a frozen worker can hold its locks, in a transaction that does not call `lock`."""
    if connection.dialect.name == "postgresql":
        connection.execute(_BOUND, {"idle": f"{seconds}s"})


def delete_unlocked(connection: Connection, table: Table, condition: ColumnElement[bool]) -> None:
    """Deletes matching rows without waiting, by skipping any that another transaction holds."""
    key = table.primary_key.columns
    free = select(*key).where(condition).with_for_update(skip_locked=True)
    connection.execute(table.delete().where(tuple_(*key).in_(free)))


def now(connection: Connection) -> float:
    """The time by the store's clock, which all workers share. A SQLite store's workers share a machine."""
    if connection.dialect.name == "postgresql":
        return float(connection.execute(_NOW).scalar_one())
    return time.time()


def upsert(connection: Connection, table: Table, row: dict[str, Any], adding: tuple[str, ...] = ()) -> None:
    """If the row is there already, the columns in `adding` are added to, and the others replaced."""
    connection.execute(_upserting(connection.dialect.name, table, adding), row)


@cache
def _upserting(dialect: str, table: Table, adding: tuple[str, ...]) -> Executable:
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    changes = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    changes |= {name: table.c[name] + insert.excluded[name] for name in adding}
    statement: Executable = insert.on_conflict_do_update(index_elements=table.primary_key.columns, set_=changes)
    return statement


def _admits_this_version(connection: Connection, revision: str) -> bool:
    """Whether a newer schema says that this version of headway may still use it."""
    table = schema.compatibility
    if not inspect(connection).has_table(table.name):
        return False
    oldest = connection.scalar(select(table.c.oldest_reader).where(table.c.revision == revision))
    return oldest is not None and str(oldest) <= schema.REVISION


def _begin_sqlite(connection: Connection, synchronous: str) -> None:
    if connection.info.get("synchronous") != synchronous:
        connection.exec_driver_sql(f"PRAGMA synchronous={synchronous}")
        connection.info["synchronous"] = synchronous
    connection.exec_driver_sql("BEGIN IMMEDIATE")
