"""Conversations' owners, and their listing."""

from pydantic_core import from_json
from sqlalchemy import Connection, bindparam, exists, func, select

from headway._store import database, deferred, keys
from headway._store.schema import conversations, file_uses, records, turns
from headway._types.conversations import Conversation
from headway._types.requests import no_such_conversation
from headway._types.text import instant, preview
from headway._types.turn import Turn

_TITLE_CHARS = 80
_OPENING_CHARS = 1000  # Enough of a message's JSON for a title, even if every character is escaped.

_c = conversations.c
_OWNER = select(_c.owner).where(_c.id == bindparam("conversation"))
_OWNERS = select(_c.id, _c.owner).where(_c.id.in_(bindparam("ids", expanding=True)))
_ANY_TURN = select(turns.c.id).where(turns.c.conversation_id == bindparam("conversation")).limit(1)
# One statement, since with no lock held, two might fall on either side of the conversation's first turn.
_STANDING = select(
    _OWNER.with_only_columns(_c.id).scalar_subquery().label("id"),
    _OWNER.scalar_subquery().label("owner"),
    _ANY_TURN.scalar_subquery().label("any_turn"),
)
_UPDATE = conversations.update().where(_c.id == bindparam("conversation"))
_FIRST_MESSAGE = (
    select(func.substr(records.c.body, 1, _OPENING_CHARS))
    .where(records.c.conversation_id == _c.id, records.c.kind == "message", records.c.key != keys.FORK_NOTICE)
    .order_by(records.c.conversation_id, records.c.kind, records.c.id)
    .limit(1)
    .scalar_subquery()
)
# As a subquery of its own, this is an index lookup for each row of the page. As a join, PostgreSQL may read every turn.
_HAS_A_TURN = select(turns.c.id).where(turns.c.conversation_id == _c.id).limit(1).scalar_subquery().is_not(None)


def owner_of(connection: Connection, conversation_id: str) -> str | None:
    owner: str | None = connection.scalar(_OWNER, {"conversation": conversation_id})
    return owner


def owners_of(connection: Connection, conversation_ids: list[str]) -> dict[str, str | None]:
    rows = connection.execute(_OWNERS, {"ids": conversation_ids}) if conversation_ids else ()
    return {row.id: row.owner for row in rows}


def is_listed(connection: Connection, conversation_id: str) -> bool:
    return connection.execute(_OWNER, {"conversation": conversation_id}).first() is not None


def check_owner(connection: Connection, conversation_id: str, owner: str | None) -> None:
    """Raises NotFound if the conversation exists and is not this owner's. With no owner, the caller is trusted."""
    if owner is None:
        return
    found = connection.execute(_STANDING, {"conversation": conversation_id}).one()
    does_exist = found.id or found.any_turn  # A conversation that has turns and no row is a sub-agent's.
    if does_exist and found.owner != owner:
        raise no_such_conversation(conversation_id)


def enter(connection: Connection, conversation_id: str, owner: str | None, agent: str | None) -> None:
    """Notes that something is added to a conversation. The first to do so sets its owner. Hold its lock."""
    check_owner(connection, conversation_id, owner)
    if not touch(connection, conversation_id, agent):
        row = {"id": conversation_id, "owner": owner, "agent": agent or "", "updated_at": database.now(connection)}
        connection.execute(conversations.insert(), row)


def touch(connection: Connection, conversation_id: str, agent: str | None = None) -> bool:
    """Moves a conversation to the top of its list, and returns whether it is listed."""
    changes = {"updated_at": database.now(connection), **({"agent": agent} if agent else {})}
    return bool(connection.execute(_UPDATE, {"conversation": conversation_id, **changes}).rowcount)


def latest_version(connection: Connection, conversation_id: str, owner: str | None) -> str:
    replacement: str | None = connection.scalar(select(_c.replaced_by).where(_c.id == conversation_id))
    check_owner(connection, conversation_id, owner)
    return replacement or conversation_id


def earlier_versions(connection: Connection, conversation_id: str) -> list[str]:
    return list(connection.scalars(select(_c.id).where(_c.replaced_by == conversation_id).order_by(_c.id)))


def replace(connection: Connection, conversation_id: str, replacement: str | None) -> None:
    """Points a conversation, and all its earlier versions, at their latest version."""
    versions = (_c.id == conversation_id) | (_c.replaced_by == conversation_id)
    connection.execute(conversations.update().where(versions).values(replaced_by=replacement))


def remove_if_empty(connection: Connection, conversation_id: str) -> None:
    """The row of a conversation that was rewound stays, since its id still leads to its latest version."""
    has_turns = exists().where(turns.c.conversation_id == conversation_id)
    has_files = exists().where(file_uses.c.conversation_id == conversation_id)
    is_unused = ~has_turns & ~has_files & _c.replaced_by.is_(None)
    connection.execute(conversations.delete().where(_c.id == conversation_id, is_unused))


def ids_of(connection: Connection, owner: str, limit: int) -> list[str]:
    return list(connection.scalars(select(_c.id).where(_c.owner == owner).limit(limit)))


def page(connection: Connection, owner: str | None, limit: int, offset: int) -> list[Conversation]:
    """An owner's conversations, or with None everyone's, the most recently used first."""
    wanted = select(conversations, _FIRST_MESSAGE.label("opening")).where(_HAS_A_TURN, _c.replaced_by.is_(None))
    if owner is not None:
        wanted = wanted.where(_c.owner == owner)
    rows = connection.execute(wanted.order_by(_c.updated_at.desc(), _c.id.desc()).limit(limit).offset(offset)).all()
    open_turns = _first_open_turns(connection, [row.id for row in rows])
    outstanding = deferred.outstanding_in(connection, [row.id for row in rows])
    return [
        Conversation(
            id=row.id,
            owner=row.owner,
            agent=row.agent,
            title=_title(row.opening),
            updated_at=instant(row.updated_at),
            open_turn=open_turns.get(row.id),
            outstanding=tuple(outstanding[row.id]),
        )
        for row in rows
    ]


def _first_open_turns(connection: Connection, conversation_ids: list[str]) -> dict[str, Turn]:
    is_open = turns.c.conversation_id.in_(conversation_ids) & turns.c.phase.in_(("active", "queued"))
    last_to_first = (turns.c.phase.desc(), turns.c.started_at.desc())
    views = connection.scalars(select(turns.c.view).where(is_open).order_by(*last_to_first))
    return {view.conversation_id: view for view in map(Turn.model_validate_json, views)}


def _title(opening: str | None) -> str:
    """`opening` is the start of the first message's JSON, which may be cut anywhere."""
    message = from_json(opening, allow_partial="trailing-strings") if opening else {}
    file_name = next((file.get("name", "") for file in message.get("files", ())), "")
    return preview(message.get("text") or file_name, _TITLE_CHARS)
