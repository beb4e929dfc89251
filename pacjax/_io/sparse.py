"""MDPs from SciPy's sparse matrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from pacjax._base.checks import ArrayInput, as_array, as_switch, is_traced
from pacjax._io.missing import as_mask, missing_actions
from pacjax._models.mdp import MDP
from pacjax._models.tables import as_flags
from pacjax._models.wide import with_wide_rows
from pacjax.rewards import Random

Matrix: TypeAlias = Any
"""A SciPy sparse matrix. SciPy does not annotate them."""

_PADDING_ALLOWED = 2**21


class _Rows(NamedTuple):
    """Outcomes, in one list or padded by zeros to one width. `reward` is `None` unless each transition has its own."""

    next_state: Int[np.ndarray, "*rows width"]
    probability: Float[np.ndarray, "*rows width"]
    reward: Float[np.ndarray, "*rows width"] | None


def from_sparse(
    transitions: Matrix | Sequence[Matrix],
    rewards: ArrayInput | Random,
    discount: ArrayInput = 0.95,
    initial: ArrayInput = 0,
    *,
    terminal: ArrayInput = None,
    mask: ArrayInput = None,
    cost: bool = False,
    time_limit: int | None = None,
    state_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
) -> MDP:
    """An MDP from SciPy sparse matrices, which are never made dense.

    An action is masked in a state where its row is empty, or its reward is `-inf` (or its cost `inf`).

    Args:
        transitions: one `(S, S)` matrix for each action, or one `(S * A, S)` matrix whose row `s * A + a` is for
            state s and action a.
        rewards: `(S,)` or `(S, A)`, possibly random; or for each transition, sparse and laid out like `transitions`.
        discount: in [0, 1].
        initial: a state, or `(S,)` probabilities.
        terminal: flags of shape `(S,)` or `(S, A)`, as for an `MDP`.
        mask: `(S, A)` flags, which are false for further actions that do not exist.
        cost: whether the rewards are costs.
        time_limit: the number of steps after which every episode is cut off.
        state_names: names to keep.
        action_names: names to keep.

    Returns:
        An `MDP`. If a few rows are so wide that padding the rest would waste most of the memory, it keeps them apart:
        see `MDP.padded`.

    Raises:
        TypeError: if `transitions` is neither a sparse matrix nor a list of matrices.
        ValueError: if a shape is wrong, a row is not a distribution, or a state that is not terminal has no action.

    Examples:
        >>> from scipy import sparse
        >>> stay = sparse.eye_array(2)
        >>> move = sparse.csr_array([[0, 1], [0, 0]])
        >>> pj.from_sparse([stay, move], rewards=[0.0, 1.0]).available.tolist()
        [[True, True], [True, False]]
    """
    moves = _by_pair("transitions", transitions)
    moves.eliminate_zeros()
    states = moves.shape[1]
    actions = moves.shape[0] // states
    if sparse.issparse(rewards) or is_list_of_matrices(rewards):
        paid = _at_transitions(_by_pair("rewards", rewards), moves)
    else:
        paid = None
        rewards = _by_state_or_action("rewards", rewards)
    if terminal is not None:
        terminal = as_flags("terminal", _by_state_or_action("terminal", terminal))

    widths = np.diff(moves.indptr)
    widest = max(1, int(widths.max()))
    # The second table holds no random rewards.
    width = widest if isinstance(rewards, Random) else _main_width(widths, widest)
    is_wide = widths > width
    entries = _Rows(next_state=moves.indices.astype(np.int32), probability=moves.data, reward=paid)
    in_wide_row = np.repeat(is_wide, widths)
    rows = _padded(entries, ~in_wide_row, np.where(is_wide, 0, widths), width)
    wide_rows = None
    if is_wide.any():
        wide_rows = _padded(entries, in_wide_row, widths[is_wide], widest)
        _stand_in(rows, is_wide, wide_rows)
    rows = jax.tree.map(lambda table: table.reshape(states, actions, width), rows)

    if rows.reward is not None:
        rewards = rows.reward
    model = MDP.from_successors(
        rows.next_state,
        rows.probability,
        rewards,
        discount,
        initial,
        terminal=terminal,
        mask=_mask(rows.probability, rewards, cost=cost, terminal=terminal, given=mask),
        cost=cost,
        time_limit=time_limit,
        state_names=state_names,
        action_names=action_names,
    )
    if wide_rows is None:
        return model
    return with_wide_rows(
        model, np.flatnonzero(is_wide), wide_rows.next_state, wide_rows.probability, wide_rows.reward, terminal
    )


def is_list(value: object) -> bool:
    """Whether this is a list or a tuple, or the array of objects that pymdptoolbox takes for one."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and value.ndim == 1
    return isinstance(value, Sequence)


def is_list_of_matrices(value: ArrayInput) -> bool:
    return is_list(value) and len(value) > 0 and all(sparse.issparse(each) or np.ndim(each) == 2 for each in value)


