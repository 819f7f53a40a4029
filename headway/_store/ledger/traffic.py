"""All workers' requests to a model, taken together: its breaker, its pace and its wait list.

A healthy model with no limit costs one read here, and takes no lock.
"""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from headway._setup.endpoint import Endpoint
from headway._store import breakers, database, paces, wait_list, wakeups
from headway._store.ledger import fence
from headway._types import temporal_names as names
from headway._types.claims import Booked
from headway._types.failure import ErrorClass, Failure, Others
from headway._types.operations import JoinWaitList, ModelRequest
from headway._types.settings import Breaker
from headway._types.stored import StoredTurn
from headway.policies.models import breaker, pacing
from headway.policies.models.breaker import Health
from headway.policies.models.hints import Bucket
from headway.policies.models.pacing import Pace, Rates
from headway.policies.models.wait_list import WaitingTurn, refusal, to_wake


@dataclass(frozen=True)
class Passed:
    """The request may be sent now. `probes` says that it tests whether a model that was down is back."""

    tokens: int
    probes: bool = False


@dataclass(frozen=True)
class Report:
    """What a request showed of its model."""

    sent_at: float
    failure: Failure | None = None
    buckets: Sequence[Bucket] = ()
    booked_tokens: int = 0
    used_tokens: int = 0
    output_tokens: int = 0


def admit(
    connection: Connection, turn_id: str, ask: ModelRequest, endpoint: Endpoint, size: int | Booked, now: float
) -> Passed | Booked | Failure:
    """Decides whether a request goes now, goes at a booked time, or is held back.

    `size` is the request's input in tokens, or the booking that the request was given a moment ago.
    """
    passed = Passed(size.tokens if isinstance(size, Booked) else size)
    if not _is_quiet(connection, endpoint, now):
        _lock_accounts(connection, [endpoint.keys])
        healths = {} if ask.insist else breakers.get(connection, endpoint.keys, now)
        tripped = {key: health for key, health in healths.items() if health.retry_at}
        probes: dict[str, Health] = {}
        for key, health in tripped.items():
            verdict = breaker.admit(health, turn_id, ask.manner, now)
            if isinstance(verdict, Failure):
                return verdict
            probes[key] = verdict
        slot = size if isinstance(size, Booked) else _book(connection, turn_id, ask, endpoint, size, bool(tripped), now)
        # A wait list does not move while its model is down, so report the outage, if there is one.
        if isinstance(slot, Failure):
            return next((breaker.cooling(health, slot.retry_after_s) for health in tripped.values()), slot)
        if slot is not size and slot.seconds:
            wait_list.leave(connection, turn_id)
            return slot
        for key, health in probes.items():
            breakers.put(connection, key, health, now)
        passed = Passed(slot.tokens, bool(probes))
    if ask.manner in ("waiting", "last"):
        wait_list.leave(connection, turn_id)
    return passed


def record(
    connection: Connection, turn_id: str, endpoint: Endpoint, report: Report, policy: Breaker, now: float
) -> bool:
    """Updates the breakers and paces from a request's outcome. Returns whether a breaker may have changed."""
    failure = report.failure if report.failure and breaker.concerns_the_model(report.failure) else None
    if not (failure or any(map(pacing.is_nearly_empty, report.buckets))) and _is_quiet(connection, endpoint, now):
        return False
    _lock_accounts(connection, [endpoint.keys])
    account, model = endpoint.keys
    rates = _rates(endpoint)
    healths = breakers.get(connection, endpoint.keys, now)
    found = paces.get(connection, endpoint.keys, now)
    learns = not any(rates.values())  # With no configured limit, the pace is learned from the provider's replies.
    for key in found:
        found[key] = pacing.after_use(
            found[key], rates[key], report.booked_tokens, report.used_tokens, report.output_tokens
        )
    pace = found.get(model, Pace())
    if learns:
        pace = pacing.after_headers(pace, report.buckets, report.used_tokens, report.sent_at, now)
    if failure:
        key = account if failure.whole_key else model
        after = breaker.after_failure(healths.get(key), endpoint.name, failure, policy, turn_id, report.sent_at, now)
        breakers.put(connection, key, after, now)
        pace = pacing.after_failure(pace, failure, learns, turn_id, report.sent_at, now)
    else:
        closed = {key: health for key, health in healths.items() if breaker.closed_by(health, report.sent_at)}
        breakers.close(connection, closed)
        knows_the_pace = not learns or pacing.is_settled(pace, now)
        if _ends_an_outage(closed.values(), knows_the_pace) and wait_list.length(connection, model) > breaker.WITNESSES:
            pace = pacing.ramping(pace, now)
        pace = pacing.after_answer(pace, learns, now)
    for key, changed in (found | {model: pace}).items():
        paces.put(connection, key, changed, now)
    return bool(failure or healths)


