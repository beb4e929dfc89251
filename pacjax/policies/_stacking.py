"""Join single policies into a batch, without losing anything in which they differ."""

import gc
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from pacjax._base.advice import advised
from pacjax._base.checks import Numbers, indexed, is_key, is_traced, owned, to_device, to_host
from pacjax._base.functions import Pure
from pacjax.policies._combined import NonStationary, OneOf
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy, Shared, behaves_as, is_shared, split_batched
from pacjax.policies._parameters import without_labels
from pacjax.policies._tables import AbstractReactivePolicy, is_memoryless

_VALUES = (bool, int, float, complex, str, bytes, np.generic)
"""Other objects may call themselves equal and still act differently."""


def stack(policies: Iterable[AbstractPolicy | Callable[..., Any]]) -> AbstractPolicy:
    """Join policies along a new first batch axis.

    Policies of one kind and shape are stacked array by array. Single memoryless or `NonStationary` policies of
    different kinds can be joined too, but then each costs as much to run as all of them together.

    Args:
        policies: policies, batches of them, or functions.

    Returns:
        A batch whose member i is `policies[i]`.

    Raises:
        ValueError: if there are none, or if batches or policies with memory are not alike.

    Examples:
        >>> mixed = pj.policies.stack([pj.policies.Deterministic([0] * 6), lambda state: state % 2])
        >>> mixed.batch_shape
        (2,)
    """
    members = [as_policy(policy) for policy in policies]
    if not members:
        raise ValueError("There are no policies to stack.")
    if all(_alike(members[0], member) for member in members[1:]):
        columns = zip(*map(_batched_arrays, members), strict=True)
        return _with_arrays(members[0], [_stacked(column) for column in columns])

    options = tuple(map(_as_option, members))
    if not any(isinstance(member, NonStationary) for member in members):
        return OneOf(Shared(options), to_device(np.arange(len(options), dtype=np.int32)))

    # A policy with fewer stages than the longest repeats its last.
    sizes = np.array([option.size for option in options])[:, None]
    starts = sizes.cumsum(0) - sizes
    stage = np.minimum(np.arange(sizes.max()), sizes - 1)
    return NonStationary(OneOf(Shared(options), owned(starts + stage, np.int32)))


def _as_option(member: AbstractPolicy) -> AbstractReactivePolicy:
    """One memoryless policy, or the stages of one `NonStationary`."""
    if not member.batch_shape:
        if is_memoryless(member):
            return member
        if isinstance(member, NonStationary) and behaves_as(member, NonStationary):
            return member.stages
    raise ValueError(
        "Batches, and policies with memory or their own step, can be stacked only if alike in kind and shape, "
        "and in all that is not an array."
    )


def batch_of(make: Callable[..., Any], *arguments: Array) -> AbstractPolicy:
    """`make`, mapped over the first axis of its arguments. What has no batch axes comes from the first policy."""
    first = as_policy(make(*(indexed(argument, 0) for argument in arguments)))
    made = []

    def arrays_of(*values: Array) -> tuple[list[Numbers], list[Array]]:
        policy = as_policy(advised("The function", make, values, roles=()))
        _check_repeatable(first, policy)
        made.append(True)
        _, rest = split_batched(policy)
        return _batched_arrays(policy), _tracers_in(rest)

    try:
        # With no axis for the tracers outside the batched arrays, `vmap` raises if one of them varies.
        arrays, _ = jax.vmap(arrays_of, out_axes=(0, None))(*arguments)
    except ValueError:
        if not made:
            raise
        raise TypeError(
            "The policy keeps varying values where they cannot be batched: in a closure, in an object that is no "
            "pytree, or in a part that the batch shares, such as a first memory or a mixture's base. Pass them as "
            "parameters: Function(rule, (x, y)), with rule(parameters, observation)."
        ) from None
    return _with_arrays(first, arrays)


def _batched_arrays(policy: AbstractPolicy) -> list[Numbers]:
    arrays, _ = split_batched(policy)
    return jax.tree.leaves(arrays)


def _with_arrays(policy: AbstractPolicy, arrays: Sequence[Numbers]) -> AbstractPolicy:
    """The inverse of `_batched_arrays`."""
    old, rest = split_batched(policy)
    return eqx.combine(jax.tree.structure(old).unflatten(arrays), rest, is_leaf=is_shared)


