"""Race policies against a leader.

Only a wrong verdict between a leader and the best policy does harm. The k-th leader is chosen before the scenarios
that it is judged on, and may cause one with probability `delta / (k (k + 1))`. These sum to less than `delta`.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Integer

from pacjax._base.backend import call_work
from pacjax._base.checks import Numbers, raise_faults
from pacjax._base.compiling import compiled
from pacjax._base.progress import Bar, bar
from pacjax._guarantees import audit, intervals
from pacjax._guarantees.intervals import FIRST_ROUND
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.sampler import MOST_SCENARIOS, Sampler, extended, padded
from pacjax._simulate.job import Window
from pacjax._stats.confidence import AbstractBound, History
from pacjax._stats.summary import Tilt
from pacjax.policies._interface import AbstractPolicy, map_batched

_CHALLENGE = 2.5
"""A policy takes the lead once it is ahead by this many standard errors, and by a fair part of `epsilon`."""


class _Round(NamedTuple):
    differences: History
    """Each policy's returns less the leader's. The segment of one that did not run is empty."""
    leaders_total: float


class Race:
    """A race in progress. Policies are numbered as in the flattened batch.

    Attributes:
        value: an estimate of each policy's value.
        samples: how many scenarios each has run.
        n: how many scenarios have been drawn.
    """

    def __init__(self, sampler: Sampler, bound: AbstractBound, differences: Premises, epsilon: float) -> None:
        self.sampler = sampler
        self.bound = bound
        self.differences = differences
        self.epsilon = epsilon
        self.radius = intervals.radius_within(differences, epsilon)
        self.sign = sampler.model.sign
        self.policies = sampler.policies.reshape(-1)
        self.count = len(self.policies)
        self.width = self.count  # of the batch that is simulated
        self.value = np.zeros(self.count)
        self.samples = np.zeros(self.count, np.int64)
        self.beaten = np.zeros(self.count, bool)
        self.n = 0

    def run(self, delta: float, progress: bool) -> int:
        """The winner."""
        leader = self._first_leader()
        reign = 1
        with bar(progress) as meter:
            while True:
                challenger = self._reign(leader, level=math.log(reign * (reign + 1) / delta), meter=meter)
                if challenger is None:
                    return leader
                leader = challenger
                reign += 1

    def _first_leader(self) -> int:
        pilot = self.sampler.draw(np.array([0, FIRST_ROUND]))
        self.value = self._each(pilot.segments.mean[0])
        self.samples += FIRST_ROUND
        self.n = FIRST_ROUND
        return int(np.argmax(self.sign * self.value))

    def _reign(self, leader: int, level: float, meter: Bar) -> int | None:
        """Race until no policy can be `epsilon` better than the leader, or return one that looks better."""
        goal = intervals.goal_of(self.differences, level, radius=self.radius)._replace(racing=-self.sign)
        running = ~self.beaten
        running[leader] = False
        first = self.n
        history = None
        leaders_total = 0.0
        while running.any():
            size = max(FIRST_ROUND, first // 16, (self.n - first) // 2)
            drawn = self._round(leader, running, size, intervals.next_tilt(self.bound, padded(history), goal))
            history = extended(history, drawn.differences)
            leaders_total += drawn.leaders_total
            interval = intervals.interval_of(self.bound, padded(history), goal, self.differences)
            difference, lower, upper = map(self._each, interval)
            if np.isnan([lower[running], upper[running]]).any():
                raise ValueError(f"The {self.bound.name} bound gave a limit that is not a number.")
            self.value[leader] = leaders_total / (self.n - first)
            self.value[running] = self.value[leader] + difference[running]

            # One that is surely worse is out. One that is surely less than epsilon better rests for this reign.
            most_better = upper if self.sign > 0 else -lower
            self.beaten |= running & (most_better < 0)
            running &= most_better > self.epsilon
            meter.update(max(0, 1 - running.mean() - meter.n))

            stderr = self._each(intervals.std_within_segments(history)) / math.sqrt(self.n - first)
            promise = np.where(running, self.sign * difference - _CHALLENGE * stderr, -np.inf)
            if promise.max() > self.radius.min() / 4:
                return int(promise.argmax())
        return None

    def _round(self, leader: int, running: Bool[np.ndarray, " P"], size: int, tilt: Tilt | None) -> _Round:
        """Run the leader and the running policies on the next `size` scenarios."""
        if self.n + size > MOST_SCENARIOS:
            raise ValueError(f"epsilon={self.epsilon:g} needs more than {MOST_SCENARIOS:,} scenarios.")
        runners = np.flatnonzero(running)
        lanes = self._lanes(runners, size)
        players = self.differences.low.shape
        batch_shape = self.sampler.policies.batch_shape
        leaders_policy = _pick(self.policies, np.asarray(leader))
        leaders_name = f"Policy {', '.join(map(str, np.unravel_index(leader, batch_shape)))}"
        totals = []

        def leaders_returns(window: Window) -> Float[Numbers, "..."]:
            returns = self.sampler.returns_of(leaders_policy, window, leaders_name)
            count = int(window.scenarios)
            totals.append(count * np.asarray(returns)[:count].mean(dtype=float))
            return returns

        def to_lanes(x: Numbers) -> np.ndarray:
            return np.broadcast_to(x, (self.count, *players))[lanes]

        def from_lanes(x: Numbers) -> np.ndarray:
            whole = np.zeros((self.count, *players), x.dtype)
            whole[runners] = np.asarray(x)[: len(runners)]
            return whole

        sampler = dataclasses.replace(self.sampler, policies=_pick(self.policies, lanes), reference=leaders_returns)
        edges = np.array([self.n, self.n + size])
        drawn, evidence = sampler.draw_unchecked(edges, jax.tree.map(to_lanes, tilt), active=len(runners))
        # A fault names a policy by its place in the user's batch.
        evidence = jax.tree.map(lambda x: from_lanes(x).reshape(batch_shape + players), evidence)
        raise_faults(None, audit.faults_in(evidence, batch_shape))

        self.n += size
        self.samples[runners] += size
        self.samples[leader] += size
        return _Round(jax.tree.map(lambda x: from_lanes(x[0])[None], drawn), float(sum(totals)))

    def _lanes(self, runners: Int[np.ndarray, " _"], size: int) -> Int[np.ndarray, " width"]:
        """The policies to simulate: the runners, repeated to fill a batch whose width seldom changes."""
        work = size * self.sampler.scenarios.steps * self.width
        if len(runners) > self.width:
            self.width = self.count
        elif 16 * len(runners) <= self.width and work > 64 * call_work():
            # Idle policies are skipped tile by tile. A narrower batch saves more, but has to be compiled.
            self.width = 4 * len(runners)
        return np.resize(runners, self.width)

    def _each(self, x: Numbers) -> Float[np.ndarray, " P"]:
        """One number for each policy. In a team, every player's is the same."""
        return np.array(x, float).reshape(self.count, -1)[:, 0]


@compiled
def _pick(policies: AbstractPolicy, places: Integer[Numbers, "..."]) -> AbstractPolicy:
    return map_batched(lambda x: x[places], policies)
