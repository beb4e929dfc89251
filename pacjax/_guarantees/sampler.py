"""Draw scenarios round by round, and keep what a confidence bound needs of them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from pacjax._base import schedule
from pacjax._base.checks import as_key, find, is_traced, namespace, raise_faults, real_dtype, within
from pacjax._guarantees.premises import Premises
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.job import Simulation, Window
from pacjax._simulate.outputs import Everything, Segments
from pacjax._stats.bounded import Betting
from pacjax._stats.confidence import AbstractBound, Goal, History, Interval
from pacjax._stats.robust import Catoni
from pacjax._stats.summary import Summary, Tilt, merge
from pacjax.policies._interface import AbstractPolicy

MOST_SCENARIOS = 2**31 - 1
LONGEST_REFERENCE = 2**22
"""How many of a baseline's returns are held at once."""
_STREAM = 0x63657274
_fold_in = jax.jit(jax.random.fold_in)
Reference = Callable[[Window], Array]


def fresh_key(key: PRNGKeyArray, *, racing: bool = False) -> PRNGKeyArray:
    """Keys for certificates and for races, so that a policy chosen with `key` elsewhere has not met their scenarios."""
    return _fold_in(as_key(key), _STREAM + racing)


def as_delta(delta: Any) -> Any:
    value = within("delta", delta, lambda x: (x >= 1e-30) & (x < 1), "in [1e-30, 1)")
    if value.ndim:
        raise ValueError("delta must be one number.")
    return value


def as_epsilon(epsilon: Any) -> float:
    if is_traced(epsilon):
        raise TypeError("epsilon decides when to stop, so it cannot be traced.")
    return float(within("epsilon", epsilon, lambda x: (x > 0) & (x < math.inf), "positive and finite"))


def as_bound(method: Any, known: Premises) -> AbstractBound:
    if method is None:
        return Betting() if known.bounded else Catoni()
    if not isinstance(method, AbstractBound):
        raise TypeError(f"method must be one of pacjax.bounds, such as bounds.Hoeffding(), not {method!r}.")
    if method.needs_range and not known.bounded:
        raise ValueError(
            f"The {method.name} bound needs bounded rewards. Use bounds.Catoni() or bounds.MedianOfMeans()."
        )
    return method


def goal_of(known: Premises, level: Any, *, n: int | None = None, radius: Any = None, racing: int = 0) -> Goal:
    numbers = [None if x is None else namespace(x).asarray(x, real_dtype()) for x in (level, n, radius)]
    return Goal(numbers[0], known.low, known.high, known.std, numbers[1], numbers[2], racing)


def radius_within(known: Premises, epsilon: float) -> np.ndarray:
    """What is left of `epsilon` for sampling error."""
    bias = np.asarray(known.bias)
    if (bias >= 0.9 * epsilon).any():
        raise ValueError(
            f"epsilon={epsilon:g} is out of reach: truncation and rounding alone may cause an error of "
            f"{bias.max():.3g}. Use a longer horizon, a larger epsilon, or 64-bit floats."
        )
    return epsilon - bias


