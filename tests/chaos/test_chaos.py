"""A short chaos run, and proof that it can fail."""

import pytest

from tests.chaos.runner import run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_every_promise_is_kept_under_chaos(tmp_path):
    happened, broken = run(seed=2, turns=40, folder=tmp_path, long_seconds=5, repeats=1)
    assert broken == {} and happened["COMPLETED"] >= 20 and happened["worker starts"] >= 1
    assert happened["results accepted"] >= 1


def test_a_promise_broken_on_purpose_is_caught(tmp_path):
    _, broken = run(seed=1, turns=1, folder=tmp_path, sabotage=True, calm=True)
    assert any(line.startswith("the write job-0/0 ran") for line in broken["no_write_runs_twice"])
