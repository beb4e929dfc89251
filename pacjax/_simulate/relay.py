"""A simulation outside `jit`. The host hands its tiles to one program, which therefore knows none of its sizes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Integer, PyTree, UInt32

from pacjax._base.backend import ceil_div, on_cpu
from pacjax._base.checks import Fault, Numbers, module_of, to_device, to_host
from pacjax._base.devices import OnEach, Team
from pacjax._base.jobs import stack_range
from pacjax._base.tasks import AbstractTasks
from pacjax._simulate import shapes
from pacjax._simulate.course import Course, Group
from pacjax._simulate.load import Load
from pacjax._simulate.loop import Outcome, faults_of
from pacjax._simulate.outputs import AbstractOutput
from pacjax._simulate.tiling import MOST_SUMMARIES, in_batch, tiles_in_a_call
from pacjax.policies._interface import AbstractPolicy, is_shared, map_batched, split_batched

_PADDING = np.uint32(2**32 - 1)
_MOST_ITEMS = 2**12


class Scope(NamedTuple):
    """Which part of the table of policies by scenarios to run."""

    members: Integer[np.ndarray, " policies"] | None
    """Places in the flattened batch; `None` for all of it."""
    first: int
    """The number of the first scenario."""
    repetitions: Integer[np.ndarray, " R"] | None
    shape: shapes.Shape | None
    """Of its tiles, if that has been chosen."""


class _Fixed(NamedTuple):
    """What all calls share."""

    course: Course
    rest: PyTree
    """The parts of the policies that have no batch axes."""
    shape: shapes.Shape
    rows: int
    """Of the table that a call fills."""
    metrics: tuple[str, ...]


class _Span(NamedTuple):
    """What one call runs: a group of policies on some consecutive tiles."""

    group: Group
    repetition: Int[Numbers, "..."]
    offset: UInt32[Numbers, "..."]
    """The number of the job's first scenario."""
    start: UInt32[Numbers, "..."]
    """Of this span, counted from there."""
    count: UInt32[Numbers, "..."]
    """How many scenarios it has."""
    stride: Int[Numbers, "..."]
    """How many rows of each tile to keep."""


class _Digest(NamedTuple):
    """What is kept of some scenarios. Every array has the policies as its first axis."""

    kept: PyTree
    faults: list[Fault]


