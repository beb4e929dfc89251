"""Measures, and `evaluate` with them, against NumPy and closed forms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import pacjax as pj
from pacjax._simulate import rows, tradeoff
from pacjax._simulate.estimates import Measuring
from pacjax.measures import AbstractMeasure, CVaR, Mean, Quantile, Ratio

KEY = jax.random.key(0)
FILL = Ratio("sold", "demand")
MEASURES = [FILL, Quantile(0.9), CVaR(0.9), Mean("sold")]


def _step(state, stock, u):
    demand = jnp.floor(8 * u[0])
    sold = jnp.minimum(stock, demand)
    return state, stock + 2.5 * (demand - sold) + u[0], {"sold": sold, "demand": demand}


SHOP = pj.Simulator(lambda u: 0, _step, discount=1.0, cost=True, noise=1)
RULES = pj.policies.Function(lambda stock, state: stock, jnp.arange(1.0, 8.0), batch_ndim=1)
SCENARIOS = pj.Scenarios(KEY, 200, horizon=3)


def by_numpy(totals):
    cost, metrics = jax.tree.map(lambda x: np.asarray(x, float), tuple(totals))
    return [
        metrics["sold"].sum(-1) / metrics["demand"].sum(-1),
        np.quantile(cost, 0.9, axis=-1, method="inverted_cdf"),
        np.sort(cost)[..., -cost.shape[-1] // 10 :].mean(-1),
        metrics["sold"].mean(-1),
    ]


def assert_same(one, other):
    for a, b in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=1e-6)


@pytest.fixture(scope="module")
def result():
    return pj.evaluate(SHOP, RULES, SCENARIOS, measures=MEASURES)


def test_estimates_match_numpy(result):
    totals = pj.returns(SHOP, RULES, SCENARIOS, metrics=True)
    for measure, expected in zip(MEASURES, by_numpy(totals), strict=True):
        np.testing.assert_allclose(result.measures[measure].value, expected, rtol=1e-5)
    sold = np.asarray(totals.metrics["sold"])
    np.testing.assert_allclose(result.metrics["sold"].stderr, sold.std(-1, ddof=1) / 200**0.5, rtol=1e-5)


def test_a_result_prints_saves_and_finds_equal_measures(result, tmp_path):
    assert {"90% quantile of total cost", "sold", "sold_stderr"} <= result.table().keys()
    assert "sold / demand" in repr(result)
    pj.save(result, tmp_path / "result.npz")
    loaded = pj.load(tmp_path / "result.npz")
    assert repr(loaded) == repr(result)
    assert_same(loaded.measures[CVaR(np.float32(0.9), tail="upper")], result.measures[2])
    with pytest.raises(KeyError, match=r"Quantile\(0.5\) was not estimated"):
        result.measures[Quantile(0.5)]


def test_the_frontier_is_what_no_policy_beats():
    x, y = np.random.default_rng(0).integers(0, 12, (2, 60)).astype(float)
    x[0] = np.nan
    points = set(zip(x[1:], y[1:], strict=True))
    unbeaten = {p for p in points if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in points)}
    assert sorted((x[i], y[i]) for i in tradeoff.frontier(x, y)) == sorted(unbeaten)


def test_the_tradeoff_has_cheap_rules_with_a_high_fill_rate_on_its_frontier(result):
    ax = result.plot_tradeoff(FILL, ax=Figure().add_subplot())
    cheapest = int(np.argmin(result.value))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), result.value[cheapest:][::-1])
    assert ax.get_xlabel() == "sold / demand (higher is better)"
    with pytest.raises(ValueError, match="better must be a pair"):
        result.plot_tradeoff(FILL, better="high")


@pytest.mark.parametrize(("level", "n"), [(0.07, 100), (0.95, 100), (0.5, 1), (0.001, 7), (0.999, 7), (0.55, 20)])
def test_a_quantile_is_the_least_value_with_its_share_below(level, n):
    expected = -(-round(1000 * level) * n // 1000)
    assert Quantile(level).estimate(pj.Totals(np.arange(n, 0.0, -1), {})) == expected


def test_ties_count_just_enough_to_fill_a_tail():
    totals = pj.Totals(np.array([0.0] * 6 + [1.0] * 3 + [5.0]), {})
    assert CVaR(0.8).estimate(totals) == pytest.approx(3)
    assert CVaR(0.7, tail="lower").estimate(totals) == pytest.approx(1 / 7)
    median = Quantile(0.7)
    assert median.linearised(totals, median.anchor(totals)).mean() == pytest.approx(1)
    assert median.at_most(1).slack(totals).mean() > 0 and median.at_least(1).slack(totals).mean() > 0
    assert median.at_most(0.9).slack(totals).mean() < 0 and median.at_least(1.1).slack(totals).mean() < 0


def test_a_tail_of_one_scenario_has_no_standard_error():
    found = Measuring((CVaR(0.99), Quantile(0.01), CVaR(0.9)), None)(pj.Totals(np.arange(100.0)[None], {}))
    assert [np.isinf(estimate.stderr[0]) for estimate in found.measures] == [True, True, False]


def test_nan_and_a_zero_denominator_give_nan():
    totals = pj.Totals(np.array([[1.0, np.nan, 2.0], [1.0, 3.0, 2.0]]), {"none": np.zeros((2, 3))})
    for measure in Quantile(0.3), CVaR(0.3):
        assert np.isnan(measure.estimate(totals)).tolist() == [True, False]
    assert np.isnan(Ratio("none", "none").estimate(totals)).all()


@pytest.mark.parametrize("measure", [Ratio("a", None), Quantile(0.9), CVaR(0.9), CVaR(0.2)], ids=repr)
def test_standard_errors_match_the_spread_of_estimates(measure):
    random = np.random.default_rng(1)
    cost = random.exponential(size=(600, 1000))
    totals = pj.Totals(cost, {"a": np.minimum(cost, 1.5)})
    stderr = measure.linearised(totals, measure.anchor(totals)).std(-1) / 1000**0.5
    # 600 repeats give the spread to 3%.
    assert stderr.mean() == pytest.approx(measure.estimate(totals).std(), rel=0.1)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Quantile(95), ValueError, "Quantile's level must be above 0 and below 1.*not 95"),
        (lambda: CVaR(0.0), ValueError, "CVaR's level"),
        (lambda: Quantile("wait", 0.9), TypeError, "level first"),
        (lambda: CVaR(0.5), ValueError, "neither tail"),
        (lambda: CVaR(0.9, tail="left"), ValueError, "'upper' or 'lower'"),
        (lambda: Ratio("a", 2), TypeError, "denominator"),
        (lambda: Mean("{a}").at_most(np.nan), ValueError, "limit on mean {a} must be finite"),
        (lambda: FILL.at_least(0.9, 0), ValueError, "tolerance on sold / demand"),
        (lambda: pj.evaluate(SHOP, RULES, SCENARIOS, measures=[Mean("sould")]), ValueError, "no metric 'sould'"),
        (lambda: pj.evaluate(SHOP, RULES, SCENARIOS, measures=CVaR(0.1)), ValueError, r"best 10%.*CVaR\(0.9\)"),
        (lambda: pj.evaluate(SHOP, RULES, SCENARIOS, measures=FILL.at_least(1)), TypeError, "not the constraint"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.slow
def test_jit_and_vmap_agree_with_eager_calls(result):
    jitted = eqx.filter_jit(pj.evaluate)(SHOP, RULES, SCENARIOS, measures=MEASURES)
    assert_same(jitted, result)
    # A traced discount is not known to be 1.
    assert list(jitted.table()) == [name.replace("total cost", "discounted cost") for name in result.table()]

    def at(key):
        return pj.evaluate(SHOP, RULES, pj.Scenarios(key, 200, 3), measures=MEASURES)

    stacked = jax.vmap(at)(jnp.stack([KEY, jax.random.key(1)]))
    assert_same(stacked.measures[Quantile(0.9)].value[0], result.measures[1].value)
    assert "90% quantile" in repr(stacked)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"common": False}, {"sobol": True}], ids=str)
def test_a_few_rows_at_a_time_give_the_same_answers(options, monkeypatch):
    scenarios = pj.Scenarios(KEY, 640, horizon=3, **options)
    whole = pj.evaluate(SHOP, RULES, scenarios, measures=MEASURES)
    means = pj.evaluate(SHOP, RULES, scenarios)
    assert_same((means.value, means.stderr, means.metrics), (whole.value, whole.stderr, whole.metrics))
    monkeypatch.setattr(rows, "entries_held", lambda: 2000 if "common" in options else 3500)
    monkeypatch.setattr(rows, "_CACHE_ENTRIES", 1300)
    assert_same(pj.evaluate(SHOP, RULES, scenarios, measures=MEASURES), whole)


@pytest.mark.slow
def test_traced_order_statistics_take_any_float_and_have_gradients():
    values = np.random.default_rng(2).choice([-np.inf, -1e30, -1, -0.0, 0, 1e-30, 2, np.inf], (3, 37)).astype("f")
    estimate = jax.jit(lambda level, x: Quantile(level).estimate(pj.Totals(x, {})))
    for level in 0.01, 0.3, 0.5, 0.8, 0.99:
        np.testing.assert_array_equal(estimate(level, values), np.quantile(values, level, 1, method="inverted_cdf"))

    def linearised(scale, measure):
        totals = pj.Totals(scale * jnp.linspace(0, 1, 1001), {})
        return measure.linearised(totals, jax.lax.stop_gradient(measure.anchor(totals))).mean()

    assert jax.grad(linearised)(2.0, Quantile(0.9)) == pytest.approx(0.9, abs=0.002)
    assert jax.grad(linearised)(2.0, CVaR(0.9)) == pytest.approx(0.95, abs=0.002)


@pytest.mark.slow
def test_a_users_own_measure_is_estimated():
    class Above(AbstractMeasure):
        threshold: float
        reads = (None,)

        def describe(self, quantity="return"):
            return f"chance of {quantity} above {self.threshold}"

        def anchor(self, totals):
            return None

        def linearised(self, totals, anchor):
            return 1.0 * (totals.returns > self.threshold)

    result = pj.evaluate(SHOP, RULES, SCENARIOS, measures=[Above(20.0)])
    assert_same(result.measures[Above(20.0)].value, (pj.returns(SHOP, RULES, SCENARIOS) > 20).mean(-1))
    assert "chance of total cost above 20.0" in result.table() and "chance" in repr(result)