def record_probe(connection: Connection, turn_id: str, endpoint: Endpoint, sent_at: float, policy: Breaker) -> None:
    """Counts a probe as a success as soon as its reply begins."""
    record(connection, turn_id, endpoint, Report(sent_at), policy, database.now(connection))


def others(connection: Connection, turn_id: str, endpoint: Endpoint) -> Others:
    """How the model has lately treated turns other than this one."""
    now = database.now(connection)
    return pacing.others(paces.get(connection, endpoint.keys, now).get(endpoint.keys[1], Pace()), turn_id, now)


def join_wait_list(
    connection: Connection, turn: StoredTurn, namespace: str, endpoints: Sequence[Endpoint], joining: JoinWaitList
) -> None:
    fence.fenced(connection, turn)
    _lock_accounts(connection, [endpoint.keys for endpoint in endpoints])
    now = database.now(connection)
    wait_list.leave(connection, turn.id)
    for endpoint in endpoints:
        wait_list.join(connection, turn.id, namespace, endpoint, joining, now)


def wake_from_wait_lists(connection: Connection, namespace: str) -> list[WaitingTurn]:
    """Adds a wake-up for each turn whose model is ready for it, and gives those turns."""
    waited_for = wait_list.waited_for(connection, namespace)
    _lock_accounts(connection, waited_for)
    now = database.now(connection)
    wait_list.drop_expired(connection, now)
    healths: dict[str, Health] = {}
    found: dict[str, Pace] = {}
    fronts = []
    for keys in waited_for:
        healths |= breakers.get(connection, keys, now)
        found |= paces.get(connection, keys, now)
        is_down = any(key in healths and healths[key].retry_at for key in keys)
        health = healths.get(keys[1])
        if is_down and health and not wait_list.has_failed_turns(connection, keys[1]):
            healths[keys[1]] = breaker.with_its_witnesses_gone(health)
            if healths[keys[1]] != health:
                breakers.put(connection, keys[1], healths[keys[1]], now)
        fronts.append(wait_list.front(connection, namespace, keys[1], is_down, now))
    waiters = list(heapq.merge(*fronts, key=lambda waiter: (not waiter.on_its_way, waiter.since)))
    woken = to_wake(waiters, healths, found, now)
    for waiter in woken:
        wait_list.note_wake(connection, waiter, now)
        wakeups.add(connection, waiter.turn_id, names.MODEL_READY, {"model": waiter.model})
    return woken


def reset(connection: Connection) -> None:
    breakers.reset(connection)
    paces.reset(connection)


def _lock_accounts(connection: Connection, endpoint_keys: Iterable[tuple[str, str]]) -> None:
    """Locks accounts, which covers their models too. The locks are taken in one order, to avoid deadlocks."""
    for account in sorted({account for account, _ in endpoint_keys}):
        database.lock(connection, f"traffic {account}")


def _book(
    connection: Connection, turn_id: str, ask: ModelRequest, endpoint: Endpoint, size: int, is_down: bool, now: float
) -> Booked | Failure:
    """Reserves a time for the request in the paces of its account and model, or says why it must wait."""
    account, model = endpoint.keys
    rates = _rates(endpoint)
    found = {key: Pace() for key in rates if rates[key]} | paces.get(connection, endpoint.keys, now)
    at = max([now, *(pace.free_at for pace in found.values())])
    woken = (
        ask.since is None or (is_down and ask.manner == "last") or wait_list.was_woken(connection, turn_id, ask.model)
    )
    ahead = 0 if woken else wait_list.ahead(connection, account if rates[account] else model, ask.since or 0, now)
    if held_back := refusal(at - now, max((pace.gap for pace in found.values()), default=0), ahead, woken):
        return held_back
    tokens = size + round(max((pace.usual_output for pace in found.values()), default=0))
    for key, pace in found.items():
        paces.put(connection, key, pacing.after_booking(pace, rates[key], tokens, at, woken or at > now), now)
    return Booked(tokens, at - now)


def _ends_an_outage(closed: Iterable[Health], knows_the_pace: bool) -> bool:
    """Whether any of these breakers was open for an outage. A 429 is no outage if the pace is known."""
    return any(h.retry_at and not (knows_the_pace and h.last_error_class is ErrorClass.RATE_LIMIT) for h in closed)


def _is_quiet(connection: Connection, endpoint: Endpoint, now: float) -> bool:
    """Whether the endpoint has no configured limit, no stored pace and no stored breaker."""
    return not (any(_rates(endpoint).values()) or paces.or_breakers_exist(connection, endpoint.keys, now))


def _rates(endpoint: Endpoint) -> dict[str, Rates]:
    return {
        key: Rates(requests=table.requests_per_minute, tokens=table.tokens_per_minute)
        for key, table in zip(endpoint.keys, (endpoint.provider, endpoint.model), strict=True)
    }
