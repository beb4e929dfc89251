"""Tabular partially observable MDPs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Integer, PyTree, UInt32

from pacjax._base.backend import stage, take
from pacjax._base.checks import ArrayInput, Fault, Numbers, as_array, as_switch, namespace, to_device
from pacjax._base.compiling import compiled
from pacjax._base.functions import assemble, replaced
from pacjax._models import tables
from pacjax._models.arrays import Arrays, arrays_of
from pacjax._models.built_in import has_own_steps
from pacjax._models.interface import Step
from pacjax._models.mdp import MDP
from pacjax._models.sensor import Sensor
from pacjax._models.tabular import AbstractTabular, OutcomeRanges, Seats
from pacjax._objectives.interface import AbstractObjective
from pacjax.policies._controller import fit_to
from pacjax.policies._interface import AbstractPolicy
from pacjax.rewards import Random


class ObservedRewards(NamedTuple):
    """Rewards that depend on the observation: `table[row[s, a, outcome], o]`. Outcomes may share rows."""

    row: Int[Array, "S A B"]
    table: Float[Array, "K O"]


class Hidden(NamedTuple):
    """The state of a model that hides it."""

    state: Int[Array, "..."]
    observation: Int[Array, "..."]


class POMDP(AbstractTabular):
    """An MDP whose policies see only observations.

    Args:
        transitions: of shape `(S, A, S)`.
        observations: `(S, O)` probabilities given the state, as in Jain and Varaiya: the first state is
            observed too. Or `(A, S, O)` given the action and the end state, as in `.POMDP` files: nothing
            is observed before the first action, and policies then see the extra observation O.
        rewards: as for an `MDP`, or of shape `(S, A, S, O)`, with the observation of the end state.
        discount: in [0, 1].
        initial: a state, or `(S,)` probabilities.
        terminal: flags, as for an `MDP`.
        cost: whether the rewards are costs.
        time_limit: the number of steps after which every episode is cut off.
        state_names: names to keep.
        action_names: names to keep.
        observation_names: names to keep.

    Attributes:
        mdp: the same problem with the state in view. Its rewards are averaged over observations.
        observation_names: the names, or `None`.

    Raises:
        ValueError: if a shape or an entry is wrong. The message names it.
        TypeError: if `transitions` is a model. Use `from_mdp`.

    Examples:
        >>> stay = [[[1, 0], [1, 0]], [[0, 1], [0, 1]]]
        >>> mostly_right = [[0.8, 0.2], [0.2, 0.8]]
        >>> guess = pj.POMDP(stay, mostly_right, rewards=np.eye(2), discount=0.5, initial=[0.5, 0.5])
        >>> round(float(pj.exact_value(guess, lambda observation: observation)), 3)
        1.6
    """

    mdp: MDP
    sensor: Sensor
    observed_rewards: ObservedRewards | None
    arrival: Int[Array, "S A B"] | None
    """Where observations are certain, each outcome's successor with its observation in the spare bits."""
    observation_names: tuple[str, ...] | None = eqx.field(static=True)

    __repr__ = AbstractTabular.__repr__

    def __init__(
        self,
        transitions: ArrayInput,
        observations: ArrayInput,
        rewards: ArrayInput | Random,
        discount: ArrayInput = 0.95,
        initial: ArrayInput = 0,
        *,
        terminal: ArrayInput = None,
        cost: bool = False,
        time_limit: int | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        observation_names: Sequence[str] | None = None,
    ) -> None:
        if isinstance(transitions, MDP):
            raise TypeError("transitions must be an array. To hide the state of an MDP, use POMDP.from_mdp.")
        if not isinstance(rewards, Random):
            rewards = as_array("rewards", rewards)
        by_observation = not isinstance(rewards, Random) and rewards.ndim == 4
        mdp = MDP(
            transitions,
            0.0 if by_observation else rewards,
            discount,
            initial,
            terminal=terminal,
            cost=cost,
            time_limit=time_limit,
            state_names=state_names,
            action_names=action_names,
        )
        sensor = Sensor.dense(observations, mdp.num_states, mdp.num_actions)
        observed = _by_outcome(rewards, mdp, sensor, terminal) if by_observation else None  # pyright: ignore[reportArgumentType]
        whole = POMDP.from_parts(mdp, sensor, observed, observation_names)
        self.mdp = whole.mdp
        self.sensor = whole.sensor
        self.observed_rewards = whole.observed_rewards
        self.arrival = whole.arrival
        self.observation_names = whole.observation_names

    @classmethod
    def from_mdp(cls, mdp: MDP, observations: ArrayInput, *, observation_names: Sequence[str] | None = None) -> Self:
        """Hide the state of an MDP, which may be sparse.

        Args:
            mdp: the dynamics, the rewards and the objective.
            observations: as for a `POMDP`.
            observation_names: names to keep.

        Returns:
            The model.

        Raises:
            TypeError: if `mdp` is not an MDP that follows its tables.
            ValueError: if it has a mask, or `observations` do not fit it.
        """
        if not isinstance(mdp, MDP) or has_own_steps(mdp):
            raise TypeError(f"Expected an MDP that follows its tables, not {type(mdp).__name__}.")
        sensor = Sensor.dense(observations, mdp.num_states, mdp.num_actions)
        return cls.from_parts(mdp, sensor, None, observation_names)

    @classmethod
    def from_parts(
        cls,
        mdp: MDP,
        sensor: Sensor,
        observed_rewards: ObservedRewards | None = None,
        observation_names: Sequence[str] | None = None,
    ) -> Self:
        """Join parts that are already checked, as the readers of files make them.

        Args:
            mdp: the dynamics.
            sensor: the law of the observations.
            observed_rewards: rewards that depend on the observation, in place of the MDP's.
            observation_names: names to keep.

        Returns:
            The model.

        Raises:
            ValueError: if the MDP has a mask.
        """
        if mdp.mask is not None:
            raise ValueError("A POMDP cannot have a mask, because its policies do not know the state.")
        mdp = mdp.padded()
        if observed_rewards is not None:
            mdp = replaced(mdp, rewards=_mean_rewards(mdp, sensor, observed_rewards))
        return assemble(
            cls,
            mdp=mdp,
            sensor=sensor,
            observed_rewards=observed_rewards,
            arrival=_arrival(mdp, sensor),
            observation_names=tables.as_names("observation_names", observation_names, sensor.num_observations),
        )

    @property
    def num_states(self) -> int:
        """S."""
        return self.mdp.num_states

    @property
    def num_actions(self) -> int:
        """A."""
        return self.mdp.num_actions

    @property
    def num_observations(self) -> int:
        """O, which does not count "nothing yet"."""
        return self.sensor.num_observations

    @property
    def state_names(self) -> tuple[str, ...] | None:
        """The names of the states, if it has any."""
        return self.mdp.state_names

    @property
    def action_names(self) -> tuple[str, ...] | None:
        """The names of the actions, if it has any."""
        return self.mdp.action_names

    @property
    def available(self) -> Bool[Array, "rows A"]:
        """All true, with the shape of a memoryless policy's table."""
        return tables.all_true((self.num_observations + self.sensor.blind_start, self.num_actions), like=self)

    def arrays(self, *, sparse: bool = False) -> Arrays:
        """The arrays T, O and R, in NumPy's float64. The first belief is `mdp.initial_probability`.

        Args:
            sparse: give T and O each as a tuple of SciPy matrices, one for each action.

        Returns:
            A named tuple. `transitions[s, a, t]` is the chance of going on to state t, so a row falls short of 1 by
            the chance that the episode ends. `observations[a, t, o]` is the chance of seeing o in that end state.
            `rewards[s, a]` is the expected reward, or cost.

        Raises:
            ValueError: if dense arrays would take more than 2 GiB.
            TypeError: under `jit`.

        Examples:
            >>> T, O, R = pj.domains.tiger().arrays()
            >>> T.shape, O[0].round(2).tolist(), R[0].tolist()
            ((2, 3, 2), [[0.85, 0.15], [0.15, 0.85]], [-1.0, -100.0, 10.0])
        """
        return arrays_of(self, sparse=as_switch("sparse", sparse))

    # As any tabular model.

    @property
    def own_objective(self) -> AbstractObjective:
        """That of `mdp`."""
        return self.mdp.objective

    @property
    def dynamics(self) -> MDP:
        return self.mdp

    @property
    def seats(self) -> Seats:
        """One player."""
        return Seats(actions=(self.num_actions,), observations=(self.num_observations,), shared=True)

    def outcome_ranges(self) -> OutcomeRanges:
        if self.observed_rewards is None:
            return self.mdp.outcome_ranges()
        return _extreme_rewards(self.mdp, self.sensor, self.observed_rewards)

    def fit(self, policy: AbstractPolicy) -> tuple[AbstractPolicy, list[Fault]]:
        return fit_to(policy, self.num_observations, self.sensor.blind_start, self.num_actions)

    # Steps.

    @property
    def draws(self) -> int:
        return self.mdp.draws + 1

    @property
    def init_draws(self) -> int:
        return 2

    def init(self, noise: UInt32[Array, "2"]) -> Hidden:
        state = self.mdp.init(noise)
        if self.sensor.blind_start:
            return Hidden(state, jnp.int32(self.num_observations))
        return Hidden(state, self.sensor.draw(0, state, noise[1]))

    def observe(self, state: Hidden) -> Int[Array, ""]:
        return state.observation

    def allows(self, state: Hidden, action: PyTree) -> Bool[Array, ""]:
        return self.mdp.allows(state.state, action)

    def step(self, state: Hidden, action: PyTree, noise: UInt32[Array, " draws"]) -> Step:
        step, _ = self.step_with_outcome(state, action, noise)
        return step

    def step_with_outcome(
        self, state: Hidden, action: PyTree, noise: UInt32[Array, " draws"]
    ) -> tuple[Step, Integer[Array, ""]]:
        """Take one action, and tell which outcome it had.

        Args:
            state: the current state.
            action: what the policy chose.
            noise: `draws` words of 32 random bits.

        Returns:
            What `step` gives, and the outcome's place in the flattened tables.
        """
        mdp = self.mdp
        row = mdp._row(state.state, action)
        index = mdp.moves.draw(row, noise[0])
        successor, reward = mdp.outcome(row, index, noise, state.state)
        if self.arrival is None:
            step = mdp._unpack(stage(successor), reward)
            after = step.state
            observation = self.sensor.draw(action, after, noise[-1])
        else:
            step = mdp._unpack(stage(take(self.arrival, index)), reward)
            shift = self.num_states.bit_length()
            after = step.state & (2**shift - 1)
            observation = step.state >> shift
        if self.observed_rewards is not None:
            observation = stage(observation)
            reward_row = take(self.observed_rewards.row, index)
            reward = take(self.observed_rewards.table, reward_row * self.num_observations + observation)
        return Step(Hidden(after, observation), reward, step.done), index


