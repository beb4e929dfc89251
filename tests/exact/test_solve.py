import jax
import numpy as np
import pytest
from exact.badly_scaled import LARGE, SMALL, assert_accurate, badly_scaled, optimal_q, ring, spikes
from reference import assert_agrees, assert_refused, problem

import pacjax as pj
from pacjax._exact.solve import optimal_value, solve_with_shortfalls

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("states", "width"), [(7, 4), pytest.param(200, 3, marks=slow), pytest.param(150, 12, marks=slow)]
)
def test_solve_matches_value_iteration(states, width, x64):
    case = problem(states, 3, width, ends=0.02, discount=0.97)
    solution = pj.solve(case.model())
    q = case.optimal_q(1200)
    np.testing.assert_allclose(solution.q, q, atol=1e-10 if x64 else 5e-5)
    np.testing.assert_array_equal(solution.policy.actions, q.argmax(-1))
    assert solution.value == pytest.approx(case.initial @ q.max(-1), abs=5e-5)


def test_solve_crosses_a_long_corridor_and_ends_among_ties():
    size = 400
    successors = np.clip(np.arange(size)[:, None, None] + np.array([-1, 1, 1])[:, None], 0, size - 1)
    model = pj.MDP.from_successors(successors, np.ones(successors.shape), np.arange(size) == size - 1, 0.99)
    for discount in 0.99, 0.9, 0.9999999:
        wanted = discount ** np.arange(size)[::-1] / (1 - discount)
        assert_accurate(pj.solve(model.with_discount(discount)).state_values, wanted)


def test_finite_horizon_without_discount(key):
    case = problem(discount=1.0)
    model = case.model()
    solution = pj.solve(model, 6)
    best = case.initial @ case.optimal_q(6).max(-1)
    assert solution.value == pytest.approx(best, abs=1e-5)
    assert pj.exact_value(model, solution.policy, 6) == pytest.approx(best, abs=1e-5)
    assert_agrees(pj.evaluate(model, solution.policy, pj.Scenarios(key, 10_000, 6)), best)


def test_the_optimum_under_a_time_limit():
    case = problem(discount=1.0)
    model = case.model().with_time_limit(6)
    q = case.optimal_q(6)
    for solution in pj.solve(model), pj.solve(model, 100):
        np.testing.assert_allclose(solution.q, q, atol=1e-5)
        np.testing.assert_array_equal(solution.policy.actions, q.argmax(-1))
        assert pj.exact_value(model, solution.policy) == pytest.approx(float(solution.value), rel=1e-6)
        assert "cut off at step 6" in repr(solution)


def test_a_long_time_limit_takes_no_needless_memory():
    endless = pj.solve(ring(LARGE, 0.99))
    limited = pj.solve(ring(LARGE, 0.99).with_time_limit(10**6))
    assert isinstance(limited.policy, pj.policies.Deterministic)
    assert limited.value == endless.value
    with pytest.raises(ValueError, match=r"1,000,000 steps.*with_time_limit\(None\)"):
        pj.solve(ring(LARGE, 1.0).with_time_limit(10**6))
    with pytest.raises(ValueError, match="shorter horizon"):
        pj.solve(ring(LARGE, 1.0), 10**9)


def test_the_optimal_value_alone_stops_once_it_has_settled():
    case = problem(ends=0.3, discount=1.0)
    wanted = case.initial @ case.optimal_q(2000).max(-1)
    assert optimal_value(case.model(), 2**31 - 1) == pytest.approx(wanted, rel=1e-5)
    assert optimal_value(case.model().with_time_limit(3)) == pytest.approx(case.initial @ case.optimal_q(3).max(-1))
    seesaw = pj.MDP(np.eye(2)[::-1, None], [1.0, -1.0], 1.0)
    assert optimal_value(seesaw, 1001) == 1


@slow
def test_solve_maps_over_models():
    model = problem().model()
    discounts = np.array([0, 0.5, 0.9])
    values = jax.vmap(lambda discount: pj.solve(model.with_discount(discount)).value)(discounts)
    wanted = [problem().initial @ problem(discount=discount).optimal_q(300).max(-1) for discount in discounts]
    np.testing.assert_allclose(values, wanted, atol=1e-5)


