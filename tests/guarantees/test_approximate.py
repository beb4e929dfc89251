"""`certify` and `plan` with `bounds.Normal()`, and on `Scenarios`."""

import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pacjax as pj
from pacjax.bounds import Doubt

NORMAL = pj.bounds.Normal()
SIZES = np.array([1.0, 2.0, 4.0])
RULES = pj.policies.Function(lambda size, state: size, SIZES, batch_ndim=1)
M = pj.measures


def shop_step(state, stock, u):
    demand = -jnp.log(u)
    metrics = {"sold": jnp.minimum(demand, stock), "demand": demand, "units": jnp.floor(demand), "none": 0.0}
    return state, stock * demand, metrics


SHOP = pj.Simulator(lambda u: 0, shop_step, cost=True, time_limit=1)
TRUTHS = {
    "metric": ("sold", 1 - np.exp(-SIZES)),
    "ratio": (M.Ratio("sold", "demand"), 1 - np.exp(-SIZES)),
    "quantile": (M.Quantile(0.9), SIZES * math.log(10)),
    "quantile with ties": (M.Quantile(0.87, "units"), np.full(3, 2.0)),
    "CVaR": (M.CVaR(0.9), SIZES * (math.log(10) + 1)),
}


def paying(reward, **options):
    return pj.Simulator(lambda u: 0, lambda state, action, u: (state, reward(action, u)), **options)


def holds(result, truth):
    truth = np.broadcast_to(truth, result.value.shape)
    return (np.asarray(result.lower) <= truth) & (truth <= np.asarray(result.upper))


def test_it_needs_no_range_and_is_marked_everywhere(key, tmp_path):
    with pytest.raises(ValueError, match=r"bounds\.Normal"):
        pj.certify(SHOP, RULES, key, 2000)
    result = pj.certify(SHOP, RULES, key, 2000, method=NORMAL)
    assert holds(result, SIZES).all() and not np.any(result.doubts)

    # These policies' returns are proportional, so three intervals cost no more than one.
    table = np.asarray(pj.returns(SHOP, RULES, result.scenarios))
    np.testing.assert_allclose(result.value, table.mean(1), rtol=1e-5)
    np.testing.assert_allclose(result.value - result.lower, stats.t.isf(0.025, 1999) * stats.sem(table, 1), rtol=0.04)

    result.save_table(tmp_path / "table.csv")
    result.save_table(tmp_path / "table.json")
    pj.save(result, tmp_path / "result.npz")
    loaded = pj.load(tmp_path / "result.npz")
    texts = [repr(result), result._repr_html_(), repr(loaded), result.plot().get_title("right")]
    texts += [(tmp_path / "table.csv").read_text(), json.dumps(json.loads((tmp_path / "table.json").read_text()))]
    assert loaded.approximate and all("approximate" in text.lower() for text in texts)
    assert "at least" not in result.summary() and "size" in result.table()
    with pytest.raises(ValueError, match="declares a range"):
        result.covering(0.1)


def test_too_few_samples_give_no_limits(key):
    result = pj.certify(SHOP, RULES, key, 10, method=NORMAL)
    assert (result.doubts == Doubt.FEW).all() and np.isinf(result.epsilon) and "too few for 3 of 3" in str(result)


@pytest.mark.slow
def test_epsilon_and_a_baseline_that_is_in_the_batch(key):
    result = pj.certify(SHOP, RULES, key, epsilon=0.1, baseline=RULES[0], method=NORMAL)
    assert holds(result, SIZES - 1).all() and result.epsilon <= 0.1 and not np.any(result.doubts)
    assert result.upper[0] < 1e-4 and 3000 < result.n < 5500  # (1.96 * 3 / 0.1)^2 is 3,457.


def test_records_are_assumed_independent_and_can_run_out(key):
    data = np.random.default_rng(0).normal(size=(300, 4))
    model = paying(lambda size, entry: size * entry, discount=0.5)
    records = pj.Scenarios.recorded(data)
    result = pj.certify(model, RULES, records, method=NORMAL)
    np.testing.assert_allclose(result.value, SIZES * (data @ 0.5 ** np.arange(4)).mean(), rtol=1e-4)
    assert result.n == 300 and "records are independent" in result.summary()
    assert "4 steps, and not of any later ones" in result.subject
    with pytest.raises(ValueError, match="more than the 300 scenarios or records"):
        pj.certify(model, RULES, records, epsilon=0.01, method=NORMAL)
    with pytest.raises(ValueError, match="only 300 records"):
        pj.certify(model, RULES, records, 301, method=NORMAL)
    with pytest.raises(ValueError, match="does not keep the data"):
        _ = result.scenarios


