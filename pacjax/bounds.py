"""Confidence bounds, to pass as the `method` of `certify`, `select`, `identify`, `certify_nash` and `plan`.

To write your own, subclass `AbstractBound`. It receives a `History` and a `Goal`, and returns an `Interval`.
"""

from pacjax._guarantees.counting import Counting
from pacjax._guarantees.normal import Normal
from pacjax._stats.bounded import Betting, EmpiricalBernstein, Hoeffding
from pacjax._stats.confidence import AbstractBound, Doubt, Goal, History, Interval
from pacjax._stats.robust import Catoni, MedianOfMeans
from pacjax._stats.summary import Summary, Tilt

__all__ = [
    "AbstractBound",
    "Betting",
    "Catoni",
    "Counting",
    "Doubt",
    "EmpiricalBernstein",
    "Goal",
    "History",
    "Hoeffding",
    "Interval",
    "MedianOfMeans",
    "Normal",
    "Summary",
    "Tilt",
]
