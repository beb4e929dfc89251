"""A table of policies by scenarios that stops growing: beyond a few hundred, scenarios are added into its columns.

The columns stay independent of each other, and common to all policies. So any policy can be compared with any other
on all their scenarios, whoever led before, in memory that does not depend on their number.
"""

import numpy as np
from jaxtyping import Float

from pacjax._guarantees.selection.blocks import places_in
from pacjax._guarantees.selection.track import Rows

_ENTRIES = 2**22
_FEWEST_COLUMNS = 32
_MOST_COLUMNS = 512


class Columns:
    """Scenario i is added to column `i % width`. All policies that are still held have run the same scenarios.

    Args:
        replicates: for scenarios that depend on each other, the number of independent sets. Each gets one column.

    Attributes:
        n: the number of scenarios.
        precision: the relative rounding of the values that were given.
    """

    def __init__(self, policies: int, replicates: int | None) -> None:
        self.width = replicates or int(np.clip(_ENTRIES // policies, _FEWEST_COLUMNS, _MOST_COLUMNS))
        self.policies = policies
        self.n = 0
        self.precision = 0.0
        self._rows = np.arange(policies)
        self._sums = np.zeros((policies, 0))

    @property
    def counts(self) -> Float[np.ndarray, " columns"]:
        """How many scenarios each column holds."""
        laps, rest = divmod(self.n, self.width)
        return laps + (np.arange(self._sums.shape[1]) < rest).astype(float)

    def sums(self, rows: Rows) -> Float[np.ndarray, "rows columns"]:
        return self._sums[places_in(self._rows, rows)]

    def keep(self, rows: Rows) -> None:
        """Forget the other policies."""
        self._sums = self.sums(rows)
        self._rows = rows

    def add(self, rows: Rows, values: Float[np.ndarray, "rows size"], first: int) -> None:
        """Put in the scenarios from `first` on. From 0 on, they take the place of those that were held."""
        size = values.shape[1]
        self.n = first + size
        self.precision = float(np.finfo(values.dtype).eps)
        used = min(self.n, self.width)
        if used > self._sums.shape[1]:
            self._sums = np.pad(self._sums, [(0, 0), (0, used - self._sums.shape[1])])

        before = first % self.width
        laps = np.pad(values, [(0, 0), (before, -(before + size) % min(self.width, before + size))])
        new = laps.reshape(len(rows), -1, min(self.width, before + size)).sum(1, dtype=float)
        new = np.pad(new, [(0, 0), (0, used - new.shape[1])])
        places = places_in(self._rows, rows)
        self._sums[places] = new if first == 0 else self._joined(self._sums[places], new, first)

    def _joined(self, old: np.ndarray, new: np.ndarray, first: int) -> np.ndarray:
        """A part that is undefined, as a ratio is with no denominator, counts as the mean of the other part."""
        old_mean = old.sum(1, keepdims=True) / first
        new_mean = new.sum(1, keepdims=True) / (self.n - first)
        laps, rest = divmod(first, self.width)
        old_counts = laps + (np.arange(old.shape[1]) < rest)
        with np.errstate(invalid="ignore"):
            old = np.where(np.isfinite(old_mean), old, new_mean * old_counts)
            new = np.where(np.isfinite(new_mean), new, old_mean * (self.counts - old_counts))
            return old + new
