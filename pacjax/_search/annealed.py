"""The method for controllers in tabular models that hide their state.

Gradients come from the tables. One step changes a policy little, so a few sweeps bring its values up to date.
"""

import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from pacjax._base import schedule
from pacjax._base.backend import on_cpu
from pacjax._base.checks import ArrayInput, Fault, as_real, is_traced, real_dtype
from pacjax._base.jobs import AbstractJob, Groups
from pacjax._exact import scales
from pacjax._exact.evaluators import span_of
from pacjax._exact.finite import Span
from pacjax._exact.value import unguarded_value
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.discount import steps_until
from pacjax._objectives.mean import AbstractMean
from pacjax._sampling.scenarios import Scenarios
from pacjax._search.form import Form, Parameters
from pacjax._search.optimizers import adam, fading
from pacjax._search.protocol import AbstractMethod, Budget, Task
from pacjax._search.supply import Steps
from pacjax._search.survey import survey
from pacjax._search.sweeps import Chain, Pairs, Size, Wiring, size_of, wiring_of
from pacjax._simulate.tiling import tile_policies, untile_policies
from pacjax.policies._interface import AbstractPolicy

_SWEEPS = 4
"""In each step but the first."""
_FIRST_SWEEPS = 128
_SOBER = 0.6
"""The share of the steps after which bold restarts meet the true rewards."""
_WORK = 2**23
"""That of one sweep of all the restarts, by default."""
_MOST_PLAIN_SWEEPS = 2048
"""Each adds its rounding to a value. Beyond these, the solver of `exact_value` is faster too."""


class _Tracked(NamedTuple):
    """Estimates that follow the policies from step to step."""

    values: Float[Array, "restarts S nodes"]
    visits: Float[Array, "restarts S nodes"]

    @classmethod
    def of(cls, values: Pairs, visits: Pairs) -> "_Tracked":
        return cls(jnp.moveaxis(values, -1, 0), jnp.moveaxis(visits, -1, 0))


class _State(NamedTuple):
    optimizer: PyTree
    tracked: _Tracked
    taken: Int[Array, " restarts"]
    is_bold: Bool[Array, " restarts"]


