"""A race's statistics under the normal approximation.

All earlier scenarios count whoever leads now, so the leader may be whichever policy looks best. A union over the
policies pays for that choice, and one over the rounds for looking after each.
"""

import math

import numpy as np

from pacjax._guarantees.selection import guarded
from pacjax._guarantees.selection.blocks import Block
from pacjax._guarantees.selection.columns import Columns
from pacjax._guarantees.selection.guarded import Sample, Scale
from pacjax._guarantees.selection.judges import AbstractCheck, AbstractContest, Each, Look, Verdicts, share_of_turn
from pacjax._guarantees.selection.track import Rows
from pacjax._measures.interface import AbstractMeasure, Constraint

_FEWEST = 12
_MOST = 512
_OF_ONE = 660
_IN_ALL = 8192
_IN_ALL_IF_SHORT = 2**22
_FEW_TIES = 8


def first_round(policies: int, steps: int, replicates: int | None) -> int:
    """The scenarios that all run, if about this many `steps` of each count.

    A rare event can hide in any first round. So it is as long as is cheap: for a small batch, or for short episodes.
    """
    for_small_batch = max(_OF_ONE // math.sqrt(policies), _IN_ALL // policies)
    for_short_episodes = min(_MOST // steps, _IN_ALL_IF_SHORT // policies)
    size = min(max(_FEWEST, for_small_batch, for_short_episodes), _MOST)
    if replicates is None:
        return 4 * math.ceil(size / 4)
    return replicates * 2 ** max(0, round(math.log2(size / replicates)))


class NormalContest(AbstractContest):
    """Paired differences of a measure's influence function.

    Args:
        sign: 1 if more of the measure is better, and -1 if less is.
        bias: how far a difference may be from that of the simulated steps.
    """

    def __init__(self, measure: AbstractMeasure, sign: int, columns: Columns, delta: float, bias: float) -> None:
        self.measure = measure
        self.sign = sign
        self.columns = columns
        self.delta = delta
        self.bias = bias
        self.count = columns.policies

    def add(self, block: Block) -> None:
        _add_linearised(self.columns, self.measure, block)

    def most_better(self, rows: Rows, leader: int, look: Look) -> Each:
        self.columns.keep(np.append(rows, leader))
        others = _sample(self.columns, rows).times(self.sign)
        front = _sample(self.columns, np.array([leader])).times(self.sign)
        level = _level(others, self.delta, look)
        # Another policy may hide a gain. The leader may hide a loss, and it leads for being the luckiest of many.
        gain, loss = np.maximum(others.jumps(), front.jumps())
        varies = front.std[0] > front.rounding[0]
        scale = Scale(
            unseen=guarded.RULE_OF_THREE * gain + level * loss,
            of_ties=float(front.std[0]) if varies else 0.0,
            most_ties=max(_FEW_TIES, self.count // 2),
        )
        return self.bias + guarded.upper_limit(others.less(front), level, scale, look)


class NormalCheck(AbstractCheck):
    """Limits on the measure itself, from its influence function."""

    def __init__(self, constraint: Constraint, columns: Columns, delta: float) -> None:
        self.constraint = constraint
        self.columns = columns
        self.delta = delta

    def add(self, block: Block) -> None:
        _add_linearised(self.columns, self.constraint.measure, block)

    def verdicts(self, rows: Rows, look: Look) -> Verdicts:
        sign = self.constraint.sign
        sample = _sample(self.columns, rows).times(sign)
        least = -_upper_limit(sample.times(-1), self.delta, look)
        most = _upper_limit(sample, self.delta, look)
        return Verdicts(met=least >= sign * self.constraint.lenient, missed=most < sign * self.constraint.strict)


class NormalSlackCheck(AbstractCheck):
    """For a constraint that is exactly one on a mean: limits on its slack, at the lenient limit and at the strict."""

    def __init__(self, constraint: Constraint, lenient: Columns, strict: Columns, delta: float) -> None:
        self.constraint = constraint
        self.lenient = lenient
        self.strict = strict
        self.delta = delta
        # The slack of a quantile only tells on which side of the limit a total fell.
        self.span = 1.0 if constraint.measure.takes_ties else None

    def add(self, block: Block) -> None:
        for columns, limit in (self.lenient, self.constraint.lenient), (self.strict, self.constraint.strict):
            columns.add(block.rows, np.asarray(self.constraint.slack(block.totals, limit)), block.first)

    def verdicts(self, rows: Rows, look: Look) -> Verdicts:
        least = -_upper_limit(_sample(self.lenient, rows).times(-1), self.delta, look, self.span)
        most = _upper_limit(_sample(self.strict, rows), self.delta, look, self.span)
        return Verdicts(met=least > 0, missed=most < 0)


def _add_linearised(columns: Columns, measure: AbstractMeasure, block: Block) -> None:
    """While all the scenarios are remembered, they are linearised anew about the latest estimate."""
    anchor = measure.anchor(block.window)
    if block.window_first == 0:
        columns.add(block.rows, np.asarray(measure.linearised(block.window, anchor)), 0)
    else:
        columns.add(block.rows, np.asarray(measure.linearised(block.totals, anchor)), block.first)


def _sample(columns: Columns, rows: Rows) -> Sample:
    with np.errstate(invalid="ignore"):
        return Sample.of(columns.sums(rows), columns.counts, columns.precision)


def _level(sample: Sample, delta: float, look: Look) -> float:
    """A union over the rounds, and over the policies in this one. Those that have coincided so far count once."""
    distinct = len(np.unique(sample.sums @ np.sqrt(np.arange(2.0, 2 + len(sample.counts)))))
    return math.log(distinct / delta) + share_of_turn(look.number)


def _upper_limit(sample: Sample, delta: float, look: Look, span: float | None = None) -> Each:
    level = _level(sample, delta, look)
    scale = Scale(level * sample.jumps().up, span=span)
    return guarded.upper_limit(sample, level, scale, look)
