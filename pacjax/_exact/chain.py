"""The Markov reward processes that policies induce, for several policies at once.

A step of a chain comes in two forms, and each is accurate where the other is not:

- `expect` sums the later values. That suits a state of any worth, but the rounding of a row's sum acts as an error in
  the discount, which 1 / (1 - discount) steps compound.
- `drift` sums their differences from the state's own value. Its rounding acts as a relative error in each probability,
  which nothing compounds. But own value plus drift cancels if the later values are far smaller.
"""

import abc
import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pacjax._base.backend import rows
from pacjax._models.mdp import MDP, Rows
from pacjax._objectives.discount import Discount

Values = Float[Array, "N P"]
"""One number for each state and policy. With policies last, a lookup by state reads a whole vector."""

Flags = Bool[Array | np.ndarray, " P"]
"""One for each policy. Flags that are known beforehand are NumPy's, and need no check at run time."""

DENSE_UP_TO = 128
"""The most states whose discounted values come from a dense matrix."""
GAINS_DENSE_UP_TO = 512
"""The same for gains."""

_UNROLLED_WIDTH = 8


class AbstractChain(eqx.Module):
    """The processes that P policies induce on N states. Values are 0 once an episode has ended."""

    reward: eqx.AbstractVar[Values]
    discount: eqx.AbstractVar[Discount]

    @property
    @abc.abstractmethod
    def terminates(self) -> bool:
        """Whether episodes can end."""

    @abc.abstractmethod
    def expect(self, values: Values) -> Values:
        """The expectation of `values` after one step."""

    @abc.abstractmethod
    def drift(self, values: Values) -> Values:
        """The expected change of `values` over one step."""

    @abc.abstractmethod
    def transitions(self) -> Float[Array, "P N N"]:
        """`expect` as a dense matrix."""

    @abc.abstractmethod
    def from_each_state(self, values: Values) -> Float[Array, "S P"]:
        """The value of an episode that begins in each of the model's states."""

    def in_each_node(self, values: Float[Array, " S"]) -> Values:
        """Values that depend on the model's state alone. In the order of the chain's states, it varies slowest."""
        unknowns, count = self.reward.shape
        return jnp.broadcast_to(values.repeat(unknowns // len(values))[:, None], (unknowns, count))

    def ahead(self, values: Values) -> Values:
        """The discounted expectation of `values` after one step."""
        return self.discount.value * self.expect(values)

    def system(self, values: Values) -> Values:
        """`values - ahead(values)`, without cancellation. For the true values it is the reward."""
        return self.discount.complement * values - self.discount.value * self.drift(values)


class PolicyChain(AbstractChain):
    """An MDP under memoryless policies."""

    mdp: MDP
    probabilities: Float[Array, "S A P"]
    reward: Values
    discount: Discount

    def __init__(
        self, mdp: MDP, probabilities: Float[Array, "P S A"], reward: Float[Array, "S A"], discount: Discount
    ) -> None:
        self.mdp = mdp
        self.probabilities = probabilities.transpose(1, 2, 0)
        self.reward = (self.probabilities * reward[..., None]).sum(1)
        self.discount = discount

    @property
    def terminates(self) -> bool:
        return self.mdp.terminates

    def expect(self, values: Values) -> Values:
        return short_sum(self.probabilities * action_expectation(self.mdp, values), axis=1)

    def drift(self, values: Values) -> Values:
        return short_sum(self.probabilities * action_drift(self.mdp, values), axis=1)

    def transitions(self) -> Float[Array, "P N N"]:
        by_action = action_expectation(self.mdp, jnp.eye(self.mdp.num_states, dtype=self.reward.dtype))
        return jnp.einsum("sap,sat->pst", self.probabilities, by_action, precision="highest")

    def from_each_state(self, values: Values) -> Float[Array, "S P"]:
        return values


def action_expectation(mdp: MDP, values: Float[Array, "S K"]) -> Float[Array, "S A K"]:
    """The expectation of each column of `values` after each action."""
    return over_outcomes(mdp, values, lambda later, own: later)


def action_drift(mdp: MDP, values: Float[Array, "S K"]) -> Float[Array, "S A K"]:
    """The expected change in each column of `values` under each action."""
    return over_outcomes(mdp, values, jnp.subtract)


def over_outcomes(
    mdp: MDP, values: Float[Array, "S K"], function: Callable[[Array, Array], Array]
) -> Float[Array, "S A K"]:
    """The expectation of `function(later value, own value)` for each state and action."""

    def of_rows(table: Rows) -> Array:
        own = values if mdp.wide is None else rows(values, table.state)

        def weighted(column: int | slice, own: Array) -> Array:
            later = rows(values, table.next_state[..., column])
            if mdp.terminates:
                later = jnp.where(table.terminal[..., column, None], 0, later)
            return table.probability[..., column, None] * function(later, own)

        width = table.next_state.shape[-1]
        if width > _UNROLLED_WIDTH:
            return weighted(slice(None), own[:, None, None]).sum(2)
        # XLA:CPU vectorises a chain of additions, but not a short reduction.
        return functools.reduce(jnp.add, [weighted(column, own[:, None]) for column in range(width)])

    return mdp.map_rows(of_rows)


def short_sum(terms: Float[Array, "..."], axis: int = -1) -> Float[Array, "..."]:
    """The sum along an axis that is often short, such as the outcomes or the actions."""
    if terms.shape[axis] > _UNROLLED_WIDTH:
        return terms.sum(axis)
    return functools.reduce(jnp.add, jnp.unstack(terms, axis=axis))


def from_start(mdp: MDP, values: Float[Array, "S *columns"]) -> Float[Array, "*columns"]:
    """The mean of each column of `values` over the first state."""
    start = jax.lax.broadcast_in_dim(mdp.initial_probability, values.shape, (0,))
    return (start * values).sum(0)
