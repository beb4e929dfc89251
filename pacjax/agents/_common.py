"""What the baselines share: reading their settings and facts, and acting on a row of values."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pacjax._base.checks import ArrayInput, as_real, to_device, to_host
from pacjax._models.interface import as_range


def as_share(name: str, value: ArrayInput) -> Float[Array, "..."]:
    return as_real(name, value, lambda x: (x >= 0) & (x <= 1), "in [0, 1]")


def as_size(name: str, value: ArrayInput) -> Float[Array, "..."]:
    return as_real(name, value, lambda x: (x >= 0) & (x < np.inf), "finite and at least 0")


def available(agent: object, num_states: int | None, num_actions: int | None, mask: ArrayInput) -> Bool[Array, "S A"]:
    """The actions that exist in each state."""
    if num_states is None or num_actions is None:
        raise TypeError(
            f"{type(agent).__name__} keeps a table, so it needs integer observations and actions. "
            "If the model does not tell their numbers, pass num_states and num_actions to explore."
        )
    return jnp.ones((num_states, num_actions), bool) if mask is None else jnp.asarray(mask, bool)


def check_alone(agent: object, agents: int) -> None:
    if agents > 1:
        raise ValueError(f"{type(agent).__name__} counts the steps of one episode at a time, so it needs agents=1.")


def reward_ends(agent: object, own: ArrayInput, told: ArrayInput) -> Float[Array, "2"]:
    """The agent's own range of a reward, or else the model's."""
    if own is None and told is None:
        name = type(agent).__name__
        raise TypeError(
            f"{name} needs the range of a reward, which the model does not tell: pass {name}(reward_range=)."
        )
    return jnp.asarray(told if own is None else own, float)


def as_pair(reward_range: ArrayInput) -> tuple[Array, Array] | None:
    """As a tuple, whose arrays are no sweep."""
    pair = as_range("reward_range", reward_range)
    if pair is None:
        return None
    low, high = to_host(pair)
    return to_device((low, high))


def value_bounds(ends: Float[Array, "2"], discount: ArrayInput, steps: int) -> Float[Array, "2 H"]:
    """The least and the most that an episode can pay from each step on, if it may end at any time."""
    weight_left = jnp.cumsum(jnp.asarray(discount, float) ** jnp.arange(steps))[::-1]
    return jnp.stack([jnp.minimum(ends[0], 0) * weight_left, jnp.maximum(ends[1], 0) * weight_left])


def greedy(q: Float[Array, "*rows A"]) -> Float[Array, "*rows A"]:
    """Equal probabilities for the best actions."""
    is_best = (q == q.max(-1, keepdims=True)).astype(q.dtype)
    return is_best / is_best.sum(-1, keepdims=True)


def draw(probabilities: Float[Array, " A"], key: PRNGKeyArray) -> Int[Array, ""]:
    """An action, from one uniform number. One of probability 0 is never drawn."""
    cumulative = jnp.cumsum(probabilities)
    return (cumulative <= jax.random.uniform(key) * cumulative[-1]).sum()
