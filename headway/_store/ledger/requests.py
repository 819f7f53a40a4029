"""A request to a model: claimed, recorded and charged, and only then read into the transcript."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection

from headway._setup.providers import Endpoint
from headway._store import breakers, keys, leases, records, spending
from headway._store.ledger import fence, traffic
from headway._types.claims import Booked, Claimed, Cleared, Finished, Lost, StillRunning, ToInterpret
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

Standing = Claimed | Finished[ModelResult] | StillRunning | Lost | ToInterpret


@dataclass(frozen=True)
class AttemptRecords:
    """All that one attempt leaves behind."""

    row: RequestRow
    text: dict[int, str]  # What streamed and has yet to be written, by its number.
    received: Received | None
    report: traffic.Report | None  # None if it was cut short, and so says nothing about the model.


@dataclass(frozen=True)
class Recorded:
    open_breakers: int | None = None  # Set if that may have changed.


def request_id(turn: StoredTurn, ask: ModelRequest, earlier: int) -> str:
    return _attempt_ids(turn, ask)[earlier]


def _attempt_ids(turn: StoredTurn, ask: ModelRequest) -> list[str]:
    """A request that is sent again after a crash may be billed again, so each attempt has its own id."""
    first = f"{digest(turn.id, length=6)}-{ask.step}-{ask.number}"
    return [first, *(f"{first}.{attempt}" for attempt in range(2, MAX_LOST_WORKERS + 2))]


def blank_row(turn: StoredTurn, ask: ModelRequest, earlier: int) -> RequestRow:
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
) -> tuple[Standing, list[Record]]:
    """How the request stands, with the transcript's records since `after`. Here Claimed means that it can be."""
    _check_nothing_is_missing(connection, turn, ask)
    return _standing(connection, turn, ask), records.transcript(connection, turn.view.conversation_id, after)


def begin_request(
    connection: Connection, turn: StoredTurn, ask: ModelRequest, endpoint: Endpoint, holder: Holder, size: int | Booked
) -> Standing | Booked:
    if fence.fenced(connection, turn).phase != "active":
        raise StoreBehind("the turn's message")
    if not isinstance(standing := _standing(connection, turn, ask), Claimed):
        return standing
    log = fence.log_of(turn)
    for earlier in range(standing.earlier):
        lost = blank_row(turn, ask, earlier).but(error_class=ErrorClass.TRANSIENT, error="its worker went away")
        log.append(connection, {keys.response(lost.id): lost})
    match verdict := traffic.admit(connection, turn.id, ask, endpoint, size, time.time()):
        case Failure():
            return Finished(ModelResult(answer=Failed(failure=verdict), spent=Usage(model_requests=standing.earlier)))
        case Booked():
            return verdict
    sent = Sent(id=request_id(turn, ask, standing.earlier), step=ask.step, model=ask.model, holder=holder)
    log.insert(connection, {keys.sent(sent.id): sent})
    return Cleared(standing.earlier, verdict.tokens, verdict.probes)


def settle_request(connection: Connection, turn: StoredTurn, ask: ModelRequest, result: ModelResult) -> Standing:
    """Makes `result` the answer to every attempt, unless the request has one already or another attempt has sent it."""
    if fence.locked(connection, turn).phase != "ended":
        if not isinstance(standing := _standing(connection, turn, ask), Claimed):
            return standing
        fence.log_of(turn).insert(connection, {keys.unsent(ask.number): Unsent(told=result)})
    return Finished(result)


def add_text(connection: Connection, turn: StoredTurn, request: str, number: int, text: str) -> None:
    log, key = fence.log_of(turn), keys.fragment(request, number)
    if fence.locked(connection, turn).phase != "ended" and not log.get(connection, key, keys.response(request)):
        log.insert(connection, {key: Fragment(request=request, text=text)})


