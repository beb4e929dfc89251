"""Backward induction: the optimum over finitely many steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from pacjax._exact.finite import Count, Span, is_leap
from pacjax._exact.optimum import ActionValues, Optimum, Problem, StateValues, best_of
from pacjax._exact.precise import Precise

_SETTLED = 64
"""In units of the floats' epsilon."""


class _Stage(NamedTuple):
    values: Precise
    later: StateValues
    """The values one step after these."""


def backward_induction(
    problem: Problem, span: Span, later: Precise, stop: Count, length: int
) -> tuple[Optimum, Precise]:
    """Up to `length` steps before step `stop`: the best actions of each in turn, and the values at the first.

    Rows of the table of actions that are left over hold zeros. The span's divisor is not applied.
    """
    steps = min(stop, length) if isinstance(stop, int) else jnp.minimum(stop, length)

    def at(t: Count) -> Problem:
        return problem.paid_if(t >= span.first_paid) if span.has_unpaid else problem

    def back(done: Count, state: tuple[_Stage, Array]) -> tuple[_Stage, Array]:
        stage, actions = state
        values, scores = _step_back(at(stop - 1 - done), stage.values, span)
        _, best = best_of(scores)
        actions = jax.lax.dynamic_update_index_in_dim(actions, best, steps - 1 - done, 0)
        return _Stage(values, later=stage.values.rounded), actions

    blank = jnp.zeros((length, len(later.rounded)), jnp.int32)
    first, actions = jax.lax.fori_loop(0, steps, back, (_Stage(later, later.rounded), blank))
    return Optimum(actions=actions, values=first.values.rounded, q=at(stop - steps).q(first.later)), first.values


class _Progress(NamedTuple):
    done: Int[Array, ""]
    values: Precise
    is_settled: Bool[Array, ""]


def optimal_values(problem: Problem, span: Span, last: StateValues) -> StateValues:
    """The values of `backward_induction` alone, over the whole span. It keeps no actions."""
    values = _values_before(problem, last, span.steps - span.first_paid, span)
    return _values_before(problem.paid_if(False), values, span.first_paid, span) if span.has_unpaid else values


def _values_before(problem: Problem, last: StateValues, steps: Count, span: Span) -> StateValues:
    """The optimal values this many steps before `last`. It stops once further steps would change nothing."""
    eps = jnp.finfo(problem.reward.dtype).eps

    def back(done: Array, stage: _Stage) -> _Stage:
        values, _ = _step_back(problem, stage.values, span)
        return _Stage(values, later=stage.values.rounded)

    def stretch(state: _Progress) -> _Progress:
        """As many steps again. Over a long stretch, a slow trend stands out from rounding."""
        length = jnp.clip(state.done, 1, steps - state.done)
        values, later = jax.lax.fori_loop(0, length, back, _Stage(state.values, state.values.rounded))
        allowed = _SETTLED * eps * jnp.abs(values.rounded)
        has_no_trend = jnp.abs(values.minus(state.values)) <= allowed * (length / steps)
        has_no_period = jnp.abs(values.rounded - later) <= allowed
        return _Progress(state.done + length, values, (has_no_trend & has_no_period).all())

    start = _Progress(jnp.int32(0), Precise.of(last), jnp.asarray(False))
    return jax.lax.while_loop(lambda state: (state.done < steps) & ~state.is_settled, stretch, start).values.rounded


def _step_back(problem: Problem, later: Precise, span: Span) -> tuple[Precise, ActionValues]:
    """The optimal values one step earlier, and scores that rank each state's actions."""
    if not span.is_long:
        q = problem.q(later.rounded)
        return Precise.of(q.max(-1)), q

    # Over many steps, values outgrow both their changes and the differences between actions.
    advantages = problem.advantages(later)
    change = advantages.max(-1)
    values = later.plus(change)
    leaps = is_leap(change, later.rounded)

    def with_leaps() -> tuple[Precise, ActionValues]:
        q = problem.q(later.rounded)
        return values.replaced(leaps, q.max(-1)), jnp.where(leaps[:, None], q, advantages)

    return jax.lax.cond(leaps.any(), with_leaps, lambda: (values, advantages))
