"""Tabular Markov decision processes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Integer, PyTree, UInt32

from pacjax._base.backend import stage, take
from pacjax._base.checks import ArrayInput, Fault, Numbers, find, in_range, module_of, namespace, real_dtype, to_device
from pacjax._base.functions import replaced
from pacjax._models import tables
from pacjax._models.interface import AbstractModel, Step
from pacjax._models.resolved import Resolved
from pacjax._models.sensor import Sensor
from pacjax._models.tables import STATE_BITS
from pacjax._models.tabular import AbstractTabular, OutcomeRanges, Seats
from pacjax._models.wide import WideRows
from pacjax._objectives.discount import Discount
from pacjax._objectives.discounted import discounted_sum
from pacjax._objectives.interface import AbstractObjective
from pacjax._sampling.distribution import Distribution
from pacjax._sampling.hashing import uniform
from pacjax.policies._controller import fit_to
from pacjax.policies._indices import is_index
from pacjax.policies._interface import AbstractPolicy
from pacjax.rewards import Random


class Rows(NamedTuple):
    """The outcomes of some actions in some states, all rows of one width."""

    state: Int[Array, " R"]
    next_state: Int[Array, "R A B"]
    probability: Float[Array, "R A B"]
    terminal: Bool[Array, "R A B"]
    reward: Float[Array, "R A B"]
    """The expected reward of each outcome."""


class MDP(AbstractTabular):
    """A finite MDP, stored as B possible outcomes for each state and action.

    With more than 16 states, and outside `jit`, B is the widest row's number of successors rounded
    up to a power of two. B is part of the model's shape, so another B compiles anew.

    Args:
        transitions: of shape `(S, A, S)`. Rows may sum to within 1e-4 of 1 and are renormalised.
        rewards: of shape `(S,)`, `(S, A)` or `(S, A, S)`, or a `rewards.Random` with such parameters.
            A reward of shape `(S,)` is paid for the state that a step starts in.
        discount: in [0, 1].
        initial: a state, or `(S,)` probabilities.
        terminal: flags. With shape `(S,)` an episode ends on entering a flagged state, whose own rows
            and rewards are ignored. With `(S, A)` or `(S, A, S)` it ends after a flagged step.
        mask: `(S, A)` flags for the actions that exist. The rows of the others are ignored.
        cost: whether the rewards are costs. Values are then costs too, and the best policy has the least.
        time_limit: the number of steps after which every episode is cut off.
        state_names: names to keep.
        action_names: names to keep.

    Attributes:
        terminates: whether terminal flags were given.
        state_names: the names, or `None`.
        action_names: the names, or `None`.

    Raises:
        ValueError: if a shape or an entry is wrong. The message names it.
        TypeError: if an array does not hold numbers.

    Examples:
        >>> stay_or_move = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
        >>> model = pj.MDP(stay_or_move, rewards=[0.0, 1.0], discount=0.9)
        >>> round(float(pj.solve(model).value), 3)
        9.0
    """

    successor: Int[Array, "S A B"]
    """Each outcome's next state, with its terminal flag as the sign bit."""
    moves: Distribution
    rewards: Float[Array, "..."] | Random
    mask: Bool[Array, "S A"] | None
    initial: Int[Array, ""] | Distribution
    own_objective: AbstractObjective
    wide: WideRows | None
    terminates: bool = eqx.field(static=True)
    state_names: tuple[str, ...] | None = eqx.field(static=True)
    action_names: tuple[str, ...] | None = eqx.field(static=True)

    __repr__ = AbstractTabular.__repr__

    def __init__(
        self,
        transitions: ArrayInput,
        rewards: ArrayInput | Random,
        discount: ArrayInput = 0.95,
        initial: ArrayInput = 0,
        *,
        terminal: ArrayInput = None,
        mask: ArrayInput = None,
        cost: bool = False,
        time_limit: int | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> None:
        objective = discounted_sum(Discount.of(discount), cost=cost, time_limit=time_limit)
        outcomes = tables.from_dense(transitions, rewards, terminal)
        self._fill(outcomes, objective, initial, mask=mask, state_names=state_names, action_names=action_names)

    @classmethod
    def from_successors(
        cls,
        next_state: ArrayInput,
        probability: ArrayInput,
        rewards: ArrayInput | Random,
        discount: ArrayInput = 0.95,
        initial: ArrayInput = 0,
        *,
        terminal: ArrayInput = None,
        mask: ArrayInput = None,
        cost: bool = False,
        time_limit: int | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> Self:
        """A sparse MDP, from B outcomes a row.

        Args:
            next_state: integers of shape `(S, A, B)`. A next state may repeat with different rewards.
            probability: of the same shape. Pad short rows with zeros.
            rewards: as for an `MDP`, with shape `(S, A, B)` for one reward an outcome.
            discount: in [0, 1].
            initial: a state, or `(S,)` probabilities.
            terminal: as for an `MDP`, with shape `(S, A, B)` for one flag an outcome.
            mask: `(S, A)` flags for the actions that exist.
            cost: whether the rewards are costs.
            time_limit: the number of steps after which every episode is cut off.
            state_names: names to keep.
            action_names: names to keep.

        Returns:
            The model.

        Raises:
            ValueError: if a shape or an entry is wrong. The message names it.
        """
        objective = discounted_sum(Discount.of(discount), cost=cost, time_limit=time_limit)
        outcomes = tables.from_successors(next_state, probability, rewards, terminal)
        model = object.__new__(cls)
        model._fill(outcomes, objective, initial, mask=mask, state_names=state_names, action_names=action_names)
        return model

    def _fill(
        self,
        outcomes: tables.Outcomes,
        objective: AbstractObjective,
        initial: ArrayInput,
        *,
        mask: ArrayInput,
        state_names: Sequence[str] | None,
        action_names: Sequence[str] | None,
    ) -> None:
        """Check the tables and set the fields, for both constructors."""
        states, actions, _ = outcomes.probability.shape
        fields = tables.build(outcomes, mask)._asdict() | {
            "initial": tables.read_initial(initial, states),
            "own_objective": objective,
            "wide": None,
            "terminates": outcomes.terminal is not None,
            "state_names": tables.as_names("state_names", state_names, states),
            "action_names": tables.as_names("action_names", action_names, actions),
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    # The tables.

    @property
    def num_states(self) -> int:
        """S."""
        return self.successor.shape[-3]

    @property
    def num_actions(self) -> int:
        """A."""
        return self.successor.shape[-2]

    @property
    def next_state(self) -> Int[Array, "*batch S A B"]:
        """Where each outcome leads."""
        if self.wide is not None:
            raise ValueError(
                "This needs rows of one width, and the model keeps a few wide ones apart: use its padded()."
            )
        return self.successor & STATE_BITS if self.terminates else self.successor

    @property
    def probability(self) -> Float[Array, "*batch S A B"]:
        """The probability of each outcome."""
        return self.moves.probability

    @property
    def terminal(self) -> Bool[Array, "*batch S A B"]:
        """Whether each outcome ends the episode."""
        return self.successor < 0

    @property
    def available(self) -> Bool[Array, "S A"]:
        """Whether each action exists in each state."""
        if self.mask is not None:
            return self.mask
        return tables.all_true(self.successor.shape[:2], like=self)

    @property
    def initial_probability(self) -> Float[Array, "*batch S"]:
        """The law of the first state."""
        if isinstance(self.initial, Distribution):
            return self.initial.probability
        if module_of(self.initial) is np:
            return np.equal.outer(self.initial, np.arange(self.num_states)).astype(real_dtype())  # pyright: ignore
        return jax.nn.one_hot(self.initial, self.num_states, dtype=real_dtype())

    @property
    def outcome_reward(self) -> Float[Array, "S A B"]:
        """The expected reward of each outcome."""
        mean = self.rewards.mean if isinstance(self.rewards, Random) else self.rewards
        return module_of(mean).broadcast_to(tables.per_outcome(mean), self.successor.shape)

    @property
    def expected_reward(self) -> Float[Array, "S A"]:
        """The expected reward of each action in each state."""
        return (self.probability * self.outcome_reward).sum(-1)

    @property
    def max_width(self) -> int:
        """The most outcomes in any row."""
        return (self if self.wide is None else self.wide).successor.shape[-1]

    def map_rows(self, function: Callable[[Rows], PyTree]) -> PyTree:
        """Compute something of each row's outcomes, whether or not wide rows are kept apart.

        Args:
            function: from `Rows` to arrays whose first two axes are theirs.

        Returns:
            Those arrays for all states and actions, with first axes `(S, A)`.
        """
        xp = module_of(self)
        states = xp.arange(self.num_states, dtype=np.int32)
        if self.wide is None:
            return function(Rows(states, self.next_state, self.probability, self.terminal, self.outcome_reward))
        # The outcome that stands for a wide row leads past the last state. What is made of it is replaced below.
        target = self.successor & STATE_BITS
        within = xp.minimum(target, self.num_states - 1)
        narrow = function(Rows(states, within, self.probability, self.terminal, self.outcome_reward))
        wide_rows = Rows(
            state=self.wide.row // self.num_actions,
            next_state=self.wide.successor[:, None] & STATE_BITS,
            probability=self.wide.moves.probability[:, None],
            terminal=self.wide.successor[:, None] < 0,
            reward=self.wide.rewards[:, None],
        )
        place = target[..., 0] - self.num_states

        def merged(main: Array, own: Array) -> Array:
            is_wide = (place >= 0).reshape(place.shape + (1,) * (main.ndim - 2))
            return module_of(main, own).where(is_wide, own[xp.maximum(place, 0), 0], main)

        return jax.tree.map(merged, narrow, function(wide_rows))

    def restricted_to(self, actions: Int[Array, " S"]) -> Self:
        """Keep one action in each state, so that a sweep reads no other rows.

        Args:
            actions: the action to keep in each state.

        Returns:
            A model of one action, whose rewards are the expected ones.
        """

        def chosen(table: Array) -> Array:
            return table[jnp.arange(self.num_states), actions][:, None]

        wide = None if self.wide is None else replaced(self.wide, row=self.wide.row // self.num_actions)
        return replaced(
            self,
            successor=chosen(self.successor),
            moves=jax.tree.map(chosen, self.moves),
            rewards=chosen(self.outcome_reward),
            mask=None,
            wide=wide,
            action_names=None,
        )

    def padded(self) -> Self:
        """Give all rows one width.

        `from_sparse` may keep a few wide rows apart. Simulation, exact values of memoryless policies, `solve`,
        certificates, search and exploration take such a model as it is. The rest asks for this form.

        Returns:
            The same model with every row as wide as the widest.

        Raises:
            ValueError: if that would take more than 2^28 outcomes.
        """
        if self.wide is None:
            return self
        pad = self.wide.padded
        moves = Distribution(
            pad(self.probability, self.wide.moves.probability, "constant"),
            pad(self.moves.thresholds, self.wide.moves.thresholds, "edge"),
        )
        return replaced(
            self,
            successor=pad(self.successor, self.wide.successor, "edge"),
            moves=moves,
            rewards=pad(self.outcome_reward, self.wide.rewards, "edge"),
            wide=None,
        )

    # As any tabular model.

    @property
    def dynamics(self) -> "MDP":
        return self

    @property
    def sensor(self) -> Sensor:
        """Shows the state."""
        sensor = Sensor.transparent(self.num_states, namespace(self))
        return sensor if module_of(self) is np else to_device(sensor)

    @property
    def seats(self) -> Seats:
        """One player, whose observations are the states."""
        return Seats(actions=(self.num_actions,), observations=(self.num_states,), shared=True)

    @property
    def shows_state(self) -> bool:
        return True

    def outcome_ranges(self) -> OutcomeRanges:
        bounds = (self.outcome_reward, self.outcome_reward)
        if isinstance(self.rewards, Random) and self.rewards.bounds is not None:
            bounds = self.rewards.bounds
        low, high = (module_of(bound).broadcast_to(tables.per_outcome(bound), self.successor.shape) for bound in bounds)
        if self.wide is not None:
            low, high = self.wide.spread_over(low, high)
        return OutcomeRanges(low[..., None], high[..., None])

    def fit(self, policy: AbstractPolicy) -> tuple[AbstractPolicy, list[Fault]]:
        table, faults = fit_to(policy, self.num_states, False, self.num_actions)
        if self.mask is None:
            return table, faults
        missing = table.uses(self.num_actions) & ~self.mask
        return table, [*faults, find(missing, "Action {1} is used in state {0}, where it is masked.")]

    # Steps.

    @property
    def draws(self) -> int:
        return 2 if isinstance(self.rewards, Random) else 1

    def init(self, noise: UInt32[Array, " init_draws"]) -> Int[Array, ""]:
        if isinstance(self.initial, Distribution):
            return self.initial.draw(0, noise[0]).astype(jnp.int32)
        return self.initial

    def step(self, state: PyTree, action: PyTree, noise: UInt32[Array, " draws"]) -> Step:
        row = self._row(state, action)
        successor, reward = self.outcome(row, self.moves.draw(row, noise[0]), noise, state)
        if self.wide is not None:
            successor = stage(successor)
            place = jnp.maximum(successor, 0) - self.num_states
            successor, reward = self.wide.resolve(place, noise[0], successor, reward)
        return self._unpack(successor, reward)

    def allows(self, state: PyTree, action: PyTree) -> Bool[Array, ""]:
        if not is_index(action):
            raise TypeError(f"An MDP's action is one integer, not {jax.tree.map(jax.typeof, action)}.")
        exists = in_range(action, self.num_actions)
        if self.mask is None:
            return exists
        return exists & take(self.mask, self._row(state, action))

    def _row(self, state: PyTree, action: PyTree) -> Int[Array, ""]:
        return state * self.num_actions + jnp.asarray(action, jnp.int32)

    def outcome(
        self, row: Integer[Array, ""], index: Integer[Array, ""], noise: UInt32[Array, " draws"], state: PyTree
    ) -> tuple[Int[Array, ""], Float[Array, ""]]:
        """Read an outcome that has been drawn.

        Args:
            row: `state * A + action`.
            index: the outcome's place in the flattened tables.
            noise: the step's words, for a random reward.
            state: the state that the step starts in.

        Returns:
            The next state, with the terminal flag as its sign bit, and the reward.
        """

        def entry(table: Numbers) -> Array:
            """A table has one entry in all, or one for each state, row or outcome."""
            if table.ndim == 0:
                return jnp.asarray(table)
            return take(jnp.asarray(table), jnp.asarray((state, row, index)[table.ndim - 1]))

        if isinstance(self.rewards, Random):
            u = noise[1] if self.rewards.bits else uniform(noise[1])
            reward = jnp.asarray(self.rewards.quantile(u, *map(entry, self.rewards.parameters)), real_dtype())
        else:
            reward = entry(self.rewards)
        return take(self.successor, index), reward

    def _unpack(self, successor: Int[Array, ""], reward: Float[Array, ""]) -> Step:
        if not self.terminates:
            return Step(successor, reward)
        successor = stage(successor)
        return Step(successor & STATE_BITS, reward, successor < 0)

    def _for_crowd(self, policies: int) -> AbstractModel | None:
        resolved = Resolved(self)
        if resolved.pays(policies):
            return resolved
        return super()._for_crowd(policies)
