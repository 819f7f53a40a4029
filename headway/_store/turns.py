"""Turns, and their order within a conversation."""

import json
from collections.abc import Callable, Collection
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, case, func, select

from headway._store import files, keys
from headway._store.database import lock
from headway._store.schema import file_uses, observations, records, turns
from headway._types.base import recorded
from headway._types.settings import TurnSpec
from headway._types.stored import Stamp, StoredTurn
from headway._types.turn import Turn

_c = turns.c
_IS_OPEN = _c.phase.in_(("active", "queued"))
_IS_ITS_OWN = _c.phase != "joined"  # The others are parts of other turns.
_BY_ID = select(turns).where(_c.id == bindparam("id"))
_BY_MESSAGE = select(turns).where(
    _c.conversation_id == bindparam("conversation"), _c.message_id == bindparam("message")
)
_STANDING = select(_c.phase, _c.run_id, _c.stamp).where(_c.id == bindparam("id"))
_TAKER = select(records.c.turn_id).where(
    records.c.key == bindparam("key"), records.c.conversation_id == bindparam("conversation")
)
_INSERT = turns.insert()
_UPDATE = turns.update().where(_c.id == bindparam("turn"))
# "active" sorts before "queued".
_HEAD = (
    select(_c.id, _c.phase)
    .where(_c.conversation_id == bindparam("conversation"), _IS_OPEN)
    .order_by(_c.phase, _c.started_at, _c.id)
    .limit(1)
)


class TurnState(NamedTuple):
    phase: str
    run_id: str | None
    stamp: int | None


def get(connection: Connection, turn_id: str) -> StoredTurn | None:
    row = connection.execute(_BY_ID, {"id": turn_id}).first()
    return _stored(row) if row else None


def earlier_copy(connection: Connection, view: Turn) -> StoredTurn | None:
    """The turn that has this one's message id, or its workflow id."""
    row = connection.execute(_BY_MESSAGE, {"conversation": view.conversation_id, "message": view.message_id}).first()
    return _stored(row) if row else get(connection, view.turn_id)


def taker_of(connection: Connection, conversation_id: str, message_id: str) -> StoredTurn | None:
    """The turn that has taken this message in, while it was at work on another."""
    turn_id = connection.scalar(_TAKER, {"key": keys.joined(message_id), "conversation": conversation_id})
    return get(connection, turn_id) if turn_id else None


def mark_joined(connection: Connection, turn_id: str) -> None:
    connection.execute(_UPDATE.where(_c.phase == "queued"), {"turn": turn_id, "phase": "joined"})


def withdraw(connection: Connection, turn: StoredTurn) -> None:
    """Forgets a turn that never began."""
    lock(connection, turn.root_conversation_id)
    if connection.execute(turns.delete().where(_c.id == turn.id, _c.phase == "queued")).rowcount:
        connection.execute(records.delete().where(records.c.turn_id == turn.id))


def open_before(connection: Connection, turn: StoredTurn, limit: int) -> list[str]:
    ahead = (_c.phase == "active") | ((_c.phase == "queued") & (_c.started_at < turn.started_at))
    query = select(_c.id).where(_c.conversation_id == turn.view.conversation_id, _c.id != turn.id, ahead)
    return list(connection.scalars(query.order_by(_c.started_at).limit(limit)))


def add(connection: Connection, turn: StoredTurn) -> None:
    row = {name: getattr(turn, name) for name in ("id", "fingerprint", "root_conversation_id", "parent_id")}
    row |= {"conversation_id": turn.view.conversation_id, "message_id": turn.view.message_id}
    row |= {"phase": "queued", "started_at": turn.started_at, "updated_at": turn.started_at}
    row |= {"message": json.dumps(turn.message), "view": turn.view.model_dump_json()}
    connection.execute(_INSERT, row | {"brief": turn.spec.model_dump_json()})


def state_of(connection: Connection, turn_id: str) -> TurnState | None:
    row = connection.execute(_STANDING, {"id": turn_id}).first()
    return TurnState(*row) if row else None


def activate(connection: Connection, turn_id: str) -> None:
    connection.execute(_UPDATE, {"turn": turn_id, "phase": "active"})


def set_stamp(connection: Connection, turn_id: str, stamp: Stamp) -> None:
    connection.execute(_UPDATE, {"turn": turn_id, "run_id": stamp.run_id, "stamp": stamp.number})


def head(connection: Connection, conversation_id: str) -> str | None:
    first: str | None = connection.scalar(_HEAD, {"conversation": conversation_id})
    return first


def set_view(connection: Connection, view: Turn, now: float | None) -> None:
    changes = ({"phase": "ended"} if view.status.ended else {}) | ({"updated_at": now} if now else {})
    connection.execute(_UPDATE, {"turn": view.turn_id, "view": view.model_dump_json(), **changes})


def set_spec(connection: Connection, turn_id: str, spec: TurnSpec, message: str | None = None) -> None:
    changes = {"brief": spec.model_dump_json()} | ({} if message is None else {"message": json.dumps(message)})
    connection.execute(_UPDATE, {"turn": turn_id, **changes})


