"""Run array code in NumPy when nothing is traced. A small computation is then over before it could have compiled.

Such code is written once, with `xp = module_of(its arrays)` for NumPy or `jax.numpy`, and with the loops below.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_context
from jaxtyping import ArrayLike, PyTree

from pacjax._base.backend import rows
from pacjax._base.checks import Numbers, is_traced, module_of, to_host
from pacjax._base.compiling import compiled

P = ParamSpec("P")
T = TypeVar("T")


def hosted(function: Callable[P, T]) -> Callable[P, T]:
    """The function on NumPy's arrays, which it also returns; or if any argument is traced, `compiled`.

    It must not call users' functions, which may close over tracers. Like JAX, it warns of no overflow or NaN.
    """
    in_program = compiled(function)

    @functools.wraps(function)
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        if is_traced((arguments, keywords)):
            return in_program(*arguments, **keywords)
        # Under a caller's `jit`, a call of JAX's would otherwise give a tracer, even for concrete arrays.
        with eval_context(), np.errstate(all="ignore"):
            return to_host(function(*to_host(arguments), **to_host(keywords)))  # pyright: ignore[reportCallIssue]

    return run


def rows_of(table: Numbers, index: Numbers) -> Numbers:
    """`table[index]`, for indices known to be in range."""
    if module_of(table, index) is np:
        return np.take(table, index, 0)
    return rows(jnp.asarray(table), jnp.asarray(index))


def fori_loop(xp: ModuleType, count: Any, body: Callable[[Any, T], T], carry: T) -> T:
    """As JAX's, from zero."""
    if xp is not np:
        return jax.lax.fori_loop(0, count, body, carry)
    for step in np.arange(count, dtype=np.int32):
        carry = body(step, carry)
    return carry


def while_loop(xp: ModuleType, goes_on: Callable[[T], ArrayLike], body: Callable[[T], T], carry: T) -> T:
    """As JAX's."""
    if xp is not np:
        return jax.lax.while_loop(goes_on, body, carry)
    while goes_on(carry):
        carry = body(carry)
    return carry


def scan(xp: ModuleType, body: Callable[[T, Any], tuple[T, PyTree]], carry: T, inputs: np.ndarray) -> tuple[T, PyTree]:
    """As JAX's."""
    if xp is not np:
        return jax.lax.scan(body, carry, inputs)
    results = []
    for row in inputs:
        carry, result = body(carry, row)
        results.append(result)
    return carry, jax.tree.map(lambda *each: np.stack(each), *results)
