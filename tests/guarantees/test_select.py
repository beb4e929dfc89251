"""Races."""

import jax
import numpy as np
import pytest
from guarantees.shared import (
    MODEL,
    POLICIES,
)

import pacjax as pj
from pacjax.policies import Deterministic


@pytest.mark.slow
@pytest.mark.parametrize("cost", [False, True])
def test_select_is_within_epsilon_among_near_ties(key, cost):
    chances = np.r_[0.6, 0.549, 0.548, 0.59, np.linspace(0, 0.5, 36)]
    model = pj.MDP(np.ones((1, 40, 1)), pj.rewards.bernoulli((1 - chances if cost else chances)[None]), 0.0, cost=cost)
    policies = Deterministic(np.arange(40)[:, None])
    results = [pj.select(model, policies, k, 0.05, 0.2) for k in jax.random.split(key, 20)]
    assert np.mean([result.index not in (0, 3) for result in results]) <= 0.2
    result = results[0]
    assert result.policy.actions[0] == result.index == result.table()["policy"][0]
    assert 5 * result.steps < pj.certify(model, policies, key, epsilon=0.025, delta=0.2).steps
    assert abs(result.value[result.index] - (0.4 if cost else 0.6)) < 0.1 and result.plot().collections


@pytest.mark.slow
def test_select_with_batch_axes_heavy_tails_and_narrowing_batches(key, monkeypatch):
    monkeypatch.setattr("pacjax._simulate.series.call_work", lambda: 2**10)
    means = np.r_[np.zeros(37), 0.93, 1, 0.5][None]
    model = pj.MDP(np.ones((1, 40, 1)), pj.rewards.pareto(means, 3.0, 0.2), 0.0)
    result = pj.select(model, Deterministic(np.arange(40).reshape(4, 10, 1)), key, 0.05, method=pj.bounds.Catoni())
    assert result.index == (3, 8) and result.method == "Catoni" and result.samples[0, 0] < result.samples[3, 7]
    assert pj.select(MODEL, POLICIES[:1], key).index == 0
