"""The job that runs all the steps of a search."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base import schedule
from pacjax._base.backend import on_cpu
from pacjax._base.checks import Fault, Numbers, indexed, real_dtype
from pacjax._base.functions import replaced
from pacjax._base.jobs import AbstractStagedJob, Groups
from pacjax._base.splitting import is_ours
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._search.estimates import Estimator
from pacjax._search.form import Parameters
from pacjax._search.goals import MeanReturn, team_value
from pacjax._search.loop import Search, SearchState
from pacjax._search.supply import Seed, Steps
from pacjax._simulate.job import Simulation
from pacjax._simulate.lanes import Keep
from pacjax._simulate.outputs import Everything
from pacjax.policies._interface import AbstractPolicy

_LEAST_ROOM = 512
"""The history of every search with fewer steps has this length while it runs, so that they share their programs."""
_BATCH = 64


class Training(NamedTuple):
    """What the restarts came to. Every array has a first axis over them."""

    parameters: Parameters
    penalties: PyTree
    history: Float[Array, "restarts steps"]
    has_moved: Bool[Array, " restarts"]


def train(search: Search, seed: Seed, progress: bool) -> Training:
    training = schedule.run(Restarts(search, seed), progress=progress)
    return training._replace(history=indexed(training.history, np.s_[:, : search.steps]))


class _InBatches(MeanReturn):
    """The mean return of the first `n` scenarios. They run as many at a time as it is given, so `n` is data."""

    n: Int[Numbers, ""] = eqx.field(kw_only=True)

    def gain(
        self, estimator: Estimator, model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios | None
    ) -> Float[Array, "*batch"]:
        return super().gain(Estimator(self._mean), model, policies, scenarios)

    def _mean(self, model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios | None) -> Array:
        assert scenarios is not None
        output = Everything(n=scenarios.n, records=Keep.NOTHING, metrics=())

        def add(batch: Int[Array, ""], mean: Array) -> Array:
            first = batch * scenarios.n
            totals, _ = schedule.run(Simulation(model, policies, scenarios, output, first=first), progress=False)
            returns = team_value(model, totals.returns, (*policies.batch_shape, scenarios.n))
            return mean + (returns / self.n).sum(-1, where=first + jnp.arange(scenarios.n) < self.n)

        zero = jnp.zeros(policies.batch_shape, real_dtype())
        return jax.lax.fori_loop(0, (self.n - 1) // scenarios.n + 1, add, zero)


def _of_any_size(search: Search) -> Search:
    """The same steps, in a form that shares its programs with other `steps`, and where it can with other `n`."""
    search = replaced(search, steps=max(_LEAST_ROOM, 2 ** (search.steps - 1).bit_length()))
    if not search.method.needs_scenarios and is_ours(type(search.method)):
        return replaced(search, n=1)
    only_evaluates = search.method._only_evaluates and is_ours(type(search.method))
    is_plain = search.goal.needs_only_values and search.parts.training.is_plain
    if only_evaluates and is_plain and search.n > _BATCH // 2 and on_cpu():
        return replaced(search, n=_BATCH, goal=_InBatches(search.goal.direction, n=np.asarray(search.n, np.int32)))  # pyright: ignore[reportAttributeAccessIssue]
    return search


class _Progress(NamedTuple):
    state: SearchState
    history: Float[Array, "room restarts"]
    has_moved: Bool[Array, " restarts"]


class Restarts(AbstractStagedJob):
    """All the steps of a search, for a group of restarts at a time."""

    search: Search
    """Its own `steps` are only the room for the history, and its `n` may be that of one batch."""
    seed: Seed
    steps: Steps

    def __init__(self, search: Search, seed: Seed) -> None:
        self.search = _of_any_size(search)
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
        has_moved = progress.has_moved
        for old, new in zip(before.parameters, after.parameters, strict=True):
            has_moved |= (old != new).reshape(len(old), -1).any(1)
        return _Progress(after, progress.history.at[before.step].set(values), has_moved)

    def share_done(self, state: _Progress) -> Float[Array, ""]:
        step = state.state.step
        # The factor stops rounding from reaching 1 before the last step.
        return jnp.where(step < self.steps, 0.999 * step / self.steps, 1)

    def end(self, plan: Groups, state: _Progress) -> Training:
        return Training(state.state.parameters, state.state.penalties, state.history.T, state.has_moved)

    def finish(self, plan: Groups, items: PyTree) -> tuple[Training, list[Fault]]:
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[: self.search.restarts], items), []
