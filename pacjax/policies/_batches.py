"""Ways to make a batch of policies."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from pacjax._base.checks import (
    ArrayInput,
    Numbers,
    as_array,
    as_count,
    as_jax,
    as_key,
    as_real,
    as_switch,
    indexed,
    is_traced,
    reshaped,
)
from pacjax._base.compiling import compiled
from pacjax.policies._controller import Controller
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._parameters import named_after
from pacjax.policies._stacking import batch_of
from pacjax.policies._tables import Deterministic, Tabular

_MOST_ENTRIES = 2**28
_ENTRIES_DRAWN = 2**17, 2**21


def sample(
    source: object,
    key: PRNGKeyArray,
    count: int,
    *,
    deterministic: bool = False,
    concentration: ArrayLike = 1.0,
    nodes: int | None = None,
) -> AbstractPolicy:
    """Draw random policies.

    Args:
        source: a tabular model or `game.player(i)`, whose masks are respected; or a function from a
            key to one policy or module, such as `lambda key: eqx.nn.MLP(..., key=key)`.
        key: a JAX random key.
        count: the size of the batch.
        deterministic: for a model, draw one action a state, uniformly.
        concentration: for a model, the parameter of the Dirichlet law of each row. 1 is uniform on the
            simplex, and small values give nearly deterministic policies.
        nodes: for a POMDP or a player, draw controllers of this size in place of memoryless policies.

    Returns:
        A batch of shape `(count,)`.

    Raises:
        TypeError: if the model has no tables, if a function comes with options for a model, or if what the function
            draws cannot be batched, as for `grid`.

    Examples:
        >>> pj.policies.sample(pj.domains.river_swim(), key, 100).probabilities.shape
        (100, 6, 2)
        >>> pj.policies.sample(lambda key: eqx.nn.Linear(4, 2, key=key), key, 8).function.weight.shape
        (8, 2, 4)
    """
    key = as_key(key)
    count = as_count("count", count)
    deterministic = as_switch("deterministic", deterministic)
    is_uniform = isinstance(concentration, int | float) and concentration == 1
    if callable(source):
        if deterministic or nodes is not None or not is_uniform:
            raise TypeError("deterministic, concentration and nodes are for a model, not for a function of a key.")
        return batch_of(source, jax.random.split(key, count))

    weight = None
    if not is_uniform:
        weight = as_real("concentration", concentration, lambda x: (x > 0) & (x < np.inf), "positive and finite")

    def random_table(key: PRNGKeyArray, available: Bool[Numbers, "rows columns"]) -> Array:
        is_plain = not is_traced((key, available, weight)) and (weight is None or weight.ndim == 0)
        drawn = _count_to_draw(key, count, available.size) if is_plain else count
        table = _random_actions(key, available, drawn) if deterministic else _random_rows(key, available, drawn, weight)
        return table if drawn == count else indexed(table, slice(count))

    if nodes is None:
        table = random_table(key, _available(source))
        return Deterministic(table) if deterministic else Tabular(table)

    nodes = as_count("nodes", nodes)
    num_observations, num_actions = _controller_sizes(source)
    action_key, link_key = jax.random.split(key)
    actions = random_table(action_key, np.ones((nodes, num_actions), bool))
    links = random_table(link_key, np.ones((nodes * num_observations, nodes), bool))
    return Controller(actions, reshaped(links, (count, nodes, num_observations, *links.shape[2:])))


def _count_to_draw(key: PRNGKeyArray, count: int, entries_each: int) -> int:
    """More policies than are wanted, so that one program serves many counts. The first are the same either way."""
    is_counted = jax.random.key_impl(key) == "threefry2x32" and jax.threefry_partitionable.value
    fitting = (entries // entries_each for entries in _ENTRIES_DRAWN if entries >= count * entries_each)
    return next(fitting, count) if is_counted else count


@compiled
def _random_actions(key: PRNGKeyArray, available: Bool[Numbers, "S A"], count: int) -> Int[Array, "count S"]:
    rank = jax.random.randint(key, (count, len(available)), 0, available.sum(-1))
    # The available action of this rank comes after all the actions whose running count is no greater.
    return (jnp.cumsum(available, -1) <= rank[..., None]).sum(-1, dtype=jnp.int32)


@compiled
def _random_rows(
    key: PRNGKeyArray, available: Bool[Numbers, "S A"], count: int, concentration: Float[Array, "..."] | None
) -> Float[Array, "count S A"]:
    """Dirichlet rows, as normalised gamma variables. `None` stands for a concentration of 1."""
    shape = (count, *available.shape)
    # At concentration 1, minus a Gumbel variable has the same law and no rejection loop to compile.
    logits = -jax.random.gumbel(key, shape) if concentration is None else jax.random.loggamma(key, concentration, shape)
    return jax.nn.softmax(jnp.where(available, logits, -jnp.inf))


def enumerate_deterministic(model: object) -> Deterministic:
    """List every deterministic policy without memory.

    Args:
        model: a tabular model or `game.player(i)`, whose masks are respected.

    Returns:
        A batch in which the last state's action varies fastest.

    Raises:
        TypeError: if the model has no tables.
        ValueError: if the list would exceed 2^28 entries.

    Examples:
        >>> model = pj.MDP(np.full((2, 2, 2), 0.5), 0.0)
        >>> pj.policies.enumerate_deterministic(model).actions.tolist()
        [[0, 0], [0, 1], [1, 0], [1, 1]]
    """
    choices = [np.flatnonzero(row) for row in np.asarray(_available(model))]
    log10_count = sum(math.log10(len(row)) for row in choices)
    _check_size(log10_count, len(choices), "deterministic policies")

    # A policy's number has one digit for each state, in the base of that state's number of choices.
    number = np.arange(math.prod(map(len, choices)))
    actions = np.empty((len(number), len(choices)), np.int32)
    for state in reversed(range(len(choices))):
        number, digit = np.divmod(number, len(choices[state]))
        actions[:, state] = choices[state][digit]
    return Deterministic(actions)


def grid(make: Callable[..., Any], *axes: ArrayInput) -> AbstractPolicy:
    """`make(x, y, ...)` for every combination of values.

    Args:
        make: returns one policy or module. It must hold its arguments as arrays, for example as the `parameters` of
            a `Function`, and not in a closure. Results call parameters that have no names of their own after its
            arguments.
        axes: a sequence of values for each argument of `make`.

    Returns:
        A batch with one axis for each of `axes`.

    Raises:
        TypeError: if what varies is kept where it cannot be batched.
        ValueError: if an axis is empty, or a value does not fit JAX's precision.

    Examples:
        >>> def make(low, high):
        ...     return pj.policies.Function(pj.domains.reorder_rule, (low, high))
        >>> pj.policies.grid(make, [2, 4], [9, 12])[1, 0]
        Function(reorder_rule, (4, 9))
    """
    values = [_as_axis(axis) for axis in axes]
    if not values:
        raise ValueError("grid needs one or more axes, each a non-empty sequence of values.")
    shape = tuple(map(len, values))
    positions = np.indices(shape).reshape(len(shape), -1)
    arguments = [indexed(axis, position) for axis, position in zip(values, positions, strict=True)]
    batch = batch_of(make, *arguments)
    if len(batch.batch_shape) == 1:
        batch = named_after(batch, make, arguments)
    return batch.reshape(*shape, *batch.batch_shape[1:])


def _as_axis(axis: ArrayInput) -> Array:
    given = as_array("A grid axis", axis)
    if given.ndim == 0 or len(given) == 0:
        raise ValueError("grid needs one or more axes, each a non-empty sequence of values.")
    values = as_jax("A grid axis", given)
    if is_traced(values) or values.dtype == given.dtype:
        return values
    # Whole numbers are meant exactly, and two that round to one would make a batch of twins.
    is_whole = np.array_equal(given, np.round(np.asarray(given)))
    if is_whole and len(np.unique(np.asarray(values))) < len(np.unique(given)):
        raise ValueError(f"A grid axis has values that {values.dtype} cannot tell apart. Enable jax_enable_x64.")
    return values


def simplex_grid(parts: int, steps: int) -> Float[np.ndarray, "count parts"]:
    """List evenly spaced weights, for a `Mixture`.

    Args:
        parts: the number of weights in a row.
        steps: each weight is a multiple of `1 / steps`.

    Returns:
        All such rows that sum to 1.

    Raises:
        ValueError: if the list would exceed 2^28 entries.

    Examples:
        >>> pj.policies.simplex_grid(2, 2).tolist()
        [[0.0, 1.0], [0.5, 0.5], [1.0, 0.0]]
    """
    parts = as_count("parts", parts)
    steps = as_count("steps", steps)
    # There are `parts + steps - 1` choose `steps` rows.
    log_count = -scipy.special.betaln(parts, steps + 1) - math.log(parts + steps)
    _check_size(float(log_count) / math.log(10), parts, "weights")

    shares = np.zeros((1, 0), int)
    left = np.array([steps])
    for _ in range(parts - 1):
        # Each row branches into one for every share, from 0 to all it has left, that the next part could take.
        parent = np.repeat(np.arange(len(left)), left + 1)
        share = np.arange(len(parent)) - np.searchsorted(parent, parent)
        shares = np.column_stack([shares[parent], share])
        left = left[parent] - share
    return np.column_stack([shares, left]) / steps


def _tables_behind(source: object) -> Any:
    """A model's tables, or else the source itself, which may be a player of a game."""
    tables = getattr(source, "tables", lambda: None)()
    return source if tables is None else tables


def _available(source: object) -> Bool[Numbers, "S A"]:
    available = getattr(_tables_behind(source), "available", None)
    if available is None:
        raise TypeError(
            f"Expected a tabular model or game.player(i), not {type(source).__name__}. "
            "Pass a function of a key instead."
        )
    return available


def _controller_sizes(source: object) -> tuple[int, int]:
    """The numbers of observations and of actions."""
    tables = _tables_behind(source)
    if not isinstance(getattr(tables, "num_observations", None), int):
        raise TypeError(f"Random controllers need a POMDP or game.player(i), not {type(source).__name__}.")
    return tables.num_observations, tables.num_actions


def _check_size(log10_count: float, entries_each: int, what: str) -> None:
    if log10_count + math.log10(entries_each) > math.log10(_MOST_ENTRIES):
        raise ValueError(
            f"There are about 10^{log10_count:.1f} {what}, too many to list in {_MOST_ENTRIES:,} entries. "
            "Draw some at random instead."
        )