@pytest.mark.parametrize("method", [None, pj.bounds.Hoeffding()])
@pytest.mark.parametrize("measure", [None, M.Quantile(0.5)])
def test_a_proved_bound_refuses_dependent_scenarios(key, method, measure):
    model = paying(lambda size, u: u, reward_range=(0, 1), time_limit=1)
    with pytest.raises(ValueError, match="independent scenarios"):
        pj.certify(model, RULES, pj.Scenarios(key, 64, sobol=True), method=method, measure=measure)


def test_a_plan_needs_only_a_standard_deviation():
    plan = pj.plan(SHOP, RULES, 0.1, std=4.0, method=NORMAL)
    assert plan.bounds == (NORMAL.name,) and plan.standing == ("approximate",)
    assert plan[NORMAL.name] == pytest.approx((stats.norm.isf(0.05 / 6) * 40) ** 2, rel=1e-3)
    with pytest.raises(ValueError, match="needs std="):
        pj.plan(SHOP, RULES, 0.1, method=NORMAL)


@pytest.mark.slow
def test_samples_that_are_equal_by_chance_get_no_narrow_interval(key):
    rare = paying(lambda size, u: size * 1e5 * (u < 1e-5), time_limit=1)
    result = pj.certify(rare, RULES, key, 1000, method=NORMAL)
    assert (result.doubts == Doubt.EQUAL).all() and np.isinf(result.upper).all() and "all equal" in str(result)
    result = pj.certify(rare, RULES[0], key, epsilon=2.0, method=NORMAL)
    assert holds(result, 1.0) and result.n > 200_000 and result.value > 0

    declared = paying(lambda size, u: 1e5 * (u < 1e-5), time_limit=1, reward_range=(0, 1e5))
    result = pj.certify(declared, RULES[0], key, 1000, method=NORMAL)
    assert result.value == 0 and 1e5 * (1 - 0.025 ** (1 / 1000)) < result.upper < 1000


@pytest.mark.slow
def test_what_is_truly_constant_gets_an_answer(key, x64):
    sure = paying(lambda size, u: size, discount=0.9)
    result = pj.certify(sure, RULES, key, 5, method=NORMAL)
    assert holds(result, 10 * SIZES).all() and 0 < result.epsilon < 1e-3 and not np.any(result.doubts)
    with pytest.raises(ValueError, match="out of reach"):
        pj.certify(sure, RULES, key, epsilon=1e-9, method=NORMAL)

    disguised = paying(lambda size, u: size + (u > 2), time_limit=1)
    result = pj.certify(disguised, RULES[0], key, epsilon=0.01, method=NORMAL)
    assert holds(result, 1.0) and result.upper > result.lower and "all equal" in str(result)

    # Another policy that happens to act as the baseline does.
    result = pj.certify(SHOP, RULES[1], key, epsilon=0.05, baseline=lambda state: 2.0, method=NORMAL)
    assert result.value == 0 and 0 < result.epsilon <= 0.05 and result.n < 20_000


@pytest.mark.slow
def test_the_horizon_causes_no_miss_where_costs_grow_and_noise_is_faint(key):
    model = pj.Simulator(lambda u: 0.0, lambda t, action, u: (t + 1, t + 1e-4 * (u - 0.5)), discount=0.95)
    result = pj.certify(model, lambda t: 0, key, 20_000, method=NORMAL)
    assert holds(result, 0.95 / 0.05**2) and result.epsilon < 0.01


@pytest.mark.slow
def test_a_loose_range_does_not_widen_it(key):
    loose = paying(lambda size, u: u, discount=0.9, reward_range=(-1e6, 1e6))
    result = pj.certify(loose, RULES[0], key, 4000, method=NORMAL)
    assert holds(result, 5.0) and result.epsilon < 1.1 * 1.96 * math.sqrt(1 / 12 / 0.19 / 4000)


