"""A second way to dismiss a policy, for a leader whose value is near the top of the range.

A paired bound must allow for the leader's worst return in every scenario, for every rival. Here the leader's value is
bounded from below once, and each rival's from above, where the range leaves it little room.
"""

import numpy as np
from jaxtyping import Float

from pacjax._guarantees.premises import Premises
from pacjax._guarantees.selection.judges import Each
from pacjax._guarantees.selection.streams import Streams, negated, raised
from pacjax._guarantees.selection.track import Rows
from pacjax._stats.confidence import AbstractBound


class Ceiling:
    """Values are signed so that more is better.

    Args:
        known: what is known of each policy's values, with arrays of shape (policies,).
        level: for the lower limit of each policy, since any may come to lead.
    """

    def __init__(self, bound: AbstractBound, known: Premises, level: float, epsilon: float) -> None:
        self.bound = bound
        self.known = known
        self.top = np.asarray(known.high, float)
        self.radius = np.full(len(self.top), epsilon)
        self._shortfalls = Streams(bound, raised(negated(known), self.top), level, self.radius)
        self._rivals: Streams | None = None
        self._guess = 0.0

    def begin_reign(self, leader: int, level: float) -> bool:
        """Say whether this way is worth a share of the reign's probability. If so, it is taken at this `level`."""
        shortfall = self._shortfalls.whole(np.array([leader])).mean[0]
        self._guess = float(self.top[leader] - shortfall)
        pays = np.median(self.top) - self._guess < self._guess - self.known.low[leader]
        self._rivals = Streams(self.bound, raised(self.known, -self._guess), level, self.radius) if pays else None
        return bool(pays)

    def add(self, rows: Rows, values: Float[np.ndarray, "rows size"], first: int) -> None:
        self._shortfalls.add(rows, self.top[rows, None] - values, first)
        if self._rivals is not None:
            self._rivals.add(rows, values - self._guess, first)

    def most_better(self, rows: Rows, leader: int) -> Each:
        if self._rivals is None:
            return np.full(len(rows), np.inf)
        leaders_least = self.top[leader] - self._shortfalls.upper(np.array([leader]))[0]
        return self._guess + self._rivals.upper(rows) - leaders_least
