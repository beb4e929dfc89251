"""The job behind `exact_value`: it fits groups of policies to the tables, and evaluates their chains."""

from collections.abc import Callable
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from pacjax._base import schedule
from pacjax._base.backend import on_cpu
from pacjax._base.checks import Fault, find, is_traced
from pacjax._base.compiling import compiled
from pacjax._base.functions import replaced
from pacjax._base.jobs import AbstractJob, Groups
from pacjax._exact import product, scales
from pacjax._exact.chain import DENSE_UP_TO, AbstractChain, Flags, PolicyChain, from_start
from pacjax._exact.evaluators import AbstractEvaluator
from pacjax._exact.host import failures
from pacjax._exact.totals import Valued
from pacjax._models.tabular import AbstractTabular
from pacjax._objectives.discount import Discount
from pacjax._simulate.tiling import tile_policies, untile_policies
from pacjax.policies._combined import NonStationary
from pacjax.policies._controller import Controller
from pacjax.policies._interface import AbstractPolicy, map_batched, over_policies
from pacjax.policies._tables import Table


class Chains(NamedTuple):
    """The chains of a group of policies, step by step and for any rewards."""

    at: Callable[[Int[Array, ""] | int, Float[Array, "S A"], Discount], AbstractChain]
    settled: int = 0
    """The step from which they stay the same."""

    def values(self, evaluator: AbstractEvaluator, reward: Float[Array, "S A"]) -> tuple[Float[Array, "S P"], Flags]:
        """The value from each first state, and whether each policy's converged."""
        found = self.valued(evaluator, reward)
        return found.values, found.converged

    def valued(self, evaluator: AbstractEvaluator, reward: Float[Array, "S A"]) -> Valued:
        """The same, with the first states from which rewards may never stop."""
        discount, _ = evaluator.discount()
        factor = evaluator.magnification(reward)

        def chain_at(t: Int[Array, ""] | int) -> AbstractChain:
            return self.at(t, factor * reward, discount)

        found = evaluator.values(chain_at, self.settled)
        from_each_state = chain_at(0).from_each_state
        endless = None if found.endless is None else from_each_state(found.endless)
        return Valued(from_each_state(found.values) / factor, found.converged, endless)


def chains_of(tables: AbstractTabular, fitted: AbstractPolicy) -> Chains:
    """The chains of a batch of shape (P,), each of which `tables.fit` gave."""
    mdp = tables.dynamics
    if not _is_on_states(tables, fitted):
        machines = over_policies(lambda one: product.machine(tables, one), fitted)()
        machines = jax.tree.map(lambda table: jnp.moveaxis(table, 0, -1), machines)
        return Chains(lambda t, reward, discount: product.ProductChain(tables, machines, reward, discount))

    stages = fitted.stages if isinstance(fitted, NonStationary) else fitted.reshape(-1, 1)
    last = stages.batch_shape[1] - 1

    def at(t: Int[Array, ""] | int, reward: Float[Array, "S A"], discount: Discount) -> PolicyChain:
        index = jnp.minimum(t, last) if last else 0
        stage = cast(Table, map_batched(lambda table: table[:, index], stages))
        return PolicyChain(mdp, jnp.asarray(stage.as_tabular(mdp.num_actions).probabilities), reward, discount)

    return Chains(at, settled=last)


def _is_on_states(tables: AbstractTabular, policies: AbstractPolicy) -> bool:
    """Whether the state alone, with the time, decides what happens next."""
    return tables.shows_state and not isinstance(policies, Controller)


class Dimensions(NamedTuple):
    """The size of one policy's chain."""

    unknowns: int
    entries: int
    """Of the largest array in a sweep."""


def dimensions(tables: AbstractTabular, policies: AbstractPolicy) -> Dimensions:
    """From shapes alone."""
    mdp = tables.dynamics
    if _is_on_states(tables, policies):
        return Dimensions(unknowns=mdp.num_states, entries=mdp.successor.size)

    def first_machine() -> product.Machine:
        first, _ = tile_policies(policies, jnp.int32(0), 1)
        fitted, _ = tables.fit(first.reshape())
        return product.machine(tables, fitted)

    one = jax.eval_shape(first_machine)
    return Dimensions(unknowns=mdp.num_states * one.num_nodes, entries=product.largest_array(tables, one))


