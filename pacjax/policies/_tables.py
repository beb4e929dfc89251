"""Policies without memory, and the tables that they reduce to over a finite set of states."""

import abc
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Integer, PyTree

from pacjax._base.backend import stage, take
from pacjax._base.checks import (
    ArrayInput,
    Fault,
    Numbers,
    as_array,
    find,
    in_range,
    namespace,
    owned,
    raise_faults,
    real_dtype,
)
from pacjax._base.functions import as_parameters, assemble, overrides
from pacjax._sampling import distribution
from pacjax._sampling.distribution import Distribution
from pacjax.policies._indices import as_action, as_int32, as_row, in_table, one_hot
from pacjax.policies._interface import AbstractPolicy, Noise, behaves_as, require_discrete
from pacjax.policies._words import InWords


class AbstractReactivePolicy(AbstractPolicy):
    """A policy whose action depends on the current observation alone. Write `batch_shape` and `probabilities_at`.

    Such a policy has exact values. A subclass that overrides `act`, `step` or `init` is simulated as it is written,
    and has none, since its probabilities need no longer describe it. It keeps them if it overrides only `act` and
    either sets `draws` to 0, or sets `is_discrete` to true to vouch that `act` draws from `probabilities_at`.

    Examples:
        >>> class Coin(pj.policies.AbstractReactivePolicy):
        ...     heads: jax.Array
        ...     batch_shape = property(lambda self: self.heads.shape)
        ...     def probabilities_at(self, observation, num_actions=None):
        ...         return jnp.stack([1 - self.heads, self.heads])
        >>> model = pj.MDP(np.ones((1, 2, 1)), [[0, 1]], discount=0.5)
        >>> print(f"{pj.exact_value(model, Coin(jnp.array(0.25))):.3f}")
        0.500
    """

    @abc.abstractmethod
    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        """The distribution of the action.

        Args:
            observation: what the model shows.
            num_actions: their number, if the caller knows it. A deterministic policy has to be told.

        Returns:
            A probability for each action.
        """

    def act(self, observation: PyTree, noise: Noise) -> PyTree:
        """Draw an action.

        Args:
            observation: what the model shows.
            noise: `draws` random words.

        Returns:
            The action at quantile `noise[0]` of its distribution.
        """
        return draw_action(self.probabilities_at(observation), noise)

    def step(self, memory: None, observation: PyTree, noise: Noise) -> tuple[PyTree, None]:
        return self.act(observation, noise), None

    @property
    def is_discrete(self) -> bool:
        if _newer_than_tables(self, "init", "step"):
            return False
        # An `act` that takes no noise can be run in every state, which gives its table.
        return not _newer_than_tables(self, "act") or self.draws == 0

    def tabulate(self, num_states: int, num_actions: int) -> tuple["Tabular | Deterministic", list[Fault]]:
        require_discrete(self)
        states = jnp.arange(num_states, dtype=jnp.int32)
        if _acts_without_probabilities(self):
            actions = jax.vmap(lambda state: _certain_action(self, state))(states)
            table, faults = checked_actions(actions, num_actions)
        else:
            probabilities = jax.vmap(lambda state: self.probabilities_at(state, num_actions))(states)
            table, faults = checked_probabilities(probabilities, num_states, num_actions)

        accepted = jax.vmap(self.accepts)(states)
        if accepted is not None:
            faults.append(find(~accepted, "The policy is not defined in state {}."))
        return table, faults


class Tabular(AbstractReactivePolicy):
    """Action probabilities for each state.

    The sampling thresholds are computed here, once: to change the probabilities, make a new policy. To train,
    use `Softmax`.

    Args:
        probabilities: of shape `(..., S, A)`; leading axes are a batch. Rows may sum to within 1e-4 of 1 and are
            renormalised.

    Attributes:
        rows: the probabilities with their sampling thresholds.

    Raises:
        ValueError: if a row is no distribution. The message names the policy and the state.

    Examples:
        >>> policy = pj.policies.Tabular([[0.25, 0.75], [1, 0]])
        >>> policy.probabilities_at(0).tolist()
        [0.25, 0.75]
    """

    rows: Distribution

    def __init__(self, probabilities: ArrayInput) -> None:
        table = as_array("probabilities", probabilities)
        _check_axes("probabilities", table, "S", "A")
        self.rows = distribution.checked(table, f"The action probabilities {_place_of_row(table)}")

    @classmethod
    def unchecked(cls, probabilities: Float[Numbers, "... S A"]) -> "Tabular":
        """A table from rows that are known to be distributions, such as those of a softmax.

        Args:
            probabilities: of shape `(..., S, A)`.

        Returns:
            The policy.
        """
        return assemble(Tabular, rows=distribution.trusted(jnp.asarray(probabilities)))

    @property
    def probabilities(self) -> Float[Numbers, "*batch S A"]:
        """The table, renormalised."""
        return self.rows.probability

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.rows.probability.shape[:-2]

    @property
    def is_lookup(self) -> bool:
        return behaves_as(self, Tabular)

    def accepts(self, observation: PyTree) -> Bool[Array, ""]:
        return in_table(observation, self.probabilities.shape[-2])

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, "..."]:
        return jnp.asarray(self.probabilities)[as_row(observation)]

    def act(self, observation: PyTree, noise: Noise) -> Int[Array, "..."]:
        if has_new_probabilities(self, Tabular):
            return super().act(observation, noise)
        row = as_row(observation)
        entry = self.rows.draw(row, noise[0]).astype(jnp.int32)
        return entry - row * self.rows.probability.shape[-1]

    def tabulate(self, num_states: int, num_actions: int) -> tuple["Tabular | Deterministic", list[Fault]]:
        if not behaves_as(self, Tabular):
            return super().tabulate(num_states, num_actions)
        _check_fit(self.probabilities.shape, (num_states, num_actions))
        return assemble(Tabular, rows=self.rows), []

    def as_tabular(self, num_actions: int) -> "Tabular":
        """The table of probabilities, as `Deterministic` gives it.

        Args:
            num_actions: their number.

        Returns:
            This policy.
        """
        return self

    def uses(self, num_actions: int) -> Bool[Numbers, "*batch S A"]:
        """Flag what the table may play.

        Args:
            num_actions: their number.

        Returns:
            A flag for each state and action.
        """
        return self.probabilities > 0


