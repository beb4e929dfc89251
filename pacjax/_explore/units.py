"""A space of approximation units, for continuous states (Pazis, Parr and How, section 5.2)."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base.backend import fold_rows, stage, take
from pacjax._base.checks import Fault, real_dtype
from pacjax._explore.cells import Cells
from pacjax._explore.learner import AbstractSpace, Learner, Sample
from pacjax._explore.rule import Rule
from pacjax._explore.tabular import even_ties
from pacjax.policies._tables import AbstractReactivePolicy

Distance = Callable[[PyTree, Array, PyTree, Array], Array]

_FULL = "All max_units units are in use. Raise max_units, or the radius."
_BAD_ACTION = "An action is out of range."
_BAD_DISTANCE = "The distance is NaN or negative."


class Centres(eqx.Module):
    """Where the units are. Methods are for one lane, and the arrays have lanes first."""

    states: PyTree
    actions: Int[Array, "*L U"]
    count: Int[Array, "*L"]
    radius: Float[Array, "*L"]
    distance: Distance = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)

    def distance_to(self, unit: Int[Array, ""], state: PyTree, action: Int[Array, ""]) -> Float[Array, ""]:
        centre = jax.tree.map(lambda x: x[unit], self.states)
        distance = jnp.asarray(self.distance(state, action, centre, self.actions[unit]), real_dtype())
        if distance.ndim:
            raise ValueError(f"distance must return a scalar, not shape {distance.shape}.")
        return jnp.where(unit < self.count, distance, jnp.inf)

    def distances(self, state: PyTree, action: Int[Array, ""]) -> Float[Array, " U"]:
        return jax.vmap(self.distance_to, (0, None, None))(jnp.arange(len(self.actions)), state, action)

    def nearest(self, bonus: Float[Array, " U"], state: PyTree) -> tuple[Int[Array, " A"], Float[Array, " A"]]:
        """For each action, the first unit with the least bonus plus gap, and that gap: infinite if there is none."""
        distances = jax.vmap(self.distances, (None, 0))(state, jnp.arange(self.num_actions, dtype=jnp.int32))
        gaps = jnp.where(jnp.isfinite(bonus), jnp.maximum(distances - self.radius, 0), jnp.inf)
        unit = (bonus + gaps).argmin(-1).astype(jnp.int32)
        return unit, jnp.take_along_axis(gaps, unit[:, None], -1)[:, 0]


class UnitPolicy(AbstractReactivePolicy):
    """The greedy policy of a learner's units. It splits ties evenly."""

    centres: Centres
    bonus: Float[Array, "*batch U"]
    values: Float[Array, "*batch U"]
    q_max: Float[Array, "*batch"]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.q_max.shape

    def action_values(self, observation: PyTree) -> Float[Array, " A"]:
        unit, gap = self.centres.nearest(self.bonus, observation)
        return jnp.minimum(self.values[unit] + gap, self.q_max)

    def probabilities_at(self, observation: PyTree, num_actions: int | None = None) -> Float[Array, " A"]:
        return even_ties(self.action_values(observation))


class Successors(NamedTuple):
    """Each sample's next state, and the unit that gives each action's value there.

    A choice of unit never depends on values, so it is kept until some unit's bonus falls.
    """

    state: PyTree
    """Arrays of shape (*state, depth, k_m, U, L)."""
    unit: Int[Array, "A depth k_m U L"]
    gap: Float[Array, "A depth k_m U L"]
    continues: Bool[Array, "depth k_m U L"]


