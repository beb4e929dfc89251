"""What a confidence bound is: a rule from the summaries of consecutive segments of a sample to an interval."""

import abc
import enum
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int, Integer

from pacjax._base.checks import Numbers, module_of, namespace, real_dtype
from pacjax._base.functions import overrides
from pacjax._base.host import fori_loop
from pacjax._stats.moments import Moments
from pacjax._stats.summary import Summary, Tilt, merge

Level = float | np.floating | Float[Numbers, ""]
"""Minus the logarithm of the probability with which one limit may fail."""


class Goal(NamedTuple):
    """What is known and wanted before sampling. Exactly one of `n` and `radius` is given.

    Attributes:
        level: each limit may fail with probability `exp(-level)`.
        low: a lower bound on every sample. For unbounded samples, it bounds only their mean.
        high: an upper bound, likewise.
        std: a bound on the samples' standard deviation.
        n: the size of the whole sample, if it is fixed.
        radius: otherwise, the half-width at which sampling will stop.
        racing: a hint. With 1, only the lower limit matters, and it need only reach `-radius`. With -1, only the
            upper, and it need only reach `radius`.
        delta: if given, `level` is a union's share of this, and all that is asked is that the intervals of this
            history hold together with probability `1 - delta`. A bound may then use how they are correlated.

    Examples:
        >>> float(pj.bounds.Goal(level=3.0, low=-1.0, high=1.0, std=1.0, n=100).span)
        2.0
    """

    level: Float[Numbers, ""]
    low: Float[Numbers, "*players"]
    high: Float[Numbers, "*players"]
    std: Float[Numbers, "*players"]
    n: Float[Numbers, ""] | None = None
    radius: Float[Numbers, "*players"] | None = None
    racing: int = 0
    delta: Float[Numbers, ""] | None = None

    @property
    def span(self) -> Float[Numbers, "*players"]:
        """`high - low`, but never zero, so that it can be divided by."""
        xp = module_of(self)
        return xp.maximum(xp.asarray(self.high - self.low), np.finfo(real_dtype()).tiny)

    @property
    def radius_in_stds(self) -> Float[Numbers, ""]:
        """For a fixed size, `sqrt(2 level / n)`: the half-width in standard deviations that normal tails need."""
        assert self.n is not None
        return module_of(self).sqrt(2 * self.level / self.n)


class History(NamedTuple):
    """The sample so far, in consecutive segments.

    Attributes:
        segments: their summaries, along a first axis. For an `anytime` bound, the last may be empty.
        tilts: the tilt under which each was summarised, if the bound tilts.
        groups: for an `approximate` bound, the whole sample again in independent groups, along a first axis. Scenario
            i is in group `i % len(groups.mean)`, for every policy. It is `None` where nothing would be gained.
        replicates: the same, if the scenarios within each group depend on each other.

    Examples:
        >>> means, ones = jnp.array([1.0, 3.0]), jnp.ones(2)
        >>> segments = pj.bounds.Summary(size=ones, mean=means, std=0 * ones, least=means, most=means)
        >>> float(pj.bounds.History(segments).whole.mean)
        2.0
    """

    segments: Summary
    tilts: Tilt | None = None
    groups: Moments | None = None
    replicates: Moments | None = None

    @property
    def whole(self) -> Summary:
        """All the segments as one sample."""
        return merge(self.segments, 0)


class Interval(NamedTuple):
    """An estimate of each mean, between two limits.

    Attributes:
        value: the estimates.
        lower: the lower limits.
        upper: the upper limits.

    Examples:
        >>> pj.bounds.Interval.around(jnp.array(2.0), jnp.array(0.5)).lower.item()
        1.5
    """

    value: Float[Numbers, "..."]
    lower: Float[Numbers, "..."]
    upper: Float[Numbers, "..."]

    @classmethod
    def around(cls, value: Float[Numbers, "..."], radius: Float[Numbers, "..."]) -> "Interval":
        """An interval that is symmetric about its estimate.

        Args:
            value: the estimates.
            radius: the half-widths.

        Returns:
            The interval.
        """
        return cls(value, value - radius, value + radius)


