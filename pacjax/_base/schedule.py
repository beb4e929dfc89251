"""Run the independent items of a job: in one program under `jit`, else on every core with progress."""

import abc
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Primitive
from jaxtyping import Array, Int, PyTree
from tqdm import tqdm

from pacjax._base.backend import cores, even_size, on_cpu
from pacjax._base.checks import Fault, is_traced, raise_faults

_LINEAR_ALGEBRA = {x for x in vars(jax.lax.linalg).values() if isinstance(x, Primitive)}

PROGRESS_DELAY = 2
"""Seconds before a call shows its progress."""


class AbstractJob(eqx.Module):
    """Work cut into items of one shape. A plan is any static value with an `items` count."""

    @property
    @abc.abstractmethod
    def work(self) -> int:
        """The cost of the whole job, in simulated transitions or their equivalent."""

    @abc.abstractmethod
    def plan(self, streams: int) -> Any:
        """How to cut the work for this many host threads; 0 means inside one compiled program."""

    @abc.abstractmethod
    def item(self, plan: Any, index: Int[Array, ""]) -> PyTree:
        """Compute one item."""

    @abc.abstractmethod
    def finish(self, plan: Any, items: PyTree) -> tuple[PyTree, list[Fault]]:
        """The job's result, from the items' results stacked on a first axis."""


def call_work() -> int:
    """The work of one compiled call: tens of milliseconds, which hides dispatch yet lets Ctrl-C in."""
    return 2**25 if on_cpu() else 2**33


def bar(shown: bool) -> tqdm:
    """A progress bar that runs from 0 to 1."""
    style = "pacjax: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    return tqdm(total=1 + 1e-6, bar_format=style, mininterval=0.5, leave=False, delay=PROGRESS_DELAY, disable=not shown)


def run(job: AbstractJob, *, progress: bool) -> Any:
    small = job.work <= call_work() // (8 if on_cpu() else 1)
    if small or is_traced(job):
        return raise_faults(*_whole(job))
    streams = cores() if on_cpu() else 1
    plan = _plan(job, streams)
    size = even_size(plan.items, min(plan.items * call_work() // job.work, plan.items // (4 * streams)))
    # An empty call compiles. It also reveals a caller's transformation that no argument shows.
    nothing, uses_lapack = _some(job, plan, size, np.zeros(2, np.int32))
    if is_traced(nothing):
        return raise_faults(*_whole(job))
    # Threads do not inherit JAX's context managers, so they get the compiled program.
    program = _some.lower(job, plan, size, np.zeros(2, np.int32)).compile()  # pyright: ignore[reportFunctionMemberAccess]

    def call(start: int) -> PyTree:
        bounds = np.array([start, min(start + size, plan.items)], np.int32)
        return jax.block_until_ready(program(job, plan, size, bounds)[0])

    starts = range(0, plan.items, size)
    # A batched LAPACK call waits on XLA's thread pool from inside it, so one on every core would deadlock.
    pool = ThreadPoolExecutor(1 if uses_lapack else streams)
    try:
        parts = []
        with bar(progress) as meter:
            for part in pool.map(call, starts):
                parts.append(part)
                meter.update(1 / len(starts))
    finally:
        pool.shutdown(cancel_futures=True)
    join = np.concatenate if on_cpu() else jnp.concatenate
    items = jax.tree.map(lambda *xs: join(xs)[: plan.items], *parts)
    del parts
    return raise_faults(*_finish(job, plan, items))


@eqx.filter_jit
def _whole(job: AbstractJob) -> tuple[PyTree, list[Fault]]:
    plan = job.plan(0)
    return job.finish(plan, map_range(lambda index: job.item(plan, index), plan.items))


@eqx.filter_jit
def _plan(job: AbstractJob, streams: int) -> Any:
    return job.plan(streams)


@eqx.filter_jit
def _some(job: AbstractJob, plan: Any, size: int, bounds: Int[Array | np.ndarray, "2"]) -> PyTree:
    """Items `bounds[0]` to `bounds[1]`, in buffers of `size` items, and whether they call LAPACK."""
    item = jax.jit(lambda index: job.item(plan, index))
    items = map_range(lambda index: item(bounds[0] + index), size, bounds[1] - bounds[0])
    return items, _factorises(item.trace(bounds[0]).jaxpr.jaxpr)


def _factorises(jaxpr: Jaxpr) -> bool:
    inner = (x for equation in jaxpr.eqns for x in jax.tree.leaves(equation.params))
    return any(equation.primitive in _LINEAR_ALGEBRA for equation in jaxpr.eqns) or any(
        _factorises(getattr(x, "jaxpr", x)) for x in inner if hasattr(x, "eqns")
    )


@eqx.filter_jit
def _finish(job: AbstractJob, plan: Any, items: PyTree) -> tuple[PyTree, list[Fault]]:
    return job.finish(plan, items)


def map_range(function: Any, count: int, stop: Int[Array, ""] | None = None) -> PyTree:
    """`function` of 0, 1, ... `count - 1` in turn, stacked. From `stop` on it is not called, and the rows are zero."""
    if stop is None:
        return jax.lax.map(function, jnp.arange(count, dtype=jnp.int32))
    function, first = jax.jit(function), jnp.zeros((), jnp.int32)
    buffers = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), function.eval_shape(first))

    def fill(index: Int[Array, ""], buffers: PyTree) -> PyTree:
        put = jax.lax.dynamic_update_index_in_dim
        return jax.tree.map(lambda all_, one: put(all_, one, index, 0), buffers, function(index))

    return jax.lax.fori_loop(first, jnp.minimum(stop, count).astype(jnp.int32), fill, buffers)
