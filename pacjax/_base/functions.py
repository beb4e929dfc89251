"""Users' functions, held so that their parameters are data and never cause recompilation."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree


def as_parameters(parameters: PyTree) -> PyTree:
    """Every number in a pytree as a JAX array."""
    numeric = (bool, int, float, np.generic, np.ndarray)
    return jax.tree.map(lambda x: jnp.asarray(np.asarray(x)) if isinstance(x, numeric) else x, parameters)


def call(function: Callable[..., Any], parameters: PyTree, *arguments: Any) -> Any:
    """Call `function`, with `parameters` first unless they are `None`."""
    return function(*arguments) if parameters is None else function(parameters, *arguments)


class Pure(eqx.Module):
    """A function or callable module as a pytree whose leaves are all arrays, so that plain `jax.jit` takes it."""

    arrays: PyTree
    rest: Any = eqx.field(static=True)

    def __init__(self, name: str, function: Any) -> None:
        self.arrays, rest = eqx.partition(as_callable(name, function), eqx.is_array)
        leaves, structure = jax.tree.flatten(rest)
        self.rest = structure, tuple(leaves)

    @property
    def value(self) -> Any:
        """The function or module itself."""
        return eqx.combine(self.arrays, jax.tree.unflatten(*self.rest))

    def __call__(self, *arguments: Any) -> Any:
        return self.value(*arguments)


def as_callable(name: str, function: Any) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"{name} must be a function or a callable module, not {type(function).__name__}.")
    return function


def as_shape(name: str, shape: int | tuple[int, ...]) -> tuple[int, ...]:
    sizes = (shape,) if isinstance(shape, int) else shape
    if not isinstance(sizes, tuple) or not all(isinstance(size, int) and size >= 0 for size in sizes):
        raise TypeError(f"{name} must be a count or a shape, such as 3, () or (2, 4); got {shape!r}.")
    return sizes
