"""`certify`: coverage, stopping, and its arguments."""

import jax
import numpy as np
import pytest
from guarantees.shared import (
    MODEL,
    POLICIES,
    PROBLEM,
    TABLES,
    VALUES,
    bandit,
    holds,
)
from reference import problem

import pacjax as pj
from pacjax.policies import Deterministic, Tabular

OTHER_BOUNDS = ["Hoeffding", "EmpiricalBernstein", "Catoni", "MedianOfMeans"]


@pytest.mark.parametrize("method", ["Betting", *(pytest.param(name, marks=pytest.mark.slow) for name in OTHER_BOUNDS)])
def test_coverage_on_a_jackpot_a_constant_and_a_near_tie_of_losses(key, method):
    model = bandit([[0, 50], [-2, -2], [-3, -1], [-3, -0.999]], [[0.998, 0.002], *[[0.5, 0.5]] * 3])
    policies, values = Deterministic(np.arange(4)[:, None]), 2 * np.array([0.1, -2, -2, -1.9995])
    many = jax.vmap(lambda key: pj.certify(model, policies, key, 200, 0.3, method=getattr(pj.bounds, method)()))
    result = jax.jit(many)(jax.random.split(key, 400))
    assert (~holds(result, values).all(1)).mean() <= 0.3
    narrowed = np.abs(np.asarray(result.value) - values) <= (result.upper - result.lower) / 200
    assert (~narrowed.all(1)).mean() > 0.3
    assert str(result).startswith("400 results") and "all 4 intervals" in str(result)
    assert (result.covering(0.1).upper > result.upper).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, pj.bounds.MedianOfMeans()], ids=["default", "median"])
def test_sampling_stops_at_epsilon_and_still_covers(key, method):
    results = [pj.certify(MODEL, POLICIES, k, epsilon=1.0, delta=0.3, method=method) for k in jax.random.split(key, 25)]
    assert all(result.epsilon <= 1 for result in results)
    assert min(result.epsilon for result in results) > 0.7
    assert np.mean([not holds(result, VALUES).all() for result in results]) <= 0.3


@pytest.mark.slow
def test_tiles_and_threads_change_nothing(key, tiny_tiles):
    def run():
        return pj.certify(MODEL, POLICIES.reshape(2, 2), key, 700, baseline=POLICIES[1], horizon=20)

    whole = run()
    with tiny_tiles():
        np.testing.assert_allclose(run().upper, whole.upper, atol=2e-4)
    returns = np.asarray(pj.returns(MODEL, POLICIES, whole.scenarios))
    np.testing.assert_allclose(whole.value.ravel(), (returns - returns[1]).mean(1), atol=1e-5)
    assert not np.allclose(returns, pj.returns(MODEL, POLICIES, pj.Scenarios(key, 700, 20)))


@pytest.mark.slow
def test_paired_differences_are_narrow_for_similar_policies(key, monkeypatch):
    monkeypatch.setattr("pacjax._guarantees.sampler.LONGEST_REFERENCE", 7000)
    near = 0.99 * TABLES[0] + 0.01 * TABLES
    paired = pj.certify(MODEL, Tabular(near), key, 20_000, baseline=POLICIES[0])
    alone = pj.certify(MODEL, Tabular(near), key, 20_000)
    assert holds(paired, PROBLEM.values(near) - VALUES[0]).all()
    assert paired.epsilon < alone.epsilon / 2


def test_bad_arguments(key):
    for error, match, options in [
        (TypeError, "not both", {"n": 10, "epsilon": 0.1}),
        (ValueError, "delta must be", {"delta": 1}),
        (ValueError, "epsilon must be", {"epsilon": 0}),
        (ValueError, "out of reach", {"epsilon": 1e-9, "horizon": 16}),
        (ValueError, "the limit is", {"epsilon": 2e-4, "method": pj.bounds.MedianOfMeans()}),
        (ValueError, "one policy", {"baseline": POLICIES}),
        (TypeError, "pacjax.bounds", {"method": "hoeffding"}),
    ]:
        with pytest.raises(error, match=match):
            pj.certify(MODEL, POLICIES, key, **options)
    with pytest.raises(TypeError, match="give n"):
        jax.jit(lambda key: pj.certify(MODEL, POLICIES, key, epsilon=0.1))(key)


def test_new_values_do_not_recompile(key, compilations):
    pj.certify(MODEL, POLICIES, key, 100)
    other, policies = problem(ends=0.05, discount=0.8, seed=5).model(), POLICIES[::-1]
    count = len(compilations)
    pj.certify(other, policies, key, 100, 0.01)
    assert len(compilations) == count


@pytest.mark.slow
def test_pomdps_and_games(key):
    tiger, game = pj.domains.tiger(discount=0.7), pj.domains.fishery()
    profiles = pj.policies.Profile(*(pj.policies.sample(game.player(i), key, 2 + i) for i in range(2)))
    for model, policies in (tiger, pj.policies.sample(tiger, key, 3, nodes=2)), (game, profiles):
        result = pj.certify(model, policies, key, 2000)
        assert holds(result, pj.exact_value(model, policies)).all()
        assert len(result.table()["lower"]) == result.value.size and result.plot().lines
