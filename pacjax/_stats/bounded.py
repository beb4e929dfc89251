"""Confidence bounds for bounded samples. Each is Ville's inequality for a supermartingale, so sampling may stop early.

A bet is constant over a segment and depends only on earlier segments. It can therefore be placed after the
fact, from summaries, and the samples can be drawn in any order and in parallel.
"""

import abc
import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base.backend import ceil_div
from pacjax._base.checks import Numbers
from pacjax._stats.confidence import AbstractBound, Goal, History, Interval, Level, least_distance
from pacjax._stats.summary import Summary

_STAKE = 0.9
"""The largest share of its capital that one sample can cost a bettor."""
_BOLD_STAKE = 0.99
_BOLD_SHARE = 2 / 3
"""Of the first capital."""
_BOLD_DOUBT = 0.1
"""The bold bettor acts as if this share of one more sample had been at the low end of the range."""
_LEAST_DOUBT = 1e-14
_BERNSTEIN_STAKE = 0.5
_SEGMENTS = 8


class Hoeffding(AbstractBound):
    """The half-width `range * sqrt(level / 2n)`, whatever the samples are.

    Example:
        >>> round(pj.bounds.Hoeffding().radius(n=200, level=4.0, span=1.0, std=0.5), 3)
        0.1
    """

    name: ClassVar[str] = "Hoeffding"
    anytime: ClassVar[bool] = True

    def interval(self, history: History, goal: Goal) -> Interval:
        whole = history.whole
        # Any rate that is fixed beforehand is valid. These are the best for the size or the radius that is wanted.
        rate = 2 * goal.radius_in_stds if goal.radius is None else 4 * _share_of_span(goal.radius, goal)
        return Interval.around(jnp.asarray(whole.mean), goal.span * (goal.level / (whole.size * rate) + rate / 8))

    def radius(self, n: float, level: float, span: float, std: float) -> float:
        return span * math.sqrt(level / (2 * n))


class _Scaled(NamedTuple):
    """Samples mapped to [0, 1], one along the first axis for each segment."""

    size: Float[Array, "segments ..."]
    mean: Float[Array, "segments ..."]
    squares: Float[Array, "segments ..."]
    """The sum of squared deviations."""
    least: Float[Array, "segments ..."]

    def past(self) -> "_Scaled":
        """For each segment, all those before it as one sample."""

        def shifted(x: Array, first: float = 0) -> Array:
            return jnp.concatenate([jnp.full_like(x[:1], first), x[:-1]])

        filled = self.size > 0
        size = shifted(self.size.cumsum(0))
        # Deviations from the first mean keep the variance from cancelling.
        origin = self.mean[0]
        offset = jnp.where(filled, self.mean - origin, 0)
        drift = shifted((self.size * offset).cumsum(0)) / jnp.maximum(size, 1)
        squares = shifted((self.squares + self.size * offset**2).cumsum(0)) - size * drift**2
        least = shifted(jax.lax.cummin(jnp.where(filled, self.least, 1)), first=1)
        return _Scaled(size, jnp.where(size > 0, origin + drift, 0.5), jnp.maximum(squares, 0), least)


