import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pacjax as pj

KEY = jax.random.key(0)


def walk(state, drift, key):
    first, second = jax.random.split(key)
    move = drift + jax.random.normal(first) + jax.random.normal(second)
    return {"x": state["x"] + move, "key": second}, move


WALK = pj.Simulator(lambda key: {"x": jax.random.normal(key), "key": key}, walk, 1.0, noise="key")


@pytest.mark.slow
def test_keys_are_common_to_policies_and_independent_across_steps_and_scenarios(monkeypatch):
    monkeypatch.setattr("pacjax._simulate.shapes._LONG_JOB", 1)
    drifts = pj.policies.Function(lambda drift, state: drift, np.array([0.0, 1.0]), batch_ndim=1)
    paths = pj.rollout(WALK, drifts, pj.Scenarios(KEY, 2000, 4))
    still, drifting = np.asarray(paths.rewards)
    np.testing.assert_allclose(drifting - still, 1, atol=1e-5)
    assert stats.kstest(np.asarray(paths.states["x"])[0, :, -1] / 3, "norm").pvalue > 1e-3
    np.testing.assert_allclose(np.cov(still.T), 2 * np.eye(4), atol=0.2)
    fewer = pj.returns(WALK, lambda state: 0.0, pj.Scenarios(KEY, 3, 2))
    np.testing.assert_allclose(fewer, still[:3, :2].sum(1), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("state", [None, KEY])
def test_an_unrolled_loop_takes_a_state_that_is_empty_or_a_key(monkeypatch, state):
    monkeypatch.setattr("pacjax._simulate.shapes._LONG_JOB", 1)
    model = pj.Simulator(
        lambda key: state, lambda state, action, key: (state, jax.random.uniform(key)), 1.0, noise="key"
    )
    result = pj.evaluate(model, lambda state: 0.0, pj.Scenarios(KEY, 500, 20))
    assert abs(result.value - 10) < 4 * result.stderr


@pytest.mark.slow
def test_a_state_that_holds_a_key_can_end_its_episode():
    def step(key, action, fresh):
        return fresh, 1.0, jax.random.bernoulli(key, 0.25)

    model = pj.Simulator(lambda key: key, step, 1.0, noise="key")
    result = pj.evaluate(model, lambda key: jnp.zeros(()), pj.Scenarios(KEY, 4000, 100))
    assert abs(result.value - 4) < 4 * result.stderr


def test_another_word_for_noise_is_refused():
    with pytest.raises(ValueError, match="""noise must be a count, a shape or "key", not 'keys'"""):
        pj.Simulator(lambda key: 0, walk, noise="keys")
