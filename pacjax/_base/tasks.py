"""A job's items as numbered tasks, which any thread can run and a checkpoint can hold."""

import abc
import threading
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from pacjax._base.backend import call_work, ceil_div, even_size
from pacjax._base.checkpoint import Log
from pacjax._base.checks import Fault, to_device, to_host
from pacjax._base.compiling import compiled
from pacjax._base.devices import OnEach, Team
from pacjax._base.jobs import AbstractJob, AbstractStagedJob, Plan, map_range

_STAGE_SECONDS = 0.25
_MOST_ROUNDS = 2**17


class AbstractTasks(abc.ABC):
    """Work that the host hands out, a task at a time. In each task, every device of the team takes part.

    Attributes:
        programs: all that the tasks call.
        results: what the finished tasks gave, under numbers of their choice.
        stop: set it to end the running tasks soon.
    """

    programs: list[OnEach]

    def __init__(self, team: Team, count: int) -> None:
        self.team = team
        self.count = count
        self.results: dict[int, PyTree] = {}
        self.stop = threading.Event()

    @abc.abstractmethod
    def run(self, number: int) -> None:
        """Add one task's results, unless told to stop."""

    @abc.abstractmethod
    def finish(self) -> tuple[PyTree, list[Fault]]:
        """The job's result, once every task has run."""

    def is_done(self, number: int) -> bool:
        return number in self.results

    @property
    def share_done(self) -> float:
        return len(self.results) / self.count

    # A checkpoint knows the work by its programs, its inputs and its layout.

    @property
    @abc.abstractmethod
    def inputs(self) -> PyTree: ...

    @property
    @abc.abstractmethod
    def layout(self) -> str: ...

    @abc.abstractmethod
    def blank_result(self) -> PyTree:
        """A pytree with the structure of an entry of `results`."""

    def restore(self, log: Log) -> None:
        self.results = log.restore("results", like=self.blank_result)

    def save(self, log: Log) -> None:
        log.save(results=self.results.copy())


class AbstractPlannedTasks(AbstractTasks):
    """In each task, every device computes `size` items of a job's plan."""

    def __init__(self, job: AbstractJob, plan: Plan, team: Team, size: int) -> None:
        super().__init__(team, count=ceil_div(plan.items, size * team.devices))
        self.job = job
        self.plan = plan
        self.size = size
        self.shared = team.share((job, plan))

    @property
    def inputs(self) -> PyTree:
        return self.shared

    @property
    def layout(self) -> str:
        return repr((self.plan, self.size))

    def finish(self) -> tuple[PyTree, list[Fault]]:
        def joined(*parts: Any) -> Any:
            xp = np if isinstance(parts[0], np.ndarray) else jnp
            by_device = xp.concatenate(parts)
            return by_device.reshape(len(by_device) * self.size, *by_device.shape[2:])[: self.plan.items]

        items = jax.tree.map(joined, *(self.results.pop(number) for number in range(self.count)))
        if self.job.finishes_on_host:
            return to_device(self.job.finish(self.plan, to_host(items)))
        return _finish(self.job, self.plan, items)

    def _first_items(self, number: int) -> Int[np.ndarray, " devices"]:
        return (number * self.team.devices + np.arange(self.team.devices, dtype=np.int32)) * self.size

    def _for_each_device(self, number: int) -> PyTree:
        return self.team.deal(np.full(self.team.devices, number, np.int32))


@compiled
def _finish(job: AbstractJob, plan: Plan, items: PyTree) -> tuple[PyTree, list[Fault]]:
    return job.finish(plan, items)


