"""Ranges and allowances, on models of every scale."""

import itertools

import numpy as np
import pytest
from guarantees.shared import (
    MODEL,
    ONE_ACTION,
    POLICIES,
    PROBLEM,
    TABLES,
    VALUES,
    bandit,
    holds,
    walk,
)

import pacjax as pj
from pacjax.policies import Deterministic, Tabular


@pytest.mark.slow
def test_the_value_is_untruncated_even_at_a_horizon_of_two(key, x64):
    result = pj.certify(PROBLEM.model(), Tabular(TABLES), key, 3000, horizon=2)
    assert holds(result, VALUES).all() and result.lower.dtype == (np.float64 if x64 else np.float32)
    sure = pj.certify(bandit([[1.0]], [[1.0]], 0.9), Deterministic([0]), key, 1, horizon=2)
    np.testing.assert_allclose([sure.lower, sure.value, sure.upper], 10, rtol=1e-4)


@pytest.mark.slow
def test_the_range_is_that_of_the_possible_paths(key):
    known = pj.certify(MODEL, POLICIES, key, 10, horizon=3).premises
    totals = []
    for start, *choices in itertools.product(range(7), *[list(np.ndindex(3, 4))] * 3):
        state, total = start, 0
        for t, (a, j) in enumerate(choices):
            total += 0.8**t * PROBLEM.rewards[state, a, j]
            if PROBLEM.ends[state, a, j]:
                break
            state = PROBLEM.next_state[state, a, j]
        totals.append(total)
    np.testing.assert_allclose([known.low, known.high], [min(totals), max(totals)], rtol=1e-4)


@pytest.mark.slow
def test_a_goal_paid_once_spans_one(key):
    lake = pj.from_gymnasium("FrozenLake-v1").with_time_limit(None)
    result = pj.certify(lake, Tabular(np.full((16, 4), 0.25)), key, 100)
    np.testing.assert_allclose([result.premises.low, result.premises.high], [0, 0.99**5], atol=1e-4)
    assert "all steps" in str(result) and "assumes" in str(result) and "outside the batch" in str(result)


@pytest.mark.slow
def test_random_rewards(key):
    def model(rewards):
        return pj.MDP(np.ones((1, 2, 1)), rewards, 0.5)

    policies, means = Deterministic([[0], [1]]), np.array([[0.2, 0.7]])
    kinds = pj.rewards.uniform(means, [3.0]), pj.rewards.bernoulli(means), pj.rewards.pareto(means, 2.5)
    for rewards, method in zip(kinds, [None, None, pj.bounds.Catoni()], strict=True):
        result = pj.certify(model(rewards), policies, key, 5000, method=method)
        assert result.method == ("Catoni" if method else "betting")
        assert holds(result, 2 * means[0]).all() and result.epsilon < 0.15
    with pytest.raises(ValueError, match="needs bounded rewards"):
        pj.certify(walk(reward_range=(0, 1), reward_std=1), lambda x: 1.0, key, method=pj.bounds.Betting())
    with pytest.raises(ValueError, match="infinite variance"):
        pj.certify(model(pj.rewards.pareto(means, 1.5)), policies, key, method=pj.bounds.Catoni())


@pytest.mark.slow
def test_simulators_declare_their_rewards(key):
    for declared in {"reward_range": (0, 1)}, {"return_range": (0, 2)}, {"reward_range": (0.5, 0.5), "reward_std": 0.3}:
        result = pj.certify(walk(**declared), lambda x: 1.0, key, 2000)
        assert holds(result, 1.0) and result.epsilon < 0.04
    limited = pj.certify(walk(reward_range=(0, 1), time_limit=2), lambda x: 1.0, key, 2000)
    assert holds(limited, 0.75) and limited.horizon == 2 and limited.epsilon < 0.04
    with pytest.raises(ValueError, match="Give the Simulator a reward_range"):
        pj.certify(walk(), lambda x: 1.0, key)


@pytest.mark.slow
def test_rewards_of_zero_and_a_discount_of_zero_or_one(key):
    result = pj.certify(bandit([[0.0]], [[1.0]], 0.0), Deterministic([0]), key, epsilon=0.1)
    np.testing.assert_allclose([result.lower, result.value, result.upper], 0, atol=1e-20)
    undiscounted = bandit([[0, 1]], [[0.5, 0.5]], 1.0)
    assert holds(pj.certify(undiscounted, Deterministic([0]), key, 500, horizon=10), 5)
    with pytest.raises(ValueError, match="pass horizon"):
        pj.certify(undiscounted, Deterministic([0]), key)


