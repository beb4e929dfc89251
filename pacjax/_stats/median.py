"""The median of means, and a median that vectorises across many columns."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base.backend import ceil_div, even_size, fold_rows, on_cpu, stage
from pacjax._base.checks import ArrayInput, Numbers, as_array, as_count, real_dtype
from pacjax._stats.order import keys_of, largest_key, values_of

NETWORK_UP_TO = 32
"""The most values whose median comes from a sorting network. Beyond that, it takes too long to compile."""
_FEW_COLUMNS = 8
"""Fewer columns than this fill no vector, so they are simply sorted."""
_SHORT_BLOCK = 8
_CACHE_ENTRIES = 2**15


def median_of_means(samples: ArrayInput, k_m: int, axis: int = -1) -> Float[Array, "..."]:
    """Split `samples` along `axis` into `k_m` consecutive blocks, and take the median of their means.

    With blocks of at least `4 * variance / epsilon^2` independent samples, the result is more than
    `epsilon` from the mean with probability at most `2 * exp(-9 * k_m / 50)` (Pazis, Parr and How,
    section 3). The samples need not be bounded.

    Args:
        samples: numbers of any type.
        k_m: the number of blocks. If it does not divide the number of samples, the first blocks get one more, as in
            `numpy.array_split`. If it is even, the median is the midpoint of the middle two.
        axis: the axis that runs over the samples.

    Returns:
        The estimates, with the other axes of `samples`. A NaN sample gives NaN.

    Raises:
        ValueError: if there are fewer samples than blocks, or a sample is too large for the working precision.

    Examples:
        >>> print(pj.median_of_means([1, 2, 3, 4, 5, 1000], k_m=3))
        3.5
    """
    numbers = as_array("samples", samples)
    if not -numbers.ndim <= axis < numbers.ndim:
        raise ValueError(f"samples of shape {numbers.shape} have no axis {axis}.")
    k_m = as_count("k_m", k_m)
    if k_m > numbers.shape[axis]:
        raise ValueError(f"k_m={k_m} blocks need as many samples, but there are {numbers.shape[axis]}.")
    return _median_of_means(_narrowed(numbers), k_m, axis)


def _narrowed(samples: Numbers) -> Numbers:
    """Convert what is too wide for JAX, which would wrap a large integer and make a large float infinite."""
    if samples.dtype.itemsize <= real_dtype().itemsize:
        return samples
    try:
        with np.errstate(over="raise"):
            return samples.astype(real_dtype())
    except FloatingPointError:
        raise ValueError(f"A sample is too large for {real_dtype()}. Rescale them, or enable jax_enable_x64.") from None


@partial(jax.jit, static_argnames=("k_m", "axis"))
def _median_of_means(samples: Numbers, k_m: int, axis: int) -> Float[Array, "..."]:
    is_real = jnp.issubdtype(samples.dtype, jnp.floating)
    dtype = jnp.promote_types(samples.dtype, jnp.float32) if is_real else real_dtype()
    in_rows = jnp.moveaxis(samples, axis, -1).astype(dtype)
    size, longer = divmod(in_rows.shape[-1], k_m)
    first, rest = jnp.split(in_rows, [longer * (size + 1)], -1)
    means = jnp.concatenate([_block_means(first, longer, size + 1), _block_means(rest, k_m - longer, size)], -1)
    means = stage(jnp.moveaxis(means, -1, 0))
    return jnp.where(jnp.isnan(means).any(0), jnp.nan, median(means))


def _block_means(samples: Float[Array, "*rows samples"], count: int, size: int) -> Float[Array, "*rows count"]:
    blocks = samples.reshape(*samples.shape[:-1], count, size)
    if size <= _SHORT_BLOCK:
        return fold_rows(jnp.add, jnp.moveaxis(blocks, -1, 0)) / size
    return blocks.sum(-1) / size


def median(values: Float[Array, "count *columns"]) -> Float[Array, "*columns"]:
    """The median along the first axis, of values that are not NaN."""
    count = len(values)
    if count > NETWORK_UP_TO and values[0].size >= _FEW_COLUMNS:
        low, high = _bisected(values)
    else:
        ordered = _through_network(values) if count <= NETWORK_UP_TO else jnp.sort(values, 0)
        low = ordered[(count - 1) // 2]
        high = ordered[count // 2]
    return low if count % 2 else _midpoint(low, high)


def _through_network(values: Float[Array, "count *columns"]) -> list[Float[Array, "*columns"]]:
    """The sorted rows. The compiler drops the comparisons that only unused rows depend on."""
    wires = list(jnp.unstack(values))
    for i, j in _sorting_network(len(wires)):
        in_order = wires[i] < wires[j]
        wires[i], wires[j] = jnp.where(in_order, wires[i], wires[j]), jnp.where(in_order, wires[j], wires[i])
    return wires


def _sorting_network(count: int) -> Iterator[tuple[int, int]]:
    """The comparisons of Batcher's merge exchange."""
    top = (1 << (count - 1).bit_length()) // 2
    bit = top
    while bit:
        distance = bit
        wanted = 0
        reach = top
        while distance:
            yield from ((i, i + distance) for i in range(count - distance) if i & bit == wanted)
            distance = reach - bit
            wanted = bit
            reach //= 2
        bit //= 2


@jax.custom_jvp
def _bisected(values: Float[Array, "count *columns"]) -> Float[Array, "2 *columns"]:
    """The lower and upper middle values, in time linear in the count."""
    flat = values.reshape(len(values), values[0].size)
    count, columns = flat.shape
    # Bisection reads its values once for each bit, so on CPU it takes a chunk that stays in the cache.
    width = even_size(columns, max(64, _CACHE_ENTRIES // count)) if on_cpu() else columns

    def fill(chunk: Array | int, found: Array) -> Array:
        first = jnp.minimum(chunk * width, columns - width)
        pair = _middle_pair(jax.lax.dynamic_slice_in_dim(flat, first, width, 1))
        return jax.lax.dynamic_update_slice_in_dim(found, pair, first, 1)

    found = jax.lax.fori_loop(0, ceil_div(columns, width), fill, jnp.zeros((2, columns), values.dtype))
    return found.reshape(2, *values.shape[1:])


@_bisected.defjvp
def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """A middle value moves with the entries that equal it."""
    (values,) = primals
    (tangent,) = tangents
    pair = _bisected(values)
    chosen = values[None] == pair[:, None]
    return pair, jnp.where(chosen, tangent[None], 0).sum(1) / chosen.sum(1).astype(pair.dtype)


def _middle_pair(values: Float[Array, "count columns"]) -> Float[Array, "2 columns"]:
    """Find the lower middle value a bit at a time, as the largest number with fewer than half the values below it."""
    count, columns = values.shape
    keys = stage(keys_of(values))

    def count_below(limit: Int[Array, " columns"]) -> Int[Array, " columns"]:
        return fold_rows(jnp.add, (keys < limit[None]).astype(keys.dtype))

    low = largest_key(lambda limit: count_below(limit) <= (count - 1) // 2, (columns,), keys.dtype)
    high = low
    if count % 2 == 0:
        next_up = fold_rows(jnp.minimum, jnp.where(keys > low[None], keys, jnp.iinfo(keys.dtype).max))
        repeats = count_below(low + 1) > count // 2
        high = jnp.where(repeats, low, next_up)
    return values_of(jnp.stack([low, high]), values.dtype)


def _midpoint(low: Array, high: Array) -> Array:
    """Clipped, because a GPU's compiler adds before it halves, which can overflow."""
    return jnp.clip(low / 2 + high / 2, low, high)
