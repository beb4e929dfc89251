"""JAX's aids to debugging work around and inside pacjax's calls."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj

KEY = jax.random.key(0)


def order_up_to(level, stock):
    return jnp.maximum(level - stock, 0)


def shop():
    def step(stock, order, u):
        sold = jnp.minimum(stock, 12 * u)
        return stock - sold + order, (5 * sold - 3 * order) / 100

    return pj.Simulator(lambda u: 10.0, step, 0.5, reward_range=(-2, 3))


def rules():
    return pj.policies.grid(lambda level: pj.policies.Function(order_up_to, level), [3.0, 10.0, 12.0])


def explored(agent):
    return pj.explore(pj.domains.river_swim(), agent, KEY, episodes=2, episode_length=3, runs=2).returns


CALLS = {
    "evaluate": lambda: pj.evaluate(shop(), rules(), pj.Scenarios(KEY, 3, 3)).value,
    "certify": lambda: pj.certify(shop(), rules(), KEY, 8).lower,
    "search": lambda: pj.search(shop(), rules()[0], KEY, steps=2, n=4, horizon=3).policy.parameters,
    "Median-PAC": lambda: explored(pj.MedianPAC(3, 3, 1e4, 1.0)),
    "UCBVI": lambda: explored(pj.agents.UCBVI()),
}


@pytest.mark.parametrize("aid", [jax.checking_leaks, jax.disable_jit])
@pytest.mark.parametrize(
    "name", [name if name == "evaluate" else pytest.param(name, marks=pytest.mark.slow) for name in CALLS]
)
def test_an_aid_changes_no_result(aid, name):
    jax.clear_caches()  # Leaks are looked for only while tracing.
    with aid():
        aided = CALLS[name]()
    np.testing.assert_array_equal(aided, CALLS[name]())


def test_a_leak_of_the_users_own_is_reported():
    kept = []
    model = pj.Simulator(lambda u: 0, lambda state, action, u: (kept.append(u) or state, u))
    with jax.checking_leaks(), pytest.raises(Exception, match="Leaked trace"):
        pj.evaluate(model, lambda state: 0, pj.Scenarios(KEY, 2, 2))


@pytest.mark.parametrize("verb", [pj.evaluate, pj.rollout])
def test_a_small_call_prints_each_step_once(verb, capsys):
    def step(time, level, u):
        jax.debug.print("{} {}", level, time)
        return time + 1, u

    levels = pj.policies.grid(lambda level: pj.policies.Function(lambda level, time: level, level), range(3))
    verb(pj.Simulator(lambda u: 0, step), levels, pj.Scenarios(KEY, 2, 5))
    jax.effects_barrier()
    expected = 2 * [f"{level} {time}" for level in range(3) for time in range(5)]
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(expected)


@pytest.mark.parametrize("horizon", [4, pytest.param(37, marks=pytest.mark.slow)])
def test_a_step_that_checks_its_state_is_not_run_past_the_horizon(horizon):
    def step(time, action, u):
        time = eqx.error_if(time, time >= horizon, "too late")
        return time + 1, 1.0 * time

    def total(key, steps=horizon):
        return pj.evaluate(model, lambda time: 0, pj.Scenarios(key, 2, steps)).value

    model = pj.Simulator(lambda u: 0, step, discount=1.0)
    rewards = pj.rollout(model, lambda time: 0, pj.Scenarios(KEY, 2, horizon)).rewards
    np.testing.assert_array_equal(rewards, 2 * [range(horizon)])
    assert total(KEY) == jax.jit(total)(KEY) == sum(range(horizon))
    with pytest.raises(Exception, match="too late"):
        total(KEY, horizon + 1)
