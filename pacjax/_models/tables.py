"""Turn users' arrays into the checked outcome tables of a tabular model.

A table has one of four shapes: `()`, `(S,)`, `(S, A)`, or one entry for each outcome, `(S, A, B)`.
Concrete input is handled in NumPy, so that float64 keeps its precision until thresholds are made.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base.checks import (
    ArrayInput,
    Fault,
    Numbers,
    as_array,
    as_real,
    find,
    is_traced,
    module_of,
    namespace,
    owned,
    raise_faults,
    real_dtype,
    require,
    to_device,
    to_host,
)
from pacjax._base.functions import Pure
from pacjax._sampling import distribution
from pacjax._sampling.distribution import Distribution
from pacjax.rewards import Random

T = TypeVar("T")

STATE_BITS = 2**31 - 1
"""The bits of a packed successor that hold the next state. Its sign bit is the terminal flag."""
_SIGN_BIT = np.int32(-(2**31))
_DENSE_UP_TO = 16


class Outcomes(NamedTuple):
    """The user's tables, with the outcomes of a row in any order."""

    next_state: Numbers
    probability: Numbers
    rewards: Numbers | Random
    terminal: Numbers | None

    def reordered(self, order: Numbers) -> "Outcomes":
        """Pick these columns from every table that has one for each outcome."""

        def pick(table: Numbers) -> Numbers:
            return namespace(table, order).take_along_axis(table, order, -1) if table.ndim == 3 else table

        return map_tables(pick, self)


class Checked(NamedTuple):
    """The tables as an MDP holds them."""

    successor: Int[Array, "S A B"]
    moves: Distribution
    rewards: Array | Random
    mask: Bool[Array, "S A"] | None


def map_tables(function: Callable[[Numbers], Numbers], tree: T) -> T:
    """Map over the tables in a tree. The arrays inside a random reward's function are no tables."""

    def is_function(node: object) -> bool:
        return isinstance(node, Pure)

    return jax.tree.map(lambda node: node if is_function(node) else function(node), tree, is_leaf=is_function)


def per_outcome(table: Numbers) -> Numbers:
    """A table with the axes that broadcast it against `(S, A, B)`."""
    return table.reshape(table.shape + (1,) * (3 - table.ndim))


def with_flags(next_state: Numbers, ends: Numbers) -> Numbers:
    """Successors that carry their terminal flags, so that a step reads both in one lookup."""
    return namespace(next_state, ends).where(ends, next_state | _SIGN_BIT, next_state)


def all_true(shape: tuple[int, ...], *, like: PyTree) -> Bool[Array, "..."]:
    """Flags in the kind of array that `like` holds. Outside `jit`, nothing is compiled for them."""
    flags = namespace(like).ones(shape, bool)
    return flags if module_of(like) is np else to_device(flags)


def as_flags(name: str, given: ArrayInput) -> Numbers:
    flags = as_array(name, given)
    if flags.dtype == bool:
        return flags
    if flags.ndim == 0:
        raise TypeError(f"{name} must hold True or False for each entry, and is no list of states; got {given!r}.")
    message = f"{name} must hold True or False for each entry, not {{value:g}}."
    return require(flags, (flags == 0) | (flags == 1), message, flags) == 1


