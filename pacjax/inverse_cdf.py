"""Inverse CDFs for simulators and random rewards.

Each function maps noise `u` to the smallest value whose CDF exceeds `u`. The map is monotone,
which is what keeps different policies close on one scenario. `u` is a float that is uniform on (0, 1), or is raw
`uint32` bits, which resolve both tails to 2^-32 even in float32. Arguments broadcast.

A number that is out of range raises. If it is traced, a continuous law gives NaN for it instead, since a test at every
step would slow a simulation. A discrete law tests its traced parameters at run time, and `u` with them.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float, Int, UInt32

from pacjax._base.checks import (
    ArrayInput,
    Condition,
    Numbers,
    as_array,
    as_count,
    as_real,
    is_traced,
    real_dtype,
    refuse_gradient,
    within,
)
from pacjax._sampling import distribution, scenarios

__all__ = [
    "Table",
    "bernoulli",
    "binomial",
    "categorical",
    "exponential",
    "geometric",
    "integer",
    "normal",
    "pareto",
    "poisson",
    "uniform",
]

P = ParamSpec("P")
T = TypeVar("T")

_NO_GRADIENT = (
    "A discrete draw is piecewise constant in its parameters, so its pathwise gradient is zero and is "
    "not the gradient of the value."
)
_NEGLIGIBLE = 1e-13
"""The mass, relative to the mode's, at which a tail is cut off: far below what 32 bits of noise can reach."""
_LARGEST_COUNT = 2**24
"""Counts are held in floats, and float32 has every integer up to here."""
_LARGEST_INT32 = 2.0**31 - 128
"""The largest that float32 holds."""


def _broadcasting(function: Callable[P, T]) -> Callable[P, T]:
    """Let the arguments broadcast as NumPy's do, whatever `jax_numpy_rank_promotion` is."""

    @functools.wraps(function)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> T:
        with jax.numpy_rank_promotion("allow"):
            return function(*arguments, **keywords)

    return wrapped


def uniform(u: ArrayInput) -> Float[Array, "..."]:
    """The noise as a float in (0, 1).

    Args:
        u: the noise.

    Returns:
        `u` itself, or for bits the midpoint of their cell of (0, 1).

    Raises:
        TypeError: if `u` holds neither floats nor `uint32` bits. So does every other draw.
        ValueError: if `u` is outside [0, 1]. So does every other draw.

    Example:
        >>> print(pj.inverse_cdf.uniform(np.uint32(2**30)).round(3))
        0.25
    """
    return _below(_continuous_noise(u))


@_broadcasting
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

    Example:
        >>> print(f"{pj.inverse_cdf.normal(0.975, mean=10, std=2):.2f}")
        13.92
    """
    noise = _continuous_noise(u)
    centre = jnp.asarray(as_array("mean", mean), real_dtype())
    spread = _or_nan("std", std, lambda x: x >= 0, "at least 0")
    return _unit_normal(noise) * spread + centre


@_broadcasting
def exponential(u: ArrayInput, rate: ArrayInput = 1.0) -> Float[Array, "..."]:
    """A waiting time with mean `1 / rate`.

    Args:
        u: the noise.
        rate: events in a unit of time. At 0 the wait is infinite.

    Returns:
        The quantile at `u`.

    Raises:
        ValueError: if `rate` is negative.

    Example:
        >>> print(f"{pj.inverse_cdf.exponential(0.5, rate=2):.3f}")
        0.347
    """
    return _unit_exponential(_continuous_noise(u)) / _or_nan("rate", rate, lambda x: x >= 0, "at least 0")


@_broadcasting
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

    Example:
        >>> print(f"{pj.inverse_cdf.pareto(0.99, shape=2):.2f}")
        10.00
    """
    exponent = _or_nan("shape", shape, lambda x: x > 0, "positive")
    least = _or_nan("scale", scale, lambda x: x >= 0, "at least 0")
    return jnp.exp(_unit_exponential(_continuous_noise(u)) / exponent) * least


@_broadcasting
def bernoulli(u: ArrayInput, p: ArrayInput) -> Bool[Array, "..."]:
    """A coin.

    Args:
        u: the noise.
        p: the probability of True.

    Returns:
        True in the top share `p` of the noise.

    Raises:
        ValueError: if `p` is outside [0, 1].

    Example:
        >>> print(pj.inverse_cdf.bernoulli([0.5, 0.8], 0.3))
        [False  True]
    """
    noise = _discrete_noise(u, p)
    chance = _probability(p)
    # Compare from the nearer end, where floats are finest.
    return jnp.where(chance < 0.5, _above(noise) <= chance, _below(noise) >= 1 - chance) & (chance > 0)


