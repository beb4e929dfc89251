"""Approximate limits for a mean: Student's t, widened on the side to which the samples lean, and guarded.

All of it takes NumPy's arrays or JAX's. docs/approximate.md has the formula, and the miss rates that were measured.
"""

import enum

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Integer
from scipy import special

from pacjax._base.checks import Numbers, namespace
from pacjax._stats.confidence import Interval
from pacjax._stats.summary import Summary

FEWEST = 30
"""With fewer samples, their skew says too little of their law's."""
_MOST_CONCENTRATION = 0.7
"""Of kurtosis over size, which is 1 / k if k equal outliers make all the variance."""
_BERNSTEIN = 7 / 3
"""Maurer and Pontil's factor on `range * level / n`."""


class Doubt(enum.IntEnum):
    """Why the normal approximation does not apply to a sample."""

    NONE = 0
    FEW = 1
    EQUAL = 2
    SKEWED = 3


def doubts(sample: Summary, fewest: int = FEWEST) -> Integer[Numbers, "..."]:
    """The guard: a `Doubt` for each mean."""
    assert sample.kurtosis is not None
    xp = namespace(sample)
    rests_on_one = sample.kurtosis > _MOST_CONCENTRATION * sample.size
    verdicts = [sample.size < fewest, sample.least == sample.most, rests_on_one]
    return xp.select(verdicts, [int(Doubt.FEW), int(Doubt.EQUAL), int(Doubt.SKEWED)], int(Doubt.NONE)).astype(np.int32)


@np.errstate(invalid="ignore", over="ignore")
def limits(sample: Summary, level: ArrayLike, spread: ArrayLike = np.inf, fewest: int = FEWEST) -> Interval:
    """Limits that each fail with a probability of about `exp(-level)` at most.

    Args:
        sample: with its `skew` and `kurtosis`.
        level: minus the logarithm of that probability.
        spread: how far a sample that is yet unseen could lie from the rest. It gives a finite width to samples that
            are all equal, or too skewed. Zero counts as unknown.
        fewest: with fewer samples than this, the limits are infinite.
    """
    assert sample.skew is not None
    xp = namespace(sample, level, spread)
    doubt = doubts(sample, fewest)
    size = xp.maximum(sample.size, 2)
    z = normal_quantile(level)
    plain = student_quantile(z, size - 1) * sample.std / xp.sqrt(size - 1)
    spread = xp.where(spread > 0, xp.maximum(spread, sample.most - sample.least), np.inf)  # pyright: ignore[reportOperatorIssue]
    unseen = _BERNSTEIN * spread * level / size

    def reach(lean: Numbers) -> Numbers:
        """On one side. `lean` is the skew of the mean toward that side."""
        is_open = (doubt == Doubt.EQUAL) | ((doubt == Doubt.SKEWED) & (lean > 0))
        distance = plain * _stretch(xp.maximum(lean, 0), z) + xp.where(is_open, unseen, 0)
        return xp.where(doubt == Doubt.FEW, np.inf, distance)

    lean = sample.skew / xp.sqrt(size)
    return Interval(sample.mean, sample.mean - reach(-lean), sample.mean + reach(lean))


def _stretch(lean: Numbers, z: Numbers) -> Numbers:
    first_order = lean * (2 * z**2 + 1) / (6 * z)
    return 1 + 1.5 * first_order + 20 * first_order**2


def normal_quantile(level: ArrayLike) -> Float[Numbers, "..."]:
    """The point that a standard normal exceeds with probability `exp(-level)`, and no less than 1/2."""
    xp = namespace(level)
    if xp is np:
        return np.asarray(np.maximum(-special.ndtri_exp(-np.asarray(level, float)), 0.5))
    # Beyond float32's least probability, Chernoff's bound is within 2%.
    exact = -jax.scipy.special.ndtri(xp.exp(-xp.minimum(level, 80)))
    return xp.maximum(xp.where(level > 80, xp.sqrt(2 * level), exact), 0.5)  # pyright: ignore[reportOperatorIssue]


def student_quantile(z: Numbers, freedom: ArrayLike) -> Numbers:
    """Student's t with the tail of a normal at `z`. Wallace's formula is never below it, and is close."""
    xp = namespace(z, freedom)
    return xp.sqrt(freedom * xp.expm1(z**2 / (freedom - 0.5)))  # pyright: ignore[reportOperatorIssue]


def at_all_times(level: ArrayLike, n: ArrayLike, first: ArrayLike) -> Numbers:
    """The level for a sample of `n`, so that limits hold together at every size from `first` on.

    It matches Robbins' normal mixture, which is tightest near ten times `first`.
    """
    xp = namespace(level, n, first)
    information = xp.maximum(n, 1) / first
    # One side of a mixture that is symmetric takes half of its probability.
    square = (1 + 1 / information) * (2 * (level - np.log(2)) + xp.log1p(information))  # pyright: ignore[reportOperatorIssue]
    log_ndtr = special.log_ndtr if xp is np else jax.scipy.special.log_ndtr
    return xp.maximum(-log_ndtr(-xp.sqrt(xp.maximum(square, 0))), level)
