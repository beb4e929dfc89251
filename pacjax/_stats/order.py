"""Order statistics along the last axis, without a sort, which is slow on XLA's CPU backend."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, DTypeLike, Float, Int

from pacjax._base.backend import fold_rows, on_cpu, stage
from pacjax._base.checks import Numbers, is_traced, namespace

_FOLDS = 12


def order_statistics(values: Float[Numbers, "*rows n"], ranks: Int[Numbers, " k"]) -> Float[Numbers, "k *rows"]:
    """The values at places `ranks` of each row in rising order, counted from 0. A row with a NaN gives NaN."""
    xp = namespace(values, ranks)
    if is_traced((values, ranks)):
        found = _bisected(jnp.asarray(values), jnp.asarray(ranks, jnp.int32))
    else:  # NumPy's sort is vectorised, and faster than its selection of several ranks.
        found = np.moveaxis(np.sort(values)[..., np.asarray(ranks)], -1, 0)
    return xp.where(xp.isnan(values).any(-1)[None], xp.nan, found)


def rank_of(level: Float[Numbers, ""], n: int) -> Int[Numbers, ""]:
    """The place, counted from 0, of the least of `n` values that has a share `level` of them at or below it."""
    xp = namespace(level)
    # A product such as 0.07 * 100 rounds to just above a whole number, which must not count as the next.
    count = xp.ceil(level * n * (1 - 2 * xp.finfo(level.dtype).eps))
    return xp.clip(count.astype(np.int32), 1, n) - 1


def keys_of(values: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Integers in the same order as the floats."""
    return _flipped(jax.lax.bitcast_convert_type(values, jnp.dtype(f"int{8 * values.dtype.itemsize}")))


def values_of(keys: Int[Array, "*shape"], dtype: DTypeLike) -> Float[Array, "*shape"]:
    return jax.lax.bitcast_convert_type(_flipped(keys), dtype)


def _flipped(bits: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
    """A negative float's bits fall as it rises."""
    integer = jnp.iinfo(bits.dtype)
    return bits ^ (bits >> (integer.bits - 1) & integer.max)


def largest_key(fits: Callable[[Array], Array], shape: tuple[int, ...], dtype: DTypeLike) -> Int[Array, "..."]:
    """The largest integers that fit, found a bit at a time. Whatever is below one that fits must fit too."""
    integer = jnp.iinfo(dtype)

    def try_bit(_: Array | int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        low, bit = carry
        return jnp.where(fits(low + bit), low + bit, low), bit >> 1 & integer.max

    # The first bit tried is the sign: adding it wraps from the least integer to zero.
    sign_bit = jnp.array(integer.min, dtype)
    low, _ = jax.lax.fori_loop(0, integer.bits, try_bit, (jnp.full(shape, sign_bit), sign_bit))
    return low


@jax.custom_jvp
def _bisected(values: Float[Array, "*rows n"], ranks: Int[Array, " k"]) -> Float[Array, "k *rows"]:
    """Each is the largest number that has at most `rank` values below it."""
    *rows, n = values.shape
    keys = keys_of(values).reshape(-1, n)
    # XLA:CPU vectorises a sum of slices, but not a reduction. So a row is folded before it is counted.
    keys = jnp.pad(keys, [(0, 0), (0, -n % _FOLDS)], constant_values=jnp.iinfo(keys.dtype).max)
    keys = keys.reshape(len(keys), _FOLDS, -1)

    def find(row: Int[Array, "folds width"], rank: Int[Array, ""]) -> Int[Array, ""]:
        def fits(limit: Int[Array, ""]) -> Array:
            below = stage(fold_rows(jnp.add, (row < limit).astype(jnp.int32)))
            return below.sum(dtype=jnp.int32) <= rank

        return largest_key(fits, (), row.dtype)

    def of_row(row: Int[Array, "folds width"]) -> Int[Array, " k"]:
        return jax.lax.map(partial(find, row), ranks)

    # Bisection reads a row once for each bit, so on CPU it takes one at a time, which stays in the cache.
    found = jax.lax.map(of_row, keys) if on_cpu() else jax.vmap(of_row)(keys)
    return values_of(found.T.reshape(len(ranks), *rows), values.dtype)


@_bisected.defjvp
def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """An order statistic moves with the entries that equal it."""
    values, ranks = primals
    found = _bisected(values, ranks)
    chosen = values[None] == found[..., None]
    ties = jnp.maximum(chosen.sum(-1), 1).astype(found.dtype)
    return found, jnp.where(chosen, tangents[0][None], 0).sum(-1) / ties