def integer(u: ArrayInput, count: int) -> Int[Array, "..."]:
    """One of 0 .. count - 1, equally likely.

    Args:
        u: the noise.
        count: how many values there are.

    Returns:
        The whole part of `u * count`.

    Raises:
        ValueError: if `count` is not between 1 and 65,536.

    Example:
        >>> print(pj.inverse_cdf.integer([0.1, 0.6, 0.99], 6))
        [0 3 5]
    """
    count = as_count("count", count, most=2**16)
    bits = _bits(_discrete_noise(u))
    # The top word of the 64-bit product, from halves whose products fit in 32 bits.
    high = (bits >> 16) * count
    low = (bits & 0xFFFF) * count
    return ((high + (low >> 16)) >> 16).astype(jnp.int32)


@_broadcasting
def categorical(u: ArrayInput, probabilities: ArrayInput) -> Int[Array, "..."]:
    """One of several outcomes. For a law that never changes, `Table` is faster.

    Args:
        u: the noise.
        probabilities: of shape `(..., outcomes)`.

    Returns:
        An index along the last axis of `probabilities`.

    Raises:
        ValueError: if a probability is negative, or they do not sum to 1.

    Example:
        >>> print(pj.inverse_cdf.categorical([0.1, 0.6], [0.5, 0.0, 0.5]))
        [0 2]
    """
    chances = refuse_gradient(as_array("probabilities", probabilities), _NO_GRADIENT)
    thresholds = distribution.checked(chances, "The probabilities of a categorical draw").thresholds
    draw = jnp.vectorize(lambda row, bits: distribution.search(row, 0, bits), signature="(outcomes),()->()")
    return draw(thresholds, _bits(_discrete_noise(u, chances))).astype(jnp.int32)


class Table(eqx.Module):
    """A fixed law on 0, 1, ..., checked and prepared once. `table(u)` is `categorical(u, probabilities)`, but faster.

    Build it outside `step`.

    Args:
        probabilities: of shape `(outcomes,)`.

    Attributes:
        law: the probabilities, and the thresholds that the noise is compared with.

    Raises:
        ValueError: if a probability is negative, or they do not sum to 1.

    Example:
        >>> demand = pj.inverse_cdf.Table([0.2, 0.5, 0.3])
        >>> print(demand([0.1, 0.5, 0.9]))
        [0 1 2]
    """

    law: distribution.Distribution

    def __init__(self, probabilities: ArrayInput) -> None:
        chances = refuse_gradient(as_array("probabilities", probabilities), _NO_GRADIENT)
        if chances.ndim != 1:
            raise ValueError(f"probabilities must be a vector, not of shape {chances.shape}.")
        self.law = distribution.checked(chances, "The probabilities of a table")

    def __call__(self, u: ArrayInput) -> Int[Array, "..."]:
        """Draw from the law.

        Args:
            u: the noise.

        Returns:
            The outcome at the quantile `u`.
        """
        return self.law.draw(0, _bits(_discrete_noise(u))).astype(jnp.int32)


@_broadcasting
def geometric(u: ArrayInput, p: ArrayInput) -> Int[Array, "..."]:
    """The number of trials up to and including the first success.

    Args:
        u: the noise.
        p: the probability of success.

    Returns:
        One of 1, 2, ...

    Raises:
        ValueError: if `p` is outside [2e-8, 1]. Below that, draws would not fit in 32 bits.

    Example:
        >>> print(pj.inverse_cdf.geometric([0.4, 0.9], 0.5))
        [1 4]
    """
    noise = _discrete_noise(u, p)
    chance = _parameter("p", p, _is_success_chance, "in [2e-8, 1]")
    wait = _unit_exponential(noise) / -jnp.log1p(-chance)
    # At u = 1 the wait is infinite, and the count must not wrap.
    return 1 + jnp.floor(jnp.minimum(wait, _LARGEST_INT32)).astype(jnp.int32)


