"""How the draws read their input. test_laws.py and tests/sampling compare their laws with SciPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_refused
from scipy import stats

from pacjax import inverse_cdf
from pacjax.inverse_cdf._bisection import passed

DRAWS = {
    "uniform": inverse_cdf.uniform,
    "normal": inverse_cdf.normal,
    "exponential": inverse_cdf.exponential,
    "pareto": lambda u: inverse_cdf.pareto(u, 2),
    "bernoulli": lambda u: inverse_cdf.bernoulli(u, 0.5),
    "integer": lambda u: inverse_cdf.integer(u, 5),
    "categorical": lambda u: inverse_cdf.categorical(u, [0.5, 0.5]),
    "table": lambda u: inverse_cdf.Table([0.5, 0.5])(u),
    "geometric": lambda u: inverse_cdf.geometric(u, 0.5),
    "poisson": lambda u: inverse_cdf.poisson(u, 3),
    "binomial": lambda u: inverse_cdf.binomial(u, 3, 0.5),
    "gamma": lambda u: inverse_cdf.gamma(u, 4),
    "beta": lambda u: inverse_cdf.beta(u, 2, 5),
    "lognormal": inverse_cdf.lognormal,
    "weibull": lambda u: inverse_cdf.weibull(u, 2),
    "triangular": lambda u: inverse_cdf.triangular(u, 0, 1, 2),
    "negative binomial": lambda u: inverse_cdf.negative_binomial(u, 3, 0.5),
    "empirical": lambda u: inverse_cdf.empirical(u, [1, 2]),
    "scipy": inverse_cdf.SciPyTable(stats.expon()),
}


@pytest.mark.parametrize("name", DRAWS)
def test_noise_of_another_type_or_range_is_refused(name, key):
    for bits in np.uint8(200), np.uint64(2**40), np.int32(-7), 3, True, key:
        with pytest.raises(TypeError, match="u must hold"):
            DRAWS[name](bits)
    for u in -0.25, [0.5, 1.5], np.nan:
        with pytest.raises(ValueError, match=r"u must be in \[0, 1\]"):
            DRAWS[name](u)


@pytest.mark.parametrize(
    ("draw", "name"),
    [
        (lambda x: inverse_cdf.normal(0.3, std=x), "std"),
        (lambda x: inverse_cdf.exponential(0.3, rate=x), "rate"),
        (lambda x: inverse_cdf.pareto(0.3, shape=x), "shape"),
        (lambda x: inverse_cdf.pareto(0.3, 2, scale=x), "scale"),
        (inverse_cdf.exponential, "u"),
    ],
)
def test_a_negative_number_raises_or_when_traced_gives_nan(draw, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        draw(-0.5)
    np.testing.assert_array_equal(np.isnan(jax.jit(draw)(np.array([-0.5, 0.5]))), [True, False])


def test_swapped_noise_and_rate_are_refused():
    assert_refused(r"u must be in \[0, 1\], not 6", lambda u, rate: inverse_cdf.poisson(rate, u), 0.3, 6.0)


def test_a_draw_with_fixed_parameters_calls_nothing_back():
    """A callback would split the simulation's loop, and keep `jax.export` from serialising it."""
    std = jnp.asarray(2.0)
    program = jax.make_jaxpr(lambda u: (inverse_cdf.normal(u, 0, std), inverse_cdf.poisson(u, 3.0)))(0.5)
    assert "callback" not in str(program)


def test_large_integers_do_not_wrap():
    large = np.int64(3_000_000_000)
    assert inverse_cdf.normal(0.5, mean=large) == 3e9
    assert inverse_cdf.normal(stats.norm.cdf(1), std=large) == pytest.approx(3e9, rel=1e-5)
    assert inverse_cdf.pareto(0.0, 2, scale=large) == 3e9
    assert inverse_cdf.geometric(1.0, 0.5) > 2**30


def test_arguments_broadcast_where_rank_promotion_is_refused():
    u = np.array([[0.1], [0.6]])
    x = np.array([0.2, 0.5, 0.7])

    def draws(u):
        return {
            "normal": inverse_cdf.normal(u, x, x),
            "exponential": inverse_cdf.exponential(u, x),
            "pareto": inverse_cdf.pareto(u, 3, x),
            "bernoulli": inverse_cdf.bernoulli(u, x),
            "geometric": inverse_cdf.geometric(u, x),
            "poisson": inverse_cdf.poisson(u, x),
            "binomial": inverse_cdf.binomial(u, 4, x),
            "categorical": inverse_cdf.categorical(u, np.stack([1 - x, x], -1)),
        }

    laws = {
        "normal": stats.norm(x, x),
        "exponential": stats.expon(scale=1 / x),
        "pareto": stats.pareto(3, scale=x),
        "bernoulli": stats.bernoulli(x),
        "geometric": stats.geom(x),
        "poisson": stats.poisson(x),
        "binomial": stats.binom(4, x),
        "categorical": stats.bernoulli(x),
    }
    with jax.numpy_rank_promotion("raise"):
        drawn = jax.jit(draws)(u)
    for name, law in laws.items():
        np.testing.assert_allclose(drawn[name], law.ppf(u), rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("width", [1, 2, 37, pytest.param(65, marks=pytest.mark.slow), 300])
def test_a_search_by_choices_finds_what_numpy_does(width):
    rng = np.random.default_rng(width)
    thresholds = np.sort(rng.choice(rng.integers(0, 2**32, width, np.uint32), (2, width)))
    thresholds[:, -1] = 2**32 - 1
    edges = thresholds.ravel()
    bits = np.concatenate([edges, edges - 1, np.zeros(1, np.uint32)])
    wanted = [np.searchsorted(row, np.minimum(bits, 2**32 - 2), side="right") for row in thresholds]
    with jax.numpy_rank_promotion("allow"):
        np.testing.assert_array_equal(passed(thresholds, bits[:, None]).T, wanted)
