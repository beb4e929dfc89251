"""Any of SciPy's laws of one variable, as a table."""

import warnings
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Real

from pacjax._base.checks import ArrayInput, Numbers, real_dtype
from pacjax._sampling.distribution import TOLERANCE
from pacjax.inverse_cdf._curve import Curve, Fitted, curve_of
from pacjax.inverse_cdf._empirical import Empirical
from pacjax.inverse_cdf._fitting import fit
from pacjax.inverse_cdf._noise import as_bits, continuous_noise, discrete_noise
from pacjax.inverse_cdf._scipy_laws import Law, read_laws
from pacjax.inverse_cdf._steps import Stairs, Steps, stairs_from_masses, steps_of

_OCTAVES = 53
"""They reach the floats next to 0 and 1 that a generator of float64 gives."""
_WORST_ERROR = 1e-3
_MOST_VALUES = 2**22
_UNREACHED = 2.0**-33
"""No 32 bits fall in a tail of less mass."""


class SciPyTable(eqx.Module):
    """A SciPy law of one variable, discrete or continuous, as a table. Build it outside `step`.

    The table holds both tails as far as 32 bits of noise reach, or it raises. A continuous one goes on to 2^-53 if
    SciPy does. There a float `u` that is further out raises, or gives NaN if it is traced, but 0 and 1 give the ends of
    the support.

    Args:
        law: a frozen law such as `scipy.stats.t(5, scale=2)`, or a random variable such as `scipy.stats.Normal()`.
            If its parameters are arrays, they broadcast with the noise.

    Attributes:
        table: the table.
        error: 0 for a discrete law. For a continuous one, a draw is SciPy's quantile at a `u` whose distance from the
            nearer of 0 and 1 is off by about this share at most, and is then rounded. It is measured in every cell.

    Raises:
        TypeError: if `law` is not such a law, or a parameter is traced.
        ValueError: if a parameter is invalid; if a discrete law needs over 4 million entries; or if SciPy's quantiles
            are not finite, or are so rough that `error` would exceed 1e-3.

    Examples:
        >>> from scipy import stats
        >>> repair = pj.inverse_cdf.SciPyTable(stats.truncnorm(0, 3, loc=1, scale=2))
        >>> print(f"{repair(0.5):.3f}", repair.error < 1e-6)
        2.345 True
    """

    table: Curve | Steps | Empirical
    error: Float[Numbers, ""]

    def __init__(self, law: Any) -> None:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            # SciPy warns of far tails that it cannot compute. Its values are tested here.
            warnings.simplefilter("ignore")
            self.table, error = _tabulate(*read_laws(law))
        self.error = np.array(error, np.float32)

    def __call__(self, u: ArrayInput) -> Real[Array, "..."]:
        """Draw from the law.

        Args:
            u: the noise.

        Returns:
            The quantile at `u`.

        Raises:
            ValueError: if `u` is too near to 0 or 1 for the table.
        """
        with jax.numpy_rank_promotion("allow"):
            if isinstance(self.table, Empirical):
                return self.table(u)
            if isinstance(self.table, Steps):
                return self.table.draw(as_bits(discrete_noise(u)))
            if not self.table.holds(u):
                reach = np.max(self.table.reach)
                raise ValueError(f"u is too far out for this table, which ends {reach:.3g} from 0 and 1.")
            return self.table.draw(continuous_noise(u))


def _tabulate(laws: list[Law], shape: tuple[int, ...]) -> tuple[Curve | Steps | Empirical, float]:
    """The table and its error."""
    if laws[0].listed is not None:
        return Empirical(*laws[0].listed), 0.0
    if laws[0].is_discrete:
        return steps_of([_stairs(law) for law in laws], shape), 0.0
    fitted = [_fitted(law) for law in laws]
    return curve_of(fitted, shape, real_dtype()), max(law.error for law in fitted)


def _fitted(law: Law) -> Fitted:
    fitted = Fitted(fit(law.below, _OCTAVES, real_dtype()), fit(law.above, _OCTAVES, real_dtype()), law.support)
    if np.isinf(fitted.error):
        raise ValueError(
            f"Between 2^-33 and 1 - 2^-33, SciPy's quantiles of {law.name} are not all finite in {real_dtype()}. "
            "A table would have to clip its tails. Truncate the law."
        )
    if fitted.error > _WORST_ERROR:
        raise ValueError(
            f"SciPy's quantiles of {law.name} are too rough for a table, which would be {fitted.error:.1%} off."
        )
    return fitted


def _stairs(law: Law) -> Stairs:
    """Add up masses around the median, since SciPy's far quantiles of a discrete law can take all the memory."""
    median = float(law.below(np.array(0.5)))
    if not median.is_integer():
        raise ValueError(f"{law.name} must be on whole numbers, but its median is {median}. Add the shift to the draw.")
    reach = 64
    while reach <= _MOST_VALUES:
        first = max(median - reach, law.support[0])
        last = min(median + reach, law.support[1])
        below = float(law.cdf(np.array(first - 1)))
        above = float(law.survival(np.array(last)))
        if below < _UNREACHED and above < _UNREACHED:
            if max(-first, last) >= 2**31:
                raise ValueError(f"The values of {law.name} do not fit int32.")
            masses = law.pmf(np.arange(first, last + 1))
            if not abs(masses.sum() - 1) < TOLERANCE:
                raise ValueError(f"The masses of {law.name} sum to {masses.sum():.7g}, not 1.")
            return stairs_from_masses(int(first), masses, max(below, 0), max(above, 0))
        reach *= 2
    raise ValueError(
        f"A table of {law.name} would need over {_MOST_VALUES:,} values to hold its tails to 2^-33. Truncate it."
    )
