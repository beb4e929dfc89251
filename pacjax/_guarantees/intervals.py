"""From a sampler and a bound to intervals for the values: at a fixed size, or until they are narrow."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import DTypeLike, Float, Integer, PyTree

from pacjax._base.backend import on_cpu
from pacjax._base.checks import ArrayInput, Numbers, is_traced, namespace, real_dtype
from pacjax._base.compiling import compiled
from pacjax._base.progress import bar
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.sampler import MOST_SCENARIOS, Sampler, extended, padded
from pacjax._simulate.series import Series
from pacjax._stats.confidence import AbstractBound, Doubt, Goal, History, Interval, Level, least_size
from pacjax._stats.correlation import GROUPS
from pacjax._stats.summary import Tilt

T = TypeVar("T")

FIRST_ROUND = 32
FIRST_APPROXIMATE_ROUND = 256
"""An approximate bound knows of a tail only what it has seen, so it does not stop at its first chance."""
_HOPELESS = 2**16
"""An estimate that is not a number after this many scenarios is not waited for."""
_MOST_BESIDE_AN_ACCELERATOR = 2**18
"""Summaries. The host would take longer over more than an accelerator takes to compile."""


class Sampled(NamedTuple):
    """Intervals for the values, with the sample behind them."""

    interval: Interval
    history: History | None
    n: int
    doubts: Integer[Numbers, "..."] | None = None


def goal_of(
    known: Premises,
    level: Level,
    *,
    n: int | None = None,
    radius: Numbers | None = None,
    delta: ArrayInput | None = None,
) -> Goal:
    def real(number: ArrayInput) -> Numbers | None:
        return None if number is None else namespace(number).asarray(number, real_dtype())

    known = known.each
    return Goal(real(level), known.low, known.high, known.std, n=real(n), radius=real(radius), delta=real(delta))  # pyright: ignore[reportArgumentType]


def radius_within(known: Premises, epsilon: float) -> Float[Numbers, "..."]:
    """What is left of `epsilon` for sampling error."""
    bias = np.asarray(known.each.bias, float)
    if (bias >= 0.9 * epsilon).any():
        raise _out_of_reach(epsilon, bias.max())
    return np.asarray(epsilon - bias)


def _out_of_reach(epsilon: float, bias: float) -> ValueError:
    return ValueError(
        f"epsilon={epsilon:g} is out of reach: truncation and rounding alone may cause an error of "
        f"{bias:.3g}. Use a longer horizon, a larger epsilon, or 64-bit floats."
    )


def next_tilt(bound: AbstractBound, history: History | None, goal: Goal) -> Tilt | None:
    return _applied(_tilt, bound, history, goal) if bound.tilts else None


def _tilt(bound: AbstractBound, history: History | None, goal: Goal) -> Tilt | None:
    return bound.tilt(history, goal)


def _applied(function: Callable[..., T], bound: AbstractBound, history: History | None, *rest: PyTree) -> T:
    """A function of a bound and a sample. If it can, it runs in NumPy's float64, which compiles nothing."""
    entries = 0 if history is None else history.segments.mean.size
    suits_host = bound.takes_numpy and (on_cpu() or bound.approximate or entries <= _MOST_BESIDE_AN_ACCELERATOR)
    if not suits_host or is_traced((bound, history, rest)):
        return compiled(function)(bound, *_as_floats((history, *rest), real_dtype()))
    with np.errstate(all="ignore"):
        return _as_floats(function(bound, *_as_floats((history, *rest), float)), real_dtype())


def _as_floats(tree: T, dtype: DTypeLike) -> T:
    def converted(x: Any) -> Any:
        is_real = not isinstance(x, int) and not is_traced(x) and np.asarray(x).dtype.kind == "f"
        return np.asarray(x, dtype) if is_real else x

    return jax.tree.map(converted, tree)


def steadied(bound: AbstractBound, history: History | None) -> History | None:
    """A growing history, in few shapes if the bound must be compiled for each."""
    return history if bound.takes_numpy else padded(history)


def interval_of(bound: AbstractBound, history: History | None, goal: Goal, known: Premises) -> Interval:
    """The interval for the value itself, which differs from the mean simulated return."""
    interval, _ = judged(bound, history, goal, known)
    return interval


def judged(
    bound: AbstractBound, history: History | None, goal: Goal, known: Premises
) -> tuple[Interval, Integer[Numbers, "..."] | None]:
    """That interval, and the bound's doubts about it."""
    assert history is not None
    return _applied(_judgement, bound, history, goal, known.each)


