"""What becomes of a turn once it is open: its notes, its views and its end."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection

from headway._store import conversations, database, keys, leftovers, records, turns, wait_list, wakeups
from headway._store.ledger import approvals, calls, fence, streams, withdrawing
from headway._types import temporal_names as names
from headway._types.errors import StaleEnding, StoreBehind
from headway._types.observation import Outcome
from headway._types.operations import CallResult, Published
from headway._types.records import (
    Asked,
    Awaited,
    Concluded,
    Diagnosis,
    Message,
    Reply,
    Result,
    StatusChange,
    Withheld,
)
from headway._types.settings import Contract, TurnSpec
from headway._types.stored import Stamp, StoredTurn
from headway._types.text import digest
from headway._types.turn import Status, StopCode, Turn
from headway.policies import wording
from headway.policies.models import replies
from headway.policies.turn import deferral, effects

_MAX_ANSWER_PARTS = 32


@dataclass(frozen=True)
class OtherRun:
    """Nothing was changed, because another run wrote last. Only Temporal knows which of the two is the newer."""

    run_id: str


@dataclass(frozen=True)
class Outdated:
    """Nothing was changed, because a later workflow task of the same run has written since."""


def add_note(connection: Connection, turn: StoredTurn, name: str, note: Message) -> None:
    fence.fenced(connection, turn)
    log = fence.log_of(turn)
    key = keys.note(name)
    earlier = log.get(connection, key).get(key)
    if earlier and database.to_json(connection, earlier) != database.to_json(connection, note):
        # A different note has this key, because a reset has wound the workflow's serial numbers back.
        key = keys.note(f"{name}-{digest(note.text)}")
    log.append(connection, {key: note})


def add_diagnosis(connection: Connection, turn: StoredTurn, found: Diagnosis) -> None:
    fence.locked(connection, turn)
    fence.log_of(turn).append(connection, {keys.diagnosis(time.time()): found})


def publish(connection: Connection, turn: StoredTurn, view: Turn, stamp: Stamp) -> OtherRun | None:
    """Stores an open turn's view, unless a newer one is there."""
    newest = _stamped(connection, turn, stamp)
    if newest is True:
        set_view(connection, turn, view)
    return newest if isinstance(newest, OtherRun) else None


def publish_unadmitted(connection: Connection, view: Turn, stamp: Stamp) -> OtherRun | None:
    """Like `publish`, if this workflow's attempt to open has left a row that still waits in the queue."""
    turn = _locked_turn(connection, view.turn_id)
    if turn is None or turn.view.started_at != view.started_at or fence.locked(connection, turn).phase != "queued":
        return None
    return publish(connection, turn, view, stamp)


def amend(connection: Connection, turn: StoredTurn, spec: TurnSpec, stamp: Stamp) -> OtherRun | None:
    """Stores a turn's amended spec, unless a newer change is there."""
    newest = _stamped(connection, turn, stamp)
    if newest is True:
        turns.set_spec(connection, turn.id, spec)
    return newest if isinstance(newest, OtherRun) else None


def close_turn(
    connection: Connection, turn: StoredTurn, view: Turn, stamp: Stamp, seconds_worked: float = 0
) -> Published | OtherRun | Outdated:
    """Ends a turn. The first ending stands, provided that it was decided on all that the turn has done.

    A worker that freezes can bring an ending from before a message, or a `resume`, that another worker has acted on.
    """
    last = fence.locked(connection, turn)
    if last.phase != "ended":
        if last.run_id and last.run_id not in (stamp.run_id, stamp.replaces):
            return OtherRun(last.run_id)
        if last.run_id == stamp.run_id and stamp.is_from_a_task_before(last.stamp or 0):
            return Outdated()
        answer_key = keys.reply(view.usage.steps)
        if view.status is Status.COMPLETED and fence.log_of(turn).has_gone_past(connection, answer_key):
            raise StaleEnding
    return _close(connection, turn, view, last.phase == "ended", seconds_worked)


