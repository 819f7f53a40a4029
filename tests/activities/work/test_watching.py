"""A worker watches work that another holds for a limited time. Time in which it could not see is no evidence."""

import asyncio
from types import SimpleNamespace

import pytest

from headway import _retrying
from headway._store.ledger.work import LEASE_SECONDS
from headway._types.claims import Running, Unclaimed
from headway.activities.work.runner import Runner

LIMIT_SECONDS = 40


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)

    async def sleep(seconds):
        clock.now += seconds
        await asyncio.sleep(0)

    monkeypatch.setattr(_retrying, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(_retrying, "asyncio", SimpleNamespace(sleep=sleep))
    return clock


async def watch(look):
    runner = Runner(ledger=None, lease=SimpleNamespace(is_draining=False), notifier=None, concurrency=1, encoded=None)
    return await runner.until_not_running(look, LIMIT_SECONDS)


@pytest.mark.parametrize("stall_seconds", [35, 60, 3600])
@pytest.mark.parametrize("stall_begins", [0, 3, 29])
async def test_a_dead_holders_work_is_taken_over_however_long_the_store_stalled(clock, stall_begins, stall_seconds):
    stall_ends = stall_begins + stall_seconds

    async def look():
        if stall_begins <= clock.now < stall_ends:
            clock.now = stall_ends
        # After an outage, even a dead worker's lease is extended by a period.
        return Running() if clock.now < stall_ends + LEASE_SECONDS else Unclaimed(earlier=1)

    assert await watch(look) == Unclaimed(earlier=1)


@pytest.mark.parametrize(("look_seconds", "latest"), [(0, 42), (0.5, 42), (10, 250)])
async def test_a_live_holder_that_never_answers_is_given_up(clock, look_seconds, latest):
    async def look():
        clock.now += look_seconds
        return Running()

    assert await watch(look) == Running()
    assert LIMIT_SECONDS <= clock.now <= latest