class Units(AbstractSpace):
    centres: Centres
    collecting: Successors
    active: Successors
    weight: Float[Array, "U L"]

    @classmethod
    def empty(cls, rule: Rule, centres: Centres) -> "Units":
        lanes, units = centres.actions.shape
        shape = rule.depth, rule.k_m, units, lanes
        each = centres.num_actions, *shape
        states = jax.tree.map(lambda x: jnp.zeros((*x.shape[2:], *shape), x.dtype), centres.states)
        none = Successors(states, jnp.zeros(each, jnp.int32), jnp.full(each, jnp.inf), jnp.zeros(shape, bool))
        return cls(centres, none, none, jnp.zeros((units, lanes), real_dtype()))

    @property
    def exists(self) -> Bool[Array, " U"]:
        return jnp.ones(self.overlap, bool)

    @property
    def overlap(self) -> int:
        return len(self.weight)

    @property
    def sweep_work(self) -> int:
        return 8 * math.prod(self.active.unit.shape[:-1])

    @property
    def problems(self) -> tuple[str, ...]:
        return _FULL, _BAD_ACTION, _BAD_DISTANCE

    def greedy(self, learner: Learner) -> UnitPolicy:
        q_max = jnp.broadcast_to(learner.rule.q_max, self.centres.count.shape)
        return UnitPolicy(self.centres, _bonus(learner).T, learner.q.T, q_max)

    def table(self, q: Float[Array, "U L"]) -> Float[Array, "L U"]:
        return q.T

    def action_values(self, learner: Learner, observation: PyTree) -> Float[Array, "A L"]:
        return jax.vmap(UnitPolicy.action_values, out_axes=1)(self.greedy(learner), observation)

    def check_observation(self, observation: PyTree) -> list[Fault]:
        def layout(tree: PyTree, axes: int) -> PyTree:
            return jax.tree.map(lambda x: (x.shape[axes:], "real" if eqx.is_inexact_array(x) else "integer"), tree)

        given, wanted = layout(observation, 1), layout(self.centres.states, 2)
        if given != wanted:
            raise TypeError(f"Observations must be like the one given to init, {wanted}; got {given}.")
        return []

    def place(self, sample: Sample, valid: Bool[Array, " L"]) -> tuple[Self, Int[Array, "U L"], dict[str, Array]]:
        old, units = self.centres, jnp.arange(self.overlap, dtype=jnp.int32)[:, None]
        distances = jax.vmap(Centres.distances, out_axes=1)(old, sample.observation, sample.action)
        near = distances <= old.radius
        lonely = ~near.any(0)
        problems = {
            _FULL: lonely & (old.count == self.overlap),
            _BAD_ACTION: sample.action.astype(jnp.uint32) >= old.num_actions,
            _BAD_DISTANCE: ~(distances >= 0).all(0),
        }
        new = valid & lonely & ~problems[_FULL]
        unit, lanes = jnp.where(new, old.count, self.overlap), jnp.arange(len(new))

        def put(table: Array, value: Array) -> Array:
            return table.at[lanes, unit].set(value.astype(table.dtype), mode="drop")

        states, actions = jax.tree.map(put, (old.states, old.actions), (sample.observation, sample.action))
        centres = replace(old, states=states, actions=actions, count=old.count + new.astype(jnp.int32))
        return replace(self, centres=centres), jnp.where(valid & near | (units == unit), units, self.overlap), problems

    def remember(self, learner: Learner, sample: Sample, cell: Array, block: Array, position: Array) -> Self:
        unit, gap = jax.vmap(Centres.nearest)(self.centres, _bonus(learner).T, sample.next_observation)
        new = Successors(sample.next_observation, unit, gap, ~sample.done)
        lanes = jnp.arange(cell.shape[1])

        # Few units hold any one sample, so visit those in turn and leave the rest untouched.
        def store_one(carry: tuple[Array, Successors]) -> tuple[Array, Successors]:
            left, tables = carry
            target = left.min(0)
            place = ..., Cells(position, target).get(), Cells(block, target).get(), target, lanes

            def put(table: Array, value: Array) -> Array:
                return table.at[place].set(jnp.moveaxis(value, 0, -1).astype(table.dtype), mode="drop")

            return jnp.where(left == target, self.overlap, left), jax.tree.map(put, tables, new)

        _, collecting = jax.lax.while_loop(lambda c: (c[0] < self.overlap).any(), store_one, (cell, self.collecting))
        return replace(self, collecting=collecting)

    def activate(self, learner: Learner, cell: Int[Array, " L"], weight: Float[Array, " L"]) -> Self:
        active = jax.tree.map(
            lambda old, new: Cells(old, cell).set(Cells(new, cell).get()), self.active, self.collecting
        )
        bonus = _bonus(learner)
        collecting, active = (self._offer(successors, cell, bonus) for successors in (self.collecting, active))
        return replace(self, collecting=collecting, active=active, weight=Cells(self.weight, cell).set(weight))

    def _offer(self, successors: Successors, unit: Int[Array, " L"], bonus: Float[Array, "U L"]) -> Successors:
        """Switch to `unit`, whose bonus has just fallen, wherever it is now the nearest."""

        def gap_to(centres: Centres, unit: Array, state: PyTree, action: Array) -> Array:
            return jnp.maximum(centres.distance_to(unit, state, action) - centres.radius, 0)

        gaps = jax.vmap(gap_to, (0, 0, -1, None), -1)
        for _ in range(3):  # over units, blocks and positions
            gaps = jax.vmap(gaps, (None, None, -2, None), -2)
        actions = jnp.arange(self.centres.num_actions, dtype=jnp.int32)
        gap = jax.vmap(gaps, (None, None, None, 0))(self.centres, unit, successors.state, actions)
        score, best = Cells(bonus, unit).get() + gap, Cells(bonus, successors.unit).get() + successors.gap
        better = (unit < self.overlap) & ((score < best) | (score == best) & (unit < successors.unit))
        better &= jnp.isfinite(gap)
        return successors._replace(
            unit=jnp.where(better, unit, successors.unit), gap=jnp.where(better, gap, successors.gap)
        )

    def look_ahead(self, learner: Learner) -> Float[Array, "k_m U L"]:
        lanes = learner.q.shape[1]
        values = take(learner.q, self.active.unit * lanes + jnp.arange(lanes, dtype=jnp.int32)) + self.active.gap
        best = jnp.minimum(fold_rows(jnp.maximum, values), learner.rule.q_max)
        return stage(fold_rows(jnp.add, jnp.where(self.active.continues, best, 0))) * self.weight


def _bonus(learner: Learner) -> Float[Array, "U L"]:
    return jnp.where(learner.used > 0, learner.rule.bonus(learner.used), jnp.inf)
