"""The exact values of greedy policies, found after the runs from the action values that they had at each checkpoint.

On a small model NumPy does this in milliseconds, while a solver inside the runs' loop takes half a second to compile.
"""

import numpy as np
from jaxtyping import Array, Float

from pacjax._base.checks import is_traced, to_device, to_host
from pacjax._base.compiling import compiled
from pacjax._exact.host import small
from pacjax._explore.tabular import even_ties
from pacjax._explore.trial import Trial

_MOST_ENTRIES = 2**21
_REPEATS = 8
"""About how many checkpoints in a row have one policy. If each has its own, NumPy takes some tenths of a second."""


def suits(trial: Trial, runs: int) -> bool:
    """Whether this many runs had better keep their action values."""
    mdp = trial.mdp
    objective = trial.episodes.objective
    if mdp is None or objective.time_limit is not None or is_traced((mdp, objective)):
        return False
    policies = runs * len(trial.checkpoints)
    fits = policies * mdp.num_states * mdp.num_actions <= _MOST_ENTRIES
    return fits and small.suits(mdp, objective.discount, None, policies // _REPEATS)


def greedy_values(trial: Trial, past_q: Float[Array, "*policies S A"]) -> Float[Array, "*policies"]:
    """The value of the policy that splits each table's ties evenly."""
    shape = past_q.shape[:-2]
    if is_traced(past_q):
        return _in_program(trial, past_q.reshape(-1, *past_q.shape[-2:])).reshape(shape)
    assert trial.mdp is not None
    mdp = to_host(trial.mdp)
    q = np.asarray(past_q).reshape(-1, *past_q.shape[-2:])
    # NumPy is slow to reduce a short last axis.
    is_best = q == np.maximum.reduce(np.moveaxis(q, -1, 0).copy())[..., None]
    is_new = np.append(True, (is_best[1:] != is_best[:-1]).reshape(len(q) - 1, q[0].size).any(-1))
    by_state = small.Small.of(mdp, trial.episodes.objective.discount).values(is_best[is_new].astype(float), None, None)
    values = np.asarray(mdp.initial_probability) @ by_state
    return to_device(values[is_new.cumsum() - 1].reshape(shape).astype(q.dtype))


@compiled
def _in_program(trial: Trial, q: Float[Array, "P S A"]) -> Float[Array, " P"]:
    return trial.greedy(even_ties(q)).value
