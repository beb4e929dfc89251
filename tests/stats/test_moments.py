"""Pooled means and standard deviations, against NumPy in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pacjax._stats.moments import Moments, pool


@jax.jit
def pooled(samples):
    """In two stages, with an empty part whose numbers mean nothing."""
    parts = pool(Moments(jnp.ones_like(samples), samples, jnp.zeros_like(samples)), 1)
    empty = Moments(0.0, jnp.nan, jnp.inf)
    return pool(jax.tree.map(jnp.append, parts, empty), 0)


@pytest.mark.parametrize(("unit", "offset"), [(1e-30, 0), (1e-20, 5), (1, 0), (1, 1e5), (1e20, -3), (1e36, 0)])
def test_any_unit_and_offset(unit, offset):
    samples = (unit * (offset + np.random.default_rng(0).exponential(size=(20, 500)))).astype(np.float32)
    whole = pooled(samples)
    np.testing.assert_allclose(whole.mean, samples.mean(dtype=float), rtol=2e-7)
    np.testing.assert_allclose(whole.stderr, samples.std(dtype=float, ddof=1) / 100, rtol=1e-4)


@pytest.mark.parametrize("value", [0.0, 1e-30, 3.0])
def test_equal_samples_have_no_spread_and_a_mean_with_a_gradient(value):
    samples = jnp.full((20, 500), value)
    assert pooled(samples).mean == samples[0, 0] and pooled(samples).std <= 1e-9 * value
    np.testing.assert_allclose(jax.grad(lambda x: pooled(x).mean)(samples), 1e-4, rtol=1e-5)


def test_infinite_and_undefined_samples_show():
    samples = jnp.zeros((20, 500))
    assert pooled(samples.at[3, 4].set(-jnp.inf)).mean == -jnp.inf
    assert jnp.isnan(pooled(samples.at[3, 4].set(jnp.nan)).mean)
