"""A model given by the user's own JAX functions."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PyTree, UInt32

from pacjax._base.checks import as_array, real_dtype, require
from pacjax._base.functions import Pure, as_parameters, as_shape, call
from pacjax._models.interface import AbstractModel, Step, as_discount
from pacjax._sampling.scenarios import uniform


class Simulator(AbstractModel):
    """Pure dynamics over any pytree state, driven by uniform noise.

    Args:
        init: `init(u)` returns the first state.
        step: `step(state, action, u)` returns `(state, reward)` or `(state, reward, done)`.
        discount: in [0, 1].
        noise: the shape of `u`, whose entries are independent and uniform on (0, 1).
        init_noise: the shape of the `u` that `init` receives; by default the same.
        observe: `observe(state)` returns what the policy sees; by default the state.
        parameters: a pytree passed to all three functions as a first argument, unless it is `None`.
            New values of the same shapes do not recompile.
        reward_range: `(low, high)`, bounds on any step's expected reward, for `horizon_for`.
        bits: hand over `u` as raw `uint32` bits, which the functions of `inverse_cdf` accept. They
            resolve 2^-32 everywhere, whereas float32 resolves only 2^-24 near 1.
    """

    init_function: Pure
    step_function: Pure
    observe_function: Pure | None
    parameters: PyTree
    discount: Float[Array, ""]
    reward_range: Float[Array, "2"] | None
    noise: tuple[int, ...] = eqx.field(static=True)
    init_noise: tuple[int, ...] = eqx.field(static=True)
    bits: bool = eqx.field(static=True)

    def __init__(
        self,
        init: Callable[..., PyTree],
        step: Callable[..., tuple[Any, ...]],
        discount: ArrayLike = 0.95,
        *,
        noise: int | tuple[int, ...] = (),
        init_noise: int | tuple[int, ...] | None = None,
        observe: Callable[..., PyTree] | None = None,
        parameters: PyTree = None,
        reward_range: tuple[ArrayLike, ArrayLike] | None = None,
        bits: bool = False,
    ) -> None:
        self.init_function = Pure("init", init)
        self.step_function = Pure("step", step)
        self.observe_function = None if observe is None else Pure("observe", observe)
        self.parameters = as_parameters(parameters)
        self.discount = as_discount(discount)
        self.reward_range = None if reward_range is None else _as_range(reward_range)
        self.noise = as_shape("noise", noise)
        self.init_noise = self.noise if init_noise is None else as_shape("init_noise", init_noise)
        self.bits = bits

    @property
    def draws(self) -> int:
        return math.prod(self.noise)

    @property
    def init_draws(self) -> int:
        return math.prod(self.init_noise)

    def init(self, noise: UInt32[Array, " init_draws"]) -> PyTree:
        return as_parameters(call(self.init_function, self.parameters, self._u(noise, self.init_noise)))

    def step(self, state: PyTree, action: PyTree, noise: UInt32[Array, " draws"]) -> Step:
        result = call(self.step_function, self.parameters, state, action, self._u(noise, self.noise))
        if not isinstance(result, tuple) or len(result) not in (2, 3):
            raise TypeError("The simulator's step must return (state, reward) or (state, reward, done).")
        for name, value in zip(("reward", "done"), result[1:], strict=False):
            if jnp.ndim(value):
                raise ValueError(f"The simulator's {name} must be a scalar, not of shape {jnp.shape(value)}.")
        done = jnp.asarray(result[2], bool) if len(result) == 3 else None
        return Step(as_parameters(result[0]), jnp.asarray(result[1], real_dtype()), done)

    def observe(self, state: PyTree) -> PyTree:
        if self.observe_function is None:
            return state
        return as_parameters(call(self.observe_function, self.parameters, state))

    def reward_bound(self) -> Float[Array, ""] | None:
        return None if self.reward_range is None else jnp.abs(self.reward_range).max()

    def _u(self, noise: Array, shape: tuple[int, ...]) -> Array:
        return (noise if self.bits else uniform(noise)).reshape(shape)


def _as_range(bounds: Any) -> Float[Array, "2"]:
    bounds = as_array("reward_range", bounds)
    if bounds.shape != (2,):
        raise ValueError("reward_range must be a pair (low, high).")
    good = (bounds[0] <= bounds[1]) & (abs(bounds) < math.inf).all()
    return jnp.asarray(require(bounds, good, "reward_range must be finite, with low <= high."), real_dtype())
