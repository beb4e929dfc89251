"""Three ways to take one step in all the lanes of a tile."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import Var
from jaxtyping import Array, PyTree

from pacjax._base.backend import FUSES_LOOPS, nbytes
from pacjax._base.hoisting import Halves, halves
from pacjax._base.lanewise import program as lanewise
from pacjax._base.lanewise.values import Value, is_entries
from pacjax._base.programs import Program, traced
from pacjax._base.sharing import computed_once
from pacjax._sampling.hashing import Noise
from pacjax._simulate.blocks import Drawn
from pacjax._simulate.lanes import Lane, Record, Tick
from pacjax._simulate.tile import Tile
from pacjax.policies._interface import AbstractPolicy, is_shared, split_batched

Stepped: TypeAlias = tuple[Lane, Record | None]
Advance: TypeAlias = Callable[[AbstractPolicy, Lane, Noise, Tick], Stepped]


class AbstractStepping(abc.ABC):
    def opened(self, lanes: Lane) -> Lane:
        """The first lanes, with their states and memories in the form that `step` takes. No one else reads those."""
        return lanes

    def derive(self, drawn: Drawn) -> Drawn:
        """Work ahead on a block's noise, which has the axes (steps, draws, *lanes)."""
        return drawn

    @abc.abstractmethod
    def step(self, tile: Tile, lanes: Lane, now: Drawn) -> Stepped:
        """Given what was drawn for one step."""


@dataclasses.dataclass(frozen=True)
class Whole(AbstractStepping):
    """One lane's step as it is, under `vmap`."""

    advance: Advance

    def step(self, tile: Tile, lanes: Lane, now: Drawn) -> Stepped:
        return tile.map(lambda policy, lane, noise: self.advance(policy, lane, noise, now.ticks), lanes, now.noise)


@dataclasses.dataclass(frozen=True)
class Hoisted(AbstractStepping):
    """A step whose work on the noise, such as drawing a demand, is done once for a block and all its policies.

    Left in place, XLA fuses that work into each loop that reads its result, and so repeats it for every policy and
    every part of the state.

    Attributes:
        cut: the step's program, from a policy's arrays, a lane, a tick and the noise.
        result: the shapes of what it returns.
    """

    cut: Halves
    result: Stepped

    def derive(self, drawn: Drawn) -> Drawn:
        early = self.cut.early.run
        for _ in drawn.noise.model.shape[2:]:
            early = jax.vmap(early, -1, -1)
        return drawn._replace(derived=tuple(jax.vmap(early)(list(drawn.noise))))

    def step(self, tile: Tile, lanes: Lane, now: Drawn) -> Stepped:
        def in_lane(policy: AbstractPolicy, lane: Lane, own: Drawn) -> Stepped:
            arrays, _ = split_batched(policy)
            results = self.cut.late.run(jax.tree.leaves((arrays, lane, now.ticks, own.noise, own.derived)))
            return jax.tree.structure(self.result).unflatten(results)

        return tile.map(in_lane, lanes, now._replace(ticks=None))


