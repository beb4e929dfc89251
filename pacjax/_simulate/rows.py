"""Reduce each policy's whole row of totals, as a quantile needs, while holding only a few rows at a time."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Array, Int, Integer, PyTree

from pacjax._base import schedule
from pacjax._base.backend import ceil_div, even_size, on_cpu
from pacjax._base.checks import Numbers, is_traced, module_of, to_host
from pacjax._base.compiling import compiled
from pacjax._base.functions import replaced
from pacjax._base.jobs import map_range
from pacjax._base.progress import bar
from pacjax._objectives.totals import Totals
from pacjax._simulate.job import Simulation

Reduce: TypeAlias = Callable[[Totals], PyTree]
"""A pytree that takes the totals of some policies, with axes (policies, *players, scenarios), in NumPy or JAX.

Its arrays have those policies as their first axis, and each policy's entries depend on its own row alone.
"""

_CACHE_ENTRIES = 2**17


def entries_held() -> int:
    """How many totals of one kind are held at once, unless a single row is longer."""
    return 2**23 if on_cpu() else 2**27


def over_rows(reduce: Reduce, simulation: Simulation, *, progress: bool) -> PyTree:
    """Reduce the `Table` that a simulation gives. The results start with the axes of the batch."""
    policies = simulation.policies
    size = even_size(policies.size, entries_held() // simulation.scenarios.n)
    if size == policies.size:
        return reduced(reduce, schedule.run(simulation, progress=progress), policies.batch_shape)

    def of_group(members: Integer[Numbers, " size"]) -> PyTree:
        totals = schedule.run(replaced(simulation, members=members), progress=False)
        return reduced(reduce, totals, (size,))

    # Spare places repeat the last policy.
    groups = np.minimum(np.arange(ceil_div(policies.size, size) * size), policies.size - 1).reshape(-1, size)
    if schedule.is_inside_a_trace(simulation):
        by_group = jax.lax.map(of_group, groups)
    else:
        by_group = _one_by_one(of_group, groups, progress)
    rows = jax.tree.map(lambda x: x.reshape(groups.size, *x.shape[2:])[: policies.size], by_group)
    return _unflattened(rows, policies.batch_shape)


def _one_by_one(function: Callable[[np.ndarray], PyTree], groups: np.ndarray, progress: bool) -> PyTree:
    results = []
    with bar(progress) as meter:
        for group in groups:
            results.append(to_host(function(group)))
            meter.update(1 / len(groups))
    return jax.tree.map(lambda *each: module_of(each).stack(each), *results)


def reduced(reduce: Reduce, totals: Totals, batch_shape: tuple[int, ...]) -> PyTree:
    """Reduce a table that is at hand. On CPU that is left to NumPy, which is as fast and compiles nothing."""
    if is_traced((reduce, totals)) or not on_cpu():
        return _in_one_program(reduce, totals, batch_shape)
    flat = _flattened(jax.tree.map(np.asarray, totals), batch_shape)
    step = ceil_div(_CACHE_ENTRIES, flat.returns[0].size)

    def of_rows(first: int) -> PyTree:
        return reduce(jax.tree.map(lambda x: x[first : first + step], flat))

    parts = schedule.on_threads(of_rows, range(0, len(flat.returns), step))
    return _unflattened(jax.tree.map(lambda *each: np.concatenate(each), *parts), batch_shape)


@compiled
def _in_one_program(reduce: Reduce, totals: Totals, batch_shape: tuple[int, ...]) -> PyTree:
    return _unflattened(_in_chunks(reduce, _flattened(totals, batch_shape)), batch_shape)


def _in_chunks(reduce: Reduce, totals: Totals) -> PyTree:
    """On CPU, a few rows at a time, so that the reduction's own arrays stay in the cache."""
    count = len(totals.returns)
    size = even_size(count, _CACHE_ENTRIES // totals.returns[0].size)
    if size == count or not on_cpu():
        return reduce(totals)

    def of_chunk(number: Int[Array, ""]) -> PyTree:
        return reduce(jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, number * size, size), totals))

    # A slice stays inside its array, so the last chunk overlaps the one before.
    chunks = ceil_div(count, size)
    places = np.arange(count)
    places[(chunks - 1) * size :] += chunks * size - count
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[places], map_range(of_chunk, chunks))


def _flattened(tree: PyTree, batch_shape: tuple[int, ...]) -> PyTree:
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(batch_shape) :]), tree)


def _unflattened(tree: PyTree, batch_shape: tuple[int, ...]) -> PyTree:
    return jax.tree.map(lambda x: x.reshape(batch_shape + x.shape[1:]), tree)
