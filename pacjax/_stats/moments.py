"""Means and standard deviations that stay accurate over billions of float32 samples, in any unit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pacjax._base.checks import Numbers, module_of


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
    def stderr(self) -> Float[Numbers, "..."]:
        """The mean's standard error, which is infinite for a single sample."""
        xp = module_of(self)
        freedom = xp.maximum(self.count - 1, 1)
        return xp.where(self.count > 1, self.std / xp.sqrt(freedom), np.inf)


def pool(parts: Moments, axis: int) -> Moments:
    """Merge samples along an axis (Chan, Golub and LeVeque). Empty samples are ignored.

    NumPy's are merged by NumPy, in float64.
    """
    if module_of(parts) is np:
        return _pool_on_host(parts, axis)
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


@np.errstate(all="ignore")
def _pool_on_host(parts: Moments, axis: int) -> Moments:
    """NumPy fuses nothing, and new memory is slow to touch. So this works in place, on one copy of the means."""
    size = np.asarray(parts.count, float)
    offset = np.array(np.broadcast_to(parts.mean, np.broadcast_shapes(size.shape, np.shape(parts.mean))), float)
    std = np.asarray(parts.std, float)
    if not size.all():
        np.copyto(offset, 0, where=size == 0)
        std = np.where(size > 0, std, 0) if std.ndim else std
    count = size.sum(axis, keepdims=True)
    share = size / np.maximum(count, 1)

    def average(*factors: np.ndarray) -> np.ndarray:
        """Of their product, which is never stored."""
        operands = [x.swapaxes(axis, -1) if x.ndim else x[None] for x in (share, *factors)]
        return np.einsum(",".join(["...i"] * len(operands)) + "->...", *operands)[..., None].swapaxes(axis, -1)

    may_overflow = np.result_type(parts.mean) != np.float32  # whose squares all fit
    unit = unit_of(np.maximum(np.abs(offset), std), axis) if may_overflow else 1.0
    rough = average(offset)
    offset -= rough
    correction = np.where(np.isfinite(rough), average(offset), 0)
    offset -= correction
    if may_overflow:
        offset /= unit
        std = std / unit
    deviation = unit * np.sqrt(average(offset, offset) + average(std, std))
    centre = rough + correction
    return Moments(count.squeeze(axis), centre.squeeze(axis), deviation.squeeze(axis))


def unit_of(sizes: Float[Numbers, "..."], axis: int) -> Float[Numbers, "..."]:
    """A power of two near the largest finite size along an axis, which is kept. Dividing by it rounds nothing."""
    xp = module_of(sizes)
    sizes = sizes if xp is np else jax.lax.stop_gradient(sizes)
    floats = jnp.finfo(sizes.dtype)
    largest = xp.where(xp.isfinite(sizes), sizes, 0).max(axis, keepdims=True)
    largest = xp.clip(largest, float(floats.tiny), 1 / float(floats.tiny))
    # With the bits of its mantissa cleared, a float is a power of two.
    bits = largest.view(f"uint{floats.bits}")
    mantissa = int(floats.nmant)
    return (bits >> mantissa << mantissa).view(sizes.dtype)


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
