"""Tabular Markov games."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from pacjax._base.backend import rows
from pacjax._base.checks import Fault, as_array, as_count, namespace
from pacjax._models import tables
from pacjax._models.interface import AbstractModel, Step
from pacjax._models.mdp import MDP
from pacjax._models.pomdp import POMDP, Hidden, Sensor
from pacjax._sampling import distribution
from pacjax.policies._controller import check_reads, fit_to
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._profile import Joint, Profile
from pacjax.policies._tables import is_index

Names = tuple[tuple[str, ...] | None, ...]


class Seats(NamedTuple):
    """How a POMDP's actions and observations divide among players. The last player varies fastest."""

    actions: tuple[int, ...]
    observations: tuple[int, ...]
    shared: bool
    """Whether all see the whole observation, and not one digit of it each."""
    action_names: Names | None = None
    observation_names: Names | None = None


class MarkovGame(AbstractModel):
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
        options: `terminal` (of shape `(S,)`), `cost` and `state_names`, as for an `MDP`.

    Attributes:
        joint: the dynamics, as a POMDP over joint actions and joint observations.
        payoffs: each outcome's rewards, or `None` if every player gets the reward of `joint`.
    """

    joint: POMDP
    payoffs: Float[Array, "S A B players"] | None
    seats: Seats = eqx.field(static=True)

    def __init__(
        self,
        transitions: ArrayLike | Any,
        rewards: Any,
        discount: ArrayLike = 0.95,
        initial: ArrayLike | Any = 0,
        *,
        observations: ArrayLike | Sequence[Any] | None = None,
        joint_observations: ArrayLike | Any = None,
        **options: Any,
    ) -> None:
        if isinstance(transitions, POMDP):
            self.joint, self.payoffs, self.seats = transitions, None, rewards
            return
        moves, rewards = as_array("transitions", transitions), as_array("rewards", rewards)
        if moves.ndim < 3 or moves.shape[0] != moves.shape[-1] or not moves.size:
            raise ValueError(f"transitions must have shape (S, A1, ..., An, S), not {moves.shape}.")
        states, actions = moves.shape[0], moves.shape[1:-1]
        short, long = (*moves.shape[:-1], len(actions)), (*moves.shape, len(actions))
        if rewards.shape not in (short, long):
            raise ValueError(f"rewards must have shape {short} or {long}, ending in the players; got {rewards.shape}.")
        mdp = MDP(moves.reshape(states, -1, states), 0.0, discount, initial, **options)
        rewards = rewards.reshape(states, mdp.num_actions, -1, len(actions))
        rewards = namespace(rewards).broadcast_to(rewards, (states, mdp.num_actions, states, len(actions)))
        self.payoffs = tables.pick_outcomes(rewards, mdp.next_state, options.get("terminal"))
        sensor, self.seats = _sensing(observations, joint_observations, states, actions)
        self.joint = POMDP.from_mdp(mdp, sensor)

    @classmethod
    def team(cls, joint: POMDP, seats: Seats) -> "MarkovGame":
        """A Dec-POMDP: every player gets the reward of `joint`."""
        return cls(joint, seats)

    @property
    def num_players(self) -> int:
        return len(self.seats.actions)

    @property
    def num_states(self) -> int:
        return self.joint.num_states

    @property
    def num_actions(self) -> tuple[int, ...]:
        return self.seats.actions

    @property
    def num_observations(self) -> tuple[int, ...]:
        return self.seats.observations

    @property
    def state_names(self) -> tuple[str, ...] | None:
        return self.joint.state_names

    @property
    def action_names(self) -> Names | None:
        return self.seats.action_names

    @property
    def observation_names(self) -> Names | None:
        return self.seats.observation_names

    @property
    def discount(self) -> Float[Array, ""]:
        return self.joint.discount

    @property
    def cost(self) -> bool:
        return self.joint.cost

    @property
    def expected_reward(self) -> Float[Array, "S A kinds"]:
        """For each player, or once if they all get the same."""
        mdp = self.joint.mdp
        if self.payoffs is None:
            return mdp.expected_reward[..., None]
        return (mdp.probability[..., None] * self.payoffs).sum(2)

    def player(self, index: int) -> "Player":
        """One player's side of the game, to make that player's policies from."""
        return Player(self, as_count("The player's index", index, least=0, most=self.num_players - 1))

    def with_discount(self, discount: ArrayLike) -> "MarkovGame":
        return eqx.tree_at(lambda game: game.joint, self, self.joint.with_discount(discount))

    def reward_bound(self) -> Float[Array, ""]:
        return jnp.abs(self.expected_reward).max()

    def split_observation(self, joint: Any) -> tuple[Any, ...]:
        """Each player's part of a joint observation, which may be "nothing yet"."""
        sizes = self.seats.observations
        if self.seats.shared:
            return (joint,) * len(sizes)
        blind = joint // math.prod(sizes)
        return tuple(digit + blind * size for digit, size in zip(digits(joint, sizes), sizes, strict=True))

    @property
    def draws(self) -> int:
        return self.joint.draws

    @property
    def init_draws(self) -> int:
        return self.joint.init_draws

    def init(self, noise: UInt32[Array, "2"]) -> Hidden:
        return self.joint.init(noise)

    def observe(self, state: Hidden) -> tuple[Int[Array, ""], ...]:
        return self.split_observation(state.observation)

    def step(self, state: Hidden, action: tuple[Int[Array, ""], ...], noise: UInt32[Array, " draws"]) -> Step:
        joint = jnp.int32(0)
        for own, size in zip(action, self.seats.actions, strict=True):
            joint = joint * size + own.astype(jnp.int32)
        step, index = self.joint.step_with_outcome(state, joint, noise)
        if self.payoffs is None:
            return step._replace(reward=jnp.broadcast_to(step.reward, self.num_players))
        return step._replace(reward=rows(self.payoffs.reshape(-1, self.num_players), index))

    def allows(self, state: Hidden, action: Any) -> Bool[Array, ""]:
        if not all(map(is_index, action)):
            raise TypeError("Each player's action must be one integer.")
        return jnp.stack([(a >= 0) & (a < size) for a, size in zip(action, self.seats.actions, strict=True)]).all()

    @property
    def is_lookup(self) -> bool:
        return True

    @property
    def is_tabular(self) -> bool:
        return True

    def binds(self, policies: AbstractPolicy) -> bool:
        if not isinstance(policies, Profile) or policies.index.shape[-1] != self.num_players:
            raise TypeError(f"This game needs a policies.Profile of {self.num_players} policies or classes.")
        for batch, observations in zip(policies.classes.value, self.seats.observations, strict=True):
            check_reads(batch, observations)
        return policies.is_discrete

    def bind(self, policy: Any) -> tuple[Joint, list[Fault]]:
        self.binds(policy)
        members, faults = [], []
        for index, member in enumerate(policy.members):
            sizes = self.seats.observations[index], self.joint.sensor.blind_start, self.seats.actions[index]
            table, found = fit_to(member, *sizes)
            members.append(table)
            faults += [fault.reworded(f"Player {index}: {fault.message}") for fault in found]
        return Joint(tuple(members)), faults

    @property
    def bind_work(self) -> int:
        return sum(map(math.prod, zip(self.seats.actions, self.seats.observations, strict=True)))


