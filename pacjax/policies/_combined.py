"""Policies made from other policies."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree, UInt32

from pacjax._base.checks import Fault, as_array
from pacjax._sampling import distribution
from pacjax.policies._interface import AbstractPolicy, Shared, map_batched, over_policies
from pacjax.policies._tables import AbstractReactivePolicy, Tabular, is_markov


class Mixture(AbstractReactivePolicy):
    """Convex mixtures: in each state, the action's distribution is `sum_k weights[k] * base[k]`.

    Args:
        base: a batch of shape `(K,)` of policies without memory, shared by all the mixtures.
        weights: of shape `(..., K)`, each row summing to 1; leading axes are a batch.
        num_actions: needed only to mix deterministic policies on a `Simulator`.
    """

    base: Shared[Any]
    weights: Float[Array, "*batch K"]
    num_actions: int | None = eqx.field(static=True)

    def __init__(
        self, base: AbstractPolicy, weights: Float[ArrayLike, "*batch K"] | Any, *, num_actions: int | None = None
    ) -> None:
        if not is_markov(base):
            raise TypeError("base must be a batch of memoryless policies over discrete actions: see policies.stack.")
        table = as_array("weights", weights)
        if len(base.batch_shape) != 1 or table.shape[-1:] != base.batch_shape:
            raise ValueError(f"weights {table.shape} must end in the one batch axis of base {base.batch_shape}.")
        self.base = Shared(base)
        self.weights = distribution.checked(table, "The mixture weights" + " {}" * (table.ndim - 1)).probability
        self.num_actions = num_actions

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.weights.shape[:-1]

    def accepts(self, observation: PyTree) -> Bool[Array, ""] | None:
        each = over_policies(lambda policy: policy.accepts(observation), self.base.value)()
        return None if each is None else each.all()

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        count = num_actions or self.num_actions
        return self._mix(over_policies(lambda p: p.probabilities_at(observation, count), self.base.value)())

    def tabulate(self, num_states: int, num_actions: int) -> tuple[Tabular, list[Fault]]:
        tables, faults = over_policies(lambda p: p.tabulate(num_states, num_actions), self.base.value)()
        mixed = self._mix(tables.as_tabular(num_actions).probabilities)
        return Tabular(distribution.trusted(mixed)), [_first_of(fault, "Base policy") for fault in faults]

    def _mix(self, tables: Float[Array, "K ..."]) -> Float[Array, "..."]:
        return jnp.tensordot(self.weights, tables, 1, precision="highest")


class NonStationary(AbstractPolicy):
    """Follow `stages[..., t]` at step t, and the last stage from then on.

    `stages` is a batch of policies without memory, whose last batch axis is time.
    """

    stages: Any

    def __check_init__(self) -> None:
        if not (isinstance(self.stages, AbstractReactivePolicy) and self.stages.batch_shape):
            raise TypeError("stages must be a batch of memoryless policies, whose last batch axis is time.")

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.stages.batch_shape[:-1]

    @property
    def actions(self) -> Int[Array, "*batch S"]:
        """The actions of the first step, if the stages are `Deterministic`."""
        return self.stages.actions[..., 0, :]

    @property
    def draws(self) -> int:
        return self.stages.draws

    @property
    def is_lookup(self) -> bool:
        return self.stages.is_lookup

    @property
    def is_discrete(self) -> bool:
        return self.stages.is_discrete

    def init(self, noise: UInt32[Array, " draws"]) -> Int[Array, ""]:
        return jnp.zeros((), jnp.int32)

    def step(self, memory: Int[Array, ""], observation: PyTree, noise: Array) -> tuple[PyTree, Int[Array, ""]]:
        if self.is_lookup:  # one long table, so that no lane copies a whole stage
            states = jax.tree.leaves(self.stages)[0].shape[1]
            table = map_batched(lambda x: x.reshape(-1, *x.shape[2:]), self.stages)
            action = table.act(memory * states + observation, noise)
        else:
            action = map_batched(lambda x: x[memory], self.stages).act(observation, noise)
        return action, jnp.minimum(memory + 1, len(self.stages) - 1)

    def prepared(self) -> "NonStationary":
        return NonStationary(self.stages.prepared())

    def tabulate(self, num_states: int, num_actions: int) -> tuple["NonStationary", list[Fault]]:
        tables, faults = over_policies(lambda stage: stage.tabulate(num_states, num_actions), self.stages)()
        return NonStationary(tables), [_first_of(fault, "Stage") for fault in faults]

    def uses(self, num_actions: int) -> Bool[Array, "*batch S A"]:
        return self.stages.uses(num_actions).any(-3)

    def accepts(self, observation: PyTree) -> Bool[Array, ""] | None:
        return map_batched(lambda x: x[0], self.stages).accepts(observation)


class OneOf(AbstractReactivePolicy):
    """`options[index]`: what `stack` makes of policies of different kinds. Each lane runs every option."""

    options: Shared[tuple[AbstractReactivePolicy, ...]]
    index: Int[Array, "*batch"]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.index.shape

    @property
    def draws(self) -> int:
        return max(option.draws for option in self.options.value)

    @property
    def is_discrete(self) -> bool:
        return all(option.is_discrete for option in self.options.value)

    def accepts(self, observation: PyTree) -> Bool[Array, ""] | None:
        each = [option.accepts(observation) for option in self.options.value]
        if all(answer is None for answer in each):
            return None
        return self._pick([True if answer is None else answer for answer in each])

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        return self._pick([option.probabilities_at(observation, num_actions) for option in self.options.value])

    def act(self, observation: PyTree, noise: UInt32[Array, " draws"]) -> PyTree:
        return self._pick([option.act(observation, noise) for option in self.options.value])

    def tabulate(self, num_states: int, num_actions: int) -> tuple[Tabular, list[Fault]]:
        tables, faults = [], []
        for position, option in enumerate(self.options.value):
            table, found = option.tabulate(num_states, num_actions)
            tables.append(table.as_tabular(num_actions))
            mine = self.index == position
            faults += [eqx.tree_at(lambda f: f.found, fault, fault.found & mine) for fault in found]
        return self._pick(tables), faults

    def _pick(self, each: list[PyTree]) -> PyTree:
        return jax.tree.map(lambda *xs: jnp.stack(xs)[self.index], *each)


def _first_of(faults: Fault, name: str) -> Fault:
    """The first of a batch of faults, with its place in the batch named in the message."""
    one, place = faults.first(0), jnp.argmax(faults.found, keepdims=True).astype(jnp.int32)
    return Fault(one.found, jnp.concatenate([place, one.position]), one.value, f"{name} {{}}: {one.message}")
