"""Confidence bounds for samples that are unbounded, but whose variance is bounded."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import special

from pacjax._base.backend import ceil_div
from pacjax._base.checks import is_traced
from pacjax._stats.confidence import AbstractBound, Goal, History, Interval, least_distance
from pacjax._stats.summary import Tilt


class Catoni(AbstractBound):
    """Catoni's interval, of half-width about `std * sqrt(2 level / n)`.

    His influence function is applied around the estimate from earlier rounds, so that no sample is kept.
    """

    name: ClassVar[str] = "Catoni"
    needs_range: ClassVar[bool] = False

    def rounds(self, n: int, level: Any) -> list[np.ndarray]:
        pilot = ceil_div(n, 32)
        return [np.array([0, pilot]), np.array([pilot, n])][: min(n, 2)]

    def tilt(self, history: History | None, goal: Goal) -> Tilt:
        if history is None:
            centre, doubt = (goal.low + goal.high) / 2, goal.span / 2
        else:
            centre = self._estimate(history, goal)
            doubt = jnp.minimum(goal.span / 2, goal.std * jnp.sqrt(4 / jnp.maximum(history.segments.size.sum(0), 1)))
        variance = jnp.maximum(goal.std**2 + doubt**2, 1e-30)
        rate = jnp.sqrt(2 * goal.level / (goal.n * variance)) if goal.radius is None else goal.radius / variance
        # Up to this rate, the test of a mean is monotone over the range that the mean is known to lie in.
        return Tilt(centre, jnp.minimum(rate, 1 / goal.span))

    def _estimate(self, history: History, goal: Goal) -> Array:
        segments, tilts = history
        assert tilts is not None and segments.influence is not None
        weights = segments.size * tilts.rate
        mean = (weights * tilts.centre + segments.influence).sum(0) / jnp.maximum(weights.sum(0), 1e-30)
        return jnp.clip(mean, goal.low, goal.high)

    def interval(self, history: History, goal: Goal) -> Interval:
        (segments, tilts), value = history, self._estimate(history, goal)
        assert tilts is not None

        def reach(sign: int, farthest: Array) -> Array:
            def rejected(distance: Array) -> Array:
                offset = tilts.rate * (value - tilts.centre - sign * distance)
                expected = sign * offset + ((tilts.rate * goal.std) ** 2 + offset**2) / 2
                return (sign * jnp.asarray(segments.influence) - segments.size * expected).sum(0) >= goal.level

            return least_distance(rejected, farthest)

        return Interval(value, value - reach(1, value - goal.low), value + reach(-1, goal.high - value))

    def radius(self, n: Any, level: float, span: float, std: float) -> Any:
        rate = np.minimum(np.sqrt(2 * level / n) / max(std, 1e-30), 1 / max(span, 1e-30))
        return level / (n * rate) + rate * std**2 / 2


class MedianOfMeans(AbstractBound):
    """The median of the means of equal blocks, with Cantelli's inequality for each and the exact binomial tail."""

    name: ClassVar[str] = "median of means"
    needs_range: ClassVar[bool] = False
    anytime: ClassVar[bool] = False

    def rounds(self, n: int, level: Any) -> list[np.ndarray]:
        if is_traced(level):
            raise TypeError("The median of means takes its number of blocks from delta, which cannot be traced.")
        blocks = _blocks(n, float(level))[0]
        return [np.arange(blocks + 1) * n // blocks]

    def interval(self, history: History, goal: Goal) -> Interval:
        blocks = len(history.segments.size)
        value, needed = jnp.median(history.segments.mean, 0), np.arange(blocks // 2 + 1, blocks + 1)
        ways = special.gammaln(blocks + 1) - special.gammaln(needed + 1) - special.gammaln(blocks - needed + 1)

        def rejected(odds: Array) -> Array:
            """Whether most blocks are unlikely enough to miss, if each misses with probability 1 / (1 + odds)."""
            terms = jnp.asarray(ways, odds.dtype) + jnp.asarray(blocks - needed, odds.dtype) * jnp.log(odds)
            return jax.nn.logsumexp(terms) - blocks * jnp.log1p(odds) <= -goal.level

        odds = least_distance(rejected, 4 * jnp.exp(2 * jnp.asarray(goal.level, value.dtype) / (blocks + 1)))
        radius = goal.std * jnp.sqrt(odds / history.segments.size.min(0))
        return Interval(value, value - radius, value + radius)

    def radius(self, n: Any, level: float, span: float, std: float) -> Any:
        return std * _blocks(n, level)[1]


def _blocks(n: float, level: float) -> tuple[int, float]:
    """The odd number of blocks that gives the least radius, and that radius in standard deviations."""
    counts = np.arange(1, min(n, 4 * level + 2) + 1, 2)
    miss = special.betaincinv((counts + 1) / 2, (counts + 1) / 2, math.exp(-level))
    radii = np.sqrt((1 - miss) / miss / np.floor(n / counts))
    return int(counts[radii.argmin()]), float(radii.min())
