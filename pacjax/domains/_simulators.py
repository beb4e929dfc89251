"""Problems without tables."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, UInt32

from pacjax import inverse_cdf
from pacjax._base.checks import ArrayInput
from pacjax._models.simulator import Simulator
from pacjax.rewards import pareto


class _Noise(NamedTuple):
    scale: ArrayLike
    tail: ArrayLike


def noisy_corridor(*, scale: ArrayInput = 1.0, tail: ArrayInput = 2.1, discount: ArrayInput = 0.9) -> Simulator:
    """A position in [0, 1] that starts near 0, with rewards buried in Pareto noise of mean zero.

    Actions 0 and 1 move left and right by between 0.1 and 0.2. The mean reward is 0.2 at the left wall,
    nothing in the middle and 1 at the right wall, so with the default discount it is best to go right.

    Args:
        scale: the size of the noise.
        tail: its shape. Up to 2 its variance is infinite, and the model cannot be certified.
        discount: in [0, 1].

    Returns:
        The model.

    Raises:
        ValueError: if `tail` is not above 1.

    Examples:
        >>> quiet = pj.domains.noisy_corridor(scale=0.0)
        >>> print(f"{pj.evaluate(quiet, lambda x: 0, pj.Scenarios(key, 10)).value:.2f}")
        2.00
    """
    std = pareto(0.0, tail, scale).std
    assert std is not None
    has_variance = std < math.inf
    return Simulator(
        _start,
        _move,
        discount,
        noise=2,
        parameters=_Noise(scale, tail),
        reward_range=(0, 1) if has_variance else None,
        reward_std=std if has_variance else None,
        num_actions=2,
        bits=True,
    )


def _start(noise: _Noise, u: UInt32[Array, "2"]) -> Float[Array, ""]:
    return 0.1 * inverse_cdf.uniform(u[0])


def _move(noise: _Noise, x: Float[Array, ""], action: Array, u: UInt32[Array, "2"]) -> tuple[Array, Array]:
    stride = jnp.where(action == 1, 0.1, -0.1) * (1 + inverse_cdf.uniform(u[0]))
    x = jnp.clip(x + stride, 0, 1)
    near_left = jnp.maximum(0.2 - x, 0)
    near_right = jnp.maximum(5 * x - 4, 0)
    centred = inverse_cdf.pareto(u[1], noise.tail) - noise.tail / (noise.tail - 1)
    return x, near_left + near_right + noise.scale * centred


def mountain_car(*, discount: ArrayInput = 0.99, time_limit: int | None = 200) -> Simulator:
    """Moore's mountain car, as Gymnasium has it: too weak to climb the hill, it must first swing the other way.

    An observation is the position, in [-1.2, 0.6], and the velocity, in [-0.07, 0.07]. Actions 0, 1 and 2 push left,
    not at all and right. Each step pays -1, until the position reaches 0.5. The car starts at rest near -0.5.

    Args:
        discount: in [0, 1].
        time_limit: the number of steps after which every episode is cut off, or `None`.

    Returns:
        The model.

    Raises:
        ValueError: if a number is out of range.

    Examples:
        >>> car = pj.domains.mountain_car(discount=1.0)
        >>> print(pj.evaluate(car, lambda state: 2, pj.Scenarios(key, 10)).value)
        -200.0
    """
    return Simulator(
        _park, _drive, discount, noise=0, init_noise=(), reward_range=(-1, -1), time_limit=time_limit, num_actions=3
    )


def _park(u: Float[Array, ""]) -> Float[Array, "2"]:
    return jnp.stack([-0.6 + 0.2 * u, 0])


def _drive(state: Float[Array, "2"], action: Array, u: Array) -> tuple[Array, float, Array]:
    position, velocity = state
    velocity = jnp.clip(velocity + 0.001 * (action - 1) - 0.0025 * jnp.cos(3 * position), -0.07, 0.07)
    position = jnp.clip(position + velocity, -1.2, 0.6)
    hits_wall = (position <= -1.2) & (velocity < 0)
    velocity = jnp.where(hits_wall, 0, velocity)
    return jnp.stack([position, velocity]), -1.0, position >= 0.5