class _AbstractAdaptive(AbstractBound):
    """A bound that sizes each segment's bet by the variance of those before it.

    It finds a lower limit for samples in [0, 1]. The upper limit is the lower one of the negated samples.
    """

    anytime: ClassVar[bool] = True
    adapts: ClassVar[bool] = True
    standing: ClassVar[str] = "valid; n depends on the data"

    @abc.abstractmethod
    def _scaled_reach(self, segments: _Scaled, past: _Scaled, rate: Array, mean: Array, goal: Goal) -> Array:
        """How far below `mean` the lower limit lies, on [0, 1]."""

    def rounds(self, n: int, level: Level) -> list[Int[np.ndarray, " _"]]:
        doubling = [ceil_div(n, 2**halvings) for halvings in reversed(range(_SEGMENTS))]
        return [np.array([0, *doubling])]

    def interval(self, history: History, goal: Goal) -> Interval:
        segments = history.segments
        mean = jnp.asarray(history.whole.mean)
        negated = segments._replace(mean=-segments.mean, least=-segments.most, most=-segments.least)
        negated_goal = goal._replace(low=-goal.high, high=-goal.low, racing=-goal.racing)
        lower = mean - self._reach(segments, mean, goal)
        upper = mean + self._reach(negated, -mean, negated_goal)
        return Interval(mean, lower, upper)

    def _reach(self, raw: Summary, mean: Array, goal: Goal) -> Array:
        """How far below `mean` the lower limit lies."""

        def scaled(x: Numbers) -> Array:
            return jnp.clip((x - goal.low) / goal.span, 0, 1)

        filled = raw.size > 0
        segments = _Scaled(
            size=jnp.asarray(raw.size),
            mean=jnp.where(filled, scaled(raw.mean), 0.5),
            squares=jnp.square(raw.std / goal.span) * raw.size,
            least=jnp.where(filled, scaled(raw.least), 0.5),
        )
        past = segments.past()
        return goal.span * self._scaled_reach(segments, past, _rate(past, goal), scaled(mean), goal)


def _rate(past: _Scaled, goal: Goal, doubt: Array | float = 0.25) -> Array:
    """The bet that would be best if the past, with one more squared deviation of `doubt`, had told the variance."""
    variance = (past.squares + doubt) / (past.size + 1)
    if goal.radius is None:
        return goal.radius_in_stds / jnp.sqrt(variance)
    distance = _share_of_span(goal.radius, goal)
    if goal.racing == 1:
        # The limit need only reach `-radius`, which is farther from a mean that is above zero.
        lead = jnp.where(past.size > 0, past.mean + goal.low / goal.span, 0)
        distance = jnp.maximum(distance + lead, distance / 2)
    return distance / (variance + distance**2)


def _share_of_span(radius: Numbers, goal: Goal) -> Array:
    """It is at most 1, because more asks for nothing and could overflow."""
    return jnp.minimum(radius / goal.span, 1)


class EmpiricalBernstein(_AbstractAdaptive):
    """The closed-form, variance-adaptive interval of Waudby-Smith and Ramdas.

    Example:
        >>> round(pj.bounds.EmpiricalBernstein().radius(n=200, level=4.0, span=1.0, std=0.1), 3)
        0.044
    """

    name: ClassVar[str] = "empirical Bernstein"

    def _scaled_reach(self, segments: _Scaled, past: _Scaled, rate: Array, mean: Array, goal: Goal) -> Array:
        rate = jnp.minimum(rate, _BERNSTEIN_STAKE)
        errors = segments.squares + segments.size * (segments.mean - past.mean) ** 2
        weights = segments.size * rate
        cost = goal.level + (errors * _log_gap(-rate) + weights * (mean - segments.mean)).sum(0)
        return jnp.maximum(cost / weights.sum(0), 0)

    def radius(self, n: float, level: float, span: float, std: float) -> float:
        return _radius_of_best_bet(n, level, span, std, _BERNSTEIN_STAKE)


