"""Run the items of a job: in one program under `jit`, else on every core or device, with progress and checkpoints."""

import math
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from pacjax._base import checkpoint
from pacjax._base.backend import call_work, ceil_div, cores, on_cpu
from pacjax._base.checks import Fault, is_inside_jit, is_traced, raise_faults, real_dtype
from pacjax._base.compiling import compiled, one_call
from pacjax._base.devices import Team, across_mesh
from pacjax._base.jobs import AbstractJob, AbstractStagedJob, Plan, map_range
from pacjax._base.mesh import mesh_axes
from pacjax._base.progress import Bar, bar
from pacjax._base.tasks import AbstractTasks, StagedTasks, WholeTasks

T = TypeVar("T")
Finished: TypeAlias = tuple[PyTree, list[Fault]]

_SHORT_JOB = 2**22
"""Work that is over before threads would pay for themselves."""


_ALONE = Team(mesh=None, threads=1)


@one_call
def run(job: AbstractJob, *, progress: bool) -> PyTree:
    """The job's result. Its faults are raised."""
    finished = None if is_inside_a_trace(job) else _outside_a_trace(job, progress)
    return raise_faults(*(finished or _in_one_program(job)))


def is_inside_a_trace(job: AbstractJob) -> bool:
    return is_traced(job) or is_inside_jit()


def _outside_a_trace(job: AbstractJob, progress: bool) -> Finished | None:
    """`None` for a job that must run as one program, or may as well."""
    own = job.own_tasks()
    if own is None:
        finished = _if_short(job)
        if finished is not None or _is_one_call(job):
            return finished
    elif _is_short(job, own.work):
        return _at_once(own.make(Team.available() if mesh_axes() else _ALONE))

    make_tasks = partial(_planned_tasks, job) if own is None else own.make
    tasks = make_tasks(Team.available())
    if any(program.calls_lapack for program in tasks.programs):
        # A batched LAPACK call waits on XLA's thread pool from inside it, so one on every core would deadlock.
        tasks = make_tasks(_ALONE)
    if not _compile(tasks):
        return None
    _run_tasks(tasks, progress)
    return tasks.finish()


def _is_short(job: AbstractJob, work: int) -> bool:
    short = call_work()
    if on_cpu() or isinstance(job, AbstractStagedJob):
        short = min(short, _SHORT_JOB)
    return work <= short


@compiled
def _if_short(job: AbstractJob) -> Finished | None:
    """Run a short job at once. Its size is judged while tracing, so that a warm call need not count it again."""
    return _all_items(job) if _is_short(job, job.work) else None


def _is_one_call(job: AbstractJob) -> bool:
    can_pause = isinstance(job, AbstractStagedJob)
    return not can_pause and checkpoint.active() is None and _plan(job, Team.available().streams).items == 1


def _planned_tasks(job: AbstractJob, team: Team) -> AbstractTasks:
    plan = _plan(job, team.streams)
    if isinstance(job, AbstractStagedJob):
        return StagedTasks(job, plan, team)
    return WholeTasks(job, plan, team)


def _compile(tasks: AbstractTasks) -> bool:
    """Whether they could be compiled. They cannot if a user's function closes over a value that is being traced."""
    if any(program.is_traced for program in tasks.programs):
        return False
    for program in tasks.programs:
        program.start_compiling()
    for program in tasks.programs:
        program.compile()
    return True


def _at_once(tasks: AbstractTasks) -> Finished | None:
    if not _compile(tasks):
        return None
    for number in range(tasks.count):
        tasks.run(number)
    return tasks.finish()


def _run_tasks(tasks: AbstractTasks, progress: bool) -> None:
    log = checkpoint.log_of(tasks.programs, tasks.inputs, tasks.layout, spans_hosts=tasks.team.spans_hosts)
    if log is not None:
        tasks.restore(log)
    missing = [number for number in range(tasks.count) if not tasks.is_done(number)]
    if not missing:
        return
    waiting = iter(missing)

    def work() -> None:
        for number in waiting:
            if tasks.stop.is_set():
                return
            tasks.run(number)

    pool = futures.ThreadPoolExecutor(tasks.team.threads)
    try:
        workers = {pool.submit(with_these_settings(work)) for _ in range(tasks.team.threads)}
        with bar(progress, steady=True) as meter:
            _watch(workers, tasks, meter, log)
    finally:
        tasks.stop.set()
        pool.shutdown()
        if log is not None:
            tasks.save(log)


def on_threads(function: Callable[[int], T], numbers: range) -> list[T]:
    """Map with a thread for each core. It pays for a function that spends its time inside NumPy."""
    if len(numbers) == 1:
        return [function(numbers[0])]
    with futures.ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(with_these_settings(function), numbers))


def with_these_settings(function: Callable[..., T]) -> Callable[..., T]:
    """For another thread, which inherits no settings. Without `enable_x64` it would narrow the arrays given to JAX."""
    has_x64 = real_dtype() == np.float64

    def call(*arguments: object) -> T:
        with jax.enable_x64(has_x64), jax.disable_jit(False):
            return function(*arguments)

    return call


def _watch(workers: set[futures.Future[None]], tasks: AbstractTasks, meter: Bar, log: checkpoint.Log | None) -> None:
    """Wait for the workers, showing progress and saving it."""
    # Python 3.13.0 can skip a `finally` in the function whose loop Ctrl-C interrupts, so this one has none.
    while workers:
        ended, workers = futures.wait(workers, timeout=0.1, return_when=futures.FIRST_EXCEPTION)
        for worker in ended:
            worker.result()
        meter.update(max(0, min(tasks.share_done, 1) - meter.n))
        if workers and log is not None and log.is_due:
            tasks.save(log)


def _all_items(job: AbstractJob) -> Finished:
    axes = mesh_axes()
    if axes:
        return across_mesh(partial(_shared_items, axes), job)
    plan = job.plan(0)
    return job.finish(plan, map_range(lambda index: job.item(plan, index), plan.items))


def _shared_items(axes: dict[str, int], job: AbstractJob) -> Finished:
    """On one device of the caller's mesh: compute its share of the items, and finish the job with those of all."""
    devices = math.prod(axes.values())
    plan = job.plan(devices)
    share = ceil_div(plan.items, devices)
    first = share * jax.lax.axis_index(tuple(axes))
    # A device with too few items repeats the last one.
    own = map_range(lambda number: job.item(plan, jnp.minimum(first + number, plan.items - 1)), share)
    items = jax.tree.map(lambda x: jax.lax.all_gather(x, tuple(axes), tiled=True)[: plan.items], own)
    return job.finish(plan, items)


_in_one_program = compiled(_all_items)


@compiled
def _plan(job: AbstractJob, streams: int) -> Plan:
    return job.plan(streams)
