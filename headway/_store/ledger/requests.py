"""A request to a model: claimed, recorded and charged, and only then read into the transcript."""

from dataclasses import dataclass

from sqlalchemy import Connection

from headway._setup.endpoint import Endpoint
from headway._store import breakers, database, keys, records, spending
from headway._store.ledger import fence, streams, traffic, work
from headway._types.claims import Booked, Cleared, Finished, Lost, Running, ToInterpret, Unclaimed
from headway._types.errors import StoreBehind
from headway._types.failure import ErrorClass, Failure
from headway._types.operations import Failed, ModelRequest, ModelResult, Replied
from headway._types.records import (
    Body,
    Fragment,
    Holder,
    Received,
    Record,
    Reply,
    RequestRow,
    Sent,
    Summary,
    Unsent,
    call_id,
)
from headway._types.settings import Breaker
from headway._types.stored import StoredTurn
from headway._types.text import digest
from headway._types.turn import Usage
from headway.policies.turn.limits import MAX_LOST_WORKERS

RequestState = Unclaimed | Running | Finished[ModelResult] | Lost | ToInterpret

_WITHDRAWN = Failure(error_class=ErrorClass.TRANSIENT, message="the request was interrupted", sent=False, own=True)


@dataclass(frozen=True)
class AttemptRecords:
    """All that one attempt leaves behind."""

    row: RequestRow
    fragments: dict[int, Fragment]  # The streamed fragments that have yet to be stored, by number.
    received: Received | None
    report: traffic.Report | None  # None if the attempt was cut short, and so says nothing about the model.


@dataclass(frozen=True)
class Recorded:
    open_breakers: int | None = None  # How many breakers are open. Set only if the number may have changed.


def request_id(turn: StoredTurn, ask: ModelRequest, earlier: int) -> str:
    """A request that is sent again after a crash may be billed again, so each start has its own id."""
    first = f"{digest(turn.id, length=6)}-{ask.step}-{ask.number}"
    return f"{first}.{earlier + 1}" if earlier else first


def blank_row(turn: StoredTurn, ask: ModelRequest, earlier: int) -> RequestRow:
    """The account of a request before anything is known of its outcome, which therefore reads "lost"."""
    provider, _, model = ask.model.partition("/")
    return RequestRow(
        id=request_id(turn, ask, earlier),
        step=ask.step,
        provider=provider,
        model=model,
        purpose="summary" if ask.compaction else "step",
        outcome="lost",
        waited_s=ask.waited,
    )


def read_request(
    connection: Connection, turn: StoredTurn, ask: ModelRequest, after: int
) -> tuple[RequestState, list[Record]]:
    """How the request stands, with the transcript's records since `after`."""
    _check_nothing_is_missing(connection, turn, ask)
    return _state_of(connection, turn, ask), records.transcript(connection, turn.view.conversation_id, after)


def claim_request(
    connection: Connection, turn: StoredTurn, ask: ModelRequest, endpoint: Endpoint, holder: Holder, size: int | Booked
) -> RequestState | Cleared | Booked:
    """Claims a request, if its model's breaker and pace allow it.

    Both are consulted in the same transaction as the claim, so a stray wake-up sends nothing.
    """
    if fence.fenced(connection, turn).phase != "active":
        raise StoreBehind("the turn's message")
    state = _state_of(connection, turn, ask)
    if not isinstance(state, Unclaimed):
        return state
    for earlier in range(state.earlier):
        lost = blank_row(turn, ask, earlier).but(error_class=ErrorClass.TRANSIENT, error="its worker went away")
        fence.log_of(turn).append(connection, {keys.response(lost.id): lost})
    if ask.number > 1 or state.earlier:
        streams.retract_unsettled(connection, turn)
    now = database.now(connection)
    verdict = traffic.admit(connection, turn.id, ask, endpoint, size, now)
    match verdict:
        case Failure():
            return Finished(ModelResult(answer=Failed(failure=verdict), spent=Usage(model_requests=state.earlier)))
        case Booked():
            return verdict
    start = Sent(id=request_id(turn, ask, state.earlier), step=ask.step, model=ask.model, holder=holder)
    work.claim(connection, _work_of(turn, ask), state, start)
    return Cleared(state.earlier, verdict.tokens, now, verdict.probes)


def settle_request(connection: Connection, turn: StoredTurn, ask: ModelRequest, result: ModelResult) -> RequestState:
    """Stores the answer to a request that was not sent, so that a frozen worker which thaws does not send it late.

    If the request has an answer already, or another worker has sent it, this gives that state instead.
    """
    if fence.locked(connection, turn).phase != "ended":
        state = _state_of(connection, turn, ask)
        if not isinstance(state, Unclaimed):
            return state
        fence.log_of(turn).insert(connection, {keys.unsent(ask.number): Unsent(told=result)})
    return Finished(result)


