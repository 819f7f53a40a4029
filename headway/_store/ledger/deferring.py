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
"""

from collections.abc import Iterable, Mapping

from sqlalchemy import Connection

from headway._store import database, deferred, files, keys, records, turns, wakeups
from headway._store.ledger import calls, fence
from headway._store.records import Log
from headway._types import temporal_names as names
from headway._types.deferred import DeferredCall, Given, Standing, Terms, call_id_in, deferred_id
from headway._types.observation import CallPosition
from headway._types.operations import Arrived, CallResult, JobUsage
from headway._types.records import Deferral, LateResult, Reply, Result
from headway._types.requests import turn_id_of
from headway._types.stored import StoredCall, StoredTurn, WakeUp
from headway._types.text import instant
from headway._types.turn import Status, Turn
from headway.policies import wording
from headway.policies.turn import deferral, joining

_MAX_DUE = 50  # Any more are delivered by their own turns.

# What the turn that made the call does


def defer_call(connection: Connection, stored: StoredCall, terms: Terms) -> CallResult | None:
    """Begins the wait. Gives None if the turn or an ancestor follows older rules, which have no waiting."""
    fence.fenced(connection, stored.turn)
    if earlier := calls.result_so_far(connection, stored):
        return earlier.ran
    call = _of(connection, stored) or _new(connection, stored)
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
        _put_and_wake(connection, call.but(state="detached"))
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


# What comes from outside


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
    _put_and_wake(connection, call.but(has_result=True))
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
            _put_and_wake(connection, call.but(deadline=call.deadline - seconds))


# Endings and withdrawals


def after_ending(connection: Connection, turn: StoredTurn, ending: Turn, seconds_worked: float, cancels: bool) -> None:
    """Deals with the calls that a turn leaves open. If it `cancels` its job, all of the job's calls are withdrawn."""
    used = JobUsage(usage=ending._spent, seconds_worked=seconds_worked)
    job_id = None if turn.parent_id else deferral.job_of(turn)
    for before in deferred.open_in(connection, turn.root_conversation_id):
        call = before
        if call.job_id == job_id and used.usage.steps >= call.used.usage.steps:
            call = call.but(used=used)
        if call.turn_id == turn.id and call.state == "attached":
            # A turn that has completed got its result from the tool itself.
            is_owed = call.has_result and ending.status is not Status.COMPLETED
            call = call.but(state="detached" if is_owed else "closed")
        elif deferral.may_deliver(call, ending.message_id):  # The turn has ended before it took the outcome.
            is_last_try = cancels or call.deliveries + 1 >= deferral.MAX_DELIVERIES
            call = call.but(state="closed") if is_last_try else call.but(deliveries=call.deliveries + 1)
        if cancels and (call.turn_id == turn.id or call.job_id == job_id):
            call = _withdrawn(connection, call)
        if (call.state, call.deliveries) != (before.state, before.deliveries):
            _put_and_wake(connection, call)
        elif call != before:
            deferred.put(connection, call)


def withdraw_job(connection: Connection, turn_id: str) -> None:
    """Withdraws what a turn's job has left outstanding, whether or not the turn has ended."""
    turn = turns.get(connection, turn_id)
    if turn is None:
        return
    database.lock(connection, turn.root_conversation_id)

    def is_its_own(call: DeferredCall) -> bool:
        is_of_its_job = call.job_id == deferral.job_of(turn) and call.state == "detached"
        return is_of_its_job or turn.id in (call.turn_id, call.top_turn_id)

    _withdraw(connection, filter(is_its_own, deferred.open_in(connection, turn.root_conversation_id)))


def withdraw_all(connection: Connection, conversation_id: str) -> None:
    """Call it under the conversation's lock."""
    _withdraw(connection, deferred.open_in(connection, conversation_id))


def is_outstanding_in(connection: Connection, conversation_id: str) -> bool:
    """Whether a call of the conversation's has yet to reach its deadline."""
    now = database.now(connection)
    return any((call.deadline or 0) > now for call in deferred.open_in(connection, conversation_id))


def _withdraw(connection: Connection, open_calls: Iterable[DeferredCall]) -> None:
    for before in open_calls:
        call = _withdrawn(connection, before)
        deferred.put(connection, call)
        if call.state == "closed":
            wakeups.remove(connection, [call.message_id])


def _withdrawn(connection: Connection, call: DeferredCall) -> DeferredCall:
    """Gives the call as withdrawn. If the model was promised its outcome, the transcript says that none will come."""
    was_promised = call.state == "detached" and call.deadline is not None and not call.has_result
    if was_promised and (stored := stored_call(connection, call)):
        news = LateResult(
            call_id=stored.call.id,
            tool=stored.call.name,
            preview=stored.attempt.preview,
            text=wording.WAIT_WITHDRAWN,
            failed=True,
            withdrawn=True,
        )
        Log(call.conversation_id, call.top_turn_id).append(connection, {keys.late_result(news.call_id): news})
    return call.but(is_withdrawn=True, state=call.state if call.has_result else "closed")


def _put_and_wake(connection: Connection, call: DeferredCall) -> None:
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


# Finding a call


def _of(connection: Connection, stored: StoredCall) -> DeferredCall | None:
    return deferred.get(connection, deferred_id(stored.turn, stored.call.id))


def _new(connection: Connection, stored: StoredCall) -> DeferredCall | None:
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
    call = _new(connection, stored)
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
