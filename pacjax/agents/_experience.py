"""The counts that model-based agents keep, and planning over an episode's steps."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pacjax._base.backend import fold_rows, stage, take
from pacjax._base.checks import ArrayInput

_PRODUCTS_FOR_A_LOOKUP = 2
"""About how many terms of a matrix product cost as much as one lookup of a successor's value."""


class Experience(NamedTuple):
    """What followed each state and action. Only the successors that were seen are listed, so a sweep is short."""

    successors: Int[Array, "B S A"]
    """In the order in which they were first seen. S stands for the end of an episode."""
    counts: Int[Array, "B S A"]
    mean_reward: Float[Array, "S A"]
    scatter: Float[Array, "S A"]
    """The sum of the rewards' squared distances from their mean."""

    @classmethod
    def empty(cls, num_states: int, num_actions: int, branching: int | None) -> Self:
        """With room for `branching` successors of each state and action, or for all."""
        lists = jnp.zeros((branching or num_states + 1, num_states, num_actions), jnp.int32)
        return cls(lists, lists, jnp.zeros(lists.shape[1:]), jnp.zeros(lists.shape[1:]))

    def added(
        self, state: ArrayInput, action: ArrayInput, reward: ArrayInput, next_state: ArrayInput, terminated: ArrayInput
    ) -> Self:
        successor = jnp.where(terminated, len(self.mean_reward), next_state).astype(jnp.int32)
        counts = self.counts[:, state, action]
        place = jnp.argmax((self.successors[:, state, action] == successor) | (counts == 0))
        visits = counts.sum() + 1
        surprise = reward - self.mean_reward[state, action]
        return self._replace(
            successors=self.successors.at[place, state, action].set(successor),
            counts=self.counts.at[place, state, action].add(1),
            mean_reward=self.mean_reward.at[state, action].add(surprise / visits),
            scatter=self.scatter.at[state, action].add(surprise**2 * (1 - 1 / visits)),
        )


def expectation(
    successors: Int[Array, "B S A"], probabilities: Float[Array, "B S A"]
) -> Callable[[Float[Array, " S"]], Float[Array, "S A"]]:
    """A function from the states' values to their mean after each action. The end of an episode is worth 0."""
    width, states, actions = successors.shape
    if states <= _PRODUCTS_FOR_A_LOOKUP * width:
        _, state, action = jnp.indices(successors.shape)
        matrix = jnp.zeros((states, actions, states)).at[state, action, successors].add(probabilities, mode="drop")
        return lambda values: jnp.matmul(matrix, values, precision="highest")

    # Under `vmap`, XLA:CPU vectorises only along the last axis, so that is made long.
    targets = stage(jax.lax.collapse(successors, 1))
    chances = stage(jax.lax.collapse(probabilities, 1))

    def by_lookups(values: Float[Array, " S"]) -> Float[Array, "S A"]:
        later = take(stage(jnp.append(values, 0)), targets)
        return stage(fold_rows(jnp.add, chances * later)).reshape(states, actions)

    return by_lookups


def plan(
    backup: Callable[[Float[Array, " S"], Int[Array, ""]], Float[Array, "S A"]], states: int, most: Float[Array, " H"]
) -> Float[Array, "H S A"]:
    """Backward induction by `backup(later values, step)`, in which a state is worth at most `most` at each step."""

    def back(later: Float[Array, " S"], step: Int[Array, ""]) -> tuple[Array, Array]:
        q = backup(later, step)
        return jnp.minimum(q.max(-1), most[step]), q

    _, q = jax.lax.scan(back, jnp.zeros(states), jnp.arange(len(most)), reverse=True)
    return q
