"""The record of a POMDP's solution."""

from pacjax._beliefs.solution import History, POMDPSolution
from pacjax._io.records.kind import direct

KINDS = (
    direct("POMDP solution", POMDPSolution, "policy controller history stopped cost horizon"),
    direct("history of bounds", History, "seconds lower upper"),
)
