"""Nash gaps."""

import re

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
