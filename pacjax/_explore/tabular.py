"""Spaces with one cell for each state and action: cell `action * S + state`."""

import math
from dataclasses import replace
from typing import ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base.backend import fold_rows, rows, stage, take
from pacjax._base.checks import Fault, find, in_range, real_dtype
from pacjax._explore.cells import Cells
from pacjax._explore.learner import AbstractSpace, Failures, Learner, Sample
from pacjax._explore.rule import DEEPEST, PLAIN_SUM_UP_TO, Rule, Slot, room_for
from pacjax.policies._tables import Tabular

_COUNTS_FOR_A_SAMPLE = 4
"""Counts need no lookups by lane, which makes them worth up to this many times the memory of samples."""
_LONG_ROW = 32
_OUT_OF_RANGE = "A state is out of range."
_BAD_ACTION = "An action is out of range or masked."
_UNLISTED = "A transition is impossible in the model that the agent was initialised with."


def tabular_space(
    rule: Rule, mask: Bool[Array, "S A"], successors: Int[Array, "S A B"] | None, lanes: int
) -> "Counted | Listed":
    """Keep counts of successors if there are few enough, else the samples themselves.

    `successors` lists where each row can lead, with S for the end of an episode, if that is known.
    """
    states, actions = mask.shape
    cells = states * actions
    width = _width(states, successors)
    most_counts = _COUNTS_FOR_A_SAMPLE * rule.depth
    if min(width, most_counts) * rule.k_m * cells * lanes >= 2**31:
        raise ValueError(f"{rule.depth * rule.k_m:,} samples for each of {cells:,} state-actions are too many.")
    if width > most_counts:
        unfilled = jnp.full((rule.depth, rule.k_m, cells, lanes), states, jnp.int32)
        return Listed(mask=mask.T, collecting=unfilled, active=unfilled, weight=jnp.zeros((cells, lanes), real_dtype()))
    if successors is None:
        successors = jnp.broadcast_to(jnp.arange(width, dtype=jnp.int32), (states, actions, width))
    shape = width, rule.k_m, cells, lanes
    return Counted(
        mask=mask.T,
        successors=successors.T.reshape(width, cells),
        counts=jnp.zeros(shape, jnp.int32),
        weights=jnp.zeros(shape, real_dtype()),
    )


def tabular_depth(depth: int, states: int, successors: Int[Array, "S A B"] | None) -> int:
    """A depth that gives the same kind of space as this one, and that many others share, and with it a program."""
    deepest_listed = (_width(states, successors) - 1) // _COUNTS_FOR_A_SAMPLE
    if depth <= deepest_listed:
        return min(room_for(depth), deepest_listed)
    # Counts take the same room however deep they go.
    return PLAIN_SUM_UP_TO if depth <= PLAIN_SUM_UP_TO else DEEPEST


def _width(states: int, successors: Int[Array, "S A B"] | None) -> int:
    return states + 1 if successors is None else successors.shape[-1]


def even_ties(q: Float[Array, "... A"]) -> Float[Array, "... A"]:
    """Equal probabilities for the best actions."""
    is_best = (q == q.max(-1, keepdims=True)).astype(q.dtype)
    return is_best / is_best.sum(-1, keepdims=True)


def greedy_policy(q: Float[Array, "... S A"]) -> Tabular:
    """The policy that takes the best actions equally often."""
    return Tabular.unchecked(even_ties(q))


class AbstractTable(AbstractSpace):
    """One cell for each state and action. The end of an episode is the extra state S, whose value is 0."""

    mask: eqx.AbstractVar[Bool[Array, "A S"]]
    calls_users_code: ClassVar[bool] = False

    @property
    def num_states(self) -> int:
        return self.mask.shape[1]

    @property
    def exists(self) -> Bool[Array, " N"]:
        return self.mask.ravel()

    @property
    def overlap(self) -> int:
        return 1

    def action_values(
        self, learner: Learner, observation: PyTree, stage: Int[Array, " L"] | None = None
    ) -> Float[Array, "A L"]:
        state = observation.astype(jnp.int32)
        if learner.stages is None or stage is None:
            return Cells(self._by_action(learner.q), state).get()
        actions = jnp.arange(len(self.mask), dtype=jnp.int32)[:, None]
        by_stage = learner.stages.reshape(len(learner.stages), *self.mask.shape, -1)
        return Cells(by_stage, state, stage[None], actions).get()

    def in_states(self, learner: Learner, states: int) -> Float[Array, "L S A"]:
        return self.table(learner.q)

    def check_layout(self, observations: PyTree) -> None:
        if not (eqx.is_array(observations) and observations.ndim == 1 and observations.dtype.kind in "biu"):
            raise TypeError("A tabular agent's observation is one integer. For others, use ContinuousMedianPAC.")

    def faults_at(self, learner: Learner, observation: PyTree) -> list[Fault]:
        message = f"State {{value:.0f}} is out of range: states run from 0 to {self.num_states - 1}."
        return [find(~in_range(observation, self.num_states), message, observation)]

    def table(self, by_cell: Array) -> Array:
        return self._by_action(by_cell).T

    def greedy(self, learner: Learner) -> Tabular:
        return greedy_policy(self.table(learner.q))

    def _by_action(self, by_cell: Array) -> Array:
        """From shape (N, L) to (A, S, L)."""
        return by_cell.reshape(*self.mask.shape, -1)

    def _cell_of(self, sample: Sample, valid: Bool[Array, " L"]) -> tuple[Int[Array, "1 L"], Failures]:
        actions, states = self.mask.shape
        # Nothing is learnt of the state in which an episode ends, so it may be anything.
        states_exist = in_range(sample.observation, states) & (sample.done | in_range(sample.next_observation, states))
        cell = sample.action.astype(jnp.int32) * states + sample.observation.astype(jnp.int32)
        action_exists = in_range(sample.action, actions) & take(self.mask, cell)
        cell = jnp.where(valid & states_exist & action_exists, cell, self.mask.size)
        return stage(cell[None]), {_OUT_OF_RANGE: ~states_exist, _BAD_ACTION: states_exist & ~action_exists}

    def _successor(self, sample: Sample) -> Int[Array, " L"]:
        return jnp.where(sample.done, self.num_states, sample.next_observation.astype(jnp.int32))

    def _state_values(self, q: Float[Array, "N L"]) -> Float[Array, "states_and_end L"]:
        best = fold_rows(jnp.maximum, self._by_action(q))
        return stage(jnp.pad(best, ((0, 1), (0, 0))))