def close_unadmitted(connection: Connection, view: Turn, started_at: float) -> Published:
    """Ends a turn that was never admitted. Its client, or an attempt to open it, may have left a row."""
    turn = _locked_turn(connection, view.turn_id)
    if turn and turn.spec.unopened:
        remove(connection, turn)
        return Published()
    if turn is None or turn.started_at != started_at:  # That row is an earlier workflow's, with the same id.
        return Published()
    phase = fence.locked(connection, turn).phase
    if phase == "joined":
        return Published()
    # The workflow may never have learned these fields, so they are taken from the row.
    known = ("agent", "conversation_id", "message_id", "owner", "labels", "started_at")
    view = view.but(**{name: getattr(turn.view, name) for name in known})
    published = _close(connection, turn, view, has_ended=phase == "ended")
    return published.but(ending=published.ending or view)


def close_abandoned(connection: Connection, turn_id: str, view: Turn, by_a_person: bool = False) -> None:
    """Ends a turn whose workflow has gone.

    The turn counts as idle since its last change, and not since this was noticed. An unopened turn is
    forgotten, unless a person has cancelled it, and so will look for it.
    """
    turn = _locked_turn(connection, turn_id)
    if turn and turn.spec.unopened and not by_a_person:
        remove(connection, turn)
    elif turn and not turn.view.status.ended:
        set_view(connection, turn, cut_short(connection, turn, view, abandoned=True), touch=False)
        withdrawing.after_ending(connection, turn, view, 0, cancels=True)


def remove(connection: Connection, turn: StoredTurn) -> None:
    """Forgets a turn that never began, and wakes the next. Call it under the conversation's lock."""
    if owner := conversations.owner_of(connection, turn.root_conversation_id):
        leftovers.add(connection, owner, turn.id, turn.namespace)
    turns.remove(connection, turn.id)
    conversations.remove_if_empty(connection, turn.view.conversation_id)
    records.remove_code_starts(connection, turn.id)
    _wake_the_next(connection, turn)


def _locked_turn(connection: Connection, turn_id: str) -> StoredTurn | None:
    """Reads a turn under its lock. That takes two reads, since only the row says which lock covers it."""
    turn = turns.get(connection, turn_id)
    if turn is None:
        return None
    database.lock(connection, turn.root_conversation_id)
    return turns.get(connection, turn_id)


def _close(
    connection: Connection, turn: StoredTurn, view: Turn, has_ended: bool, seconds_worked: float = 0
) -> Published:
    """Stores the ending, unless there is one. The result includes the ending only if it differs from `view`."""
    if has_ended:
        stored = turns.get(connection, turn.id)
        assert stored
        ending = stored.view
    else:
        if view.status is Status.COMPLETED:
            ending = _with_answer(connection, turn, view)
        else:
            ending = cut_short(connection, turn, view)
        set_view(connection, turn, ending)
        withdrawing.after_ending(connection, turn, ending, seconds_worked, deferral.cancels_its_job(view))
    without_output = ending._without_output()
    return Published(
        output=ending.output,
        output_source=ending.output_source,
        ending=None if without_output == view else without_output,
    )


def _wake_the_next(connection: Connection, turn: StoredTurn) -> None:
    if next_turn := turns.head(connection, turn.view.conversation_id):
        wakeups.add(connection, next_turn, names.WAKE)


def _stamped(connection: Connection, turn: StoredTurn, stamp: Stamp) -> OtherRun | bool:
    """Returns whether the stamp is the newest, and stores it if so. Gives `OtherRun` if another run wrote last."""
    last = fence.fenced(connection, turn)
    if last.run_id and last.run_id not in (stamp.run_id, stamp.replaces):
        return OtherRun(last.run_id)
    if last.phase == "joined" or (last.run_id == stamp.run_id and stamp.number < (last.stamp or 0)):
        return False
    turns.set_stamp(connection, turn.id, stamp)
    return True


