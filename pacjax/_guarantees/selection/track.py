"""Simulate any policies of a batch on any stretch of scenarios, with one compiled program or a few.

A program runs tiles of one shape. Which policies and scenarios a tile holds is data, so nothing compiles as a race
thins out. A race starts on wide tiles, and compiles deeper ones only once they would have repaid it.
"""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Integer, PyTree

from pacjax._base import schedule
from pacjax._base.backend import call_work, ceil_div, even_size, scattered
from pacjax._base.checks import Fault, Numbers, raise_faults
from pacjax._base.compiling import compiled
from pacjax._base.devices import Team
from pacjax._base.jobs import AbstractJob, Groups, map_range
from pacjax._guarantees import audit
from pacjax._models.interface import AbstractModel
from pacjax._objectives.totals import Totals
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate import shapes as tile_shapes
from pacjax._simulate.job import Simulation, Window
from pacjax._simulate.lanes import Keep
from pacjax._simulate.outputs import Everything
from pacjax._stats.refutation import Declaration, Evidence, evidence_of
from pacjax.policies._interface import AbstractPolicy, map_batched

Rows = Int[np.ndarray, " _"]
"""Places in the flattened batch."""

_MOST_WIDE_LANES = 2**15
_LANES_IN_A_CALL = 2**17
_LARGE = 256
"""A tile of this many policies and scenarios steps about twice as fast as a thin one."""
_CALLS_TO_COMPILE = 8
"""Compiling a program takes about as long as this many calls' work."""


class Shape(NamedTuple):
    """Of a tile."""

    policies: int
    scenarios: int

    def tiles(self, policies: int, scenarios: int) -> tuple[int, int]:
        """How many cover a table, down and across."""
        return ceil_div(policies, self.policies), ceil_div(scenarios, self.scenarios)


class _Tiles(NamedTuple):
    rows: Integer[Numbers, "tiles policies"]
    first: Integer[Numbers, " tiles"]
    wanted: Integer[Numbers, " tiles"]
    """How many of its scenarios count. A tile with none is skipped."""


class _Outcome(NamedTuple):
    """After an axis of tiles, every array has one of their policies."""

    totals: Totals
    evidence: Evidence | None
    faults: list[Fault]


class _Heats(AbstractJob):
    """Each item is a tile. `scenarios.n` is a tile's width."""

    model: AbstractModel
    policies: AbstractPolicy
    scenarios: Scenarios
    declared: Declaration | None
    tiles: _Tiles
    round_size: Float[Numbers, ""]
    metrics: tuple[str, ...] = eqx.field(static=True)
    tile_work: int = eqx.field(static=True)

    def simulation(self, index: Int[Array, ""] | int) -> Simulation:
        rows, first, wanted = (jnp.asarray(x)[index] for x in self.tiles)
        policies = map_batched(lambda x: jnp.asarray(x)[rows], self.policies.reshape(-1))
        window = Window(first, wanted, policies=np.asarray(len(rows), np.int32))
        output = Everything(n=self.scenarios.n, records=Keep.NOTHING)
        return Simulation(self.model, policies, self.scenarios, output, window=window)

    @property
    def work(self) -> int:
        return len(self.tiles.first) * self.tile_work

    def plan(self, streams: int) -> Groups:
        return Groups(items=len(self.tiles.first), size=1)

    def item(self, plan: Groups, index: Int[Array, ""]) -> _Outcome:
        simulation = self.simulation(index)
        inner = simulation.plan(1)
        parts = map_range(lambda number: simulation.item(inner, number), inner.items)
        (totals, _), faults = simulation.finish(inner, parts)

        evidence = None
        if self.declared is not None:
            counted = jnp.arange(self.scenarios.n) < jnp.asarray(self.tiles.wanted)[index]
            counted = counted.reshape(-1, *(1,) * (totals.returns.ndim - 2))
            evidence = evidence_of(totals.returns, counted, self.declared, jnp.asarray(self.round_size)).merged(1)
        # In a team, every player's return is the same.
        returns = totals.returns.reshape(*totals.returns.shape[:2], -1)[..., 0]
        return _Outcome(Totals(returns, {name: totals.metrics[name] for name in self.metrics}), evidence, faults)

    def finish(self, plan: Groups, items: PyTree) -> tuple[PyTree, list[Fault]]:
        # Only the host knows what the user calls a tile's policies, so it raises their faults.
        return items, []


@compiled
def _tile_work(job: _Heats) -> int:
    return job.simulation(0).work


@dataclasses.dataclass
class _Program:
    shape: Shape
    tile_work: int
    missed: float
    """The work that it would have saved so far. From `_CALLS_TO_COMPILE` calls' worth on, it is used."""

    def work(self, policies: int, scenarios: int) -> int:
        down, across = self.shape.tiles(policies, scenarios)
        speed = 2 if self.shape.scenarios >= _LARGE else 1
        return down * across * self.tile_work // speed


