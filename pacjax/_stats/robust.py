"""Confidence bounds for samples that are unbounded, but whose variance is bounded."""

import math
from typing import ClassVar, NamedTuple

import numpy as np
import scipy
from jaxtyping import Int

from pacjax._base.backend import ceil_div
from pacjax._base.checks import Numbers, is_traced, module_of, real_dtype
from pacjax._stats.confidence import STRETCH, AbstractBound, Goal, History, Interval, Level, least_distance
from pacjax._stats.median import median
from pacjax._stats.summary import Tilt

_PILOT = 32
"""One sample in this many serves first to find a centre for the rest."""


class Catoni(AbstractBound):
    """Catoni's interval, of half-width about `std * sqrt(2 level / n)`.

    His influence function is applied around the estimate from earlier rounds, so that no sample is kept.

    Examples:
        >>> round(pj.bounds.Catoni().radius(n=200, level=4.0, span=1.0, std=2.0), 3)
        0.4
    """

    name: ClassVar[str] = "Catoni"
    needs_range: ClassVar[bool] = False
    takes_numpy: ClassVar[bool] = True
    anytime: ClassVar[bool] = True

    def rounds(self, n: int, level: Level) -> list[Int[np.ndarray, " _"]]:
        if n == 1:
            return [np.array([0, 1])]
        pilot = ceil_div(n, _PILOT)
        return [np.array([0, pilot]), np.array([pilot, n])]

    def tilt(self, history: History | None, goal: Goal) -> Tilt:
        xp = module_of(history, goal)
        centre = goal.low + goal.span / 2
        doubt = goal.span / 2
        if history is not None:
            centre = xp.clip(_estimate(history), goal.low, goal.high)
            doubt = xp.minimum(doubt, goal.std * xp.sqrt(4 / history.segments.size.sum(0)))
        # The root mean square of a sample's distance from the centre, as far as is known.
        spread = xp.hypot(goal.std, doubt)
        spread = xp.maximum(spread, np.finfo(real_dtype()).tiny)
        scaled_rate = goal.radius_in_stds if goal.radius is None else goal.radius / spread
        # Up to 1 / span, the test of a mean is monotone over the range that the mean is known to lie in.
        return Tilt(xp.asarray(centre), 1 / xp.maximum(spread / xp.minimum(scaled_rate, 1), goal.span))

    def interval(self, history: History, goal: Goal) -> Interval:
        value = _estimate(history)
        lower = value - _reach(history, goal, value, sign=1, to_end_of_range=value - goal.low)
        upper = value + _reach(history, goal, value, sign=-1, to_end_of_range=-value + goal.high)
        return Interval(value, lower, upper)

    def radius(self, n: float, level: float, span: float, std: float) -> float:
        # One over the rate.
        scale = max(std * max(math.sqrt(n / (2 * level)), 1), span)
        return scale * level / n + std * (std / scale) / 2 if scale else 0.0


class _Tilted(NamedTuple):
    """The segments of a history, with rates as shares of the largest, so that no unit can overflow their sums."""

    size: Numbers
    influence: Numbers
    centre: Numbers
    rate: Numbers
    share: Numbers
    largest_rate: Numbers

    @classmethod
    def of(cls, history: History) -> "_Tilted":
        segments = history.segments
        tilts = history.tilts
        assert tilts is not None and segments.influence is not None
        largest = tilts.rate.max(0)
        return cls(segments.size, segments.influence, tilts.centre, tilts.rate, tilts.rate / largest, largest)


def _estimate(history: History) -> Numbers:
    """The mean of the samples, with each drawn toward its round's centre by the influence function."""
    tilted = _Tilted.of(history)
    weights = tilted.size * tilted.share
    total = weights.sum(0)
    centre = (weights / total * tilted.centre).sum(0)
    return centre + tilted.influence.sum(0) * (1 / total) / tilted.largest_rate


