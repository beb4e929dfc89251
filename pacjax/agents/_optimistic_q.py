"""Optimistic Q-learning."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pacjax._base.checks import ArrayInput
from pacjax._explore.protocol import AbstractAgent
from pacjax.agents._common import as_pair, as_size, available, check_alone, draw, greedy, reward_ends, value_bounds


class OptimisticState(NamedTuple):
    q: Float[Array, "H S A"]
    """`-inf` for masked actions."""
    visits: Int[Array, "H S A"]
    step: Int[Array, ""]
    discount: Float[Array, ""]
    most: Float[Array, " H"]
    """The most that an episode can pay from each step on."""
    first_bonus: Float[Array, " H"]


class OptimisticQLearning(AbstractAgent):
    """Q-learning with a Hoeffding bonus, after Jin, Allen-Zhu, Bubeck and Jordan, *Is Q-learning Provably Efficient?*

    It keeps values for each of an episode's H steps, which start at the most that the rest could pay. At the n-th visit
    a value moves by the share `(H + 1) / (H + n)` toward `r + discount * V(s') + bonus * span * sqrt(log(S A T) / n)`.
    `span` is the range of what the rest could pay, and T is the number of steps in a run. The paper proves a regret of
    order √T for a `bonus` of order √H, with which it learns far more slowly.

    Args:
        bonus: the size of the bonus. An array is a sweep for `explore`.
        reward_range: `(low, high)` for a reward; by default the model's.

    Attributes:
        bonus: as given.
        reward_range: as given.

    Raises:
        ValueError: if `bonus` is negative.

    Examples:
        >>> agent = pj.agents.OptimisticQLearning(bonus=0.25)
        >>> state = agent.init(1, 2, 1.0, episode_length=1, episodes=50, reward_range=(0, 1))
        >>> print(agent.update(state, 0, 1, 0.5, 0).q.round(2))
        [[[1.   1.04]]]
    """

    bonus: Float[Array, "..."]
    reward_range: tuple[Array, Array] | None

    def __init__(self, bonus: ArrayInput = 0.1, *, reward_range: ArrayInput = None) -> None:
        self.bonus = as_size("bonus", bonus)
        self.reward_range = as_pair(reward_range)

    def init(
        self,
        num_states: int,
        num_actions: int,
        discount: ArrayInput,
        *,
        episode_length: int,
        episodes: int,
        reward_range: ArrayInput = None,
        mask: ArrayInput = None,
        agents: int = 1,
        **facts: object,
    ) -> OptimisticState:
        check_alone(self, agents)
        exists = available(self, num_states, num_actions, mask)
        least, most = value_bounds(reward_ends(self, self.reward_range, reward_range), discount, episode_length)
        q = jnp.where(exists[None], most[:, None, None], -jnp.inf)
        visits = jnp.zeros(q.shape, jnp.int32)
        first_bonus = self.bonus * (most - least) * math.sqrt(math.log(q.size * episodes))
        return OptimisticState(q, visits, jnp.int32(0), jnp.asarray(discount, float), most, first_bonus)

    def start_episode(self, state: OptimisticState, key: PRNGKeyArray) -> OptimisticState:
        return state._replace(step=jnp.int32(0))

    def act(self, state: OptimisticState, observation: ArrayInput, key: PRNGKeyArray) -> Int[Array, ""]:
        return draw(greedy(state.q[state.step, observation]), key)

    def update(
        self,
        state: OptimisticState,
        observation: ArrayInput,
        action: ArrayInput,
        reward: ArrayInput,
        next_observation: ArrayInput,
        terminated: ArrayInput = False,
    ) -> OptimisticState:
        horizon = len(state.q)
        cell = state.step, observation, action
        after = state.step + 1
        visits = state.visits[cell] + 1

        later = jnp.minimum(state.q[after, next_observation].max(), state.most[after])
        later = jnp.where(terminated | (after == horizon), 0, later)
        target = reward + state.discount * later + state.first_bonus[state.step] / jnp.sqrt(visits)
        rate = (horizon + 1) / (horizon + visits)
        value = (1 - rate) * state.q[cell] + rate * target
        return state._replace(q=state.q.at[cell].set(value), visits=state.visits.at[cell].set(visits), step=after)

    def policy(self, state: OptimisticState) -> Int[Array, "H S"]:
        return state.q.argmax(-1)
