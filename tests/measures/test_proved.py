"""Proved intervals for measures: their coverage on NumPy's samples, and their widths."""

import math

import jax
import numpy as np
import pytest
from scipy import stats

import pacjax as pj
from pacjax._guarantees import measured
from pacjax._guarantees.measured.tails import ranks_around
from pacjax.measures import CVaR, Mean, Quantile, Ratio

RUNS = 1000
MISS = 0.05
"""Of each limit."""
LEVEL = -math.log(MISS)
ONE = pj.policies.Function(lambda state: 0)


def proof_of(measure, high=None, method=None):
    """For one step, whose return and metrics lie in [0, high]."""
    ranges = {} if high is None else {"reward_range": (0, high), "metric_ranges": {"a": (0, high), "b": (0, high)}}
    model = pj.Simulator(lambda u: 0, _step, discount=1.0, **ranges)
    return measured.proof_for(measure, model, (ONE,), 1, method, work=0)


def _step(state, action, u):
    return state, u, {"a": u, "b": u}


def table(returns, **metrics):
    return jax.tree.map(lambda x: np.asarray(x, np.float32), pj.Totals(returns, metrics))


def assert_covers(interval, truth):
    # Three standard errors above what is allowed.
    allowed = MISS + 3 * math.sqrt(MISS / RUNS)
    assert (interval.lower > truth).mean() <= allowed
    assert (interval.upper < truth).mean() <= allowed


@pytest.mark.parametrize("n", [1, 2, 58, 59, 60, 1000, 10**6])
@pytest.mark.parametrize("share", [0.001, 0.5, 0.95])
def test_ranks_are_those_of_the_binomial_tails(n, share):
    for miss in 0.05, 1e-30:
        low, _, high = ranks_around(np.asarray(share), n, -math.log(miss))
        law = stats.binom(n, share)
        assert law.cdf(low) <= miss and law.cdf(low + 1) > 0.98 * miss
        assert law.sf(high) <= miss and law.sf(high - 1) > 0.98 * miss


@pytest.mark.slow
@pytest.mark.parametrize("n", [60, 10**6])
def test_traced_ranks_are_as_safe(n):
    ranks = jax.jit(ranks_around, static_argnums=1)
    for share in np.float32([0.001, 0.5, 0.95]):
        for miss in 0.05, 1e-30:
            low, _, high = map(int, ranks(share, n, np.float32(-math.log(miss))))
            law = stats.binom(n, float(share))
            assert law.cdf(low) <= miss and law.cdf(low + 1) > 0.98 * miss
            assert law.sf(high) <= miss and law.sf(high - 1) > 0.98 * miss


@pytest.mark.parametrize("law", [stats.cauchy(), stats.poisson(2), stats.bernoulli(0.1), stats.bernoulli(0.11)])
def test_a_quantile_is_covered_with_no_range_and_with_ties(law):
    samples = law.rvs((RUNS, 200), random_state=0)
    assert_covers(proof_of(Quantile(0.9)).limits(table(samples), LEVEL), law.ppf(0.9))


def test_a_quantile_inside_an_atom_is_exact_and_one_beyond_the_sample_is_unbounded():
    samples = table(stats.poisson(2).rvs((1, 5000), random_state=0))
    assert tuple(proof_of(Quantile(0.9)).limits(samples, LEVEL)) == (4, 4, 4)
    assert proof_of(Quantile(0.9999)).limits(samples, LEVEL).upper == np.inf
    assert proof_of(Quantile(0.9999), 20).limits(samples, LEVEL).upper == pytest.approx(20, rel=1e-4)