def set_view(connection: Connection, turn: StoredTurn, view: Turn, touch: bool = True) -> None:
    """Stores a turn's view, with the records and the wake-up that follow from it.

    With `touch` false, the turn's time of last change stays as it is.
    """
    turns.set_view(connection, view, database.now(connection) if touch else None)
    if view.status.ended:
        _wake_the_next(connection, turn)
        if touch and turn.parent_id is None:
            conversations.touch(connection, view.conversation_id)
    elif view.status is Status.WAITING and (queued := turns.next_in_queue(connection, view.conversation_id)):
        wakeups.add(connection, queued, names.WAKE)  # A message that was queued before the wait ends it too.
    # Application code that killed its worker has left its starts behind.
    if view.status.ended and view.status is not Status.COMPLETED:
        records.remove_code_starts(connection, turn.id)
    if view.status is not Status.RUNNING:
        wait_list.leave(connection, turn.id)
    log = fence.log_of(turn)
    for call in view.pending:
        key = keys.awaited(call.id)
        if not log.has(connection, key):
            whole = call
            if call.partial:
                (whole,) = approvals.whole_arguments(connection, turn.id, (call,))
            log.insert(connection, {key: Awaited(call=whole)})
    if view.question and view.question_id:
        log.append(connection, {keys.question(view.question_id): Asked(id=view.question_id, text=view.question)})
    answer = {} if view.output is None else {keys.ANSWER: Concluded()}
    change = StatusChange(status=view.status, stop=view.stop, waiting=view.waiting, revision=view.revision)
    log.append(connection, {**answer, keys.status(view): change})


def _with_answer(connection: Connection, turn: StoredTurn, view: Turn) -> Turn:
    """Adds the turn's typed answer, or else its text, which may span several replies that were cut off."""
    steps = view.usage.steps
    if not steps:
        return view._without_output()
    wanted = [keys.reply(step) for step in range(max(1, steps - _MAX_ANSWER_PARTS), steps + 1)]
    found = fence.log_of(turn).get(connection, *wanted)
    if keys.reply(steps) not in found:
        raise StoreBehind("the answer")
    last = [reply for key in wanted if isinstance(reply := found.get(key), Reply)]
    if last[-1].value is None:
        return view.but(output=replies.answer(last))
    return view.but(output=last[-1].value, output_source=last[-1].value_source)


def cut_short(connection: Connection, turn: StoredTurn, view: Turn, abandoned: bool = False) -> Turn:
    """Gives each of a turn's open calls a result, and keeps the reply that was streaming.

    Returns `view`, with a stop that names the writes in flight.
    """
    log = fence.log_of(turn)
    _, in_flight = calls.writes_of(connection, turn)
    stop = effects.with_writes_in_flight(view.stop, [write.preview for write in in_flight])
    reply = log.last_reply(connection)
    faulted = view.stop is not None and view.stop.code is StopCode.INTERNAL_ERROR
    # A restored store may lack a start. So a missing start proves that a call did not run only if the store is known to
    # be in step with the workflow.
    doubtful = abandoned or faulted or (reply is not None and reply.step < view.usage.steps)
    last_calls = reply.calls if reply else ()
    for call in last_calls:
        started = log.has(connection, keys.started(call.id, 1))
        ran = CallResult(outcome=Outcome(failed=True), unknown=(call.id,) if started else ())
        if any(write.call_id == call.id for write in in_flight):
            ran = ran.but(stop=stop)
        is_subagent = bool(turn.spec.settings.contracts.get(call.name, Contract()).agent)
        may_have_run = started or (is_subagent and in_flight) or doubtful
        text = wording.INTERRUPTED if may_have_run else wording.NOT_RUN
        if not ran.stop and log.has(connection, keys.deferral(call.id)):
            text = wording.WAIT_WITHDRAWN
        key = keys.withheld(call.id)
        withheld = log.get(connection, key).get(key)
        if isinstance(withheld, Withheld):
            text = wording.withheld(withheld.failed)
            ran = CallResult(outcome=Outcome(failed=withheld.failed), runs=1)
            log.remove(connection, key)
        log.append(connection, {keys.result(call.id): Result(call_id=call.id, tool=call.name, text=text, ran=ran)})
    streams.keep_what_was_read(connection, turn)
    return view.but(stop=stop)