@_broadcasting
def poisson(u: ArrayInput, rate: ArrayInput) -> Int[Array, "..."]:
    """A Poisson count. A draw takes time of the order of the square root of `rate`.

    Args:
        u: the noise.
        rate: the mean.

    Returns:
        One of 0, 1, ...

    Raises:
        ValueError: if `rate` is outside [0, 1e7].

    Example:
        >>> print(pj.inverse_cdf.poisson([0.01, 0.5, 0.99], 4))
        [0 4 9]
    """
    noise = _discrete_noise(u, rate)
    mean = _parameter("rate", rate, _is_poisson_rate, "in [0, 1e7]")
    return _poisson(noise, mean)


@_broadcasting
def binomial(u: ArrayInput, trials: ArrayInput, p: ArrayInput) -> Int[Array, "..."]:
    """The number of successes. A draw takes time of the order of its standard deviation.

    Args:
        u: the noise.
        trials: the number of trials.
        p: the probability that one succeeds.

    Returns:
        One of 0 .. trials.

    Raises:
        ValueError: if `p` is outside [0, 1], or `trials` is not a whole number from 0 to 2^24 - 1.

    Example:
        >>> print(pj.inverse_cdf.binomial([0.01, 0.5, 0.99], 10, 0.5))
        [1 5 9]
    """
    noise = _discrete_noise(u, trials, p)
    chance = _probability(p)
    count = _tested("trials", trials, _is_count, "a whole number below 2^24")
    return _binomial(noise, count, chance)


def _as_noise(u: ArrayInput) -> Numbers:
    noise = as_array("u", u)
    if noise.dtype != np.uint32 and not jnp.issubdtype(noise.dtype, jnp.floating):
        raise TypeError(f"u must hold floats in (0, 1) or raw uint32 bits, not {noise.dtype}. The noise comes first.")
    return noise


def _is_quantile(u: Numbers) -> Numbers:
    return (u >= 0) & (u <= 1)


def _is_success_chance(p: Numbers) -> Numbers:
    return (p >= 2e-8) & (p <= 1)


def _is_poisson_rate(rate: Numbers) -> Numbers:
    return (rate >= 0) & (rate <= 1e7)


def _is_count(trials: Numbers) -> Numbers:
    return (trials >= 0) & (trials < float(_LARGEST_COUNT)) & (trials % 1 == 0)


def _continuous_noise(u: ArrayInput) -> Array:
    """Bits, or floats of the working precision."""
    noise = _as_noise(u)
    if noise.dtype == np.uint32:
        return jnp.asarray(noise)
    return _or_nan("u", noise, _is_quantile, "in [0, 1]")


def _discrete_noise(u: ArrayInput, *parameters: ArrayInput) -> Array:
    """Bits, or floats of the working precision, for a law with these parameters."""
    noise = _as_noise(u)
    if noise.dtype == np.uint32:
        return jnp.asarray(noise)
    if is_traced(noise) and not is_traced(parameters):
        # This draw needs no other test at run time, and one would split the simulation's fused loop.
        return jnp.asarray(noise, real_dtype())
    return _tested("u", noise, _is_quantile, "in [0, 1]")


def _or_nan(name: str, value: ArrayInput, good: Condition, wanted: str) -> Float[Array, "..."]:
    """`value` as floats. Where it is not `good` it raises, or is NaN if it is traced."""
    numbers = as_array(name, value)
    if is_traced(numbers):
        return jnp.where(good(numbers), numbers.astype(real_dtype()), jnp.nan)
    # NumPy tests a closed-over array at once, where JAX would add the test to the caller's trace.
    return jnp.asarray(within(name, np.asarray(numbers), good, wanted), real_dtype())


def _tested(name: str, value: ArrayInput, good: Condition, wanted: str) -> Float[Array, "..."]:
    """`value` as floats. Where it is not `good` it raises: at run time if it is traced."""
    numbers = as_array(name, value)
    test = _jitted_test if is_traced(numbers) else as_real
    return test(name, numbers, good, wanted)


def _parameter(name: str, value: ArrayInput, good: Condition, wanted: str) -> Float[Array, "..."]:
    """A parameter of a discrete law."""
    return refuse_gradient(_tested(name, value, good, wanted), _NO_GRADIENT)


def _probability(p: ArrayInput) -> Float[Array, "..."]:
    return _parameter("p", p, _is_quantile, "in [0, 1]")


def _below(noise: Array) -> Float[Array, "..."]:
    """The share of the noise below this value."""
    return scenarios.uniform(noise) if noise.dtype == jnp.uint32 else noise


