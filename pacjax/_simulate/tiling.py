"""How tiles of one shape cover the table of policies by scenarios."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Integer, PyTree

from pacjax._base.backend import call_work, ceil_div, rows, scattered
from pacjax._base.checks import Fault, Numbers, module_of
from pacjax._simulate.load import Load
from pacjax._simulate.shapes import Shape
from pacjax.policies._interface import AbstractPolicy, map_batched

MOST_SUMMARIES = 2**22
"""How many summaries of a policy may be held until a job ends."""
_MOST_TILES_IN_A_SPAN = 256


@dataclasses.dataclass(frozen=True)
class Tiling:
    """An item is one repetition of one group of policies on a span of `tiles`."""

    shape: Shape
    tiles: int
    counts: tuple[int, int, int]
    """The numbers of repetitions, groups and spans."""

    @property
    def items(self) -> int:
        return math.prod(self.counts)


def cover(load: Load, shape: Shape, streams: int, summary_size: int | None) -> Tiling:
    """Equal spans. `summary_size` is that of one policy's summary of a span, or `None` if all is kept."""
    groups = ceil_div(load.policies, shape.policies)
    across = ceil_div(load.n, shape.scenarios)
    spans = ceil_div(across, min(_MOST_TILES_IN_A_SPAN, tiles_in_a_call(load, shape, streams)))
    if summary_size is not None:
        spans = min(spans, max(1, MOST_SUMMARIES // (load.policies * load.repetitions * summary_size)))
    tiles = ceil_div(across, spans)
    return Tiling(shape, tiles, counts=(load.repetitions, groups, ceil_div(across, tiles)))


def tiles_in_a_call(load: Load, shape: Shape, streams: int) -> int:
    """A call should end soon and leave each stream two, yet outweigh binding its policies."""
    row_work = shape.scenarios * load.lane_work
    tiles = call_work() // (min(shape.policies, load.policies) * row_work)
    if streams > 1:
        all_tiles = load.repetitions * ceil_div(load.policies, shape.policies) * ceil_div(load.n, shape.scenarios)
        tiles = min(tiles, ceil_div(all_tiles, 2 * streams))
    worth_binding = 4 * load.lane.bind_work // row_work
    return max(1, tiles, worth_binding)


def tile_policies(
    policies: AbstractPolicy, group: Int[Array, ""], size: int
) -> tuple[AbstractPolicy, Int[Array, " size"]]:
    """One group of a batch, and its positions in the flattened batch. Spare places repeat the last policy."""
    positions = jnp.minimum(group * size + jnp.arange(size, dtype=jnp.int32), policies.size - 1)
    return map_batched(lambda x: rows(jnp.asarray(x), positions), policies.reshape(policies.size)), positions


def untile_policies(groups: PyTree, policies: AbstractPolicy, axis: int = 0) -> PyTree:
    """Turn two axes, of groups and their members, back into the batch axes of `policies`."""

    def untile(x: Array) -> Array:
        members = jax.lax.slice_in_dim(jax.lax.collapse(x, axis, axis + 2), 0, policies.size, axis=axis)
        return members.reshape(*x.shape[:axis], *policies.batch_shape, *x.shape[axis + 2 :])

    return jax.tree.map(untile, groups)


def in_batch(fault: Fault, members: Integer[Numbers, " rows"], batch_shape: tuple[int, ...]) -> Fault:
    """The faults of some members of a batch at their places in it, so that an error names the user's policy."""

    def placed(x: Numbers) -> Numbers:
        size = math.prod(batch_shape)
        if module_of(x, members) is np:
            whole = scattered(np.asarray(x), np.asarray(members), size)
        else:
            whole = jnp.zeros((size, *x.shape[1:]), x.dtype).at[members].set(x)
        return whole.reshape(batch_shape + x.shape[1:])

    return jax.tree.map(placed, fault)
