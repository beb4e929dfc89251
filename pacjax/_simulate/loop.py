"""The one rollout loop: a tile of policies on a tile of scenarios.

Steps come in blocks. Each block draws its noise at once, and ends by adding its rewards to the totals and testing
whether any episode goes on.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree, UInt32

from pacjax._base.backend import ceil_div, on_cpu
from pacjax._base.checks import Fault, find, is_traced, refuse_gradient
from pacjax._models.interface import AbstractModel, Specialisation
from pacjax._objectives.totals import Totals
from pacjax._sampling.hashing import RESET, Noise
from pacjax._sampling.sources import AbstractSource
from pacjax._simulate.lanes import Keep, Lane, Record, Tick, acts_discretely, advance, start
from pacjax._simulate.stragglers import Packing, Places
from pacjax._stats.moments import compensated_add
from pacjax.policies._interface import AbstractPolicy, map_batched, over_policies

NO_GRADIENT = (
    "Simulated returns are piecewise constant in whatever decides a discrete draw, so their pathwise "
    "gradient is zero and is not the gradient of the value. Differentiate exact_value or "
    "score_function_value, or use search."
)
_UNROLL = 4  # on an accelerator: fewer launches, and fewer trips of the lanes through memory


def block_length(horizon: int) -> int:
    """About 16 steps. A divisor of the horizon is best, since it needs no padding."""
    divisors = [length for length in range(10, 26) if horizon % length == 0]
    if divisors:
        return min(divisors, key=lambda length: abs(length - 16))
    return ceil_div(horizon, ceil_div(horizon, 16))


class Tile(NamedTuple):
    """P policies and their N scenarios."""

    policies: AbstractPolicy
    seeds: UInt32[Array, "... 2"]
    indices: UInt32[Array, "... N"]
    """The scenarios' numbers. Like `seeds`, it has a first axis for the policies unless they all share it."""

    @property
    def shares_noise(self) -> bool:
        return self.seeds.ndim == 1 and self.indices.ndim == 1

    def noise(self, source: Callable[..., Noise], t: UInt32[Array, "..."], model_draws: int) -> Noise:
        """With axes (draws, *t, N), and one for the policies before N if they do not share it."""
        draw = partial(source, t=t[..., None], policy_draws=self.policies.draws, model_draws=model_draws)
        if not self.shares_noise:
            by_policy = tuple(0 if x.ndim == 2 else None for x in (self.seeds, self.indices))
            draw = jax.vmap(draw, by_policy, out_axes=t.ndim + 1)
        return draw(self.seeds, self.indices)

    def map(self, function: Callable[..., PyTree], lanes: Lane | None, noise: Noise) -> PyTree:
        """`function(policy, lane, noise)` in every lane: over the policies, and within each over the scenarios."""

        def over_scenarios(policy: AbstractPolicy, lanes: Lane | None, noise: Noise) -> PyTree:
            return jax.vmap(partial(function, policy), (0, 1))(lanes, noise)

        noise_axis = None if self.shares_noise else 1
        return over_policies(over_scenarios, self.policies, (0, noise_axis))(lanes, noise)

    def packed(self, places: Places, packing: Packing) -> "Tile":
        """The smaller tile of the lanes at these places."""
        indices = self.indices[places.scenario]
        if packing == Packing.BY_POLICY:
            return self._replace(indices=indices)
        own = jnp.minimum(places.policy[:, 0], len(self.policies) - 1)
        seeds = self.seeds[own] if self.seeds.ndim == 2 else self.seeds
        return Tile(map_batched(lambda x: x[own], self.policies), seeds, indices)


class Outcome(NamedTuple):
    totals: Totals
    """With axes (P, N)."""
    records: Record | None
    """With axes (P, N, horizon), if wanted."""
    faults: list[Fault]
    """With one entry a policy."""


class _Sums(NamedTuple):
    lanes: Lane
    total: Totals
    lost: Totals
    """What rounding has taken from the total."""

    def after(self, lanes: Lane) -> "_Sums":
        """With the sums of one more block added, which these lanes have just run."""
        pairs = jax.tree.map(compensated_add, self.total, self.lost, lanes.sums)
        total, lost = jax.tree.transpose(jax.tree.structure(self.total), None, pairs)
        return _Sums(lanes.emptied(), total, lost)


class _Progress(NamedTuple):
    sums: _Sums
    block: UInt32[Array, ""]
    """The number of the next block."""


