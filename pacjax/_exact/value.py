"""`exact_value`: policy evaluation by dynamic programming."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from pacjax._base import schedule
from pacjax._base.backend import on_cpu
from pacjax._base.checks import Fault, as_count, find
from pacjax._base.jobs import AbstractJob, Groups
from pacjax._exact import chain, product
from pacjax._models.average import ENDS, AverageReward
from pacjax._models.game import MarkovGame
from pacjax._models.interface import AbstractModel, as_model
from pacjax._models.mdp import MDP, AbstractMDPView
from pacjax._models.pomdp import POMDP
from pacjax._simulate.tiling import tile_policies, untile_policies
from pacjax._simulate.verbs import Policies
from pacjax.policies._combined import NonStationary
from pacjax.policies._controller import Controller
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
        model: a tabular model. For `AverageReward` and no horizon the result is the gain. Beyond 512 states
            that converges only if the gain is the same from every state.
        policies: any policies with finite memory. For those with memory, or a hidden state, the
            system is over pairs of a state and a node.
        horizon: the number of rewards to count, or `None` for all, which needs a discount below 1.
        per_state: give the value from each first state, on an axis after the batch.
        max_iterations: the most terms of the series. Reaching it unconverged raises.
        progress: show a bar in calls that take more than two seconds.
    """
    horizon = None if horizon is None else as_count("horizon", horizon, least=0)
    most = as_count("max_iterations", max_iterations)

    def run(tables: Any, steps: int | None, average: bool = False) -> Array:
        return schedule.run(
            _Evaluation(tables, as_policy(policies), steps, per_state, most, average), progress=progress
        )

    if not isinstance(model, AverageReward):
        return run(as_tabular(model), horizon)
    tables = as_tabular(model.model).with_discount(1.0)
    if product.dynamics(tables).terminates:
        raise ValueError(ENDS)
    if horizon is None:
        return run(tables, None, average=True)
    burn_in = model.burn_in(horizon)
    return (run(tables, horizon) - run(tables, burn_in)) / (horizon - burn_in)


def as_tabular(model: Any) -> MDP | POMDP | MarkovGame:
    model = model.mdp if isinstance(model, AbstractMDPView) else as_model(model)
    if isinstance(model, AverageReward):
        raise TypeError("This is for discounted returns, not AverageReward.")
    if not isinstance(model, MDP | POMDP | MarkovGame):
        raise TypeError(f"Exact values need transition tables, which a {type(model).__name__} lacks. Use evaluate.")
    return model


def as_mdp(model: Any) -> MDP:
    model = as_tabular(model)
    if not isinstance(model, MDP):
        raise TypeError(f"This needs an MDP, not a {type(model).__name__}. A POMDP's `mdp` has its state in view.")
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


def _on_states(model: AbstractModel, policies: AbstractPolicy) -> bool:
    """Whether the state alone, with the time, decides what happens next."""
    return isinstance(model, MDP) and not isinstance(policies, Controller)


def _dimensions(model: MDP | POMDP | MarkovGame, policies: AbstractPolicy) -> tuple[int, int]:
    """The number of unknowns for one policy, and the size of the largest array in a sweep."""
    mdp = product.dynamics(model)
    if _on_states(model, policies):
        return mdp.num_states, mdp.successor.size
    first = tile_policies(policies, jnp.int32(0), 1)[0].reshape()
    one = eqx.filter_eval_shape(lambda: product.machine(model, model.bind(first)[0]))
    return mdp.num_states * len(one.start), product.entries(model, one)


def exact_work(model: MDP | POMDP | MarkovGame, policy: AbstractPolicy) -> int:
    """About how many operations one policy's value takes."""
    size, entries = _dimensions(model, policy)
    return size * (size**2 + entries) if size <= chain.DENSE_UP_TO else 400 * entries