class Relay(AbstractTasks):
    """An item is one repetition of one group of policies on a stretch of spans. A task has an item for each device.

    The program gives tables of totals, whatever the output. On CPU, NumPy reduces them. An accelerator has a second
    program for that, so that only summaries leave it.
    """

    def __init__(
        self, course: Course, policies: AbstractPolicy, load: Load, output: AbstractOutput, scope: Scope, team: Team
    ) -> None:
        self._batch_shape = policies.batch_shape
        self._policy_arrays, rest = split_batched(map_batched(to_host, policies).reshape(-1))
        self._load = load
        self._output = to_host(output)
        self._scope = scope
        shape = scope.shape or shapes.reusable(load)
        self._shape = shapes.in_whole_blocks(load, shape) if course.clock.is_fixed else shape
        self._reduces_on_device = output.summary_size is not None and not on_cpu()

        rows = _rows_held(load, self._shape)
        self._stride = self._shape.policies if self._reduces_on_device else min(self._shape.policies, load.policies)
        tiles_held = (rows - self._shape.policies) // self._stride + 1
        self._span_width = self._shape.scenarios * min(tiles_held, tiles_in_a_call(load, self._shape, team.streams))
        self._spans_in_item = self._spans_to_join()
        stretches = ceil_div(load.n, self._span_width * self._spans_in_item)
        self._counts = (load.repetitions, ceil_div(load.policies, self._shape.policies), stretches)
        self._items = math.prod(self._counts)
        super().__init__(team, count=ceil_div(self._items, team.devices))

        example = team.deal(self._spans(task=0, turn=0))
        metrics = output.reads(load.lane.metrics)
        self._run = OnEach(_run, team, team.share((_Fixed(course, rest, self._shape, rows, metrics),)), example)
        self.programs = [self._run]
        if self._reduces_on_device and not self._run.is_traced:
            tables, _ = self._run.compile()(team.deal(self._spans(task=0, turn=self._spans_in_item)))
            self._reduce = OnEach(_reduce, team, team.share((output, self._shape)), tables, example)
            self.programs.append(self._reduce)

    def _spans_to_join(self) -> int:
        """Each item leaves a summary of its policies until the end, so items are few."""
        size = self._output.summary_size
        if size is None:
            return 1
        load = self._load
        by_memory = MOST_SUMMARIES // (load.repetitions * load.policies * size)
        by_number = _MOST_ITEMS // (load.repetitions * ceil_div(load.policies, self._shape.policies))
        return ceil_div(ceil_div(load.n, self._span_width), max(1, min(by_memory, by_number)))

    @property
    def inputs(self) -> PyTree:
        return self._run.shared, self._policy_arrays, self._output, self._scope._replace(shape=None)

    @property
    def layout(self) -> str:
        output = jax.tree.structure(self._output)
        return repr((self._load, self._span_width, self._counts, self._scope.first, self._batch_shape, output))

    def _spans(self, task: int, turn: int) -> _Span:
        """For each device, the span of its item at this turn. It is empty where there is none."""
        load = self._load
        scope = self._scope
        items = task * self.team.devices + np.arange(self.team.devices)
        repetition, group, stretch = np.unravel_index(np.minimum(items, self._items - 1), self._counts)
        start = np.minimum((stretch * self._spans_in_item + turn) * self._span_width, load.n)
        has_span = (items < self._items) & (turn < self._spans_in_item)

        size = self._shape.policies
        positions = np.minimum(size * group[:, None] + np.arange(size), load.policies - 1)
        if scope.members is not None:
            positions = scope.members[positions]
        members = _gathered(self._policy_arrays, positions)
        wanted = np.minimum(load.policies - size * group, size)
        return _Span(
            group=Group(members, positions.astype(np.int32), wanted.astype(np.int32)),
            repetition=(repetition if scope.repetitions is None else scope.repetitions[repetition]).astype(np.int32),
            offset=np.full(len(items), scope.first, np.uint32),
            start=start.astype(np.uint32),
            count=np.where(has_span, np.minimum(self._span_width, load.n - start), 0).astype(np.uint32),
            stride=np.full(len(items), self._stride, np.int32),
        )

    def run(self, number: int) -> None:
        by_device: dict[int, _Digest] = {}
        for turn in range(self._spans_in_item):
            spans = self._spans(number, turn)
            if self.stop.is_set():
                return
            if not spans.count.any():
                break
            for device, digest in self._digests(spans).items():
                by_device[device] = self._joined([by_device[device], digest]) if turn else digest
        for device, digest in by_device.items():
            self.results[number * self.team.devices + device] = digest

    def _digests(self, spans: _Span) -> dict[int, _Digest]:
        """Run the spans, and reduce those that are not empty."""
        dealt = self.team.deal(spans)
        made, unfit = self._run(dealt)
        if self._reduces_on_device:
            made = self._reduce(made, dealt)
        made, unfit = self.team.fetch((made, unfit))

        def of_device(device: int) -> _Digest:
            own, own_unfit, span = jax.tree.map(lambda x: x[device], (made, unfit, _without_policies(spans)))
            wanted = int(span.group.wanted)
            digest = own if self._reduces_on_device else self._reduce_on_host(own, span)
            digest = digest._replace(faults=[*own_unfit, *digest.faults])
            return jax.tree.map(lambda x: x[:wanted], digest)

        return {device: of_device(device) for device in np.flatnonzero(spans.count).tolist()}

    def _reduce_on_host(self, tables: Outcome, span: _Span) -> _Digest:
        count = int(span.count)
        wanted = int(span.group.wanted)
        tiles = ceil_div(count, self._shape.scenarios)
        outcome = jax.tree.map(lambda x: _by_policy(x, tiles, self._stride)[:wanted, :count], tables)
        indices = span.start + np.arange(count, dtype=np.uint32)
        digest = _digest(self._output, outcome, indices, span.group.positions[:wanted])
        # A view would keep the whole table alive.
        return jax.tree.map(lambda x: x.copy(), digest)

    def _joined(self, digests: list[_Digest]) -> _Digest:
        """The digests of consecutive scenarios as one."""
        if len(digests) == 1:
            return digests[0]
        kept, faults = zip(*digests, strict=True)
        first_faults = [fault.first(1) for fault in _stacked(faults, axis=1)]
        if self._output.summary_size is None:
            return _Digest(_concatenated(kept, axis=1), first_faults)
        return _Digest(self._output.join(_stacked(kept, axis=1)), first_faults)

    def is_done(self, number: int) -> bool:
        items = range(number * self.team.devices, min((number + 1) * self.team.devices, self._items))
        return all(item in self.results for item in items)

    @property
    def share_done(self) -> float:
        return len(self.results) / self._items

    def blank_result(self) -> PyTree:
        return self._digests(self._spans(task=0, turn=0))[0]

    def finish(self) -> tuple[PyTree, list[Fault]]:
        repetitions, _, stretches = self._counts
        groups = [
            self._joined([self.results.pop(first + stretch) for stretch in range(stretches)])
            for first in range(0, self._items, stretches)
        ]
        kept, faults = _concatenated(groups, axis=0)
        groups.clear()
        batch_shape = self._batch_shape if self._scope.members is None else (self._load.policies,)
        leading = batch_shape if self._scope.repetitions is None else (repetitions, *batch_shape)
        results = jax.tree.map(lambda x: x.reshape((*leading, *x.shape[1:])), self._output.final(kept))
        return to_device(results), [self._in_batch(fault) for fault in faults if fault.found.any()]

    def _in_batch(self, fault: Fault) -> Fault:
        """A fault of each repetition and policy, as the first of each policy at its place in the user's batch."""
        load = self._load
        by_repetition = jax.tree.map(lambda x: x.reshape(load.repetitions, load.policies, *x.shape[1:]), fault)
        members = np.arange(load.policies) if self._scope.members is None else self._scope.members
        return in_batch(by_repetition.first(0), members, self._batch_shape)


