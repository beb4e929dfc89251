"""Calls from a program to the solvers on the host."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, PyTree

from pacjax._base.checks import anywhere
from pacjax._base.schedule import with_these_settings

T = TypeVar("T")


def on_host(function: Callable[..., PyTree], like: PyTree, *arguments: PyTree) -> PyTree:
    """Call a function of NumPy's arrays, whose result has the shapes and types of `like`. No derivative passes."""
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    leaves, structure = jax.tree.flatten(jax.lax.stop_gradient(arrays))
    dtypes = [leaf.dtype for leaf in leaves]
    wanted, result_structure = jax.tree.flatten(like)
    shapes = [jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf in wanted]
    call = with_these_settings(function)

    # Numbers pass as words. JAX would narrow wide ones if the host's thread lacks x64, and in a second derivative
    # JAX 0.10 forgets a `stop_gradient` on floats.
    def run(*given: Array) -> list[np.ndarray]:
        own = [_from_words(np.asarray(leaf), dtype) for leaf, dtype in zip(given, dtypes, strict=True)]
        results = jax.tree.leaves(call(*eqx.combine(structure.unflatten(own), rest)))
        return [_as_words(np.asarray(leaf, shape.dtype)) for leaf, shape in zip(results, shapes, strict=True)]

    word_shapes = [jax.eval_shape(_as_words, shape) for shape in shapes]
    results = jax.pure_callback(run, word_shapes, *map(_as_words, leaves), vmap_method="sequential")
    return result_structure.unflatten(
        [_from_words(leaf, shape.dtype) for leaf, shape in zip(results, shapes, strict=True)]
    )


def _as_words(array: Any) -> Any:
    return array[..., None].copy().view(np.uint32) if array.dtype.itemsize >= 4 else array


def _from_words(array: Any, dtype: np.dtype) -> Any:
    return array.view(dtype)[..., 0] if dtype.itemsize >= 4 else array


def if_any(flags: Bool[Array, "..."], general: Callable[[], T], usual: Callable[[], T]) -> T:
    """`general()` if a flag is set, even in another member of a `vmap`, where a plain `cond` would run both."""
    return jax.lax.cond(anywhere(flags), general, usual)