class Track:
    """Gives tables of totals on the host.

    Args:
        scenarios: their `n` is the most that will be asked for.
        metrics: those that are wanted.
        declared: what the returns are checked against, if anything.
        unit: the scenarios in the smallest round.
    """

    def __init__(
        self,
        model: AbstractModel,
        policies: AbstractPolicy,
        scenarios: Scenarios,
        metrics: tuple[str, ...],
        declared: Declaration | None,
        unit: int,
    ) -> None:
        self.model = model
        self.policies = policies
        self.scenarios = scenarios
        self.metrics = metrics
        self.declared = declared
        wide, *deep = _shapes(policies.size, unit, scenarios.n)
        self.programs = [self._program(wide, missed=np.inf), *(self._program(shape, missed=0) for shape in deep)]

    def totals(self, rows: Rows, first: int, size: int) -> Totals:
        """Run these policies on `size` scenarios from `first` on."""
        program = self._cheapest(len(rows), size)
        shape = program.shape
        down, across = shape.tiles(len(rows), size)
        # Spare places repeat a policy that runs anyway, and so meet no fault of their own.
        groups = np.resize(rows, (down, shape.policies))
        offsets = np.tile(np.arange(across) * shape.scenarios, down)
        tiles = _Tiles(np.repeat(groups, across, 0), first + offsets, np.minimum(size - offsets, shape.scenarios))
        outcome = self._run(program, tiles, size)

        def by_policy(x: np.ndarray) -> np.ndarray:
            """From (tile, member, ...) to (row, across, ...)."""
            grid = x.reshape(down, across, *x.shape[1:]).swapaxes(1, 2)
            return grid.reshape(down * shape.policies, *grid.shape[2:])[: len(rows)]

        outcome = jax.tree.map(by_policy, outcome)
        self._raise_faults(rows, outcome)
        totals = jax.tree.map(lambda x: x.reshape(len(rows), -1)[:, :size], outcome.totals)
        self._require_finite(rows, totals)
        return totals

    def _program(self, shape: Shape, missed: float) -> _Program:
        one_tile = _Tiles(np.zeros((1, shape.policies), np.int32), np.zeros(1, np.int32), np.zeros(1, np.int32))
        return _Program(shape, _tile_work(self._job(shape, one_tile, size=1, tile_work=0)), missed)

    def _job(self, shape: Shape, tiles: _Tiles, size: int, tile_work: int) -> _Heats:
        scenarios = self.scenarios.like(n=shape.scenarios)
        round_size = np.asarray(size, np.float32)
        return _Heats(self.model, self.policies, scenarios, self.declared, tiles, round_size, self.metrics, tile_work)

    def _cheapest(self, policies: int, scenarios: int) -> _Program:
        def usable() -> list[_Program]:
            return [program for program in self.programs if program.missed >= _CALLS_TO_COMPILE * call_work()]

        def work(program: _Program) -> int:
            return program.work(policies, scenarios)

        best = min(self.programs, key=work)
        best.missed += min(map(work, usable())) - work(best)
        return min(usable(), key=work)

    def _run(self, program: _Program, tiles: _Tiles, size: int) -> _Outcome:
        lanes = program.shape.policies * program.shape.scenarios
        capacity = max(
            min(_LANES_IN_A_CALL // lanes, 8 * call_work() // program.tile_work), 4 * Team.available().streams
        )
        count = len(tiles.first)
        outcomes = []
        for start in range(0, count, capacity):
            stop = min(start + capacity, count)
            # Threads take consecutive items, so the tiles are spread among the idle places.
            slots = np.arange(stop - start) * capacity // (stop - start)
            spread = _Tiles(*(scattered(np.asarray(x[start:stop], np.int32), slots, capacity) for x in tiles))
            outcome = schedule.run(self._job(program.shape, spread, size, program.tile_work), progress=False)
            outcomes.append(jax.tree.map(lambda x, slots=slots: np.asarray(x)[slots], outcome))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *outcomes)

    def _raise_faults(self, rows: Rows, outcome: _Outcome) -> None:
        """A fault names a policy by its place in the user's batch."""
        batch_shape = self.policies.batch_shape

        def in_batch(x: Numbers) -> np.ndarray:
            return scattered(np.asarray(x), rows, self.policies.size).reshape(batch_shape + x.shape[1:])

        for fault in outcome.faults:
            if fault.found.any():
                jax.tree.map(in_batch, fault.first(1)).raise_if_found()
        if outcome.evidence is not None:
            raise_faults(None, audit.faults_in(jax.tree.map(in_batch, outcome.evidence.merged(1)), batch_shape))

    def _require_finite(self, rows: Rows, totals: Totals) -> None:
        for name, column in {None: totals.returns, **totals.metrics}.items():
            is_finite = np.isfinite(column).all(1)
            if not is_finite.all():
                place = np.unravel_index(rows[is_finite.argmin()], self.policies.batch_shape)
                what = "a return" if name is None else f"a total of the metric {name!r}"
                raise ValueError(
                    f"Policy {', '.join(map(str, place))} had {what} that is not a finite number, or in some step "
                    "was outside its declared range."
                )


def _shapes(policies: int, unit: int, most: int) -> list[Shape]:
    """Tiles for the first rounds, for a long race of many, for a few survivors, and for a long duel."""
    limits = tile_shapes.budget()
    wide_lanes = min(limits.least_lanes // 2, _MOST_WIDE_LANES)
    members = even_size(policies, max(8, wide_lanes // unit))
    shapes = [Shape(members, unit * max(1, wide_lanes // (members * unit)))]
    large = even_size(policies, _LARGE)
    shapes.append(Shape(large, max(_LARGE, limits.lanes // large)))
    for few in 8, 2:
        members = even_size(policies, few)
        shapes.append(Shape(members, limits.lanes // (2 * few)))
    return list(dict.fromkeys(Shape(shape.policies, min(shape.scenarios, most)) for shape in shapes))
