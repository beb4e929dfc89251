"""`solve` for a POMDP: rounds that raise a lower bound and lower an upper one, until they meet or a budget is spent."""

import math
import time
from typing import NamedTuple

import numpy as np

from pacjax._base import progress as progress_bars
from pacjax._base.checks import as_array, as_count, as_switch, is_traced
from pacjax._beliefs.informed import informed_bound, seeing_values
from pacjax._beliefs.lower import EndlessLower
from pacjax._beliefs.plans import Graph
from pacjax._beliefs.problem import Problem
from pacjax._beliefs.solution import History, POMDPSolution
from pacjax._beliefs.staged import StagedLower
from pacjax._beliefs.sweeps import Deadline
from pacjax._beliefs.upper import Upper
from pacjax._beliefs.visits import Episodes, Visits
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel
from pacjax._models.pomdp import POMDP
from pacjax._objectives.mean import AbstractMean
from pacjax.policies._belief import AlphaVectors, pomdp_of
from pacjax.policies._controller import Controller

_SECONDS = 30.0
_GAP = 1e-3
_FINEST_SHARE = 1e-6
"""The least default gap, as a share of the value. Rewards in float32 allow little less."""
_NEGLIGIBLE_TAIL = 1e-7
"""A time limit is ignored, and the bounds widened, if all later steps are worth this share of a usual reward."""
_MOST_STEPS = 10_000
_MOST_STAGED_VALUES = 2**24

_FIRST_BELIEFS = 128
_GROWTH = 1.15
_MOST_PLANS = 1024
_MOST_ENTRIES = 2**21
"""How many numbers the plans of one round may take, which limits them in a large model."""
_ERROR_SHARE = 0.005
"""The share of the present gap that an unfinished evaluation may cost."""
_STALLED_SHARE = 0.001
_MOST_TURNS = 6


