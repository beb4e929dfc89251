"""The expected discounted sum of finitely many of a chain's rewards, by recursion from the last step."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from pacjax._base.checks import is_traced, real_dtype
from pacjax._exact.chain import AbstractChain, Values
from pacjax._exact.precise import Precise
from pacjax._objectives.discount import Discount

FEW_STEPS = 256
"""Each plain step can add an error of about eps in the same direction. Up to here they stay below 3e-5 in float32."""

_LONG = 4096

ChainAt = Callable[[Int[Array, ""] | int], AbstractChain]
"""The chain of step t."""


class Span(NamedTuple):
    """A return of finitely many steps: the discounted sum of the rewards from step `first_paid` on, over `divisor`."""

    steps: int
    first_paid: int = 0
    divisor: int = 1

    def after_one_step(self) -> "Span":
        """What is left of it, with steps counted from there."""
        return Span(self.steps - 1, max(self.first_paid - 1, 0), self.divisor)


def outlasts_discount(steps: int, discount: Discount) -> bool:
    """Whether the rewards after a long horizon, however large, would add less than the least float to any value."""
    if steps < _LONG or is_traced(discount.value):
        return False
    floats = jnp.finfo(real_dtype())
    complement = 1 - float(discount)
    range_of_floats = math.log(floats.max) - math.log(floats.tiny)
    return complement > 0 and steps * complement > range_of_floats - math.log(complement)


def total(chain: AbstractChain, steps: int) -> Values:
    """The value of this many steps of one chain."""
    zero = jnp.zeros_like(chain.reward)
    if steps <= FEW_STEPS:
        return step_back(lambda t: chain, zero, steps=steps, first_paid=0)

    # Each step adds to the rewards that make up a value, so the drift is safe to use throughout.
    def back(_: Array, values: Precise) -> Precise:
        return values.plus(chain.reward - chain.system(values.rounded))

    return jax.lax.fori_loop(0, steps, back, Precise.of(zero)).rounded


def step_back(chain_at: ChainAt, later: Values, *, steps: int, first_paid: int) -> Values:
    """The values at step 0, from those at step `steps`. Rewards before step `first_paid` do not count."""
    if steps == 0:
        return later

    def back(done: Int[Array, ""], values: Precise) -> Precise:
        t = steps - 1 - done
        chain = chain_at(t)
        reward = jnp.where(t >= first_paid, chain.reward, 0)
        plain = reward + chain.ahead(values.rounded)
        if steps <= FEW_STEPS:
            return values._replace(rounded=plain)
        change = reward - chain.system(values.rounded)
        return values.plus(change).replaced(is_leap(change, values.rounded), plain)

    return jax.lax.fori_loop(0, steps, back, Precise.of(later)).rounded


def is_leap(change: Array, value: Array) -> Array:
    """Whether a change is so large that `value + change` might cancel."""
    return jnp.abs(change) > jnp.abs(value) / 2
