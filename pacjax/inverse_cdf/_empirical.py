"""The law of a sample of data."""

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Real, UInt32

from pacjax._base.backend import rows
from pacjax._base.checks import (
    ArrayInput,
    Numbers,
    as_array,
    as_jax,
    is_traced,
    namespace,
    refuse_gradient,
    require,
    within,
)
from pacjax._sampling import distribution
from pacjax.inverse_cdf._bisection import passed
from pacjax.inverse_cdf._noise import as_bits, discrete_noise, scaled_bits
from pacjax.inverse_cdf._parameters import NO_GRADIENT, is_size


class Empirical(eqx.Module):
    """The law that gives each entry of `data` its share, sorted and checked once. Build it outside `step`.

    A draw is always one of the entries, so none is beyond the largest. For values in between, pass SciPy's
    `rv_histogram` to `SciPyTable`. Draws are differentiable in `data`.

    Args:
        data: a vector of numbers, in any order. Integers stay integers.
        weights: one for each entry, with any sum. By default they are equal.

    Attributes:
        values: the data, in order.
        law: the distribution of a position in `values`, or `None` if all are equally likely.

    Raises:
        ValueError: if the data are empty, not a vector or not finite; or if a weight is negative, or all are 0.

    Examples:
        >>> demand = pj.inverse_cdf.Empirical([7, 3, 3, 12])
        >>> print(demand([0.1, 0.6, 0.9]))
        [ 3  7 12]
    """

    values: Real[Array, " entries"]
    law: distribution.Distribution | None

    def __init__(self, data: ArrayInput, weights: ArrayInput = None) -> None:
        entries = _on_host(as_array("data", data, "iuf"))
        if entries.ndim != 1:
            raise ValueError(f"data must be a vector, not of shape {entries.shape}.")
        if entries.size == 0:
            raise ValueError("data is empty.")
        xp = namespace(entries)
        entries = require(entries, xp.isfinite(entries), "data must be finite, but entry {} is {value}.", entries)
        if weights is None:
            self.values = as_jax("data", xp.sort(entries))
            self.law = None
            return
        shares = _as_shares(weights, entries.shape)
        order = xp.argsort(entries)
        self.values = as_jax("data", entries[order])
        self.law = distribution.checked(namespace(shares, order).asarray(shares)[order], "The weights")

    def __call__(self, u: ArrayInput) -> Real[Array, "..."]:
        """Draw from the law.

        Args:
            u: the noise.

        Returns:
            The entry at the quantile `u`.
        """
        return _draw(self.values, self.law, as_bits(discrete_noise(u)))


def empirical(u: ArrayInput, data: ArrayInput, weights: ArrayInput = None) -> Real[Array, "..."]:
    """One of the entries of `data`. For data that never change, `Empirical` sorts them only once.

    Args:
        u: the noise.
        data: a vector of numbers, in any order.
        weights: one for each entry, with any sum. By default they are equal.

    Returns:
        The entry at the quantile `u`.

    Raises:
        ValueError: as `Empirical` does.

    Examples:
        >>> print(pj.inverse_cdf.empirical([0.1, 0.6], [2.5, 0.5], weights=[3, 1]))
        [0.5 2.5]
    """
    return Empirical(data, weights)(u)


def _on_host(array: Numbers) -> Numbers:
    """Inside a trace, JAX would check and sort a constant at every step."""
    return array if is_traced(array) else np.asarray(array)


def _as_shares(weights: ArrayInput, shape: tuple[int, ...]) -> Numbers:
    masses = refuse_gradient(_on_host(as_array("weights", weights)), NO_GRADIENT)
    if masses.shape != shape:
        raise ValueError(f"weights must have the shape of data, {shape}, not {masses.shape}.")
    masses = within("weights", 1.0 * masses, is_size, "finite and at least 0")
    return require(masses, masses.sum() > 0, "The weights are all 0.") / masses.sum()


@jax.jit
def _draw(values: Array, law: distribution.Distribution | None, bits: UInt32[Array, "..."]) -> Real[Array, "..."]:
    position = scaled_bits(bits, len(values)) if law is None else passed(law.thresholds, bits)
    return rows(values, position)
