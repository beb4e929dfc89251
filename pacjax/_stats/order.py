"""Order statistics along the last axis, without a sort, which is slow on XLA's CPU backend."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base.checks import Numbers, is_traced, namespace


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


@jax.custom_jvp
def _bisected(values: Float[Array, "*rows n"], ranks: Int[Array, " k"]) -> Float[Array, "k *rows"]:
    """Find each value a bit at a time, as the largest number that has at most `rank` values below it."""
    bits = 8 * values.dtype.itemsize
    integer = jnp.iinfo(f"int{bits}")

    def flip(x: Array) -> Array:
        """Between a float's bits and an integer in the same order."""
        return x ^ (x >> (bits - 1) & integer.max)

    keys = flip(jax.lax.bitcast_convert_type(values, integer.dtype))

    def find(rank: Int[Array, ""]) -> Array:
        def try_bit(_: Array | int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            low, bit = carry
            below = (keys < (low + bit)[..., None]).sum(-1, dtype=jnp.int32)
            return jnp.where(below <= rank, low + bit, low), bit >> 1 & integer.max

        # The first bit tried is the sign: adding it wraps from the least integer to zero.
        sign_bit = jnp.array(integer.min, integer.dtype)
        low, _ = jax.lax.fori_loop(0, bits, try_bit, (jnp.full(keys.shape[:-1], sign_bit), sign_bit))
        return low

    return jax.lax.bitcast_convert_type(flip(jax.lax.map(find, ranks)), values.dtype)


@_bisected.defjvp
def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """An order statistic moves with the entries that equal it."""
    values, ranks = primals
    found = _bisected(values, ranks)
    chosen = values[None] == found[..., None]
    ties = jnp.maximum(chosen.sum(-1), 1).astype(found.dtype)
    return found, jnp.where(chosen, tangents[0][None], 0).sum(-1) / ties
