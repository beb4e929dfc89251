"""The median of means, and a median that vectorises across many columns."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pacjax._base.backend import ceil_div, even_size, fold_rows, on_cpu, stage
from pacjax._base.checks import as_array, as_count, real_dtype

NETWORK_UP_TO = 32
_FEW_COLUMNS = 8
_CACHE_ENTRIES = 2**15


def median_of_means(samples: Any, k_m: int, axis: int = -1) -> Float[Array, "..."]:
    """Split `samples` along `axis` into `k_m` consecutive blocks, and take the median of their means.

    With blocks of at least `4 * variance / epsilon^2` independent samples, the result is more than
    `epsilon` from the mean with probability at most `2 * exp(-9 * k_m / 50)` (Pazis, Parr and How,
    section 3). The samples need not be bounded.

    For even `k_m` the median is the midpoint of the middle two. If `k_m` does not divide the number
    of samples, the first blocks get one more, as in `numpy.array_split`. A NaN sample gives NaN.
    """
    samples = as_array("samples", samples)
    if not -samples.ndim <= axis < samples.ndim:
        raise ValueError(f"samples of shape {samples.shape} have no axis {axis}.")
    k_m = as_count("k_m", k_m)
    if k_m > samples.shape[axis]:
        raise ValueError(f"k_m={k_m} blocks need as many samples, but there are {samples.shape[axis]}.")
    return _median_of_means(samples, k_m, axis)


@partial(jax.jit, static_argnums=(1, 2))
def _median_of_means(samples: Array, k_m: int, axis: int) -> Array:
    dtype = (
        jnp.promote_types(samples.dtype, jnp.float32) if jnp.issubdtype(samples.dtype, jnp.floating) else real_dtype()
    )
    samples = jnp.moveaxis(samples, axis, -1).astype(dtype)
    size, longer = divmod(samples.shape[-1], k_m)

    def means(blocks: Array, count: int, size: int) -> Array:
        blocks = blocks.reshape(*blocks.shape[:-1], count, size)
        return (fold_rows(jnp.add, jnp.moveaxis(blocks, -1, 0)) if size <= 8 else blocks.sum(-1)) / size

    first, rest = jnp.split(samples, [longer * (size + 1)], -1)
    blocks = jnp.concatenate([means(first, longer, size + 1), means(rest, k_m - longer, size)], -1)
    blocks = stage(jnp.moveaxis(blocks, -1, 0))
    return jnp.where(jnp.isnan(blocks).any(0), jnp.nan, median(blocks))


def median(values: Float[Array, "count *columns"]) -> Float[Array, "*columns"]:
    """The median along the first axis, of values that are not NaN."""
    count, columns = len(values), values[0].size
    middle = sorted({(count - 1) // 2, count // 2})
    if count > NETWORK_UP_TO:
        picked = jnp.sort(values, 0)[middle[0] : middle[-1] + 1] if columns < _FEW_COLUMNS else _bisected(values)
        return picked[0] if count % 2 else _midpoint(picked[0], picked[-1])
    wires = list(jnp.unstack(values))
    # The compiler drops the comparisons that the middle wires do not depend on.
    for i, j in _sorting_network(count):
        a, b = wires[i], wires[j]
        wires[i], wires[j] = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    return wires[middle[0]] if count % 2 else _midpoint(wires[middle[0]], wires[middle[1]])


def _sorting_network(count: int) -> Iterator[tuple[int, int]]:
    """The comparisons of Batcher's merge exchange."""
    top = (1 << (count - 1).bit_length()) // 2
    bit = top
    while bit:
        distance, wanted, reach = bit, 0, top
        while distance:
            yield from ((i, i + distance) for i in range(count - distance) if i & bit == wanted)
            distance, wanted, reach = reach - bit, bit, reach // 2
        bit //= 2


@jax.custom_jvp
def _bisected(values: Float[Array, "count *columns"]) -> Float[Array, "2 *columns"]:
    """The lower and upper middle values, found a bit at a time, in time linear in the count."""
    count, columns = len(values), values[0].size
    flat = values.reshape(count, columns)
    width = even_size(columns, max(64, _CACHE_ENTRIES // count)) if on_cpu() else columns

    def fill(chunk: Array, found: Array) -> Array:
        first = jnp.minimum(chunk * width, columns - width)
        pair = _middle_pair(jax.lax.dynamic_slice_in_dim(flat, first, width, 1))
        return jax.lax.dynamic_update_slice_in_dim(found, pair, first, 1)

    found = jax.lax.fori_loop(0, ceil_div(columns, width), fill, jnp.zeros((2, columns), values.dtype))
    return found.reshape(2, *values.shape[1:])


@_bisected.defjvp
def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    pair = _bisected(primals[0])
    chosen = primals[0] == pair[:, None]
    return pair, jnp.where(chosen, tangents[0], 0).sum(1) / chosen.sum(1).astype(pair.dtype)


def _middle_pair(values: Float[Array, "count columns"]) -> Float[Array, "2 columns"]:
    count, bits = len(values), 8 * values.dtype.itemsize
    integer = jnp.iinfo(f"int{bits}")

    def flip(x: Array) -> Array:
        """Between a float's bits and an integer in the same order."""
        return x ^ (x >> (bits - 1) & integer.max)

    keys = stage(flip(jax.lax.bitcast_convert_type(values, integer.dtype)))

    def count_below(limit: Array) -> Array:
        return fold_rows(jnp.add, (keys < limit).astype(integer.dtype))

    def narrow(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        low, bit = carry
        return jnp.where(count_below(low + bit) <= (count - 1) // 2, low + bit, low), bit >> 1 & integer.max

    # The first step wraps from the least integer to zero.
    start = jnp.full(keys.shape[1:], integer.min, integer.dtype), jnp.array(integer.min, integer.dtype)
    low = jax.lax.fori_loop(0, bits, narrow, start)[0]
    high = low
    if count % 2 == 0:
        above = fold_rows(jnp.minimum, jnp.where(keys > low, keys, integer.max))
        high = jnp.where(count_below(low + 1) > count // 2, low, above)
    return jax.lax.bitcast_convert_type(flip(jnp.stack([low, high])), values.dtype)


def _midpoint(low: Array, high: Array) -> Array:
    """Clipped, because a GPU's compiler adds before it halves, which can overflow."""
    return jnp.clip(low / 2 + high / 2, low, high)
