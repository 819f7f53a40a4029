"""Which workers are alive, what each can do, and what it is at."""

from sqlalchemy import Connection, select

from headway._store import database
from headway._store.schema import leases
from headway._types.base import recorded
from headway._types.records import Holder
from headway._types.stored import Worker

SECONDS = 5
_KEPT_SECONDS = 3600  # After it has lapsed.

_c = leases.c


def renew(connection: Connection, lease: str, worker: Worker) -> None:
    row = {"id": lease, "expires_at": database.now(connection) + SECONDS, "worker": worker.model_dump_json()}
    database.upsert(connection, leases, row)


def give_up(connection: Connection, lease: str) -> None:
    database.lock(connection, "leases")
    connection.execute(leases.delete().where(_c.id == lease))
    dead = select(_c.id).where(_c.expires_at < database.now(connection) - _KEPT_SECONDS)
    connection.execute(leases.delete().where(_c.id.in_(dead.with_for_update(skip_locked=True))))


def workers(connection: Connection) -> list[tuple[Worker, bool]]:
    """Each with whether its lease lives."""
    rows = connection.execute(select(_c.worker, _c.expires_at > database.now(connection)))
    return [(recorded(Worker, worker), lives) for worker, lives in rows]


def is_at_work(connection: Connection, holder: Holder | None) -> bool:
    if holder is None:  # Written before there were leases.
        return False
    row = connection.scalar(select(_c.worker).where(_c.id == holder.lease, _c.expires_at > database.now(connection)))
    return row is not None and recorded(Worker, row).is_at(holder.ticket)
