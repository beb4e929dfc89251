"""Tabular partially observable MDPs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from pacjax._base.backend import stage, take
from pacjax._base.checks import Fault, as_array, namespace, real_dtype
from pacjax._models import tables
from pacjax._models.interface import Step
from pacjax._models.mdp import MDP, AbstractOverMDP
from pacjax._sampling import distribution
from pacjax._sampling.distribution import Distribution
from pacjax.policies._controller import fit_to
from pacjax.policies._interface import AbstractPolicy
from pacjax.rewards import Random


class Sensor(eqx.Module):
    """For each action and end state, C possible observations. The first axis is 1 if the action is irrelevant.

    With `blind_start` nothing is observed before the first action, and policies see `num_observations`.
    """

    signal: Int[Array, "A S C"]
    chances: Distribution
    num_observations: int = eqx.field(static=True)
    blind_start: bool = eqx.field(static=True)

    @classmethod
    def sparse(cls, signal: Any, probability: Any, num_observations: int, blind_start: bool) -> "Sensor":
        subject = "The observation probabilities of " + ("action {}, end state {}" if blind_start else "state {1}")
        return cls(
            jnp.asarray(signal, jnp.int32), distribution.checked(probability, subject), num_observations, blind_start
        )

    @classmethod
    def dense(cls, table: Any, states: int, actions: int) -> "Sensor":
        table = as_array("observations", table)
        if table.shape[:-1] not in ((states,), (actions, states)):
            raise ValueError(
                f"observations must have shape ({states}, O) or ({actions}, {states}, O), not {table.shape}."
            )
        rows = table.reshape(-1, *table.shape[-2:])
        signal = tables.support(rows)
        signal = np.broadcast_to(np.arange(rows.shape[-1]), rows.shape) if signal is None else np.sort(signal)
        return cls.sparse(signal, namespace(rows).take_along_axis(rows, signal, -1), rows.shape[-1], table.ndim == 3)

    @classmethod
    def transparent(cls, states: int) -> "Sensor":
        """Shows the state."""
        return cls(
            jnp.arange(states, dtype=jnp.int32)[None, :, None],
            distribution.trusted(jnp.ones((1, states, 1))),
            states,
            False,
        )

    def first(self) -> tuple[Int[Array, "1 S C"], Float[Array, "1 S C"]]:
        """The possible observations before the first action, and their probabilities."""
        if not self.blind_start:
            return self.signal, self.chances.probability
        shape = 1, self.signal.shape[1], 1
        return jnp.full(shape, self.num_observations, jnp.int32), jnp.ones(shape, real_dtype())

    def draw(self, action: Any, state: Int[Array, ""], bits: UInt32[Array, ""]) -> Int[Array, ""]:
        actions, states, _ = self.signal.shape
        return take(self.signal, self.chances.draw(state if actions == 1 else action * states + state, bits))

    def likelihood(self, action: Any, observation: Int[Array, ""]) -> Float[Array, " S"]:
        row = 0 if len(self.signal) == 1 else action
        return jnp.where(self.signal[row] == observation, self.chances.probability[row], 0).sum(-1)


class ObservedRewards(NamedTuple):
    """Rewards that depend on the observation: `table[row[s, a, outcome], o]`. Outcomes may share rows."""

    row: Int[Array, "S A B"]
    table: Float[Array, "K O"]


class Hidden(NamedTuple):
    """The state of a model that hides it."""

    state: Int[Array, ""]
    observation: Int[Array, ""]


class POMDP(AbstractOverMDP):
    """An MDP whose policies see only observations.

    Args:
        transitions: of shape `(S, A, S)`.
        observations: `(S, O)` probabilities given the state, as in Jain and Varaiya: the first state is
            observed too. Or `(A, S, O)` given the action and the end state, as in `.POMDP` files: nothing
            is observed before the first action, and policies then see the extra observation O.
        rewards: as for an `MDP`, or of shape `(S, A, S, O)`, with the observation of the end state.
        discount: in [0, 1].
        initial: a state, or `(S,)` probabilities.
        observation_names: names to keep.
        options: `terminal`, `cost`, `state_names` and `action_names`, as for an `MDP`.

    Attributes:
        mdp: the same problem with the state in view. Its rewards are averaged over observations.
    """

    mdp: MDP
    sensor: Sensor
    observed_rewards: ObservedRewards | None
    arrival: Int[Array, "S A B"] | None
    """Where observations are certain, each outcome's successor with its observation in the spare bits."""
    observation_names: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        transitions: Float[ArrayLike, "S A S"] | Any,
        observations: ArrayLike | Any,
        rewards: ArrayLike | Random | Any,
        discount: ArrayLike = 0.95,
        initial: ArrayLike | Any = 0,
        *,
        observation_names: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        if isinstance(transitions, MDP):
            mdp, observed = transitions, rewards
        else:
            rewards = rewards if isinstance(rewards, Random) else as_array("rewards", rewards)
            observed = rewards if getattr(rewards, "ndim", 0) == 4 else None
            mdp = MDP(transitions, rewards if observed is None else 0.0, discount, initial, **options)
        mdp = mdp.padded()
        if mdp.mask is not None:
            raise ValueError("A POMDP cannot have a mask, because its policies do not know the state.")
        ready = isinstance(observations, Sensor)
        self.sensor = observations if ready else Sensor.dense(observations, mdp.num_states, mdp.num_actions)
        self.observation_names = tables.as_names("observation_names", observation_names, self.num_observations)
        if observed is not None and not isinstance(observed, ObservedRewards):
            observed = _by_outcome(observed, mdp, self.num_observations, options.get("terminal"))
        self.observed_rewards, self.arrival = observed, _arrival(mdp, self.sensor)
        self.mdp = mdp if observed is None else _with_mean_rewards(mdp, self.sensor, observed)

    @classmethod
    def from_mdp(cls, mdp: MDP, observations: ArrayLike | Any, *, observation_names: Any = None) -> "POMDP":
        """Hide the state of an MDP, which may be sparse."""
        if not isinstance(mdp, MDP):
            raise TypeError(f"Expected an MDP, not {type(mdp).__name__}.")
        return cls(mdp, observations, None, observation_names=observation_names)

    @property
    def num_states(self) -> int:
        return self.mdp.num_states

    @property
    def num_actions(self) -> int:
        return self.mdp.num_actions

    @property
    def num_observations(self) -> int:
        return self.sensor.num_observations

    @property
    def state_names(self) -> tuple[str, ...] | None:
        return self.mdp.state_names

    @property
    def action_names(self) -> tuple[str, ...] | None:
        return self.mdp.action_names

    @property
    def available(self) -> Bool[Array, "rows A"]:
        """All true, with the shape of a memoryless policy's table."""
        return jnp.ones((self.num_observations + self.sensor.blind_start, self.num_actions), bool)

    @property
    def draws(self) -> int:
        return self.mdp.draws + 1

    @property
    def init_draws(self) -> int:
        return 2

    def init(self, noise: UInt32[Array, "2"]) -> Hidden:
        state, sensor = self.mdp.init(noise), self.sensor
        return Hidden(
            state, jnp.int32(sensor.num_observations) if sensor.blind_start else sensor.draw(0, state, noise[1])
        )

    def observe(self, state: Hidden) -> Int[Array, ""]:
        return state.observation

    def step(self, state: Hidden, action: Int[Array, ""], noise: UInt32[Array, " draws"]) -> Step:
        return self.step_with_outcome(state, action, noise)[0]

    def step_with_outcome(self, state: Hidden, action: Int[Array, ""], noise: Array) -> tuple[Step, Array]:
        """Also gives the flat index of the outcome drawn."""
        row = self.mdp.row(state.state, action)
        index = self.mdp.moves.draw(row, noise[0])
        successor, reward = self.mdp.outcome(row, index, noise, state.state)
        if self.arrival is None:
            step = self.mdp.unpack(stage(successor), reward)
            after, observation = step.state, self.sensor.draw(action, step.state, noise[-1])
        else:
            step, shift = self.mdp.unpack(stage(take(self.arrival, index)), reward), self.num_states.bit_length()
            after, observation = step.state & (2**shift - 1), step.state >> shift
        if self.observed_rewards is not None:
            observation = stage(observation)
            reward = take(
                self.observed_rewards.table,
                take(self.observed_rewards.row, index) * self.num_observations + observation,
            )
        return Step(Hidden(after, observation), reward, step.done), index

    def allows(self, state: Hidden, action: Any) -> Bool[Array, ""]:
        return self.mdp.allows(state.state, action)

    def binds(self, policies: AbstractPolicy) -> bool:
        return policies.is_discrete

    def bind(self, policy: AbstractPolicy) -> tuple[Any, list[Fault]]:
        return fit_to(policy, self.num_observations, self.sensor.blind_start, self.num_actions)

    @property
    def bind_work(self) -> int:
        return self.num_observations * self.num_actions

    def with_discount(self, discount: ArrayLike) -> "POMDP":
        return eqx.tree_at(lambda model: model.mdp, self, self.mdp.with_discount(discount))


