"""Laws on the integers as tables, which are built on the host at full precision and compile nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from pacjax._base.checks import Numbers
from pacjax.inverse_cdf._bisection import passed
from pacjax.inverse_cdf._walk import NEGLIGIBLE, Ratio

_TOP = 2**32 - 1


class Stairs(NamedTuple):
    """One law, cut to the values that some 32 bits give."""

    first: int
    last_bits: UInt32[np.ndarray, " values"]
    """For each value from `first` on, the largest bits that give no more."""


class Steps(eqx.Module):
    """The quantile functions of an array of laws. Build it with `steps_of`."""

    first: Int[Numbers, "*laws"]
    last_bits: UInt32[Numbers, "*laws values"]

    def draw(self, bits: UInt32[Array, "..."]) -> Int[Array, "..."]:
        return _draw(self, bits)


def stairs_from_masses(first: int, masses: Float[np.ndarray, " values"], below: float, above: float) -> Stairs:
    """From the masses of `first` and after, and the negligible ones below and above these. They may have any sum."""
    whole = below + masses.sum() + above
    at_most = (below + np.cumsum(masses)) / whole
    beyond = (above + np.append(np.cumsum(masses[:0:-1])[::-1], 0)) / whole
    # A sum from the nearer end has less rounding. Bits stand for the midpoint of their cell of (0, 1).
    cdf = np.maximum.accumulate(np.where(at_most < 0.5, at_most, 1 - beyond))
    last_bits = np.ceil(cdf * 2.0**32 - 0.5) - 1
    start = np.searchsorted(last_bits, 0)
    end = np.searchsorted(last_bits, _TOP)
    return Stairs(first + int(start), np.append(last_bits[start:end], _TOP).astype(np.uint32))


def stairs_from_ratio(mode: int, ratio: Ratio, most: int) -> Stairs | None:
    """From masses that rise up to `mode` and then fall. It is `None` if more than `most` on a side matter."""
    reach = 64
    while reach <= most:
        tops, bottoms = ratio(mode + np.arange(reach, dtype=float))
        above = np.cumprod(_quotient(tops, bottoms))
        tops, bottoms = ratio(mode - 1 - np.arange(min(reach, mode), dtype=float))
        below = np.cumprod(_quotient(bottoms, tops))
        # A long tail holds many of its last mass.
        is_whole = reach * above[-1] < NEGLIGIBLE and (reach >= mode or reach * below[-1] < NEGLIGIBLE)
        if is_whole:
            return stairs_from_masses(mode - len(below), np.concatenate([below[::-1], [1], above]), 0, 0)
        reach *= 2
    return None


def steps_of(laws: Sequence[Stairs], shape: tuple[int, ...]) -> Steps:
    """Lay out laws, given in the order of a flat array of this shape."""
    # A search takes as many turns up to the next power of two, and tables of one size share a compiled program.
    width = 1 << (max(len(law.last_bits) for law in laws) - 1).bit_length()
    last_bits = np.full((len(laws), width), _TOP, np.uint32)
    for row, law in zip(last_bits, laws, strict=True):
        row[: len(law.last_bits)] = law.last_bits
    first = np.array([law.first for law in laws], np.int32)
    return Steps(first.reshape(shape), last_bits.reshape(*shape, width))


def _quotient(tops: Numbers, bottoms: Numbers) -> np.ndarray:
    """Past the end of a law the terms are zero or negative, and the quotient is 0."""
    tops, bottoms = np.broadcast_arrays(tops, bottoms)
    return np.divide(tops, bottoms, out=np.zeros(tops.shape), where=(tops > 0) & (bottoms > 0))


@jax.jit
def _draw(steps: Steps, bits: UInt32[Array, "..."]) -> Int[Array, "..."]:
    # `passed` counts the entries up to its argument, and this needs those below the bits.
    below = passed(steps.last_bits, bits - 1)
    return jnp.where(bits == 0, 0, below).astype(jnp.int32) + steps.first
