"""Approximate intervals for any measure. To first order a measure is a mean, and the bound is applied to that."""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int, Integer

from pacjax._base.checks import Numbers, find, namespace, raise_faults, real_dtype
from pacjax._base.functions import replaced
from pacjax._base.report import in_steps
from pacjax._guarantees import claims, intervals, keys, means
from pacjax._guarantees.copies import with_copies_exact
from pacjax._guarantees.draws import LONGEST_ROW, Draws, Stretches
from pacjax._guarantees.intervals import Outlook, Sampled
from pacjax._guarantees.measured.tails import ranks_around
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.problem import Problem
from pacjax._guarantees.request import Answer, Request
from pacjax._guarantees.undeclared import sees_all, undeclared
from pacjax._measures.aim import metrics_read
from pacjax._measures.columns import column
from pacjax._measures.interface import AbstractMeasure
from pacjax._measures.tails import Quantile
from pacjax._models.metrics import Paying
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.totals import Totals
from pacjax._simulate.rows import Reduce
from pacjax._stats import normal
from pacjax._stats.confidence import AbstractBound, Doubt, History, Interval, Level
from pacjax._stats.correlation import GROUPS
from pacjax._stats.moments import Moments
from pacjax._stats.order import order_statistics, rank_of
from pacjax._stats.summary import Summary, of_samples

_SMOOTH_TAIL = 50
"""With fewer totals than this beyond a quantile, its slope is too rough to use."""
_SPACINGS = 4
"""A quantile's slope comes from as many totals as this many standard errors of its rank hold."""


def answer(request: Request, measure: AbstractMeasure, method: AbstractBound) -> Answer:
    """Intervals for a measure, or for its differences from the baseline's."""
    model = request.model
    policies = request.batches[0]
    problem = Problem.of(model, request.batches, method)
    horizon = request.scenarios.horizon or means.default_horizon(problem, request)
    key = keys.key_for(keys.Purpose.CERTIFICATE, request.scenarios.key, model, request.batches)
    scenarios = request.scenarios.like(key=key, horizon=horizon)
    bound = method.fitted(model, policies, horizon)

    # A declared range is that of one total, and not of the measure. A metric has no axis of players.
    paying = model if None in measure.reads else Paying(model, {measure.reads[0]: 1.0})
    known = problem.allowing(undeclared(paying, policies).known, horizon)
    known = replaced(known, assumptions=(bound.assumption, *known.assumptions))
    if len(request.batches) > 1:
        known = with_copies_exact(known, *request.batches)

    draws = [
        Draws(Stretches(model, batch, scenarios, metrics_read([measure])), is_baseline=number > 0)
        for number, batch in enumerate(request.batches)
    ]
    judge = _Judge(measure, bound, known, request.delta, draws)
    if request.epsilon is None:
        sampled = judge.at(scenarios.n, lambda each, reduce: each.fixed(reduce, scenarios.n, request.progress))
    else:
        sampled = _until(judge, request.epsilon, min(scenarios.n, LONGEST_ROW), request.progress)
    subject = f"the true {measure.describe(problem.objective.quantity)}{_steps(problem.objective, horizon)}"
    return Answer(sampled, known, scenarios, bound.name, subject, bound.scope, of_means=False)


def _steps(objective: AbstractObjective, horizon: int) -> str:
    if objective.needs_horizon or horizon >= (objective.time_limit or math.inf):
        return f", in episodes of {in_steps(min(horizon, objective.time_limit or horizon))}"
    if sees_all(objective, horizon) and float(objective.discount) < 1:
        return ", over all steps"
    return claims.only_first(horizon)


class _Ordered(NamedTuple):
    """Limits for a quantile that do not lean on its slope."""

    lower: Float[Numbers, "*policies"]
    upper: Float[Numbers, "*policies"]
    is_smooth: Bool[Numbers, "*policies"]
    """Whether the slope can be trusted: it cannot at an atom, nor far out in a tail."""


class _Found(NamedTuple):
    """What is kept of each policy's row."""

    value: Float[Numbers, "*policies"]
    sample: Summary
    """Of the linearised values, less the baseline's."""
    groups: Float[Numbers, "*policies groups"] | None
    divisor: Summary | None
    ordered: _Ordered | None
    has_nan: Bool[Numbers, "*policies"]
    row: Float[Numbers, "*policies n"] | None


