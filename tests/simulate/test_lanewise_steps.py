"""Steps on small arrays, which the loop rewrites, against loops in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax as pj
from pacjax._simulate import shapes
from pacjax._simulate.stragglers import Packing

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
MIXING = RNG.normal(size=(3, 3)).astype(np.float32) / 3
WEIGHTS = RNG.normal(size=(5, 3, 16)).astype(np.float32), RNG.normal(size=(5, 16)).astype(np.float32) / 8


def drift(xp, x, push, u):
    """Its end depends on the noise alone, so that rounding cannot move it."""
    x = MIXING @ xp.roll(x, 1) + push + u[:3]
    return x, x @ x, u[3] < 0.05, {"most": x.max()}


def network(xp, weights, x):
    return xp.tanh(x @ weights[0]) @ weights[1]


MODEL = pj.Simulator(lambda u: jnp.ones(3), jax.jit(lambda *given: drift(jnp, *given)), 0.95, noise=4)
NETWORKS = pj.policies.Function(lambda weights, x: network(jnp, weights, x), WEIGHTS, batch_ndim=1)


def by_hand(weights, noise):
    """The return, the metric's total and the states."""
    states = [np.ones(3)]
    totals = np.zeros(2)
    for t, u in enumerate(noise):
        x, reward, done, metrics = drift(np, states[-1], network(np, weights, states[-1]), u)
        totals += 0.95**t * np.array([reward, metrics["most"]])
        states.append(x)
        if done:
            break
    return *totals, np.array(states)


@pytest.mark.parametrize(
    "packing",
    [Packing.NEVER, *(pytest.param(way, marks=pytest.mark.slow) for way in (Packing.BY_POLICY, Packing.ACROSS))],
)
def test_a_vector_state_under_networks_gives_numpys_totals(monkeypatch, packing):
    monkeypatch.setattr(shapes, "_packing", lambda load, shape: packing)
    noise = RNG.random((9, 70, 4)).astype(np.float32)
    totals = pj.returns(MODEL, NETWORKS, pj.Scenarios.recorded(noise), metrics=True)
    wanted = np.array([[by_hand(weights, path)[:2] for path in noise] for weights in zip(*WEIGHTS, strict=True)])
    np.testing.assert_allclose(totals.returns, wanted[..., 0], rtol=1e-4)
    np.testing.assert_allclose(totals.metrics["most"], wanted[..., 1], rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_recorded_states_keep_their_shape():
    noise = RNG.uniform(0.1, 1, (2, 20, 4)).astype(np.float32)
    paths = pj.rollout(MODEL, NETWORKS, pj.Scenarios.recorded(noise))
    *_, states = by_hand((WEIGHTS[0][3], WEIGHTS[1][3]), noise[1])
    np.testing.assert_allclose(paths.states[3, 1], states, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("common", [True, False])
def test_rewriting_changes_no_return_or_gradient(monkeypatch, common):
    scenarios = pj.Scenarios(KEY, 40, 21, common=common)

    def total(weights):
        policies = pj.policies.Function(lambda weights, x: network(jnp, weights, x), weights, batch_ndim=1)
        return pj.evaluate(MODEL, policies, scenarios).value.sum()

    rewritten = jax.value_and_grad(total)(WEIGHTS)
    monkeypatch.setattr("pacjax._base.lanewise.program.suits", lambda program, carried: False)
    jax.clear_caches()
    plain = jax.value_and_grad(total)(WEIGHTS)
    jax.clear_caches()
    for got, wanted in zip(*map(jax.tree.leaves, (rewritten, plain)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3)


def test_a_check_within_a_step_calls_the_host_only_if_it_fails():
    def breed(count, rate, u):
        return pj.inverse_cdf.poisson(u, 1 + rate * count), count

    def values(rates):
        rules = pj.policies.Function(lambda rate, count: rate, rates, batch_ndim=1)
        return pj.returns(pj.Simulator(lambda u: 0, breed), rules, pj.Scenarios(KEY, 8, 5))

    def runs_a_callback(jaxpr):
        """Outside any branch."""
        always = [equation for equation in jaxpr.eqns if equation.primitive.name != "cond"]
        inner = [part for equation in always for part in jax.tree.leaves(equation.params) if hasattr(part, "eqns")]
        return any("callback" in equation.primitive.name for equation in always) or any(map(runs_a_callback, inner))

    program = jax.make_jaxpr(values)(jnp.array([0.1, 0.5]))
    assert "callback" in str(program)
    assert not runs_a_callback(program)
