"""What a policy is, and how a batch of policies is laid out."""

import abc
import math
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeAlias, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, PyTree, UInt32

from pacjax._base.checks import Fault, as_jax, indexed, namespace, reshaped, to_device
from pacjax._base.functions import overrides

T = TypeVar("T")
P = TypeVar("P", bound="AbstractPolicy")

Noise: TypeAlias = UInt32[Array, " _draws"]
"""A policy's random bits for one step."""


class Shared(eqx.Module, Generic[T]):
    """A part of a policy that the whole batch shares, so that its arrays have no batch axes.

    Args:
        value: any pytree.

    Attributes:
        value: the same.

    Examples:
        >>> class Column(pj.policies.AbstractPolicy):
        ...     table: pj.policies.Shared
        ...     column: jax.Array
        ...     batch_shape = property(lambda self: self.column.shape)
        ...     def step(self, memory, observation, noise):
        ...         return self.table.value[observation, self.column], None
        >>> batch = Column(pj.policies.Shared(jnp.zeros((6, 3), int)), jnp.arange(3))
        >>> batch[0].table.value.shape
        (6, 3)
    """

    value: T

    def __init__(self, value: T) -> None:
        self.value = value


class AbstractPolicy(eqx.Module):
    """A batch of policies. To add a kind, write `batch_shape` and `step`, and `init` if it has memory.

    Every array in it starts with the axes `batch_shape`, unless it is inside a `Shared`. The methods
    are written for one policy; the simulator maps them over the batch.

    Examples:
        >>> class Cycle(pj.policies.AbstractPolicy):
        ...     period: jax.Array
        ...     batch_shape = property(lambda self: self.period.shape)
        ...     def init(self, noise):
        ...         return 0
        ...     def step(self, memory, observation, noise):
        ...         return memory % self.period, memory + 1
        >>> paths = pj.rollout(pj.domains.river_swim(), Cycle(jnp.array([1, 2])), pj.Scenarios(key, 1, 4))
        >>> paths.actions[:, 0].tolist()
        [[0, 0, 0, 0], [0, 1, 0, 1]]
    """

    @property
    @abc.abstractmethod
    def batch_shape(self) -> tuple[int, ...]:
        """The axes of the batch; `()` for one policy."""

    @property
    def draws(self) -> int:
        """How many words of noise `init` and `step` receive."""
        return 1

    def init(self, noise: Noise) -> PyTree:
        """Start an episode.

        Args:
            noise: `draws` random words.

        Returns:
            The first memory; by default `None`.
        """
        return None

    @abc.abstractmethod
    def step(self, memory: PyTree, observation: PyTree, noise: Noise) -> tuple[PyTree, PyTree]:
        """Choose an action.

        Args:
            memory: what `init` or the last step returned.
            observation: what the model shows.
            noise: `draws` random words.

        Returns:
            The action, and the memory for the next step.
        """

    def accepts(self, observation: PyTree) -> Bool[Array, ""] | None:
        """Whether the policy is defined at an observation. A simulation that meets one where it is not raises.

        Args:
            observation: what the model shows.

        Returns:
            The answer, or `None` if it always is.
        """
        return None

    def _has_chosen(self, action: PyTree) -> Bool[Array, ""] | None:
        """As `accepts`, for a policy that can tell only after its step, from the action that it gave."""
        return None

    # Tables give exact values, and let a tabular model check a policy once in place of at every step.

    @property
    def is_discrete(self) -> bool:
        """Whether `tabulate` is available."""
        return False

    def tabulate(self, num_states: int, num_actions: int) -> tuple[Any, list[Fault]]:
        """One policy as tables over integer observations.

        Args:
            num_states: the number of observations.
            num_actions: the number of actions.

        Returns:
            A `Tabular`, `Deterministic`, `NonStationary` or `Controller` that acts as this policy does, and what is
            wrong with it. The first has a method `uses(num_actions)` that flags the (state, action) pairs it may play.

        Raises:
            TypeError: if `is_discrete` is false.
            ValueError: if the policy's own tables have other sizes.
        """
        raise no_tables(self)

    # The next three concern only speed.

    @property
    def is_lookup(self) -> bool:
        """Whether `step` consists of table lookups and element-wise arithmetic alone."""
        return False

    def prepared(self) -> "AbstractPolicy":
        """Do once what every step would repeat.

        Returns:
            The same behaviour in the form that steps fastest.
        """
        return self

    def packed(self, most_actions: int) -> "AbstractPolicy":
        """Give up everything but stepping, for speed.

        Args:
            most_actions: at least the number of actions.

        Returns:
            A tabulated policy in a form that only steps, if that is faster.
        """
        return self

    # A batch behaves as an array of policies.

    @property
    def size(self) -> int:
        """The number of policies in the batch."""
        return math.prod(self.batch_shape)

    def reshape(self: P, *shape: int) -> P:
        """Change the batch axes, as NumPy does.

        Args:
            shape: the new sizes, one of which may be -1.

        Returns:
            The same policies.

        Raises:
            ValueError: if the sizes are for another number of policies.
        """
        # Items of no bytes let NumPy resolve -1 and check the sizes, at no cost.
        blank = np.empty((*self.batch_shape, 1), "V0")
        new_shape = blank.reshape(*shape, 1).shape[:-1]
        batch_ndim = len(self.batch_shape)
        return map_batched(lambda array: reshaped(array, (*new_shape, *array.shape[batch_ndim:])), self)

    def __getitem__(self: P, index: Any) -> P:
        """Index the batch axes, as NumPy does."""
        if not self.batch_shape:
            raise IndexError("This is one policy, not a batch.")
        places = namespace(index).arange(self.size).reshape(self.batch_shape)
        return members_at(self.reshape(self.size), places[index])

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("This is one policy, not a batch.")
        return self.batch_shape[0]

    def __iter__(self: P) -> Iterator[P]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        # Without this, Python would ask `__len__`, which one policy lacks.
        return True


