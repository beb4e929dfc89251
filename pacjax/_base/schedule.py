"""Run the items of a job: in one program under `jit`, else on every core or device, with progress and checkpoints."""

from concurrent import futures

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from pacjax._base import checkpoint
from pacjax._base.backend import call_work, on_cpu
from pacjax._base.checks import Fault, is_traced, raise_faults
from pacjax._base.compiling import compiled, one_call
from pacjax._base.devices import Team
from pacjax._base.jobs import AbstractJob, AbstractStagedJob, Plan, map_range
from pacjax._base.progress import Bar, bar
from pacjax._base.tasks import AbstractTasks, StagedTasks, WholeTasks

_SHORT_JOB = 2**22
"""Work that is over before threads would pay for themselves."""


@one_call
def run(job: AbstractJob, *, progress: bool) -> PyTree:
    """The job's result. Its faults are raised."""
    finished = _if_short(job)
    if finished is not None:
        return raise_faults(*finished)
    tasks = _as_tasks(job)
    if tasks is None:
        return raise_faults(*_in_one_program(job))
    _run_tasks(tasks, progress)
    return raise_faults(*_finish(job, tasks.plan, tasks.take_items()))


@compiled
def _if_short(job: AbstractJob) -> tuple[PyTree, list[Fault]] | None:
    """Run a short job at once. Its size is judged while tracing, so that a warm call need not count it again."""
    short = call_work()
    if on_cpu() or isinstance(job, AbstractStagedJob):
        short = min(short, _SHORT_JOB)
    return _all_items(job) if job.work <= short else None


def _as_tasks(job: AbstractJob) -> AbstractTasks | None:
    """`None` for a job that must run as one program, or may as well."""
    if is_traced(job) or is_traced(_nothing()):
        return None
    kind = StagedTasks if isinstance(job, AbstractStagedJob) else WholeTasks
    team = Team.available()
    plan = _plan(job, team.streams)
    if plan.items == 1 and kind is WholeTasks and checkpoint.active() is None:
        return None
    tasks = kind(job, plan, team)  # pyright: ignore[reportArgumentType]
    if any(program.is_traced for program in tasks.programs):
        return None
    if any(program.calls_lapack for program in tasks.programs):
        # A batched LAPACK call waits on XLA's thread pool from inside it, so one on every core would deadlock.
        alone = Team(mesh=None, threads=1)
        tasks = kind(job, _plan(job, alone.streams), alone)  # pyright: ignore[reportArgumentType]
    tasks.compile()
    return tasks


def _run_tasks(tasks: AbstractTasks, progress: bool) -> None:
    log = checkpoint.log_of(tasks.programs, inputs=tasks.shared, layout=repr((tasks.plan, tasks.size)))
    if log is not None:
        tasks.restore(log)
    missing = [number for number in range(tasks.count) if number not in tasks.results]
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
        workers = {pool.submit(work) for _ in range(tasks.team.threads)}
        with bar(progress, steady=True) as meter:
            _watch(workers, tasks, meter, log)
    finally:
        tasks.stop.set()
        pool.shutdown()
        if log is not None:
            tasks.save(log)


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


@jax.jit
def _nothing() -> Array:
    """A tracer under a caller's `jit`."""
    return jnp.zeros(())


def _all_items(job: AbstractJob) -> tuple[PyTree, list[Fault]]:
    plan = job.plan(0)
    return job.finish(plan, map_range(lambda index: job.item(plan, index), plan.items))


_in_one_program = compiled(_all_items)


@compiled
def _plan(job: AbstractJob, streams: int) -> Plan:
    return job.plan(streams)


@compiled
def _finish(job: AbstractJob, plan: Plan, items: PyTree) -> tuple[PyTree, list[Fault]]:
    return job.finish(plan, items)
