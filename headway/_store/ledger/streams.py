"""Streamed text: how it is stored, and what becomes of it.

Text is stored in fragments as it arrives, and these are merged once the request is over. Readers have seen text that
does not end up as a reply, so they must be told. If the turn goes on without it, it is retracted. If the turn ends
first, it is kept as a reply that was cut short.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from headway._store import database, keys, records, turns
from headway._store.ledger import fence
from headway._types.records import Fragment, Message, Reply, Retracted, Sent
from headway._types.stored import StoredTurn
from headway.policies import wording
from headway.policies.context import fragments, shown


@dataclass(frozen=True)
class Streamed:
    """The next fragments of one request, by number."""

    turn: StoredTurn
    request_id: str
    fragments: dict[int, Fragment]


def add_text(connection: Connection, batch: Sequence[Streamed]) -> list[bool]:
    """Stores each fragment, unless it is there already, or its request or its turn is over.

    Gives, for each stream, whether it has been dealt with. One whose conversation is locked has not, since no stream
    may hold up the others.
    """
    locked = database.lock_those_free(connection, {streamed.turn.root_conversation_id for streamed in batch})
    free = [streamed for streamed in batch if streamed.turn.root_conversation_id in locked]
    open_turns = turns.still_open(connection, [streamed.turn.id for streamed in free])
    taken = records.with_keys(connection, [key for each in free for key in (*_keyed(each), *_closing_keys(each))])
    new = []
    for streamed in free:
        turn_id = streamed.turn.id
        if turn_id in open_turns and not any((turn_id, key) in taken for key in _closing_keys(streamed)):
            bodies = {key: body for key, body in _keyed(streamed).items() if (turn_id, key) not in taken}
            new.append((fence.log_of(streamed.turn), bodies))
    records.insert_all(connection, new)
    return [streamed.turn.root_conversation_id in locked for streamed in batch]


def _keyed(streamed: Streamed) -> dict[str, Fragment]:
    return {keys.fragment(streamed.request_id, number): body for number, body in streamed.fragments.items()}


def _closing_keys(streamed: Streamed) -> tuple[str, str]:
    """Once the turn has a record with one of these keys, no more of the request's fragments are shown."""
    return keys.response(streamed.request_id), keys.retracted(streamed.request_id)


def merge_text(connection: Connection, turn: StoredTurn, request_id: str) -> None:
    """Merges the fragments of a request that is over. Every reader gets the same events afterwards as before."""
    database.lock(connection, turn.root_conversation_id)
    log = fence.log_of(turn)
    own = log.fragment_records(connection, request_id)
    if not (own and log.has(connection, keys.response(request_id))):  # The conversation may have been deleted since.
        return
    around = records.ids_in_family(connection, turn.root_conversation_id, shown.KINDS, own[0].id, own[-1].id)
    for run in fragments.runs(own, around):
        records.remove(connection, [record.id for record in run[:-1]])
        records.rewrite(connection, run[-1].id, fragments.merged(run))


def retract_unsettled(connection: Connection, turn: StoredTurn) -> None:
    log = fence.log_of(turn)
    if request := log.unsettled_request(connection):
        log.append(connection, {keys.retracted(request): Retracted(request=request)})


def keep_what_was_read(connection: Connection, turn: StoredTurn) -> None:
    log = fence.log_of(turn)
    request = log.unsettled_request(connection)
    if request is None:
        return
    sent = log.get(connection, keys.sent(request)).get(keys.sent(request))
    text = "".join(piece.text for piece in log.fragments_of(connection, request) if piece.kind == "text")
    if not (isinstance(sent, Sent) and text.strip()):
        retract_unsettled(connection, turn)
        return
    reply = Reply(step=sent.step, model=sent.model, text=text, request=request, cut_short=True)
    note = Message(text=wording.CUT_SHORT, source="headway")
    log.append(connection, {keys.CUT_SHORT: reply, keys.note("cut-short"): note})
