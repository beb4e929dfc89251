# JAX types a variable as any abstract value, and here all are arrays.
# pyright: reportAttributeAccessIssue=false
"""JAX's operations on small arrays, written as element-wise operations across the lanes."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend.core import JaxprEqn
from jaxtyping import Array, PyTree

from pacjax._base.lanewise.values import (
    FEW,
    Shape,
    Value,
    as_array,
    by_entry,
    elementwise,
    entry,
    is_few,
    of_entries,
    picked,
    places_of,
    shape_of,
    slices,
    spread,
)
from pacjax._base.programs import applied

Rule: TypeAlias = Callable[..., Sequence[Value]]
"""From an equation and its operands to its results."""

_MOST_TERMS = 64
"""A longer sum is left to XLA."""
_MOST_PRODUCTS = 2**10
"""A larger matrix product is faster as a call of a library."""

_ELEMENTWISE = {
    *("abs", "add", "add_any", "div", "integer_pow", "max", "min", "mul", "neg", "pow", "rem", "sign", "square", "sub"),
    *("cbrt", "erf", "erf_inv", "erfc", "exp", "exp2", "expm1", "log", "log1p", "log2", "logistic", "rsqrt", "sqrt"),
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("ceil", "clamp", "convert_element_type", "copy", "floor", "round", "select_n", "stop_gradient"),
    *("eq", "ge", "gt", "is_finite", "le", "lt", "ne"),
    *("and", "not", "or", "shift_left", "shift_right_arithmetic", "shift_right_logical", "xor"),
}

# Each does to NumPy's arrays what the operation of that name does.
_MOVES: dict[str, Callable[..., Sequence[np.ndarray]]] = {
    "concatenate": lambda *x, dimension: [np.concatenate(x, dimension)],
    "rev": lambda x, dimensions: [np.flip(x, dimensions)],
    "reshape": lambda x, new_sizes, dimensions, **_: [x.transpose(dimensions or range(x.ndim)).reshape(new_sizes)],
    "slice": lambda x, start_indices, limit_indices, strides: [
        x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]
    ],
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: [x.squeeze(dimensions)],
    "stack": lambda *x, axis: [np.stack(x, axis)],
    "transpose": lambda x, permutation: [x.transpose(permutation)],
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}

RELABELLING = {*_MOVES, "broadcast_in_dim", "copy", "stop_gradient"}
"""The operations that compute nothing."""

_REDUCTIONS = {
    "reduce_and": lax.bitwise_and,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_or": lax.bitwise_or,
    "reduce_prod": lax.mul,
    "reduce_sum": lax.add,
}
_SCATTERS = {"scatter": lambda old, new: new, "scatter-add": lax.add, "scatter-sub": lax.sub}


def rule_for(equation: JaxprEqn) -> Rule | None:
    """How to run an equation so that it is vectorised across the lanes; `None` if it must be left to `vmap`."""
    name = equation.primitive.name
    operands = [operand.aval.shape for operand in equation.invars]
    results = [result.aval.shape for result in equation.outvars]
    if name in _ELEMENTWISE:
        return _elementwise
    if name == "broadcast_in_dim":
        return _broadcast
    if name in _MOVES and all(map(is_few, results)):
        return _move
    if name in ("reshape", "slice", "split", "squeeze", "transpose", "unstack"):
        return mapped
    if name == "custom_jvp_call" and len({*operands, *results} - {()}) <= 1:
        return mapped  # An activation such as `relu`, which stays whole so that it keeps its derivative.
    if name == "dot_general":
        return _dot if _is_short_product(equation) else None
    if name in (*_REDUCTIONS, "argmax", "argmin") and _is_short_sum(equation, equation.params["axes"]):
        return _reduce if name in _REDUCTIONS else _place_of_extreme
    if not (operands and is_few(operands[0]) and all(map(is_few, results))):
        return None
    if name in _SCATTERS and _has_one_window(equation):
        return _scatter
    return {"dynamic_slice": _dynamic_slice, "dynamic_update_slice": _dynamic_update_slice}.get(name)


def _is_short_sum(equation: JaxprEqn, axes: Sequence[int]) -> bool:
    first = equation.invars[0].aval
    is_narrow = jnp.issubdtype(first.dtype, jnp.floating) and first.dtype.itemsize < 4  # XLA sums these in float32.
    return first.size > 0 and not is_narrow and math.prod(first.shape[axis] for axis in axes) <= _MOST_TERMS


def _is_short_product(equation: JaxprEqn) -> bool:
    (summed, _), (batch, _) = equation.params["dimension_numbers"]
    left, right, result = (variable.aval for variable in (*equation.invars, *equation.outvars))
    is_plain = not batch and left.dtype == right.dtype == result.dtype != bool
    products = result.size * math.prod(left.shape[axis] for axis in summed)
    return is_plain and _is_short_sum(equation, summed) and 0 < products <= _MOST_PRODUCTS


def _has_one_window(equation: JaxprEqn) -> bool:
    _, indices, updates = equation.invars
    has_batch = equation.params["dimension_numbers"].operand_batching_dims
    return indices.aval.ndim == 1 and updates.aval.size > 0 and not has_batch


def mapped(equation: JaxprEqn, *operands: Value) -> Sequence[Value]:
    """Any equation, by `vmap`."""
    over_scenarios = _over(-1, functools.partial(applied, equation))
    return _over(-2, over_scenarios)(*map(as_array, operands))


def _over(axis: int, function: Callable[..., Sequence[Array]]) -> Callable[..., Sequence[Array]]:
    """`vmap` along one of the lanes' axes, for the arguments that change along it."""

    def over_axis(*arrays: Array) -> Sequence[Array]:
        changes = [array.shape[axis] > 1 for array in arrays]
        own = [array if does else lax.squeeze(array, [axis]) for array, does in zip(arrays, changes, strict=True)]
        if not any(changes):
            return [lax.expand_dims(result, [axis]) for result in function(*own)]
        results_change = []

        def watched(*own: Array) -> Sequence[Array]:
            results = function(*own)
            results_change.extend(_are_mapped(results, like=own[changes.index(True)]))
            return results

        results = jax.vmap(watched, [axis if does else None for does in changes], axis)(*own)
        # A result that is the same in all lanes must stay so, or a `cond` on it would run both its branches.
        pairs = zip(results, results_change, strict=True)
        return [result if does else lax.slice_in_dim(result, 0, 1, axis=axis) for result, does in pairs]

    return over_axis


