"""Tabular Markov games."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree, UInt32

from pacjax._base.backend import rows
from pacjax._base.checks import (
    ArrayInput,
    Fault,
    Numbers,
    as_array,
    as_count,
    in_range,
    is_traced,
    namespace,
    to_device,
)
from pacjax._base.functions import assemble, replaced
from pacjax._models import tables
from pacjax._models.interface import AbstractModel, Specialisation, Step
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP, Hidden
from pacjax._models.sensor import Sensor
from pacjax._models.tabular import AbstractTabular, Names, OutcomeRanges, Seats
from pacjax._objectives.interface import AbstractObjective
from pacjax._sampling import distribution
from pacjax.policies._controller import check_reads, fit_to
from pacjax.policies._indices import is_index
from pacjax.policies._interface import AbstractPolicy, require_discrete
from pacjax.policies._profile import Joint, Profile


class MarkovGame(AbstractTabular):
    """Several players act at once, and each has a reward. Its policies are a `policies.Profile`.

    Args:
        transitions: of shape `(S, A1, ..., An, S)`, with an axis for each player's action.
        rewards: `(S, A1, ..., An, n)`, or `(S, A1, ..., An, S, n)` to depend on the next state.
        discount: in [0, 1].
        initial: a state, or `(S,)` probabilities.
        observations: by default all see the state. An array `(S, O)` or `(A1, ..., An, S, O)` is one
            observation that all share, with the timing described at `POMDP`. A list of n such arrays
            gives each player an independent private one.
        joint_observations: in place of that, private observations that may be correlated, of shape
            `(S, O1, ..., On)` or `(A1, ..., An, S, O1, ..., On)`.
        terminal: `(S,)` flags for the states in which an episode ends.
        cost: whether the rewards are costs.
        time_limit: the number of steps after which every episode is cut off.
        state_names: names to keep.

    Attributes:
        joint: the dynamics, as a POMDP over joint actions and joint observations.
        payoffs: each outcome's rewards, or `None` if every player gets the reward of `joint`.

    Raises:
        ValueError: if a shape or an entry is wrong. The message names it.
        TypeError: if both kinds of observation are given.

    Examples:
        >>> dilemma = [[[(3, 3), (0, 5)], [(5, 0), (1, 1)]]]
        >>> game = pj.MarkovGame(np.ones((1, 2, 2, 1)), dilemma, discount=0.5)
        >>> pj.exact_value(game, pj.policies.Profile(lambda s: 1, lambda s: 0)).round(3).tolist()
        [10.0, 0.0]
    """

    joint: POMDP
    payoffs: Float[Array, "S A B players"] | None
    seats: Seats = eqx.field(static=True)

    __repr__ = AbstractTabular.__repr__

    def __init__(
        self,
        transitions: ArrayInput,
        rewards: ArrayInput,
        discount: ArrayInput = 0.95,
        initial: ArrayInput = 0,
        *,
        observations: ArrayInput = None,
        joint_observations: ArrayInput = None,
        terminal: ArrayInput = None,
        cost: bool = False,
        time_limit: int | None = None,
        state_names: Sequence[str] | None = None,
    ) -> None:
        moves = as_array("transitions", transitions)
        if moves.ndim < 3 or moves.shape[0] != moves.shape[-1] or not moves.size:
            raise ValueError(f"transitions must have shape (S, A1, ..., An, S), not {moves.shape}.")
        states = moves.shape[0]
        actions = moves.shape[1:-1]
        given = as_array("rewards", rewards)
        mdp = MDP(
            moves.reshape(states, -1, states),
            0.0,
            discount,
            initial,
            terminal=terminal,
            cost=cost,
            time_limit=time_limit,
            state_names=state_names,
        )
        payoffs = tables.pick_outcomes(_by_next_state(given, states, actions), mdp.next_state, terminal)
        if _is_team(given):
            mdp = replaced(mdp, rewards=payoffs[..., 0])
            payoffs = None
        self.payoffs = payoffs
        sensor, self.seats = _sensing(observations, joint_observations, states, actions)
        self.joint = POMDP.from_parts(mdp, sensor)

    @classmethod
    def team(cls, joint: POMDP, seats: Seats) -> Self:
        """A Dec-POMDP: every player gets the reward of `joint`.

        Args:
            joint: the model over joint actions and observations.
            seats: how those divide among the players.

        Returns:
            The game.
        """
        return assemble(cls, joint=joint, payoffs=None, seats=seats)

    @property
    def num_players(self) -> int:
        """n."""
        return len(self.seats.actions)

    @property
    def num_states(self) -> int:
        """S."""
        return self.joint.num_states

    @property
    def num_actions(self) -> tuple[int, ...]:
        """Each player's number of actions."""
        return self.seats.actions

    @property
    def num_observations(self) -> tuple[int, ...]:
        """Each player's number of observations."""
        return self.seats.observations

    @property
    def state_names(self) -> tuple[str, ...] | None:
        """The names of the states, if it has any."""
        return self.joint.state_names

    @property
    def action_names(self) -> Names | None:
        """The names of each player's actions, if it has any."""
        return self.seats.action_names

    @property
    def observation_names(self) -> Names | None:
        """The names of each player's observations, if it has any."""
        return self.seats.observation_names

    @property
    def expected_reward(self) -> Float[Array, "S A kinds"]:
        """For each player, or once if they all get the same."""
        return self.player_rewards

    def player(self, index: int) -> "Player":
        """One player's side of the game, to make that player's policies from.

        Args:
            index: which player, from 0.

        Returns:
            What `policies.sample`, `policies.enumerate_deterministic` and `enumerate_trees` take for a model.

        Raises:
            ValueError: if there is no such player.
        """
        return Player(self, as_count("The player's index", index, least=0, most=self.num_players - 1))

    # As any tabular model.

    @property
    def own_objective(self) -> AbstractObjective:
        """That of `joint`."""
        return self.joint.objective

    @property
    def dynamics(self) -> MDP:
        return self.joint.mdp

    @property
    def sensor(self) -> Sensor:
        """The law of the joint observation."""
        return self.joint.sensor

    @property
    def is_game(self) -> bool:
        return True

    @property
    def shares_reward(self) -> bool:
        return self.payoffs is None

    @property
    def player_rewards(self) -> Float[Array, "S A kinds"]:
        if self.payoffs is None:
            return self.joint.player_rewards
        return (self.dynamics.probability[..., None] * self.payoffs).sum(2)

    def outcome_ranges(self) -> OutcomeRanges:
        if self.payoffs is None:
            return self.joint.outcome_ranges()
        return OutcomeRanges(self.payoffs, self.payoffs)

    def split_observation(self, joint: Numbers) -> tuple[Numbers, ...]:
        sizes = self.seats.observations
        if self.seats.shared:
            return (joint,) * len(sizes)
        # "Nothing yet" is one past the last observation, for all together and for each.
        blind = joint // math.prod(sizes)
        return tuple(digit + blind * size for digit, size in zip(digits(joint, sizes), sizes, strict=True))

    def check_profile(self, policies: AbstractPolicy) -> Profile:
        """Check that policies are for this game.

        Args:
            policies: a batch of profiles.

        Returns:
            The same profiles.

        Raises:
            TypeError: if they are no `Profile` of as many players.
            ValueError: if a controller reads another number of observations than its player has.
        """
        if not isinstance(policies, Profile) or policies.index.shape[-1] != self.num_players:
            raise TypeError(f"This game needs a policies.Profile of {self.num_players} policies or classes.")
        for batch, observations in zip(policies.classes.value, self.seats.observations, strict=True):
            check_reads(batch, observations)
        return policies

    def fit(self, policy: AbstractPolicy) -> tuple[Joint, list[Fault]]:
        profile = self.check_profile(policy)
        require_discrete(profile)
        members = []
        faults = []
        for seat, member in enumerate(profile.members):
            table, found = fit_to(member, self.num_observations[seat], self.sensor.blind_start, self.num_actions[seat])
            members.append(table)
            faults += [fault.reworded(f"Player {seat}: {fault.message}") for fault in found]
        return Joint(tuple(members)), faults

    def _specialise(self, policies: AbstractPolicy) -> Specialisation:
        return super()._specialise(self.check_profile(policies))

    # Steps.

    @property
    def draws(self) -> int:
        return self.joint.draws

    @property
    def init_draws(self) -> int:
        return self.joint.init_draws

    def init(self, noise: UInt32[Array, "2"]) -> Hidden:
        return self.joint.init(noise)

    def observe(self, state: Hidden) -> tuple[Numbers, ...]:
        return self.split_observation(state.observation)

    def step(self, state: Hidden, action: PyTree, noise: UInt32[Array, " draws"]) -> Step:
        joint_action = jnp.int32(0)
        for own, size in zip(action, self.seats.actions, strict=True):
            joint_action = joint_action * size + jnp.asarray(own, jnp.int32)
        step, outcome = self.joint.step_with_outcome(state, joint_action, noise)
        if self.payoffs is None:
            return step._replace(reward=jnp.broadcast_to(step.reward, self.num_players))
        return step._replace(reward=rows(self.payoffs.reshape(-1, self.num_players), outcome))

    def allows(self, state: Hidden, action: PyTree) -> Bool[Array, ""]:
        if not all(map(is_index, action)):
            raise TypeError("Each player's action must be one integer.")
        return jnp.stack([in_range(own, size) for own, size in zip(action, self.seats.actions, strict=True)]).all()


