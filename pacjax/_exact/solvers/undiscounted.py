"""The optima of the total reward and of the average reward, with their bounds."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from pacjax._base.checks import refuse_gradient, to_host
from pacjax._base.compiling import compiled
from pacjax._base.functions import replaced
from pacjax._exact import descent, sweeps
from pacjax._exact.callbacks import if_any, on_host
from pacjax._exact.chain import DENSE_UP_TO, from_start
from pacjax._exact.discounted import differentiable
from pacjax._exact.improvement import chain_of
from pacjax._exact.optimum import Problem
from pacjax._exact.precise import Precise
from pacjax._exact.solution import Solution
from pacjax._exact.solvers import endless
from pacjax._exact.task import Answer, Task, answer_on_host
from pacjax._exact.totals import HostSolver

# With fewer outcomes than these, the host takes little longer than sweeps in a program do, and compiles nothing.
_FEWEST_FOR_SWEEPS = 2**13
_FEWEST_FOR_TOTAL_SWEEPS = 2**16


def total(task: Task) -> Solution:
    """The best total until the end."""
    quantity = "total cost" if task.objective.cost else "total reward"
    if task.is_traced:
        return _total_in_a_program(task).solution(quantity)
    answer = _total_if_short(task) or _total(to_host(task))
    return answer.solution(quantity)


def any_discount(task: Task) -> Solution:
    """The optimum for a traced discount, which may turn out to be 1. It has no bounds, since others have none."""

    def as_total() -> Solution:
        return replaced(total(task), quantity=None, lower=None, upper=None, state_lower=None, state_upper=None)

    return if_any(task.objective.discount.value == 1, as_total, lambda: endless.solve(task))


def average(task: Task) -> Solution:
    """The best gain."""
    if task.is_traced:
        message = "The optimal gain has no derivative here. Differentiate exact_value of the optimal policy."
        answer = _from_a_program(_average, refuse_gradient(task, message), has_bias=True)
    else:
        answer = _average_if_mixing(task) or _average(to_host(task))
    return answer.solution(f"long-run {task.objective.quantity}")


def _total(task: Task) -> Answer:
    from pacjax._exact.host import total  # SciPy's sparse solvers are slow to import.

    process = total.Process.of_mdp(task.mdp, task.objective)
    found = total.optimum(process, total.Settings.of(task.mdp, task.max_iterations))
    q = process.table(process.action_values(found.values), task.mdp.num_actions)
    return answer_on_host(task, process.action[found.policy], found.values, q, found.bounds)


def _average(task: Task) -> Answer:
    from pacjax._exact.host import average

    process = average.Process.of_mdp(task.mdp, task.objective)
    found, bounds = average.optimum(process, average.Settings.of(task.mdp, task.max_iterations))
    q = process.table(process.action_values(found.bias), task.mdp.num_actions) - found.gain[:, None]
    return answer_on_host(task, process.action[found.policy], found.gain, q, bounds, found.bias)


def _may_sweep(task: Task, fewest_outcomes: int) -> bool:
    is_large = task.mdp.num_states > DENSE_UP_TO and task.mdp.successor.size > fewest_outcomes
    return is_large and sweeps.may_run(task.max_iterations)


def _average_if_mixing(task: Task) -> Answer | None:
    found = sweeps.settle(task.mdp, task.objective.sign, None) if _may_sweep(task, _FEWEST_FOR_SWEEPS) else None
    if found is None:
        return None
    gain = (found.lower + found.upper) / 2
    everywhere = np.ones_like(found.relative)
    bounds = (found.lower * everywhere, found.upper * everywhere)
    q = found.levels + (found.relative - gain)[:, None]
    return answer_on_host(to_host(task), found.actions, gain * everywhere, q, bounds, found.relative)


def _total_if_short(task: Task) -> Answer | None:
    found = descent.descend(task.mdp, task.objective.sign) if _may_sweep(task, _FEWEST_FOR_TOTAL_SWEEPS) else None
    if found is None:
        return None
    bounds = (found.values - found.excess, found.values + found.excess)
    return answer_on_host(to_host(task), found.actions, found.values, found.q, bounds)


def _from_a_program(solver: Callable[[Task], Answer], task: Task, *, has_bias: bool) -> Answer:
    states = task.mdp.num_states

    def floats(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, task.mdp.probability.dtype)

    like = Answer(
        actions=jax.ShapeDtypeStruct((states,), np.int32),
        value=floats(),
        state_values=floats(states),
        q=floats(states, task.mdp.num_actions),
        lower=floats(),
        upper=floats(),
        state_lower=floats(states),
        state_upper=floats(states),
        bias=floats(states) if has_bias else None,
    )
    return on_host(solver, like, task)


@compiled
def _total_in_a_program(task: Task) -> Answer:
    """The optimal policy is locally constant, so the optimum has the derivative of that policy's value."""
    answer = _from_a_program(_total, task, has_bias=False)
    mdp = task.mdp
    reward = jnp.where(mdp.available, mdp.expected_reward, -task.objective.sign * jnp.inf)
    problem = Problem(mdp, reward, task.objective.discount)
    chain = chain_of(problem, answer.actions)
    solver = HostSolver(jax.lax.stop_gradient(chain), task.max_iterations)
    values = differentiable(chain, solver, Precise.of(answer.state_values[:, None]))[:, 0]
    return answer._replace(value=from_start(mdp, values), state_values=values, q=problem.q(values))