@pytest.mark.parametrize("horizon", [None, pytest.param(5, marks=slow)])
def test_the_gradient_of_the_optimum(horizon):
    def optimum(discount):
        return problem().initial @ problem(discount=discount).optimal_q(horizon or 400).max(-1)

    model = problem().model()
    slope = jax.grad(lambda discount: pj.solve(model.with_discount(discount), horizon).value)(0.9)
    assert slope == pytest.approx((optimum(0.9 + 1e-6) - optimum(0.9 - 1e-6)) / 2e-6, rel=1e-4)


@pytest.mark.parametrize("states", [SMALL, LARGE])
def test_shortfalls_keep_their_digits(states):
    case = badly_scaled(spikes, states, 0.999999)
    q = optimal_q(case)[: states // 2]
    _, shortfalls = solve_with_shortfalls(case.model())
    np.testing.assert_allclose(shortfalls[: states // 2], q.max(-1, keepdims=True) - q, atol=1e-5)


def test_taxi_with_a_discount_near_one():
    gymnasium = pytest.importorskip("gymnasium")
    taxi = pj.from_gymnasium(gymnasium.make("Taxi-v4").unwrapped)
    for discount in 0.99999, 0.9999999:
        assert pj.solve(taxi.with_discount(discount)).value == pytest.approx(7.93, abs=0.002)


def test_what_has_no_optimum_is_reported():
    with pytest.raises(ValueError, match=r"discount of 1.*give a horizon"):
        pj.solve(ring(SMALL, 1.0))
    with pytest.raises(ValueError, match="did not converge"):
        pj.solve(ring(12_000, 0.98), max_iterations=50)


@slow
def test_what_has_no_optimum_is_reported_under_jit():
    assert_refused("discount of 1.*give a horizon", pj.solve, ring(5, 1.0))
    assert_refused("did not converge", lambda model: pj.solve(model, max_iterations=50), ring(12_000, 0.98))


@slow
def test_a_model_built_before_x64_was_enabled():
    model = pj.domains.river_swim()
    best = pj.solve(model)
    with jax.enable_x64():
        policy = pj.policies.Tabular(np.eye(2)[best.policy.actions])
        values = [jax.jit(pj.solve)(model).value, jax.jit(pj.exact_value)(model, policy)]
    np.testing.assert_allclose(values, float(best.value), rtol=1e-5)


def coin_with_x64(chance, *, ends):
    """Heads pays 1 and is tossed again. Tails ends the episode, or is tossed again too. Also gives the true value."""
    toss = [chance, 1 - chance]
    with jax.enable_x64():
        if ends:
            return pj.MDP([[toss], [[0, 1]]], [[chance], [0]], discount=1.0, initial=0), chance / (1 - chance)
        return pj.AverageReward(pj.MDP([[toss], [toss]], [[1], [0]])), chance


def assert_brackets(best, truth):
    assert float(best.lower) <= truth <= float(best.upper)
    assert float(best.state_lower[0]) <= truth <= float(best.state_upper[0])
    np.testing.assert_allclose([best.lower, best.value, best.upper], truth, rtol=1e-5)


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("chance", [0.1, 0.3, 0.7])
def test_bounds_hold_without_x64_for_a_model_built_with_it(chance, ends):
    model, truth = coin_with_x64(chance, ends=ends)
    assert_brackets(pj.solve(model), truth)


@slow
@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")  # JAX's own, for wide arguments of a program.
@pytest.mark.parametrize("chance", [0.1, 0.3, 0.7])
def test_a_program_without_x64_solves_a_model_built_with_it(chance):
    model, gain = coin_with_x64(chance, ends=False)
    assert_brackets(jax.jit(pj.solve)(model), gain)
    model, total = coin_with_x64(chance, ends=True)
    np.testing.assert_allclose(jax.jit(pj.solve)(model).value, total, rtol=1e-5)