class _Linearising(eqx.Module):
    """Reduces rows of totals to `_Found`."""

    measure: AbstractMeasure
    reference: Float[Numbers, "*players n"] | None
    """The baseline's linearised values."""
    ranks: Int[Numbers, " 3"] | None
    """For a quantile, the places of its limits among independent totals."""
    replicates: int | None = eqx.field(static=True)
    keeps_row: bool = eqx.field(static=True)

    def __call__(self, totals: Totals) -> _Found:
        xp = namespace(self, totals)
        with np.errstate(all="ignore"):
            anchor = self.measure.anchor(totals)
            value = self.measure.estimate(totals, anchor)
            row = self.measure.linearised(totals, anchor)
            samples = row if self.reference is None else row - self.reference[None]
            divisor = self.measure.divisor(totals)
            has_nan = xp.zeros(value.shape, bool)
            for name in self.measure.reads:
                has_nan = has_nan | _per_policy(xp.isnan(column(totals, name)).any(-1), value)
            return _Found(
                value=value,
                sample=self._summary(samples, row, value, is_ratio=divisor is not None),
                groups=_group_means(samples, self.replicates or GROUPS),
                divisor=None if divisor is None else of_samples(xp.broadcast_to(divisor, row.shape)),
                ordered=self._ordered(totals, value),
                has_nan=has_nan,
                row=row if self.keeps_row else None,
            )

    def _summary(self, samples: Numbers, row: Numbers, value: Numbers, *, is_ratio: bool) -> Summary:
        """With a `floor` and a `ceiling`, if something tells how far an unseen sample could lie."""
        xp = namespace(samples)
        sample = of_samples(samples)
        if is_ratio:
            # A scenario can lose all of its numerator, so a fill rate of 1 has a scale. One near 0 has none.
            size = abs(value)
            scale = xp.where(size >= sample.most - sample.least, size, 0)
            return sample._replace(floor=xp.zeros_like(scale), ceiling=scale)
        if self.reference is None:
            return sample
        return sample._replace(floor=row.min(-1), ceiling=row.max(-1))

    def _ordered(self, totals: Totals, value: Numbers) -> _Ordered | None:
        if self.ranks is None or not isinstance(self.measure, Quantile):
            return None
        xp = namespace(self, totals)
        values = column(totals, self.measure.metric)
        n = values.shape[-1]
        share = self.measure.level
        in_tail = n * xp.minimum(share, 1 - share)
        if self.replicates is None:
            lower, upper = order_statistics(values, xp.clip(self.ranks[::2], 0, n - 1))
            has_lower = self.ranks[0] >= 0
            has_upper = self.ranks[2] < n
        else:
            # Each replicate's own quantile lies to either side about as often, so all of them rarely lie to one.
            each = _by_group(values, self.replicates).swapaxes(-1, -2)
            (own,) = order_statistics(each, rank_of(share, each.shape[-1])[None])
            lower = xp.minimum(own.min(-1), value)
            upper = xp.maximum(own.max(-1), value)
            has_lower = has_upper = in_tail >= 2 * self.replicates
        near = (values >= lower[..., None]) & (values <= upper[..., None])
        ties = [(values == end[..., None]).sum(-1) for end in (lower, value, upper)]
        # Floats that merely round to the same number are few beside the totals between the limits.
        has_atom = xp.stack(ties).max(0) > 1 + near.sum(-1) // 16
        return _Ordered(
            lower=xp.where(has_lower, lower, -np.inf),
            upper=xp.where(has_upper, upper, np.inf),
            is_smooth=~has_atom & (in_tail >= _SMOOTH_TAIL) & xp.isfinite(upper - lower),
        )


def _per_policy(flags: Bool[Numbers, "..."], like: Numbers) -> Bool[Numbers, "..."]:
    """A metric's flags, with an axis for the players if the measure has one."""
    return flags.reshape(flags.shape + (1,) * (like.ndim - flags.ndim))


def _by_group(values: Float[Numbers, "*rows n"], groups: int) -> Float[Numbers, "*rows members groups"]:
    """Scenario i is in group `i % groups`. The last few are left out, or in a tiny sample there are fewer groups."""
    n = values.shape[-1]
    groups = min(groups, n)
    return values[..., : n - n % groups].reshape(*values.shape[:-1], -1, groups)


def _group_means(samples: Float[Numbers, "*rows n"], groups: int) -> Float[Numbers, "*rows groups"] | None:
    if samples.shape[-1] < groups:
        return None
    precise = samples.astype(float) if namespace(samples) is np else samples
    return _by_group(precise, groups).mean(-2)


