"""Fit polynomials to one half of a continuous law's quantile function, on the host.

The variable is the share s of the law that lies further out. It runs from 1/2 down through octaves, each of which is
cut into equal blocks. A block is halved, all over, until polynomials fit its cells. So a float's bits give its cell.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pacjax._base.checks import Numbers

BLOCK_BITS = 2
"""An octave has 2^BLOCK_BITS blocks."""
REACHED_BY_BITS = (32 << BLOCK_BITS) + 1
"""How many blocks it takes to hold the share 2^-33, which is the least that 32 bits give."""

_MOST_HALVINGS = 13
_MOST_CELLS = 2**15

Quantile = Callable[[np.ndarray], np.ndarray]


class Half(NamedTuple):
    """Cells from the median outwards. At t of its way, a cell has covered `progress(bends, t)` of its rise."""

    halvings: Int[np.ndarray, " blocks"]
    knots: Float[np.ndarray, " knots"]
    """The value at the start of each cell, and at the end of the last."""
    bends: Float[np.ndarray, "terms cells"]
    error: float
    """The largest relative error in s that was found, besides the rounding of a value."""


def progress(bends: Sequence[Array] | np.ndarray, t: Numbers) -> Any:
    """t + t (1 - t) p(2t - 1), where p has the coefficients `bends`. It takes NumPy and JAX arrays alike."""
    polynomial = bends[-1]
    for bend in bends[-2::-1]:
        polynomial = polynomial * (2 * t - 1) + bend
    return t + t * (1 - t) * polynomial


def fit(quantile: Quantile, octaves: int, dtype: np.dtype) -> Half:
    """Fit as many blocks as can be trusted, of these octaves. Each cell is tested between the points that it fits."""
    degree, tolerance = (3, 2.0**-21) if dtype == np.float32 else (7, 1e-11)
    places = (1 - np.cos(np.linspace(0, np.pi, 2 * degree + 1))) / 2
    blocks = np.arange(octaves << BLOCK_BITS)
    values = quantile(_shares(blocks, 0, places))
    blocks = blocks[: _leading(_are_usable(values, dtype))]
    values = values[blocks]

    fitted: dict[int, _Block] = {}
    errors_before = np.full(len(blocks), np.inf)
    for halvings in range(_MOST_HALVINGS + 1):
        shares = _shares(blocks, halvings, places)
        cells = _fit_cells(shares, values, places, dtype)
        errors = cells.errors.max(-1)
        # An error that no longer falls is the noise of the function itself.
        is_noise = (errors > 0.7 * errors_before) & ((errors < 1e-5) | (blocks >= REACHED_BY_BITS))
        goes_on = (errors > tolerance) & np.isfinite(errors) & ~is_noise
        if halvings == _MOST_HALVINGS or goes_on.sum() << halvings > _MOST_CELLS // 2:
            goes_on[:] = False
        for row in np.flatnonzero(~goes_on):
            fitted[blocks[row]] = _Block(halvings, values[row][:, [0, -1]], cells.bends[:, row], errors[row])
        if not goes_on.any():
            break

        # The function may be slow, so it is asked again only in the cells that missed.
        blocks = blocks[goes_on]
        errors_before = errors[goes_on]
        halves = _interpolate(values, cells.bends, np.concatenate([places, 1 + places]) / 2)
        values = halves[goes_on].reshape(len(blocks), -1, len(places))
        missed = np.repeat(cells.errors[goes_on] > tolerance / 2, 2, axis=1)
        values[missed] = quantile(_shares(blocks, halvings + 1, places)[missed])

    return _join([fitted[block] for block in sorted(fitted)], degree, tolerance)


class _Cells(NamedTuple):
    bends: Float[np.ndarray, "terms blocks cells"]
    errors: Float[np.ndarray, "blocks cells"]


class _Block(NamedTuple):
    halvings: int
    ends: Float[np.ndarray, "cells 2"]
    bends: Float[np.ndarray, "terms cells"]
    error: float


def _shares(blocks: np.ndarray, halvings: int, places: np.ndarray) -> Float[np.ndarray, "blocks cells places"]:
    """The share at these places in each cell."""
    octave, within = np.divmod(blocks[:, None, None], 1 << BLOCK_BITS)
    way = (np.arange(1 << halvings)[:, None] + places) / (1 << halvings)
    return np.ldexp(1 - (within + way) / (2 << BLOCK_BITS), -1 - octave)


def _are_usable(values: np.ndarray, dtype: np.dtype) -> Bool[np.ndarray, " blocks"]:
    return (abs(values) <= np.finfo(dtype).max).all((-2, -1))


def _leading(flags: np.ndarray) -> int:
    """How many are true before the first that is not."""
    return int(np.logical_and.accumulate(flags).sum())


def _interpolate(values: np.ndarray, bends: np.ndarray, t: np.ndarray) -> np.ndarray:
    start = values[..., :1]
    return start + (values[..., -1:] - start) * progress(bends[..., None], t)


def _fit_cells(shares: np.ndarray, values: np.ndarray, places: np.ndarray, dtype: np.dtype) -> _Cells:
    """Pass through every other point of each cell, and measure the error at all."""
    rise = values[..., -1:] - values[..., :1]
    inner = places[2:-1:2]
    basis = np.vander(2 * inner - 1, increasing=True) * (inner * (1 - inner))[:, None]
    with np.errstate(all="ignore"):
        bulges = (values[..., 2:-1:2] - values[..., :1]) / rise - inner
        bends = np.einsum("tp,bcp->tbc", np.linalg.inv(basis), bulges)
        # No term has a slope above 1, so this keeps a cell monotone with room for rounding. Any other is a line.
        bends = np.where(abs(bends).sum(0) <= 0.5, bends, 0)

        floats = np.finfo(dtype)
        rounding = max(floats.eps / 4, 2.0**-50) * abs(values) + floats.tiny
        miss = np.maximum(abs(_interpolate(values, bends, places) - values) - rounding, 0)
        relative_width = 1 - shares[..., -1:] / shares[..., :1]
        errors = np.where(miss == 0, 0, miss / abs(rise) * relative_width).max(-1)
    return _Cells(bends, np.where(np.isnan(errors), np.inf, errors))


def _join(blocks: list[_Block], degree: int, tolerance: float) -> Half:
    """The blocks that bits reach, and as many deeper ones as are no worse."""
    errors = np.array([block.error for block in blocks])
    error = errors[:REACHED_BY_BITS].max(initial=tolerance)
    kept = blocks[: _leading(np.isfinite(errors) & (errors <= error))]
    if not kept:
        return Half(np.zeros(0, int), np.zeros(1), np.zeros((degree - 1, 0)), np.inf)
    ends = np.concatenate([block.ends for block in kept])
    return Half(
        halvings=np.array([block.halvings for block in kept]),
        knots=np.append(ends[:, 0], ends[-1, 1]),
        bends=np.concatenate([block.bends for block in kept], axis=1),
        error=float(error),
    )
