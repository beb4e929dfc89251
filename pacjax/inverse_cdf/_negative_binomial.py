"""Negative binomial quantiles for traced parameters, in a time that does not grow with the law's long tail.

A gamma law with the same three moments comes within a few counts of the answer. The tail a little further out is a beta
law's, since P(X <= k) = P(Beta(successes, k + 1) <= p). From there a short walk adds up masses inwards.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from pacjax.inverse_cdf._densities import Beta
from pacjax.inverse_cdf._gamma_beta import solved_gamma
from pacjax.inverse_cdf._noise import as_bits, share_above, share_below
from pacjax.inverse_cdf._solver import log_halves, log_tail

_TINY = 1e-15


class _Cut(NamedTuple):
    """The law, cut between k and k + 1."""

    k: Array
    tail: Array
    """The mass on the outer side of the cut."""
    log_mass: Array
    """Of the count on its inner side."""


@jax.jit
def solved_negative_binomial(noise: Array, successes: Array, p: Array, q: Array) -> Int[Array, "..."]:
    """The quantile, where q = 1 - p."""
    bits = as_bits(noise)
    is_upper = bits >= jnp.uint32(2**31)
    share = jnp.where(is_upper, share_above(bits), share_below(bits))
    outwards = jnp.where(is_upper, 1, -1).astype(share.dtype)
    is_zero = (successes == 0) | (q == 0)
    successes = jnp.maximum(successes, _TINY)
    q = jnp.maximum(q, _TINY)

    def log_ratio(k: Array) -> Array:
        """Of P(k + 1) to P(k)."""
        return jnp.log((k + successes) * q / (k + 1))

    def cut_at(k: Array) -> _Cut:
        density = Beta(successes, k + 1)
        d = jnp.log(p * (k + 1) / (q * successes))
        whole = jnp.logaddexp(*log_halves(density))
        log_next = density.log(d) - whole - jnp.log(k + 1)
        return _Cut(k, jnp.exp(log_tail(density, d, outwards) - whole), log_next - jnp.where(is_upper, log_ratio(k), 0))

    def is_inside(cut: _Cut) -> Array:
        """Whether the answer is beyond this cut."""
        return (cut.tail > share) & (is_upper | (cut.k > 0))

    def retreat(carry: tuple[_Cut, Array]) -> tuple[_Cut, Array]:
        cut, stride = carry
        return cut_at(jnp.where(is_inside(cut), jnp.maximum(cut.k + outwards * stride, 0), cut.k)), 4 * stride

    def can_advance(cut: _Cut) -> Array:
        return (cut.tail + jnp.exp(cut.log_mass) <= share) & (~is_upper | (cut.k > 0)) & (cut.k < cut.k + 1)

    def advance(cut: _Cut) -> _Cut:
        k = cut.k - outwards
        moved = _Cut(k, cut.tail + jnp.exp(cut.log_mass), cut.log_mass - outwards * log_ratio(k))
        return jax.tree.map(lambda new, old: jnp.where(can_advance(cut), new, old), moved, cut)

    guess = jnp.maximum(jnp.round(_three_moments(bits, successes, p, q)), 0)
    unknown = _Cut(guess, jnp.ones_like(guess), jnp.zeros_like(guess))
    outside, _ = jax.lax.while_loop(
        lambda carry: is_inside(carry[0]).any() | (carry[1] == 2), retreat, (unknown, jnp.array(2, guess.dtype))
    )
    cut = jax.lax.while_loop(lambda cut: can_advance(cut).any(), advance, outside)
    count = jnp.where(is_upper | (cut.tail > share), cut.k, cut.k + 1)
    return jnp.where(is_zero, 0, count).astype(jnp.int32)


def _three_moments(bits: Array, successes: Array, p: Array, q: Array) -> Array:
    """The quantile of a shifted gamma law with the same mean, variance and skewness."""
    shape = 4 * successes * q / (1 + q) ** 2
    scale = (1 + q) / (2 * p)
    shift = -successes * q / (1 + q)
    return shift + scale * solved_gamma(bits, shape)
