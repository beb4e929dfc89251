"""The records of measures and constraints."""

from pacjax._io.records.kind import direct
from pacjax._measures.interface import Constraint
from pacjax._measures.means import Mean, Ratio
from pacjax._measures.tails import CVaR, Quantile

KINDS = (
    direct("mean", Mean, "metric"),
    direct("ratio", Ratio, "numerator denominator"),
    direct("quantile", Quantile, "level metric"),
    direct("cvar", CVaR, "level metric tail tail_was_given"),
    direct("constraint", Constraint, "measure limit tolerance sign"),
)
