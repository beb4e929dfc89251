"""What is known of a measure before sampling, and the rule that will bound it."""

import dataclasses
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Integer

from pacjax._base.backend import scattered
from pacjax._base.checks import Fault, Numbers, find, is_traced, namespace, raise_faults, real_dtype
from pacjax._guarantees import claims, mixing_check
from pacjax._guarantees.measured.means import MeanRule, RatioRule, combined
from pacjax._guarantees.measured.rule import AbstractRule, Plan
from pacjax._guarantees.measured.tails import CVaRRule, QuantileRule
from pacjax._guarantees.premises import Premises, derive
from pacjax._guarantees.problem import Problem
from pacjax._guarantees.rewards import OFFER_OF_NORMAL, Uncertifiable
from pacjax._guarantees.undeclared import undeclared
from pacjax._guarantees.watched import watched
from pacjax._measures.aim import is_plain_mean, metrics_read
from pacjax._measures.columns import column
from pacjax._measures.interface import AbstractMeasure
from pacjax._measures.means import Mean, Ratio
from pacjax._measures.tails import CVaR, Quantile
from pacjax._models.interface import AbstractModel
from pacjax._models.metrics import Paying
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.mean import AbstractMean
from pacjax._objectives.totals import Totals
from pacjax._simulate.rows import reduced
from pacjax._stats.bounded import Betting
from pacjax._stats.confidence import AbstractBound, Interval, Level
from pacjax.policies._interface import AbstractPolicy

_RULES = {Mean: MeanRule, Ratio: RatioRule, Quantile: QuantileRule, CVaR: CVaRRule}
_AS_DRAWN = "the law of the totals is that of the simulation, whose draws have 32 bits"

Batches = tuple[AbstractPolicy, ...]


class Audited(eqx.Module):
    """Gives a rule's intervals, and for each total that it reads, how far any sample lay outside its range."""

    rule: AbstractRule
    known: tuple[Premises, ...]
    reads: tuple[str | None, ...] = eqx.field(static=True)

    def __call__(self, totals: Totals) -> tuple[Interval, list[Float[Numbers, "..."]]]:
        outside = [_outside(column(totals, name), known) for name, known in zip(self.reads, self.known, strict=True)]
        with np.errstate(invalid="ignore", over="ignore"):
            return self.rule.interval(totals), outside


def _outside(values: Float[Numbers, "*rows n"], known: Premises) -> Float[Numbers, "*rows"]:
    xp = namespace(values, known)
    least = values.min(-1)
    if not known.bounded:
        return xp.where(xp.isnan(least), np.inf, xp.zeros_like(least))
    low, high = (xp.broadcast_to(xp.asarray(end), least.shape) for end in (known.low, known.high))
    return xp.where(xp.isnan(least), np.inf, xp.maximum(xp.maximum(low - least, values.max(-1) - high), 0))


