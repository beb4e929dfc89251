"""Random rewards for tabular models. Pass one wherever an array of rewards is accepted.

Parameters are scalars, or tables of any shape that the model accepts for rewards.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from pacjax import inverse_cdf
from pacjax._base.checks import as_array, namespace, within
from pacjax._base.functions import Pure

__all__ = ["Random", "bernoulli", "normal", "pareto", "uniform"]


class Random(eqx.Module):
    """The reward `quantile(u, *parameters)`, with `u` uniform on (0, 1). It may be unbounded.

    Args:
        quantile: the inverse CDF, as a pure JAX function of scalars.
        parameters: its parameters.
        mean: the expected reward. Exact values rest on it, and it is not checked.
        variance: the reward's variance, if known.
        bounds: `(low, high)`, if the reward is bounded. Certificates then use them in place of the variance.
        bits: hand `quantile` raw `uint32` bits, as `Simulator` can.
    """

    quantile: Pure
    parameters: tuple[Any, ...]
    mean: Any
    variance: Any
    bounds: tuple[Any, ...] | None
    bits: bool = eqx.field(static=True)

    def __init__(
        self,
        quantile: Callable[..., Array],
        *parameters: ArrayLike,
        mean: ArrayLike,
        variance: ArrayLike | None = None,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
        bits: bool = False,
    ) -> None:
        self.quantile = Pure("quantile", quantile)
        self.parameters = tuple(as_array("A reward parameter", parameter) for parameter in parameters)
        self.mean = as_array("mean", mean)
        self.variance = None if variance is None else as_array("variance", variance)
        if bounds is not None and len(bounds) != 2:
            raise ValueError("bounds must be a pair (low, high).")
        self.bounds = None if bounds is None else tuple(as_array("bounds", bound) for bound in bounds)
        self.bits = bits


def normal(mean: ArrayLike, std: ArrayLike) -> Random:
    """Gaussian rewards."""
    spread = within("std", std, lambda x: x >= 0, "at least 0")
    return Random(inverse_cdf.normal, mean, spread, mean=mean, variance=spread**2, bits=True)


def uniform(mean: ArrayLike, width: ArrayLike) -> Random:
    """Rewards uniform on an interval of this width around the mean."""
    spread = within("width", width, lambda x: x >= 0, "at least 0")
    tables = as_array("mean", mean), spread / 2
    # Tables share their first axes, not their last.
    centre, half = (x.reshape(x.shape + (1,) * (max(y.ndim for y in tables) - x.ndim)) for x in tables)
    return Random(_uniform, mean, spread, mean=mean, variance=spread**2 / 12, bounds=(centre - half, centre + half))


def bernoulli(p: ArrayLike) -> Random:
    """1 with probability `p`, else 0."""
    chance = within("p", p, lambda x: (x >= 0) & (x <= 1), "in [0, 1]")
    return Random(_bernoulli, chance, mean=chance, variance=chance * (1 - chance), bounds=(0, chance > 0), bits=True)


def pareto(mean: ArrayLike, shape: float, scale: ArrayLike = 1.0) -> Random:
    """`mean + scale * (X - E[X])`, where P(X > x) = x^-shape. A negative scale gives rare large losses.

    The variance is infinite for `shape <= 2`. The noise ends at the quantile 1 - 2^-33, which takes
    about `2^(-33 (1 - 1 / shape))` of E[X] from simulated rewards: 0.05% at a shape of 1.5.
    """
    tail = within("shape", shape, lambda x: x > 1, "above 1, for the mean to exist") * 1.0
    if tail.ndim:
        raise ValueError("shape must be one number.")
    size = as_array("scale", scale)
    xp = namespace(tail, size)
    unit = tail / ((tail - 1) ** 2 * xp.where(tail > 2, tail - 2, 1))
    variance = xp.where((tail > 2) | (size == 0), size**2 * unit, xp.inf)
    return Random(_pareto, mean, tail, size, mean=mean, variance=variance, bits=True)


def _uniform(u: Array, mean: Array, width: Array) -> Array:
    return mean + width * (u - 0.5)


def _bernoulli(bits: Array, p: Array) -> Array:
    return jnp.where(p < 0.5, inverse_cdf.uniform(~bits) <= p, inverse_cdf.uniform(bits) >= 1 - p)


def _pareto(bits: Array, mean: Array, shape: Array, scale: Array) -> Array:
    return mean + scale * (inverse_cdf.pareto(bits, shape) - shape / (shape - 1))
