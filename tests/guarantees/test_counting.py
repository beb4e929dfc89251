"""Bounds over whole classes."""

import numpy as np
import pytest
from guarantees.shared import (
    MODEL,
    POLICIES,
    TWO_ARMS,
    bandit,
    coins,
    holds,
)

import pacjax as pj
from pacjax.policies import Controller, Function, Mixture, Tabular


@pytest.mark.slow
def test_counting_holds_for_mixtures_picked_after_the_fact(key):
    coarse, fine = (pj.policies.Mixture(POLICIES[:3], pj.policies.simplex_grid(3, steps)) for steps in (1, 12))
    result = pj.certify(MODEL, coarse, key, 4000, method=pj.bounds.Counting(), horizon=40)
    span = float(result.premises.high - result.premises.low)
    radius = span * (np.sqrt(4 * np.log(np.e * 4000 * 40 * 21 / 2) / 4000) + np.sqrt(np.log(40) / 8000))
    np.testing.assert_allclose(result.epsilon, radius, rtol=5e-3)
    assert np.abs(pj.evaluate(MODEL, fine, result.scenarios).value - pj.exact_value(MODEL, fine)).max() < result.epsilon
    assert "every policy of the class" in str(result)
    with pytest.raises(ValueError, match="Only a Mixture"):
        pj.certify(MODEL, POLICIES, key, method=pj.bounds.Counting())


def test_the_margin_at_the_end_of_the_range_serves_the_middle_too(key):
    model = bandit([[1.0], [2.0]], [[1.0], [1.0]])
    corner, middle = (Mixture(TWO_ARMS, weights) for weights in ([1.0, 0.0], [0.5, 0.5]))
    result = pj.certify(model, corner, key, 200, method=pj.bounds.Counting(), horizon=4)
    margin = 1.875 * (np.sqrt(2 * np.log(np.e * 200 * 4 * 2) / 200) + np.sqrt(np.log(40) / 400))
    # The steps after the fourth add between 1/8 and 1/4.
    np.testing.assert_allclose(
        [result.value - result.lower, result.upper - result.value], [margin, margin + 0.25], rtol=1e-3
    )
    assert result.value == pytest.approx(1.875)
    assert abs(pj.evaluate(model, middle, result.scenarios).value - 3) < result.epsilon


class Dice(pj.policies.AbstractPolicy):
    batch_shape = ()

    def step(self, memory, observation, noise):
        return (noise[0] % 2).astype(int), memory


def test_policies_with_noise_of_their_own_are_refused():
    model = pj.POMDP.from_mdp(coins(), np.ones((1, 1)))
    sure, either = [[1], [0]], np.full((2, 1, 2), 0.5)
    refused = [
        Function(lambda state, u: (u < 0.5).astype(int), noise=()),
        Dice(),
        Controller([0, 1], either),
        Controller([0, 1], sure, start=[0.5, 0.5]),
    ]
    for policy in refused:
        with pytest.raises(ValueError, match="only random choice"):
            pj.bounds.Counting(1).fitted(model, policy, 4)
    # One history for each sequence of actions.
    fitted = pj.bounds.Counting(1).fitted(model, Controller([[0.5, 0.5], [0.1, 0.9]], sure), 4)
    assert fitted.radius(100, 2.0, 1.0, 0.5) == pytest.approx(np.sqrt(2 * np.log(np.e * 100 * 2**5) / 100) + 0.1)


@pytest.mark.slow
def test_covering_reaches_the_policies_near_a_net(key):
    model = bandit([[0.0], [1.0]], [[1.0], [1.0]])
    net = pj.certify(model, Tabular([[0.5, 0.5]]), key, 5000)
    wide = net.covering(0.2, 0.5)
    assert not holds(net, 1.2) and holds(wide, np.array([0.8, 1.2])).all()
    assert "Lipschitz" in str(wide)


def test_covering_ignores_an_offset_and_refuses_nonsense(key):
    plain, offset = (pj.certify(coins(offset=offset), TWO_ARMS, key, 1000) for offset in (0.0, 1000.0))
    for result in plain, offset:
        np.testing.assert_allclose(result.covering([0.1, 0.2]).upper - result.upper, [0.4, 0.8], rtol=2e-3)
    with pytest.raises(ValueError, match="radius must be"):
        plain.covering(np.inf)
