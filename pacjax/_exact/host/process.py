"""A decision process as sparse rows, each of which is one choice in one state."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Integer
from scipy import sparse

from pacjax._base.checks import to_host
from pacjax._exact.host.tables import Tables, in_full
from pacjax._models.mdp import MDP
from pacjax._objectives.interface import AbstractObjective

StateFloats = Float[np.ndarray, " S"]
StateFlags = Bool[np.ndarray, " S"]
StateIntegers = Integer[np.ndarray, " S"]
RowFloats = Float[np.ndarray, " R"]
RowFlags = Bool[np.ndarray, " R"]
RowIntegers = Integer[np.ndarray, " R"]
MoveFlags = Bool[np.ndarray, " moves"]
Indices = Integer[np.ndarray, " _"]
Policy = StateIntegers
"""The row that is chosen in each state."""

NO_ROW = -1
STOP = -1
"""The action of a row that is no action of the model's."""


class Outcomes(NamedTuple):
    """What follows each of some choices."""

    moves: sparse.csr_array
    """The chance of going on to each state."""
    ending: RowFloats
    reward: RowFloats
    gross: RowFloats
    """The expectation of the reward's absolute value."""

    @classmethod
    def of_mdp(cls, mdp: MDP) -> "Outcomes":
        """A row for each state and action, whether it is masked or not. The model's arrays must be NumPy's."""
        states = mdp.num_states
        main = _as_sparse(Tables.of_mdp(mdp), states)
        if mdp.wide is None:
            return main
        wide = _as_sparse(Tables.read(mdp.wide.successor, mdp.wide.moves.probability, mdp.wide.rewards, states), states)
        order = np.arange(len(main.reward))
        order[np.asarray(mdp.wide.row)] = len(order) + np.arange(len(wide.reward))
        return main.followed_by(wide).at(order)

    def followed_by(self, other: "Outcomes") -> "Outcomes":
        """These rows, and then the other's."""
        vectors = map(np.concatenate, zip(self[1:], other[1:], strict=True))
        return Outcomes(sparse.csr_array(sparse.vstack([self.moves, other.moves], format="csr")), *vectors)

    def at(self, rows: Indices) -> "Outcomes":
        """Some of the rows."""
        return Outcomes(self.moves[rows], self.ending[rows], self.reward[rows], self.gross[rows])

    def discounted(self, discount: float, complement: float) -> "Outcomes":
        """A discount has the same effect as a chance of ending."""
        if complement == 0:
            return self
        return self._replace(moves=discount * self.moves, ending=complement + discount * self.ending)


def _as_sparse(tables: Tables, states: int) -> Outcomes:
    rows, width = tables.targets.shape
    starts = np.arange(0, rows * width + 1, width, dtype=tables.targets.dtype)
    moves = sparse.csr_array((tables.chances.ravel(), tables.targets.ravel(), starts), (rows, states))
    return Outcomes(moves, tables.ending, tables.reward, tables.gross)


