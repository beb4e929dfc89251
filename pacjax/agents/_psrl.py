"""Posterior sampling."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pacjax._base.checks import ArrayInput
from pacjax._explore.protocol import AbstractAgent
from pacjax.agents._common import as_pair, as_size, available, check_alone, draw, greedy, reward_ends
from pacjax.agents._experience import Experience, expectation, plan
from pacjax.agents._posterior import draw_transitions, student_t


class PSRLState(NamedTuple):
    q: Float[Array, "H S A"]
    """In the model last drawn; `-inf` for masked actions."""
    experience: Experience
    step: Int[Array, ""]
    exists: Bool[Array, "S A"]
    discount: Float[Array, ""]
    reward_range: Float[Array, "2"]


class PSRL(AbstractAgent):
    """PSRL, after Osband, Russo and Van Roy, *(More) Efficient Reinforcement Learning via Posterior Sampling*.

    Before each episode it draws a model from its posterior, and follows that model's best policy. Its regret, on
    average over the prior, is of order √T. Transitions have a Dirichlet prior of weight 1, spread evenly over the
    states and the end of an episode. Rewards are taken to be normal, with a prior worth one sample at the middle of
    their range. Their variance is learnt too, from a normal-gamma prior worth one sample of the most that it can be.

    Args:
        noise: the standard deviation of a reward as a share of its range, if it is known and need not be learnt. An
            array is a sweep for `explore`.
        reward_range: `(low, high)` for a reward; by default the model's.

    Attributes:
        noise: as given.
        reward_range: as given.

    Raises:
        ValueError: if `noise` is negative.

    Examples:
        >>> agent = pj.agents.PSRL(noise=0.0)
        >>> state = agent.init(1, 2, 1.0, episode_length=1, reward_range=(0, 1))
        >>> print(agent.start_episode(agent.update(state, 0, 1, 1.0, 0), key).q)
        [[[0.5  0.75]]]
    """

    noise: Float[Array, "..."] | None
    reward_range: tuple[Array, Array] | None

    def __init__(self, noise: ArrayInput = None, *, reward_range: ArrayInput = None) -> None:
        self.noise = None if noise is None else as_size("noise", noise)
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
    ) -> PSRLState:
        check_alone(self, agents)
        exists = available(self, num_states, num_actions, mask)
        return PSRLState(
            q=jnp.broadcast_to(jnp.where(exists, 0.0, -jnp.inf), (episode_length, *exists.shape)),
            experience=Experience.empty(num_states, num_actions, branching),
            step=jnp.int32(0),
            exists=exists,
            discount=jnp.asarray(discount, float),
            reward_range=reward_ends(self, self.reward_range, reward_range),
        )

    def start_episode(self, state: PSRLState, key: PRNGKeyArray) -> PSRLState:
        transition_key, reward_key = jax.random.split(key)
        expect = expectation(*draw_transitions(state.experience, transition_key))
        reward = jnp.where(state.exists, self._draw_rewards(state, reward_key), -jnp.inf)

        def backup(later: Float[Array, " S"], step: Int[Array, ""]) -> Float[Array, "S A"]:
            return reward + state.discount * expect(later)

        return state._replace(q=plan(backup, len(reward), most=jnp.full(len(state.q), jnp.inf)), step=jnp.int32(0))

    def _draw_rewards(self, state: PSRLState, key: PRNGKeyArray) -> Float[Array, "S A"]:
        """Mean rewards from their posterior."""
        seen = state.experience
        low, high = state.reward_range
        middle = (low + high) / 2
        visits = seen.counts.sum(0)
        samples = visits + 1
        mean = (middle + visits * seen.mean_reward) / samples
        if self.noise is not None:
            return mean + self.noise * (high - low) / jnp.sqrt(samples) * jax.random.normal(key, mean.shape)
        scatter = (high - middle) ** 2 + seen.scatter + visits / samples * (seen.mean_reward - middle) ** 2
        return mean + jnp.sqrt(scatter) / samples * student_t(key, samples)

    def act(self, state: PSRLState, observation: ArrayInput, key: PRNGKeyArray) -> Int[Array, ""]:
        return draw(greedy(state.q[state.step, observation]), key)

    def update(
        self,
        state: PSRLState,
        observation: ArrayInput,
        action: ArrayInput,
        reward: ArrayInput,
        next_observation: ArrayInput,
        terminated: ArrayInput = False,
    ) -> PSRLState:
        experience = state.experience.added(observation, action, reward, next_observation, terminated)
        return state._replace(experience=experience, step=state.step + 1)

    def policy(self, state: PSRLState) -> Int[Array, "H S"]:
        return state.q.argmax(-1)
