"""How fast the chains of an MDP forget their start."""

import numpy as np
from scipy import sparse
from scipy.spatial import distance

from pacjax._base.checks import is_traced
from pacjax._exact.value import as_tabular
from pacjax._guarantees.rewards import Uncertifiable
from pacjax._models.average import AverageReward
from pacjax._models.mdp import MDP
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._tables import is_markov


def mixing_rate(mdp: MDP) -> float:
    """A `rho` with which every memoryless policy mixes at `(1, rho)`; 1 if none is found.

    It is the largest total variation between two rows of transition probabilities (Dobrushin). For a large model
    it is one less the probability that all rows share (Doeblin), which is no smaller.
    """
    if not isinstance(mdp, MDP):
        raise TypeError(f"A mixing rate needs an MDP, not a {type(mdp).__name__}.")
    available = np.asarray(mdp.available)
    successors, chances = np.asarray(mdp.next_state)[available], np.asarray(mdp.probability, float)[available]
    row = np.broadcast_to(np.arange(len(chances))[:, None], chances.shape)
    moves = sparse.csc_array((chances.ravel(), (row.ravel(), successors.ravel())), (len(chances), mdp.num_states))
    if len(chances) ** 2 * mdp.num_states > 2**28:
        return min(1.0, 1 - float(moves.min(0).sum()) + 1e-6)
    return min(1.0, float(distance.pdist(moves.toarray(), "cityblock").max(initial=0)) / 2 + 1e-6)


def with_mixing(model: AverageReward, batches: tuple[AbstractPolicy, ...]) -> AverageReward:
    if model.mixing is not None:
        return model
    inner = as_tabular(model.model) if model.is_tabular else None
    if isinstance(inner, MDP) and not is_traced(inner) and all(map(is_markov, batches)):
        rate = mixing_rate(inner)
        if rate < 1:
            return AverageReward(model.model, burn_in=model.fixed_burn_in, mixing=(1.0, rate))
    raise Uncertifiable(
        "A rare trap can lie beyond any horizon, so a certificate of the average reward needs a mixing bound, and "
        "none follows from this model: pass AverageReward(model, mixing=(C, rho))."
    )
