"""Reading and writing one cell for each lane, in tables whose last two axes are (cells, lanes).

A lane is one independent learner. With lanes last, a sweep of value iteration is element-wise
arithmetic on whole vectors. The index `len(cells)` means "no cell": writes to it are dropped.
"""

import math

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from pacjax._base.backend import stage, take


class Cells:
    """The entries `table[*leading, cell, lane]`. Without `leading`, those at every leading index."""

    def __init__(self, table: Array, cell: Int[Array, "... L"], *leading: Array) -> None:
        *outer, cells, lanes = table.shape
        if leading:
            slab = jnp.ravel_multi_index(leading, outer, mode="clip").astype(jnp.int32)
        else:
            slab = jnp.arange(math.prod(outer), dtype=jnp.int32).reshape(*outer, *(1,) * cell.ndim)
        # XLA gathers and scatters fastest along one axis, so the index is into the flattened table.
        index = (slab * cells + cell) * lanes + jnp.arange(lanes, dtype=jnp.int32)
        self.table = table
        self.index = jnp.where(cell < cells, index, table.size).astype(jnp.uint32)

    def get(self) -> Array:
        """The entries. Where there is no cell they mean nothing."""
        return stage(take(self.table, jnp.minimum(self.index, self.table.size - 1)))

    def set(self, value: ArrayLike) -> Array:
        """The table with `value` in these entries."""
        return self._update("set", value)

    def add(self, value: ArrayLike) -> Array:
        """The table with `value` added to these entries."""
        return self._update("add", value)

    def _update(self, operation: str, value: ArrayLike) -> Array:
        values = jnp.broadcast_to(jnp.asarray(value, self.table.dtype), self.index.shape).ravel()
        index = self.index.ravel()
        if index.size == 1:  # XLA would turn this into a read and a write, and copy the table to keep them apart
            index = jnp.append(index, jnp.uint32(self.table.size))
        update = getattr(self.table.ravel().at[index], operation)
        return update(values, mode="drop", wrap_negative_indices=False).reshape(self.table.shape)
