"""Integers that name a state, an action or a node."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32, PyTree

from pacjax._base.checks import Numbers, in_range, namespace, real_dtype, require

STACKED = "If a policy's parameters hold several policies, pass batch_ndim=1 with them."


def is_index(value: PyTree) -> bool:
    return getattr(value, "shape", None) == () and getattr(value.dtype, "kind", "?") in "biu"


def as_int32(name: str, integers: Numbers) -> Int32[Numbers, "..."]:
    """Integers of any width in 32 bits. One that would wrap raises."""
    integers = namespace(integers).asarray(integers)
    narrowed = integers.astype(np.int32)
    if np.can_cast(integers.dtype, np.int32):
        return narrowed
    same_sign = (narrowed < 0) == (integers < 0)
    fits = same_sign & (narrowed.astype(integers.dtype) == integers)
    return require(narrowed, fits, f"{{value:g}} in {name} is out of range: it does not fit 32 bits.", integers)


def in_table(observation: PyTree, size: int) -> Bool[Array, ""]:
    """Whether a table of this size has a row for the observation."""
    if not is_index(observation):
        raise TypeError(
            f"A table policy needs one integer as its observation, not {jax.tree.map(jax.typeof, observation)}. "
            "Give the Simulator an `observe` function, or use policies.Function."
        )
    return in_range(jnp.asarray(observation), size)


def as_row(observation: PyTree) -> Int32[Array, "..."]:
    """An observation that `in_table` accepts, as an index. A flag would otherwise act as a mask."""
    row = jnp.asarray(observation)
    if row.dtype.kind not in "biu":
        raise TypeError(f"A table policy needs one integer as its observation, not {jax.typeof(row)}.")
    return row.astype(jnp.int32)


def as_action(action: PyTree) -> Array:
    """What a policy returned, if it is one integer."""
    if not is_index(action):
        raise TypeError(
            f"The policy must return one integer action, not {jax.tree.map(jax.typeof, action)}. "
            f"If it returns logits, wrap it in policies.Categorical. {STACKED}"
        )
    return action


def one_hot(action: Numbers, num_actions: int | None) -> Float[Array, "... A"]:
    """The probabilities of a certain action. They are all 0 if it is out of range."""
    if num_actions is None:
        raise ValueError(
            "A deterministic policy has no probabilities unless it is told num_actions. "
            "To mix such policies on a Simulator, pass Mixture(..., num_actions=...)."
        )
    # A narrow type would wrap the numbers that the action is compared with.
    widened = action.astype(jnp.int32) if action.dtype.itemsize < 4 else action
    return jax.nn.one_hot(widened, num_actions, dtype=real_dtype())
