"""Upper bounds that need no beliefs: QMDP and the fast informed bound (Hauskrecht 2000).

QMDP lets the agent see every later state. The fast informed bound shows it each state one step late.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from pacjax._beliefs.problem import Problem
from pacjax._beliefs.sweeps import Deadline, iterate

ActionValues: TypeAlias = Float[np.ndarray, "_states _actions"]
Expectation: TypeAlias = Callable[[ActionValues], Float[np.ndarray, " _states"]]
"""From the action values of the next step, what one action leads to in each state."""

_ERROR = 1e-9
"""How far above its limit the bound may stay, as a share of a usual reward."""
_MOST_SWEEPS = 100_000
_MOST_ENTRIES = 2**22


def informed_bound(problem: Problem, deadline: Deadline) -> Float[np.ndarray, "stages S A"]:
    """Values whose product with a belief is at least the optimal value of each action there."""
    return _solved(problem, [_one_step_late(problem, action) for action in range(problem.num_actions)], deadline)


def seeing_values(problem: Problem) -> Float[np.ndarray, "stages S A"]:
    """The action values of the MDP."""
    expectations = [lambda q, moves=moves: moves @ q.max(1) for moves in problem.products]
    return _solved(problem, expectations, Deadline())


def _solved(problem: Problem, expectations: list[Expectation], deadline: Deadline) -> Float[np.ndarray, "stages S A"]:
    reward = (problem.reward + problem.slack).T

    def sweep(q: ActionValues) -> ActionValues:
        return reward + np.stack([expectation(q) for expectation in expectations], axis=1)

    if problem.steps is None:
        # With a discount very near 1, rounding hides the slow part of any smaller residual from extrapolation.
        noise = min(2.0**-50 * problem.reach**2, 1e-6) * np.abs(reward).max()
        tolerance = max(_ERROR / problem.reach, noise)
        found = iterate(sweep, reward, tolerance, _MOST_SWEEPS, deadline)
        return found.above(problem.reach)[None]

    stages = [reward]
    while len(stages) < problem.steps:
        if deadline.has_passed:  # One more step adds no more than the largest reward.
            stages.append(stages[-1] + max(reward.max(), 0))
        else:
            stages.append(sweep(stages[-1]))
    return np.stack(stages[::-1])


def _one_step_late(problem: Problem, action: int) -> Expectation:
    """The sum over observations o of the largest, over next actions, of `moves @ (sensor[:, o] * q)`."""
    moves = problem.moves[action]
    sensor = problem.sensors[action]
    entries = np.diff(sensor.indptr)[moves.indices].sum()
    is_dense = isinstance(problem.products[action], np.ndarray)
    is_dense = is_dense and 8 * sensor.nnz >= problem.num_states * problem.num_observations
    if entries > _MOST_ENTRIES or is_dense:
        return _factored(problem, action)

    # A row for each state and observation that can follow it.
    transitions = moves.tocoo()
    seen = sensor[transitions.col].tocoo()
    state = transitions.row[seen.row].astype(np.int64)
    pairs, row = np.unique(state * problem.num_observations + seen.col, return_inverse=True)
    chance = transitions.data[seen.row] * seen.data
    joint = csr_array((chance, (row, transitions.col[seen.row])), shape=(len(pairs), problem.num_states))
    owner = pairs // problem.num_observations
    return lambda q: np.bincount(owner, largest(joint @ q), problem.num_states)


def _factored(problem: Problem, action: int) -> Expectation:
    """The same with no table of all the pairs of a next state and an observation."""
    num_states = problem.num_states
    moves = problem.products[action]
    by_observation = problem.sensors[action].tocsc()
    width = max(1, _MOST_ENTRIES // 16 // num_states)
    blocks = [by_observation[:, first : first + width] for first in range(0, problem.num_observations, width)]

    def expectation(q: ActionValues) -> Float[np.ndarray, " S"]:
        total = np.zeros(num_states)
        for block in blocks:
            weighted = q[:, :, None] * block.toarray()[:, None, :]
            total += (moves @ weighted.reshape(num_states, -1)).reshape(weighted.shape).max(1).sum(1)
        return total

    return expectation


def largest(q: Float[np.ndarray, "rows A"]) -> Float[np.ndarray, " rows"]:
    """`q.max(1)`, which NumPy is several times slower at along a short last axis."""
    return np.ascontiguousarray(q.T).max(0)
