"""Confidence bounds for bounded samples. Each is Ville's inequality for a supermartingale, so sampling may stop early.

A bet is constant over a segment and depends only on earlier segments. It can therefore be placed after the
fact, from summaries, and the samples can be drawn in any order and in parallel.
"""

import abc
import math
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from pacjax._base.backend import ceil_div
from pacjax._base.checks import Numbers, module_of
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
_AT_ONCE = 2**12
"""NumPy bets on about this many segments' summaries at a time, which stay in the cache."""


class Hoeffding(AbstractBound):
    """The half-width `range * sqrt(level / 2n)`, whatever the samples are.

    Examples:
        >>> round(pj.bounds.Hoeffding().radius(n=200, level=4.0, span=1.0, std=0.5), 3)
        0.1
    """

    name: ClassVar[str] = "Hoeffding"
    anytime: ClassVar[bool] = True
    takes_numpy: ClassVar[bool] = True

    def interval(self, history: History, goal: Goal) -> Interval:
        whole = history.whole
        # Any rate that is fixed beforehand is valid. These are the best for the size or the radius that is wanted.
        rate = 2 * goal.radius_in_stds if goal.radius is None else 4 * _share_of_span(goal.radius, goal)
        return Interval.around(whole.mean, goal.span * (goal.level / (whole.size * rate) + rate / 8))

    def radius(self, n: float, level: float, span: float, std: float) -> float:
        return span * math.sqrt(level / (2 * n))


class _Scaled(NamedTuple):
    """Samples mapped to [0, 1], one along the first axis for each segment."""

    size: Float[Numbers, "segments ..."]
    mean: Float[Numbers, "segments ..."]
    squares: Float[Numbers, "segments ..."]
    """The sum of squared deviations."""
    least: Float[Numbers, "segments ..."]

    def past(self) -> "_Scaled":
        """For each segment, all those before it as one sample."""
        xp = module_of(self)

        def shifted(x: Numbers, first: float = 0) -> Numbers:
            return xp.concatenate([xp.full_like(x[:1], first), x[:-1]])

        filled = self.size > 0
        size = shifted(self.size.cumsum(0))
        # Deviations from the first mean keep the variance from cancelling.
        origin = self.mean[0]
        offset = xp.where(filled, self.mean - origin, 0)
        drift = shifted((self.size * offset).cumsum(0)) / xp.maximum(size, 1)
        squares = shifted((self.squares + self.size * offset**2).cumsum(0)) - size * drift**2
        least = shifted(_running_minimum(xp.where(filled, self.least, 1)), first=1)
        return _Scaled(size, xp.where(size > 0, origin + drift, 0.5), xp.maximum(squares, 0), least)


def _running_minimum(values: Numbers) -> Numbers:
    return np.minimum.accumulate(values) if module_of(values) is np else jax.lax.cummin(jax.numpy.asarray(values))


class _AbstractAdaptive(AbstractBound):
    """A bound that sizes each segment's bet by the variance of those before it.

    It finds a lower limit for samples in [0, 1]. The upper limit is the lower one of the negated samples.
    """

    anytime: ClassVar[bool] = True
    takes_numpy: ClassVar[bool] = True
    adapts: ClassVar[bool] = True
    standing: ClassVar[str] = "valid; n depends on the data"

    @abc.abstractmethod
    def _scaled_reach(self, segments: _Scaled, past: _Scaled, rate: Numbers, mean: Numbers, goal: Goal) -> Numbers:
        """How far below `mean` the lower limit lies, on [0, 1]."""

    def rounds(self, n: int, level: Level) -> list[Int[np.ndarray, " _"]]:
        doubling = [ceil_div(n, 2**halvings) for halvings in reversed(range(_SEGMENTS))]
        return [np.array([0, *doubling])]

    def interval(self, history: History, goal: Goal) -> Interval:
        segments = history.segments
        mean = history.whole.mean
        negated = segments._replace(mean=-segments.mean, least=-segments.most, most=-segments.least)
        negated_goal = goal._replace(low=-goal.high, high=-goal.low, racing=-goal.racing)
        # In a race, one of the limits is of no use.
        lower = np.full(mean.shape, -np.inf) if goal.racing == -1 else mean - self._reach(segments, mean, goal)
        upper = np.full(mean.shape, np.inf) if goal.racing == 1 else mean + self._reach(negated, -mean, negated_goal)
        return Interval(mean, lower, upper)

    def _reach(self, raw: Summary, mean: Numbers, goal: Goal) -> Numbers:
        """How far below `mean` the lower limit lies."""
        xp = module_of(raw, goal)

        def scaled(x: Numbers) -> Numbers:
            return xp.clip((x - goal.low) / goal.span, 0, 1)

        filled = raw.size > 0
        segments = _Scaled(
            size=xp.asarray(raw.size),
            mean=xp.where(filled, scaled(raw.mean), 0.5),
            squares=xp.square(raw.std / goal.span) * raw.size,
            least=xp.where(filled, scaled(raw.least), 0.5),
        )
        past = segments.past()
        return goal.span * self._scaled_reach(segments, past, _rate(past, goal), scaled(mean), goal)


