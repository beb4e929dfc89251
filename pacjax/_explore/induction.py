"""The gaps between actions at each step of an episode, by backward induction.

On the host it runs in float64, so that small gaps keep their digits beside large values, and it compiles nothing.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from pacjax._base.checks import Numbers, module_of, real_dtype
from pacjax._base.host import hosted
from pacjax._exact.finite import Span
from pacjax._models.mdp import MDP
from pacjax._models.tables import STATE_BITS, per_outcome
from pacjax._sampling.distribution import Distribution
from pacjax.rewards import Random

_TIE = 32
"""In units of the floats' epsilon times a state's value: the gap that rounding could open between equal actions."""


class Solved(NamedTuple):
    """The optimal value from the start, and V*(s) - Q*(s, a) as `signed` gives it."""

    value: Float[Array, ""]
    gaps: Float[Array, "... S A"] | None


@hosted
def last_steps(model: MDP, span: Span, stages: int, epsilon: ArrayLike) -> Solved:
    """Solve the last `stages` steps of a span. The gaps have a table for 1, 2, ... steps left."""
    xp = module_of(model, epsilon)
    objective = model.objective
    rows = _Rows.of(model.successor, model.probability)
    wide = None if model.wide is None else _Rows.of(model.wide.successor, model.wide.moves.probability)
    reward = objective.sign * expected_reward(model) / span.divisor
    discount = xp.asarray(objective.discount.value, reward.dtype) + objective.discount.residue
    blocked = 0 if model.mask is None else xp.where(model.mask, 0, -xp.inf)

    def back(later: Numbers, steps_left: Numbers) -> tuple[Numbers, Numbers]:
        if wide is not None:  # In the main table a wide row leads to a state of its own, after the last.
            later = xp.concatenate([later, wide.expect(later)])
        is_paid = span.steps - steps_left >= span.first_paid
        q = is_paid * reward + discount * rows.expect(later) + blocked
        values = q.max(-1)
        return values, signed(values[:, None] - q, values, epsilon)

    values = xp.zeros_like(reward[:, 0])
    if xp is np:
        gaps = np.empty((stages, *reward.shape), real_dtype())
        for stage in range(stages):
            values, gaps[stage] = back(values, np.asarray(stage + 1))
    else:
        values, gaps = jax.lax.scan(back, values, xp.arange(1, stages + 1))
    initial = model.initial
    value = (initial.probability * values).sum() if isinstance(initial, Distribution) else values[initial]
    return Solved._make([xp.asarray(objective.sign * value, real_dtype()), gaps])


def signed(gaps: Float[Numbers, "S A"], values: Float[Numbers, " S"], epsilon: ArrayLike) -> Float[Array, "S A"]:
    """The gaps, negated where they are at most epsilon, and 0 for masked actions."""
    xp = module_of(gaps, values, epsilon)
    rounding = _TIE * np.finfo(real_dtype()).eps * xp.abs(values)
    is_mistake = gaps > epsilon + rounding[:, None]
    return xp.where(xp.isinf(gaps), 0, xp.where(is_mistake, gaps, -gaps)).astype(real_dtype())


def expected_reward(model: MDP) -> Float[Numbers, "S A"]:
    """As the model's own, but on the host if its arrays are NumPy's."""
    mean = model.rewards.mean if isinstance(model.rewards, Random) else model.rewards
    return (_precise(model.probability) * per_outcome(module_of(model).asarray(mean))).sum(-1)


class _Rows(NamedTuple):
    next_state: Int[Numbers, "... B"]
    going_on: Float[Numbers, "... B"]
    """Each outcome's probability, or 0 if it ends the episode."""

    @classmethod
    def of(cls, successor: Int[Numbers, "... B"], probability: Float[Numbers, "... B"]) -> "_Rows":
        return cls(successor & STATE_BITS, _precise(probability) * (successor >= 0))

    def expect(self, values: Float[Numbers, " states"]) -> Float[Numbers, "..."]:
        return (self.going_on * values[self.next_state]).sum(-1)


def _precise(probability: Float[Numbers, "*rows B"]) -> Float[Numbers, "*rows B"]:
    """An error in a row's sum would compound over the steps."""
    wide = probability.astype(np.float64) if isinstance(probability, np.ndarray) else probability
    return wide / wide.sum(-1, keepdims=True)
