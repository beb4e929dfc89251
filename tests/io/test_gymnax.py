"""gymnax's environments, against its own rollouts and against finite differences."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_agrees

import pacjax as pj


@pytest.fixture
def gymnax():
    return pytest.importorskip("gymnax")


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("CartPole-v1", lambda x: (x[2] + 0.1 * x[3] > 0).astype(int)),
        pytest.param("Pendulum-v1", lambda x: -x[2:], marks=pytest.mark.slow),
        pytest.param("Catch-bsuite", lambda x: jnp.int32(0), marks=pytest.mark.slow),
    ],
)
def test_estimates_agree_with_its_own_rollouts(gymnax, key, name, rule):
    from gymnax.experimental import RolloutWrapper

    env, params = gymnax.make(name)
    params = params.replace(max_steps_in_episode=120)
    peer = RolloutWrapper(lambda _, x, key: rule(x), env=env, env_params=params)
    with jax.numpy_rank_promotion("allow"):
        theirs = peer.batch_rollout(jax.random.split(key, 4000), None)[-1].ravel()
    ours = pj.evaluate(pj.from_gymnax(env, params), rule, pj.Scenarios(key, 500, 200))
    assert_agrees(ours, theirs.mean())
    with pytest.raises(TypeError, match="gymnax environment"):
        pj.from_gymnax(3)


def constant(action):
    return pj.policies.Function(lambda action, observation: action * jnp.ones(1), action)


def test_a_gradient_includes_the_dynamics(gymnax, key):
    env, _ = gymnax.make("Pendulum-v1")
    model = pj.from_gymnax(env)

    def value(torque):
        return pj.evaluate(model, constant(torque), pj.Scenarios(key, 4, 10)).value

    assert jax.grad(value)(0.5) == pytest.approx(float(value(0.51) - value(0.49)) / 0.02, rel=0.02)
    assert not env.transition_gradients_enabled


class Drift:
    """Written as gymnax's own are, but with nothing of it: it pays its position, and then moves by the action."""

    default_params = types.SimpleNamespace(max_steps_in_episode=4)
    gain = 1.0

    def action_space(self, params):
        return None

    def reset_env(self, key, params):
        return jnp.zeros(1), jnp.zeros(1)

    def step_env(self, key, state, action, params):
        after = jax.jit(jax.lax.stop_gradient)(state + self.gain * action)
        return after, jax.lax.stop_gradient(after), state, False, {}

    def is_truncated(self, state, params):
        return False


def test_a_gradient_passes_stops_that_cannot_be_turned_off(key):
    model = pj.from_gymnax(Drift(), {}, time_limit=4)
    assert jax.grad(lambda action: pj.evaluate(model, constant(action), pj.Scenarios(key, 2)).value)(1.0) == 6


def test_a_changed_environment_is_seen(key):
    env = Drift()
    for env.gain in 1.0, 2.0:
        assert (
            pj.evaluate(pj.from_gymnax(env, {}, time_limit=4), constant(1.0), pj.Scenarios(key, 2)).value
            == 6 * env.gain
        )


def test_new_models_of_one_environment_compile_once(gymnax, key, compilations):
    def value():
        return float(pj.evaluate(pj.from_gymnax("Pendulum-v1"), constant(0.5), pj.Scenarios(key, 4, 10)).value)

    first = value()
    compilations.clear()
    assert value() == first and not compilations


def test_traced_parameters(gymnax, key):
    env, params = gymnax.make("Pendulum-v1")

    def value(params, **limit):
        return pj.evaluate(pj.from_gymnax(env, params, **limit), constant(0.5), pj.Scenarios(key, 4)).value

    several = [params.replace(g=g, max_steps_in_episode=10) for g in (10.0, 3.0)]
    stacked = jax.tree.map(lambda *leaves: jnp.array(leaves), *several)
    np.testing.assert_allclose(jax.jit(jax.vmap(value))(stacked), list(map(value, several)), rtol=1e-4)
    with pytest.raises(Exception, match="pass time_limit="):
        jax.block_until_ready(jax.jit(value)(params.replace(max_steps_in_episode=201)))


def test_an_override_that_would_be_bypassed_is_refused(gymnax):
    from gymnax.environments import CartPole

    for method in "step", "reset":
        with pytest.raises(ValueError, match=f"Mine overrides `{method}`"):
            pj.from_gymnax(type("Mine", (CartPole,), {method: lambda *arguments: None})())
    env = CartPole()
    env.step = lambda *arguments: None
    with pytest.raises(ValueError, match="instance of CartPole overrides `step`"):
        pj.from_gymnax(env)
    # gymnax's own override changes only what follows an episode.
    assert pj.from_gymnax("DeepSea-bsuite").time_limit == 8
    assert pj.from_gymnax(type("Endless", (CartPole,), {"is_truncated": lambda *arguments: False})()).time_limit is None
