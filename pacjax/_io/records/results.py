"""The records of results."""

from pacjax._exact.solve import Solution
from pacjax._explore.result import Exploration
from pacjax._guarantees.certificate import Certificate
from pacjax._guarantees.curve import ErrorCurve
from pacjax._guarantees.identify import Identification
from pacjax._guarantees.nash import NashCertificate
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.select import Selection
from pacjax._io.records.kind import direct
from pacjax._search.result import SearchResult
from pacjax._simulate.results import Evaluation, Trajectories

KINDS = (
    direct("evaluation", Evaluation, "value stderr n horizon is_game quantity"),
    direct("trajectories", Trajectories, "states observations actions rewards alive returns"),
    direct("solution", Solution, "value policy q state_values"),
    direct("premises", Premises, "low high std below above sensitivity bounded assumptions"),
    direct(
        "certificate", Certificate, "value lower upper delta premises key n horizon batch_size method subject scope"
    ),
    direct("selection", Selection, "policy value samples premises index epsilon delta n horizon method subject"),
    direct("identification", Identification, "policy index epsilon mismatch differences"),
    direct("nash certificate", NashCertificate, "policy value lower upper deviations index"),
    direct("error curve", ErrorCurve, "sup_error value sizes horizon reference_size common searched"),
    direct(
        "search result",
        SearchResult,
        "policy certificate training_value held_out_value history method quantity cost uncertified horizon improved",
        absent={"horizon": None, "improved": None},
    ),
    direct(
        "exploration",
        Exploration,
        "returns steps cost greedy_value q unit_policy optimal_value checkpoints "
        "optimal_return episode_length time_limit",
        absent={"optimal_return": None, "episode_length": None, "time_limit": None},
    ),
)
