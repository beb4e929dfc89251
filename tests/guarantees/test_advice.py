"""What a certificate says would narrow it, and what it holds a metric to."""

import numpy as np
import pytest
from guarantees.shared import gaussian, scaled, walk

import pacjax as pj
from pacjax._guarantees.advice import advice
from pacjax._guarantees.premises import Premises
from pacjax._models.metrics import Paying
from pacjax.bounds import Interval


def advised(limits, n, *declarations, high=100.0, tail=0.0, std=None):
    numbers = {"low": 0.0, "high": high, "std": std or high / 2, "below": 0.0, "above": tail, "sensitivity": 1.0}
    arrays = {name: np.asarray(number) for name, number in numbers.items()}
    known = Premises(**arrays, bounded=std is None, assumptions=(), declarations=declarations)
    return advice(known, Interval(*map(np.asarray, limits)), n, np.asarray(0.05))


def test_the_advice_names_what_makes_the_width():
    loose = advised((0.5, 0.0, 8.0), 50, "reward_range")
    assert "as high as 100" in loose and "A return_range" in loose and "Normal()" in loose
    assert "as low as 0" in advised((99.5, 92.0, 100.0), 50, "reward_range")
    assert "A tighter return_range" in advised((0.5, 0.0, 8.0), 50, "reward_range", "return_range")
    assert "no narrower than the range" in advised((0.5, 0.0, 100.0), 1)
    assert "longer horizon" in advised((50.0, 49.0, 61.0), 10_000, "reward_range", tail=10.0)
    assert "tighter reward_std" in advised((1.0, 0.0, 2.0), 1000, "reward_range", "reward_std", std=500.0)
    assert "tighter reward_range" in advised((1.0, 0.0, 2.0), 1000, "reward_range", "reward_std", std=51.0)


def test_there_is_none_when_the_spread_of_the_returns_makes_the_width():
    assert advised((50.0, 49.0, 51.0), 10_000, "reward_range") == ""


@pytest.mark.slow
def test_following_the_advice_narrows_the_interval(key):
    loose = pj.certify(walk(reward_range=(0, 1000)), scaled(1.0), key, 1000)
    tight = pj.certify(walk(reward_range=(0, 1000), return_range=(0, 2)), scaled(1.0), key, 1000)
    assert "A return_range" in str(loose) and tight.epsilon < loose.epsilon / 100 and "would narrow" not in str(tight)
    assert "no narrower" in str(pj.certify(walk(reward_range=(0, 1000)), scaled(1.0), key, 1))
    assert "reward_range would narrow" in str(pj.certify(gaussian(0, 1), scaled(0.5), key, 100))


def test_a_model_with_no_range_is_offered_the_answers_that_need_none(key):
    with pytest.raises(ValueError, match=r"method=pj\.bounds\.Normal\(\).*Quantile"):
        pj.certify(walk(), scaled(1.0), key)


def both_signs(state, action, u):
    return state, 0.0, {"up": action * u, "down": -action * u}


@pytest.mark.slow
def test_each_metric_is_held_to_its_range_although_their_sum_keeps_to_its_own(key):
    model = pj.Simulator(lambda u: 0, both_signs, 0.5, metric_ranges={"up": (0, 1), "down": (-1, 0)})
    paying = Paying(model, {"up": 1.0, "down": 1.0})
    result = pj.certify(paying, scaled(1.0), key, 100)
    assert result.lower < 0 < result.upper and "metric_ranges['up']" in str(result)
    with pytest.raises(ValueError, match="metric_ranges"):
        pj.certify(paying, scaled(1.1), key, 100)
