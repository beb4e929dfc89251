"""Turn users' arrays into the checked outcome tables of a tabular model.

A table has one of four shapes: `()`, `(S,)`, `(S, A)`, or one entry for each outcome, `(S, A, B)`.
Concrete input is handled in NumPy, so that float64 keeps its precision until thresholds are made.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from pacjax._base.checks import as_array, as_real, find, is_traced, namespace, raise_faults, real_dtype, require
from pacjax._sampling import distribution
from pacjax._sampling.distribution import Distribution
from pacjax.rewards import Random

_DENSE_UP_TO = 16
_SIGN = np.int32(-(2**31))


class Outcomes(NamedTuple):
    """The user's tables, with rows in any order."""

    next_state: Any
    probability: Any
    rewards: PyTree
    terminal: Any

    def reordered(self, order: Any) -> "Outcomes":
        """Pick these columns from every per-outcome table."""
        return map_tables(lambda x: namespace(x, order).take_along_axis(x, order, -1) if x.ndim == 3 else x, self)


def map_tables(function: Any, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: function(x) if hasattr(x, "shape") else x, tree)


def per_outcome(table: Any) -> Any:
    """A table with the axes that broadcast it against `(S, A, B)`."""
    return table.reshape(*table.shape, *(1,) * (3 - table.ndim))


def read(next_state: Any, probability: Any, rewards: Any, terminal: Any, last: str) -> Outcomes:
    """Check the shapes of the tables. `last` names the last axis in errors."""
    shape = probability.shape
    if probability.size == 0 or (probability.size >= 2**31 and last == "B"):
        raise ValueError(f"A model needs between 1 and 2^31 - 1 outcomes; the shape is {shape}.")

    def fitted(name: str, table: Any) -> Any:
        if table.shape == shape[: table.ndim]:
            return table
        swapped = table.shape == (shape[1], shape[0], shape[2])[: table.ndim]
        raise ValueError(
            f"{name} must have shape (S,) = {shape[:1]}, (S, A) = {shape[:2]} or (S, A, {last}) = {shape}, "
            f"not {table.shape}." + (" Its first two axes seem swapped: states come first." if swapped else "")
        )

    rewards = rewards if isinstance(rewards, Random) else as_array("rewards", rewards)
    rewards = map_tables(lambda table: fitted("rewards", table), rewards)
    terminal = None if terminal is None else fitted("terminal", as_flags("terminal", terminal))
    return Outcomes(next_state, probability, rewards, terminal)


def as_flags(name: str, flags: Any) -> Any:
    flags = as_array(name, flags)
    if flags.dtype == bool:
        return flags
    message = f"{name} must hold True or False for each entry, not {{value:g}}."
    return require(flags, (flags == 0) | (flags == 1), message, flags) == 1


def from_dense(transitions: Any, rewards: Any, terminal: Any) -> Outcomes:
    """Outcomes from an `(S, A, S)` array, less the columns of zeros that all rows can spare."""
    transitions = as_array("transitions", transitions)
    shape = transitions.shape
    if len(shape) != 3 or shape[0] != shape[2]:
        swapped = len(shape) == 3 and shape[1] == shape[2]
        hint = " That looks like (A, S, S): pass transitions.transpose(1, 0, 2)." if swapped else ""
        raise ValueError(f"transitions must have shape (S, A, S), not {shape}.{hint}")
    outcomes = read(np.broadcast_to(np.arange(shape[0], dtype=np.int32), shape), transitions, rewards, terminal, "S")
    columns = support(transitions)
    return outcomes if columns is None else outcomes.reordered(columns)


