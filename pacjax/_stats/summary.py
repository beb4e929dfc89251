"""What confidence bounds keep of a sample: a few numbers that merge in any order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from pacjax._base.checks import Numbers, module_of, namespace, real_dtype
from pacjax._stats.moments import Moments, pool


class Tilt(NamedTuple):
    """The centre and the rate at which Catoni's influence function is applied to a round of samples.

    Attributes:
        centre: a guess at the mean, made before the round.
        rate: in one over the samples' unit.

    Examples:
        >>> pj.bounds.Tilt(centre=jnp.array(3.0), rate=jnp.array(0.5)).rate.item()
        0.5
    """

    centre: Float[Numbers, "..."]
    rate: Float[Numbers, "..."]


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
        skew: for an `approximate` bound, the mean cube of the deviations in units of `std`. It is 0 if `std` is.
        floor: for an `approximate` bound on differences, the least of the returns that they were taken from.
        ceiling: the largest of those.

    Examples:
        >>> size, mean, std, least, most = jnp.array([4, 0.5, 0.5, 0, 1])
        >>> float(pj.bounds.Summary(size, mean, std, least, most).squares)
        1.0
    """

    size: Float[Numbers, "..."]
    mean: Float[Numbers, "..."]
    std: Float[Numbers, "..."]
    least: Float[Numbers, "..."]
    most: Float[Numbers, "..."]
    influence: Float[Numbers, "..."] | None = None
    skew: Float[Numbers, "..."] | None = None
    floor: Float[Numbers, "..."] | None = None
    ceiling: Float[Numbers, "..."] | None = None

    @property
    def squares(self) -> Float[Numbers, "..."]:
        """The sum of squared deviations. In a very large or small unit it overflows or vanishes: prefer `std`."""
        return self.size * self.std**2


def influence(z: Float[Numbers, "*shape"]) -> Float[Numbers, "*shape"]:
    """Catoni's psi, for which `exp(psi(z)) <= 1 + z + z^2 / 2`."""
    xp = module_of(z)
    size = xp.minimum(xp.abs(z), 1e15)  # so that its square is finite
    return xp.sign(z) * xp.log1p(size + size**2 / 2)


@np.errstate(all="ignore")
def singletons(values: Float[Numbers, "..."], counted: Bool[Numbers, "..."], tilt: Tilt | None = None) -> Summary:
    """Each value as a sample of its own, for `merge`."""
    return Summary(
        size=counted.astype(values.dtype),
        mean=values,
        std=np.zeros((), values.dtype),
        least=values,
        most=values,
        influence=None if tilt is None else influence(tilt.rate * (values - tilt.centre)),
    )


def with_skew(each: Summary) -> Summary:
    """Single values, whose `skew` is wanted once they are merged."""
    return each._replace(skew=each.std)


def of_samples(values: Float[Numbers, "..."], axis: int = -1, *, skew: bool = True) -> Summary:
    """The summary of the values along an axis. NumPy's are summarised by NumPy, in float64."""
    if module_of(values) is np:
        return _of_rows_on_host(np.moveaxis(np.asarray(values), axis, -1), skew)
    each = singletons(values, jnp.ones(values.shape, bool))
    return merge(with_skew(each) if skew else each, axis)


def of_segment(samples: Float[Numbers, "rows n"], tilt: Tilt | None) -> Summary:
    """What a proved bound sees of each row, in JAX's floats. The rows may be empty."""
    xp = namespace(samples, tilt)
    samples = xp.asarray(samples)
    if samples.size:
        summary = of_samples(samples, skew=False)
    else:
        nothing = xp.zeros(len(samples))
        summary = Summary(size=nothing, mean=nothing, std=nothing, least=nothing, most=nothing)
    if tilt is not None:
        centre, rate = (xp.asarray(x)[:, None] for x in tilt)
        summary = summary._replace(influence=influence(rate * (samples - centre)).sum(-1))
    return jax.tree.map(lambda x: xp.asarray(x, real_dtype()), summary)


@np.errstate(all="ignore")
def _of_rows_on_host(values: Float[np.ndarray, "*rows n"], skew: bool) -> Summary:
    """NumPy fuses nothing, so this makes as few passes as it can."""
    n = values.shape[-1]
    mean = values.mean(-1, dtype=float)
    deviations = values - mean[..., None]
    squares = deviations * deviations
    std = np.sqrt(squares.mean(-1))
    summary = Summary(
        size=np.full(np.shape(mean), float(n)),
        mean=np.asarray(mean),
        std=np.asarray(std),
        least=np.asarray(values.min(-1), float),
        most=np.asarray(values.max(-1), float),
    )
    if not skew:
        return summary
    cubes = np.einsum("...n,...n", squares, deviations) / n
    return summary._replace(skew=np.where(std**3 > 0, cubes / std**3, 0))


def merge(parts: Summary, axis: int) -> Summary:
    """The samples along an axis as one. NumPy's are merged by NumPy."""
    xp = module_of(parts)
    whole = pool(Moments(parts.size, parts.mean, parts.std), axis)
    filled = parts.size > 0

    def counted(values: Numbers, blank: float) -> Numbers:
        return values if xp is np and filled.all() else xp.where(filled, values, blank)

    def least(values: Numbers | None) -> Numbers | None:
        return None if values is None else xp.asarray(counted(values, np.inf).min(axis))

    def most(values: Numbers | None) -> Numbers | None:
        return None if values is None else xp.asarray(counted(values, -np.inf).max(axis))

    return Summary(
        size=xp.broadcast_to(whole.count, whole.mean.shape),
        mean=whole.mean,
        std=whole.std,
        least=least(parts.least),  # pyright: ignore[reportArgumentType]
        most=most(parts.most),  # pyright: ignore[reportArgumentType]
        influence=None if parts.influence is None else counted(parts.influence, 0).sum(axis),
        skew=None if parts.skew is None else _merged_skew(parts, whole, axis),
        floor=least(parts.floor),
        ceiling=most(parts.ceiling),
    )


@np.errstate(invalid="ignore", over="ignore")
def _merged_skew(parts: Summary, whole: Moments, axis: int) -> Float[Numbers, "..."]:
    """Every cube is taken in units of the whole's deviation, so that none overflows."""
    xp = module_of(parts)
    count, mean, std = (xp.expand_dims(x, axis) for x in whole)
    unit = xp.where(std > 0, std, 1)
    offset = (parts.mean - mean) / unit
    spread = parts.std / unit
    # The mean of (offset + deviation)^3, where the deviations within a part sum to zero.
    cubes = offset * offset * offset + spread * spread * (3 * offset + spread * parts.skew)
    share = parts.size / xp.maximum(count, 1)
    return xp.asarray(xp.where((parts.size > 0) & (std > 0), share * cubes, 0).sum(axis))
