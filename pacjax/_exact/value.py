"""`exact_value`: policy evaluation by dynamic programming."""

import dataclasses
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from pacjax._base import schedule
from pacjax._base.backend import ceil_div, even_size, on_cpu
from pacjax._base.checks import Fault, as_count, find
from pacjax._exact import chain
from pacjax._models.interface import AbstractModel, as_model
from pacjax._models.mdp import MDP, AbstractMDPView
from pacjax._simulate.tiling import tile_policies, untile_policies
from pacjax._simulate.verbs import Policies
from pacjax.policies._combined import NonStationary
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy, over_policies


def exact_value(
    model: AbstractModel,
    policies: Policies,
    horizon: int | None = None,
    *,
    per_state: bool = False,
    max_iterations: int = 100_000,
    progress: bool = True,
) -> Float[Array, "*batch"]:
    """Each policy's expected discounted return from the start, to within rounding error.

    Up to 128 states the linear system is solved directly. Beyond that its power series is summed
    on the sparse tables. It works under `jit`, `vmap` and `grad`.

    Args:
        model: a tabular model.
        policies: any policies that can be tabulated.
        horizon: the number of rewards to count, or `None` for all, which needs a discount below 1.
        per_state: give the value from each state, on a last axis.
        max_iterations: the most terms of the series. Reaching it unconverged raises.
        progress: show a bar in calls that take more than two seconds.
    """
    horizon = None if horizon is None else as_count("horizon", horizon, least=0)
    most = as_count("max_iterations", max_iterations)
    job = _Evaluation(as_tabular(model), as_policy(policies), horizon, per_state, most)
    return schedule.run(job, progress=progress)


def as_tabular(model: Any) -> MDP:
    model = model.mdp if isinstance(model, AbstractMDPView) else as_model(model)
    if not isinstance(model, MDP):
        raise TypeError(f"Exact values need transition tables, which a {type(model).__name__} lacks. Use evaluate.")
    return model


def has_exact_value(model: AbstractModel, policies: AbstractPolicy) -> bool:
    return model.is_tabular and policies.is_discrete


def endless(model: MDP) -> tuple[MDP, Fault]:
    """The model made safe to iterate on, and the fault if its discount is 1."""
    fault = find(model.discount >= 1, "With a discount of 1 the sum of all rewards may not exist: give a horizon.")
    return eqx.tree_at(lambda m: m.discount, model, jnp.where(fault.found, 0, model.discount)), fault


def unconverged(most: int) -> str:
    return f"The value did not converge in max_iterations={most:,}. Raise it, or give a horizon."


def from_start(model: MDP, values: chain.Values) -> Float[Array, " P"]:
    return (model.initial_probability[:, None] * values).sum(0)


@dataclasses.dataclass(frozen=True)
class _Groups:
    items: int
    size: int


class _Evaluation(schedule.AbstractJob):
    model: MDP
    policies: AbstractPolicy
    horizon: int | None = eqx.field(static=True)
    per_state: bool = eqx.field(static=True)
    max_iterations: int = eqx.field(static=True)

    @property
    def work(self) -> int:
        return self.policies.size * self.model.successor.size * (self.horizon or 64) // 8

    def plan(self, streams: int) -> _Groups:
        states, count = self.model.num_states, self.policies.size
        entries = max(self.model.successor.size, states**2 * (states <= chain.DENSE_UP_TO))
        most = min(max(16, 2**17 // entries), 2**25 // entries) if on_cpu() else 2**27 // entries
        size = even_size(count, min(most, ceil_div(count, max(1, streams))))
        return _Groups(ceil_div(count, size), size)

    def item(self, plan: _Groups, index: Int[Array, ""]) -> PyTree:
        model = self.model if self.horizon is not None else endless(self.model)[0]
        tables, faults = over_policies(model.bind, tile_policies(self.policies, index, plan.size)[0])()
        staged = isinstance(tables, NonStationary)
        stages = (tables.stages if staged else tables.reshape(plan.size, 1)).as_tabular(model.num_actions).probabilities
        last = stages.shape[1] - 1 if self.horizon is None else min(stages.shape[1] - 1, self.horizon)
        process = chain.PolicyChain(model, stages[:, last])
        if self.horizon is None:
            values, converged = chain.values(process, self.max_iterations)
            faults.append(jax.vmap(partial(find, message=unconverged(self.max_iterations)))(~converged))
        else:
            values = chain.truncated_values(process, self.horizon - last)

        def step_back(values: chain.Values, probabilities: Float[Array, "P S A"]) -> tuple[chain.Values, None]:
            process = chain.PolicyChain(model, probabilities)
            return process.reward + process.ahead(values), None

        if last:
            values = jax.lax.scan(step_back, values, stages[:, :last].swapaxes(0, 1), reverse=True)[0]
        return values.T if self.per_state else from_start(model, values), faults

    def finish(self, plan: _Groups, items: PyTree) -> tuple[PyTree, list[Fault]]:
        values, faults = untile_policies(items, self.policies)
        return values, faults if self.horizon is not None else [endless(self.model)[1], *faults]
