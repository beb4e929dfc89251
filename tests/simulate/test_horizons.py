"""Which steps count: default horizons, time limits, and discounts near 1."""

import jax
import numpy as np
import pytest

import pacjax as pj

ONLY_ACTION = pj.policies.Deterministic([0])


def paying_one(discount, **options):
    return pj.MDP(np.ones((1, 1, 1)), 1.0, discount, **options)


@pytest.mark.parametrize(
    ("discount", "time_limit", "horizon"),
    [(0.5, None, 100), (0.999, None, 9206), (1.0, 500, 500), (0.99, 500, 500), (1.0, 7, 7), (0.5, 10**6, 100)],
)
def test_the_default_horizon_comes_from_the_model(key, discount, time_limit, horizon):
    result = pj.evaluate(paying_one(discount, time_limit=time_limit), ONLY_ACTION, pj.Scenarios(key, 8))
    steps = time_limit or np.inf
    truth = steps if discount == 1 else (1 - discount**steps) / (1 - discount)
    assert result.value == pytest.approx(truth, rel=1.01e-4)
    assert result.horizon == horizon and f"{horizon:,} steps" in str(result)


def test_every_verb_takes_the_same_default(key):
    model = pj.Simulator(lambda u: 0, lambda s, a, u: (s, 1.0), 1.0, time_limit=500)
    job = model, ONLY_ACTION, pj.Scenarios(key, 8)
    assert (pj.returns(*job) == 500).all() and pj.rollout(*job).rewards.shape == (8, 500)
    assert jax.jit(pj.evaluate)(*job).value == 500


def test_a_model_that_is_built_under_jit_still_gives_its_horizon(key):
    def value(reward):
        return pj.evaluate(pj.MDP(np.ones((1, 1, 1)), reward, 0.99), ONLY_ACTION, pj.Scenarios(key, 8)).value

    assert jax.jit(value)(2.0) == pytest.approx(200, rel=2e-4)


def test_where_no_horizon_follows_the_error_asks_for_one(key):
    scenarios = pj.Scenarios(key, 8)
    for model in paying_one(1.0), paying_one(1 - 1e-9), pj.AverageReward(paying_one(0.5)):
        with pytest.raises(ValueError, match="pass horizon="):
            pj.evaluate(model, ONLY_ACTION, scenarios)
    with pytest.raises(TypeError, match="traced discount"):
        jax.jit(pj.evaluate)(paying_one(0.5), ONLY_ACTION, scenarios)
    with pytest.raises(ValueError, match="Pass one"):
        scenarios.noise()


def test_a_time_limit_cuts_every_kind_of_table_short(key):
    scenarios = pj.Scenarios(key, 4, 9)
    tiger = pj.domains.tiger(discount=1.0).with_time_limit(3)
    assert pj.evaluate(tiger, lambda observation: 0, scenarios).value == -3
    assert pj.evaluate(tiger.with_time_limit(None), lambda observation: 0, scenarios).value == -9
    game = pj.MarkovGame(np.ones((1, 1, 1, 1)), [[[(1, 2)]]], 0.5, time_limit=2).with_discount(1.0)
    assert pj.evaluate(game, pj.policies.Profile(ONLY_ACTION, ONLY_ACTION), scenarios).value.tolist() == [2, 4]
    paths = pj.rollout(pj.InducedChain(paying_one(1.0, time_limit=4)), ONLY_ACTION, scenarios)
    assert (paths.alive.sum(-1) == 4).all() and (paths.returns == 4).all()


def test_the_induced_chain_runs_the_optimum_under_a_time_limit(key):
    model = pj.domains.river_swim().with_time_limit(12)
    job = pj.solve(model).policy, pj.Scenarios(key, 50)
    np.testing.assert_array_equal(pj.returns(pj.InducedChain(model), *job), pj.returns(model, *job))


@pytest.mark.parametrize("discount", [0.99999, 0.9999999, 1 - 1e-9])
def test_a_discount_near_one_keeps_its_digits(key, discount):
    steps = 300_000
    truth = -np.expm1(steps * np.log1p(discount - 1)) / (1 - discount)
    result = pj.evaluate(paying_one(discount), ONLY_ACTION, pj.Scenarios(key, 1, steps))
    assert result.value == pytest.approx(truth, rel=2e-6)
    held = paying_one(discount).objective.discount
    assert held.value < 1 and float(held) == pytest.approx(discount, abs=1e-14)
    assert held.complement == pytest.approx(1 - discount, rel=1e-5)


def test_a_discount_that_float32_cannot_tell_from_one_is_refused():
    with pytest.raises(ValueError, match="too near 1"):
        paying_one(1 - 1e-12)