def _are_mapped(arrays: Sequence[Array], like: Array) -> list[bool]:
    """Which of these have the axis of the innermost `vmap`, which `like` has."""
    flags = []

    @custom_vmap
    def probe(arrays: list[Array], like: Array) -> None:
        return None

    @probe.def_vmap
    def _(size: int, batched: Sequence[PyTree], arrays: list[Array], like: Array) -> tuple[None, None]:
        flags.extend(batched[0])
        return None, None

    probe(list(arrays), like)
    return flags


def _elementwise(equation: JaxprEqn, *operands: Value) -> Sequence[Value]:
    how = by_entry if is_few(equation.outvars[0].aval.shape) else elementwise
    return [how(lambda *arrays: applied(equation, *arrays)[0], *operands)]


def _broadcast(equation: JaxprEqn, operand: Value) -> Sequence[Value]:
    shape = equation.params["shape"]
    if not is_few(shape):
        return [spread(operand, shape, equation.params["broadcast_dimensions"])]
    new_axes = tuple(axis for axis in range(len(shape)) if axis not in equation.params["broadcast_dimensions"])
    return [picked(operand, np.broadcast_to(np.expand_dims(places_of(operand), new_axes), shape))]


def _move(equation: JaxprEqn, *operands: Value) -> Sequence[Value]:
    """The entries are numbered through all the operands, and NumPy moves the numbers."""
    places = list(map(places_of, operands))
    starts = np.cumsum([0, *(own.size for own in places)])

    def numbered(number: int) -> Array:
        owner = int(np.searchsorted(starts, number, side="right")) - 1
        return entry(operands[owner], int(number - starts[owner]))

    numbers = [np.asarray(own + start) for own, start in zip(places, starts, strict=False)]
    moved = _MOVES[equation.primitive.name](*numbers, **equation.params)
    return [of_entries(list(map(numbered, np.ravel(result))), np.shape(result)) for result in moved]


def _folded(combine: Callable[[Array, Array], Array], terms: Sequence[Value]) -> Value:
    return functools.reduce(functools.partial(elementwise, combine), terms)


def _reduce(equation: JaxprEqn, operand: Value) -> Sequence[Value]:
    return [_folded(_REDUCTIONS[equation.primitive.name], slices(operand, equation.params["axes"]))]


