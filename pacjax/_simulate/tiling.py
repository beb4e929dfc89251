"""Cut the table of policies by scenarios into tiles that fit in cache, and reduce it as it is made."""

import abc
import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree, UInt32

from pacjax._base import backend
from pacjax._base.backend import ceil_div, even_size, on_cpu
from pacjax._base.checks import Fault, refuse_gradient
from pacjax._base.schedule import AbstractJob, call_work, map_range
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import POLICY, REPETITION, Scenarios, derive, seed_of
from pacjax._simulate import loop
from pacjax.policies._interface import AbstractPolicy, map_batched, over_policies, split_batched


class AbstractOutput(eqx.Module):
    """What to keep of each tile. Every array that it makes has the policies as its first axis."""

    records: eqx.AbstractVar[bool]
    reduces: eqx.AbstractClassVar[bool]

    @abc.abstractmethod
    def of_tile(self, returns: Float[Array, "P N ..."], records: loop.Record | None, indices: Array) -> PyTree:
        """Summarise a tile. Indices of n and above are padding."""

    @abc.abstractmethod
    def join(self, parts: PyTree) -> PyTree:
        """Merge the summaries of consecutive scenarios, which lie along the second axis."""

    @abc.abstractmethod
    def final(self, whole: PyTree) -> PyTree:
        """The result, from the summary of all scenarios."""


@dataclasses.dataclass(frozen=True)
class Tiling:
    """An item is one repetition of one group of `policies` on one span of `tiles * scenarios` scenarios."""

    policies: int
    scenarios: int
    tiles: int
    shape: tuple[int, int, int]
    """The numbers of repetitions, groups and spans."""
    crowd: bool

    @property
    def items(self) -> int:
        return math.prod(self.shape)


def tile_policies(policies: AbstractPolicy, group: Int[Array, ""], size: int) -> tuple[AbstractPolicy, Array]:
    """One group of a batch, and its positions in the flattened batch. The last group repeats a policy."""
    positions = jnp.minimum(group * size + jnp.arange(size, dtype=jnp.int32), policies.size - 1)
    flat = policies.reshape(policies.size)
    return flat if size == policies.size else map_batched(lambda x: backend.rows(x, positions), flat), positions


def untile_policies(groups: PyTree, policies: AbstractPolicy, axis: int = 0) -> PyTree:
    """Turn two axes, of groups and their members, back into the batch axes of `policies`."""

    def untile(x: Array) -> Array:
        before, after = x.shape[:axis], x.shape[axis + 2 :]
        flat = x.reshape(*before, x.shape[axis] * x.shape[axis + 1], *after)
        return jax.lax.slice_in_dim(flat, 0, policies.size, axis=axis).reshape(*before, *policies.batch_shape, *after)

    return jax.tree.map(untile, groups)


def nbytes(tree: PyTree) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree) if hasattr(x, "dtype"))


