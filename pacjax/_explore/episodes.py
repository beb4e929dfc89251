"""The episodes of many runs at once, one run in each lane: their noise, their steps and their scores.

The C agents of a run take turns, each on its own copy of the model. A tick is one turn of each, and a run's clock
counts its turns. The general loop and any fast path share all of this, and so give the same runs.
"""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from pacjax._base.backend import stage
from pacjax._base.checks import is_traced, module_of, real_dtype, to_device
from pacjax._base.functions import as_parameters
from pacjax._explore.optimum import Gaps
from pacjax._models.interface import AbstractModel, Step
from pacjax._models.steps import checked_step
from pacjax._objectives.discount import Discount
from pacjax._objectives.interface import AbstractObjective
from pacjax._sampling import hashing
from pacjax._simulate.lanes import blank_noise, start
from pacjax._stats.moments import compensated_add
from pacjax.policies._functions import Function

STEPS, STARTS, EPISODE_KEYS, RUN_KEYS = range(4)
"""What a seed is for."""
NOT_FINITE = "A reward is NaN or infinite."

_SHORT_EPISODE = 4096
"""The most turns over which running sums and products keep four digits in float32."""
_FIRST_ACTION = np.int32(0)


class Scores(NamedTuple):
    """What is summed over an episode's turns. The last three need an MDP, and are `None` if they cannot be had."""

    episode_return: Array
    steps: Array
    cost: Array | None
    regret: Array | None
    mistakes: Array | None


class Episodes(eqx.Module):
    """What is the same for all runs.

    Attributes:
        discount: that of the values which agents learn.
        window: the steps whose mean reward is an episode's return, if that is not a discounted sum.
        seeds: one for each purpose. A run's noise depends only on these and its number.
        gaps: what each action loses against the best, if the model is an MDP.
        count: the episodes in a run.
        length: the ticks after which an episode is cut off.
        checks_actions: whether an agent that keeps to its mask might yet take an action that does not exist.
    """

    model: AbstractModel
    objective: AbstractObjective
    discount: Discount
    window: range | None = eqx.field(static=True)
    seeds: UInt32[Array, "4 2"]
    gaps: Gaps | None
    count: int = eqx.field(static=True)
    length: int = eqx.field(static=True)
    agents: int = eqx.field(static=True)
    checks_actions: bool = eqx.field(static=True)

    @property
    def are_long(self) -> bool:
        """Whether rounding errors would add up over an episode."""
        return self.length * self.agents > _SHORT_EPISODE

    @property
    def scored(self) -> tuple[str, ...]:
        """The fields of `Scores` that these episodes have. Loops hold them stacked, so that one write stores all."""
        return "episode_return", "steps", *(() if self.gaps is None else self.gaps.scored)

    def unstacked(self, table: Float[Array, "scores ..."]) -> Scores:
        rows = dict(zip(self.scored, table, strict=True))
        return Scores._make(map(rows.get, Scores._fields))

    def first_states(
        self, seed: UInt32[Array, "2"], run: UInt32[Array, " L"], clock: UInt32[Array, " L"], like: PyTree
    ) -> PyTree:
        """Arrays of shape (C, L, ...) with the types of `like`. Each agent's come from the noise of its first turn."""
        model = self.model
        turns = clock + jnp.arange(self.agents, dtype=jnp.uint32)[:, None]
        _, noise = hashing.noise(seed, run[None], turns, 0, model.init_draws)
        states = jax.vmap(jax.vmap(lambda words: as_parameters(model.init(words), "The state"), 1), 1)(noise)
        return jax.tree.map(lambda x, like: x.astype(like.dtype), states, like)

    def observe(self, states: PyTree) -> PyTree:
        return jax.vmap(lambda state: observation_of(self.model, state))(states)

    def step(
        self, state: PyTree, action: PyTree, noise: UInt32[Array, "draws L"]
    ) -> tuple[Step, Bool[Array, " L"] | None]:
        """The model's step in every lane, and whether its `done` was a flag, as `checked_step` tells."""
        model = self.model
        step, is_flag = stage(jax.vmap(lambda *lane: checked_step(model, *lane), (0, 0, 1))(state, action, noise))
        if step.reward.ndim > 1:
            raise TypeError("An agent learns alone, from one reward a step, but this model pays several.")
        return step, is_flag

    def gains(
        self, tally: "Tally", observation: PyTree, action: PyTree, reward: Float[Array, " L"]
    ) -> Float[Array, "scores L"]:
        """What one turn adds to the scores. `reward` is the model's own, which may be a cost."""
        window = self.window
        if window is None:
            weight = tally.weight
            paid = weight * reward
        else:
            weight = 1.0
            paid = jnp.where(tally.tick >= window.start, reward / len(window), 0)
        gains = [paid, jnp.ones_like(reward)]
        if self.gaps is not None:
            steps_left = self.length - tally.tick
            gains += self.gaps.losses(observation, action, steps_left, weight=weight, span=tally.span)
        return jnp.stack(gains)