def as_names(name: str, names: Sequence[object] | np.ndarray | None, count: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    texts = tuple(map(str, names))
    if not len(texts) == len(set(texts)) == count:
        raise ValueError(f"{name} must be {count} different names.")
    return texts


def from_dense(transitions: ArrayInput, rewards: ArrayInput | Random, terminal: ArrayInput) -> Outcomes:
    """Outcomes from an `(S, A, S)` array, less the columns of zeros that all rows can spare."""
    probability = as_array("transitions", transitions)
    shape = probability.shape
    if len(shape) != 3 or shape[0] != shape[2]:
        swapped = len(shape) == 3 and shape[1] == shape[2]
        hint = " That looks like (A, S, S): pass transitions.transpose(1, 0, 2)." if swapped else ""
        raise ValueError(f"transitions must have shape (S, A, S), not {shape}.{hint}")
    next_state = np.broadcast_to(np.arange(shape[0], dtype=np.int32), shape)
    outcomes = _with_shapes_checked(next_state, probability, rewards, terminal, last_axis="S")
    columns = support(probability)
    return outcomes if columns is None else outcomes.reordered(columns)


def from_successors(
    next_state: ArrayInput, probability: ArrayInput, rewards: ArrayInput | Random, terminal: ArrayInput
) -> Outcomes:
    """Outcomes from `(S, A, B)` arrays."""
    successors = as_array("next_state", next_state, "iu")
    chances = as_array("probability", probability)
    if successors.ndim != 3 or successors.shape != chances.shape:
        raise ValueError(
            f"next_state and probability must share a shape (S, A, B); got {successors.shape} and {chances.shape}."
        )
    if chances.size >= 2**31:
        raise ValueError(_WRONG_SIZE.format(chances.shape))
    return _with_shapes_checked(successors, chances, rewards, terminal, last_axis="B")


_WRONG_SIZE = "A model needs between 1 and 2^31 - 1 outcomes; the shape is {}."


def _with_shapes_checked(
    next_state: Numbers, probability: Numbers, rewards: ArrayInput | Random, terminal: ArrayInput, *, last_axis: str
) -> Outcomes:
    shape = probability.shape
    if probability.size == 0:
        raise ValueError(_WRONG_SIZE.format(shape))
    states, actions, width = shape

    def fitted(name: str, table: Numbers) -> Numbers:
        if table.shape == shape[: table.ndim]:
            return table
        swapped = table.shape == (actions, states, width)[: table.ndim]
        hint = " Its first two axes seem swapped: states come first." if swapped else ""
        raise ValueError(
            f"{name} must have shape (S,) = {shape[:1]}, (S, A) = {shape[:2]} or (S, A, {last_axis}) = {shape}, "
            f"not {table.shape}.{hint}"
        )

    if not isinstance(rewards, Random):
        rewards = as_array("rewards", rewards)
    rewards = map_tables(lambda table: fitted("rewards", table), rewards)
    if terminal is not None:
        terminal = fitted("terminal", as_flags("terminal", terminal))
    return Outcomes(next_state, probability, rewards, terminal)


def support(table: Numbers) -> np.ndarray | None:
    """For each row of a three-axis table, columns that include all that are not zero; `None` to keep all."""
    size = table.shape[-1]
    if size <= _DENSE_UP_TO or is_traced(table):
        return None
    impossible = np.asarray(table) == 0
    widest = int(size - impossible.sum(-1).min())
    # A power of two costs the search nothing, and lets models of similar sparsity share compiled code.
    width = 1 << max(0, widest - 1).bit_length()
    if width >= size:
        return None
    # In blocks, because a sort's indices take eight times the memory of the flags.
    blocks = np.array_split(impossible, 1 + impossible.size // 2**22)
    return np.concatenate([block.argsort(-1, stable=True)[..., :width].copy() for block in blocks])


def pick_outcomes(rewards: Numbers, next_state: Numbers, terminal: ArrayInput) -> Float[Array, "S A B K"]:
    """From rewards `(S, A, S, K)` to `(S, A, B, K)`, with nothing paid in terminal states."""
    xp = namespace(rewards, next_state, terminal)
    table = xp.take_along_axis(xp.asarray(rewards), xp.asarray(next_state)[..., None], 2)
    if terminal is not None and np.ndim(terminal) == 1:
        table = xp.where(xp.asarray(terminal, bool)[:, None, None, None], 0, table)
    _check_unit(table)
    return as_real("rewards", table, _is_finite, "finite")


def build(outcomes: Outcomes, mask: ArrayInput) -> Checked:
    """Check the values, and put each row in order of next state.

    Rows that are never used, because the action is masked or the state is terminal, may hold anything. They become
    loops that pay nothing.
    """
    xp = namespace(outcomes, mask)
    next_state, probability, rewards, terminal = map_tables(xp.asarray, outcomes)
    states, actions, width = probability.shape
    is_by_state = terminal is not None and terminal.ndim == 1
    faults: list[Fault] = []

    idle = xp.broadcast_to(terminal[:, None] if is_by_state else False, (states, actions))  # pyright: ignore[reportOptionalSubscript]
    if mask is not None:
        mask = _read_mask(xp.asarray(as_flags("mask", mask)), idle)
        faults.append(find(~mask.any(-1), "State {} has no available action and is not terminal."))
        idle = idle | ~mask
    here = per_outcome(xp.arange(states, dtype=np.int32))
    if is_by_state or mask is not None:
        probability = xp.where(idle[..., None], xp.arange(width)[None, None] == 0, probability)
        next_state = xp.where(idle[..., None], here, next_state)

    possible = probability != 0
    outside = (next_state < 0) | (next_state >= states)
    message = f"Outcome {{2}} of state {{0}}, action {{1}} leads to state {{value:.0f}}, but there are {states} states."
    faults.append(find(outside & possible, message, next_state))
    next_state = xp.where(outside, here, next_state).astype(np.int32)

    rewards = _clean_rewards(rewards, possible & ~idle[..., None], faults)
    if is_by_state:
        terminal = terminal[next_state]  # pyright: ignore[reportOptionalSubscript]
    outcomes = Outcomes(next_state, probability, rewards, terminal)
    if xp is jnp or (next_state[..., 1:] < next_state[..., :-1]).any():
        outcomes = outcomes.reordered(xp.argsort(next_state, -1, stable=True))

    moves = distribution.checked(outcomes.probability, "The transition probabilities of state {}, action {}")
    successor = outcomes.next_state
    if outcomes.terminal is not None:
        successor = with_flags(successor, per_outcome(outcomes.terminal))
    return Checked(
        successor=raise_faults(owned(successor), faults),
        moves=moves,
        rewards=map_tables(lambda table: owned(table, real_dtype()), outcomes.rewards),  # pyright: ignore[reportArgumentType]
        mask=None if mask is None else owned(mask),
    )


def _read_mask(mask: Numbers, in_terminal_state: Numbers) -> Numbers:
    if mask.shape != in_terminal_state.shape:
        raise ValueError(f"mask must have shape (S, A) = {in_terminal_state.shape}, not {mask.shape}.")
    # A policy's table has a row for a terminal state too, so such a state needs some action.
    return mask | (in_terminal_state & ~mask.any(-1, keepdims=True))


def _is_finite(table: Numbers) -> Numbers:
    return abs(table) <= np.finfo(real_dtype()).max


def _check_unit(rewards: Numbers) -> None:
    """Refuse rewards that JAX's floats would turn to zero altogether."""
    if is_traced(rewards):
        return
    largest = np.abs(np.asarray(rewards)).max()
    if 0 < largest < np.finfo(real_dtype()).tiny:
        raise ValueError(f"The largest reward is {largest:g}, too small for {real_dtype()}. Use a smaller unit.")


def _clean_rewards(rewards: Numbers | Random, used: Numbers, faults: list[Fault]) -> Numbers | Random:
    """Zero the entries that no outcome uses, and require the others to be finite."""
    xp = namespace(rewards, used)
    may_be_infinite = rewards.std if isinstance(rewards, Random) else None

    def clean(table: Numbers) -> Numbers:
        needed = used.any(tuple(range(table.ndim, 3)))
        if table is not may_be_infinite:
            place = ("", " of state {}", " of state {}, action {}")[min(table.ndim, 2)]
            faults.append(find(needed & ~_is_finite(table), f"A reward{place} is {{value}}; it must be finite.", table))
        return xp.where(needed, table, 0)

    cleaned = map_tables(clean, rewards)
    if not isinstance(cleaned, Random):
        _check_unit(cleaned)
    return cleaned


def read_initial(given: ArrayInput, states: int) -> Int[Array, ""] | Distribution:
    initial = as_array("initial", given)
    if initial.shape == (states,):
        return distribution.checked(initial, "The initial probabilities")
    if initial.ndim or initial.dtype.kind not in "iu":
        raise ValueError(f"initial must be a state's index or {states} probabilities, not {initial!r}.")
    message = f"The initial state is {{value:.0f}}, but states run from 0 to {states - 1}."
    index = to_host(initial)
    return owned(require(index, (index >= 0) & (index < states), message, index), jnp.int32)
