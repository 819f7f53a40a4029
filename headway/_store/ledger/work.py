"""The protocol for work: who may start it, when it is given up, and how its turn hears of its end.

*Work* is anything that a worker does for a turn and might not finish: a model request, a tool call, or a run of the
application's own code, such as a hook. Temporal may hand the same work to several workers, because it takes a worker
that is slow, frozen or cut off for a dead one. So Temporal only says when to try. This module says what a try may do.

## Claims

Before a worker begins work, it stores a *start*, which names its lease. That is the claim. A worker that is handed
the same work later reads the starts and the result, and finds one of five states.

    State       Meaning                                   What that worker does
    unclaimed   There is no start.                        Claims the work.
    running     The last start's lease lives.             Waits and watches the store, parked like any work.
    finished    The result is stored.                     Returns the result.
    released    The holder gave the work up in order.     As for lost, but this start is not counted.
    lost        The last start's lease has lapsed.        Claims it again, until too many starts have been lost.

`state_of` answers with what may be done next. So released or lost work that may be claimed again is `Unclaimed`, and
it is `Lost` only once it has met a bound: a few lost starts, which stops work that kills its worker, or 30 in all.

A `write` is the exception to "claims it again", and `calls.claim_call` makes it `Lost` after any start, released or
not. It may have happened, so the tool's `reconcile` is asked. With no `reconcile`, or no clear answer from it, the
outcome is unknown, and the turn stops for a person. A write starts again only if `reconcile` says that it did not
happen, and the earlier holder is not seen to be back, by its lease or by `activities/tools/write_marks.py`.

## Leases

A *lease* is a row that each worker renews once a second, for five seconds by the store's clock. It is the only judge
of whether a worker is alive. Each renewal also removes the other leases that have lapsed, so "alive" simply means
that the row is there. A worker that was only frozen writes its row again when it thaws. A call's result that it
then brings is stored: as the result if there is none yet, and otherwise beside that, as a late result.

While the store is down, no one can renew, and so a lapse would prove nothing. The first worker to renew after such a
silence therefore extends every lease that lived when the silence began, by a whole period. The other workers renew
within that period, and no work changes hands. A worker that really died in the outage lapses five seconds after it.

## Wake-ups

A turn never polls for work. It sleeps until it is signalled, and every signal that the store causes is first a row
in the outbox, `wakeups`. Any worker's notifier delivers the rows that are due, and removes them.

Work that outlasts its first two seconds is *parked*: its activity ends, the work goes on in the worker, and a wake-up
is stored that is held back for as long as the worker's lease lives. When the work ends, the worker delivers that
wake-up itself, with what its activity would have returned. If the worker dies first, its lease goes, and so the
wake-up falls due. The turn then hands the work out again, and the table above applies.

A turn that no longer wants its work *withdraws* it, or simply ends. The holder watches the store for both.

`requests.py` and `calls.py` add what is particular to a request and to a call. `activities/work/` is the worker's side.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from headway._store import database, keys, leases, records, turns, wait_list, wakeups
from headway._store.ledger import fence
from headway._store.records import Log
from headway._types import temporal_names as names
from headway._types.claims import Claimed, Lost, Running, Unclaimed
from headway._types.records import CodeStarted, Holder, Sent, Start, Started, Withdrawn
from headway._types.stored import Attempted, StoredTurn, WakeUp, Worker
from headway.policies.turn import effects

LEASE_SECONDS = 5
# A longer silence counts as an outage. A shorter one lapses no healthy lease, even if that lease was renewed a second
# before the silence began and is next renewed a second after it ends.
_SILENCE_SECONDS = 2.5
_MAX_STARTS = 30  # Released starts included, so that even endless deploys meet a bound.


# Claims


@dataclass(frozen=True)
class Work:
    """Where one piece of work keeps its starts, and how many of them may be lost."""

    log: Log
    start_key: Callable[[int], str]  # Starts are numbered from 1.
    max_deaths: int


def starts_of(connection: Connection, work: Work) -> list[Start]:
    if not work.log.has(connection, work.start_key(1)):
        return []
    every_key = [work.start_key(number) for number in range(1, _MAX_STARTS + 1)]
    found = work.log.get(connection, *every_key)
    return [start for key in every_key if isinstance(start := found.get(key), Start)]


def state_of(connection: Connection, work: Work, starts: Sequence[Start]) -> Unclaimed | Running | Lost:
    """The state of work that has no result."""
    if starts and not starts[-1].released and is_held(connection, starts[-1].holder):
        return Running(starts[-1].holder)
    lost = as_lost(starts)
    if lost.deaths >= work.max_deaths or lost.starts >= _MAX_STARTS:
        return lost
    return Unclaimed(earlier=len(starts))


def as_lost(starts: Sequence[Start]) -> Lost:
    deaths = sum(not start.released for start in starts)
    return Lost(len(starts), deaths, starts[-1].holder if starts else None)


def claim(connection: Connection, work: Work, unclaimed: Unclaimed, start: Started | Sent | CodeStarted) -> Claimed:
    """Stores the next start. Call it under the same lock as `state_of`."""
    work.log.insert(connection, {work.start_key(unclaimed.earlier + 1): start})
    return Claimed(unclaimed.earlier)


def release(connection: Connection, attempts: Collection[Attempted]) -> None:
    """Gives up the latest start of each attempt, if it made one."""
    for attempt in attempts:
        for record_id, start in records.latest_starts(connection, attempt.turn_id):
            if start.holder == attempt.holder:
                records.rewrite(connection, record_id, start.but(released=True))
                break


def is_held(connection: Connection, holder: Holder | None) -> bool:
    if holder is None:
        return False
    worker = leases.get(connection, holder.lease)
    return worker is not None and not worker.has_dropped(holder.ticket)  # Only 0.2's leases list their work.


# The application's own code. It is never "finished" here: its starts are removed when it returns, and it may be
# claimed again. A caller that must not ask twice stores the answer itself, as hooks' verdicts are stored.


def claim_code(
    connection: Connection, attempt: Attempted, name: str, after_a_death: bool
) -> Claimed | Unclaimed | Running | Lost:
    """Code with a lost start is claimed only if `after_a_death` is set. A worker runs such code one at a time."""
    database.lock(connection, f"code {attempt.turn_id}")
    work = _code(attempt.turn_id, name)
    starts = starts_of(connection, work)
    state = state_of(connection, work, starts)
    if isinstance(state, Unclaimed) and (after_a_death or not as_lost(starts).deaths):
        return claim(connection, work, state, CodeStarted(holder=attempt.holder))
    return state


def finish_code(connection: Connection, turn_id: str, name: str, claimed: Claimed) -> None:
    work = _code(turn_id, name)
    own_start = claimed.earlier + 1
    for number in range(1, own_start + 1):
        work.log.remove(connection, work.start_key(number))


def _code(turn_id: str, name: str) -> Work:
    # The code may run before its turn is stored, so its starts belong to no conversation.
    return Work(Log("", turn_id), partial(keys.code_started, name), effects.MAX_DEATHS)


# Leases


def renew_lease(connection: Connection, lease: str, worker: Worker, dropped: Collection[Attempted] = ()) -> None:
    """Renews a worker's lease, removes the lapsed ones, and releases the `dropped` attempts, which gave no result."""
    database.limit_idling(connection, 2)
    now = database.now(connection)
    expiries = leases.expiries(connection)
    last_renewal = max(expiries.values(), default=now + LEASE_SECONDS) - LEASE_SECONDS
    was_silent = abs(now - last_renewal) > _SILENCE_SECONDS  # After a failover, the clock may even have gone back.
    leases.put(connection, lease, worker, now + LEASE_SECONDS)
    if was_silent:
        leases.extend(connection, live_at=last_renewal, expires_at=now + LEASE_SECONDS)
    if any(expiry <= now for expiry in expiries.values()):
        for lapsed in leases.remove_lapsed(connection, now):
            for turn_id in lapsed.parked:  # A 0.2 worker stored no wake-up for its parked calls.
                wakeups.add(connection, turn_id, names.WORK_ENDED)
    release(connection, dropped)


