"""Means and standard deviations that stay accurate over billions of float32 samples, in any unit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pacjax._base.checks import Numbers


class Moments(NamedTuple):
    """A sample's size, mean and standard deviation. The fields broadcast together.

    No square is stored, because in float32 the square of 1e-20 is zero and that of 1e20 is infinite.
    """

    count: Float[Numbers, "..."]  # pyright: ignore[reportIncompatibleMethodOverride]
    mean: Float[Numbers, "..."]
    std: Float[Numbers, "..."]
    """The root mean square of the deviations from `mean`."""

    @property
    def squares(self) -> Float[Numbers, "..."]:
        """The sum of squared deviations."""
        return self.count * self.std**2

    @property
    def stderr(self) -> Float[Array, "..."]:
        """The mean's standard error, which is infinite for a single sample."""
        freedom = jnp.maximum(self.count - 1, 1)
        return jnp.where(self.count > 1, self.std / jnp.sqrt(freedom), jnp.inf)


def pool(parts: Moments, axis: int) -> Moments:
    """Merge samples along an axis (Chan, Golub and LeVeque). Empty samples are ignored."""
    count = parts.count.sum(axis, keepdims=True)
    share = parts.count / jnp.maximum(count, 1)

    def average(x: Numbers) -> Array:
        return jnp.where(parts.count > 0, share * x, 0).sum(axis, keepdims=True)

    rough = average(parts.mean)
    centre = jax.lax.stop_gradient(jnp.where(jnp.isfinite(rough), rough, 0))
    unit = unit_of(jnp.maximum(jnp.abs(parts.mean), parts.std), axis)
    # A second pass corrects the mean, so that rounding errors scale with the spread of the data and not their size.
    offset = parts.mean / unit - centre / unit
    correction = average(offset)
    variance = average((parts.std / unit) ** 2 + (offset - correction) ** 2)
    # The correction undoes only rounding, so the whole gradient is that of the first pass.
    mean = rough + jax.lax.stop_gradient(unit * correction)
    std = unit * _root(variance)
    return Moments(count.squeeze(axis), mean.squeeze(axis), std.squeeze(axis))


@np.errstate(invalid="ignore")
def pool_on_host(parts: Moments, axis: int) -> Moments:
    """The same in NumPy, which compiles nothing."""
    size, mean, std = np.broadcast_arrays(*(np.asarray(x, float) for x in parts))
    count = size.sum(axis, keepdims=True)
    share = size / np.maximum(count, 1)

    def average(x: np.ndarray) -> np.ndarray:
        return np.where(size > 0, share * x, 0).sum(axis, keepdims=True)

    rough = average(mean)
    centre = rough + average(mean - rough)
    deviation = np.sqrt(average(std**2 + (mean - centre) ** 2))
    return Moments(count.squeeze(axis), centre.squeeze(axis), deviation.squeeze(axis))


def unit_of(sizes: Float[Array, "..."], axis: int) -> Float[Array, "..."]:
    """A power of two near the largest finite size along an axis, which is kept. Dividing by it rounds nothing."""
    sizes = jax.lax.stop_gradient(sizes)
    largest = jnp.where(jnp.isfinite(sizes), sizes, 0).max(axis, keepdims=True)
    tiny = float(jnp.finfo(sizes.dtype).tiny)
    largest = jnp.clip(largest, tiny, 1 / tiny)
    # With the bits of its mantissa cleared, a float is a power of two.
    bits = jax.lax.bitcast_convert_type(largest, jnp.dtype(f"uint{8 * sizes.dtype.itemsize}"))
    mantissa = int(jnp.finfo(sizes.dtype).nmant)
    return jax.lax.bitcast_convert_type(bits >> mantissa << mantissa, sizes.dtype)


def _root(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The square root, with a gradient of zero at zero in place of an infinite one."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def compensated_add(total: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    """Kahan's sum: add `term`, carrying what rounding has `lost` so far."""
    term = term + lost
    new = total + term
    return new, lost_in_adding(total, term, new)


def lost_in_adding(before: Array, term: Array, after: Array) -> Array:
    """What rounding took from `term` when it was added to `before`, giving `after`."""
    return jnp.where(jnp.isfinite(after), term - (after - before), 0)
