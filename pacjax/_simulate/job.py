"""A simulation as a job: run each tile of the table of policies by scenarios, and reduce it at once."""

import dataclasses
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Integer, PyTree

from pacjax._base.checks import Fault, Numbers, is_traced, to_host
from pacjax._base.jobs import AbstractJob, OwnTasks, map_range
from pacjax._models.built_in import stepping_alike
from pacjax._models.interface import AbstractModel
from pacjax._sampling.hashing import REPETITION, seed_of, seed_on_host
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate import shapes
from pacjax._simulate.blocks import even_length
from pacjax._simulate.clock import Clock
from pacjax._simulate.course import Course, Group
from pacjax._simulate.lanes import Keep
from pacjax._simulate.load import Load, traits_of
from pacjax._simulate.loop import faults_of
from pacjax._simulate.outputs import AbstractOutput
from pacjax._simulate.relay import Relay, Scope
from pacjax._simulate.tiling import Tiling, cover, in_batch, tile_policies, untile_policies
from pacjax.policies._interface import AbstractPolicy


class _Item(NamedTuple):
    repetition: Int[Array, ""]
    group: Int[Array, ""]
    span: Int[Array, ""]


class Simulation(AbstractJob):
    """Run every policy on `n` scenarios, whose horizon is set.

    Attributes:
        first: the number of the first scenario. The output still counts them from 0.
        members: run only these places of the flattened batch. Results have one axis for them.
        repetitions: each entry names an independent set of scenarios, derived for `purpose`, and results gain a first
            axis for them.
        shape: outside `jit`, the tile to use in place of the one that suits this job alone.
    """

    model: AbstractModel
    policies: AbstractPolicy
    scenarios: Scenarios
    output: AbstractOutput
    purpose: int = eqx.field(static=True, default=REPETITION)
    repetitions: Int[Numbers, " R"] | None = None
    first: int | Integer[Numbers, ""] = 0
    members: Integer[Numbers, " rows"] | None = None
    shape: shapes.Shape | None = eqx.field(static=True, default=None)

    def __check_init__(self) -> None:
        if self.scenarios.available is None:
            return
        if self.repetitions is not None:
            raise ValueError("Records cannot be drawn afresh, and this needs several independent sets of scenarios.")
        if not is_traced(self.first):
            self.scenarios._require(int(self.first) + self.scenarios.n, self._steps)

    @property
    def _keep(self) -> Keep:
        return Keep(self.output.records)

    @property
    def _steps(self) -> int:
        """Records are as long as the horizon, even past the time limit."""
        horizon = self.scenarios.steps
        return horizon if self._keep else min(horizon, self.model.time_limit or horizon)

    @property
    def load(self) -> Load:
        return Load(
            lane=traits_of(self.model, self.policies, self._keep),
            repetitions=1 if self.repetitions is None else self.repetitions.size,
            policies=self.policies.size if self.members is None else len(self.members),
            n=self.scenarios.n,
            steps=self._steps,
            common=self.scenarios.common,
        )

    @property
    def work(self) -> int:
        return self.load.work

    def _course(self, clock: Clock, *, is_fixed: bool) -> Course:
        key = self.scenarios.key
        return Course(
            model=stepping_alike(self.model),
            source=self.scenarios.source,
            seed=seed_of(key) if is_traced(key) else seed_on_host(key),
            clock=clock if is_fixed or self._keep else clock.as_data(),
            common=self.scenarios.common,
            keep=self._keep,
            recorded=self.scenarios.steps if self._keep else 0,
            purpose=None if self.repetitions is None else self.purpose,
        )

    def own_tasks(self) -> OwnTasks:
        course = self._course(Clock.on_host(self.model, self.scenarios.steps), is_fixed=False)
        scope = Scope(to_host(self.members), int(self.first), to_host(self.repetitions), self.shape)
        load = self.load
        return OwnTasks(partial(Relay, course, self.policies, load, self.output, scope), load.work)

    # As one program, for a caller's `jit`.

    @property
    def _may_be_differentiated(self) -> bool:
        return not self.model._specialise(self.policies).draws_from_tables

    @property
    def _chosen(self) -> AbstractPolicy:
        return self.policies if self.members is None else self.policies.reshape(-1)[self.members]

    def plan(self, streams: int) -> Tiling:
        load = self.load
        shape = shapes.fitted(load) if streams else shapes.for_one_stream(load)
        if self._may_be_differentiated and not self._keep:
            shape = dataclasses.replace(shape, block=even_length(load.steps))
        if self._may_be_differentiated or self._keep:
            shape = shapes.in_whole_blocks(load, shape)
        return cover(load, shape, streams, self.output.summary_size)

    def item(self, plan: Tiling, index: Int[Array, ""]) -> tuple[PyTree, list[Fault]]:
        """The summary of one group of policies on one span of tiles, and the first fault of each kind and policy."""
        item = _Item(*jnp.unravel_index(index, plan.counts))
        shape = plan.shape
        members, positions = tile_policies(self._chosen, item.group, shape.policies)
        if self.members is not None:
            positions = jnp.asarray(self.members, jnp.int32)[positions]
        repetition = item.repetition if self.repetitions is None else jnp.asarray(self.repetitions)[item.repetition]
        clock = Clock.in_program(self.model, self.scenarios.steps)
        course = self._course(clock, is_fixed=self._may_be_differentiated)
        ready = course.ready(shape, Group(members, positions, wanted=shape.policies), repetition)
        offset = jnp.asarray(self.first, jnp.uint32)

        def tile(number: Int[Array, ""]) -> tuple[PyTree, list[Fault]]:
            first = (item.span.astype(jnp.uint32) * plan.tiles + number.astype(jnp.uint32)) * shape.scenarios
            indices = first + jnp.arange(shape.scenarios, dtype=jnp.uint32)
            # Padding repeats the last scenario, so that it meets no fault of its own.
            outcome = ready.run(offset + jnp.minimum(indices, self.scenarios.n - 1))
            return self.output.of_tile(outcome.totals, outcome.records, indices, positions), faults_of(outcome)

        by_tile = map_range(tile, plan.tiles)
        parts, misuse = jax.tree.map(lambda x: jnp.moveaxis(x, 0, 1), by_tile)
        return self.output.join(parts), [*ready.faults, *(fault.first(1) for fault in misuse)]

    def finish(self, plan: Tiling, items: PyTree) -> tuple[PyTree, list[Fault]]:
        def by_policy(x: Array) -> Array:
            """From (item, member, ...) to (repetition, group, member, span, ...)."""
            return jnp.moveaxis(x.reshape(*plan.counts, *x.shape[1:]), 2, 3)

        def of_group(spans: PyTree) -> PyTree:
            return self.output.final(self.output.join(spans))

        parts, faults = jax.tree.map(by_policy, items)
        results = untile_policies(jax.vmap(jax.vmap(of_group))(parts), self._chosen, axis=1)
        if self.repetitions is None:
            results = jax.tree.map(lambda x: x[0], results)
        first_faults = [fault.first(axis=3).first(axis=0) for fault in faults]  # over spans, then repetitions
        first_faults = untile_policies(first_faults, self._chosen)
        if self.members is None:
            return results, first_faults
        return results, [in_batch(fault, self.members, self.policies.batch_shape) for fault in first_faults]
