"""Pack the few lanes of a tile whose episodes go on into a smaller tile, and put their results back."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

SHRINK = 8
"""How many times smaller the packed tile is."""
NEVER, BY_POLICY, ACROSS = range(3)
"""Whether each policy keeps a row of its own, or each lane gets a copy of its policy."""


def fit(alive: Bool[Array, "P N"], how: int) -> Bool[Array, ""]:
    rows = _rows(alive, how)
    return rows.sum(1, dtype=jnp.int32).max() <= rows.shape[1] // SHRINK


def _rows(alive: Bool[Array, "P N"], how: int) -> Bool[Array, "rows lanes"]:
    return alive.reshape(1, -1) if how == ACROSS else alive


class Places(NamedTuple):
    """Where each lane of the packed tile came from. Those that only fill it have a policy that is out of range."""

    policy: Int[Array, "p n"]
    scenario: Int[Array, "p n"]

    @classmethod
    def of(cls, alive: Bool[Array, "P N"], how: int) -> "Places":
        rows = _rows(alive, how)
        size = rows.shape[1]
        found = jax.vmap(lambda row: jnp.flatnonzero(row, size=size // SHRINK, fill_value=size))(rows)
        if how == ACROSS:
            return cls(*jnp.divmod(found.T, alive.shape[1]))
        return cls(jnp.where(found < size, jnp.arange(len(alive))[:, None], len(alive)), jnp.minimum(found, size - 1))

    def take(self, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x.at[self].get(mode="clip"), tree)

    def put(self, tree: PyTree, packed: PyTree) -> PyTree:
        return jax.tree.map(lambda x, y: x.at[self].set(y, mode="drop"), tree, packed)
