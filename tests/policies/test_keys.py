"""Policies that take a JAX key, so that code which calls `jax.random` runs as it is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pacjax as pj

ECHO = pj.Simulator(lambda u: 0.0, lambda state, action, u: (state + 1, 1.0 * action), 1.0)


def jitter(centre, state, key):
    return centre + jax.random.normal(key)


def wander(scale, memory, state, key):
    memory = memory + scale * jax.random.normal(key)
    return memory, memory


def test_keys_are_new_at_each_step_and_common_to_the_policies(key):
    rules = pj.policies.Function(jitter, np.array([0.0, 5.0]), batch_ndim=1, noise="key")
    first, second = np.asarray(pj.rollout(ECHO, rules, pj.Scenarios(key, 500, 4)).actions)
    np.testing.assert_allclose(second - first, 5, atol=1e-5)
    assert stats.kstest(first.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(first.T) - np.eye(4)).max() < 4 / np.sqrt(500)


def test_another_form_is_refused():
    with pytest.raises(ValueError, match='noise must be a count, a shape or "key"'):
        pj.policies.Recurrent(wander, 0.0, 1.0, noise="keys")


@pytest.mark.slow
def test_a_recurrent_policy_draws_its_action_apart_from_its_own_noise(key):
    def cell(memory, state, u):
        return jnp.zeros(2), u

    policy = pj.policies.Recurrent(cell, 0.0, logits=True, noise=())
    shown = pj.policies.Recurrent(lambda memory, state, u: (u, u), 0.0, noise=())
    scenarios = pj.Scenarios(key, 1000, 2)
    actions = np.ravel(pj.rollout(ECHO, policy, scenarios).actions)
    own = np.ravel(pj.rollout(ECHO, shown, scenarios).actions)
    assert abs(np.corrcoef(actions, own)[0, 1]) < 4 / np.sqrt(2000)
    with pytest.raises(TypeError, match="score function needs"):
        pj.score_function_value(ECHO, policy, scenarios)


@pytest.mark.slow
def test_policies_with_keys_are_saved_and_differentiated(key, tmp_path):
    scenarios = pj.Scenarios(key, 50, 3)
    kinds = [
        lambda x: pj.policies.Function(jitter, x, noise="key"),
        lambda x: pj.policies.Recurrent(wander, 0.0, x, noise="key"),
    ]
    for make in kinds:
        pj.save(make(2.0), tmp_path / "policy.npz")
        loaded = pj.load(tmp_path / "policy.npz", like=make(0.0))
        np.testing.assert_array_equal(pj.returns(ECHO, loaded, scenarios), pj.returns(ECHO, make(2.0), scenarios))

    def value(scale):
        return pj.evaluate(ECHO, kinds[1](scale), scenarios).value

    assert jax.grad(value)(2.0) == pytest.approx(float(value(2.0)) / 2, rel=1e-4)


@pytest.mark.slow
def test_a_flax_policy_samples_as_it_does_alone(key, tmp_path):
    nn = pytest.importorskip("flax.linen")

    class Actor(nn.Module):
        @nn.compact
        def __call__(self, observation):
            hidden = nn.Dropout(0.3, deterministic=False)(nn.tanh(nn.Dense(8)(observation[None])))
            return jax.random.categorical(self.make_rng("action"), nn.Dense(3)(hidden))

    def act(weights, observation, key):
        dropout, action = jax.random.split(key)
        return Actor().apply(weights, observation, rngs={"dropout": dropout, "action": action})

    weights = jax.jit(jax.vmap(lambda key: Actor().init(key, jnp.zeros(()))))(jax.random.split(key, 2))
    actors = pj.policies.Function(act, weights, batch_ndim=1, noise="key")
    pj.save(actors, tmp_path / "actors.npz")
    scenarios = pj.Scenarios(key, 20, 5)
    paths = pj.rollout(ECHO, pj.load(tmp_path / "actors.npz", like=actors), scenarios)

    words, _ = scenarios.noise(policy_draws=2)
    over_steps = jax.vmap(act, (None, 0, 0))
    alone = jax.jit(jax.vmap(jax.vmap(over_steps, (None, None, 0)), (0, None, None)))
    np.testing.assert_array_equal(paths.actions, alone(weights, jnp.arange(5.0), jax.random.wrap_key_data(words)))
    assert set(np.ravel(paths.actions)) == {0, 1, 2}
