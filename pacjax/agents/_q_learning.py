"""Q-learning."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pacjax._base.checks import ArrayInput, as_real
from pacjax._explore.protocol import AbstractAgent
from pacjax.agents._common import as_share, available, draw, greedy


class QLearningState(NamedTuple):
    q: Float[Array, "S A"]
    """`-inf` for masked actions."""
    discount: Float[Array, ""]


class QLearning(AbstractAgent):
    """Q-learning with ε-greedy actions, after Watkins. It never stops exploring, so its regret grows linearly.

    Args:
        epsilon: the chance of a uniformly random action. Otherwise it takes a best one, with ties broken at random.
        rate: the share of each error that a value moves by.
        initial: the first value of every action. A large one makes it explore.

    Attributes:
        epsilon: as given. Each argument is an attribute, and may be an array: a sweep for `explore`.

    Raises:
        ValueError: if a setting is out of range.

    Examples:
        >>> agent = pj.agents.QLearning(epsilon=0.1, rate=0.5)
        >>> print(agent.update(agent.init(1, 2, 0.9), 0, 1, 4.0, 0).q)
        [[0. 2.]]
    """

    epsilon: Float[Array, "..."]
    rate: Float[Array, "..."]
    initial: Float[Array, "..."]

    def __init__(self, epsilon: ArrayInput = 0.1, rate: ArrayInput = 0.1, initial: ArrayInput = 0.0) -> None:
        self.epsilon = as_share("epsilon", epsilon)
        self.rate = as_share("rate", rate)
        self.initial = as_real("initial", initial, lambda x: abs(x) < jnp.inf, "finite")

    def init(
        self, num_states: int, num_actions: int, discount: ArrayInput, *, mask: ArrayInput = None, **facts: object
    ) -> QLearningState:
        q = jnp.where(available(self, num_states, num_actions, mask), self.initial, -jnp.inf)
        return QLearningState(q, jnp.asarray(discount, float))

    def act(self, state: QLearningState, observation: ArrayInput, key: PRNGKeyArray) -> Int[Array, ""]:
        q = state.q[observation]
        exists = (q > -jnp.inf).astype(q.dtype)
        return draw(self.epsilon * exists / exists.sum() + (1 - self.epsilon) * greedy(q), key)

    def update(
        self,
        state: QLearningState,
        observation: ArrayInput,
        action: ArrayInput,
        reward: ArrayInput,
        next_observation: ArrayInput,
        terminated: ArrayInput = False,
    ) -> QLearningState:
        later = jnp.where(terminated, 0, state.q[next_observation].max())
        error = reward + state.discount * later - state.q[observation, action]
        return state._replace(q=state.q.at[observation, action].add(self.rate * error))

    def policy(self, state: QLearningState) -> Float[Array, "S A"]:
        return greedy(state.q)
