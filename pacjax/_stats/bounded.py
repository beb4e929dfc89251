"""Confidence bounds for bounded samples. Each is Ville's inequality for a supermartingale, so it holds at all times.

A bet is constant over a segment and depends only on earlier segments. It can therefore be placed after the
fact, from summaries, and the samples can be drawn in any order and in parallel.
"""

import abc
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pacjax._base.backend import ceil_div
from pacjax._stats.confidence import AbstractBound, Goal, History, Interval, least_distance
from pacjax._stats.summary import Summary, before, merge

_STAKE = 0.9
"""The largest share of its capital that one sample can cost a bettor."""
_SEGMENTS = 8


class Hoeffding(AbstractBound):
    """The half-width `range * sqrt(level / 2n)`, whatever the samples are."""

    name: ClassVar[str] = "Hoeffding"

    def interval(self, history: History, goal: Goal) -> Interval:
        whole = merge(history.segments, 0)
        rate = jnp.sqrt(8 * goal.level / goal.n) if goal.radius is None else 4 * goal.radius / goal.span
        radius = goal.span * (goal.level / (whole.size * rate) + rate / 8)
        return Interval(whole.mean, whole.mean - radius, whole.mean + radius)

    def radius(self, n: Any, level: float, span: float, std: float) -> Any:
        return span * np.sqrt(level / (2 * n))


class _AbstractAdaptive(AbstractBound):
    """A bound that sizes each segment's bet by the variance of those before it. It works on [0, 1]."""

    def rounds(self, n: int, level: Any) -> list[np.ndarray]:
        return [np.array([0, *(ceil_div(n, 2**shift) for shift in reversed(range(_SEGMENTS)))])]

    @abc.abstractmethod
    def _reach(self, segments: Summary, past: Summary, rate: Array, mean: Array, goal: Goal) -> Array:
        """How far below `mean` the lower limit lies."""

    def interval(self, history: History, goal: Goal) -> Interval:
        raw, mean = history.segments, merge(history.segments, 0).mean

        def reach(sign: int, origin: Array, least: Array, most: Array) -> Array:
            def unit(x: Array) -> Array:
                return jnp.where(raw.size > 0, jnp.clip(sign * (x - origin) / goal.span, 0, 1), 0.5)

            segments = Summary(raw.size, unit(raw.mean), raw.squares / goal.span / goal.span, unit(least), unit(most))
            past = before(segments)
            variance = (past.squares + 0.25) / (past.size + 1)
            if goal.radius is None:
                rate = jnp.sqrt(2 * goal.level / (goal.n * variance))
            else:
                lead = jnp.where(past.size > 0, past.mean + sign * origin / goal.span, 0) * (goal.racing == sign)
                distance = jnp.maximum(goal.radius / goal.span + lead, goal.radius / goal.span / 2)
                rate = distance / (variance + distance**2)
            centre = jnp.clip(sign * (mean - origin) / goal.span, 0, 1)
            return goal.span * self._reach(segments, past, rate, centre, goal)

        return Interval(
            mean, mean - reach(1, goal.low, raw.least, raw.most), mean + reach(-1, goal.high, raw.most, raw.least)
        )


class EmpiricalBernstein(_AbstractAdaptive):
    """The closed-form, variance-adaptive interval of Waudby-Smith and Ramdas."""

    name: ClassVar[str] = "empirical Bernstein"

    def _reach(self, segments: Summary, past: Summary, rate: Array, mean: Array, goal: Goal) -> Array:
        rate, guess = jnp.minimum(rate, 0.5), jnp.where(past.size > 0, past.mean, 0.5)
        errors = segments.squares + segments.size * (segments.mean - guess) ** 2
        weights = segments.size * rate
        cost = goal.level + (errors * _log_gap(-rate) + weights * (mean - segments.mean)).sum(0)
        return jnp.maximum(cost / weights.sum(0), 0)

    def radius(self, n: Any, level: float, span: float, std: float) -> Any:
        return _best_bet(n, level, span, std, 0.5)


class Betting(_AbstractAdaptive):
    """Reject a mean m once the capital `prod(1 + bet * (x - m))` reaches `exp(level)` (Waudby-Smith and Ramdas).

    The samples are not kept. A segment's capital is bounded below by that of the worst sample with the same
    mean, variance and minimum, which has two values. So the bound is exact for rare jackpots.
    """

    name: ClassVar[str] = "betting"

    def _reach(self, segments: Summary, past: Summary, rate: Array, mean: Array, goal: Goal) -> Array:
        # Rare gains allow a larger bet than the variance suggests, and rare losses ask for a smaller one.
        down, up, _ = _two_points(past)
        skew = jnp.where(past.size > 0, up - down, 0) * rate * (2 / 3 if goal.radius is None else 1)
        rate = jnp.where(skew > 0, rate * (1 + jnp.minimum(skew, 1)), rate / (1 - jnp.minimum(skew, 0)))
        down, up, share = _two_points(segments)

        def rejected(distance: Array) -> Array:
            bet = jnp.minimum(rate, _STAKE / jnp.maximum(mean - distance, 1e-30))
            gain = segments.mean - mean + distance
            worst = _log_gap(jnp.maximum(bet * (gain - down), -_STAKE))
            growth = bet * gain - share * worst - (1 - share) * _log_gap(bet * (gain + up))
            return jnp.where(segments.size > 0, segments.size * growth, 0).sum(0) >= goal.level

        return least_distance(rejected, mean)

    def radius(self, n: Any, level: float, span: float, std: float) -> Any:
        return _best_bet(n, level, span, std, _STAKE)


def _two_points(sample: Summary) -> tuple[Array, Array, Array]:
    """The two-valued law with this mean, variance and minimum: how far down and up it goes, and the lower's mass."""
    variance = sample.squares / jnp.maximum(sample.size, 1)
    down = jnp.maximum(sample.mean - sample.least, jnp.maximum(variance, 1e-12))  # only rounding can make it less
    return down, variance / down, variance / (variance + down**2)


def _log_gap(x: Array) -> Array:
    """`x - log(1 + x)`, without cancellation."""
    return jnp.where(jnp.abs(x) < 0.03, x**2 * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))), x - jnp.log1p(x))


def _best_bet(n: Any, level: float, span: float, std: float, most: float) -> Any:
    """The half-width from one bet that knows the variance, with losses as large as the range allows."""
    variance = max(std / span, 1e-15) ** 2 if span else 1.0
    rates = np.minimum(np.sqrt(2 * level / (n * variance)), most) * np.linspace(0.4, 1, 25)
    gaps = np.where(rates < 1e-4, rates**2 / 2, -np.log1p(-rates) - rates)
    return span * ((level / n + variance * gaps) / rates).min()
