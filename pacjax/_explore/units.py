"""A space of approximation units, for continuous states (Pazis, Parr and How, section 5.2)."""

import functools
import math
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base.backend import fold_rows, stage, take
from pacjax._base.checks import Fault, find, in_range, real_dtype
from pacjax._base.functions import Pure
from pacjax._explore.cells import Cells
from pacjax._explore.learner import AbstractSpace, Failures, Learner, Sample
from pacjax._explore.rule import Rule, Slot
from pacjax._explore.tabular import even_ties
from pacjax.policies._interface import Shared, is_shared
from pacjax.policies._tables import AbstractReactivePolicy

_FULL = "All max_units units are in use. Raise max_units, or the radius."
_BAD_ACTION = "An action is out of range."
_BAD_OBSERVATION = "An observation holds NaN, or an integer that does not fit the type of the one given to init."
_BAD_DISTANCE = "The distance is NaN or negative."


class Nearest(NamedTuple):
    """For each action, the unit that gives its value in some state, and the gap to it: infinite if there is none."""

    unit: Int[Array, "... A"]
    gap: Float[Array, "... A"]


class Centres(eqx.Module):
    """Where the units are. Methods are for one lane, and the arrays have lanes first.

    Attributes:
        states: the observation of the sample that founded each unit.
        actions: its action.
        count: how many units have been founded.
        radius: the distance within which a sample joins a unit.
        distance: the user's function. All lanes share it, with any arrays that it holds.
    """

    states: PyTree
    actions: Int[Array, "*L U"]
    count: Int[Array, "*L"]
    radius: Float[Array, "*L"]
    distance: Shared[Pure]
    num_actions: int = eqx.field(static=True)

    def distance_to(self, unit: Int[Array, ""], state: PyTree, action: Int[Array, ""]) -> Float[Array, ""]:
        """The distance to one unit; infinite if it has not been founded."""
        centre = jax.tree.map(lambda x: x[unit], self.states)
        distance = jnp.asarray(self.distance.value(state, action, centre, self.actions[unit]), real_dtype())
        if distance.ndim:
            raise ValueError(f"distance must return a scalar, not shape {distance.shape}.")
        return jnp.where(unit < self.count, distance, jnp.inf)

    def gap_to(self, unit: Int[Array, ""], state: PyTree, action: Int[Array, ""]) -> Float[Array, ""]:
        """How far a state and action lie outside one unit."""
        return jnp.maximum(self.distance_to(unit, state, action) - self.radius, 0)

    def distances(self, state: PyTree, action: Int[Array, ""]) -> Float[Array, " U"]:
        """The distance to every unit."""
        return jax.vmap(lambda unit: self.distance_to(unit, state, action))(jnp.arange(len(self.actions)))

    def nearest(self, bonus: Float[Array, " U"], state: PyTree) -> Nearest:
        """For each action, the first unit with the least bonus plus gap."""

        def for_action(action: Int[Array, ""]) -> Nearest:
            gaps = jax.vmap(lambda unit: self.gap_to(unit, state, action))(jnp.arange(len(self.actions)))
            gaps = jnp.where(jnp.isfinite(bonus), gaps, jnp.inf)
            unit = (bonus + gaps).argmin().astype(jnp.int32)
            return Nearest(unit, gaps[unit])

        return jax.vmap(for_action)(jnp.arange(self.num_actions, dtype=jnp.int32))