def _arrival(mdp: MDP, sensor: Sensor) -> Int[Array, "S A B"] | None:
    """Successors that carry their observation, if that is certain and fits above the state's bits."""
    shift = mdp.num_states.bit_length()
    if sensor.signal.shape[-1] > 1 or sensor.num_observations << shift >= 2**31:
        return None
    xp = namespace(mdp.successor, sensor)
    successor = xp.asarray(mdp.successor)
    actions = np.arange(mdp.num_actions)[None, :, None] % len(sensor.signal)
    observation = xp.asarray(sensor.signal)[actions, successor & tables.STATE_BITS, 0]
    return to_device(successor | observation << shift)


def _by_outcome(rewards: Numbers, mdp: MDP, sensor: Sensor, terminal: ArrayInput) -> ObservedRewards:
    wanted = (mdp.num_states, mdp.num_actions, mdp.num_states, sensor.num_observations)
    if rewards.shape != wanted:
        raise ValueError(f"Rewards with four axes must have shape (S, A, S, O) = {wanted}, not {rewards.shape}.")
    table = tables.pick_outcomes(rewards, mdp.next_state, terminal).reshape(-1, sensor.num_observations)
    return ObservedRewards(jnp.arange(len(table), dtype=jnp.int32).reshape(mdp.successor.shape), table)


