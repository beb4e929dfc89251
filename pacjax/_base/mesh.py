"""The mesh of devices that a caller has set with `jax.set_mesh`."""

import math
from typing import TypeVar

import jax
from jax.sharding import PartitionSpec

T = TypeVar("T")


def mesh_axes() -> dict[str, int]:
    """The sizes of the axes of the caller's mesh, but for those that a `shard_map` has already taken."""
    mesh = jax.sharding.get_abstract_mesh()
    free = {name: size for name, size in mesh.shape.items() if name not in mesh.manual_axes}
    return free if math.prod(free.values()) > 1 else {}


def replicated(tree: T) -> T:
    """With every array whole on each device, if its type says that it is cut along the caller's mesh."""
    if not jax.sharding.get_abstract_mesh().explicit_axes:
        return tree

    def whole(leaf: object) -> object:
        is_cut = isinstance(leaf, jax.Array) and any(jax.typeof(leaf).sharding.spec)
        return jax.sharding.reshard(leaf, PartitionSpec()) if is_cut else leaf

    return jax.tree.map(whole, tree)
