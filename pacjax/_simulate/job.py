"""A simulation as a job: run each tile of the table of policies by scenarios, and reduce it at once."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree, UInt32

from pacjax._base.backend import nbytes
from pacjax._base.checks import Fault, Numbers, is_traced, refuse_gradient
from pacjax._base.compiling import compiled
from pacjax._base.jobs import AbstractJob, map_range
from pacjax._models.interface import AbstractModel, Specialisation
from pacjax._objectives.totals import Totals
from pacjax._sampling.hashing import POLICY, REPETITION, derive, seed_of
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.blocks import Blocks, block_length
from pacjax._simulate.lanes import Keep, Lane, Record, blank_noise, start
from pacjax._simulate.loop import NO_GRADIENT, Loop
from pacjax._simulate.tile import Tile
from pacjax._simulate.tiling import Load, Tiling, choose, tile_policies, untile_policies
from pacjax.policies._interface import AbstractPolicy, map_batched, over_policies, split_batched

_LONG_ENOUGH_TO_PACK = 64


class AbstractOutput(eqx.Module):
    """What to keep of each tile. Every array that it makes has the policies as its first axis.

    Attributes:
        records: what it needs of every step, as a `Keep`.
        reduces: whether its summary of a tile is small, however many scenarios that has.
    """

    records: eqx.AbstractVar[int]
    reduces: eqx.AbstractClassVar[bool]

    @property
    def summary_size(self) -> int:
        """If it reduces, the size of one policy's summary, counting a few numbers as 1."""
        return 1

    @abc.abstractmethod
    def of_tile(
        self,
        totals: Totals,
        records: Record | None,
        indices: UInt32[Array, " N"],
        positions: Int[Array, " P"],
    ) -> PyTree:
        """Summarise a tile, given its scenarios' and its policies' places.

        The totals have the axes (P, N). Indices of n and above are padding.
        """

    @abc.abstractmethod
    def join(self, parts: PyTree) -> PyTree:
        """Merge the summaries of consecutive scenarios, which lie along the second axis."""

    @abc.abstractmethod
    def final(self, whole: PyTree) -> PyTree:
        """The result, from the summary of all scenarios."""


class Window(NamedTuple):
    """A part of a simulation that can change without recompiling it. Tiles outside it are summarised as zeros."""

    first: Numbers
    """The number of the scenario that index 0 stands for."""
    scenarios: Numbers
    policies: Numbers
    """How many of each are wanted, counted from the front."""


class _Item(NamedTuple):
    repetition: Int[Array, ""]
    group: Int[Array, ""]
    span: Int[Array, ""]