@dataclasses.dataclass(frozen=True)
class Process:
    """Choices of which more reward is better, in any order. With one for each state, in order, it is a chain.

    Attributes:
        state: where each row can be chosen.
        action: its action in the model, or `STOP`.
        moves: its chance of going to each other state. The chance of staying is what is left, and is never needed.
        ending: its chance of ending the episode.
        reward: its expected reward.
        gross: the size to which that reward was rounded.
    """

    state: RowIntegers
    action: RowIntegers
    moves: sparse.csr_array
    ending: RowFloats
    reward: RowFloats
    gross: RowFloats

    @classmethod
    def of(cls, state: RowIntegers, action: RowIntegers, outcomes: Outcomes) -> "Process":
        """From outcomes that may stay, or have no chance. Their matrix is changed in place."""
        moves = outcomes.moves
        moves.data[moves.indices == state.repeat(np.diff(moves.indptr))] = 0
        moves.eliminate_zeros()
        return cls(state, action, *outcomes)

    @classmethod
    def of_mdp(cls, mdp: MDP, objective: AbstractObjective) -> "Process":
        """The available actions, with the objective's sign and discount."""
        outcomes = Outcomes.of_mdp(to_host(mdp))
        rows = np.arange(len(outcomes.reward))
        if mdp.mask is not None:
            rows = np.flatnonzero(np.asarray(mdp.mask))
            outcomes = outcomes.at(rows)
        outcomes = outcomes.discounted(*in_full(objective.discount))
        state, action = np.divmod(rows, mdp.num_actions)
        return cls.of(state, action, outcomes._replace(reward=objective.sign * outcomes.reward))

    @property
    def num_states(self) -> int:
        return self.moves.shape[1]  # pyright: ignore[reportOptionalSubscript]

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.moves, self.ending, self.reward, self.gross)

    @functools.cached_property
    def leaving(self) -> RowFloats:
        """The chance of not staying. As a sum, it keeps its digits however small it is."""
        return self.total(self.moves.data) + self.ending

    @functools.cached_property
    def move_rows(self) -> Indices:
        """The row of each of the matrix's entries."""
        return np.arange(len(self.state)).repeat(np.diff(self.moves.indptr))

    @functools.cached_property
    def move_sources(self) -> Indices:
        """The state that each entry leaves."""
        return self.state[self.move_rows]

    # Other processes.

    def at(self, rows: Indices) -> "Process":
        """Some of the rows. Those of a policy are its chain."""
        return Process(self.state[rows], self.action[rows], *self.outcomes.at(rows))

    def paying(self, reward: RowFloats) -> "Process":
        """The same moves with other rewards, which count as exact."""
        return dataclasses.replace(self, reward=reward, gross=np.zeros_like(reward))

    def negated(self) -> "Process":
        """The process whose upper bounds are lower bounds of this one."""
        return dataclasses.replace(self, reward=-self.reward)

    def with_stops(self, states: Indices, prizes: Float[np.ndarray, " _"] | float = 0.0) -> "Process":
        """With further rows, after the others, that end the episode in these states and pay these prizes."""
        count = len(states)
        if count == 0:
            return self
        nowhere = sparse.csr_array((count, self.num_states))
        stops = Outcomes(nowhere, np.ones(count), np.full(count, prizes), np.zeros(count))
        action = np.concatenate([self.action, np.full(count, STOP)])
        return Process(np.concatenate([self.state, states]), action, *self.outcomes.followed_by(stops))

    def stopped_at(self, states: StateFlags) -> "Process":
        """This chain, ended at once in these states. Their values are then their rewards."""
        moves = self.moves.copy()
        moves.data[states[self.move_rows]] = 0
        moves.eliminate_zeros()
        return dataclasses.replace(self, moves=moves, ending=np.where(states, 1, self.ending))

    def merged(self, group: StateIntegers) -> "Process":
        """The same rows on groups of states, within which one moves for free. Groups are numbered from 0."""
        shape = (len(self.state), int(group.max()) + 1)
        moves = sparse.csr_array((self.moves.data, group[self.moves.indices], self.moves.indptr), shape, copy=True)
        return Process.of(group[self.state], self.action, self.outcomes._replace(moves=moves))

    # Arithmetic.

    def total(self, by_move: np.ndarray) -> RowFloats:
        """The sum of each row's entries."""
        return np.bincount(self.move_rows, by_move, len(self.state)).astype(float, copy=False)

    def changes(self, values: StateFloats) -> Float[np.ndarray, " moves"]:
        """How `values` change with each move."""
        return values.take(self.moves.indices) - values.take(self.move_sources)

    def drift(self, values: StateFloats) -> RowFloats:
        """The expected change of `values` over a step. It is rounded relative to the changes, not to the values."""
        return self.total(self.moves.data * self.changes(values)) - self.ending * values[self.state]

    def rough_drift(self, values: StateFloats) -> RowFloats:
        """The same several times faster, but rounded relative to the values."""
        return self.moves @ values - self.leaving * values[self.state]

    def turnover(self, values: StateFloats) -> RowFloats:
        """The size of the terms of `drift`."""
        return self.total(self.moves.data * np.abs(self.changes(values))) + self.ending * np.abs(values[self.state])

    def magnitude(self, values: StateFloats) -> RowFloats:
        """The size of the terms of `rough_drift`."""
        sizes = np.abs(values)
        return self.moves @ sizes + self.leaving * sizes[self.state]

    def advantages(self, values: StateFloats) -> RowFloats:
        """The value of each row if `values` follow it, less that of its state."""
        return self.reward + self.drift(values)

    def action_values(self, values: StateFloats) -> RowFloats:
        """The value of each row if `values` follow it. Unlike an advantage, it is accurate however small it is."""
        staying = 1 - self.leaving
        staying[staying < 2.0**-40] = 0  # That little is the rounding of the sum.
        return self.reward + self.moves @ values + staying * values[self.state]

    def best(self, scores: RowFloats) -> StateFloats:
        """The highest score in each state."""
        highest = np.full(self.num_states, -np.inf)
        np.maximum.at(highest, self.state, scores)
        return highest

    def first(self, rows: RowFlags) -> Policy:
        """The first of these rows in each state, or `NO_ROW`."""
        backwards = np.flatnonzero(rows)[::-1]
        policy = np.full(self.num_states, NO_ROW)
        policy[self.state[backwards]] = backwards  # Of repeated assignments the last one stands.
        return policy

    def greedy(self, scores: RowFloats) -> Policy:
        """The first best row in each state. A score of `-inf` rules a row out."""
        return self.first((scores == self.best(scores)[self.state]) & (scores > -np.inf))

    def table(self, scores: RowFloats, actions: int) -> Float[np.ndarray, "S A"]:
        """The scores by state and action, with `-inf` where an action is masked."""
        table = np.full((self.num_states, actions), -np.inf)
        table[self.state, self.action] = scores
        return table
