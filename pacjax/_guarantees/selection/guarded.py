"""Approximate upper limits for a race, with the guards that keep a small sample from dropping the best policy.

Each limit is Student's t, widened for skew. What a small sample can miss is a rare event, and three signs tell of one:

- A policy had an outlier. Any other may then hide one as large, which is allowed for.
- Nearly all samples are equal, so they give no scale. The limit is infinite until there are thousands.
- They are too skewed for their number, or two policies coincide. The limit is infinite while the race is cheap.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from pacjax._guarantees.selection.judges import Each, Flags, Look
from pacjax._stats import normal
from pacjax._stats.summary import Summary, of_samples

LONGEST_DOUBT = 4096
"""An event that this many scenarios have not shown is taken not to exist."""
_DOUBTED_REPLICATIONS = 2**22
_SHORTEST_DOUBT = 256
_FEWEST_EVENTS = 10
_COCHRAN = 25
"""A sample needs this many times its squared skew."""
RULE_OF_THREE = 3.0
"""An event that n scenarios did not show may have a probability of 3 / n."""
_ROUNDINGS = 16
_FALSE_OUTLIER = 1e-3
_LEAST_OUTLIER = 10.0
"""In standard deviations. A tail that is merely long is left to the allowance for skew."""


def _patience(policies: int) -> int:
    """For how many scenarios a doubt is kept up, when this many policies run."""
    return int(np.clip(_DOUBTED_REPLICATIONS // policies, _SHORTEST_DOUBT, LONGEST_DOUBT))


class Jumps(NamedTuple):
    """The largest outlier of any policy, each way; zero if there is none."""

    up: float
    down: float


@dataclasses.dataclass(frozen=True)
class Sample:
    """For each policy, independent sums of `counts` values.

    Attributes:
        rounding: values that differ by no more than this are equal.
    """

    sums: Float[np.ndarray, "rows columns"]
    counts: Float[np.ndarray, " columns"]
    rounding: Float[np.ndarray, " rows"]

    @classmethod
    def of(cls, sums: np.ndarray, counts: np.ndarray, precision: float) -> "Sample":
        return cls(sums, counts, _ROUNDINGS * precision * np.abs(sums / counts).max(1))

    def times(self, sign: int) -> "Sample":
        return Sample(sign * self.sums, self.counts, self.rounding)

    def less(self, other: "Sample") -> "Sample":
        return Sample(self.sums - other.sums, self.counts, self.rounding + other.rounding)

    @property
    def n(self) -> float:
        return float(self.counts.sum())

    @property
    def mean(self) -> Each:
        return self.sums.sum(1) / self.n

    @property
    def deviations(self) -> Float[np.ndarray, "rows columns"]:
        return self.sums - self.mean[:, None] * self.counts

    @property
    def summary(self) -> Summary:
        """That of the columns, each as an estimate of the mean."""
        return of_samples(self.mean[:, None] + self.deviations * len(self.counts) / self.n)

    @property
    def std(self) -> Each:
        """That of one value, as the columns tell it."""
        return np.sqrt((self.deviations**2).sum(1) / self.n)

    @np.errstate(all="ignore")
    def jumps(self) -> Jumps:
        """An outlier lies farther from the rest of its row than any would in a table of normal samples."""
        columns = len(self.counts)
        if columns < 4:
            return Jumps(0.0, 0.0)
        values = np.sort(np.nan_to_num(self.deviations), 1)
        # The bulk leaves out a tenth at each end, and so has two thirds of a normal sample's deviation.
        trimmed = max(1, columns // 10)
        bulk = values[:, trimmed:-trimmed]
        usual = -scipy.special.stdtrit(max(bulk.shape[1] - 1, 1), _FALSE_OUTLIER / self.sums.size)
        reach = np.maximum(1.5 * max(usual, _LEAST_OUTLIER) * bulk.std(1, ddof=1), self.rounding)
        up = values[:, -1] - bulk.mean(1)
        down = bulk.mean(1) - values[:, 0]
        return Jumps(up=float(up[up > reach].max(initial=0)), down=float(down[down > reach].max(initial=0)))


class Scale(NamedTuple):
    """How large an event that a sample lacks could be."""

    unseen: float
    """What the events that any policy may hide would add to the sum of its values. Outliers tell it."""
    of_ties: float = 0.0
    """For a policy whose values are nearly all zero, because it coincides with the leader."""
    most_ties: int = 0
    """If more policies coincide than this, the sample has not yet met what tells them apart."""
    span: float | None = None
    """The range of the values, if it is known."""


@np.errstate(all="ignore")
def upper_limit(sample: Sample, level: float, scale: Scale, look: Look) -> Each:
    """A limit on each mean that fails with a probability of about `exp(-level)`. An undefined mean has none."""
    columns = len(sample.counts)
    summary = sample.summary
    # Equal samples get no width here, and are seen to below.
    limit = normal.limits(summary, level, spread=np.finfo(float).tiny, fewest=2, heavy=False).upper
    if look.is_certain:
        return np.where(np.isnan(limit), np.inf, limit)

    usual, is_flat = _usual_value(sample)
    coincides = is_flat & (np.abs(usual) <= sample.rounding) & (scale.of_ties > 0)
    coincides &= coincides.sum() <= scale.most_ties
    limit += np.where(coincides, RULE_OF_THREE * scale.of_ties / sample.n, 0)
    if scale.span is not None:
        limit += np.where(is_flat, level * scale.span / sample.n, 0)
    elif sample.n < _patience(len(limit)):
        limit += scale.unseen / sample.n
        limit[is_flat & ~coincides] = np.inf
    if look.is_cheap and scale.span is None:
        by_chance = 2 * np.sqrt(6 / columns)  # two standard errors of a normal sample's skew
        limit[coincides | (summary.skew > max(by_chance, np.sqrt(columns / _COCHRAN)))] = np.inf
    return np.where(np.isnan(limit), np.inf, limit)


def _usual_value(sample: Sample) -> tuple[Each, Flags]:
    """The median of each row, and whether too few values differ from it to tell their size and their rate."""
    values = sample.sums / sample.counts
    usual = np.sort(values, 1)[:, values.shape[1] // 2]
    events = (np.abs(values - usual[:, None]) > sample.rounding[:, None]).sum(1)
    return usual, events < min(_FEWEST_EVENTS, values.shape[1] / 4)
