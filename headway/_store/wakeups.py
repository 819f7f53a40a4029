"""The outbox: the signals that turns are owed. A row stays until its signal has been delivered."""

import json
import uuid
from collections.abc import Collection, Mapping

from sqlalchemy import Connection, bindparam, exists, select

from headway._store import database
from headway._store.schema import leases, turns, wakeups
from headway._types.stored import WakeUp
from headway.policies.backoff import Backoff

_BATCH = 100
_RETRIES = Backoff(6, 60, factor=1.2)  # A signal may take five seconds to time out.
_MAX_ATTEMPTS = 1500  # About a day.

_c = wakeups.c
_IS_HELD = exists().where(leases.c.id == _c.lease)
_IS_ELSEWHERE = exists().where(turns.c.id == _c.turn_id, turns.c.namespace_id != bindparam("namespace"))
_DUE = select(wakeups).where(_c.due_at <= bindparam("now"), ~_IS_HELD, ~_IS_ELSEWHERE).order_by(_c.due_at)


def add(connection: Connection, turn_id: str, signal: str, payload: Mapping[str, object] | None = None) -> None:
    """Adds a wake-up. Call it in the transaction that makes the change which the turn must hear of."""
    put(connection, WakeUp(uuid.uuid4().hex, turn_id, signal, dict(payload or {})))


def put(connection: Connection, wakeup: WakeUp, lease: str | None = None, due_at: float = 0) -> None:
    """The wake-up is held back until `due_at` and, with a `lease`, until that lease is gone."""
    row = {"id": wakeup.id, "turn_id": wakeup.turn_id, "signal": wakeup.signal, "payload": json.dumps(wakeup.payload)}
    database.upsert(connection, wakeups, row | {"lease": lease, "due_at": due_at, "attempts": 0})


def any_due(connection: Connection, namespace_id: str | None) -> bool:
    first = connection.execute(_DUE.limit(1), {"now": database.now(connection), "namespace": namespace_id}).first()
    return first is not None


def take_due(connection: Connection, namespace_id: str | None) -> list[WakeUp]:
    """Gives a batch of due wake-ups. Each falls due again after a pause, in case its delivery fails."""
    database.lock(connection, "wakeups")
    now = database.now(connection)
    rows = connection.execute(_DUE.limit(_BATCH), {"now": now, "namespace": namespace_id}).all()
    for row in rows:
        later = {"due_at": now + _RETRIES.after(row.attempts), "attempts": row.attempts + 1}
        connection.execute(wakeups.update().where(_c.id == row.id).values(later))
    remove(connection, [row.id for row in rows if row.attempts >= _MAX_ATTEMPTS])
    return [WakeUp(row.id, row.turn_id, row.signal, json.loads(row.payload)) for row in rows]


def remove(connection: Connection, ids: Collection[str]) -> None:
    if ids:
        connection.execute(wakeups.delete().where(_c.id.in_(ids)))
