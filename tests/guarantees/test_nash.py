"""Nash gaps."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from guarantees.shared import (
    MODEL,
    TWO_ARMS,
    fishery,
    holds,
)

import pacjax as pj


@pytest.mark.slow
def test_the_nash_gap_brackets_the_exact_one(key):
    game, profiles = fishery()
    gains = np.asarray(pj.deviation_gains(game, pj.exact_value(game, profiles)))
    found = pj.certify_nash(game, profiles, key, 5000)
    assert gains[found.index].max() == gains.max(-1).min()
    for result in found, pj.certify_nash(game, profiles, key, 5000, index=(2, 0)):
        assert holds(result, gains[result.index]).all() and result.gap < gains[result.index].max() + 0.2
    assert "no player gains" in str(found) and found.plot().lines
    with pytest.raises(TypeError, match="certify_nash"):
        pj.select(game, profiles, key)
    assert float(re.search(r"more than (\S+) by", str(result))[1]) >= float(result.gap)
    with pytest.raises(TypeError, match="needs a MarkovGame"):
        pj.certify_nash(MODEL, profiles, key)
    with pytest.raises(TypeError, match="baseline"):
        pj.certify_nash(game, profiles, key, baseline=profiles[0, 0])


class Dilemma(pj.AbstractModel):
    """Costs: each player who defects saves 1, and costs the other 2."""

    discount: float = 0.0
    draws = 0
    cost = True

    def init(self, noise):
        return 0

    def observe(self, state):
        return state, state

    def step(self, state, action, noise):
        defects = jnp.stack(action)
        return pj.Step(state, 1 - defects + 2 * defects[::-1])

    def reward_bounds(self):
        return pj.RewardBounds((0, 3))


@pytest.mark.slow
def test_a_game_of_ones_own(key):
    profiles = pj.policies.Profile(TWO_ARMS, TWO_ARMS)
    found = pj.certify_nash(Dilemma(), profiles, key, 1000, horizon=1)
    assert found.index == (1, 1) and found.gap == 0
    tempted = pj.certify_nash(Dilemma(), profiles, key, 1000, index=(0, 1), horizon=1)
    assert holds(tempted, [1, 0]).all() and tempted.gap < 1.1
    with pytest.raises(TypeError, match="certify_nash"):
        pj.select(Dilemma(), profiles, key)


def matrix_game(chances):
    """Each player wins 1 with the chance of its own action, whatever the other does."""
    count = len(chances)
    own = np.stack(np.meshgrid(chances, chances, indexing="ij"), -1)
    first, second = np.moveaxis(own, -1, 0)
    moves = np.stack([(1 - first) * (1 - second), (1 - first) * second, first * (1 - second), first * second], -1)
    rewards = np.broadcast_to([[0, 0], [0, 1], [1, 0], [1, 1]], (4, count, count, 4, 2))
    arms = pj.policies.Deterministic(np.arange(count)[:, None].repeat(4, 1))
    game = pj.MarkovGame(np.broadcast_to(moves, (4, count, count, 4)), rewards, 0.0)
    return game, pj.policies.Profile(arms, arms)


@pytest.mark.slow
def test_the_gap_pays_for_no_union_over_switches(key):
    game, profiles = matrix_game(np.r_[0.4, 0.6, np.full(48, 0.1)])
    result = pj.certify_nash(game, profiles, key, 20_000, index=(0, 0), horizon=1)
    each = result.deviations
    margins = np.asarray(result.upper - result.value) / np.asarray(each.upper - each.value)[[1, 51], [0, 1]]
    np.testing.assert_allclose(margins, np.sqrt(np.log(4 / 0.05) / np.log(400 / 0.05)), rtol=0.04)
    assert holds(result, 0.2).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, pj.bounds.Normal()], ids=["proved", "approximate"])
@pytest.mark.parametrize("others", [0.1, 0.6], ids=["one best switch", "ties"])
def test_the_gap_keeps_its_coverage(key, method, others):
    game, profiles = matrix_game(np.r_[0.4, 0.6, np.full(4, others)])

    def certify(key):
        return pj.certify_nash(game, profiles, key, 300, 0.2, index=(0, 0), method=method, horizon=1)

    results = jax.jit(jax.vmap(certify))(jax.random.split(key, 1000))
    assert holds(results, 0.2).all(-1).mean() >= (0.8 if method is None else 0.77)


class Bidding(pj.AbstractModel):
    """Each player earns its bid times a noisy margin of 1 less that bid. It declares no range."""

    discount: float = 0.0
    draws = 1

    def init(self, noise):
        return 0

    def observe(self, state):
        return state, state

    def step(self, state, action, noise):
        bids = jnp.stack(action)
        return pj.Step(state, bids * (pj.inverse_cdf.normal(noise[0], 1.0, 1.0) - bids))


@pytest.mark.slow
def test_an_approximate_gap_needs_no_range_and_says_what_it_is(key):
    bids = pj.policies.grid(lambda bid: pj.policies.Function(lambda bid, state: bid, bid), [0.125, 0.5, 0.75])
    profiles = pj.policies.Profile(bids, bids)
    with pytest.raises(ValueError, match="Normal"):
        pj.certify_nash(Bidding(), profiles, key, index=(0, 1))
    result = pj.certify_nash(Bidding(), profiles, key, index=(0, 1), epsilon=0.02, method=pj.bounds.Normal())
    assert holds(result, [0.25 - 0.125 * 0.875, 0]).all() and result.gap < 0.17
    assert result.approximate and str(result).startswith("Approximate") and "bid=0.125" in str(result)
    assert "approximate" in result.table() and "approximate" in result.plot().get_title("right")
