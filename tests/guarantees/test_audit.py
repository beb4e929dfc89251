"""Declarations that the samples refute must raise, and true ones must not."""

import jax.numpy as jnp
import numpy as np
import pytest
from guarantees.shared import (
    gaussian,
    holds,
    scaled,
    walk,
)
from reference import assert_refused

import pacjax as pj


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1.5, np.nan])
def test_a_return_outside_the_declared_range_raises(key, scale):
    model = walk(reward_range=(0, 1))

    scales = jnp.array([1, scale])
    assert_refused("Policy 1 had a return that is outside", lambda s: pj.certify(model, scaled(s), key, 100), scales)
    with pytest.raises(ValueError, match="The baseline had a return"):
        pj.certify(model, scaled(scales[0]), key, 100, baseline=scaled(scales[1]))


def test_a_single_reward_outside_its_range_raises_though_the_return_is_inside(key):
    def step(t, action, u):
        return t + 1, jnp.where(t == 3, action, 0.0)

    model = pj.Simulator(lambda u: 0, step, 0.5, reward_range=(0, 1))
    assert holds(pj.certify(model, scaled(jnp.array([0.0, 1.0])), key, 100), [0, 0.125]).all()
    with pytest.raises(ValueError, match=r"Policy 1 .* outside the declared reward_range"):
        pj.certify(model, scaled(jnp.array([0.0, 1.1])), key, 100)


@pytest.mark.slow
def test_a_return_outside_its_return_range_raises(key):
    with pytest.raises(ValueError, match="outside the declared range by"):
        pj.certify(walk(return_range=(0, 2)), scaled(jnp.array(2.0)), key, 100)
    with pytest.raises(ValueError, match="contradict"):
        pj.certify(walk(reward_range=(2, 3), return_range=(0, 2)), scaled(jnp.array(2.0)), key, 100)


IDLE = scaled(jnp.zeros(2))
FALSE = [
    (3, 1, "above"),
    (1.1, 1, "above"),
    (-0.1, 1, "below"),
    (1.5, 0, "above"),
    (0.5, 100, "farther"),
    (0.5, 3, "farther"),
]


@pytest.mark.parametrize(("mean", "std", "cause"), FALSE)
@pytest.mark.parametrize("unit", [1e-25, 1.0, 1e25])
def test_a_false_mean_range_or_standard_deviation_raises(key, mean, std, cause, unit):
    with pytest.raises(ValueError, match=f"Policy 0 had returns that refute.*{cause if std < 100 else ''}"):
        pj.certify(gaussian(mean, std, unit=unit), IDLE, key, 2000)


def test_a_mean_that_is_barely_outside_its_range_is_not_clipped_into_it(key):
    result = pj.certify(gaussian(1.01, 1), IDLE, key, 2000)
    assert holds(result, 10.1).all() and (result.upper > 10.2).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "verb",
    [
        pytest.param(lambda model, key: pj.certify(model, IDLE, key, epsilon=1.0), id="epsilon"),
        pytest.param(
            lambda model, key: pj.certify(model, IDLE, key, 2000, method=pj.bounds.MedianOfMeans()), id="median"
        ),
        pytest.param(lambda model, key: pj.select(model, IDLE, key, 1.0), id="select"),
        pytest.param(
            lambda model, key: pj.identify(model, IDLE, pj.Scenarios(key, 500), np.full(500, 5.0)), id="identify"
        ),
    ],
)
def test_every_verb_and_bound_checks(key, verb):
    for mean, std in (3, 1), (0.5, 100):
        with pytest.raises(ValueError, match="refute"):
            verb(gaussian(mean, std), key)


@pytest.mark.slow
def test_the_check_runs_under_jit_and_on_baselines_and_observed_returns(key):
    assert_refused("refute", lambda model: pj.certify(model, IDLE, key, 2000, horizon=80), gaussian(3, 1))
    with pytest.raises(ValueError, match="The baseline had returns that refute"):
        pj.certify(gaussian(0.5, 1), IDLE, key, 2000, baseline=scaled(jnp.array(3.0)))
    with pytest.raises(ValueError, match="The unknown policy had returns that refute"):
        pj.identify(gaussian(0.5, 1), IDLE, pj.Scenarios(key, 500), np.full(500, 30.0))


@pytest.mark.slow
def test_a_race_names_the_policy_that_fails_late(key):
    def step(state, action, u):
        return state, jnp.where(u < 0.001, action, u)

    model = pj.Simulator(lambda u: 0, step, 0.0, reward_range=(0, 1))
    with pytest.raises(ValueError, match="Policy 1, 1 had"):
        pj.select(model, scaled(jnp.array([[1.0, 1, 1], [1, 2, 1]])), key, 1e-3, horizon=1)
