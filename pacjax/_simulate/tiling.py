"""How to cut the table of policies by scenarios into tiles that suit the hardware."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from pacjax._base.backend import FUSES_LOOPS, call_work, ceil_div, cores, even_size, on_cpu
from pacjax._simulate.stragglers import SHRINK, Packing
from pacjax.policies._interface import AbstractPolicy, map_batched


class Budget(NamedTuple):
    """What a tile should be like on one kind of hardware."""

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


CPU_THREAD = Budget(lanes=2**13, least_lanes=2**11, scenarios=2**8, cache=2**19, memory=2**25)
CPU_PROGRAM = Budget(lanes=2**16, least_lanes=2**11, scenarios=2**8, cache=2**23, memory=2**25)
"""Inside a caller's `jit` only XLA can use several cores, and it splits only long operations."""
ACCELERATOR = Budget(lanes=2**21, least_lanes=2**20, scenarios=2**10, cache=2**25, memory=2**30)

_MOST_TILES_IN_A_SPAN = 256
_MOST_SUMMARIES = 2**22
_LONG_JOB = 2**24
# Lanes that step together are fastest in a core's first cache, unless each operation on them is a call of its own.
_STRIP_LANES = 2**10 if FUSES_LOOPS else 2**13
_STRIP_WIDTH = 2**7 if FUSES_LOOPS else 2**8
_LANES_WITHOUT_STRIPS = 2**11 if FUSES_LOOPS else 2**13
_SMALL_LANE = 64
_SMALL_NOISE = 2**9
_MOST_STRIPS = 32
_MOST_NOISE_IN_A_TILE = 2**22


class Load(NamedTuple):
    """The size of a simulation. Work is counted in simulated transitions."""

    repetitions: int
    policies: int
    n: int
    lane_work: int
    """For one policy on one scenario."""
    bind_work: int
    """For turning one policy into tables."""
    policy_bytes: int
    lane_bytes: int
    noise_bytes: int
    """For one scenario and one block of steps."""
    reduces: bool
    """Whether a tile leaves a summary, and not all its returns."""
    may_end_early: bool
    looks_up: bool
    """Whether the policies act by table lookups."""
    summary_size: int = 1
    """Of one policy's summary, counting a few numbers as 1."""
    all_noise_bytes: int | None = None
    """For one scenario's whole horizon, if it may be drawn beforehand and then read by one strip after another."""

    @property
    def work(self) -> int:
        return self.repetitions * self.policies * self.n * self.lane_work


@dataclasses.dataclass(frozen=True)
class Tiling:
    """A tile is `policies` by `scenarios`. An item is one repetition of one group of policies on a span of `tiles`."""

    policies: int
    scenarios: int
    tiles: int
    shape: tuple[int, int, int]
    """The numbers of repetitions, groups and spans."""
    crowd: bool
    """Whether to step the model's form for many policies on one scenario."""
    packing: Packing
    is_light: bool
    """Whether the job is long and its lanes are small, which repays a loop that takes longer to compile."""
    strip: int | None
    """If a tile's policies go through their horizon a few at a time, how many."""

    @property
    def items(self) -> int:
        return math.prod(self.shape)


def budget(streams: int) -> Budget:
    if not on_cpu():
        return ACCELERATOR
    return CPU_THREAD if streams or cores() == 1 else CPU_PROGRAM


