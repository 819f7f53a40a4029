"""Turns, and their order within a conversation."""

import json
from collections.abc import Collection
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Text, bindparam, literal_column, select

from headway._store import database, definitions, keys
from headway._store.schema import VIEW_FIELDS, conversations, records, turns
from headway._types.base import recorded
from headway._types.settings import TurnSpec
from headway._types.stored import Namespace, Stamp, StoredTurn
from headway._types.turn import Status, Turn, TurnFilter

_c = turns.c
_IS_OPEN = _c.phase.in_([literal_column("'active'"), literal_column("'queued'")])
_IS_ITS_OWN = _c.phase != "joined"  # A joined turn's message has become part of another turn.
_ROWS = select(turns, definitions.OF_THE_TURN.label("definition_body"))
_BY_ID = _ROWS.where(_c.id == bindparam("id"))
_BY_MESSAGE = _ROWS.where(_c.conversation_id == bindparam("conversation"), _c.message_id == bindparam("message"))
_STANDING = select(_c.phase, _c.run_id, _c.stamp).where(_c.id == bindparam("id"))
_TAKER = select(records.c.turn_id).where(
    records.c.key == bindparam("key"), records.c.conversation_id == bindparam("conversation")
)
_STILL_OPEN = select(_c.id).where(_c.id.in_(bindparam("ids", expanding=True)), _IS_OPEN)
_INSERT = turns.insert()
_UPDATE = turns.update().where(_c.id == bindparam("turn"))
# "active" sorts before "queued".
_HEAD = (
    select(_c.id, _c.phase)
    .where(_c.conversation_id == bindparam("conversation"), _IS_OPEN)
    .order_by(_c.phase, _c.started_at, _c.id)
    .limit(1)
)

_FRONT_OF_QUEUE = _HEAD.with_only_columns(*_ROWS.selected_columns).limit(2)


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
    """The turn that took this message, as steering or as an answer, while it worked on its own message."""
    turn_id = connection.scalar(_TAKER, {"key": keys.joined(message_id), "conversation": conversation_id})
    return get(connection, turn_id) if turn_id else None


def mark_joined(connection: Connection, turn_id: str) -> None:
    connection.execute(_UPDATE.where(_c.phase == "queued"), {"turn": turn_id, "phase": "joined"})


def remove(connection: Connection, turn_id: str) -> None:
    """Deletes a turn that never began.

    The starts of its application code stay, since they count the workers that the code has killed.
    """
    digest = connection.scalar(turns.delete().where(_c.id == turn_id).returning(_c.definition))
    if digest:
        definitions.remove_unused(connection, [digest])
    connection.execute(records.delete().where(records.c.turn_id == turn_id, records.c.kind != "code"))


def open_before(connection: Connection, turn: StoredTurn, limit: int) -> list[str]:
    """The ids of the open turns that are ahead of this one in its conversation's queue."""
    ahead = (_c.phase == "active") | ((_c.phase == "queued") & (_c.started_at < turn.started_at))
    query = select(_c.id).where(_c.conversation_id == turn.view.conversation_id, _c.id != turn.id, ahead)
    return list(connection.scalars(query.order_by(_c.started_at).limit(limit)))


def add(connection: Connection, turn: StoredTurn) -> None:
    row = {name: getattr(turn, name) for name in ("id", "fingerprint", "root_conversation_id", "parent_id")}
    row |= {"conversation_id": turn.view.conversation_id, "message_id": turn.view.message_id}
    row["phase"] = "ended" if turn.view.status.ended else "queued"
    row |= {"started_at": turn.started_at, "updated_at": database.now(connection)}
    if turn.namespace:
        row |= {"namespace_id": turn.namespace.id, "namespace": turn.namespace.description}
    row |= {"message": json.dumps(turn.message), "view": database.to_json(connection, turn.view)}
    rest, digest = definitions.set_apart(connection, turn.spec)
    connection.execute(_INSERT, row | {"brief": rest.model_dump_json(), "definition": digest})


def state_of(connection: Connection, turn_id: str) -> TurnState | None:
    row = connection.execute(_STANDING, {"id": turn_id}).first()
    return TurnState(*row) if row else None


