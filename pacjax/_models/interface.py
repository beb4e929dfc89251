"""What the rollout loop asks of a model."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
from jaxtyping import Array, Bool, Float, PyTree, UInt32

from pacjax._base.checks import Fault, as_real, real_dtype
from pacjax.policies._interface import AbstractPolicy


class Step(NamedTuple):
    """The outcome of one action.

    Attributes:
        state: the next state.
        reward: a scalar, or a vector with one entry for each player.
        done: whether the episode ends here; `None` in a model whose episodes never end.
        action: the action taken, if the model drew it from what the policy handed over.
    """

    state: PyTree
    reward: Float[Array, "*players"]
    done: Bool[Array, ""] | None = None
    action: PyTree = None


class AbstractModel(eqx.Module):
    """Dynamics as pure functions of raw random bits, written for one trajectory.

    A model that hides its state keeps the latest observation in it and overrides `observe`. A
    model of several players takes and shows tuples, and pays a vector.
    """

    discount: eqx.AbstractVar[Float[Array, ""]]

    @property
    @abc.abstractmethod
    def draws(self) -> int:
        """How many words of noise `step` receives."""

    @property
    def init_draws(self) -> int:
        """How many words of noise `init` receives."""
        return 1

    @property
    def cost(self) -> bool:
        """Whether rewards are costs, so that the best policy has the least value."""
        return False

    @property
    def sign(self) -> int:
        """The factor that makes a larger value better."""
        return -1 if self.cost else 1

    @property
    def time_limit(self) -> int | None:
        """The number of steps after which every episode is cut off, if there is one."""
        return None

    def weights(self, t: UInt32[Array, " steps"], horizon: int) -> Float[Array, " steps"]:
        """What the rewards of these steps count for in a return."""
        return self.discount ** t.astype(real_dtype())

    @abc.abstractmethod
    def init(self, noise: UInt32[Array, " init_draws"]) -> PyTree:
        """The first state."""

    @abc.abstractmethod
    def step(self, state: PyTree, action: PyTree, noise: UInt32[Array, " draws"]) -> Step: ...

    def observe(self, state: PyTree) -> PyTree:
        """What the policy sees."""
        return state

    def allows(self, state: PyTree, action: PyTree) -> Bool[Array, ""] | None:
        """Whether the action exists in this state; `None` if all do."""
        return None

    def reward_bound(self) -> Float[Array, ""] | None:
        """A bound on the size of any step's expected reward, if one is known."""
        return None

    # The rest concerns only speed and gradients.

    @property
    def is_lookup(self) -> bool:
        """Whether `step` consists of table lookups and element-wise arithmetic alone."""
        return False

    @property
    def is_tabular(self) -> bool:
        """Whether states are drawn from tables, so that returns have no pathwise gradient."""
        return False

    def binds(self, policies: AbstractPolicy) -> bool:
        """Whether `bind` takes these policies. If not, the loop checks each step instead."""
        return False

    def bind(self, policy: AbstractPolicy) -> tuple[AbstractPolicy, list[Fault]]:
        """One policy as the tables that run fastest on this model, and what is wrong with it."""
        return policy, []

    @property
    def bind_work(self) -> int:
        """About how many table entries `bind` touches for one policy: no fewer than there are actions."""
        return 0

    def for_crowd(self, policies: int) -> "AbstractModel | None":
        """A form that is faster when this many policies step through one scenario together, if any."""
        return None


def as_model(model: Any) -> AbstractModel:
    if not isinstance(model, AbstractModel):
        hint = " Convert it with pacjax.from_gymnasium." if hasattr(model, "unwrapped") else ""
        raise TypeError(f"Expected a model, such as an MDP or a Simulator, not {type(model).__name__}.{hint}")
    return model


def as_discount(discount: Any) -> Float[Array, ""]:
    value = as_real("discount", discount, lambda x: (x >= 0) & (x <= 1), "in [0, 1]")
    if value.ndim:
        raise ValueError(f"discount must be one number, not an array of shape {value.shape}.")
    return value
