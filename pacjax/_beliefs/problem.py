"""A POMDP in the form that the solver works on: float64 matrices on the host, and rewards of which more is better.

A belief is a row of S numbers. It need not sum to 1: its total is then the discounted chance of getting there, and
every value scales with it.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse import csr_array

from pacjax._models import arrays
from pacjax._models.pomdp import POMDP

Beliefs: TypeAlias = Float[np.ndarray, "_beliefs _states"]
Indices: TypeAlias = Int[np.ndarray, " _count"]
Values: TypeAlias = Float[np.ndarray, " _count"]

_DENSE_FROM = 0.05
"""The share of entries from which a dense product is faster than a sparse one."""
_NEGLIGIBLE = 1e-12


class Signal(NamedTuple):
    """The states in which one observation can be made, and its chance in each of them after each action."""

    states: Int[np.ndarray, " D"]
    likelihood: Float[np.ndarray, "A D"]


class Branch(NamedTuple):
    """What some beliefs become once one observation is made, over the only states that it leaves possible."""

    observation: int
    rows: Int[np.ndarray, " n"]
    states: Int[np.ndarray, " D"]
    beliefs: Float[np.ndarray, "n D"]


@dataclasses.dataclass(frozen=True)
class Problem:
    """The tables. If the first state is observed, one more state and step stand for the moment before that.

    Attributes:
        moves: for each action, the discount times the chance of each next state, with the episode still running.
        products: the same, but dense if that is faster.
        sensors: for each action, the chance of each observation in each end state.
        signals: the same by observation.
        emissions: positive where an end state can give an observation after some action.
        reward: in multiples of `unit`, which is the size of a usual reward, and negative for costs.
        slack: what is taken from each reward for the lower bound, and added for the upper, to cover all rounding.
        start: the first belief.
        reach: at least the sum of the weights of all steps. An error made at every step grows by this factor.
        steps: how many steps count, or `None` if all do.
    """

    moves: tuple[csr_array, ...]
    products: tuple[csr_array | np.ndarray, ...]
    sensors: tuple[csr_array, ...]
    signals: tuple[Signal, ...]
    emissions: csr_array
    reward: Float[np.ndarray, "A S"]
    slack: Float[np.ndarray, "A S"]
    unit: float
    start: Float[np.ndarray, " S"]
    reach: float
    steps: int | None

    @classmethod
    def of(cls, pomdp: POMDP, discount: float, sign: int, steps: int | None) -> "Problem":
        moves = [discount * matrix for matrix in arrays.transition_matrices(pomdp)]
        sensors = list(arrays.observation_matrices(pomdp))
        reward = arrays.expected_rewards(pomdp).T
        gross = arrays.expected_rewards(pomdp, absolute=True).T
        start = arrays.first_state(pomdp)
        reach = min(math.inf if discount == 1 else 1 / (1 - discount), steps or math.inf)

        if not pomdp.sensor.blind_start:
            moves = [_with_last_row(matrix, start, columns=len(start) + 1) for matrix in moves]
            sensors = [_with_last_row(matrix, np.zeros(0), columns=pomdp.num_observations) for matrix in sensors]
            reward = np.pad(reward, ((0, 0), (0, 1)))
            gross = np.pad(gross, ((0, 0), (0, 1)))
            start = np.append(np.zeros_like(start), 1)
            reach += 1
            steps = steps and steps + 1

        # The model has rounded its rewards once. The solver rounds each sum, of terms no larger than a value can be.
        size = _usual_size(gross)
        stored = float(np.finfo(pomdp.mdp.probability.dtype).eps) / 2 * gross
        terms = pomdp.mdp.max_width + pomdp.num_observations + 4
        computed = terms * 2.0**-53 * gross.max() * reach
        return cls(
            moves=tuple(moves),
            products=tuple(map(_fastest, moves)),
            sensors=tuple(sensors),
            signals=_signals(sensors, len(start), pomdp.num_observations),
            emissions=sum(sensors[1:], sensors[0]),
            reward=sign * reward / size,
            slack=(stored + computed) / size,
            unit=sign * size,
            start=start,
            reach=reach,
            steps=steps,
        )

    @property
    def num_actions(self) -> int:
        return len(self.moves)

    @property
    def num_states(self) -> int:
        return len(self.start)

    @property
    def num_observations(self) -> int:
        return len(self.signals)

    @property
    def num_stages(self) -> int:
        """How many steps have values of their own. Without a limit, all steps are the one stage 0."""
        return self.steps or 1

    def stage_after(self, stage: int) -> int:
        """The next stage, which after the last step is `num_stages`."""
        return 0 if self.steps is None else stage + 1

    def predicted(self, beliefs: Beliefs, actions: Indices) -> Beliefs:
        """Each belief after its action, before anything is observed."""
        priors = np.empty_like(beliefs)
        for action, rows in groups(actions):
            priors[rows] = beliefs[rows] @ self.products[action]
        return priors

    def branches(self, priors: Beliefs, actions: Indices) -> Iterator[Branch]:
        """Split predicted beliefs by observation. Those that cannot happen are left out."""
        occupied = np.any(priors, axis=0)
        for observation in np.unique(self.emissions[np.flatnonzero(occupied)].indices):
            signal = self.signals[observation]
            held = occupied[signal.states]
            states = signal.states[held]
            beliefs = priors[:, states] * signal.likelihood[:, held][actions]
            rows = np.flatnonzero(beliefs @ np.ones(len(states)))
            if len(rows):
                yield Branch(int(observation), rows, states, beliefs[rows])


def groups(labels: Indices) -> Iterator[tuple[int, Indices]]:
    """Each label that occurs, and its places."""
    for label in np.flatnonzero(np.bincount(labels)):
        yield int(label), np.flatnonzero(labels == label)


def normalised(beliefs: Beliefs) -> Beliefs:
    """Beliefs to work at. They sum to 1 but for tiny entries, which would only slow the arithmetic."""
    shares = beliefs / np.maximum(beliefs.sum(1, keepdims=True), np.finfo(float).tiny)
    shares[shares < _NEGLIGIBLE] = 0
    return shares


def distinct(beliefs: Beliefs) -> Indices:
    """The first place of each set of nearly equal beliefs."""
    _, first = np.unique(fingerprints(beliefs).round(9), return_index=True)
    return first


def fingerprints(beliefs: Beliefs) -> Values:
    """A sum so irregular that different beliefs almost never share it. If two do, that costs only progress."""
    return beliefs @ np.sin(np.arange(1, beliefs.shape[1] + 1) ** 2.0)


def as_keys(rows: np.ndarray) -> np.ndarray:
    """Each row as one item, which `np.unique` sorts many times faster than it does along an axis."""
    return np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]


def _usual_size(gross: Float[np.ndarray, "A S"]) -> float:
    """A power of two near the smaller rewards. Tolerances are relative to it, so that a huge penalty loosens none."""
    if not gross.any():
        return 1.0
    usual = max(np.quantile(gross[gross > 0], 0.25), 1e-12 * gross.max())
    return 2.0 ** math.floor(math.log2(usual))


def _with_last_row(matrix: csr_array, row: Values, columns: int) -> csr_array:
    places = np.flatnonzero(row)
    parts = np.append(matrix.data, row[places]), np.append(matrix.indices, places)
    starts = np.append(matrix.indptr, matrix.nnz + len(places))
    return csr_array((*parts, starts), shape=(len(starts) - 1, columns))


def _fastest(matrix: csr_array) -> csr_array | np.ndarray:
    # A call to SciPy costs as much as a small dense product.
    size = (len(matrix.indptr) - 1) ** 2
    return matrix.toarray() if size <= 2**16 or matrix.nnz >= _DENSE_FROM * size else matrix


def _signals(sensors: list[csr_array], num_states: int, num_observations: int) -> tuple[Signal, ...]:
    by_observation = sparse.vstack(sensors).tocsc()
    signals = []
    for observation in range(num_observations):
        entries = slice(*by_observation.indptr[observation : observation + 2])
        actions, states = np.divmod(by_observation.indices[entries], num_states)
        possible, places = np.unique(states, return_inverse=True)
        likelihood = np.zeros((len(sensors), len(possible)))
        likelihood[actions, places] = by_observation.data[entries]
        signals.append(Signal(possible, likelihood))
    return tuple(signals)
