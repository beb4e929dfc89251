"""A race's statistics from proved intervals for each policy by itself. They serve the measures that are not means."""

import math

import jax
import numpy as np

from pacjax._guarantees.measured import Proof
from pacjax._guarantees.selection import judges
from pacjax._guarantees.selection.blocks import Block
from pacjax._guarantees.selection.judges import AbstractCheck, AbstractContest, Each, Look, Verdicts, share_of_turn
from pacjax._guarantees.selection.track import Rows
from pacjax._measures.interface import Constraint

_SIZES = np.unique(np.floor(8 * 1.25 ** np.arange(63)).astype(int))
"""The proofs need a sample whose size was fixed beforehand, so a window is cut to one of these."""


class Limits:
    """Intervals that all hold together with probability at least `1 - delta`, for every policy and at every look.

    Attributes:
        least: the lower limits on `sign` times the measure.
        most: the upper limits.
    """

    def __init__(self, proof: Proof, sign: int, policies: int, delta: float) -> None:
        self.proof = proof
        self.sign = sign
        self.level = math.log(2 * policies * len(_SIZES) / delta)
        self.least = np.full(policies, -np.inf)
        self.most = np.full(policies, np.inf)
        self.n = 0
        self._window_firsts: set[int] = set()

    def add(self, block: Block) -> None:
        self.n = block.stop
        self._window_firsts.add(block.window_first)
        sizes = _SIZES[block.stop - block.window_first >= _SIZES]
        if len(sizes) == 0:
            return
        sample = jax.tree.map(lambda x: x[:, : sizes[-1]], block.window)
        interval = self.proof.limits(sample, self.level + share_of_turn(len(self._window_firsts)), block.rows)
        lower, upper = np.asarray(interval.lower, float), np.asarray(interval.upper, float)
        least, most = (lower, upper) if self.sign > 0 else (-upper, -lower)
        self.least[block.rows] = np.fmax(self.least[block.rows], least)
        self.most[block.rows] = np.fmin(self.most[block.rows], most)


class SeparateContest(AbstractContest):
    def __init__(self, limits: Limits) -> None:
        self.limits = limits

    def add(self, block: Block) -> None:
        self.limits.add(block)

    def most_better(self, rows: Rows, leader: int, look: Look) -> Each:
        return self.limits.most[rows] - self.limits.least[leader]


class SeparateCheck(AbstractCheck):
    """Its `limits` have the constraint's sign."""

    def __init__(self, constraint: Constraint, limits: Limits) -> None:
        self.constraint = constraint
        self.limits = limits

    def add(self, block: Block) -> None:
        self.limits.add(block)

    def verdicts(self, rows: Rows, look: Look) -> Verdicts:
        sign = self.constraint.sign
        # A total in float32 is at a limit such as 0.1 if it is the nearest such number.
        strict = max(sign * float(self.constraint.strict), sign * float(np.float32(self.constraint.strict)))
        met = self.limits.least[rows] >= sign * self.constraint.lenient
        missed = self.limits.most[rows] < strict
        known = self.limits.proof.known
        has_no_room = np.max(known.above - known.below) >= self.constraint.tolerance
        if has_no_room and self.limits.n >= judges.HOPELESS and not (met | missed).all():
            raise judges.undecidable(self.constraint)
        return Verdicts(met, missed)
