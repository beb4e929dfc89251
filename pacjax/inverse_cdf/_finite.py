"""Laws on a few outcomes."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from pacjax._base.checks import ArrayInput, as_array, as_count, refuse_gradient
from pacjax._sampling import distribution
from pacjax.inverse_cdf._bisection import passed
from pacjax.inverse_cdf._noise import as_bits, discrete_noise, scaled_bits, share_above, share_below
from pacjax.inverse_cdf._parameters import NO_GRADIENT, broadcasting, probability


@broadcasting
def bernoulli(u: ArrayInput, p: ArrayInput) -> Bool[Array, "..."]:
    """A coin.

    Args:
        u: the noise.
        p: the probability of True.

    Returns:
        True in the top share `p` of the noise.

    Raises:
        ValueError: if `p` is outside [0, 1].

    Examples:
        >>> print(pj.inverse_cdf.bernoulli([0.5, 0.8], 0.3))
        [False  True]
    """
    noise = discrete_noise(u, p)
    chance = probability(p)
    # Compare from the nearer end, where floats are finest.
    return jnp.where(chance < 0.5, share_above(noise) <= chance, share_below(noise) >= 1 - chance) & (chance > 0)


def integer(u: ArrayInput, count: int) -> Int[Array, "..."]:
    """One of 0 .. count - 1, equally likely.

    Args:
        u: the noise.
        count: how many values there are.

    Returns:
        The whole part of `u * count`.

    Raises:
        ValueError: if `count` is not between 1 and 65,536.

    Examples:
        >>> print(pj.inverse_cdf.integer([0.1, 0.6, 0.99], 6))
        [0 3 5]
    """
    count = as_count("count", count, most=2**16)
    return scaled_bits(as_bits(discrete_noise(u)), count).astype(jnp.int32)


@broadcasting
def categorical(u: ArrayInput, probabilities: ArrayInput) -> Int[Array, "..."]:
    """One of several outcomes. For a law that never changes, `Table` is faster.

    Args:
        u: the noise.
        probabilities: of shape `(..., outcomes)`.

    Returns:
        An index along the last axis of `probabilities`.

    Raises:
        ValueError: if a probability is negative, or they do not sum to 1.

    Examples:
        >>> print(pj.inverse_cdf.categorical([0.1, 0.6], [0.5, 0.0, 0.5]))
        [0 2]
    """
    chances = refuse_gradient(as_array("probabilities", probabilities), NO_GRADIENT)
    thresholds = distribution.checked(chances, "The probabilities of a categorical draw").thresholds
    return passed(thresholds, as_bits(discrete_noise(u, chances))).astype(jnp.int32)


class Table(eqx.Module):
    """A fixed law on 0, 1, ..., checked and prepared once. `table(u)` is `categorical(u, probabilities)`, but faster.

    Build it outside `step`.

    Args:
        probabilities: of shape `(outcomes,)`.

    Attributes:
        law: the probabilities, and the thresholds that the noise is compared with.

    Raises:
        ValueError: if a probability is negative, or they do not sum to 1.

    Examples:
        >>> demand = pj.inverse_cdf.Table([0.2, 0.5, 0.3])
        >>> print(demand([0.1, 0.5, 0.9]))
        [0 1 2]
    """

    law: distribution.Distribution

    def __init__(self, probabilities: ArrayInput) -> None:
        chances = refuse_gradient(as_array("probabilities", probabilities), NO_GRADIENT)
        if chances.ndim != 1:
            raise ValueError(f"probabilities must be a vector, not of shape {chances.shape}.")
        self.law = distribution.checked(chances, "The probabilities of a table")

    def __call__(self, u: ArrayInput) -> Int[Array, "..."]:
        """Draw from the law.

        Args:
            u: the noise.

        Returns:
            The outcome at the quantile `u`.
        """
        return passed(self.law.thresholds, as_bits(discrete_noise(u))).astype(jnp.int32)
