"""Draw the sample behind a measure's intervals: of a fixed size, or until they are narrow."""

import math
from functools import partial

import jax
import numpy as np

from pacjax._base.checks import Numbers, namespace, raise_faults
from pacjax._guarantees.draws import Draws, Stretches
from pacjax._guarantees.intervals import Outlook, Sampled, grown
from pacjax._guarantees.measured.proof import Batches, Proof
from pacjax._sampling.scenarios import Scenarios
from pacjax._stats.confidence import Interval, Level
from pacjax.policies._interface import AbstractPolicy

_SIZES = [round(2 ** (half / 2)) for half in range(12, 53)]
"""Those at which a growing sample may stop. At the last, one policy's totals of one kind take 256 MB."""
_LARGE = 2**20
"""A sample after which an interval that is far too wide will not narrow in time."""


def sample(
    proof: Proof,
    batches: Batches,
    scenarios: Scenarios,
    delta: float | Numbers,
    *,
    n: int | None = None,
    epsilon: float | None = None,
    progress: bool = True,
) -> tuple[Interval, int]:
    """Intervals that all hold at once, and the size of their sample. A second batch is a baseline.

    With `epsilon` in place of `n`, the size of `scenarios` is the most that may be used.
    """
    count = sum(batch.size for batch in batches) * proof.known.low.size
    level = math.log(2 * count) - namespace(delta).log(delta)
    draws = [_Draws(proof, batch, scenarios, is_baseline=number > 0) for number, batch in enumerate(batches)]
    if epsilon is None:
        assert n is not None
        interval = _less_baseline(*(each.fixed(n, level, progress) for each in draws))
        return jax.device_put(interval), n

    # The sizes are fixed beforehand and share the probability of failure, so the sample may stop at any of them.
    sizes = sorted({min(size, scenarios.n) for size in _SIZES})
    level = level + math.log(len(sizes))

    def at(size: int) -> Sampled:
        return Sampled(_less_baseline(*(each.grown(size, level) for each in draws)), None, size)

    sampled = grown(at, partial(_outlook, sizes, epsilon), sizes[0], progress)
    return jax.device_put(sampled.interval), sampled.n


class _Draws:
    """One batch's intervals, from the first scenarios."""

    def __init__(self, proof: Proof, policies: AbstractPolicy, scenarios: Scenarios, *, is_baseline: bool) -> None:
        self.proof = proof
        self.draws = Draws(Stretches(proof.model, policies, scenarios, proof.metrics), is_baseline=is_baseline)

    def fixed(self, n: int, level: Level, progress: bool) -> Interval:
        interval, outside = self.draws.fixed(self.proof.rule(n, level), n, progress)
        return raise_faults(interval, self.proof.faults(outside, self.draws.owner))

    def grown(self, n: int, level: Level) -> Interval:
        interval, outside = self.draws.grown(self.proof.rule(n, level), n)
        return raise_faults(interval, self.proof.faults(outside, self.draws.owner))


@np.errstate(invalid="ignore")
def _less_baseline(interval: Interval, baseline: Interval | None = None) -> Interval:
    if baseline is None:
        return interval
    xp = namespace(interval, baseline)
    other = Interval(*(xp.broadcast_to(xp.asarray(x), interval.value.shape) for x in baseline))
    return Interval(interval.value - other.value, interval.lower - other.upper, interval.upper - other.lower)


def _outlook(sizes: list[int], epsilon: float, sampled: Sampled) -> Outlook | None:
    n = sampled.n
    value, lower, upper = (np.asarray(x, float) for x in sampled.interval)
    with np.errstate(invalid="ignore"):
        reach = float(np.nan_to_num(np.maximum(upper - value, value - lower), nan=np.inf, posinf=np.inf).max())
    if reach <= epsilon:
        return None

    # A quantile's interval can collapse onto an atom at any size, so this is only a guide.
    needed = n * min(reach / epsilon, 1e30) ** 2
    if n == sizes[-1] or (n >= _LARGE and needed > 1e4 * sizes[-1]):
        raise ValueError(_out_of_reach(epsilon, n, sizes[-1], reach))
    wanted = min(needed, 3 * n, sizes[-1])
    return Outlook(needed, next(size for size in sizes if size >= wanted and size > n))


def _out_of_reach(epsilon: float, n: int, most: int, reach: float) -> str:
    if math.isinf(reach):
        state = "an interval is still infinite. The sample may be too small, or a ratio's denominator may be zero"
    else:
        state = f"a limit is still {reach:.3g} from its estimate"
    return f"epsilon={epsilon:g} is out of reach of {most:,} scenarios. After {n:,}, {state}."
