"""The optimum of the discounted sum of all rewards.

Policy iteration in one program solves any such problem, but takes a second to compile. So on concrete models the
methods that compile little or nothing are asked first, as are those that a discount near 1 does not slow.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pacjax._base.checks import Numbers, find, is_traced, raise_faults, to_host
from pacjax._base.compiling import compiled
from pacjax._exact import descent, discounted, scales, sweeps
from pacjax._exact.chain import DENSE_UP_TO
from pacjax._exact.host import small
from pacjax._exact.host.failures import unconverged
from pacjax._exact.host.tables import in_full
from pacjax._exact.improvement import policy_iteration
from pacjax._exact.solution import Solution
from pacjax._exact.task import Answer, Task, Units, answer_on_host

MOST_ON_HOST = 2**16
"""The most outcomes of a model for which the sparse solver on the host comes first."""
_MOST_STEPS_IN_A_PROGRAM = 64


class Endless(NamedTuple):
    """An answer, and how much worse each action is than the best: `inf` where it is masked."""

    answer: Answer
    shortfalls: Float[Numbers, "S A"]


def solve(task: Task) -> Solution:
    """The optimum."""
    return with_shortfalls(task).answer.solution()


def with_shortfalls(task: Task) -> Endless:
    """The optimum, with the digits that `|state_values - q|` would lose."""
    methods = () if task.is_traced else (_if_small, _if_mixing, _if_modest, _if_settling, _if_far_sighted)
    for method in methods:
        found = method(task)
        if found is not None:
            return found
    return _in_one_program(task)


def _if_small(task: Task) -> Endless | None:
    if not small.suits(task.mdp, task.objective.discount, None):
        return None
    task = to_host(task)
    actions, q = small.Small.to_maximise(task.mdp, task.objective).best_endless(task.max_iterations)
    values = q[np.arange(len(q)), actions]
    return _on_host(task, actions, values, q, q)


def _if_mixing(task: Task) -> Endless | None:
    discount = task.objective.discount
    if task.mdp.terminates or task.mdp.num_states <= DENSE_UP_TO or not sweeps.may_run(task.max_iterations):
        return None
    found = sweeps.settle(task.mdp, task.objective.sign, discount)
    if found is None:
        return None
    level = (found.lower + found.upper) / 2
    values = found.relative + level / in_full(discount)[1]
    return _on_host(to_host(task), found.actions, values, values[:, None] + (found.levels - level), found.levels)


def _if_modest(task: Task) -> Endless | None:
    return None if task.mdp.successor.size > MOST_ON_HOST else _by_sparse_solver(task)


def _if_settling(task: Task) -> Endless | None:
    if task.mdp.num_states <= DENSE_UP_TO or not sweeps.may_run(task.max_iterations):
        return None
    found = descent.descend(task.mdp, task.objective.sign, task.objective.discount)
    return None if found is None else _on_host(to_host(task), found.actions, found.values, found.q, found.q)


def _if_far_sighted(task: Task) -> Endless | None:
    """Policy iteration in a program may need as many sweeps as the discount counts steps, in every round."""
    _, complement = in_full(task.objective.discount)
    return _by_sparse_solver(task) if complement < 1 / _MOST_STEPS_IN_A_PROGRAM else None


def _by_sparse_solver(task: Task) -> Endless:
    from pacjax._exact.host import total  # SciPy's sparse solvers are slow to import.

    task = to_host(task)
    process = total.Process.of_mdp(task.mdp, task.objective)
    found = total.discounted_optimum(process, total.Settings.of(task.mdp, task.max_iterations))
    advantages = process.table(process.advantages(found.values), task.mdp.num_actions)
    q = process.table(process.action_values(found.values), task.mdp.num_actions)
    return _on_host(task, process.action[found.policy], found.values, q, advantages)


def _on_host(task: Task, actions: Numbers, values: Numbers, q: Numbers, scores: Numbers) -> Endless:
    """Within a state, `scores` differ as `q` does, but may keep more digits of that."""
    answer = answer_on_host(task, actions, values, q)
    own = scores[np.arange(len(actions)), actions, None]
    with np.errstate(over="ignore"):
        return Endless(answer, np.maximum(own - scores, 0).astype(answer.q.dtype))


class _Iterated(NamedTuple):
    found: Endless
    failures: Bool[Array, " faults"]
    """A flag for each message. Whole `Fault`s are three arrays each, and a small call would spend its time on them."""
    messages: tuple[str, ...]


def _in_one_program(task: Task) -> Endless:
    # Only traced arrays can have a derivative, and preparing for one slows the first call.
    result = _iterate(task, differentiable=task.is_traced)
    if not is_traced(result.failures) and not np.asarray(result.failures).any():
        return result.found
    return raise_faults(result.found, list(map(find, result.failures, result.messages)))


@compiled
def _iterate(task: Task, *, differentiable: bool) -> _Iterated:
    most = task.max_iterations
    discount, undiscounted = discounted.below_one(task.objective.discount)
    units = Units.of(task)
    optimum, advantages, converged = policy_iteration(units.problem(discount), most, differentiable=differentiable)
    faults = [undiscounted, find(~converged, unconverged(most)), scales.overflow(optimum.values)]
    return _Iterated(
        found=Endless(units.answer(optimum), (advantages.max(-1, keepdims=True) - advantages) / jnp.abs(units.factor)),
        failures=jnp.stack([fault.found for fault in faults]),
        messages=tuple(fault.message for fault in faults),
    )
