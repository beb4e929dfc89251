"""An approximate race on a quantile of totals that take whole values, or otherwise tie.

Such a quantile moves in jumps, which no standard error tells. So each limit allows for one jump, until the counts of
the totals show that the quantile is not beyond its estimate.
"""

import math

import numpy as np

from pacjax._guarantees.measured.tails import ranks_around
from pacjax._guarantees.selection.blocks import Block
from pacjax._guarantees.selection.judges import AbstractContest, Each, Look, share_of_turn
from pacjax._guarantees.selection.track import Rows
from pacjax._measures.columns import column
from pacjax._measures.tails import Quantile


class WithJumps(AbstractContest):
    """Widens the limits of another contest. Totals that never tie add nothing to them."""

    def __init__(self, contest: AbstractContest, measure: Quantile, sign: int, policies: int, delta: float) -> None:
        self.contest = contest
        self.measure = measure
        self.sign = sign
        self.level = math.log(policies / delta)
        self._stops: set[int] = set()
        self._up = np.zeros(policies)
        self._down = np.zeros(policies)

    def add(self, block: Block) -> None:
        self.contest.add(block)
        self._stops.add(block.stop)
        totals = np.sort(column(block.window, self.measure.metric))
        n = totals.shape[1]
        ranks = ranks_around(np.asarray(self.measure.level, float), n, self.level + share_of_turn(len(self._stops)))
        least, estimate, most = totals[:, np.clip(ranks, 0, n - 1)].T
        has_ties = (totals == estimate[:, None]).sum(1) > 1
        above = np.where(totals > estimate[:, None], totals, np.inf).min(1)
        below = np.where(totals < estimate[:, None], totals, -np.inf).max(1)
        self._up[block.rows] = np.where(has_ties, np.minimum(above, most) - estimate, 0)
        self._down[block.rows] = np.where(has_ties, estimate - np.maximum(below, least), 0)

    def most_better(self, rows: Rows, leader: int, look: Look) -> Each:
        better, worse = (self._up, self._down) if self.sign > 0 else (self._down, self._up)
        return self.contest.most_better(rows, leader, look) + better[rows] + worse[leader]
