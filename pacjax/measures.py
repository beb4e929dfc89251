"""Measures of what a policy's episodes add up to: of the return, or of a metric that the model's step reports.

Pass them to `evaluate(measures=)` and `certify(measure=)`, or as `minimize=` or `maximize=` to `select` and `search`.
Their `at_least` and `at_most` make constraints for `subject_to=`. To write your own, subclass `AbstractMeasure`.
"""

from pacjax._measures.interface import AbstractMeasure, Constraint
from pacjax._measures.means import Mean, Ratio
from pacjax._measures.tails import CVaR, Quantile

__all__ = ["AbstractMeasure", "CVaR", "Constraint", "Mean", "Quantile", "Ratio"]
