"""When a learner takes up its samples, and how optimistic it is about them."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Rule(eqx.Module):
    """The settings of an optimistic learner. Arrays are scalars, or have one entry for each lane.

    Attributes:
        k: the most samples in use for one state and action.
        period: the size of the first batch, and if not `fresh` the growth of each later one.
        k_m: the number of blocks.
        depth: the most samples in one block.
        fresh: whether each batch is new and twice as large, or extends the one before.
        capped: whether values are held at or below `q_max`.
    """

    k: Int[Array, "..."]
    period: Int[Array, "..."]
    q_max: Float[Array, "..."]
    epsilon_a: Float[Array, "..."]
    epsilon_b: Float[Array, "..."]
    discount: Float[Array, "..."]
    k_m: int = eqx.field(static=True)
    depth: int = eqx.field(static=True)
    fresh: bool = eqx.field(static=True)
    capped: bool = eqx.field(static=True)
    max_iterations: int = eqx.field(static=True)

    def next_batch(self, used: Int[Array, "..."]) -> Int[Array, "..."]:
        """The size at which the batch being collected replaces the `used` samples."""
        return jnp.maximum(2 * used, self.period) if self.fresh else used + self.period

    def slot(self, used: Int[Array, "..."], collected: Int[Array, "..."]) -> tuple[Array, Array]:
        """The block of the next sample, and its position there.

        A fresh batch is cut into consecutive blocks. A growing one is dealt out in turn, so that no
        sample ever changes block.
        """
        if self.fresh:
            return jnp.divmod(collected, self.next_batch(used) // self.k_m)
        return collected % self.k_m, collected // self.k_m

    def bonus(self, used: Int[Array, "..."]) -> Float[Array, "..."]:
        return self.epsilon_b / jnp.sqrt(used.astype(self.epsilon_b.dtype))
