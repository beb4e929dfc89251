"""Primitives shaped for the code that XLA generates. None of them changes a result."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Integer, PyTree, Shaped

T = TypeVar("T")

# Before this release XLA:CPU drops optimisation barriers ahead of fusion, but not calls.
_KEEPS_BARRIERS = jax.__version_info__ >= (0, 11, 2)

FUSES_LOOPS = jax.__version_info__ >= (0, 12)
"""Whether XLA:CPU makes one kernel of a whole loop over small arrays. Before, each of its operations was a call."""


def default_device() -> object:
    """The device or the platform that `jax.default_device` names, if any."""
    return jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]


def on_cpu() -> bool:
    device = default_device()
    platform = getattr(device, "platform", device) or jax.default_backend()
    return platform == "cpu"


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def call_work() -> int:
    """The work of one compiled call: tens of milliseconds, which hides dispatch yet lets Ctrl-C in."""
    return 2**25 if on_cpu() else 2**33


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_size(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most` each, that cover `total`."""
    return ceil_div(total, ceil_div(total, max(1, most)))


def nbytes(tree: PyTree) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree) if hasattr(x, "dtype"))


def scattered(values: np.ndarray, places: Integer[np.ndarray, " _"], length: int) -> np.ndarray:
    """On the host, `length` rows of zeros with `values` at these places."""
    whole = np.zeros((length, *values.shape[1:]), values.dtype)
    whole[places] = values
    return whole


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
    has_tables, has_indices = batched
    if not has_tables:
        return take(table, index), True
    if table.size >= 2**31:  # too many entries for one flat index
        return jax.vmap(rows, (0, 0 if has_indices else None))(table.reshape(size, -1), index), True
    if not has_indices:
        index = index[None]
    starts = jnp.arange(size, dtype=jnp.uint32) * (table.size // size)
    return take(table, index.astype(jnp.uint32) + starts.reshape(size, *(1,) * (index.ndim - 1))), True


@custom_vmap
def take_across(table: Shaped[Array, " size"], index: Integer[Array, "*lanes"]) -> Shaped[Array, "*lanes"]:
    """`take` from a table that each scenario has, where the scenarios' axis is the last in memory."""
    return take(table, index)


@take_across.def_vmap
def _(size: int, batched: Sequence[bool], table: Array, index: Array) -> tuple[Array, bool]:
    if not all(batched):
        return jax.vmap(take, [0 if flag else None for flag in batched])(table, index), True
    # `vmap` has moved that axis to the front. Moved back, it is not moved at all.
    places = jnp.arange(size, dtype=jnp.uint32).reshape(size, *(1,) * (index.ndim - 1))
    return take(table.T, index.astype(jnp.uint32) * size + places), True


_FAN_IN = 12
_REDUCTIONS: dict[object, Callable[..., Array]] = {jnp.add: jnp.sum, jnp.minimum: jnp.min, jnp.maximum: jnp.max}


def fold_rows(
    combine: Callable[[Array, Array], Array], table: Shaped[Array, "rows *columns"]
) -> Shaped[Array, "*columns"]:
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