@dataclasses.dataclass(frozen=True)
class Proof:
    """A measure of a model at one horizon, ready to be sampled.

    Attributes:
        model: the one to simulate, which watches the ranges that the proof rests on.
        totals: what is known of each total that the measure reads.
        known: the same for all of them at once, as a result states it.
        name: what results call the method.
        subject: what the intervals are for, in words.
    """

    measure: AbstractMeasure
    model: AbstractModel
    bound: AbstractBound
    totals: tuple[Premises, ...]
    known: Premises
    name: str
    subject: str

    @property
    def metrics(self) -> tuple[str, ...]:
        return metrics_read([self.measure])

    def rule(self, n: int, level: Level) -> Audited:
        """The reduction of rows of `n` totals to limits that each fail with probability at most `exp(-level)`."""
        rule = _RULES[type(self.measure)](self.measure, Plan(self.totals, self.bound, n, level))
        return Audited(rule, self.totals, self.measure.reads)

    def limits(self, totals: Totals, level: Level, rows: Integer[np.ndarray, " policies"] | None = None) -> Interval:
        """Such limits from a table with axes (policies, n). An error names a policy by its entry in `rows`."""
        count, *_, n = totals.returns.shape
        interval, outside = reduced(self.rule(n, level), totals, (count,))
        if rows is not None and any(np.any(distances) for distances in outside):
            outside = [scattered(np.asarray(distances), rows, int(rows.max()) + 1) for distances in outside]
        return raise_faults(interval, self.faults(outside, "Policy {}"))

    def faults(self, outside: Sequence[Float[Numbers, "..."]], owner: str) -> list[Fault]:
        """What `Audited` found. The `owner` is a template for a policy's indices."""
        faults = []
        for metric, known, distance in zip(self.measure.reads, self.totals, outside, strict=True):
            what = "return" if metric is None else f"total of {metric!r}".replace("{", "{{").replace("}", "}}")
            start = f"{owner} had a {what} that is"
            if not known.bounded:
                faults.append(find(distance > 0, f"{start} not a number, so no interval would hold."))
                continue
            cause = "in some step it was outside its declared range, or was not a finite number"
            faults.append(find(distance == np.inf, f"{start} outside any range, so no interval would hold: {cause}."))
            faults.append(find(distance > 0, f"{start} outside the declared range by {{value:g}}.", distance))
        return faults


def as_return(model: AbstractModel, measure: AbstractMeasure) -> AbstractModel | None:
    """A model whose mean return is the measure, if that is a plain mean."""
    return _paying(model, measure.reads[0]) if is_plain_mean(measure) else None


def _paying(model: AbstractModel, metric: str | None) -> AbstractModel:
    return model if metric is None else Paying(model, {metric: 1.0})


def horizon_for(
    measure: AbstractMeasure, model: AbstractModel, batches: Batches, n: int | None, epsilon: float | None
) -> int:
    """The steps to simulate, for a sample of size `n` or one that grows until `epsilon`."""
    # Where nothing ties the tail to the width that will be reached, the steps leave less unseen than rounding does.
    unseen_is_negligible = epsilon is not None or not _rule_for(measure).needs_range
    return Problem.of(model, batches, rangeless=unseen_is_negligible).horizon_for_size(n or 1)


def proof_for(
    measure: AbstractMeasure,
    model: AbstractModel,
    batches: Batches,
    horizon: int,
    method: AbstractBound | None = None,
    *,
    work: int,
) -> Proof:
    """Find the premises, at a small share of the cost of `work` steps. `method` bounds the means, if any are."""
    kind = _rule_for(measure)
    bound = Betting()
    if kind.of_means and method is not None:
        if method.whole_class:
            raise ValueError(f"The {method.name} bound is for the mean return, and not for {measure!r}.")
        bound = method.fitted(model, batches[0], horizon)

    found = [_bounded(model, metric, batches, horizon, work) for metric in measure.reads]
    for metric, known in zip(measure.reads, found, strict=True):
        if known is None and kind.needs_range:
            raise Uncertifiable(_needs_range(measure, model, metric))
    totals = tuple(known or undeclared(_paying(model, measure.reads[0]), batches[0]).known for known in found)
    is_bounded = all(known is not None for known in found)

    objective = model.objective
    # An average's tail bounds only its mean, so it says nothing of the law of the totals.
    has_tail = is_bounded and (kind.of_means or not isinstance(objective, AbstractMean))
    is_whole = objective.needs_horizon or horizon >= (objective.time_limit or math.inf)
    if not kind.of_means and (is_whole or not has_tail):
        totals = tuple(_as_simulated(known, exactly=not kind.needs_range) for known in totals)
    assumptions = [bound.assumption, *(clause for known in totals for clause in known.assumptions)]
    if model.is_tabular and not kind.of_means:
        assumptions.append(_AS_DRAWN)
    steps = _steps(objective, horizon, is_whole, has_tail)

    return Proof(
        measure=measure,
        model=watched(model) if is_bounded else model,
        bound=bound,
        totals=totals,
        known=_stated(totals, tuple(dict.fromkeys(assumptions))),
        name=kind.name or bound.name,
        subject=f"{kind.article} {measure.describe(objective.quantity)}{steps}",
    )


