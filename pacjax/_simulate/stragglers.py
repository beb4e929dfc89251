"""Pack the few lanes of a tile whose episodes go on into a smaller tile, and put their results back."""

import enum
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

T = TypeVar("T")

SHRINK = 8
"""How many times smaller the packed tile is."""


class Packing(enum.Enum):
    NEVER = enum.auto()
    BY_POLICY = enum.auto()
    """Each policy keeps a row of its own."""
    ACROSS = enum.auto()
    """Each lane gets a copy of its policy."""

    def rows(self, alive: Bool[Array, "P N"]) -> Bool[Array, "rows lanes"]:
        """The groups of lanes that are each packed by themselves."""
        return alive.reshape(1, -1) if self == Packing.ACROSS else alive

    def is_too_full(self, alive: Bool[Array, "P N"]) -> Bool[Array, ""]:
        """Whether more episodes go on than the packed tile holds."""
        rows = self.rows(alive)
        return rows.sum(1, dtype=jnp.int32).max() > rows.shape[1] // SHRINK


class Places(NamedTuple):
    """Where each lane of the packed tile came from. Those that only fill it have a policy that is out of range."""

    policy: Int[Array, "p n"]
    scenario: Int[Array, "p n"]

    @classmethod
    def of(cls, alive: Bool[Array, "P N"], packing: Packing) -> "Places":
        policies, scenarios = alive.shape
        rows = packing.rows(alive)
        size = rows.shape[1]
        found = jax.vmap(lambda row: jnp.flatnonzero(row, size=size // SHRINK, fill_value=size))(rows)
        if packing == Packing.ACROSS:
            return cls(*jnp.divmod(found.T, scenarios))
        policy = jnp.where(found < size, jnp.arange(policies)[:, None], policies)
        return cls(policy, jnp.minimum(found, size - 1))

    def take(self, tree: T) -> T:
        return jax.tree.map(lambda x: x.at[self].get(mode="clip"), tree)

    def put(self, tree: T, packed: T) -> T:
        return jax.tree.map(lambda whole, few: whole.at[self].set(few, mode="drop"), tree, packed)
