"""Upper limits on a mean for each policy, from a bound that holds at all times."""

import dataclasses
import itertools

import jax
import numpy as np
from jaxtyping import Float, PyTree

from pacjax._base.backend import ceil_div
from pacjax._base.checks import real_dtype
from pacjax._guarantees import intervals
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.selection.judges import Each
from pacjax._guarantees.selection.track import Rows
from pacjax._stats.confidence import AbstractBound, Goal, History
from pacjax._stats.summary import Summary, Tilt, merge, of_segment

_AT_ONCE = 256
"""A bound that is compiled sees this many policies at a time, so that one program serves any number of them."""
_SEGMENTS = 32
"""And a multiple of this many segments, of which the last are empty. Few races need more."""


class Streams:
    """Keeps each policy's summaries, segment by segment. One that sits out a round has an empty segment.

    Args:
        known: what is known of each policy's samples, with arrays of shape (policies,).
        level: each limit may fail with probability `exp(-level)`.
        radius: for each policy, the limit that is to be reached. The bets are sized for it.
    """

    def __init__(self, bound: AbstractBound, known: Premises, level: float, radius: Float[np.ndarray, " P"]) -> None:
        self.bound = bound
        self.known = known
        self.level = level
        self.radius = radius
        self._segments: dict[int, History] = {}
        """By their first scenarios, and in order."""

    def add(self, rows: Rows, samples: Float[np.ndarray, "rows size"], first: int) -> None:
        """Take in the samples of the scenarios from `first` on."""
        size = samples.shape[1]
        tilt = self._tilt(rows, first)
        # A bound bets little until it has seen a few samples, so it sees the very first ones soon.
        is_opening = min(self._segments, default=first) == first
        edges = sorted({0, size // 8, size // 2, size}) if is_opening else [0, size]
        for start, stop in itertools.pairwise(edges):
            segment = History(of_segment(samples[:, start:stop], tilt), tilt)
            if first + start not in self._segments:
                self._segments[first + start] = jax.tree.map(
                    lambda _: np.zeros(len(self.radius), real_dtype()), segment
                )
            for whole, part in zip(*map(jax.tree.leaves, (self._segments[first + start], segment)), strict=True):
                whole[rows] = part

    def upper(self, rows: Rows) -> Each:
        """The limits, with the steps beyond the horizon counted in."""

        def of_group(group: Rows) -> PyTree:
            known = jax.tree.map(lambda x: x[group], self.known)
            return intervals.interval_of(self.bound, self._history(group), self._goal(group), known).upper

        upper = np.concatenate([np.asarray(of_group(group), float) for group in self._groups(rows)])[: len(rows)]
        if np.isnan(upper).any():
            raise ValueError(f"The {self.bound.name} bound gave a limit that is not a number.")
        return upper

    def whole(self, rows: Rows) -> Summary:
        """Each policy's samples as one."""

        def of_part(part: Rows) -> Summary:
            history = self._history(part)
            assert history is not None
            return merge(jax.tree.map(lambda x: x.astype(float), history.segments), 0)

        parts = np.array_split(rows, ceil_div(len(rows), 16 * _AT_ONCE))
        return jax.tree.map(lambda *each: np.concatenate(each), *map(of_part, parts))

    def _tilt(self, rows: Rows, first: int) -> Tilt | None:
        if not self.bound.tilts:
            return None

        def of_group(group: Rows) -> Tilt | None:
            tilt = intervals.next_tilt(self.bound, self._history(group, before=first), self._goal(group))
            return jax.tree.map(lambda x: np.broadcast_to(x, group.shape), tilt)

        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *map(of_group, self._groups(rows)))

    def _history(self, rows: Rows, before: float = np.inf) -> History | None:
        segments = [segment for first, segment in self._segments.items() if first < before]
        if not segments:
            return None
        history = jax.tree.map(lambda *parts: np.stack([part[rows] for part in parts]), *segments)
        if self.bound.takes_numpy:
            return history
        return jax.tree.map(lambda x: np.pad(x, [(0, -len(x) % _SEGMENTS), (0, 0)]), history)

    def _goal(self, rows: Rows) -> Goal:
        known = jax.tree.map(lambda x: x[rows], self.known)
        return intervals.goal_of(known, self.level, radius=self.radius[rows])._replace(racing=-1)

    def _groups(self, rows: Rows) -> list[Rows]:
        if self.bound.takes_numpy:
            return np.array_split(rows, ceil_div(len(rows), 16 * _AT_ONCE))
        return [np.resize(rows[start : start + _AT_ONCE], _AT_ONCE) for start in range(0, len(rows), _AT_ONCE)]


def for_each(known: Premises, policies: int, sign: int) -> Premises:
    """What is known of `sign` times a sample, with arrays of shape (policies,). In a team, all players' are alike.

    The first axis of `known` is for the policies, and may be 1.
    """

    def spread(x: np.ndarray) -> np.ndarray:
        x = np.atleast_1d(np.asarray(x, real_dtype()))
        return np.broadcast_to(x.reshape(len(x), -1)[:, 0], policies)

    known = jax.tree.map(spread, dataclasses.replace(known, own=(), assumptions=(), declarations=()))
    return known if sign > 0 else negated(known)


def negated(known: Premises) -> Premises:
    return dataclasses.replace(known, low=-known.high, high=-known.low, below=-known.above, above=-known.below)


def raised(known: Premises, amount: float | Float[np.ndarray, " P"]) -> Premises:
    """What is known of the samples once `amount` is added to them."""
    low, high = (np.asarray(end + amount, real_dtype()) for end in (known.low, known.high))
    return dataclasses.replace(known, low=low, high=high)