def corridor(cells, penalty):
    """Left, right, and a jump into a trap. The right end pays 1."""
    cell = np.arange(cells)
    after = np.full((cells + 1, 3, 1), cells)
    after[:cells, 0, 0] = np.maximum(cell - 1, 0)
    after[:cells, 1, 0] = np.minimum(cell + 1, cells - 1)
    reward = np.zeros((cells + 1, 3))
    reward[cells - 1, 1] = 1
    reward[:, 2] = reward[cells] = -penalty
    return pj.MDP.from_successors(after, np.ones(after.shape), reward, 0.99)


def test_a_trap_that_is_never_entered_widens_nothing(key):
    right = Deterministic(np.ones(151, int))
    results = [pj.certify(corridor(150, penalty), right, key, 100) for penalty in (1.0, 1e9)]
    assert holds(results[1], 0.99**149 / 0.01) and results[1].epsilon < 0.2
    np.testing.assert_array_equal(results[0].lower, results[1].lower)
    # A neighbour may jump.
    assert results[1].covering(1e-3).lower < -1e6


@pytest.mark.parametrize("discount", [0.0, 0.9, 0.999, 0.99999, 1 - 1e-7])
@pytest.mark.parametrize("reward", [0.1, -7e8, 1e-30, 1e30])
def test_a_sure_reward_keeps_its_digits_at_any_discount(key, discount, reward):
    result = pj.certify(bandit([[reward]], [[1.0]], discount), ONE_ACTION, key, 1, horizon=2)
    value = reward / (1 - discount)
    assert holds(result, value) and result.epsilon < 2e-5 * abs(value)


@pytest.mark.slow
@pytest.mark.parametrize("discount", [1.0, 0.99999])
def test_rounding_over_a_long_horizon_stays_inside_the_range(key, discount):
    result = pj.certify(bandit([[0.1]], [[1.0]], discount), ONE_ACTION, key, 1, horizon=100_000)
    value = 0.1 / (1 - discount) if discount < 1 else 10_000
    assert holds(result, value) and result.epsilon < 0.2


def test_a_time_limit_on_tables(key):
    model = MODEL.with_time_limit(3)
    for horizon in None, 2:
        result = pj.certify(model, POLICIES, key, 3000, horizon=horizon)
        assert holds(result, PROBLEM.values(TABLES, 3)).all() and "time limit of 3" in str(result)
        assert horizon or (result.horizon == 3 and not holds(result, VALUES).all())


def test_horizon_for_stops_at_the_time_limit():
    model = bandit([[1.0]], [[1.0]], 0.9)
    assert pj.horizon_for(model, 0.1) == pj.horizon_for(model.with_time_limit(100), 0.1) == 51
    assert pj.horizon_for(model.with_time_limit(20), 0.1) == 20
    assert pj.horizon_for(model.with_discount(1.0).with_time_limit(500), 0.1) == 500
    assert pj.horizon_for(bandit([[1e-30]], [[1.0]], 0.9), 1e-31) == 51


class Flips(pj.AbstractModel):
    """The first arm of `coins`, written by hand."""

    discount: float = 0.5
    draws = 1

    def init(self, noise):
        return 0

    def step(self, state, action, noise):
        return pj.Step(state, 1.0 * (noise[0] < 2**30))


def test_a_model_of_ones_own_is_certified_from_its_tables_or_its_bounds(key):
    class Tabled(Flips):
        def tables(self):
            return bandit([[0, 1]], [[0.75, 0.25]], discount=0.1)

    class Declared(Flips):
        def reward_bounds(self):
            return pj.RewardBounds((0, 1))

    class Reweighed(Declared):
        def weights(self, t, horizon):
            return 0.25 ** t.astype(float)

    for model, assumed in (Tabled(), "its tables describe"), (Declared(), "declared bounds"):
        result = pj.certify(model, ONE_ACTION, key, 2000)
        assert holds(result, 0.5) and result.epsilon < 0.05 and assumed in str(result)
        np.testing.assert_allclose([result.premises.low, result.premises.high], [0, 2], atol=1e-3)
    with pytest.raises(ValueError, match="reward_bounds"):
        pj.certify(Flips(), ONE_ACTION, key)
    with pytest.raises(TypeError, match="overrides weights"):
        pj.certify(Reweighed(), ONE_ACTION, key)
