"""What confidence bounds keep of a sample: a few numbers that merge in any order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pacjax._stats.moments import Moments, pool


class Tilt(NamedTuple):
    """The centre and the scale at which Catoni's influence function is applied. Both precede the sample."""

    centre: Float[Array, "..."]
    rate: Float[Array, "..."]


class Summary(NamedTuple):
    """A sample's size, mean, sum of squared deviations and extremes. If it is empty the rest means nothing."""

    size: Float[Array, "..."]
    mean: Float[Array, "..."]
    squares: Float[Array, "..."]
    least: Float[Array, "..."]
    most: Float[Array, "..."]
    influence: Float[Array, "..."] | None = None
    """Under a `Tilt`, the sum of `psi(rate * (x - centre))`."""
    stray: Float[Array, "..."] | None = None
    """The farthest that anything behind the sample lay outside its declared range, or 0."""

    @property
    def moments(self) -> Moments:
        return Moments(self.size, self.mean, self.squares)


def singletons(values: Float[Array, "..."], counted: Array, tilt: Tilt | None = None) -> Summary:
    """Each value as a sample of its own, for `merge`."""
    influence = None
    if tilt is not None:
        x = tilt.rate * (values - tilt.centre)
        influence = jnp.sign(x) * jnp.log1p(jnp.abs(x) + x**2 / 2)
    return Summary(counted.astype(values.dtype), values, jnp.zeros((), values.dtype), values, values, influence)


def merge(parts: Summary, axis: int) -> Summary:
    size, mean, squares = pool(parts.moments, axis)
    filled = parts.size > 0
    least, most = jnp.where(filled, parts.least, jnp.inf).min(axis), jnp.where(filled, parts.most, -jnp.inf).max(axis)
    influence = None if parts.influence is None else jnp.where(filled, parts.influence, 0).sum(axis)
    stray = None if parts.stray is None else jnp.where(filled, parts.stray, 0).max(axis, initial=0)
    return Summary(jnp.broadcast_to(size, mean.shape), mean, squares, least, most, influence, stray)


def before(segments: Summary) -> Summary:
    """For each of the segments along the first axis, all those before it as one sample."""

    def shifted(x: Array, first: float) -> Array:
        return jnp.concatenate([jnp.full_like(x[:1], first), x[:-1]])

    filled = segments.size > 0
    size = shifted(segments.size.cumsum(0), 0)
    # Deviations from the first mean keep the variance from cancelling.
    origin = jnp.where(filled[0], segments.mean[0], 0)
    offset = jnp.where(filled, segments.mean - origin, 0)
    drift = shifted((segments.size * offset).cumsum(0), 0) / jnp.maximum(size, 1)
    squares = shifted((segments.squares + segments.size * offset**2).cumsum(0), 0) - size * drift**2
    least = shifted(jax.lax.cummin(jnp.where(filled, segments.least, jnp.inf)), jnp.inf)
    most = shifted(jax.lax.cummax(jnp.where(filled, segments.most, -jnp.inf)), -jnp.inf)
    return Summary(size, jnp.where(size > 0, origin + drift, 0), jnp.maximum(squares, 0), least, most)
