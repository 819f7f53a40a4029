"""What the end of a turn, a cancel or an interrupting message does to deferred calls."""

from collections.abc import Iterable

from sqlalchemy import Connection

from headway._store import database, deferred, keys, turns, wakeups
from headway._store.ledger import deferring
from headway._store.records import Log
from headway._types.deferred import DeferredCall
from headway._types.operations import JobUsage
from headway._types.records import LateResult
from headway._types.stored import StoredTurn
from headway._types.turn import Status, Turn
from headway.policies import wording
from headway.policies.turn import deferral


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
            deferring.put_and_wake(connection, call)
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
    if was_promised and (stored := deferring.stored_call(connection, call)):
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