class _Evaluation(AbstractJob):
    model: MDP | POMDP | MarkovGame
    policies: AbstractPolicy
    horizon: int | None = eqx.field(static=True)
    per_state: bool = eqx.field(static=True)
    max_iterations: int = eqx.field(static=True)
    average: bool = eqx.field(static=True)

    @property
    def _mdp(self) -> MDP:
        return product.dynamics(self.model)

    @property
    def _endless(self) -> bool:
        return self.horizon is None and not self.average

    @property
    def _on_states(self) -> bool:
        return _on_states(self.model, self.policies)

    @property
    def work(self) -> int:
        sweeps = 512 if self._mdp.num_states > chain.DENSE_UP_TO else 256
        return self.policies.size * self._mdp.successor.size * (self.horizon or sweeps) // (8 if self._on_states else 1)

    def plan(self, streams: int) -> Groups:
        (size, entries), count = _dimensions(self.model, self.policies), self.policies.size
        dense = chain.GAINS_DENSE_UP_TO if self.average else chain.DENSE_UP_TO
        entries = max(entries, size**2 * (size <= dense and self.horizon is None))
        most = min(max(16, 2**17 // entries), 2**25 // entries) if on_cpu() else 2**27 // entries
        return Groups.of(count, most, streams)

    def item(self, plan: Groups, index: Int[Array, ""]) -> PyTree:
        mdp = endless(self._mdp)[0] if self._endless else self._mdp
        tables, faults = over_policies(self.model.bind, tile_policies(self.policies, index, plan.size)[0])()
        values, converged = (self._by_state if self._on_states else self._by_product)(mdp, tables)
        if converged is not None:
            faults.append(jax.vmap(partial(find, message=unconverged(self.max_iterations)))(~converged))
        if not self.per_state:
            values = jnp.tensordot(mdp.initial_probability, values, 1, precision="highest")
        return values.swapaxes(0, 1) if self.per_state else values, faults

    def _values(self, process: chain.AbstractChain, spent: int = 0) -> tuple[chain.Values, Array | None]:
        if self.horizon is None:
            return (chain.gains if self.average else chain.values)(process, self.max_iterations)
        return chain.truncated_values(process, self.horizon - spent), None

    def _by_state(self, mdp: MDP, tables: Any) -> tuple[Float[Array, "S P"], Array | None]:
        stages = tables.stages if isinstance(tables, NonStationary) else tables.reshape(-1, 1)
        stages = stages.as_tabular(mdp.num_actions).probabilities
        last = stages.shape[1] - 1 if self.horizon is None else min(stages.shape[1] - 1, self.horizon)
        values, converged = self._values(chain.PolicyChain(mdp, stages[:, last]), last)

        def step_back(values: chain.Values, probabilities: Float[Array, "P S A"]) -> tuple[chain.Values, None]:
            process = chain.PolicyChain(mdp, probabilities)
            return process.ahead(values) + (0 if self.average else process.reward), None

        if last:
            values = jax.lax.scan(step_back, values, stages[:, :last].swapaxes(0, 1), reverse=True)[0]
        return values, converged

    def _by_product(self, mdp: MDP, tables: Any) -> tuple[Float[Array, "S P *players"], Array | None]:
        _, sensor, rewards = product.hidden_parts(self.model)
        machines = over_policies(partial(product.machine, self.model), tables)()
        machines = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), machines)

        def of_reward(reward: Float[Array, "S A"]) -> tuple[Float[Array, "S P"], Array | None]:
            process = product.ProductChain(mdp, sensor, machines, reward)
            values, converged = self._values(process)
            return process.from_each_state(values), converged

        values, converged = jax.vmap(of_reward, -1, -1)(rewards)
        converged = None if converged is None else converged.all(-1)
        if not isinstance(self.model, MarkovGame):
            return values[..., 0], converged
        return jnp.broadcast_to(values, (*values.shape[:2], self.model.num_players)), converged

    def finish(self, plan: Groups, items: PyTree) -> tuple[PyTree, list[Fault]]:
        values, faults = untile_policies(items, self.policies)
        return values, [endless(self._mdp)[1], *faults] if self._endless else faults
