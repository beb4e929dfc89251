"""The records of races."""

from pacjax._guarantees.select import Selection
from pacjax._io.records.kind import direct

KINDS = (direct("selection", Selection, "policy value samples premises index epsilon delta n horizon method subject"),)