def _stacked(arrays: Sequence[Numbers]) -> Array:
    is_plain = not is_traced(arrays) and not any(is_key(x) or getattr(x, "weak_type", False) for x in arrays)
    if is_plain and len({array.dtype for array in arrays}) == 1:
        return to_device(np.stack(arrays))  # JAX would compile a program for each number of them.
    stacked = jnp.stack(arrays)
    if is_traced(stacked):
        return stacked
    # A common type may not hold them all: int32 wraps a large uint32, and float32 rounds a large int32.
    for place, array in enumerate(arrays):
        promoted = not is_key(array) and array.dtype != stacked.dtype and array.dtype.kind in "iu"
        if promoted and not np.array_equal(np.asarray(array), np.asarray(stacked[place])):
            raise ValueError(f"Policy {place} holds {array.dtype} that the others' {stacked.dtype} cannot hold.")
    return stacked


def _alike(one: AbstractPolicy, other: AbstractPolicy) -> bool:
    """Whether two policies differ only in the values of their batched arrays."""
    shapes = [array.shape for array in _batched_arrays(one)]
    if shapes != [array.shape for array in _batched_arrays(other)]:
        return False
    _, rest = split_batched(_opened(without_labels(one)))
    _, other_rest = split_batched(_opened(without_labels(other)))
    return _same(rest, other_rest)


def _opened(policy: AbstractPolicy) -> PyTree:
    """The policy with its functions as leaves, where they can be compared. A `Pure` hides them in its structure."""

    def is_held(node: object) -> bool:
        return isinstance(node, Pure)

    return jax.tree.map(lambda node: node.value if isinstance(node, Pure) else node, policy, is_leaf=is_held)


def _same(one: PyTree, other: PyTree, depth: int = 8) -> bool:
    """Whether two pytrees are certainly equal. `depth` bounds the descent into closures, which may be cyclic."""
    if one is other:
        return True
    leaves, structure = jax.tree.flatten(one)
    other_leaves, other_structure = jax.tree.flatten(other)
    if structure != other_structure:
        return False
    return all(_same_leaf(leaf, other_leaf, depth) for leaf, other_leaf in zip(leaves, other_leaves, strict=True))


def _same_leaf(one: Any, other: Any, depth: int) -> bool:
    if one is other:
        return True
    if isinstance(one, types.FunctionType) and isinstance(other, types.FunctionType):
        # Each evaluation of a `lambda` makes a new function from the same code.
        same_source = one.__code__ is other.__code__ and one.__globals__ is other.__globals__
        return same_source and depth > 0 and _same(_captured(one), _captured(other), depth - 1)
    if isinstance(one, jax.Array | np.ndarray) and isinstance(other, jax.Array | np.ndarray):
        comparable = one.shape == other.shape and one.dtype == other.dtype and not is_traced((one, other))
        return comparable and bool((to_host(one) == to_host(other)).all())
    return type(one) is type(other) and isinstance(one, _VALUES) and bool(one == other)


def _captured(function: types.FunctionType) -> tuple[object, ...]:
    """What a function holds besides its code and its globals."""
    cells = [gc.get_referents(cell) for cell in function.__closure__ or ()]  # A cell may be empty.
    return cells, function.__defaults__, function.__kwdefaults__


def _tracers_in(root: object) -> list[Array]:
    """Every tracer that can be reached from an object, through closures, attributes and containers."""
    tracers = []
    seen = {}  # It keeps what it has seen alive, so that no identity is reused.
    pending = [root]
    while pending:
        node = pending.pop()
        if id(node) in seen or isinstance(node, type | types.ModuleType | types.FrameType):
            continue
        seen[id(node)] = node
        if eqx.is_array(node):
            tracers += [node] if is_traced(node) else []
        elif isinstance(node, types.FunctionType):
            pending += _captured(node)
        elif isinstance(node, jax.stages.Wrapped):
            # A jitted function also refers to its caches.
            pending.append(getattr(node, "__wrapped__", None))
        else:
            pending += gc.get_referents(node)
    return tracers


def _check_repeatable(first: AbstractPolicy, traced: AbstractPolicy) -> None:
    """`make` runs once for the whole batch, so what it takes from anywhere but its arguments would be one for all."""
    arrays = _batched_arrays(first)
    again = _batched_arrays(traced)
    repeats = len(arrays) == len(again) and all(
        is_traced((one, other)) or is_key(one) or np.array_equal(one, other, equal_nan=True)
        for one, other in zip(arrays, again, strict=True)
    )
    if not repeats:
        raise TypeError(
            "The function gave two different policies for the same arguments. It is called once for the whole batch, "
            "so all that varies must come from its arguments. To call it once for each policy, use policies.stack."
        )