class WholeTasks(AbstractPlannedTasks):
    """Each is one compiled call."""

    def __init__(self, job: AbstractJob, plan: Plan, team: Team) -> None:
        in_one_call = plan.items * call_work() // job.work
        leaving_four_each = plan.items // (4 * team.streams)
        super().__init__(job, plan, team, size=even_size(plan.items, min(in_one_call, leaving_four_each)))
        zeros = self._for_each_device(0)
        self._items = OnEach(_items, team, (*self.shared, self.size), zeros, zeros)
        self.programs = [self._items]

    def run(self, number: int) -> None:
        first = self._first_items(number)
        counts = np.clip(self.plan.items - first, 0, self.size).astype(np.int32)
        self.results[number] = self.team.collect(self._items(*self.team.deal((first, counts))))

    def blank_result(self) -> PyTree:
        return self._items.blank_result()


class StagedTasks(AbstractPlannedTasks):
    """Each is a series of short calls on one item a device, and can pause between them."""

    def __init__(self, job: AbstractStagedJob, plan: Plan, team: Team) -> None:
        super().__init__(job, plan, team, size=1)
        self._states: dict[int, PyTree] = {}
        self._shares: dict[int, float] = {}
        self._is_logged_across_hosts = False
        zeros = self._for_each_device(0)
        self._begin = OnEach(_begin, team, self.shared, zeros)
        self.programs = [self._begin]
        if self._begin.is_traced:
            return
        self._begin.start_compiling()
        state = self._begin.example_result()
        self._advance = OnEach(_advance, team, self.shared, zeros, state, zeros)
        self._end = OnEach(_end, team, self.shared, state)
        self.programs += [self._advance, self._end]

    @property
    def share_done(self) -> float:
        return (len(self.results) + sum(self._shares.copy().values())) / self.count

    def run(self, number: int) -> None:
        # A device with no item of its own repeats the last one.
        index = self.team.deal(np.minimum(self._first_items(number), self.plan.items - 1))
        state = self.team.deal(self._states[number]) if number in self._states else self._begin(index)
        rounds = 1
        while self._shares.get(number, 0) < 1:
            if self.stop.is_set():
                return
            start = time.monotonic()
            state, share = self._advance(index, state, self._for_each_device(rounds))
            self._shares[number] = float(np.min(self.team.collect(share)))
            # A checkpoint is written by one host, which must therefore hold the states of all.
            self._states[number] = self.team.collect(state) if self._is_logged_across_hosts else state
            rounds = self._next_rounds(rounds, seconds=time.monotonic() - start)
        self.results[number] = self.team.collect(self._end(state))
        del self._shares[number], self._states[number]

    def _next_rounds(self, rounds: int, seconds: float) -> int:
        # Hosts must agree on their calls, so they cannot go by their own clocks.
        factor = 1.25 if self.team.spans_hosts else min(4, _STAGE_SECONDS / (seconds + 1e-6))
        return min(int(rounds * factor) + 1, _MOST_ROUNDS)

    def blank_result(self) -> PyTree:
        return self._end.blank_result()

    def restore(self, log: Log) -> None:
        super().restore(log)
        self._is_logged_across_hosts = self.team.spans_hosts
        self._states = log.restore("states", like=self._begin.blank_result)

    def save(self, log: Log) -> None:
        states = self._states.copy()  # first, because a task stores its result before it drops its state
        log.save(states=states, results=self.results.copy())


def _items(job: AbstractJob, plan: Plan, size: int, first: Int[Array, ""], count: Int[Array, ""]) -> PyTree:
    return map_range(lambda index: job.item(plan, first + index), size, stop=count)


def _begin(job: AbstractStagedJob, plan: Plan, index: Int[Array, ""]) -> PyTree:
    # Weak types would differ from those of later states, and of states read from a checkpoint.
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), job.begin(plan, index))


def _advance(
    job: AbstractStagedJob, plan: Plan, index: Int[Array, ""], state: PyTree, rounds: Int[Array, ""]
) -> tuple[PyTree, Float[Array, ""]]:
    state = job.advance(plan, index, state, rounds)
    return state, job.share_done(state)


def _end(job: AbstractStagedJob, plan: Plan, state: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x[None], job.end(plan, state))
