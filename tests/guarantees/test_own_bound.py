"""A bound made from public names alone runs through every verb."""

import jax.numpy as jnp
import numpy as np
import pytest
from guarantees.shared import (
    TWO_ARMS,
    coins,
    fishery,
    holds,
)

import pacjax as pj


class Stitched(pj.bounds.AbstractBound):
    """Hoeffding's bound, with a share 1 / (n (n + 1)) of the failure probability for each sample size."""

    name = "stitched"
    anytime = True
    standing = "valid, and mine"

    def interval(self, history: pj.bounds.History, goal: pj.bounds.Goal) -> pj.bounds.Interval:
        whole = history.whole
        level = goal.level + jnp.log(whole.size) + jnp.log1p(whole.size)
        return pj.bounds.Interval.around(whole.mean, goal.span * jnp.sqrt(level / (2 * whole.size)))

    def radius(self, n, level, span, std):
        return span * np.sqrt((level + np.log(n * (n + 1))) / (2 * n))


class Chebyshev(pj.bounds.AbstractBound):
    """For a fixed size only. It needs no range, and spends only half of delta."""

    name = "Chebyshev"
    needs_range = False
    scope = "Just these."

    def level(self, delta, intervals):
        return np.log(4 * intervals / delta)

    def interval(self, history, goal):
        mean = history.segments.mean[0]
        radius = goal.std * jnp.sqrt(jnp.exp(goal.level) / goal.n)
        return mean, mean - radius, mean + radius

    def radius(self, n, level, span, std):
        return std * np.sqrt(np.exp(level) / n)


MEANS = np.array([0.5, 1.5])


def test_certify_with_n_epsilon_and_a_baseline(key):
    fixed = pj.certify(coins(), TWO_ARMS, key, 1000, method=Stitched())
    assert holds(fixed, MEANS).all() and "By stitched" in str(fixed)
    assert fixed.epsilon == pytest.approx(Stitched().radius(1000, np.log(80), 2, 1), rel=1e-2)
    until = pj.certify(coins(), TWO_ARMS, key, epsilon=0.05, method=Stitched())
    assert holds(until, MEANS).all() and 0.045 < until.epsilon <= 0.05
    paired = pj.certify(coins(), TWO_ARMS, key, 1000, baseline=TWO_ARMS[0], method=Stitched())
    assert holds(paired, MEANS - MEANS[0]).all()

    plan = pj.plan(coins(), TWO_ARMS, 0.05, method=Stitched())
    assert plan["stitched"] == pytest.approx(until.n, rel=0.1) and plan.standing[-1] == "valid, and mine"


def test_select_and_identify(key):
    race = pj.select(coins(), TWO_ARMS, key, 0.05, method=Stitched())
    assert race.index == 1 and race.method == "stitched"
    model, scenarios = coins().with_time_limit(5), pj.Scenarios(key, 500)
    found = pj.identify(model, TWO_ARMS, scenarios, pj.returns(model, TWO_ARMS[1], scenarios), method=Stitched())
    assert found.index == 1
    assert found.epsilon == pytest.approx(Stitched().radius(500, np.log(80), 2 * 1.9375, 1), rel=1e-2)


def test_certify_nash(key):
    game, profiles = fishery()
    gains = np.asarray(pj.deviation_gains(game, pj.exact_value(game, profiles)))
    found = pj.certify_nash(game, profiles, key, 5000, index=(2, 0), method=Stitched())
    assert holds(found, gains[2, 0]).all() and "By stitched" in str(found)


def test_a_bound_sets_its_own_union_scope_and_size(key):
    result = pj.certify(coins(), TWO_ARMS, key, 1000, method=Chebyshev())
    assert result.epsilon == pytest.approx(np.sqrt(160 / 1000), rel=1e-2) and "Just these." in str(result)
    planned = pj.certify(coins(), TWO_ARMS, key, epsilon=0.2, method=Chebyshev())
    assert planned.n == pytest.approx(4000, rel=0.05) and planned.epsilon <= 0.2
    with pytest.raises(ValueError, match="fixed beforehand"):
        pj.select(coins(), TWO_ARMS, key, method=Chebyshev())


def test_rounds_that_overlap_are_refused(key):
    class Twice(Chebyshev):
        def rounds(self, n, level):
            return [np.array([0, n])] * 2

    with pytest.raises(ValueError, match="must run from 0 to 1,000"):
        pj.certify(coins(), TWO_ARMS, key, 1000, method=Twice())
