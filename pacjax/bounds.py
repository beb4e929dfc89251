"""Confidence bounds, to pass as the `method` of `certify`, `select` and `identify`."""

from pacjax._guarantees.counting import Counting
from pacjax._stats.bounded import Betting, EmpiricalBernstein, Hoeffding
from pacjax._stats.confidence import AbstractBound
from pacjax._stats.robust import Catoni, MedianOfMeans

__all__ = ["AbstractBound", "Betting", "Catoni", "Counting", "EmpiricalBernstein", "Hoeffding", "MedianOfMeans"]
