"""`plan`: the sample size that each bound asks for."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from pacjax._base import drawing, report
from pacjax._base.checks import ArrayInput, as_count, within
from pacjax._base.compiling import one_call
from pacjax._guarantees import claims, printed
from pacjax._guarantees.arguments import as_delta, as_epsilon, as_method
from pacjax._guarantees.counting import Counting, own_dimension
from pacjax._guarantees.curve import ERROR_AXIS, SIZE_AXIS
from pacjax._guarantees.intervals import radius_within
from pacjax._guarantees.normal import Normal
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.problem import Problem, fitted
from pacjax._guarantees.rewards import with_mean_rewards
from pacjax._models.interface import AbstractModel, as_model
from pacjax._objectives.discounted import AbstractSum
from pacjax._simulate.verbs import Policies
from pacjax._stats.bounded import Betting, EmpiricalBernstein, Hoeffding
from pacjax._stats.confidence import AbstractBound, least_size
from pacjax._stats.robust import Catoni, MedianOfMeans
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._tables import is_markov

Radius = Callable[[float], float]
"""From a sample size to the sampling error that a bound allows."""


class Plan(report.AbstractReport):
    """The scenarios that each bound needs to put every estimate within `epsilon`, with probability `1 - delta`.

    Attributes:
        n: the sample size for each of `bounds`. `plan[name]` gives one of them.
        bounds: their names.
        standing: whether each is a guarantee.

    Examples:
        >>> coin = pj.MDP(np.ones((1, 1, 1)), pj.rewards.bernoulli(0.5), discount=0.0)
        >>> pj.plan(coin, pj.policies.Deterministic([0]), epsilon=0.1).bounds
        ('normal approximation', 'betting', 'empirical Bernstein', 'Hoeffding')
    """

    n: Float[np.ndarray, " bounds"]
    bounds: tuple[str, ...] = eqx.field(static=True)
    standing: tuple[str, ...] = eqx.field(static=True)
    radii: tuple[Radius, ...] = eqx.field(static=True)
    description: str = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    def __getitem__(self, bound: str) -> float:
        return float(self.n[self._place_of(bound)])

    def radius(self, bound: str, n: ArrayInput) -> np.ndarray:
        """Find the sampling error that a bound allows.

        Args:
            bound: one of `bounds`.
            n: sample sizes.

        Returns:
            The error at each.

        Raises:
            KeyError: if the plan has no such bound.
        """
        return np.vectorize(self.radii[self._place_of(bound)], [float])(np.asarray(n, float))

    def summary(self) -> str:
        """What the sizes are for."""
        return self.description

    def table(self) -> report.Table:
        """Each bound's sample size and standing."""
        return {"bound": np.array(self.bounds), "n": self.n, "standing": np.array(self.standing)}

    def plot(
        self,
        ax: drawing.Axes | None = None,
        *,
        label: str | None = None,
        bounds: Sequence[str] | None = None,
        **style: Any,
    ) -> drawing.Axes:
        """Draw the error that each bound allows, against n.

        Args:
            ax: the Matplotlib axes to draw on. On those of an error curve, the lines span that curve's sizes.
            label: put before each bound's name in the legend.
            bounds: which to draw; by default all.
            **style: for Matplotlib's `plot`, such as `color`.

        Returns:
            The axes.
        """
        picture = drawing.Picture(ax, label, style, ERROR_AXIS)
        ax = picture.ax
        least, most = ax.dataLim.intervalx if ax.has_data() else (10, max(100, 10 * self.n.min()))
        sizes = np.geomspace(max(least, 1), most, 30)
        for bound in self.bounds if bounds is None else bounds:
            picture.line(sizes, self.radius(bound, sizes), picture.part(bound), linestyle="--")
        if ax.get_xscale() != "log":  # Setting it again would drop an error curve's ticks.
            ax.set_xscale("log")
        ax.set_yscale("log")
        return picture.finish(SIZE_AXIS)

    def _place_of(self, bound: str) -> int:
        if bound not in self.bounds:
            raise KeyError(f"This plan has no {bound!r}. It has {', '.join(self.bounds)}.")
        return self.bounds.index(bound)

    def _limits(self) -> Mapping[str, report.Rounding]:
        return {"n": report.Rounding.UP}


class _Row(NamedTuple):
    name: str
    standing: str
    radius: Radius
    n: float


