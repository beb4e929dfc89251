"""Spaces with one cell for each state and action: cell `action * S + state`."""

import math
from dataclasses import replace
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from pacjax._base.backend import fold_rows, rows, stage, take
from pacjax._base.checks import Fault, find, real_dtype
from pacjax._explore.cells import Cells
from pacjax._explore.learner import AbstractSpace, Learner, Sample
from pacjax._explore.rule import Rule
from pacjax._sampling import distribution
from pacjax.policies._tables import Tabular

_OUT_OF_RANGE = "A state is out of range."
_BAD_ACTION = "An action is out of range or masked."
_UNLISTED = "A transition is impossible in the model that the agent was initialised with."


def tabular_space(rule: Rule, mask: Bool[Array, "S A"], successors: Int[Array, "S A B"] | None, lanes: int) -> "_Table":
    """Keep counts of successors if there are few enough, else the samples themselves.

    `successors` lists where each row can lead, with S for the end of an episode, if that is known.
    Counts need no lookups by lane, which makes them worth up to four times the memory.
    """
    states, actions = mask.shape
    if successors is None:
        successors = jnp.broadcast_to(jnp.arange(states + 1, dtype=jnp.int32), (states, actions, states + 1))
    width = successors.shape[-1]
    shape = min(width, 4 * rule.depth), rule.k_m, mask.size, lanes
    if math.prod(shape) >= 2**31:
        raise ValueError(f"{rule.depth * rule.k_m:,} samples for each of {mask.size:,} state-actions are too many.")
    if width <= 4 * rule.depth:
        counts = jnp.zeros(shape, real_dtype())
        return Counted(mask.T, successors.T.reshape(width, -1), counts.astype(jnp.int32), counts)
    ended = jnp.full((rule.depth, *shape[1:]), states, jnp.int32)
    return Listed(mask.T, ended, ended, jnp.zeros(shape[2:], real_dtype()))


class _Table(AbstractSpace):
    mask: eqx.AbstractVar[Bool[Array, "A S"]]

    @property
    def exists(self) -> Bool[Array, " N"]:
        return self.mask.ravel()

    @property
    def overlap(self) -> int:
        return 1

    @property
    def problems(self) -> tuple[str, ...]:
        return _OUT_OF_RANGE, _BAD_ACTION

    def action_values(self, learner: Learner, observation: Int[Array, " L"]) -> Float[Array, "A L"]:
        return Cells(learner.q.reshape(*self.mask.shape, -1), observation.astype(jnp.int32)).get()

    def check_observation(self, observation: Array) -> list[Fault]:
        if not (eqx.is_array(observation) and observation.ndim == 1 and observation.dtype.kind in "biu"):
            raise TypeError("A tabular agent's observation is one integer. For others, use ContinuousMedianPAC.")
        states = self.mask.shape[1]
        message = f"State {{value:.0f}} is out of range: states run from 0 to {states - 1}."
        return [find(observation.astype(jnp.uint32) >= states, message, observation)]

    def place(self, sample: Sample, valid: Bool[Array, " L"]) -> tuple[Self, Int[Array, "1 L"], dict[str, Array]]:
        actions, states = self.mask.shape
        cell = sample.action * states + sample.observation.astype(jnp.int32)
        successor = jnp.where(sample.done, 0, sample.next_observation).astype(jnp.uint32)
        outside = (sample.observation.astype(jnp.uint32) >= states) | (successor >= states)
        missing = ~outside & ((sample.action.astype(jnp.uint32) >= actions) | ~take(self.mask, cell))
        cell = jnp.where(valid & ~outside & ~missing, cell, self.mask.size)
        return self, stage(cell[None]), {_OUT_OF_RANGE: outside, _BAD_ACTION: missing}

    def successor(self, sample: Sample) -> Int[Array, " L"]:
        return jnp.where(sample.done, self.mask.shape[1], sample.next_observation.astype(jnp.int32))

    def state_values(self, q: Float[Array, "N L"]) -> Float[Array, "S+1 L"]:
        return stage(jnp.pad(fold_rows(jnp.maximum, q.reshape(*self.mask.shape, -1)), ((0, 1), (0, 0))))

    def table(self, q: Float[Array, "N L"]) -> Float[Array, "L S A"]:
        return q.reshape(*self.mask.shape, -1).T

    def greedy(self, learner: Learner) -> Tabular:
        return greedy_policy(self.table(learner.q))


