"""A turn's opening, its place in line, its views and its end."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from headway._store import files, keys, turns, wait_list
from headway._store.database import lock
from headway._store.ledger import approvals, calls, fence
from headway._types.errors import Conflict, StoreBehind
from headway._types.observation import Outcome
from headway._types.operations import CallResult, Place, Published
from headway._types.records import (
    Asked,
    Awaited,
    Concluded,
    Diagnosis,
    Entry,
    Message,
    Redelivery,
    Reply,
    Result,
    StatusChange,
    Withheld,
)
from headway._types.requests import another_context, another_text, context_digest
from headway._types.settings import Contract, TurnSpec
from headway._types.stored import Stamp, StoredTurn
from headway._types.text import digest
from headway._types.turn import Status, StopCode, Turn
from headway.policies import wording
from headway.policies.models import replies
from headway.policies.turn import effects

_MAX_ANSWER_PARTS = 32


@dataclass(frozen=True)
class OtherRun:
    """Nothing was changed, because another run wrote last. Only Temporal knows which of the two is the newer."""

    run_id: str


def open_turn(connection: Connection, turn: StoredTurn) -> StoredTurn:
    """Gives the turn that answers this message: this one, an earlier copy, or one that took it in. Raises Conflict."""
    lock(connection, turn.root_conversation_id)
    if taker := turns.taker_of(connection, turn.view.conversation_id, turn.view.message_id):
        _check_same_context(turn, taker)
        turns.mark_joined(connection, turn.id)  # Its row stays, since a lost workflow task may be run again.
        return taker
    if (earlier := turns.earlier_copy(connection, turn.view)) is None:
        turns.add(connection, turn)
        return turn
    _check_same_message(turn, earlier)
    if earlier.id == turn.id and not earlier.view.status.ended:
        if earlier.spec.settings.chain:
            return earlier
        turns.set_spec(connection, turn.id, turn.spec, turn.message)  # It was only keeping its place.
        return turn
    if (earlier.id, earlier.started_at) != (turn.id, turn.started_at):
        fence.log_of(earlier).append(connection, {keys.redelivery(turn.started_at): Redelivery(workflow_id=turn.id)})
    return earlier


def earlier_copy(connection: Connection, view: Turn) -> StoredTurn | None:
    return turns.taker_of(connection, view.conversation_id, view.message_id) or turns.earlier_copy(connection, view)


def import_turn(
    connection: Connection, turn: StoredTurn, entries: Sequence[Entry], contents: Mapping[str, bytes]
) -> None:
    """One that has ended, and holds messages from elsewhere. The same import may be repeated."""
    lock(connection, conversation_id := turn.view.conversation_id)
    if (earlier := turns.get(connection, turn.id)) and earlier.fingerprint == turn.fingerprint:
        return
    if turns.latest_of(connection, conversation_id):
        raise Conflict(f"the conversation {conversation_id} has begun, and only an empty one takes an import")
    turns.add(connection, turn)
    files.add(connection, conversation_id, contents)
    if entries:
        fence.log_of(turn).insert(connection, {_key_of(entry, number): entry for number, entry in enumerate(entries)})
    _set_view(connection, turn, turn.view)


def _key_of(entry: Entry, number: int) -> str:
    if isinstance(entry, Message):
        return keys.note(f"imported-{number}")
    return keys.reply(entry.step) if isinstance(entry, Reply) else keys.result(entry.call_id)


def take_place(connection: Connection, turn: StoredTurn) -> Place:
    """With no turn to wait for, this one becomes active, and its message joins the transcript."""
    if fence.fenced(connection, turn).phase == "joined":
        return Place(joined=True)
    if (first := turns.head(connection, turn.view.conversation_id)) != turn.id:
        return Place(behind=first)
    turns.activate(connection, turn.id)
    if turn.message or turn.spec.files:
        message = Message(text=turn.message, files=turn.spec.files, message_id=turn.view.message_id)
        fence.log_of(turn).append(connection, {keys.MESSAGE: message})
    return Place()


def add_note(connection: Connection, turn: StoredTurn, name: str, note: Message) -> None:
    fence.fenced(connection, turn)
    log, key = fence.log_of(turn), keys.note(name)
    if log.get(connection, key).get(key, note) != note:  # A reset has wound the workflow's count back.
        key = keys.note(f"{name}-{digest(note.text)}")
    log.append(connection, {key: note})


def add_diagnosis(connection: Connection, turn: StoredTurn, found: Diagnosis) -> None:
    fence.locked(connection, turn)
    fence.log_of(turn).append(connection, {keys.diagnosis(time.time()): found})


def publish(connection: Connection, turn: StoredTurn, view: Turn, stamp: Stamp) -> OtherRun | None:
    """Stores an open turn's view, unless a newer one is there."""
    if (newest := _stamped(connection, turn, stamp)) is True:
        _set_view(connection, turn, view)
    return newest if isinstance(newest, OtherRun) else None


def amend(connection: Connection, turn: StoredTurn, spec: TurnSpec, stamp: Stamp) -> OtherRun | None:
    if (newest := _stamped(connection, turn, stamp)) is True:
        turns.set_spec(connection, turn.id, spec)
    return newest if isinstance(newest, OtherRun) else None


