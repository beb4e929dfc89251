"""The one rollout loop: a tile of policies on a tile of scenarios, block by block."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

from pacjax._base.backend import FUSES_LOOPS, ceil_div, on_cpu
from pacjax._base.checks import Fault, find, is_traced, refuse_gradient
from pacjax._base.jobs import map_range
from pacjax._models.interface import AbstractModel, Specialisation
from pacjax._objectives.totals import Totals
from pacjax._sampling.hashing import RESET, Noise
from pacjax._simulate.blocks import Blocks, Drawn, Sums
from pacjax._simulate.lanes import Lane, Record, acts_discretely, advance, start
from pacjax._simulate.stragglers import Packing, Places
from pacjax._simulate.stride import Stride
from pacjax._simulate.tile import Tile
from pacjax._simulate.tiling import Tiling, tile_policies, untile_policies
from pacjax.policies._interface import AbstractPolicy

NO_GRADIENT = (
    "Simulated returns are piecewise constant in whatever decides a discrete draw, so their pathwise "
    "gradient is zero and is not the gradient of the value. Differentiate exact_value or "
    "score_function_value, or use search."
)


class Outcome(NamedTuple):
    totals: Totals
    """With axes (P, N)."""
    records: Record | None
    """With axes (P, N, horizon), if wanted."""
    faults: list[Fault]
    """With one entry a policy."""


class _Progress(NamedTuple):
    sums: Sums
    block: UInt32[Array, ""]
    """The number of the next block."""


@dataclasses.dataclass(frozen=True)
class Loop:
    """How to run tiles.

    Attributes:
        blocks: the steps to take.
        stepper: the model, or a faster form of its steps.
        fast: what the model allows for the sake of speed.
        plan: the shape of the tiles, and the tricks that suit it.
    """

    blocks: Blocks
    stepper: AbstractModel
    fast: Specialisation
    plan: Tiling

    def run(self, tile: Tile) -> Outcome:
        lanes = self._first_lanes(tile)
        tile = self._without_false_gradient(tile, lanes)
        stride = self._stride(tile, lanes)
        sums = Sums(lanes, total=lanes.sums)
        records = None
        if self.plan.strip is not None:
            sums = self._strip_by_strip(stride, tile, sums, self.plan.strip)
        elif self.blocks.keep or lanes.alive is None:
            sums, records = self._all_blocks(stride, tile, sums)
        else:
            sums = self._until_all_end(stride, tile, sums)
        faults = [jax.vmap(partial(find, message=message))(seen) for message, seen in sums.lanes.misuse.items()]
        return Outcome(sums.total, records, faults)

    def _first_lanes(self, tile: Tile) -> Lane:
        def first(policy: AbstractPolicy, _: None, noise: Noise) -> Lane:
            return start(self.stepper, self.fast.bind is not None, policy, noise)

        noise = tile.noise(self.blocks.source.first_noise, jnp.asarray(RESET), self.blocks.model.init_draws)
        return tile.map(first, None, noise)

    def _without_false_gradient(self, tile: Tile, lanes: Lane) -> Tile:
        """The gradient through an integer action would be zero in silence."""
        if self.fast.draws_from_tables or not is_traced(tile.policies):
            return tile
        if acts_discretely(self.blocks.model, *tile.first_of(lanes)):
            return tile._replace(policies=refuse_gradient(tile.policies, NO_GRADIENT))
        return tile

    def _stride(self, tile: Tile, lanes: Lane) -> Stride:
        keep = self.blocks.keep
        # A table can be walked past the end of an episode harmlessly, but a user's function might not.
        step = partial(advance, self.stepper, keep=keep, freeze=bool(keep) or not self.fast.is_lookup)
        if not on_cpu():  # Unrolling saves launches, and trips of the lanes through memory.
            return Stride.whole(step, unrolls=True)
        if self.fast.draws_from_tables:
            return Stride.whole(step, unrolls=False)
        block = jax.eval_shape(lambda: self.blocks.draw(tile, jnp.zeros((), jnp.uint32)))
        return Stride.hoisted(step, *tile.first_of(lanes), block, may_unroll=self.plan.is_light and FUSES_LOOPS)

    def _draw(self, stride: Stride, tile: Tile, number: UInt32[Array, ""]) -> Drawn:
        return stride.derive(self.blocks.draw(tile, number))

    def _block(self, stride: Stride, tile: Tile, sums: Sums, number: UInt32[Array, ""]) -> tuple[Sums, Record | None]:
        return stride.run(tile, sums, self._draw(stride, tile, number))

    @property
    def _numbers(self) -> UInt32[Array, " blocks"]:
        return jnp.arange(self.blocks.count, dtype=jnp.uint32)

    def _all_blocks(self, stride: Stride, tile: Tile, sums: Sums) -> tuple[Sums, Record | None]:
        sums, records = jax.lax.scan(partial(self._block, stride, tile), sums, self._numbers)

        def by_lane(x: Array) -> Array:
            """From (block, step, P, N, ...) to (P, N, horizon, ...)."""
            return jnp.moveaxis(jax.lax.collapse(x, 0, 2)[: self.blocks.horizon], 0, 2)

        return sums, jax.tree.map(by_lane, records)

    def _strip_by_strip(self, stride: Stride, tile: Tile, sums: Sums, size: int) -> Sums:
        """Draw all blocks once. Then take a few policies at a time through them, so that their lanes stay in cache."""
        drawn = jax.lax.map(partial(self._draw, stride, tile), self._numbers)

        def strip(size: int, number: Int[Array, ""]) -> Sums:
            policies, positions = tile_policies(tile.policies, number, size)
            own = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, positions[0], size), sums)
            own, _ = jax.lax.scan(partial(stride.run, tile._replace(policies=policies)), own, drawn)
            return own

        count = ceil_div(len(tile.policies), size)
        ended = untile_policies(map_range(partial(strip, size), count), tile.policies)
        if not stride.alike:
            return ended

        # Such metrics are taken from one policy. The compiler then drops them above, and all else here.
        first = strip(1, jnp.zeros((), jnp.int32)).total.metrics
        alike = {name: jnp.broadcast_to(first[name], sums.total.metrics[name].shape) for name in stride.alike}
        return ended._replace(total=ended.total._replace(metrics=ended.total.metrics | alike))

    def _until_all_end(self, stride: Stride, tile: Tile, sums: Sums) -> Sums:
        packing = self.plan.packing
        progress = _Progress(sums, jnp.zeros((), jnp.uint32))
        if packing == Packing.NEVER:
            return self._blocks_while(jnp.any, stride, tile, progress).sums

        progress = self._blocks_while(packing.is_too_full, stride, tile, progress)
        places = Places.of(jnp.asarray(progress.sums.lanes.alive), packing)
        few = places.take(progress.sums)
        is_real = places.policy < len(tile.policies)
        few = few._replace(lanes=few.lanes._replace(alive=is_real & jnp.asarray(few.lanes.alive)))
        ended = self._blocks_while(jnp.any, stride, tile.packed(places, packing), progress._replace(sums=few))
        return places.put(progress.sums, ended.sums)

    def _blocks_while(
        self, goes_on: Callable[..., Bool[Array, ""]], stride: Stride, tile: Tile, progress: _Progress
    ) -> _Progress:
        """Run blocks up to the horizon, for as long as `goes_on(alive)`."""

        def wanted(progress: _Progress) -> Bool[Array, ""]:
            return (progress.block < self.blocks.count) & goes_on(progress.sums.lanes.alive)

        def next_block(progress: _Progress) -> _Progress:
            sums, _ = self._block(stride, tile, progress.sums, progress.block)
            return _Progress(sums, progress.block + 1)

        if self.fast.draws_from_tables:
            return jax.lax.while_loop(wanted, next_block, progress)

        # Unlike a while loop, this can be differentiated.
        def maybe_block(_: object, progress: _Progress) -> _Progress:
            return jax.lax.cond(wanted(progress), next_block, lambda same: same, progress)

        return jax.lax.fori_loop(0, self.blocks.count, maybe_block, progress)
