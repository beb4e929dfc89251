"""Draws for a crowd: many policies that meet the same noise.

A lookup costs as much as some dozens of comparisons done in vectors. So the noise is first compared with the thresholds
of every row, which a crowd does once for all its policies. Each lane then looks up the answer for its own row.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer, UInt, UInt32

from pacjax._base.backend import ceil_div, stage, take_across
from pacjax._sampling.distribution import Distribution, below_top, bisect

MOST_PARTS = 16
"""Into how many parts a row is cut at most. Each cut is a comparison, written out in the program."""
_MOST_BYTES = 2**12
"""For the answers to one draw. Those of a block of steps should stay in cache."""
_LEAST_GAIN = 0.5


def pays(rows: int, parts: int, dtype: np.dtype, *, saved: int, policies: int) -> bool:
    """Whether to answer for every row, if that saves each of these policies so many lookups."""
    spent = rows * (parts + 2) / 12  # in lookups, as measured
    return rows * dtype.itemsize <= _MOST_BYTES and saved - spent / policies >= _LEAST_GAIN


def chosen(
    thresholds: UInt32[Array, "rows cuts"],
    answers: UInt[Array, "#rows parts"],
    row: Integer[Array, ""],
    bits: UInt32[Array, ""],
) -> UInt32[Array, ""]:
    """The answer for the part of a row in which `bits` falls. A threshold lies between each part and the next."""
    bits = below_top(bits)
    # Only the last line reads `row`, so the loop does the others once for the whole crowd. Sums may wrap around.
    for_all = jnp.broadcast_to(answers[:, 0], len(thresholds))
    for cut in range(thresholds.shape[1]):
        passed = (thresholds[:, cut] <= bits).astype(answers.dtype)
        for_all = for_all + passed * (answers[:, cut + 1] - answers[:, cut])
    return take_across(for_all, row).astype(jnp.uint32)


class _Guided(Distribution):
    """Finds the part of each row for all policies at once. A lane bisects only within that part."""

    part_width: int = eqx.field(static=True)

    def draw(self, row: Integer[Array, "..."] | int, bits: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
        width = self.thresholds.shape[-1]
        cuts = self.thresholds.reshape(-1, width)[:, self.part_width - 1 : -1 : self.part_width]
        numbers = jnp.arange(cuts.shape[1] + 1, dtype=jnp.uint8)
        part = chosen(cuts, numbers[None], jnp.asarray(row), bits)
        # The last part overlaps the one before, so that all have one width.
        column = jnp.minimum(part * self.part_width, width - self.part_width)
        first = stage(jnp.asarray(row).astype(jnp.uint32) * width + column)
        return bisect(self.thresholds, first, self.part_width, bits)


def guided(law: Distribution, policies: int) -> Distribution:
    """The same draws in the form that is fastest for so many policies, which may be `law` itself."""
    width = law.thresholds.shape[-1]
    rows = law.thresholds.size // width
    for most in (MOST_PARTS, MOST_PARTS // 2, MOST_PARTS // 4):
        part_width = 1 << halvings(ceil_div(width, most))
        saved = halvings(width) - halvings(part_width) - 1
        if pays(rows, ceil_div(width, part_width), np.dtype(np.uint8), saved=saved, policies=policies):
            return _Guided(law.probability, law.thresholds, part_width)
    return law


def halvings(width: int) -> int:
    """The lookups in a bisection of so many outcomes."""
    return (width - 1).bit_length()
