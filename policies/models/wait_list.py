"""The line of turns that wait for a model: who may go without joining it, and who is called from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from headway._types.failure import ErrorClass, Failure
from headway.policies.backoff import Backoff
from headway.policies.models import breaker
from headway.policies.models.breaker import Health
from headway.policies.models.pacing import Pace

MAX_ON_THEIR_WAY = 32
WAKE_AGAIN = Backoff(5, 300)  # A turn that does not come keeps its place, and holds up no one.
_WAKE_AHEAD_SECONDS = 1.0  # A turn takes a moment to come, and its slot should not pass unused.
_WOKEN_HOLD_SECONDS = 3.0
_HOLD_SECONDS, _HOLD_GAPS = 1.1, 8


@dataclass(frozen=True)
class WaitingTurn:
    turn_id: str
    model: str
    keys: tuple[str, str]  # Of its account and its model.
    since: float
    wakes: int = 0
    woken_at: float | None = None  # Set while it is on its way.

    @property
    def on_its_way(self) -> bool:
        return self.woken_at is not None


def refusal(delay: float, gap: float, ahead: int, woken: bool) -> Failure | None:
    """A moment is waited out in the activity. For any longer, the turn takes its next model or joins the line."""
    if delay <= (_WOKEN_HOLD_SECONDS if woken else min(_HOLD_SECONDS, _HOLD_GAPS * gap)) and (woken or not ahead):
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
    """`waiters` are those on their way, and then the others in the order that they deserve."""
    free_at = {key: max(pace.free_at, now) for key, pace in paces.items()}
    coming: list[WaitingTurn] = []
    for waiter in waiters:
        tripped = [health for key in waiter.keys if (health := healths.get(key)) and health.retry_at]
        if not waiter.on_its_way:
            if sum(other.keys == waiter.keys for other in coming) >= MAX_ON_THEIR_WAY:
                continue
            if not all(health.passes for health in tripped):  # Waiting will not cure this, and it should hear so.
                coming.append(waiter)
                continue
            if tripped and not _may_probe(waiter, tripped, coming, now):
                continue
            if any(free_at.get(key, now) > now + _WAKE_AHEAD_SECONDS for key in waiter.keys):
                continue
        coming.append(waiter)
        if now - (waiter.woken_at or now) < _WAKE_AHEAD_SECONDS:  # Busy workers make all late, and no slower.
            free_at |= {key: free_at[key] + paces[key].gap for key in waiter.keys if key in paces}
    return [waiter for waiter in coming if not waiter.on_its_way]


def _may_probe(waiter: WaitingTurn, tripped: Sequence[Health], coming: Sequence[WaitingTurn], now: float) -> bool:
    admitted = all(isinstance(breaker.admit(health, waiter.turn_id, "waiting", now), Health) for health in tripped)
    return admitted and not any(other.keys == waiter.keys for other in coming)
