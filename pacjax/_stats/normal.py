"""Approximate limits for a mean: Student's t, widened on the side to which the samples lean, and guarded.

All of it takes NumPy's arrays or JAX's. docs/approximate.md has the formula, and the miss rates that were measured.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import ArrayLike, Bool, Float, Integer

from pacjax._base.checks import Numbers, namespace
from pacjax._stats.confidence import Doubt, Interval
from pacjax._stats.summary import Summary

FEWEST = 30
"""With fewer samples, their skew says too little of their law's."""
_FEWEST_EVENTS = 4.5
"""So five equal outliers are enough, and four are not."""
_BERNSTEIN = 7 / 3
"""Maurer and Pontil's factor on `range * level / n`."""

# These were fitted to lognormal, Pareto and rare-event samples. benchmarks/approximate.py checks them.
_HEAVY_LEAN = 0.2
"""At this skew of the mean, half of the allowance for a heavy tail applies."""
_HEAVY_ALLOWANCE = 0.4
_MOST_UNEVENNESS = 16
_HEAVY_GROWTH = 0.5
_WILD_ALLOWANCE = 22


def doubts(sample: Summary, fewest: int = FEWEST) -> Integer[Numbers, "..."]:
    """The guard: a `Doubt` for each mean."""
    xp = namespace(sample)
    verdicts = {
        Doubt.UNDEFINED: ~xp.isfinite(sample.mean) & (sample.size > 0),
        Doubt.FEW: sample.size < fewest,
        Doubt.EQUAL: sample.least == sample.most,
        Doubt.SKEWED: _is_rare(sample, 1) | _is_rare(sample, -1),
    }
    doubt = xp.zeros(sample.mean.shape, np.int32)
    for reason, applies in reversed(verdicts.items()):
        doubt = xp.where(applies, np.int32(reason), doubt)
    return doubt


@np.errstate(all="ignore")
def _events(sample: Summary, side: int) -> Float[Numbers, "..."]:
    """How many equal outliers toward this side, among samples that are otherwise all equal, would look like these."""
    xp = namespace(sample)
    from_other_end = sample.mean - sample.least if side > 0 else sample.most - sample.mean
    ratio = from_other_end / xp.where(sample.std > 0, sample.std, np.inf)
    return xp.asarray(sample.size * ratio**2 / (1 + ratio**2))


def _is_rare(sample: Summary, side: int) -> Bool[Numbers, "..."]:
    """Whether all that is known of the tail on this side comes from a few samples."""
    # In a very small sample, four is not few.
    xp = namespace(sample)
    return xp.asarray(_events(sample, side) < xp.minimum(_FEWEST_EVENTS, sample.size / 6))


@np.errstate(all="ignore")
def limits(
    sample: Summary, level: ArrayLike, spread: ArrayLike = np.inf, fewest: int = FEWEST, *, heavy: bool = True
) -> Interval:
    """Limits that each fail with a probability of about `exp(-level)` at most.

    Args:
        sample: with its `skew`.
        level: minus the logarithm of that probability.
        spread: how far a sample that is yet unseen could lie from the rest. It gives a finite width to samples that
            are all equal, or too skewed. Zero counts as unknown.
        fewest: with fewer samples than this, the limits are infinite.
        heavy: whether to allow for a tail that is far heavier than the samples show.
    """
    xp = namespace(sample, level, spread)
    doubt = doubts(sample, fewest)
    says_nothing = (doubt == Doubt.FEW) | (doubt == Doubt.UNDEFINED)
    spread = xp.where(xp.asarray(spread) > 0, xp.maximum(spread, sample.most - sample.least), np.inf)
    by_range = bernstein_radius(sample, level, spread)

    def reach(side: int) -> Numbers:
        distance = sample.std / xp.sqrt(xp.maximum(sample.size - 1, 1)) * _standard_errors(sample, level, side, heavy)
        return xp.where((doubt == Doubt.EQUAL) | _is_rare(sample, side), by_range, distance)

    lower = xp.where(says_nothing, -np.inf, sample.mean - reach(-1))
    upper = xp.where(says_nothing, np.inf, sample.mean + reach(1))
    return Interval(sample.mean, lower, upper)


