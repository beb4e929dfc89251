"""What confidence bounds keep of a sample: a few numbers that merge in any order."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pacjax._stats.moments import Moments, pool


class Tilt(NamedTuple):
    """The centre and the rate at which Catoni's influence function is applied to a round of samples.

    Attributes:
        centre: a guess at the mean, made before the round.
        rate: in one over the samples' unit.

    Example:
        >>> pj.bounds.Tilt(centre=jnp.array(3.0), rate=jnp.array(0.5)).rate.item()
        0.5
    """

    centre: Float[Array, "..."]
    rate: Float[Array, "..."]


class Summary(NamedTuple):
    """What is kept of a sample. Each array has an entry for every mean that is being estimated.

    Attributes:
        size: the number of samples. Where it is 0 the rest means nothing.
        mean: their mean.
        std: the root mean square of their deviations from it.
        least: the least of them.
        most: the largest.
        influence: under a `Tilt`, the sum of `psi(rate * (x - centre))`, with
            `psi(z) = sign(z) * log(1 + |z| + z^2 / 2)`.

    Example:
        >>> size, mean, std, least, most = jnp.array([4, 0.5, 0.5, 0, 1])
        >>> float(pj.bounds.Summary(size, mean, std, least, most).squares)
        1.0
    """

    size: Float[Array, "..."]
    mean: Float[Array, "..."]
    std: Float[Array, "..."]
    least: Float[Array, "..."]
    most: Float[Array, "..."]
    influence: Float[Array, "..."] | None = None

    @property
    def squares(self) -> Float[Array, "..."]:
        """The sum of squared deviations. In a very large or small unit it overflows or vanishes: prefer `std`."""
        return self.size * self.std**2


def influence(z: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Catoni's psi, for which `exp(psi(z)) <= 1 + z + z^2 / 2`."""
    size = jnp.minimum(jnp.abs(z), 1e15)  # so that its square is finite
    return jnp.sign(z) * jnp.log1p(size + size**2 / 2)


def singletons(values: Float[Array, "..."], counted: Bool[Array, "..."], tilt: Tilt | None = None) -> Summary:
    """Each value as a sample of its own, for `merge`."""
    return Summary(
        size=counted.astype(values.dtype),
        mean=values,
        std=jnp.zeros((), values.dtype),
        least=values,
        most=values,
        influence=None if tilt is None else influence(tilt.rate * (values - tilt.centre)),
    )


def merge(parts: Summary, axis: int) -> Summary:
    """The samples along an axis as one."""
    whole = pool(Moments(parts.size, parts.mean, parts.std), axis)
    filled = parts.size > 0
    return Summary(
        size=jnp.broadcast_to(whole.count, whole.mean.shape),
        mean=whole.mean,
        std=whole.std,
        least=jnp.where(filled, parts.least, jnp.inf).min(axis),
        most=jnp.where(filled, parts.most, -jnp.inf).max(axis),
        influence=None if parts.influence is None else jnp.where(filled, parts.influence, 0).sum(axis),
    )
