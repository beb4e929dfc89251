"""Read the current policy that an agent gives."""

from typing import NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from pacjax._base.checks import in_range, real_dtype
from pacjax._base.functions import assemble
from pacjax._explore.in_place import has_nan
from pacjax._explore.trial import Trial
from pacjax.policies._combined import NonStationary
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._tables import Deterministic, Table, Tabular, is_markov

_ROW_SUM_WITHIN = 1e-3


class Current(NamedTuple):
    """One run's policy."""

    policy: AbstractPolicy
    probabilities: Float[Array, "*steps S A"] | None
    """For an MDP, unless no such table describes the policy."""
    is_bad: Bool[Array, ""]


def read_policy(given: PyTree, trial: Trial, culprit: str) -> Current:
    """What the method `culprit` returned, which is not `None`."""
    if isinstance(given, AbstractPolicy):
        return _of_policy(given, trial, culprit)
    if not eqx.is_array(given):
        raise TypeError(f"{culprit} must return an array, a policy or None, not {type(given).__name__}.")
    return _of_table(given, trial, culprit)


def _of_policy(policy: AbstractPolicy, trial: Trial, culprit: str) -> Current:
    if policy.batch_shape:
        raise ValueError(f"{culprit} must return one policy, not a batch of shape {policy.batch_shape}.")
    is_staged = isinstance(policy, NonStationary) and policy.is_discrete
    if trial.mdp is None or not (is_staged or is_markov(policy)):
        return Current(policy, None, is_bad=jnp.asarray(False))
    fitted, faults = trial.mdp.fit(policy)
    table = cast(Table, fitted.stages if isinstance(fitted, NonStationary) else fitted)
    probabilities = jnp.asarray(table.as_tabular(trial.mdp.num_actions).probabilities)
    is_bad = has_nan([probabilities])
    for fault in faults:
        is_bad |= fault.found.any()
    return Current(policy, probabilities, is_bad)


def _of_table(table: Array, trial: Trial, culprit: str) -> Current:
    mask = trial.problem.mask
    if mask is None:
        raise TypeError(f"{culprit} returned a table, which needs num_states and num_actions. Return a policy instead.")
    states, actions = mask.shape
    are_actions = not jnp.issubdtype(table.dtype, jnp.floating)
    wanted = (states,) if are_actions else (states, actions)
    is_staged = table.shape[1:] == wanted and len(table) > 0
    if table.shape != wanted and not is_staged:
        raise ValueError(
            f"{culprit} must return integers of shape {(states,)} or probabilities of shape {(states, actions)}, "
            f"after any axis for the steps, not {table.dtype} of shape {table.shape}."
        )
    time_limit = trial.episodes.objective.time_limit
    if is_staged and (time_limit is None or len(table) < time_limit):
        # The last stages were planned for an end that the value does not have.
        table = table[0]
        is_staged = False

    if are_actions:
        is_good = in_range(table, actions)
        stages = assemble(Deterministic, actions=table.astype(jnp.int32))
        probabilities = (stages.actions[..., None] == jnp.arange(actions)).astype(real_dtype())
    else:
        table = table.astype(real_dtype())
        is_good = (table >= 0).all(-1) & (jnp.abs(table.sum(-1) - 1) < _ROW_SUM_WITHIN)
        stages = Tabular.unchecked(table)
        probabilities = jnp.asarray(stages.probabilities)
    return Current(
        policy=assemble(NonStationary, stages=stages) if is_staged else stages,
        probabilities=None if trial.mdp is None else probabilities,
        is_bad=~is_good.all() | ((probabilities > 0) & ~mask).any(),
    )
