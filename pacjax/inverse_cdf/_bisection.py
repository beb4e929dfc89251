"""A search of a law's table that starts without lookups, since every draw reads the same row."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from pacjax._sampling.distribution import search

_TOP = np.uint32(2**32 - 1)
_MOST_CHOICES = 64
"""A choice between two constants is one vector instruction, and a lookup costs about as much as fifty."""


@jax.jit
def passed(thresholds: UInt32[Array, "*laws width"], bits: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """The place of each law's first threshold above `bits`. Its last one counts as above all."""
    *laws, width = thresholds.shape
    whole = 1 << (width - 1).bit_length()
    parts = whole if whole <= _MOST_CHOICES else _MOST_CHOICES // 2
    padded = jnp.pad(thresholds, [*[(0, 0)] * len(laws), (0, whole - width)], constant_values=_TOP)
    by_part = padded.reshape(*laws, parts, whole // parts)

    bits = jnp.minimum(bits, _TOP - 1)
    part = jnp.zeros(jnp.broadcast_shapes(tuple(laws), bits.shape), jnp.uint32)
    ends = jnp.unstack(by_part[..., :-1, -1], axis=-1) if parts > 1 else ()
    while ends:
        half = len(ends) // 2
        is_beyond = ends[half] <= bits
        part = jnp.where(is_beyond, part + (half + 1), part)
        ends = [jnp.where(is_beyond, high, low) for low, high in zip(ends[:half], ends[half + 1 :], strict=True)]
    if parts == whole:
        return part
    first_part = parts * np.arange(math.prod(laws), dtype=np.uint32).reshape(laws)
    return search(by_part, part + first_part, bits) % whole
