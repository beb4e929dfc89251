import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import pacjax as pj
from pacjax._stats.median import NETWORK_UP_TO, _sorting_network


def naive(samples, k_m):
    return np.median([block.mean(-1) for block in np.array_split(samples, k_m, -1)], axis=0)


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@pytest.mark.parametrize("k_m", [1, 8, 33, *slow(2, 3, 21, 32, 92, 301)])
@pytest.mark.parametrize(("rows", "extra"), [((), 0), ((3, 200), 1)])
def test_matches_numpy(k_m, rows, extra):
    samples = np.random.default_rng(k_m).standard_cauchy((*rows, 3 * k_m + extra)).astype(np.float32)
    np.testing.assert_allclose(pj.median_of_means(samples, k_m), naive(samples, k_m), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("count", range(1, NETWORK_UP_TO + 1))
def test_network_sorts(count):
    rng = np.random.default_rng(count)
    wires = rng.random((count, 20_000)) < rng.random(20_000)
    wanted = np.sort(wires, 0)
    for i, j in _sorting_network(count):
        wires[i], wires[j] = wires[i] & wires[j], wires[i] | wires[j]
    np.testing.assert_array_equal(wires, wanted)


@pytest.mark.parametrize("k_m", [6, 40, *slow(35)])
@given(data=st.data())
def test_ties_signs_and_infinities(k_m, data):
    entries = st.sampled_from([-np.inf, -(2.0**127), -1.5, -0.0, 0.0, 2.0**-100, 2.0, 2.0**127])
    values = data.draw(arrays(np.float32, (k_m, 9), elements=entries))
    np.testing.assert_allclose(pj.median_of_means(values, k_m, axis=0), np.median(values.astype(float), 0), rtol=1e-6)


@pytest.mark.parametrize("k_m", [41, *slow(4)])
def test_transformations_nan_and_precision(k_m, x64):
    samples = jnp.asarray(np.random.default_rng(0).normal(size=(10, 12 * k_m)))
    estimate = lambda x: pj.median_of_means(x, k_m)  # noqa: E731
    np.testing.assert_allclose(
        jax.vmap(estimate)(samples), naive(np.asarray(samples), k_m), atol=1e-12 if x64 else 1e-6
    )
    wanted = jax.grad(lambda x: jnp.median(x.reshape(10, k_m, 12).mean(-1), -1).sum())(samples)
    np.testing.assert_allclose(jax.grad(lambda x: estimate(x).sum())(samples), wanted, atol=1e-6)
    np.testing.assert_array_equal(np.isnan(estimate(samples.at[3, 5].set(np.nan))), np.arange(10) == 3)


def test_integers_and_bad_input():
    assert pj.median_of_means([1, 2, 3, 4, 100, 200], 3) == 3.5
    with pytest.raises(ValueError, match="need as many samples"):
        pj.median_of_means(np.ones(3), 4)


def test_large_numbers_are_neither_wrapped_nor_made_infinite():
    for dtype in np.int64, np.uint64, np.uint32:
        assert pj.median_of_means(np.array([1, 2, 3, 4, 3, 4], dtype) * 10**9, 3) == pytest.approx(3.5e9)
    with pytest.raises(ValueError, match="too large for float32"):
        pj.median_of_means([1e300, 1e300, 1.0], 3)


def test_sample_sizes_are_the_papers():
    sizes = pj.sample_sizes(0.1, 0.01, sigma=2, span=10, two_sided=False)
    assert sizes == (39_600, 23_026, 26 * 1600, 26)
    assert sizes.median_of_means == pytest.approx(200 / 9 * 4 * np.log(100) / 0.01, rel=0.02)
    assert pj.sample_sizes(0.1, 0.02, sigma=2, span=10) == sizes


@pytest.mark.parametrize("chance", [0.02, *slow(0.5, 0.1)])
def test_sample_sizes_cover_and_a_thirtieth_of_them_does_not(chance):
    sigma, delta, rng = np.sqrt(chance * (1 - chance)), 0.05, np.random.default_rng(0)
    sizes = pj.sample_sizes(sigma / 8, delta, sigma=sigma, span=1)

    def failures(n, k_m):
        means = rng.binomial(n // k_m, chance, (4000, k_m)) / (n // k_m)
        return (np.abs(pj.median_of_means(means, k_m) - chance) > sigma / 8).mean()

    assert max(failures(sizes.cantelli, 1), failures(sizes.hoeffding, 1), failures(*sizes[2:])) <= delta
    assert failures(sizes.median_of_means // 30, sizes.k_m) > delta