class Player(NamedTuple):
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
        return jnp.ones((self.num_observations + self.game.joint.sensor.blind_start, self.num_actions), bool)


def digits(number: Any, sizes: tuple[int, ...]) -> list[Any]:
    return [number // math.prod(sizes[place + 1 :]) % size for place, size in enumerate(sizes)]


def _sensing(observations: Any, joint: Any, states: int, actions: tuple[int, ...]) -> tuple[Sensor, Seats]:
    players = len(actions)

    def flatten(table: Any, axes: int) -> Any:
        """To (S, O) or (joint actions, S, O), from a table that ends in this many axes of observations."""
        leading = table.shape[: max(0, table.ndim - axes)]
        if leading not in ((states,), (*actions, states)):
            raise ValueError(
                f"Observations must start with the axes {(states,)} or {(*actions, states)}; got {table.shape}."
            )
        return table.reshape(*(math.prod(actions),) * (len(leading) > 1), states, -1)

    if joint is not None and observations is not None:
        raise TypeError("Give observations or joint_observations, not both.")
    if joint is None and observations is None:
        return Sensor.transparent(states), Seats(actions, (states,) * players, True)
    if joint is not None:
        joint = as_array("joint_observations", joint)
        table, seats = flatten(joint, players), Seats(actions, joint.shape[-players:], False)
    elif isinstance(observations, list | tuple) and all(np.ndim(own) in (2, players + 2) for own in observations):
        own = [flatten(as_array("observations", table), 1) for table in observations]
        if len(own) != players or len({table.ndim for table in own}) > 1:
            raise ValueError(f"Private observations need {players} arrays, all with action axes or all without.")
        table, seats = own[0], Seats(actions, tuple(table.shape[-1] for table in own), False)
        for other in own[1:]:
            distribution.checked(other, "A player's observation probabilities")
            table = (table[..., None] * other[..., None, :]).reshape(*table.shape[:-1], -1)
    else:
        table = flatten(as_array("observations", observations), 1)
        seats = Seats(actions, table.shape[-1:] * players, True)
    return Sensor.dense(table, states, math.prod(actions)), seats


def deviation_gains(
    game: MarkovGame, values: Float[ArrayLike, "*classes players"] | Any
) -> Float[Array, "*classes players"]:
    """How much each player gains, in each profile, by switching alone to the best policy of its class.

    `values` come from `evaluate` or `exact_value` on a `Profile`. The largest gain over the players is the
    profile's Nash gap within the classes. If every value is within ε, every gain is within 2ε.
    """
    values = jnp.asarray(as_array("values", getattr(values, "value", values))) * game.sign
    players = game.num_players
    if values.ndim != players + 1 or values.shape[-1] != players:
        raise ValueError(
            f"values need an axis for each of {players} classes and one for the players; got {values.shape}."
        )
    return jnp.stack([own.max(seat, keepdims=True) - own for seat, own in enumerate(jnp.unstack(values, axis=-1))], -1)