def _above(noise: Array) -> Float[Array, "..."]:
    """The share above. From bits it is as fine near 0 as the share below is."""
    return scenarios.uniform(~noise) if noise.dtype == jnp.uint32 else 1 - noise


def _bits(noise: Array) -> UInt32[Array, "..."]:
    return noise if noise.dtype == jnp.uint32 else (noise * 2.0**32).astype(jnp.uint32)


# A user's step is traced at every call of a verb. These are jitted so that their own traces are reused.
_jitted_test = jax.jit(as_real, static_argnums=(0, 2, 3))


@jax.jit
def _unit_normal(noise: Array) -> Float[Array, "..."]:
    below = _below(noise)
    # The law is symmetric, so work in the nearer tail, where floats are finest.
    in_lower_tail = ndtri(jnp.minimum(below, _above(noise)))
    return jnp.where(below < 0.5, 1.0, -1.0) * in_lower_tail


@jax.jit
def _unit_exponential(noise: Array) -> Float[Array, "..."]:
    below = _below(noise)
    return -jnp.where(below < 0.5, jnp.log1p(-below), jnp.log(_above(noise)))


@jax.jit
def _poisson(noise: Array, rate: Array) -> Int[Array, "..."]:
    return _invert_unimodal(noise, mode=jnp.floor(rate), ratio=lambda k: (rate, k + 1))


@jax.jit
def _binomial(noise: Array, trials: Array, p: Array) -> Int[Array, "..."]:
    mode = jnp.minimum(jnp.floor((trials + 1) * p), trials)
    return _invert_unimodal(noise, mode=mode, ratio=lambda k: ((trials - k) * p, (k + 1) * (1 - p)))


class _Position(NamedTuple):
    """A point on a walk along a law on 0, 1, ... Masses are relative to the mode's, so none overflows."""

    k: Array
    mass: Array
    total: Array
    """The sum of the masses that the walk has met."""


_Ratio = Callable[[Array], tuple[Array, Array]]
"""From k to P(k + 1) / P(k), as a numerator and a denominator, either of which may be zero."""


def _walk(
    start: _Position, ratio: _Ratio, upward: Array | bool, wanted: Callable[[_Position, _Position], Array]
) -> _Position:
    """Move each entry by one, again and again, while `wanted(here, there)`."""

    def step(carry: tuple[_Position, Array]) -> tuple[_Position, Array]:
        here, _ = carry
        top, bottom = ratio(jnp.where(upward, here.k, here.k - 1))
        mass = here.mass * jnp.where(upward, top, bottom) / jnp.where(upward, bottom, top)
        there = _Position(k=jnp.where(upward, here.k + 1, here.k - 1), mass=mass, total=here.total + mass)
        moves = wanted(here, there)
        return jax.tree.map(functools.partial(jnp.where, moves), there, here), moves

    def any_moved(carry: tuple[_Position, Array]) -> Array:
        _, moved = carry
        return moved.any()

    end, _ = jax.lax.while_loop(any_moved, step, (start, jnp.ones(start.k.shape, bool)))
    return end


def _invert_unimodal(noise: Array, mode: Array, ratio: _Ratio) -> Int[Array, "..."]:
    """Invert a law on 0, 1, ... whose masses rise up to `mode` and then fall.

    The search adds them up from the nearer tail inwards, small ones first, which keeps rare values accurate.
    """

    def matters(here: _Position, there: _Position) -> Array:
        return there.mass > _NEGLIGIBLE

    peak = _Position(k=mode, mass=jnp.ones_like(mode), total=jnp.zeros_like(mode))
    lowest = _walk(peak, ratio, upward=False, wanted=matters)
    highest = _walk(peak, ratio, upward=True, wanted=matters)
    whole = lowest.total + 1 + highest.total

    upward = _below(noise) * whole < lowest.total + 0.5
    target = jnp.where(upward, _below(noise), _above(noise)) * whole
    mass = jnp.where(upward, lowest.mass, highest.mass)
    tail = _Position(k=jnp.where(upward, lowest.k, highest.k), mass=mass, total=mass)

    def falls_short(here: _Position, there: _Position) -> Array:
        from_below = (here.total <= target) & (here.k < mode)
        from_above = (here.total < target) & (here.k > mode)
        return jnp.where(upward, from_below, from_above)

    return _walk(tail, ratio, upward=upward, wanted=falls_short).k.astype(jnp.int32)