def _reach(history: History, goal: Goal, value: Numbers, sign: int, to_end_of_range: Numbers) -> Numbers:
    """How far from `value` the lower limit lies, or with a `sign` of -1 the upper.

    With d = m - centre, the mean m is rejected once this log capital reaches the level:

        sum(sign * influence - size * (sign * rate * d + rate^2 * (std^2 + d^2) / 2))

    For m = value - sign * t / largest_rate, it is `at_value + slope * t - curvature * t^2`.
    """
    xp = module_of(history, goal)
    tilted = _Tilted.of(history)
    offset = sign * tilted.rate * (value - tilted.centre)
    expected = offset + ((tilted.rate * goal.std) ** 2 + offset**2) / 2
    at_value = (sign * tilted.influence - tilted.size * expected).sum(0)
    slope = (tilted.size * tilted.share * (1 + offset)).sum(0)
    curvature = (tilted.size * tilted.share**2).sum(0) / 2

    lacking = xp.maximum(goal.level - at_value, 0)
    discriminant = slope**2 - 4 * curvature * lacking
    nearer_root = 2 * lacking / (slope + xp.sqrt(discriminant))
    # If no mean is rejected, all that is known is the range.
    exists = (slope > 0) & (discriminant >= 0)
    return xp.where(exists, STRETCH * nearer_root / tilted.largest_rate, xp.maximum(to_end_of_range, 0))


class MedianOfMeans(AbstractBound):
    """The median of the means of equal blocks, with Cantelli's inequality for each and the exact binomial tail.

    Examples:
        >>> round(pj.bounds.MedianOfMeans().radius(n=200, level=4.0, span=1.0, std=2.0), 1)
        0.8
    """

    name: ClassVar[str] = "median of means"
    needs_range: ClassVar[bool] = False
    takes_numpy: ClassVar[bool] = True

    def rounds(self, n: int, level: Level) -> list[Int[np.ndarray, " _"]]:
        if is_traced(level):
            raise TypeError("The median of means takes its number of blocks from delta, which cannot be traced.")
        blocks = _best_blocks(n, float(level)).number
        return [np.arange(blocks + 1) * n // blocks]

    def interval(self, history: History, goal: Goal) -> Interval:
        xp = module_of(history, goal)
        means = history.segments.mean
        value = np.median(means, 0) if xp is np else median(xp.asarray(means))
        blocks = len(means)
        missing = np.arange(blocks // 2 + 1, blocks + 1)
        log_ways = (
            scipy.special.gammaln(blocks + 1)
            - scipy.special.gammaln(missing + 1)
            - scipy.special.gammaln(blocks - missing + 1)
        )

        def rejected(odds: Numbers) -> Numbers:
            """Whether most blocks are unlikely enough to miss, if each misses with probability 1 / (1 + odds)."""
            terms = xp.asarray(log_ways, odds.dtype) + xp.asarray(blocks - missing, odds.dtype) * xp.log(odds)
            log_sum = terms.max() + xp.log(xp.exp(terms - terms.max()).sum())
            return log_sum - blocks * xp.log1p(odds) <= -goal.level

        # These odds are always enough: the tail is at most 2^blocks / odds^((blocks + 1) / 2).
        enough = 4 * xp.exp(2 * xp.asarray(goal.level, value.dtype) / (blocks + 1))
        odds = least_distance(rejected, enough)
        return Interval.around(value, xp.sqrt(odds / history.segments.size.min(0)) * goal.std)

    def radius(self, n: float, level: float, span: float, std: float) -> float:
        return std * _best_blocks(n, level).radius


class _Blocks(NamedTuple):
    number: int
    radius: float
    """In standard deviations."""


def _best_blocks(n: float | int, level: float) -> _Blocks:
    """The odd number of blocks that gives the least radius."""
    numbers = np.arange(1, min(n, 4 * level + 2) + 1, 2)
    majority = (numbers + 1) / 2
    miss = scipy.special.betaincinv(majority, majority, math.exp(-level))
    radii = np.sqrt((1 - miss) / miss / np.floor(n / numbers))
    return _Blocks(int(numbers[radii.argmin()]), float(radii.min()))
