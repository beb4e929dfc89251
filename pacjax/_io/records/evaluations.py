"""The records of estimates."""

from pacjax._io.records.kind import direct
from pacjax._simulate.results import Evaluation

KINDS = (direct("evaluation", Evaluation, "value stderr n horizon is_game quantity"),)
