"""Input checks that name their cause, eagerly and under `jit` or `vmap`."""

import numbers
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.custom_batching import custom_vmap
from jaxtyping import Array, ArrayLike, Bool, DTypeLike, Float, Int, PRNGKeyArray, PyTree

from pacjax._base.mesh import replicated

T = TypeVar("T")

# A JAX or NumPy array. Concrete input stays in NumPy while it is checked, which keeps its precision.
if TYPE_CHECKING:
    Numbers: TypeAlias = Array | np.ndarray
else:  # NumPy gives a scalar where JAX gives an array without axes.
    Numbers = Array | np.ndarray | np.generic
ArrayInput: TypeAlias = Any
"""What a user passes for an array: a number, nested sequences, or any library's array. `as_array` checks it."""
Condition: TypeAlias = Callable[[Any], Any]
"""An element-wise test that takes NumPy and JAX arrays alike."""

_MOST_BYTES_FETCHED = 2**24


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def is_inside_jit() -> bool:
    """Whether a caller is tracing, so that even an operation on a constant gives nothing that the host can read."""
    return is_traced(jax.device_put(0))


def namespace(*trees: PyTree) -> ModuleType:
    """NumPy for concrete input, where it keeps float64 and compiles nothing; else `jax.numpy`."""
    return jnp if is_traced(trees) else np


def module_of(*trees: PyTree) -> ModuleType:
    """The arrays' own library: `jax.numpy` if any of them is JAX's, traced or not, and else NumPy."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def to_host(tree: PyTree) -> Any:
    """With NumPy's arrays for JAX's, on which no operation compiles. Keys and tracers stay as they are."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if _is_readable(leaf) else leaf, tree)


