"""Run the items of a job: in one program under `jit`, else on every core or device, with progress and checkpoints."""

import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree
from tqdm import tqdm

from pacjax._base import checkpoint
from pacjax._base.backend import ceil_div, even_size, on_cpu
from pacjax._base.checks import Fault, is_traced, raise_faults
from pacjax._base.devices import Team, on_each
from pacjax._base.jobs import AbstractJob, AbstractStagedJob, map_range

PROGRESS_DELAY = 2
"""Seconds before a call shows its progress."""
_STAGE_SECONDS = 0.25


def call_work() -> int:
    """The work of one compiled call: tens of milliseconds, which hides dispatch yet lets Ctrl-C in."""
    return 2**25 if on_cpu() else 2**33


def bar(shown: bool, *, steady: bool = False) -> tqdm:
    """A progress bar that runs from 0 to 1. Only `steady` work tells the time that remains."""
    style = "pacjax: {percentage:3.0f}%|{bar}| {elapsed}" + "<{remaining}" * steady
    return tqdm(total=1 + 1e-6, bar_format=style, mininterval=0.5, leave=False, delay=PROGRESS_DELAY, disable=not shown)


def run(job: AbstractJob, *, progress: bool) -> Any:
    small = job.work <= min(call_work(), 2**22 if on_cpu() or isinstance(job, AbstractStagedJob) else 2**33)
    if small or is_traced(job) or is_traced(_nothing()):
        return raise_faults(*_whole(job))
    team = Team.available()
    if (
        not isinstance(job, AbstractStagedJob)
        and checkpoint.active.get() is None
        and _plan(job, team.streams).items == 1
    ):
        return raise_faults(*_whole(job))
    calls = _Calls(job, team)
    if calls.uses_lapack and on_cpu():
        # A batched LAPACK call waits on XLA's thread pool from inside it, so one on every core would deadlock.
        calls = _Calls(job, Team(None, 1))
    if is_traced(calls.blank):  # a caller's transformation that no argument shows
        return raise_faults(*_whole(job))
    return raise_faults(*_finish(job, calls.plan, calls.run(progress)))