def _rate(past: _Scaled, goal: Goal, doubt: Numbers | float = 0.25) -> Numbers:
    """The bet that would be best if the past, with one more squared deviation of `doubt`, had told the variance."""
    xp = module_of(past, goal)
    variance = (past.squares + doubt) / (past.size + 1)
    if goal.radius is None:
        return goal.radius_in_stds / xp.sqrt(variance)
    distance = _share_of_span(goal.radius, goal)
    if goal.racing == 1:
        # The limit need only reach `-radius`, which is farther from a mean that is above zero.
        lead = xp.where(past.size > 0, past.mean + goal.low / goal.span, 0)
        distance = xp.maximum(distance + lead, distance / 2)
    return distance / (variance + distance**2)


def _share_of_span(radius: Numbers, goal: Goal) -> Numbers:
    """It is at most 1, because more asks for nothing and could overflow."""
    return module_of(goal).minimum(radius / goal.span, 1)


class EmpiricalBernstein(_AbstractAdaptive):
    """The closed-form, variance-adaptive interval of Waudby-Smith and Ramdas.

    Examples:
        >>> round(pj.bounds.EmpiricalBernstein().radius(n=200, level=4.0, span=1.0, std=0.1), 3)
        0.044
    """

    name: ClassVar[str] = "empirical Bernstein"

    def _scaled_reach(self, segments: _Scaled, past: _Scaled, rate: Numbers, mean: Numbers, goal: Goal) -> Numbers:
        xp = module_of(segments, goal)
        rate = xp.minimum(rate, _BERNSTEIN_STAKE)
        errors = segments.squares + segments.size * (segments.mean - past.mean) ** 2
        weights = segments.size * rate
        cost = goal.level + (errors * _log_gap(-rate) + weights * (mean - segments.mean)).sum(0)
        return xp.maximum(cost / weights.sum(0), 0)

    def radius(self, n: float, level: float, span: float, std: float) -> float:
        return _radius_of_best_bet(n, level, span, std, _BERNSTEIN_STAKE)


class Betting(_AbstractAdaptive):
    """Reject a mean m once the capital `prod(1 + bet * (x - m))` reaches `exp(level)` (Waudby-Smith and Ramdas).

    The samples are not kept. A segment's capital is bounded below by that of the worst sample with the same
    mean, variance and minimum, which has two values. So the bound is exact for rare jackpots.

    The capital is split between a cautious bettor, who suits rare extremes, and a bold one, who suits a range that is
    far wider than the samples.

    Examples:
        >>> round(pj.bounds.Betting().radius(n=200, level=4.0, span=1.0, std=0.1), 3)
        0.035
    """

    name: ClassVar[str] = "betting"

    def _scaled_reach(self, segments: _Scaled, past: _Scaled, rate: Numbers, mean: Numbers, goal: Goal) -> Numbers:
        cautious = _Bettor(_adjusted_for_skew(rate, past, goal), _STAKE)
        bold = _bold_bettor(cautious, past, goal)
        xp = module_of(segments, goal)
        bettors = jax.tree.map(lambda *each: xp.stack([xp.broadcast_to(x, rate.shape) for x in each]), cautious, bold)
        game = _Game(bettors, segments.size, segments.mean - mean, _two_points(segments), mean)
        if xp is not np or segments.size.size <= _AT_ONCE:
            return game.reach(goal.level)

        flat = jax.tree.map(lambda x: x.reshape(*x.shape[: x.ndim - mean.ndim], -1), game)
        blocks = np.array_split(np.arange(mean.size), ceil_div(segments.size.size, _AT_ONCE))
        parts = [jax.tree.map(lambda x, block=block: x.take(block, -1), flat).reach(goal.level) for block in blocks]
        return np.concatenate(parts).reshape(mean.shape)

    def radius(self, n: float, level: float, span: float, std: float) -> float:
        return _radius_of_best_bet(n, level, span, std, _STAKE)


