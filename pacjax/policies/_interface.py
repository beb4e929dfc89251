"""What a policy is, and how a batch of policies is laid out."""

import abc
import math
from collections.abc import Callable, Iterator
from typing import Any, Generic, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree, UInt32

from pacjax._base.checks import Fault, is_traced

T = TypeVar("T")


class Shared(eqx.Module, Generic[T]):
    """A part of a policy that the whole batch shares, so that its arrays have no batch axes."""

    value: T


class AbstractPolicy(eqx.Module):
    """A batch of policies.

    Every array in it starts with the axes `batch_shape`, unless it is inside a `Shared`. The methods
    are written for one policy; the simulator maps them over the batch.
    """

    @property
    @abc.abstractmethod
    def batch_shape(self) -> tuple[int, ...]: ...

    @property
    def draws(self) -> int:
        """How many words of noise `init` and `step` receive."""
        return 1

    @property
    def is_lookup(self) -> bool:
        """Whether `step` consists of table lookups and element-wise arithmetic alone."""
        return False

    def init(self, noise: UInt32[Array, " draws"]) -> PyTree:
        """The memory at the start of an episode."""
        return None

    @abc.abstractmethod
    def step(self, memory: PyTree, observation: PyTree, noise: UInt32[Array, " draws"]) -> tuple[PyTree, PyTree]:
        """The action, and the memory for the next step."""

    def accepts(self, observation: PyTree) -> Bool[Array, ""] | None:
        """Whether the policy is defined at this observation; `None` if it always is."""
        return None

    def prepared(self) -> "AbstractPolicy":
        """The same behaviour in the form that steps fastest."""
        return self

    @property
    def is_discrete(self) -> bool:
        """Whether `tabulate` is available."""
        return False

    def tabulate(self, num_states: int, num_actions: int) -> tuple[Any, list[Fault]]:
        """One policy as tables over integer observations, and what is wrong with it.

        The result has a method `uses(num_actions)` that flags the (state, action) pairs it may play.
        """
        raise TypeError(f"A {type(self).__name__} policy with its own noise or memory cannot be tabulated.")

    def packed(self, most_actions: int) -> "AbstractPolicy":
        """A tabulated policy in a form that only steps, if that is faster."""
        return self

    @property
    def size(self) -> int:
        """The number of policies in the batch."""
        return math.prod(self.batch_shape)

    def reshape(self, *shape: int) -> Self:
        """The same policies with other batch axes."""
        axes = len(self.batch_shape)
        shape = np.empty((*self.batch_shape, 1), "V0").reshape(*shape, 1).shape[:-1]
        return map_batched(lambda x: x.reshape(*shape, *x.shape[axes:]), self)

    def __getitem__(self, index: Any) -> Self:
        """Index the batch axes, as NumPy does."""
        if not self.batch_shape:
            raise IndexError("This is one policy, not a batch.")
        xp = jnp if is_traced(index) else np
        chosen = xp.arange(self.size).reshape(self.batch_shape)[index]
        return map_batched(lambda x: jnp.asarray(x)[chosen], self.reshape(self.size))

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("This is one policy, not a batch.")
        return self.batch_shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return True


_BEHAVIOUR = ("init", "step", "act", "probabilities_at", "probabilities", "accepts")


def behaves_as(policy: object, *kinds: type) -> bool:
    """Whether `policy` is of one of these classes, and not of a subclass that changes how it acts."""
    own = type(policy)
    return any(
        isinstance(policy, kind)
        and all(getattr(own, name) is getattr(kind, name) for name in _BEHAVIOUR if hasattr(kind, name))
        for kind in kinds
    )


def is_shared(node: Any) -> bool:
    return isinstance(node, Shared)


def map_batched(function: Callable[..., Any], policy: T, *others: T) -> T:
    """Map over the arrays that have batch axes."""

    def apply(leaf: Any, *more: Any) -> Any:
        return function(leaf, *more) if eqx.is_array(leaf) else leaf

    return jax.tree.map(apply, policy, *others, is_leaf=is_shared)


def split_batched(policy: T) -> tuple[T, T]:
    """The arrays that have batch axes, and the rest, for `eqx.combine`."""
    return eqx.partition(policy, eqx.is_array, is_leaf=is_shared)


def over_policies(function: Callable[..., T], policies: AbstractPolicy, in_axes: tuple[Any, ...] = ()) -> Any:
    """`function(policy, *arguments)`, mapped over the first batch axis and `in_axes` of the arguments."""
    batched, rest = split_batched(policies)

    def one(part: PyTree, *arguments: PyTree) -> T:
        return function(eqx.combine(part, rest, is_leaf=is_shared), *arguments)

    return lambda *arguments: jax.vmap(one, (0, *in_axes))(batched, *arguments)


def batch_marker(shape: tuple[int, ...] = ()) -> Array:
    """An empty array that records the batch axes of a policy whose own arrays cannot tell."""
    return jnp.zeros((*shape, 0), bool)
