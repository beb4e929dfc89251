"""Ways to run an `Evaluation` that compile less than the general one, or nothing."""

from typing import cast

import numpy as np
from jaxtyping import Array, Float

from pacjax._base import schedule
from pacjax._base.checks import is_inside_jit, is_traced, owned, to_host
from pacjax._base.functions import replaced
from pacjax._base.splitting import split
from pacjax._exact.chain import DENSE_UP_TO
from pacjax._exact.evaluation import Evaluation
from pacjax._exact.evaluators import Endless, Finite
from pacjax._exact.host import small
from pacjax._exact.iteration import SERIES_ALONE
from pacjax._models.mdp import MDP
from pacjax.policies._interface import AbstractPolicy, behaves_as
from pacjax.policies._tables import Deterministic, Softmax, Tabular

_FEWEST_SUCCESSORS = 3


def run(job: Evaluation, progress: bool) -> Float[Array, "..."]:
    """The job's values, by the first method that suits it. The earlier ones compile less."""
    values = _if_small(job)
    if values is None:
        values = _if_mixing(job, progress)
    if values is None:
        values = schedule.run(_for_any_horizon(job), progress=progress)
    return values


def _if_mixing(job: Evaluation, progress: bool) -> Float[Array, "..."] | None:
    """The values of large chains that mix so fast that a few terms of their series suffice."""
    evaluator = job.evaluator
    mdp = job.tables.dynamics
    if not isinstance(evaluator, Endless) or evaluator.max_iterations <= SERIES_ALONE or _may_be_traced(job):
        return None
    if not job.tables.shows_state or mdp.num_states <= DENSE_UP_TO or not _mixes_fast(to_host(mdp)):
        return None
    try:
        return schedule.run(
            replaced(job, evaluator=replaced(evaluator, max_iterations=SERIES_ALONE)), progress=progress
        )
    except ValueError:  # The whole job will converge, or else find the same fault.
        return None


def _mixes_fast(mdp: MDP) -> bool:
    """A guess: whether a few random steps lead to states that are nearly all different, as they do not on a grid."""
    if mdp.terminates or mdp.wide is not None or mdp.successor.shape[-1] < _FEWEST_SUCCESSORS:
        return False
    states = np.zeros(1, int)
    while len(states) ** 2 < 16 * mdp.num_states:
        later = np.unique(np.asarray(mdp.successor)[states])
        if len(later) < 2 * len(states):
            return False
        states = later
    return True


def _may_be_traced(job: Evaluation) -> bool:
    """A user's function can close over a tracer."""
    parts = split(job.policies)
    return is_traced(job) or is_inside_jit() or bool(parts.bodies) or parts.is_opaque


def _for_any_horizon(job: Evaluation) -> Evaluation:
    """The job with its horizon as data, unless a derivative may be wanted."""
    if not isinstance(job.evaluator, Finite) or _may_be_traced(job):
        return job
    return replaced(job, evaluator=replaced(job.evaluator, span=job.evaluator.span.as_data()))


def _if_small(job: Evaluation) -> Float[Array, "..."] | None:
    """The values of a few tables on a small MDP, with nothing compiled. Whatever is amiss is left for the job."""
    evaluator = job.evaluator
    is_plain = job.tables.shows_state and behaves_as(job.policies, Tabular, Deterministic, Softmax)
    if not is_plain or not isinstance(evaluator, Endless | Finite) or is_traced(job):
        return None
    span, terminal = (evaluator.span, evaluator.terminal) if isinstance(evaluator, Finite) else (None, None)
    discount = evaluator.objective.discount
    if not small.suits(job.tables.dynamics, discount, span, job.policies.size):
        return None
    mdp = to_host(job.tables.dynamics)
    probabilities = _as_probabilities(to_host(job.policies), mdp)
    if probabilities is None:
        return None

    values = (
        small.Small.of(mdp, discount).values(probabilities, span, None if terminal is None else np.asarray(terminal)).T
    )
    if not job.per_state:
        values = values @ np.asarray(mdp.initial_probability)
    with np.errstate(over="ignore"):
        values = values.reshape(job.policies.batch_shape + values.shape[1:]).astype(mdp.probability.dtype)
    return owned(values) if np.isfinite(values).all() else None


def _as_probabilities(policies: AbstractPolicy, mdp: MDP) -> Float[np.ndarray, "P S A"] | None:
    """In proportion to the probabilities; `None` if the policies do not fit the model."""
    if isinstance(policies, Deterministic):
        table = np.equal.outer(policies.actions, np.arange(mdp.num_actions)).astype(np.float64)
    elif isinstance(policies, Softmax):
        logits = np.asarray(policies.logits, np.float64)
        table = np.exp(logits - logits.max(-1, keepdims=True))
    else:
        table = np.asarray(cast(Tabular, policies).probabilities)
    available = np.asarray(mdp.available)
    if table.shape[-2:] != available.shape:
        return None
    table = table.reshape(-1, *available.shape)
    return table if table.any(-1).all() and not table[:, ~available].any() else None