def support(table: Any) -> np.ndarray | None:
    """For each row of a three-axis table, columns that include all that are not zero; `None` to keep all."""
    size = table.shape[-1]
    if size <= _DENSE_UP_TO or is_traced(table):
        return None
    impossible = np.asarray(table) == 0
    # A power of two costs the search nothing, and lets models of similar sparsity share compiled code.
    width = 1 << max(0, int(size - impossible.sum(-1).min()) - 1).bit_length()
    if width >= size:
        return None
    blocks = np.array_split(impossible, 1 + impossible.size // 2**22)
    return np.concatenate([block.argsort(-1, stable=True)[..., :width].copy() for block in blocks])


def pick_outcomes(rewards: Any, next_state: Any, terminal: Any) -> Array:
    """From rewards `(S, A, S, K)` to `(S, A, B, K)`, with nothing paid in terminal states."""
    xp = namespace(rewards, next_state, terminal)
    table = xp.take_along_axis(xp.asarray(rewards), xp.asarray(next_state)[..., None], 2)
    if terminal is not None and np.ndim(terminal) == 1:
        table = xp.where(xp.asarray(terminal, bool)[:, None, None, None], 0, table)
    return as_real("rewards", table, lambda x: abs(x) <= np.finfo(real_dtype()).max, "finite")


def as_names(name: str, names: Any, count: int) -> tuple[str, ...] | None:
    if names is not None and not len(names) == len(set(map(str, names))) == count:
        raise ValueError(f"{name} must be {count} different names.")
    return None if names is None else tuple(map(str, names))


def build(outcomes: Outcomes, mask: Any) -> tuple[Array, Distribution, PyTree, Array | None]:
    """Check the values, and put each row in order of next state.

    Returns the successors with the terminal flag as their sign bit, their distribution, the
    rewards and the mask. Rows that are never used, because the action is masked or the state is
    terminal, may hold anything and become loops that pay nothing.
    """
    xp = namespace(outcomes, mask)
    next_state, probability, rewards, terminal = map_tables(xp.asarray, outcomes)
    states, actions, width = probability.shape
    ended = terminal if terminal is not None and terminal.ndim == 1 else None
    idle = None if ended is None else xp.broadcast_to(ended[:, None], (states, actions))
    faults = []
    if mask is not None:
        mask = xp.asarray(as_flags("mask", mask))
        if mask.shape != (states, actions):
            raise ValueError(f"mask must have shape (S, A) = {(states, actions)}, not {mask.shape}.")
        mask = mask if idle is None else mask | (idle & ~mask.any(-1, keepdims=True))
        faults.append(find(~mask.any(-1), "State {} has no available action and is not terminal."))
        idle = ~mask if idle is None else idle | ~mask

    here = per_outcome(xp.arange(states, dtype=np.int32))
    if idle is not None:
        probability = xp.where(idle[..., None], xp.arange(width) == 0, probability)
        next_state = xp.where(idle[..., None], here, next_state)
    possible = probability != 0
    outside = (next_state < 0) | (next_state >= states)
    message = f"Outcome {{2}} of state {{0}}, action {{1}} leads to state {{value:.0f}}, but there are {states} states."
    faults.append(find(outside & possible, message, next_state))
    next_state = xp.where(outside, here, next_state).astype(np.int32)

    used = possible if idle is None else possible & ~idle[..., None]
    rewards = _clean_rewards(rewards, used, faults)
    if ended is not None:
        terminal = ended[next_state]
    outcomes = Outcomes(next_state, probability, rewards, terminal)
    if xp is jnp or (next_state[..., 1:] < next_state[..., :-1]).any():
        outcomes = outcomes.reordered(xp.argsort(next_state, -1, stable=True))
    next_state, probability, rewards, terminal = outcomes

    moves = distribution.checked(probability, "The transition probabilities of state {}, action {}")
    successor = next_state if terminal is None else xp.where(per_outcome(terminal), next_state | _SIGN, next_state)
    rewards = map_tables(lambda table: jnp.asarray(table, real_dtype()), rewards)
    return raise_faults(jnp.asarray(successor), faults), moves, rewards, None if mask is None else jnp.asarray(mask)


def _clean_rewards(rewards: PyTree, used: Any, faults: list[Any]) -> PyTree:
    """Zero the entries that no outcome uses, and require the others to be finite."""
    xp = namespace(rewards, used)
    exempt = getattr(rewards, "variance", None)

    def clean(table: Any) -> Any:
        needed = used.any(tuple(range(table.ndim, 3)))
        if table is not exempt:
            place = ["", " of state {}", " of state {}, action {}", " of state {}, action {}"][table.ndim]
            finite = abs(table) <= np.finfo(real_dtype()).max
            faults.append(find(needed & ~finite, f"A reward{place} is {{value}}; it must be finite.", table))
        return xp.where(needed, table, 0)

    return map_tables(clean, rewards)


def read_initial(initial: Any, states: int) -> Array | Distribution:
    initial = as_array("initial", initial)
    if initial.shape == (states,):
        return distribution.checked(initial, "The initial probabilities")
    if initial.ndim or initial.dtype.kind not in "iu":
        raise ValueError(f"initial must be a state's index or {states} probabilities, not {initial!r}.")
    message = f"The initial state is {{value:.0f}}, but states run from 0 to {states - 1}."
    return jnp.asarray(require(initial, (initial >= 0) & (initial < states), message, initial), jnp.int32)
