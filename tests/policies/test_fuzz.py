"""A short, seeded run of each fuzzer."""

import pytest

from tests.fuzz import TARGETS, faults


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_no_mutated_input_breaks_its_reader(target):
    assert faults(target, 1, lambda count: count < 1500) == (1500, {})
