"""`solve` for a POMDP: rounds that raise a lower bound and lower an upper one, until they meet or a budget is spent."""

import math
import time
from typing import NamedTuple

import numpy as np

from pacjax._base import progress as progress_bars
from pacjax._base.checks import as_array, as_count, as_switch
from pacjax._beliefs.informed import informed_bound, seeing_values
from pacjax._beliefs.rounds import Solver
from pacjax._beliefs.solution import History, POMDPSolution
from pacjax._beliefs.sweeps import Deadline
from pacjax._beliefs.task import Task
from pacjax._models.interface import AbstractModel
from pacjax.policies._belief import AlphaVectors

_SECONDS = 30.0
_GAP = 1e-3
_FINEST_SHARE = 1e-6
"""The least default gap, as a share of the value. Rewards in float32 allow little less."""


class _Standing(NamedTuple):
    """The bounds at some time, in the model's own units."""

    seconds: float
    lower: float
    upper: float


class _Budget(NamedTuple):
    gap: float | None
    seconds: float
    rounds: float

    @classmethod
    def of(cls, gap: float | None, seconds: float | None, rounds: int | None) -> "_Budget":
        usual_seconds = _SECONDS if rounds is None else math.inf
        return cls(
            gap=None if gap is None else _amount("gap", gap),
            seconds=usual_seconds if seconds is None else _amount("seconds", seconds),
            rounds=math.inf if rounds is None else as_count("rounds", rounds, least=0),
        )

    def reason_to_stop(self, standing: _Standing, rounds: int, unit: float) -> str | None:
        size = max(abs(standing.lower), abs(standing.upper), abs(unit))
        usual_gap = max(_GAP * min(1, size), _FINEST_SHARE * size)
        if standing.upper - standing.lower <= (usual_gap if self.gap is None else self.gap):
            return "gap"
        if standing.seconds >= self.seconds:
            return "seconds"
        return "rounds" if rounds >= self.rounds else None


def solve_pomdp(
    model: AbstractModel,
    horizon: int | None = None,
    *,
    gap: float | None = None,
    seconds: float | None = None,
    rounds: int | None = None,
    progress: bool = True,
) -> POMDPSolution:
    """`solve`, for a model of one player who cannot see the state."""
    began = time.perf_counter()
    budget = _Budget.of(gap, seconds, rounds)
    progress = as_switch("progress", progress)
    deadline = Deadline(began + budget.seconds)
    task = Task.of(model, horizon)
    solvers = [Solver(task.forms[0], budget.seconds)]

    def standing() -> _Standing:
        reached = max(solver.reached for solver in solvers)
        hoped = min(solver.hoped for solver in solvers)
        lower, upper = (hoped, reached) if model.cost else (reached, hoped)
        # Adding 0 keeps the minus off a cost of 0.
        return _Standing(time.perf_counter() - began, lower * task.unit + 0.0, upper * task.unit + 0.0)

    history = [standing()]
    try:
        with progress_bars.bar(progress) as bar:
            while (stopped := budget.reason_to_stop(history[-1], len(history) - 1, task.unit)) is None:
                _show(bar, history, budget)
                if solvers[-1].is_spent and len(solvers) < len(task.forms):
                    solvers.append(Solver(task.forms[len(solvers)], budget.seconds - history[-1].seconds))
                solvers[-1].advance(deadline)
                history.append(standing())
    except KeyboardInterrupt:
        # Each bound is replaced in one assignment, so both are whole wherever the round was.
        history.append(standing())
        stopped = "interrupt"
    best = max(solvers, key=lambda solver: solver.reached)
    policy, controller = task.policies(best.lower.graph)
    return POMDPSolution(policy, controller, History(*np.array(history).T), stopped, model.cost, task.horizon)


def optimistic_value(model: AbstractModel, horizon: int | None = None, seconds: float = 5.0) -> float:
    """A value that no policy betters: the fast informed bound, or a looser one if that takes over `seconds`."""
    task = Task.of(model, horizon)
    form = task.forms[-1]
    informed = informed_bound(form.problem, Deadline.after(seconds))
    return float((form.problem.start @ informed[0]).max() + form.deficit) * task.unit


def qmdp(model: AbstractModel) -> AlphaVectors:
    """The policy that acts as if it would see the state from the next step on. It does not count the steps left."""
    task = Task.of(model, None)
    problem = task.forms[0].problem
    first_stage = 0 if task.pomdp.sensor.blind_start else problem.stage_after(0)
    return task.alpha_vectors(seeing_values(problem)[first_stage].T, np.arange(problem.num_actions))


def _show(bar: progress_bars.Bar, history: list[_Standing], budget: _Budget) -> None:
    now = history[-1]
    bar.bar_format = f"pacjax: {{percentage:3.0f}}%|{{bar}}| {{elapsed}}, optimum in [{now.lower:.5g}, {now.upper:.5g}]"
    bar.update(max(now.seconds / budget.seconds, (len(history) - 1) / budget.rounds) - bar.n)


def _amount(name: str, value: object) -> float:
    number = as_array(name, value, "iuf")
    if number.ndim or not number >= 0:
        raise ValueError(f"{name} must be one number, 0 or more, not {value!r}.")
    return float(number)
