"""How a tile goes through the steps of a block. No result depends on it."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from pacjax._base.backend import stage
from pacjax._simulate.blocks import Drawn, Sums
from pacjax._simulate.lanes import Lane, Place, Record
from pacjax._simulate.stepping import AbstractStepping, Stepped
from pacjax._simulate.tile import Tile

_UNROLLS = (4, 5, 3, 2)
"""How many steps to write out in one turn of the loop, from the best."""


@dataclasses.dataclass(frozen=True)
class Stride:
    """A loop of steps.

    Attributes:
        stepping: how to take one.
        unrolls: whether to write out several in one turn.
    """

    stepping: AbstractStepping
    unrolls: bool

    def run(self, tile: Tile, sums: Sums, drawn: Drawn, steps: Int[Array, ""] | None) -> tuple[Sums, Record | None]:
        """Take the first so many of a block's steps, or all."""
        step = partial(self._step, tile)
        unroll = self._unroll(len(drawn.noise.model))
        if steps is None:
            lanes, records = jax.lax.scan(step, sums.lanes, drawn, unroll=unroll)
            return sums.after(lanes), records

        def turn(count: int, number: Int[Array, ""], lanes: Lane) -> Lane:
            for offset in range(count):
                lanes, _ = step(lanes, _at(drawn, number * count + offset))
            return lanes

        turns = jax.lax.div(steps, jnp.asarray(unroll, steps.dtype))
        lanes = jax.lax.fori_loop(jnp.int32(0), turns, partial(turn, unroll), sums.lanes)
        if unroll > 1:
            lanes = jax.lax.fori_loop(turns * unroll, steps, partial(turn, 1), lanes)
        return sums.after(lanes), None

    def _step(self, tile: Tile, lanes: Lane, now: Drawn) -> Stepped:
        lanes, record = self.stepping.step(tile, lanes, now)
        if not self.unrolls:
            return lanes, record
        # XLA would else compute each state again inside every later one. The sums are left free to fuse, so that
        # several steps' rewards are added in one pass.
        place = stage(Place(lanes.state, lanes.memory))
        return lanes._replace(state=place.state, memory=place.memory), record

    def _unroll(self, length: int) -> int:
        """A divisor of the block's length if one will do, since left-over steps are compiled too."""
        if not self.unrolls:
            return 1
        return next((steps for steps in _UNROLLS if length % steps == 0), _UNROLLS[0])


def _at(drawn: Drawn, step: Int[Array, ""]) -> Drawn:
    index = step.astype(jnp.uint32)  # An unsigned one needs no wrapping.
    return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, index, keepdims=False), drawn)
