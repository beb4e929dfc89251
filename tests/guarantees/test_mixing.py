"""Certificates of the average reward, and the mixing bounds that they rest on."""

import numpy as np
import pytest
from guarantees.shared import coins, gains, holds, scaled, walk
from reference import assert_refused, problem, random_policies

import pacjax as pj
from pacjax._guarantees import mixing
from pacjax.policies import Controller, Deterministic, NonStationary, Tabular

IDLE = Deterministic([0, 0])


def two_states(leave, come_back, rewards=(0, 1)):
    """It mixes at exactly (max(leave, come_back) / (leave + come_back), 1 - leave - come_back)."""
    return pj.MDP(np.array([[1 - leave, leave], [come_back, 1 - come_back]])[:, None], list(rewards))


def test_certificates_count_the_mixing_in(key, monkeypatch):
    task, tables = problem(3, width=6), random_policies(3, 3)
    rows = task.kernel()[0].reshape(-1, 3)
    assert pj.theory.mixing_rate(task.model()) == pytest.approx(
        np.abs(rows[:, None] - rows).sum(-1).max() / 2, abs=1e-5
    )
    calls = []
    monkeypatch.setattr(mixing, "mixing_rate", lambda mdp: calls.append(mdp) or pj.theory.mixing_rate(mdp))
    for horizon in None, 2:
        result = pj.certify(pj.AverageReward(task.model()), Tabular(tables), key, 3000, horizon=horizon)
        assert holds(result, gains(task, tables)).all()
        assert "mixing" in str(result) and (horizon or result.epsilon < 0.03)
    pj.plan(pj.AverageReward(task.model()), Tabular(tables), 0.1)
    assert len(calls) == 3


def test_without_a_mixing_bound_there_is_no_certificate(key):
    with pytest.raises(ValueError, match="needs a mixing bound"):
        pj.certify(pj.AverageReward(pj.MDP(np.eye(2)[:, None], [0, 1])), IDLE, key)
    with pytest.raises(ValueError, match="needs the Simulator's reward_range"):
        pj.certify(pj.AverageReward(walk(return_range=(0, 2)), mixing=(1, 0.5)), scaled(1.0), key)


def test_a_stated_bound_passes_exactly_when_it_is_true(key):
    def certified(model, constant, rate):
        return pj.certify(pj.AverageReward(model, mixing=(constant, rate)), IDLE, key, 1000, horizon=32)

    assert holds(certified(two_states(0.15, 0.05), 0.75, 0.8), 0.75)
    assert holds(certified(two_states(0.5, 0.5), 0.5, 0.0), 0.5)
    false = [
        (two_states(0.15, 0.05), 0.75, 0.79),
        (two_states(0.15, 0.05), 0.74, 0.8),
        (two_states(0.15, 0.05, rewards=(1, 1)), 1, 0.5),
        (two_states(0.001, 0), 1, 0.5),
        (two_states(1e-9, 0), 1, 0.9),
        (two_states(1, 1), 1, 0.9),
    ]
    for model, constant, rate in false:
        with pytest.raises(ValueError, match="mixing bound is false"):
            certified(model, constant, rate)
    # State 1 is never reached.
    assert holds(certified(two_states(0, 0), 1, 0.5), 0)


@pytest.mark.slow
def test_a_policy_whose_memory_mixes_slowly_is_found_out(key):
    model = pj.AverageReward(pj.POMDP.from_mdp(coins(), np.ones((1, 1))), mixing=(1, 0.5))
    slow = Controller([0, 1], np.array([[1 - 1e-4, 1e-4], [0, 1]])[:, None])
    with pytest.raises(ValueError, match="mixing bound is false"):
        pj.certify(model, slow, key)


@pytest.mark.slow
def test_true_bounds_pass_for_policies_with_memory_and_false_ones_raise_under_jit(key):
    model = pj.AverageReward(pj.POMDP.from_mdp(coins(), np.ones((1, 1))), mixing=(1, 0.5))
    assert holds(pj.certify(model, Controller([0, 1], np.full((2, 1, 2), 0.5)), key, 1000), 0.5)
    late_switch = NonStationary(Deterministic([[0]] * 99 + [[1]]))
    with pytest.raises(ValueError, match="mixing bound is false"):
        pj.certify(pj.AverageReward(coins(), mixing=(1, 0.5)), late_switch, key, 1000)
    false = pj.AverageReward(two_states(0.001, 0), mixing=(1, 0.5))
    assert_refused("mixing bound is false", lambda model: pj.certify(model, IDLE, key, 1000, horizon=32), false)


@pytest.mark.slow
@pytest.mark.parametrize("reset", [0.5, 0.001])
def test_a_large_chain_is_checked_too(key, reset):
    """A walk along a line that falls back to its start. The second half pays."""
    state = np.arange(600)
    after = np.stack([0 * state, np.minimum(state + 1, 599)], -1)[:, None]
    line = pj.MDP.from_successors(after, np.tile([reset, 1 - reset], (600, 1, 1)), 1.0 * (state >= 300))
    model, policy = pj.AverageReward(line, mixing=(1, 0.5)), Deterministic(0 * state)
    if reset == 0.5:
        assert holds(pj.certify(model, policy, key, 100), 0)
        return
    with pytest.raises(ValueError, match="mixing bound is false"):
        pj.certify(model, policy, key, 100)
