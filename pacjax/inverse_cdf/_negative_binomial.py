"""Negative binomial quantiles for traced parameters, in a time that does not grow with the law's long tail.

A gamma law with the same three moments comes within a few counts of the answer. The tail a little further out is a beta
law's, since P(X <= k) = P(Beta(successes, k + 1) <= p). From there a short walk adds up masses inwards.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from pacjax.inverse_cdf._densities import Beta
from pacjax.inverse_cdf._gamma_beta import solved_gamma
from pacjax.inverse_cdf._noise import as_bits, share_above, share_below
from pacjax.inverse_cdf._solver import log_share

_TINY = 1e-15


class _Cut(NamedTuple):
    """The law, cut between k and k + 1."""

    k: Array
    tail: Array
    """The mass on the outer side of the cut."""
    log_mass: Array
    """Of the count on its inner side."""


class _Retreat(NamedTuple):
    """The search for a cut that is further out than the answer."""

    cut: _Cut
    stride: Array
    is_inside: Array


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
    # From here on, floats skip whole numbers and a walk would stall.
    largest_whole = 2 / jnp.finfo(share.dtype).eps

    def log_ratio(k: Array) -> Array:
        """Of P(k + 1) to P(k)."""
        return jnp.log((k + successes) * q / (k + 1))

    def cut_at(k: Array) -> _Cut:
        density = Beta(successes, k + 1)
        d = jnp.log(p * (k + 1) / (q * successes))
        log_next = density.log(d) - density.log_whole() - jnp.log(k + 1)
        return _Cut(k, jnp.exp(log_share(density, d, outwards)), log_next - jnp.where(is_upper, log_ratio(k), 0))

    def retreat(search: _Retreat) -> _Retreat:
        k = jnp.maximum(search.cut.k + outwards * search.stride, 0)
        cut = cut_at(jnp.where(search.is_inside, k, search.cut.k))
        return _Retreat(cut, 4 * search.stride, (cut.tail > share) & (is_upper | (cut.k > 0)))

    def can_advance(cut: _Cut) -> Array:
        has_room = (~is_upper | (cut.k > 0)) & (cut.k < largest_whole)
        return has_room & (cut.tail + jnp.exp(cut.log_mass) <= share)

    def advance(cut: _Cut) -> _Cut:
        k = cut.k - outwards
        moved = _Cut(k, cut.tail + jnp.exp(cut.log_mass), cut.log_mass - outwards * log_ratio(k))
        return jax.tree.map(functools.partial(jnp.where, can_advance(cut)), moved, cut)

    guess = jnp.maximum(jnp.round(_three_moments(bits, successes, p, q)), 0)
    unknown = _Cut(guess, jnp.zeros_like(guess), jnp.zeros_like(guess))
    first = _Retreat(unknown, jnp.array(2, guess.dtype), jnp.ones(guess.shape, bool))
    outside = jax.lax.while_loop(lambda search: search.is_inside.any(), retreat, first).cut
    cut = jax.lax.while_loop(lambda cut: can_advance(cut).any(), advance, outside)
    # Only at k = 0 can a lower cut hold more than the share.
    count = jnp.where(is_upper | (cut.tail > share), cut.k, cut.k + 1)
    return jnp.where(is_zero, 0, count).astype(jnp.int32)


def _three_moments(bits: Array, successes: Array, p: Array, q: Array) -> Array:
    """The quantile of a shifted gamma law with the same mean, variance and skewness."""
    shape = 4 * successes * q / (1 + q) ** 2
    scale = (1 + q) / (2 * p)
    shift = -successes * q / (1 + q)
    return shift + scale * solved_gamma(bits, shape)
