"""Numbers held to twice the precision of JAX's floats."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float


class Precise(NamedTuple):
    """The sum `rounded + rest`, where `rest` is what rounding took.

    Near a discount of 1, values dwarf the differences between them, and those differences choose the actions.
    """

    rounded: Float[Array, "*shape"]
    rest: Float[Array, "*shape"]

    @classmethod
    def of(cls, number: Float[Array, "*shape"]) -> "Precise":
        """A number that has no further digits."""
        return cls(number, jnp.zeros_like(number))

    def plus(self, term: Float[Array, "..."]) -> "Precise":
        """Add a term of any size, by Knuth's two-sum."""
        total = self.rounded + term
        added = total - self.rounded
        lost = (self.rounded - (total - added)) + (term - added) + self.rest
        rounded = total + lost
        return Precise(rounded, lost - (rounded - total))

    def minus(self, other: "Precise") -> Float[Array, "..."]:
        """The difference, rounded relative to itself."""
        return (self.rounded - other.rounded) + (self.rest - other.rest)

    def replaced(self, where: Bool[ArrayLike, "..."], number: Float[Array, "*shape"]) -> "Precise":
        """These numbers, with `number` in their place where the flag is set."""
        return Precise(jnp.where(where, number, self.rounded), jnp.where(where, 0, self.rest))
