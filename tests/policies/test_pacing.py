"""Outages and rate limits under many turns, on a virtual clock."""

import random
from itertools import pairwise

import pytest

from headway._types.settings import Fallback
from headway.policies.models import fallback, hints, pacing
from tests.policies.crowd import DOWN, Crowd, too_many, window

HOUR = 3600
AT_ONCE = [number * 0.04 for number in range(500)]


def wasted(crowd):
    return len(crowd.requests) - len(crowd.answered)


def bucket(rate, burst, hint=None):
    level, last = burst, 0

    def answer(_, now):
        nonlocal level, last
        level, last = min(burst, level + (now - last) * rate), now
        if level < 1:
            return too_many(hint)
        level -= 1
        return None

    return answer


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [3, 45, 80])
def test_an_outage_costs_few_requests_and_ends_in_a_ramp(seconds):
    crowd = Crowd(lambda _, now: DOWN if now < seconds else None).run(AT_ONCE)
    sent = [at for at, _, failure in crowd.requests if not failure]
    assert len(crowd.answered) == 500 and wasted(crowd) <= 20
    assert sent[0] < 1.5 * seconds + 2 and sent[5] - sent[0] > 1 and sent[-1] - sent[0] < 30


def test_a_turn_looks_once_more_at_its_deadline():
    crowd = Crowd(lambda _, now: DOWN if now < 119 else None).run([0, 8, 9, 10])
    assert len(crowd.answered) == 4


@pytest.mark.parametrize("turns", [1, 200])
@pytest.mark.slow
def test_six_hours_down_with_a_deadline_of_eight(turns):
    crowd = Crowd(lambda _, now: DOWN if now < 6 * HOUR else None, tick=5, deadline_seconds=8 * HOUR).run(
        AT_ONCE[:turns]
    )
    assert len(crowd.answered) == turns and wasted(crowd) < 500 and crowd.seconds < 6 * HOUR + 300


@pytest.mark.slow
@pytest.mark.parametrize("failure", [DOWN, too_many(), too_many(5)])
@pytest.mark.parametrize("turns", [1, 200])
def test_down_for_good_stops_each_turn_at_its_deadline(turns, failure):
    crowd = Crowd(lambda *_: failure).run(AT_ONCE[:turns])
    assert all(-5 < at - AT_ONCE[turn] - 120 < 8 for turn, at in crowd.stopped.items()) and not crowd.answered
    assert wasted(crowd) <= (fallback.request_bound(1, Fallback()) if turns == 1 else 30)


LIMITS = {
    "a window": lambda: window(5, 1),
    "a window with hints": lambda: window(5, 1, hinted=True),
    "a bucket": lambda: bucket(5, 5),
    "a bucket with hints": lambda: bucket(5, 5, hint=1),
    "no bursts at all": lambda: bucket(5, 1),
}


@pytest.mark.parametrize("reply_seconds", [0.05, 2])
@pytest.mark.parametrize("name", LIMITS)
@pytest.mark.slow
def test_a_limit_is_learned(name, reply_seconds):
    crowd = Crowd(LIMITS[name](), reply_seconds).run(AT_ONCE)
    assert len(crowd.answered) == 500 and crowd.seconds < 125 and wasted(crowd) <= 50
    assert max(abs(place - turn) for place, turn in enumerate(crowd.answered)) < 60


@pytest.mark.slow
def test_a_configured_limit_wastes_nothing_and_its_line_outlasts_the_deadline():
    crowd = Crowd(window(5, 1), deadline_seconds=10, requests_per_minute=300).run(AT_ONCE)
    assert list(crowd.answered) == list(range(500)) and not wasted(crowd) and crowd.seconds < 107


def test_a_pace_slower_than_the_deadline_still_moves():
    crowd = Crowd(lambda *_: None, tick=1, deadline_seconds=0, requests_per_minute=0.5).run(AT_ONCE[:5])
    assert len(crowd.answered) == 5 and all(b[0] - a[0] >= 120 for a, b in pairwise(crowd.requests))


def test_tokens_are_paced_by_what_was_really_used():
    crowd = Crowd(lambda *_: None, tokens_per_minute=9000).run(AT_ONCE[:100])  # Each uses 150.
    assert 99 < crowd.seconds < 115


@pytest.mark.slow
@pytest.mark.parametrize("failure", [DOWN, too_many()])
@pytest.mark.parametrize("share", [0.05, 0.3])
def test_a_provider_that_fails_at_random_loses_no_turn_and_is_not_slowed_for_ever(share, failure):
    chance = random.Random(1)
    crowd = Crowd(lambda *_: failure if chance.random() < share else None).run(AT_ONCE)
    assert len(crowd.answered) == 500 and crowd.seconds < 300


@pytest.mark.parametrize("poisoned", [{0}, {0, 3, 4, 9}])
@pytest.mark.parametrize("apart", [0.25, 2])
def test_requests_that_alone_get_server_errors_stop_and_hold_up_no_one(poisoned, apart):
    crowd = Crowd(lambda turn, _: DOWN if turn in poisoned else None).run(n * apart for n in range(int(120 / apart)))
    assert set(crowd.stopped) == poisoned and wasted(crowd) <= 12 * len(poisoned)
    assert all(at - turn * apart < 100 for turn, at in crowd.stopped.items())
    assert all(at - turn * apart < (1 if len(poisoned) == 1 else 5) for turn, at in crowd.answered.items())


@pytest.mark.slow
def test_turns_that_come_after_the_failing_ones_have_stopped_soon_probe():
    crowd = Crowd(lambda turn, _: DOWN if turn < 5 else None).run([0, 0, 0, 0, 0, 126, 126])
    assert set(crowd.answered) == {5, 6} and crowd.seconds < 140


@pytest.mark.parametrize(
    ("headers", "gap"),
    [
        ({"x-ratelimit-{}-requests": ("600", "10", "59s")}, 0.105),
        ({"x-ratelimit-{}-requests": ("600", "400", "20s")}, 0),
        ({"anthropic-ratelimit-input-tokens-{}": ("60000", "1000", "1970-01-01T00:01:59Z")}, 2.1),
        ({"ratelimit-{}": ("10", "1", "9")}, 1.05),
        ({"x-ratelimit-{}-tokens": ("-1", "-1", "0")}, 0),
        ({"x-ratelimit-{}-requests": ("nan", "0", "soon")}, 0),
    ],
)
def test_headers_set_the_pace_once_a_bucket_is_nearly_empty(headers, gap):
    ((name, values),) = headers.items()
    found = hints.buckets(dict(zip(map(name.format, ("limit", "remaining", "reset")), values, strict=True)), 60)
    pace = pacing.after_headers(pacing.Pace(), found, 2000, 60, 60)
    assert pacing.after_booking(pace, pacing.Rates(), 2000, 60, False).gap == pytest.approx(gap)
