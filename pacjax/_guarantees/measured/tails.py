"""Intervals for a quantile, from order statistics, and for the mean beyond one, from bets on the excess over it."""

import math
from typing import ClassVar

import numpy as np
from jaxtyping import Float, Int

from pacjax._base.checks import Numbers, namespace
from pacjax._guarantees.measured.rule import AbstractRule, Plan
from pacjax._guarantees.premises import Premises
from pacjax._measures.columns import column
from pacjax._measures.tails import CVaR, Quantile
from pacjax._objectives.totals import Totals
from pacjax._stats.confidence import STRETCH, Interval, Level
from pacjax._stats.order import order_statistics, rank_of

_FOR_ROUNDING = 0.01
"""Of a binomial tail. It is far more than float32 can lose in one."""
_FOR_QUANTILE = 0.05
"""In CVaR, the share of the probability of failure that each limit of the quantile gets."""
_LARGEST_STAKE = 0.9
_LOWER_BETS = 12


@np.errstate(divide="ignore", over="ignore")
def ranks_around(share: Float[Numbers, ""], n: int, level: Level) -> Int[Numbers, " 3"]:
    """The places in a sorted sample of a quantile's lower limit, estimate and upper limit. -1 and n stand for none.

    The number of samples at or below the quantile is at least a binomial count with chance `share`, and the number
    strictly below it is at most one. So ties only make the limits safer.
    """
    xp = namespace(share, level)
    mode = xp.minimum(xp.floor((n + 1) * share).astype(np.int32), n)
    # By Hoeffding's inequality, less than exp(-120) lies farther from the mode than this.
    steps = np.arange(8 * math.isqrt(n) + 16, dtype=np.int32)
    odds = share / (1 - share)

    def log_chances(room: Numbers, behind: Numbers, odds: Numbers) -> Numbers:
        """Of the counts to one side of the mode, as shares of its own. Each is a simple multiple of the last."""
        return xp.cumsum(xp.log(xp.maximum(room - steps, 0) * odds / (behind + steps + 1)))

    down = log_chances(mode, n - mode, 1 / odds)
    up = log_chances(n - mode, mode, odds)
    allowed = (1 + xp.exp(down).sum() + xp.exp(up).sum()) * (1 - _FOR_ROUNDING)

    def kept(logs: Numbers) -> Numbers:
        """How many of these counts remain once a tail of `exp(-level)` is cut off."""
        return (xp.cumsum(xp.exp(logs[::-1] + level)) > allowed).sum(dtype=np.int32)

    return xp.stack([mode - kept(down) - 1, rank_of(share, n), mode + kept(up)])


def _quantile_between(values: Float[Numbers, "*rows n"], ranks: Int[Numbers, " 3"], known: Premises) -> Interval:
    """For the quantile of the simulated totals. Where the sample is too small for a limit, the range gives it."""
    xp = namespace(values, ranks, known)
    n = values.shape[-1]
    lower, value, upper = order_statistics(values, xp.clip(ranks, 0, n - 1))
    lower = xp.where(ranks[0] >= 0, lower, _per_row(known.low, value))
    upper = xp.where(ranks[2] < n, upper, _per_row(known.high, value))
    return Interval(value, xp.minimum(lower, value), xp.maximum(upper, value))


def _with_later_steps(interval: Interval, known: Premises) -> Interval:
    """If no total can move by more than some amount, neither can a quantile, or a mean of quantiles."""
    value, lower, upper = interval
    return Interval(
        value + _per_row(known.shift, value), lower + _per_row(known.below, value), upper + _per_row(known.above, value)
    )


def _per_row(number: Float[Numbers, "..."], like: Float[Numbers, "*rows"]) -> Float[Numbers, "*rows"]:
    xp = namespace(number, like)
    return xp.broadcast_to(xp.asarray(number, like.dtype), like.shape)


class QuantileRule(AbstractRule):
    name: ClassVar[str] = "order statistics"
    needs_range: ClassVar[bool] = False
    of_means: ClassVar[bool] = False
    measure: Quantile
    known: Premises
    ranks: Int[Numbers, " 3"]

    def __init__(self, measure: Quantile, plan: Plan) -> None:
        self.measure = measure
        (self.known,) = plan.known
        self.ranks = ranks_around(_precise(measure.level), plan.n, plan.level)

    def interval(self, totals: Totals) -> Interval:
        simulated = _quantile_between(column(totals, self.measure.metric), self.ranks, self.known)
        return _with_later_steps(simulated, self.known)


def _precise(number: Float[Numbers, ""]) -> Float[Numbers, ""]:
    return np.asarray(number, float) if namespace(number) is np else number