def _place_of_extreme(equation: JaxprEqn, operand: Value) -> Sequence[Value]:
    beats = lax.gt if equation.primitive.name == "argmax" else lax.lt

    def replaces(new: Array, best: Array) -> Array:
        """As in NumPy, the first NaN wins."""
        return beats(new, best) | (jnp.isnan(new) & ~jnp.isnan(best))

    def number(index: int) -> Array:
        return lax.full((1, 1), index, equation.params["index_dtype"])

    best, *others = slices(operand, equation.params["axes"])
    place = spread(number(0), shape_of(best), ())
    for index, other in enumerate(others, 1):
        is_better = elementwise(replaces, other, best)
        best = elementwise(lax.select, is_better, other, best)
        place = elementwise(lax.select, is_better, number(index), place)
    return [place]


def _dot(equation: JaxprEqn, left: Value, right: Value) -> Sequence[Value]:
    """A sum of outer products."""
    (left_axes, right_axes), _ = equation.params["dimension_numbers"]
    shape = equation.outvars[0].aval.shape
    pairs = list(zip(slices(left, left_axes), slices(right, right_axes), strict=True))
    # The hidden layer of a network stays one array, so that it compiles as one loop.
    multiply = by_entry if is_few(shape) and len(pairs) <= FEW else elementwise

    def outer(column: Value, row: Value) -> Value:
        rank = len(shape_of(column))
        if 0 < rank < len(shape):
            column = spread(column, shape, range(rank))
        return multiply(lax.mul, column, row)

    return [_folded(lax.add, [outer(column, row) for column, row in pairs])]


def _clamped(start: Value, last: int) -> Array:
    return jnp.minimum(jnp.maximum(as_array(start), 0), last).astype(jnp.int32)


def _dynamic_slice(equation: JaxprEqn, operand: Value, *starts: Value) -> Sequence[Value]:
    """A choice among all the slices that there are, one axis at a time."""
    for axis, (start, size) in enumerate(zip(starts, equation.params["slice_sizes"], strict=True)):
        places = places_of(operand)
        last = places.shape[axis] - size
        choices = [picked(operand, places.take(range(first, first + size), axis)) for first in range(last + 1)]
        operand = by_entry(lax.select_n, _clamped(start, last), *choices)
    return [operand]


def _dynamic_update_slice(equation: JaxprEqn, operand: Value, update: Value, *starts: Value) -> Sequence[Value]:
    window = shape_of(update)
    lasts = np.subtract(shape_of(operand), window).tolist()
    inside = dict(enumerate(map(_clamped, starts, lasts)))
    return [_written(_SCATTERS["scatter"], operand, update, window, inside)]


def _scatter(equation: JaxprEqn, operand: Value, indices: Value, update: Value) -> Sequence[Value]:
    numbers = equation.params["dimension_numbers"]
    window = np.expand_dims(places_of(update), numbers.inserted_window_dims).shape
    starts = {axis: entry(indices, place) for place, axis in enumerate(numbers.scatter_dims_to_operand_dims)}
    if equation.params["mode"] == lax.GatherScatterMode.CLIP:
        starts = {axis: _clamped(start, shape_of(operand)[axis] - window[axis]) for axis, start in starts.items()}
    return [_written(_SCATTERS[equation.primitive.name], operand, update, window, starts)]


def _written(
    combine: Callable[[Array, Array], Array], operand: Value, update: Value, window: Shape, starts: dict[int, Array]
) -> Value:
    """Update the window that has these starts, and 0 along other axes. One that is out of range changes nothing."""

    def write(is_here: Array, old: Array, new: Array) -> Array:
        return lax.select(is_here, combine(old, new), old)

    places = places_of(operand)
    items = [entry(operand, place) for place in range(places.size)]
    counts = [places.shape[axis] - size + 1 if axis in starts else 1 for axis, size in enumerate(window)]
    for corner in itertools.product(*map(range, counts)):
        matches = [start == corner[axis] for axis, start in starts.items()]
        is_here = functools.reduce(jnp.logical_and, matches, lax.full((1, 1), True))
        covered = places[tuple(slice(first, first + size) for first, size in zip(corner, window, strict=True))]
        for source, place in enumerate(np.ravel(covered)):
            items[place] = as_array(elementwise(write, is_here, items[place], entry(update, source)))
    return of_entries(items, places.shape)
