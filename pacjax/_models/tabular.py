"""What MDPs, POMDPs and Markov games have in common. It is what a model's `tables` gives."""

import abc
import operator
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from pacjax._base.backend import on_cpu
from pacjax._base.checks import Fault, Numbers, is_traced
from pacjax._models.built_in import AbstractSummed, has_own_steps
from pacjax._models.interface import AbstractModel, Specialisation
from pacjax._models.sensor import Sensor
from pacjax._objectives.interface import AbstractObjective
from pacjax._sampling import crowd
from pacjax._sampling.distribution import Distribution
from pacjax.policies._interface import AbstractPolicy
from pacjax.rewards import Random

if TYPE_CHECKING:
    from pacjax._models.mdp import MDP

Names: TypeAlias = tuple[tuple[str, ...] | None, ...]


class Seats(NamedTuple):
    """How joint actions and observations divide among players. The last player varies fastest."""

    actions: tuple[int, ...]
    observations: tuple[int, ...]
    shared: bool
    """Whether all see the whole observation, and not one digit of it each."""
    action_names: Names | None = None
    observation_names: Names | None = None


class OutcomeRanges(NamedTuple):
    """For each outcome and each kind of reward, bounds on the reward, or on the mean of an unbounded one."""

    low: Float[Array, "S A B kinds"]
    high: Float[Array, "S A B kinds"]


class AbstractTabular(AbstractSummed):
    """A finite model. An MDP is a POMDP that shows its state, and a POMDP is a game of one player.

    Attributes:
        sensor: the law of the joint observation.
        seats: each player's numbers of actions and observations.
    """

    sensor: eqx.AbstractVar[Sensor]
    seats: eqx.AbstractVar[Seats]

    def __repr__(self) -> str:
        """Its sizes and its objective. A stack of models, or a traced one, shows its arrays."""
        leaves = jax.tree.leaves(self)
        if not leaves or not all(map(eqx.is_array, leaves)) or is_traced(leaves) or np.ndim(self.discount):
            return eqx.tree_pformat(self)
        facts = [f"states={self.dynamics.num_states}", f"actions={_by_player(self.seats.actions)}"]
        if not self.shows_state:
            facts.append(f"observations={_by_player(self.seats.observations)}")
        facts.append(f"discount={self.discount!s}")
        if self.time_limit is not None:
            facts.append(f"time_limit={self.time_limit}")
        if self.cost:
            facts.append("cost=True")
        return f"{type(self).__name__}({', '.join(facts)})"

    @property
    @abc.abstractmethod
    def dynamics(self) -> "MDP":
        """The transitions, over joint actions."""

    @property
    def shows_state(self) -> bool:
        """Whether this is an MDP: one player, who sees the state."""
        return False

    @property
    def is_game(self) -> bool:
        """Whether policies are profiles, and values have an axis for the players."""
        return False

    @property
    def shares_reward(self) -> bool:
        """Whether all players get the same reward."""
        return True

    @property
    def player_rewards(self) -> Float[Array, "S A kinds"]:
        """The expected rewards of each player, or one column if they share them."""
        return self.dynamics.expected_reward[..., None]

    @abc.abstractmethod
    def outcome_ranges(self) -> OutcomeRanges:
        """Bound the reward of each outcome.

        Returns:
            The least and the largest rewards, with a last axis like that of `player_rewards`.
        """

    @abc.abstractmethod
    def fit(self, policy: AbstractPolicy) -> tuple[AbstractPolicy, list[Fault]]:
        """Reduce one policy to tables over this model's observations.

        Args:
            policy: one policy with finite memory.

        Returns:
            The tables, as a policy, and the faults to raise if it does not fit the model.
        """

    def split_observation(self, joint: Numbers) -> tuple[Numbers, ...]:
        """Divide joint observations among the players.

        Args:
            joint: joint observations, which may be "nothing yet".

        Returns:
            Each player's part.
        """
        return (joint,)

    def tables(self) -> Self | None:
        return None if has_own_steps(self) else self

    def assumptions(self) -> tuple[str, ...]:
        return super().assumptions() if has_own_steps(self) else ()

    def _specialise(self, policies: AbstractPolicy) -> Specialisation:
        if has_own_steps(self):
            return Specialisation()
        return Specialisation(
            draws_from_tables=True,
            is_lookup=not isinstance(self.dynamics.rewards, Random),
            bind=self.fit if policies.is_discrete else None,
            bind_work=sum(a * o for a, o in zip(self.seats.actions, self.seats.observations, strict=True)),
            most_actions=max(self.seats.actions),
            for_crowd=self._for_crowd if on_cpu() else Specialisation().for_crowd,
        )

    def _for_crowd(self, policies: int) -> AbstractModel | None:
        def laws(model: Self) -> list[Distribution]:
            moves = model.dynamics.moves
            return [moves] if self.shows_state else [moves, model.sensor.chances]

        guided = [crowd.guided(law, policies) for law in laws(self)]
        if all(map(operator.is_, guided, laws(self))):
            return None
        return eqx.tree_at(laws, self, guided)

    def _with_objective(self, objective: AbstractObjective) -> Self:
        return eqx.tree_at(lambda model: model.dynamics.own_objective, self, objective)


def _by_player(counts: tuple[int, ...]) -> str:
    return " × ".join(map(str, counts))