class Evaluation(AbstractJob):
    """The values of a batch of policies. An item is a group of them."""

    tables: AbstractTabular
    policies: AbstractPolicy
    evaluator: AbstractEvaluator
    per_state: bool = eqx.field(static=True)
    gross: bool = eqx.field(static=True, default=False)
    """Whether to count each reward's absolute value."""

    @property
    def work(self) -> int:
        mdp = self.tables.dynamics
        usual_sweeps = 512 if mdp.num_states > DENSE_UP_TO else 256
        sweeps = self.evaluator.sweeps or usual_sweeps
        outcomes = self.policies.size * mdp.successor.size * sweeps
        # Without nodes, an outcome in a sweep costs about an eighth of a simulated transition.
        return outcomes // 8 if _is_on_states(self.tables, self.policies) else outcomes

    def plan(self, streams: int) -> Groups:
        unknowns, entries = dimensions(self.tables, self.policies)
        if unknowns <= self.evaluator.dense_up_to:
            entries = max(entries, unknowns**2)
        most = 2**27 // entries
        if on_cpu():
            # A group should fit in the cache, or at least fill a vector register, and must fit in memory.
            most = min(max(2**17 // entries, 16), 2**25 // entries)
        return Groups.of(self.policies.size, most, streams)

    def item(self, plan: Groups, index: Int[Array, ""]) -> PyTree:
        tables = self.tables
        group, _ = tile_policies(self.policies, index, plan.size)
        fitted, faults = over_policies(tables.fit, group)()
        chains = chains_of(tables, fitted)
        rewards = scales.gross_rewards(tables) if self.gross else self.evaluator.rewards(tables)

        if tables.shares_reward:
            values, converged, endless = chains.valued(self.evaluator, rewards[..., 0])
            if tables.is_game:
                values = jnp.repeat(values[..., None], len(tables.seats.actions), -1)
        else:
            values, converged, endless = jax.vmap(lambda reward: chains.valued(self.evaluator, reward), -1, -1)(rewards)
            converged = converged.all(-1)
            endless = None if endless is None else endless.max(-1)

        values = values.swapaxes(0, 1) if self.per_state else from_start(tables.dynamics, values)
        message = failures.unconverged(self.evaluator.max_iterations)
        faults = [*faults, jax.vmap(lambda flag: find(~flag, message))(converged), jax.vmap(scales.overflow)(values)]
        # Fair bets without end have a total of zero, whatever their gross is.
        if endless is not None and not self.gross:
            faults.append(jax.vmap(self._endless_fault, 1)(endless))
        return values, faults

    def _endless_fault(self, endless: Float[Array, " S"]) -> Fault:
        counts = self.per_state or self.tables.dynamics.initial_probability > 0
        reason = "infinite or undefined: the episode may go on for ever while rewards keep coming"
        return find(counts & (endless > 0), failures.endless("{}", reason))

    def finish(self, plan: Groups, items: PyTree) -> tuple[PyTree, list[Fault]]:
        values, faults = untile_policies(items, self.policies)
        _, undiscounted = self.evaluator.discount()
        return values, [*undiscounted, *faults]


def gross_values(job: Evaluation, spread: scales.Spread, like: Array) -> Array:
    """The job's gross values if rewards may cancel. If that is known only at run time and they cannot, zeros."""
    arrays, rest = eqx.partition(replaced(job, gross=True), eqx.is_inexact_array)
    gross_job = eqx.combine(jax.lax.stop_gradient(arrays), rest)
    if is_traced(spread.may_cancel):
        return _run_if(jnp.asarray(spread.may_cancel), gross_job, jnp.zeros_like(like))
    return schedule.run(gross_job, progress=False)


@compiled
def _run_if(needed: Array, job: Evaluation, otherwise: Array) -> Array:
    return jax.lax.cond(needed, lambda: schedule.run(job, progress=False).astype(otherwise.dtype), lambda: otherwise)