def _judgement(
    bound: AbstractBound, history: History, goal: Goal, known: Premises
) -> tuple[Interval, Integer[Numbers, "..."] | None]:
    value, lower, upper = bound.interval(history, goal)
    xp = namespace(history, value, lower, upper)
    # Every sample was seen to be in the range. A range that only the mean is said to be in is not used so, and the
    # margins of a class are for other estimates too, which may be far from the ends.
    if known.bounded and not bound.whole_class:
        lower = xp.minimum(xp.maximum(lower, known.low), value)
        upper = xp.maximum(xp.minimum(upper, known.high), value)
    shift = xp.asarray(known.shift)
    limits = (value + shift, lower + known.below, upper + known.above)
    return Interval(*map(xp.asarray, limits)), bound.doubts(history, goal)


def sample_fixed(
    sampler: Sampler, bound: AbstractBound, known: Premises, level: Level, n: int, delta: ArrayInput | None = None
) -> Sampled:
    """Intervals from `n` scenarios. With `delta`, as in a `Goal`, the bound may use how they are correlated."""
    goal = goal_of(known, level, n=n, delta=delta)
    sampler = _correlating(sampler, known, delta, n)
    history = None
    for edges in checked_rounds(bound, n, level):
        history = extended(history, sampler.draw(edges, next_tilt(bound, history, goal)))
    interval, doubts = judged(bound, history, goal, known)
    return Sampled(interval, history, n, doubts)


def _correlating(sampler: Sampler, known: Premises, delta: ArrayInput | None, n: int) -> Sampler:
    """The sampler, which keeps groups of scenarios if they can narrow the intervals."""
    several = sampler.policies.size * known.low.size > 1
    return dataclasses.replace(
        sampler, correlates=sampler.approximate and delta is not None and several and n >= GROUPS
    )


def checked_rounds(bound: AbstractBound, n: int, level: Level) -> list[np.ndarray]:
    """Rounds that overlapped would count a scenario twice."""
    rounds = [np.asarray(edges) for edges in bound.rounds(n, level)]
    lists = [edges.tolist() for edges in rounds]
    starts = [edges[0] for edges in lists]
    stops = [edges[-1] for edges in lists]
    rises = all(edges == sorted(edges) and edges[0] < edges[-1] for edges in lists)
    if not rises or [*starts, n] != [0, *stops]:
        raise ValueError(f"The rounds of the {bound.name} bound must run from 0 to {n:,} in turn, not {lists}.")
    return rounds


def planned_size(
    bound: AbstractBound, known: Premises, level: float, epsilon: float, most: int = MOST_SCENARIOS
) -> int:
    """The sample size that puts every limit within `epsilon`, for a bound that must be told it beforehand."""
    known = known.each
    # The limits are rounded once more, by far less than the bias allows for.
    radii = 0.999 * radius_within(known, epsilon) - np.asarray(known.bias) / 16

    def size(span: float, std: float, radius: float) -> float:
        return least_size(lambda n: bound.radius(n, level, span, std), radius)

    spans = np.asarray(known.high, float) - np.asarray(known.low, float)
    n = max(map(size, spans.ravel().tolist(), np.ravel(known.std).tolist(), radii.ravel().tolist()))
    if n > most:
        raise too_many(n, most)
    return int(n)


class Outlook(NamedTuple):
    """For a sample whose intervals are still too wide."""

    needed: float
    """A guess at the size that will do."""
    next_size: int


def grown(
    at: Callable[[int], Sampled], outlook: Callable[[Sampled], Outlook | None], n: int, progress: bool
) -> Sampled:
    """Look at a sample of `n` and then at ever larger ones, until there is no `outlook` because it is large enough."""
    with bar(progress) as meter:
        while True:
            sampled = at(n)
            ahead = outlook(sampled)
            if ahead is None:
                return sampled
            meter.update(max(0, n / (2 * ahead.needed - n) - meter.n))
            n = ahead.next_size


