"""Input checks that name their cause, eagerly and under `jit` or `vmap`."""

import numbers
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

T = TypeVar("T")


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def namespace(*trees: PyTree) -> ModuleType:
    """NumPy for concrete input, where it keeps float64 and compiles nothing; else `jax.numpy`."""
    return jnp if is_traced(trees) else np


def real_dtype() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(np.float64)


def as_array(name: str, value: Any, kinds: str = "biuf") -> Any:
    """`value` at its own precision, as a JAX or NumPy array whose dtype is of one of these kinds."""
    if not isinstance(value, jax.Array):
        try:
            value = namespace(value).asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array: {error}") from None
    kind = "f" if jnp.issubdtype(value.dtype, jnp.floating) else getattr(value.dtype, "kind", "?")
    if kind not in kinds:
        wanted = "numbers" if "f" in kinds else "integers"
        raise TypeError(f"{name} must hold {wanted}, not {value.dtype}.")
    return value


def as_count(name: str, value: Any, *, least: int = 1, most: int = 2**31 - 1) -> int:
    """A size that fixes array shapes, as a Python integer. `1e6` is accepted."""
    if isinstance(value, Tracer):
        raise TypeError(f"{name} fixes array shapes, so it cannot be traced: make it a static argument.")
    number = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or not float(number).is_integer():
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    count = int(float(number))
    if not least <= count <= most:
        raise ValueError(f"{name} must be between {least} and {most:,}, not {count:,}.")
    return count


def is_key(x: Any) -> bool:
    return eqx.is_array(x) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def as_key(key: Any) -> PRNGKeyArray:
    """One typed random key, from a typed or a raw one."""
    if eqx.is_array(key) and key.dtype == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key)
    if not (is_key(key) and key.ndim == 0):
        raise TypeError(f"key must be one JAX random key, such as jax.random.key(0), not {key!r}.")
    return key


class Fault(eqx.Module):
    """The first bad entry of an array, found where raising is not possible.

    Leading axes, if any, run over a batch of policies. `message` is formatted with the entry's
    indices as positional fields and the entry as `value`.
    """

    found: Bool[Array, "*batch"]
    position: Int[Array, "*batch axes"]
    value: Float[Array, "*batch"]
    message: str = eqx.field(static=True)

    def first(self, axis: int) -> "Fault":
        """The first fault along one leading axis."""
        index = jnp.argmax(self.found, axis, keepdims=True)

        def pick(x: Array) -> Array:
            return jnp.take_along_axis(x, index.reshape(index.shape + (1,) * (x.ndim - index.ndim)), axis).squeeze(axis)

        return jax.tree.map(pick, self)

    def reworded(self, message: str) -> "Fault":
        return Fault(self.found, self.position, self.value, message)

    def raise_if_found(self) -> None:
        found = np.asarray(self.found)
        if found.any():
            policy = tuple(np.argwhere(found)[0].tolist())
            text = self.message.format(*np.asarray(self.position)[policy], value=np.asarray(self.value)[policy])
            raise ValueError(f"Policy {', '.join(map(str, policy))}: {text}" if policy else text)


def find(bad: Any, message: str, value: Any = 0.0) -> Fault:
    """Record where `bad` is first true."""
    xp = namespace(bad, value)
    bad = xp.asarray(bad)
    if xp is np:
        first = bad.argmax()
    else:  # On CPU, XLA vectorises a minimum but not an argmax.
        last = bad.size - 1
        first = jnp.where(bad.ravel(), jnp.arange(bad.size, dtype=jnp.uint32), np.uint32(last)).min()
        value = jax.lax.stop_gradient(value)
    position = xp.unravel_index(first, bad.shape)
    entry = xp.broadcast_to(xp.asarray(value), bad.shape)[position].astype(real_dtype())
    return Fault(bad[position], xp.asarray(position, dtype=np.int32), entry, message)


@custom_vmap
def _anywhere(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`any`, over `vmap` axes too, so that a `cond` on it stays a branch."""
    return flags.any()


_anywhere.def_vmap(lambda size, batched, flags: (_anywhere(flags), False))


def raise_faults(result: T, faults: Sequence[Fault]) -> T:
    """Return `result`, or raise `ValueError` for the first fault found.

    Under `jit` the error comes from a host callback that runs only on failure. The result depends
    on that callback, because the compiler would otherwise drop it.
    """
    traced = []
    for fault in faults:
        if is_traced(fault):
            traced.append(fault)
        else:
            fault.raise_if_found()
    if not traced:
        return result

    def on_host(faults: list[Fault]) -> np.bool_:
        for fault in faults:
            fault.raise_if_found()
        return np.False_

    flag = jax.ShapeDtypeStruct((), bool)
    failed = jax.lax.cond(
        _anywhere(jnp.stack([fault.found.any() for fault in traced])),
        lambda: jax.pure_callback(on_host, flag, traced, vmap_method="sequential"),
        lambda: jnp.asarray(False),
    )
    return jax.tree.map(lambda x: jnp.where(failed, jnp.zeros_like(x), x) if eqx.is_array(x) else x, result)


def require(result: T, good: Any, message: str, value: Any = 0.0) -> T:
    """Return `result` if `good` holds everywhere; else raise, as `raise_faults` does."""
    return raise_faults(result, [find(namespace(good).logical_not(good), message, value)])


def within(name: str, value: Any, good: Callable[[Any], Any], wanted: str) -> Any:
    """`value` as an array at its own precision, if `good` holds for all of it."""
    value = as_array(name, value)
    return require(value, good(value), f"{name} must be {wanted}, not {{value:g}}.", value)


def as_real(name: str, value: Any, good: Callable[[Any], Any], wanted: str) -> Float[Array, "..."]:
    return jnp.asarray(within(name, value, good, wanted), real_dtype())


def refuse_gradient(tree: T, message: str) -> T:
    """The identity, except that differentiating through it raises `TypeError`."""

    @jax.custom_jvp
    def identity(arrays: PyTree) -> PyTree:
        return arrays

    @identity.defjvp
    def _(primals: PyTree, tangents: PyTree) -> PyTree:
        raise TypeError(message)

    arrays, rest = eqx.partition(tree, lambda x: isinstance(x, Tracer) and eqx.is_inexact_array(x))
    return eqx.combine(identity(arrays), rest) if jax.tree.leaves(arrays) else tree
