"""Messages that join a turn under way. Each is taken once: by one turn, or as a turn of its own."""

from sqlalchemy import Connection

from headway._store import deferred, keys, turns
from headway._store.ledger import calls, deferring, fence, lifecycle
from headway._types.deferred import DeferredCall
from headway._types.operations import Arrived, Incoming
from headway._types.records import Answered, Body, FullResult, Message, Result
from headway._types.stored import StoredCall, StoredTurn
from headway.policies.context import delivery
from headway.policies.context.delivery import Told
from headway.policies.turn import deferral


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


def taken_result(connection: Connection, turn: StoredTurn, arrived: Arrived) -> Result | None:
    """The outcome as this turn has taken it, if it has."""
    key = keys.result(delivery.call_id_of(arrived.message_id))
    found = fence.log_of(turn).get(connection, key).get(key)
    return found if isinstance(found, Result) else None


def take_result(
    connection: Connection, turn: StoredTurn, arrived: Arrived, seen: DeferredCall, told: Told, whole: str | None
) -> None:
    """Adds a detached call's outcome to the turn's transcript.

    Nothing is added if the call has changed since it was `seen`, or if another turn has the outcome.
    """
    fence.fenced(connection, turn)
    call = deferred.get(connection, seen.id)
    if not (call and deferral.may_deliver(call, arrived.message_id)) or call.has_result != seen.has_result:
        return
    is_its_own = arrived.turn_id == turn.id
    sent_as = arrived.turn_id if turns.state_of(connection, arrived.turn_id) else None  # That turn may not have opened.
    if not (is_its_own or _claim(connection, turn, Incoming(message_id=arrived.message_id, turn_id=sent_as))):
        return
    bodies: dict[str, Body] = {
        keys.MESSAGE if is_its_own else keys.joined(arrived.message_id): told.notice,
        keys.delivered(arrived.message_id): told.reply,
        keys.result(told.result.call_id): told.result,
    }
    if whole is not None:
        bodies[keys.whole_result(told.result.call_id)] = FullResult(text=whole)
    fence.log_of(turn).insert(connection, bodies)
    deferring.mark_taken(connection, call, told.result)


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
