"""The workflows that hold an owner's words, although the store no longer has their turns, or never had them."""

from sqlalchemy import Connection, func, select

from headway._store import database
from headway._store.schema import leftovers
from headway._types.settings import YEAR
from headway._types.stored import Namespace
from headway._types.text import digest

_KEPT_SECONDS = YEAR  # Longer than any usual retention in Temporal.

_c = leftovers.c


def add(connection: Connection, owner: str, turn_id: str, namespace: Namespace | None) -> None:
    row = {
        "owner_digest": _digest_of(owner),
        "turn_id": turn_id,
        "namespace_id": namespace.id if namespace else None,
        "namespace": namespace.description if namespace else None,
        "at": database.now(connection),
    }
    database.upsert(connection, leftovers, row)


def remove_expired(connection: Connection) -> None:
    database.delete_unlocked(connection, leftovers, _c.at < database.now(connection) - _KEPT_SECONDS)


def page(connection: Connection, owner: str, here: Namespace | None, after: str, limit: int) -> list[str]:
    """The ids of the owner's workflows that may be in this namespace."""
    query = select(_c.turn_id).where(_c.owner_digest == _digest_of(owner), _c.turn_id > after)
    if here:
        query = query.where(_c.namespace_id.is_(None) | (_c.namespace_id == here.id))
    return list(connection.scalars(query.order_by(_c.turn_id).limit(limit)))


def elsewhere(connection: Connection, owner: str, here: Namespace) -> dict[str, int]:
    """How many of the owner's workflows each other namespace has."""
    is_elsewhere = (_c.owner_digest == _digest_of(owner)) & (_c.namespace_id != here.id)
    query = select(_c.namespace, func.count()).where(is_elsewhere).group_by(_c.namespace)
    return {row[0]: row[1] for row in connection.execute(query)}


def remove(connection: Connection, owner: str, turn_ids: list[str]) -> None:
    connection.execute(leftovers.delete().where(_c.owner_digest == _digest_of(owner), _c.turn_id.in_(turn_ids)))


def _digest_of(owner: str) -> str:
    return digest("leftovers", owner, length=32)
