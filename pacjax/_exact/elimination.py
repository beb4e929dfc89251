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
    """The inverse of a chain's `system`: `(identity + upper) @ (identity + lower)`, with each row over its pivot."""

    lower: Float[Array, "P N N"]
    upper: Float[Array, "P N N"]
    pivots: Values

    def solve(self, right: Values) -> Values:
        """The `x` with `system(x) = right`."""
        half = right + _times("pij,jp->ip", self.lower, right)
        return (half + _times("pij,jp->ip", self.upper, half)) / self.pivots

    def solve_transposed(self, right: Values) -> Values:
        """The same for the transpose of `system`."""
        scaled = right / self.pivots
        half = scaled + _times("pji,jp->ip", self.upper, scaled)
        return half + _times("pji,jp->ip", self.lower, half)


class _Table(NamedTuple):
    moves: Float[Array, "P N N"]
    """Among the states that are left, discounted probabilities. The other rows and columns hold the factors."""
    leaving: Float[Array, "P N"]
    """For a state that is left, the discount's share plus the chance that the episode ends. For another, its pivot."""


def factorise(chain: AbstractChain) -> Factors:
    """Eliminate the states in turn. Whatever led to one is sent on to where it leads.

    JAX's own solvers subtract. They also call LAPACK on CPU, which would confine the job to one thread.
    """
    index = jnp.arange(len(chain.reward))

    def eliminate(k: Int[Array, ""], table: _Table) -> _Table:
        row = jax.lax.dynamic_index_in_dim(table.moves, k, 1, keepdims=False)
        column = jax.lax.dynamic_index_in_dim(table.moves, k, 2, keepdims=False)
        leaving = jax.lax.dynamic_index_in_dim(table.leaving, k, 1)
        is_later = index > k
        # XLA:CPU vectorises a product, but not a sum along rows.
        pivot = leaving + _times("pj,j->p", row, is_later.astype(row.dtype))[:, None]
        share = jnp.where(index == k, 0, column / pivot)
        row, share = stage((jnp.where(index == k, 0, row), share))
        # Earlier rows' earlier columns are final.
        changes = is_later[:, None] | is_later
        return _Table(
            moves=table.moves + jnp.where(changes, share[:, :, None] * row[:, None], 0),
            leaving=jnp.where(index == k, pivot, table.leaving + jnp.where(is_later, share * leaving, 0)),
        )

    leaving = jnp.broadcast_to(chain.discount.complement, chain.reward.shape)
    if chain.terminates:
        leaving = chain.system(jnp.ones_like(chain.reward))
    moves = chain.discount.value * chain.transitions()
    moves, pivots = jax.lax.fori_loop(0, len(index), eliminate, _Table(moves, leaving.T.astype(moves.dtype)))
    factors = moves / pivots[:, None]
    return Factors(lower=jnp.tril(factors, -1), upper=jnp.triu(factors, 1), pivots=pivots.T)


def _times(subscripts: str, matrix: Array, vector: Array) -> Array:
    return jnp.einsum(subscripts, matrix, vector, precision="highest")