def sample_until(
    sampler: Sampler,
    bound: AbstractBound,
    known: Premises,
    level: Level,
    epsilon: float,
    progress: bool,
    *,
    most: int = MOST_SCENARIOS,
    delta: ArrayInput | None = None,
) -> Sampled:
    """Intervals from a sample that grows until every limit is within `epsilon` of its estimate, up to `most`."""
    sampler = dataclasses.replace(_correlating(sampler, known, delta, most), series=Series())
    known = known.each
    radius = radius_within(known, epsilon)
    goal = goal_of(known, level, radius=radius)
    history = None
    drawn = 0

    def at(n: int) -> Sampled:
        nonlocal history, drawn, goal
        tilt = next_tilt(bound, steadied(bound, history), goal)
        history = extended(history, sampler.draw(np.array([drawn, n]), tilt))
        drawn = n
        if bound.approximate:
            # Stopping at a width, whatever the mean, costs nothing in the limit (Chow and Robbins).
            goal = goal_of(known, level, n=n, delta=delta)
        interval, doubts = judged(bound, steadied(bound, history), goal, known)
        return Sampled(interval, history, n, doubts)

    def outlook(sampled: Sampled) -> Outlook | None:
        n = sampled.n
        reach = reach_of(sampled, bound, epsilon)
        if reach.max() <= epsilon:
            return None

        # No bound narrows faster than 1 / n, or on independent scenarios than the central limit theorem allows.
        assert sampled.history is not None
        by_inverse = n * np.max((reach - np.asarray(known.bias)) / radius)
        follows_samples = known.bounded or bound.approximate
        std = std_within_segments(sampled.history) if follows_samples else np.asarray(known.std, float)
        by_normal = float(level) * np.max((std / radius) ** 2)
        # An infinite limit only says that the sample is still too small.
        needed = by_inverse if np.isfinite(by_inverse) else 2 * n
        if sampler.scenarios.replicates is None:
            needed = max(needed, by_normal)
        if n == most or (needed > MOST_SCENARIOS and n > 10_000):
            raise too_many(needed, most, reach.max() if n == most else None)
        return Outlook(needed, min(_next_size(n, needed, sampler, bound), most))

    return grown(at, outlook, min(FIRST_APPROXIMATE_ROUND if bound.approximate else FIRST_ROUND, most), progress)


def _next_size(n: int, needed: float, sampler: Sampler, bound: AbstractBound) -> int:
    if sampler.scenarios.replicates is not None:
        return 2 * n  # Sobol' points are most even at powers of two.
    # Each look is a chance to stop on a sample that happens to be narrow, which only a proved bound allows for.
    least_growth = 1.2 if bound.approximate else 1.04
    return math.ceil(np.clip(1.02 * needed, least_growth * n, 2 * n))


def reach_of(sampled: Sampled, bound: AbstractBound, epsilon: float) -> Float[np.ndarray, "..."]:
    """How far each estimate lies from its farther limit. It raises if more scenarios cannot make that `epsilon`."""
    value, lower, upper = (np.asarray(x, float) for x in sampled.interval)
    is_undefined = np.asarray(sampled.doubts == Doubt.UNDEFINED)
    if is_undefined.any() and sampled.n >= _HOPELESS:
        raise ValueError(
            f"After {sampled.n:,} scenarios an estimate is still not a number, or divides by a mean that could be "
            "zero. Give n in place of epsilon, to see for which policies."
        )
    with np.errstate(invalid="ignore"):
        reach = np.where(is_undefined, np.inf, np.maximum(upper - value, value - lower))
    if np.isnan(reach).any():
        raise ValueError(f"The {bound.name} bound gave a limit that is not a number.")

    least = np.asarray(bound.least_radius(np.where(is_undefined, 0, _size_of(sampled))))
    if least.max() >= 0.9 * epsilon:
        raise _out_of_reach(epsilon, least.max())
    return reach


def _size_of(sampled: Sampled) -> Float[Numbers, "..."]:
    """About how large the returns are, or for differences those that they were taken from."""
    size = np.abs(np.asarray(sampled.interval.value, float))
    segments = None if sampled.history is None else sampled.history.segments
    if segments is None or segments.floor is None or segments.ceiling is None:
        return np.asarray(size)
    return np.asarray(size + np.minimum(np.abs(np.min(segments.floor, 0)), np.abs(np.max(segments.ceiling, 0))))


def std_within_segments(history: History) -> Float[Numbers, "..."]:
    """The samples' standard deviation, near enough to plan by. It compiles nothing."""
    size = np.asarray(history.segments.size, float)
    std = np.asarray(history.segments.std, float)
    return np.hypot.reduce(std * np.sqrt(size / np.maximum(size.sum(0), 1)), 0)


def too_many(needed: float, most: int, reached: float | None = None) -> ValueError:
    """The error for a sample that may not grow as far as `epsilon` needs."""
    if most == MOST_SCENARIOS:
        return ValueError(f"This epsilon needs more than {needed:.2g} scenarios, and the limit is {most:,}.")
    outcome = "" if reached is None else f" They put every limit within {reached:.3g} of its estimate."
    return ValueError(
        f"This epsilon needs more than the {most:,} scenarios or records that were given.{outcome} Give more of them, "
        "or a larger epsilon, or leave epsilon out to use them all."
    )
