"""Policies that track a belief."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from pacjax._base.checks import as_real, within
from pacjax.policies._interface import AbstractPolicy, Shared

if TYPE_CHECKING:
    from pacjax._models.pomdp import POMDP


class AlphaVectors(AbstractPolicy):
    """Track the belief by Bayes' rule, and play the action of the vector with the largest product with it.

    Args:
        model: the POMDP that the belief is tracked in.
        vectors: of shape `(..., K, S)`. Leading axes are a batch. Larger is better, for a cost model too.
        actions: integers of shape `(..., K)`.
    """

    model: Shared[Any]
    vectors: Float[Array, "*batch K S"]
    actions: Int[Array, "*batch K"]

    def __init__(self, model: "POMDP", vectors: ArrayLike | Any, actions: ArrayLike | Any) -> None:
        if not hasattr(model, "sensor"):
            raise TypeError(f"Alpha vectors need a POMDP, not {type(model).__name__}.")
        self.model, self.vectors = Shared(model), as_real("vectors", vectors, lambda x: abs(x) < jnp.inf, "finite")
        valid = within("actions", actions, lambda a: (a >= 0) & (a < model.num_actions) & (a % 1 == 0), "the model's")
        self.actions = jnp.asarray(valid, jnp.int32)
        if self.vectors.shape != (*self.actions.shape, model.num_states) or not self.actions.ndim * self.actions.size:
            shapes = self.vectors.shape, self.actions.shape
            raise ValueError(
                f"vectors and actions must have shapes (..., K, {model.num_states}) and (..., K); got {shapes}."
            )

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.actions.shape[:-1]

    @property
    def draws(self) -> int:
        return 0

    @property
    def claimed_value(self) -> Float[Array, "*batch"]:
        """What the vectors say of the initial belief, as a cost for a cost model. It need not be the policy's value."""
        model = self.model.value
        return model.sign * (self.vectors * model.mdp.initial_probability).sum(-1).max(-1)

    def init(self, noise: Array) -> tuple[Float[Array, " S"], Int[Array, ""]]:
        """The memory is the belief before the coming observation, and the last action."""
        return self.model.value.mdp.initial_probability, jnp.int32(0)

    def step(self, memory: PyTree, observation: Int[Array, ""], noise: Array) -> tuple[Int[Array, ""], PyTree]:
        model, (prior, last) = self.model.value, memory
        weights = prior * model.sensor.likelihood(last, observation)
        total = weights.sum()
        # No state explains "nothing yet", so that leaves the belief as it is.
        belief = jnp.where(total > 0, weights / jnp.where(total > 0, total, 1), prior)
        action = self.actions[jnp.matmul(self.vectors, belief, precision="highest").argmax()]
        mdp = model.mdp
        flow = belief[:, None] * jnp.where(mdp.terminal, 0, mdp.probability)[:, action]
        return action, (jnp.zeros_like(belief).at[mdp.next_state[:, action]].add(flow), action)