def finish_request(
    connection: Connection,
    turn: StoredTurn,
    ask: ModelRequest,
    response: AttemptRecords,
    endpoint: Endpoint,
    policy: Breaker,
) -> Recorded | None:
    """Stores an attempt's account and charges it, even if the turn has ended.

    Gives None if the attempt had been given up and another begun.
    """
    row = response.row
    has_ended = fence.locked(connection, turn).phase == "ended"
    bodies: dict[str, Body] = {}  # They are stored in this order.
    log = fence.log_of(turn)
    if response.fragments and not (has_ended or log.has(connection, keys.retracted(row.id))):
        bodies |= {keys.fragment(row.id, number): fragment for number, fragment in response.fragments.items()}
    bodies[keys.response(row.id)] = row
    if response.received and not has_ended:
        bodies[keys.received(ask.number)] = response.received
    taken = log.get(connection, *bodies)
    if earlier := taken.get(keys.response(row.id)):
        # A row with a result is from an earlier try at this transaction. One without was stored to mark it as lost.
        return Recorded() if isinstance(earlier, RequestRow) and earlier.asked else None
    log.insert(connection, {key: body for key, body in bodies.items() if key not in taken})
    # An interrupted request is left unsettled, since its text is kept if the turn is about to end.
    if row.outcome not in ("replied", "lost") and not has_ended and log.unsettled_request(connection) == row.id:
        streams.retract_unsettled(connection, turn)
    now = database.now(connection)
    changed = False
    if response.report:
        changed = traffic.record(connection, turn.id, endpoint, response.report, policy, now)
    if row.asked:
        spending.charge(connection, turn, ask.model, row.asked.spent, now)
    return Recorded(breakers.count_open(connection, now) if changed else None)


def accept_reply(
    connection: Connection, turn: StoredTurn, ask: ModelRequest, reply: Reply | Summary, shown: str = ""
) -> Replied | None:
    """Adds a reply to the transcript, and gives the reply that the transcript now holds in that place.

    Gives None if the transcript has gone on without this reply. `shown` is the text to put in the events, if none of
    the reply was streamed.
    """
    fence.fenced(connection, turn)
    log = fence.log_of(turn)
    place = _place(ask)
    draft = keys.received(ask.number)
    found = log.get(connection, place, draft)
    if place not in found:
        received = found.get(draft)
        if not isinstance(received, Received) or log.has_moved_on(connection, received.after):
            return None
        text = {keys.fragment(received.request, -1): Fragment(request=received.request, text=shown)} if shown else {}
        if isinstance(reply, Reply) and reply.answer.invalid:  # The model is asked to answer again.
            streams.retract_unsettled(connection, turn)
        log.insert(connection, {**text, place: reply})
    log.remove(connection, draft)
    return _told_again(connection, turn, ask, found[place]) if place in found else _told(reply)


def add_summary(connection: Connection, turn: StoredTurn, number: int, summary: Summary, after: int) -> bool:
    """Stores a summary that no model wrote. Returns whether the transcript has it."""
    fence.fenced(connection, turn)
    log = fence.log_of(turn)
    key = keys.summary(number)
    if log.has_moved_on(connection, after):
        return bool(log.has(connection, key))
    return log.append(connection, {key: summary})


def _work_of(turn: StoredTurn, ask: ModelRequest) -> work.Work:
    return work.Work(
        fence.log_of(turn), lambda start: keys.sent(request_id(turn, ask, start - 1)), MAX_LOST_WORKERS + 1
    )


def _state_of(connection: Connection, turn: StoredTurn, ask: ModelRequest) -> RequestState:
    request_work = _work_of(turn, ask)
    wanted = keys.unsent(ask.number), _place(ask), keys.received(ask.number), keys.withdrawn(ask.name)
    if not request_work.log.has(connection, request_work.start_key(1), *wanted):  # The usual case takes one query.
        return Unclaimed(earlier=0)
    starts = work.starts_of(connection, request_work)
    responses = [keys.response(request_id(turn, ask, earlier)) for earlier in range(len(starts))]
    found = request_work.log.get(connection, *wanted, *responses)
    unsent, in_transcript, received, withdrawn = map(found.get, wanted)
    if isinstance(unsent, Unsent):
        return Finished(unsent.told)
    told = next((body.asked for body in found.values() if isinstance(body, RequestRow) and body.asked), None)
    spent = told.spent if told else Usage()
    if told and not isinstance(told.answer, Replied):
        return Finished(told)
    if in_transcript:
        return Finished(ModelResult(answer=_told_again(connection, turn, ask, in_transcript), spent=spent))
    if isinstance(received, Received):
        return ToInterpret(received, spent)
    if withdrawn:
        return Finished(ModelResult(answer=Failed(failure=_WITHDRAWN)))
    return work.state_of(connection, request_work, starts)


def _check_nothing_is_missing(connection: Connection, turn: StoredTurn, ask: ModelRequest) -> None:
    """Raises `StoreBehind` if the store lacks the last reply or a result that the workflow has seen."""
    needed = {keys.reply(ask.step - 1): f"the reply of step {ask.step - 1}"} if ask.step > 1 else {}
    if ask.answered:
        slots = (ask.answered.but(position=position) for position in range(ask.answered.position + 1))
        needed |= {keys.result(call_id(turn.id, slot)): f"a result of step {slot.step}" for slot in slots}
    found = fence.log_of(turn).has(connection, *needed) if needed else ()
    if missing := [what for key, what in needed.items() if key not in found]:
        raise StoreBehind(missing[0])


def _place(ask: ModelRequest) -> str:
    """The key under which this request's reply joins the transcript."""
    return keys.summary(ask.compaction.number) if ask.compaction else keys.reply(ask.step)


def _told_again(connection: Connection, turn: StoredTurn, ask: ModelRequest, kept: Body) -> Replied:
    """A reply can be stored just as its turn is stopped, so that the workflow hears of it only after a `resume`."""
    is_outdated = isinstance(kept, Reply) and fence.log_of(turn).has_gone_past(connection, _place(ask))
    return _told(kept).but(outdated=is_outdated)


def _told(kept: Body) -> Replied:
    """What the workflow is told of a stored reply or summary."""
    return kept.answer if isinstance(kept, Reply) else Replied()