def _arrival(mdp: MDP, sensor: Sensor) -> Int[Array, "S A B"] | None:
    shift, xp = mdp.num_states.bit_length(), namespace(mdp, sensor)
    if sensor.signal.shape[-1] > 1 or sensor.num_observations << shift >= 2**31:
        return None
    successor, actions = xp.asarray(mdp.successor), np.arange(mdp.num_actions)[:, None] % len(sensor.signal)
    return jnp.asarray(successor | xp.asarray(sensor.signal)[actions, successor & (2**31 - 1), 0] << shift)


def _by_outcome(rewards: Any, mdp: MDP, observations: int, terminal: Any) -> ObservedRewards:
    wanted = mdp.num_states, mdp.num_actions, mdp.num_states, observations
    if rewards.shape != wanted:
        raise ValueError(f"Rewards with four axes must have shape (S, A, S, O) = {wanted}, not {rewards.shape}.")
    table = tables.pick_outcomes(rewards, mdp.next_state, terminal).reshape(-1, observations)
    return ObservedRewards(jnp.arange(len(table), dtype=jnp.int32).reshape(mdp.successor.shape), table)


@eqx.filter_jit
def _with_mean_rewards(mdp: MDP, sensor: Sensor, rewards: ObservedRewards) -> MDP:
    actions = jnp.arange(mdp.num_actions)[:, None] % len(sensor.signal)

    def add(column: Array, mean: Array) -> Array:
        place = actions, mdp.next_state, column
        return mean + sensor.chances.probability[place] * rewards.table[rewards.row, sensor.signal[place]]

    mean = jax.lax.fori_loop(0, sensor.signal.shape[-1], add, jnp.zeros_like(mdp.probability))
    return eqx.tree_at(lambda model: model.rewards, mdp, mean)
