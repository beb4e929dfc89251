import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import problem

import pacjax as pj
from pacjax import methods
from pacjax.policies import Categorical, Controller, Recurrent, Softmax

TASK = problem(4, 2, 3, ends=0.1, discount=0.7)
MODEL = TASK.model()
TIGER = pj.domains.tiger(discount=0.7)
LOGITS = np.random.default_rng(0).normal(size=(4, 2))
soft = jax.nn.softmax


def test_the_exact_gradient_is_that_of_finite_differences():
    def value(logits):
        return TASK.values([np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)])[0]

    steps = 1e-5 * np.eye(8).reshape(8, 4, 2)
    wanted = [(value(LOGITS + step) - value(LOGITS - step)) / 2e-5 for step in steps]
    gradient = jax.grad(lambda x: methods.Exact.value(MODEL, Softmax(x), None))(LOGITS)
    np.testing.assert_allclose(gradient.ravel(), wanted, atol=1e-5)


def last_observation(x):
    """A recurrent policy, and the controller that does the same on the tiger problem."""
    return Recurrent(lambda x, memory, seen: (memory + x[seen], 0 * memory), jnp.zeros(3), x, logits=True)


class Tempered(Softmax):
    def probabilities_at(self, observation, num_actions=None):
        return soft(self.logits[observation] / 2)


SCORED = {
    "softmax": (MODEL, (4, 2), Softmax, None),
    "time limit": (MODEL.with_time_limit(2), (4, 2), Softmax, None),
    "own class": (MODEL, (4, 2), Tempered, lambda x: Softmax(x / 2)),
    "network": (MODEL, (4, 2), lambda x: Categorical(lambda x, s: jnp.tanh(x[s]), x), None),
    "stages": (MODEL, (2, 4, 2), lambda x: pj.policies.NonStationary(Softmax(x)), None),
    "controller": (
        TIGER,
        (16,),
        lambda x: Controller(soft(x[:6].reshape(2, 3)), soft(x[6:14].reshape(2, 2, 2)), soft(x[14:])),
        None,
    ),
    "recurrent": (TIGER, (3, 3), last_observation, Softmax),
    "profile": (pj.domains.fishery(discount=0.7), (2, 3, 2), lambda x: pj.policies.Profile(*map(Softmax, x)), None),
}


@pytest.mark.parametrize("kind", [k if k == "softmax" else pytest.param(k, marks=pytest.mark.slow) for k in SCORED])
def test_the_score_function_gradient_is_the_exact_one(key, kind):
    model, shape, make, twin = SCORED[kind]
    x = jnp.asarray(np.random.default_rng(1).normal(size=shape))
    exact = jax.jit(jax.grad(lambda x: pj.exact_value(model, (twin or make)(x), 10).ravel()[0]))(x)

    def estimate(key):
        return jax.grad(lambda x: pj.score_function_value(model, make(x), pj.Scenarios(key, 500, 10)).ravel()[0])(x)

    samples = np.asarray(jax.lax.map(estimate, jax.random.split(key, 100)))
    np.testing.assert_array_less(np.abs(samples.mean(0) - exact), 4.5 * samples.std(0) / 10 + 1e-5)
    assert samples.std(0).max() / 10 < 0.05 * np.abs(exact).max()


def test_scenarios_without_a_horizon_run_to_the_time_limit(key):
    counter = pj.MDP(np.ones((1, 2, 1)), 1.0, 1.0, time_limit=130)
    assert pj.score_function_value(counter, Softmax([[0.0, 0.0]]), pj.Scenarios(key, 2)) == 130


def test_a_policy_that_does_not_act_by_its_probabilities_has_no_score(key):
    class Contrary(Softmax):
        def act(self, observation, noise):
            return 1 - super().act(observation, noise)

    with pytest.raises(TypeError, match="override"):
        pj.score_function_value(MODEL, Contrary(LOGITS), pj.Scenarios(key, 2))
