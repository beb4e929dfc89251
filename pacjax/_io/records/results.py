"""The records of all results."""

from pacjax._exact.solve import Solution
from pacjax._explore.comparison import Comparison
from pacjax._explore.result import Exploration
from pacjax._guarantees.curve import ErrorCurve
from pacjax._guarantees.identify import Identification
from pacjax._io.records import beliefs, certificates, evaluations, searches, selections
from pacjax._io.records.kind import direct
from pacjax._simulate.trajectories import Trajectories

KINDS = (
    *beliefs.KINDS,
    *evaluations.KINDS,
    *certificates.KINDS,
    *selections.KINDS,
    *searches.KINDS,
    direct(
        "trajectories",
        Trajectories,
        "states observations actions rewards alive returns metrics metric_totals",
        absent={"metrics": {}, "metric_totals": {}},
    ),
    direct(
        "solution",
        Solution,
        "value policy q state_values quantity lower upper state_lower state_upper bias",
        absent={name: None for name in ("quantity", "lower", "upper", "state_lower", "state_upper", "bias")},
    ),
    direct("identification", Identification, "policy index epsilon mismatch differences"),
    direct(
        "error curve",
        ErrorCurve,
        "sup_error value sizes horizon reference_size common searched sobol",
        absent={"sobol": False},
    ),
    direct(
        "exploration",
        Exploration,
        "returns steps cost greedy_value q unit_policy optimal_value checkpoints "
        "optimal_return episode_length time_limit quantity regret mistakes epsilon regret_is_sampled settings state",
        attributes={"unit_policy": "last_policy"},
        absent={
            **dict.fromkeys(("optimal_return", "episode_length", "time_limit", "quantity")),
            **dict.fromkeys(("regret", "mistakes", "epsilon", "settings", "state")),
            "regret_is_sampled": False,
        },
    ),
    direct("comparison", Comparison, "agents results"),
)
