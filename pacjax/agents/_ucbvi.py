"""UCBVI."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pacjax._base.checks import ArrayInput
from pacjax._explore.protocol import AbstractAgent
from pacjax.agents._common import as_pair, as_size, available, check_alone, draw, greedy, reward_ends, value_bounds
from pacjax.agents._experience import Experience, expectation, plan


class UCBVIState(NamedTuple):
    q: Float[Array, "H S A"]
    """`inf` for untried actions, and `-inf` for masked ones."""
    experience: Experience
    step: Int[Array, ""]
    exists: Bool[Array, "S A"]
    discount: Float[Array, ""]
    bounds: Float[Array, "2 H"]
    """The least and the most that an episode can pay from each step on."""


class UCBVI(AbstractAgent):
    """UCBVI, after Azar, Osband and Munos, *Minimax Regret Bounds for Reinforcement Learning*.

    After each episode it plans the next one in the model that it has observed, with the Bernstein bonus
    `sqrt(2 * variance * L / n) + span * L / (3 * n)` for an action that it has tried n times in a state. `variance` is
    that of the reward plus that of the next value, `span` is the range of what the rest of the episode could pay, and
    `L = bonus * log(1 + visits to the state)`. The paper proves a regret of order √T for larger constants and a further
    term, with which it learns far more slowly.

    Args:
        bonus: the factor in L. An array is a sweep for `explore`.
        reward_range: `(low, high)` for a reward; by default the model's.

    Attributes:
        bonus: as given.
        reward_range: as given.

    Raises:
        ValueError: if `bonus` is negative.

    Examples:
        >>> agent = pj.agents.UCBVI(bonus=3.0)
        >>> state = agent.init(1, 2, 1.0, episode_length=1, reward_range=(0, 1))
        >>> untried, tried = agent.end_episode(agent.update(state, 0, 1, 0.5, 0)).q[0, 0]
        >>> print(f"{untried} {tried:.2f}")
        inf 1.19
    """

    bonus: Float[Array, "..."]
    reward_range: tuple[Array, Array] | None

    def __init__(self, bonus: ArrayInput = 0.5, *, reward_range: ArrayInput = None) -> None:
        self.bonus = as_size("bonus", bonus)
        self.reward_range = as_pair(reward_range)

    def init(
        self,
        num_states: int,
        num_actions: int,
        discount: ArrayInput,
        *,
        episode_length: int,
        reward_range: ArrayInput = None,
        mask: ArrayInput = None,
        branching: int | None = None,
        agents: int = 1,
        **facts: object,
    ) -> UCBVIState:
        check_alone(self, agents)
        exists = available(self, num_states, num_actions, mask)
        return UCBVIState(
            q=jnp.broadcast_to(jnp.where(exists, jnp.inf, -jnp.inf), (episode_length, *exists.shape)),
            experience=Experience.empty(num_states, num_actions, branching),
            step=jnp.int32(0),
            exists=exists,
            discount=jnp.asarray(discount, float),
            bounds=value_bounds(reward_ends(self, self.reward_range, reward_range), discount, episode_length),
        )

    def act(self, state: UCBVIState, observation: ArrayInput, key: PRNGKeyArray) -> Int[Array, ""]:
        return draw(greedy(state.q[state.step, observation]), key)

    def update(
        self,
        state: UCBVIState,
        observation: ArrayInput,
        action: ArrayInput,
        reward: ArrayInput,
        next_observation: ArrayInput,
        terminated: ArrayInput = False,
    ) -> UCBVIState:
        experience = state.experience.added(observation, action, reward, next_observation, terminated)
        return state._replace(experience=experience, step=state.step + 1)

    def end_episode(self, state: UCBVIState) -> UCBVIState:
        seen = state.experience
        visits = seen.counts.sum(0)
        n = jnp.maximum(visits, 1)
        expect = expectation(seen.successors, seen.counts / n[None])
        unknown = jnp.where(state.exists, jnp.inf, -jnp.inf)
        least, most = state.bounds
        level = self.bonus * jnp.log1p(visits.sum(-1, keepdims=True)) / n

        def backup(later: Float[Array, " S"], step: Int[Array, ""]) -> Float[Array, "S A"]:
            mean = expect(later)
            variance = seen.scatter / n + state.discount**2 * jnp.maximum(expect(later**2) - mean**2, 0)
            bonus = jnp.sqrt(2 * variance * level) + (most[step] - least[step]) * level / 3
            return jnp.where(visits > 0, seen.mean_reward + state.discount * mean + bonus, unknown)

        return state._replace(q=plan(backup, len(visits), most), step=jnp.int32(0))

    def policy(self, state: UCBVIState) -> Int[Array, "H S"]:
        return state.q.argmax(-1)
