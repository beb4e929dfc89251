"""Models from gymnax's environments."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree, UInt32

from pacjax._models.simulator import Simulator


def from_gymnax(env: Any, params: Any = None, discount: ArrayLike = 1.0, **declared: Any) -> Simulator:
    """One episode of a gymnax environment, up to its time limit and with no automatic reset.

    Args:
        env: an environment of gymnax 1.0 or newer, or its id.
        params: its parameters; by default its own.
        discount: by default none, so that a return is gymnax's own.
        declared: `reward_range` and the other bounds of a `Simulator`, which certificates need. Those of CartPole,
            Acrobot, MountainCar and Pendulum are known.
    """
    if isinstance(env, str):
        try:
            import gymnax  # pyright: ignore[reportMissingImports]
        except ImportError:
            raise ImportError('This needs gymnax: run `pip install "gymnax>=1.0.1"`, which needs jax < 0.12.') from None
        env = gymnax.make(env)[0]
    if not hasattr(type(env), "step_env"):
        raise TypeError(f"Expected a gymnax environment without wrappers, not {type(env).__name__}.")
    if not hasattr(env, "is_truncated"):
        raise ImportError('This gymnax is older than 1.0: run `pip install "gymnax>=1.0.1"`, which needs jax < 0.12.')
    params = env.default_params if params is None else params
    space = env.action_space(params)
    known = {"reward_range": _reward_range(env, params), "num_actions": getattr(space, "n", None)} | declared
    known.setdefault("time_limit", params.max_steps_in_episode)
    adapter = _Adapter(env)
    return Simulator(
        adapter.init, adapter.step, discount, noise=2, observe=_observe, parameters=params, bits=True, **known
    )


def _reward_range(env: Any, params: Any) -> tuple[Any, Any] | None:
    kind = type(env).__name__ if type(env).__module__.startswith("gymnax.") else None
    if kind == "Pendulum":
        return -(math.pi**2 + 0.1 * jnp.maximum(params.max_speed, 1) ** 2 + 0.001 * params.max_torque**2), 0.0
    return {"CartPole": (0, 1), "Acrobot": (-1, 0), "MountainCar": (-1, -1)}.get(kind or "")


class _Adapter(eqx.Module):
    """The state is the observation beside the environment's own state."""

    env: Any = eqx.field(static=True)

    def init(self, params: PyTree, bits: UInt32[Array, "2"]) -> PyTree:
        return self.env.reset_env(jax.random.wrap_key_data(bits, impl="threefry2x32"), params)

    def step(self, params: PyTree, state: PyTree, action: PyTree, bits: UInt32[Array, "2"]) -> tuple[Any, ...]:
        key = jax.random.wrap_key_data(bits, impl="threefry2x32")
        observation, inner, reward, terminated, _ = self.env.step_env(key, state[1], action, params)
        done = jnp.logical_or(terminated, self.env.is_truncated(inner, params))
        return (observation, inner), jnp.reshape(reward, ()), jnp.reshape(done, ())


def _observe(params: PyTree, state: PyTree) -> PyTree:
    return state[0]