def close_turn(connection: Connection, turn: StoredTurn, view: Turn) -> Published:
    """The first ending stands."""
    if fence.locked(connection, turn).phase == "ended":
        stored = turns.get(connection, turn.id)
        assert stored
        ending = stored.view
    else:
        completed = view.status is Status.COMPLETED
        ending = view.but(output=_answer(connection, turn, view)) if completed else cut_short(connection, turn, view)
        _set_view(connection, turn, ending)
    return Published(
        output=ending.output,
        next_turn=turns.head(connection, turn.view.conversation_id),
        ending=None if ending.but(output=None) == view else ending.but(output=None),
    )


def close_unadmitted(connection: Connection, view: Turn, started_at: float) -> Published:
    """Its opening may have left a row. One with another start is that of an earlier workflow with the same id."""
    turn = turns.get(connection, view.turn_id)
    if turn is None or turn.started_at != started_at or fence.locked(connection, turn).phase == "joined":
        return Published()
    known = ("agent", "conversation_id", "message_id", "labels", "started_at")  # Its workflow may never have heard.
    view = view.but(**{name: getattr(turn.view, name) for name in known})
    published = close_turn(connection, turn, view)
    return published.but(ending=published.ending or view)


def close_abandoned(connection: Connection, turn: StoredTurn, view: Turn) -> None:
    """It counts as idle since it last changed, and not since this was noticed."""
    if fence.locked(connection, turn).phase != "ended":
        _set_view(connection, turn, cut_short(connection, turn, view, abandoned=True), touch=False)


def _stamped(connection: Connection, turn: StoredTurn, stamp: Stamp) -> OtherRun | bool:
    """Whether the stamp is the newest. If so, it is noted."""
    last = fence.fenced(connection, turn)
    if last.run_id and last.run_id not in (stamp.run_id, stamp.replaces):
        return OtherRun(last.run_id)
    if last.phase == "joined" or (last.run_id == stamp.run_id and stamp.number < (last.stamp or 0)):
        return False
    turns.set_stamp(connection, turn.id, stamp)
    return True


def _set_view(connection: Connection, turn: StoredTurn, view: Turn, touch: bool = True) -> None:
    turns.set_view(connection, view, time.time() if touch else None)
    if view.status is not Status.RUNNING:
        wait_list.leave(connection, turn.id)
    log = fence.log_of(turn)
    for call in view.pending:
        if not log.has(connection, key := keys.awaited(call.id)):
            (whole,) = approvals.whole_arguments(connection, turn.id, (call,)) if call.partial else (call,)
            log.insert(connection, {key: Awaited(call=whole)})
    if view.question and view.question_id:
        log.append(connection, {keys.question(view.question_id): Asked(id=view.question_id, text=view.question)})
    answer = {} if view.output is None else {keys.ANSWER: Concluded()}
    change = StatusChange(status=view.status, stop=view.stop, waiting=view.waiting)
    log.append(connection, {**answer, keys.status(view): change})


def _answer(connection: Connection, turn: StoredTurn, view: Turn) -> object:
    if not (steps := view.usage.steps):
        return None
    wanted = [keys.reply(step) for step in range(max(1, steps - _MAX_ANSWER_PARTS), steps + 1)]
    found = fence.log_of(turn).get(connection, *wanted)
    if keys.reply(steps) not in found:
        raise StoreBehind("the answer")
    last = [reply for key in wanted if isinstance(reply := found.get(key), Reply)]
    return replies.answer(last) if last[-1].value is None else last[-1].value


def cut_short(connection: Connection, turn: StoredTurn, view: Turn, abandoned: bool = False) -> Turn:
    """Answers its open calls, and names the writes among them."""
    log, (_, in_flight) = fence.log_of(turn), calls.writes_of(connection, turn)
    stop = effects.with_writes_in_flight(view.stop, [write.preview for write in in_flight])
    reply, faulted = log.last_reply(connection), view.stop is not None and view.stop.code is StopCode.INTERNAL_ERROR
    # A store that was restored may lack a start, so only a turn that was in step with it knows that nothing ran.
    doubtful = abandoned or faulted or (reply is not None and reply.step < view.usage.steps)
    for call in reply.calls if reply else ():
        started = log.has(connection, keys.started(call.id, 1))
        ran = CallResult(outcome=Outcome(failed=True), unknown=(call.id,) if started else ())
        ran = ran.but(stop=stop) if any(write.call_id == call.id for write in in_flight) else ran
        delegated = turn.spec.settings.contracts.get(call.name, Contract()).agent and in_flight
        text = wording.INTERRUPTED if started or delegated or doubtful else wording.NOT_RUN
        if isinstance(withheld := log.get(connection, key := keys.withheld(call.id)).get(key), Withheld):
            text, ran = wording.withheld(withheld.failed), CallResult(outcome=Outcome(failed=withheld.failed), runs=1)
            log.remove(connection, key)
        log.append(connection, {keys.result(call.id): Result(call_id=call.id, tool=call.name, text=text, ran=ran)})
    return view.but(stop=stop)


def _check_same_message(turn: StoredTurn, earlier: StoredTurn) -> None:
    new, old = turn.view, earlier.view
    if (new.conversation_id, new.message_id) != (old.conversation_id, old.message_id):
        raise Conflict(f"the workflow id {new.turn_id} was used for another message; choose a new one")
    if turn.fingerprint != earlier.fingerprint:
        raise another_text(new.message_id)
    _check_same_context(turn, earlier)


def _check_same_context(turn: StoredTurn, earlier: StoredTurn) -> None:
    if context_digest(turn.spec.context) != context_digest(earlier.spec.context):
        raise another_context(turn.view.message_id)
