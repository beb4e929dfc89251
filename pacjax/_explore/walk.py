"""Agents walking a model: the episodes of many runs at once, one run in each lane.

The C agents of a run take turns, each on its own copy of the model. A tick is one turn of each.
"""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from pacjax._base.backend import stage, take
from pacjax._base.checks import real_dtype
from pacjax._base.functions import as_parameters
from pacjax._explore.cells import Cells
from pacjax._explore.learner import Failures, Learner, Sample, noting
from pacjax._models.interface import AbstractModel, Step
from pacjax._models.steps import NOT_A_FLAG, checked_step
from pacjax._objectives.discount import Discount
from pacjax._objectives.interface import AbstractObjective
from pacjax._sampling import hashing
from pacjax._simulate.lanes import blank_noise, start
from pacjax._stats.moments import compensated_add
from pacjax.policies._functions import Function

_SHORT_EPISODE = 4096
"""The most turns over which running sums and products keep four digits in float32."""
_NOT_ALLOWED = "The agent took an action that the model does not allow. Check num_actions, or give the model tables."


class Episodes(eqx.Module):
    """What is the same for all runs.

    Attributes:
        discount: that of the values which agents learn.
        window: the steps whose mean reward is an episode's return, if that is not a discounted sum.
        shortfall: V*(s) - Q*(s, a), if the model is an MDP.
        count: the episodes in a run.
        length: the ticks after which an episode is cut off.
        checks_actions: whether the agent may not know which actions exist.
    """

    model: AbstractModel
    objective: AbstractObjective
    discount: Discount
    window: range | None = eqx.field(static=True)
    key: PRNGKeyArray
    shortfall: Float[Array, "S A"] | None
    count: int = eqx.field(static=True)
    length: int = eqx.field(static=True)
    agents: int = eqx.field(static=True)
    checks_actions: bool = eqx.field(static=True)

    @property
    def are_long(self) -> bool:
        """Whether rounding errors would add up over an episode."""
        return self.length * self.agents > _SHORT_EPISODE


class Scores(NamedTuple):
    """What is summed over an episode's turns. A walk holds them stacked, so that one write stores all three."""

    episode_return: Array
    steps: Array
    cost: Array


class Walk(NamedTuple):
    """Where each lane is."""

    state: PyTree
    """Arrays of shape (C, L, ...)."""
    alive: Bool[Array, "C L"]
    clock: UInt32[Array, " L"]
    """Turns so far, which number the noise."""
    tick: Int[Array, " L"]
    """Ticks so far in this episode."""
    episode: Int[Array, " L"]
    weight: Float[Array, " L"]
    """The discount to the power of `tick`."""
    span: Float[Array, " L"]
    """The sum of the weights so far, this one included."""
    running: Float[Array, "3 L"]
    """This episode's `Scores`."""
    lost: Float[Array, "3 L"] | None
    """What rounding has taken from them, if episodes are long."""
    scores: Float[Array, "3 episodes L"]
    """Those of the finished episodes."""
    failures: Failures