def _by_pair(name: str, matrices: Matrix | Sequence[Matrix]) -> Matrix:
    """A new CSR matrix with a row for each state and action, in order and without repeated entries."""
    if sparse.issparse(matrices):
        matrix: Matrix = sparse.csr_array(matrices, dtype=float, copy=True)
        if matrix.ndim != 2 or 0 in matrix.shape or matrix.shape[0] % matrix.shape[1]:
            raise ValueError(f"One matrix of {name} must have shape (S * A, S), not {matrix.shape}.")
    elif is_list_of_matrices(matrices):
        each: list[Matrix] = [sparse.csr_array(matrix, dtype=float) for matrix in matrices]
        shapes = [matrix.shape for matrix in each]
        states = shapes[0][0]
        if not states or any(shape != (states, states) for shape in shapes):
            raise ValueError(f"Each action's {name} must have one shape (S, S); got {shapes}.")
        states_first = np.arange(len(each) * states).reshape(-1, states).T.ravel()
        matrix = sparse.csr_array(sparse.vstack(each))[states_first]
    else:
        raise TypeError(f"{name} must be a sparse matrix or a list of them, not {type(matrices).__name__}.")
    matrix.sum_duplicates()
    return matrix


def _at_transitions(rewards: Matrix, moves: Matrix) -> Float[np.ndarray, " entries"]:
    """The reward of each stored entry of `moves`."""
    if rewards.shape != moves.shape:
        raise ValueError("Rewards for each transition must have the shape of the transitions.")
    if not moves.nnz:
        return np.zeros(0)
    row = np.repeat(np.arange(moves.shape[0]), np.diff(moves.indptr))
    return np.ravel(rewards[row, moves.indices])


def _by_state_or_action(name: str, value: ArrayInput) -> ArrayInput:
    """Refuse a third axis, which `from_successors` would read as positions in the padded rows."""
    is_random = isinstance(value, Random)
    checked: ArrayInput = value if is_random else as_array(name, value)
    tables = [checked.mean, *checked.parameters] if is_random else [checked]
    for table in tables:
        if table.ndim > 2:
            raise ValueError(f"{name} must have shape (S,) or (S, A), not {table.shape}.")
    return checked


def _main_width(widths: Int[np.ndarray, " rows"], widest: int) -> int:
    """That of the widest row, unless a narrower table and a second one for the rest take a quarter of the space."""
    if len(widths) * widest <= _PADDING_ALLOWED:
        return widest
    candidates = np.arange(1, widest + 1)
    wider_rows = len(widths) - np.bincount(widths).cumsum()[candidates]
    entries = len(widths) * candidates + wider_rows * widest
    if 4 * entries.min() < entries[-1]:
        return int(candidates[entries.argmin()])
    return widest


def _padded(
    entries: _Rows, chosen: Bool[np.ndarray, " entries"], counts: Int[np.ndarray, " rows"], width: int
) -> _Rows:
    """Deal the `chosen` entries, in order, into rows that take `counts` each."""
    filled = np.arange(width) < counts[:, None]

    def table(values: np.ndarray) -> np.ndarray:
        padded = np.zeros(filled.shape, values.dtype)
        padded[filled] = values[chosen]
        return padded

    return jax.tree.map(table, entries)


def _stand_in(rows: _Rows, is_wide: Bool[np.ndarray, " rows"], wide_rows: _Rows) -> None:
    """Give each wide row one outcome in the main table. It has the row's faults, so that the model names them."""
    least = wide_rows.probability.min(axis=-1)
    total = wide_rows.probability.sum(axis=-1)
    rows.probability[is_wide, 0] = np.where(least < 0, least, total)
    if rows.reward is not None and wide_rows.reward is not None:
        rows.reward[is_wide, 0] = (wide_rows.probability * wide_rows.reward).sum(axis=-1) / total


def _mask(
    probability: Float[np.ndarray, "S A B"],
    rewards: ArrayInput | Random,
    *,
    cost: bool,
    terminal: ArrayInput,
    given: ArrayInput,
) -> ArrayInput:
    """The user's mask, less the actions that the matrices show to be missing."""
    shape = probability.shape[:2]
    if isinstance(rewards, Random) or is_traced(rewards) or rewards.shape[:2] != shape:
        gains = np.zeros((*shape, 1))
    else:
        gains = np.asarray(rewards, float).reshape(*shape, -1) * (-1 if as_switch("cost", cost) else 1)
    missing = missing_actions(probability, gains)

    if missing.any() and terminal is not None:
        if terminal.shape == shape[:1]:
            # The rows of a terminal state are ignored, and a policy may choose any action there.
            missing = missing & ~terminal[:, None]
        elif terminal.shape == shape:
            # A step that ends the episode exists, so its empty row is a fault for the model to name.
            missing = missing & ~(terminal & ~probability.any(axis=-1))

    found = ~missing if is_traced(missing) else as_mask(np.asarray(missing))
    if found is None:
        return given
    if given is None:
        return found
    given = as_flags("mask", given)
    return given & found if given.shape == shape else given  # The model refuses another shape.
