"""Quantiles against SciPy's, from the first cell of 32 bits to the last."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_refused
from scipy import special, stats

import pacjax as pj
from pacjax import inverse_cdf as laws

_LOWER = np.unique(np.concatenate([np.geomspace(1, 2**31, 200) - 1, np.linspace(0, 2**31 - 999, 150)]).astype(int))
BITS = np.concatenate([_LOWER, 2**32 - 1 - _LOWER[::-1]]).astype(np.uint32)
U = (BITS + 0.5) / 2**32
SHARE = np.minimum(U, 1 - U)

GAMMAS = [1e-9, 1e-3, 0.05, 0.3, 1.0, 4.0, 30.0, 1e5]
BETAS = [(1e-3, 1e-3), (0.02, 0.05), (0.5, 0.5), (1, 1), (2, 5), (1e-3, 5), (1e4, 0.3), (2, 1e5), (300, 500)]
NEGATIVE_BINOMIALS = [(4, 0.4), (1e-6, 0.5), (1e-3, 2**-10), (0.5, 2**-10), (3, 1 - 2**-13), (100, 2**-7), (1e4, 0.75)]


def assert_quantiles(drawn, law, tolerance):
    """Each draw lies between the quantiles at shares that are off by `tolerance`, but for its rounding."""
    floats = np.finfo(drawn.dtype)
    drawn = np.asarray(drawn, float)
    ends = [np.where(U < 0.5, law.ppf(SHARE * off), law.isf(SHARE * off)) for off in (1 - tolerance, 1 + tolerance)]
    rounding = 8 * floats.eps * abs(drawn) + 1e6 * floats.tiny
    np.testing.assert_array_less(np.minimum(*ends) - rounding, drawn)
    np.testing.assert_array_less(drawn, np.maximum(*ends) + rounding)


def assert_counts(drawn, law, tolerance):
    k = np.asarray(drawn).astype(int)
    outside = np.where(U < 0.5, law.cdf(k - 1), law.sf(k))
    inside = np.where(U < 0.5, law.cdf(k), law.sf(k - 1))
    np.testing.assert_array_less(outside, SHARE * (1 + tolerance))
    np.testing.assert_array_less(SHARE * (1 - tolerance), inside)


def precision(x64):
    return 1e-9 if x64 else 1e-5


def test_constant_shapes_match_scipy():
    for shape in 0.05, 4.0:
        assert_quantiles(laws.gamma(BITS, shape, 3), stats.gamma(shape, scale=3), 2e-6)
    assert_quantiles(laws.beta(BITS, 2, 5), stats.beta(2, 5), 2e-6)


@pytest.mark.slow
def test_gamma_matches_scipy_for_tiny_and_huge_shapes(x64):
    traced = jax.jit(laws.gamma)
    for shape in GAMMAS:
        assert_quantiles(laws.gamma(BITS, shape), stats.gamma(shape), precision(x64))
        assert_quantiles(traced(BITS, shape), stats.gamma(shape), precision(x64))
    # SciPy's own tails are wrong out here, where Wilson and Hilferty's cube is right.
    z = np.where(U < 0.5, 1, -1) * special.ndtri(SHARE)
    for shape in 1e8, 1e15:
        cube = shape * (1 - 1 / (9 * shape) + z / np.sqrt(9 * shape)) ** 3
        np.testing.assert_allclose(traced(BITS, shape), cube, rtol=1e-11 if x64 else 3e-7)
        np.testing.assert_allclose(laws.gamma(BITS, shape), cube, rtol=1e-11 if x64 else 3e-7)


@pytest.mark.slow
def test_beta_matches_scipy_for_tiny_and_huge_shapes(x64):
    traced = jax.jit(laws.beta)
    for a, b in [*BETAS, (1e8, 3e8), (0.5, 1e12)]:
        assert_quantiles(laws.beta(BITS, a, b), stats.beta(a, b), precision(x64))
        assert_quantiles(traced(BITS, float(a), float(b)), stats.beta(a, b), precision(x64))


@pytest.mark.slow
def test_the_solver_holds_over_the_whole_range_of_shapes():
    rng = np.random.default_rng(0)
    a, b = np.float32(10 ** rng.uniform(-14.9, 14.9, (2, 20, len(BITS))))
    drawn = np.asarray(jax.jit(laws.beta)(BITS, a, b), float)
    law = stats.beta(a.astype(float), b.astype(float))
    less, more = drawn * (1 - 5e-7) - 1e-30, drawn * (1 + 5e-7) + 1e-30
    np.testing.assert_array_less(np.where(U < 0.5, law.cdf(less), law.sf(more)) / SHARE, 1 + 2e-5)
    np.testing.assert_array_less(1 - 2e-5, np.where(U < 0.5, law.cdf(more), law.sf(less)) / SHARE)


@pytest.mark.slow
def test_floats_reach_beyond_bits_and_the_ends():
    u = np.array([0, 1e-30, 1e-12, 0.5, 1 - 2**-24, 1])
    for draw, law in (
        (lambda u, a: laws.gamma(u, a), stats.gamma(2.5)),
        (lambda u, a: laws.beta(u, a, 2), stats.beta(2.5, 2)),
    ):
        np.testing.assert_allclose(draw(u, 2.5), law.ppf(u), rtol=1e-5)
        np.testing.assert_allclose(jax.jit(draw)(u, 2.5), law.ppf(u), rtol=1e-5)
    with jax.enable_x64():
        np.testing.assert_allclose(laws.gamma(1e-300, 2.5), stats.gamma(2.5).ppf(1e-300), rtol=1e-9)


def test_tables_are_monotone_from_each_word_to_the_next():
    runs = [start + np.arange(-(2**13), 2**13) * stride for start, stride in [(2**13, 1), (2**30, 32), (2**31, 64)]]
    lower = np.concatenate(runs)
    bits = np.sort(np.concatenate([lower, 2**32 - 1 - lower])).astype(np.uint32)
    for drawn in laws.gamma(bits, 0.05), laws.gamma(bits, 4), laws.gamma(bits, 1e5), laws.beta(bits, 0.5, 0.5):
        assert (np.diff(drawn) >= 0).all()


@pytest.mark.slow
def test_traced_draws_are_monotone_and_do_not_depend_on_their_neighbours():
    u = np.linspace(0, 1, 20_001)[:, None]
    shapes = np.array(GAMMAS + [1e9], np.float32)
    together = np.asarray(jax.jit(laws.gamma)(u, shapes))
    assert (together[1:] >= together[:-1]).all()
    np.testing.assert_array_equal(jax.jit(laws.gamma)(u, np.full_like(shapes, 4))[:, 5], together[:, 5])
    assert (np.diff(jax.jit(laws.beta)(u, shapes, shapes[::-1]), axis=0) >= 0).all()


def test_closed_forms_match_scipy():
    assert_quantiles(laws.lognormal(BITS, 0.5, 2), stats.lognorm(2, scale=np.exp(0.5)), 2e-5)
    for shape in 0.2, 50.0:
        assert_quantiles(laws.weibull(BITS, shape, 3), stats.weibull_min(shape, scale=3), 1e-5)
    for mode in 0.0, 1.0, 4.0:
        exact = np.where(mode / 4 > U, np.sqrt(U * 4 * mode), 4 - np.sqrt((1 - U) * 4 * (4 - mode)))
        np.testing.assert_allclose(laws.triangular(BITS, 0, mode, 4), exact, rtol=2e-6)
        np.testing.assert_allclose(exact, stats.triang(mode / 4, scale=4).ppf(U), rtol=1e-5)


def test_degenerate_laws_are_points():
    assert (laws.triangular(BITS, 2, 2, 2) == 2).all()
    assert not laws.gamma(BITS, 0).any()
    assert not laws.negative_binomial(BITS, 0, 0.5).any()
    assert not laws.negative_binomial(BITS, 3, 1).any()


@pytest.mark.slow
def test_gradients_match_differences_of_scipy():
    u = np.array([1e-6, 0.1, 0.5, 0.9, 1 - 2**-20])
    cases = [
        (laws.gamma, lambda u, a, scale: stats.gamma.ppf(u, a, scale=scale), [(0.2, 2), (4, 2), (1e4, 2)]),
        (laws.beta, stats.beta.ppf, [(0.3, 2), (40, 7)]),
        (laws.weibull, lambda u, k, scale: stats.weibull_min.ppf(u, k, scale=scale), [(1.5, 2)]),
        (laws.lognormal, lambda u, mu, sigma: stats.lognorm.ppf(u, sigma, scale=np.exp(mu)), [(1, 0.5)]),
        (lambda u, m, h: laws.triangular(u, 0, m, h), lambda u, m, h: stats.triang.ppf(u, m / h, scale=h), [(1, 4)]),
    ]
    for draw, exact, points in cases:
        gradient = jax.jit(jax.vmap(jax.grad(draw, (0, 1, 2)), (0, None, None)))
        for point in points:
            arguments = [u, *map(float, point)]
            for place, found in enumerate(gradient(*arguments)):
                step = 1e-5 * (np.minimum(u, 1 - u) if place == 0 else arguments[place])
                up, down = ([x + side * step * (i == place) for i, x in enumerate(arguments)] for side in (1, -1))
                np.testing.assert_allclose(found, (exact(*up) - exact(*down)) / (2 * step), rtol=2e-3)
    assert jax.grad(lambda shape: laws.weibull(0.0, shape))(2.0) == 0
    with pytest.raises(TypeError, match="only first derivatives"):
        jax.make_jaxpr(jax.hessian(lambda shape: laws.gamma(0.3, shape)))(2.0)
    by_noise = jax.vmap(jax.grad(lambda u: laws.gamma(u, 4)))(u)
    np.testing.assert_allclose(by_noise, 1 / stats.gamma(4).pdf(stats.gamma(4).ppf(u)), rtol=2e-3)
    assert jax.grad(lambda data: laws.empirical(0.9, data))(jnp.array([3.0, 1.0])).tolist() == [1, 0]


def test_discrete_laws_refuse_gradients():
    with pytest.raises(TypeError, match="pathwise gradient is zero"):
        jax.grad(lambda p: 1.0 * laws.negative_binomial(0.5, 3, p))(0.5)
    with pytest.raises(TypeError, match="pathwise gradient is zero"):
        jax.grad(lambda weights: laws.empirical(0.5, [1.0, 2.0], weights))(jnp.ones(2))


def test_constant_counts_are_exact():
    assert_counts(laws.negative_binomial(BITS, 4, 0.4), stats.nbinom(4, 0.4), 1e-9)
    assert_counts(laws.poisson(BITS, 9), stats.poisson(9), 1e-9)
    assert_counts(laws.binomial(BITS, 60, 0.25), stats.binom(60, 0.25), 1e-9)


@pytest.mark.slow
def test_negative_binomial_matches_scipy():
    traced = jax.jit(laws.negative_binomial)
    for successes, p in [*NEGATIVE_BINOMIALS, (1, 2**-19)]:
        law = stats.nbinom(successes, p)
        assert_counts(laws.negative_binomial(BITS, successes, p), law, 2e-5)
        assert_counts(traced(BITS, float(successes), p), law, 1e-4)
    assert not traced(BITS, 0.0, 0.5).any() and not traced(BITS, 3.0, 1.0).any()


@pytest.mark.slow
def test_a_table_draws_what_traced_parameters_do(key):
    u = jax.random.uniform(key, (20_000, 1))
    rates = np.array([0, 0.3, 5, 80])
    np.testing.assert_array_equal(laws.poisson(u, rates), jax.jit(laws.poisson)(u, rates))
    np.testing.assert_array_equal(laws.binomial(u, 30, rates / 80), jax.jit(laws.binomial)(u, 30, rates / 80))
    np.testing.assert_allclose(laws.gamma(u, rates[1:]), stats.gamma(rates[1:]).ppf(np.float64(u)), rtol=1e-5)


def test_constant_parameters_leave_no_loop():
    def draws(u):
        return laws.gamma(u, 4, u), laws.beta(u, 2, 5), laws.poisson(u, 9), laws.negative_binomial(u, 4, 0.4)

    program = str(jax.make_jaxpr(draws)(0.5))
    assert "while" not in program and "callback" not in program


def test_empirical_data_keep_their_shares_and_type():
    data = np.random.default_rng(0).permutation(100_003) * 3
    drawn = laws.Empirical(data)(BITS)
    assert drawn.dtype == np.int32
    np.testing.assert_array_equal(drawn, 3 * (BITS.astype(np.int64) * len(data) >> 32))
    weighted = laws.empirical(BITS, [9.0, -1.0, 4.0, 2.0], weights=[0, 0, 1, 3])
    np.testing.assert_array_equal(weighted, np.where(U < 0.75, 2.0, 4.0))


SCIPY_LAWS = {
    "t": lambda: stats.t(3, loc=-2, scale=5),
    "cauchy": stats.cauchy,
    "far from zero": lambda: stats.norm(1e4, 2),
    "bounded": lambda: stats.truncnorm(-1, 3),
    "kinks": lambda: stats.trapezoid(0.2, 0.7),
    "gap": lambda: stats.rv_histogram(([3, 0, 1, 7], np.arange(5.0))),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SCIPY_LAWS)
def test_a_continuous_table_is_as_accurate_as_it_states(name, x64):
    law = SCIPY_LAWS[name]()
    table = laws.SciPyTable(law)
    assert table.error < (1e-4 if name == "gap" else 1e-5)
    assert_quantiles(table(BITS), law, 2 * table.error + (2e-6 if name in ("kinks", "gap") else 2e-7))
    np.testing.assert_array_equal(table([0.0, 1.0]), law.support())


@pytest.mark.slow
def test_other_kinds_of_scipy_law():
    for law in stats.skellam(30, 200), stats.zipf(4), stats.randint(-5, 9), stats.poisson(3, loc=2):
        assert_counts(laws.SciPyTable(law)(BITS), law, 1e-5)
    listed = stats.rv_discrete(values=([0.5, 4.0], [0.25, 0.75]))
    assert laws.SciPyTable(listed)([0.2, 0.3]).tolist() == [0.5, 4.0]
    u = np.array([[0.1], [0.8]])
    for law in stats.gamma([1, 2, 3], scale=2), stats.poisson([1, 20, 300]):
        np.testing.assert_allclose(jax.jit(lambda table, u: table(u))(laws.SciPyTable(law), u), law.ppf(u), rtol=1e-5)
    if hasattr(stats, "Binomial"):
        for law in stats.Normal(mu=[1, 2, 3], sigma=2), stats.Binomial(n=9, p=0.3):
            np.testing.assert_allclose(laws.SciPyTable(law)(u), law.icdf(u), rtol=1e-5)


def test_a_table_does_not_clip_its_tails():
    table = laws.SciPyTable(stats.norm())
    with pytest.raises(ValueError, match="too far out"):
        table(1e-20)
    np.testing.assert_allclose(
        jax.jit(table.__call__)(np.array([1e-20, 1e-15])), [np.nan, special.ndtri(1e-15)], rtol=1e-6
    )
    with pytest.raises(ValueError, match="clip its tails"):
        laws.SciPyTable(stats.pareto(0.1))
    with pytest.raises(ValueError, match="would need over"):
        laws.SciPyTable(stats.geom(1e-7))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: laws.gamma(0.5, -1), "shape must be in"),
        (lambda: laws.gamma(0.5, np.nan), "shape must be in"),
        (lambda: laws.gamma(0.5, 1, np.inf), "scale must be finite"),
        (lambda: laws.beta(0.5, 1, 0), "b must be in"),
        (lambda: laws.lognormal(0.5, np.nan), "mu must be finite"),
        (lambda: laws.weibull(0.5, 0), "shape must be finite and positive"),
        (lambda: laws.triangular(0.5, 0, 5, 4), "mode must be between low and high, not 5"),
        (lambda: laws.negative_binomial(0.5, 3, 0), "p must be in"),
        (lambda: laws.negative_binomial(0.5, 1e9, 0.5), "mean must be at most"),
        (lambda: laws.Empirical([]), "data is empty"),
        (lambda: laws.Empirical([1, np.nan]), "entry 1 is nan"),
        (lambda: laws.Empirical([[1, 2]]), "must be a vector"),
        (lambda: laws.Empirical([1, 2], [0, 0]), "all 0"),
        (lambda: laws.Empirical([1, 2], [2, -1]), "weights must be finite and at least 0"),
        (lambda: laws.Empirical([1, 2], [1]), "shape of data"),
        (lambda: laws.SciPyTable(stats.gamma(-1)), r"parameters of gamma\(-1.0\) invalid"),
        (lambda: laws.SciPyTable(stats.poisson(3, loc=0.5)), "whole numbers"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_what_is_no_law_is_refused():
    with pytest.raises(TypeError, match="parameters first"):
        laws.SciPyTable(stats.gamma)
    with pytest.raises(TypeError, match="law of one variable"):
        laws.SciPyTable(stats.multivariate_normal([0, 0]))
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(lambda mean: laws.SciPyTable(stats.norm(mean))(0.5))(1.0)


@pytest.mark.slow
def test_bad_traced_input_gives_nan_or_raises():
    u = np.array([[0.0], [0.3], [1.0]])
    bad = np.array([-1, np.nan, np.inf])
    for draw in laws.gamma, laws.weibull, lambda u, x: laws.beta(u, 2, x), lambda u, x: laws.triangular(u, 0, x, 1):
        assert np.isnan(jax.jit(draw)(u, bad)).all()
    assert np.isnan(jax.jit(lambda u: laws.gamma(u, 4))(bad)).all()
    assert_refused("p must be in", lambda p: laws.negative_binomial(0.5, 3, p), 1.5)
    assert_refused("entry 1 is nan", lambda data: laws.empirical(0.5, data), np.array([1, np.nan]))


@pytest.mark.slow
def test_a_simulator_takes_constant_and_state_dependent_laws(key):
    def step(parameters, size, action, u):
        demand = laws.gamma(u[0], 4, parameters["scale"]) + laws.gamma(u[1], size) + parameters["delay"](u[2])
        return size + 1, demand

    def value(scale):
        parameters = {"scale": scale, "delay": laws.SciPyTable(stats.rayleigh())}
        model = pj.Simulator(
            lambda parameters, u: 0.0, step, 1.0, noise=3, parameters=parameters, time_limit=4, bits=True
        )
        return pj.evaluate(model, lambda state: 0, pj.Scenarios(key, 4000))

    result = value(0.5)
    assert abs(result.value - (4 * 2 + 6 + 4 * stats.rayleigh.mean())) < 4 * result.stderr
    assert jax.grad(lambda scale: value(scale).value)(0.5) == pytest.approx(16, rel=0.02)
