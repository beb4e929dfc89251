"""What a confidence bound is: a rule from the summaries of consecutive segments of a sample to an interval."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pacjax._stats.summary import Summary, Tilt


class Goal(NamedTuple):
    """What is known and wanted before sampling. Exactly one of `n` and `radius` is given."""

    level: Any
    """Each limit may fail with probability `exp(-level)`."""
    low: Any
    high: Any
    """Bounds on every sample, or for a bound that takes unbounded samples, on their mean."""
    std: Any
    """A bound on the samples' standard deviation."""
    n: Any = None
    radius: Any = None
    racing: int = 0
    """With 1, only the lower limit matters, and it need only reach `-radius`. With -1, the upper and `radius`."""

    @property
    def span(self) -> Any:
        return jnp.maximum(self.high - self.low, 1e-30)


class History(NamedTuple):
    """The segments so far, along the first axis, and the tilt under which each was summarised."""

    segments: Summary
    tilts: Tilt | None = None


class Interval(NamedTuple):
    value: Float[Array, "..."]
    lower: Float[Array, "..."]
    upper: Float[Array, "..."]


class AbstractBound(eqx.Module):
    """A confidence interval for the mean of independent, identically distributed samples."""

    name: eqx.AbstractClassVar[str]
    needs_range: ClassVar[bool] = True
    """Whether samples must be bounded. If not, their variance must be."""
    anytime: ClassVar[bool] = True
    """Whether the interval holds at every sample size at once, so that sampling may stop when it is narrow."""

    def rounds(self, n: int, level: Any) -> list[np.ndarray]:
        """For a sample of `n`, the edges of the segments that each pass over it summarises."""
        return [np.array([0, n])]

    def tilt(self, history: History | None, goal: Goal) -> Tilt | None:
        """The tilt for the next round."""
        return None

    @abc.abstractmethod
    def interval(self, history: History, goal: Goal) -> Interval: ...

    @abc.abstractmethod
    def radius(self, n: Any, level: float, span: float, std: float) -> Any:
        """The half-width to expect from `n` samples of this range and standard deviation."""


def least_size(radius: Callable[[float], Any], wanted: float) -> float:
    """The fewest samples at which a falling `radius` is at most `wanted`; infinite beyond 1e60."""
    low, high = 0, 1
    while not radius(float(high)) <= wanted:
        low, high = high, 2 * high
        if high > 1e60:
            return np.inf
    while high - low > max(1, high >> 40):
        middle = (low + high) // 2
        low, high = (low, middle) if radius(float(middle)) <= wanted else (middle, high)
    return float(high)


def least_distance(rejected: Callable[[Array], Array], farthest: Array) -> Array:
    """A distance of at most `farthest` that is either that or `rejected`, within 0.03% of the least such.

    Rounding cannot make it too small: the result is stretched by more than `rejected` can be off.
    """

    def halve(step: Array, exponent: Array) -> Array:
        nearer = exponent - 16 * 0.5**step
        return jnp.where(rejected(farthest * jnp.exp2(nearer)), nearer, exponent)

    exponent = jax.lax.fori_loop(0, 17, lambda i, x: halve(i.astype(x.dtype), x), jnp.zeros_like(farthest))
    return farthest * jnp.minimum(jnp.exp2(exponent) * (1 + 1e-4), 1)
