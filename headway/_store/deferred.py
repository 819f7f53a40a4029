"""Deferred calls, and the results that wait for a turn to take them."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from sqlalchemy import Connection, bindparam, select

from headway._store import database
from headway._store.schema import deferred, identity
from headway._types.deferred import DeferredCall, Given, call_id_in
from headway._types.text import instant
from headway._types.turn import OutstandingCall

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

_c = deferred.c
_OPEN = select(_c.body).where(_c.is_open == True)  # noqa: E712  SQLite uses the index only for a comparison.
_OPEN_IN = _OPEN.where(_c.conversation_id == bindparam("conversation"))


def get(connection: Connection, deferred_id: str) -> DeferredCall | None:
    body = connection.scalar(select(_c.body).where(_c.id == deferred_id))
    return DeferredCall.model_validate_json(body) if body else None


def open_in(connection: Connection, conversation_id: str) -> list[DeferredCall]:
    bodies = connection.scalars(_OPEN_IN, {"conversation": conversation_id})
    return [DeferredCall.model_validate_json(body) for body in bodies]


def outstanding_in(connection: Connection, conversation_ids: Collection[str]) -> dict[str, list[OutstandingCall]]:
    """Each conversation's calls that still wait, the soonest first."""
    bodies = connection.scalars(_OPEN.where(_c.conversation_id.in_(conversation_ids)))
    found = defaultdict(list)
    for call in sorted(map(DeferredCall.model_validate_json, bodies), key=lambda call: call.deadline or 0):
        if call.deadline is not None and not call.has_result:
            shown = OutstandingCall(
                call_id=call_id_in(call.id),
                turn_id=call.top_turn_id,
                reason=call.terms.reason,
                until=instant(call.deadline),
            )
            found[call.conversation_id].append(shown)
    return found


def all_open(connection: Connection) -> Iterator[DeferredCall]:
    return map(DeferredCall.model_validate_json, connection.scalars(_OPEN).all())


def put(connection: Connection, call: DeferredCall) -> None:
    """Stores a call, under its conversation's lock. A closed call's result is dropped."""
    row = {"is_open": call.state != "closed", "body": database.to_json(connection, call)}
    if call.state == "closed":
        row["result"] = None
    if not connection.execute(deferred.update().where(_c.id == call.id).values(row)).rowcount:
        connection.execute(deferred.insert().values(id=call.id, conversation_id=call.conversation_id, **row))


def put_result(connection: Connection, deferred_id: str, given: Given) -> None:
    encrypted = _cipher(connection).encrypt(database.to_json(connection, given).encode())
    connection.execute(deferred.update().where(_c.id == deferred_id).values(result=encrypted.decode()))


def result_of(connection: Connection, deferred_id: str) -> Given | None:
    encrypted = connection.scalar(select(_c.result).where(_c.id == deferred_id))
    return Given.model_validate_json(_cipher(connection).decrypt(encrypted)) if encrypted else None


def remove_all(connection: Connection, conversation_id: str) -> None:
    connection.execute(deferred.delete().where(_c.conversation_id == conversation_id))


def _cipher(connection: Connection) -> "Fernet":
    """A result is encrypted, so that what `after_call` would mask is never in the store's files as plain text."""
    from cryptography.fernet import Fernet  # Slow to import.

    key = connection.scalar(select(identity.c.token_key))
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(f"results {key}".encode()).digest()))
