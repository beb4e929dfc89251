"""The one rollout loop: a tile of policies on a tile of scenarios, block by block."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from pacjax._base.backend import fold_rows, on_cpu
from pacjax._base.checks import Fault, Numbers, is_traced, module_of, refuse_gradient
from pacjax._models.interface import AbstractModel, Specialisation
from pacjax._objectives.totals import Totals
from pacjax._sampling.hashing import RESET, Noise
from pacjax._simulate import stepping
from pacjax._simulate.blocks import Blocks, Drawn, Sums
from pacjax._simulate.lanes import Lane, Record, acts_discretely, advance, start
from pacjax._simulate.shapes import Shape
from pacjax._simulate.stragglers import Packing, Places
from pacjax._simulate.stride import Stride
from pacjax._simulate.tile import Tile
from pacjax.policies._interface import AbstractPolicy, map_batched

T = TypeVar("T")

_VECTOR = 32
"""Flags in a vector register."""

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
    misuse: dict[str, Bool[Array, "P N"]]
    """For each error message, the lanes to which it applies."""


def faults_of(outcome: Outcome) -> list[Fault]:
    """With one entry a policy."""
    count = len(outcome.totals.returns)
    xp = module_of(outcome)
    nowhere = xp.zeros((count, 0), np.int32)
    return [Fault(seen.any(1), nowhere, xp.zeros(count), message) for message, seen in outcome.misuse.items()]


class _Progress(NamedTuple):
    sums: Sums
    block: Int[Array, ""]
    """The number of the next block."""


@dataclasses.dataclass(frozen=True)
class Loop:
    """How to run tiles.

    Attributes:
        blocks: the steps to take.
        stepper: the model, or a faster form of its steps.
        fast: what the model allows for the sake of speed.
        shape: that of the tiles, and the tricks that suit it.
    """

    blocks: Blocks
    stepper: AbstractModel
    fast: Specialisation
    shape: Shape

    def run(self, tile: Tile) -> Outcome:
        lanes = self._first_lanes(tile)
        tile = self._without_false_gradient(tile, lanes)
        stride = self._stride(tile, lanes)
        lanes = stride.stepping.opened(lanes)
        sums = Sums(lanes, total=lanes.sums)
        records = None
        if self.blocks.keep:
            sums, records = self._recorded(stride, tile, sums)
        elif lanes.alive is None:
            sums = self._all_blocks(stride, tile, sums)
        else:
            sums = self._until_all_end(stride, tile, sums)
        return Outcome(sums.total, records, sums.lanes.misuse)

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
        if not on_cpu() or (self.fast.draws_from_tables and not self.shape.crowd):
            return Stride(stepping.Whole(step), self.shape.unrolls)
        policy, lane = tile.first_of(lanes)
        cut = stepping.of_crowd if self.shape.crowd else stepping.of_simulator
        return Stride(cut(step, policy, lane, *self.blocks.one_step(policy.draws)), self.shape.unrolls)

    def _draw(self, stride: Stride, tile: Tile, number: Int[Array, ""]) -> Drawn:
        return stride.stepping.derive(self.blocks.draw(tile, number))

    def _block(self, stride: Stride, tile: Tile, number: Int[Array, ""], sums: Sums) -> Sums:
        """Draw a block's noise. Then take a few policies at a time through it, so that their lanes stay in cache."""
        drawn = self._draw(stride, tile, number)
        steps = self.blocks.steps_in(number)
        size = self.shape.strip
        if size == len(tile.policies) or not tile.shares_noise:
            sums, _ = stride.run(tile, sums, drawn, steps)
            return sums

        def strip(number: Int[Array, ""], sums: Sums) -> Sums:
            first = (number * size).astype(jnp.uint32)
            part = partial(jax.lax.dynamic_slice_in_dim, start_index=first, slice_size=size)
            few = tile._replace(policies=map_batched(part, tile.policies))
            own = jax.tree.map(part, sums)
            after, _ = stride.run(few, own, drawn, _unless_ended(own.lanes, steps))
            return jax.tree.map(partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0), sums, after)

        return _repeat((tile.wanted - 1) // size + 1, strip, sums)

    def _all_blocks(self, stride: Stride, tile: Tile, sums: Sums) -> Sums:
        return _repeat(self.blocks.count, partial(self._block, stride, tile), sums)

    def _recorded(self, stride: Stride, tile: Tile, sums: Sums) -> tuple[Sums, Record | None]:
        def block(sums: Sums, number: Int[Array, ""]) -> tuple[Sums, Record | None]:
            return stride.run(tile, sums, self._draw(stride, tile, number), steps=None)

        def by_lane(x: Array) -> Array:
            """From (block, step, P, N, ...) to (P, N, horizon, ...)."""
            return jnp.moveaxis(jax.lax.collapse(x, 0, 2)[: self.blocks.recorded], 0, 2)

        sums, records = jax.lax.scan(block, sums, jnp.arange(self.blocks.count, dtype=jnp.int32))
        return sums, jax.tree.map(by_lane, records)

    def _until_all_end(self, stride: Stride, tile: Tile, sums: Sums) -> Sums:
        is_wanted = jnp.arange(len(tile.policies))[:, None] < tile.wanted
        sums = sums._replace(lanes=sums.lanes._replace(alive=is_wanted & jnp.asarray(sums.lanes.alive)))
        packing = self.shape.packing
        progress = _Progress(sums, jnp.zeros((), jnp.int32))
        if packing == Packing.NEVER:
            return self._blocks_while(_any, stride, tile, progress).sums

        progress = self._blocks_while(packing.is_too_full, stride, tile, progress)
        places = Places.of(jnp.asarray(progress.sums.lanes.alive), packing)
        few = places.take(progress.sums)
        is_real = places.policy < len(tile.policies)
        few = few._replace(lanes=few.lanes._replace(alive=is_real & jnp.asarray(few.lanes.alive)))
        ended = self._blocks_while(_any, stride, tile.packed(places, packing), progress._replace(sums=few))
        return places.put(progress.sums, ended.sums)

    def _blocks_while(
        self, goes_on: Callable[..., Bool[Array, ""]], stride: Stride, tile: Tile, progress: _Progress
    ) -> _Progress:
        """Run blocks up to the horizon, for as long as `goes_on(alive)`."""

        def wanted(progress: _Progress) -> Bool[Array, ""]:
            return (progress.block < self.blocks.count) & goes_on(progress.sums.lanes.alive)

        def next_block(progress: _Progress) -> _Progress:
            sums = self._block(stride, tile, progress.block, progress.sums)
            return _Progress(sums, progress.block + 1)

        if not self.blocks.clock.is_fixed:
            return jax.lax.while_loop(wanted, next_block, progress)

        # Unlike a while loop, this can be differentiated.
        def maybe_block(_: object, progress: _Progress) -> _Progress:
            return jax.lax.cond(wanted(progress), next_block, lambda same: same, progress)

        return _repeat(self.blocks.count, maybe_block, progress)


def _any(flags: Bool[Array, "P N"]) -> Bool[Array, ""]:
    """XLA:CPU reduces one entry at a time, so whole vectors are combined first."""
    if on_cpu() and flags.size % _VECTOR == 0:
        flags = fold_rows(jnp.maximum, flags.reshape(-1, _VECTOR))
    return flags.any()


def _unless_ended(lanes: Lane, steps: Int[Array, ""] | None) -> Int[Array, ""] | None:
    """A strip whose episodes are all over takes no steps."""
    if steps is None or lanes.alive is None:
        return steps
    return jnp.where(_any(lanes.alive), steps, 0)


def _repeat(count: int | Int[Numbers, ""], body: Callable[[Int[Array, ""], T], T], first: T) -> T:
    """A loop that can be differentiated if its count is a Python integer."""
    return jax.lax.fori_loop(np.int32(0), np.int32(count) if isinstance(count, int) else count, body, first)
