"""How to cut the table of policies by scenarios into tiles that suit the hardware."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from pacjax._base.backend import ceil_div, cores, even_size, on_cpu
from pacjax._base.schedule import call_work
from pacjax._simulate import stragglers
from pacjax.policies._interface import AbstractPolicy, map_batched


class Budget(NamedTuple):
    lanes: int
    """The wanted number of (policy, scenario) pairs in a tile."""
    least_lanes: int
    """Below this, the fixed cost of each array operation outweighs staying in cache."""
    scenarios: int
    """The fewest scenarios in a tile, if there are that many: the length of its inner loop."""
    cache: int
    """Bytes for a tile's policies, and as many for a block of its noise."""
    memory: int
    """Bytes that no one part of a tile may exceed."""


CPU_THREAD = Budget(2**13, 2**11, 2**8, 2**19, 2**25)
CPU_PROGRAM = Budget(2**16, 2**11, 2**8, 2**23, 2**25)
"""Inside a caller's `jit` only XLA can use several cores, and it splits only long operations."""
ACCELERATOR = Budget(2**21, 2**20, 2**10, 2**25, 2**30)


class Load(NamedTuple):
    """The size of a simulation."""

    repetitions: int
    policies: int
    n: int
    lane_work: int
    bind_work: int
    policy_bytes: int
    lane_bytes: int
    noise_bytes: int
    """For one scenario and one block of steps."""
    reduces: bool
    may_end_early: bool
    looks_up: bool


@dataclasses.dataclass(frozen=True)
class Tiling:
    """An item is one repetition of one group of `policies` on one span of `tiles * scenarios` scenarios."""

    policies: int
    scenarios: int
    tiles: int
    shape: tuple[int, int, int]
    """The numbers of repetitions, groups and spans."""
    crowd: bool
    pack: int

    @property
    def items(self) -> int:
        return math.prod(self.shape)


def budget(streams: int) -> Budget:
    return ACCELERATOR if not on_cpu() else CPU_THREAD if streams or cores() == 1 else CPU_PROGRAM


def choose(load: Load, streams: int, crowd_pays: Callable[[int], bool]) -> Tiling:
    """`crowd_pays(policies)` tells whether that many on a single scenario are a better tile."""
    limits = budget(streams)
    lanes = max(1, min(limits.lanes, limits.memory // load.lane_bytes))
    members = even_size(load.policies, min(lanes, 2 * CPU_THREAD.cache // load.policy_bytes))
    crowd = crowd_pays(members)
    if crowd:
        width = lanes // members
    else:
        in_cache = min(lanes // min(limits.scenarios, load.n), limits.cache // load.policy_bytes)
        enough = min(min(lanes, limits.least_lanes) // load.n, limits.memory // load.policy_bytes)
        most = load.policies if load.n * load.repetitions >= lanes else ceil_div(load.policies, max(1, streams))
        members = even_size(load.policies, min(max(in_cache, enough), most))
        widest = max(limits.cache // load.noise_bytes, limits.least_lanes // members)
        width = max(1, min(lanes // members, widest, limits.memory // load.noise_bytes))
    groups, tiles = ceil_div(load.policies, members), ceil_div(load.n, width)

    # A span should end soon and leave each stream several items, yet outweigh binding its policies.
    per_span = min(256, call_work() // (members * width * load.lane_work))
    if streams > 1:
        per_span = min(per_span, tiles * groups * load.repetitions // (4 * streams))
    spans = ceil_div(tiles, max(1, per_span, 4 * load.bind_work // (width * load.lane_work)))
    if load.reduces:  # each span leaves a summary of each policy until the end
        spans = min(spans, max(1, 2**22 // (load.policies * load.repetitions)))
    tiles = ceil_div(tiles, spans)
    width = ceil_div(load.n, spans * tiles)
    width = width if width < 32 else 8 * ceil_div(width, 8)
    shape = load.repetitions, groups, ceil_div(load.n, tiles * width)
    return Tiling(
        members, width, tiles, shape, crowd, stragglers.NEVER if crowd else _packing(load, members, width, limits)
    )


def _packing(load: Load, members: int, width: int, limits: Budget) -> int:
    """Packing compiles the loop a second time, so a job must be long enough to repay that."""
    work, lanes = load.repetitions * load.policies * load.n * load.lane_work, members * width // stragglers.SHRINK
    if not load.may_end_early or work < (2 * call_work() if load.looks_up else 2**26) or lanes < 2:
        return stragglers.NEVER
    # Lookups lose more from having a table each than they gain from the tighter packing.
    if not load.looks_up and members > 1 and lanes * load.policy_bytes <= 4 * limits.cache:
        return stragglers.ACROSS
    return stragglers.BY_POLICY if width >= 2 * stragglers.SHRINK else stragglers.NEVER


def tile_policies(policies: AbstractPolicy, group: Int[Array, ""], size: int) -> tuple[AbstractPolicy, Array]:
    """One group of a batch, and its positions in the flattened batch. The last group overlaps the one before."""
    first = jnp.minimum(group * size, policies.size - size)
    members = map_batched(lambda x: jax.lax.dynamic_slice_in_dim(x, first, size), policies.reshape(policies.size))
    return members, first + jnp.arange(size, dtype=jnp.int32)


def untile_policies(groups: PyTree, policies: AbstractPolicy, axis: int = 0) -> PyTree:
    """Turn two axes, of groups and their members, back into the batch axes of `policies`."""

    def untile(x: Array) -> Array:
        count, size = x.shape[axis : axis + 2]
        flat = jax.lax.collapse(x, axis, axis + 2)
        head, _, tail = jnp.split(flat, [(count - 1) * size, (2 * count - 1) * size - policies.size], axis)
        return jnp.concatenate([head, tail], axis).reshape(*x.shape[:axis], *policies.batch_shape, *x.shape[axis + 2 :])

    return jax.tree.map(untile, groups)