class _Judge:
    """Turns the first `n` scenarios into intervals."""

    def __init__(
        self, measure: AbstractMeasure, bound: AbstractBound, known: Premises, delta: Numbers, draws: list[Draws]
    ) -> None:
        self.measure = measure
        self.bound = bound
        self.known = known
        self.delta = delta
        self.draws = draws[0]
        self.baseline = draws[1] if len(draws) > 1 else None
        self.replicates = self.draws.stretches.scenarios.replicates
        self.level = bound.level(delta, self.draws.stretches.policies.size * known.low.size)

    def at(self, n: int, run: Callable[[Draws, Reduce], _Found]) -> Sampled:
        ranks = None
        if isinstance(self.measure, Quantile):
            ranks = ranks_around(self.measure.level, n, self.level)

        def found_in(draws: Draws, reference: Numbers | None, *, keeps_row: bool) -> _Found:
            found = run(draws, _Linearising(self.measure, reference, ranks, self.replicates, keeps_row))
            message = f"{draws.owner} had a return or a metric that is not a number, so no interval would hold."
            return raise_faults(found, [find(found.has_nan, message)])

        baseline = None if self.baseline is None else found_in(self.baseline, None, keeps_row=True)
        found = found_in(self.draws, None if baseline is None else baseline.row, keeps_row=False)
        history = self._history(found, n)
        goal = intervals.goal_of(self.known, self.level, n=n, delta=self.delta)
        interval, doubts = intervals.judged(self.bound, history, goal, self.known)
        if doubts is None:
            doubts = np.zeros(found.value.shape, np.int32)
        with np.errstate(all="ignore"):
            interval, doubts = self._corrected(interval, doubts, found, baseline, n)
        xp = namespace(interval)
        return Sampled(Interval(*(xp.asarray(x, real_dtype()) for x in interval)), history, n, doubts)

    def _history(self, found: _Found, n: int) -> History:
        xp = namespace(found)
        segments = jax.tree.map(lambda x: xp.asarray(x)[None], found.sample)
        if found.groups is None:
            return History(segments)
        group_means = xp.moveaxis(xp.asarray(found.groups), -1, 0)
        count = xp.full(group_means.shape, n // len(group_means), group_means.dtype)
        groups = Moments(count, group_means, xp.zeros_like(group_means))
        return History(segments, groups=groups) if self.replicates is None else History(segments, replicates=groups)

    def _corrected(
        self, interval: Interval, doubts: Numbers, found: _Found, baseline: _Found | None, n: int
    ) -> tuple[Interval, Integer[Numbers, "..."]]:
        """Allow for what linearising left out: the error in a ratio's denominator, or in a quantile's slope."""
        xp = namespace(interval, found, baseline)
        found, baseline = jax.tree.map(xp.asarray, (found, None if baseline is None else baseline._replace(row=None)))
        if baseline is not None:
            baseline = jax.tree.map(lambda x: xp.broadcast_to(x, found.value.shape), baseline._replace(groups=None))
        both = [found] if baseline is None else [found, baseline]
        value = found.value if baseline is None else found.value - baseline.value

        factor = 1.0
        if found.divisor is not None:
            factor = xp.stack([_for_divisor(each.divisor, self.level) for each in both if each.divisor]).max(0)
            doubts = xp.where(xp.isfinite(factor), doubts, np.int32(Doubt.UNDEFINED))
        if isinstance(self.measure, Quantile):
            factor = _for_slope(self.measure.level, n, self.level)
        is_undefined = doubts == Doubt.UNDEFINED
        lower = xp.where(is_undefined, -np.inf, value - factor * (interval.value - interval.lower))
        upper = xp.where(is_undefined, np.inf, value + factor * (interval.upper - interval.value))

        if found.ordered is not None:
            ordered = found.ordered if baseline is None else _less(found.ordered, baseline.ordered)
            is_linear = ordered.is_smooth & xp.isfinite(upper - lower)
            margin = self.bound.least_radius(xp.asarray(xp.nan_to_num(abs(found.value), posinf=0)))
            lower = xp.where(is_linear, lower, ordered.lower - margin)
            upper = xp.where(is_linear, upper, ordered.upper + margin)
            unbounded = xp.where(xp.isfinite(upper - lower), np.int32(Doubt.NONE), np.int32(Doubt.FEW))
            doubts = xp.where(is_linear, doubts, unbounded)
        return Interval(*map(xp.asarray, (value, lower, upper))), doubts


def _for_divisor(divisor: Summary, level: Level) -> Float[Numbers, "..."]:
    """The most by which the estimate of a denominator may overstate its size; infinite if it could be zero."""
    xp = namespace(divisor, level)
    doubtful_share = normal.bernstein_radius(divisor, level, 0.0) / abs(divisor.mean)
    return xp.where(doubtful_share < 1, 1 / (1 - doubtful_share), np.inf)


def _for_slope(share: Numbers, n: int, level: Level) -> ArrayLike:
    """A slope from m spacings is as rough as a standard deviation with m / 2 degrees of freedom."""
    xp = namespace(share, level)
    spacings = _SPACINGS * xp.sqrt(n * share * (1 - share))
    z = normal.normal_quantile(level)
    return normal.student_quantile(z, xp.maximum(spacings / 2, 1)) / z


def _less(one: _Ordered, other: _Ordered | None) -> _Ordered:
    assert other is not None
    return _Ordered(one.lower - other.upper, one.upper - other.lower, one.is_smooth & other.is_smooth)


def _until(judge: _Judge, epsilon: float, most: int, progress: bool) -> Sampled:
    """Grow the sample until every limit is within `epsilon` of its estimate."""

    def at(n: int) -> Sampled:
        return judge.at(n, lambda draws, reduce: draws.grown(reduce, n))

    def outlook(sampled: Sampled) -> Outlook | None:
        n = sampled.n
        reach = float(intervals.reach_of(sampled, judge.bound, epsilon).max())
        if reach <= epsilon:
            return None
        if n == most:
            raise intervals.too_many(math.inf, most, reach)
        needed = n * min(reach / epsilon, 1e9) ** 2
        # A large table is drawn anew, so the steps are long.
        doubles = judge.replicates is not None or needed > 1.5 * n
        return Outlook(needed, min(2 * n if doubles else 3 * n // 2, most))

    return intervals.grown(at, outlook, min(intervals.FIRST_APPROXIMATE_ROUND, most), progress)
