"""Optimistic learners walking a model: the turns of many runs at once, one run in each lane."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from pacjax._base.backend import stage
from pacjax._base.checks import real_dtype
from pacjax._explore.cells import Cells
from pacjax._explore.episodes import STARTS, STEPS, Episodes, Tally, example_state, where_lanes
from pacjax._explore.learner import Failures, Learner, Sample, if_any, noting
from pacjax._models.interface import Step
from pacjax._models.steps import NOT_A_FLAG
from pacjax._sampling import hashing

_NOT_ALLOWED = "The agent took an action that the model does not allow. Check num_actions, or give the model tables."


class Walk(NamedTuple):
    """Where each lane is."""

    state: PyTree
    """Arrays of shape (C, L, ...)."""
    alive: Bool[Array, "C L"]
    clock: UInt32[Array, " L"]
    """Turns so far, which number the noise."""
    episode: Int[Array, " L"]
    tally: Tally
    scores: Float[Array, "scores episodes L"]
    """Those of the finished episodes."""
    failures: Failures


@dataclasses.dataclass(frozen=True)
class Walker:
    """Moves the lanes of some runs."""

    episodes: Episodes
    run: UInt32[Array, " L"]

    def start(self) -> Walk:
        """The beginning of the first episode."""
        lanes = len(self.run)
        clock = jnp.zeros(lanes, jnp.uint32)
        return Walk(
            state=self._first_states(clock, like=example_state(self.episodes.model)),
            alive=jnp.ones((self.episodes.agents, lanes), bool),
            clock=clock,
            episode=jnp.zeros(lanes, jnp.int32),
            tally=Tally.start(self.episodes, lanes),
            scores=jnp.zeros((len(self.episodes.scored), self.episodes.count, lanes), real_dtype()),
            failures=dict.fromkeys((_NOT_ALLOWED, NOT_A_FLAG), jnp.zeros(lanes, bool)),
        )

    def turn(self, learner: Learner, walk: Walk, ready: Bool[Array, " L"]) -> tuple[Learner, Walk]:
        """One turn in each `ready` lane. An agent whose episode has ended lets its turn pass."""
        model = self.episodes.model
        agents = self.episodes.agents
        agent = (walk.clock % agents).astype(jnp.int32)
        state, alive = jax.tree.map(lambda x: _of_agent(x, agent), (walk.state, walk.alive))
        acts = ready & alive

        tie_noise, noise = hashing.noise(self.episodes.seeds[STEPS], self.run, walk.clock, 1, model.draws)
        observation = self.episodes.observe(state)
        action = learner.choose(observation, walk.tally.tick, tie_noise[0])
        step, failures = self._step(state, action, noise)
        done = jnp.zeros_like(acts) if step.done is None else step.done
        sample = Sample(
            observation=observation,
            action=action,
            reward=self.episodes.objective.sign * step.reward,
            next_observation=self.episodes.observe(step.state),
            done=done,
            step=walk.tally.tick,
        )

        moved = acts & (jnp.arange(agents)[:, None] == agent)
        ticked = ready & (agent == agents - 1)
        gains = self.episodes.gains(walk.tally, observation, action, step.reward)
        walk = walk._replace(
            state=where_lanes(moved, jax.tree.map(lambda x: x[None], step.state), walk.state),
            alive=walk.alive & ~(moved & done),
            clock=walk.clock + ready.astype(jnp.uint32),
            tally=walk.tally.added(gains, acts).ticked(self.episodes, ticked),
            failures=noting(walk.failures, failures, acts),
        )
        ended = stage(ticked & ((walk.tally.tick == self.episodes.length) | ~walk.alive.any(0)))
        return learner.record(sample, acts), if_any(ended, lambda walk: self._restarted(walk, ended), walk)

    def _step(self, state: PyTree, action: Int[Array, " L"], noise: UInt32[Array, "draws L"]) -> tuple[Step, Failures]:
        """The model's step in every lane, and what is wrong with it."""
        model = self.episodes.model
        step, is_flag = self.episodes.step(state, action, noise)
        allowed = jax.vmap(lambda *lane: model.allows(*lane))(state, action) if self.episodes.checks_actions else None
        checks = {_NOT_ALLOWED: allowed, NOT_A_FLAG: is_flag}
        return step, {message: ~good for message, good in checks.items() if good is not None}

    def _restarted(self, walk: Walk, ended: Bool[Array, " L"]) -> Walk:
        """Store the scores of the episodes that have `ended`, and begin the next."""
        finished = jnp.where(ended, walk.episode, self.episodes.count)
        return walk._replace(
            state=where_lanes(ended[None], self._first_states(walk.clock, like=walk.state), walk.state),
            alive=walk.alive | ended,
            episode=walk.episode + ended.astype(jnp.int32),
            tally=walk.tally.restarted(self.episodes, ended),
            scores=Cells(walk.scores, finished).set(walk.tally.running),
        )

    def _first_states(self, clock: UInt32[Array, " L"], like: PyTree) -> PyTree:
        return self.episodes.first_states(self.episodes.seeds[STARTS], self.run, clock, like)


def _of_agent(table: Array, agent: Int[Array, " L"]) -> Array:
    """From shape (C, L, ...), one agent's entry in each lane."""
    if len(table) == 1:
        return table[0]
    return table[agent, jnp.arange(len(agent))]
