"""BiCGSTAB, which proposes steps to `iteration`. Nothing rests on their being good."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pacjax._base.backend import fold_rows
from pacjax._exact.chain import Flags, Values

_REDUCTION = 1e-4
_DIVERGED = 1e6
"""A residual that has grown this many times leaves no digits to come back with."""


class Proposal(NamedTuple):
    """A step, and the residual after it."""

    step: Values
    residual: Values


class _State(NamedTuple):
    count: Int[Array, ""]
    step: Values
    residual: Values
    direction: Values
    product: Float[Array, " P"]
    """Of the residual with the shadow residual."""
    live: Flags


def propose(
    system: Callable[[Values], Values], right: Values, *, size: Values, tolerance: Float[Array, ""], most: int
) -> Proposal:
    """Work on `system(step) = right` for each policy. Where that does no good, the step is 0.

    Each state's residual counts relative to its `size`. The work ends when the residual has fallen 10,000 times, or
    is within `tolerance * size`, or after `most` steps.
    """
    floats = jnp.finfo(right.dtype)
    # With these weights the residual starts at about 1, so that no square overflows or vanishes.
    peak = jnp.abs(right / size).max(0)
    weight = 1 / jnp.maximum(peak * size, floats.tiny)

    def dot(x: Values, y: Values) -> Float[Array, " P"]:
        return fold_rows(jnp.add, (weight * x) * (weight * y))

    # Rewards are often sparse, and as the shadow residual they would soon be orthogonal to everything.
    shadow = right + jnp.cos(jnp.arange(len(right), dtype=right.dtype))[:, None] / weight
    first = dot(right, right)
    goal = jnp.maximum(_REDUCTION**2 * first, _ratio(tolerance, peak) ** 2)

    def advance(state: _State) -> _State:
        image = system(state.direction)
        alpha = jnp.where(state.live, _ratio(state.product, dot(shadow, image)), 0)
        half = state.residual - alpha * image
        turned = system(half)
        omega = jnp.where(state.live, _ratio(dot(turned, half), dot(turned, turned)), 0)
        residual = half - omega * turned
        product = dot(shadow, residual)
        beta = _ratio(product * alpha, state.product * omega)
        left = dot(residual, residual)
        return _State(
            count=state.count + 1,
            step=state.step + alpha * state.direction + omega * half,
            residual=residual,
            direction=residual + beta * (state.direction - omega * image),
            product=product,
            live=(omega != 0) & (left > goal) & (left < _DIVERGED**2 * first),
        )

    start = _State(
        count=jnp.int32(0),
        step=jnp.zeros_like(right),
        residual=right,
        direction=right,
        product=dot(shadow, right),
        live=first > goal,
    )
    end = jax.lax.while_loop(lambda state: (state.count < most) & state.live.any(), advance, start)

    # Near a discount of 1 a good step is so long that its rounding alone can leave as large a residual as it removes.
    residual = right - system(end.step)
    succeeded = dot(end.residual, end.residual) <= goal
    rounding = jnp.where(succeeded, (4 * floats.eps) ** 2 * dot(end.step, end.step), 0)
    is_better = dot(residual, residual) < first + rounding
    return Proposal(step=jnp.where(is_better, end.step, 0), residual=jnp.where(is_better, residual, right))


def _ratio(top: Array, bottom: Array) -> Array:
    """0 in place of a division by 0."""
    return jnp.where(bottom != 0, top / jnp.where(bottom != 0, bottom, 1), 0)
