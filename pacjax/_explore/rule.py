"""When a learner takes up its samples, and how optimistic it is about them."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

PLAIN_SUM_UP_TO = 256
"""The longest block whose rewards are added up without compensation."""
DEEPEST = 2**30
"""The most samples for one state and action."""


class Slot(NamedTuple):
    """Where a sample goes in its batch."""

    block: Int[Array, "..."]
    position: Int[Array, "..."]


class Rule(eqx.Module):
    """The settings of an optimistic learner. Arrays are scalars, or have one entry for each lane.

    Attributes:
        k: the most samples in use for one state and action.
        period: the size of the first batch, and if not `fresh` the growth of each later one.
        q_max: the value of a state and action with no samples in use.
        epsilon_a: value iteration stops once no value moves by more than this.
        epsilon_b: the bonus for a single sample.
        discount: rounded, which moves no value by as much as stopping at `epsilon_a` may.
        k_m: the number of blocks.
        depth: at least the most samples in one block.
        fresh: whether each batch is new and twice as large, or extends the one before.
        capped: whether values are held at or below `q_max`.
        max_iterations: the most sweeps in one value iteration.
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
        if self.fresh:
            return jnp.maximum(2 * used, self.period)
        return used + self.period

    def slot(self, used: Int[Array, "..."], collected: Int[Array, "..."]) -> Slot:
        """Where the next sample goes.

        A fresh batch is cut into consecutive blocks. A growing one is dealt out in turn, so that no
        sample ever changes block.
        """
        if self.fresh:
            block_size = self.next_batch(used) // self.k_m
            return Slot(block=collected // block_size, position=collected % block_size)
        return Slot(block=collected % self.k_m, position=collected // self.k_m)

    def bonus(self, used: Int[Array, "..."]) -> Float[Array, "..."]:
        """What is added to a value that rests on `used` samples."""
        return self.epsilon_b / jnp.sqrt(used.astype(self.epsilon_b.dtype))


def room_for(depth: int) -> int:
    """The next power of two. Where samples are stored, settings of about one depth then share their shapes."""
    return 1 << (depth - 1).bit_length()