LAWS = {
    "smooth": (np.linspace(0, 1, 1001) ** 3, np.full(1001, 1 / 1001)),
    "an atom at the quantile": (np.array([0, 0.3, 0.5]), np.array([0.8, 0.15, 0.05])),
    "a gap at the quantile": (np.array([0.1, 0.9]), np.array([0.9, 0.1])),
    "a rare disaster": (np.array([0, 0.01, 1]), np.array([0.5, 0.494, 0.006])),
    "constant": (np.array([0.25]), np.array([1.0])),
}


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("n", [5, 400])
def test_cvar_is_covered_in_either_tail(law, n):
    values, chances = LAWS[law]
    in_tail = np.diff(np.clip(np.append(0, chances.cumsum()), 0.9, 1))
    truth = in_tail @ values / 0.1
    samples = np.random.default_rng(0).choice(values, (RUNS, n), p=chances)
    assert_covers(proof_of(CVaR(0.9), 1).limits(table(samples), LEVEL), truth)
    assert_covers(proof_of(CVaR(0.1), 1).limits(table(1 - samples), LEVEL), 1 - truth)


@pytest.mark.parametrize(("high", "gain"), [(12, 4), (100, 15)])
def test_cvar_is_far_narrower_than_a_band_around_the_law(high, gain):
    samples = np.minimum(np.random.default_rng(0).exponential(size=(1, 20_000)), high)
    value, lower, upper = proof_of(CVaR(0.95), high).limits(table(samples), LEVEL)
    assert lower < 1 + math.log(20) < upper
    # The band of Dvoretzky, Kiefer and Wolfowitz moves this much probability from the quantile to the range's end.
    by_band = math.sqrt(LEVEL / (2 * 20_000)) * (high - math.log(20)) / 0.05
    assert upper - value < by_band / gain


@pytest.mark.parametrize("chance", [1.0, 0.05])
def test_a_ratio_is_covered_where_most_denominators_are_zero(chance):
    random = np.random.default_rng(0)
    demand = random.integers(0, 11, (RUNS, 600)) * (random.random((RUNS, 600)) < chance)
    interval = proof_of(Ratio("a", "b"), 10).limits(table(demand, a=np.minimum(demand, 7), b=demand), LEVEL)
    assert_covers(interval, 49 / 55)
    assert np.median(interval.upper - interval.lower) < (0.1 if chance == 1 else 2)


def test_a_denominator_that_is_always_zero_proves_nothing():
    zeros = np.zeros((1, 100))
    value, lower, upper = proof_of(Ratio("a", "b"), 10).limits(table(zeros, a=zeros, b=zeros), LEVEL)
    assert np.isnan(value) and lower == -np.inf and upper == np.inf


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Hoeffding", "EmpiricalBernstein", "Catoni", "MedianOfMeans"])
def test_every_bound_covers_a_mean_and_a_ratio(name):
    demand = np.random.default_rng(0).integers(0, 11, (RUNS, 1000))
    totals = table(demand, a=np.minimum(demand, 7), b=demand)
    for measure, truth in (Mean("b"), 5), (Ratio("a", None), 49 / 55):
        interval = proof_of(measure, 10, getattr(pj.bounds, name)()).limits(totals, LEVEL)
        assert_covers(interval, truth)
        assert (interval.upper - interval.lower).max() < 2


def test_samples_that_refute_the_premises_are_named():
    totals = table(np.array([[0.5, 0.5], [0.5, np.nan]]), a=np.array([[0.5, 3.0], [0.5, 0.5]]))
    with pytest.raises(ValueError, match="Policy 7 had a return that is not a number"):
        proof_of(Quantile(0.5)).limits(totals, LEVEL, rows=np.array([4, 7]))
    with pytest.raises(ValueError, match="Policy 0 had a total of 'a' that is outside the declared range by 2"):
        proof_of(CVaR(0.9, "a"), 1).limits(totals, LEVEL)


@pytest.mark.parametrize("measure", [CVaR(0.9), Ratio("a", "b")], ids=repr)
def test_a_missing_range_is_named_with_its_remedies(measure):
    with pytest.raises(ValueError, match=r"needs the range of (the return|'a').*bounds.Normal\(\)"):
        proof_of(measure)


def test_the_slack_of_a_constraint_has_its_range():
    known = measured.slack_premises(proof_of(Ratio("a", "b"), 10), np.asarray(0.9), -1)
    assert (known.low, known.high) == pytest.approx((-10, 9), abs=1e-3)
    known = measured.slack_premises(proof_of(Mean("a"), 10), np.asarray(3.0), 1)
    assert (known.low, known.high) == pytest.approx((-3, 7), abs=1e-3)
