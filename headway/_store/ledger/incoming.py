"""Messages that join a turn under way. Each is taken once: by one turn, or as a turn of its own."""

from sqlalchemy import Connection

from headway._store import keys, turns
from headway._store.ledger import calls, fence, lifecycle
from headway._types.operations import Incoming
from headway._types.records import Answered, Message, Result
from headway._types.stored import StoredCall, StoredTurn


def take_message(connection: Connection, turn: StoredTurn, incoming: Incoming, message: Message) -> bool:
    """Returns whether this turn has it."""
    fence.fenced(connection, turn)
    log, key = fence.log_of(turn), keys.joined(incoming.message_id)
    if log.has(connection, key):
        return True
    if incoming.superseded and not calls.writes_of(connection, turn)[1]:
        lifecycle.cut_short(connection, turn, turn.view)  # Nothing may stand between a call and its result.
    return (incoming.passed_down or _claim(connection, turn, incoming)) and log.append(connection, {key: message})


def take_answer(
    connection: Connection, stored: StoredCall, incoming: Incoming, said: Answered, result: Result, whole: str | None
) -> bool:
    """False if the message is no longer free. The user's conversation is that of the turn at the top."""
    fence.fenced(connection, stored.turn)
    top, key = turns.lineage(connection, stored.turn.id)[-1], keys.joined(incoming.message_id)
    if not fence.log_of(stored.turn).has(connection, keys.result(stored.call.id)):
        if not _claim(connection, top, incoming):
            return False
        fence.log_of(top).insert(connection, {key: said})
        calls.answer_call(connection, stored, result, whole)
    return True


def _claim(connection: Connection, host: StoredTurn, incoming: Incoming) -> bool:
    conversation_id = host.view.conversation_id
    if turns.taker_of(connection, conversation_id, incoming.message_id):
        return False
    if incoming.turn_id is None:
        return not turns.known_messages(connection, conversation_id, [incoming.message_id])
    if (standing := turns.state_of(connection, incoming.turn_id)) is None or standing.phase != "queued":
        return False
    turns.mark_joined(connection, incoming.turn_id)
    return True
