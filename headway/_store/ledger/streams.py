"""What becomes of streamed text that does not end up as a reply.

Readers have seen such text, so they must be told. If the turn goes on without it, it is retracted. If the turn ends
first, it is kept as a reply that was cut short.
"""

from sqlalchemy import Connection

from headway._store import keys
from headway._store.ledger import fence
from headway._types.records import Message, Reply, Retracted, Sent
from headway._types.stored import StoredTurn
from headway.policies import wording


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
