import itertools

import numpy as np
import pytest
from reference import problem
from scipy import sparse

import pacjax as pj

GRID = {"num_states": 25, "num_actions": 4, "discount": 0.98, "q_max": 99.5}


def test_worked_example():
    found = pj.median_pac_parameters(**GRID, epsilon_a=0.1, sigma=10, delta=0.05)
    assert (found.k_m, found.k, found.horizon, found.epsilon_u) == (92, 92 * 2**16, 150, 0)
    assert found.eta == pytest.approx(0.444, abs=5e-4) and found.loss == pytest.approx(25)
    assert found.c0 == pytest.approx(101 * 8.22882 * 150 / (1 - 0.44376**0.5), rel=1e-3)
    assert found.tce_bound == pytest.approx(found.c0 * (201 * 99.5 + 0.1 * 92 * 65536 * 13.65685), rel=1e-6)
    assert pj.median_pac_parameters(**GRID, epsilon=25, sigma=10).k == found.k
    shifted = pj.median_pac_parameters(**GRID | {"q_max": -0.5}, q_min=-100, epsilon_a=0.1, sigma=10)
    assert shifted.tce_bound == found.tce_bound
    state = found.agent().init(25, 4, 0.98)
    assert (state.q == 99.5).all()


def test_a_budget_buys_the_largest_k_that_fits():
    full = pj.median_pac_parameters(**GRID, epsilon_a=0.1, sigma=10)
    assert pj.median_pac_parameters(**GRID, epsilon_a=0.1, sigma=10, budget=1e30) == full
    assert pj.median_pac_parameters(**GRID, epsilon_a=0.1, budget=full.tce_bound).k == full.k
    less = pj.median_pac_parameters(**GRID, epsilon_a=0.1, sigma=10, budget=0.99 * full.tce_bound)
    assert less.k == less.k_m * 2**15
    assert less.epsilon_u == pytest.approx(10 * np.sqrt(4 * less.k_m) - 0.1 * np.sqrt(less.k))


@pytest.mark.parametrize(
    ("change", "match"),
    [
        ({"num_states": 2}, "eta below 1"),
        ({"budget": 1e6}, "budget 1e\\+06 is too small"),
        ({"epsilon_a": 3}, "needs epsilon_a"),
        ({"delta": 1}, "delta must be"),
        ({"discount": 1}, "discount must be"),
        ({"epsilon": 1}, "exactly one"),
        ({"sigma": None}, "sigma, or a budget"),
    ],
)
def test_unmet_conditions_raise(change, match):
    with pytest.raises((ValueError, TypeError), match=match):
        pj.median_pac_parameters(**GRID | {"epsilon_a": 0.1, "sigma": 10} | change)


def test_sigma_in_closed_form():
    assert pj.bellman_sigma(pj.domains.lottery()) == pytest.approx(100 * np.sqrt(0.02 * 0.98))
    assert pj.bellman_sigma(pj.domains.lottery(), q_range=(0, 1000)) == pytest.approx(14, abs=0.01)
    assert pj.bellman_sigma(pj.domains.noisy_chain(tail=None, scale=3)) == pytest.approx(3)
    assert pj.bellman_sigma(pj.domains.noisy_chain(tail=1.5)) == np.inf
    coin = pj.MDP(np.full((2, 1, 2), 0.5), [0, 1], 0.5)
    assert pj.bellman_sigma(coin) == pytest.approx(0.25) and pj.bellman_sigma(coin, q_range=(0, 2)) == pytest.approx(
        0.5
    )


def test_sigma_keeps_its_digits_near_a_discount_of_one_and_ignores_a_time_limit():
    """The two values are near 5e6, and differ by exactly 0.3."""
    coin = pj.MDP(np.full((2, 1, 2), 0.5), [0.35, 0.65], 1 - 1e-7, time_limit=1)
    assert pj.bellman_sigma(coin) == pytest.approx(0.15, rel=1e-5)
    assert pj.bellman_sigma(coin.with_discount(1), [[0], [1]]) == pytest.approx(0.5)
    with pytest.raises(ValueError, match="pass q or q_range"):
        pj.bellman_sigma(coin.with_discount(1))
    with pytest.raises(TypeError, match="AverageReward"):
        pj.bellman_sigma(pj.AverageReward(coin.with_time_limit(None)))


@pytest.mark.slow
def test_sigma_of_a_wide_row():
    """State 0 leads anywhere, and every other state stays."""
    size = 2000
    moves = sparse.lil_array(sparse.eye_array(size))
    moves[0] = 1 / size
    model = pj.from_sparse([moves.tocsr()], np.zeros(size), 0.5)
    assert model.wide is not None
    values = np.arange(size, dtype=float)
    assert pj.bellman_sigma(model, values[:, None]) == pytest.approx(0.5 * values.std(), rel=1e-5)
    assert pj.bellman_sigma(model, q_range=(0, 4)) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_over_a_range_covers_every_corner(seed):
    model = problem(5, 2, 3, ends=0.2, seed=seed).model()
    corners = [np.repeat(values, 2).reshape(5, 2) for values in itertools.product([2.0, 30.0], repeat=5)]
    worst = max(pj.bellman_sigma(model, q) for q in corners)
    assert worst <= pj.bellman_sigma(model, q_range=(2, 30)) <= 1.5 * worst
