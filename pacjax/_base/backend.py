"""Primitives shaped for the code that XLA generates. None of them changes a result."""

import functools
import os
from collections.abc import Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Integer, Shaped

T = TypeVar("T")

# Before this release XLA:CPU drops optimisation barriers ahead of fusion, but not calls.
_KEEPS_BARRIERS = jax.__version_info__ >= (0, 11, 2)


def on_cpu() -> bool:
    device: Any = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return (getattr(device, "platform", device) or jax.default_backend()) == "cpu"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_size(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most` each, that cover `total`."""
    return ceil_div(total, ceil_div(total, max(1, most)))


def nbytes(tree: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree) if hasattr(x, "dtype"))


def stage(tree: T) -> T:
    """End a fused loop here. On CPU, a chain of lookups runs fastest as one short loop each."""
    if not on_cpu():
        return tree
    if _KEEPS_BARRIERS:
        return jax.lax.optimization_barrier(tree)
    return cast(T, set_xla_metadata(jax.jit(jax.lax.optimization_barrier)(tree), inlineable="false"))


def rows(table: Shaped[Array, "size *row"], index: Integer[Array, "*lanes"]) -> Shaped[Array, "..."]:
    """`table[index]` for indices known to be in range."""
    return table.at[index.astype(jnp.uint32)].get(mode="promise_in_bounds", wrap_negative_indices=False)


@custom_vmap
def take(table: Shaped[Array, "*shape"], index: Integer[Array, "*lanes"]) -> Shaped[Array, "*lanes"]:
    """`table.ravel()[index]`, which stays a one-dimensional lookup when `vmap` stacks the tables."""
    return rows(table.ravel(), index)


@take.def_vmap
def _(size: int, batched: Sequence[bool], table: Array, index: Array) -> tuple[Array, bool]:
    if not batched[0]:
        return take(table, index), True
    if table.size >= 2**31:
        return jax.vmap(rows, (0, 0 if batched[1] else None))(table.reshape(size, -1), index), True
    index = index.astype(jnp.uint32) if batched[1] else index.astype(jnp.uint32)[None]
    starts = jnp.arange(size, dtype=jnp.uint32) * (table.size // size)
    return take(table, index + starts.reshape(size, *(1,) * (index.ndim - 1))), True


_FAN_IN = 12
_REDUCTIONS = {jnp.add: jnp.sum, jnp.minimum: jnp.min, jnp.maximum: jnp.max}


def fold_rows(combine: Any, table: Shaped[Array, "rows *columns"]) -> Shaped[Array, "*columns"]:
    """Reduce the first axis with `jnp.add`, `jnp.minimum` or `jnp.maximum`.

    XLA:CPU reduces one column at a time, but vectorises a chain of element-wise operations.
    """
    if not on_cpu() and len(table) > _FAN_IN:
        return _REDUCTIONS[combine](table, 0).astype(table.dtype)
    if len(table) <= _FAN_IN:
        return functools.reduce(combine, [table[row] for row in range(len(table))])
    size = len(table) // _FAN_IN
    folded = stage(functools.reduce(combine, [table[i * size : (i + 1) * size] for i in range(_FAN_IN)]))
    rest = [table[row] for row in range(_FAN_IN * size, len(table))]
    return functools.reduce(combine, rest, fold_rows(combine, folded))
