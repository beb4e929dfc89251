"""How fast the chains of an MDP forget their start, for certificates of the average reward."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from pacjax._base.checks import is_traced
from pacjax._base.functions import replaced
from pacjax._guarantees.rewards import OFFER_OF_NORMAL, Uncertifiable
from pacjax._models.capabilities import bounds_of, mdp_of
from pacjax._models.interface import AbstractModel
from pacjax._objectives.average import Average
from pacjax._objectives.interface import AbstractObjective
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._tables import is_markov

_RATE_ROUNDING = 1e-6


def mixing_rate(mdp: AbstractModel) -> float:
    """Find a `rho` with which every memoryless policy mixes at `(1, rho)`.

    It is the largest total variation between two rows of transition probabilities (Dobrushin). For a large model
    it is one less the probability that all rows share (Doeblin), which is no smaller.

    Args:
        mdp: an MDP, or a model with such tables.

    Returns:
        The rate, or 1 if none is found.

    Raises:
        TypeError: if the model has no such tables.

    Examples:
        >>> round(pj.theory.mixing_rate(pj.MDP([[[0.9, 0.1]], [[0.2, 0.8]]], [0.0, 1.0])), 3)
        0.7
    """
    tables = mdp_of(mdp, "A mixing rate").padded()
    available = np.asarray(tables.available)
    successors = np.asarray(tables.next_state)[available]
    chances = np.asarray(tables.probability, float)[available]
    count = len(chances)
    row = np.broadcast_to(np.arange(count)[:, None], chances.shape)
    moves = scipy.sparse.csc_array((chances.ravel(), (row.ravel(), successors.ravel())), (count, tables.num_states))
    if count**2 * tables.num_states > 2**28:
        rate = 1 - moves.min(0).sum()
    else:
        rate = scipy.spatial.distance.pdist(moves.toarray(), "cityblock").max(initial=0) / 2
    return min(1.0, float(rate) + _RATE_ROUNDING)


def with_mixing(model: AbstractModel, batches: tuple[AbstractPolicy, ...]) -> AbstractObjective:
    """The model's objective. An average that states no mixing bound gets the one that the tables give."""
    objective = model.objective
    if not isinstance(objective, Average):
        return objective
    tables = model.tables()
    declared = bounds_of(model)
    if tables is None and (declared is None or declared.reward_range is None):
        need = "A certificate of the average reward needs the Simulator's reward_range."
        raise Uncertifiable(f"{need} {OFFER_OF_NORMAL}")
    if objective.mixing is not None:
        return objective
    if tables is not None and tables.shows_state and not is_traced(tables) and all(map(is_markov, batches)):
        with jax.ensure_compile_time_eval():  # A horizon is taken from it, under a caller's jit too.
            rate = mixing_rate(tables)
            if rate < 1:
                return replaced(objective, mixing=jnp.array([1.0, rate]))
    raise Uncertifiable(
        "A rare trap can lie beyond any horizon, so a certificate of the average reward needs a mixing bound, and "
        "none follows from this model: pass AverageReward(model, mixing=(C, rho)). The mean over a fixed number of "
        f"steps, Windowed(model, steps, warm_up), needs no mixing bound. {OFFER_OF_NORMAL}"
    )
