"""A model's wait list: which turns may send a request without joining it, and which are woken from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from headway._types.failure import ErrorClass, Failure
from headway.policies.backoff import Backoff
from headway.policies.models import breaker
from headway.policies.models.breaker import Health
from headway.policies.models.pacing import Pace

MAX_ON_THEIR_WAY = 32
WAKE_AGAIN = Backoff(5, 300)  # A woken turn that does not respond keeps its place, and holds up no one.
# A turn is woken this early, since it takes a moment to respond and its slot should not pass unused.
_WAKE_AHEAD_SECONDS = 1.0
_WOKEN_HOLD_SECONDS = 3.0
_HOLD_SECONDS = 1.1
_HOLD_GAPS = 8


@dataclass(frozen=True)
class WaitingTurn:
    turn_id: str
    model: str
    keys: tuple[str, str]  # The keys of the provider's account and of the model.
    since: float
    wakes: int = 0
    woken_at: float | None = None  # Set while the turn has been woken and is expected to make its request.

    @property
    def on_its_way(self) -> bool:
        return self.woken_at is not None


def refusal(delay: float, gap: float, ahead: int, woken: bool) -> Failure | None:
    """Gives the failure for a request that the rate limit holds back, or None if the activity can wait out the delay.

    After that failure, the turn tries its next model or joins the wait list.
    """
    longest_hold = _WOKEN_HOLD_SECONDS if woken else min(_HOLD_SECONDS, _HOLD_GAPS * gap)
    if delay <= longest_hold and (woken or not ahead):
        return None
    seconds = delay + ahead * gap
    return Failure(
        error_class=ErrorClass.RATE_LIMIT,
        message=f"in line under its limit of requests or tokens, with {ahead} ahead and about {seconds:.0f} s to go",
        sent=False,
        retry_after_s=round(delay, 3),
        line_s=round(seconds, 3),
    )


def to_wake(
    waiters: Sequence[WaitingTurn], healths: Mapping[str, Health], paces: Mapping[str, Pace], now: float
) -> list[WaitingTurn]:
    """Picks the turns to wake now. `waiters` lists those already woken, and then the others in order of priority."""
    free_at = {key: max(pace.free_at, now) for key, pace in paces.items()}
    woken_turns: list[WaitingTurn] = []
    for waiter in waiters:
        tripped = [health for key in waiter.keys if (health := healths.get(key)) and health.retry_at]
        if not waiter.on_its_way:
            if sum(other.keys == waiter.keys for other in woken_turns) >= MAX_ON_THEIR_WAY:
                continue
            # Waiting will not cure this failure, so the turn is woken to hear of it.
            if not all(health.passes for health in tripped):
                woken_turns.append(waiter)
                continue
            if tripped and not _may_probe(waiter, tripped, woken_turns, now):
                continue
            if any(free_at.get(key, now) > now + _WAKE_AHEAD_SECONDS for key in waiter.keys):
                continue
        woken_turns.append(waiter)
        # A turn that is slow to respond stops holding a slot, so that busy workers delay requests without lowering
        # their rate.
        if now - (waiter.woken_at or now) < _WAKE_AHEAD_SECONDS:
            free_at |= {key: free_at[key] + paces[key].gap for key in waiter.keys if key in paces}
    return [waiter for waiter in woken_turns if not waiter.on_its_way]


def _may_probe(waiter: WaitingTurn, tripped: Sequence[Health], woken_turns: Sequence[WaitingTurn], now: float) -> bool:
    """Says whether this turn may be the one to test a model whose circuit breaker is open."""
    admitted = all(isinstance(breaker.admit(health, waiter.turn_id, "waiting", now), Health) for health in tripped)
    return admitted and not any(other.keys == waiter.keys for other in woken_turns)
