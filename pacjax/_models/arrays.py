"""A POMDP as the matrices T, O and R of the textbooks, in float64 on the host."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import scipy
from jaxtyping import Float, Int

from pacjax._models.tables import STATE_BITS, per_outcome
from pacjax._sampling.distribution import Distribution
from pacjax.rewards import Random

if TYPE_CHECKING:
    from pacjax._models.pomdp import POMDP
else:
    POMDP = Any  # That module imports this one.

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Matrices: TypeAlias = tuple["csr_array", ...]


class Arrays(NamedTuple):
    """What `POMDP.arrays` gives."""

    transitions: Float[np.ndarray, "S A S"] | Matrices
    observations: Float[np.ndarray, "A S O"] | Matrices
    rewards: Float[np.ndarray, "S A"]


def chances(law: Distribution) -> Float[np.ndarray, "*rows width"]:
    """The probabilities, with the digits that their thresholds keep and float32 has lost."""
    rounded = np.asarray(law.probability)
    drawn = np.diff(np.asarray(law.thresholds).astype(float), prepend=0) / 2**32
    # A threshold is good to 2^-32, which says less of a small probability than its own float does.
    reach = 2 * float(np.finfo(rounded.dtype).eps)
    held = rounded.astype(float)
    refined = np.clip(drawn, held * (1 - reach), held * (1 + reach))
    return refined / refined.sum(-1, keepdims=True)


def first_state(pomdp: POMDP) -> Float[np.ndarray, " S"]:
    """The law of the first state."""
    initial = pomdp.mdp.initial
    if isinstance(initial, Distribution):
        return chances(initial)
    return (np.arange(pomdp.num_states) == int(initial)).astype(float)


def transition_matrices(pomdp: POMDP) -> Matrices:
    """For each action, the chance of going from one state to another with the episode still running."""
    successor = np.asarray(pomdp.mdp.successor)
    going_on = np.where(successor < 0, 0, chances(pomdp.mdp.moves))
    next_state = successor & STATE_BITS
    return tuple(_matrix(next_state[:, a], going_on[:, a], pomdp.num_states) for a in range(pomdp.num_actions))


def observation_matrices(pomdp: POMDP) -> Matrices:
    """For each action, the chance of each observation in each end state."""
    tables = zip(np.asarray(pomdp.sensor.signal), chances(pomdp.sensor.chances), strict=True)
    matrices = tuple(_matrix(signal, chance, pomdp.num_observations) for signal, chance in tables)
    return matrices * (pomdp.num_actions // len(matrices))


def expected_rewards(pomdp: POMDP, *, absolute: bool = False) -> Float[np.ndarray, "S A"]:
    """The mean reward of each action in each state, or the mean of its size."""
    mdp = pomdp.mdp
    counted = np.abs if absolute else np.asarray
    if pomdp.observed_rewards is None:
        mean = mdp.rewards.mean if isinstance(mdp.rewards, Random) else mdp.rewards
        return (chances(mdp.moves) * counted(per_outcome(np.asarray(mean, float)))).sum(-1)

    row = np.asarray(pomdp.observed_rewards.row)
    table = counted(np.asarray(pomdp.observed_rewards.table, float))
    signal = np.asarray(pomdp.sensor.signal)
    signal_chances = chances(pomdp.sensor.chances)
    actions = np.arange(pomdp.num_actions)[None, :, None] % len(signal)
    next_state = np.asarray(mdp.successor) & STATE_BITS
    by_outcome = np.zeros(row.shape)
    for column in range(signal.shape[-1]):  # One at a time, to save memory.
        place = (actions, next_state, column)
        by_outcome += signal_chances[place] * table[row, signal[place]]
    return (chances(mdp.moves) * by_outcome).sum(-1)


def arrays_of(pomdp: POMDP, *, sparse: bool) -> Arrays:
    transitions = transition_matrices(pomdp)
    observations = observation_matrices(pomdp)
    rewards = expected_rewards(pomdp)
    if sparse:
        return Arrays(transitions, observations, rewards)

    entries = pomdp.num_states * pomdp.num_actions * (pomdp.num_states + pomdp.num_observations)
    if entries > 2**28:
        raise ValueError(f"The dense arrays would take {entries / 2**27:,.1f} GiB. Pass sparse=True.")
    return Arrays(
        transitions=np.stack([matrix.toarray() for matrix in transitions], axis=1),
        observations=np.stack([matrix.toarray() for matrix in observations]),
        rewards=rewards,
    )


def _matrix(column: Int[np.ndarray, "S width"], chance: Float[np.ndarray, "S width"], columns: int) -> "csr_array":
    row, place = np.nonzero(chance)
    return scipy.sparse.csr_array((chance[row, place], (row, column[row, place])), shape=(len(chance), columns))