class Doubt(enum.IntEnum):
    """Why an approximation does not apply to a sample.

    Attributes:
        NONE: it applies.
        FEW: there are too few samples.
        EQUAL: they are all equal.
        SKEWED: a few of them differ from all the rest, and decide the mean.
        UNDEFINED: the estimate is not a number, or divides by a mean that could be zero.

    Examples:
        >>> pj.bounds.Doubt(2).name
        'EQUAL'
    """

    NONE = 0
    FEW = 1
    EQUAL = 2
    SKEWED = 3
    UNDEFINED = 4


class AbstractBound(eqx.Module):
    """A confidence interval for the mean of independent, identically distributed samples.

    To add one, give it a `name` and define `interval` and `radius`. The verbs draw the samples, check them against
    what the model declares, and widen the interval for truncation and rounding.

    Attributes:
        name: what results call it.
        needs_range: whether samples must be bounded. If not, their variance must be.
        anytime: whether, for one `Goal` with a `radius`, the intervals of a growing sample all hold at once. A verb
            may then stop as soon as they are narrow, and `select` needs that. Otherwise `radius` fixes the size.
        adapts: whether the width follows the samples' own standard deviation, and not a bound on it.
        approximate: whether its intervals hold only in the limit of a large sample. Results then say so, the model
            need declare nothing, and each `Summary` has a `skew`.
        takes_replicates: whether it may be given scenarios that are independent only from one replicate to the next,
            as Sobol' points are. It must then take its variance from `History.replicates`.
        takes_numpy: whether `interval`, `tilt` and `doubts` also work on NumPy's arrays, which saves compiling them.
        whole_class: whether the margins hold for a class of policies beyond the batch.
        standing: what `plan` says of the sample size.
        scope: what a certificate says of the policies that it covers.
        assumption: what a certificate assumes of how they were chosen.

    Examples:
        >>> class Chebyshev(pj.bounds.AbstractBound):
        ...     name = "Chebyshev"
        ...     needs_range = False
        ...
        ...     def interval(self, history, goal):
        ...         whole = history.whole
        ...         return pj.bounds.Interval.around(whole.mean, goal.std * jnp.sqrt(jnp.exp(goal.level) / whole.size))
        ...
        ...     def radius(self, n, level, span, std):
        ...         return std * np.sqrt(np.exp(level) / n)
        >>> coin = pj.MDP(np.ones((1, 1, 1)), pj.rewards.bernoulli(0.5), discount=0.0)
        >>> result = pj.certify(coin, pj.policies.Deterministic([0]), key, 1000, method=Chebyshev())
        >>> result.method, round(float(result.epsilon), 2)
        ('Chebyshev', 0.1)
    """

    name: eqx.AbstractClassVar[str]
    needs_range: ClassVar[bool] = True
    anytime: ClassVar[bool] = False
    adapts: ClassVar[bool] = False
    approximate: ClassVar[bool] = False
    takes_replicates: ClassVar[bool] = False
    takes_numpy: ClassVar[bool] = False
    whole_class: ClassVar[bool] = False
    standing: ClassVar[str] = "valid"
    scope: ClassVar[str] = "It says nothing of policies outside the batch."
    assumption: ClassVar[str] = "the policies and the sample size were chosen without these scenarios"

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        # What a parent says of its own methods does not hold for those that replace them.
        if "takes_numpy" not in vars(cls) and vars(cls).keys() & {"interval", "tilt", "doubts"}:
            cls.takes_numpy = False

    @abc.abstractmethod
    def interval(self, history: History, goal: Goal) -> Interval:
        """Bound each mean. This runs under `jit`, unless the bound `takes_numpy`.

        Args:
            history: the sample. After the axis of segments, its arrays have those of the policies and the players.
            goal: what is known and wanted.

        Returns:
            Limits that each fail with probability at most `exp(-goal.level)`.
        """

    @abc.abstractmethod
    def radius(self, n: float, level: float, span: float, std: float) -> float:
        """The half-width to expect. Unless the bound is `anytime`, `interval` must be no wider.

        Args:
            n: the number of samples.
            level: each limit may fail with probability `exp(-level)`.
            span: the width of the samples' range.
            std: their standard deviation if the bound `adapts`, and otherwise a bound on it.

        Returns:
            The half-width, which falls as `n` grows.
        """

    def doubts(self, history: History, goal: Goal) -> Integer[Numbers, "..."] | None:
        """Tell where an `approximate` bound does not trust its approximation. A certificate reports that.

        Args:
            history: as for `interval`.
            goal: likewise.

        Returns:
            A `Doubt` for each mean. By default there are none.
        """
        return None

    def least_radius(self, size: Float[Numbers, "..."]) -> Float[Numbers, "..."]:
        """The half-width that no number of samples removes. Only an `approximate` bound needs one.

        Args:
            size: how large the samples are.

        Returns:
            What `interval` allows for rounding and for the horizon. By default it is zero, since the verbs do that.
        """
        return 0 * size

    def fitted(self, model: eqx.Module, policies: eqx.Module, horizon: int) -> "AbstractBound":
        """Learn what the bound needs to know of the problem. A verb calls this first, and uses the result.

        Args:
            model: the model.
            policies: the batch.
            horizon: the number of steps in a scenario.

        Returns:
            By default, the bound as it is.
        """
        return self

    def level(self, delta: float | Numbers, intervals: int) -> Level:
        """Share the probability of failure among the limits.

        Args:
            delta: the probability that any of them fails.
            intervals: how many intervals must hold at once.

        Returns:
            `Goal.level`. By default it is `log(2 * intervals / delta)`, from a union over all the limits.
        """
        return math.log(2 * intervals) - namespace(delta).log(delta)

    def rounds(self, n: int, level: Level) -> list[Int[np.ndarray, " _"]]:
        """Cut a sample of fixed size into rounds, and each round into segments.

        Args:
            n: the size of the sample.
            level: each limit may fail with probability `exp(-level)`.

        Returns:
            For each round, the edges of its segments. They rise from 0 to `n`. By default there is one segment.
        """
        return [np.array([0, n])]

    def tilt(self, history: History | None, goal: Goal) -> Tilt | None:
        """Choose the tilt under which the next round is summarised. It runs as `interval` does.

        Args:
            history: the earlier rounds, if any.
            goal: what is known and wanted.

        Returns:
            The tilt. By default there is none, and `Summary.influence` is not computed.
        """
        return None

    @property
    def tilts(self) -> bool:
        """Whether the bound has a `tilt` of its own."""
        return overrides(self, AbstractBound, "tilt")


