"""Continuous laws whose quantiles have a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from pacjax._base.checks import ArrayInput, as_array, is_traced, real_dtype, require
from pacjax.inverse_cdf._noise import continuous_noise, share_above, share_below
from pacjax.inverse_cdf._parameters import broadcasting, is_finite, is_positive, is_size, or_nan


def uniform(u: ArrayInput) -> Float[Array, "..."]:
    """The noise as a float in (0, 1).

    Args:
        u: the noise.

    Returns:
        `u` itself, or for bits the midpoint of their cell of (0, 1).

    Raises:
        TypeError: if `u` holds neither floats nor `uint32` bits. So does every other draw.
        ValueError: if `u` is outside [0, 1]. So does every other draw.

    Examples:
        >>> print(pj.inverse_cdf.uniform(np.uint32(2**30)).round(3))
        0.25
    """
    return share_below(continuous_noise(u))


@broadcasting
def normal(u: ArrayInput, mean: ArrayInput = 0.0, std: ArrayInput = 1.0) -> Float[Array, "..."]:
    """A Gaussian.

    Args:
        u: the noise.
        mean: the mean.
        std: the standard deviation.

    Returns:
        The quantile at `u`.

    Raises:
        ValueError: if `std` is negative.

    Examples:
        >>> print(f"{pj.inverse_cdf.normal(0.975, mean=10, std=2):.2f}")
        13.92
    """
    noise = continuous_noise(u)
    centre = jnp.asarray(as_array("mean", mean), real_dtype())
    spread = or_nan("std", std, lambda x: x >= 0, "at least 0")
    return unit_normal(noise) * spread + centre


@broadcasting
def lognormal(u: ArrayInput, mu: ArrayInput = 0.0, sigma: ArrayInput = 1.0) -> Float[Array, "..."]:
    """The law whose logarithm is Gaussian. Its mean is exp(mu + sigma^2 / 2).

    Args:
        u: the noise.
        mu: the mean of the logarithm.
        sigma: the standard deviation of the logarithm.

    Returns:
        The quantile at `u`.

    Raises:
        ValueError: if `mu` is not finite, or `sigma` is negative.

    Examples:
        >>> print(f"{pj.inverse_cdf.lognormal(0.5, mu=1, sigma=0.3):.3f}")
        2.718
    """
    noise = continuous_noise(u)
    centre = or_nan("mu", mu, is_finite, "finite")
    spread = or_nan("sigma", sigma, is_size, "finite and at least 0")
    return _lognormal(noise, centre, spread)


@broadcasting
def exponential(u: ArrayInput, rate: ArrayInput = 1.0) -> Float[Array, "..."]:
    """A waiting time with mean `1 / rate`.

    Args:
        u: the noise.
        rate: events in a unit of time. At 0 the wait is infinite.

    Returns:
        The quantile at `u`.

    Raises:
        ValueError: if `rate` is negative.

    Examples:
        >>> print(f"{pj.inverse_cdf.exponential(0.5, rate=2):.3f}")
        0.347
    """
    return unit_exponential(continuous_noise(u)) / or_nan("rate", rate, lambda x: x >= 0, "at least 0")


@broadcasting
def weibull(u: ArrayInput, shape: ArrayInput, scale: ArrayInput = 1.0) -> Float[Array, "..."]:
    """The lifetime with P(X > x) = exp(-(x / scale)^shape).

    Args:
        u: the noise.
        shape: above 1 the failure rate grows with age, and below 1 it falls.
        scale: the age by which 63% have failed.

    Returns:
        The quantile at `u`.

    Raises:
        ValueError: if `shape` is not positive, or `scale` is negative.

    Examples:
        >>> print(f"{pj.inverse_cdf.weibull(0.5, shape=2, scale=10):.2f}")
        8.33
    """
    noise = continuous_noise(u)
    exponent = or_nan("shape", shape, is_positive, "finite and positive")
    unit = or_nan("scale", scale, is_size, "finite and at least 0")
    return _weibull(noise, exponent, unit)


@broadcasting
def pareto(u: ArrayInput, shape: ArrayInput, scale: ArrayInput = 1.0) -> Float[Array, "..."]:
    """The law with P(X > x) = (scale / x)^shape for x >= scale.

    Args:
        u: the noise.
        shape: the tail's exponent. Moments exist only below this order.
        scale: the least value.

    Returns:
        The quantile at `u`.

    Raises:
        ValueError: if `shape` is not positive, or `scale` is negative.

    Examples:
        >>> print(f"{pj.inverse_cdf.pareto(0.99, shape=2):.2f}")
        10.00
    """
    exponent = or_nan("shape", shape, lambda x: x > 0, "positive")
    least = or_nan("scale", scale, lambda x: x >= 0, "at least 0")
    return jnp.exp(unit_exponential(continuous_noise(u)) / exponent) * least


@broadcasting
def triangular(u: ArrayInput, low: ArrayInput, mode: ArrayInput, high: ArrayInput) -> Float[Array, "..."]:
    """The law whose density rises in a line from `low` to `mode`, and falls in a line to `high`.

    Args:
        u: the noise.
        low: the least value.
        mode: the most likely value.
        high: the greatest value.

    Returns:
        The quantile at `u`.

    Raises:
        ValueError: unless `low <= mode <= high`, and all are finite.

    Examples:
        >>> print(f"{pj.inverse_cdf.triangular(0.25, low=0, mode=1, high=4):.2f}")
        1.00
    """
    noise = continuous_noise(u)
    least = or_nan("low", low, is_finite, "finite")
    peak = or_nan("mode", mode, is_finite, "finite")
    greatest = or_nan("high", high, is_finite, "finite")
    if not is_traced((low, mode, high)):
        given = np.asarray(mode, real_dtype())
        is_between = (np.asarray(low, real_dtype()) <= given) & (given <= np.asarray(high, real_dtype()))
        require(None, is_between, "mode must be between low and high, not {value:g}.", given)
    return _triangular(noise, least, peak, greatest)


@jax.jit
def unit_normal(noise: Array) -> Float[Array, "..."]:
    below = share_below(noise)
    # The law is symmetric, so work in the nearer tail, where floats are finest.
    in_lower_tail = ndtri(jnp.where(below < 0.5, below, share_above(noise)))
    return jnp.where(below < 0.5, 1.0, -1.0) * in_lower_tail


@jax.jit
def unit_exponential(noise: Array) -> Float[Array, "..."]:
    below = share_below(noise)
    return -jnp.where(below < 0.5, jnp.log1p(-below), jnp.log(share_above(noise)))


@jax.jit
def _lognormal(noise: Array, mu: Array, sigma: Array) -> Float[Array, "..."]:
    # Without spread, the ends of the noise must not give infinity times zero.
    z = jnp.nan_to_num(unit_normal(noise), nan=jnp.nan)
    return jnp.exp(mu + sigma * z)


@jax.jit
def _weibull(noise: Array, shape: Array, scale: Array) -> Float[Array, "..."]:
    wait = unit_exponential(noise)
    # On CPU, XLA vectorises these two, but not a power. The logarithm of 0 would spoil the gradient.
    power = jnp.exp(jnp.log(jnp.where(wait == 0, 1, wait)) / shape)
    return scale * jnp.where(wait == 0, 0 * power, power)


@jax.jit
def _triangular(noise: Array, low: Array, mode: Array, high: Array) -> Float[Array, "..."]:
    below = share_below(noise)
    above = share_above(noise)
    width = high - low
    # The areas of the two sides. Without width any will do.
    is_point = width == 0
    left = jnp.where(is_point, 0.5, (mode - low) / jnp.where(is_point, 1, width))
    right = jnp.where(is_point, 0.5, (high - mode) / jnp.where(is_point, 1, width))
    is_rising = jnp.where(below < 0.5, below <= left, above > right)

    # The draw's distance from the end of its side, as a share of the width.
    square = jnp.where(is_rising, below * left, above * right)
    near = jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))
    # The distance from the other end is 1 - near, which is written so that it does not cancel.
    far = jnp.where(is_rising, right + left * above, left + right * below) / (1 + near)
    from_low = jnp.where(is_rising, near, far)
    from_high = jnp.where(is_rising, far, near)
    value = jnp.where(from_low < 0.5, low + width * from_low, high - width * from_high)
    return jnp.where((low <= mode) & (mode <= high), value, jnp.nan)
