"""A model given by the user's own JAX functions."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree, UInt32

from pacjax._base.checks import as_array, as_count, as_real, real_dtype, require
from pacjax._base.functions import Pure, as_parameters, as_shape, call
from pacjax._models.interface import AbstractModel, Step, as_discount
from pacjax._sampling.scenarios import uniform
from pacjax.policies._tables import is_index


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
        reward_range: `(low, high)`, bounds on every reward. Certificates and `horizon_for` need them.
        reward_std: for unbounded rewards, a bound on a reward's standard deviation given its state and action.
            `reward_range` then bounds its expectation.
        return_range: in place of `reward_range`, or to tighten it, bounds on the discounted sum of rewards from any
            state over any number of steps. A goal that pays 1 once has `(0, 1)`.
        time_limit: the number of steps after which every episode is cut off.
        num_actions: if actions are the integers from 0 up, their number. Any other action then raises.
        cost: whether the rewards are costs, so that the best policy has the least value.
        bits: hand over `u` as raw `uint32` bits, which the functions of `inverse_cdf` accept. They
            resolve 2^-32 everywhere, whereas float32 resolves only 2^-24 near 1.
    """

    init_function: Pure
    step_function: Pure
    observe_function: Pure | None
    parameters: PyTree
    discount: Float[Array, ""]
    reward_range: Float[Array, "2"] | None
    reward_std: Float[Array, ""] | None
    return_range: Float[Array, "2"] | None
    limit: int | None = eqx.field(static=True)
    num_actions: int | None = eqx.field(static=True)
    minimises: bool = eqx.field(static=True)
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
        reward_std: ArrayLike | None = None,
        return_range: tuple[ArrayLike, ArrayLike] | None = None,
        time_limit: int | None = None,
        num_actions: int | None = None,
        cost: bool = False,
        bits: bool = False,
    ) -> None:
        self.init_function = Pure("init", init)
        self.step_function = Pure("step", step)
        self.observe_function = None if observe is None else Pure("observe", observe)
        self.parameters = as_parameters(parameters)
        self.discount = as_discount(discount)
        self.reward_range = as_range("reward_range", reward_range)
        self.return_range = as_range("return_range", return_range)
        self.num_actions = None if num_actions is None else as_count("num_actions", num_actions)
        self.reward_std = as_std("reward_std", reward_std)
        self.limit, self.minimises = None if time_limit is None else as_count("time_limit", time_limit), bool(cost)
        self.noise = as_shape("noise", noise)
        self.init_noise = self.noise if init_noise is None else as_shape("init_noise", init_noise)
        self.bits = bits

    @property
    def cost(self) -> bool:
        return self.minimises

    @property
    def time_limit(self) -> int | None:
        return self.limit

    def with_discount(self, discount: ArrayLike) -> "Simulator":
        return eqx.tree_at(lambda model: model.discount, self, as_discount(discount))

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

    def allows(self, state: PyTree, action: PyTree) -> Bool[Array, ""] | None:
        if self.num_actions is None:
            return None
        if not is_index(action):
            raise TypeError(
                f"This model's action is one integer, not {jax.tree.map(jax.typeof, action)}. "
                "If the policy returns logits, wrap it in policies.Categorical."
            )
        return (action >= 0) & (action.astype(jnp.int32) < self.num_actions)

    def reward_bound(self) -> Float[Array, ""] | None:
        return None if self.reward_range is None else jnp.abs(self.reward_range).max()

    def _u(self, noise: Array, shape: tuple[int, ...]) -> Array:
        return (noise if self.bits else uniform(noise)).reshape(shape)


def as_range(name: str, bounds: Any) -> Float[Array, "2"] | None:
    if bounds is None:
        return None
    bounds = as_array(name, bounds)
    if bounds.shape != (2,):
        raise ValueError(f"{name} must be a pair (low, high).")
    good = (bounds[0] <= bounds[1]) & (abs(bounds) < math.inf).all()
    return jnp.asarray(require(bounds, good, f"{name} must be finite, with low <= high."), real_dtype())


def as_std(name: str, std: Any) -> Float[Array, ""] | None:
    if std is not None and jnp.ndim(std):
        raise ValueError(f"{name} must be one number.")
    return None if std is None else as_real(name, std, lambda x: (x >= 0) & (x < math.inf), "finite and at least 0")
