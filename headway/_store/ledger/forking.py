"""Copies a conversation's ended turns into a new conversation.

Each copy keeps its message id, so that id stays spent in the fork. Sub-agents' turns are not copied, and nor are calls'
starts, so each copied turn gets a list of its writes instead. The fork ends with a turn of headway's own, which tells
the model of the writes that were left out, and which lets a fork with no other turn exist.

A rewind is a fork that takes its original's place, as an edit or a regenerate needs.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from headway._store import conversations, database, deferred, files, keys, records, turns
from headway._store.ledger import deferring, fence, lifecycle, reading, withdrawing
from headway._types.errors import Conflict
from headway._types.records import Answered, Body, Message, Summary, Write, WritesMade
from headway._types.requests import no_such_conversation, turn_id_of
from headway._types.settings import Settings, TurnSpec
from headway._types.stored import StoredCall, StoredTurn
from headway._types.text import digest, instant, preview
from headway._types.turn import Status, Turn
from headway.policies.context import forks

_NOT_COPIED = ("call", "writes", "deferred", "withheld", "received", "unsent", "verdict", "redelivery", "diagnosis")


def rewind(connection: Connection, source: str, owner: str | None, before: str, target: str) -> list[str]:
    """Replaces a conversation with a fork. If it has open turns, this changes nothing, and gives their ids.

    An open turn might still begin a write, of which the fork would know nothing.
    """
    in_order = reading.turns_in_order(connection, source, owner)
    first_left_out = in_order[reading.position_of(connection, source, in_order, before)]
    if conversations.latest_version(connection, source, owner) != source:
        raise Conflict(f"the conversation {preview(source)!r} has been rewound already; use its latest version")
    if still_open := turns.still_open(connection, in_order):
        return sorted(still_open)
    withdrawing.withdraw_all(connection, source)
    fork(connection, source, owner, before, target, guards=_message_ids_in(connection, first_left_out))
    conversations.replace(connection, source, target)
    return []


def write_before_rewind(connection: Connection, stored: StoredCall) -> Write | None:
    """The latest write of this call's tool that a rewind left out, if the call's turn answers that message again."""
    lists = records.of_conversation(connection, stored.turn.root_conversation_id, ("writes",), 0, None)
    writes = [write for write in forks.writes_in(each.body for each in lists) if write.tool == stored.call.name]
    if not writes:
        return None
    message_id = turns.lineage(connection, stored.turn.id)[-1].view.message_id
    return next((write for write in reversed(writes) if message_id in write.guards), None)


def fork(
    connection: Connection,
    source: str,
    owner: str | None,
    before: str | None,
    target: str,
    guards: tuple[str, ...] = (),
) -> None:
    in_order = reading.turns_in_order(connection, source, owner)
    if not conversations.is_listed(connection, source):  # It is a sub-agent's.
        raise no_such_conversation(source)
    end = len(in_order) if before is None else reading.position_of(connection, source, in_order, before)
    every_turn = [turn for turn in (turns.get(connection, turn_id) for turn_id in in_order) if turn]
    kept = [turn for turn in every_turn[:end] if turn.view.status.ended]
    database.lock(connection, target)
    if turns.latest_of(connection, target):
        raise Conflict(f"the conversation {preview(target)!r} exists already")
    last = (kept or every_turn)[-1]
    owner = conversations.owner_of(connection, source)
    conversations.enter(connection, target, owner, last.view.agent)

    copies = {turn.id: _copy_of(turn, target, owner) for turn in kept}
    _copy(connection, source, target, copies)
    writes = _writes_by_top_turn(connection, source, every_turn)
    for turn_id, copy in copies.items():
        _note_writes(connection, copy, writes.pop(turn_id, []))
    left_out = [write.but(guards=guards) for made in writes.values() for write in made]
    marker = _marker(last, target, owner, database.now(connection))
    turns.add(connection, marker)
    _note_writes(connection, marker, left_out)
    if notice := forks.notice(left_out, _pending_in(connection, source, copies)):
        fence.log_of(marker).insert(connection, {keys.FORK_NOTICE: Message(text=notice, source="headway")})
    lifecycle.set_view(connection, marker, marker.view)


def _message_ids_in(connection: Connection, turn_id: str) -> tuple[str, ...]:
    """The id of a turn's own message, and of those that joined the turn."""
    turn = turns.get(connection, turn_id)
    said = (record.body for record in records.of_turn(connection, turn_id, ("message", "answered")))
    joined = [body.message_id for body in said if isinstance(body, Message | Answered) and body.message_id]
    return tuple(dict.fromkeys([turn.view.message_id, *joined] if turn else joined))


