"""The score-function gradient, for policies whose choices are discrete draws."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pacjax._base.checks import refuse_gradient
from pacjax._base.functions import call
from pacjax._models.average import undecorated
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.loop import Record
from pacjax._simulate.verbs import Policies, as_scenarios, recorded
from pacjax.policies._combined import Mixture, NonStationary
from pacjax.policies._controller import Controller
from pacjax.policies._functions import Categorical, Recurrent, as_policy
from pacjax.policies._interface import AbstractPolicy, Shared, map_batched, over_policies
from pacjax.policies._profile import Profile
from pacjax.policies._tables import Deterministic, Softmax, Tabular


def score_function_value(model: AbstractModel, policies: Policies, scenarios: Scenarios) -> Float[Array, "*batch"]:
    """The estimate of `evaluate`, in a form whose `jax.grad` is an unbiased estimate of the value's gradient.

    That gradient is the mean over scenarios of `sum_t (G_t - b_t) * grad log P(choices at step t)`. G_t is the
    discounted reward from step t on, and the baseline b_t is its mean over the other scenarios still running.
    Policies must draw their actions from probabilities: tables, mixtures, controllers, `Categorical`, or
    `Recurrent` with `logits=True`. It holds all the trajectories in memory.
    """
    model, policies, scenarios = as_model(model), as_policy(policies), as_scenarios(scenarios)
    if not has_score(policies):
        raise TypeError(
            "A score function needs a policy that draws its actions from probabilities, such as Softmax or Categorical."
        )
    model = refuse_gradient(model, "score_function_value has a gradient with respect to the policies only.")
    return _surrogate(model, policies, scenarios)


def has_score(policy: AbstractPolicy) -> bool:
    if isinstance(policy, Profile):
        return all(map(has_score, policy.classes.value))
    if isinstance(policy, NonStationary):
        return has_score(policy.stages)
    if isinstance(policy, Recurrent):
        return policy.logits
    return isinstance(policy, Tabular | Softmax | Categorical | Mixture | Controller)


@eqx.filter_jit
def _surrogate(model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios) -> Float[Array, "*batch"]:
    flat = policies.reshape(-1)
    arrays, rest = eqx.partition(flat, eqx.is_inexact_array)
    totals, records = recorded(model, eqx.combine(jax.lax.stop_gradient(arrays), rest), scenarios, False, memory=True)
    weights = model.weights(jnp.arange(scenarios.horizon, dtype=jnp.uint32), scenarios.horizon)
    actions = getattr(undecorated(model), "num_actions", None)

    def of_policy(policy: AbstractPolicy, record: Record) -> Array:
        players = (1,) * (record.reward.ndim - 2)
        alive = record.alive.reshape(*record.alive.shape, *players)
        ahead = jax.lax.cumsum(record.reward * weights.reshape(-1, *players), 1, reverse=True)
        others = (ahead.sum(0) - ahead) / jnp.maximum(alive.sum(0).astype(ahead.dtype) - 1, 1)
        score = jax.vmap(partial(_log_chances, policy, actions=actions))(
            record.memory, record.observation, record.action
        )
        change = jnp.where(record.alive, score - jax.lax.stop_gradient(score), 0).reshape(alive.shape)
        return (change * (ahead - others)).sum(1).mean(0)

    value = totals.mean(1) + over_policies(of_policy, flat, (0,))(records)
    return value.reshape(*policies.batch_shape, *value.shape[1:])


def _log_chances(policy: Any, memory: PyTree, seen: PyTree, action: PyTree, actions: Any) -> Float[Array, " T"]:
    """The log probability of each step's choices on one trajectory. `memory` has one more step than the others."""
    if isinstance(policy, Profile):
        return sum(map(_log_chances, policy.members, memory, seen, action, actions), jnp.zeros(()))
    if isinstance(policy, Recurrent):

        def step(memory: PyTree, observation: PyTree) -> tuple[PyTree, Array]:
            logits, later = call(policy.cell.held, policy.cell.parameters, memory, observation)
            return jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), later, memory), logits

        return _log_of(jax.nn.softmax(jax.lax.scan(step, jax.tree.map(lambda x: x[0], memory), seen)[1]), action)
    if isinstance(policy, Controller):
        nodes, links = memory // policy.remembered_actions, policy.links
        row = memory[:-1] * (policy.num_observations + 1) + seen
        first = _log_entry(policy.start, jnp.zeros(1, jnp.int32), nodes[:1])
        steps = _log_entry(links.value if isinstance(links, Shared) else links, row, nodes[1:])
        return (steps + _log_entry(policy.output, nodes[1:], action)).at[:1].add(first)

    def chances(stage: Any, observation: PyTree) -> Array:
        one = map_batched(lambda x: x[stage], policy.stages) if isinstance(policy, NonStationary) else policy
        return one.probabilities_at(observation, actions)

    return _log_of(jax.vmap(chances)(memory[:-1] if isinstance(policy, NonStationary) else None, seen), action)


def _log_entry(table: Tabular | Deterministic, row: Array, column: Array) -> Array:
    return jnp.zeros(row.shape) if isinstance(table, Deterministic) else _log(table.probabilities[row, column])


def _log_of(chances: Float[Array, "T A"], action: Array) -> Array:
    return _log(jnp.where(action[:, None] == jnp.arange(chances.shape[-1]), chances, 0).sum(-1))


def _log(chance: Array) -> Array:
    """Steps after the end of an episode may hold choices that were never possible."""
    return jnp.log(jnp.where(chance > 0, chance, 1))
