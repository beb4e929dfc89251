"""MDPs from the arrays of pymdptoolbox and QuantEcon."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from pacjax._base.checks import ArrayInput, as_array, is_traced, namespace
from pacjax._io.missing import as_mask, missing_actions
from pacjax._io.sparse import from_sparse, is_list, is_list_of_matrices
from pacjax._models.mdp import MDP

DiscreteDP: TypeAlias = Any
"""QuantEcon is optional, so its class cannot be named."""


def from_mdptoolbox(
    transitions: ArrayInput, reward: ArrayInput, discount: ArrayInput = 0.95, initial: ArrayInput = 0
) -> MDP:
    """An MDP from pymdptoolbox's arguments, whose first axis is the action.

    An action is masked in a state where its row is empty, or its reward is `-inf`.

    Args:
        transitions: `(A, S, S)`, or a list of dense or sparse `(S, S)` matrices.
        reward: an array of shape `(S,)`, `(S, A)` or `(A, S, S)`. Or a list with an entry for each action, which is
            a vector over the states or an `(S, S)` matrix.
        discount: in [0, 1].
        initial: a state, or `(S,)` probabilities.

    Returns:
        An `MDP`.

    Raises:
        ValueError: if a shape is wrong, a row is not a distribution, or a state has no action.

    Examples:
        >>> wait, cut = np.array([[0.0, 1], [0, 1]]), np.array([[1.0, 0], [1, 0]])
        >>> forest = pj.from_mdptoolbox([wait, cut], [[0, 1], [-np.inf, 5]], 0.5)
        >>> pj.solve(forest).policy.actions.tolist()
        [0, 1]
    """
    if not is_list_of_matrices(transitions):
        transitions = _dense("transitions", transitions)
        if transitions.ndim != 3 or not transitions.size:
            raise ValueError(f"transitions must have shape (A, S, S), not {transitions.shape}.")
        transitions = np.asarray(transitions)
    matrices = list(transitions)
    rewards = _toolbox_rewards(reward, states=np.shape(matrices[0])[0], actions=len(matrices))
    return from_sparse(matrices, rewards, discount, initial)


def _dense(name: str, value: ArrayInput) -> ArrayInput:
    return as_array(name, value.toarray() if sparse.issparse(value) else value)


def _toolbox_rewards(reward: ArrayInput, states: int, actions: int) -> ArrayInput:
    """As `from_sparse` takes them: by state, by state and action, or as a list of matrices."""
    vector_shapes = (states,), (states, 1), (1, states)
    # Unlike an array's, a list's first axis is the action, even if there are as many states.
    if is_list(reward) and len(reward) == actions and all(np.shape(entry) in vector_shapes for entry in reward):
        vectors = [_dense("reward", entry).ravel() for entry in reward]
        return namespace(vectors).stack(vectors, axis=-1)
    if is_list_of_matrices(reward):
        return list(reward)
    array = _dense("reward", list(reward) if is_list(reward) else reward)
    if array.ndim < 3:
        return array
    if is_traced(array):
        raise TypeError("Traced rewards must have shape (S,) or (S, A). For each transition's own, use pacjax.MDP.")
    return list(np.asarray(array))


def from_quantecon(problem: DiscreteDP, initial: ArrayInput = 0) -> MDP:
    """An MDP from a `quantecon.markov.DiscreteDP` in either form.

    An action is masked in a state where the pair is not listed, its reward is `-inf`, or its row is empty.

    Args:
        problem: the `DiscreteDP`.
        initial: a state, or `(S,)` probabilities. The problem has no start of its own.

    Returns:
        An `MDP` with the problem's discount.

    Raises:
        TypeError: if `problem` is not a `DiscreteDP`.
        ValueError: if a pair is listed twice or is out of range, or a row is not a distribution.

    Examples:
        >>> from quantecon.markov import DiscreteDP
        >>> rewards = [[5, 10], [-1, -np.inf]]
        >>> moves = [[[0.5, 0.5], [0, 1]], [[0, 1], [0.5, 0.5]]]
        >>> round(float(pj.solve(pj.from_quantecon(DiscreteDP(rewards, moves, 0.95))).value), 3)
        -8.571
    """
    if not all(hasattr(problem, name) for name in ("R", "Q", "beta", "s_indices", "a_indices")):
        raise TypeError(f"Expected a quantecon DiscreteDP, not {type(problem).__name__}.")
    if problem.s_indices is None:
        missing = missing_actions(np.asarray(problem.Q, float), np.asarray(problem.R, float)[..., None])
        return MDP(problem.Q, problem.R, problem.beta, initial, mask=as_mask(missing))

    state = as_array("s_indices", problem.s_indices, "iu").astype(np.int64)
    action = as_array("a_indices", problem.a_indices, "iu").astype(np.int64)
    states = problem.Q.shape[1]
    actions = int(action.max()) + 1
    if min(state.min(), action.min()) < 0 or state.max() >= states:
        raise ValueError("The DiscreteDP lists a state or an action that is out of range.")
    pairs = state * actions + action
    if len(np.unique(pairs)) < len(pairs):
        raise ValueError("The DiscreteDP lists a state and action twice.")

    # Pairs that are not listed get empty rows.
    listed = sparse.coo_array(problem.Q)
    moves = sparse.coo_array((listed.data, (pairs[listed.row], listed.col)), shape=(states * actions, states))
    rewards = np.zeros((states, actions))
    rewards[state, action] = problem.R
    return from_sparse(moves, rewards, problem.beta, initial)
