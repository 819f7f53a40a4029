"""The workers' leases. A worker is alive for as long as its row is here."""

from sqlalchemy import Connection, bindparam, select

from headway._store import database
from headway._store.schema import leases
from headway._types.base import recorded
from headway._types.stored import Worker

_c = leases.c
_EXPIRIES = select(_c.id, _c.expires_at)
_WORKER = select(_c.worker).where(_c.id == bindparam("lease"))


def put(connection: Connection, lease: str, worker: Worker, expires_at: float) -> None:
    database.upsert(connection, leases, {"id": lease, "expires_at": expires_at, "worker": worker.model_dump_json()})


def get(connection: Connection, lease: str) -> Worker | None:
    found = connection.scalar(_WORKER, {"lease": lease})
    return None if found is None else recorded(Worker, found)


def workers(connection: Connection) -> list[Worker]:
    return [recorded(Worker, found) for found in connection.scalars(select(_c.worker))]


def expiries(connection: Connection) -> dict[str, float]:
    return {row.id: row.expires_at for row in connection.execute(_EXPIRIES)}


def remove(connection: Connection, lease: str) -> None:
    connection.execute(leases.delete().where(_c.id == lease))


# These two skip a locked row, since another worker is renewing or removing that lease, and no renewal may wait.


def extend(connection: Connection, live_at: float, expires_at: float) -> None:
    """Gives a new expiry to every lease that had not lapsed at `live_at`."""
    live = select(_c.id).where(_c.expires_at > live_at).with_for_update(skip_locked=True)
    connection.execute(leases.update().where(_c.id.in_(live)).values(expires_at=expires_at))


def remove_lapsed(connection: Connection, now: float) -> list[Worker]:
    lapsed = select(_c.id).where(_c.expires_at <= now).with_for_update(skip_locked=True)
    removed = connection.scalars(leases.delete().where(_c.id.in_(lapsed)).returning(_c.worker))
    return [recorded(Worker, found) for found in removed]