def known_messages(connection: Connection, conversation_id: str, message_ids: Collection[str]) -> set[str]:
    """Those of the message ids that the conversation has."""
    query = select(_c.message_id).where(_c.conversation_id == conversation_id, _c.message_id.in_(message_ids))
    return set(connection.scalars(query))


def latest_of(connection: Connection, conversation_id: str) -> StoredTurn | None:
    # From the log, whose index gives the newest at once however long the conversation is.
    newest = select(records.c.turn_id).where(records.c.conversation_id == conversation_id, records.c.kind == "status")
    turn_id = connection.scalar(newest.order_by(records.c.id.desc()).limit(1)) or head(connection, conversation_id)
    return get(connection, turn_id) if turn_id else None


def of_conversation(connection: Connection, conversation_id: str) -> list[tuple[Turn, str]]:
    """Each turn with its message's fingerprint, oldest first."""
    query = (
        select(_c.view, _c.fingerprint)
        .where(_c.conversation_id == conversation_id, _IS_ITS_OWN)
        .order_by(_c.started_at)
    )
    return [(Turn.model_validate_json(view), fingerprint) for view, fingerprint in connection.execute(query)]


def descendants(connection: Connection, turn: StoredTurn) -> list[tuple[str, Turn]]:
    """Each with its parent's id, oldest first."""
    family = (_c.root_conversation_id == turn.root_conversation_id, _c.parent_id.is_not(None))
    found: list[tuple[str, Turn]] = []
    ids = {turn.view.turn_id}
    for parent_id, view in connection.execute(select(_c.parent_id, _c.view).where(*family).order_by(_c.started_at)):
        if parent_id in ids:
            found.append((parent_id, child := Turn.model_validate_json(view)))
            ids.add(child.turn_id)
    return found


def lineage(connection: Connection, turn_id: str | None) -> list[StoredTurn]:
    """The turn, its parent, and so on to the top."""
    turn = get(connection, turn_id) if turn_id else None
    return [turn, *lineage(connection, turn.parent_id)] if turn else []


def tree(connection: Connection, turn: StoredTurn) -> list[str]:
    """The ids of the turn at the top, and then of all its descendants."""
    family = (_c.root_conversation_id == turn.root_conversation_id, _c.parent_id.is_not(None))
    parents = {row.id: row.parent_id for row in connection.execute(select(_c.id, _c.parent_id).where(*family))}

    def top_of(turn_id: str) -> str:
        return top_of(parents[turn_id]) if turn_id in parents else turn_id

    top = top_of(turn.id)
    return [top, *(turn_id for turn_id in parents if top_of(turn_id) == top)]


def still_open(connection: Connection, turn_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(select(_c.id).where(_c.id.in_(turn_ids), _IS_OPEN)))


def open_in_family(connection: Connection, root_conversation_id: str) -> list[StoredTurn]:
    query = select(turns).where(_c.root_conversation_id == root_conversation_id, _IS_OPEN)
    return [_stored(row) for row in connection.execute(query)]


def open_since_before(connection: Connection, moment: float) -> list[str]:
    """Turns that are open by the store's account, and have not changed since."""
    return list(connection.scalars(select(_c.id).where(_IS_OPEN, _c.updated_at < moment)))


def newest(
    connection: Connection, conversation_id: str | None, wanted: Callable[[Turn], bool], limit: int
) -> list[Turn]:
    query = select(_c.view).where(_IS_ITS_OWN).order_by(_c.started_at.desc()).execution_options(yield_per=200)
    with connection.scalars(query.where(_c.conversation_id == conversation_id) if conversation_id else query) as views:
        return list(islice(filter(wanted, map(Turn.model_validate_json, views)), limit))


def idle_conversations(connection: Connection, since: float) -> list[str]:
    """Those in which every turn ended before a moment."""
    query = select(_c.root_conversation_id).group_by(_c.root_conversation_id)
    still_open = func.sum(case((_IS_OPEN, 1), else_=0))
    uses = file_uses.c  # Files may have been stored for a turn that was never started.
    unsent = select(uses.conversation_id).where(uses.conversation_id.not_in(select(_c.root_conversation_id)))
    unsent = unsent.group_by(uses.conversation_id).having(func.max(uses.at) < since)
    return [
        *connection.scalars(query.having(func.max(_c.updated_at) < since, still_open == 0)),
        *connection.scalars(unsent),
    ]


def delete(connection: Connection, conversation_id: str) -> int | None:
    """Deletes a conversation with its sub-agents'. Returns how many turns went, or None if one is still open."""
    lock(connection, conversation_id)
    if head(connection, conversation_id):
        return None
    family = _c.root_conversation_id == conversation_id
    for table in (records, observations):
        connection.execute(table.delete().where(table.c.conversation_id.in_(select(_c.conversation_id).where(family))))
    had_files = bool(files.delete(connection, conversation_id))
    return connection.execute(turns.delete().where(family)).rowcount or int(had_files)


def _stored(row: Row[Any]) -> StoredTurn:
    return StoredTurn(
        view=Turn.model_validate_json(row.view),
        message=json.loads(row.message),
        spec=recorded(TurnSpec, row.brief),
        fingerprint=row.fingerprint,
        root_conversation_id=row.root_conversation_id,
        parent_id=row.parent_id,
        started_at=row.started_at,
    )
