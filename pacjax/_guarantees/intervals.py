"""From a sampler and a bound to intervals for the values: at a fixed size, or until they are narrow."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from pacjax._base.checks import ArrayInput, Numbers, namespace, real_dtype
from pacjax._base.compiling import compiled
from pacjax._base.progress import bar
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.sampler import MOST_SCENARIOS, Sampler, extended, padded
from pacjax._stats.confidence import AbstractBound, Goal, History, Interval, Level, least_size
from pacjax._stats.summary import Tilt

FIRST_ROUND = 32


class Sampled(NamedTuple):
    """Intervals for the values, with the sample behind them."""

    interval: Interval
    history: History
    n: int


def goal_of(known: Premises, level: Level, *, n: int | None = None, radius: Numbers | None = None) -> Goal:
    def real(number: ArrayInput) -> Numbers | None:
        return None if number is None else namespace(number).asarray(number, real_dtype())

    return Goal(level=real(level), low=known.low, high=known.high, std=known.std, n=real(n), radius=real(radius))  # pyright: ignore[reportArgumentType]


def radius_within(known: Premises, epsilon: float) -> Float[Numbers, "*players"]:
    """What is left of `epsilon` for sampling error."""
    bias = np.asarray(known.bias, float)
    if (bias >= 0.9 * epsilon).any():
        raise ValueError(
            f"epsilon={epsilon:g} is out of reach: truncation and rounding alone may cause an error of "
            f"{bias.max():.3g}. Use a longer horizon, a larger epsilon, or 64-bit floats."
        )
    return epsilon - bias


def next_tilt(bound: AbstractBound, history: History | None, goal: Goal) -> Tilt | None:
    return _tilt(bound, history, goal) if bound.tilts else None


@compiled
def _tilt(bound: AbstractBound, history: History | None, goal: Goal) -> Tilt | None:
    return bound.tilt(history, goal)


@compiled
def interval_of(bound: AbstractBound, history: History | None, goal: Goal, known: Premises) -> Interval:
    """The interval for the value itself, which differs from the mean simulated return."""
    assert history is not None
    value, lower, upper = bound.interval(history, goal)
    # Every sample was seen to be in the range. A range that only the mean is said to be in is not used so, and the
    # margins of a class are for other estimates too, which may be far from the ends.
    if known.bounded and not bound.whole_class:
        lower = jnp.minimum(jnp.maximum(lower, known.low), value)
        upper = jnp.maximum(jnp.minimum(upper, known.high), value)
    return Interval(value + known.shift, lower + known.below, upper + known.above)


def sample_fixed(sampler: Sampler, bound: AbstractBound, known: Premises, level: Level, n: int) -> Sampled:
    """Intervals from `n` scenarios."""
    goal = goal_of(known, level, n=n)
    history = None
    for edges in _checked_rounds(bound, n, level):
        history = extended(history, sampler.draw(edges, next_tilt(bound, history, goal)))
    assert history is not None
    return Sampled(interval_of(bound, history, goal, known), history, n)


def _checked_rounds(bound: AbstractBound, n: int, level: Level) -> list[np.ndarray]:
    """Rounds that overlapped would count a scenario twice."""
    rounds = [np.asarray(edges) for edges in bound.rounds(n, level)]
    lists = [edges.tolist() for edges in rounds]
    starts = [edges[0] for edges in lists]
    stops = [edges[-1] for edges in lists]
    rises = all(edges == sorted(edges) and edges[0] < edges[-1] for edges in lists)
    if not rises or [*starts, n] != [0, *stops]:
        raise ValueError(f"The rounds of the {bound.name} bound must run from 0 to {n:,} in turn, not {lists}.")
    return rounds


def planned_size(bound: AbstractBound, known: Premises, level: float, epsilon: float) -> int:
    """The sample size that puts every limit within `epsilon`, for a bound that must be told it beforehand."""
    # The limits are rounded once more, by far less than the bias allows for.
    radii = 0.999 * radius_within(known, epsilon) - np.asarray(known.bias) / 16

    def size(span: float, std: float, radius: float) -> float:
        return least_size(lambda n: bound.radius(n, level, span, std), radius)

    spans = np.asarray(known.high, float) - np.asarray(known.low, float)
    n = max(map(size, spans.ravel().tolist(), np.ravel(known.std).tolist(), radii.ravel().tolist()))
    if n > MOST_SCENARIOS:
        raise _too_many(n)
    return int(n)


def sample_until(
    sampler: Sampler, bound: AbstractBound, known: Premises, level: Level, epsilon: float, progress: bool
) -> Sampled:
    """Intervals from a sample that grows until every limit is within `epsilon` of its estimate."""
    radius = radius_within(known, epsilon)
    goal = goal_of(known, level, radius=radius)
    history = None
    n = 0
    target = FIRST_ROUND
    with bar(progress) as meter:
        while True:
            tilt = next_tilt(bound, padded(history), goal)
            history = extended(history, sampler.draw(np.array([n, target]), tilt))
            n = target
            interval = interval_of(bound, padded(history), goal, known)
            value, lower, upper = (np.asarray(x, float) for x in interval)
            reach = np.maximum(upper - value, value - lower)
            if np.isnan(reach).any():
                raise ValueError(f"The {bound.name} bound gave a limit that is not a number.")
            if reach.max() <= epsilon:
                return Sampled(interval, history, n)

            # No bound narrows faster than 1 / n, or than the central limit theorem allows.
            by_inverse = n * np.max((reach - np.asarray(known.bias)) / radius)
            std = std_within_segments(history) if known.bounded else np.asarray(known.std, float)
            by_normal = float(level) * np.max((std / radius) ** 2)
            # An infinite limit only says that the sample is still too small.
            needed = max(by_inverse if np.isfinite(by_inverse) else 2 * n, by_normal)
            if n == MOST_SCENARIOS or (needed > MOST_SCENARIOS and n > 10_000):
                raise _too_many(needed)
            target = min(math.ceil(np.clip(1.02 * needed, 1.04 * n, 2 * n)), MOST_SCENARIOS)
            meter.update(max(0, n / (2 * needed - n) - meter.n))


def std_within_segments(history: History) -> Float[Numbers, "..."]:
    """The samples' standard deviation, near enough to plan by. It compiles nothing."""
    size = np.asarray(history.segments.size, float)
    std = np.asarray(history.segments.std, float)
    return np.hypot.reduce(std * np.sqrt(size / np.maximum(size.sum(0), 1)), 0)


def _too_many(needed: float) -> ValueError:
    return ValueError(f"This epsilon needs more than {needed:.2g} scenarios, and the limit is {MOST_SCENARIOS:,}.")
