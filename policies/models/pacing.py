"""Decides how far apart all workers' requests to a model, or to an account, must be.

The gap between two requests is the widest that any of these asks for:

- The configured limits on requests and tokens.
- The provider's headers, once they say that one of its limits is nearly used up.
- A ramp, which starts slowly and speeds up with each request that it holds back.
- A learned rate. A 429 ends the ramp and sets this below the ramp's rate. It then creeps up, and is cut at each new
429.
"""

from collections.abc import Iterable

from headway._types.base import Frozen
from headway._types.failure import ErrorClass, Failure, Others
from headway._types.text import digest
from headway.policies.models.hints import Bucket

REMEMBERED_SECONDS = 600
_MARGIN = 1.05  # Requests do not arrive as evenly as they leave.

# The ramp, in requests a second. Adding one step for each request doubles the rate in 1.4 s.
_RAMP_FROM = 2.0
_RAMP_STEP = 0.5
_RAMP_TO = 200.0
_RAMP_IDLE_SECONDS = 10
_SLOWEST = 1 / 60
_FASTEST = 10_000

_WEIGHT = 0.05  # Of the latest request in `accepted`.
_THROTTLED_BELOW = 0.92  # One 429 among many answers slows no one.
_FAR_TOO_FAST_BELOW = 0.5
# The share of the rate that a 429 takes away.
_CUT_AFTER_RAMP = 0.5
_DEEP_CUT = 0.3
_CUT = 0.14
_FINE_CUT = 0.06
_FLOOR = 0.45  # Of the highest rate that has been learned.
_CLOSE_AFTER = 0.3  # A rate that lasted for this part of a cycle was nearly right.
# The intended time from one 429 to the next. A retry hint stops every turn, so such a 429 should be rarer.
_CYCLE_SECONDS = 12
_CYCLE_SECONDS_IF_HINTED = 24
_LEAST_RATE_FOR_A_CYCLE = 5
_IGNORE_429S_SECONDS = 120
_WINDOW_SECONDS = 1  # The shortest over which providers count.

_HEADERS_HOLD_SECONDS = 60
_LONGEST_REFILL_SECONDS = 10


class Rates(Frozen):
    """The configured limits, per minute."""

    requests: float | None = None
    tokens: float | None = None

    def __bool__(self) -> bool:
        return bool(self.requests or self.tokens)


class Pace(Frozen):
    next_request_at: float = 0
    next_token_at: float = 0
    gap: float = 0  # The last request's, as a guess at the next one's.
    usual_output: float = 500

    ramp: float | None = None  # This, `learned` and `told` are rates, in requests a second.
    ramp_until: float = 0
    learned: float | None = None
    floor: float = 0  # If 429s go on below this rate, they have another cause.
    deaf_until: float = 0  # Until then, 429s are taken to have such a cause, and only a flood of them starts a ramp.
    changed_at: float = 0  # When the ramp began, or the learned rate was cut.
    cut: float = 0  # The share of the rate that the last cut took away.
    cycle: float = 1  # Over how many requests that share is regained.
    regained: float = 0  # The share of those requests that has been sent.
    told: float | None = None  # From the provider's rate-limit headers.
    told_until: float = 0

    accepted: float = 1  # The share of recent requests that got no 429.
    answered_at: float | None = None
    last_failed: tuple[str, ...] = ()  # Digests of the turns of the last two failures.
    expires_at: float = 0

    @property
    def free_at(self) -> float:
        return max(self.next_request_at, self.next_token_at)

    def as_of(self, now: float) -> "Pace":
        """Gives the pace without the rates that have expired."""
        forgotten = now > self.changed_at + REMEMBERED_SECONDS
        return self.but(
            ramp=self.ramp if now < self.ramp_until else None,
            learned=None if forgotten else self.learned,
            told=self.told if now < self.told_until else None,
        )


def after_booking(pace: Pace, rates: Rates, tokens: int, at: float, held: bool) -> Pace:
    """Books the time `at` for a request. If the pace `held` that request back, the rate may rise."""
    per_second = (rates.requests and rates.requests / 60 / _MARGIN, pace.ramp, pace.learned, pace.told)
    request_gap = max((1 / rate for rate in per_second if rate), default=0)
    token_gap = _seconds_for(tokens, rates)
    gap = max(request_gap, token_gap)
    if not gap:
        return pace.but(gap=0)
    pace = pace.but(next_request_at=at + request_gap, next_token_at=at + token_gap, gap=gap)
    return _remembered(_quickened(pace, at) if held else pace, pace.free_at)


def after_use(pace: Pace, rates: Rates, booked: int, used: int, output: int) -> Pace:
    """Corrects a booking by the tokens that the request really used."""
    return pace.but(
        next_token_at=pace.next_token_at + _seconds_for(used - booked, rates),
        usual_output=(pace.usual_output + output) / 2 if used else pace.usual_output,
    )


def after_answer(pace: Pace, learns: bool, now: float) -> Pace:
    is_throttled = pace.accepted < (_FAR_TOO_FAST_BELOW if now < pace.deaf_until else _THROTTLED_BELOW)
    if learns and is_throttled and not (pace.ramp or pace.learned):
        pace = ramping(pace, now)
    return pace.but(accepted=pace.accepted + _WEIGHT * (1 - pace.accepted), answered_at=now)


