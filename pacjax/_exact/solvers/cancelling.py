"""The check that rounding has not decided a solution's values."""

import jax
from jaxtyping import Array, Float

from pacjax._base.checks import raise_faults
from pacjax._base.compiling import compiled
from pacjax._exact import scales
from pacjax._exact.chain import from_start
from pacjax._exact.evaluation import Evaluation, gross_values
from pacjax._exact.evaluators import evaluator_over
from pacjax._exact.finite import Span
from pacjax._exact.optimum import Problem, of_actions
from pacjax._exact.solution import Solution
from pacjax._exact.task import Task
from pacjax._models.mdp import MDP
from pacjax._objectives.discount import Discount
from pacjax.policies._combined import NonStationary


def unless_cancelled(solution: Solution, task: Task) -> Solution:
    """Return the solution, or raise if large rewards cancel in one of its values."""
    spread = scales.spread_of(task.mdp)
    if spread.is_safe:
        return solution
    fixed, mdp, objective = jax.lax.stop_gradient((solution, task.mdp, task.objective))
    span = task.span

    # An action's gross value is its own gross reward, and then the gross value of the policy from step 1 on.
    policy = fixed.policy
    if isinstance(policy, NonStationary) and len(policy.stages) > 1:
        policy = NonStationary(policy.stages[1:])
    later_span = None if span is None else span.after_one_step()
    evaluator = evaluator_over(objective, later_span, task.max_iterations, any_discount=True)
    later = gross_values(Evaluation(mdp, policy, evaluator, per_state=True), spread, fixed.state_values)
    if fixed.gain is not None:
        return raise_faults(solution, [spread.cancellation(fixed.gain, later, "the gain of state {}")])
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
