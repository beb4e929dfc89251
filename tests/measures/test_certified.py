"""`certify(measure=)` with proved intervals, against closed forms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pacjax as pj
from pacjax._simulate import rows
from pacjax.measures import CVaR, Mean, Quantile, Ratio

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
STOCKS = np.array([2.0, 5.0, 8.0])
RULES = pj.policies.Function(lambda stock, state: stock, jnp.asarray(STOCKS), batch_ndim=1)
SOLD = np.minimum(STOCKS[:, None], np.arange(10))
TRUTHS = [
    (Mean("sold"), SOLD.mean(1)),
    (Ratio("sold", "demand"), SOLD.mean(1) / 4.5),
    (Quantile(0.65, "sold"), SOLD[:, 6]),
    (CVaR(0.25, "sold"), SOLD[:, :3] @ np.array([0.4, 0.4, 0.2])),
]


def _step(state, stock, u):
    demand = jnp.floor(10 * u)
    return state, -stock * jnp.log(u), {"sold": jnp.minimum(stock, demand), "demand": demand, "never": 0.0}


def shop(most=9, **options):
    ranges = {"sold": (0, 9), "demand": (0, most), "never": (0, 1)}
    return pj.Simulator(lambda u: 0, _step, cost=True, metric_ranges=ranges, **options)


ONE_DAY = shop(discount=1.0, time_limit=1)


def holds(result, truth):
    return ((result.lower <= truth) & (truth <= result.upper)).all(-1)


@pytest.mark.parametrize(("measure", "truth"), TRUTHS, ids=[repr(measure) for measure, _ in TRUTHS])
def test_intervals_hold_at_once_under_jit_and_vmap(measure, truth):
    @eqx.filter_jit
    def certified(measure, keys):
        return jax.vmap(lambda key: pj.certify(ONE_DAY, RULES, key, 300, 0.2, measure=measure))(keys)

    results = certified(measure, jax.random.split(KEY, 200))
    assert holds(results, truth[None]).mean() >= 0.8
    assert np.median(results.upper - results.lower) <= 2


@pytest.mark.parametrize(("measure", "truth"), TRUTHS[1:], ids=[repr(measure) for measure, _ in TRUTHS[1:]])
def test_sampling_until_epsilon(measure, truth):
    result = pj.certify(ONE_DAY, RULES, KEY, epsilon=0.05, measure=measure)
    assert holds(result, truth) and result.epsilon <= 0.05


def test_a_quantile_of_unbounded_costs_is_proved_in_any_grouping_of_rows(monkeypatch):
    truth = STOCKS * stats.expon.ppf(0.95)
    whole = pj.certify(ONE_DAY, RULES, KEY, 4000, measure=Quantile(0.95))
    assert holds(whole, truth) and (whole.upper - whole.lower < 0.2 * truth).all()
    assert "95% quantile of total cost" in whole.summary() and not whole.approximate
    monkeypatch.setattr(rows, "entries_held", lambda: 8000)
    grouped = pj.certify(ONE_DAY, RULES, KEY, 4000, measure=Quantile(0.95))
    np.testing.assert_allclose([grouped.lower, grouped.upper], [whole.lower, whole.upper], rtol=1e-6)


def test_a_baseline_is_subtracted():
    result = pj.certify(ONE_DAY, RULES, KEY, 4000, measure=Quantile(0.95), baseline=RULES[0])
    assert holds(result, (STOCKS - 2) * stats.expon.ppf(0.95)) and result.lower[1] > 0


def test_later_steps_are_counted_in_with_a_range_and_disclaimed_without():
    steady = pj.Simulator(lambda u: 0, lambda s, a, u: (s, 1.0, {"one": 1.0}), 0.5, metric_ranges={"one": (0, 1)})
    for measure in Quantile(0.5, "one"), CVaR(0.9, "one"):
        result = pj.certify(steady, lambda state: 0, KEY, 2000, horizon=2, measure=measure)
        assert result.lower <= 2 <= result.upper and "over all steps" in result.summary()
    result = pj.certify(steady, lambda state: 0, KEY, 2000, horizon=2, measure=Quantile(0.5))
    assert result.lower == result.upper == 1.5 and "first 2 steps and no later ones" in result.summary()


def test_a_zero_denominator_gives_no_finite_limit():
    measure = Ratio("sold", "never")
    result = pj.certify(ONE_DAY, RULES, KEY, 300, measure=measure)
    assert (result.lower == -np.inf).all() and (result.upper == np.inf).all() and "inf" in repr(result)
    with pytest.raises(ValueError, match="denominator may be zero"):
        pj.certify(ONE_DAY, RULES, pj.Scenarios(KEY, 300), epsilon=0.1, measure=measure)


def test_a_step_outside_its_range_is_refused_although_the_total_is_inside():
    with pytest.raises(ValueError, match="Policy 0 had a total of 'demand' that is outside any range"):
        pj.certify(shop(8, discount=1.0, time_limit=30), RULES, KEY, 50, measure=Ratio("sold", "demand"))


def test_sobol_points_are_refused():
    with pytest.raises(ValueError, match="independent"):
        pj.certify(ONE_DAY, RULES, pj.Scenarios(KEY, 256, sobol=True), measure=Quantile(0.9))


def test_in_a_game_each_players_return_meets_the_shared_metric():
    class Shares(pj.AbstractModel):
        discount = 1.0
        time_limit = 1
        draws = 1
        init_draws = 0

        def init(self, noise):
            return 0.0

        def step(self, state, stock, noise):
            u = pj.inverse_cdf.uniform(noise[0])
            return pj.Step(state, jnp.stack([u, u * stock]), metrics={"size": 1 + u})

        def reward_bounds(self):
            return pj.RewardBounds(reward_range=(0, 8))

        def metric_ranges(self):
            return {"size": jnp.array([1.0, 2.0])}

    measure = Ratio(None, "size")
    truth = np.stack([np.ones(3), STOCKS], 1) / 3
    result = pj.evaluate(Shares(), RULES, pj.Scenarios(KEY, 2000), measures=[measure, Quantile(0.5, "size")])
    np.testing.assert_allclose(result.measures[measure].value, truth, rtol=0.05)
    np.testing.assert_allclose(result.table()["50% quantile of size"], np.full(6, 1.5), rtol=0.05)
    assert holds(pj.certify(Shares(), RULES, KEY, 2000, measure=measure), truth).all()
    assert len(pj.certify(Shares(), RULES, KEY, 2000, measure=Quantile(0.5, "size")).table()["value"]) == 3
