"""Read the transitions that users hand to an agent, and refuse what would be misread.

Users call `act` and `update` at every step, so concrete numbers stay in NumPy until the compiled call takes them.
"""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from pacjax._base.checks import ArrayInput, Numbers, as_array, as_jax, real_dtype, within
from pacjax._explore.learner import Learner, Sample

_ORDER = "The order is (observation, action, reward, next observation, terminated)."


def read_observation(observation: PyTree) -> PyTree:
    """The same pytree, with an array for each number."""
    return jax.tree.map(lambda part: _unwrapped("An observation", as_array("An observation", part)), observation)


def read_step(learner: Learner, step: ArrayInput) -> Numbers | None:
    """The number of a step within its episode, if this learner has any use for it."""
    if not learner.counts_steps:
        return None
    if step is None:
        raise TypeError(
            "With a horizon or held actions, what the agent does depends on the step within the episode. "
            "Pass its number, from 0, as step=."
        )
    number = as_array("step", step, "iu")
    if number.ndim:
        raise ValueError(f"step must be one integer, not an array of shape {number.shape}.")
    return within("step", number, lambda x: (x >= 0) & (x <= 2**31 - 1), "at least 0").astype(np.int32)


def read_sample(
    observation: PyTree, action: ArrayInput, reward: ArrayInput, next_observation: PyTree, terminated: ArrayInput
) -> Sample:
    """One transition, or a batch. The learner checks the values that it must know its space to judge."""
    paid = as_array("A reward", reward)
    ends = as_array("terminated", terminated)
    if paid.dtype == bool and ends.dtype != bool:
        raise TypeError(f"The reward is a flag and terminated is a number, so they seem swapped. {_ORDER}")
    if ends.dtype != bool:
        ends = within("terminated", ends, lambda x: (x == 0) | (x == 1), "True or False") == 1
    if isinstance(paid, np.ndarray):
        paid = _unwrapped("A reward", paid.astype(np.float64))
    # The compiled call makes JAX arrays of these.
    return Sample(
        observation=read_observation(observation),
        action=cast(Array, _unwrapped("An action", as_array("An action", action, "biu"))),
        reward=cast(Array, paid),
        next_observation=read_observation(next_observation),
        done=ends,
    )


def as_batch(samples: Sample) -> Sample:
    """Inside a compiled call: check that all parts have one length, and give a single flag to every transition."""
    shape = samples.action.shape
    observations = jax.tree.leaves((samples.observation, samples.next_observation))
    lengths = {part.shape[:1] for part in observations} | {samples.reward.shape}
    if len(shape) != 1 or lengths != {shape} or samples.done.shape not in ((), shape):
        raise ValueError(f"Each transition needs one action, reward and flag; got {jax.tree.map(jnp.shape, samples)}.")
    return samples._replace(reward=samples.reward.astype(real_dtype()), done=jnp.broadcast_to(samples.done, shape))


def _unwrapped(name: str, numbers: Numbers) -> Numbers:
    """Raise where `jit` would wrap an integer or overflow a float. Only large ones need the slower conversion."""
    if isinstance(numbers, np.ndarray) and (np.abs(numbers, dtype=np.float64) >= 2**31).any():
        return as_jax(name, numbers)
    return numbers