@compiled
def _mean_rewards(mdp: MDP, sensor: Sensor, rewards: ObservedRewards) -> Float[Array, "S A B"]:
    """Each outcome's reward, averaged over its observations one at a time to save memory."""

    def add(column: Array, mean: Array) -> Array:
        chance, reward = _observed(mdp, sensor, rewards, column)
        return mean + chance * reward

    return jax.lax.fori_loop(0, sensor.signal.shape[-1], add, jnp.zeros_like(mdp.probability))


@compiled
def _extreme_rewards(mdp: MDP, sensor: Sensor, rewards: ObservedRewards) -> OutcomeRanges:
    """Each outcome's least and largest reward, among the observations that can follow it."""

    def widen(column: Array, ranges: OutcomeRanges) -> OutcomeRanges:
        chance, reward = _observed(mdp, sensor, rewards, column)
        low = jnp.minimum(ranges.low, jnp.where(chance > 0, reward, jnp.inf)[..., None])
        high = jnp.maximum(ranges.high, jnp.where(chance > 0, reward, -jnp.inf)[..., None])
        return OutcomeRanges(low, high)

    unseen = jnp.full((*rewards.row.shape, 1), jnp.inf, rewards.table.dtype)
    return jax.lax.fori_loop(0, sensor.signal.shape[-1], widen, OutcomeRanges(unseen, -unseen))


def _observed(
    mdp: MDP, sensor: Sensor, rewards: ObservedRewards, column: Array
) -> tuple[Float[Array, "S A B"], Float[Array, "S A B"]]:
    """For each outcome, the probability of the observation in this column of the sensor, and the reward with it."""
    actions = jnp.arange(mdp.num_actions)[:, None] % len(sensor.signal)
    place = (actions, mdp.next_state, column)
    return sensor.chances.probability[place], rewards.table[rewards.row, sensor.signal[place]]