def _rule_for(measure: AbstractMeasure) -> type[AbstractRule]:
    if type(measure) not in _RULES:
        raise Uncertifiable(f"No proof is known for a {type(measure).__name__}. {OFFER_OF_NORMAL}")
    return _RULES[type(measure)]


def _bounded(model: AbstractModel, metric: str | None, batches: Batches, horizon: int, work: int) -> Premises | None:
    """What is known of one total for all the policies, if it has a range."""
    paying = _paying(model, metric)
    try:
        objective = Problem.of(paying, batches).objective
        known = derive(paying, objective, batches, horizon, work=work, any_policy=False).checked()
    except Uncertifiable:
        return None
    if not known.bounded:
        return None
    known = dataclasses.replace(mixing_check.checked(known, paying, batches, horizon, work), own=())
    return known if is_traced(known) else jax.tree.map(np.asarray, known)


def _needs_range(measure: AbstractMeasure, model: AbstractModel, metric: str | None) -> str:
    if metric is None:
        remedy = "of the return. Give the Simulator a reward_range or a return_range, and no reward_std."
    else:
        remedy = f"of {metric!r}. Declare that of one step: Simulator(..., metric_ranges={{{metric!r}: (low, high)}})."
    if isinstance(model.objective, AbstractMean) and model.objective.time_limit is None:
        remedy += " A long-run average also needs a mixing bound, which pj.Windowed does not."
    return f"A proved interval for {measure!r} needs the range {remedy} {OFFER_OF_NORMAL}"


def _as_simulated(known: Premises, *, exactly: bool) -> Premises:
    """For the totals of the simulated steps. A quantile is one of them `exactly`, but a sum of them is rounded."""
    xp = namespace(known)
    rounding = 32 * np.finfo(real_dtype()).eps * xp.maximum(abs(known.low), abs(known.high))
    margin = xp.zeros_like(known.low) if exactly else xp.asarray(rounding)
    return dataclasses.replace(known, below=xp.asarray(0 - margin), above=margin)


def _stated(totals: tuple[Premises, ...], assumptions: tuple[str, ...]) -> Premises:
    """What holds of every total. It says nothing of nearby policies, whose measure may be far away."""
    xp = namespace(totals)
    shape = max((known.low.shape for known in totals), key=len)
    each = jax.tree.map(
        lambda *parts: xp.stack([xp.broadcast_to(part, shape) for part in parts]),
        *(jax.tree.leaves(known) for known in totals),
    )
    stacked = jax.tree.unflatten(jax.tree.structure(totals[0]), each)
    return dataclasses.replace(
        totals[0],
        low=stacked.low.min(0),
        high=stacked.high.max(0),
        std=stacked.std.max(0),
        below=stacked.below.min(0),
        above=stacked.above.max(0),
        sensitivity=xp.full(shape, np.inf, real_dtype()),
        assumptions=assumptions,
    )


def _steps(objective: AbstractObjective, horizon: int, is_whole: bool, has_tail: bool) -> str:
    """The steps that an interval is about, as the end of a sentence."""
    if is_whole:
        return f", in episodes of {min(horizon, objective.time_limit or horizon):,} steps"
    if not has_tail:
        return claims.only_first(horizon)
    if objective.time_limit is not None:
        return f", up to the time limit of {objective.time_limit:,} steps"
    return ", over all steps"


def slack_premises(proof: Proof, limit: Float[Numbers, ""], sign: int) -> Premises:
    """What is known of `measure.slack(totals, limit, sign)`, for a mean or a ratio."""
    first, *others = proof.totals
    ones = np.ones_like(first.low)
    constant = dataclasses.replace(first, low=ones, high=ones, below=0 * ones, above=0 * ones)
    nothing = dataclasses.replace(constant, low=0 * ones, high=0 * ones)
    excess = combined(first, np.asarray(-limit), others[0] if others else constant)
    return combined(nothing, np.asarray(float(sign)), excess)
