import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_agrees, assert_refused, problem, random_policies
from scipy import special

import pacjax as pj
from pacjax.policies import Deterministic, Softmax, Tabular

SIZES = [(7, 4), (200, 3), (150, 12)]


def ring(size, discount):
    """A cycle that pays 1 on leaving state 0: periodic, so bounds on the series close slowly."""
    states = np.arange(size)
    return pj.MDP.from_successors((states[:, None, None] + 1) % size, np.ones((size, 1, 1)), states == 0, discount)


@pytest.mark.parametrize(("states", "width"), SIZES)
@pytest.mark.parametrize("ends", [0, 0.02])
def test_values_match_numpy(states, width, ends, x64):
    case, policies = problem(states, 3, width, ends=ends, discount=0.99), random_policies(5, states)
    model, tolerance = case.model(), 1e-11 if x64 else 2e-5
    wanted = [case.state_values(policy) for policy in policies]
    np.testing.assert_allclose(
        pj.exact_value(model, Tabular(policies), per_state=True), wanted, tolerance / 10, tolerance
    )
    np.testing.assert_allclose(pj.exact_value(model, Tabular(policies), 13), case.values(policies, 13), atol=tolerance)


def test_many_policies_in_groups():
    case, policies = problem(60, 3, 8), random_policies(1001, 60)
    values = pj.exact_value(case.model(), Tabular(policies).reshape(7, 143))
    np.testing.assert_allclose(values.ravel(), case.values(policies), atol=1e-5)


@pytest.mark.parametrize("size", [100, 300])
def test_long_horizons_in_float32(size):
    discount = float(np.float32(0.999))
    value = pj.exact_value(ring(size, discount), Deterministic(np.zeros(size, int)))
    assert value == pytest.approx(1 / (1 - discount**size), rel=1e-5)


@pytest.mark.parametrize(("states", "width"), SIZES)
def test_solve_matches_value_iteration(states, width, x64):
    case = problem(states, 3, width, ends=0.02, discount=0.97)
    solution, q = pj.solve(case.model()), case.optimal_q(1200)
    np.testing.assert_allclose(solution.q, q, atol=1e-10 if x64 else 5e-5)
    np.testing.assert_array_equal(solution.policy.actions, q.argmax(-1))
    assert solution.value == pytest.approx(case.initial @ q.max(-1), abs=5e-5)


def test_solve_crosses_a_long_corridor_and_ends_among_ties():
    size, states = 400, np.arange(400)[:, None, None]
    successors = np.clip(states + np.array([-1, 1, 1])[:, None], 0, size - 1)
    model = pj.MDP.from_successors(successors, np.ones(successors.shape), np.arange(size) == size - 1, 0.99)
    assert pj.solve(model).value == pytest.approx(0.99 ** (size - 1) / 0.01, rel=1e-4)


def test_finite_horizon_without_discount(key):
    case = problem(discount=1.0)
    model = case.model()
    solution, best = pj.solve(model, 6), case.initial @ case.optimal_q(6).max(-1)
    assert solution.value == pytest.approx(best, abs=1e-5)
    assert pj.exact_value(model, solution.policy, 6) == pytest.approx(best, abs=1e-5)
    assert_agrees(pj.evaluate(model, solution.policy, pj.Scenarios(key, 10_000, 6)), best)


def test_solve_maps_over_models():
    model, discounts = problem().model(), np.array([0, 0.5, 0.9])
    values = jax.vmap(lambda discount: pj.solve(model.with_discount(discount)).value)(discounts)
    wanted = [problem().initial @ problem(discount=discount).optimal_q(300).max(-1) for discount in discounts]
    np.testing.assert_allclose(values, wanted, atol=1e-5)


@pytest.mark.parametrize(("states", "horizon"), [(7, None), (200, None), (7, 10)])
def test_gradient_matches_finite_differences(states, horizon):
    case, (logits, direction) = problem(states, ends=0.05), np.random.default_rng(0).normal(size=(2, states, 3))
    gradient = jax.grad(lambda x: pj.exact_value(case.model(), Softmax(x), horizon))(jnp.asarray(logits))
    low, high = case.values([special.softmax(logits + h * direction, -1) for h in (-1e-5, 1e-5)], horizon)
    assert (gradient * direction).sum() == pytest.approx((high - low) / 2e-5, abs=2e-5)


def test_what_has_no_answer_is_reported():
    policy = Deterministic(np.zeros(300, int))
    assert_refused("discount of 1.*give a horizon", lambda model: pj.exact_value(model, policy), ring(300, 1.0))
    assert_refused("discount of 1.*give a horizon", pj.solve, ring(5, 1.0))
    assert_refused("did not converge", lambda model: pj.exact_value(model, policy, max_iterations=50), ring(300, 0.99))
    assert_refused("did not converge", lambda model: pj.solve(model, max_iterations=50), ring(300, 0.99))
    with pytest.raises(TypeError, match="transition tables"):
        pj.exact_value(pj.Simulator(lambda u: 0, lambda s, a, u: (s, 0)), policy)


@pytest.mark.parametrize("size", [3, 300])
def test_zero_rewards(size):
    model = pj.MDP(np.eye(size)[:, None], np.zeros(size))
    assert pj.solve(model).value == 0 == pj.exact_value(model, Deterministic(np.zeros(size, int)))
