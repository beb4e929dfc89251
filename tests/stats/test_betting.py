"""Betting beside the best bet in hindsight, and where its bold bettor is ruined."""

import itertools

import numpy as np
import pytest
from scipy import optimize
from stats.test_bounds import DELTA, LEVEL, TRIALS, fixed, goal, intervals, misses

import pacjax as pj


def least_reach(x):
    """How far below the mean of samples in [0, 1] the best constant stake in hindsight puts the limit."""

    def excess(m):
        best = optimize.minimize_scalar(lambda stake: -np.log1p(stake * (x / m - 1)).sum(), bounds=(0, 1))
        return -best.fun - LEVEL

    return x.mean() - optimize.brentq(excess, 1e-9, x.mean())


@pytest.mark.parametrize("centre", [-0.98, -0.8, 0.0])
def test_a_loose_range_costs_little_more_than_it_must(centre):
    samples = np.random.default_rng(0).uniform(centre - 0.001, centre + 0.001, (500, TRIALS))
    value, lower, upper = (np.asarray(x)[0] for x in fixed(pj.bounds.Betting(), samples, 1))
    x = (samples[:, 0] + 1) / 2
    # The bold bettor has two thirds of the capital. Its stake and its first segment cost a hundredth each.
    most = 1.025 * (LEVEL + np.log(3 / 2)) / LEVEL
    assert 1 <= (value - lower) / 2 / least_reach(x) < most
    assert 1 <= (upper - value) / 2 / least_reach(1 - x) < most


@pytest.mark.parametrize("chance", [0.0005, 0.003, 0.01])
def test_coverage_when_a_rare_sample_lies_at_the_end_of_the_range(chance):
    is_rare = np.random.default_rng(1).random((500, TRIALS)) < chance
    for usual, rare in (-0.9, -1.0), (-0.9, 1.0):
        samples = np.where(is_rare, rare, usual).astype(np.float32)
        mean = usual + chance * (rare - usual)
        # Each limit has half of delta.
        assert misses(fixed(pj.bounds.Betting(), samples, 1), mean).mean() <= DELTA / 2 + 0.015
        rounds = tuple(itertools.pairwise((0, 10, 25, 60, 150, 400)))
        looks = intervals(pj.bounds.Betting(), samples[:400], goal(1, radius=0.2), rounds)
        assert np.any([misses(look, mean) for look in looks], 0).mean() <= DELTA / 2 + 0.015
