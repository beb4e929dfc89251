"""Problems without tables."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pacjax import inverse_cdf
from pacjax._models.simulator import Simulator
from pacjax.rewards import pareto


def noisy_corridor(*, scale: float = 1.0, tail: float = 2.1, discount: float = 0.9) -> Simulator:
    """A position in [0, 1] that starts near 0, with rewards buried in Pareto noise of mean zero.

    Actions 0 and 1 move left and right by between 0.1 and 0.2. The mean reward is 0.2 at the left wall,
    nothing in the middle and 1 at the right wall, so with the default discount it is best to go right.
    """
    variance = float(pareto(0.0, tail, scale).variance)
    known: Any = {"reward_range": (0, 1), "reward_std": variance**0.5} if variance < math.inf else {}
    return Simulator(_start, _move, discount, noise=2, parameters=(scale, tail), num_actions=2, bits=True, **known)


def _start(parameters: tuple[Array, Array], u: Array) -> Float[Array, ""]:
    return 0.1 * inverse_cdf.uniform(u[0])


def _move(
    parameters: tuple[Array, Array], x: Float[Array, ""], action: Int[Array, ""], u: Array
) -> tuple[Array, Array]:
    scale, tail = parameters
    x = jnp.clip(x + jnp.where(action == 1, 0.1, -0.1) * (1 + inverse_cdf.uniform(u[0])), 0, 1)
    mean = jnp.maximum(0.2 - x, 0) + jnp.maximum(5 * x - 4, 0)
    return x, mean + scale * (inverse_cdf.pareto(u[1], tail) - tail / (tail - 1))