class UnitPolicy(AbstractReactivePolicy):
    """The greedy policy of a learner's units. It splits ties evenly.

    Attributes:
        centres: where the units are.
        bonus: each unit's bonus; infinite if it has no samples in use.
        values: each unit's value.
        q_max: the value far from every unit.
    """

    centres: Centres
    bonus: Float[Array, "*batch U"]
    values: Float[Array, "*batch U"]
    q_max: Float[Array, "*batch"]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.q_max.shape

    def action_values(self, observation: PyTree) -> Float[Array, " A"]:
        """The optimistic value of each action."""
        nearest = self.centres.nearest(self.bonus, observation)
        return jnp.minimum(self.values[nearest.unit] + nearest.gap, self.q_max)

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
    """One cell for each of U units, which are founded as samples arrive.

    Attributes:
        collecting: the batch being collected.
        active: the batch in use.
        weight: the discount, over the size of a block in use.
    """

    centres: Centres
    collecting: Successors
    active: Successors
    weight: Float[Array, "U L"]
    calls_users_code: ClassVar[bool] = True

    @classmethod
    def empty(cls, rule: Rule, centres: Centres) -> "Units":
        """Units with no samples."""
        lanes, units = centres.actions.shape
        samples = rule.depth, rule.k_m, units, lanes
        none = Successors(
            state=jax.tree.map(lambda x: jnp.zeros((*x.shape[2:], *samples), x.dtype), centres.states),
            unit=jnp.zeros((centres.num_actions, *samples), jnp.int32),
            gap=jnp.full((centres.num_actions, *samples), jnp.inf, real_dtype()),
            continues=jnp.zeros(samples, bool),
        )
        return cls(centres, collecting=none, active=none, weight=jnp.zeros((units, lanes), real_dtype()))

    @property
    def capacity(self) -> int:
        """U, which as an index stands for no unit."""
        return len(self.weight)

    @property
    def exists(self) -> Bool[Array, " U"]:
        return jnp.ones(self.capacity, bool)

    @property
    def overlap(self) -> int:
        return self.capacity

    @property
    def sweep_work(self) -> int:
        lookup = 8
        return lookup * math.prod(self.active.unit.shape[:-1])

    @property
    def messages(self) -> tuple[str, ...]:
        return _FULL, _BAD_ACTION, _BAD_OBSERVATION, _BAD_DISTANCE

    def greedy(self, learner: Learner) -> UnitPolicy:
        q_max = jnp.broadcast_to(learner.rule.q_max, self.centres.count.shape)
        return UnitPolicy(self.centres, bonus=_bonus(learner).T, values=learner.q.T, q_max=q_max)

    def table(self, by_cell: Array) -> Array:
        return by_cell.T

    def action_values(
        self, learner: Learner, observation: PyTree, stage: Int[Array, " L"] | None = None
    ) -> Float[Array, "A L"]:
        if learner.stages is not None and stage is not None:
            learner = replace(learner, q=jnp.take_along_axis(learner.stages, stage[None, None], 0, mode="clip")[0])
        policy = self.greedy(learner)
        return jax.vmap(UnitPolicy.action_values, (_lane_axes(policy), 0), out_axes=1)(policy, observation)

    def in_states(self, learner: Learner, states: int) -> Float[Array, "L S A"]:
        def values_in(state: Int[Array, ""]) -> Float[Array, "L A"]:
            return self.action_values(learner, jnp.full(learner.stale.shape, state)).T

        return jax.vmap(values_in, out_axes=1)(jnp.arange(states, dtype=jnp.int32))

    def check_layout(self, observations: PyTree) -> None:
        given = _layout(observations, leading_axes=1)
        wanted = _layout(self.centres.states, leading_axes=2)
        if given != wanted:
            raise TypeError(f"Observations must be like the one given to init, {wanted}; got {given}.")

    def faults_at(self, learner: Learner, observation: PyTree) -> list[Fault]:
        return [
            find(self._is_unfit(observation).any(), _BAD_OBSERVATION),
            find(jnp.isnan(self.action_values(learner, observation)).any(), _BAD_DISTANCE),
        ]

    def _is_unfit(self, observations: PyTree) -> Array:
        """For each lane, whether its observation holds NaN, or an integer that storing it would change."""

        def of_part(values: Array, stored: Array) -> Bool[Array, " L"]:
            if eqx.is_inexact_array(values):
                unfit = jnp.isnan(values)
            else:
                kept = values.astype(stored.dtype)
                unfit = (kept.astype(values.dtype) != values) | ((kept < 0) != (values < 0))
            return unfit.any(tuple(range(1, values.ndim)))

        parts = map(of_part, jax.tree.leaves(observations), jax.tree.leaves(self.centres.states))
        return functools.reduce(jnp.logical_or, parts, jnp.zeros((), bool))

    def place(self, sample: Sample, valid: Bool[Array, " L"]) -> tuple[Self, Int[Array, "U L"], Failures]:
        old = self.centres
        action = sample.action.astype(jnp.int32)
        distances = jax.vmap(Centres.distances, (_lane_axes(old), 0, 0), out_axes=1)(old, sample.observation, action)
        is_near = distances <= old.radius
        is_lonely = ~is_near.any(0)
        has_room = old.count < self.capacity
        founds = valid & is_lonely & has_room
        founded = jnp.where(founds, old.count, self.capacity)

        def put(table: Array, value: Array) -> Array:
            return table.at[jnp.arange(len(founded)), founded].set(value.astype(table.dtype), mode="drop")

        centres = replace(
            old,
            states=jax.tree.map(put, old.states, sample.observation),
            actions=put(old.actions, action),
            count=old.count + founds.astype(jnp.int32),
        )
        units = jnp.arange(self.capacity, dtype=jnp.int32)[:, None]
        joins = (valid & is_near) | (units == founded)
        unfit_successor = self._is_unfit(sample.next_observation) & ~sample.done
        failures = {
            _FULL: is_lonely & ~has_room,
            _BAD_ACTION: ~in_range(sample.action, old.num_actions),
            _BAD_OBSERVATION: self._is_unfit(sample.observation) | unfit_successor,
            _BAD_DISTANCE: ~(distances >= 0).all(0),
        }
        return replace(self, centres=centres), jnp.where(joins, units, self.capacity), failures

    def remember(self, learner: Learner, sample: Sample, cell: Int[Array, "U L"], slot: Slot) -> Self:
        nearest_in_lanes = jax.vmap(Centres.nearest, (_lane_axes(self.centres), 0, 0))
        nearest = nearest_in_lanes(self.centres, _bonus(learner).T, sample.next_observation)
        new = Successors(sample.next_observation, nearest.unit, nearest.gap, continues=~sample.done)
        lanes = jnp.arange(cell.shape[1])

        def any_left(carry: tuple[Array, Successors]) -> Bool[Array, ""]:
            left, _ = carry
            return (left < self.capacity).any()

        # Few units hold any one sample, so visit those in turn and leave the rest untouched.
        def store_in_first(carry: tuple[Array, Successors]) -> tuple[Array, Successors]:
            left, tables = carry
            unit = left.min(0)
            position = Cells(slot.position, unit).get()
            block = Cells(slot.block, unit).get()

            def put(table: Array, value: Array) -> Array:
                lanes_last = jnp.moveaxis(value, 0, -1).astype(table.dtype)
                return table.at[..., position, block, unit, lanes].set(lanes_last, mode="drop")

            return jnp.where(left == unit, self.capacity, left), jax.tree.map(put, tables, new)

        _, collecting = jax.lax.while_loop(any_left, store_in_first, (cell, self.collecting))
        return replace(self, collecting=collecting)

    def activate(self, learner: Learner, cell: Int[Array, " L"], weight: Float[Array, " L"]) -> Self:
        def take_up(active: Array, collecting: Array) -> Array:
            return Cells(active, cell).set(Cells(collecting, cell).get())

        active = jax.tree.map(take_up, self.active, self.collecting)
        bonus = _bonus(learner)
        return replace(
            self,
            collecting=self._offer(self.collecting, cell, bonus),
            active=self._offer(active, cell, bonus),
            weight=Cells(self.weight, cell).set(weight),
        )

    def _offer(self, successors: Successors, unit: Int[Array, " L"], bonus: Float[Array, "U L"]) -> Successors:
        """Switch to `unit`, whose bonus has just fallen, wherever it is now the nearest."""
        gap = self._gaps_to(unit, successors.state)
        offered = Cells(bonus, unit).get() + gap
        held = Cells(bonus, successors.unit).get() + successors.gap
        wins = (offered < held) | ((offered == held) & (unit < successors.unit))
        switches = wins & (unit < self.capacity) & jnp.isfinite(gap)
        return successors._replace(
            unit=jnp.where(switches, unit, successors.unit), gap=jnp.where(switches, gap, successors.gap)
        )

    def _gaps_to(self, unit: Int[Array, " L"], states: PyTree) -> Float[Array, "A depth k_m U L"]:
        """From each stored successor, with each action, to its lane's `unit`."""
        gaps = jax.vmap(Centres.gap_to, (_lane_axes(self.centres), 0, -1, None), out_axes=-1)
        for _ in ("units", "blocks", "positions"):
            gaps = jax.vmap(gaps, (None, None, -2, None), out_axes=-2)
        actions = jnp.arange(self.centres.num_actions, dtype=jnp.int32)
        return jax.vmap(gaps, (None, None, None, 0))(self.centres, unit, states, actions)

    def look_ahead(self, learner: Learner) -> Float[Array, "k_m U L"]:
        lanes = learner.q.shape[1]
        unit_values = take(learner.q, self.active.unit * lanes + jnp.arange(lanes, dtype=jnp.int32))
        best = jnp.minimum(fold_rows(jnp.maximum, unit_values + self.active.gap), learner.rule.q_max)
        return stage(fold_rows(jnp.add, jnp.where(self.active.continues, best, 0))) * self.weight


def _bonus(learner: Learner) -> Float[Array, "U L"]:
    """Infinite for a unit with no samples in use, so that no state takes its value."""
    return jnp.where(learner.used > 0, learner.rule.bonus(learner.used), jnp.inf)


def _lane_axes(tree: PyTree) -> PyTree:
    """For `vmap`: the first axis of every array but those of the distance."""
    return jax.tree.map(lambda node: None if is_shared(node) else 0, tree, is_leaf=is_shared)


def _layout(observations: PyTree, leading_axes: int) -> PyTree:
    """The shape and kind of each part of one observation."""

    def describe(part: Array) -> tuple[tuple[int, ...], str]:
        return part.shape[leading_axes:], "real" if eqx.is_inexact_array(part) else "integer"

    return jax.tree.map(describe, observations)