def _standard_errors(sample: Summary, level: ArrayLike, side: int, heavy: bool) -> ArrayLike:
    """How many of them lie between the mean and its limit on one side."""
    assert sample.skew is not None
    xp = namespace(sample, level)
    size = xp.maximum(sample.size, 2)
    z = normal_quantile(level)
    # A sample that missed its tail is both too low and too narrow, so the side that it leans to needs more room.
    # The other side could do with less, but is left as it is.
    lean = xp.maximum(side * sample.skew, 0) / xp.sqrt(size)
    count = student_quantile(z, size - 1) + lean * (2 * z**2 + 1) / 6  # Cornish and Fisher's first term
    if not heavy:
        return count

    # That term is too small for a heavy tail, since the samples that miss are the ones that look least skewed.
    heaviness = lean**4 / (lean**4 + _HEAVY_LEAN**4)
    events = xp.maximum(_events(sample, side), 1)
    # This is 1 if all outliers are of one size, 2 if they are exponential, and more the heavier the tail.
    unevenness = xp.clip(lean**2 * events, 1, _MOST_UNEVENNESS)
    smallness = (FEWEST / xp.maximum(size, FEWEST)) ** 1.5
    count = count + _HEAVY_ALLOWANCE * heaviness * xp.sqrt(unevenness) * (1 + smallness) * z**2
    # Far from the estimate, the error of a heavy tail's mean is a factor, not a distance.
    count = count * (1 + _HEAVY_GROWTH * heaviness * count / xp.sqrt(events))
    # If a handful of uneven outliers, in a sample of many, make the mean, a far larger one may have been missed.
    wildness = heaviness**2 * xp.minimum(unevenness - 1, 1) * (1 - events / size) ** 4 / events
    return count * (1 + _WILD_ALLOWANCE * wildness * z)


@np.errstate(all="ignore")
def bernstein_radius(sample: Summary, level: ArrayLike, spread: ArrayLike) -> Float[Numbers, "..."]:
    """Student's half-width, and what samples within `spread` of the rest could add without having been seen."""
    xp = namespace(sample, level, spread)
    freedom = xp.maximum(sample.size - 1, 1)
    plain = student_quantile(normal_quantile(level), freedom) * sample.std / xp.sqrt(freedom)
    return xp.asarray(plain + _BERNSTEIN * xp.asarray(spread) * level / freedom)


def normal_quantile(level: ArrayLike) -> Float[Numbers, "..."]:
    """The point that a standard normal exceeds with probability `exp(-level)`, and no less than 1/2."""
    xp = namespace(level)
    if xp is np:
        return np.asarray(np.maximum(-scipy.special.ndtri_exp(-np.asarray(level, float)), 0.5))
    # Beyond float32's least probability, Chernoff's bound is within 2%.
    exact = -jax.scipy.special.ndtri(xp.exp(-xp.minimum(level, 80)))
    return xp.maximum(xp.where(level > 80, xp.sqrt(2 * level), exact), 0.5)  # pyright: ignore[reportOperatorIssue]


def level_at(z: ArrayLike) -> Float[Numbers, "..."]:
    """Minus the logarithm of the probability that a standard normal exceeds `z`."""
    if namespace(z) is np:
        return np.asarray(-scipy.special.log_ndtr(-np.asarray(z)))
    return -jax.scipy.special.log_ndtr(-jnp.asarray(z))


def student_quantile(z: Numbers, freedom: ArrayLike) -> Numbers:
    """Student's t with the tail of a normal at `z`. Wallace's formula is never below it, and is close."""
    xp = namespace(z, freedom)
    return xp.asarray(xp.sqrt(freedom * xp.expm1(z**2 / (freedom - 0.5))))  # pyright: ignore[reportOperatorIssue]


def at_all_times(level: ArrayLike, n: ArrayLike, first: ArrayLike) -> Numbers:
    """The level for a sample of `n`, so that limits hold together at every size from `first` on.

    It matches Robbins' normal mixture, which is tightest near ten times `first`.
    """
    xp = namespace(level, n, first)
    information = xp.maximum(n, 1) / first
    # One side of a mixture that is symmetric takes half of its probability.
    square = (1 + 1 / information) * (2 * (level - np.log(2)) + xp.log1p(information))  # pyright: ignore[reportOperatorIssue]
    return xp.asarray(xp.maximum(level_at(xp.sqrt(xp.maximum(square, 0))), level))
