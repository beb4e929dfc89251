"""One array of a lane, held for all the lanes of a tile so that the lanes lie side by side in memory.

A value is an array whose last two axes are the lanes', or `Entries`. Either of those axes has length 1 if the value
does not change along it.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer, Shaped

FEW = 12
"""An array of up to this many entries is taken apart."""

Shape: TypeAlias = tuple[int, ...]


class Entries(eqx.Module):
    """A small array as its entries. To slice, shift or stack it then costs nothing."""

    items: tuple[Shaped[Array, "..."], ...]
    shape: Shape = eqx.field(static=True)


Value: TypeAlias = Array | Entries


def is_entries(node: object) -> bool:
    return isinstance(node, Entries)


def is_few(shape: Shape) -> bool:
    return 0 < math.prod(shape) <= FEW


def shape_of(value: Value) -> Shape:
    """The shape in one lane."""
    return value.shape if isinstance(value, Entries) else value.shape[:-2]


def places_of(value: Value) -> Integer[np.ndarray, "..."]:
    """The flat index of each entry."""
    shape = shape_of(value)
    return np.arange(math.prod(shape)).reshape(shape)


def entry(value: Value, place: int) -> Shaped[Array, "p n"]:
    if isinstance(value, Entries):
        return value.items[place]
    if value.ndim == 2:
        return value
    return jax.lax.index_in_dim(jax.lax.collapse(value, 0, -2), place, keepdims=False)


def of_entries(items: Sequence[Array], shape: Shape) -> Value:
    return Entries(tuple(items), shape) if shape else items[0]


def picked(value: Value, places: Integer[np.ndarray, "..."] | np.integer) -> Value:
    """The entries at these flat indices."""
    return of_entries([entry(value, int(place)) for place in np.ravel(places)], np.shape(places))


def as_array(value: Value) -> Shaped[Array, "... p n"]:
    if not isinstance(value, Entries):
        return value
    stacked = jnp.stack(_broadcast(value.items, ()))
    return stacked.reshape(*value.shape, *stacked.shape[1:])


def spread(value: Value, shape: Shape, axes: Sequence[int]) -> Value:
    """Broadcast to `shape`, in which these are the value's own axes."""
    if isinstance(value, Entries) and is_few(shape):
        new_axes = tuple(axis for axis in range(len(shape)) if axis not in axes)
        return picked(value, np.broadcast_to(np.expand_dims(places_of(value), new_axes), shape))
    array = as_array(value)
    return jax.lax.broadcast_in_dim(array, (*shape, *array.shape[-2:]), (*axes, len(shape), len(shape) + 1))


def by_entry(function: Callable[..., Array], *operands: Value) -> Value:
    """An element-wise function, as one call for each entry."""
    places = np.broadcast_arrays(*map(places_of, operands))
    items = []
    for own_places in zip(*map(np.ravel, places), strict=True):
        entries = [entry(operand, int(place)) for operand, place in zip(operands, own_places, strict=True)]
        items.append(function(*_broadcast(entries, ())))
    return of_entries(items, places[0].shape)


def elementwise(function: Callable[..., Array], *operands: Value) -> Value:
    """An element-wise function. It keeps arrays whole, unless they meet one that has been taken apart."""
    shape = np.broadcast_shapes(*map(shape_of, operands))
    if is_few(shape) and any(map(is_entries, operands)):
        return by_entry(function, *operands)
    return function(*_broadcast(list(map(as_array, operands)), shape))


def slices(value: Value, axes: Sequence[int]) -> list[Value]:
    """What is left for each index along these axes."""
    shape = shape_of(value)
    others = [axis for axis in range(len(shape)) if axis not in axes]
    rest = [shape[axis] for axis in others]
    if is_few(shape):
        return [picked(value, places) for places in places_of(value).transpose(*axes, *others).reshape(-1, *rest)]
    array = as_array(value)
    moved = array.transpose(*axes, *others, len(shape), len(shape) + 1).reshape(-1, *rest, *array.shape[-2:])
    return [jax.lax.index_in_dim(moved, index, keepdims=False) for index in range(len(moved))]


def _broadcast(arrays: Sequence[Array], shape: Shape) -> list[Array]:
    """All with this shape, and with the lanes of any."""
    whole = (*shape, *np.broadcast_shapes(*(array.shape[-2:] for array in arrays)))

    def widened(array: Array) -> Array:
        if array.shape == whole:
            return array
        return jax.lax.broadcast_in_dim(array, whole, range(len(whole) - array.ndim, len(whole)))

    return list(map(widened, arrays))
