"""Running all the steps of a search: as a job, or where that would mostly be compiling, one step at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base import checkpoint, schedule
from pacjax._base.backend import on_cpu
from pacjax._base.checks import Fault, indexed, is_traced, module_of, real_dtype, to_device, to_host
from pacjax._base.functions import replaced
from pacjax._base.jobs import AbstractStagedJob, Groups
from pacjax._base.progress import bar
from pacjax._base.splitting import is_ours
from pacjax._search.form import Parameters
from pacjax._search.loop import Search, SearchState
from pacjax._search.supply import Seed, Steps

_LEAST_ROOM = 512
"""The history of every search with fewer steps has this length while it runs, so that they share their programs."""
_MOST_SINGLE_STEPS = 256
"""A step by itself costs about a millisecond more. Over more steps than these, one compiled loop repays itself."""
_MOST_NUMBERS_TRIED = 2**22
"""The parameters of all the trials of one step. A job holds those of only a few restarts at a time."""


class Training(NamedTuple):
    """What the restarts came to. Every array has a first axis over them."""

    parameters: Parameters
    penalties: PyTree
    history: Float[Array, "restarts steps"]
    has_moved: Bool[Array, " restarts"]


def train(search: Search, seed: Seed, progress: bool) -> Training:
    if _suits_single_steps(search):
        first = search.first_state(seed, np.arange(search.restarts, dtype=np.int32))
        if not is_traced(first):
            return _step_by_step(search, first, progress)
    training = schedule.run(Restarts(search, seed), progress=progress)
    return training._replace(history=indexed(training.history, np.s_[:, : search.steps]))


def _suits_single_steps(search: Search) -> bool:
    """Whether a step is little but a call of `evaluate`, whose programs serve every size and every other verb."""
    method = search.method
    only_evaluates = is_ours(type(method)) and method._only_evaluates and search.goal.needs_only_values
    numbers = search.restarts * method.trials * search.form.size
    is_small = search.steps <= _MOST_SINGLE_STEPS and numbers <= _MOST_NUMBERS_TRIED
    return only_evaluates and is_small and checkpoint.active() is None


def _step_by_step(search: Search, state: SearchState, progress: bool) -> Training:
    history = []
    has_moved = np.zeros(search.restarts, bool)
    with bar(progress, steady=True) as meter:
        for _ in range(search.steps):
            before = to_host(state)
            state, values = search._step(before, search._planned)
            has_moved = has_moved | _differ(before.parameters, to_host(state.parameters))
            history.append(values)
            meter.update(1 / search.steps)
    return Training(state.parameters, state.penalties, to_device(module_of(history).stack(history, 1)), has_moved)


def _differ(before: Parameters, after: Parameters) -> Bool[Array, " restarts"]:
    changes = [(old != new).reshape(len(old), -1).any(1) for old, new in zip(before, after, strict=True)]
    return module_of(changes).stack(changes).any(0)


class _Progress(NamedTuple):
    state: SearchState
    history: Float[Array, "room restarts"]
    has_moved: Bool[Array, " restarts"]


class Restarts(AbstractStagedJob):
    """All the steps of a search, for a group of restarts at a time."""

    search: Search
    """Its own `steps` are only the room for the history."""
    seed: Seed
    steps: Steps

    def __init__(self, search: Search, seed: Seed) -> None:
        self.search = replaced(search, steps=max(_LEAST_ROOM, 2 ** (search.steps - 1).bit_length()))
        self.seed = seed
        self.steps = search._planned

    @property
    def work(self) -> int:
        search = self.search
        each_step = max(2**14, 16 * search.method.trials * search.n * (search.horizon or 1))
        return search.restarts * search.steps * each_step

    def plan(self, streams: int) -> Groups:
        return Groups.of(self.search.restarts, 16 if on_cpu() else 1024, streams)

    def begin(self, plan: Groups, index: Int[Array, ""]) -> _Progress:
        restarts = index * plan.size + jnp.arange(plan.size, dtype=jnp.int32)
        state = self.search._first_state(self.seed, restarts, self.steps)
        return _Progress(state, jnp.zeros((self.search.steps, plan.size), real_dtype()), jnp.zeros(plan.size, bool))

    def advance(self, plan: Groups, index: Int[Array, ""], state: _Progress, rounds: Int[Array, ""]) -> _Progress:
        steps = jnp.minimum(rounds, self.steps - state.state.step)
        return jax.lax.fori_loop(0, steps, lambda _, progress: self._step(progress), state)

    def _step(self, progress: _Progress) -> _Progress:
        before = progress.state
        after, values = self.search._step(before, self.steps)
        has_moved = progress.has_moved | _differ(before.parameters, after.parameters)
        return _Progress(after, progress.history.at[before.step].set(values), has_moved)

    def share_done(self, state: _Progress) -> Float[Array, ""]:
        step = state.state.step
        # The factor stops rounding from reaching 1 before the last step.
        return jnp.where(step < self.steps, 0.999 * step / self.steps, 1)

    def end(self, plan: Groups, state: _Progress) -> Training:
        return Training(state.state.parameters, state.state.penalties, state.history.T, state.has_moved)

    def finish(self, plan: Groups, items: PyTree) -> tuple[Training, list[Fault]]:
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[: self.search.restarts], items), []
