"""The optimum over finitely many steps, with a table of actions for each."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pacjax._base.checks import Fault, Numbers, is_inside_jit, owned, raise_faults, to_host
from pacjax._base.compiling import compiled
from pacjax._exact import scales
from pacjax._exact.chain import from_start
from pacjax._exact.finite import Count
from pacjax._exact.host import small
from pacjax._exact.induction import backward_induction, optimal_values
from pacjax._exact.precise import Precise
from pacjax._exact.solution import Solution
from pacjax._exact.task import Answer, Task, Units, answer_on_host
from pacjax._objectives.mean import AbstractMean

_ACTIONS_IN_A_STRETCH = 2**20


def solve(task: Task) -> Solution:
    """The optimum."""
    if _is_small(task):
        answer = _in_numpy(task)
    elif task.is_traced or is_inside_jit():
        answer = _at_once(task)
    else:
        answer = _in_stretches(task)
    return answer.solution(task.objective.quantity if isinstance(task.objective, AbstractMean) else None)


def value(task: Task) -> Float[Numbers, ""]:
    """The optimal value alone, with no table of actions."""
    assert task.span is not None
    if _is_small(task):
        return _in_numpy(task).value
    if task.is_traced:
        return raise_faults(*_value(task))
    return raise_faults(*_value(task._replace(span=task.span.as_data())))


def _is_small(task: Task) -> bool:
    return not task.is_traced and small.suits(task.mdp, task.objective.discount, task.span)


def _in_numpy(task: Task) -> Answer:
    task = to_host(task)
    assert task.span is not None
    terminal = None if task.terminal is None else task.objective.sign * np.asarray(task.terminal)
    actions, q = small.Small.to_maximise(task.mdp, task.objective).best_in_span(task.span, terminal)
    return answer_on_host(task, actions, q.max(-1), q)


def _at_once(task: Task) -> Answer:
    assert task.span is not None
    answer, _, faults = _stretch(task, None, task.span.steps, length=task.span.steps)
    return raise_faults(answer, faults)


def _in_stretches(task: Task) -> Answer:
    """From the last step back, by one program for all horizons. Ctrl-C is heard between its calls."""
    assert task.span is not None
    states = task.mdp.num_states
    length = int(np.clip(_ACTIONS_IN_A_STRETCH // states, 4, 256))
    actions = np.empty((task.span.steps, states), np.int32)
    with_data = task._replace(span=task.span.as_data())
    zero = owned(np.zeros(states, task.mdp.probability.dtype))
    later = Precise(zero, zero)
    for stop in range(len(actions), 0, -length):
        answer, later, faults = _stretch(with_data, later, owned(np.asarray(stop, np.int32)), length=length)
        start = max(stop - length, 0)
        actions[start:stop] = np.asarray(answer.actions)[: stop - start]
    return raise_faults(answer._replace(actions=actions), faults)  # pyright: ignore[reportPossiblyUnboundVariable]


@compiled
def _stretch(task: Task, later: Precise | None, stop: Count, *, length: int) -> tuple[Answer, Precise, list[Fault]]:
    """Up to `length` steps before step `stop`, at which the values are `later`; and the values at their first."""
    assert task.span is not None
    units = Units.of(task)
    last = Precise.of(_last_values(task, units))
    later = last if later is None else later.replaced(stop == task.span.steps, last.rounded)
    optimum, first = backward_induction(units.problem(task.objective.discount), task.span, later, stop, length)
    return units.answer(optimum, task.span.divisor), first, [scales.overflow(optimum.values)]


@compiled
def _value(task: Task) -> tuple[Float[Array, ""], list[Fault]]:
    assert task.span is not None
    units = Units.of(task)
    values = optimal_values(units.problem(task.objective.discount), task.span, _last_values(task, units))
    values = values / task.span.divisor / units.factor
    return from_start(task.mdp, values), [scales.overflow(values)]


def _last_values(task: Task, units: Units) -> Float[Array, " S"]:
    if task.terminal is None:
        return jnp.zeros(task.mdp.num_states, units.factor.dtype)
    return units.factor * task.terminal
