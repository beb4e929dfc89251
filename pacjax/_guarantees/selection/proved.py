"""A race's statistics from proved bounds on means, which hold at all times and take no memory to speak of."""

import dataclasses
import math
from typing import ClassVar

import numpy as np

from pacjax._base.checks import real_dtype
from pacjax._guarantees import intervals
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.selection.blocks import Block
from pacjax._guarantees.selection.judges import AbstractCheck, AbstractContest, Each, Look, Verdicts, share_of_turn
from pacjax._guarantees.selection.streams import Streams, for_each
from pacjax._guarantees.selection.track import Rows
from pacjax._measures.interface import AbstractMeasure, Constraint
from pacjax._stats.confidence import AbstractBound

_CHALLENGE = 2.5
"""A policy takes the lead once it is ahead by this many standard errors, and by a fair part of `epsilon`."""
_HOPELESS = 2**16
"""If a policy still runs after this many scenarios, and truncation leaves no room to decide, it never will be."""
_LEAST_RADIUS = 1e-6
"""As a share of the range."""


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
        self, measure: AbstractMeasure, sign: int, bound: AbstractBound, known: Premises, policies: int, delta: float
    ) -> None:
        self.measure = measure
        self.sign = sign
        self.bound = bound
        self.known = known
        self.policies = policies
        self.delta = delta
        self._reign = 0
        self._epsilon: float | None = None
        self._streams: Streams | None = None
        self._round = -1
        self._leaders_values = np.zeros(0)
        self._usual_std = 0.0

    def begin_reign(self, leader: int, epsilon: float | None, scenarios: float) -> None:
        self._reign += 1
        self._epsilon = epsilon
        level = share_of_turn(self._reign) - math.log(self.delta)
        known = for_each(self.known.against(leader), self.policies, self.sign)
        span = np.asarray(known.high, float) - np.asarray(known.low, float)
        if epsilon is None:
            std = self._usual_std if self.bound.adapts else float(np.median(known.std))
            radius = self.bound.radius(max(scenarios, 4 * level), level, float(np.median(span)), std)
            radii = np.maximum(radius, np.finfo(real_dtype()).tiny + _LEAST_RADIUS * span)
        else:
            # A reckless policy can have a huge tail, and yet be dismissed at once.
            bias = np.asarray(known.bias, float)
            _require_room(known, int(bias.argmin()), epsilon)
            radii = np.maximum(epsilon - bias, epsilon / 10)
        self._streams = Streams(self.bound, known, level, radii)

    def add(self, block: Block) -> None:
        values = np.asarray(self.measure.linearised(block.totals, None), float)
        if block.first != self._round:
            self._round = block.first
            self._leaders_values = values[0]
        differences = self.sign * (values - self._leaders_values)
        if self._epsilon is None:
            self._usual_std = float(np.median(differences[-8:, :256].std(1)))
        if self._streams is not None:
            self._streams.add(block.rows, differences, block.first)

    def most_better(self, rows: Rows, leader: int, look: Look) -> Each:
        assert self._streams is not None
        upper = self._streams.upper(rows)
        if self._epsilon is not None and self._streams.whole(rows[:1]).size[0] >= _HOPELESS:
            for row in rows[upper > self._epsilon][:1]:
                _require_room(self._streams.known, row, self._epsilon)
        return upper

    def successor(self, rows: Rows, leader: int | None, merit: Each) -> int:
        """A new reign discards the comparisons so far, so it takes a clear lead."""
        if leader is None or self._streams is None:
            return super().successor(rows, leader, merit)
        whole = self._streams.whole(rows)
        stderr = np.asarray(whole.std) / np.sqrt(np.maximum(whole.size, 1))
        promise = np.where(whole.size >= 16, whole.mean - _CHALLENGE * stderr, -np.inf)
        is_clear = promise > self._streams.radius[rows] / 4
        return int(rows[np.where(is_clear, promise, -np.inf).argmax()]) if is_clear.any() else leader


def _require_room(known: Premises, row: int, epsilon: float) -> None:
    one = dataclasses.replace(known, **{name: np.asarray(getattr(known, name)[row]) for name in _ARRAYS})
    intervals.radius_within(one, epsilon)


_ARRAYS = ("low", "high", "std", "below", "above", "sensitivity")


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
        low, high = (np.asarray(end + radius, real_dtype()) for end in (known.low, known.high))
        return Streams(self.bound, dataclasses.replace(known, low=low, high=high), level, radius)

    def verdicts(self, rows: Rows, look: Look) -> Verdicts:
        if not self._streams:
            return Verdicts(met=np.zeros(len(rows), bool), missed=np.zeros(len(rows), bool))
        met, missed = (stream.upper(rows) < stream.radius[rows] for stream in self._streams)
        bias = np.asarray(self.known[0].bias)[rows]
        if self._n >= _HOPELESS and (~met & ~missed & (bias >= 0.9 * self._room[rows])).any():
            raise ValueError(
                f"{self.constraint!r} cannot be decided: truncation and rounding alone may cause an error as large "
                "as its tolerance. Use a longer horizon, a larger tolerance, or 64-bit floats."
            )
        return Verdicts(met, missed)
