"""A simulation as a job: run each tile of the table of policies by scenarios, and reduce it at once."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32

from pacjax._base.backend import nbytes
from pacjax._base.checks import Fault, refuse_gradient
from pacjax._base.jobs import AbstractJob, map_range
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import POLICY, REPETITION, Scenarios, derive, seed_of
from pacjax._simulate import loop
from pacjax._simulate.tiling import Load, Tiling, choose, tile_policies, untile_policies
from pacjax.policies._interface import AbstractPolicy, map_batched, over_policies, split_batched


class AbstractOutput(eqx.Module):
    """What to keep of each tile. Every array that it makes has the policies as its first axis."""

    records: eqx.AbstractVar[int]
    """0 for none, or `loop.STEPS` or `loop.MEMORY`."""
    reduces: eqx.AbstractClassVar[bool]

    @abc.abstractmethod
    def of_tile(
        self, returns: Float[Array, "P N ..."], records: loop.Record | None, indices: Array, positions: Array
    ) -> PyTree:
        """Summarise a tile, given its scenarios' and its policies' places. Indices of n and above are padding."""

    @abc.abstractmethod
    def join(self, parts: PyTree) -> PyTree:
        """Merge the summaries of consecutive scenarios, which lie along the second axis."""

    @abc.abstractmethod
    def final(self, whole: PyTree) -> PyTree:
        """The result, from the summary of all scenarios."""


class Window(NamedTuple):
    """A part of a simulation that can change without recompiling it. Tiles outside it are summarised as zeros."""

    first: Any
    """The number of the scenario that index 0 stands for."""
    scenarios: Any
    policies: Any
    """How many of each are wanted, counted from the front."""


class Simulation(AbstractJob):
    """Run every policy on `n` scenarios.

    With `repetitions`, each of its entries names an independent set of scenarios, derived for
    `purpose`, and results gain a first axis for them.
    """

    model: AbstractModel
    policies: AbstractPolicy
    scenarios: Scenarios
    output: AbstractOutput
    purpose: int = eqx.field(static=True, default=REPETITION)
    repetitions: Int[Array | np.ndarray, " R"] | None = None
    window: Window | None = None

    @property
    def _sets(self) -> int:
        return 1 if self.repetitions is None else len(self.repetitions)

    @property
    def _looks_up(self) -> bool:
        return self.model.binds(self.policies) or self.policies.is_lookup

    @property
    def _lane_work(self) -> int:
        """The rough cost of one trajectory, counting a pass a step over a policy that is not a table."""
        arrays = 0 if self._looks_up else nbytes(split_batched(self.policies)[0]) // self.policies.size
        return self.scenarios.horizon * (1 + arrays // 64)

    @property
    def work(self) -> int:
        return self._sets * self.policies.size * (self.scenarios.n * self._lane_work + self.model.bind_work)

    def plan(self, streams: int) -> Tiling:
        stepped, lane = eqx.filter_eval_shape(first_lane, self.model, self.policies)
        common, horizon = self.scenarios.common, self.scenarios.horizon
        noise_bytes = 4 * loop.block_length(horizon) * max(1, self.model.draws + self.policies.draws)
        lane_bytes = nbytes(lane) + 4 * self._lane_work // horizon + (0 if common else noise_bytes)
        sizes = self._sets, self.policies.size, self.scenarios.n, self._lane_work, self.model.bind_work
        early = lane.alive is not None and not self.output.records and horizon >= 64
        load = Load(
            *sizes, max(1, nbytes(stepped)), lane_bytes, noise_bytes, self.output.reduces, early, self._looks_up
        )
        return choose(load, streams, lambda size: common and self.model.for_crowd(size) is not None)

    def item(self, plan: Tiling, index: Int[Array, ""]) -> PyTree:
        repetition, group, span = jnp.unravel_index(index, plan.shape)
        if self.window is None:
            return self._span(plan, repetition, group, span, None)
        tiles = (self.window.scenarios - 1) // plan.scenarios + 1 - span * plan.tiles
        wanted = (tiles > 0) & (group * plan.policies < self.window.policies)
        result = map_range(lambda _: self._span(plan, repetition, group, span, tiles), 1, wanted.astype(jnp.int32))
        return jax.tree.map(lambda x: x[0], result)

    def _span(self, plan: Tiling, repetition: Array, group: Array, span: Array, tiles: Array | None) -> PyTree:
        offset = 0 if self.window is None else self.window.first.astype(jnp.uint32)
        model, policies = self.model, self.policies
        if model.is_tabular:
            model, policies = refuse_gradient((model, policies), loop.NO_GRADIENT)
        policies, positions = tile_policies(policies, group, plan.policies)
        checked = model.binds(policies)
        policies, faults = over_policies(model.bind, policies)() if checked else (policies.prepared(), [])
        policies = policies.packed(model.bind_work) if checked and self.output.records < loop.MEMORY else policies
        stepper = (model.for_crowd(plan.policies) if plan.crowd else None) or model
        seeds = self._seeds(repetition, positions)

        def tile(number: Int[Array, ""]) -> PyTree:
            first = (span.astype(jnp.uint32) * plan.tiles + number.astype(jnp.uint32)) * plan.scenarios
            indices = first + jnp.arange(plan.scenarios, dtype=jnp.uint32)
            returns, records, misuse = loop.simulate(
                stepper,
                policies,
                seeds,
                offset + jnp.minimum(indices, self.scenarios.n - 1),
                self.scenarios.horizon,
                checked=checked,
                record=self.output.records,
                pack=plan.pack,
            )
            return self.output.of_tile(returns, records, indices, positions), misuse

        parts, misuse = jax.tree.map(lambda x: jnp.moveaxis(x, 0, 1), map_range(tile, plan.tiles, tiles))
        return self.output.join(parts), [*faults, *(fault.first(1) for fault in misuse)]

    def _seeds(self, repetition: Array, positions: Array) -> UInt32[Array, "*P 2"]:
        seed = seed_of(self.scenarios.key)
        if self.repetitions is not None:
            seed = derive(seed, self.purpose, jnp.asarray(self.repetitions)[repetition])
        return seed if self.scenarios.common else derive(seed, POLICY, positions).T

    def finish(self, plan: Tiling, items: PyTree) -> tuple[PyTree, list[Fault]]:
        # From (item, member, ...) to (repetition, group, member, span, ...).
        parts, faults = jax.tree.map(lambda x: jnp.moveaxis(x.reshape(*plan.shape, *x.shape[1:]), 2, 3), items)
        results = jax.vmap(jax.vmap(lambda spans: self.output.final(self.output.join(spans))))(parts)
        results = untile_policies(results, self.policies, 1)
        if self.repetitions is None:
            results = jax.tree.map(lambda x: x[0], results)
        faults = [fault.first(3).first(0) for fault in faults]
        return results, untile_policies(faults, self.policies)


def first_lane(model: AbstractModel, policies: AbstractPolicy) -> tuple[PyTree, loop.Lane]:
    """The arrays of one policy that a step reads, and its lane."""
    policy = map_batched(lambda x: x[(0,) * len(policies.batch_shape)], policies)
    checked = model.binds(policy)
    policy = model.bind(policy)[0] if checked else policy.prepared()
    noise = jnp.zeros(policy.draws, jnp.uint32), jnp.zeros(model.init_draws, jnp.uint32)
    arrays = split_batched(policy)[0]
    arrays = eqx.filter(arrays, eqx.is_inexact_array, inverse=True) if policy.is_lookup else arrays
    return arrays, loop.start(model, checked, policy, noise)
