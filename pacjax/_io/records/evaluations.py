"""The records of estimates."""

from pacjax._io.records import measures
from pacjax._io.records.kind import direct
from pacjax._simulate.estimates import Estimate
from pacjax._simulate.results import Estimates, Evaluation
from pacjax.policies._names import Names

KINDS = (
    *measures.KINDS,
    direct("estimate", Estimate, "value stderr"),
    direct("estimates", Estimates, "measures estimates"),
    direct(
        "evaluation",
        Evaluation,
        "value stderr n horizon is_game quantity cost replicates metrics measures names",
        absent={"cost": False, "replicates": None, "metrics": {}, "measures": Estimates(), "names": Names()},
    ),
)