class Deterministic(AbstractReactivePolicy):
    """One action for each state.

    Args:
        actions: integers of shape `(..., S)`; leading axes are a batch.

    Attributes:
        actions: the same, as 32-bit integers.

    Raises:
        TypeError: if they are not integers.
        ValueError: if one does not fit 32 bits.

    Examples:
        >>> model = pj.MDP(np.ones((1, 2, 1)), [[1, 3]], discount=0.5)
        >>> values = pj.exact_value(model, pj.policies.Deterministic([[0], [1]]))
        >>> [round(value, 3) for value in values.tolist()]
        [2.0, 6.0]
    """

    actions: Int[Array, "*batch S"]

    def __init__(self, actions: ArrayInput) -> None:
        table = as_array("actions", actions, "biu")
        _check_axes("actions", table, "S")
        if not np.can_cast(table.dtype, np.int32):
            table = as_int32("actions", table)
        self.actions = owned(table, jnp.int32)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.actions.shape[:-1]

    @property
    def is_lookup(self) -> bool:
        return behaves_as(self, Deterministic)

    def accepts(self, observation: PyTree) -> Bool[Array, ""]:
        return in_table(observation, self.actions.shape[-1])

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, "..."]:
        return one_hot(self.actions[as_row(observation)], num_actions)

    def act(self, observation: PyTree, noise: Noise | None) -> Int[Array, "..."]:
        if noise is not None and has_new_probabilities(self, Deterministic):
            return super().act(observation, noise)
        return stage(take(self.actions, as_row(observation)))

    def tabulate(self, num_states: int, num_actions: int) -> tuple["Tabular | Deterministic", list[Fault]]:
        if not behaves_as(self, Deterministic):
            return super().tabulate(num_states, num_actions)
        _check_fit(self.actions.shape, (num_states,))
        return checked_actions(self.actions, num_actions)

    def packed(self, most_actions: int) -> AbstractPolicy:
        if behaves_as(self, Deterministic) and InWords.suits(self.actions.shape[-1], most_actions):
            return InWords(self.actions, most_actions)
        return self

    def as_tabular(self, num_actions: int) -> Tabular:
        """The table of probabilities.

        Args:
            num_actions: their number.

        Returns:
            A `Tabular` that plays each state's action for certain.
        """
        return Tabular.unchecked(one_hot(self.actions, num_actions))

    def uses(self, num_actions: int) -> Bool[Array, "*batch S A"]:
        """Flag what the table plays.

        Args:
            num_actions: their number.

        Returns:
            A flag for each state and action.
        """
        return jax.nn.one_hot(self.actions, num_actions, dtype=bool)


class Softmax(AbstractReactivePolicy):
    """Logits for each state. Exact values can be differentiated with respect to them.

    Args:
        logits: of shape `(..., S, A)`; leading axes are a batch. A logit of `-inf` rules its action out.

    Attributes:
        logits: the same, as floats.

    Raises:
        ValueError: if a state's largest logit is not finite.

    Examples:
        >>> pj.policies.Softmax([[0, 0, -np.inf]]).probabilities.tolist()
        [[0.5, 0.5, 0.0]]
    """

    logits: Float[Array, "*batch S A"]

    def __init__(self, logits: ArrayInput) -> None:
        table = as_array("logits", logits)
        _check_axes("logits", table, "S", "A")
        # Narrowed before the check, since that can make a logit infinite.
        with np.errstate(over="ignore"):
            table = table.astype(real_dtype())
        top = table.max(-1)
        message = f"The largest logit {_place_of_row(table)} is {{value}}; it must be finite."
        fault = find(~namespace(top).isfinite(top), message, top)
        self.logits = raise_faults(owned(table, real_dtype()), [fault])

    @property
    def probabilities(self) -> Float[Array, "*batch S A"]:
        """The softmax of each state's logits."""
        return jax.nn.softmax(jnp.asarray(self.logits))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.logits.shape[:-2]

    def accepts(self, observation: PyTree) -> Bool[Array, ""]:
        return in_table(observation, self.logits.shape[-2])

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, "..."]:
        row = as_row(observation)
        if overrides(self, Softmax, "probabilities"):
            return self.probabilities[row]
        return jax.nn.softmax(jnp.asarray(self.logits)[row])

    def prepared(self) -> AbstractReactivePolicy:
        if not behaves_as(self, Softmax):
            return self
        return Tabular.unchecked(self.probabilities)

    def tabulate(self, num_states: int, num_actions: int) -> tuple["Tabular | Deterministic", list[Fault]]:
        if not behaves_as(self, Softmax):
            return super().tabulate(num_states, num_actions)
        return checked_probabilities(self.probabilities, num_states, num_actions)