class Player(NamedTuple):
    """One player's side of a game."""

    game: MarkovGame
    seat: int

    @property
    def num_actions(self) -> int:
        return self.game.seats.actions[self.seat]

    @property
    def num_observations(self) -> int:
        return self.game.seats.observations[self.seat]

    @property
    def available(self) -> Bool[Array, "rows A"]:
        """All true, with the shape of a memoryless policy's table."""
        rows = self.num_observations + self.game.sensor.blind_start
        return tables.all_true((rows, self.num_actions), like=self.game)


def digits(number: ArrayInput, sizes: tuple[int, ...]) -> list[ArrayInput]:
    """The digits of integers in the mixed base `sizes`, with the last varying fastest."""
    return [number // math.prod(sizes[place + 1 :]) % size for place, size in enumerate(sizes)]


def _is_team(rewards: Numbers) -> bool:
    """Whether the players are known to get the same rewards."""
    return not is_traced(rewards) and bool((np.diff(np.asarray(rewards, float)) == 0).all())


def _by_next_state(rewards: Numbers, states: int, actions: tuple[int, ...]) -> Numbers:
    """A user's rewards with the axes (S, joint actions, S, players)."""
    players = len(actions)
    by_action = (states, *actions, players)
    by_outcome = (states, *actions, states, players)
    if rewards.shape not in (by_action, by_outcome):
        raise ValueError(
            f"rewards must have shape {by_action} or {by_outcome}, ending in the players; got {rewards.shape}."
        )
    table = rewards.reshape(states, math.prod(actions), -1, players)
    return namespace(table).broadcast_to(table, (states, math.prod(actions), states, players))


def _sensing(
    observations: ArrayInput, joint: ArrayInput, states: int, actions: tuple[int, ...]
) -> tuple[Sensor, Seats]:
    """The law of the joint observation, from whichever form the user gave, and how it divides."""
    players = len(actions)
    if joint is not None and observations is not None:
        raise TypeError("Give observations or joint_observations, not both.")
    if joint is None and observations is None:
        return to_device(Sensor.transparent(states)), Seats(actions, (states,) * players, shared=True)

    if joint is not None:
        given = as_array("joint_observations", joint)
        table = _flattened(given, states, actions, observation_axes=players)
        seats = Seats(actions, given.shape[-players:], shared=False)
    elif isinstance(observations, list | tuple) and all(np.ndim(own) in (2, players + 2) for own in observations):
        private = [_flattened(as_array("observations", own), states, actions) for own in observations]
        if len(private) != players or len({own.ndim for own in private}) > 1:
            raise ValueError(f"Private observations need {players} arrays, all with action axes or all without.")
        table = _independent(private)
        seats = Seats(actions, tuple(own.shape[-1] for own in private), shared=False)
    else:
        table = _flattened(as_array("observations", observations), states, actions)
        seats = Seats(actions, table.shape[-1:] * players, shared=True)
    return Sensor.dense(table, states, math.prod(actions)), seats


def _flattened(table: Numbers, states: int, actions: tuple[int, ...], *, observation_axes: int = 1) -> Numbers:
    """Probabilities of observations with the axes (S, O), or (joint actions, S, O)."""
    leading = table.shape[: max(0, table.ndim - observation_axes)]
    if leading == (states,):
        return table.reshape(states, -1)
    if leading == (*actions, states):
        return table.reshape(math.prod(actions), states, -1)
    raise ValueError(f"Observations must start with the axes {(states,)} or {(*actions, states)}; got {table.shape}.")


def _independent(private: list[Numbers]) -> Numbers:
    """The joint law of independent observations."""
    table, *others = private
    for other in others:
        # A product can sum to 1 although its factors do not.
        distribution.checked(other, "A player's observation probabilities")
        table = (table[..., None] * other[..., None, :]).reshape(*table.shape[:-1], -1)
    return table


def deviation_gains(game: AbstractModel, values: ArrayInput) -> Float[Array, "*classes players"]:
    """How much each player gains, in each profile, by switching alone to the best policy of its class.

    The largest gain over the players is the profile's Nash gap within the classes. If every value is within ε, every
    gain is within 2ε.

    Args:
        game: the game, which says whether values are costs.
        values: what `evaluate` or `exact_value` gives for a `Profile` of classes.

    Returns:
        The gains, in the shape of the values.

    Raises:
        ValueError: if `values` lack an axis for each class and one for the players.

    Examples:
        >>> game = pj.domains.fishery()
        >>> always = pj.policies.Deterministic([[0, 0, 0], [1, 1, 1]])
        >>> gains = pj.deviation_gains(game, pj.exact_value(game, pj.policies.Profile(always, always)))
        >>> float(gains[0, 0].max())  # neither gains by fishing hard alone
        0.0
    """
    given = as_array("values", getattr(values, "value", values))
    xp = namespace(given)
    table = xp.asarray(given) * game.sign
    tabular = game.tables()
    players = table.ndim - 1 if tabular is None else len(tabular.seats.actions)
    if table.ndim != players + 1 or table.shape[-1] != players:
        raise ValueError(
            f"values need an axis for each of {players} classes and one for the players; got {table.shape}."
        )
    gains = [own.max(seat, keepdims=True) - own for seat, own in enumerate(xp.moveaxis(table, -1, 0))]
    return to_device(xp.stack(gains, -1))