class Tally(NamedTuple):
    """How far each lane's episode has come."""

    tick: Int[Array, " L"]
    """Ticks so far."""
    weight: Float[Array, " L"]
    """The discount to the power of `tick`."""
    span: Float[Array, " L"]
    """The sum of the weights so far, this one included."""
    running: Float[Array, "scores L"]
    lost: Float[Array, "scores L"] | None
    """What rounding has taken from the running scores, if episodes are long."""

    @classmethod
    def start(cls, episodes: Episodes, lanes: int) -> Self:
        running = jnp.zeros((len(episodes.scored), lanes), real_dtype())
        return cls(
            tick=jnp.zeros(lanes, jnp.int32),
            weight=jnp.ones(lanes, real_dtype()),
            span=jnp.ones(lanes, real_dtype()),
            running=running,
            lost=running if episodes.are_long else None,
        )

    def added(self, gains: Float[Array, "scores L"], acts: Bool[Array, " L"]) -> Self:
        gains = jnp.where(acts, gains, 0)
        if self.lost is None:
            return self._replace(running=self.running + gains)
        running, lost = compensated_add(self.running, self.lost, gains)
        # How often a lane waits depends on the others, so waiting must change nothing.
        return self._replace(running=jnp.where(acts, running, self.running), lost=jnp.where(acts, lost, self.lost))

    def ticked(self, episodes: Episodes, ticked: Bool[Array, " L"]) -> Self:
        discount = episodes.discount
        tick = self.tick + ticked.astype(jnp.int32)
        if episodes.are_long:
            # `discount.power` would call `pow` for each lane, which does not vectorise and slows a turn by a quarter.
            weight = jnp.exp(tick * (jnp.log(discount.value) + discount.residue))
            span = discount.total(tick + 1)
        else:
            weight = self.weight * discount.value
            span = self.span + weight
        return self._replace(
            tick=tick, weight=jnp.where(ticked, weight, self.weight), span=jnp.where(ticked, span, self.span)
        )

    def restarted(self, episodes: Episodes, ended: Bool[Array, " L"]) -> Self:
        fresh = Tally.start(episodes, len(ended))
        return jax.tree.map(lambda new, old: jnp.where(ended, new, old), fresh, self)


def seeds_of(key: PRNGKeyArray) -> UInt32[Array, "4 2"]:
    """As `Episodes` holds them. They are found on the host if they can be, which spares each program two hashes."""
    is_in_trace = is_traced(jax.random.key_data(key))  # under a caller's `jit`, even for a concrete key
    seed = hashing.seed_of(key) if is_in_trace else hashing.seed_on_host(key)
    words = hashing.threefry(seed, np.full(4, hashing.EXPLORATION), np.arange(4))
    return to_device(module_of(seed).stack(words, -1))


def example_state(model: AbstractModel, action: PyTree = _FIRST_ACTION) -> PyTree:
    """A first state, with types wide enough for those that such actions lead to."""
    always = Function(lambda fixed, observation: fixed["action"], {"action": action})
    return start(model, checked=True, policy=always, noise=blank_noise(0, model.init_draws)).state


def observation_of(model: AbstractModel, state: PyTree) -> PyTree:
    return as_parameters(model.observe(state), "The observation")


def where_lanes(flags: Bool[Array, "..."], new: PyTree, old: PyTree) -> PyTree:
    """Choose between pytrees of arrays whose first axes are those of `flags`."""

    def pick(new_part: Array, old_part: Array) -> Array:
        aligned = jnp.expand_dims(flags, tuple(range(flags.ndim, old_part.ndim)))
        return jnp.where(aligned, new_part.astype(old_part.dtype), old_part)

    return jax.tree.map(pick, new, old)
