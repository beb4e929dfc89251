"""`Normal`: approximate intervals, which need no range."""

import math
from typing import ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Integer

from pacjax._base.checks import Numbers, is_traced, namespace, real_dtype
from pacjax._base.functions import replaced
from pacjax._guarantees.undeclared import NEGLIGIBLE
from pacjax._models.interface import AbstractModel
from pacjax._objectives.interface import AbstractObjective
from pacjax._stats import normal
from pacjax._stats.confidence import AbstractBound, Doubt, Goal, History, Interval
from pacjax._stats.correlation import shared_level
from pacjax._stats.moments import Moments
from pacjax._stats.summary import Summary, merge, with_skew
from pacjax.policies._interface import AbstractPolicy

_ROUNDINGS = 32
"""Machine epsilons of the samples' size, as proved bounds allow of their range."""
_FEWEST_REPLICATES = 8
_LEAST_PATIENCE = 2**14
_MOST_PATIENCE = 2**22
_PATIENT_WORK = 2**28
"""In simulated steps: about a second."""


class Normal(AbstractBound):
    """Approximate intervals from the central limit theorem. The model need declare nothing of its rewards.

    Each is Student's t interval, widened on the side to which its samples are skewed. They hold together, and the
    more alike the policies are, the less that costs. Every result says that it is approximate: an event that was too
    rare to be seen can still move a mean.

    Where the samples are fewer than 30, are all equal, or owe their variance to fewer than five, the approximation
    does not apply. A verb that can sample on then does. Otherwise the limits are infinite, or come from a range if one
    is known, and the result names the reason.

    Attributes:
        patience: once fitted, how many equal samples pass for a constant when nothing tells how far another could lie.
        tail: once fitted, the share of a value that is allowed for the steps beyond the horizon.

    Examples:
        >>> noisy = pj.Simulator(lambda u: 0, lambda state, action, u: (state, u))
        >>> result = pj.certify(noisy, lambda state: 0, key, 1000, method=pj.bounds.Normal(), horizon=1)
        >>> round(float(result.epsilon), 2), result.approximate
        (0.02, True)
    """

    name: ClassVar[str] = "normal approximation"
    needs_range: ClassVar[bool] = False
    anytime: ClassVar[bool] = True
    adapts: ClassVar[bool] = True
    approximate: ClassVar[bool] = True
    takes_replicates: ClassVar[bool] = True
    takes_numpy: ClassVar[bool] = True
    standing: ClassVar[str] = "approximate"
    assumption: ClassVar[str] = f"{AbstractBound.assumption}; no event that was too rare to be seen matters"

    patience: int = eqx.field(static=True)
    tail: float = eqx.field(static=True)

    def __init__(self) -> None:
        self.patience = _MOST_PATIENCE
        self.tail = 0.0

    def fitted(self, model: AbstractModel, policies: AbstractPolicy, horizon: int) -> "Normal":
        affordable = _PATIENT_WORK // (policies.size * horizon)
        patience = min(max(affordable, _LEAST_PATIENCE), _MOST_PATIENCE)
        return replaced(self, patience=patience, tail=_tail(model.objective, horizon))

    @np.errstate(all="ignore")
    def interval(self, history: History, goal: Goal) -> Interval:
        xp = namespace(history, goal)
        whole = history.whole
        level = _level(history, goal)
        if goal.n is None:
            level = normal.at_all_times(level, whole.size, normal.FEWEST)

        value, lower, upper = normal.limits(whole, level, self._spread(whole, goal))
        if history.replicates is None:
            # Within a range, no tail can be heavier than Bernstein's inequality allows.
            most = normal.bernstein_radius(whole, level, _declared_span(goal))
            is_capped = whole.size >= normal.FEWEST
            lower = xp.where(is_capped, xp.fmax(lower, value - most), lower)
            upper = xp.where(is_capped, xp.fmin(upper, value + most), upper)
        else:
            below, above = _reach_across(history.replicates, whole, level)
            is_sound = normal.doubts(whole) == Doubt.NONE
            lower = xp.where(is_sound, value - below, lower)
            upper = xp.where(is_sound, value + above, upper)

        is_exact = _is_exact(whole, goal)
        margin = xp.nan_to_num(self.least_radius(_size_of(whole)))
        return Interval(value, xp.where(is_exact, value, lower) - margin, xp.where(is_exact, value, upper) + margin)

    def doubts(self, history: History, goal: Goal) -> Integer[Numbers, "..."]:
        whole = history.whole
        return namespace(whole, goal).where(_is_exact(whole, goal), np.int32(Doubt.NONE), normal.doubts(whole))

    def least_radius(self, size: Float[Numbers, "..."]) -> Float[Numbers, "..."]:
        share = _ROUNDINGS * float(np.finfo(real_dtype()).eps) + self.tail
        return namespace(size).asarray(share * size)

    def radius(self, n: float, level: float, span: float, std: float) -> float:
        if n < normal.FEWEST:
            return math.inf
        return float(normal.student_quantile(normal.normal_quantile(level), n - 1)) * std / math.sqrt(n)

    def _spread(self, whole: Summary, goal: Goal) -> Float[Numbers, "..."]:
        """How far a sample that has not been seen could lie from the rest; infinite if nothing tells."""
        xp = namespace(whole, goal)
        spread = xp.broadcast_to(_declared_span(goal), whole.mean.shape)
        if whole.floor is not None and whole.ceiling is not None:
            # Where two policies part, their returns differ by about as much as those of one policy do.
            seen = whole.ceiling - whole.floor
            spread = xp.where(seen > 0, seen, spread)
        is_constant = (whole.least == whole.most) & (whole.size >= self.patience) & xp.isinf(spread)
        size = _size_of(whole)
        return xp.where(is_constant, xp.where(size > 0, size, 1), spread)