class _Task(NamedTuple):
    """A model as a `Problem`.

    Attributes:
        horizon: the steps that count for the user.
        tail: the most by which the problem's values differ from the model's, if it ignores a distant time limit.
    """

    pomdp: POMDP
    problem: Problem
    horizon: int | None
    tail: float

    @classmethod
    def of(cls, model: AbstractModel, horizon: int | None) -> "_Task":
        pomdp = pomdp_of(tables_of(model, "solve"), "A solver of beliefs")
        objective = model.objective
        if is_traced((pomdp, objective)):
            raise TypeError(
                "A POMDP is solved on the host, so not under jit, vmap or grad. Pass the policy in instead."
            )
        if isinstance(objective, AbstractMean):
            raise TypeError(
                "A POMDP is solved for its discounted or total reward, not for AverageReward or Windowed. "
                "Solve the model itself with a discount near 1, or use search."
            )
        limits = [objective.time_limit, None if horizon is None else as_count("horizon", horizon)]
        steps = min(filter(None, limits), default=None)
        discount = float(objective.discount)
        if discount == 1 and steps is None:
            raise ValueError(
                "With a discount of 1, a POMDP needs a last step: pass horizon=, or give the model a time_limit or a "
                "discount below 1."
            )

        if discount < 1:
            endless = Problem.of(pomdp, discount, objective.sign, None)
            tail = discount ** (steps or math.inf) * endless.reach * np.abs(endless.reward).max()
            if tail <= _NEGLIGIBLE_TAIL:
                return cls(pomdp, endless, steps, float(tail))
        assert steps is not None
        most = min(_MOST_STEPS, _MOST_STAGED_VALUES // (pomdp.num_states * pomdp.num_actions))
        if steps > most:
            raise ValueError(
                f"This POMDP can be planned for at most {most:,} steps, not {steps:,}. Give a shorter horizon, or solve "
                "it with a discount below 1 and no time limit."
            )
        return cls(pomdp, Problem.of(pomdp, discount, objective.sign, steps), steps, 0.0)

    def bounds(self, reached: float, hoped: float) -> list[float]:
        """The lower and the upper bound in the model's own units. Adding 0 keeps the minus off a cost of 0."""
        unit = self.problem.unit
        return sorted([(reached - self.tail) * unit + 0.0, (hoped + self.tail) * unit + 0.0])

    def usual_gap(self, lower: float, upper: float) -> float:
        size = max(abs(lower), abs(upper), abs(self.problem.unit))
        return max(_GAP * min(1, size), _FINEST_SHARE * size)

    def alpha_vectors(self, vectors: np.ndarray, actions: np.ndarray) -> AlphaVectors:
        return AlphaVectors(self.pomdp, vectors[:, : self.pomdp.num_states] * abs(self.problem.unit), actions)

    def policies(self, graph: Graph) -> tuple[AlphaVectors | Controller, Controller]:
        controller = Controller(graph.plans.actions, graph.plans.links, graph.start)
        if graph.vectors is None:
            return controller, controller
        return self.alpha_vectors(graph.vectors, graph.plans.actions), controller


class _Solver:
    """Both bounds. What a round does depends on no clock, so only the point at which it stops can vary."""

    def __init__(self, problem: Problem, deadline: Deadline) -> None:
        self.problem = problem
        self.most_plans = int(np.clip(_MOST_ENTRIES // max(sensor.nnz for sensor in problem.sensors), 8, _MOST_PLANS))
        informed = informed_bound(problem, deadline)
        self.upper = Upper(problem, informed)
        kind = EndlessLower if problem.steps is None else StagedLower
        self.lower = kind(problem, self.most_plans, _GAP / problem.reach, deadline)
        self.episodes = Episodes(problem, informed)
        self.rounds = 0
        self.turns = 1

    @property
    def gap(self) -> float:
        return self.upper.value - self.lower.graph.value

    def advance(self, deadline: Deadline) -> None:
        """One round. They start small, for a quick first answer, and grow."""
        count = int(min(_FIRST_BELIEFS * _GROWTH ** min(self.rounds, 100), self.most_plans))
        tolerance = _ERROR_SHARE * self.gap / self.problem.reach
        before = self.lower.graph.value

        # At first the policy knows of no reward, so most episodes need a guide.
        guided_share = max(0.2, 0.75**self.rounds)
        own = self.episodes.visits(count, self.lower.greedy_at, guided_share)
        optimistic = self.upper.visits(count // 4)
        self.lower.improve(Visits(*map(np.concatenate, zip(own, optimistic, strict=True))), tolerance, deadline)

        # While the policy stands still, the gap is more likely to be the upper bound's.
        has_stalled = self.lower.graph.value - before < _STALLED_SHARE * self.gap
        self.turns = min(self.turns + 1, _MOST_TURNS) if has_stalled else 1
        for _ in range(self.turns):
            if not deadline.has_passed:
                self.upper.improve(2 * count, self.lower.greedy_at, tolerance, deadline)
        self.rounds += 1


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
    gap = None if gap is None else _amount("gap", gap)
    most_rounds = math.inf if rounds is None else as_count("rounds", rounds, least=0)
    usual_seconds = _SECONDS if rounds is None else math.inf
    seconds = usual_seconds if seconds is None else _amount("seconds", seconds)
    progress = as_switch("progress", progress)
    task = _Task.of(model, horizon)
    deadline = Deadline(began + seconds)
    # The first bounds get a moment whatever the budget, since everything else starts from them.
    solver = _Solver(task.problem, Deadline(began + max(seconds / 2, 1)))
    rows = []

    def record() -> list[float]:
        bounds = task.bounds(solver.lower.graph.value, solver.upper.value)
        rows.append((time.perf_counter() - began, *bounds))
        return bounds

    def reason_to_stop(lower: float, upper: float) -> str | None:
        if upper - lower <= (task.usual_gap(lower, upper) if gap is None else gap):
            return "gap"
        if deadline.has_passed:
            return "seconds"
        return "rounds" if solver.rounds >= most_rounds else None

    try:
        with progress_bars.bar(progress) as bar:
            bar.bar_format = f"{getattr(bar, 'bar_format', '')}{{desc}}"
            lower, upper = record()
            while (stopped := reason_to_stop(lower, upper)) is None:
                bar.desc = f", optimum in [{lower:.5g}, {upper:.5g}]"
                bar.update(max((time.perf_counter() - began) / seconds, solver.rounds / most_rounds) - bar.n)
                solver.advance(deadline)
                lower, upper = record()
    except KeyboardInterrupt:
        # Each bound is replaced in one assignment, so both are whole wherever the round was.
        record()
        stopped = "interrupt"
    policy, controller = task.policies(solver.lower.graph)
    return POMDPSolution(policy, controller, History(*np.array(rows).T), stopped, model.cost, task.horizon)


def optimistic_value(model: AbstractModel, horizon: int | None = None, seconds: float = 5.0) -> float:
    """A value that no policy betters: the fast informed bound, or a looser one if that takes over `seconds`."""
    task = _Task.of(model, horizon)
    informed = informed_bound(task.problem, Deadline(time.perf_counter() + seconds))
    return float((task.problem.start @ informed[0]).max() + task.tail) * task.problem.unit


def qmdp(model: AbstractModel) -> AlphaVectors:
    """The policy that acts as if it would see the state from the next step on. It does not count the steps left."""
    task = _Task.of(model, None)
    first_stage = 0 if task.pomdp.sensor.blind_start else task.problem.stage_after(0)
    return task.alpha_vectors(seeing_values(task.problem)[first_stage].T, np.arange(task.pomdp.num_actions))


def _amount(name: str, value: object) -> float:
    number = as_array(name, value, "iuf")
    if number.ndim or not number >= 0:
        raise ValueError(f"{name} must be one number, 0 or more, not {value!r}.")
    return float(number)