class Lanewise(Hoisted):
    """A hoisted step on small arrays, rewritten so that each of its operations is a loop across the lanes."""

    @property
    def operations(self) -> int:
        """How many numbers a lane computes in a step."""
        return lanewise.operations(self.cut.late)

    @property
    def is_one_kernel(self) -> bool:
        """Whether XLA compiles a loop of these steps whole, so that an operation on few lanes wastes nothing."""
        return FUSES_LOOPS and not lanewise.calls_a_library(self.cut.late)

    def opened(self, lanes: Lane) -> Lane:
        # A weak type would make each loop around the step trace it twice.
        lanes = jax.tree.map(lambda x: jnp.asarray(x, x.dtype), lanes)
        state = list(map(lanewise.taken_apart, jax.tree.leaves(lanes.state)))
        memory = list(map(lanewise.taken_apart, jax.tree.leaves(lanes.memory)))
        return lanes._replace(state=state, memory=memory)

    def derive(self, drawn: Drawn) -> Drawn:
        steps, _, *_, width = drawn.noise.model.shape
        rows = math.prod(drawn.noise.model.shape[2:-1])

        def as_lanes(noise: Array) -> Array:
            """Each step of the block counts as further lanes."""
            return jnp.moveaxis(noise, 0, 1).reshape(noise.shape[1], steps * rows, width)

        def by_step(array: Array) -> Array:
            shape = array.shape[:-2]
            whole = jnp.broadcast_to(array, (*shape, steps * rows, width))
            return jnp.moveaxis(whole.reshape(*shape, steps, rows, width), -3, 0)

        derived = computed_once(lambda: lanewise.in_lanes(self.cut.early, list(map(as_lanes, drawn.noise))))
        return drawn._replace(derived=tuple(jax.tree.map(by_step, derived)))

    def step(self, tile: Tile, lanes: Lane, now: Drawn) -> Stepped:
        return computed_once(lambda: self._step(tile, lanes, now))

    def _step(self, tile: Tile, lanes: Lane, now: Drawn) -> Stepped:
        arrays, _ = split_batched(tile.policies)
        held, structure = jax.tree.flatten(lanes, is_entries)
        arguments: list[Value] = [
            *(lanewise.lanes_last(array[:, None]) for array in jax.tree.leaves(arrays)),
            *map(lanewise.lanes_last, held),
            *map(lanewise.everywhere, jax.tree.leaves(now.ticks)),
            *(noise[:, None] if tile.shares_noise else noise for noise in now.noise),
            *now.derived,
        ]
        results = lanewise.in_lanes(self.cut.late, arguments)
        size = lanes.reward.shape[:2]
        after = [lanewise.held_like(old, new, size) for old, new in zip(held, results, strict=False)]
        recorded = [lanewise.lanes_first(value, size) for value in results[len(held) :]]
        _, record = self.result
        return structure.unflatten(after), jax.tree.structure(record).unflatten(recorded)


def of_simulator(advance: Advance, policy: AbstractPolicy, lane: Lane, noise: Noise, tick: Tick) -> Hoisted:
    """The fastest way on CPU for a user's own step. The arguments after it give only shapes."""
    step = _Traced.of(advance, policy, lane, noise, tick)
    # A block holds what is derived for each of its steps, so that may not be much larger than the noise.
    most_bytes = 64 + 4 * nbytes(noise)
    flat = step.program.inlined().pruned()
    if lanewise.suits(flat, step.carried):
        return Lanewise(halves(flat, step.own_count, most_bytes), step.result)
    return Hoisted(halves(step.program, step.own_count, most_bytes), step.result)


def of_crowd(advance: Advance, policy: AbstractPolicy, lane: Lane, noise: Noise, tick: Tick) -> Hoisted:
    """For a model's form for many policies, which limits what it derives from the noise by itself."""
    step = _Traced.of(advance, policy, lane, noise, tick)
    return Hoisted(halves(step.program, step.own_count, most_bytes=math.inf), step.result)


@dataclasses.dataclass(frozen=True)
class _Traced:
    """A step's program. Its arguments are a policy's arrays, a lane and a tick, which are its own; then the noise."""

    program: Program
    result: Stepped
    own_count: int
    carried: list[Var]
    """The arguments that make up the lane."""

    @classmethod
    def of(cls, advance: Advance, policy: AbstractPolicy, lane: Lane, noise: Noise, tick: Tick) -> "_Traced":
        arrays, rest = split_batched(policy)

        def step(arrays: PyTree, lane: Lane, tick: Tick, noise: Noise) -> Stepped:
            return advance(eqx.combine(arrays, rest, is_leaf=is_shared), lane, noise, tick)

        program, result = traced(step, arrays, lane, tick, noise)
        first = len(jax.tree.leaves(arrays))
        carried = list(program.inputs[first : first + len(jax.tree.leaves(lane))])
        return cls(program, result, len(program.inputs) - len(noise), carried)
