"""Continuous laws as tables, read with five lookups and no search."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from pacjax._base.backend import stage, take
from pacjax._base.checks import ArrayInput, Numbers, is_traced
from pacjax.inverse_cdf._fitting import BLOCK_BITS, REACHED_BY_BITS, Half, progress
from pacjax.inverse_cdf._noise import as_noise, share_above, share_below

_HALVING_BITS = 4
"""An entry of the directory holds a block's first cell, and below it, in these bits, its number of halvings."""


class Fitted(NamedTuple):
    """One continuous law, on the host."""

    lower: Half
    upper: Half
    support: tuple[float, float]

    @property
    def error(self) -> float:
        """The larger of the halves', or infinity if one ends before 32 bits of noise do."""
        if min(len(self.lower.halvings), len(self.upper.halvings)) < REACHED_BY_BITS:
            return math.inf
        return max(self.lower.error, self.upper.error)


class Curve(eqx.Module):
    """The quantile functions of an array of continuous laws. Build it with `curve_of`.

    A share that is too small for its half leads to the first cell, which holds NaN.
    """

    directory: UInt32[Numbers, "*laws 2 blocks"]
    knots: Float[Numbers, " cells"]
    bends: tuple[Float[Numbers, " cells"], ...]
    support: Float[Numbers, "*laws 2"]
    reach: Float[Numbers, "*laws 2"]
    """Each half holds the shares above this."""

    def holds(self, u: ArrayInput) -> bool:
        """False if some of this noise is known to lie too far out for the table."""
        if is_traced((u, self.reach)):
            return True
        noise = np.asarray(as_noise(u))
        if noise.dtype == np.uint32:
            return True
        reach = np.asarray(self.reach)
        noise = noise.astype(reach.dtype)
        is_too_low = (noise > 0) & (noise <= reach[..., 0])
        is_too_high = (noise < 1) & (1 - noise <= reach[..., 1])
        return not (is_too_low | is_too_high).any()

    def draw(self, noise: Array) -> Float[Array, "..."]:
        return _draw(self, noise)


def curve_of(laws: Sequence[Fitted], shape: tuple[int, ...], dtype: np.dtype) -> Curve:
    """Lay out laws, given in the order of a flat array of this shape."""
    halves = [half for law in laws for half in (law.lower, law.upper)]
    # Sizes are rounded up, so that most tables share one compiled program.
    directory = np.zeros((len(halves), max(512, _round_up(1 + max(len(half.halvings) for half in halves)))), np.uint32)
    size = max(2048, _round_up(2 + sum(len(half.knots) for half in halves)))
    knots = np.full(size, np.nan, dtype)
    bends = np.zeros((len(halves[0].bends), size), dtype)

    start = 2
    for row, half in enumerate(halves):
        counts = 1 << half.halvings
        directory[row, : len(counts)] = (start + np.cumsum(counts) - counts) << _HALVING_BITS | half.halvings
        # The function that was fitted may be out of order by its own rounding.
        in_order = np.maximum if row % 2 else np.minimum
        support = laws[row // 2].support
        median = laws[row // 2].lower.knots[:1]
        knots[start : start + len(half.knots)] = np.clip(in_order.accumulate([*median, *half.knots[1:]]), *support)
        bends[:, start : start + counts.sum()] = half.bends
        start += len(half.knots)

    octaves = [len(half.halvings) >> BLOCK_BITS for half in halves]
    blocks = [len(half.halvings) % (1 << BLOCK_BITS) for half in halves]
    reach = np.ldexp(1 - np.array(blocks) / (2 << BLOCK_BITS), -1 - np.array(octaves))
    return Curve(
        directory=directory.reshape(*shape, 2, -1),
        knots=knots,
        bends=tuple(bends),
        support=np.array([law.support for law in laws], dtype).reshape(*shape, 2),
        reach=reach.astype(dtype).reshape(*shape, 2),
    )


def _round_up(size: int) -> int:
    return 1 << (size - 1).bit_length()


@jax.jit
def _draw(curve: Curve, noise: Array) -> Float[Array, "..."]:
    dtype = curve.knots.dtype
    below = share_below(noise).astype(dtype)
    above = share_above(noise).astype(dtype)
    is_upper = above < below
    share = jnp.where(is_upper, above, below)

    # Positive floats are in the order of their bits, so these count steps outwards from the median.
    word = np.dtype(f"uint{8 * dtype.itemsize}")
    median = np.array(0.5, dtype).view(word)
    depth = median - jax.lax.bitcast_convert_type(share, word)
    block_shift = np.finfo(dtype).nmant - BLOCK_BITS
    *laws, _, blocks = curve.directory.shape
    first_half = 2 * np.arange(math.prod(laws), dtype=np.uint32).reshape(laws)
    block = jnp.minimum(depth >> block_shift, blocks - 1).astype(jnp.uint32)
    entry = take(curve.directory, (first_half + is_upper) * blocks + block)

    cell_shift = block_shift - (entry & (2**_HALVING_BITS - 1)).astype(word)
    within_block = (depth & (2**block_shift - 1)) >> cell_shift
    cell = (entry >> _HALVING_BITS) + within_block.astype(jnp.uint32)
    # The place in the cell is worked out in floats, which is exact and keeps the gradient by the noise.
    first_word = median - (depth >> cell_shift << cell_shift)
    first = jax.lax.bitcast_convert_type(first_word, dtype)
    last = jax.lax.bitcast_convert_type(first_word - (word.type(1) << cell_shift), dtype)
    cell, t = stage((cell, (first - share) / (first - last)))

    start = take(curve.knots, cell)
    rise = take(curve.knots, cell + 1) - start
    value = stage(start + rise * progress([take(bend, cell) for bend in curve.bends], t))
    if noise.dtype == jnp.uint32:
        return value
    end = jnp.where(is_upper, curve.support[..., 1], curve.support[..., 0])
    return jnp.where(share == 0, end, value)
