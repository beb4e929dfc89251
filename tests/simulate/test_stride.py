"""The loop's tricks for light simulators change no result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax._base.backend import FUSES_LOOPS
from pacjax._simulate import shapes
from pacjax._simulate.job import Simulation
from pacjax._simulate.outputs import Everything

KEY = jax.random.key(0)


def sell(pipeline, order, u):
    demand = jnp.floor(10 * u)
    sold = jnp.minimum(pipeline[0], demand)
    return (
        (pipeline[0] - sold + pipeline[1], order),
        demand - sold,
        {"demand": demand, "short": demand - sold, "order": order},
    )


def rules(levels):
    return pj.policies.Function(lambda level, pipeline: jnp.maximum(level - sum(pipeline), 0), levels, batch_ndim=1)


def by_hand(levels, demands):
    stock = coming = short = np.zeros((len(levels), len(demands)))
    for demand in demands.T:
        sold = np.minimum(stock, demand)
        short = short + demand - sold
        stock, coming = stock - sold + coming, np.maximum(levels[:, None] - stock - coming, 0)
    return short


@pytest.mark.parametrize(
    ("count", "n", "horizon"),
    [
        (75, 300, 37),
        pytest.param(1000, 9, 22, marks=pytest.mark.slow),
        pytest.param(5, 1000, 17, marks=pytest.mark.slow),
    ],
)
def test_strips_and_unrolled_steps_give_the_plain_loops_returns(monkeypatch, count, n, horizon):
    monkeypatch.setattr(shapes, "_LONG_JOB", 1)
    shop = pj.Simulator(lambda u: (0.0, 0.0), sell, 1.0)
    levels = np.arange(count) % 23.0
    uniforms = np.random.default_rng(0).integers(0, 64, (n, horizon)) / 64
    scenarios = pj.Scenarios.recorded(uniforms)
    plan = Simulation(shop, rules(levels), scenarios, Everything(n=n, records=0)).plan(0)
    monkeypatch.setattr(shapes, "reusable", lambda load: plan.shape)
    if jax.default_backend() == "cpu" and FUSES_LOOPS:
        assert (plan.shape.unrolls, plan.shape.strip < plan.shape.policies) == (True, True)

    totals = pj.returns(shop, rules(levels), scenarios, metrics=True)
    demands = np.floor(10 * uniforms)
    np.testing.assert_array_equal(totals.returns, by_hand(levels, demands))
    np.testing.assert_array_equal(totals.metrics["demand"][-1], demands.sum(1))
    np.testing.assert_array_equal(totals.metrics["short"], totals.returns)
    assert not totals.metrics["order"][0].any()
    assert totals.metrics["order"][1].all()


@pytest.mark.slow
def test_a_fault_in_a_strip_names_its_policy(monkeypatch):
    monkeypatch.setattr(shapes, "_LONG_JOB", 1)
    model = pj.Simulator(lambda u: 0, lambda state, action, u: (state, u), num_actions=41)
    actions = pj.policies.Function(lambda action, state: action, np.arange(75), batch_ndim=1)
    with pytest.raises(ValueError, match="Policy 41: It chose an action that is out of range"):
        pj.evaluate(model, actions, pj.Scenarios(KEY, 200, 20))


@pytest.mark.slow
def test_gradients_pass_through_strips_and_through_the_noise(monkeypatch):
    monkeypatch.setattr(shapes, "_LONG_JOB", 1)
    scenarios = pj.Scenarios(KEY, 128, 20)

    def value(scale, gains):
        model = pj.Simulator(lambda p, u: 0.0, lambda p, x, a, u: (x + p * u, a * x), 1.0, parameters=scale)
        policies = pj.policies.Function(lambda gain, x: gain, gains, batch_ndim=1)
        return pj.evaluate(model, policies, scenarios).value.sum()

    gains = jnp.linspace(0, 1, 20)
    total, (by_scale, by_gain) = jax.value_and_grad(value, (0, 1))(2.0, gains)
    np.testing.assert_allclose(by_scale, total / 2, rtol=1e-5)
    np.testing.assert_allclose(by_gain, np.full(20, total / gains.sum()), rtol=1e-5)
