"""`plan`: the sample size that each bound asks for."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jaxtyping import Float
from scipy import special

from pacjax._base import report
from pacjax._base.checks import within
from pacjax._guarantees import printed, sampler
from pacjax._guarantees.counting import Counting
from pacjax._guarantees.premises import horizon_for_radius, premises
from pacjax._models.interface import AbstractModel, as_model
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP
from pacjax._simulate.verbs import Policies
from pacjax._stats.bounded import Betting, EmpiricalBernstein, Hoeffding
from pacjax._stats.confidence import least_size
from pacjax._stats.robust import Catoni, MedianOfMeans
from pacjax.policies._combined import Mixture
from pacjax.policies._functions import as_policy
from pacjax.policies._tables import is_markov

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ESTIMATE, _SURE, _CLASS = "valid; n depends on the data", "valid", "valid for the whole class"


class Plan(report.AbstractReport):
    """The scenarios that each bound needs to put every estimate within `epsilon`, with probability `1 - delta`.

    Attributes:
        n: the sample size for each of `bounds`.
        bounds: their names.
        standing: whether each is a guarantee.
    """

    n: Float[np.ndarray, " bounds"]
    bounds: tuple[str, ...] = eqx.field(static=True)
    standing: tuple[str, ...] = eqx.field(static=True)
    radii: tuple[Callable[[Any], Any], ...] = eqx.field(static=True)
    description: str = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    def __getitem__(self, bound: str) -> float:
        return dict(zip(self.bounds, self.n.tolist(), strict=True))[bound]

    def radius(self, bound: str, n: Any) -> np.ndarray:
        """The sampling error that a bound allows at these sample sizes."""
        return np.vectorize(dict(zip(self.bounds, self.radii, strict=True))[bound], [float])(np.asarray(n, float))

    def summary(self) -> str:
        return self.description

    def table(self) -> report.Table:
        return {"bound": np.array(self.bounds), "n": self.n, "standing": np.array(self.standing)}

    def plot(
        self, ax: "Axes | None" = None, *, label: str | None = None, bounds: Sequence[str] | None = None
    ) -> "Axes":
        """The error that each bound allows, against n. On the axes of an error curve, it spans that curve's sizes."""
        ax = report.axes(ax)
        low, high = ax.dataLim.intervalx if ax.has_data() else (10, max(100, 10 * self.n.min()))
        sizes = np.geomspace(max(low, 1), high, 30)
        for bound in self.bounds if bounds is None else bounds:
            ax.plot(
                sizes, self.radius(bound, sizes), "--", label=report.literal(f"{label}: {bound}" if label else bound)
            )
        if ax.get_xscale() != "log":
            ax.set(xscale="log", xlabel="scenarios n", ylabel="largest error allowed")
        ax.set_yscale("log")
        ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
        return ax


def plan(
    model: AbstractModel,
    policies: Policies,
    epsilon: float,
    delta: float = 0.05,
    *,
    std: float | None = None,
    dimension: int | None = None,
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
        horizon: as for `certify`.
    """
    model, policies = as_model(model), as_policy(policies)
    epsilon, delta = sampler.as_epsilon(epsilon), float(sampler.as_delta(delta))
    horizon = horizon_for_radius(model, (policies,), epsilon) if horizon is None else horizon
    known = premises(model, (policies,), horizon, 2**31, only_these=False)
    radius = float(sampler.radius_within(known, epsilon).min())
    span, worst = float(np.max(known.high - known.low)), float(np.max(known.std))
    std = worst if std is None else float(within("std", std, lambda x: x >= 0, "at least 0"))
    level = math.log(2 * policies.size * known.low.size / delta)
    rows: list[tuple[str, str, Callable[[Any], Any], float]] = []

    def add(name: str, standing: str, error: Callable[[Any], Any]) -> None:
        rows.append((name, standing, error, least_size(error, radius)))

    add("normal approximation", "asymptotic only", lambda n: -special.ndtri(math.exp(-level)) * std / np.sqrt(n))
    for bound in (Betting(), EmpiricalBernstein(), Hoeffding()) if known.bounded else (Catoni(), MedianOfMeans()):
        adapts = isinstance(bound, Betting | EmpiricalBernstein)
        error = partial(bound.radius, level=level, span=span, std=std if adapts else worst)
        add(bound.name, _ESTIMATE if adapts else _SURE, error)
    if known.bounded and (dimension is not None or isinstance(policies, Mixture)):
        counted = Counting(dimension).fitted(model, policies, horizon)
        add(counted.name, _CLASS, partial(counted.radius, level=math.log(2 / delta), span=span, std=std))
        if isinstance(model, MDP | POMDP) and model.discount < 1 and span > 0:
            rows.append(_as_printed(model, is_markov(policies), counted.dimension, epsilon, delta))
    names, standing, radii, sizes = zip(*rows, strict=True)
    description = (
        f"Scenarios of {horizon:,} steps to put {policies.size * known.low.size:,} values within {epsilon:g} at "
        f"delta = {delta:g}, for returns that span {span:.4g} with a standard deviation of {std:.4g}."
    )
    return Plan(np.array(sizes), names, standing, radii, description)


def _as_printed(
    model: MDP | POMDP, markov: bool, dimension: int, epsilon: float, delta: float
) -> tuple[str, str, Callable[[Any], Any], float]:
    """With K = 2, the least that the theorems allow, if the model's own is infinite."""
    mdp, first = (model, markov) if isinstance(model, MDP) else (model.mdp, False)
    rewards, growth = np.asarray(mdp.outcome_reward)[np.asarray(mdp.probability) > 0], printed.growth_constant(mdp)
    size = partial(
        printed.theorem_1_as_printed if first else printed.theorem_2_as_printed,
        delta=delta,
        discount=float(mdp.discount),
        reward_bound=float(rewards.max(initial=0) - rewards.min(initial=0)),
        dimension=dimension,
        growth=growth if growth < math.inf else 2,
    )

    def error(n: float) -> float:
        candidates = np.geomspace(1e-6 * epsilon, 1e12 * epsilon, 2)
        for _ in range(30):
            middle = np.sqrt(candidates.prod())
            candidates[int(size(middle) <= n)] = middle
        return candidates[1]

    standing = "not a guarantee" + ("" if growth < math.inf else "; K is infinite, and 2 is used")
    return f"Theorem {1 if first else 2} as printed", standing, error, size(epsilon)