def after_failure(pace: Pace, failure: Failure, learns: bool, turn_id: str, sent_at: float, now: float) -> Pace:
    pace = _remembered(pace.but(last_failed=(*pace.last_failed[-1:], digest(turn_id))), now)
    if failure.error_class is not ErrorClass.RATE_LIMIT or not learns:
        return pace
    pace = pace.but(accepted=pace.accepted * (1 - _WEIGHT))
    # One cut for each round of evidence, and none while nothing at all is answered.
    is_new_evidence = sent_at > pace.changed_at and (pace.answered_at or 0) >= pace.changed_at - _WINDOW_SECONDS
    return _slowed(pace, bool(failure.retry_after_s), now) if is_new_evidence else pace


def after_headers(pace: Pace, buckets: Iterable[Bucket], tokens: int, sent_at: float, now: float) -> Pace:
    """Once a bucket is nearly empty, requests go as fast as it fills."""
    if not (low := list(filter(is_nearly_empty, buckets))):
        return pace
    rate = min((b.limit - b.remaining) / b.reset_s / (max(tokens, 1) if b.of_tokens else 1) for b in low) / _MARGIN
    refill = max((min(b.reset_s, _LONGEST_REFILL_SECONDS) for b in low if b.remaining < 1), default=0)
    return _remembered(pace, now).but(
        told=max(rate, _SLOWEST),
        told_until=now + _HEADERS_HOLD_SECONDS,
        next_request_at=max(pace.next_request_at, sent_at + refill),
    )


def is_settled(pace: Pace, now: float) -> bool:
    """Says whether a ramp or a learned rate is in force, or 429s are being ignored."""
    return bool(pace.ramp or pace.learned) or now < pace.deaf_until


def is_nearly_empty(bucket: Bucket) -> bool:
    return bucket.remaining <= bucket.limit / 10


def ramping(pace: Pace, now: float) -> Pace:
    return _remembered(pace, now).but(
        ramp=_RAMP_FROM,
        ramp_until=now + _RAMP_IDLE_SECONDS,
        gap=max(pace.gap, 1 / _RAMP_FROM),
        changed_at=now + _WINDOW_SECONDS,
    )


def others(pace: Pace, turn_id: str, now: float) -> Others:
    """Says how the model has treated other turns, so that a step can tell its own fault from an outage."""
    return Others(
        answered_s_ago=pace.answered_at and round(now - pace.answered_at, 3),
        failing_too=pace.last_failed != (digest(turn_id),) * 2,
    )


def _quickened(pace: Pace, now: float) -> Pace:
    if pace.ramp:
        ramp = pace.ramp + _RAMP_STEP
        goes_on = ramp < min(pace.learned or _RAMP_TO, _RAMP_TO)
        return pace.but(ramp=ramp if goes_on else None, ramp_until=now + _RAMP_IDLE_SECONDS)
    if not pace.learned or pace.gap > 1 / pace.learned or now < pace.changed_at:
        return pace
    # Slowly at first, and ever faster in case the limit has been raised.
    growth = pace.cut / pace.cycle * (1 + 3 * pace.regained**2) / 2
    return pace.but(learned=min(pace.learned * (1 + growth), _FASTEST), regained=pace.regained + 1 / pace.cycle)


def _slowed(pace: Pace, hinted: bool, now: float) -> Pace:
    """Cuts the rate after a 429. If that would go below the floor, the rate is not the cause, and is dropped."""
    if pace.ramp:
        rate = pace.ramp
        cut = _CUT_AFTER_RAMP
        floor = 0.0
    elif not pace.learned:
        return pace
    elif pace.accepted < _FAR_TOO_FAST_BELOW:
        rate = pace.learned
        cut = _DEEP_CUT
        floor = 0.0
    else:
        rate = pace.learned
        cut = _FINE_CUT if hinted and pace.regained > _CLOSE_AFTER else _CUT
        floor = pace.floor
    learned = max(rate * (1 - cut), _SLOWEST)
    if learned < floor:
        return pace.but(learned=None, deaf_until=now + _IGNORE_429S_SECONDS)
    return pace.but(
        ramp=None,
        learned=learned,
        floor=max(floor, learned * _FLOOR),
        changed_at=max(now, pace.next_request_at) + _WINDOW_SECONDS,  # Earlier slots were given out at the old rate.
        cut=min(cut, _DEEP_CUT),
        cycle=max(learned, _LEAST_RATE_FOR_A_CYCLE) * (_CYCLE_SECONDS_IF_HINTED if hinted else _CYCLE_SECONDS),
        regained=0,
    )


def _seconds_for(tokens: int, rates: Rates) -> float:
    return tokens * 60 * _MARGIN / rates.tokens if rates.tokens else 0


def _remembered(pace: Pace, since: float) -> Pace:
    """Keeps the pace from expiring until `REMEMBERED_SECONDS` after `since`."""
    return pace.but(expires_at=max(pace.expires_at, since + REMEMBERED_SECONDS))
