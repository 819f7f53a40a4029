"""Whether a model is worth a step's waiting for, and for how long."""

import math
from dataclasses import dataclass, replace

from headway._types.failure import ErrorClass, Failure
from headway._types.settings import Fallback
from headway.policies.backoff import Backoff

LONGEST_REST_SECONDS = 60
_LEAST_ON_WAIT_LIST_SECONDS = 10
_MAX_STRIKES = 8  # A failure that no other turn shares counts twice.


@dataclass(frozen=True)
class Outlook:
    """What a step has seen of a model that time may bring back."""

    seen_at: float
    untried: bool = False  # The step has sent it nothing yet, because its rate limit held the step back.
    ready_at: float = 0
    worth_until: float = 0  # The model is serving other turns, so the step may wait until then, past its deadline.
    first_failed_at: float | None = None
    failed_at: float | None = None
    strikes: int = 0  # Server errors that this step got while other turns' requests were answered.

    @property
    def is_singled_out(self) -> bool:
        return self.strikes >= _MAX_STRIKES


def outlook(before: Outlook | None, failure: Failure, policy: Fallback, now: float) -> Outlook | None:
    """Updates what a step has seen of a model after a failure. Gives None if waiting will not help."""
    if not failure.passes:
        return None
    seen = replace(before or Outlook(now), seen_at=now)
    if failure.line_s is not None:  # On a long wait list, looking again at every deadline would be a load in itself.
        return replace(
            seen, worth_until=now + max(policy.deadline_seconds, failure.line_s / 2, _LEAST_ON_WAIT_LIST_SECONDS)
        )
    ago = failure.others.answered_s_ago if failure.others else None
    answered_at = -math.inf if ago is None else now - ago
    seen = replace(
        seen,
        untried=False,
        ready_at=now + (failure.retry_after_s or 0),
        worth_until=max(seen.worth_until, 0 if seen.strikes else answered_at + policy.deadline_seconds),
    )
    if not failure.sent:
        return seen
    strikes = seen.strikes + _strikes(seen, failure, answered_at)
    first_failed_at = now if seen.first_failed_at is None else seen.first_failed_at
    return replace(seen, first_failed_at=first_failed_at, failed_at=now, strikes=strikes)


def rest(policy: Fallback, late_requests: int) -> float:
    """A step's own pause before its next late request, however ready the model seems."""
    return Backoff(policy.backoff_seconds, LONGEST_REST_SECONDS, 1.5).after(late_requests)


def most_late_requests(policy: Fallback) -> int:
    """Bounds a step's requests after its chain is used up: as many as fit in the deadline, with their rests."""
    count = 0
    left = policy.deadline_seconds
    while left > 0 and count < 100 and rest(policy, count) < LONGEST_REST_SECONDS:
        left -= rest(policy, count)
        count += 1
    count += max(0, math.ceil(left / LONGEST_REST_SECONDS))
    return count if policy.late_requests is None else min(count, policy.late_requests)


def _strikes(seen: Outlook, failure: Failure, answered_at: float) -> int:
    if failure.error_class is not ErrorClass.TRANSIENT or seen.failed_at is None or not failure.others:
        return 0
    if failure.others.failing_too:
        return int(answered_at > seen.failed_at)
    return 2 * (answered_at > (seen.first_failed_at or 0))
