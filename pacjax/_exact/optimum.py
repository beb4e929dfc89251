"""An MDP as a problem of maximising, and what its solvers give."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from pacjax._exact.chain import action_drift, action_expectation, over_outcomes
from pacjax._exact.precise import Precise
from pacjax._models.mdp import MDP
from pacjax._objectives.discount import Discount

StateValues = Float[Array, " S"]
ActionValues = Float[Array, "S A"]

_UNROLLED_ACTIONS = 8


class Problem(NamedTuple):
    """The transitions of `mdp`, with rewards of which more is better. Those of masked actions are `-inf`."""

    mdp: MDP
    reward: ActionValues
    discount: Discount

    def paid_if(self, is_paid: ArrayLike) -> "Problem":
        """This problem, or else the same with rewards of zero."""
        return self._replace(reward=jnp.where(is_paid | ~self.mdp.available, self.reward, 0))

    def expect(self, values: StateValues) -> ActionValues:
        """The expectation of `values` after each action."""
        return action_expectation(self.mdp, values[:, None])[..., 0]

    def q(self, later: StateValues) -> ActionValues:
        """The value of each action, given the values one step later."""
        return self.reward + self.discount.value * self.expect(later)

    def advantages(self, values: Precise) -> ActionValues:
        """`q(values) - values`, rounded relative to the rewards and the changes of value, not to the values."""

        def change(part: StateValues) -> ActionValues:
            drift = action_drift(self.mdp, part[:, None])[..., 0]
            return self.discount.value * drift - self.discount.complement * part[:, None]

        return self.reward + change(values.rounded) + change(values.rest)

    def turnover(self, values: StateValues) -> ActionValues:
        """The size of the terms of each advantage."""
        change = over_outcomes(self.mdp, values[:, None], lambda later, own: jnp.abs(later - own))[..., 0]
        return jnp.abs(self.reward) + self.discount.value * change


class Optimum(NamedTuple):
    """The solution of a `Problem`."""

    actions: Int[Array, "*steps S"]
    values: StateValues
    q: ActionValues


def greedy(scores: ActionValues) -> Int[Array, " S"]:
    """The first best action in each state."""
    return scores.argmax(-1).astype(jnp.int32)


def best_of(scores: ActionValues) -> tuple[StateValues, Int[Array, " S"]]:
    """The highest score in each state, and `greedy`."""
    if scores.shape[-1] > _UNROLLED_ACTIONS:
        return scores.max(-1), greedy(scores)
    # XLA:CPU vectorises a chain of comparisons, but not a short reduction.
    best = scores[:, 0]
    actions = jnp.zeros(len(scores), jnp.int32)
    for action in range(1, scores.shape[-1]):
        actions = jnp.where(scores[:, action] > best, action, actions)
        best = jnp.maximum(best, scores[:, action])
    return best, actions


def of_actions(table: ActionValues, actions: Int[Array, " S"]) -> StateValues:
    """The entry of one action in each state."""
    return jnp.take_along_axis(table, actions[:, None], -1)[:, 0]
