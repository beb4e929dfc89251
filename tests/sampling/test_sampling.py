from fractions import Fraction
from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.random import threefry2x32_p
from reference import assert_refused
from scipy import stats

import pacjax as pj
from pacjax import inverse_cdf
from pacjax._sampling import distribution, hashing
from pacjax._stats.moments import Moments, pool

TOP = 2**32 - 1
EXTREMES = np.array([0, 1, 2, 2**31, TOP - 2, TOP - 1, TOP], np.uint32)
weights = st.lists(st.one_of(st.just(0.0), st.floats(1e-11, 1e-6), st.floats(1e-3, 1)), min_size=7, max_size=7)


def test_hash_is_jax_threefry():
    words = np.random.default_rng(0).integers(2**32, size=(4, 500), dtype=np.uint32)
    words[:2] = words[:2, :1]
    np.testing.assert_array_equal(hashing.hash_pair(words[:2, 0], *words[2:]), threefry2x32_p.bind(*words))


def test_noise_depends_only_on_key_scenario_step_and_channel(key):
    small = pj.Scenarios(key, 5, 4).noise(policy_draws=1, model_draws=2)
    large = pj.Scenarios(key, 9, 7).noise(policy_draws=4, model_draws=5)
    np.testing.assert_array_equal(small[0], large[0][:5, :4, :1])
    np.testing.assert_array_equal(small[1], large[1][:5, :4, :2])


def test_channels_are_uniform_and_uncorrelated(key):
    u = np.concatenate(pj.Scenarios(key, 200, 100).noise(policy_draws=4, model_draws=5), -1).reshape(-1, 9) / 2**32
    assert stats.kstest(u, "uniform").pvalue.min() > 1e-4
    assert np.abs(np.corrcoef(u.T) - np.eye(9)).max() < 4.5 / np.sqrt(len(u))


def test_raw_and_typed_keys_agree():
    np.testing.assert_array_equal(
        *(pj.Scenarios(k, 3, 100).noise() for k in (jax.random.key(4), jax.random.PRNGKey(4)))
    )


@pytest.mark.parametrize(
    ("arguments", "match"),
    [((0, 5), "random key"), ((None, 0), "n must be between"), ((None, 2.5), "whole"), ((None, 5, 0), "horizon")],
)
def test_bad_scenarios(key, arguments, match):
    with pytest.raises((TypeError, ValueError), match=match):
        pj.Scenarios(key if arguments[0] is None else arguments[0], *arguments[1:])


@given(weights.filter(lambda w: max(w) > 1e-4), st.floats(-9e-5, 9e-5), st.sampled_from([np.float32, np.float64]))
def test_thresholds_match_rational_arithmetic_and_zeros_are_never_drawn(row, excess, dtype):
    row = (np.array(row) / sum(row) * (1 + excess)).astype(dtype)
    table = distribution.checked(row, "row")
    exact = list(accumulate(Fraction(float(p)) for p in row))
    wanted = np.array([min(float(c / exact[-1] * 2**32), TOP) for c in exact])
    got = np.asarray(table.thresholds).astype(np.int64)
    assert np.abs(got - wanted).max() < 0.6
    edges = np.clip(np.concatenate([got - 1, got, EXTREMES]), 0, TOP).astype(np.uint32)
    assert (row[np.asarray(jax.vmap(lambda u: table.draw(0, u))(edges))] > 0).all()


@pytest.mark.parametrize("row", [[1e-9, 0.5, 0.5], [0.5, 1e-9, 0.5], [0.5, 0.5, 1e-9]])
@pytest.mark.parametrize("traced", [False, True])
def test_rare_outcome_keeps_its_rate(row, traced):
    make = lambda p: distribution.checked(p, "row")  # noqa: E731
    table = jax.jit(make)(np.float32(row)) if traced else make(np.array(row))
    near = (np.array([0, 2**31, 2**32])[:, None] + np.arange(-40, 40)).ravel()
    drawn = jax.vmap(lambda u: table.draw(0, u))(near[(near >= 0) & (near <= TOP)].astype(np.uint32))
    assert abs(int((drawn == np.argmin(row)).sum()) - 1e-9 * 2**32) <= 1


