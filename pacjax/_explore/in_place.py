"""Let a user's update take effect in some lanes only, and look for NaN, both without a pass over its tables.

`jnp.where(wanted, update(table), table)` would copy a whole table at every step to change one entry. So where a result
is an argument with entries written by `.at[...]`, it is the writes that are dropped, and only they are checked.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.core import eval_jaxpr
from jax.extend.core import JaxprEqn, Literal
from jax.lax import GatherScatterMode
from jaxtyping import Array, Bool

_WRITES = {jax.lax.scatter_p, jax.lax.scatter_add_p, jax.lax.scatter_max_p, jax.lax.scatter_min_p}


class Updated(NamedTuple):
    arrays: list[Array]
    has_nan: Bool[Array, ""]


def updated(update: Callable[[list[Array]], list[Array]], arrays: list[Array], wanted: Array | None) -> Updated:
    """`update(arrays)` if that is wanted, and else `arrays`. With `None` it is always wanted."""
    flag = jnp.asarray(True) if wanted is None else wanted
    traced = jax.make_jaxpr(lambda flag, arrays: update(arrays))(flag, arrays)
    jaxpr = traced.jaxpr
    flag_variable, *olds = jaxpr.invars

    writers = {equation.outvars[0]: equation for equation in jaxpr.eqns if _can_be_dropped(equation)}
    chains = [_writes_between(old, new, writers) for old, new in zip(olds, jaxpr.outvars, strict=True)]
    writes = {id(write): write for chain in chains for write in chain or ()}
    equations = jaxpr.eqns
    if wanted is not None:
        equations = [_dropped_unless(flag_variable, each) if id(each) in writes else each for each in equations]
    entries = [write.invars[2] for write in writes.values()]

    program = jaxpr.replace(eqns=equations, outvars=[*jaxpr.outvars, *entries])
    results = list(map(jnp.asarray, eval_jaxpr(program, traced.consts, flag, *arrays)))
    news = results[: len(arrays)]
    to_check = results[len(arrays) :]
    for place, chain in enumerate(chains):
        if chain is None:
            to_check.append(news[place])
            news[place] = jnp.where(flag, news[place], arrays[place])
    return Updated(news, flag & has_nan(to_check))


def has_nan(arrays: list[Array]) -> Bool[Array, ""]:
    found = jnp.asarray(False)
    for array in arrays:
        if jnp.issubdtype(array.dtype, jnp.inexact):
            found |= jnp.isnan(array).any()
    return found


def _can_be_dropped(equation: JaxprEqn) -> bool:
    """Whether it is a write that an index out of range would cancel."""
    if equation.primitive not in _WRITES or equation.params["mode"] == GatherScatterMode.CLIP:
        return False
    indices: Any = equation.invars[1].aval
    return indices.size > 0 and indices.dtype.itemsize >= 4


def _writes_between(old: Any, new: Any, writers: dict[Any, JaxprEqn]) -> list[JaxprEqn] | None:
    """The writes that make one variable of the other; `None` if it takes more than writes."""
    chain = []
    while not isinstance(new, Literal) and new in writers:
        chain.append(writers[new])
        new = writers[new].invars[0]
    return chain if new is old else None


def _dropped_unless(flag_variable: Any, write: JaxprEqn) -> JaxprEqn:
    """An equation that does this write only if the flag is true."""
    options = {"mode": GatherScatterMode.FILL_OR_DROP, "indices_are_sorted": False, "unique_indices": False}

    @jax.jit
    def guarded(table: Array, indices: Array, entries: Array, flag: Array) -> Array:
        out_of_range = ~jnp.zeros_like(indices)
        return write.primitive.bind(table, jnp.where(flag, indices, out_of_range), entries, **write.params | options)

    operands = [*write.invars, flag_variable]
    (call,) = jax.make_jaxpr(guarded)(*(operand.aval for operand in operands)).eqns
    return call.replace(invars=operands, outvars=write.outvars)
