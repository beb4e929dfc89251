"""Inverse CDFs for simulators and random rewards.

Each function maps noise `u` to the smallest value whose CDF exceeds `u`. The map is monotone,
which is what keeps different policies close on one scenario. `u` is uniform on (0, 1), or is raw
`uint32` bits, which resolve both tails to 2^-32 even in float32. Arguments broadcast.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from pacjax._base.checks import as_array, as_count, as_real, real_dtype, refuse_gradient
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

_NO_GRADIENT = (
    "A discrete draw is piecewise constant in its parameters, so its pathwise gradient is zero and is "
    "not the gradient of the value."
)
_NEGLIGIBLE = 1e-13
_LARGEST_COUNT = 2**24


def uniform(u: ArrayLike) -> Float[Array, "..."]:
    """The noise as a float in (0, 1)."""
    u = jnp.asarray(u)
    return scenarios.uniform(u) if u.dtype == jnp.uint32 else u.astype(real_dtype())


def _complement(u: ArrayLike) -> Float[Array, "..."]:
    u = jnp.asarray(u)
    return scenarios.uniform(~u) if u.dtype == jnp.uint32 else 1 - uniform(u)


def _bits(u: ArrayLike) -> Array:
    u = jnp.asarray(u)
    return u if u.dtype == jnp.uint32 else (uniform(u) * 2.0**32).astype(jnp.uint32)


def _chance(p: ArrayLike) -> Array:
    return refuse_gradient(as_real("p", p, lambda p: (p >= 0) & (p <= 1), "in [0, 1]"), _NO_GRADIENT)


def normal(u: ArrayLike, mean: ArrayLike = 0.0, std: ArrayLike = 1.0) -> Float[Array, "..."]:
    """A Gaussian."""
    below, above = uniform(u), _complement(u)
    return jnp.where(below < 0.5, 1.0, -1.0) * ndtri(jnp.minimum(below, above)) * std + mean


def exponential(u: ArrayLike, rate: ArrayLike = 1.0) -> Float[Array, "..."]:
    """A waiting time with mean `1 / rate`."""
    below = uniform(u)
    return -jnp.where(below < 0.5, jnp.log1p(-below), jnp.log(_complement(u))) / rate


def pareto(u: ArrayLike, shape: ArrayLike, scale: ArrayLike = 1.0) -> Float[Array, "..."]:
    """The law with P(X > x) = (scale / x)^shape for x >= scale."""
    return jnp.exp(exponential(u, shape)) * scale


def bernoulli(u: ArrayLike, p: ArrayLike) -> Bool[Array, "..."]:
    """True with probability `p`, at the top of the noise."""
    p = _chance(p)
    return jnp.where(p < 0.5, _complement(u) <= p, uniform(u) >= 1 - p) & (p > 0)


def integer(u: ArrayLike, count: int) -> Int[Array, "..."]:
    """One of 0 .. count - 1, equally likely. `count` is at most 65,536."""
    count, bits = as_count("count", count, most=2**16), _bits(u)
    return (((bits >> 16) * count + (((bits & 0xFFFF) * count) >> 16)) >> 16).astype(jnp.int32)


def categorical(u: ArrayLike, probabilities: Float[ArrayLike, "... outcomes"]) -> Int[Array, "..."]:
    """An index along the last axis of `probabilities`."""
    probabilities = refuse_gradient(as_array("probabilities", probabilities), _NO_GRADIENT)
    table = distribution.checked(probabilities, "The probabilities of a categorical draw").thresholds
    draw = jnp.vectorize(lambda row, bits: distribution.search(row, 0, bits), signature="(w),()->()")
    return draw(table, _bits(u)).astype(jnp.int32)


class Table(eqx.Module):
    """A fixed law on 0, 1, ..., checked and prepared once. `table(u)` is `categorical(u, probabilities)`, but faster.

    Build it outside `step`, and pass it in a simulator's `parameters`.
    """

    law: distribution.Distribution

    def __init__(self, probabilities: Float[ArrayLike, " outcomes"] | Any) -> None:
        chances = refuse_gradient(as_array("probabilities", probabilities), _NO_GRADIENT)
        if chances.ndim != 1:
            raise ValueError(f"probabilities must be a vector, not of shape {chances.shape}.")
        self.law = distribution.checked(chances, "The probabilities of a table")

    def __call__(self, u: ArrayLike) -> Int[Array, "..."]:
        return self.law.draw(0, _bits(u)).astype(jnp.int32)


def geometric(u: ArrayLike, p: ArrayLike) -> Int[Array, "..."]:
    """The number of trials up to and including the first success: 1, 2, ..."""
    p = as_real("p", p, lambda p: (p >= 2e-8) & (p <= 1), "in [2e-8, 1]")
    return 1 + jnp.floor(exponential(u, -jnp.log1p(-refuse_gradient(p, _NO_GRADIENT)))).astype(jnp.int32)


def poisson(u: ArrayLike, rate: ArrayLike) -> Int[Array, "..."]:
    """A Poisson count. A draw takes time of the order of the square root of `rate`."""
    rate = as_real("rate", rate, lambda x: (x >= 0) & (x <= 1e7), "in [0, 1e7]")
    rate = refuse_gradient(rate, _NO_GRADIENT)
    return _unimodal(u, jnp.floor(rate), lambda k: (rate, k + 1))


def binomial(u: ArrayLike, trials: ArrayLike, p: ArrayLike) -> Int[Array, "..."]:
    """The number of successes. A draw takes time of the order of its standard deviation."""
    p = _chance(p)
    trials = as_real(
        "trials", trials, lambda n: (n >= 0) & (n < _LARGEST_COUNT) & (n % 1 == 0), "a whole number below 2^24"
    )
    mode = jnp.minimum(jnp.floor((trials + 1) * p), trials)
    return _unimodal(u, mode, lambda k: ((trials - k) * p, (k + 1) * (1 - p)))


def _unimodal(u: ArrayLike, mode: Array, ratio: Callable[[Array], tuple[Array, Array]]) -> Int[Array, "..."]:
    """Invert a law on 0, 1, ... given P(k + 1) / P(k) as a numerator and a denominator.

    Masses are relative to the mode's, so none overflows. The search adds them up from the nearer
    tail inwards, small ones first, which keeps rare values accurate.
    """

    def neighbour(k: Array, mass: Array, up: Array | bool) -> tuple[Array, Array]:
        top, bottom = ratio(jnp.where(up, k, k - 1))
        return jnp.where(up, k + 1, k - 1), mass * jnp.where(up, top, bottom) / jnp.where(up, bottom, top)

    def walk(k: Array, mass: Array, total: Array, up: Any, wanted: Callable[..., Array]) -> tuple[Array, ...]:
        def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            k, mass, total, _ = carry
            after, next_mass = neighbour(k, mass, up)
            go = wanted(k, total, next_mass)
            moved = (after, next_mass, total + next_mass)
            return *(jnp.where(go, new, old) for new, old in zip(moved, carry[:3], strict=True)), go

        return jax.lax.while_loop(lambda carry: carry[3].any(), step, (k, mass, total, jnp.ones(k.shape, bool)))

    one, zero = jnp.ones_like(mode), jnp.zeros_like(mode)
    low, low_mass, below, _ = walk(mode, one, zero, False, lambda k, total, mass: mass > _NEGLIGIBLE)
    high, high_mass, above, _ = walk(mode, one, zero, True, lambda k, total, mass: mass > _NEGLIGIBLE)
    whole = below + 1 + above
    up = uniform(u) * whole < below + 0.5
    target = jnp.where(up, uniform(u), _complement(u)) * whole
    start, mass = jnp.where(up, low, high), jnp.where(up, low_mass, high_mass)

    def short(k: Array, total: Array, mass: Array) -> Array:
        return jnp.where(up, (total <= target) & (k < mode), (total < target) & (k > mode))

    return walk(start, mass, mass, up, short)[0].astype(jnp.int32)
