"""Models from gymnax's environments."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun, primitives  # pyright: ignore
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree, UInt32

from pacjax._base.checks import ArrayInput, is_traced, real_dtype, require
from pacjax._io.overrides import definers, describe
from pacjax._models.simulator import Simulator

Environment: TypeAlias = Any
"""gymnax is optional, so its classes cannot be named."""

_INSTALL = 'run `pip install "gymnax>=1.0.1"`, which needs jax < 0.12.'
_REWARD_RANGES = {"CartPole": (0, 1), "Acrobot": (-1, 0), "MountainCar": (-1, -1)}


def from_gymnax(
    env: Environment,
    params: PyTree = None,
    discount: ArrayInput = 1.0,
    *,
    reward_range: ArrayInput = None,
    reward_std: ArrayInput = None,
    return_range: ArrayInput = None,
    time_limit: int | None = None,
    num_actions: int | None = None,
    cost: bool = False,
) -> Simulator:
    """One episode of a gymnax environment, up to its time limit and with no automatic reset.

    Gradients pass through the dynamics, although gymnax's own steps stop them.

    Args:
        env: an environment of gymnax 1.0 or newer, or its id.
        params: its parameters; by default its own. They may be traced.
        discount: by default none, so that a return is gymnax's own.
        reward_range: as for a `Simulator`. Certificates need it or `return_range`, but for CartPole, Acrobot,
            MountainCar and Pendulum it is known.
        reward_std: as for a `Simulator`.
        return_range: as for a `Simulator`.
        time_limit: the most steps of an episode; by default `params.max_steps_in_episode`. If that is traced,
            the default is the environment's usual limit, which it must not exceed.
        num_actions: as for a `Simulator`; by default that of a discrete action space.
        cost: whether the rewards are costs.

    Returns:
        A `Simulator` whose policies see the environment's observations.

    Raises:
        ImportError: if gymnax is missing or older than 1.0.
        TypeError: if `env` is not a gymnax environment, or is inside a wrapper.
        ValueError: if `env` overrides `step` or `reset`. The model runs `step_env` and `reset_env`, and would miss it.

    Examples:
        >>> pole = pj.from_gymnax("CartPole-v1")
        >>> pole.time_limit, pole.num_actions
        (500, 2)
    """
    env = _checked(_made(env) if isinstance(env, str) else env)
    if params is None:
        params = env.default_params
    if reward_range is None:
        reward_range = _reward_range(env, params)
    if num_actions is None:
        num_actions = getattr(env.action_space(params), "n", None)
    if time_limit is None:
        params, time_limit = _with_time_limit(env, params)
    adapter = _Adapter(env)
    return Simulator(
        adapter.init,
        adapter.step,
        discount,
        noise=2,
        observe=_observe,
        parameters=params,
        reward_range=reward_range,
        reward_std=reward_std,
        return_range=return_range,
        time_limit=time_limit,
        num_actions=num_actions,
        cost=cost,
        bits=True,
    )


def _made(name: str) -> Environment:
    try:
        import gymnax  # pyright: ignore[reportMissingImports]
    except ImportError:
        raise ImportError(f"This needs gymnax: {_INSTALL}") from None
    env, _ = gymnax.make(name)  # pyright: ignore[reportAttributeAccessIssue]
    return env


def _checked(env: Environment) -> Environment:
    # A wrapper forwards attributes to its environment, so the class is asked.
    if not hasattr(type(env), "step_env"):
        raise TypeError(f"Expected a gymnax environment without wrappers, not {type(env).__name__}.")
    if not hasattr(env, "is_truncated"):
        raise ImportError(f"This gymnax is older than 1.0: {_INSTALL}")
    for method in "step", "reset":
        if _is_overridden(env, method):
            raise ValueError(
                f"{describe(env, definers(env, method)[0])} overrides `{method}`, which the model would bypass. "
                f"Move the change to `{method}_env`."
            )
    return env


def _is_gymnax_class(owner: object) -> bool:
    return isinstance(owner, type) and owner.__module__.startswith("gymnax.")


def _is_overridden(env: Environment, method: str) -> bool:
    """Whether the method in force is not gymnax's own."""
    owners = definers(env, method)
    return bool(owners) and not _is_gymnax_class(owners[0])