def least_size(radius: Callable[[float], float], wanted: float) -> float:
    """The fewest samples at which a falling `radius` is at most `wanted`; infinite beyond 1e60."""
    too_few = 0
    enough = 1
    while not radius(float(enough)) <= wanted:
        too_few = enough
        enough *= 2
        if enough > 1e60:
            return math.inf
    while enough - too_few > max(1, enough >> 40):
        middle = (too_few + enough) // 2
        if radius(float(middle)) <= wanted:
            enough = middle
        else:
            too_few = middle
    return float(enough)


STRETCH = 1 + 1e-4
"""A distance that was solved for is stretched by this, which is more than rounding can take from it."""


def least_distance(rejected: Callable[[Numbers], Numbers], farthest: Numbers) -> Numbers:
    """A distance of at most `farthest` that is either that or `rejected`, within 0.03% of the least such."""
    xp = module_of(farthest)

    # Bisect the exponent of `distance / farthest`, between -32 and 0.
    def halve(step: Numbers, exponent: Numbers) -> Numbers:
        nearer = exponent - 16 * 0.5 ** step.astype(exponent.dtype)
        return xp.where(rejected(farthest * xp.exp2(nearer)), nearer, exponent)

    exponent = fori_loop(xp, 17, halve, xp.zeros_like(farthest))
    return farthest * xp.minimum(xp.exp2(exponent) * STRETCH, 1)