def to_device(tree: PyTree) -> Any:
    """With JAX's arrays, of its own precision, for NumPy's. It may share their memory, and compiles nothing."""
    return jax.tree.map(lambda leaf: jax.device_put(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf, tree)


def _is_readable(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and not isinstance(leaf, Tracer) and not is_key(leaf)


def indexed(array: Numbers, index: Any) -> Array:
    """`array[index]`. Outside `jit`, JAX would compile several programs for each new shape."""
    if is_traced(index) or not _suits_host(array):
        return jnp.asarray(array)[index]
    return owned(np.asarray(array)[to_host(index)])


def reshaped(array: Numbers, shape: tuple[int, ...]) -> Numbers:
    """`array.reshape(shape)`, likewise."""
    if array.shape == shape or not isinstance(array, jax.Array) or not _suits_host(array):
        return array.reshape(shape)
    return jax.device_put(np.asarray(array).reshape(shape))


def _suits_host(array: Numbers) -> bool:
    """Whether a trip to the host is quicker than compiling, and keeps the array's type and its device."""
    if not isinstance(array, jax.Array):
        return True
    if not _is_readable(array) or array.weak_type or array.committed:
        return False
    return array.nbytes <= _MOST_BYTES_FETCHED or all(device.platform == "cpu" for device in array.devices())


def real_dtype() -> np.dtype:
    """float64 if x64 is on, and else float32."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def as_array(name: str, value: ArrayInput, kinds: str = "biuf") -> Any:
    """`value` at its own precision, as a JAX or NumPy array whose dtype is of one of NumPy's `kinds`."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise TypeError(f"{name} has masked entries, which have no value. Fill them first.")
    if not isinstance(value, jax.Array):
        try:
            value = namespace(value).asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array: {error}") from None
    # NumPy does not count bfloat16 among its floats.
    kind = "f" if jnp.issubdtype(value.dtype, jnp.floating) else getattr(value.dtype, "kind", "?")
    if kind not in kinds:
        wanted = "numbers" if "f" in kinds else "integers"
        raise TypeError(f"{name} must hold {wanted}, not {value.dtype}.")
    return replicated(value)


def as_jax(name: str, value: ArrayInput) -> Array:
    """`value` as a JAX array of its own. Numbers that JAX would wrap or overflow to fit 32 bits raise."""
    if isinstance(value, jax.Array):
        return value
    given = np.asarray(value)
    if given.dtype == object:
        raise ValueError(f"{name} must hold numbers of at most 64 bits, not {value!r}.")
    narrow = jax.dtypes.canonicalize_dtype(given.dtype)
    if narrow != given.dtype:
        _check_fit(name, given, narrow)
    return owned(given)


def owned(value: Numbers, dtype: DTypeLike | None = None) -> Array:
    """A JAX array to keep. On CPU, `jnp.asarray` may share memory with a NumPy array that the user then changes."""
    if isinstance(value, jax.Array):
        return jnp.asarray(value, dtype)
    return jax.device_put(np.array(value, None if dtype is None else jax.dtypes.canonicalize_dtype(dtype)))


def _check_fit(name: str, given: np.ndarray, narrow: np.dtype) -> None:
    with np.errstate(over="ignore"):
        narrowed = given.astype(narrow)
    if given.dtype.kind in "iu":
        changed = narrowed != given
        remedy = "Pass it as a float, or enable jax_enable_x64."
    else:
        changed = np.isinf(narrowed) & np.isfinite(given)
        remedy = "Use a larger unit, or enable jax_enable_x64."
    if changed.any():
        raise ValueError(f"{name} holds {given[changed][0]}, which does not fit {narrow}. {remedy}")


def as_count(name: str, value: object, *, least: int = 1, most: int = 2**31 - 1) -> int:
    """A size that fixes array shapes, as a Python integer. `1e6` is accepted."""
    if isinstance(value, Tracer):
        raise TypeError(
            f"{name} fixes array shapes, so it cannot be traced: make it a static argument. "
            "Pass a Python integer, which your jit can close over or list in static_argnames."
        )
    number = np.asarray(value).item() if getattr(value, "shape", None) == () else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or not float(number).is_integer():
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    count = int(float(number))
    if not least <= count <= most:
        raise ValueError(f"{name} must be between {least} and {most:,}, not {count:,}.")
    return count


def as_switch(name: str, value: object) -> bool:
    """A setting that is on or off. Python would take a value such as "no" for on."""
    if isinstance(value, Tracer):
        raise TypeError(f"{name} decides what is compiled, so it cannot be traced.")
    if value is not None and (np.ndim(value) or value not in (True, False)):  # pyright: ignore[reportArgumentType]
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def in_range(index: Array, count: int) -> Bool[Array, "..."]:
    """Whether an integer is one of 0 .. count - 1, judged at a width that neither of them wraps in."""
    if index.dtype.itemsize < 4:
        index = index.astype(jnp.int32)
    return (index >= 0) & (index < count)


def is_key(x: object) -> bool:
    return isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def as_key(key: Any) -> PRNGKeyArray:
    """One typed random key, from a typed or a raw one."""
    if eqx.is_array(key) and key.dtype == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key)
    if not (is_key(key) and key.ndim == 0):
        raise TypeError(f"key must be one JAX random key, such as jax.random.key(0), not {_no_key(key)}")
    return key


def _no_key(given: object) -> str:
    """What was given for a key, and what to do about it."""
    if is_key(given):
        return f"keys of shape {jnp.shape(given)}. Pass one of them, or jax.vmap the call."  # pyright: ignore
    if getattr(given, "shape", None) == () or isinstance(given, int):
        return f"{given!r}. Make a key from a seed with jax.random.key(seed), and pass it before n."
    if isinstance(given, eqx.Module):
        return f"{type(given).__name__}. This call draws what it needs, so pass it the key itself."
    return f"{given!r}."


class Fault(eqx.Module):
    """The first bad entry of an array, found where raising is not possible.

    Leading axes, if any, run over a batch of policies. `message` is formatted with the entry's
    indices as positional fields and the entry as `value`.
    """

    found: Bool[Numbers, "..."]
    position: Int[Numbers, "... axes"]
    value: Float[Numbers, "..."]
    message: str = eqx.field(static=True)

    def first(self, axis: int) -> "Fault":
        """The first fault along one leading axis."""
        xp = module_of(self)
        index = xp.argmax(self.found, axis, keepdims=True)

        def pick(x: Numbers) -> Numbers:
            aligned = index.reshape(index.shape + (1,) * (x.ndim - index.ndim))
            return xp.take_along_axis(x, aligned, axis).squeeze(axis)

        return jax.tree.map(pick, self)

    def reworded(self, message: str) -> "Fault":
        return Fault(self.found, self.position, self.value, message)

    def raise_if_found(self) -> None:
        found = np.asarray(self.found)
        if not found.any():
            return
        policy = tuple(np.argwhere(found)[0].tolist())
        text = self.message.format(*np.asarray(self.position)[policy], value=np.asarray(self.value)[policy])
        if policy:
            text = f"Policy {', '.join(map(str, policy))}: {text}"
        raise ValueError(text)


def find(bad: ArrayLike, message: str, value: ArrayLike = 0.0) -> Fault:
    """Record where `bad` is first true, and the entry of `value` there."""
    xp = namespace(bad, value)
    flags = xp.asarray(bad)
    if xp is np:
        first = flags.argmax()
    else:  # On CPU, XLA vectorises a minimum but not an argmax.
        last = np.uint32(flags.size - 1)
        first = jnp.where(flags.ravel(), jnp.arange(flags.size, dtype=jnp.uint32), last).min()
        value = jax.lax.stop_gradient(value)
    position = xp.unravel_index(first, flags.shape)
    with np.errstate(over="ignore"):
        entry = xp.broadcast_to(xp.asarray(value), flags.shape)[position].astype(real_dtype())
    return Fault(flags[position], xp.asarray(position, dtype=np.int32), entry, message)


@custom_vmap
def anywhere(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`any`, over `vmap` axes too, so that a `cond` on it stays a branch."""
    return flags.any()


anywhere.def_vmap(lambda size, batched, flags: (anywhere(flags), False))


def _raise_on_host(faults: list[Fault]) -> np.bool_:
    for fault in faults:
        fault.raise_if_found()
    return np.False_


def raise_faults(result: T, faults: Sequence[Fault]) -> T:
    """Return `result`, or raise `ValueError` for the first fault found.

    Under `jit` the error comes from a host callback that runs only on failure. The result depends
    on that callback, because the compiler would otherwise drop it.
    """
    traced = []
    for fault in faults:
        if not isinstance(fault.found, Tracer) and not np.asarray(fault.found).any():
            continue
        if is_traced(fault):
            traced.append(fault)
        else:
            fault.raise_if_found()
    if not traced:
        return result

    flag = jax.ShapeDtypeStruct((), bool)
    failed = jax.lax.cond(
        anywhere(jnp.stack([fault.found.any() for fault in traced])),
        lambda: jax.pure_callback(_raise_on_host, flag, traced, vmap_method="sequential"),
        lambda: jnp.asarray(False),
    )

    def tied(leaf: object) -> object:
        return jnp.where(failed, jnp.zeros_like(leaf), leaf) if eqx.is_array(leaf) else leaf  # pyright: ignore

    return jax.tree.map(tied, result)


def require(result: T, good: ArrayLike, message: str, value: ArrayLike = 0.0) -> T:
    """Return `result` if `good` holds everywhere; else raise, as `raise_faults` does."""
    if isinstance(good, np.ndarray | np.bool_) and good.all():
        return result
    bad = namespace(good).logical_not(good)
    return raise_faults(result, [find(bad, message, value)])


def within(name: str, value: ArrayInput, good: Condition, wanted: str) -> Any:
    """`value` as an array at its own precision, if `good` holds for all of it."""
    value = as_array(name, value)
    return require(value, good(to_host(value)), f"{name} must be {wanted}, not {{value:g}}.", value)


def as_real(name: str, value: ArrayInput, good: Condition, wanted: str) -> Float[Array, "..."]:
    """`value` as JAX floats, if `good` holds for all of it."""
    value = within(name, value, good, wanted)
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        _check_fit(name, value, real_dtype())
    return owned(value, real_dtype())


def refuse_gradient(tree: T, message: str) -> T:
    """The identity, except that differentiating through it raises `TypeError`."""

    @jax.custom_jvp
    def identity(arrays: PyTree) -> PyTree:
        return arrays

    @identity.defjvp
    def _(primals: PyTree, tangents: PyTree) -> PyTree:
        raise TypeError(message)

    arrays, rest = eqx.partition(tree, lambda x: isinstance(x, Tracer) and eqx.is_inexact_array(x))
    if not jax.tree.leaves(arrays):
        return tree
    return eqx.combine(identity(arrays), rest)
