"""Deferred calls: those whose tool has returned, and whose *outcome* comes later.

The outcome is a result from outside or, if the call's deadline comes first, the end of its time. A sleep is a deferred
call that only has a deadline. A deferred call is in one of three states.

    State      Meaning                                             How its outcome reaches the model
    attached   Its turn waits for it, and it has no result yet.    That turn is woken, and stores it as the result.
    detached   The model was told that it is still pending, or     The outbox starts a turn for it. Like any message,
               that its outcome is unknown.                        that joins the open turn or runs by itself.
    closed     Its outcome was taken, or it was withdrawn.         It does not, and `complete` returns False.

Every change is made under the conversation's lock. A turn reads the outcome, passes it through the hooks, and then
stores it in the transaction that closes the call. If a result has come between the reading and the storing, that
transaction changes nothing, and the turn reads again. So once `complete` has returned True, the result wins over the
deadline. It wins over a cancel too: the result is still added to the transcript, but no model is asked about it.

A *job* is a turn that a user's message started, together with the turns that its deferred calls start. They share one
set of limits, so each turn that ends leaves what the job has used with the job's open calls.

This module has the part of the turn that made the call. `completing.py` has what comes from outside, `withdrawing.py`
what an ending or a cancel does, and `incoming.py` how a detached call's outcome joins a transcript.
"""

from sqlalchemy import Connection

from headway._store import database, deferred, keys, turns, wakeups
from headway._store.ledger import calls, fence
from headway._types import temporal_names as names
from headway._types.deferred import DeferredCall, Standing, Terms, deferred_id
from headway._types.operations import Arrived, CallResult
from headway._types.records import Deferral, Result
from headway._types.requests import turn_id_of
from headway._types.stored import StoredCall, StoredTurn, WakeUp
from headway._types.text import instant
from headway.policies.turn import deferral, joining

_MAX_DUE = 50  # Any more are delivered by their own turns.


def defer_call(connection: Connection, stored: StoredCall, terms: Terms) -> CallResult | None:
    """Begins the wait. Gives None if the turn cannot wait."""
    fence.fenced(connection, stored.turn)
    if earlier := calls.result_so_far(connection, stored):
        return earlier.ran
    call = _of(connection, stored) or new_call(connection, stored)
    if call is None:
        return None
    now = database.now(connection)
    if call.deadline is None:
        deadline = now + terms.seconds
        call = call.but(terms=terms, deadline=deadline)
        deferred.put(connection, call)
        shown = Deferral(
            call_id=stored.call.id,
            tool=stored.call.name,
            reason=terms.reason,
            until=instant(deadline),
            client=terms.client,
        )
        fence.log_of(stored.turn).append(connection, {keys.deferral(stored.call.id): shown})
    return CallResult(outstanding=call.outstanding(now))


def give_up_call(connection: Connection, stored: StoredCall, lost: Result, whole: str | None) -> CallResult:
    """Answers a call whose tool never returned with `lost`, unless its result has come from outside meanwhile."""
    fence.fenced(connection, stored.turn)
    call = _of(connection, stored)
    waiting = defer_call(connection, stored, call.terms) if call else None
    return waiting or calls.answer_call(connection, stored, lost, whole)


def read(connection: Connection, id: str) -> Standing | None:
    call = deferred.get(connection, id)
    if call is None:
        return None
    given = deferred.result_of(connection, id) if call.has_result else None
    return Standing(call, given, call.outstanding(database.now(connection)))


def detach(connection: Connection, stored: StoredCall, pending: Result, whole: str | None) -> CallResult:
    """Answers the call with the news that it is still pending. Its outcome is delivered when it comes."""
    fence.fenced(connection, stored.turn)
    call = _of(connection, stored)
    if call and call.state == "attached":
        put_and_wake(connection, call.but(state="detached"))
    return calls.answer_call(connection, stored, pending, whole)


