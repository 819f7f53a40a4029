"""Finds idle conversations, and deletes conversations."""

from collections.abc import Set
from enum import Enum

from sqlalchemy import Connection, exists, func, select

from headway._store import conversations, database, deferred, definitions, files, leftovers
from headway._store.ledger import withdrawing
from headway._store.schema import file_uses, observations, records, turns
from headway._types.stored import Namespace

_CLOSING_SECONDS = 600
_SENDING_SECONDS = 30  # A client stores a message's files first, and records the message within this time.

_c = turns.c
_uses = file_uses.c
_OPEN_PHASES = ("active", "queued")


class Deletion(Enum):
    """What came of deleting a conversation. Each value ends a sentence for people."""

    DELETED = "it is deleted"
    MISSING = "there is none"
    OPEN = "a turn is still open"
    ARRIVING = "a message with files is on its way to it"
    WAITING = "it still waits for a result or a wake-up"
    RECENT = "it has been used since"


def open_since_before(connection: Connection, moment: float) -> list[str]:
    """The turns that are open by the store's account, and have not changed since `moment`."""
    return list(connection.scalars(select(_c.id).where(_c.phase.in_(_OPEN_PHASES), _c.updated_at < moment)))


def idle_conversations(connection: Connection, since: float) -> list[str]:
    """The conversations whose turns all ended before `since`, and those that have only files from before then."""
    # Each candidate is checked by a subquery of its own. Given a join instead, PostgreSQL reads every turn.
    old = select(_c.root_conversation_id).where(_c.phase == "ended", _c.updated_at < since).distinct().subquery()
    is_in_use = _c.phase.in_(_OPEN_PHASES) | (_c.updated_at >= since)
    turn_in_use = select(_c.id).where(_c.root_conversation_id == old.c.root_conversation_id, is_in_use).limit(1)
    ended = select(old.c.root_conversation_id).where(turn_in_use.scalar_subquery().is_(None))

    old_files = select(_uses.conversation_id).where(_uses.at < since).distinct().subquery()
    any_turn = select(_c.id).where(_c.root_conversation_id == old_files.c.conversation_id).limit(1)
    unsent = select(old_files.c.conversation_id).where(any_turn.scalar_subquery().is_(None))
    return [*connection.scalars(ended), *connection.scalars(unsent)]


def just_ended(connection: Connection, conversation_id: str) -> set[str]:
    """The turns that ended so lately that their workflows may still need the store, to close."""
    lately = _c.updated_at > database.now(connection) - _CLOSING_SECONDS
    query = select(_c.id).where(_c.conversation_id == conversation_id, _c.phase.not_in(_OPEN_PHASES), lately)
    return set(connection.scalars(query))


def delete(
    connection: Connection,
    conversation_id: str,
    idle_since: float | None = None,
    closed: Set[str] | None = None,
    owner: str | None = None,
) -> Deletion:
    """Deletes a conversation with its sub-agents', its earlier versions and its files.

    With `idle_since`, it must still be that idle. With `closed`, each turn that has just ended must be among those.
    """
    database.lock(connection, conversation_id)
    conversations.check_owner(connection, conversation_id, owner)
    family = _c.root_conversation_id == conversation_id
    if _has_open_turn(connection, conversation_id):
        return Deletion.OPEN
    last_change = connection.scalar(select(func.max(_c.updated_at)).where(family)) or 0
    last_file = connection.scalar(select(func.max(_uses.at)).where(_uses.conversation_id == conversation_id)) or 0
    if not (last_change or last_file):
        return Deletion.MISSING
    if idle_since is not None and max(last_change, last_file) >= idle_since:
        return Deletion.RECENT
    if idle_since is not None and withdrawing.is_outstanding_in(connection, conversation_id):
        return Deletion.WAITING
    if closed is not None and not just_ended(connection, conversation_id) <= closed:
        return Deletion.OPEN
    if last_file > max(last_change, database.now(connection) - _SENDING_SECONDS):
        return Deletion.ARRIVING
    earlier = conversations.earlier_versions(connection, conversation_id)
    for version in earlier:
        database.lock(connection, version)
    if any(_has_open_turn(connection, version) for version in earlier):
        return Deletion.OPEN
    for version in earlier:
        conversations.replace(connection, version, None)
        _remove(connection, version)
    _remove(connection, conversation_id)
    return Deletion.DELETED


def erase(connection: Connection, conversation_id: str, owner: str) -> bool:
    """Deletes a conversation of this owner's, even if its turns are open. Returns whether there was one."""
    database.lock(connection, conversation_id)
    is_theirs = conversations.owner_of(connection, conversation_id) == owner
    if is_theirs:
        conversations.replace(connection, conversation_id, None)
        _remove(connection, conversation_id)
    return is_theirs


def _has_open_turn(connection: Connection, conversation_id: str) -> bool:
    is_open = (_c.conversation_id == conversation_id) & _c.phase.in_(_OPEN_PHASES)
    return bool(connection.scalar(select(exists().where(is_open))))


def _remove(connection: Connection, conversation_id: str) -> None:
    family = _c.root_conversation_id == conversation_id
    if owner := conversations.owner_of(connection, conversation_id):  # `forget` must still find its workflows.
        leftovers.remove_expired(connection)
        for turn in connection.execute(select(_c.id, _c.namespace_id, _c.namespace).where(family)).all():
            namespace = Namespace(turn.namespace_id, turn.namespace) if turn.namespace_id else None
            leftovers.add(connection, owner, turn.id, namespace)
    withdrawing.withdraw_all(connection, conversation_id)  # This removes their wake-ups.
    for table in (records, observations):
        connection.execute(table.delete().where(table.c.conversation_id.in_(select(_c.conversation_id).where(family))))
    deferred.remove_all(connection, conversation_id)
    digests = connection.scalars(turns.delete().where(family).returning(_c.definition)).all()
    definitions.remove_unused(connection, digests)
    if connection.scalar(select(exists().where(_uses.conversation_id == conversation_id))):
        files.delete(connection, conversation_id)
    conversations.remove_if_empty(connection, conversation_id)