def finish_request(
    connection: Connection,
    turn: StoredTurn,
    ask: ModelRequest,
    response: AttemptRecords,
    endpoint: Endpoint,
    policy: Breaker,
) -> Recorded | None:
    """Its account is kept even if the turn has ended. None if the attempt had been given up, and another begun."""
    row, now = response.row, time.time()
    bodies: dict[str, Body] = {keys.response(row.id): row}
    if fence.locked(connection, turn).phase != "ended":
        text = {keys.fragment(row.id, n): Fragment(request=row.id, text=text) for n, text in response.text.items()}
        bodies = {**text, **bodies, **({keys.received(ask.number): response.received} if response.received else {})}
    log = fence.log_of(turn)
    taken = log.get(connection, *bodies)
    if earlier := taken.get(keys.response(row.id)):
        return Recorded() if isinstance(earlier, RequestRow) and earlier.asked else None
    log.insert(connection, {key: body for key, body in bodies.items() if key not in taken})
    changed = response.report and traffic.record(connection, turn.id, endpoint, response.report, policy, now)
    if row.asked:
        spending.charge(connection, turn, ask.model, row.asked.spent, now)
    return Recorded(breakers.count_open(connection, now) if changed else None)


def accept_reply(
    connection: Connection, turn: StoredTurn, ask: ModelRequest, reply: Reply | Summary, shown: str = ""
) -> Replied | None:
    """Gives what the transcript now holds in that place, or None if it has gone on without this reply.

    `shown` is for the events, if none of the reply was streamed.
    """
    fence.fenced(connection, turn)
    log, place, draft = fence.log_of(turn), _place(ask), keys.received(ask.number)
    found = log.get(connection, place, draft)
    if place not in found:
        if not isinstance(received := found.get(draft), Received) or log.has_moved_on(connection, received.after):
            return None
        text = {keys.fragment(received.request, -1): Fragment(request=received.request, text=shown)} if shown else {}
        log.insert(connection, {**text, place: reply})
    log.remove(connection, draft)
    return _told(found.get(place, reply))


def add_summary(connection: Connection, turn: StoredTurn, number: int, summary: Summary, after: int) -> bool:
    """One that no model wrote. Returns whether the transcript has it."""
    fence.fenced(connection, turn)
    log, key = fence.log_of(turn), keys.summary(number)
    return (
        bool(log.has(connection, key))
        if log.has_moved_on(connection, after)
        else log.append(connection, {key: summary})
    )


def _standing(connection: Connection, turn: StoredTurn, ask: ModelRequest) -> Standing:
    ids = _attempt_ids(turn, ask)
    wanted = [_place(ask), keys.received(ask.number), *map(keys.sent, ids), *map(keys.response, ids)]
    found = fence.log_of(turn).get(connection, keys.unsent(ask.number), *wanted)
    if isinstance(unsent := found.get(keys.unsent(ask.number)), Unsent):
        return Finished(unsent.told)
    told = next((body.asked for body in found.values() if isinstance(body, RequestRow) and body.asked), None)
    spent = told.spent if told else Usage()
    if told and not isinstance(told.answer, Replied):
        return Finished(told)
    if kept := found.get(_place(ask)):
        return Finished(ModelResult(answer=_told(kept), spent=spent))
    if isinstance(received := found.get(keys.received(ask.number)), Received):
        return ToInterpret(received, spent)
    sent = [body for each in ids if isinstance(body := found.get(keys.sent(each)), Sent)]
    if sent and keys.response(sent[-1].id) not in found and leases.is_at_work(connection, sent[-1].holder):
        return StillRunning()
    return Claimed(len(sent)) if len(sent) < len(ids) else Lost(len(sent))


def _check_nothing_is_missing(connection: Connection, turn: StoredTurn, ask: ModelRequest) -> None:
    needed = {keys.reply(ask.step - 1): f"the reply of step {ask.step - 1}"} if ask.step > 1 else {}
    if ask.answered:
        slots = (ask.answered.but(position=position) for position in range(ask.answered.position + 1))
        needed |= {keys.result(call_id(turn.id, slot)): f"a result of step {slot.step}" for slot in slots}
    found = fence.log_of(turn).has(connection, *needed) if needed else ()
    if missing := [what for key, what in needed.items() if key not in found]:
        raise StoreBehind(missing[0])


def _place(ask: ModelRequest) -> str:
    return keys.summary(ask.compaction.number) if ask.compaction else keys.reply(ask.step)


def _told(kept: Body) -> Replied:
    return kept.answer if isinstance(kept, Reply) else Replied()
