"""`solve`: optimal policies of tabular MDPs."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pacjax._base import report
from pacjax._base.checks import Fault, as_count, find, is_traced, raise_faults
from pacjax._base.compiling import compiled
from pacjax._base.functions import replaced
from pacjax._exact import discounted, finite, scales
from pacjax._exact.chain import from_start
from pacjax._exact.evaluation import Evaluation, gross_values
from pacjax._exact.evaluators import evaluator_over, span_of
from pacjax._exact.finite import Span
from pacjax._exact.improvement import policy_iteration
from pacjax._exact.induction import backward_induction, optimal_values
from pacjax._exact.optimum import Optimum, Problem, of_actions
from pacjax._exact.value import MAX_ITERATIONS
from pacjax._models.capabilities import mdp_of
from pacjax._models.interface import AbstractModel
from pacjax._models.mdp import MDP
from pacjax._objectives.discount import Discount
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.mean import AbstractMean
from pacjax.policies._combined import NonStationary
from pacjax.policies._tables import Deterministic

_MOST_ACTIONS_UNASKED = 2**26
"""The largest table of actions that a time limit alone may call for."""
_MOST_ACTIONS = 2**31 - 1


class Solution(report.AbstractReport):
    """An optimal policy and its values, as `solve` gives them.

    Attributes:
        value: the optimal value from the start.
        policy: `Deterministic`, or over finitely many steps `NonStationary`. The `actions` of either are those of
            the first step.
        q: optimal action values at the first step, of shape `(S, A)`. Masked actions have `-inf`, or `inf` in a cost
            model.
        state_values: the optimal value of each state.
        quantity: for `Windowed`, what the values are the expectations of; else `None`.

    Example:
        >>> solution = pj.solve(pj.MDP(np.ones((1, 2, 1)), [[1.0, 3.0]], 0.5))
        >>> solution.q.tolist(), solution.policy.actions.tolist()
        ([[4.0, 6.0]], [1])
    """

    value: Float[Array, "*models"]
    policy: Deterministic | NonStationary
    q: Float[Array, "*models S A"]
    state_values: Float[Array, "*models S"]
    quantity: str | None = eqx.field(static=True, default=None)

    __repr__ = report.AbstractReport.__repr__

    def summary(self) -> str:
        """The optimal value, and how many steps it counts if not all."""
        value = np.array2string(np.asarray(self.value), precision=6)
        if self.quantity is not None:
            return f"Optimal {self.quantity}, from the start: {value}."
        if isinstance(self.policy, NonStationary):
            steps = self.policy.stages.batch_shape[-1]
            return f"Optimal value of episodes cut off at step {steps:,}, from the start: {value}."
        return f"Optimal value from the start: {value}."

    def table(self) -> dict[str, np.ndarray]:
        """Columns with each state's first action and its value."""
        axes = report.numbered("model", self.value.shape) | {"state": np.arange(self.q.shape[-2])}
        return report.long_table(axes, action=self.policy.actions, value=self.state_values)

    def plot(self, ax: report.Axes | None = None, *, label: str | None = None) -> report.Axes:
        """Draw the optimal value of each state, shaded as far as its worst action's.

        Args:
            ax: the matplotlib axes to draw on; by default new ones.
            label: the name of the line in a legend.

        Returns:
            The axes.
        """
        q = np.where(np.isfinite(self.q), self.q, np.nan)
        ax = report.draw_band(ax, np.arange(len(q)), self.state_values, np.nanmin(q, -1), np.nanmax(q, -1), label=label)
        ax.set(xlabel="state", ylabel="value of the best action, and the worst")
        return ax


def solve(model: AbstractModel, horizon: int | None = None, *, max_iterations: int = MAX_ITERATIONS) -> Solution:
    """Find the optimal policy of a tabular MDP.

    It uses policy iteration, or backward induction if there is a horizon, a time limit or a window. The policy is
    optimal from every state, and the values are as accurate as those of `exact_value`. It works under `jit`, `vmap`
    and `grad`.

    Args:
        model: a model whose tables are an MDP. To ignore its time limit, pass `model.with_time_limit(None)`.
        horizon: the most rewards to count. `None` counts all, which needs a discount below 1 or a time limit.
        max_iterations: the most rounds of improvement, and the most terms of each evaluation's power series.

    Returns:
        The policy with its values.

    Raises:
        TypeError: if the model has no tables, hides its state, has several players or is an `AverageReward`.
        ValueError: as `exact_value` does, or if an action for every step and state would take too much memory.

    Example:
        >>> solution = pj.solve(pj.domains.river_swim())
        >>> round(float(solution.value)), solution.policy.actions.tolist()
        (8027, [1, 1, 1, 1, 1, 1])
        >>> pj.solve(pj.domains.river_swim(), horizon=3).policy.actions.tolist()
        [0, 0, 0, 1, 1, 1]
    """
    mdp = mdp_of(model, "solve")
    objective = model.objective
    if isinstance(objective, AbstractMean) and objective.time_limit is None:
        raise TypeError("solve is for discounted returns and Windowed, not AverageReward.")
    most = as_count("max_iterations", max_iterations)
    span = _span_to_plan(mdp, objective, None if horizon is None else as_count("horizon", horizon))
    if span is None:
        solution = _solve_endless(mdp, objective, most).solution
    else:
        solution = raise_faults(*_solve_finite(mdp, objective, span))
    return _unless_cancelled(solution, mdp, objective, span, most)


