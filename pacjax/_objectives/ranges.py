"""Ranges of rewards, and what an objective makes of them. Certificates rest on these."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from pacjax._base.checks import Numbers, module_of, real_dtype


class Range(NamedTuple):
    """The numbers from `low` to `high`. Arrays have an entry for each kind of reward, or broadcast to that."""

    low: Float[Numbers, "..."]
    high: Float[Numbers, "..."]

    @classmethod
    def zero(cls) -> "Range":
        zero = np.zeros((), real_dtype())
        return cls(zero, zero)

    @property
    def span(self) -> Float[Numbers, "..."]:
        return self.high - self.low

    @property
    def size(self) -> Float[Numbers, "..."]:
        """The largest absolute value."""
        return module_of(self).maximum(abs(self.low), abs(self.high))

    def times(self, factor: ArrayLike) -> "Range":
        """For a factor that is not negative."""
        return Range(self.low * factor, self.high * factor)

    def plus(self, other: "Range") -> "Range":
        return Range(self.low + other.low, self.high + other.high)

    def widened(self, margin: ArrayLike) -> "Range":
        return Range(self.low - margin, self.high + margin)

    def hull(self, other: "Range") -> "Range":
        """The least range that holds both."""
        xp = module_of(self, other)
        return Range(xp.minimum(self.low, other.low), xp.maximum(self.high, other.high))

    def meet(self, other: "Range") -> "Range":
        """What both hold."""
        xp = module_of(self, other)
        return Range(xp.maximum(self.low, other.low), xp.minimum(self.high, other.high))


class RewardRanges(NamedTuple):
    """Where rewards lie, or for unbounded ones their means. At least one of `going` and `sums` is known."""

    going: Range | None
    """The reward of a step after which the episode goes on."""
    ending: Range | None
    """The reward of a step that ends it; `None` if no step does, or if `going` is not known."""
    sums: Range | None
    """The discounted sum from any state, over any number of steps."""
    can_end: bool


class Scales(NamedTuple):
    """What an objective multiplies each kind of error by."""

    absolute_sum: Float[Numbers, "..."]
    """A bound on the weighted sum of the rewards' absolute values. Rounding is in proportion to it."""
    weight: Float[Numbers, ""]
    """The sum of the weights, for a shift in every reward."""
    noise_gain: Float[Numbers, ""]
    """The root of the sum of the squared weights, for uncorrelated noise in the rewards."""
    span: Float[Numbers, "..."]
    """The most by which two episodes' mean returns differ, for an error in the law of the first state."""
    drift: Float[Numbers, ""]
    """The most spans that the mean simulated return moves, for each unit of total variation in every step."""
    sensitivity: Float[Numbers, "..."]
    """The most that the value moves, for the same."""
