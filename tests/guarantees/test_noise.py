"""Unbounded rewards whose means are known."""

import jax
import numpy as np
import pytest
from guarantees.shared import holds

import pacjax as pj

MOVES = np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.6, 0.4], [0.2, 0.8]]])
MEANS = np.array([[0.0, 0.3], [1.0, 0.6]])
POLICIES = pj.policies.Tabular([[[0.5, 0.5]] * 2, [[0.1, 0.9]] * 2])
VALUES = np.array(
    [
        np.linalg.solve(np.eye(2) - 0.8 * np.einsum("sa,sat->st", table, MOVES), (table * MEANS).sum(1))[0]
        for table in np.asarray(POLICIES.probabilities, float)
    ]
)


def noisy(std):
    return pj.MDP(MOVES, pj.rewards.normal(MEANS, std), 0.8)


@pytest.mark.slow
def test_noise_costs_no_width(key):
    plain = pj.certify(pj.MDP(MOVES, MEANS, 0.8), POLICIES, key, 2000)
    for std in 1e-6, 1e6:
        result = pj.certify(noisy(std), POLICIES, key, 2000)
        assert result.method == "betting" and holds(result, VALUES).all() and "stated mean" in str(result)
        assert result.epsilon < 1.2 * plain.epsilon


@pytest.mark.slow
def test_the_paths_are_those_of_the_noisy_model(key):
    model = pj.POMDP(MOVES, [[0.8, 0.2], [0.3, 0.7]], pj.rewards.normal(MEANS, 1e-6), 0.8)
    result = pj.certify(model, POLICIES, key, 100)
    np.testing.assert_allclose(result.value, pj.evaluate(model, POLICIES, result.scenarios).value, atol=1e-4)


@pytest.mark.slow
def test_coverage(key):
    model = pj.MDP(MOVES, pj.rewards.pareto(MEANS, 1.5), 0.8)
    results = jax.jit(jax.vmap(lambda key: pj.certify(model, POLICIES, key, 100, 0.2)))(jax.random.split(key, 500))
    assert holds(results, VALUES).all(-1).mean() >= 0.8


class Telling(pj.AbstractModel):
    """Shows the last reward to the policy."""

    discount: float = 1.0
    time_limit = 2
    draws = 1

    def init(self, noise):
        return 0.0

    def step(self, state, action, noise):
        reward = pj.inverse_cdf.normal(noise[0])
        return pj.Step(reward, reward)

    def tables(self):
        return pj.MDP(np.ones((1, 1, 1)), pj.rewards.normal(0, 1))


@pytest.mark.slow
def test_the_noise_is_kept_where_it_could_be_seen_or_is_asked_for(key):
    own_steps = pj.certify(Telling(), lambda last: 0, key, 1000)
    assert own_steps.method == "Catoni" and holds(own_steps, 0.0) and own_steps.epsilon > 0.1
    asked = pj.certify(noisy(10.0), POLICIES, key, 1000, method=pj.bounds.Catoni())
    assert holds(asked, VALUES).all() and asked.epsilon > 1
