"""The records of searches."""

from pacjax._io.records.kind import direct
from pacjax._search.result import SearchResult

KINDS = (
    direct(
        "search result",
        SearchResult,
        "policy certificate training_value held_out_value history method quantity cost uncertified horizon improved",
        absent={"horizon": None, "improved": None},
    ),
)
