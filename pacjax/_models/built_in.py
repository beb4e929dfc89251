"""What the built-in models share: an objective that they hold whole, and ways to wrap another model."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
from jaxtyping import Array, Bool, Float, PyTree, UInt32

from pacjax._base.checks import ArrayInput
from pacjax._base.functions import overrides
from pacjax._base.splitting import is_ours, split
from pacjax._models.interface import AbstractModel, Draws, RewardBounds, Specialisation, Step
from pacjax._objectives.discount import Discount
from pacjax._objectives.discounted import TimeLimited, discounted_sum
from pacjax._objectives.interface import AbstractObjective
from pacjax.policies._interface import AbstractPolicy

if TYPE_CHECKING:
    from pacjax._models.tabular import AbstractTabular


def _replaces(model: AbstractModel, *members: str) -> bool:
    """Whether this is of a user's subclass that replaces one of these members of its built-in class."""
    built_in = next(filter(is_ours, type(model).__mro__))
    return overrides(model, built_in, *members)


def has_own_steps(model: AbstractModel) -> bool:
    """Whether a user's subclass steps otherwise than its built-in class, whose tables then do not describe it."""
    return _replaces(model, "init", "step", "observe", "allows")


def stepping_alike(model: AbstractModel) -> AbstractModel:
    """A model with the same steps, which is the same for any time limit. So one program of steps serves them all."""
    if split(model).is_opaque:  # A user's class may read its limit.
        return model

    def has_limit(node: object) -> bool:
        return isinstance(node, TimeLimited)

    def endless(node: Any) -> object:
        return discounted_sum(node.discount, cost=node.cost, time_limit=None) if has_limit(node) else node

    return jax.tree.map(endless, model, is_leaf=has_limit)


class AbstractBuiltIn(AbstractModel):
    """A model that reads its discount, its sense and its time limit from an objective."""

    own_objective: eqx.AbstractVar[AbstractObjective]

    @property
    def objective(self) -> AbstractObjective:
        if _replaces(self, "discount", "cost", "time_limit"):
            return super().objective
        return self.own_objective

    @property
    def discount(self) -> Float[Array, "..."]:
        """The discount, rounded to JAX's floats. The objective keeps its full precision."""
        return self.own_objective.discount.value

    @property
    def cost(self) -> bool:
        return self.own_objective.cost

    @property
    def time_limit(self) -> int | None:
        return self.own_objective.time_limit


class AbstractSummed(AbstractBuiltIn):
    """A built-in model whose return is a discounted sum."""

    @abc.abstractmethod
    def _with_objective(self, objective: AbstractObjective) -> Self: ...

    def with_discount(self, discount: ArrayInput) -> Self:
        """Change the discount.

        Args:
            discount: in [0, 1].

        Returns:
            A copy of the model with this discount.
        """
        return self._with_objective(discounted_sum(Discount.of(discount), cost=self.cost, time_limit=self.time_limit))

    def with_time_limit(self, time_limit: int | None) -> Self:
        """Change the time limit.

        Args:
            time_limit: the number of steps after which every episode is cut off, or `None` for no limit.

        Returns:
            A copy of the model with this limit.
        """
        return self._with_objective(discounted_sum(self.objective.discount, cost=self.cost, time_limit=time_limit))


class AbstractWrapper(AbstractBuiltIn):
    """A model that is `model` in all that it does not override."""

    model: eqx.AbstractVar[AbstractModel]

    @property
    def own_objective(self) -> AbstractObjective:
        """That of the wrapped model."""
        return self.model.objective

    @property
    def num_actions(self) -> int | tuple[int, ...] | None:
        """That of the wrapped model, if it tells."""
        return getattr(self.model, "num_actions", None)

    @property
    def draws(self) -> int:
        return self.model.draws

    @property
    def init_draws(self) -> int:
        return self.model.init_draws

    @property
    def record_shape(self) -> tuple[int, ...] | None:
        return self.model.record_shape

    def init(self, noise: UInt32[Array, " init_draws"]) -> PyTree:
        return self.model.init(noise)

    def step(self, state: PyTree, action: PyTree, noise: Draws) -> Step:
        return self.model.step(state, action, noise)

    def observe(self, state: PyTree) -> PyTree:
        return self.model.observe(state)

    def allows(self, state: PyTree, action: PyTree) -> Bool[Array, ""] | None:
        return self.model.allows(state, action)

    def reward_bounds(self) -> RewardBounds | None:
        return self.model.reward_bounds()

    def metric_ranges(self) -> Mapping[str, ArrayInput]:
        return self.model.metric_ranges()

    def tables(self) -> "AbstractTabular | None":
        if has_own_steps(self):
            return None
        return self.model.tables()

    def assumptions(self) -> tuple[str, ...]:
        return self.model.assumptions()

    def _specialise(self, policies: AbstractPolicy) -> Specialisation:
        if has_own_steps(self):
            return Specialisation()
        return self.model._specialise(policies)