def _gathered(arrays: PyTree, positions: Integer[np.ndarray, "devices P"]) -> PyTree:
    """The policies at these places. Consecutive ones are not copied, which can take as long as running them."""
    first = positions[0, 0]
    if len(positions) == 1 and (np.diff(positions) == 1).all():
        return jax.tree.map(lambda x: x[None, first : first + positions.size], arrays)
    return jax.tree.map(lambda x: x[positions], arrays)


def _rows_held(load: Load, shape: shapes.Shape) -> int:
    """The rows of a call's table. They are few enough to reduce in cache, unless binding policies must be repaid."""
    if load.lane.record_bytes:
        return shape.policies
    lanes = 2**17 if on_cpu() else 2**22
    to_repay_binding = min(shape.policies * load.lane.bind_work // 4, 2**22)
    tiles = max(lanes, to_repay_binding) // (shape.policies * shape.scenarios)
    return shape.policies * max(4 if shape.crowd else 1, tiles)


def _run(fixed: _Fixed, span: _Span) -> tuple[Outcome, list[Fault]]:
    """The outcomes of a span's tiles, one below the other, and what is wrong with its policies."""
    shape = fixed.shape
    policies = eqx.combine(span.group.policies, fixed.rest, is_leaf=is_shared)
    ready = fixed.course.ready(shape, span.group._replace(policies=policies), jnp.asarray(span.repetition))

    def tile(number: Int[Array, ""]) -> Outcome:
        places = number.astype(jnp.uint32) * shape.scenarios + jnp.arange(shape.scenarios, dtype=jnp.uint32)
        # Padding repeats the last scenario, so that it meets no fault of its own.
        outcome = ready.run(jnp.minimum(places, span.count - 1) + (span.offset + span.start))
        totals = outcome.totals._replace(metrics={name: outcome.totals.metrics[name] for name in fixed.metrics})
        return outcome._replace(totals=totals)

    tiles = (span.count + (shape.scenarios - 1)) // shape.scenarios
    return stack_range(tile, fixed.rows, stop=jnp.asarray(tiles, jnp.int32), stride=span.stride), ready.faults


def _reduce(output: AbstractOutput, shape: shapes.Shape, tables: Outcome, span: _Span) -> _Digest:
    outcome = jax.tree.map(lambda x: _by_policy(x, len(x) // shape.policies, shape.policies), tables)
    places = jnp.arange(outcome.totals.returns.shape[1], dtype=jnp.uint32)
    indices = jnp.where(places < span.count, span.start + places, _PADDING)
    return _digest(output, outcome, indices, span.group.positions)


def _digest(
    output: AbstractOutput, outcome: Outcome, indices: UInt32[Numbers, " N"], positions: Int[Numbers, " P"]
) -> _Digest:
    return _Digest(output.of_tile(outcome.totals, outcome.records, indices, positions), faults_of(outcome))


def _by_policy(table: Numbers, tiles: int, stride: int) -> Numbers:
    """From tiles that lie one below the other, to one row for each policy."""
    _, width, *rest = table.shape
    by_tile = table[: tiles * stride].reshape(tiles, stride, width, *rest)
    return by_tile.swapaxes(0, 1).reshape(stride, tiles * width, *rest)


def _without_policies(spans: _Span) -> _Span:
    return spans._replace(group=spans.group._replace(policies=None))  # pyright: ignore[reportArgumentType]


def _stacked(trees: tuple[PyTree, ...], axis: int) -> PyTree:
    return jax.tree.map(lambda *parts: np.stack(parts, axis), *trees)


def _concatenated(trees: Sequence[PyTree], axis: int) -> PyTree:
    if len(trees) == 1:
        return trees[0]
    # A recorded state may hold keys, which NumPy cannot.
    return jax.tree.map(lambda *parts: module_of(parts).concatenate(parts, axis), *trees)
