"""The expected discounted sum of finitely many of a chain's rewards, by recursion from the last step."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from pacjax._base.checks import is_traced, real_dtype
from pacjax._exact.chain import AbstractChain, Values
from pacjax._exact.precise import Precise
from pacjax._objectives.discount import Discount

FEW_STEPS = 256
"""Each plain step can add an error of about eps in the same direction. Up to here they stay below 3e-5 in float32."""

_LONG = 4096

Count = Int[Array, ""] | int
ChainAt = Callable[[Count], AbstractChain]
"""The chain of step t."""


class Span(NamedTuple):
    """A return of finitely many steps: the discounted sum of the rewards from step `first_paid` on, over `divisor`."""

    steps: Any
    first_paid: Any = 0
    divisor: Any = 1
    nominal: int | None = None
    """If those are arrays, the number of steps to plan for."""

    @property
    def planned_steps(self) -> int:
        return self.steps if self.nominal is None else self.nominal

    @property
    def is_long(self) -> bool:
        """Whether plain steps would add up too much rounding."""
        return self.planned_steps > FEW_STEPS

    @property
    def has_unpaid(self) -> bool:
        """Whether some steps may not count."""
        return not _is_zero(self.first_paid)

    def as_data(self) -> "Span":
        """The same as arrays, so that other spans share its program. Reverse mode cannot pass through that."""
        return Span(
            steps=np.int32(self.steps),
            first_paid=np.int32(self.first_paid) if self.first_paid else 0,
            divisor=np.asarray(self.divisor, real_dtype()),
            nominal=_LONG if self.is_long else FEW_STEPS,
        )

    def after_one_step(self) -> "Span":
        """What is left of it, with steps counted from there."""
        return Span(self.steps - 1, max(self.first_paid - 1, 0), self.divisor)


def _is_zero(count: Count) -> bool:
    return isinstance(count, int) and count == 0


def outlasts_discount(steps: int, discount: Discount) -> bool:
    """Whether the rewards after a long horizon, however large, would add less than the least float to any value."""
    if steps < _LONG or is_traced(discount.value):
        return False
    floats = jnp.finfo(real_dtype())
    complement = 1 - float(discount)
    range_of_floats = math.log(floats.max) - math.log(floats.tiny)
    return complement > 0 and steps * complement > range_of_floats - math.log(complement)


def over_span(chain_at: ChainAt, settled: int, span: Span, last: Values | None) -> Values:
    """The values at step 0, from those after the span. From step `settled` on, the chain is the same."""
    # From this step on, the same chain is paid at every step.
    regular = 0
    if settled or span.has_unpaid:
        least, most = (min, max) if span.nominal is None else (jnp.minimum, jnp.maximum)
        regular = least(most(settled, span.first_paid), span.steps)
    steps = span.steps - regular
    if last is None:
        later = _repeat(chain_at(settled), steps, is_long=span.is_long)
    else:  # Such values may be far above the rewards, and then fall by leaps.
        later = step_back(lambda t: chain_at(settled), last, span._replace(steps=steps, first_paid=0))
    return step_back(chain_at, later, span._replace(steps=regular)) / span.divisor


def _repeat(chain: AbstractChain, steps: Count, *, is_long: bool) -> Values:
    """The value of this many steps of one chain."""
    zero = jnp.zeros_like(chain.reward)
    if not is_long:
        return jax.lax.fori_loop(0, steps, lambda _, values: chain.reward + chain.ahead(values), zero)

    # Each step adds to the rewards that make up a value, so the drift is safe to use throughout.
    def back(_: Array, values: Precise) -> Precise:
        return values.plus(chain.reward - chain.system(values.rounded))

    return jax.lax.fori_loop(0, steps, back, Precise.of(zero)).rounded


def step_back(chain_at: ChainAt, later: Values, span: Span) -> Values:
    """The values at step 0, from those after the span. Its divisor is not applied."""
    steps = span.steps
    if _is_zero(steps):
        return later

    def back(done: Int[Array, ""], values: Precise) -> Precise:
        t = steps - 1 - done
        chain = chain_at(t)
        reward = jnp.where(t >= span.first_paid, chain.reward, 0)
        plain = reward + chain.ahead(values.rounded)
        if not span.is_long:
            return values._replace(rounded=plain)
        change = reward - chain.system(values.rounded)
        return values.plus(change).replaced(is_leap(change, values.rounded), plain)

    return jax.lax.fori_loop(0, steps, back, Precise.of(later)).rounded


def is_leap(change: Array, value: Array) -> Array:
    """Whether a change is so large that `value + change` might cancel."""
    return jnp.abs(change) > jnp.abs(value) / 2