_BEHAVIOUR = ("init", "step", "accepts", "act", "probabilities_at", "probabilities")


def behaves_as(policy: object, *kinds: type) -> bool:
    """Whether `policy` is of one of these classes, and not of a subclass that changes how it acts.

    Whatever infers a policy's behaviour from its fields must ask this, and not `isinstance`.
    """
    for kind in kinds:
        if type(policy) is kind:
            return True
        if isinstance(policy, kind):
            methods = [name for name in _BEHAVIOUR if hasattr(kind, name)]
            return not overrides(policy, kind, *methods)
    return False


def no_tables(policy: AbstractPolicy) -> TypeError:
    return TypeError(
        f"This {type(policy).__name__} policy cannot be tabulated, because it has its own noise or memory, or "
        "overrides act, step or init. So it has no exact value: use evaluate or certify. A policy without memory can "
        "have one if it overrides probabilities_at alone."
    )


def require_discrete(policy: AbstractPolicy) -> None:
    if not policy.is_discrete:
        raise no_tables(policy)


def is_shared(node: object) -> bool:
    return isinstance(node, Shared)


def map_batched(function: Callable[..., Any], policy: T, *others: T) -> T:
    """Map over the arrays that have batch axes."""

    def apply(leaf: object, *more: object) -> object:
        return function(leaf, *more) if eqx.is_array(leaf) else leaf

    return jax.tree.map(apply, policy, *others, is_leaf=is_shared)


def members_at(batch: T, index: Any) -> T:
    """Index the first batch axis. The index may be traced, even if the batch holds NumPy arrays."""
    return map_batched(lambda array: indexed(as_jax("A policy's array", array), index), batch)


def split_batched(policy: T) -> tuple[T, T]:
    """The arrays that have batch axes, and the rest, for `eqx.combine`."""
    return eqx.partition(policy, eqx.is_array, is_leaf=is_shared)


def over_policies(
    function: Callable[..., Any], policies: AbstractPolicy, in_axes: tuple[Any, ...] = ()
) -> Callable[..., Any]:
    """`function(policy, *arguments)`, mapped over the first batch axis and `in_axes` of the arguments."""
    batched, rest = split_batched(policies)

    def of_one(arrays: PyTree, *arguments: PyTree) -> PyTree:
        policy = eqx.combine(arrays, rest, is_leaf=is_shared)
        return function(policy, *arguments)

    def of_all(*arguments: PyTree) -> PyTree:
        return jax.vmap(of_one, (0, *in_axes))(batched, *arguments)

    return of_all


def batch_marker(shape: tuple[int, ...] = ()) -> Bool[Array, "... 0"]:
    """An empty array that records the batch axes of a policy whose own arrays cannot tell."""
    return to_device(np.zeros((*shape, 0), bool))  # pyright: ignore[reportReturnType]