def even_ties(q: Float[Array, "... A"]) -> Float[Array, "... A"]:
    ties = (q == q.max(-1, keepdims=True)).astype(q.dtype)
    return ties / ties.sum(-1, keepdims=True)


def greedy_policy(q: Float[Array, "... S A"]) -> Tabular:
    return Tabular(distribution.trusted(even_ties(q)))


class Counted(_Table):
    """How often each block reached each of a cell's B possible successors."""

    mask: Bool[Array, "A S"]
    successors: Int[Array, "B N"]
    counts: Int[Array, "B k_m N L"]
    weights: Float[Array, "B k_m N L"]

    @property
    def sweep_work(self) -> int:
        return math.prod(self.weights.shape[:-1])

    @property
    def problems(self) -> tuple[str, ...]:
        return _OUT_OF_RANGE, _BAD_ACTION, _UNLISTED

    def place(self, sample: Sample, valid: Bool[Array, " L"]) -> tuple[Self, Int[Array, "1 L"], dict[str, Array]]:
        _, cell, problems = _Table.place(self, sample, valid)
        unlisted = (cell[0] < self.mask.size) & (self._branch(sample, cell[0]) == len(self.successors))
        return self, cell, problems | {_UNLISTED: unlisted}

    def _branch(self, sample: Sample, cell: Int[Array, " L"]) -> Int[Array, " L"]:
        branches = jnp.arange(len(self.successors), dtype=jnp.int32)[:, None]
        listed = take(self.successors, branches * self.mask.size + jnp.minimum(cell, self.mask.size - 1))
        return fold_rows(jnp.minimum, jnp.where(listed == self.successor(sample), branches, len(branches)))

    def remember(self, learner: Learner, sample: Sample, cell: Array, block: Array, position: Array) -> Self:
        return replace(self, counts=Cells(self.counts, cell, self._branch(sample, cell[0])[None], block).add(1))

    def activate(self, learner: Learner, cell: Int[Array, " L"], weight: Float[Array, " L"]) -> Self:
        counts = Cells(self.counts, cell)
        weights = Cells(self.weights, cell).set(counts.get().astype(weight.dtype) * weight)
        return replace(self, weights=weights, counts=counts.set(0) if learner.rule.fresh else self.counts)

    def look_ahead(self, learner: Learner) -> Float[Array, "k_m N L"]:
        later = stage(rows(self.state_values(learner.q), self.successors))
        return fold_rows(jnp.add, self.weights * later[:, None])


class Listed(_Table):
    """Each sample's successor. Unfilled places hold S, the end of an episode, whose value is 0."""

    mask: Bool[Array, "A S"]
    collecting: Int[Array, "depth k_m N L"]
    active: Int[Array, "depth k_m N L"]
    weight: Float[Array, "N L"]

    @property
    def sweep_work(self) -> int:
        return 6 * math.prod(self.active.shape[:-1])

    def remember(self, learner: Learner, sample: Sample, cell: Array, block: Array, position: Array) -> Self:
        return replace(self, collecting=Cells(self.collecting, cell, position, block).set(self.successor(sample)))

    def activate(self, learner: Learner, cell: Int[Array, " L"], weight: Float[Array, " L"]) -> Self:
        active = Cells(self.active, cell).set(Cells(self.collecting, cell).get())
        return replace(self, active=active, weight=Cells(self.weight, cell).set(weight))

    def look_ahead(self, learner: Learner) -> Float[Array, "k_m N L"]:
        lanes = learner.q.shape[1]
        later = take(self.state_values(learner.q), self.active * lanes + jnp.arange(lanes, dtype=jnp.int32))
        return stage(fold_rows(jnp.add, later)) * self.weight
