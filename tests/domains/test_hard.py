import itertools

import numpy as np
import pytest

import pacjax as pj
from pacjax import domains, rewards


def dive(sea, actions):
    state = 0
    total = 0.0
    for step, action in enumerate(actions):
        total += np.asarray(sea.expected_reward)[state, action]
        assert np.asarray(sea.terminal)[state, action, 0] == (step == len(actions) - 1)
        state = np.asarray(sea.next_state)[state, action, 0]
    return total


@pytest.mark.parametrize(("size", "seed"), [(1, 0), (4, 3), (5, None)])
def test_one_dive_in_two_to_the_size_finds_the_treasure(size, seed):
    sea = domains.deep_sea(size, seed=seed)
    totals = sorted(dive(sea, actions) for actions in itertools.product(range(2), repeat=size))
    moves_right = sorted(map(sum, itertools.product(range(2), repeat=size)), reverse=True)
    np.testing.assert_allclose(totals, [*(-0.01 / size * np.array(moves_right[1:])), 0.99], atol=1e-6)
    assert sea.time_limit == size


def test_the_seed_hides_which_action_goes_right():
    assert dive(domains.deep_sea(seed=None), [1] * 10) == pytest.approx(0.99)
    assert max(dive(domains.deep_sea(), [action] * 10) for action in range(2)) <= 0


@pytest.mark.slow
def test_a_slip_loses_the_treasure():
    value = pj.solve(domains.deep_sea(5, slip=0.2, move_cost=0.0)).value
    assert value == pytest.approx(0.8**4, rel=1e-5)


def test_six_arms_has_the_papers_table():
    arms = domains.six_arms()
    moves = np.zeros((7, 6, 7))
    np.add.at(moves, (*np.indices((7, 6, 2))[:2], np.asarray(arms.next_state)), np.asarray(arms.probability))
    np.testing.assert_allclose(moves[0, :, 1:], np.diag([1, 0.15, 0.1, 0.05, 0.03, 0.01]), rtol=1e-6)
    paid = np.diag([50, 133, 300, 800, 1660, 6000])
    paid[0] = 50, 50, 50, 50, 0, 50
    np.testing.assert_array_equal(arms.expected_reward, [np.zeros(6), *paid])
    np.testing.assert_array_equal(moves[1:, :, 0], paid == 0)
    np.testing.assert_array_equal(moves[range(1, 7), :, range(1, 7)], paid > 0)


def bandit(paid):
    return pj.MDP([[[1.0], [1.0]]], paid, discount=0.0)


def draws(model, key, n=200_000):
    return np.asarray(pj.returns(model, pj.policies.Deterministic([1]), pj.Scenarios(key, n, 1)), float)


GAUSSIAN = rewards.normal([[0.0, 1.0]], 2.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "mean", "variance"),
    [
        (lambda: domains.with_noise(bandit(GAUSSIAN), rewards.normal([0.5], 1.0)), 1.5, 5.0),
        (lambda: domains.with_noise(bandit([[0.0, 1.0]]), rewards.symmetric_pareto(0, 6, 10)), 1.0, 10.0),
        (lambda: domains.with_corruption(bandit([[0.0, 1.0]]), 0.1, 11), 2.0, 9.0),
        (lambda: domains.with_corruption(bandit(GAUSSIAN), [[0, 0.5]], rewards.uniform(3, 6)), 2.0, 4.5),
        (lambda: domains.with_noise(domains.with_noise(bandit(GAUSSIAN), GAUSSIAN), GAUSSIAN), 3.0, 12.0),
    ],
)
def test_overlays_pay_what_they_declare(key, model, mean, variance):
    model = model()
    assert model.expected_reward[0, 1] == pytest.approx(mean)
    assert np.ravel(model.rewards.variance)[-1] == pytest.approx(variance, rel=1e-5)
    paid = draws(model, key)
    assert paid.mean() == pytest.approx(mean, abs=4 * (variance / len(paid)) ** 0.5)
    assert paid.var() == pytest.approx(variance, rel=0.05)


@pytest.mark.slow
def test_a_noisy_model_keeps_its_kind_its_paths_and_its_values(key, tmp_path):
    tiger = pj.Windowed(domains.tiger(), steps=5)
    noisy = domains.with_corruption(domains.with_noise(tiger, rewards.symmetric_pareto(0, 1.5)), 0.0, 9.0)
    guess = pj.policies.Deterministic([1, 2, 0])
    assert pj.exact_value(noisy, guess) == pytest.approx(pj.exact_value(tiger, guess))
    scenarios = pj.Scenarios(key, 50, 5)
    paid = pj.returns(noisy, guess, scenarios)
    assert not np.allclose(paid, pj.returns(tiger, guess, scenarios))
    pj.save(noisy, tmp_path / "noisy.npz")
    np.testing.assert_array_equal(pj.returns(pj.load(tmp_path / "noisy.npz"), guess, scenarios), paid)


def test_bounds_add_up_and_unused_tails_count_for_nothing():
    low, high = domains.with_noise(bandit([[0.0, 1.0]]), rewards.uniform(0, 2)).rewards.bounds
    np.testing.assert_array_equal([low, high], [[[-1, 0]], [[1, 2]]])
    std = domains.with_corruption(bandit([[0.0, 1.0]]), [[0, 0.5]], rewards.pareto(0, 2)).rewards.std
    np.testing.assert_array_equal(std, [[0, np.inf]])


@pytest.mark.parametrize(
    ("make", "match"),
    [
        (lambda: domains.deep_sea(0), "size must be"),
        (lambda: domains.deep_sea(slip=2), "slip must be"),
        (lambda: domains.with_noise(bandit(0.0), 1.0), "noise must be a law"),
        (lambda: domains.with_noise(bandit(0.0), rewards.normal([0, 0, 0], 1)), r"noise must be a number, or of shape"),
        (lambda: domains.with_noise(domains.noisy_corridor(), GAUSSIAN), "needs transition tables"),
        (lambda: domains.with_corruption(bandit(0.0), 1.5, 0), "chance must be"),
        (lambda: domains.with_corruption(bandit(0.0), 0.5, np.nan), "value must be finite"),
    ],
)
def test_bad_settings_are_named(make, match):
    with pytest.raises((TypeError, ValueError), match=match):
        make()
