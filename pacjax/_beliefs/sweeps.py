"""Fixed points of Bellman operators, and the clock that cuts long work short."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_SHORT_CYCLE = 8
_LONG_CYCLE = 16
"""Sweeps between extrapolations. A longer cycle sees more slow parts of the error, but each sweep of it is stored."""
_SMALL = 2**15


class Deadline(NamedTuple):
    """A time on the clock of `time.perf_counter`."""

    at: float = math.inf

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.perf_counter() + seconds)

    @property
    def has_passed(self) -> bool:
        return time.perf_counter() >= self.at


class Iterate(NamedTuple):
    """Some values, and what one more sweep would add to them. That residual is all that a bound relies on."""

    values: Float[np.ndarray, "*unknowns"]
    residual: Float[np.ndarray, "*unknowns"]

    @property
    def error(self) -> float:
        return float(np.abs(self.residual).max(initial=0))

    def below(self, reach: float) -> Float[np.ndarray, "*unknowns"]:
        """Values that no sweep lowers, and that are therefore at most the fixed point."""
        return self.values + reach * self.residual.min(initial=0)

    def above(self, reach: float) -> Float[np.ndarray, "*unknowns"]:
        """Values that no sweep raises, and that are therefore at least the fixed point."""
        return self.values + reach * self.residual.max(initial=0)


def iterate(
    sweep: Callable[[np.ndarray], np.ndarray],
    guess: Float[np.ndarray, "*unknowns"],
    tolerance: float,
    most_sweeps: float,
    deadline: Deadline,
) -> Iterate:
    """Sweep until the residual is within the tolerance, or the sweeps or the time run out.

    After every few sweeps it tries the mixture of them whose residual should be least (reduced rank extrapolation).
    That removes the slow part of the error, which at a discount of 0.999 would take thousands of sweeps.
    """

    def at(values: np.ndarray) -> Iterate:
        return Iterate(values, sweep(values) - values)

    current = at(guess)
    cycle = _LONG_CYCLE if guess.size <= _SMALL else _SHORT_CYCLE
    changes = np.empty((cycle, guess.size))
    sweeps = 0
    while current.error > tolerance and sweeps < most_sweeps and not deadline.has_passed:
        changes[sweeps % cycle] = current.residual.ravel()
        current = at(current.values + current.residual)
        sweeps += 1
        if sweeps % cycle == 0:
            trial = at(current.values - _overshoot(changes).reshape(guess.shape))
            if trial.error < current.error:
                current = trial
    return current


def _overshoot(changes: Float[np.ndarray, "cycle size"]) -> Float[np.ndarray, " size"]:
    """The last of some iterates less their best mixture, from the changes that led to each."""
    products = changes @ changes.T
    # The ridge keeps the system solvable when the changes are parallel, as they are near the end.
    ridge = 1e-14 * np.trace(products) + np.finfo(float).tiny
    weights = np.linalg.solve(products / ridge + np.eye(len(changes)), np.ones(len(changes)))
    weights /= weights.sum()
    # A change is part of every iterate from its own on, so the mixture lacks the weight of those before.
    return (np.cumsum(weights) - weights) @ changes
