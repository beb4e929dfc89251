"""Bounds on the best value that any policy has in a search's model, where they cost little beside the search."""

import math

import numpy as np
from jaxtyping import Float

from pacjax._base.functions import replaced
from pacjax._beliefs.solve import solve_pomdp
from pacjax._exact.evaluators import counted_steps
from pacjax._exact.solve import optimal_value
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel
from pacjax._models.pomdp import POMDP
from pacjax._models.tabular import AbstractTabular

Bounds = Float[np.ndarray, "2"]
"""The lower and the upper."""

_MOST_WORK = 2**29
"""The outcomes that a solver may visit, in all its sweeps."""
_MOST_SWEEPS_OF_AN_MDP = 512
"""Without a last step, policy iteration takes no longer than about so many."""
_ROUNDS = 10
_WORK_OF_A_ROUND = 4
"""In units of the work of the first bounds."""
_LEAST_SWEEP = 2**11
"""A sweep on the host costs as much as these outcomes, however few it has."""


def optimum_of(model: AbstractModel, horizon: int | None) -> Bounds | None:
    """Over the steps that the model and the horizon count. They depend on no clock; `None` if there are none."""
    if model.tables() is None:
        return None
    try:
        tables = tables_of(model, "An optimum")
        if tables.shows_state:
            return _seeing(model, tables, horizon)
        return _hidden(model, tables, horizon)
    except (TypeError, ValueError):  # A solver refuses this objective, which is no fault of the search.
        return None


def _seeing(model: AbstractModel, tables: AbstractTabular, horizon: int | None) -> Bounds | None:
    sweeps = counted_steps(model.objective, horizon) or _MOST_SWEEPS_OF_AN_MDP
    if sweeps * tables.dynamics.successor.size > _MOST_WORK:
        return None
    value = optimal_value(replaced(tables.dynamics, own_objective=model.objective), horizon)
    return np.full(2, float(value))


def _hidden(model: AbstractModel, tables: AbstractTabular, horizon: int | None) -> Bounds | None:
    complement = 1 - float(model.objective.discount)
    sweeps = min(counted_steps(model.objective, horizon) or math.inf, 10 / complement if complement else math.inf)
    outcomes = np.count_nonzero(np.asarray(tables.dynamics.probability)) * tables.sensor.signal.shape[-1]
    work = sweeps * (_LEAST_SWEEP + outcomes)
    if work > _MOST_WORK:
        return None
    dynamics = replaced(tables.dynamics, own_objective=model.objective)
    rounds = min(_ROUNDS, int(_MOST_WORK // (_WORK_OF_A_ROUND * work)))
    solution = solve_pomdp(POMDP.from_parts(dynamics, tables.sensor), horizon, rounds=rounds, progress=False)
    if solution.stopped == "interrupt":
        raise KeyboardInterrupt
    if not tables.is_game:
        return np.array([solution.lower, solution.upper])
    # This was one player who sees all that the team does. The team does no better, and may do far worse.
    return np.array([solution.lower, math.inf] if model.cost else [-math.inf, solution.upper])
