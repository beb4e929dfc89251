"""The records of searches."""

from pacjax._io.records.kind import direct
from pacjax._measures.means import Mean
from pacjax._search.held_out import HeldOutConstraint
from pacjax._search.result import SearchResult

KINDS = (
    direct(
        "search result",
        SearchResult,
        "policy certificate training_value held_out_value history method quantity cost uncertified horizon improved "
        "measure constraints metrics optimum exact",
        attributes={"policy": "nearest"},
        absent={
            "horizon": None,
            "improved": None,
            "measure": Mean(),
            "constraints": (),
            "metrics": {},
            "optimum": None,
            "exact": False,
        },
        version=2,  # An older release would take the nearest policy for a feasible one.
    ),
    direct("held-out constraint", HeldOutConstraint, "constraint value stderr certificate uncertified"),
)