class Annealed(AbstractMethod):
    """Follow gradients from the tables, while a fading pull toward uniform choices keeps them from hardening early.

    It is for controllers, and other tables of probabilities, in a POMDP or a team's game. There it finds better
    policies than `Exact`, in a small part of the time. Every other restart is spared the worst penalties at first, so
    that it learns to act before it learns to be careful.

    Args:
        pull: its first strength. While it lasts, logits stay within about `1 / pull` of zero.

    Raises:
        ValueError: if that is not one number from 0 to 1.

    Examples:
        >>> tiger = pj.domains.tiger()
        >>> start = pj.policies.sample(tiger, key, 1, nodes=6)[0]
        >>> print(f"{pj.search(tiger, start, key, method=pj.methods.Annealed()).training_value:.1f}")
        19.4
    """

    name: ClassVar[str] = "annealed gradients"
    restarts: ClassVar[int] = 256
    steps: ClassVar[int] = 300
    n: ClassVar[int] = 1
    spread: ClassVar[float] = 8.0
    needs_scenarios: ClassVar[bool] = False
    pull: Float[Array, ""]

    def __init__(self, pull: ArrayInput = 0.15) -> None:
        self.pull = as_real("pull", pull, lambda x: (x >= 0) & (x <= 1), "in [0, 1]")
        if self.pull.ndim:
            raise ValueError(f"pull must be one number, not an array of shape {self.pull.shape}.")

    def check(self, task: Task) -> None:
        if survey(task.model, task.form).chain is None:
            raise TypeError(
                "Annealed gradients need a POMDP or a game with tables, and a policy made of tables of probabilities, "
                "such as a Controller. Use methods.Exact(), or leave the method to search."
            )

    def budget(self, task: Task) -> Budget:
        work = _size(task).work
        limit = task.model.time_limit
        if limit is not None and _is_short(limit, work):
            work *= max(1, limit // _SWEEPS)
        if _plain_sweeps(task.model, limit) is None:
            work += (survey(task.model, task.form).exact_work or 0) // self.steps
        return Budget(min(max(_WORK // work, 4), self.restarts), self.steps, self.n)

    def init(self, form: Form, parameters: Parameters, steps: Steps) -> PyTree:
        return jax.vmap(self._optimizer(form, steps).init)(parameters)

    def _first_state(self, task: Task, parameters: Parameters, restarts: Int[Array, " R"], steps: Steps) -> _State:
        zero = jnp.zeros((len(restarts), _tables(task.model).dynamics.num_states, _size(task).nodes), real_dtype())
        optimizer = self.init(task.form, parameters, steps)
        return _State(optimizer, _Tracked(zero, zero), taken=jnp.zeros_like(restarts), is_bold=restarts % 2 == 1)

    def update(
        self, task: Task, parameters: Parameters, state: _State, keys: Key[Array, " restarts"], steps: Steps, /
    ) -> tuple[Parameters, _State, Float[Array, " restarts"]]:
        def wired(point: Parameters) -> Wiring:
            return wiring_of(_tables(task.model), task.form.build(point, keys.shape))[0]

        wiring, pull_back = jax.vjp(wired, parameters)
        gains, estimate = _estimate(task, wiring, state, steps)
        (slope,) = pull_back(estimate.slope)
        downhill = [-array for array in slope]
        change, optimizer = jax.vmap(self._optimizer(task.form, steps).update)(downhill, state.optimizer, parameters)
        later = jax.tree.map(jnp.add, parameters, change)
        return later, _State(optimizer, estimate.tracked, state.taken + 1, state.is_bold), gains

    def _optimizer(self, form: Form, steps: Steps) -> optax.GradientTransformation:
        return adam(rate=1.0, momentum=0.5, steps=steps, pull=fading(self.pull, steps, hardens=form.must_harden))

    @staticmethod
    def value(model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios | None) -> Float[Array, "*batch"]:
        horizon = None if scenarios is None else scenarios.horizon
        sweeps = _plain_sweeps(model, horizon)
        if sweeps is None:
            return unguarded_value(model, policies, horizon)
        return schedule.run(_Values(_tables(model), policies, model.objective.discount.value, sweeps), progress=False)


def _tables(model: AbstractModel) -> AbstractTabular:
    return tables_of(model, "An annealed gradient")


def _size(task: Task) -> Size:
    size = survey(task.model, task.form).chain
    assert size is not None  # `check` has refused such a task.
    return size


class _Estimate(NamedTuple):
    slope: Wiring
    """Of the values, up to a positive factor."""
    tracked: _Tracked


def _estimate(task: Task, wiring: Wiring, state: _State, steps: Steps) -> tuple[Float[Array, " P"], _Estimate]:
    """The restarts' gains over the steps that the model's objective counts, and the slope to follow."""
    tables = _tables(task.model)
    objective = task.model.objective
    factor = scales.magnification(jnp.abs(tables.player_rewards).max())
    reward = task.goal.sign(task.model) * factor * tables.player_rewards
    pardon = _pardon(reward, tables.dynamics.initial_probability, state.is_bold, done=state.taken / steps)
    span = span_of(objective, None if task.scenarios is None else task.scenarios.horizon)

    if span is not None and _is_short(span.steps, _size(task).work):
        chain = Chain.of(tables, wiring, reward + pardon, objective.discount.value)
        estimate = _over_span(chain, span)
        counted = 1
    else:
        # A long span gives way to the discount whose weights have the same sum.
        weight = jnp.asarray(objective.discount.total(math.inf if span is None else span.steps))
        chain = Chain.of(tables, wiring, reward + pardon, 1 - 1 / weight)
        estimate = _without_end(chain, weight, state.tracked, is_first=state.taken[0] == 0)
        counted = 1 if span is None else (1 - span.first_paid / span.steps) / span.divisor
    earned = chain.earned(jnp.moveaxis(estimate.tracked.visits, 0, -1), reward)
    return counted * earned / factor, estimate


def _pardon(
    reward: Float[Array, "S A 1"], start: Float[Array, " S"], is_bold: Bool[Array, " P"], done: Float[Array, " P"]
) -> Float[Array, "S A P"]:
    """What bold restarts add to rewards early on: as much as they lie below that of the best first action.

    A risk pays only once a controller can tell when to take it. Without this, all may learn first to do nothing.
    """
    safe = (start[:, None, None] * reward).sum(0).max()
    return jnp.maximum(safe - reward, 0) * is_bold * jnp.maximum(1 - done / _SOBER, 0)


def _is_short(steps: int, work: int) -> bool:
    """Whether a search can afford to sweep through all these steps for each gradient."""
    return steps <= 3 * _SWEEPS or steps * work <= _WORK // 8


def _without_end(chain: Chain, weight: Float[Array, ""], tracked: _Tracked, is_first: Array) -> _Estimate:
    def sweep(_: Array, both: tuple[Pairs, Pairs]) -> tuple[Pairs, Pairs]:
        values, visits = both
        return chain.earlier(values), chain.wiring.first + chain.later(visits)

    values, visits = (jnp.moveaxis(table, 0, -1) for table in tracked)
    visits = jnp.where(is_first, weight * chain.wiring.first, visits)
    values, visits = jax.lax.fori_loop(0, jnp.where(is_first, _FIRST_SWEEPS, _SWEEPS), sweep, (values, visits))
    return _Estimate(chain.slope(values, visits), _Tracked.of(values, visits))


def _over_span(chain: Chain, span: Span) -> _Estimate:
    """The values of finitely many steps, and their exact slope."""

    def at(t: Int[Array, ""]) -> Chain:
        return chain._replace(reward=jnp.where(t >= span.first_paid, chain.reward / span.divisor, 0))

    def forward(visits: Pairs, _: None) -> tuple[Pairs, Pairs]:
        return chain.later(visits), visits

    _, visits = jax.lax.scan(forward, chain.wiring.first, length=span.steps)

    def backward(done: Int[Array, ""], later: Wiring) -> Wiring:
        """`first` holds the values, which at step 0 are the slope with respect to it."""
        t = span.steps - 1 - done
        now = at(t).slope(later.first, visits[t])
        return Wiring(at(t).earlier(later.first), later.output + now.output, later.arrival + now.arrival)

    slope = jax.lax.fori_loop(0, span.steps, backward, optax.tree.zeros_like(chain.wiring))
    paid = visits[span.first_paid :].sum(0) / span.divisor
    return _Estimate(slope, _Tracked.of(slope.first, paid))


def _plain_sweeps(model: AbstractModel, horizon: int | None) -> int | None:
    """How many give a value to a float's precision; `None` if that is not known to be few."""
    objective = model.objective
    if isinstance(objective, AbstractMean):
        return None
    span = span_of(objective, horizon)
    sweeps = math.inf if span is None else span.steps
    if not is_traced(objective.discount.value) and float(objective.discount) < 1:
        sweeps = min(sweeps, steps_until(float(objective.discount), float(jnp.finfo(real_dtype()).eps)))
    return int(sweeps) if sweeps <= _MOST_PLAIN_SWEEPS else None


class _Values(AbstractJob):
    """The expected sum of some steps' discounted rewards. An item is a group of policies."""

    tables: AbstractTabular
    policies: AbstractPolicy
    discount: Float[Array, ""]
    sweeps: int = eqx.field(static=True)

    @property
    def _sweep_work(self) -> int:
        return size_of(self.tables, self.policies).work

    @property
    def work(self) -> int:
        return self.policies.size * self.sweeps * self._sweep_work // 16

    def plan(self, streams: int) -> Groups:
        return Groups.of(self.policies.size, min(16 if on_cpu() else 1024, 2**25 // self._sweep_work), streams)

    def item(self, plan: Groups, index: Int[Array, ""]) -> PyTree:
        group, _ = tile_policies(self.policies, index, plan.size)
        wiring, faults = wiring_of(self.tables, group)
        chain = Chain.of(self.tables, wiring, self.tables.player_rewards, self.discount)
        values = jax.lax.fori_loop(0, self.sweeps, lambda _, later: chain.earlier(later), jnp.zeros_like(wiring.first))
        return chain.from_start(values), faults

    def finish(self, plan: Groups, items: PyTree) -> tuple[PyTree, list[Fault]]:
        return untile_policies(items, self.policies)