@dataclasses.dataclass(frozen=True)
class Loop:
    """How to run tiles.

    Attributes:
        model: whose returns are wanted.
        stepper: the model, or a faster form of its steps.
        fast: what the model allows for the sake of speed.
        source: where the noise comes from.
        horizon: the number of steps.
        keep: what to record of every step.
        packing: how to pack the last running episodes into a smaller tile.
    """

    model: AbstractModel
    stepper: AbstractModel
    fast: Specialisation
    source: AbstractSource
    horizon: int
    keep: Keep
    packing: Packing

    def run(self, tile: Tile) -> Outcome:
        lanes = self._first_lanes(tile)
        tile = self._without_false_gradient(tile, lanes)
        sums = _Sums(lanes, total=lanes.sums, lost=lanes.sums)
        records = None
        if self.keep or lanes.alive is None:
            sums, records = self._all_blocks(tile, sums)
        else:
            sums = self._until_all_end(tile, sums)
        faults = [jax.vmap(partial(find, message=message))(seen) for message, seen in sums.lanes.misuse.items()]
        return Outcome(sums.total, records, faults)

    @property
    def _counted_steps(self) -> int:
        return min(self.horizon, self.model.time_limit or self.horizon)

    @property
    def _steps(self) -> int:
        """Records are as long as the horizon, even past the time limit."""
        return self.horizon if self.keep else self._counted_steps

    @property
    def _blocks(self) -> int:
        return ceil_div(self._steps, block_length(self._steps))

    def _first_lanes(self, tile: Tile) -> Lane:
        def first(policy: AbstractPolicy, _: None, noise: Noise) -> Lane:
            return start(self.stepper, self.fast.bind is not None, policy, noise)

        return tile.map(first, None, tile.noise(self.source.first_noise, jnp.asarray(RESET), self.model.init_draws))

    def _without_false_gradient(self, tile: Tile, lanes: Lane) -> Tile:
        """The gradient through an integer action would be zero in silence."""
        if self.fast.draws_from_tables or not is_traced(tile.policies):
            return tile
        policy = map_batched(lambda x: x[0], tile.policies)
        lane = jax.tree.map(lambda x: x[0, 0], lanes)
        if acts_discretely(self.model, policy, lane):
            return tile._replace(policies=refuse_gradient(tile.policies, NO_GRADIENT))
        return tile

    def _block(self, tile: Tile, sums: _Sums, number: UInt32[Array, ""]) -> tuple[_Sums, Record | None]:
        length = block_length(self._steps)
        t = number * length + jnp.arange(length, dtype=jnp.uint32)
        noise = jax.tree.map(lambda x: jnp.moveaxis(x, 1, 0), tile.noise(self.source.noise, t, self.model.draws))
        overruns = self._blocks * length > self._counted_steps
        ticks = Tick(self.model.weights(t, self.horizon), due=t < self._counted_steps if overruns else None)
        # A table can be walked past the end of an episode harmlessly, but a user's function might not.
        freeze = bool(self.keep) or not self.fast.is_lookup

        def step(lanes: Lane, inputs: tuple[Noise, Tick]) -> tuple[Lane, Record | None]:
            noise, tick = inputs
            return tile.map(partial(advance, self.stepper, tick=tick, keep=self.keep, freeze=freeze), lanes, noise)

        lanes, records = jax.lax.scan(step, sums.lanes, (noise, ticks), unroll=1 if on_cpu() else _UNROLL)
        return sums.after(lanes), records

    def _all_blocks(self, tile: Tile, sums: _Sums) -> tuple[_Sums, Record | None]:
        sums, records = jax.lax.scan(partial(self._block, tile), sums, jnp.arange(self._blocks, dtype=jnp.uint32))

        def by_lane(x: Array) -> Array:
            """From (block, step, P, N, ...) to (P, N, horizon, ...)."""
            return jnp.moveaxis(jax.lax.collapse(x, 0, 2)[: self.horizon], 0, 2)

        return sums, jax.tree.map(by_lane, records)

    def _until_all_end(self, tile: Tile, sums: _Sums) -> _Sums:
        progress = _Progress(sums, jnp.zeros((), jnp.uint32))
        if self.packing == Packing.NEVER:
            return self._blocks_while(jnp.any, tile, progress).sums

        progress = self._blocks_while(self.packing.is_too_full, tile, progress)
        places = Places.of(jnp.asarray(progress.sums.lanes.alive), self.packing)
        few = places.take(progress.sums)
        is_real = places.policy < len(tile.policies)
        few = few._replace(lanes=few.lanes._replace(alive=is_real & jnp.asarray(few.lanes.alive)))
        ended = self._blocks_while(jnp.any, tile.packed(places, self.packing), progress._replace(sums=few))
        return places.put(progress.sums, ended.sums)

    def _blocks_while(self, goes_on: Callable[..., Bool[Array, ""]], tile: Tile, progress: _Progress) -> _Progress:
        """Run blocks up to the horizon, for as long as `goes_on(alive)`."""

        def wanted(progress: _Progress) -> Bool[Array, ""]:
            return (progress.block < self._blocks) & goes_on(progress.sums.lanes.alive)

        def next_block(progress: _Progress) -> _Progress:
            sums, _ = self._block(tile, progress.sums, progress.block)
            return _Progress(sums, progress.block + 1)

        if self.fast.draws_from_tables:
            return jax.lax.while_loop(wanted, next_block, progress)

        # Unlike a while loop, this can be differentiated.
        def maybe_block(_: object, progress: _Progress) -> _Progress:
            return jax.lax.cond(wanted(progress), next_block, lambda same: same, progress)

        return jax.lax.fori_loop(0, self._blocks, maybe_block, progress)