def solve_with_shortfalls(mdp: MDP) -> tuple[Solution, Float[Array, "S A"]]:
    """`solve` with no time limit, and how much worse each action is than the best: `inf` where it is masked.

    That is `|state_values - q|`, with the digits that the subtraction would lose.
    """
    endless = _solve_endless(mdp, mdp.objective, MAX_ITERATIONS)
    return _unless_cancelled(endless.solution, mdp, mdp.objective, None, MAX_ITERATIONS), endless.shortfalls


def optimal_value(mdp: MDP, horizon: int | None = None) -> Float[Array, ""]:
    """`solve(mdp, horizon).value`, with no table of actions and no check for rewards that cancel."""
    objective = mdp.objective
    span = span_of(objective, horizon)
    if span is None or finite.outlasts_discount(span.steps, objective.discount):
        return _solve_endless(mdp, objective, MAX_ITERATIONS).solution.value
    return raise_faults(*_finite_value(mdp, objective, span))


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


class _Units(NamedTuple):
    """How a model's rewards become those of a `Problem`, and its values come back."""

    mdp: MDP
    factor: Float[Array, ""]

    @classmethod
    def of(cls, mdp: MDP, objective: AbstractObjective) -> "_Units":
        return cls(mdp, objective.sign * scales.magnification(jnp.abs(mdp.expected_reward).max()))

    def problem(self, discount: Discount) -> Problem:
        reward = jnp.where(self.mdp.available, self.factor * self.mdp.expected_reward, -jnp.inf)
        return Problem(self.mdp, reward, discount)

    def solution(self, optimum: Optimum, policy: Deterministic | NonStationary, divisor: int = 1) -> Solution:
        values = optimum.values / divisor / self.factor
        q = optimum.q / divisor / self.factor
        return Solution(value=from_start(self.mdp, values), policy=policy, q=q, state_values=values)


class _Endless(NamedTuple):
    solution: Solution
    shortfalls: Float[Array, "S A"]
    failures: Bool[Array, " faults"]
    """A flag for each message. Whole `Fault`s are three arrays each, and a small call would spend its time on them."""
    messages: tuple[str, ...]


def _solve_endless(mdp: MDP, objective: AbstractObjective, most: int) -> _Endless:
    # Only traced arrays can have a derivative, and preparing for one slows the first call.
    result = _iterate(mdp, objective, most, differentiable=is_traced((mdp, objective)))
    if not is_traced(result.failures) and not np.asarray(result.failures).any():
        return result
    return raise_faults(result, list(map(find, result.failures, result.messages)))


@compiled
def _iterate(mdp: MDP, objective: AbstractObjective, most: int, *, differentiable: bool) -> _Endless:
    discount, undiscounted = discounted.below_one(objective.discount)
    units = _Units.of(mdp, objective)
    optimum, advantages, converged = policy_iteration(units.problem(discount), most, differentiable=differentiable)
    faults = [undiscounted, find(~converged, discounted.unconverged(most)), scales.overflow(optimum.values)]
    return _Endless(
        solution=units.solution(optimum, Deterministic(optimum.actions)),
        shortfalls=(advantages.max(-1, keepdims=True) - advantages) / jnp.abs(units.factor),
        failures=jnp.stack([fault.found for fault in faults]),
        messages=tuple(fault.message for fault in faults),
    )


@compiled
def _solve_finite(mdp: MDP, objective: AbstractObjective, span: Span) -> tuple[Solution, list[Fault]]:
    units = _Units.of(mdp, objective)
    optimum = backward_induction(units.problem(objective.discount), span)
    solution = units.solution(optimum, NonStationary(Deterministic(optimum.actions)), span.divisor)
    if isinstance(objective, AbstractMean):
        solution = replaced(solution, quantity=objective.quantity)
    return solution, [scales.overflow(optimum.values)]


@compiled
def _finite_value(mdp: MDP, objective: AbstractObjective, span: Span) -> tuple[Float[Array, ""], list[Fault]]:
    units = _Units.of(mdp, objective)
    values = optimal_values(units.problem(objective.discount), span) / span.divisor / units.factor
    return from_start(mdp, values), [scales.overflow(values)]


def _unless_cancelled(
    solution: Solution, mdp: MDP, objective: AbstractObjective, span: Span | None, most: int
) -> Solution:
    """Return the solution, or raise if large rewards cancel in one of its values."""
    spread = scales.spread_of(mdp)
    if spread.is_safe:
        return solution
    fixed, mdp, objective = jax.lax.stop_gradient((solution, mdp, objective))

    # An action's gross value is its own gross reward, and then the gross value of the policy from step 1 on.
    policy = fixed.policy
    if isinstance(policy, NonStationary) and len(policy.stages) > 1:
        policy = NonStationary(policy.stages[1:])
    evaluator = evaluator_over(objective, None if span is None else span.after_one_step(), most)
    later = gross_values(Evaluation(mdp, policy, evaluator, per_state=True), spread, fixed.state_values)
    gross_q, gross_value = _gross_at_start(mdp, objective.discount, fixed.policy.actions, later, span or Span(1))
    faults = [
        spread.cancellation(fixed.q, gross_q, "the value of state {} and action {}"),
        spread.cancellation(fixed.value, gross_value, "the value from the start"),
    ]
    return raise_faults(solution, faults)


@compiled
def _gross_at_start(
    mdp: MDP, discount: Discount, actions: Array, later: Float[Array, " S"], span: Span
) -> tuple[Float[Array, "S A"], Float[Array, ""]]:
    first_weight = (span.first_paid == 0) / span.divisor
    gross_q = Problem(mdp, first_weight * scales.gross_rewards(mdp)[..., 0], discount).q(later)
    return gross_q, from_start(mdp, of_actions(gross_q, actions))
