import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact.badly_scaled import LARGE, SMALL, ring
from reference import assert_refused, problem, random_policies
from scipy import special

import pacjax as pj
from pacjax._exact.value import exact_work, has_exact_value, start_values
from pacjax.policies import Controller, Deterministic, Softmax, Tabular

slow = pytest.mark.slow
SIZES = [(7, 4), pytest.param(200, 3, marks=slow), pytest.param(150, 12, marks=slow)]


@pytest.mark.parametrize(("states", "width"), SIZES)
@pytest.mark.parametrize("ends", [pytest.param(0, marks=slow), 0.02])
def test_values_match_numpy(states, width, ends, x64):
    case = problem(states, 3, width, ends=ends, discount=0.99)
    policies = random_policies(5, states)
    tolerance = 1e-11 if x64 else 2e-5
    wanted = [case.state_values(policy) for policy in policies]
    values = pj.exact_value(case.model(), Tabular(policies), per_state=True)
    np.testing.assert_allclose(values, wanted, rtol=tolerance / 10, atol=tolerance)
    truncated = pj.exact_value(case.model(), Tabular(policies), 13)
    np.testing.assert_allclose(truncated, case.values(policies, 13), atol=tolerance)


def test_many_policies_in_groups():
    case = problem(60, 3, 8)
    policies = random_policies(1001, 60)
    values = pj.exact_value(case.model(), Tabular(policies).reshape(7, 143))
    np.testing.assert_allclose(values.ravel(), case.values(policies), atol=1e-5)


@pytest.mark.parametrize("size", [SMALL, LARGE, pytest.param(100, marks=slow), pytest.param(300, marks=slow)])
def test_a_long_cycle(size):
    values = pj.exact_value(ring(size, 0.999), Deterministic(np.zeros(size, int)), per_state=True)
    np.testing.assert_allclose(values, 0.999 ** (-np.arange(size) % size) / (1 - 0.999**size), rtol=1e-5)


@pytest.mark.parametrize(("states", "horizon"), [(7, None), (200, None), (7, 10), pytest.param(7, 300, marks=slow)])
def test_gradient_matches_finite_differences(states, horizon):
    case = problem(states, ends=0.05)
    logits, direction = np.random.default_rng(0).normal(size=(2, states, 3))
    gradient = jax.grad(lambda x: pj.exact_value(case.model(), Softmax(x), horizon))(jnp.asarray(logits))
    low, high = case.values([special.softmax(logits + h * direction, -1) for h in (-1e-5, 1e-5)], horizon)
    assert (gradient * direction).sum() == pytest.approx((high - low) / 2e-5, abs=2e-5)


@slow
@pytest.mark.parametrize("states", [SMALL, LARGE])
def test_forward_and_second_derivatives_under_vmap(states):
    """Every step pays 1, so the value is 1 / (1 - discount)."""
    model = dataclasses.replace(problem(states), rewards=pj.rewards.normal(np.ones((states, 3)), 1.0)).model()

    def value(discount):
        return pj.exact_value(model.with_discount(discount), Tabular(random_policies(1, states)[0]))

    discounts = jnp.array([0.5, 0.9])
    with jax.numpy_rank_promotion("raise"):
        np.testing.assert_allclose(jax.vmap(jax.jacfwd(jax.grad(value)))(discounts), [16, 2000], rtol=1e-4)


def test_new_values_do_not_trace_again():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def value(model, policy):
        return pj.exact_value(model, policy, 5)

    for seed in range(2):
        case = problem(seed=seed, discount=0.5 + seed / 4)
        policies = random_policies(1, seed=seed)
        chex.assert_trees_all_close(value(case.model(), Tabular(policies)), case.values(policies, 5), atol=1e-6)


def test_a_time_limit_ends_the_return():
    case = problem(discount=1.0)
    policies = random_policies(2)
    limited = case.model().with_time_limit(6)
    for horizon, steps in (None, 6), (50, 6), (0, 0):
        values = pj.exact_value(limited, Tabular(policies), horizon)
        np.testing.assert_allclose(values, case.values(policies, steps), atol=1e-5)
    values, converged = start_values(limited, limited.objective, jnp.asarray(policies), 1)
    np.testing.assert_allclose(values, case.values(policies, 6), atol=1e-5)
    assert converged.all()


def test_a_limit_beyond_the_discount_takes_no_steps():
    model = ring(SMALL, 0.999).with_time_limit(2**31 - 1)
    values = pj.exact_value(model, Deterministic(np.zeros(SMALL, int)), per_state=True)
    assert values[0] == pytest.approx(1 / (1 - 0.999**SMALL), rel=1e-5)


def test_what_has_no_answer_is_reported():
    stay = Deterministic(np.zeros(LARGE, int))
    with pytest.raises(ValueError, match=r"discount of 1.*give a horizon"):
        pj.exact_value(ring(LARGE, 1.0), stay, per_state=True)
    with pytest.raises(ValueError, match="did not converge"):
        pj.exact_value(ring(LARGE, 0.9999999), stay, per_state=True)
    with pytest.raises(TypeError, match="transition tables"):
        pj.exact_value(pj.Simulator(lambda u: 0, lambda s, a, u: (s, 0)), stay)


@slow
def test_what_has_no_answer_is_reported_under_jit():
    stay = Deterministic(np.zeros(300, int))
    assert_refused("discount of 1.*give a horizon", lambda model: pj.exact_value(model, stay), ring(300, 1.0))
    assert_refused("did not converge", lambda model: pj.exact_value(model, stay, max_iterations=50), ring(300, 0.99))


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_zero_rewards(size):
    model = ring(size, 0.95, prize=0.0)
    assert not pj.exact_value(model, Deterministic(np.zeros(size, int)), per_state=True).any()
    assert not pj.solve(model).state_values.any()


def test_what_other_verbs_ask_sees_through_a_wrapper():
    model = pj.AverageReward(problem(3, 2).model())
    alternate = Controller([0, 1], [[1] * 3, [0] * 3])
    assert has_exact_value(model, alternate)
    assert not has_exact_value(pj.Simulator(lambda u: 0, lambda s, a, u: (s, 0)), alternate)
    assert exact_work(model, alternate) > exact_work(model, Deterministic([1] * 3))
