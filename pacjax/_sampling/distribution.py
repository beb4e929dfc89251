"""Tables of discrete distributions, drawn from by comparing 32 random bits with integer thresholds."""

from types import ModuleType

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer, UInt32

from pacjax._base.backend import stage, take
from pacjax._base.checks import Fault, Numbers, find, is_traced, module_of, raise_faults, real_dtype, to_device
from pacjax._base.compiling import compiled

TOLERANCE = 1e-4
"""How far from 1 a row may sum and still be renormalised."""

_TOP = np.uint32(2**32 - 1)
_MOST_ON_THE_HOST = 2**18
"""Entries. NumPy is done with so few in a small part of the time that compiling takes."""
# From jax 0.12, XLA adds up the short rows of a small table in order, as NumPy can too.
_SUMMED_IN_ORDER = 2**12 if jax.__version_info__ >= (0, 12) else 0
_SHORT_ROW = 32


class Distribution(eqx.Module):
    """One distribution along the last axis for each row. Build it with `checked` or `trusted`."""

    probability: Float[Array, "*rows width"]
    thresholds: UInt32[Array, "*rows width"]

    def draw(self, row: Integer[Array, "..."] | int, bits: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
        """The flat index, `row * width + column`, of the outcome at this quantile of a row."""
        return search(self.thresholds, row, bits)


def checked(probability: Numbers, subject: str) -> Distribution:
    """Validate and renormalise. `subject` names a row in errors, with a `{}` for each row axis."""
    if probability.size == 0:
        raise ValueError(f"Probabilities of shape {probability.shape} are empty.")
    residue = None
    if isinstance(probability, np.ndarray) and probability.dtype.itemsize > real_dtype().itemsize:
        rounded = probability.astype(np.float32)
        with np.errstate(invalid="ignore"):
            residue = (probability - rounded).astype(np.float32)
        probability = rounded
    if is_traced(probability) or probability.size > _MOST_ON_THE_HOST or getattr(probability, "committed", False):
        return raise_faults(*_checked(probability, residue, subject))
    table = np.asarray(probability, real_dtype())
    with np.errstate(all="ignore"):
        raise_faults(None, row_faults(table, subject))  # pyright: ignore[reportArgumentType]
    return to_device(trusted(table, residue))  # pyright: ignore[reportArgumentType]


@compiled
def _checked(probability: Numbers, residue: Numbers | None, subject: str) -> tuple[Distribution, list[Fault]]:
    table = jnp.asarray(probability, real_dtype())
    return trusted(table, residue), row_faults(table, subject)


def row_faults(probability: Float[Array, "*rows width"], subject: str) -> list[Fault]:
    total = probability.sum(-1)
    least = probability.min(-1)
    return [
        find(module_of(total).isnan(total), f"{subject} include NaN."),
        find(least < 0, f"{subject} include the negative number {{value:g}}.", least),
        find(abs(total - 1) > TOLERANCE, f"{subject} sum to {{value:.7g}}, not 1.", total),
    ]


def trusted(probability: Float[Array, "*rows width"], residue: Numbers | None = None) -> Distribution:
    """A distribution from rows already known to sum to about 1."""
    return Distribution(_normalised(probability), thresholds(probability, residue))


def certain(rows: tuple[int, ...], xp: ModuleType) -> Distribution:
    """Rows of one outcome, in the arrays of NumPy or `jax.numpy`."""
    return Distribution(xp.ones((*rows, 1), real_dtype()), xp.full((*rows, 1), _TOP))


def _normalised(probability: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
    """The same bits in and outside `jit`, since a policy's bits decide the scenarios of its certificate."""
    if module_of(probability) is np and probability.size < _SUMMED_IN_ORDER and probability.shape[-1] <= _SHORT_ROW:
        return probability / probability.cumsum(-1)[..., -1:]
    return _divided_by_sums(probability)


@jax.jit
def _divided_by_sums(probability: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
    return probability / probability.sum(-1, keepdims=True)


def thresholds(probability: Float[Array, "*rows width"], residue: Numbers | None = None) -> UInt32[Array, "..."]:
    """2^32 times the renormalised cumulative sums, rounded to integers and capped at 2^32 - 1.

    `residue` is what rounding float64 input to float32 took from each entry. The sums are taken in
    two integer limbs, so they are exact without float64, an entry of 1e-9 counts beside one of
    0.5, and an entry of zero repeats the threshold before it.
    """
    xp = module_of(probability, residue)
    if xp is jnp:
        probability = jax.lax.stop_gradient(probability)
    scaled = probability * 2.0**30
    whole = xp.floor(scaled)
    rest = scaled - whole
    if residue is not None:
        rest = rest + residue * 2.0**30
    carried = xp.floor(rest)
    whole = whole.astype(np.int32) + carried.astype(np.int32)
    rest = rest - carried
    fraction_bits = min(18, 30 - (probability.shape[-1] - 1).bit_length())
    high = whole.cumsum(-1, dtype=np.int32)
    low = xp.round(rest * 2.0**fraction_bits).astype(np.int32).cumsum(-1, dtype=np.int32)

    # From here on the unit is 2^-32, and floats hold only small corrections to 4 * high.
    fraction = low.astype(np.float32) * 2.0 ** (2 - fraction_bits)
    running = 4 * high.astype(np.float32) + fraction
    excess = 4 * (high[..., -1:] - 2**30).astype(np.float32) + fraction[..., -1:]
    if xp is np:  # XLA fuses the product below with its difference, and so rounds only once.
        excess = excess.astype(np.float64)
    correction = (fraction - excess * (running / running[..., -1:])).astype(np.float32)
    result = 4 * high.astype(np.uint32) + xp.round(correction).astype(np.int32).view(np.uint32)
    wrapped = (high > 2**29) & (result < 2**30)
    complete = (high == high[..., -1:]) & (low == low[..., -1:])
    return xp.where(wrapped | complete, _TOP, result)


def search(
    thresholds: UInt32[Array, "*rows width"], row: Integer[Array, "..."] | int, bits: UInt32[Array, "..."]
) -> UInt32[Array, "..."]:
    """The flat index of a row's first threshold above `bits`, by bisection without branches."""
    width = thresholds.shape[-1]
    return bisect(thresholds, jnp.asarray(row).astype(jnp.uint32) * width, width, bits)


def bisect(
    thresholds: UInt32[Array, "*rows width"], index: UInt32[Array, "..."], remaining: int, bits: UInt32[Array, "..."]
) -> UInt32[Array, "..."]:
    """As `search`, among the `remaining` outcomes that start at a flat index."""
    bits = below_top(bits)
    while remaining > 1:
        half = remaining // 2
        index = stage(index + (take(thresholds, index + (half - 1)) <= bits).astype(jnp.uint32) * half)
        remaining -= half
    return index


def below_top(bits: UInt32[Array, "*lanes"]) -> UInt32[Array, "*lanes"]:
    """Noise that passes no capped threshold."""
    return jnp.minimum(bits, _TOP - 1)
