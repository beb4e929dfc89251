"""Checks of the parameters of a law."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pacjax._base.checks import (
    ArrayInput,
    Condition,
    Numbers,
    as_array,
    as_real,
    is_traced,
    real_dtype,
    refuse_gradient,
    within,
)

P = ParamSpec("P")
T = TypeVar("T")

NO_GRADIENT = (
    "A discrete draw is piecewise constant in its parameters, so its pathwise gradient is zero and is "
    "not the gradient of the value."
)


def broadcasting(function: Callable[P, T]) -> Callable[P, T]:
    """Let the arguments broadcast as NumPy's do, whatever `jax_numpy_rank_promotion` is."""

    @functools.wraps(function)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> T:
        with jax.numpy_rank_promotion("allow"):
            return function(*arguments, **keywords)

    return wrapped


def is_share(u: Numbers) -> Numbers:
    return (u >= 0) & (u <= 1)


def is_finite(x: Numbers) -> Numbers:
    return abs(x) <= np.finfo(real_dtype()).max


def is_size(x: Numbers) -> Numbers:
    return (x >= 0) & is_finite(x)


def is_positive(x: Numbers) -> Numbers:
    return (x > 0) & is_finite(x)


def as_constant(name: str, value: ArrayInput, good: Condition, wanted: str) -> Float[np.ndarray, "..."]:
    """A parameter that is not traced, in NumPy at full precision, if it is `good`."""
    return within(name, np.asarray(as_array(name, value), np.float64), good, wanted)


def or_nan(name: str, value: ArrayInput, good: Condition, wanted: str) -> Float[Array, "..."]:
    """`value` as floats. Where it is not `good` it raises, or is NaN if it is traced."""
    numbers = as_array(name, value)
    if is_traced(numbers):
        return jnp.where(good(numbers), numbers.astype(real_dtype()), jnp.nan)
    # NumPy tests a closed-over array at once, where JAX would add the test to the caller's trace.
    return jnp.asarray(within(name, np.asarray(numbers), good, wanted), real_dtype())


def tested(name: str, value: ArrayInput, good: Condition, wanted: str) -> Float[Array, "..."]:
    """`value` as floats. Where it is not `good` it raises: at run time if it is traced."""
    numbers = as_array(name, value)
    test = _jitted_test if is_traced(numbers) else as_real
    return test(name, numbers, good, wanted)


def discrete_parameter(name: str, value: ArrayInput, good: Condition, wanted: str) -> Float[Array, "..."]:
    """A parameter of a discrete law."""
    return refuse_gradient(tested(name, value, good, wanted), NO_GRADIENT)


def probability(p: ArrayInput) -> Float[Array, "..."]:
    return discrete_parameter("p", p, is_share, "in [0, 1]")


# A user's step is traced at every call of a verb. Helpers are jitted so that their own traces are reused.
_jitted_test = jax.jit(as_real, static_argnums=(0, 2, 3))
