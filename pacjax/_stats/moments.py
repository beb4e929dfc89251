"""Means and variances that stay accurate over billions of float32 samples."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Moments(NamedTuple):
    """A sample's size, mean, and sum of squared deviations. The fields broadcast together."""

    count: Float[Array, "..."]  # pyright: ignore[reportIncompatibleMethodOverride]
    mean: Float[Array, "..."]
    squares: Float[Array, "..."]

    @property
    def stderr(self) -> Float[Array, "..."]:
        """The mean's standard error, which is infinite for a single sample."""
        variance = self.squares / jnp.maximum(self.count - 1, 1)
        return jnp.where(self.count > 1, jnp.sqrt(variance / self.count), jnp.inf)


def pool(parts: Moments, axis: int) -> Moments:
    """Merge samples along an axis (Chan, Golub and LeVeque). Empty samples are ignored.

    A second pass corrects the mean, so rounding errors scale with the spread of the data and
    not with their size.
    """

    def total(x: Array) -> Array:
        return jnp.where(parts.count > 0, x, 0).sum(axis, keepdims=True)

    count = parts.count.sum(axis, keepdims=True)
    share = parts.count / jnp.maximum(count, 1)
    rough = jax.lax.stop_gradient(total(share * parts.mean))
    centre = jnp.where(jnp.isfinite(rough), rough, 0)
    mean = centre + total(share * (parts.mean - centre))
    squares = total(parts.squares + parts.count * (parts.mean - mean) ** 2)
    return Moments(*(x.squeeze(axis) for x in (count, mean, squares)))


def compensated_add(total: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    """Kahan's sum: add `term`, carrying what rounding has `lost` so far."""
    term = term + lost
    new = total + term
    return new, jnp.where(jnp.isfinite(new), term - (new - total), 0)