def _level(history: History, goal: Goal) -> ArrayLike:
    groups = history.groups if history.replicates is None else history.replicates
    if groups is None or goal.delta is None or groups.mean[0].size == 1:
        return goal.level
    level = shared_level(groups.mean, goal.delta, goal.level)
    return namespace(groups, goal).where(groups.count.min() > 0, level, goal.level)


def _reach_across(replicates: Moments, whole: Summary, level: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    """How far below and above the estimate the limits lie, if only the replicates' means are independent."""
    xp = namespace(replicates, whole)
    means = replicates.mean
    filled = (replicates.count > 0).astype(means.dtype)
    each = Summary(size=filled, mean=means, std=xp.zeros((), means.dtype), least=means, most=means)
    # Evenly spread points can give every replicate the same mean. One point could still move one by this much.
    spread = (whole.most - whole.least) * len(means) / whole.size
    mean, lower, upper = normal.limits(merge(with_skew(each), 0), level, spread, _FEWEST_REPLICATES)
    return mean - lower, upper - mean


def _declared_span(goal: Goal) -> Float[Numbers, "..."]:
    """Infinite unless the range is that of the samples, which a standard deviation of half its span tells."""
    span = goal.high - goal.low
    return namespace(goal).where(goal.std <= 0.501 * span, span, np.inf)


def _is_exact(whole: Summary, goal: Goal) -> Bool[Numbers, "..."]:
    """Whether the samples are equal because nothing is random."""
    return namespace(whole, goal).asarray((goal.std == 0) & (whole.least == whole.most))


def _size_of(whole: Summary) -> Float[Numbers, "..."]:
    """That of the numbers that were rounded. For differences, they are the returns."""
    xp = namespace(whole)
    size = abs(whole.mean) + whole.std
    if whole.floor is None or whole.ceiling is None:
        return xp.asarray(size)
    return xp.asarray(size + xp.minimum(abs(whole.floor), abs(whole.ceiling)))


def _tail(objective: AbstractObjective, horizon: int) -> float:
    """What a negligible share of the discount's weight holds of a value, if rewards grow in proportion to time."""
    if is_traced(objective.discount) or horizon >= (objective.time_limit or math.inf):
        return 0.0
    share = float(objective.discount) ** horizon
    # A larger share is counted in by the premises, or left out of what the result is about.
    if not 0 < share <= 2 * NEGLIGIBLE:
        return 0.0
    return share * (1 - math.log(share))
