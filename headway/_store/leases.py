"""Which workers are alive, what each can do, and what it is at."""

from sqlalchemy import Connection, bindparam, select

from headway._store import database
from headway._store.schema import leases
from headway._types.base import recorded
from headway._types.records import Holder
from headway._types.stored import Worker

SECONDS = 5
_KEPT_SECONDS = 3600  # After it has lapsed.

_c = leases.c
_LIVES = _c.expires_at > bindparam("now")
_ALL = select(_c.id, _c.worker, _LIVES)
_IF_IT_LIVES = select(_c.worker).where(_c.id == bindparam("lease"), _LIVES)


def renew(connection: Connection, lease: str, worker: Worker, seconds: float = SECONDS) -> None:
    row = {"id": lease, "expires_at": database.now(connection) + seconds, "worker": worker.model_dump_json()}
    database.upsert(connection, leases, row)


def give_up(connection: Connection, lease: str, worker: Worker | None = None) -> None:
    """One that leaves turns parked only lapses, so that another worker wakes them."""
    database.lock(connection, "leases")
    if worker and worker.parked:
        renew(connection, lease, worker, -1)
    else:
        connection.execute(leases.delete().where(_c.id == lease))
    dead = select(_c.id).where(_c.expires_at < database.now(connection) - _KEPT_SECONDS)
    connection.execute(leases.delete().where(_c.id.in_(dead.with_for_update(skip_locked=True))))


def workers(connection: Connection) -> list[tuple[str, Worker, bool]]:
    """Each with its lease's id, and whether that lives."""
    rows = connection.execute(_ALL, {"now": database.now(connection)})
    return [(lease, recorded(Worker, worker), lives) for lease, worker, lives in rows]


def left_parked(connection: Connection) -> dict[str, str]:
    """The turns that their parked calls' workers cannot tell, each under a name for that turn and worker."""
    found = workers(connection)
    return {f"{lease} {turn_id}": turn_id for lease, w, lives in found for turn_id in (w.owed if lives else w.parked)}


def is_at_work(connection: Connection, holder: Holder | None) -> bool:
    if holder is None:  # Written before there were leases.
        return False
    row = connection.scalar(_IF_IT_LIVES, {"lease": holder.lease, "now": database.now(connection)})
    return row is not None and recorded(Worker, row).is_at(holder.ticket)
