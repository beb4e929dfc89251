"""Ways to make a batch of policies."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray
from scipy import special

from pacjax._base.checks import as_array, as_count, as_key, is_traced, real_dtype, require
from pacjax._base.functions import Pure
from pacjax.policies._combined import OneOf
from pacjax.policies._controller import Controller
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy, Shared, is_shared, map_batched, split_batched
from pacjax.policies._tables import AbstractReactivePolicy, Deterministic, Tabular

_MOST_ENTRIES = 2**28


def stack(policies: Iterable[AbstractPolicy | Callable[..., Any]]) -> AbstractPolicy:
    """Join policies along a new first batch axis.

    Policies of one kind and shape are stacked array by array. Single memoryless policies of
    different kinds can be joined too, but then each costs as much to run as all of them together.
    """
    members = [as_policy(policy) for policy in policies]
    if not members:
        raise ValueError("There are no policies to stack.")
    arrays, rests = zip(*map(split_batched, members), strict=True)
    layouts = [jax.tree.map(jnp.shape, part) for part in arrays]
    if all(layout == layouts[0] for layout in layouts) and eqx.tree_equal(*rests):
        return map_batched(lambda *xs: jnp.stack(xs), *members)
    options = tuple(p for p in members if isinstance(p, AbstractReactivePolicy) and not p.batch_shape)
    if len(options) < len(members):
        raise ValueError("Batches, and policies with memory, can be stacked only if alike in kind and shape.")
    return OneOf(Shared(options), jnp.arange(len(options), dtype=jnp.int32))


def sample(
    source: Any,
    key: PRNGKeyArray,
    count: int,
    *,
    deterministic: bool = False,
    concentration: float = 1.0,
    nodes: int | None = None,
) -> AbstractPolicy:
    """`count` random policies.

    Args:
        source: a tabular model or `game.player(i)`, whose masks are respected; or a function from a
            key to one policy or module, such as `lambda key: eqx.nn.MLP(..., key=key)`.
        key: a JAX random key.
        count: the size of the batch.
        deterministic: for a model, draw one action a state, uniformly.
        concentration: for a model, the parameter of the Dirichlet law of each row. 1 is uniform on the
            simplex, and small values give nearly deterministic policies.
        nodes: for a POMDP or a player, draw controllers of this size in place of memoryless policies.
    """
    key, count = as_key(key), as_count("count", count)
    if callable(source):
        return _build(source, jax.random.split(key, count))
    concentration = require(concentration, concentration > 0, "concentration must be positive.")
    flat = isinstance(concentration, int | float) and concentration == 1

    def table(key: PRNGKeyArray, available: Bool[Array, "rows columns"]) -> Array:
        if deterministic:
            return _random_actions(key, available, count)
        return _random_rows(key, available, count, None if flat else jnp.asarray(concentration, real_dtype()))

    if nodes is None:
        return (Deterministic if deterministic else Tabular)(table(key, _available(source)))
    if not isinstance(getattr(source, "num_observations", None), int):
        raise TypeError(f"Random controllers need a POMDP or game.player(i), not {type(source).__name__}.")
    nodes, keys = as_count("nodes", nodes), jax.random.split(key)
    links = table(keys[1], jnp.ones((nodes * source.num_observations, nodes), bool))
    actions = table(keys[0], jnp.ones((nodes, source.num_actions), bool))
    return Controller(actions, links.reshape(count, nodes, source.num_observations, *links.shape[2:]))


@eqx.filter_jit
def _random_actions(key: PRNGKeyArray, available: Bool[Array, "S A"], count: int) -> Array:
    rank = jax.random.randint(key, (count, len(available)), 0, available.sum(-1))
    return (available.cumsum(-1) <= rank[..., None]).sum(-1)


@eqx.filter_jit
def _random_rows(key: PRNGKeyArray, available: Bool[Array, "S A"], count: int, concentration: Array | None) -> Array:
    shape = (count, *available.shape)
    # At concentration 1, minus a Gumbel variable has the same law and no rejection loop to compile.
    logits = -jax.random.gumbel(key, shape) if concentration is None else jax.random.loggamma(key, concentration, shape)
    return jax.nn.softmax(jnp.where(available, logits, -jnp.inf))


def enumerate_deterministic(model: Any) -> Deterministic:
    """Every deterministic policy of a tabular model, with the last state varying fastest."""
    choices = [np.flatnonzero(row) for row in np.asarray(_available(model))]
    _check_size(sum(math.log10(len(row)) for row in choices), len(choices), "deterministic policies")
    remaining = np.arange(math.prod(map(len, choices)))
    actions = np.empty((len(remaining), len(choices)), np.int32)
    for state in reversed(range(len(choices))):
        remaining, digit = np.divmod(remaining, len(choices[state]))
        actions[:, state] = choices[state][digit]
    return Deterministic(actions)


def grid(make: Callable[..., Any], *axes: ArrayLike | Iterable[float]) -> AbstractPolicy:
    """`make(x, y, ...)` for every combination of values, with one batch axis for each of `axes`.

    `make` returns one policy or module. It must hold its arguments as arrays, for example as the
    `parameters` of a `Function`, and not in a closure.
    """
    values = [jnp.asarray(as_array("A grid axis", axis)) for axis in axes]
    if not values or any(axis.ndim == 0 or len(axis) == 0 for axis in values):
        raise ValueError("grid needs one or more axes, each a non-empty sequence of values.")
    shape = tuple(map(len, values))
    positions = np.indices(shape).reshape(len(shape), -1)
    batch = _build(make, *(axis[position] for axis, position in zip(values, positions, strict=True)))
    return batch.reshape(*shape, *batch.batch_shape[1:])


def simplex_grid(parts: int, steps: int) -> Float[np.ndarray, "count parts"]:
    """All weights over `parts` that are multiples of `1 / steps` and sum to 1, for a `Mixture`."""
    parts, steps = as_count("parts", parts), as_count("steps", steps)
    _check_size(-(special.betaln(parts, steps + 1) + math.log(parts + steps)) / math.log(10), parts, "weights")
    table, left = np.zeros((1, 0), int), np.array([steps])
    for _ in range(parts - 1):
        parent = np.repeat(np.arange(len(left)), left + 1)
        share = np.arange(len(parent)) - np.searchsorted(parent, parent)
        table, left = np.column_stack([table[parent], share]), left[parent] - share
    return np.column_stack([table, left]) / steps


def _build(make: Callable[..., Any], *arguments: Array) -> AbstractPolicy:
    """`make` over the first axis of its arguments. What has no batch axes comes from the first policy."""
    first = as_policy(make(*(argument[0] for argument in arguments)))
    rest = split_batched(first)[1]

    def arrays(*values: Array) -> list[Array]:
        policy = as_policy(make(*values))
        _refuse_closures(policy)
        return jax.tree.leaves(split_batched(policy)[0])

    batched = jax.tree.unflatten(jax.tree.structure(split_batched(first)[0]), jax.vmap(arrays)(*arguments))
    return eqx.combine(batched, rest, is_leaf=is_shared)


def _refuse_closures(tree: Any) -> None:
    """A function made anew for each policy is fine unless it has captured what should vary."""
    functions = [node for node in jax.tree.leaves(tree, lambda node: isinstance(node, Pure)) if isinstance(node, Pure)]
    for function in jax.tree.leaves([node.value for node in functions]):
        cells = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
        held = [getattr(function, name, None) for name in ("__defaults__", "__kwdefaults__", "args", "keywords")]
        if is_traced([cells, held]):
            raise TypeError(
                "The policy keeps its varying values in a closure, which cannot be batched. "
                "Pass them as parameters: Function(rule, (x, y)), with rule(parameters, observation)."
            )


def _available(model: Any) -> Bool[Array, "S A"]:
    if not hasattr(model, "available"):
        raise TypeError(
            f"Expected a tabular model or game.player(i), not {type(model).__name__}. Pass a function of a key instead."
        )
    return model.available


def _check_size(log10_count: float, entries_each: int, what: str) -> None:
    if log10_count + math.log10(entries_each) > math.log10(_MOST_ENTRIES):
        raise ValueError(
            f"There are about 10^{log10_count:.1f} {what}, too many to list in {_MOST_ENTRIES:,} entries. "
            "Draw some at random instead."
        )