def _reward_range(env: Environment, params: PyTree) -> ArrayInput:
    if not _is_gymnax_class(type(env)) or _is_overridden(env, "step_env"):
        return None
    if type(env).__name__ == "Pendulum":
        speed = jnp.maximum(params.max_speed, 1)  # The first speed is up to 1, whatever the limit.
        return -(math.pi**2 + 0.1 * speed**2 + 0.001 * params.max_torque**2), 0.0
    return _REWARD_RANGES.get(type(env).__name__)


def _with_time_limit(env: Environment, params: PyTree) -> tuple[PyTree, ArrayInput]:
    """The parameters, and a number of steps that no episode exceeds if one is known."""
    if _is_overridden(env, "is_truncated"):
        return params, None
    steps = params.max_steps_in_episode
    if not is_traced(steps):
        return params, steps
    # A time limit fixes array shapes, so the usual one stands in. A shorter episode still ends by truncation.
    usual = env.default_params.max_steps_in_episode
    message = f"max_steps_in_episode is traced, and at {{value:.0f}} exceeds the usual {usual}: pass time_limit=."
    return require(params, steps <= usual, message, steps), usual


class _Adapter(eqx.Module):
    """The functions of the `Simulator`. Its state is the observation beside the environment's own state."""

    env: Environment = eqx.field(static=True)

    def init(self, params: PyTree, bits: UInt32[Array, "2"]) -> PyTree:
        return _differentiable(lambda: self.env.reset_env(_as_key(bits), params))

    def step(
        self, params: PyTree, state: PyTree, action: PyTree, bits: UInt32[Array, "2"]
    ) -> tuple[PyTree, Float[Array, ""], Bool[Array, ""]]:
        _, before = state

        def advance() -> PyTree:
            observation, after, reward, terminated, _ = self.env.step_env(_as_key(bits), before, action, params)
            done = jnp.logical_or(terminated, self.env.is_truncated(after, params))
            return (observation, after), jnp.reshape(reward, ()).astype(real_dtype()), jnp.reshape(done, ())

        return _differentiable(advance)


def _observe(params: PyTree, state: PyTree) -> PyTree:
    observation, _ = state
    return observation


def _as_key(bits: UInt32[Array, "2"]) -> PRNGKeyArray:
    return jax.random.wrap_key_data(bits, impl="threefry2x32")


def _differentiable(function: Callable[[], PyTree]) -> PyTree:
    """The result of `function()`, computed as if it never called `stop_gradient`.

    gymnax's steps stop the gradient of the next state. `with_transition_gradients` turns that off, but only in a few
    environments: the others, and users' own that follow their pattern, stop it unconditionally.
    """
    program, shapes = jax.make_jaxpr(function, return_shape=True)()
    return jax.tree.structure(shapes).unflatten(jaxpr_as_fun(_without_stops(program))())


def _without_stops(part: Any) -> Any:
    """A program, or a parameter of one of its equations, with a copy in place of each `stop_gradient`.

    A part that has none is returned itself, because JAX caches its work by the identity of programs.
    """
    if isinstance(part, JaxprEqn):
        if part.primitive.name == "stop_gradient":
            return part.replace(primitive=primitives.copy_p)
        inner = tuple(part.params.values())
        changed = _without_stops(inner)
        return part if changed is inner else part.replace(params=dict(zip(part.params, changed, strict=True)))
    if isinstance(part, Jaxpr):
        inner = tuple(part.eqns)
        changed = _without_stops(inner)
        return part if changed is inner else part.replace(eqns=list(changed))
    if isinstance(part, ClosedJaxpr):
        changed = _without_stops(part.jaxpr)
        return part if changed is part.jaxpr else part.replace(jaxpr=changed)
    if type(part) is tuple:
        changed = tuple(map(_without_stops, part))
        return part if all(new is old for new, old in zip(changed, part, strict=True)) else changed
    return part
