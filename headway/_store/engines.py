"""Makes the engines through which the store is reached, and keeps their connections healthy."""

import time
from typing import Any

from sqlalchemy import URL, Engine, ExceptionContext, create_engine, event, exc, make_url
from sqlalchemy.pool import ConnectionPoolEntry

from headway._types.errors import InvalidInput

POSTGRES_CONNECTIONS = 8
_READ_ONLY = "25006"  # PostgreSQL's code for a write in a read-only transaction.
_TRUSTED_SECONDS = 0.15  # A connection that has worked this recently is not pinged, which saves a round trip.


def checked_url(url: str) -> URL:
    try:
        parsed = make_url(url)
    except (exc.ArgumentError, ValueError):
        raise InvalidInput("HEADWAY_STORE must be a sqlite:///FILE or postgresql://… address") from None
    if parsed.get_backend_name() in ("postgresql", "postgres"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise InvalidInput("HEADWAY_STORE must be a sqlite:///FILE or postgresql://… address")
    return parsed


def for_sqlite(url: URL, wait_seconds: float) -> Engine:
    return create_engine(url, connect_args={"timeout": wait_seconds, "isolation_level": None}, hide_parameters=True)


def for_postgres(url: URL, impatient: bool) -> Engine:
    bounds = {
        "connect_timeout": 2 if impatient else 5,
        "tcp_user_timeout": 2000 if impatient else 30_000,
        "keepalives_idle": 1 if impatient else 30,
    }
    unprepared = {"prepare_threshold": None}  # A pooler in transaction mode does not keep prepared statements.
    try:
        engine = create_engine(
            url,
            pool_size=POSTGRES_CONNECTIONS,
            pool_use_lifo=True,
            hide_parameters=True,
            connect_args={name: value for name, value in bounds.items() if name not in url.query} | unprepared,
        )
    except ImportError:
        raise InvalidInput(
            "a PostgreSQL store needs the postgres extra; in a clone of headway, run `pip install '.[postgres]'`"
        ) from None
    event.listen(engine, "handle_error", _drop_read_only_connections)
    _ping_idle_connections(engine)
    return engine


def _ping_idle_connections(engine: Engine) -> None:
    """Has the pool replace a connection that has died while it was idle, as all do when the server restarts."""

    @event.listens_for(engine, "checkin")
    def note_the_time(_: Any, entry: ConnectionPoolEntry) -> None:
        entry.info["idle_since"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def ping(connection: Any, entry: ConnectionPoolEntry, _: Any) -> None:
        if time.monotonic() - entry.info.get("idle_since", time.monotonic()) > _TRUSTED_SECONDS:
            try:
                engine.dialect.do_ping(connection)
            except engine.dialect.loaded_dbapi.Error as error:
                raise exc.InvalidatePoolError from error


def _drop_read_only_connections(context: ExceptionContext) -> None:
    """A connection that was made during a failover may lead to a replica for good, so the pool must not keep it."""
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY:
        context.is_disconnect = True