class _Calls:
    """A job's items as numbered tasks. In each, every device computes `size` items."""

    def __init__(self, job: AbstractJob, team: Team) -> None:
        self.team, self.staged = team, isinstance(job, AbstractStagedJob)
        self.plan = plan = _plan(job, team.streams)
        most = min(plan.items * call_work() // job.work, plan.items // (4 * team.streams))
        self.size = 1 if self.staged else even_size(plan.items, most)
        self.count = ceil_div(plan.items, self.size * team.devices)
        self.shared = team.share((job, plan, self.size))
        self.programs: dict[Callable[..., PyTree], Any] = {}
        self.uses_lapack, self.stop = False, threading.Event()
        self.results: dict[int, PyTree] = {}
        self.states: dict[int, PyTree] = {}
        self.shares: dict[int, float] = {}
        zeros = team.deal(np.zeros(team.devices, np.int32))
        if self.staged:
            self.state = self._prepare(_advance, zeros, self._prepare(_begin, zeros), zeros)[0]
            self.blank = self._prepare(_end, self.state)
        else:
            self.blank = self._prepare(_some, zeros, zeros)

    def _prepare(self, function: Callable[..., PyTree], *own: PyTree) -> PyTree:
        """Compile by a call that does no work. Threads do not inherit JAX's contexts, so they get the program."""
        result, lapack = on_each(function, self.team.mesh, self.shared, own)
        self.uses_lapack |= lapack
        if not is_traced(result):
            lowered = on_each.lower(function, self.team.mesh, self.shared, own)  # pyright: ignore[reportFunctionMemberAccess]
            self.programs[function] = lowered, lowered.compile()
        return result

    def _call(self, function: Callable[..., PyTree], *own: PyTree) -> PyTree:
        return self.programs[function][1](function, self.team.mesh, self.shared, own)[0]

    def _task(self, number: int) -> None:
        team, items = self.team, self.plan.items
        first = (number * team.devices + np.arange(team.devices, dtype=np.int32)) * self.size
        if not self.staged:
            counts = np.clip(items - first, 0, self.size).astype(np.int32)
            self.results[number] = team.collect(self._call(_some, *team.deal((first, counts))))
            return
        index, rounds = team.deal(np.minimum(first, items - 1)), 1
        state = team.deal(self.states[number]) if number in self.states else self._call(_begin, index)
        while self.shares.get(number, 0) < 1:
            if self.stop.is_set():
                return
            start = time.monotonic()
            state, share = self._call(_advance, index, state, team.deal(np.full(team.devices, rounds, np.int32)))
            self.shares[number], self.states[number] = float(np.min(team.collect(share))), state
            # Hosts must agree on their calls, so they cannot go by their own clocks.
            factor = 1.25 if team.spans_hosts else min(4, _STAGE_SECONDS / (time.monotonic() - start + 1e-6))
            rounds = min(int(rounds * factor) + 1, 2**17)
        self.results[number] = team.collect(self._call(_end, state))
        del self.shares[number], self.states[number]

    def run(self, progress: bool) -> PyTree:
        """All the items' results, stacked."""
        log = self._resume()
        waiting = iter([number for number in range(self.count) if number not in self.results])

        def work() -> None:
            while not self.stop.is_set() and (number := next(waiting, None)) is not None:
                self._task(number)

        pool, known = futures.ThreadPoolExecutor(self.team.threads), len(self.results)
        try:
            workers = [pool.submit(work) for _ in range(self.team.threads if known < self.count else 0)]
            with bar(progress, steady=True) as meter:
                self._watch(set(workers), meter, log)
        finally:
            self.stop.set()
            pool.shutdown()
            if log and known < self.count:
                self._save(log)
        parts = [self.results.pop(number) for number in range(self.count)]

        def joined(*xs: Any) -> Any:
            whole = (np if isinstance(xs[0], np.ndarray) else jnp).concatenate(xs)
            return whole.reshape(len(whole) * self.size, *whole.shape[2:])[: self.plan.items]

        return jax.tree.map(joined, *parts)

    def _watch(self, workers: set[futures.Future[None]], meter: tqdm, log: checkpoint.Log | None) -> None:
        # Python 3.13.0 can skip a `finally` in the function whose loop Ctrl-C interrupts, so this one has none.
        while workers:
            ended, workers = futures.wait(workers, 0.1, futures.FIRST_EXCEPTION)
            for worker in ended:
                worker.result()
            done = len(self.results) + sum(self.shares.copy().values())
            meter.update(max(0, min(done / self.count, 1) - meter.n))
            if log and workers and time.monotonic() >= log.due:
                self._save(log)

    def _resume(self) -> checkpoint.Log | None:
        settings = checkpoint.active.get()
        if settings is None:
            return None
        programs = [repr((self.plan, self.size)), *(lowered.as_text() for lowered, _ in self.programs.values())]
        log = checkpoint.Log(*settings, programs, self.shared)
        self.results = log.restore("results", self.blank)
        self.states = log.restore("states", self.state) if self.staged else {}
        return log

    def _save(self, log: checkpoint.Log) -> None:
        states = self.states.copy()  # first, because a task stores its result before it drops its state
        log.save(states=states, results=self.results.copy())


@jax.jit
def _nothing() -> Array:
    """A tracer under a caller's `jit`."""
    return jnp.zeros(())


@eqx.filter_jit
def _whole(job: AbstractJob) -> tuple[PyTree, list[Fault]]:
    plan = job.plan(0)
    return job.finish(plan, map_range(lambda index: job.item(plan, index), plan.items))


@eqx.filter_jit
def _plan(job: AbstractJob, streams: int) -> Any:
    return job.plan(streams)


@eqx.filter_jit
def _finish(job: AbstractJob, plan: Any, items: PyTree) -> tuple[PyTree, list[Fault]]:
    return job.finish(plan, items)


def _some(job: AbstractJob, plan: Any, size: int, first: Int[Array, ""], count: Int[Array, ""]) -> PyTree:
    return map_range(lambda index: job.item(plan, first + index), size, count)


def _begin(job: AbstractStagedJob, plan: Any, size: int, index: Int[Array, ""]) -> PyTree:
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), job.begin(plan, index))


def _advance(job: AbstractStagedJob, plan: Any, size: int, index: Array, state: PyTree, rounds: Array) -> PyTree:
    state = job.advance(plan, index, state, rounds)
    return state, job.share_done(state)


def _end(job: AbstractStagedJob, plan: Any, size: int, state: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x[None], job.end(plan, state))
