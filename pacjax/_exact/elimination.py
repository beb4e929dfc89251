"""Small linear systems of chains, solved without a subtraction.

This is the elimination of Grassmann, Taksar and Heyman. A pivot is the sum of all the ways to leave a state, never
one less the chance of staying. So every entry of the factors is accurate relative to itself, at any discount, and
each value is accurate relative to the rewards that make it up.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pacjax._base.backend import stage
from pacjax._exact.chain import AbstractChain, Values


class Factors(NamedTuple):
    """The inverse of a chain's `system`, as `(identity + upper) @ lower`. No entry is negative."""

    lower: Float[Array, "P N N"]
    upper: Float[Array, "P N N"]

    def solve(self, right: Values) -> Values:
        """The `x` with `system(x) = right`."""
        half = jnp.einsum("pij,jp->ip", self.lower, right, precision="highest")
        return half + jnp.einsum("pij,jp->ip", self.upper, half, precision="highest")

    def solve_transposed(self, right: Values) -> Values:
        """The same for the transpose of `system`."""
        half = right + jnp.einsum("pji,jp->ip", self.upper, right, precision="highest")
        return jnp.einsum("pji,jp->ip", self.lower, half, precision="highest")


def factorise(chain: AbstractChain) -> Factors:
    """Eliminate the states in turn.

    JAX's own solvers subtract. They also call LAPACK on CPU, which would confine the job to one thread.
    """
    size = len(chain.reward)
    row_index = jnp.arange(size)[:, None]
    column_index = jnp.arange(size + 1)

    def eliminate(k: Int[Array, ""], table: Float[Array, "P N N+1"]) -> Float[Array, "P N N+1"]:
        row = jax.lax.dynamic_index_in_dim(table, k, 1)
        column = jax.lax.dynamic_index_in_dim(table, k, 2)
        pivot = jnp.where(column_index > k, row, 0).sum(2, keepdims=True)
        # Column k is spent, and from now on holds the factors.
        row, column = stage((jnp.where(column_index == k, 1, row) / pivot, column))
        updated = jnp.where(column_index == k, 0, table) + column * row
        finished = (row_index < k) & (column_index <= k)
        return jnp.where(row_index == k, row, jnp.where(finished, table, updated))

    # A last column holds what leaves the chain: the discount's share, and the chance that the episode ends.
    leaving = jnp.broadcast_to(chain.discount.complement, chain.reward.shape)
    if chain.terminates:
        leaving = chain.system(jnp.ones_like(chain.reward))
    table = jnp.concatenate([chain.discount.value * chain.transitions(), leaving.T[..., None]], 2)
    table = jax.lax.fori_loop(0, size, eliminate, table)[..., :size]
    return Factors(lower=jnp.tril(table), upper=jnp.triu(table, 1))
