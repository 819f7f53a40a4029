"""What reaches a deferred call from outside: its result or, in a test, the passing of time."""

from collections.abc import Mapping

from sqlalchemy import Connection

from headway._store import database, deferred, files, keys, records, turns
from headway._store.ledger import calls, deferring
from headway._types.deferred import DeferredCall, Given, call_id_in, deferred_id
from headway._types.observation import CallPosition
from headway._types.records import Reply
from headway._types.stored import StoredTurn


def complete(connection: Connection, id: str, given: Given, contents: Mapping[str, bytes]) -> bool:
    """Keeps a call's result until a turn takes it. Returns False if the call has one, or no longer wants one."""
    turn = _turn_that_started(connection, id)
    if turn is None:
        return False
    database.lock(connection, turn.root_conversation_id)
    call = deferred.get(connection, id) or _not_yet_deferred(connection, id)
    if call is None or call.state == "closed" or call.has_result or call.terms.is_timer:
        return False
    if contents:
        files.add(connection, call.conversation_id, contents)
    deferring.put_and_wake(connection, call.but(has_result=True))
    deferred.put_result(connection, id, given)
    return True


def clients_call(connection: Connection, turn: StoredTurn, call_id: str) -> str | None:
    """The deferred id of this call in the turn's conversation, if its tool lets the user's own page complete it."""
    for turn_id in records.turns_with(connection, keys.deferral(call_id)):
        maker = turns.get(connection, turn_id)
        call = deferred.get(connection, deferred_id(maker, call_id)) if maker else None
        if call and call.terms.client and call.conversation_id == turn.root_conversation_id:
            return call.id
    return None


def is_idle(connection: Connection, conversation_id: str) -> bool:
    """Whether the conversation has attached calls, and none of them has its outcome. This is for tests."""
    attached = [call for call in deferred.open_in(connection, conversation_id) if call.state == "attached"]
    return bool(attached) and not any(call.has_outcome_at(database.now(connection)) for call in attached)


def fast_forward(connection: Connection, seconds: float) -> None:
    """Brings every open call's deadline forward. This is for tests."""
    for listed in deferred.all_open(connection):
        database.lock(connection, listed.conversation_id)
        call = deferred.get(connection, listed.id)
        if call and call.state != "closed" and call.deadline is not None:
            deferring.put_and_wake(connection, call.but(deadline=call.deadline - seconds))


def _turn_that_started(connection: Connection, id: str) -> StoredTurn | None:
    call_id = call_id_in(id)
    candidates = (
        turns.get(connection, turn_id) for turn_id in records.turns_with(connection, keys.started(call_id, 1))
    )
    return next((turn for turn in candidates if turn and deferred_id(turn, call_id) == id), None)


def _not_yet_deferred(connection: Connection, id: str) -> DeferredCall | None:
    """Makes the deferred call for a result that comes while the tool still runs, or after its answer was lost."""
    turn = _turn_that_started(connection, id)  # Read again, now that the lock is held.
    slot = _slot_of(connection, turn, call_id_in(id)) if turn else None
    if turn is None or slot is None or turns.lineage(connection, turn.id)[-1].view.status.ended:
        return None
    stored = calls.read_call(connection, turn, slot)
    call = deferring.new_call(connection, stored)
    if call is None or stored.withheld:
        return None
    if stored.result is None:
        return call
    is_in_doubt = stored.contract.effect == "write" and stored.result.ran.unknown
    return call.but(state="detached") if is_in_doubt else None


def _slot_of(connection: Connection, turn: StoredTurn, call_id: str) -> CallPosition | None:
    replies = (record.body for record in records.of_turn(connection, turn.id, ("reply",)))
    for reply in replies:
        assert isinstance(reply, Reply)
        for position, call in enumerate(reply.calls):
            if call.id == call_id:
                return CallPosition(step=reply.step, position=position)
    return None
