"""Reading and writing one cell for each lane, in tables whose last two axes are (cells, lanes).

A lane is one independent learner. With lanes last, a sweep of value iteration is element-wise
arithmetic on whole vectors. The index `len(cells)` means "no cell": writes to it are dropped.
"""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Int

from pacjax._base.backend import stage, take


class Cells:
    """The entries `table[*leading, cell, lane]`. Without `leading`, those at every leading index."""

    def __init__(self, table: Array, cell: Int[Array, "... L"], *leading: Array) -> None:
        *outer, cells, lanes = table.shape
        if leading:
            slab = jnp.ravel_multi_index(leading, outer, mode="clip").astype(jnp.int32)
        else:
            slab = jnp.arange(math.prod(outer), dtype=jnp.int32).reshape(*outer, *(1,) * cell.ndim)
        index = (slab * cells + cell) * lanes + jnp.arange(lanes, dtype=jnp.int32)
        self.table, self.index = table, jnp.where(cell < cells, index, table.size).astype(jnp.uint32)

    def get(self) -> Array:
        """The entries. Where there is no cell they mean nothing."""
        return stage(take(self.table, jnp.minimum(self.index, self.table.size - 1)))

    def set(self, value: Any) -> Array:
        return self._update("set", value)

    def add(self, value: Any) -> Array:
        return self._update("add", value)

    def _update(self, kind: str, value: Any) -> Array:
        index, value = self.index.ravel(), jnp.broadcast_to(jnp.asarray(value, self.table.dtype), self.index.shape)
        if index.size == 1:  # XLA would turn this into a read and a write, and copy the table to keep them apart
            index = jnp.append(index, jnp.uint32(self.table.size))
        update = getattr(self.table.ravel().at[index], kind)
        return update(value.ravel(), mode="drop", wrap_negative_indices=False).reshape(self.table.shape)
