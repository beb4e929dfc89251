"""A race's statistics from proved bounds on means, which hold at all times and take no memory to speak of."""

import math
from typing import ClassVar

import jax
import numpy as np

from pacjax._base.checks import real_dtype
from pacjax._guarantees import intervals
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.selection import judges
from pacjax._guarantees.selection.blocks import Block
from pacjax._guarantees.selection.ceiling import Ceiling
from pacjax._guarantees.selection.judges import AbstractCheck, AbstractContest, Each, Look, Verdicts, share_of_turn
from pacjax._guarantees.selection.streams import Streams, for_each, raised
from pacjax._guarantees.selection.track import Rows
from pacjax._measures.interface import AbstractMeasure, Constraint
from pacjax._stats.confidence import AbstractBound

_CHALLENGE = 2.5
"""A policy takes the lead once it is ahead by this many standard errors, and by a fair part of `epsilon`."""
_LEAST_RADIUS = 1e-6
"""As a share of the range."""
_BLURRED = 0.85
"""Estimates tell little if their standard error is this share of their standard deviation."""
_CROWD = 32
"""With fewer policies, the leader runs too little longer than its rivals for a `Ceiling` to pay."""
_FOR_LEADERS = 0.1
"""The share of `delta` for its lower limits."""
_CORNER = 128
"""So many policies tell the noise well enough."""


