"""Intervals for a mean and for a ratio of means, by any bound."""

import itertools
import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from pacjax._base.checks import Numbers, is_traced, namespace, real_dtype
from pacjax._guarantees import intervals
from pacjax._guarantees.measured.rule import AbstractRule, Plan
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.sampler import extended
from pacjax._measures.columns import column, columns
from pacjax._measures.means import Mean, Ratio
from pacjax._objectives.totals import Totals
from pacjax._stats.confidence import AbstractBound, History, Interval, Level
from pacjax._stats.summary import of_segment

_BLOCK = 256
"""On the host, means are bounded this many at a time, so that a compiled bound needs one program for any number."""
_FOR_DENOMINATOR = 0.1
"""Its share of the probability of failure. Its error only scales the interval, so it matters little."""


class _MeanOfRows(eqx.Module):
    """A bound, applied to samples that are all at hand."""

    bound: AbstractBound
    level: Float[Numbers, ""]
    size: Float[Numbers, ""]
    rounds: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    def __init__(self, bound: AbstractBound, n: int, level: Level) -> None:
        self.bound = bound
        self.level = namespace(level).asarray(level, real_dtype())
        self.size = np.asarray(n, real_dtype())
        self.rounds = tuple(tuple(edges.tolist()) for edges in intervals.checked_rounds(bound, n, level))

    def interval(self, samples: Float[Numbers, "*rows n"], known: Premises) -> Interval:
        """The premises' arrays broadcast to the rows."""
        xp = namespace(self, samples, known)
        *shape, n = samples.shape
        known = jax.tree.map(lambda x: xp.broadcast_to(xp.asarray(x, real_dtype()), shape).ravel(), known)
        samples = samples.reshape(-1, n)
        if xp is jnp:
            return jax.tree.map(lambda x: x.reshape(shape), self._of_block(samples, known, len(samples)))

        def of_block(first: int) -> Interval:
            rows, of_rows = jax.tree.map(lambda x: x[first : first + _BLOCK], (samples, known))
            return self._of_block(rows, of_rows, len(rows) if self.bound.takes_numpy else _BLOCK)

        blocks = map(of_block, range(0, len(samples), _BLOCK))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(samples)].reshape(shape), *blocks)

    def _of_block(self, samples: Float[Numbers, "rows n"], known: Premises, width: int) -> Interval:
        """The rows are repeated to fill the `width`."""
        xp = namespace(self, samples, known)
        rows = len(samples)
        fill = np.arange(width) % rows if width > rows else slice(None)
        known = jax.tree.map(lambda x: x[fill], known)
        goal = intervals.goal_of(known, self.level)._replace(n=self.size)
        history = None
        for edges in self.rounds:
            tilt = intervals.next_tilt(self.bound, history, goal)
            tilt = jax.tree.map(lambda x: xp.broadcast_to(xp.asarray(x), (width,))[:rows], tilt)
            parts = [of_segment(samples[:, start:stop], tilt) for start, stop in itertools.pairwise(edges)]
            segments = jax.tree.map(lambda *each: xp.stack(each), *parts)
            tilts = jax.tree.map(lambda *each: xp.stack(each), *[tilt] * len(parts))
            history = extended(history, jax.tree.map(lambda x: x[:, fill], History(segments, tilts)))
        return intervals.interval_of(self.bound, history, goal, known)


class MeanRule(AbstractRule):
    name: ClassVar[None] = None
    of_means: ClassVar[bool] = True
    measure: Mean
    known: Premises
    mean: _MeanOfRows

    def __init__(self, measure: Mean, plan: Plan) -> None:
        self.measure = measure
        (self.known,) = plan.known
        self.mean = _MeanOfRows(plan.bound, plan.n, plan.level)

    def interval(self, totals: Totals) -> Interval:
        return self.mean.interval(column(totals, self.measure.metric), self.known)


class RatioRule(AbstractRule):
    """For any c, `E[A] / E[B] = c + E[A - c B] / E[B]`. A pilot picks c near the ratio, and the rest bound both means.

    With such a c, whatever A and B have in common cancels, and the error in `E[B]` is of the second order.
    """

    name: ClassVar[None] = None
    article: ClassVar[str] = "the ratio"
    of_means: ClassVar[bool] = True
    measure: Ratio
    known: tuple[Premises, ...]
    of_residual: _MeanOfRows
    of_denominator: _MeanOfRows
    pilot: int = eqx.field(static=True)

    def __init__(self, measure: Ratio, plan: Plan) -> None:
        self.measure = measure
        self.known = plan.known
        self.pilot = min(plan.n // 4, 2 * math.isqrt(plan.n))
        rest = plan.n - self.pilot
        # Either limit of the ratio uses one limit of the residual, and either of the denominator.
        self.of_residual = _MeanOfRows(plan.bound, rest, plan.level - math.log(1 - _FOR_DENOMINATOR))
        self.of_denominator = _MeanOfRows(plan.bound, rest, plan.level - math.log(_FOR_DENOMINATOR / 2))

    @np.errstate(all="ignore")
    def interval(self, totals: Totals) -> Interval:
        xp = namespace(self, totals)
        numerator, denominator = columns(totals, self.measure.reads)
        of_numerator, of_denominator = self.known
        guess = numerator[..., : self.pilot].sum(-1) / denominator[..., : self.pilot].sum(-1)
        guess = xp.where(xp.isfinite(guess), guess, 0)
        if is_traced(guess):
            guess = jax.lax.stop_gradient(guess)

        later = denominator[..., self.pilot :]
        residuals = numerator[..., self.pilot :] - guess[..., None] * later
        residual = self.of_residual.interval(residuals, combined(of_numerator, -guess, of_denominator))
        divisor = self.of_denominator.interval(later, of_denominator)
        lower = guess + xp.minimum(residual.lower / divisor.lower, residual.lower / divisor.upper)
        upper = guess + xp.maximum(residual.upper / divisor.lower, residual.upper / divisor.upper)

        value = self.measure.estimate(totals)
        is_positive = divisor.lower > 0
        # The estimate has seen the pilot too, so it may lie outside the limits.
        lower = xp.where(is_positive, xp.fmin(lower, value), -np.inf)
        upper = xp.where(is_positive, xp.fmax(upper, value), np.inf)
        return Interval(value, lower, upper)


def combined(first: Premises, factor: Float[Numbers, "..."], second: Premises) -> Premises:
    """What is known of one total plus `factor` times another. Its arrays have the shape that all these broadcast to."""
    xp = namespace(first, factor, second)
    shape = np.broadcast_shapes(first.low.shape, factor.shape, second.low.shape)

    def of_sum(ends: tuple[Numbers, Numbers], others: tuple[Numbers, Numbers]) -> tuple[Numbers, Numbers]:
        low, high = (xp.broadcast_to(xp.asarray(end), shape) for end in ends)
        one, two = (factor * xp.broadcast_to(xp.asarray(end), shape) for end in others)
        return xp.asarray(low + xp.minimum(one, two), real_dtype()), xp.asarray(
            high + xp.maximum(one, two), real_dtype()
        )

    low, high = of_sum((first.low, first.high), (second.low, second.high))
    below, above = of_sum((first.below, first.above), (second.below, second.above))
    return Premises(
        low=low,
        high=high,
        std=(high - low) / 2,
        below=below,
        above=above,
        sensitivity=xp.full(shape, np.inf, real_dtype()),
        bounded=True,
        assumptions=tuple(dict.fromkeys(first.assumptions + second.assumptions)),
    )