@dataclasses.dataclass(frozen=True)
class Walker:
    """Moves the lanes of some runs."""

    episodes: Episodes
    run: UInt32[Array, " L"]
    step_seed: UInt32[Array, "2"]
    start_seed: UInt32[Array, "2"]

    @classmethod
    def of_runs(cls, episodes: Episodes, run: Int[Array, " L"]) -> "Walker":
        """A run's noise depends only on the key and its number."""
        step_seed, start_seed = hashing.derive(hashing.seed_of(episodes.key), hashing.EXPLORATION, jnp.arange(2)).T
        return cls(episodes, run.astype(jnp.uint32), step_seed, start_seed)

    def start(self) -> Walk:
        """The beginning of the first episode."""
        lanes = len(self.run)
        clock = jnp.zeros(lanes, jnp.uint32)
        running = jnp.zeros((len(Scores._fields), lanes), real_dtype())
        return Walk(
            state=self._first_states(clock),
            alive=jnp.ones((self.episodes.agents, lanes), bool),
            clock=clock,
            tick=jnp.zeros(lanes, jnp.int32),
            episode=jnp.zeros(lanes, jnp.int32),
            weight=jnp.ones(lanes, real_dtype()),
            span=jnp.ones(lanes, real_dtype()),
            running=running,
            lost=running if self.episodes.are_long else None,
            scores=jnp.zeros((len(running), self.episodes.count, lanes), real_dtype()),
            failures=dict.fromkeys((_NOT_ALLOWED, NOT_A_FLAG), jnp.zeros(lanes, bool)),
        )

    def turn(self, learner: Learner, walk: Walk, ready: Bool[Array, " L"]) -> tuple[Learner, Walk]:
        """One turn in each `ready` lane. An agent whose episode has ended lets its turn pass."""
        model = self.episodes.model
        agents = self.episodes.agents
        agent = (walk.clock % agents).astype(jnp.int32)
        state, alive = jax.tree.map(lambda x: _of_agent(x, agent), (walk.state, walk.alive))
        acts = ready & alive

        tie_noise, noise = hashing.noise(self.step_seed, self.run, walk.clock, 1, model.draws)
        observation = _observe_lanes(model, state)
        action = learner.choose(observation, tie_noise[0])
        step, failures = self._step(state, action, noise)
        done = jnp.zeros_like(acts) if step.done is None else step.done
        sample = Sample(
            observation=observation,
            action=action,
            reward=self.episodes.objective.sign * step.reward,
            next_observation=_observe_lanes(model, step.state),
            done=done,
        )

        moved = acts & (jnp.arange(agents)[:, None] == agent)
        walk = self._scored(walk, acts, self._scores(walk, sample, step.reward))
        walk = walk._replace(
            state=_where(moved, jax.tree.map(lambda x: x[None], step.state), walk.state),
            alive=walk.alive & ~(moved & done),
            clock=walk.clock + ready.astype(jnp.uint32),
            failures=noting(walk.failures, failures, acts),
        )
        ticked = ready & (agent == agents - 1)
        walk = self._ticked(walk, ticked)
        ended = stage(ticked & ((walk.tick == self.episodes.length) | ~walk.alive.any(0)))
        return learner.record(sample, acts), self._restarted(walk, ended)

    def _step(self, state: PyTree, action: Int[Array, " L"], noise: UInt32[Array, "draws L"]) -> tuple[Step, Failures]:
        """The model's step in every lane, and what is wrong with it."""
        model = self.episodes.model
        step, is_flag = stage(jax.vmap(lambda *lane: checked_step(model, *lane), (0, 0, 1))(state, action, noise))
        if step.reward.ndim > 1:
            raise TypeError("An agent learns alone, from one reward a step, but this model pays several.")
        allowed = jax.vmap(lambda *lane: model.allows(*lane))(state, action) if self.episodes.checks_actions else None
        checks = {_NOT_ALLOWED: allowed, NOT_A_FLAG: is_flag}
        return step, {message: ~good for message, good in checks.items() if good is not None}

    def _scores(self, walk: Walk, sample: Sample, reward: Float[Array, " L"]) -> Scores:
        """What this turn adds. Its shortfall counts once in the loss of every tick so far, discounted from there."""
        table = self.episodes.shortfall
        shortfall = (
            0 if table is None else take(table, sample.observation.astype(jnp.int32) * table.shape[1] + sample.action)
        )
        window = self.episodes.window
        paid = walk.weight * reward if window is None else jnp.where(walk.tick >= window.start, reward / len(window), 0)
        return Scores(episode_return=paid, steps=jnp.ones_like(reward), cost=walk.span * shortfall)

    def _scored(self, walk: Walk, acts: Bool[Array, " L"], scores: Scores) -> Walk:
        gains = jnp.where(acts, jnp.stack(scores), 0)
        if walk.lost is None:
            return walk._replace(running=walk.running + gains)
        running, lost = compensated_add(walk.running, walk.lost, gains)
        # How often a lane waits depends on the others, so waiting must change nothing.
        return walk._replace(running=jnp.where(acts, running, walk.running), lost=jnp.where(acts, lost, walk.lost))

    def _ticked(self, walk: Walk, ticked: Bool[Array, " L"]) -> Walk:
        discount = self.episodes.discount
        tick = walk.tick + ticked.astype(jnp.int32)
        if self.episodes.are_long:
            # `discount.power` would call `pow` for each lane, which does not vectorise and slows a turn by a quarter.
            weight = jnp.exp(tick * (jnp.log(discount.value) + discount.residue))
            span = discount.total(tick + 1)
        else:
            weight = walk.weight * discount.value
            span = walk.span + weight
        return walk._replace(
            tick=tick, weight=jnp.where(ticked, weight, walk.weight), span=jnp.where(ticked, span, walk.span)
        )

    def _restarted(self, walk: Walk, ended: Bool[Array, " L"]) -> Walk:
        """Store the scores of the episodes that have `ended`, and begin the next."""
        finished = jnp.where(ended, walk.episode, self.episodes.count)
        return walk._replace(
            state=_where(ended[None], self._first_states(walk.clock), walk.state),
            alive=walk.alive | ended,
            tick=jnp.where(ended, 0, walk.tick),
            episode=walk.episode + ended.astype(jnp.int32),
            weight=jnp.where(ended, 1, walk.weight),
            span=jnp.where(ended, 1, walk.span),
            running=jnp.where(ended, 0, walk.running),
            lost=None if walk.lost is None else jnp.where(ended, 0, walk.lost),
            scores=Cells(walk.scores, finished).set(walk.running),
        )

    def _first_states(self, clock: UInt32[Array, " L"]) -> PyTree:
        """For each agent, drawn from the noise of its first turn."""
        model = self.episodes.model
        turns = clock + jnp.arange(self.episodes.agents, dtype=jnp.uint32)[:, None]
        _, noise = hashing.noise(self.start_seed, self.run[None], turns, 0, model.init_draws)
        states = jax.vmap(jax.vmap(lambda words: as_parameters(model.init(words), "The state"), 1), 1)(noise)
        return jax.tree.map(lambda x, like: x.astype(like.dtype), states, _example_state(model))


def example_observation(model: AbstractModel) -> PyTree:
    """A first observation, with types wide enough for later ones."""
    return as_parameters(model.observe(_example_state(model)), "The observation")


def _example_state(model: AbstractModel) -> PyTree:
    first_action = Function(lambda observation: jnp.int32(0))
    return start(model, checked=True, policy=first_action, noise=blank_noise(0, model.init_draws)).state


def _observe_lanes(model: AbstractModel, states: PyTree) -> PyTree:
    return jax.vmap(lambda state: as_parameters(model.observe(state), "The observation"))(states)


def _of_agent(table: Array, agent: Int[Array, " L"]) -> Array:
    """From shape (C, L, ...), one agent's entry in each lane."""
    if len(table) == 1:
        return table[0]
    return table[agent, jnp.arange(len(agent))]


def _where(flags: Bool[Array, "#C L"], new: PyTree, old: PyTree) -> PyTree:
    """Choose between pytrees of arrays of shape (C, L, ...)."""

    def pick(new_part: Array, old_part: Array) -> Array:
        aligned = jnp.expand_dims(flags, tuple(range(2, old_part.ndim)))
        return jnp.where(aligned, new_part.astype(old_part.dtype), old_part)

    return jax.tree.map(pick, new, old)