def activate(connection: Connection, turn_id: str) -> None:
    connection.execute(_UPDATE, {"turn": turn_id, "phase": "active"})


def set_stamp(connection: Connection, turn_id: str, stamp: Stamp) -> None:
    connection.execute(_UPDATE, {"turn": turn_id, "run_id": stamp.run_id, "stamp": stamp.number})


def head(connection: Connection, conversation_id: str) -> str | None:
    """The id of the first turn in a conversation's queue."""
    first: str | None = connection.scalar(_HEAD, {"conversation": conversation_id})
    return first


def queue_of(connection: Connection, conversation_id: str) -> list[StoredTurn]:
    """The first two of a conversation's open turns, which is enough to tell whether it is busy."""
    return [_stored(row) for row in connection.execute(_FRONT_OF_QUEUE, {"conversation": conversation_id})]


def next_in_queue(connection: Connection, conversation_id: str) -> str | None:
    """The id of the turn that is second in a conversation's queue."""
    second: str | None = connection.scalar(_HEAD.offset(1), {"conversation": conversation_id})
    return second


def has_opened_turn(connection: Connection, conversation_id: str) -> bool:
    query = select(_c.id).where(_c.conversation_id == conversation_id, _c.phase != "queued")
    return connection.scalar(query.limit(1)) is not None


def set_view(connection: Connection, view: Turn, now: float | None) -> None:
    changes: dict[str, Any] = {}
    if view.status.ended:
        changes["phase"] = "ended"
    if now:
        changes["updated_at"] = now
    connection.execute(_UPDATE, {"turn": view.turn_id, "view": database.to_json(connection, view), **changes})


def set_spec(connection: Connection, turn_id: str, spec: TurnSpec, message: str | None = None) -> None:
    """Few turns have their spec changed, so the new one is simply stored whole."""
    digest = connection.scalar(select(_c.definition).where(_c.id == turn_id))
    changes = {"brief": spec.model_dump_json(), "definition": None}
    if message is not None:
        changes["message"] = json.dumps(message)
    connection.execute(_UPDATE, {"turn": turn_id, **changes})
    if digest:
        definitions.remove_unused(connection, [digest])


def known_messages(connection: Connection, conversation_id: str, message_ids: Collection[str]) -> set[str]:
    """Those of the message ids that the conversation has."""
    query = select(_c.message_id).where(_c.conversation_id == conversation_id, _c.message_id.in_(message_ids))
    return set(connection.scalars(query))


def latest_of(connection: Connection, conversation_id: str) -> StoredTurn | None:
    # The log is asked, because its index gives the newest turn at once however long the conversation is.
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


def ids_in(connection: Connection, conversation_id: str) -> list[str]:
    """The ids of a conversation's turns, in the order that they started."""
    query = select(_c.id).where(_c.conversation_id == conversation_id, _IS_ITS_OWN)
    return list(connection.scalars(query.order_by(_c.started_at, _c.id)))


def subagents_in(connection: Connection, root_conversation_id: str) -> list[tuple[str, str]]:
    """The id of each sub-agent's turn in a conversation, with its parent's. A parent comes before its children."""
    family = (_c.root_conversation_id == root_conversation_id, _c.parent_id.is_not(None))
    rows = connection.execute(select(_c.id, _c.parent_id).where(*family).order_by(_c.started_at))
    return [(row.id, row.parent_id) for row in rows]


def subagents_among(connection: Connection, turn_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(select(_c.id).where(_c.id.in_(turn_ids), _c.parent_id.is_not(None))))


def descendants(connection: Connection, turn: StoredTurn) -> list[tuple[str, Turn]]:
    """Each descendant of a turn with its parent's id, oldest first."""
    family = (_c.root_conversation_id == turn.root_conversation_id, _c.parent_id.is_not(None))
    found: list[tuple[str, Turn]] = []
    ids = {turn.view.turn_id}
    for parent_id, view in connection.execute(select(_c.parent_id, _c.view).where(*family).order_by(_c.started_at)):
        if parent_id in ids:
            child = Turn.model_validate_json(view)
            found.append((parent_id, child))
            ids.add(child.turn_id)
    return found