@one_call
def plan(
    model: AbstractModel,
    policies: Policies,
    epsilon: float,
    delta: float = 0.05,
    *,
    std: float | None = None,
    dimension: int | None = None,
    method: AbstractBound | None = None,
    horizon: int | None = None,
) -> Plan:
    """Lay the sample sizes of all the bounds side by side. Nothing is simulated.

    Args:
        model: as for `certify`.
        policies: the batch.
        epsilon: the wanted bound on every error.
        delta: the probability that it may fail.
        std: a guess at the largest standard deviation of a return, such as `stderr.max() * sqrt(n)` from
            `evaluate`. By default it is the worst that the model allows.
        dimension: that of the class, for the bounds over a whole class. A `Mixture` tells its own.
        method: a bound to lay beside the built-in ones, such as your own. With `bounds.Normal()` and `std`, the model
            need declare nothing. That row is for policies that are unlike and returns that are not skewed.
        horizon: as for `certify`.

    Returns:
        The sizes.

    Raises:
        ValueError: if the model does not bound its rewards and the bound needs that, or `epsilon` is out of reach.

    Examples:
        >>> coin = pj.MDP(np.ones((1, 1, 1)), pj.rewards.bernoulli(0.5), discount=0.0)
        >>> pj.plan(coin, pj.policies.Deterministic([0]), epsilon=0.1)["Hoeffding"]
        185.0
    """
    model = as_model(model)
    policies = as_policy(policies)
    epsilon = as_epsilon(epsilon)
    delta = float(as_delta(delta))
    method = as_method(method)
    # A proved bound runs on the means of unbounded rewards where it can, as in `certify`.
    sure_model = with_mean_rewards(model, policies, None)
    problem = Problem.of(sure_model, (policies,), method)
    if horizon is None:
        horizon = problem.horizon_for_radius(epsilon)
    horizon = as_count("horizon", horizon)

    @functools.cache
    def premises(*, sure: bool, whole_class: bool) -> Premises:
        own = problem if sure else dataclasses.replace(problem, model=model)
        derived, _ = own.derived(horizon, 2**31, any_policy=whole_class)
        return derived.checked().without_shift() if whole_class else derived.checked()

    known = premises(sure=False, whole_class=False)
    values = policies.size * known.low.size
    guess = None if std is None else float(within("std", std, lambda x: x >= 0, "at least 0"))
    if guess is None and not np.isfinite(known.std).all():
        raise ValueError(
            "With no declared range, a plan needs std=: a guess at the largest standard deviation of a return, such as "
            "stderr.max() * sqrt(n) from a short evaluate."
        )
    dimension = own_dimension(policies) if dimension is None else dimension

    def row_of(method: AbstractBound) -> _Row:
        sure = with_mean_rewards(model, policies, method) is not model
        own = premises(sure=sure, whole_class=method.whole_class)
        bound = fitted(method, model, policies, horizon, own)
        if bound.approximate:
            own = dataclasses.replace(problem, approximate=True).allowing(own, horizon)
        level = float(bound.level(delta, values))
        span, worst_std = _widest(own)
        bounds_std = guess if bound.adapts and guess is not None else worst_std

        def radius(n: float) -> float:
            return bound.radius(n, level, span, bounds_std)

        return _Row(bound.name, bound.standing, radius, least_size(radius, float(radius_within(own, epsilon).min())))

    can_be_bounded = premises(sure=sure_model is not model, whole_class=False).bounded
    rows = [row_of(each) for each in _methods(known, can_be_bounded, dimension, method)]
    if known.bounded and dimension is not None:
        rows += _as_printed(model, policies, dimension, epsilon, delta)
    span, worst_std = _widest(known)
    spread = f"that span {span:.4g}" if span < math.inf else "of no declared range,"
    std = worst_std if guess is None else guess
    return Plan(
        n=np.array([row.n for row in rows]),
        bounds=tuple(row.name for row in rows),
        standing=tuple(row.standing for row in rows),
        radii=tuple(row.radius for row in rows),
        description=(
            f"Scenarios of {horizon:,} steps to put {values:,} values within {claims.at_most(epsilon)} at "
            f"delta = {claims.at_most(delta)}, for returns {spread} with a standard deviation of {std:.4g}."
        ),
    )


def _widest(known: Premises) -> tuple[float, float]:
    """The largest span and standard deviation of any policy's returns."""
    each = known.each
    return float(np.max(np.asarray(each.high) - np.asarray(each.low))), float(np.max(np.asarray(each.std)))


def _methods(
    known: Premises, can_be_bounded: bool, dimension: int | None, own: AbstractBound | None
) -> list[AbstractBound]:
    """The built-in bounds that suit the rewards, and the user's, which replaces one of its name."""
    methods: list[AbstractBound] = [Normal()]
    if can_be_bounded:
        methods += [Betting(), EmpiricalBernstein(), Hoeffding()]
    if not known.bounded and np.isfinite(known.low).all():
        methods += [Catoni(), MedianOfMeans()]
    if known.bounded and dimension is not None:
        methods.append(Counting(dimension))
    if own is None:
        return methods
    return [*(method for method in methods if method.name != own.name), own]


def _as_printed(
    model: AbstractModel, policies: AbstractPolicy, dimension: int, epsilon: float, delta: float
) -> list[_Row]:
    """The row of the paper's theorem, if one is for this problem."""
    tables = model.tables()
    discount = float(model.objective.discount)
    if tables is None or not isinstance(model.objective, AbstractSum) or model.objective.needs_horizon:
        return []
    mdp = tables.dynamics
    rewards = np.asarray(mdp.outcome_reward)[np.asarray(mdp.probability) > 0]
    reward_bound = float(rewards.max(initial=0) - rewards.min(initial=0))
    if reward_bound == 0:
        return []
    growth = printed.growth_constant(mdp)
    standing = "not a guarantee"
    if growth == math.inf:
        growth = 2.0  # the least that the theorems allow
        standing += "; K is infinite, and 2 is used"
    is_first = tables.shows_state and is_markov(policies)
    size = functools.partial(
        printed.theorem_1_as_printed if is_first else printed.theorem_2_as_printed,
        delta=delta,
        discount=discount,
        reward_bound=reward_bound,
        dimension=dimension,
        growth=growth,
        time_limit=model.time_limit,
    )

    def radius(n: float) -> float:
        """The theorem solved for its epsilon, by bisecting the logarithm."""
        too_small = 1e-6 * epsilon
        enough = 1e12 * epsilon
        for _ in range(30):
            middle = too_small * math.sqrt(enough / too_small)
            if size(middle) <= n:
                enough = middle
            else:
                too_small = middle
        return enough

    return [_Row(f"Theorem {1 if is_first else 2} as printed", standing, radius, size(epsilon))]