def settle(
    connection: Connection, stored: StoredCall, seen: DeferredCall, result: Result, whole: str | None
) -> CallResult | None:
    """Stores an attached call's outcome as its result. Gives None if a result has come since the call was `seen`."""
    fence.fenced(connection, stored.turn)
    if earlier := calls.result_so_far(connection, stored):
        return earlier.ran
    call = _of(connection, stored)
    if call is None or call.has_result != seen.has_result:
        return None
    mark_taken(connection, call, result)
    return calls.keep_outcome(connection, stored, result, whole)


def mark_taken(connection: Connection, call: DeferredCall, result: Result) -> None:
    """Closes a call whose outcome has joined a transcript, unless it is a write whose outcome is still unknown."""
    if result.ran.unknown and call.state != "closed":
        deferred.put(connection, call.but(state="detached", deadline=None, deliveries=call.deliveries + 1))
    else:
        deferred.put(connection, call.but(state="closed"))


def due_for(connection: Connection, turn: StoredTurn) -> tuple[Arrived, ...]:
    """The detached calls whose outcomes have come, and that this turn may take."""
    if turn.parent_id or turn.spec.settings.rules < 2:
        return ()
    due = []
    for call in deferred.open_in(connection, turn.root_conversation_id):
        if call.state == "detached" and call.has_outcome_at(database.now(connection)):
            top = turns.get(connection, call.top_turn_id)
            if top and joining.fits(top, turn.view.agent, turn.spec.context):
                turn_id = turn_id_of(call.conversation_id, call.message_id, top.view.owner)
                due.append(Arrived(result_of=call.id, message_id=call.message_id, turn_id=turn_id))
    return tuple(due[:_MAX_DUE])


def left_pending_by(connection: Connection, turn: StoredTurn) -> list[str]:
    """The previews of the detached calls of a sub-agent and its descendants."""
    waiting = [call for call in deferred.open_in(connection, turn.root_conversation_id) if call.state == "detached"]
    if not waiting:
        return []
    family = {turn.id, *(child.turn_id for _, child in turns.descendants(connection, turn))}
    made = (stored_call(connection, call) for call in waiting if call.turn_id in family and call.deadline)
    return [stored.attempt.preview for stored in made if stored]


def stored_call(connection: Connection, call: DeferredCall) -> StoredCall | None:
    turn = turns.get(connection, call.turn_id)
    return calls.read_call(connection, turn, call.slot) if turn else None


def put_and_wake(connection: Connection, call: DeferredCall) -> None:
    """Stores a call, with the wake-up that its state calls for."""
    deferred.put(connection, call)
    due_at = 0 if call.has_result else call.deadline
    if call.state == "attached":  # Its turn has a timer of its own for the deadline.
        wakeups.add(connection, call.turn_id, names.RESULT_READY, {"call": str(call.slot)})
    elif call.state == "detached" and due_at is not None:
        delivery = WakeUp(call.message_id, call.top_turn_id, names.DELIVER, {"id": call.id})
        wakeups.put(connection, delivery, due_at=due_at)
    else:
        wakeups.remove(connection, [call.message_id])


def _of(connection: Connection, stored: StoredCall) -> DeferredCall | None:
    return deferred.get(connection, deferred_id(stored.turn, stored.call.id))


def new_call(connection: Connection, stored: StoredCall) -> DeferredCall | None:
    """Gives None if the turn or an ancestor follows older rules, which have no waiting."""
    lineage = turns.lineage(connection, stored.turn.id)
    if any(turn.spec.settings.rules < 2 for turn in lineage):
        return None
    top = lineage[-1]
    return DeferredCall(
        id=deferred_id(stored.turn, stored.call.id),
        turn_id=stored.turn.id,
        slot=stored.slot,
        signature=stored.attempt.signature,
        top_turn_id=top.id,
        conversation_id=top.root_conversation_id,
        job_id=deferral.job_of(top),
    )
