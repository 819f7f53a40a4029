"""The turns that wait for a model."""

from typing import Any

from sqlalchemy import Connection, Row, func, select

from headway._setup.endpoint import Endpoint
from headway._store.database import delete_unlocked, upsert
from headway._store.schema import wait_list
from headway._types.operations import JoinWaitList
from headway.policies.models.wait_list import MAX_ON_THEIR_WAY, WAKE_AGAIN, WaitingTurn

_c = wait_list.c
_GRACE_SECONDS = 600  # For a turn whose timer fires late.


def join(
    connection: Connection, turn_id: str, namespace: str, endpoint: Endpoint, joining: JoinWaitList, now: float
) -> None:
    account_key, model_key = endpoint.keys
    who = {"turn_id": turn_id, "model": endpoint.name, "account_key": account_key, "model_key": model_key}
    when = {"not_before": now + joining.rests[endpoint.name], "expires_at": now + joining.seconds + _GRACE_SECONDS}
    place = {"namespace": namespace, "since": joining.since, "failures": joining.failures, "calls": 0}
    upsert(connection, wait_list, who | when | place)


def leave(connection: Connection, turn_id: str) -> None:
    connection.execute(wait_list.delete().where(_c.turn_id == turn_id))


def drop_expired(connection: Connection, now: float) -> None:
    delete_unlocked(connection, wait_list, _c.expires_at <= now)


def was_woken(connection: Connection, turn_id: str, model: str) -> bool:
    return bool(connection.scalar(select(_c.calls).where(_c.turn_id == turn_id, _c.model == model)))


def ahead(connection: Connection, key: str, since: float, now: float) -> int:
    """How many turns came earlier to this model or account, and are ready for their first wake-up."""
    of_key = (_c.model_key == key) | (_c.account_key == key)
    counted = select(func.count()).where(of_key, _c.since < since, _c.calls == 0, _c.not_before <= now)
    return connection.execute(counted).scalar_one()


def length(connection: Connection, model_key: str) -> int:
    return connection.execute(select(func.count()).where(_c.model_key == model_key)).scalar_one()


def has_failed_turns(connection: Connection, model_key: str) -> bool:
    return connection.scalar(select(_c.turn_id).where(_c.model_key == model_key, _c.failures > 0).limit(1)) is not None


def waited_for(connection: Connection, namespace: str) -> list[tuple[str, str]]:
    """The account key and model key of each model that some turn waits for."""
    rows = connection.execute(select(_c.account_key, _c.model_key).where(_c.namespace == namespace).distinct())
    return [(account_key, model_key) for account_key, model_key in rows]


def front(connection: Connection, namespace: str, model_key: str, for_a_probe: bool, now: float) -> list[WaitingTurn]:
    """The turns that have just been woken, and then the first that are ready to be woken.

    With `for_a_probe`, turns that have been woken less and failed less come first, since they test the model best.
    """
    rows = select(wait_list).where(_c.namespace == namespace, _c.model_key == model_key).limit(MAX_ON_THEIR_WAY)
    order = (_c.calls, _c.failures, _c.since) if for_a_probe else (_c.since,)
    coming = connection.execute(rows.where(_c.calls == 1, _c.not_before > now)).all()
    ready = connection.execute(rows.where(_c.not_before <= now).order_by(*order)).all()
    return [*(_waiter(row, row.not_before - WAKE_AGAIN.first) for row in coming), *map(_waiter, ready)]


def note_wake(connection: Connection, waiter: WaitingTurn, now: float) -> None:
    woken = wait_list.update().where(_c.turn_id == waiter.turn_id, _c.model == waiter.model)
    connection.execute(woken.values(calls=waiter.wakes + 1, not_before=now + WAKE_AGAIN.after(waiter.wakes)))


def _waiter(row: Row[Any], woken_at: float | None = None) -> WaitingTurn:
    return WaitingTurn(row.turn_id, row.model, (row.account_key, row.model_key), row.since, row.calls, woken_at)
