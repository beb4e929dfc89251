"""Models from sparse matrices, and from the arrays of QuantEcon and pymdptoolbox."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike
from scipy import sparse

from pacjax._base.checks import as_array
from pacjax._models import tables
from pacjax._models.mdp import MDP
from pacjax._models.wide import with_wide_rows
from pacjax.rewards import Random

_PADDING_ALLOWED = 2**21


def from_sparse(
    transitions: Any, rewards: Any, discount: ArrayLike = 0.95, initial: ArrayLike | Any = 0, **options: Any
) -> MDP:
    """An MDP from SciPy sparse matrices, which are never made dense.

    Args:
        transitions: one `(S, S)` matrix for each action, or one `(S * A, S)` matrix whose row `s * A + a` is for
            state s and action a.
        rewards: `(S,)` or `(S, A)`, possibly random; or for each transition, sparse and laid out like `transitions`.
        discount: in [0, 1].
        initial: a state, or `(S,)` probabilities.
        options: `terminal` (of shape `(S,)` or `(S, A)`), `mask`, `cost` and the names, as for an `MDP`.

    Rows are padded to one width. If a few are so wide that this would waste most of the memory, they are kept
    apart: see `MDP.padded`.
    """
    moves = _by_pair("transitions", transitions)
    states, actions = moves.shape[1], moves.shape[0] // moves.shape[1]
    moves.eliminate_zeros()
    widths, paid = np.diff(moves.indptr), None
    row = np.repeat(np.arange(len(widths)), widths)
    if sparse.issparse(rewards) or _is_list_of_matrices(rewards):
        table = _by_pair("rewards", rewards)
        if table.shape != moves.shape:
            raise ValueError("Rewards for each transition must have the shape of the transitions.")
        paid = np.ravel(table[row, moves.indices]) if len(row) else np.zeros(0)

    width = _width(widths) if not isinstance(rewards, Random) else max(1, int(widths.max()))
    is_wide, column = widths > width, np.arange(len(row)) - moves.indptr[row]

    def laid_out(values: np.ndarray, wide: bool) -> np.ndarray:
        """As a table of all rows, without the wide ones' entries, or as a table of the wide rows."""
        here = is_wide[row] == wide
        table = np.zeros((is_wide.sum(), widths.max()) if wide else (len(widths), width), values.dtype)
        table[(is_wide.cumsum() - 1)[row[here]] if wide else row[here], column[here]] = values[here]
        return table

    columns = [moves.indices.astype(np.int32), moves.data, *([] if paid is None else [paid])]
    narrow, wide = ([laid_out(values, kind) for values in columns] for kind in (False, True))
    if is_wide.any():
        # One outcome stands for each wide row, and has whatever is wrong with it.
        narrow[1][is_wide, 0] = np.where(wide[1].min(-1) < 0, wide[1].min(-1), wide[1].sum(-1))
        if paid is not None:
            narrow[2][is_wide, 0] = (wide[1] * wide[2]).sum(-1) / wide[1].sum(-1)
    narrow = [table.reshape(states, actions, width) for table in narrow]
    model = MDP.from_successors(
        narrow[0], narrow[1], rewards if paid is None else narrow[2], discount, initial, **options
    )
    if not is_wide.any():
        return model
    ends = options.get("terminal")
    ends = None if ends is None else tables.as_flags("terminal", ends)
    return with_wide_rows(model, np.flatnonzero(is_wide), wide[0], wide[1], None if paid is None else wide[2], ends)


def _width(widths: np.ndarray) -> int:
    """That of the widest row, unless a narrower table and a second one for the rest take a quarter of the space."""
    widest = max(1, int(widths.max()))
    if len(widths) * widest <= _PADDING_ALLOWED:
        return widest
    wider = len(widths) - np.bincount(widths, minlength=widest + 1).cumsum()
    sizes = (len(widths) * np.arange(widest + 1) + wider * widest)[1:]
    return int(sizes.argmin()) + 1 if 4 * sizes.min() < sizes[-1] else widest


def _is_list_of_matrices(value: Any) -> bool:
    listed = isinstance(value, Sequence) or getattr(value, "dtype", None) == np.dtype(object)
    return listed and len(value) > 0 and all(sparse.issparse(x) or np.ndim(x) == 2 for x in value)


def _by_pair(name: str, matrices: Any) -> Any:
    """A new CSR matrix with a row for each state and action, in order and without repeated entries."""
    if sparse.issparse(matrices):
        matrix: Any = sparse.csr_array(matrices, dtype=float, copy=True)
        if 0 in matrix.shape or matrix.shape[0] % matrix.shape[1]:
            raise ValueError(f"One matrix of {name} must have shape (S * A, S), not {matrix.shape}.")
    elif _is_list_of_matrices(matrices):
        each: list[Any] = [sparse.csr_array(matrix, dtype=float) for matrix in matrices]
        states = each[0].shape[0]
        if not states or any(matrix.shape != (states, states) for matrix in each):
            raise ValueError(f"Each action's {name} must have one shape (S, S); got {[m.shape for m in each]}.")
        matrix = sparse.csr_array(sparse.vstack(each))[np.arange(len(each) * states).reshape(-1, states).T.ravel()]
    else:
        raise TypeError(f"{name} must be a sparse matrix or a list of them, not {type(matrices).__name__}.")
    matrix.sum_duplicates()
    return matrix


def from_mdptoolbox(transitions: Any, reward: Any, discount: ArrayLike = 0.95, initial: ArrayLike | Any = 0) -> MDP:
    """An MDP from pymdptoolbox's arguments, whose first axis is the action.

    `transitions` is `(A, S, S)`, or a list of dense or sparse `(S, S)` matrices. `reward` is `(S,)`, `(S, A)`, or laid
    out like `transitions`.
    """

    def listed(name: str, value: Any) -> Any:
        if _is_list_of_matrices(value):
            return list(value)
        array = value.toarray() if sparse.issparse(value) else as_array(name, value)
        return list(np.asarray(array)) if array.ndim == 3 else array

    matrices = listed("transitions", transitions)
    if not isinstance(matrices, list):
        raise ValueError(f"transitions must have shape (A, S, S), not {matrices.shape}.")
    return from_sparse(matrices, listed("reward", reward), discount, initial)


def from_quantecon(problem: Any, initial: ArrayLike | Any = 0) -> MDP:
    """An MDP from a `quantecon.markov.DiscreteDP` in either form. It has no start of its own.

    Actions that are missing, or whose reward is `-inf`, are masked.
    """
    if not all(hasattr(problem, name) for name in ("R", "Q", "beta", "s_indices", "a_indices")):
        raise TypeError(f"Expected a quantecon DiscreteDP, not {type(problem).__name__}.")
    if problem.s_indices is None:
        return MDP(problem.Q, problem.R, problem.beta, initial, mask=_mask(problem.R))
    states, actions = problem.Q.shape[1], int(problem.a_indices.max()) + 1
    pairs = problem.s_indices.astype(np.int64) * actions + problem.a_indices
    if len(np.unique(pairs)) < len(pairs):
        raise ValueError("The DiscreteDP lists a state and action twice.")
    rewards, moves = np.full(states * actions, -np.inf), sparse.coo_array(problem.Q)
    rewards[pairs] = problem.R
    moves = sparse.coo_array((moves.data, (pairs[moves.row], moves.col)), (states * actions, states))
    return from_sparse(
        moves, rewards.reshape(states, actions), problem.beta, initial, mask=_mask(rewards.reshape(states, actions))
    )


def _mask(rewards: np.ndarray) -> np.ndarray | None:
    return ~np.isneginf(rewards) if np.isneginf(rewards).any() else None
