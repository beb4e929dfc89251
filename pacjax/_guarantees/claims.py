"""The sentences that guarantees share. Every number in them is rounded so that the sentence stays true."""

import numpy as np
from jaxtyping import ArrayLike

from pacjax._base import report
from pacjax._base.checks import to_host
from pacjax._guarantees.premises import Premises

_DIGITS = 6


def as_typed(number: ArrayLike) -> float:
    """The largest entry as the user wrote it: a float32 of 0.05 is 0.05, and not 0.0500000007."""
    return float(str(np.max(np.asarray(number))))


def at_most(number: ArrayLike) -> str:
    """An `epsilon` or a `delta` that the user gave."""
    return report.rounded_up(as_typed(number), _DIGITS)


def confidence(delta: ArrayLike, approximate: bool = False) -> str:
    """The words that open a claim."""
    opening = "Approximate, not proved: with probability about" if approximate else "With probability at least"
    if as_typed(delta) < 1e-4:
        return f"{opening} 1 - {at_most(delta)}"
    # Twelve places drop only the error of the subtraction, which makes 1 - 0.07 less than 0.93.
    return f"{opening} {report.rounded_down(round(1 - as_typed(delta), 12), _DIGITS)}"


def only_first(horizon: int) -> str:
    """The end of a claim that is about the simulated steps alone."""
    return f", over the first {horizon:,} steps and no later ones"


def basis(known: Premises, method: str, n: int, horizon: int) -> str:
    """Two lines on how a statement was reached, and what it assumes."""
    known = to_host(known)
    assumed = f"It assumes that {'; '.join(known.assumptions)}."
    source = f"By {method}, from {report.plural(n, 'scenario')} of {report.in_steps(horizon)}"
    if not np.isfinite(known.low).all():
        return f"{source}, with no range declared.\n{assumed}"
    if known.bounded:
        low = np.min(known.low)
        high = np.max(known.high)
        digits = report.digits_between(low, high)
        spread = f"in [{report.rounded_down(low, digits)}, {report.rounded_up(high, digits)}]"
    else:
        spread = f"of standard deviation at most {report.rounded_up(np.max(known.std), 4)}"
    sample = f"{source} and samples {spread}."
    bias = np.max(known.bias)
    if bias == 0:
        return f"{sample}\n{assumed}"
    return f"{sample} Truncation and rounding, at most {report.rounded_up(bias, 2)}, are counted in.\n{assumed}"