TUNE = dict(lanes=2048, ns=64, cache=2**19, jitlanes=2**16, gpu_lanes=2**21, gpu_ns=1024, crowd=1024)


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
    repetitions: Int[Array, " R"] | None = None

    @property
    def _sets(self) -> int:
        return 1 if self.repetitions is None else len(self.repetitions)

    @property
    def work(self) -> int:
        return self._sets * self.policies.size * (self.scenarios.n * self.scenarios.horizon + self.model.bind_work) * self._step_work

    @property
    def _step_work(self) -> int:
        """A rough cost of one step, counting a pass over the policy's arrays unless they are tables."""
        if self.model.is_tabular or self.policies.is_lookup:
            return 1
        return 1 + nbytes(split_batched(self.policies)[0]) // self.policies.size // 64

    def plan(self, streams: int) -> Tiling:
        count = self.policies.size
        bound, lane = eqx.filter_eval_shape(self._first_lane)
        policy_bytes = max(1, nbytes(bound)) if self.model.is_tabular else 1 + nbytes(split_batched(self.policies)[0]) // count
        lane_bytes = nbytes(lane) + policy_bytes * (not self.model.is_tabular and not self.policies.is_lookup) // 64
        noise_bytes = 4 * loop.block_length(self.scenarios.horizon) * (self.model.draws + self.policies.draws)
        if on_cpu():
            lanes = TUNE["lanes"] if streams or not backend.FUSES_LOOPS or backend.cores() == 1 else TUNE["jitlanes"]
            least, cache, memory = TUNE["ns"], TUNE["cache"] * (lanes // TUNE["lanes"]), 2**25
        else:
            lanes, least, cache, memory = TUNE["gpu_lanes"], TUNE["gpu_ns"], 2**25, 2**30
        lanes = max(1, min(lanes, memory // (lane_bytes + noise_bytes * (not self.scenarios.common))))

        members = min(count, max(lanes // min(least, self.scenarios.n), 1), max(cache // policy_bytes, 1))
        members = max(members, min(count, lanes // self.scenarios.n, memory // policy_bytes))
        crowd_size = even_size(count, min(TUNE["lanes"], memory // 8 // policy_bytes))
        crowd = self.scenarios.common and self.model.for_crowd(crowd_size) is not None
        members = crowd_size if crowd else even_size(count, members)
        groups = ceil_div(count, members)

        width = 1 if crowd else max(1, min(lanes // members, memory // max(noise_bytes, 1)))
        tiles = ceil_div(self.scenarios.n, width)
        # A span should outweigh binding its policies, yet end soon, and leave every stream several items.
        tile_work = members * width * self.scenarios.horizon * self._step_work
        per_span = call_work() // tile_work
        if streams > 1:
            per_span = min(per_span, tiles * groups * self._sets // (4 * streams))
        per_span = max(1, min(per_span, 256), 4 * members * self.model.bind_work // tile_work)
        spans = ceil_div(tiles, per_span)
        if self.output.reduces:  # each span leaves a summary for each policy until the end
            spans = min(spans, max(1, 2**22 // (count * self._sets)))
        tiles = ceil_div(tiles, spans)
        width = ceil_div(self.scenarios.n, spans * tiles)
        width = width if width < 32 else 8 * ceil_div(width, 8)
        return Tiling(members, width, tiles, (self._sets, groups, ceil_div(self.scenarios.n, tiles * width)), crowd)

    def _first_lane(self) -> tuple[Any, loop.Lane]:
        policy = map_batched(lambda x: x[(0,) * len(self.policies.batch_shape)], self.policies)
        checked = self.model.binds(policy)
        policy = self.model.bind(policy)[0] if checked else policy.prepared()
        noise = jnp.zeros(policy.draws, jnp.uint32), jnp.zeros(self.model.init_draws, jnp.uint32)
        stepped = eqx.filter(policy, lambda x: eqx.is_array(x) and not (policy.is_lookup and eqx.is_inexact_array(x)))
        return stepped, loop.start(self.model, checked, policy, noise)

    def item(self, plan: Tiling, index: Int[Array, ""]) -> PyTree:
        repetition, group, span = jnp.unravel_index(index, plan.shape)
        model, policies = self.model, self.policies
        if model.is_tabular:
            model, policies = refuse_gradient((model, policies), loop.NO_GRADIENT)
        policies, positions = tile_policies(policies, group, plan.policies)
        checked = model.binds(policies)
        policies, faults = over_policies(model.bind, policies)() if checked else (policies.prepared(), [])
        stepper = (model.for_crowd(plan.policies) if plan.crowd else None) or model
        seeds = self._seeds(repetition, positions)

        def tile(number: Int[Array, ""]) -> PyTree:
            first = (span.astype(jnp.uint32) * plan.tiles + number.astype(jnp.uint32)) * plan.scenarios
            indices = first + jnp.arange(plan.scenarios, dtype=jnp.uint32)
            returns, records, misuse = loop.simulate(
                stepper,
                policies,
                seeds,
                jnp.minimum(indices, self.scenarios.n - 1),
                self.scenarios.horizon,
                checked=checked,
                record=self.output.records,
            )
            return self.output.of_tile(returns, records, indices), misuse

        parts, misuse = jax.tree.map(lambda x: jnp.moveaxis(x, 0, 1), map_range(tile, plan.tiles))
        return self.output.join(parts), [*faults, *(fault.first(1) for fault in misuse)]

    def _seeds(self, repetition: Array, positions: Array) -> UInt32[Array, "*P 2"]:
        seed = seed_of(self.scenarios.key)
        if self.repetitions is not None:
            seed = derive(seed, self.purpose, self.repetitions[repetition])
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
