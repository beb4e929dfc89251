import numpy as np
import pytest

import pacjax as pj
from pacjax import domains


def optimal_and_random_values(model):
    """By value iteration in float64."""
    chance, reward = np.asarray(model.probability, float), np.asarray(model.outcome_reward, float)
    next_state, discount = np.asarray(model.next_state), float(model.objective.discount)
    found = []
    for choose in np.max, np.mean:
        values = np.zeros(model.num_states)
        for _ in range(1000):
            values = choose((chance * (reward + discount * values[next_state])).sum(-1), -1)
        found.append(np.asarray(model.initial_probability) @ values)
    return found


def test_the_gridworld_has_the_papers_values():
    assert optimal_and_random_values(domains.jackpot_gridworld()) == pytest.approx([73.5179, 51.8046], abs=2e-4)


def test_river_swim_has_the_papers_table():
    river = domains.river_swim(4)
    moves = np.zeros((4, 2, 4))
    np.add.at(moves, (*np.indices((4, 2, 3))[:2], np.asarray(river.next_state)), np.asarray(river.probability))
    np.testing.assert_array_equal(moves[:, 0], np.eye(4)[[0, 0, 1, 2]])
    swim = [[0.7, 0.3, 0, 0], [0.1, 0.6, 0.3, 0], [0, 0.1, 0.6, 0.3], [0, 0, 0.7, 0.3]]
    np.testing.assert_allclose(moves[:, 1], swim, rtol=1e-6)
    np.testing.assert_allclose(river.expected_reward, [[5, 0], [0, 0], [0, 0], [0, 3000]], rtol=1e-6)


def test_whole_prices_do_not_wrap(key):
    """Demand is sure to take all 40 units, whose price is past 2^31."""
    shop = domains.inventory(demand=1000, lead_time=0, price=100_000_000, unit_cost=0, order_cost=0)
    assert pj.returns(shop, lambda shelf: 40, pj.Scenarios(key, 1, 1)) == 4e9


@pytest.mark.parametrize(
    ("make", "match"),
    [
        (lambda: domains.inventory(holding_cost=-1), "holding_cost must be"),
        (lambda: domains.inventory(demand=np.nan), "demand must be"),
        (lambda: domains.queue_admission(load=np.inf), "load must be"),
        (lambda: domains.noisy_corridor(tail=1), "above 1"),
        (lambda: domains.garnet(3, 2, 4), "branching must be"),
        (lambda: domains.lottery(chance=2), "negative"),
    ],
)
def test_bad_settings_are_named(make, match):
    with pytest.raises(ValueError, match=match):
        make()