Table = Tabular | Deterministic


def draw_action(probabilities: Float[Array, " A"], noise: Noise) -> Int[Array, ""]:
    """The action at quantile `noise[0]`."""
    row = distribution.trusted(probabilities.astype(real_dtype()))
    return row.draw(0, noise[0]).astype(jnp.int32)


def checked_probabilities(table: Array, num_states: int, num_actions: int) -> tuple[Tabular, list[Fault]]:
    _check_fit(table.shape, (num_states, num_actions))
    table = table.astype(real_dtype())
    return Tabular.unchecked(table), distribution.row_faults(table, "The action probabilities in state {}")


def checked_actions(actions: Integer[Array, " S"] | Bool[Array, " S"], count: int) -> tuple[Deterministic, list[Fault]]:
    message = f"The action in state {{}} is {{value:.0f}}, but actions run from 0 to {count - 1}."
    fault = find(~in_range(actions, count), message, actions)
    # Only now are they narrowed, which could wrap a wrong action into a right one.
    return Deterministic(actions.astype(jnp.int32)), [fault]


def num_rows(table: Table) -> int:
    if isinstance(table, Deterministic):
        return table.actions.shape[-1]
    return table.probabilities.shape[-2]


def is_memoryless(policy: object) -> TypeGuard[AbstractReactivePolicy]:
    """Whether `act` alone says what the policy does."""
    reactive = isinstance(policy, AbstractReactivePolicy)
    return reactive and not overrides(policy, AbstractReactivePolicy, "init", "step")


def is_markov(policy: object) -> TypeGuard[AbstractReactivePolicy]:
    """Whether one table of action probabilities describes the policy."""
    return is_memoryless(policy) and policy.is_discrete


def follows_probabilities(policy: object) -> bool:
    """Whether the policy's actions have the distribution that `probabilities_at` gives."""
    return is_markov(policy) and not _acts_without_probabilities(policy)


def action_law(policy: AbstractReactivePolicy, observation: PyTree, num_actions: int | None) -> Float[Array, " A"]:
    """The distribution of a Markov policy's action, even if a subclass has overridden `act`."""
    if _acts_without_probabilities(policy):
        return one_hot(_certain_action(policy, observation), num_actions)
    return policy.probabilities_at(observation, num_actions)


def has_new_probabilities(policy: AbstractReactivePolicy, kind: type) -> bool:
    """Whether a subclass of `kind` has changed the probabilities, and relies on `kind.act` to draw from them.

    One that overrides `act` beside them has made the change there too, and it must not be made twice.
    """
    ancestors = type(policy).__mro__
    subclasses = [vars(subclass) for subclass in ancestors[: ancestors.index(kind)]]
    return any(("probabilities_at" in own or "probabilities" in own) and "act" not in own for own in subclasses)


def _newer_than_tables(policy: AbstractReactivePolicy, *methods: str) -> bool:
    """Whether a subclass has replaced one of these methods since `tabulate` was written, which cannot know of it."""
    author = next(kind for kind in type(policy).__mro__ if "tabulate" in vars(kind))
    return issubclass(author, AbstractReactivePolicy) and overrides(policy, author, *methods)


def _acts_without_probabilities(policy: AbstractReactivePolicy) -> bool:
    return policy.draws == 0 and _newer_than_tables(policy, "act")


def _certain_action(policy: AbstractReactivePolicy, observation: PyTree) -> Array:
    no_noise = jnp.zeros(0, jnp.uint32)
    return as_action(as_parameters(policy.act(observation, no_noise), "The action"))


def _check_axes(name: str, table: Numbers, *axes: str) -> None:
    if table.ndim < len(axes) or table.size == 0:
        raise ValueError(f"{name} must have shape (..., {', '.join(axes)}) and not be empty; got {table.shape}.")


def _place_of_row(table: Numbers) -> str:
    """Words for a fault's message, with a field for each index of a row."""
    batch_ndim = table.ndim - 2
    if not batch_ndim:
        return "in state {}"
    return f"of policy {', '.join(['{}'] * batch_ndim)} in state {{}}"


def _check_fit(shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        names = "(states, actions)" if len(wanted) == 2 else "(states,)"
        raise ValueError(f"Each policy's table has shape {shape}, but the model needs {names} = {wanted}.")