def _copy_of(turn: StoredTurn, target: str, owner: str | None) -> StoredTurn:
    view = turn.view.but(turn_id=turn_id_of(target, turn.view.message_id, owner), conversation_id=target, owner=owner)
    return replace(turn, view=view, root_conversation_id=target, namespace=None)


def _copy(connection: Connection, source: str, target: str, copies: Mapping[str, StoredTurn]) -> None:
    for copy in copies.values():
        turns.add(connection, copy)
    new_turn_ids = {original: copy.id for original, copy in copies.items()}
    new_ids = records.copy(connection, source, target, new_turn_ids, but=_NOT_COPIED)
    copied = records.of_conversation(connection, target, ("summary", "message", "result"), 0, None)
    for record in copied:
        if isinstance(record.body, Summary):
            records.rewrite(connection, record.id, forks.renumbered(record.body, new_ids))
    files.share(connection, source, target, reading.digests_in(copied))


def _writes_by_top_turn(connection: Connection, source: str, top_turns: Sequence[StoredTurn]) -> dict[str, list[Write]]:
    """Each top turn's writes, with its sub-agents'. A write's outcome may have come in a later turn."""
    top_of = {turn.id: turn.id for turn in top_turns}
    for child_id, parent_id in turns.subagents_in(connection, source):
        top_of[child_id] = top_of.get(parent_id, parent_id)
    bodies: list[Body] = []
    made_in: dict[str, str] = {}
    for record in records.of_conversation(connection, source, forks.KINDS, 0, None, subagents=True):
        bodies.append(record.body)
        made_in |= {write.call_id: top_of[record.turn_id] for write in forks.writes_in([record.body])}
    writes: dict[str, list[Write]] = defaultdict(list)
    for write in forks.writes_in(bodies):
        writes[made_in[write.call_id]].append(write)
    return writes


def _note_writes(connection: Connection, turn: StoredTurn, writes: Sequence[Write]) -> None:
    if writes:
        fence.log_of(turn).insert(connection, {keys.WRITES: WritesMade(writes=tuple(writes))})


def _pending_in(connection: Connection, source: str, copies: Mapping[str, StoredTurn]) -> list[str]:
    """The previews of the copied turns' deferred calls, whose outcomes will go to the original conversation."""
    waiting = (call for call in deferred.open_in(connection, source) if call.top_turn_id in copies and call.deadline)
    made = (deferring.stored_call(connection, call) for call in waiting)
    return [stored.attempt.preview for stored in made if stored]


def _marker(last: StoredTurn, target: str, owner: str | None, now: float) -> StoredTurn:
    """The marker has the last turn's context, labels and budget, which a `compact` of the fork takes from it."""
    message_id = f"headway-fork-{digest(target)}"
    view = Turn(
        turn_id=turn_id_of(target, message_id, owner),
        conversation_id=target,
        message_id=message_id,
        agent=last.view.agent,
        owner=owner,
        labels=last.view.labels,
        status=Status.COMPLETED,
        started_at=instant(now),
        ended_at=instant(now),
    )
    spec = TurnSpec(agent=view.agent, settings=Settings(), context=last.spec.context, budget=last.spec.budget)
    return StoredTurn(view, "", spec, fingerprint="", root_conversation_id=target, parent_id=None, started_at=now)
