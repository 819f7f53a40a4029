"""The circuit breaker that all turns share: when it opens, and who may pass."""

import re
from typing import Literal

from headway._types.base import Frozen
from headway._types.failure import ErrorClass, Failure
from headway._types.settings import Breaker

# These say something about one request, and nothing about the model.
_NEVER_TRIP = (ErrorClass.BAD_REQUEST, ErrorClass.CONTEXT_OVERFLOW, ErrorClass.CONTENT_POLICY)
_TRIP_AT_ONCE = (ErrorClass.AUTH, ErrorClass.QUOTA, ErrorClass.MODEL_UNAVAILABLE)

PROBE_SECONDS = 30  # If the probe's worker dies, another turn may probe after this long.
PROBE_RECHECK_SECONDS = 1
REMEMBERED_SECONDS = 600


class Health(Frozen):
    provider: str
    model: str  # "*" for all models behind one key.
    failures: int = 0
    last_error_class: ErrorClass
    last_error: str
    retry_at: float | None = None
    hinted: bool = False
    probe_until: float = 0
    failed_at: float
    expires_at: float

    def state(self, now: float) -> Literal["closed", "open", "half_open"]:
        if self.retry_at is None:
            return "closed"
        return "open" if now < self.retry_at else "half_open"


def after_failure(
    before: Health | None, provider: str, model: str, failure: Failure, policy: Breaker, now: float
) -> Health | None:
    """The new entry, or None when the failure is no concern of the breaker's."""
    if failure.own or failure.error_class in _NEVER_TRIP:
        return None
    failures = (before.failures if before else 0) + 1
    hint, retry_at = failure.retry_after_s, None
    if hint is not None:
        retry_at = now + min(hint, policy.max_seconds)
    elif failures >= policy.failures or failure.error_class in _TRIP_AT_ONCE or (before and before.retry_at):
        retry_at = now + min(policy.cooldown_seconds, policy.max_seconds)
    if before and before.retry_at and before.hinted and before.retry_at > max(now, retry_at or 0):
        return before.but(failures=failures)  # A straggler must not shorten a hinted wait.
    return Health(
        provider=provider,
        model="*" if failure.whole_key else model,
        failures=failures,
        last_error_class=failure.error_class,
        last_error=_shareable(failure),
        retry_at=retry_at,
        hinted=hint is not None,
        failed_at=now,
        expires_at=(retry_at or now) + REMEMBERED_SECONDS,
    )


def admit(health: Health, now: float) -> Health | Failure:
    """The entry to keep if a request may go, with the probe taken if it is one. Otherwise, why not."""
    if health.retry_at is None:
        return health
    if now < health.retry_at:
        return _cooling(health, health.retry_at - now if health.hinted else None)
    if now < health.probe_until:
        return _cooling(health, PROBE_RECHECK_SECONDS)
    return health.but(probe_until=now + PROBE_SECONDS)


def closed_by(health: Health, sent_at: float) -> bool:
    """Does an answer close this entry? Not if its request left before the breaker opened."""
    return health.retry_at is None or sent_at >= health.failed_at


def _shareable(failure: Failure) -> str:
    """A provider's own words may quote the prompt, and every conversation sees this."""
    status = re.match(r"HTTP \d{3}", failure.message)
    return status[0] if status else "a request that broke off"


def _cooling(health: Health, hint: float | None) -> Failure:
    message = f"cooling down after {health.last_error}"
    return Failure(error_class=health.last_error_class, message=message, retry_after_s=hint, sent=False)
