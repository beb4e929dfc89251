import numpy as np
import pytest

import pacjax as pj


def test_trees_end_at_the_time_limit():
    tiger = pj.domains.tiger()
    # One action, and one more for each of two observations.
    assert len(pj.enumerate_trees(tiger.with_time_limit(2), 5)) == len(pj.enumerate_trees(tiger, 2)) == 3**3


def test_impossible_histories_are_listed_once():
    """The state never changes and is observed, so only one of two branches can occur at each level."""
    still = pj.POMDP(np.tile(np.eye(2)[:, None], (1, 2, 1)), np.eye(2), 0.0)
    assert len(pj.enumerate_trees(pj.AverageReward(still), 3)) == 2**3


@pytest.mark.parametrize("make", [pj.domains.river_swim, pj.domains.fishery])
def test_trees_need_one_player_who_cannot_see_the_state(make):
    with pytest.raises(TypeError, match=r"POMDP or game\.player"):
        pj.enumerate_trees(make(), 2)
