"""Connections, transactions and migration."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, inspect, make_url, select, text

from headway._store import schema
from headway._types.errors import StoreUnreachable, UsageError
from headway._types.text import digest, preview

P = ParamSpec("P")
R = TypeVar("R")

PATIENCE_SECONDS = 3600
_POSTGRES_CONNECTIONS = 8


class Database:
    """Runs each piece of work as one transaction, off the event loop."""

    def __init__(self, url: str) -> None:
        self._url = _checked(url)
        self._sqlite = self._url.get_backend_name() == "sqlite"
        self._engine = _sqlite_engine(self._url) if self._sqlite else _postgres_engine(self._url)
        # SQLite has one writer at a time, and a queue is cheaper than its busy-wait.
        self._threads = ThreadPoolExecutor(1 if self._sqlite else _POSTGRES_CONNECTIONS, "headway-store")
        self._id: str | None = None

    def __str__(self) -> str:
        return self._url.set(query={}).render_as_string(hide_password=True)

    def exists(self) -> bool:
        return not self._sqlite or Path(self._url.database or "").exists()

    async def id(self) -> str:
        """Tells this store from any other."""
        return self._id or await self.read(lambda _: str(self._id))

    async def read(self, work: Callable[Concatenate[Connection, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._run(False, lambda connection: work(connection, *args, **kwargs))

    async def write(self, work: Callable[Concatenate[Connection, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._run(True, lambda connection: work(connection, *args, **kwargs))

    async def keep(self, work: Callable[Concatenate[Connection, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Like `write`, but it outwaits an outage. For what exists nowhere else, such as a tool's result."""
        deadline, delay = time.monotonic() + PATIENCE_SECONDS, 0.1
        while True:
            try:
                return await self.write(work, *args, **kwargs)
            except StoreUnreachable:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(delay)
            delay = min(delay * 2, 5)

    async def close(self) -> None:
        """Closes its connections. They are opened again if it is used again."""
        await asyncio.get_running_loop().run_in_executor(self._threads, self._engine.dispose)

    async def _run(self, writes: bool, work: Callable[[Connection], R]) -> R:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._transact, writes, work)

    def _transact(self, writes: bool, work: Callable[[Connection], R]) -> R:
        try:
            if self._id is None:
                self._id = self._migrate()
            with self._engine.begin() as connection:
                if self._sqlite and writes:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                return work(connection)
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError) as error:
            cause = preview(str(getattr(error, "orig", error)), 200)
            raise StoreUnreachable(f"the store at {self} is unreachable: {cause}") from None

    def _migrate(self) -> str:
        try:
            if not self._sqlite:
                return self._upgrade()
            path = Path(self._url.database or "")
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with FileLock(f"{path}.lock", timeout=60):  # Switching to WAL does not wait for other processes.
                return self._upgrade()
        except exc.OperationalError:
            raise
        except (OSError, exc.DatabaseError) as error:
            raise UsageError(f"cannot open the store at {self}: {getattr(error, 'orig', error)}") from None

    def _upgrade(self) -> str:
        with self._engine.begin() as connection:
            if self._sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            lock(connection, "migrations")
            versioned = inspect(connection).has_table("headway_version")
            found = connection.scalar(text("SELECT version_num FROM headway_version")) if versioned else ""
            if found > schema.REVISION:
                raise UsageError(f"the store at {self} has schema {found}, from a newer headway; upgrade headway")
            if found != schema.REVISION:
                from alembic import command, config  # Slow to import, and seldom needed.

                settings = config.Config(attributes={"connection": connection})
                settings.set_main_option("script_location", f"{__package__}:migrations")
                command.upgrade(settings, "head")
            return str(connection.scalar(select(schema.identity.c.id)))


def lock(connection: Connection, name: str) -> None:
    """Holds `name` until the transaction ends. On SQLite, a write transaction holds everything already."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:n)"), {"n": int(digest("headway", name), 16)})


def replace(connection: Connection, table: Table, row: dict[str, Any]) -> None:
    """Call it under a lock that covers the row."""
    connection.execute(table.delete().where(*(column == row[column.name] for column in table.primary_key)))
    connection.execute(table.insert(), row)


def _checked(url: str) -> URL:
    try:
        parsed = make_url(url)
    except (exc.ArgumentError, ValueError):
        raise UsageError("HEADWAY_STORE must be a sqlite:///FILE or postgresql://… address") from None
    if parsed.get_backend_name() in ("postgresql", "postgres"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise UsageError("HEADWAY_STORE must be a sqlite:///FILE or postgresql://… address")
    return parsed


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"timeout": 5, "isolation_level": None}, hide_parameters=True)
    event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=NORMAL"))
    return engine


def _postgres_engine(url: URL) -> Engine:
    bounds = {"connect_timeout": 5, "tcp_user_timeout": 30_000, "keepalives_idle": 30}
    try:
        return create_engine(
            url,
            pool_size=_POSTGRES_CONNECTIONS,
            pool_pre_ping=True,
            hide_parameters=True,
            connect_args={name: value for name, value in bounds.items() if name not in url.query},
        )
    except ImportError:
        raise UsageError("a PostgreSQL store needs the postgres extra: pip install 'headway[postgres]'") from None
