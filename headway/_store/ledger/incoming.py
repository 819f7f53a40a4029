"""Messages that join a turn under way. Each is taken once: by one turn, or as a turn of its own."""

from sqlalchemy import Connection

from headway._store import keys, turns
from headway._store.ledger import calls, fence, lifecycle
from headway._types.operations import Incoming
from headway._types.records import Answered, Message, Result
from headway._types.stored import StoredCall, StoredTurn


def take_message(connection: Connection, turn: StoredTurn, incoming: Incoming, message: Message) -> bool:
    """Adds a steering message to the turn's transcript. Returns whether this turn now has the message."""
    fence.fenced(connection, turn)
    log = fence.log_of(turn)
    key = keys.joined(incoming.message_id)
    if log.has(connection, key):
        return True
    if incoming.superseded:
        _, writes_in_flight = calls.writes_of(connection, turn)
        if not writes_in_flight:
            # Answer the open calls first, since nothing may stand between a call and its result.
            lifecycle.cut_short(connection, turn, turn.view)
    if not incoming.passed_down and not _claim(connection, turn, incoming):
        return False
    return log.append(connection, {key: message})


def take_answer(
    connection: Connection, stored: StoredCall, incoming: Incoming, said: Answered, result: Result, whole: str | None
) -> bool:
    """Stores the user's answer as the result of the call that asked. Returns False if the message is taken.

    The message is recorded in the top turn, because that turn's conversation is the user's.
    """
    fence.fenced(connection, stored.turn)
    top = turns.lineage(connection, stored.turn.id)[-1]
    key = keys.joined(incoming.message_id)
    if not fence.log_of(stored.turn).has(connection, keys.result(stored.call.id)):
        if not _claim(connection, top, incoming):
            return False
        fence.log_of(top).insert(connection, {key: said})
        calls.answer_call(connection, stored, result, whole)
    return True


def _claim(connection: Connection, host: StoredTurn, incoming: Incoming) -> bool:
    """Returns whether `host` may take the message. A message that came as a turn is taken out of the queue."""
    conversation_id = host.view.conversation_id
    if turns.taker_of(connection, conversation_id, incoming.message_id):
        return False
    if incoming.turn_id is None:
        return not turns.known_messages(connection, conversation_id, [incoming.message_id])
    state = turns.state_of(connection, incoming.turn_id)
    if state is None or state.phase != "queued":
        return False
    turns.mark_joined(connection, incoming.turn_id)
    return True