class Counted(AbstractTable):
    """How often each block reached each of a cell's B possible successors.

    Attributes:
        counts: of the batch being collected.
        weights: of the batch in use: each count times the discount, over the size of a block.
    """

    mask: Bool[Array, "A S"]
    successors: Int[Array, "B N"]
    counts: Int[Array, "B k_m N L"]
    weights: Float[Array, "B k_m N L"]

    @property
    def sweep_work(self) -> int:
        return math.prod(self.weights.shape[:-1])

    @property
    def messages(self) -> tuple[str, ...]:
        return _OUT_OF_RANGE, _BAD_ACTION, _UNLISTED

    def place(self, sample: Sample, valid: Bool[Array, " L"]) -> tuple[Self, Int[Array, "1 L"], Failures]:
        cell, failures = self._cell_of(sample, valid)
        has_cell = cell[0] < self.mask.size
        is_listed = self._branch(sample, cell[0]) < len(self.successors)
        return self, cell, failures | {_UNLISTED: has_cell & ~is_listed}

    def _branch(self, sample: Sample, cell: Int[Array, " L"]) -> Int[Array, " L"]:
        """The first place of the sample's successor in the cell's list; B if it has none."""
        width, cells = self.successors.shape
        branches = jnp.arange(width, dtype=jnp.int32)[:, None]
        listed = take(self.successors, branches * cells + jnp.minimum(cell, cells - 1))
        return fold_rows(jnp.minimum, jnp.where(listed == self._successor(sample), branches, width))

    def remember(self, learner: Learner, sample: Sample, cell: Int[Array, "1 L"], slot: Slot) -> Self:
        branch = self._branch(sample, cell[0])[None]
        return replace(self, counts=Cells(self.counts, cell, branch, slot.block).add(1))

    def activate(self, learner: Learner, cell: Int[Array, " L"], weight: Float[Array, " L"]) -> Self:
        batch = Cells(self.counts, cell)
        weights = Cells(self.weights, cell).set(batch.get().astype(weight.dtype) * weight)
        counts = batch.set(0) if learner.rule.fresh else self.counts
        return replace(self, weights=weights, counts=counts)

    def look_ahead(self, learner: Learner) -> Float[Array, "k_m N L"]:
        later = rows(self._state_values(learner.q), self.successors)
        # Long rows are best read where they lie. Short ones would be looked up again for every block.
        if later.shape[-1] < _LONG_ROW:
            later = stage(later)
        return fold_rows(jnp.add, self.weights * later[:, None])


class Listed(AbstractTable):
    """Each sample's successor. Unfilled places hold S, and so add nothing.

    Attributes:
        collecting: the batch being collected.
        active: the batch in use.
        weight: the discount, over the size of a block in use.
    """

    mask: Bool[Array, "A S"]
    collecting: Int[Array, "depth k_m N L"]
    active: Int[Array, "depth k_m N L"]
    weight: Float[Array, "N L"]

    @property
    def sweep_work(self) -> int:
        lookup = 6
        return lookup * math.prod(self.active.shape[:-1])

    @property
    def messages(self) -> tuple[str, ...]:
        return _OUT_OF_RANGE, _BAD_ACTION

    def place(self, sample: Sample, valid: Bool[Array, " L"]) -> tuple[Self, Int[Array, "1 L"], Failures]:
        cell, failures = self._cell_of(sample, valid)
        return self, cell, failures

    def remember(self, learner: Learner, sample: Sample, cell: Int[Array, "1 L"], slot: Slot) -> Self:
        place = Cells(self.collecting, cell, slot.position, slot.block)
        return replace(self, collecting=place.set(self._successor(sample)))

    def activate(self, learner: Learner, cell: Int[Array, " L"], weight: Float[Array, " L"]) -> Self:
        # The next batch is larger, and so overwrites all of this one: nothing needs clearing.
        active = Cells(self.active, cell).set(Cells(self.collecting, cell).get())
        return replace(self, active=active, weight=Cells(self.weight, cell).set(weight))

    def look_ahead(self, learner: Learner) -> Float[Array, "k_m N L"]:
        lanes = learner.q.shape[1]
        later = take(self._state_values(learner.q), self.active * lanes + jnp.arange(lanes, dtype=jnp.int32))
        return stage(fold_rows(jnp.add, later)) * self.weight
