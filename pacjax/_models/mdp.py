"""Tabular Markov decision processes."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from pacjax._base.backend import on_cpu, stage, take
from pacjax._base.checks import Fault, as_array, find, real_dtype
from pacjax._models import tables
from pacjax._models.interface import AbstractModel, Step, as_discount
from pacjax._models.wide import WideRows, pad_rows
from pacjax._sampling.distribution import Distribution
from pacjax._sampling.scenarios import uniform
from pacjax.policies._controller import fit_to
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._tables import is_index
from pacjax.rewards import Random


class MDP(AbstractModel):
    """A finite MDP, stored as B possible outcomes for each state and action.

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
        state_names: names to keep.
        action_names: names to keep.

    With more than 16 states, and outside `jit`, B is the widest row's number of successors rounded
    up to a power of two. B is part of the model's shape, so another B compiles anew.
    """

    successor: Int[Array, "S A B"]
    moves: Distribution
    rewards: Float[Array, "..."] | Random
    mask: Bool[Array, "S A"] | None
    initial: Int[Array, ""] | Distribution
    discount: Float[Array, ""]
    wide: WideRows | None
    terminates: bool = eqx.field(static=True)
    minimises: bool = eqx.field(static=True)
    state_names: tuple[str, ...] | None = eqx.field(static=True)
    action_names: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        transitions: Float[ArrayLike, "S A S"] | Any,
        rewards: ArrayLike | Random | Any,
        discount: ArrayLike = 0.95,
        initial: ArrayLike | Any = 0,
        *,
        terminal: ArrayLike | Any = None,
        mask: ArrayLike | Any = None,
        cost: bool = False,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> None:
        self.discount, self.wide = as_discount(discount), None
        sparse = isinstance(transitions, tables.Outcomes)
        outcomes = transitions if sparse else tables.from_dense(transitions, rewards, terminal)
        self.successor, self.moves, self.rewards, self.mask = tables.build(outcomes, mask)
        self.initial = tables.read_initial(initial, len(self.successor))
        self.terminates, self.minimises = terminal is not None, bool(cost)
        self.state_names = tables.as_names("state_names", state_names, self.num_states)
        self.action_names = tables.as_names("action_names", action_names, self.num_actions)

    @classmethod
    def from_successors(
        cls,
        next_state: Int[ArrayLike, "S A B"] | Any,
        probability: Float[ArrayLike, "S A B"] | Any,
        rewards: ArrayLike | Random | Any,
        discount: ArrayLike = 0.95,
        initial: ArrayLike | Any = 0,
        *,
        terminal: ArrayLike | Any = None,
        **options: Any,
    ) -> "MDP":
        """A sparse MDP, from B outcomes a row. Per-outcome rewards and flags have shape `(S, A, B)`.

        Pad short rows with zero probabilities. A next state may repeat with different rewards.
        The other arguments are those of `MDP`.
        """
        successors, chances = as_array("next_state", next_state, "iu"), as_array("probability", probability)
        if successors.ndim != 3 or successors.shape != chances.shape:
            raise ValueError(
                f"next_state and probability must share a shape (S, A, B); got {successors.shape} and {chances.shape}."
            )
        outcomes = tables.read(successors, chances, rewards, terminal, "B")
        return cls(outcomes, rewards, discount, initial, terminal=terminal, **options)

    def padded(self) -> "MDP":
        """The same model with every row as wide as the widest.

        `from_sparse` may keep a few wide rows apart. Simulation, exact values of memoryless policies, `solve`,
        certificates, search and exploration take such a model as it is. The rest asks for this form.
        """
        return self if self.wide is None else pad_rows(self, self.wide)

    @property
    def cost(self) -> bool:
        return self.minimises

    @property
    def num_states(self) -> int:
        return self.successor.shape[-3]

    @property
    def num_actions(self) -> int:
        return self.successor.shape[-2]

    @property
    def next_state(self) -> Int[Array, "S A B"]:
        if self.wide is not None:
            raise ValueError(
                "This needs rows of one width, and the model keeps a few wide ones apart: use its padded()."
            )
        return self.successor & (2**31 - 1) if self.terminates else self.successor

    @property
    def probability(self) -> Float[Array, "S A B"]:
        return self.moves.probability

    @property
    def terminal(self) -> Bool[Array, "S A B"]:
        return self.successor < 0

    @property
    def available(self) -> Bool[Array, "S A"]:
        return jnp.ones(self.successor.shape[:2], bool) if self.mask is None else self.mask

    @property
    def initial_probability(self) -> Float[Array, " S"]:
        if isinstance(self.initial, Distribution):
            return self.initial.probability
        return jax.nn.one_hot(self.initial, self.num_states, dtype=real_dtype())

    @property
    def outcome_reward(self) -> Float[Array, "S A B"]:
        """The expected reward of each outcome."""
        mean = self.rewards.mean if isinstance(self.rewards, Random) else self.rewards
        return jnp.broadcast_to(tables.per_outcome(mean), self.successor.shape)

    @property
    def expected_reward(self) -> Float[Array, "S A"]:
        return (self.probability * self.outcome_reward).sum(-1)

    def with_discount(self, discount: ArrayLike) -> "MDP":
        return eqx.tree_at(lambda model: model.discount, self, as_discount(discount))

    def reward_bound(self) -> Float[Array, ""]:
        return jnp.abs(self.expected_reward).max()

    @property
    def draws(self) -> int:
        return 2 if isinstance(self.rewards, Random) else 1

    def init(self, noise: UInt32[Array, "1"]) -> Int[Array, ""]:
        if isinstance(self.initial, Distribution):
            return self.initial.draw(0, noise[0]).astype(jnp.int32)
        return self.initial

    def step(self, state: Int[Array, ""], action: Int[Array, ""], noise: UInt32[Array, " draws"]) -> Step:
        row = self.row(state, action)
        successor, reward = self.outcome(row, self.moves.draw(row, noise[0]), noise, state)
        if self.wide is not None:
            successor = stage(successor)
            successor, reward = self.wide.resolve(
                jnp.maximum(successor, 0) - self.num_states, noise[0], successor, reward
            )
        return self.unpack(successor, reward)

    def row(self, state: Int[Array, ""], action: Int[Array, ""]) -> Int[Array, ""]:
        return state * self.num_actions + jnp.asarray(action, jnp.int32)

    def outcome(self, row: Array, index: Array, noise: Array, state: Array) -> tuple[Array, Array]:
        """The packed successor and the reward of the outcome with this flat index."""

        def entry(table: Array) -> Array:
            return take(table, (state, row, index)[table.ndim - 1]) if table.ndim else table

        if isinstance(self.rewards, Random):
            u = noise[1] if self.rewards.bits else uniform(noise[1])
            reward = jnp.asarray(self.rewards.quantile(u, *map(entry, self.rewards.parameters)), real_dtype())
        else:
            reward = entry(self.rewards)
        return take(self.successor, index), reward

    def unpack(self, successor: Array, reward: Array) -> Step:
        if not self.terminates:
            return Step(successor, reward)
        successor = stage(successor)
        return Step(successor & (2**31 - 1), reward, successor < 0)

    def allows(self, state: Int[Array, ""], action: Any) -> Bool[Array, ""]:
        if not is_index(action):
            raise TypeError(f"An MDP's action is one integer, not {jax.tree.map(jax.typeof, action)}.")
        exists = (action >= 0) & (action.astype(jnp.int32) < self.num_actions)
        return exists if self.mask is None else exists & take(self.mask, self.row(state, action))

    @property
    def is_lookup(self) -> bool:
        return not isinstance(self.rewards, Random)

    @property
    def is_tabular(self) -> bool:
        return True

    def binds(self, policies: AbstractPolicy) -> bool:
        return policies.is_discrete

    def bind(self, policy: AbstractPolicy) -> tuple[Any, list[Fault]]:
        table, faults = fit_to(policy, self.num_states, False, self.num_actions)
        if self.mask is None:
            return table, faults
        missing = table.uses(self.num_actions) & ~self.mask
        return table, [*faults, find(missing, "Action {1} is used in state {0}, where it is masked.")]

    @property
    def bind_work(self) -> int:
        return self.num_states * self.num_actions

    def for_crowd(self, policies: int) -> AbstractModel | None:
        searches = (self.successor.shape[-1] - 1).bit_length()
        pays = (searches + 2) * self.num_states * self.num_actions <= (searches - 2) * 0.7 * policies
        return _Resolved(self) if pays and on_cpu() and self.wide is None else None


class AbstractOverMDP(AbstractModel):
    """A model whose dynamics and rewards are those of an MDP."""

    mdp: eqx.AbstractVar[MDP]

    @property
    def discount(self) -> Float[Array, ""]:
        return self.mdp.discount

    @property
    def cost(self) -> bool:
        return self.mdp.cost

    @property
    def is_lookup(self) -> bool:
        return self.mdp.is_lookup

    @property
    def is_tabular(self) -> bool:
        return True

    def reward_bound(self) -> Float[Array, ""]:
        return self.mdp.reward_bound()


class AbstractMDPView(AbstractOverMDP):
    """Another way to step through an MDP."""

    @property
    def draws(self) -> int:
        return self.mdp.draws

    @property
    def available(self) -> Bool[Array, "S A"]:
        return self.mdp.available

    @property
    def num_actions(self) -> int:
        return self.mdp.num_actions

    def init(self, noise: UInt32[Array, "1"]) -> Int[Array, ""]:
        return self.mdp.init(noise)


class _Resolved(AbstractMDPView):
    """Draws the outcome of every row, which all policies on one scenario then share."""

    mdp: MDP

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp

    def step(self, state: Int[Array, ""], action: Int[Array, ""], noise: UInt32[Array, " draws"]) -> Step:
        mdp = self.mdp
        rows = jnp.arange(mdp.num_states * mdp.num_actions, dtype=jnp.int32)
        drawn = mdp.moves.draw(rows, noise[0])
        outcomes = jax.vmap(mdp.outcome, (0, 0, None, 0))(rows, drawn, noise, rows // mdp.num_actions)
        return mdp.unpack(*(take(column, mdp.row(state, action)) for column in stage(outcomes)))

    def allows(self, state: Int[Array, ""], action: Any) -> Bool[Array, ""]:
        return self.mdp.allows(state, action)