@pytest.mark.slow
def test_an_average_with_no_mixing_bound_is_about_its_horizon(key):
    result = pj.certify(pj.AverageReward(paying(lambda size, u: u)), RULES[0], key, 500, method=NORMAL, horizon=40)
    assert holds(result, 0.5) and "40 steps, and not of any later ones" in result.subject


@pytest.mark.slow
@pytest.mark.parametrize("sobol", [False, True])
def test_many_policies_miss_as_often_as_allowed_under_vmap(key, sobol):
    model = paying(lambda angle, u: jnp.cos(angle + 6 * u[0]) - jnp.log(u[1]), noise=2, time_limit=1)
    angles = np.linspace(0, 6, 20).reshape(4, 5)
    rules = pj.policies.Function(lambda angle, state: angle, angles, batch_ndim=2)

    def run(key):
        return pj.certify(model, rules, pj.Scenarios(key, 512, sobol=sobol), delta=0.2, method=NORMAL)

    keys = jax.random.split(key, 300)
    results = jax.jit(jax.vmap(run))(keys)
    missed = ~holds(results, (np.sin(angles + 6) - np.sin(angles)) / 6 + 1).all((1, 2))
    assert 0.05 < missed.mean() < 0.3 and "pproximate" in repr(results)
    np.testing.assert_allclose(results.upper[0], run(keys[0]).upper, rtol=1e-4)
    assert (np.mean(results.upper - results.lower) < 0.1) == sobol


@pytest.mark.slow
def test_sampling_until_epsilon_covers_a_skewed_law(key):
    model = paying(lambda size, u: jnp.exp(1.5 * jax.scipy.special.ndtri(u)), time_limit=1)
    results = [pj.certify(model, RULES[0], each, epsilon=1.0, method=NORMAL) for each in jax.random.split(key, 40)]
    assert np.mean([holds(result, math.exp(1.125)) for result in results]) >= 0.925


@pytest.mark.slow
@pytest.mark.parametrize("name", TRUTHS)
def test_every_measure_is_covered(key, name):
    measure, truth = TRUTHS[name]

    def missed(truth, runs, **options):
        results = [pj.certify(SHOP, RULES, each, measure=measure, method=NORMAL, **options) for each in runs]
        assert all(result.approximate and np.isfinite(result.epsilon) for result in results)
        return np.mean([not holds(result, truth).all() for result in results]), results[0]

    keys = jax.random.split(key, 30)
    rate, first = missed(truth, [pj.Scenarios(each, 1024) for each in keys])
    assert rate <= 0.1 and first.epsilon <= max(0.25 * truth.max(), 1.001)
    assert missed(truth, [pj.Scenarios(each, 1024, sobol=True) for each in keys])[0] <= 0.1
    assert missed(truth - truth[0], keys[:10], n=1024, baseline=RULES[0])[0] <= 0.2


@pytest.mark.slow
def test_a_measure_under_jit_and_until_epsilon(key):
    measure, truth = TRUTHS["quantile"]

    def run(key):
        return pj.certify(SHOP, RULES, key, 1024, measure=measure, method=NORMAL)

    np.testing.assert_allclose(jax.jit(run)(key).upper, run(key).upper, rtol=1e-4)
    result = pj.certify(SHOP, RULES, key, epsilon=0.3, measure=measure, method=NORMAL)
    assert holds(result, truth).all() and result.epsilon <= 0.3


@pytest.mark.slow
def test_a_denominator_of_zero_gives_no_limits(key):
    ratio = M.Ratio("sold", "none")
    result = pj.certify(SHOP, RULES, key, 1024, measure=ratio, method=NORMAL)
    assert (result.doubts == Doubt.UNDEFINED).all() and (result.lower == -np.inf).all()
    with pytest.raises(ValueError, match="could be zero"):
        pj.certify(SHOP, RULES, key, epsilon=0.1, measure=ratio, method=NORMAL)


@pytest.mark.slow
def test_a_return_that_is_not_a_number_raises(key):
    broken = paying(lambda size, u: jnp.log(u - 0.5), time_limit=1)
    for measure in None, M.CVaR(0.1):
        with pytest.raises(ValueError, match="Policy 0 had a return"):
            pj.certify(broken, RULES, key, 100, measure=measure, method=NORMAL)
