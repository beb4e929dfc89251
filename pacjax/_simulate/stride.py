"""How a tile goes through the steps of a block. No result depends on it."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from pacjax._base.backend import nbytes, stage
from pacjax._base.hoisting import halves
from pacjax._sampling.hashing import Noise
from pacjax._simulate.blocks import Drawn, Sums
from pacjax._simulate.lanes import Lane, Place, Record, Tick
from pacjax._simulate.tile import Tile
from pacjax.policies._interface import AbstractPolicy, is_shared, split_batched

Stepped: TypeAlias = tuple[Lane, Record | None]
Advance: TypeAlias = Callable[[AbstractPolicy, Lane, Noise, Tick], Stepped]

_UNROLLS = (4, 5, 3, 2)
"""How many steps to write out in one turn of the loop, from the best."""
_SHORT_STEP = 150
"""Operations. In a step of so few, the trips through memory outweigh the arithmetic, and copies compile quickly."""


@dataclasses.dataclass(frozen=True)
class Stride:
    """One lane's step, in two halves.

    Attributes:
        early: the half that reads only the noise.
        late: the rest.
        unrolls: whether to write out several steps in one turn of the loop.
        alike: the metrics that are known to be the same for all policies, such as a demand.
    """

    early: Callable[[Noise], tuple[Array, ...]]
    late: Callable[[AbstractPolicy, Lane, Drawn], Stepped]
    unrolls: bool
    alike: tuple[str, ...] = ()

    @classmethod
    def whole(cls, advance: Advance, *, unrolls: bool) -> "Stride":
        """A step left in one piece."""

        def late(policy: AbstractPolicy, lane: Lane, now: Drawn) -> Stepped:
            return advance(policy, lane, now.noise, now.ticks)

        return cls(lambda noise: (), late, unrolls)

    @classmethod
    def hoisted(
        cls, advance: Advance, policy: AbstractPolicy, lane: Lane, block: Drawn, *, may_unroll: bool
    ) -> "Stride":
        """A step whose work on the noise, such as drawing a demand, is done once for a block and all its policies.

        Left in place, XLA fuses that work into each loop that reads its result, and so repeats it for every policy
        and every part of the state. The arguments give only shapes.
        """
        arrays, rest = split_batched(policy)
        tick = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), block.ticks)
        noise = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:2], x.dtype), block.noise)

        def step(own: tuple[PyTree, Lane, Tick], noise: Noise) -> Stepped:
            arrays, lane, tick = own
            return advance(eqx.combine(arrays, rest, is_leaf=is_shared), lane, noise, tick)

        # A block holds what is derived for each of its steps, so that may not be much larger than the noise.
        cut = halves(step, (arrays, lane, tick), noise, most_bytes=16 + 4 * nbytes(noise))

        def late(policy: AbstractPolicy, lane: Lane, now: Drawn) -> Stepped:
            arrays, _ = split_batched(policy)
            return cut.late((arrays, lane, now.ticks), now.noise, now.derived)

        # Lanes of one scenario differ in their policies and places. The sums start alike.
        differs = _flagged(lane, True)._replace(metrics=_flagged(lane.metrics, False))
        after, _ = cut.reached((_flagged(arrays, True), differs, _flagged(tick, False)))
        alike = tuple(name for name, does_differ in after.metrics.items() if not does_differ)
        return cls(cut.early, late, unrolls=may_unroll and cut.late_size <= _SHORT_STEP, alike=alike)

    def derive(self, drawn: Drawn) -> Drawn:
        """Do the early half of all a block's steps. Its noise has the axes (steps, draws, *lanes)."""
        early = self.early
        for _ in drawn.noise.model.shape[2:]:
            early = jax.vmap(early, -1, -1)
        return drawn._replace(derived=jax.vmap(early)(drawn.noise))

    def run(self, tile: Tile, sums: Sums, drawn: Drawn, steps: Int[Array, ""] | None) -> tuple[Sums, Record | None]:
        """Do the rest of the first so many steps, or of all."""

        def step(lanes: Lane, now: Drawn) -> Stepped:
            def in_lane(policy: AbstractPolicy, lane: Lane, own: Drawn) -> Stepped:
                return self.late(policy, lane, own._replace(ticks=now.ticks))

            lanes, record = tile.map(in_lane, lanes, now._replace(ticks=None))
            if self.unrolls:
                # XLA would else compute each state again inside every later one. The sums are left free to fuse, so
                # that several steps' rewards are added in one pass.
                place = stage(Place(lanes.state, lanes.memory))
                lanes = lanes._replace(state=place.state, memory=place.memory)
            return lanes, record

        unroll = self._unroll(len(drawn.noise.model))
        if steps is None:
            lanes, records = jax.lax.scan(step, sums.lanes, drawn, unroll=unroll)
            return sums.after(lanes), records

        def turn(count: int, number: Int[Array, ""], lanes: Lane) -> Lane:
            for offset in range(count):
                lanes, _ = step(lanes, _at(drawn, number * count + offset))
            return lanes

        turns = steps // unroll
        lanes = jax.lax.fori_loop(jnp.int32(0), turns, partial(turn, unroll), sums.lanes)
        if unroll > 1:
            lanes = jax.lax.fori_loop(turns * unroll, steps, partial(turn, 1), lanes)
        return sums.after(lanes), None

    def _unroll(self, length: int) -> int:
        """A divisor of the block's length if one will do, since left-over steps are compiled too."""
        if not self.unrolls:
            return 1
        return next((steps for steps in _UNROLLS if length % steps == 0), _UNROLLS[0])


def _at(drawn: Drawn, step: Int[Array, ""]) -> Drawn:
    index = step.astype(jnp.uint32)  # An unsigned one needs no wrapping.
    return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, index, keepdims=False), drawn)


def _flagged(tree: PyTree, flag: bool) -> PyTree:
    return jax.tree.map(lambda _: flag, tree)
