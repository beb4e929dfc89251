"""Policies without memory, and the tables that they reduce to over a finite set of states."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree, UInt32

from pacjax._base.backend import stage, take
from pacjax._base.checks import Fault, as_array, find, namespace, raise_faults, real_dtype, require
from pacjax._sampling import distribution
from pacjax._sampling.distribution import Distribution
from pacjax.policies._interface import AbstractPolicy

_ROW = "The action probabilities in state {}"


class AbstractReactivePolicy(AbstractPolicy):
    """A policy whose action depends on the current observation alone."""

    @property
    def is_discrete(self) -> bool:
        return True

    @abc.abstractmethod
    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        """The distribution of the action. A deterministic policy has to be told `num_actions`."""

    def act(self, observation: PyTree, noise: UInt32[Array, " draws"]) -> PyTree:
        """The action at quantile `noise[0]` of its distribution."""
        return distribution.trusted(self.probabilities_at(observation)).draw(0, noise[0]).astype(jnp.int32)

    def step(self, memory: None, observation: PyTree, noise: UInt32[Array, " draws"]) -> tuple[PyTree, None]:
        return self.act(observation, noise), None

    def tabulate(self, num_states: int, num_actions: int) -> tuple["Tabular | Deterministic", list[Fault]]:
        states = jnp.arange(num_states, dtype=jnp.int32)
        table = jax.vmap(lambda state: self.probabilities_at(state, num_actions))(states)
        return checked_table(table, num_states, num_actions)


class Tabular(AbstractReactivePolicy):
    """Action probabilities for each state, of shape `(..., S, A)`; leading axes are a batch.

    Rows may sum to within 1e-4 of 1 and are renormalised. The sampling thresholds are computed
    here, once: to change the probabilities, make a new policy. To train, use `Softmax`.
    """

    rows: Distribution

    def __init__(self, probabilities: Float[ArrayLike, "*batch S A"] | Distribution | Any) -> None:
        if isinstance(probabilities, Distribution):
            self.rows = probabilities
            return
        table = _with_axes("probabilities", as_array("probabilities", probabilities), "S", "A")
        self.rows = distribution.checked(table, f"The action probabilities {_which(table.ndim - 2)}in state {{}}")

    @classmethod
    def unchecked(cls, probabilities: Float[Array, "*batch S A"]) -> "Tabular":
        """A table from rows that are known to sum to about 1, such as those of a softmax."""
        return Tabular(distribution.trusted(probabilities))

    @property
    def probabilities(self) -> Float[Array, "*batch S A"]:
        return self.rows.probability

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.probabilities.shape[:-2]

    @property
    def is_lookup(self) -> bool:
        return True

    def accepts(self, observation: PyTree) -> Bool[Array, ""]:
        return in_table(observation, self.probabilities.shape[-2])

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        return self.probabilities[observation]

    def act(self, observation: PyTree, noise: UInt32[Array, " draws"]) -> Int[Array, ""]:
        index = self.rows.draw(observation, noise[0]).astype(jnp.int32)
        return index - jnp.asarray(observation, jnp.int32) * self.probabilities.shape[-1]

    def tabulate(self, num_states: int, num_actions: int) -> tuple["Tabular", list[Fault]]:
        _check_fit(self.probabilities.shape, (num_states, num_actions))
        return self, []

    def as_tabular(self, num_actions: int) -> "Tabular":
        return self

    def uses(self, num_actions: int) -> Bool[Array, "*batch S A"]:
        return self.probabilities > 0


class Deterministic(AbstractReactivePolicy):
    """One action for each state, of shape `(..., S)`; leading axes are a batch."""

    actions: Int[Array, "*batch S"]

    def __init__(self, actions: Int[ArrayLike, "*batch S"] | Any) -> None:
        table = _with_axes("actions", as_array("actions", actions, "biu"), "S")
        if namespace(table) is not jnp and table.dtype.itemsize > 4:  # before narrowing can hide it
            require(None, abs(table) < 2**31, "Action {value:g} is out of range.", table)
        self.actions = jnp.asarray(table, jnp.int32)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.actions.shape[:-1]

    @property
    def is_lookup(self) -> bool:
        return True

    def accepts(self, observation: PyTree) -> Bool[Array, ""]:
        return in_table(observation, self.actions.shape[-1])

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        return one_hot(self.actions[observation], num_actions)

    def act(self, observation: PyTree, noise: UInt32[Array, " draws"]) -> Int[Array, ""]:
        return stage(take(self.actions, jnp.asarray(observation)))

    def tabulate(self, num_states: int, num_actions: int) -> tuple["Deterministic", list[Fault]]:
        _check_fit(self.actions.shape, (num_states,))
        message = f"The action in state {{}} is {{value:.0f}}, but actions run from 0 to {num_actions - 1}."
        return self, [find(self.actions.astype(jnp.uint32) >= num_actions, message, self.actions)]

    def as_tabular(self, num_actions: int) -> Tabular:
        return Tabular(distribution.trusted(one_hot(self.actions, num_actions)))

    def uses(self, num_actions: int) -> Bool[Array, "*batch S A"]:
        return self.actions[..., None] == jnp.arange(num_actions)


class Softmax(AbstractReactivePolicy):
    """Logits for each state, of shape `(..., S, A)`. A logit of `-inf` rules its action out."""

    logits: Float[Array, "*batch S A"]

    def __init__(self, logits: Float[ArrayLike, "*batch S A"] | Any) -> None:
        table = _with_axes("logits", as_array("logits", logits), "S", "A")
        top = table.max(-1)
        message = f"The largest logit {_which(table.ndim - 2)}in state {{}} is {{value}}; it must be finite."
        fault = find(~namespace(top).isfinite(top), message, top)
        self.logits = raise_faults(jnp.asarray(table, real_dtype()), [fault])

    @property
    def probabilities(self) -> Float[Array, "*batch S A"]:
        return jax.nn.softmax(self.logits)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.logits.shape[:-2]

    def accepts(self, observation: PyTree) -> Bool[Array, ""]:
        return in_table(observation, self.logits.shape[-2])

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        return jax.nn.softmax(self.logits[observation])

    def prepared(self) -> Tabular:
        return Tabular(distribution.trusted(self.probabilities))

    def tabulate(self, num_states: int, num_actions: int) -> tuple[Tabular, list[Fault]]:
        return checked_table(self.probabilities, num_states, num_actions)


def checked_table(table: Float[Array, "S A"], num_states: int, num_actions: int) -> tuple[Tabular, list[Fault]]:
    _check_fit(table.shape, (num_states, num_actions))
    table = table.astype(real_dtype())
    return Tabular(distribution.trusted(table)), distribution.row_faults(table, _ROW)


def is_markov(policy: AbstractPolicy) -> bool:
    """Whether one table of action probabilities describes the policy."""
    return isinstance(policy, AbstractReactivePolicy) and policy.is_discrete


def one_hot(action: Int[Array, "..."], num_actions: int | None) -> Float[Array, "... A"]:
    if num_actions is None:
        raise ValueError("Mixing deterministic policies on a Simulator needs Mixture(..., num_actions=...).")
    return jax.nn.one_hot(action, num_actions, dtype=real_dtype())


def is_index(value: PyTree) -> bool:
    return getattr(value, "shape", None) == () and value.dtype.kind in "biu"


def in_table(observation: PyTree, size: int) -> Bool[Array, ""]:
    if not is_index(observation):
        raise TypeError(
            f"A table policy needs one integer as its observation, not {jax.tree.map(jax.typeof, observation)}. "
            "Give the Simulator an `observe` function, or use policies.Function."
        )
    return (observation >= 0) & (observation.astype(jnp.int32) < size)


def _with_axes(name: str, table: Any, *axes: str) -> Any:
    if table.ndim < len(axes) or table.size == 0:
        raise ValueError(f"{name} must have shape (..., {', '.join(axes)}) and not be empty; got {table.shape}.")
    return table


def _which(batch_ndim: int) -> str:
    return f"of policy {', '.join(['{}'] * batch_ndim)} " if batch_ndim else ""


def _check_fit(shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        names = "(states, actions)" if len(wanted) == 2 else "(states,)"
        raise ValueError(f"Each policy's table has shape {shape}, but the model needs {names} = {wanted}.")
