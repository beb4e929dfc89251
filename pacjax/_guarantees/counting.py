"""A bound over a whole class of policies, from counting the ways in which it can act on a sample."""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from pacjax._base.checks import as_count
from pacjax._models.average import undecorated
from pacjax._models.chain import InducedChain
from pacjax._models.game import MarkovGame
from pacjax._models.interface import AbstractModel
from pacjax._stats.confidence import AbstractBound, Goal, History, Interval
from pacjax._stats.summary import merge
from pacjax.policies._combined import Mixture
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._tables import is_markov


class Counting(eqx.Module):
    """One margin that holds for infinitely many policies, even those picked after seeing the scenarios.

    Args:
        dimension: the pseudo-dimension of the class's cumulative action probabilities. For a convex class that is
            its affine dimension. For a `Mixture` the default is one less than the number of base policies, and
            the class is all their mixtures. The number of a softmax's parameters does not qualify.
    """

    dimension: int | None = eqx.field(static=True)

    def __init__(self, dimension: int | None = None) -> None:
        self.dimension = None if dimension is None else as_count("dimension", dimension, least=0)

    def fitted(self, model: AbstractModel, policies: AbstractPolicy, horizon: int) -> "Counted":
        dimension = self.dimension
        if dimension is None and not isinstance(policies, Mixture):
            raise ValueError("Only a Mixture tells its class. For other policies, pass Counting(dimension).")
        dimension = policies.weights.shape[-1] - 1 if dimension is None else dimension  # pyright: ignore[reportAttributeAccessIssue]
        inner: Any = undecorated(model)
        if isinstance(inner, MarkovGame) or policies.draws > 1:
            raise ValueError("The counting bound is for one player whose only random choice is the action.")
        if isinstance(inner, InducedChain):
            return Counted(dimension, math.log(horizon * inner.order.size))
        if inner.is_tabular and is_markov(policies):
            return Counted(dimension, math.log(horizon * inner.available.size))
        actions = getattr(inner, "num_actions", None) or getattr(policies, "num_actions", None)
        if actions is None:
            raise ValueError("The counting bound needs the Simulator's num_actions.")
        return Counted(dimension, (horizon + 1) * math.log(actions))


class Counted(AbstractBound):
    """Sauer's lemma, Massart's and McDiarmid's, for `exp(log_tests)` comparisons in each scenario."""

    name: ClassVar[str] = "counting"
    anytime: ClassVar[bool] = False
    dimension: int = eqx.field(static=True)
    log_tests: float = eqx.field(static=True)

    def interval(self, history: History, goal: Goal) -> Interval:
        whole = merge(history.segments, 0)
        radius = goal.span * self._unit_radius(jnp, whole.size, goal.level)
        return Interval(whole.mean, whole.mean - radius, whole.mean + radius)

    def radius(self, n: Any, level: float, span: float, std: float) -> Any:
        return span * self._unit_radius(np, n, level)

    def _unit_radius(self, xp: Any, n: Any, level: Any) -> Any:
        patterns = self.dimension * (1 + xp.maximum(xp.log(n / max(self.dimension, 1)) + self.log_tests, 0))
        return xp.sqrt(2 * patterns / n) + xp.sqrt(level / (2 * n))