def lineage(connection: Connection, turn_id: str | None) -> list[StoredTurn]:
    """The turn, its parent, and so on to the top."""
    turn = get(connection, turn_id) if turn_id else None
    return [turn, *lineage(connection, turn.parent_id)] if turn else []


def tree(connection: Connection, turn: StoredTurn) -> list[str]:
    """The id of this turn's top turn, and then the ids of all the top turn's descendants."""
    family = (_c.root_conversation_id == turn.root_conversation_id, _c.parent_id.is_not(None))
    parents = {row.id: row.parent_id for row in connection.execute(select(_c.id, _c.parent_id).where(*family))}

    def top_of(turn_id: str) -> str:
        return top_of(parents[turn_id]) if turn_id in parents else turn_id

    top = top_of(turn.id)
    return [top, *(turn_id for turn_id in parents if top_of(turn_id) == top)]


def still_open(connection: Connection, turn_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(_STILL_OPEN, {"ids": list(turn_ids)}))


def statuses(connection: Connection, turn_ids: Collection[str]) -> dict[str, tuple[Status, float]]:
    """The status of each of these turns that is active, and when it last changed.

    A client asks this several times a second about all that it waits for, so no view is fetched or parsed.
    """
    status = literal_column(VIEW_FIELDS[connection.dialect.name]["status"], Text)
    query = select(_c.id, status, _c.updated_at).where(_c.id.in_(turn_ids), _c.phase == "active")
    return {turn_id: (Status(name), changed_at) for turn_id, name, changed_at in connection.execute(query).all()}


def open_in_family(connection: Connection, root_conversation_id: str) -> list[StoredTurn]:
    query = _ROWS.where(_c.root_conversation_id == root_conversation_id, _IS_OPEN)
    return [_stored(row) for row in connection.execute(query)]


def newest(connection: Connection, wanted: TurnFilter, limit: int) -> list[Turn]:
    """The newest turns that match. Labels have no index, so a filter on labels alone may read every turn."""
    dialect = connection.dialect.name
    status = literal_column(VIEW_FIELDS[dialect]["status"], Text)
    agent = literal_column(VIEW_FIELDS[dialect]["agent"], Text)
    query = select(_c.view).where(_IS_ITS_OWN).order_by(_c.started_at.desc()).execution_options(yield_per=200)
    if wanted.conversation:
        query = query.where(_c.conversation_id == wanted.conversation)
    if wanted.owner:
        query = query.where(_is_owned_by(wanted.owner))
    if wanted.statuses:
        query = query.where(status.in_([each.value for each in wanted.statuses]))
    if wanted.agent:
        as_in_json = json.dumps(wanted.agent, ensure_ascii=False)[1:-1]
        query = query.where(agent == (wanted.agent if dialect == "sqlite" else as_in_json))
    with connection.scalars(query) as views:
        return list(islice(filter(wanted.matches, map(Turn.model_validate_json, views)), limit))


def needing_a_person(
    connection: Connection, owner: str | None, limit: int, offset: int
) -> list[tuple[StoredTurn, float]]:
    """The top turns that need a person, each with the time since which it has. The longest wait comes first."""
    status = literal_column(VIEW_FIELDS[connection.dialect.name]["status"], Text)
    needs_person = status.in_([each.value for each in Status if each.needs_person])
    query = _ROWS.where(_IS_OPEN, needs_person, _c.parent_id.is_(None))
    if owner is not None:
        query = query.where(_is_owned_by(owner))
    rows = connection.execute(query.order_by(_c.updated_at, _c.id).limit(limit).offset(offset))
    return [(_stored(row), row.updated_at) for row in rows]


def _is_owned_by(owner: str) -> ColumnElement[bool]:
    return _c.conversation_id.in_(select(conversations.c.id).where(conversations.c.owner == owner))


def _stored(row: Row[Any]) -> StoredTurn:
    return StoredTurn(
        view=Turn.model_validate_json(row.view),
        message=json.loads(row.message),
        spec=definitions.put_back(recorded(TurnSpec, row.brief), row.definition_body),
        fingerprint=row.fingerprint,
        root_conversation_id=row.root_conversation_id,
        parent_id=row.parent_id,
        started_at=row.started_at,
        namespace=Namespace(row.namespace_id, row.namespace) if row.namespace_id else None,
    )