@pytest.mark.parametrize("width", [1, 2, 3, 13, 64, 100_000])
def test_search_is_the_inverse_cdf(width):
    rng = np.random.default_rng(width)
    row, bits = rng.dirichlet(np.ones(width)), rng.integers(2**32, size=2000, dtype=np.uint32)
    wanted = np.searchsorted(np.cumsum(row), (bits + 0.5) / 2**32, side="right")
    np.testing.assert_array_equal(inverse_cdf.categorical(bits, row), wanted)


LAWS = [
    (lambda u: inverse_cdf.poisson(u, 1e-6), stats.poisson(1e-6)),
    (lambda u: inverse_cdf.poisson(u, 4.0), stats.poisson(4)),
    (lambda u: inverse_cdf.poisson(u, 25_000.5), stats.poisson(25_000.5)),
    (lambda u: inverse_cdf.binomial(u, 12, 0.3), stats.binom(12, 0.3)),
    (lambda u: inverse_cdf.binomial(u, 50_000, 1023 / 1024), stats.binom(50_000, 1023 / 1024)),
    (lambda u: inverse_cdf.geometric(u, 0.03), stats.geom(0.03)),
    (lambda u: inverse_cdf.bernoulli(u, 1e-8), stats.bernoulli(1e-8)),
    (lambda u: inverse_cdf.bernoulli(u, 0.8), stats.bernoulli(0.8)),
    (lambda u: inverse_cdf.integer(u, 1000), stats.randint(0, 1000)),
]


@pytest.mark.parametrize(("draw", "law"), LAWS)
def test_discrete_quantiles_match_scipy_in_both_tails(draw, law):
    bits = np.concatenate([np.random.default_rng(0).integers(2**32, size=3000, dtype=np.uint32), EXTREMES])
    u, k = (bits + 0.5) / 2**32, np.asarray(jax.jit(draw)(bits)).astype(int)
    slack = 1e-4 * np.minimum(u, 1 - u)
    assert (law.cdf(k - 1) <= u + slack).all() and (u - slack <= law.cdf(k)).all()


def test_degenerate_laws():
    assert not inverse_cdf.poisson(EXTREMES, 0).any()
    np.testing.assert_array_equal(inverse_cdf.binomial(EXTREMES[:, None], 5, np.array([0, 1])), [[0, 5]] * 7)
    np.testing.assert_array_equal(inverse_cdf.bernoulli(EXTREMES[:, None], np.array([0, 1])), [[0, 1]] * 7)
    assert (inverse_cdf.geometric(EXTREMES, 1) == 1).all()


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda u: inverse_cdf.normal(u, 1, 2), stats.norm(1, 2)),
        (lambda u: inverse_cdf.exponential(u, 4), stats.expon(scale=0.25)),
        (lambda u: inverse_cdf.pareto(u, 1.5, 3), stats.pareto(1.5, scale=3)),
    ],
)
def test_continuous_quantiles_match_scipy(draw, law):
    np.testing.assert_allclose(draw(EXTREMES), law.ppf((EXTREMES + 0.5) / 2**32), rtol=2e-5)
    np.testing.assert_allclose(draw(np.array([0.1, 0.7])), law.ppf([0.1, 0.7]), rtol=2e-5)


def test_bad_parameters_are_named():
    assert_refused("rate must be in", lambda rate: inverse_cdf.poisson(0.5, rate), -1.0)
    assert_refused(r"p must be in \[0, 1\], not 1.5", lambda p: inverse_cdf.binomial(0.5, 3, p), 1.5)
    with pytest.raises(TypeError, match="pathwise gradient is zero"):
        jax.grad(lambda rate: 1.0 * inverse_cdf.poisson(0.5, rate))(2.0)


def test_pooled_moments_stay_accurate_over_billions_of_samples():
    rng = np.random.default_rng(0)
    means = (1000 + 0.01 * rng.normal(size=500_000)).astype(np.float32)
    whole = pool(Moments(jnp.full(len(means), 4096.0), jnp.asarray(means), jnp.zeros(len(means))), 0)
    assert whole.count == pytest.approx(2.048e9)
    assert float(whole.mean) == pytest.approx(means.mean(dtype=float), rel=1e-7)
    assert float(whole.squares / whole.count) == pytest.approx(means.var(dtype=float), rel=1e-3)
