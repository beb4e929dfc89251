"""Draws for a crowd: many policies that meet the same noise.

A lookup costs as much as some dozens of comparisons done in vectors. So the noise is first compared with the thresholds
of every row, which a crowd does once for all its policies. Each lane then looks up the answer for its own row.
"""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Integer, UInt, UInt32

from pacjax._base.backend import ceil_div, stage, take_across
from pacjax._base.checks import Numbers, module_of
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
    answers: UInt[Numbers, "#rows parts"],
    row: Integer[Array, ""],
    bits: UInt32[Array, ""],
) -> UInt32[Array, ""]:
    """The answer for the part of a row in which `bits` falls. A threshold lies between each part and the next."""
    # The rises may wrap around, and their sums then do too.
    rises = module_of(answers).diff(answers, prepend=np.zeros((), answers.dtype))
    # This does not read `row`, so the loop does it once for the whole crowd.
    for_all = _for_all_rows(thresholds, rises, below_top(bits))
    return take_across(for_all, row).astype(jnp.uint32)


def _sums_of_rises(
    thresholds: UInt32[Array, "rows cuts"], rises: UInt[Array, "#rows parts"], bits: UInt32[Array, "*lanes"]
) -> UInt[Array, "*lanes rows"]:
    """Computed with the rows before the last axis of the lanes, so that a threshold meets a vector of scenarios."""
    across = jnp.atleast_1d(bits)[..., None, :]
    shape = (*across.shape[:-2], len(thresholds), across.shape[-1])

    def column(table: Array, number: int) -> Array:
        return jnp.broadcast_to(table[:, number : number + 1], shape)

    sums = column(rises, 0)
    for cut in range(thresholds.shape[1]):
        sums += (column(thresholds, cut) <= across).astype(rises.dtype) * column(rises, cut + 1)
    return sums.swapaxes(-1, -2).reshape(*bits.shape, len(thresholds))


_for_all_rows = custom_vmap(_sums_of_rises)


@_for_all_rows.def_vmap
def _(size: int, batched: Sequence[bool], thresholds: Array, rises: Array, bits: Array) -> tuple[Array, bool]:
    """Left to itself, `vmap` would put the rows last, and the loop would have to transpose the result."""
    has_thresholds, has_rises, _ = batched
    if has_thresholds or has_rises:
        return jax.vmap(_sums_of_rises, [0 if flag else None for flag in batched])(thresholds, rises, bits), True
    return _for_all_rows(thresholds, rises, bits), True


class _Guided(Distribution):
    """Finds the part of each row for all policies at once. A lane bisects only within that part."""

    part_width: int = eqx.field(static=True)

    def draw(self, row: Integer[Array, "..."] | int, bits: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
        width = self.thresholds.shape[-1]
        cuts = self.thresholds.reshape(-1, width)[:, self.part_width - 1 : -1 : self.part_width]
        numbers = np.arange(cuts.shape[1] + 1, dtype=np.uint8)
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
