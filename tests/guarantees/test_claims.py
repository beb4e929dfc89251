"""What is printed must be true."""

import re

import pytest
from guarantees.shared import (
    ONE_ACTION,
    TWO_ARMS,
    bandit,
    coins,
)

import pacjax as pj


@pytest.mark.parametrize("reward", [10000.4, -10000.4, 1.23456789e-20, 0.99999])
def test_a_printed_interval_and_range_hold_the_value(key, reward):
    result = pj.certify(bandit([[reward]], [[1.0]], 0.0), ONE_ACTION, key, 1, horizon=2)
    _, lower, upper = map(float, str(result).splitlines()[-1].split())
    low, high = map(float, re.search(r"samples in \[(\S+), (\S+)\]", str(result)).groups())
    assert lower <= reward <= upper and low <= reward <= high
    assert float(re.search(r"at most (\S+), are", str(result))[1]) >= float(result.premises.bias)


@pytest.mark.parametrize(
    ("delta", "printed"),
    [(0.05, "0.95"), (0.07, "0.93"), (1 / 3, "0.666666"), (1.234e-4, "0.999876"), (1.2345644e-9, "1 - 1.23457e-09")],
)
def test_the_confidence_is_never_overstated(key, delta, printed):
    assert str(pj.certify(coins(), TWO_ARMS, key, 1000, delta)).startswith(f"With probability at least {printed},")


def test_a_race_prints_no_smaller_epsilon_than_it_was_given(key):
    assert "within 0.0512346 of" in str(pj.select(coins(), TWO_ARMS, key, 0.05123451))