def round_capacity(policies: int, horizon: int) -> int:
    """Scenarios in one compiled simulation, when the sample size is not known in advance."""
    return min(max(256, 8 * schedule.call_work() // (policies * horizon)), LONGEST_REFERENCE)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Summarises any stretch of scenarios with one compiled simulation of `scenarios.n` of them."""

    model: AbstractModel
    policies: AbstractPolicy
    scenarios: Scenarios
    known: Premises
    progress: bool = False

    def baseline(self, policy: AbstractPolicy) -> Reference:
        """One policy's returns, to subtract from the others'."""

        def returns(window: Window) -> Array:
            output = Everything(n=self.scenarios.n, records=0)
            job = Simulation(self.model, policy, self.scenarios, output, window=window._replace(policies=np.int32(1)))
            return self.checked(schedule.run(job, progress=False)[0], window.scenarios, "The baseline")

        return returns

    def checked(self, returns: Array, count: Any, owner: str) -> Array:
        """The returns, if the first `count` are within the declared range."""
        return raise_faults(returns, [_stray_return(returns, count, self.known, owner)])

    def draw(self, edges: np.ndarray, tilt: Tilt | None, reference: Reference | None, active: int | None) -> History:
        """The scenarios between each two `edges`, for the first `active` policies."""
        batch, players = self.policies.batch_shape, self.known.low.shape
        limits = (self.known.low, self.known.high) if self.known.bounded else None
        tilt = jax.tree.map(lambda x: namespace(x).broadcast_to(x, batch + players), tilt)
        flat = jax.tree.map(lambda x: x.reshape(-1, *players), tilt)
        whole: Any = None
        for first in range(int(edges[0]), int(edges[-1]), self.scenarios.n):
            count = min(self.scenarios.n, int(edges[-1]) - first)
            window = Window(*(np.asarray(x, np.int32) for x in (first, count, active or self.policies.size)))
            local = np.clip(edges - first, 0, count).astype(np.uint32)
            output = Segments(local, None if reference is None else reference(window), flat, limits)
            job = Simulation(self.model, self.policies, self.scenarios, output, window=window)
            part = schedule.run(job, progress=self.progress)
            whole = part if whole is None else _together(whole, part)
        xp = namespace(whole, tilt)
        segments = jax.tree.map(lambda x: xp.moveaxis(xp.asarray(x), len(batch), 0), whole)
        owner = f"Policy {', '.join(['{}'] * len(batch))}" if batch else "The policy"
        stray = xp.where(xp.isfinite(segments.mean), segments.stray, xp.nan).max(0)
        segments = raise_faults(segments._replace(stray=None), [find(~(stray <= 0), owner + _OUTSIDE, stray)])
        return History(segments, jax.tree.map(lambda x: xp.broadcast_to(x, segments.mean.shape), tilt))


_OUTSIDE = " had a return that is outside the declared range by {value:g}, so no interval would hold."


@eqx.filter_jit
def _stray_return(returns: Array, count: Array, known: Premises, owner: str) -> Any:
    outside = jnp.maximum(known.low - returns, returns - known.high) if known.bounded else 0 * returns
    stray = jnp.where(jnp.arange(len(returns)) < count, outside.T, 0).max()
    return find(~(stray <= 0), owner + _OUTSIDE, stray)


@jax.jit
def _together(one: Summary, two: Summary) -> Summary:
    return merge(jax.tree.map(lambda *xs: jnp.stack(xs), one, two), 0)


def extended(history: History | None, more: History) -> History:
    return more if history is None else jax.tree.map(lambda *xs: namespace(xs).concatenate(xs), history, more)


def padded(history: History | None) -> History | None:
    """With empty segments added, so that a growing history seldom has a new shape to compile for."""
    return jax.tree.map(lambda x: np.pad(x, [(0, -len(x) % 16)] + [(0, 0)] * (x.ndim - 1)), history)


def tilt_for(method: AbstractBound, history: History | None, goal: Goal) -> Tilt | None:
    return None if method.needs_range else _tilt(method, history, goal)


@eqx.filter_jit
def _tilt(method: AbstractBound, history: History | None, goal: Goal) -> Tilt | None:
    return method.tilt(history, goal)


@eqx.filter_jit
def interval_of(method: AbstractBound, history: History | None, goal: Goal, known: Premises) -> Interval:
    """The interval for the value itself, which differs from the mean simulated return."""
    assert history is not None
    value, lower, upper = (jnp.clip(x, goal.low, goal.high) for x in method.interval(history, goal))
    return Interval(value + known.shift, lower + known.below, upper + known.above)


def fixed_sample(sampler: Sampler, method: AbstractBound, goal: Goal, n: int, reference: Reference | None) -> History:
    history = None
    for edges in method.rounds(n, goal.level):
        history = extended(history, sampler.draw(edges, tilt_for(method, history, goal), reference, None))
    assert history is not None
    return history
