"""How often an approximate race is wrong. It is fed NumPy's samples, so that many races cost little."""

import math
from collections.abc import Callable

import numpy as np
import pytest

import pacjax as pj
from pacjax._guarantees.selection import approximate, blocks
from pacjax._guarantees.selection.columns import Columns
from pacjax._guarantees.selection.pace import Pace
from pacjax._guarantees.selection.race import Race
from pacjax._measures.aim import Aim
from pacjax.measures import CVaR, Mean


class Drawn:
    """`draw(random, is_last, size)` gives a row for each policy. Draws of shape (1, size) are common to all."""

    def __init__(self, draw: Callable, policies: int, seed: int) -> None:
        self.draw = draw
        self.policies = policies
        self.seed = seed

    def totals(self, rows, first, size):
        random = np.random.default_rng([self.seed, first])
        is_last = (np.arange(self.policies) == self.policies - 1)[:, None]
        return pj.Totals(np.asarray(self.draw(random, is_last, size)[rows], np.float32), {})


def race(draw, policies, seed, epsilon, delta=0.1, *, budget=math.inf, steps=1, measure=None, constraint=None):
    measure = measure or Mean()
    constraints = () if constraint is None else (constraint,)

    def columns():
        return Columns(policies, None)

    contest = approximate.NormalContest(measure, 1, columns(), delta / (1 + len(constraints)), 0.0)
    checks = [approximate.NormalSlackCheck(each, columns(), columns(), delta / 4) for each in constraints]
    pace = Pace(epsilon, budget, 2**31 - 1, approximate.first_round(policies, steps, None))
    run = Race(Drawn(draw, policies, seed), policies, Aim(measure, constraints, 1), contest, checks, pace)
    run.run(progress=False)
    return run


def noise(random, is_last, size):
    return random.standard_normal((len(is_last), size))


def common(random, size):
    return random.standard_normal((1, size))


def jackpot(random, size, chance):
    return (random.random((1, size)) < chance) / chance


# In each, the last policy is better than all the others by 0.51.
def slippage(random, is_last, size):
    return 0.51 * is_last + 3 * noise(random, is_last, size)


def skewed_best(random, is_last, size):
    return np.where(is_last, np.exp(2 * common(random, size) - 2), 0.49 + 0.05 * noise(random, is_last, size))


def all_equal_at_first(random, is_last, size):
    return np.where(is_last, jackpot(random, size, 0.01), 0.49)


def constant_difference_at_first(random, is_last, size):
    return all_equal_at_first(random, is_last, size) + common(random, size)


def coinciding_at_first(random, is_last, size):
    return 0.51 * is_last * jackpot(random, size, 0.01) + common(random, size)


def rivals_hide_disasters(random, is_last, size):
    disasters = (random.random((len(is_last), size)) < 0.03) / 0.03
    return np.where(is_last, 0, 0.49 - disasters) + 0.1 * noise(random, is_last, size)


def jackpot_in_noise(random, is_last, size):
    return all_equal_at_first(random, is_last, size) + 0.1 * noise(random, is_last, size)


HARD = [slippage, skewed_best, all_equal_at_first, constant_difference_at_first, coinciding_at_first]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "policies", "steps"),
    [
        *((draw, 3, 1) for draw in (slippage, skewed_best, jackpot_in_noise)),
        (jackpot_in_noise, 64, 1),
        # Long episodes get the shortest first round, of 128 scenarios here.
        *((draw, 64, 1000) for draw in (*HARD, rivals_hide_disasters)),
    ],
)
def test_errors_stay_within_one_and_a_half_delta(draw, policies, steps):
    wrong = [race(draw, policies, seed, 0.5, steps=steps).leader != policies - 1 for seed in range(27)]
    assert np.mean(wrong) <= 0.15


def test_policies_that_coincide_do_not_race_for_ever():
    def draw(random, is_last, size):
        return 0 * is_last + common(random, size)

    assert race(draw, 20, 0, 0.01).n < 8000
    assert race(lambda random, is_last, size: np.ones((len(is_last), size)), 20, 0, 0.01).n < 8000


def test_a_budget_is_spent_and_its_gap_is_true():
    means = np.linspace(-1, 0, 100)[:, None]

    def draw(random, is_last, size):
        return means + 3 * noise(random, is_last, size)

    small, large = (
        [race(draw, 100, seed, None, budget=budget, steps=1000) for seed in range(6)] for budget in (20_000, 100_000)
    )
    assert all(19_900 < run.spent <= 20_000 for run in small)
    assert all(-means[run.leader] <= run.gap for run in small + large)
    assert np.median([run.gap for run in large]) < np.median([run.gap for run in small]) / 2


@pytest.mark.slow
def test_an_infeasible_policy_neither_wins_nor_drops_the_best():
    """Only the last meets the limit. The others miss it by just more than the tolerance, and so look better."""

    def draw(random, is_last, size):
        return np.where(is_last, -0.11, 0.11) + noise(random, is_last, size)

    limit = Mean().at_most(0.0, tolerance=0.1)
    assert np.mean([race(draw, 30, seed, 0.01, constraint=limit).leader != 29 for seed in range(40)]) <= 0.15


def test_a_measure_is_still_right_when_its_scenarios_are_forgotten(monkeypatch):
    """The lowest tenth of a standard normal has a mean of -1.755."""
    monkeypatch.setattr(blocks, "_REMEMBERED", 2**13)
    monkeypatch.setattr(blocks, "_IN_A_BLOCK", 2**10)

    def draw(random, is_last, size):
        return np.where(is_last, 1, 1.2) * noise(random, is_last, size) + 0.25 * ~is_last

    run = race(draw, 12, 0, 0.05, measure=CVaR(0.1))
    assert run.leader == 11 and run.n > 2**10
    assert run.estimates[0].value[11] == pytest.approx(-1.755, abs=0.1)


def test_columns_hold_the_sums_of_their_scenarios():
    values = np.random.default_rng(0).random((3, 50))
    columns = Columns(3, replicates=8)
    rows = np.array([2, 0, 1])
    for first, stop in (0, 3), (3, 5), (5, 30), (30, 50):
        columns.add(rows, values[rows, first:stop], first)
    sums = np.stack([values[:, column::8].sum(1) for column in range(8)], 1)
    np.testing.assert_allclose(columns.sums(np.arange(3)), sums)
    assert columns.counts.tolist() == [7, 7, 6, 6, 6, 6, 6, 6]