class CVaRRule(AbstractRule):
    """For the upper tail, `CVaR = q + E[Y] / share`, with q the true quantile and Y the excess of a total over it.

    Let y be Y over its range, `high - q`. For a stake s, both `(1 - s y) exp(s E[y])` and `(1 + s y) exp(-s E[y])`
    have a mean of at most 1, so Markov's inequality for their products bounds `E[y]` from either side. The bets are
    on the true q alone. Their margins only grow as q falls, so those at its lower limit are safe.
    """

    name: ClassVar[str] = "order statistics and betting"
    of_means: ClassVar[bool] = False
    measure: CVaR
    known: Premises
    ranks: Int[Numbers, " 3"]
    share: Float[Numbers, ""]
    level: Float[Numbers, ""]
    """For the bets on each limit."""

    def __init__(self, measure: CVaR, plan: Plan) -> None:
        self.measure = measure
        (self.known,) = plan.known
        self.ranks = ranks_around(_precise(measure.level), plan.n, plan.level - math.log(_FOR_QUANTILE))
        self.share = namespace(measure).asarray(measure.share)
        self.level = namespace(plan.level).asarray(plan.level - math.log(1 - 2 * _FOR_QUANTILE))

    @np.errstate(invalid="ignore")
    def interval(self, totals: Totals) -> Interval:
        values = column(totals, self.measure.metric)
        quantile = _quantile_between(values, self.ranks, self.known)
        if self.measure.side > 0:
            simulated = self._of_upper_tail(values, quantile, self.known.high)
        else:
            simulated = _negated(self._of_upper_tail(-values, _negated(quantile), -self.known.low))
        return _with_later_steps(simulated, self.known)

    def _of_upper_tail(self, values: Float[Numbers, "*rows n"], quantile: Interval, high: Numbers) -> Interval:
        xp = namespace(self, values)
        n = values.shape[-1]
        high = _per_row(high, quantile.value)
        share = self.share.astype(values.dtype)

        def excess(threshold: Numbers) -> Numbers:
            return xp.maximum(values - threshold[..., None], 0)

        # This is convex in the threshold, and least at the sample's own quantile.
        at_value, at_lower, at_upper = (threshold + excess(threshold).mean(-1) / share for threshold in quantile)

        room = xp.maximum(high - quantile.lower, np.finfo(values.dtype).tiny)
        scaled = excess(quantile.lower) / room[..., None]
        square = (scaled * scaled).mean(-1)
        scale = STRETCH * room / share
        lower = at_value - scale * self._margin_below(square, n)
        upper = xp.maximum(at_lower, at_upper) + scale * self._margin_above(square, scaled.max(-1), n)
        lower = xp.minimum(xp.maximum(lower, quantile.lower), at_value)
        upper = xp.maximum(xp.minimum(upper, high), at_value)
        return Interval(at_value, lower.astype(values.dtype), upper.astype(values.dtype))

    def _margin_below(self, square: Float[Numbers, "*rows"], n: int) -> Float[Numbers, "*rows"]:
        """How far `E[y]` can be below the mean of y, given the mean of its square: `log(1 + z) >= z - z^2 / 2`."""
        xp = namespace(self, square)
        level = self.level + math.log(_LOWER_BETS)
        # The least stake is the best for an excess that always fills its range.
        stakes = xp.sqrt(2 * level / (n * self.share)) * 2.5 ** np.arange(_LOWER_BETS)
        stakes = stakes.reshape(-1, *(1,) * square.ndim)
        return (level / (n * stakes) + stakes * square[None] / 2).min(0)

    def _margin_above(self, square: Float[Numbers, "*rows"], most: Numbers, n: int) -> Float[Numbers, "*rows"]:
        """How far above: `-log(1 - z) - z` is `z^2` times a factor that rises with z, so the largest y bounds that."""
        xp = namespace(self, square)
        halvings = max(1, round(math.log2(n / 16) / 2))
        stakes = _LARGEST_STAKE * 0.5 ** np.arange(halvings + 1).reshape(-1, *(1,) * square.ndim)
        # A declared range is usually far wider than the totals, and the largest stake is then the best.
        levels = self.level + np.log(np.where(stakes == _LARGEST_STAKE, 2, 2 * halvings))
        z = stakes * most[None]
        z = xp.clip(z, 0.02, _LARGEST_STAKE)  # Nearer to 0, the factor would be lost to rounding.
        factor = (-xp.log1p(-z) - z) / z**2
        return (levels / (n * stakes) + stakes * square[None] * factor).min(0)


def _negated(interval: Interval) -> Interval:
    return Interval(-interval.value, -interval.upper, -interval.lower)
