"""Backward induction: the optimum over finitely many steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from pacjax._exact.finite import FEW_STEPS, is_leap
from pacjax._exact.optimum import Optimum, Problem, StateValues, greedy
from pacjax._exact.precise import Precise


class _Stage(NamedTuple):
    values: Precise
    later: StateValues
    """The values one step after these."""


def backward_induction(problem: Problem, steps: int) -> Optimum:
    """The best action for each step and state, and the values at the first step."""

    def back(stage: _Stage, _: None) -> tuple[_Stage, Int[Array, " S"]]:
        later = stage.values.rounded
        q = problem.q(later)
        if steps <= FEW_STEPS:
            return _Stage(Precise.of(q.max(-1)), later), greedy(q)
        # Over many steps, values outgrow both their changes and the differences between actions.
        advantages = problem.advantages(stage.values)
        change = advantages.max(-1)
        leaps = is_leap(change, later)
        values = stage.values.plus(change).replaced(leaps, q.max(-1))
        return _Stage(values, later), greedy(jnp.where(leaps[:, None], q, advantages))

    zero = jnp.zeros_like(problem.reward[:, 0])
    first, actions = jax.lax.scan(back, _Stage(Precise.of(zero), zero), length=steps, reverse=True)
    return Optimum(actions=actions, values=first.values.rounded, q=problem.q(first.later))
