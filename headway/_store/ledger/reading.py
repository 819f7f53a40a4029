"""Reads a conversation for its owner: its events, its history and its recording.

Where there is no lock, the owner is checked after the reading. So a conversation that is deleted and begun again by
someone else meanwhile is never shown.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from headway._store import conversations, database, deferred, files, records, turns
from headway._store.ledger import approvals, fence
from headway._types.conversations import History, HistoryTurn
from headway._types.errors import NotFound
from headway._types.recordings import RecordedConversation, RecordedTurn
from headway._types.records import TRANSCRIPT_KINDS, Record
from headway._types.requests import no_such_conversation
from headway._types.stored import StoredTurn
from headway._types.text import instant, preview
from headway._types.turn import InboxTurn, Status, Turn
from headway.policies.context import chat, drawing, fragments, shown

_INBOX_CHARS = 500
_MAX_NEWS = 2000


class Cursor(NamedTuple):
    """Where a reader of one turn or one conversation has got to."""

    scope: records.Scope
    name: str
    after: int
    owner: str | None = None


def turn_events(connection: Connection, turn_id: str, after: int, limit: int, subagents: bool) -> list[Record]:
    read = records.of_tree if subagents else records.of_turn
    return fragments.split(read(connection, turn_id, shown.KINDS, after, limit), after)


def events(
    connection: Connection, conversation_id: str, owner: str | None, after: int, limit: int, subagents: bool
) -> list[tuple[Record, bool]]:
    """Gives each record with whether it is a sub-agent's."""
    found = records.of_conversation(connection, conversation_id, shown.KINDS, after, limit, subagents)
    below = turns.subagents_among(connection, {record.turn_id for record in found}) if subagents else set()
    conversations.check_owner(connection, conversation_id, owner)
    return [(record, record.turn_id in below) for record in fragments.split(found, after)]


def news(connection: Connection, cursors: Collection[Cursor]) -> dict[Cursor, list[Record]]:
    """Reads on for many readers at once.

    A cursor is left out if there is too much to read, or if its owner is not the conversation's. Its reader then reads
    alone, and gets a page or an error.
    """
    found: dict[Cursor, list[Record]] = {}
    for scope in {cursor.scope for cursor in cursors}:
        in_scope = sorted((cursor for cursor in cursors if cursor.scope == scope), key=lambda cursor: -cursor.after)
        earliest = {cursor.name: cursor.after for cursor in in_scope}
        by_name = records.since_each(connection, scope, earliest, shown.KINDS, _MAX_NEWS)
        if by_name is not None:
            found |= {cursor: fragments.split(by_name[cursor.name], cursor.after) for cursor in in_scope}
    owners = conversations.owners_of(connection, [cursor.name for cursor in found if cursor.owner is not None])
    return {cursor: new for cursor, new in found.items() if cursor.owner in (None, owners.get(cursor.name))}


def said_in(connection: Connection, conversation_id: str, owner: str | None, limit: int, offset: int) -> list[Record]:
    found = records.said_in(connection, conversation_id, limit, offset)
    conversations.check_owner(connection, conversation_id, owner)
    return found


def snapshot(
    connection: Connection, conversation_id: str, owner: str | None, limit: int, before: str | None
) -> History:
    """The last `limit` turns, or those before the turn `before`. The lock keeps them in step with `last_event`."""
    in_order = turns_in_order(connection, conversation_id, owner)
    if before is not None:
        in_order = in_order[: position_of(connection, conversation_id, in_order, before)]
    page = filter(None, (turns.get(connection, turn_id) for turn_id in in_order[-limit:]))
    drawn = (_drawn(connection, turn) for turn in page)
    return History(
        conversation_id=conversation_id,
        owner=conversations.owner_of(connection, conversation_id),
        # A compaction, and the turn that marks a fork, have nothing to show.
        turns=tuple(turn for turn in drawn if turn.items or turn.status is not Status.COMPLETED),
        has_earlier=len(in_order) > limit,
        outstanding=tuple(deferred.outstanding_in(connection, [conversation_id])[conversation_id]),
        last_event=records.newest_id(connection),
    )


def inbox(connection: Connection, owner: str | None, limit: int, offset: int) -> list[InboxTurn]:
    return [
        InboxTurn(**dict(_whole_view(connection, turn)), message=preview(turn.message, _INBOX_CHARS), since=instant(at))
        for turn, at in turns.needing_a_person(connection, owner, limit, offset)
    ]


def recording(connection: Connection, conversation_id: str) -> RecordedConversation:
    every_turn = (turns.get(connection, each) for each in turns_in_order(connection, conversation_id, None))
    transcript = records.of_conversation(connection, conversation_id, TRANSCRIPT_KINDS, 0, None)
    return RecordedConversation(
        id=conversation_id,
        turns=tuple(RecordedTurn.of(turn) for turn in every_turn if turn),
        records=tuple(transcript),
        files=files.read(connection, conversation_id, digests_in(transcript)),
    )


def turns_in_order(connection: Connection, conversation_id: str, owner: str | None) -> list[str]:
    """Takes the conversation's lock, checks its owner, and gives its turns' ids in the order that they ran or will.

    That is nearly always the order in which they started. A turn that has said nothing keeps that place.
    """
    database.lock(connection, conversation_id)
    conversations.check_owner(connection, conversation_id, owner)
    by_start = turns.ids_in(connection, conversation_id)
    if not by_start:
        raise no_such_conversation(conversation_id)
    first_spoken = records.first_spoken(connection, conversation_id)
    as_they_spoke = iter(sorted(first_spoken.keys() & by_start, key=first_spoken.__getitem__))
    return [next(as_they_spoke) if turn_id in first_spoken else turn_id for turn_id in by_start]


def position_of(connection: Connection, conversation_id: str, in_order: Sequence[str], turn_id: str) -> int:
    """A message that has joined another turn has that turn's position."""
    turn = turns.get(connection, turn_id)
    if turn and turn.view.conversation_id == conversation_id:
        answering = turns.taker_of(connection, conversation_id, turn.view.message_id) or turn
        if answering.id in in_order:
            return in_order.index(answering.id)
    raise NotFound(f"the conversation {preview(conversation_id)!r} has no turn {preview(turn_id)!r}")


def digests_in(found: Iterable[Record]) -> set[str]:
    return {file.digest for record in found for file in chat.files_in(record)}


def _whole_view(connection: Connection, turn: StoredTurn) -> Turn:
    view = turn.view.but(output_source="")
    if any(call.partial for call in view.pending):
        view = view.but(pending=approvals.whole_arguments(connection, turn.id, view.pending))
    return view


def _drawn(connection: Connection, turn: StoredTurn) -> HistoryTurn:
    view = _whole_view(connection, turn)
    log = fence.log_of(turn)
    request = None if view.status.ended else log.unsettled_request(connection)
    streaming = log.fragments_of(connection, request) if request else []
    items = drawing.items_of(view, records.of_turn(connection, turn.id, drawing.KINDS), streaming)
    return HistoryTurn(**dict(view), items=items, queued_message=None if items else shown.message_of(turn))
