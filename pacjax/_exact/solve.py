"""`solve`: optimal policies of tabular models."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Array, Float

from pacjax._base.checks import ArrayInput, as_count, as_switch, is_traced, owned
from pacjax._exact import finite
from pacjax._exact.evaluators import span_of
from pacjax._exact.finite import Span
from pacjax._exact.solution import Solution as Solution
from pacjax._exact.solvers import endless, staged, undiscounted
from pacjax._exact.solvers.cancelling import unless_cancelled
from pacjax._exact.task import Task
from pacjax._exact.value import MAX_ITERATIONS, as_terminal_values, require_endless_if_averaged
from pacjax._models.capabilities import hides_state, mdp_of
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.mean import AbstractMean

_MOST_ACTIONS_UNASKED = 2**26
"""The largest table of actions that a time limit alone may call for."""
_MOST_ACTIONS = 2**31 - 1


def solve(
    model: AbstractModel,
    horizon: int | None = None,
    *,
    terminal_values: ArrayInput = None,
    max_iterations: int = MAX_ITERATIONS,
    gap: float | None = None,
    seconds: float | None = None,
    rounds: int | None = None,
    progress: bool = True,
) -> Any:
    """Find the best policy of a tabular MDP or POMDP.

    An MDP is solved exactly, for its own objective: a discounted sum, the total until the end at a discount of 1,
    finitely many steps, or `AverageReward`. The policy is optimal from every state, and the values are as accurate as
    those of `exact_value`. It works under `jit` and `vmap`, and but for `AverageReward` under `grad`.

    For a POMDP it gives bounds on the optimum, and a policy that earns the worse of them. Ctrl-C keeps the best so far.

    Args:
        model: a model whose tables are an MDP or a POMDP. To ignore its time limit, pass
            `model.with_time_limit(None)`.
        horizon: the most rewards to count. `None` counts all.
        terminal_values: for an MDP with a horizon or a time limit, what each state is worth to an episode that is cut
            off there, of shape `(S,)`. It is discounted as one more reward would be.
        max_iterations: for an MDP, the most rounds of improvement, and the most steps of each evaluation.
        gap: for a POMDP, stop when the bounds are this close. The default is 1e-3, or less if all rewards are below 1.
        seconds: for a POMDP, stop after this long. The default is 30, or no limit if `rounds` is given.
        rounds: for a POMDP, a budget that gives the same answer each time.
        progress: for a POMDP, show a bar in calls that take more than two seconds.

    Returns:
        A `Solution` for an MDP, and a `POMDPSolution` for a POMDP.

    Raises:
        TypeError: if the model has no tables, or has several players.
        ValueError: if some state's optimal total is infinite or undefined; the message names one. Also as
            `exact_value` does, or if an action for every step and state would take too much memory.

    Examples:
        >>> solution = pj.solve(pj.domains.river_swim())
        >>> round(float(solution.value)), solution.policy.actions.tolist()
        (8027, [1, 1, 1, 1, 1, 1])
        >>> pj.solve(pj.domains.river_swim(), horizon=3).policy.actions.tolist()
        [0, 0, 0, 1, 1, 1]
        >>> pj.solve(pj.AverageReward(pj.MDP(np.ones((1, 2, 1)), [[1.0, 3.0]]))).gain.tolist()
        [3.0]
    """
    request = _Request(
        horizon=horizon,
        terminal_values=terminal_values,
        max_iterations=as_count("max_iterations", max_iterations),
        budget={"gap": gap, "seconds": seconds, "rounds": rounds},
        progress=as_switch("progress", progress),
    )
    solver = _over_beliefs if hides_state(model, "solve") else _over_states
    return solver(model, request)


class _Request(NamedTuple):
    horizon: int | None
    terminal_values: ArrayInput
    max_iterations: int
    budget: dict[str, Any]
    progress: bool


def _over_beliefs(model: AbstractModel, request: _Request) -> Any:
    from pacjax._beliefs.solve import solve_pomdp  # It is slow to import.

    if request.terminal_values is not None:
        raise ValueError("terminal_values are for MDPs, and this model hides its state.")
    return solve_pomdp(model, request.horizon, **request.budget, progress=request.progress)


def _over_states(model: AbstractModel, request: _Request) -> Solution:
    mdp = mdp_of(model, "solve")
    for name, amount in request.budget.items():
        if amount is not None:
            raise ValueError(f"{name} is for POMDPs. This model shows its state, and is solved exactly.")
    objective = model.objective
    require_endless_if_averaged(mdp, objective)
    horizon = None if request.horizon is None else as_count("horizon", request.horizon)
    task = Task(
        mdp=mdp,
        objective=objective,
        max_iterations=request.max_iterations,
        span=_span_to_plan(mdp, objective, horizon),
        terminal=as_terminal_values(request.terminal_values, mdp, objective, horizon),
    )
    return unless_cancelled(_solver_for(task)(task), task)


def _solver_for(task: Task) -> Callable[[Task], Solution]:
    objective = task.objective
    if task.span is not None:
        return staged.solve
    if isinstance(objective, AbstractMean):
        return undiscounted.average
    if is_traced(objective.discount):
        return undiscounted.any_discount
    return undiscounted.total if objective.needs_horizon else endless.solve


def solve_with_shortfalls(mdp: MDP) -> tuple[Solution, Float[Array, "S A"]]:
    """`solve` for a discount below 1, and how much worse each action is than the best: `inf` where it is masked.

    That is `|state_values - q|`, with the digits that the subtraction would lose. Any time limit is ignored.
    """
    task = Task(mdp, mdp.objective, MAX_ITERATIONS)
    answer, shortfalls = endless.with_shortfalls(task)
    return unless_cancelled(answer.solution(), task), owned(shortfalls)


def optimal_value(mdp: MDP, horizon: int | None = None) -> Float[Array, ""]:
    """`solve(mdp, horizon).value`, with no table of actions and no check for rewards that cancel."""
    objective = mdp.objective
    require_endless_if_averaged(mdp, objective)
    task = Task(mdp, objective, MAX_ITERATIONS)
    span = span_of(objective, horizon)
    if span is None or finite.outlasts_discount(span.steps, objective.discount):
        return _solver_for(task)(task).value
    return owned(staged.value(task._replace(span=span)))


def _span_to_plan(mdp: MDP, objective: AbstractObjective, horizon: int | None) -> Span | None:
    """The steps that need a table of actions each; `None` if one table serves for all."""
    span = span_of(objective, horizon)
    if span is None or (horizon is None and finite.outlasts_discount(span.steps, objective.discount)):
        return None
    steps = span.steps
    actions = steps * mdp.num_states
    cause = f"An action for each of {steps:,} steps and {mdp.num_states:,} states takes {actions / 2**28:.3g} GiB."
    if actions > _MOST_ACTIONS:
        raise ValueError(f"{cause} Give a shorter horizon, or solve the model with no horizon, time limit or window.")
    if horizon is None and actions > _MOST_ACTIONS_UNASKED:
        raise ValueError(f"{cause} Pass horizon={steps} to go ahead, or solve model.with_time_limit(None).")
    return span