def first_round(policies: int) -> int:
    """A proved bound is valid from any size, so this only keeps a small race's rounds from being too short to pay."""
    return 8 * int(np.clip(256 // policies, 1, 4))


class PairedContest(AbstractContest):
    """Bounds each policy's difference from the leader, on the scenarios of that leader's reign.

    Only a wrong verdict between a leader and one other policy, which is settled before the reign, does harm. So no
    union over the policies is needed. The k-th reign may cause one with probability `delta / (k (k + 1))`.
    """

    has_reigns: ClassVar[bool] = True

    def __init__(
        self,
        measure: AbstractMeasure,
        sign: int,
        bound: AbstractBound,
        known: Premises,
        policies: int,
        epsilon: float | None,
        delta: float,
    ) -> None:
        self.measure = measure
        self.sign = sign
        self.bound = bound
        self.known = known
        self.policies = policies
        self.epsilon = epsilon
        self.delta = delta
        self._noise = 0.0
        """The usual standard deviation of a policy's values, less what all policies share."""
        self._fewest = 16
        """The scenarios that a challenge needs."""
        self._reign = 0
        self._streams: Streams | None = None
        self._round = -1
        self._leaders_values = np.zeros(0)
        each = jax.tree.map(lambda x: np.reshape(x, (-1, *known.low.shape)), known.each)
        self._each = for_each(each, policies, sign)
        self._ceiling = None
        if epsilon is not None and known.bounded and bound.adapts and policies >= _CROWD:
            level = math.log(policies / (_FOR_LEADERS * delta))
            self._ceiling = Ceiling(bound, self._each, level, epsilon)
            self.delta = (1 - _FOR_LEADERS) * delta

    def is_early(self, merit: Each, n: int) -> bool:
        self._fewest = max(self._fewest, 4 * n)
        distance = float(np.ptp(merit)) + (self.epsilon or 0)
        is_blurred = self._noise / math.sqrt(n) > max(_BLURRED * merit.std(), self.epsilon or 0)
        if not self.known.bounded:
            return is_blurred
        # No bound dismisses a policy before it has ruled out a rare return at the top of the range.
        top = float(np.median(self._each.high))
        return is_blurred or 0 < 2 * n * distance < top - merit.max()

    def begin_reign(self, leader: int, scenarios: float) -> None:
        self._reign += 1
        epsilon = self.epsilon
        level = share_of_turn(self._reign) - math.log(self.delta)
        if self._ceiling is not None and self._ceiling.begin_reign(leader, level + math.log(2)):
            level += math.log(2)
        known = for_each(self.known.against(leader), self.policies, self.sign)
        span = np.asarray(known.high, float) - np.asarray(known.low, float)
        if epsilon is None:
            std = math.sqrt(2) * self._noise if self.bound.adapts else float(np.median(known.std))
            radius = self.bound.radius(max(scenarios, 4 * level), level, float(np.median(span)), std)
            radii = np.maximum(radius, np.finfo(real_dtype()).tiny + _LEAST_RADIUS * span)
        else:
            # A reckless policy can have a huge tail, and yet be dismissed at once.
            bias = np.asarray(known.bias, float)
            _require_room(known, int(bias.argmin()), epsilon)
            radii = np.maximum(epsilon - bias, epsilon / 10)
        self._streams = Streams(self.bound, known, level, radii)

    def add(self, block: Block) -> None:
        values = self.sign * np.asarray(self.measure.linearised(block.totals, None), float)
        if block.first != self._round:
            self._round = block.first
            self._leaders_values = values[0]
            corner = values[:_CORNER, : _CORNER**2]
            self._noise = float(np.sqrt((corner - corner.mean(0)).var(1).mean()))
        if self._streams is not None:
            self._streams.add(block.rows, values - self._leaders_values, block.first)
        if self._ceiling is not None:
            self._ceiling.add(block.rows, values, block.first)

    def most_better(self, rows: Rows, leader: int, look: Look) -> Each:
        assert self._streams is not None
        upper = self._streams.upper(rows)
        if self._ceiling is not None:
            upper = np.minimum(upper, self._ceiling.most_better(rows, leader))
        if self.epsilon is not None and self._streams.whole(rows[:1]).size[0] >= judges.HOPELESS:
            for row in rows[upper > self.epsilon][:1]:
                _require_room(self._streams.known, int(row), self.epsilon)
        return upper

    def successor(self, rows: Rows, leader: int | None, merit: Each) -> int:
        """A new reign discards the comparisons so far, so it takes a clear lead."""
        if leader is None or self._streams is None:
            return super().successor(rows, leader, merit)
        whole = self._streams.whole(rows)
        stderr = np.asarray(whole.std) / np.sqrt(np.maximum(whole.size, 1))
        # Among many, one is ahead by chance. And a sample that is too small to have met a rare event looks too sure.
        errors = max(_CHALLENGE, math.sqrt(2 * math.log(len(rows))))
        promise = np.where(whole.size >= self._fewest, whole.mean - errors * stderr, -np.inf)
        is_clear = promise > self._streams.radius[rows] / 4
        return int(rows[np.where(is_clear, promise, -np.inf).argmax()]) if is_clear.any() else leader


def _require_room(known: Premises, row: int, epsilon: float) -> None:
    intervals.radius_within(jax.tree.map(lambda x: np.asarray(x[row]), known), epsilon)


class SlackCheck(AbstractCheck):
    """For a constraint that is exactly one on a mean: its slack is bounded from below at the lenient limit, and from
    above at the strict one.

    Args:
        lenient: what is known of the slack at the lenient limit.
        strict: and at the strict one.
        levels: for each of the two bounds.
    """

    def __init__(
        self,
        constraint: Constraint,
        bound: AbstractBound,
        lenient: Premises,
        strict: Premises,
        policies: int,
        levels: tuple[float, float],
    ) -> None:
        self.constraint = constraint
        self.bound = bound
        self.known = for_each(lenient, policies, -1), for_each(strict, policies, 1)
        self.levels = levels
        self._room = np.zeros(policies)
        """What the tolerance is worth in each policy's slack. For a ratio, that depends on the denominator."""
        self._streams: tuple[Streams, ...] = ()
        self._n = 0

    def add(self, block: Block) -> None:
        lenient = np.asarray(self.constraint.slack(block.totals, self.constraint.lenient), float)
        strict = np.asarray(self.constraint.slack(block.totals, self.constraint.strict), float)
        self._n = block.stop
        # The bets are sized from the first round, which therefore cannot be bet on.
        if block.first > 0 and not self._streams:
            self._streams = tuple(map(self._stream, self.known, self.levels))
        self._room[block.rows] = (lenient - strict).mean(1) / 2
        for stream, samples in zip(self._streams, (-lenient, strict), strict=False):
            stream.add(block.rows, samples + stream.radius[block.rows, None], block.first)

    def _stream(self, known: Premises, level: float) -> Streams:
        """A stream aims at its radius. Its samples are raised by that, since these must get below zero."""
        span = np.asarray(known.high, float) - np.asarray(known.low, float)
        radius = np.maximum(np.maximum(self._room, np.median(self._room) / 4), _LEAST_RADIUS * span)
        return Streams(self.bound, raised(known, radius), level, radius)

    def verdicts(self, rows: Rows, look: Look) -> Verdicts:
        if not self._streams:
            return Verdicts(met=np.zeros(len(rows), bool), missed=np.zeros(len(rows), bool))
        met, missed = (stream.upper(rows) < stream.radius[rows] for stream in self._streams)
        bias = np.asarray(self.known[0].bias)[rows]
        if self._n >= judges.HOPELESS and (~met & ~missed & (bias >= 0.9 * self._room[rows])).any():
            raise judges.undecidable(self.constraint)
        return Verdicts(met, missed)
