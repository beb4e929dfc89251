"""Running estimates of a measure, for a race to rank by and its result to show. They carry no guarantee."""

import numpy as np

from pacjax._guarantees.selection.blocks import Block
from pacjax._guarantees.selection.track import Rows
from pacjax._measures.interface import AbstractMeasure


class Estimates:
    """One for each policy.

    Attributes:
        value: the estimates.
        sizes: how many scenarios each stands for.
    """

    def __init__(self, measure: AbstractMeasure, policies: int) -> None:
        self.measure = measure
        self.value = np.zeros(policies)
        self.sizes = np.zeros(policies, np.int64)

    def add(self, block: Block) -> None:
        if self.measure.is_mean:
            size = block.stop - block.first
            mean = np.asarray(self.measure.linearised(block.totals, None)).mean(1, dtype=float)
            self.sizes[block.rows] += size
            self.value[block.rows] += (mean - self.value[block.rows]) * size / self.sizes[block.rows]
            return
        size = block.stop - block.window_first
        is_better = 2 * size >= self.sizes[block.rows]
        rows = block.rows[is_better]
        self.value[rows] = np.asarray(self.measure.estimate(block.window), float)[is_better]
        self.sizes[rows] = size

    def follow(self, idle: Rows, runner: int, before: float) -> None:
        """Move idle policies as one that ran has moved, since luck on common scenarios is mostly shared.

        Otherwise a policy that was dropped on a few lucky scenarios would look better than the winner.
        """
        change = self.value[runner] - before
        if np.isfinite(change):
            self.value[idle] += change
            self.sizes[idle] = self.sizes[runner]