class _Bettor(NamedTuple):
    """For each segment, the bet that is wanted, and the largest share of the capital that one sample may cost."""

    rate: Numbers
    stake: Numbers | float


def _bold_bettor(cautious: _Bettor, past: _Scaled, goal: Goal) -> _Bettor:
    """Only low samples cost a bettor anything, so this one ignores how high the range goes."""
    xp = module_of(past, goal)
    doubt = _BOLD_DOUBT * past.mean**2
    # With no samples yet, or none above the low end, the past has no scale of its own.
    has_scale = (past.size > 0) & (doubt > _LEAST_DOUBT)
    rate = _adjusted_for_skew(_rate(past, goal, xp.maximum(doubt, _LEAST_DOUBT)), past, goal)
    return _Bettor(xp.where(has_scale, rate, cautious.rate), xp.where(has_scale, _BOLD_STAKE, cautious.stake))


def _adjusted_for_skew(rate: Numbers, past: _Scaled, goal: Goal) -> Numbers:
    """Rare gains allow a larger bet than the variance suggests, and rare losses ask for a smaller one."""
    xp = module_of(past, goal)
    law = _two_points(past)
    skew = rate * xp.where(past.size > 0, law.up - law.down, 0)
    if goal.radius is None:
        skew = skew * 2 / 3
    return xp.where(skew > 0, rate * (1 + xp.minimum(skew, 1)), rate / (1 - xp.minimum(skew, 0)))


class _TwoPoints(NamedTuple):
    """A law on `mean - down` and `mean + up`."""

    down: Numbers
    up: Numbers
    share_below: Numbers


def _two_points(sample: _Scaled) -> _TwoPoints:
    """The two-valued law with the sample's mean, variance and minimum."""
    xp = module_of(sample)
    variance = sample.squares / xp.maximum(sample.size, 1)
    # On [0, 1], only rounding can make the distance to the minimum less than the variance.
    down = xp.maximum(sample.mean - sample.least, xp.maximum(variance, 1e-12))
    return _TwoPoints(down=down, up=variance / down, share_below=variance / (variance + down**2))


class _Game(NamedTuple):
    """The cautious bettor and the bold one, and the worst samples that they can have met."""

    bettors: _Bettor
    """With an axis for the two, before that of the segments."""
    size: Float[Numbers, "segments ..."]
    lead: Float[Numbers, "segments ..."]
    """Each segment's mean less that of the whole."""
    worst: _TwoPoints
    mean: Float[Numbers, "..."]

    def reach(self, level: Level) -> Numbers:
        """How far below `mean` their capital together reaches `exp(level)`."""
        xp = module_of(self)

        def rejected(distance: Numbers) -> Numbers:
            cautious, bold = self._log_capital(distance)
            return xp.logaddexp(math.log(1 - _BOLD_SHARE) + cautious, math.log(_BOLD_SHARE) + bold) >= level

        return least_distance(rejected, self.mean)

    def _log_capital(self, distance: Numbers) -> Numbers:
        """Each bettor has at least this, for m = mean - distance."""
        xp = module_of(distance)
        rate, stake = self.bettors
        bet = xp.minimum(rate, stake / xp.maximum(self.mean - distance, 1e-30))
        gain = self.lead + distance
        gap_below = _log_gap(xp.maximum(bet * (gain - self.worst.down), -stake))
        gap_above = _log_gap(bet * (gain + self.worst.up))
        growth = bet * gain - self.worst.share_below * gap_below - (1 - self.worst.share_below) * gap_above
        return xp.where(self.size > 0, self.size * growth, 0).sum(1)


def _log_gap(x: Numbers) -> Numbers:
    """`x - log(1 + x)`, without cancellation."""
    xp = module_of(x)
    if x.dtype == np.float64 and xp is np:  # It has digits to spare.
        return x - np.log1p(x)
    series = x**2 * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5)))
    return xp.where(xp.abs(x) < 0.03, series, x - xp.log1p(x))


def _radius_of_best_bet(n: float, level: float, span: float, std: float, stake: float) -> float:
    """The half-width from one bet that knows the variance, with losses as large as the range allows."""
    if span == 0:
        return 0.0
    variance = max(std / span, 1e-15) ** 2
    rates = min(math.sqrt(2 * level / (n * variance)), stake) * np.linspace(0.4, 1, 25)
    gaps = np.where(rates < 1e-4, rates**2 / 2, -np.log1p(-rates) - rates)
    return span * float(((level / n + variance * gaps) / rates).min())