def choose(load: Load, streams: int, crowd_pays: Callable[[int], bool]) -> Tiling:
    """`crowd_pays(policies)` tells whether that many on a single scenario are a better tile."""
    limits = budget(streams)
    lanes = max(1, min(limits.lanes, limits.memory // load.lane_bytes))
    members = even_size(load.policies, min(lanes, 2 * CPU_THREAD.cache // load.policy_bytes))
    crowd = crowd_pays(members)
    is_light = _is_light(load)
    strip = None
    if crowd:
        width = lanes // members
    elif is_light:
        members, width, strip = _light_tile(load, streams)
    else:
        members = _members(load, lanes, limits, streams)
        width = _width(load, lanes, limits, members)

    # Spans are made equal, and their tiles no wider than they need be, in whole vectors of eight.
    spans = _spans(load, members, width, streams)
    tiles = ceil_div(ceil_div(load.n, width), spans)
    width = ceil_div(load.n, spans * tiles)
    if width >= 32:
        width = 8 * ceil_div(width, 8)
    return Tiling(
        policies=members,
        scenarios=width,
        tiles=tiles,
        shape=(load.repetitions, ceil_div(load.policies, members), ceil_div(load.n, tiles * width)),
        crowd=crowd,
        packing=Packing.NEVER if crowd else _packing(load, members, width, limits),
        is_light=is_light,
        strip=strip,
    )


def _is_light(load: Load) -> bool:
    """Whether a step is a little arithmetic on a few numbers, and the job long enough to repay tuning for that."""
    if not on_cpu() or load.all_noise_bytes is None or load.work < _LONG_JOB:
        return False
    return max(load.lane_bytes, load.policy_bytes) <= _SMALL_LANE and load.noise_bytes <= _SMALL_NOISE


class _LightTile(NamedTuple):
    members: int
    width: int
    strip: int | None


def _light_tile(load: Load, streams: int) -> _LightTile:
    """Such steps wait for memory, so the lanes that step together are few."""
    assert load.all_noise_bytes is not None
    width = min(load.n, _STRIP_WIDTH)
    strip = _STRIP_LANES // width
    together = _LANES_WITHOUT_STRIPS // width
    if load.policies <= together or width * load.all_noise_bytes > _MOST_NOISE_IN_A_TILE:
        members = even_size(load.policies, together)
        return _LightTile(members, _LANES_WITHOUT_STRIPS // members, None)

    # The strips of a tile share the cost of its noise. So they are many, unless some stream would then have no tile.
    groups = ceil_div(max(1, streams), load.repetitions * ceil_div(load.n, width))
    members = even_size(load.policies, min(ceil_div(load.policies, groups), _MOST_STRIPS * strip))
    return _LightTile(members, width, even_size(members, strip))


def _members(load: Load, lanes: int, limits: Budget, streams: int) -> int:
    """The policies in a tile: as many as stay in cache, or more if the tile would else be too small."""
    in_cache = min(lanes // min(limits.scenarios, load.n), limits.cache // load.policy_bytes)
    to_fill = min(min(lanes, limits.least_lanes) // load.n, limits.memory // load.policy_bytes)
    members = max(in_cache, to_fill)
    if load.n * load.repetitions < lanes:  # Only the policies can then be shared out among the streams.
        members = min(members, ceil_div(load.policies, max(1, streams)))
    return even_size(load.policies, members)


def _width(load: Load, lanes: int, limits: Budget, members: int) -> int:
    """The scenarios in a tile: as many as keep their noise in cache, or more if the tile would else be too small."""
    wanted = max(limits.cache // load.noise_bytes, limits.least_lanes // members)
    return max(1, min(wanted, lanes // members, limits.memory // load.noise_bytes))


def _spans(load: Load, members: int, width: int, streams: int) -> int:
    """A span should end soon and leave each stream several items, yet outweigh binding its policies."""
    tiles = ceil_div(load.n, width)
    per_span = min(_MOST_TILES_IN_A_SPAN, call_work() // (members * width * load.lane_work))
    if streams > 1:
        all_tiles = tiles * ceil_div(load.policies, members) * load.repetitions
        per_span = min(per_span, all_tiles // (4 * streams))
    worth_binding = 4 * load.bind_work // (width * load.lane_work)
    spans = ceil_div(tiles, max(1, per_span, worth_binding))
    if load.reduces:  # Each span leaves a summary of each policy until the end.
        spans = min(spans, max(1, _MOST_SUMMARIES // (load.policies * load.repetitions * load.summary_size)))
    return spans


def _packing(load: Load, members: int, width: int, limits: Budget) -> Packing:
    """Packing compiles the loop a second time, so a job must be long enough to repay that."""
    enough_work = 2 * call_work() if load.looks_up else 2**26
    packed_lanes = members * width // SHRINK
    if not load.may_end_early or load.work < enough_work or packed_lanes < 2:
        return Packing.NEVER
    # Lookups lose more from having a table each than they gain from the tighter packing.
    if not load.looks_up and members > 1 and packed_lanes * load.policy_bytes <= 4 * limits.cache:
        return Packing.ACROSS
    return Packing.BY_POLICY if width >= 2 * SHRINK else Packing.NEVER


def tile_policies(
    policies: AbstractPolicy, group: Int[Array, ""], size: int
) -> tuple[AbstractPolicy, Int[Array, " size"]]:
    """One group of a batch, and its positions in the flattened batch. The last group overlaps the one before."""
    first = jnp.minimum(group * size, policies.size - size)
    members = map_batched(lambda x: jax.lax.dynamic_slice_in_dim(x, first, size), policies.reshape(policies.size))
    return members, first + jnp.arange(size, dtype=jnp.int32)


def untile_policies(groups: PyTree, policies: AbstractPolicy, axis: int = 0) -> PyTree:
    """Turn two axes, of groups and their members, back into the batch axes of `policies`."""

    def untile(x: Array) -> Array:
        count, size = x.shape[axis : axis + 2]
        last_group = (count - 1) * size
        overlap = count * size - policies.size
        head, _, tail = jnp.split(jax.lax.collapse(x, axis, axis + 2), [last_group, last_group + overlap], axis)
        return jnp.concatenate([head, tail], axis).reshape(*x.shape[:axis], *policies.batch_shape, *x.shape[axis + 2 :])

    return jax.tree.map(untile, groups)
