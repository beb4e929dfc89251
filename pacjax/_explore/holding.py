"""Actions that are held for several steps, which a learner takes for one."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base.checks import real_dtype
from pacjax._explore.episodes import where_lanes


class Held(eqx.Module):
    """In each lane, the action that is being held, where it began and what it has paid. Lanes are the first axis.

    Attributes:
        reward: the discounted sum so far.
        discount: that of one step.
        steps: how long an action is held. The first of an episode begins at step 0.
    """

    observation: PyTree
    action: Int[Array, " L"]
    reward: Float[Array, " L"]
    discount: Float[Array, ""]
    steps: int = eqx.field(static=True)

    @classmethod
    def none_yet(cls, example: PyTree, discount: Float[Array, ""], steps: int, lanes: int) -> "Held":
        return cls(
            observation=jax.tree.map(lambda x: jnp.zeros((lanes, *x.shape), x.dtype), example),
            action=jnp.zeros(lanes, jnp.int32),
            reward=jnp.zeros(lanes, real_dtype()),
            discount=discount,
            steps=steps,
        )

    def begins(self, step: Int[Array, " L"]) -> Bool[Array, " L"]:
        return step % self.steps == 0

    def ends(self, step: Int[Array, " L"]) -> Bool[Array, " L"]:
        return self.begins(step + 1)

    def after(
        self,
        observation: PyTree,
        action: Array,
        reward: Float[Array, " L"],
        step: Int[Array, " L"],
        valid: Bool[Array, " L"],
    ) -> "Held":
        """With one more step, in the `valid` lanes."""
        begins = valid & self.begins(step)
        paid = jnp.where(valid, self.discount ** (step % self.steps) * reward, 0)
        return replace(
            self,
            observation=where_lanes(begins, observation, self.observation),
            action=where_lanes(begins, action, self.action),
            reward=jnp.where(begins, 0, self.reward) + paid,
        )
