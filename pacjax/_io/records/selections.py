"""The records of races."""

from pacjax._guarantees.selection.result import RacedConstraint, Selection
from pacjax._io.records.kind import direct
from pacjax._measures.means import Mean
from pacjax.policies._names import Names

_LATER = {
    "feasible": True,
    "approximate": False,
    "ran_out": "",
    "asked": None,
    "undefined": 0,
    "quantity": "return",
    "sign": 1,
    "measure": Mean(),
    "constraints": (),
    "standing": None,
    "names": Names(),
}

KINDS = (
    direct(
        "selection",
        Selection,
        f"policy value samples premises index epsilon delta n horizon method subject {' '.join(_LATER)}",
        attributes={"policy": "nearest", "index": "nearest_index"},
        absent=_LATER,
        version=2,
    ),
    direct("raced constraint", RacedConstraint, "constraint value each"),
)
