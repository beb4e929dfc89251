"""The approximate limits, on samples from NumPy."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from pacjax._stats import normal
from pacjax._stats.confidence import Doubt
from pacjax._stats.correlation import shared_level
from pacjax._stats.summary import merge, of_samples

DELTA = 0.05
LEVEL = math.log(2 / DELTA)


@pytest.mark.parametrize("unit", [1e-20, 1.0, 1e20])
def test_skew_merges_in_any_unit(unit):
    samples = np.random.default_rng(0).exponential(size=(4, 50)) + np.arange(4)[:, None]

    def whole(samples):
        return merge(of_samples(samples), 0)

    for found in whole(samples * unit), jax.jit(whole)(jnp.asarray(samples * unit, jnp.float32)):
        assert float(found.skew) == pytest.approx(stats.skew(samples.ravel()), rel=1e-4)
        assert float(found.std) == pytest.approx(samples.std() * unit, rel=1e-5, abs=0)


@pytest.mark.parametrize("level", [LEVEL, 12.0, 30.0])
@pytest.mark.parametrize("n", [30, 1000])
def test_symmetric_samples_get_students_interval(n, level):
    half = np.random.default_rng(0).normal(size=n // 2)
    samples = np.concatenate([half, -half])
    _, lower, upper = normal.limits(of_samples(samples), level)
    student = stats.t.isf(math.exp(-level), n - 1) * stats.sem(samples)
    assert student <= upper <= 1.01 * student and lower == pytest.approx(-upper)


def test_the_guard_names_its_reason_and_opens_the_right_side():
    samples = np.zeros((5, 100))
    samples[1, :4] = 1
    samples[2, :4] = -1
    samples[3, :5] = 1
    samples[4, 0] = np.nan
    sample = of_samples(samples)
    assert normal.doubts(sample).tolist() == [Doubt.EQUAL, Doubt.SKEWED, Doubt.SKEWED, Doubt.NONE, Doubt.UNDEFINED]
    _, lower, upper = normal.limits(sample, LEVEL)
    assert np.isinf(lower).tolist() == [True, False, True, False, True]
    assert np.isinf(upper).tolist() == [True, True, False, False, True]
    assert normal.doubts(of_samples(np.arange(29.0))) == Doubt.FEW

    # With a range, the limits hold Clopper and Pearson's.
    _, _, upper = normal.limits(sample, LEVEL, spread=1.0)
    events = np.array([0, 4, 5])
    assert (upper[[0, 1, 3]] >= stats.beta.isf(DELTA / 2, events + 1, 100 - events)).all() and upper[0] < 0.1


LAWS = {
    "normal": stats.norm(),
    "lognormal": stats.lognorm(1),
    "wild lognormal": stats.lognorm(2),
    "wilder lognormal": stats.lognorm(3),
    "Pareto": stats.pareto(2.1),
    "infinite variance": stats.pareto(1.5),
    "rare": stats.bernoulli(0.02),
}


@pytest.mark.slow
@pytest.mark.parametrize("n", [100, 500])
@pytest.mark.parametrize("name", LAWS)
def test_the_miss_rate_is_within_one_and_a_half_delta(name, n):
    law = LAWS[name]
    sample = of_samples(law.rvs((4000, n), random_state=0).astype(float))
    for policies in 1, 5:
        _, lower, upper = normal.limits(sample, LEVEL + math.log(policies))
        accepted = np.isfinite(upper - lower).reshape(-1, policies)
        missed = ((lower > law.mean()) | (upper < law.mean())).reshape(-1, policies) & accepted
        assert accepted.sum() > 150
        assert missed.any(1).sum() <= 1.5 * DELTA * accepted.any(1).sum()


@pytest.mark.parametrize("groups", [16, 64])
def test_the_bootstrap_spans_one_interval_to_the_union(groups):
    rng = np.random.default_rng(0)
    union = LEVEL + math.log(300)
    unlike = rng.normal(size=(groups, 300))
    alike = unlike[:, :1] * rng.random(300) + 7
    assert shared_level(alike, DELTA, union) == pytest.approx(LEVEL, abs=0.15)
    assert shared_level(unlike, DELTA, union) == pytest.approx(union, abs=0.3)
    assert shared_level(alike, 1e-6, 30.0) == 30  # Too few draws lie that far out.


def test_the_bootstrap_finds_the_quantile_of_correlated_errors():
    rng = np.random.default_rng(0)

    def errors(count):
        return 0.95 * rng.normal(size=(count, 1)) + math.sqrt(1 - 0.95**2) * rng.normal(size=(count, 100))

    true = np.quantile(np.abs(errors(20_000)).max(1), 1 - DELTA)
    found = [normal.normal_quantile(shared_level(errors(64), DELTA, LEVEL + math.log(100))) for _ in range(10)]
    assert np.mean(found) == pytest.approx(true, rel=0.03)


def test_limits_at_all_times_hold_on_a_random_walk():
    sizes = np.arange(30, 2000)
    walks = np.random.default_rng(0).normal(size=(500, 1999)).cumsum(1)[:, 29:]
    crossed = (walks > np.sqrt(sizes) * normal.normal_quantile(normal.at_all_times(-math.log(DELTA), sizes, 30))).any(1)
    assert 0 < crossed.mean() <= DELTA
