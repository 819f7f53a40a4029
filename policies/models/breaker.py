"""The circuit breaker that all turns share: when it opens, and who may pass.

A breaker opens after several failures, after a retry hint, or at once for an error that waiting does not fix. While it
is open, a step that has another model skips this one, and a step that has none waits. From time to time one waiting
turn may send a *probe*, and an answer closes the breaker.

The turns that met the failures are its *witnesses*. While there are few, the fault may lie in their requests and not in
the model, so other waiting turns may probe at once.
"""

import re
from typing import Literal

from headway._types.base import Frozen
from headway._types.failure import FIXED_BY_TIME, ErrorClass, Failure
from headway._types.operations import Manner
from headway._types.settings import Breaker
from headway._types.text import digest

# These say something about one request, and nothing about the model.
_NEVER_TRIP = (ErrorClass.BAD_REQUEST, ErrorClass.CONTEXT_OVERFLOW, ErrorClass.CONTENT_POLICY)
_TRIP_AT_ONCE = (ErrorClass.AUTH, ErrorClass.QUOTA, ErrorClass.MODEL_UNAVAILABLE)

PROBE_SECONDS = 30  # If the probe's worker dies, another turn may probe after this long.
PROBE_RECHECK_SECONDS = 1
REMEMBERED_SECONDS = 600
_STALE_SECONDS = 10
WITNESSES = 3  # Until so many turns have failed, the fault may lie in their requests.


class Health(Frozen):
    """The stored state of one breaker."""

    provider: str
    model: str  # "*" for all models behind one key.
    failures: int = 0
    last_error_class: ErrorClass
    last_error: str
    retry_at: float | None = None  # Until then, a step that has another model skips this one.
    hinted: bool = False  # `retry_at` comes from the provider's own hint.
    opened_at: float | None = None
    probe_at: float | None = None  # When a turn that waits for it may probe.
    probe_until: float = 0
    witnesses: tuple[str, ...] = ()  # Digests of the first turns that failed.
    failed_at: float
    expires_at: float

    def state(self, now: float) -> Literal["closed", "open", "half_open"]:
        if self.retry_at is None:
            return "closed"
        return "open" if now < self.retry_at else "half_open"

    @property
    def passes(self) -> bool:
        """Whether waiting is likely to cure the last failure."""
        return self.last_error_class in FIXED_BY_TIME

    @property
    def in_doubt(self) -> bool:
        """Whether so few turns have failed that the fault may lie in their requests."""
        may_be_one_requests_fault = (
            self.passes and not self.hinted and self.last_error_class is not ErrorClass.RATE_LIMIT
        )
        return may_be_one_requests_fault and 0 < len(self.witnesses) < WITNESSES


def concerns_the_model(failure: Failure) -> bool:
    return not failure.own and failure.error_class not in _NEVER_TRIP


def after_failure(
    before: Health | None, model: str, failure: Failure, policy: Breaker, turn_id: str, sent_at: float, now: float
) -> Health:
    """Gives the breaker's state after one more failed request, which was sent at `sent_at`."""
    failures = (before.failures if before else 0) + 1
    hint = failure.retry_after_s
    retry_at = None
    witnesses = tuple(dict.fromkeys([*(before.witnesses if before else ()), digest(turn_id)]))[:WITNESSES]
    if hint is not None:
        retry_at = now + min(hint, policy.max_seconds)
    elif failures >= policy.failures or failure.error_class in _TRIP_AT_ONCE or (before and before.retry_at):
        retry_at = now + min(policy.cooldown_seconds, policy.max_seconds)
    opened_at = before.opened_at if before else None
    was_sent_before_opening = opened_at is not None and sent_at < opened_at
    if before and before.retry_at:
        shortens_a_hint = before.hinted and before.retry_at > max(now, retry_at or 0)
        if shortens_a_hint or (was_sent_before_opening and hint is None and failure.passes):
            return before.but(failures=failures, witnesses=witnesses)
    probe_at = retry_at
    if retry_at and failure.passes and (hint is None or not (opened_at is None or was_sent_before_opening)):
        probe_at = max(now + _pause(now - (opened_at or now), policy), 0 if hint is None else retry_at)
    provider, _, name = model.partition("/")
    return Health(
        provider=provider,
        model="*" if failure.whole_key else name,
        failures=failures,
        last_error_class=failure.error_class,
        last_error=_shareable(failure),
        retry_at=retry_at,
        hinted=hint is not None,
        opened_at=retry_at and (opened_at or now),
        probe_at=probe_at,
        witnesses=witnesses,
        failed_at=now,
        expires_at=max(retry_at or now, probe_at or now) + REMEMBERED_SECONDS,
    )


def admit(health: Health, turn_id: str, manner: Manner, now: float) -> Health | Failure:
    """Gives the state to store if the request may go, marked if it is the probe. Otherwise gives the failure."""
    if health.retry_at is None or (manner == "retry" and health.witnesses == (digest(turn_id),)):
        return health
    is_suspect = health.in_doubt and digest(turn_id) in health.witnesses
    if manner in ("first", "retry"):
        ready_at = max(health.retry_at, health.probe_at or 0)
    else:
        ready_at = now if health.in_doubt and not is_suspect else health.probe_at or health.retry_at
    if manner == "last" and health.passes and not health.hinted:  # A turn should not stop because of a stale failure.
        ready_at = min(ready_at, health.failed_at + _STALE_SECONDS)
    if now < ready_at:
        return cooling(health, max(health.retry_at - now, 0) if health.hinted else None)
    if now < health.probe_until:
        return cooling(health, PROBE_RECHECK_SECONDS)
    return health if is_suspect and manner == "waiting" else health.but(probe_until=now + PROBE_SECONDS)


def with_its_witnesses_gone(health: Health) -> Health:
    """Brings the next probe forward, for when none of the turns that met the failures is still waiting."""
    if not (health.passes and health.probe_at) or health.hinted:
        return health
    return health.but(probe_at=min(health.probe_at, health.failed_at + _STALE_SECONDS))


def closed_by(health: Health, sent_at: float) -> bool:
    """Says whether an answer closes the breaker. It does not if its request left before the breaker opened."""
    return health.retry_at is None or sent_at >= (
        health.opened_at if health.opened_at and health.passes and not health.hinted else health.failed_at
    )


def _pause(down_for: float, policy: Breaker) -> float:
    """Half as long as the outage has lasted, so that a blip is soon over and a long one costs few requests."""
    shortest = min(policy.probe_seconds, policy.cooldown_seconds)
    return min(max(down_for / 2, shortest), 2 * policy.cooldown_seconds, policy.max_seconds)


def _shareable(failure: Failure) -> str:
    """Describes a failure for every conversation to see, so without the provider's words, which may quote a prompt."""
    status = re.match(r"HTTP \d{3}", failure.message)
    return status[0] if status else "a request that broke off"


def cooling(health: Health, hint: float | None = None) -> Failure:
    """Gives the failure for a request that an open breaker holds back."""
    message = f"cooling down after {health.last_error}"
    return Failure(error_class=health.last_error_class, message=message, retry_after_s=hint, sent=False)
