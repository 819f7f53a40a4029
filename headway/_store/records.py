"""The append-only log. Every record has a key, and a key is written once."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, Executable, bindparam, func, select

from headway._store.database import lock
from headway._store.schema import records
from headway._types.records import TRANSCRIPT_KINDS, Body, FullResult, Record, Summary

_BODY: TypeAdapter[Body] = TypeAdapter(Body)
_c = records.c
_ALL = select(_c.id, _c.turn_id, _c.body)

# Built once, since these run on every step.
_INSERT = records.insert()
_BY_KEYS = select(_c.key, _c.body).where(_c.turn_id == bindparam("turn"), _c.key.in_(bindparam("keys", expanding=True)))
_TRANSCRIPT = _ALL.where(
    _c.conversation_id == bindparam("conversation"), _c.kind.in_(TRANSCRIPT_KINDS), _c.id > bindparam("after")
)
_LATEST_SUMMARY = (
    _ALL.where(_c.conversation_id == bindparam("conversation"), _c.kind == "summary", _c.id < bindparam("before"))
    .order_by(_c.id.desc())
    .limit(1)
)
_LAST_ID = 2**63 - 1


@dataclass(frozen=True)
class Log:
    """One turn's part of the log."""

    conversation_id: str
    turn_id: str

    def get(self, connection: Connection, *keys: str) -> dict[str, Body]:
        rows = connection.execute(_BY_KEYS, {"turn": self.turn_id, "keys": keys})
        return {key: _BODY.validate_json(body) for key, body in rows}

    def append(self, connection: Connection, bodies: Mapping[str, Body]) -> dict[str, Body]:
        """Writes all of them or, if any key is taken, none. Returns what held those keys."""
        lock(connection, self.conversation_id)  # Also makes ids rise in the order that readers see them.
        if taken := self.get(connection, *bodies):
            return taken
        place = {"conversation_id": self.conversation_id, "turn_id": self.turn_id}
        rows = [
            {**place, "key": key, "kind": body.kind, "body": body.model_dump_json()} for key, body in bodies.items()
        ]
        connection.execute(_INSERT, rows)
        return {}


def transcript(connection: Connection, conversation_id: str, after: int = 0, before: int = _LAST_ID) -> list[Record]:
    """The records after `after`. With none given, those that the latest summary leaves in view."""
    pinned: list[Record] = []
    if not after:
        for latest in _read(connection, _LATEST_SUMMARY, conversation=conversation_id, before=before):
            assert isinstance(latest.body, Summary)
            after = latest.body.upto
            pinned = _read(connection, _ALL.where(_c.id.in_(latest.body.pinned), _c.id <= after))
    found = pinned + _read(connection, _TRANSCRIPT, conversation=conversation_id, after=after)
    return sorted((record for record in found if record.id < before), key=lambda record: record.id)


def of_turn(
    connection: Connection, turn_id: str, kinds: Collection[str], after: int = 0, limit: int | None = None
) -> list[Record]:
    query = _ALL.where(_c.turn_id == turn_id, _c.id > after, _c.kind.in_(kinds))
    return _read(connection, query.order_by(_c.id).limit(limit))


def last_id(connection: Connection, turn_id: str) -> int:
    return connection.scalar(select(func.max(_c.id)).where(_c.turn_id == turn_id)) or 0


def whole_result(connection: Connection, conversation_id: str, call_id: str) -> str | None:
    keys = (f"whole/{call_id}", f"result/{call_id}")
    found = _read(connection, _ALL.where(_c.key.in_(keys), _c.conversation_id == conversation_id))
    best = max((record.body for record in found), key=lambda body: isinstance(body, FullResult), default=None)
    return getattr(best, "text", None)


def _read(connection: Connection, query: Executable, **values: Any) -> list[Record]:
    return [Record(id, turn_id, _BODY.validate_json(body)) for id, turn_id, body in connection.execute(query, values)]