class Simulation(AbstractJob):
    """Run every policy on `n` scenarios, whose horizon is set.

    With `repetitions`, each of its entries names an independent set of scenarios, derived for
    `purpose`, and results gain a first axis for them.
    """

    model: AbstractModel
    policies: AbstractPolicy
    scenarios: Scenarios
    output: AbstractOutput
    purpose: int = eqx.field(static=True, default=REPETITION)
    repetitions: Int[Numbers, " R"] | None = None
    window: Window | None = None

    def __check_init__(self) -> None:
        if self.scenarios.available is None:
            return
        if self.repetitions is not None:
            raise ValueError("Records cannot be drawn afresh, and this needs several independent sets of scenarios.")
        if self.window is not None and not is_traced(self.window):
            self.scenarios._require(int(self.window.first) + int(self.window.scenarios), self.scenarios.steps)

    @property
    def _fast(self) -> Specialisation:
        return self.model._specialise(self.policies)

    @property
    def _sets(self) -> int:
        return 1 if self.repetitions is None else self.repetitions.size

    def _looks_up(self, fast: Specialisation) -> bool:
        return fast.bind is not None or self.policies.is_lookup

    def _step_work(self, fast: Specialisation) -> int:
        """The rough cost of one step, counting a pass over the arrays of a policy that is not a table."""
        if self._looks_up(fast):
            return 1
        arrays, _ = split_batched(self.policies)
        return 1 + nbytes(arrays) // self.policies.size // 64

    @property
    def work(self) -> int:
        fast = self._fast
        policy_work = self.scenarios.n * self.scenarios.steps * self._step_work(fast) + fast.bind_work
        return self._sets * self.policies.size * policy_work

    def plan(self, streams: int) -> Tiling:
        fast = self._fast
        horizon = self.scenarios.steps
        policy_arrays, lane = eqx.filter_eval_shape(first_lane, self.model, self.policies)
        noise_bytes = 4 * block_length(horizon) * max(1, self.model.draws + self.policies.draws)
        lane_bytes = nbytes(lane) + 4 * self._step_work(fast)
        if not self.scenarios.common:
            lane_bytes += noise_bytes
        runs_to_the_end = lane.alive is None and not self.output.records
        can_share_all = self.scenarios.common and runs_to_the_end and not fast.draws_from_tables
        load = Load(
            repetitions=self._sets,
            policies=self.policies.size,
            n=self.scenarios.n,
            lane_work=horizon * self._step_work(fast),
            bind_work=fast.bind_work,
            policy_bytes=max(1, nbytes(policy_arrays)),
            lane_bytes=lane_bytes,
            noise_bytes=noise_bytes,
            reduces=self.output.reduces,
            summary_size=self.output.summary_size,
            may_end_early=lane.alive is not None and not self.output.records and horizon >= _LONG_ENOUGH_TO_PACK,
            looks_up=self._looks_up(fast),
            all_noise_bytes=noise_bytes * horizon // block_length(horizon) if can_share_all else None,
        )
        return choose(load, streams, lambda size: self.scenarios.common and fast.for_crowd(size) is not None)

    def item(self, plan: Tiling, index: Int[Array, ""]) -> PyTree:
        item = _Item(*jnp.unravel_index(index, plan.shape))
        if self.window is None:
            return self._span(plan, item, wanted_tiles=None)
        tiles_in_window = (jnp.asarray(self.window.scenarios) - 1) // plan.scenarios + 1
        wanted_tiles = tiles_in_window - item.span * plan.tiles
        is_wanted = (wanted_tiles > 0) & (item.group * plan.policies < self.window.policies)
        # A loop of one turn or none skips the span.
        result = map_range(lambda _: self._span(plan, item, wanted_tiles), 1, stop=is_wanted.astype(jnp.int32))
        return jax.tree.map(lambda x: x[0], result)

    def _span(self, plan: Tiling, item: _Item, wanted_tiles: Int[Array, ""] | None) -> tuple[PyTree, list[Fault]]:
        """The summary of one group of policies on one span of tiles, and the first fault of each kind and policy."""
        model = self.model
        policies = self.policies
        if self._fast.draws_from_tables:
            model, policies = refuse_gradient((model, policies), NO_GRADIENT)
        fast = model._specialise(policies)
        keep = Keep(self.output.records)
        group, positions = tile_policies(policies, item.group, plan.policies)
        group, faults = _ready_to_step(group, fast, keep)
        stepper = fast.for_crowd(plan.policies) if plan.crowd else None
        blocks = Blocks(model, self.scenarios.source, self.scenarios.steps, keep)
        loop = Loop(blocks, stepper or model, fast, plan)
        seeds = self._seeds(item.repetition, positions)
        offset = 0 if self.window is None else jnp.asarray(self.window.first, jnp.uint32)

        def tile(number: Int[Array, ""]) -> tuple[PyTree, list[Fault]]:
            first = (item.span.astype(jnp.uint32) * plan.tiles + number.astype(jnp.uint32)) * plan.scenarios
            indices = first + jnp.arange(plan.scenarios, dtype=jnp.uint32)
            # Padding repeats the last scenario, so that it meets no fault of its own.
            outcome = loop.run(Tile(group, seeds, offset + jnp.minimum(indices, self.scenarios.n - 1)))
            return self.output.of_tile(outcome.totals, outcome.records, indices, positions), outcome.faults

        by_tile = map_range(tile, plan.tiles, stop=wanted_tiles)
        parts, misuse = jax.tree.map(lambda x: jnp.moveaxis(x, 0, 1), by_tile)
        return self.output.join(parts), [*faults, *(fault.first(1) for fault in misuse)]

    def _seeds(self, repetition: Int[Array, ""], positions: Int[Array, " P"]) -> UInt32[Array, "... 2"]:
        """One seed for all the policies, or one each."""
        seed = seed_of(self.scenarios.key)
        if self.repetitions is not None:
            seed = derive(seed, self.purpose, jnp.asarray(self.repetitions)[repetition])
        return seed if self.scenarios.common else derive(seed, POLICY, positions).T

    def finish(self, plan: Tiling, items: PyTree) -> tuple[PyTree, list[Fault]]:
        def by_policy(x: Array) -> Array:
            """From (item, member, ...) to (repetition, group, member, span, ...)."""
            return jnp.moveaxis(x.reshape(*plan.shape, *x.shape[1:]), 2, 3)

        def of_group(spans: PyTree) -> PyTree:
            return self.output.final(self.output.join(spans))

        parts, faults = jax.tree.map(by_policy, items)
        results = untile_policies(jax.vmap(jax.vmap(of_group))(parts), self.policies, axis=1)
        if self.repetitions is None:
            results = jax.tree.map(lambda x: x[0], results)
        first_faults = [fault.first(axis=3).first(axis=0) for fault in faults]  # over spans, then repetitions
        return results, untile_policies(first_faults, self.policies)


def _ready_to_step(group: AbstractPolicy, fast: Specialisation, keep: Keep) -> tuple[AbstractPolicy, list[Fault]]:
    """A batch in its fastest form, and what is wrong with it if that can be known beforehand."""
    if fast.bind is None:
        return group.prepared(), []
    tables, faults = over_policies(fast.bind, group)()
    if keep == Keep.MEMORY:  # A packed policy's memory means something else.
        return tables, faults
    return tables.packed(fast.bind_work), faults


@compiled
def metric_names(model: AbstractModel, policies: AbstractPolicy) -> tuple[str, ...]:
    """The names of the metrics that the model's steps return, in order."""
    _, lane = eqx.filter_eval_shape(first_lane, model, policies)
    return tuple(sorted(lane.metrics))


def first_lane(model: AbstractModel, policies: AbstractPolicy) -> tuple[PyTree, Lane]:
    """The arrays of one policy that a step reads, and its lane."""
    policy = map_batched(lambda x: x[(0,) * len(policies.batch_shape)], policies)
    bind = model._specialise(policy).bind
    if bind is None:
        policy = policy.prepared()
    else:
        policy, _ = bind(policy)
    arrays, _ = split_batched(policy)
    if policy.is_lookup:  # It reads thresholds, and not probabilities.
        arrays = eqx.filter(arrays, eqx.is_inexact_array, inverse=True)
    return arrays, start(model, bind is not None, policy, blank_noise(policy.draws, model.init_draws))
