"""The unit of reward changes nothing, and an offset changes only what rounding must."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from guarantees.shared import (
    TWO_ARMS,
    bandit,
    coins,
    gaussian,
    holds,
    scaled,
)

import pacjax as pj

UNITS = [1e-30, 1e-19, 1e19, 1e30]
MEANS = np.array([0.5, 1.5])


@pytest.mark.parametrize(
    "method",
    [
        None,
        pj.bounds.Catoni(),
        *(
            pytest.param(bound, marks=pytest.mark.slow)
            for bound in (pj.bounds.Hoeffding(), pj.bounds.EmpiricalBernstein(), pj.bounds.MedianOfMeans())
        ),
    ],
    ids=lambda bound: getattr(bound, "name", "default"),
)
def test_certificates_scale_with_the_unit(key, method):
    def limits(unit):
        result = pj.certify(coins(unit), TWO_ARMS, key, 1000, method=method)
        return np.array([result.lower, result.value, result.upper], float) / unit

    for unit in UNITS:
        np.testing.assert_allclose(limits(unit), limits(1.0), rtol=1e-4)


def test_a_tiny_jackpot_is_covered(key):
    model = bandit([[0, 1e-20]] * 2, [[0.5, 0.5], [0.99, 0.01]])
    results = [pj.certify(model, TWO_ARMS, key, 1000) for key in jax.random.split(key, 20)]
    assert sum(holds(result, [1e-20, 2e-22]).all() for result in results) >= 17


def test_unbounded_rewards_scale_with_the_unit(key):
    def limits(unit):
        model = pj.MDP(np.ones((1, 2, 1)), pj.rewards.normal(unit * np.array([[0.2, 0.7]]), unit), 0.5)
        result = pj.certify(model, TWO_ARMS, key, 1000)
        return np.array([result.lower, result.value, result.upper], float) / unit

    for unit in UNITS:
        np.testing.assert_allclose(limits(unit), limits(1.0), rtol=1e-4)


def test_standard_errors_scale_with_the_unit(key):
    scenarios = pj.Scenarios(key, 1000, 16)
    returns = np.asarray(pj.returns(coins(), TWO_ARMS, scenarios), float)
    for unit in UNITS:
        result = pj.evaluate(coins(unit), TWO_ARMS, scenarios)
        np.testing.assert_allclose(result.value, unit * returns.mean(1), rtol=1e-5)
        np.testing.assert_allclose(result.stderr, unit * returns.std(1, ddof=1) / np.sqrt(1000), rtol=1e-5)


def test_sample_sizes_do_not_depend_on_the_unit(key):
    def sizes(unit):
        until = pj.certify(coins(unit), TWO_ARMS, key, epsilon=0.05 * unit)
        race = pj.select(coins(unit), TWO_ARMS, key, 0.05 * unit)
        assert until.epsilon <= 0.05 * unit and race.index == 1
        return [until.n, until.horizon, race.n, *pj.plan(coins(unit), TWO_ARMS, 0.05 * unit).n]

    np.testing.assert_allclose(list(map(sizes, UNITS)), [sizes(1.0)] * len(UNITS), rtol=0.01)


@pytest.mark.slow
def test_identification_and_heavy_tailed_races_scale_with_the_unit(key):
    scenarios = pj.Scenarios(key, 1000, 16)
    returns = np.asarray(pj.returns(coins(), TWO_ARMS[1], scenarios), float)

    def numbers(unit):
        found = pj.identify(coins(unit), TWO_ARMS, scenarios, unit * returns)
        race = pj.select(gaussian(0, 1, unit=unit), scaled(jnp.array([0.2, 0.8])), key, 3 * unit)
        return [found.index, float(found.mismatch[0]) / unit, float(found.epsilon) / unit, race.index, race.n]

    np.testing.assert_allclose(list(map(numbers, UNITS)), [numbers(1.0)] * len(UNITS), rtol=1e-3)


@pytest.mark.parametrize("offset", [1e3, -1e5, 1e7, 1e12])
def test_an_offset_costs_only_its_rounding(key, offset):
    plain = pj.certify(coins(), TWO_ARMS, key, 1000)
    result = pj.certify(coins(offset=offset), TWO_ARMS, key, 1000)
    assert holds(result, 2 * offset + MEANS).all()
    assert result.epsilon < 1.1 * plain.epsilon + 2e-5 * abs(offset)
