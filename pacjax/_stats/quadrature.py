"""Limits on the mean and the spread of a law, from its quantile function on a grid.

A quantile function is monotone, so between two points of the grid it lies between its values at them. Sums of the
smaller and of the larger values then enclose its integral, however it jumps.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

_ROUNDING = 1e-5
"""The relative error allowed to the function's values and to their sums."""
_TURNS = 4
"""A function that travels more than this many times its range is too rough for a grid to enclose."""
_HEAVY = 6
"""A tail that grows faster than this for each 16-fold fall in probability is like Pareto's with a shape below 1.55."""


class Limits(NamedTuple):
    """What a grid shows of a law. A limit is infinite or NaN where it shows nothing."""

    least_mean: Float[Array, "..."]
    greatest_mean: Float[Array, "..."]
    least_std: Float[Array, "..."]
    least_value: Float[Array, "..."]
    greatest_value: Float[Array, "..."]


def grid(evenly_spaced: int) -> UInt32[np.ndarray, " points"]:
    """Values of 32-bit noise: up to 2^15 evenly spaced ones, and those at 1, 2, 4, ... from either end."""
    top = 2**32 - 1
    even = np.linspace(0, top, evenly_spaced).astype(np.int64)
    doubling = 2 ** np.arange(31)
    return np.unique(np.concatenate([even, doubling, top - doubling])).astype(np.uint32)


def limits(values: Float[Array, " points"], bits: UInt32[np.ndarray, " points"]) -> Limits:
    """From the function's values at a `grid`. It may rise or fall, and may turn a few times."""
    mass = jnp.asarray(np.diff(bits) * 2.0**-32, values.dtype)
    smaller = jnp.minimum(values[:-1], values[1:])
    larger = jnp.maximum(values[:-1], values[1:])
    slack = _ROUNDING * (mass * jnp.minimum(abs(smaller), abs(larger))).sum()
    low = (mass * smaller).sum() - slack
    high = (mass * larger).sum() + slack

    # Within each cell, the values are at least this far from the mean. Squares are taken in units that cannot overflow.
    distance = jnp.maximum(jnp.maximum(smaller - high, low - larger), 0)
    unit = distance.max()
    std = unit * jnp.sqrt((mass * (distance / unit) ** 2).sum())

    centre = values[len(values) // 2]
    unseen = jnp.concatenate([_beyond_the_noise(values, centre), _beyond_the_noise(values[::-1], centre)])
    is_smooth = (larger - smaller).sum() <= _TURNS * (values.max() - values.min())
    return Limits(
        least_mean=jnp.where(is_smooth, low + jnp.minimum(unseen, 0).sum(), -jnp.inf),
        greatest_mean=jnp.where(is_smooth, high + jnp.maximum(unseen, 0).sum(), jnp.inf),
        least_std=jnp.where(is_smooth, std, 0),
        least_value=values.min(),
        greatest_value=values.max(),
    )


def _beyond_the_noise(values: Float[Array, " points"], centre: Float[Array, ""]) -> Float[Array, "2"]:
    """How far the tail before `values[0]` may move the mean, for noise that resolves 2^-32 and 2^-24.

    A tail of probability p that starts at x, and is no heavier than Pareto's with a shape of 1.1, adds less than
    `16 p x`. One that looks heavy may add anything.
    """
    doublings = np.array([0, 8])
    last = values[1 + doublings]
    at_16_times = values[5 + doublings]
    at_256_times = values[9 + doublings]
    is_heavy = abs(last - at_16_times) > _HEAVY * abs(at_16_times - at_256_times) + _ROUNDING * abs(last)
    probability = jnp.asarray(2.0 ** (doublings - 32), values.dtype)
    return jnp.where(is_heavy, jnp.copysign(jnp.inf, last - centre), 16 * probability * (last - centre))