def give_up_lease(connection: Connection, lease: str, dropped: Collection[Attempted] = ()) -> None:
    """Removes the lease of a worker that stops in good order, and releases its attempts."""
    database.limit_idling(connection, 2)
    release(connection, dropped)
    leases.remove(connection, lease)


# Wake-ups


def park(connection: Connection, wakeup: WakeUp, lease: str) -> None:
    wakeups.put(connection, wakeup, lease)


def check_outbox(connection: Connection, namespace: str, namespace_id: str | None) -> tuple[bool, bool]:
    """Whether any wake-up is due, and whether any turn waits for a model, which may cause one."""
    return wakeups.any_due(connection, namespace_id), bool(wait_list.waited_for(connection, namespace))


def withdraw(connection: Connection, turn: StoredTurn, name: str) -> None:
    fence.locked(connection, turn)
    fence.log_of(turn).append(connection, {keys.withdrawn(name): Withdrawn()})


def unwanted(connection: Connection, work: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
    """Of these turn ids and names of work, those whose turn has ended or has withdrawn the work."""
    still_open = turns.still_open(connection, {turn_id for turn_id, _ in work})
    withdrawn = records.existing(connection, still_open, {keys.withdrawn(name) for _, name in work})
    return {
        (turn_id, name)
        for turn_id, name in work
        if turn_id not in still_open or (turn_id, keys.withdrawn(name)) in withdrawn
    }