class Betting(_AbstractAdaptive):
    """Reject a mean m once the capital `prod(1 + bet * (x - m))` reaches `exp(level)` (Waudby-Smith and Ramdas).

    The samples are not kept. A segment's capital is bounded below by that of the worst sample with the same
    mean, variance and minimum, which has two values. So the bound is exact for rare jackpots.

    The capital is split between a cautious bettor, who suits rare extremes, and a bold one, who suits a range that is
    far wider than the samples.

    Example:
        >>> round(pj.bounds.Betting().radius(n=200, level=4.0, span=1.0, std=0.1), 3)
        0.035
    """

    name: ClassVar[str] = "betting"

    def _scaled_reach(self, segments: _Scaled, past: _Scaled, rate: Array, mean: Array, goal: Goal) -> Array:
        cautious = _Bettor(_adjusted_for_skew(rate, past, goal), _STAKE)
        bold = _bold_bettor(cautious, past, goal)
        worst = _two_points(segments)

        def log_capital(bettor: _Bettor, distance: Array) -> Array:
            """At least this, for m = mean - distance."""
            bet = jnp.minimum(bettor.rate, bettor.stake / jnp.maximum(mean - distance, 1e-30))
            gain = segments.mean - mean + distance
            gap_below = _log_gap(jnp.maximum(bet * (gain - worst.down), -bettor.stake))
            gap_above = _log_gap(bet * (gain + worst.up))
            growth = bet * gain - worst.share_below * gap_below - (1 - worst.share_below) * gap_above
            return jnp.where(segments.size > 0, segments.size * growth, 0).sum(0)

        def rejected(distance: Array) -> Array:
            of_cautious = math.log(1 - _BOLD_SHARE) + log_capital(cautious, distance)
            of_bold = math.log(_BOLD_SHARE) + log_capital(bold, distance)
            return jnp.logaddexp(of_cautious, of_bold) >= goal.level

        return least_distance(rejected, mean)

    def radius(self, n: float, level: float, span: float, std: float) -> float:
        return _radius_of_best_bet(n, level, span, std, _STAKE)


class _Bettor(NamedTuple):
    """For each segment, the bet that is wanted, and the largest share of the capital that one sample may cost."""

    rate: Array
    stake: Array | float


def _bold_bettor(cautious: _Bettor, past: _Scaled, goal: Goal) -> _Bettor:
    """Only low samples cost a bettor anything, so this one ignores how high the range goes."""
    doubt = _BOLD_DOUBT * past.mean**2
    # With no samples yet, or none above the low end, the past has no scale of its own.
    has_scale = (past.size > 0) & (doubt > _LEAST_DOUBT)
    rate = _adjusted_for_skew(_rate(past, goal, jnp.maximum(doubt, _LEAST_DOUBT)), past, goal)
    return _Bettor(jnp.where(has_scale, rate, cautious.rate), jnp.where(has_scale, _BOLD_STAKE, cautious.stake))


def _adjusted_for_skew(rate: Array, past: _Scaled, goal: Goal) -> Array:
    """Rare gains allow a larger bet than the variance suggests, and rare losses ask for a smaller one."""
    law = _two_points(past)
    skew = rate * jnp.where(past.size > 0, law.up - law.down, 0)
    if goal.radius is None:
        skew = skew * 2 / 3
    return jnp.where(skew > 0, rate * (1 + jnp.minimum(skew, 1)), rate / (1 - jnp.minimum(skew, 0)))


class _TwoPoints(NamedTuple):
    """A law on `mean - down` and `mean + up`."""

    down: Array
    up: Array
    share_below: Array


def _two_points(sample: _Scaled) -> _TwoPoints:
    """The two-valued law with the sample's mean, variance and minimum."""
    variance = sample.squares / jnp.maximum(sample.size, 1)
    # On [0, 1], only rounding can make the distance to the minimum less than the variance.
    down = jnp.maximum(sample.mean - sample.least, jnp.maximum(variance, 1e-12))
    return _TwoPoints(down=down, up=variance / down, share_below=variance / (variance + down**2))


def _log_gap(x: Array) -> Array:
    """`x - log(1 + x)`, without cancellation."""
    series = x**2 * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5)))
    return jnp.where(jnp.abs(x) < 0.03, series, x - jnp.log1p(x))


def _radius_of_best_bet(n: float, level: float, span: float, std: float, stake: float) -> float:
    """The half-width from one bet that knows the variance, with losses as large as the range allows."""
    if span == 0:
        return 0.0
    variance = max(std / span, 1e-15) ** 2
    rates = min(math.sqrt(2 * level / (n * variance)), stake) * np.linspace(0.4, 1, 25)
    gaps = np.where(rates < 1e-4, rates**2 / 2, -np.log1p(-rates) - rates)
    return span * float(((level / n + variance * gaps) / rates).min())
