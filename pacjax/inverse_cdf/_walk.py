"""Quantiles of a law on 0, 1, ... whose parameters are traced, by a walk along its masses."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from pacjax.inverse_cdf._noise import share_above, share_below

NEGLIGIBLE = 1e-13
"""The mass, relative to the mode's, at which a tail is cut off: far below what 32 bits of noise can reach."""

Ratio = Callable[[Any], tuple[Any, Any]]
"""From k to P(k + 1) / P(k), as a numerator and a denominator, either of which may be zero."""


class _Position(NamedTuple):
    """A point on a walk along a law on 0, 1, ... Masses are relative to the mode's, so none overflows."""

    k: Array
    mass: Array
    total: Array
    """The sum of the masses that the walk has met."""


def _walk(
    start: _Position, ratio: Ratio, upward: Array | bool, wanted: Callable[[_Position, _Position], Array]
) -> _Position:
    """Move each entry by one, again and again, while `wanted(here, there)`."""

    def step(carry: tuple[_Position, Array]) -> tuple[_Position, Array]:
        here, _ = carry
        top, bottom = ratio(jnp.where(upward, here.k, here.k - 1))
        mass = here.mass * jnp.where(upward, top, bottom) / jnp.where(upward, bottom, top)
        there = _Position(k=jnp.where(upward, here.k + 1, here.k - 1), mass=mass, total=here.total + mass)
        moves = wanted(here, there)
        return jax.tree.map(functools.partial(jnp.where, moves), there, here), moves

    def any_moved(carry: tuple[_Position, Array]) -> Array:
        _, moved = carry
        return moved.any()

    end, _ = jax.lax.while_loop(any_moved, step, (start, jnp.ones(start.k.shape, bool)))
    return end


def invert_unimodal(noise: Array, mode: Array, ratio: Ratio) -> Int[Array, "..."]:
    """Invert a law on 0, 1, ... whose masses rise up to `mode` and then fall.

    The search adds them up from the nearer tail inwards, small ones first, which keeps rare values accurate.
    """

    def matters(here: _Position, there: _Position) -> Array:
        return there.mass > NEGLIGIBLE

    peak = _Position(k=mode, mass=jnp.ones_like(mode), total=jnp.zeros_like(mode))
    lowest = _walk(peak, ratio, upward=False, wanted=matters)
    highest = _walk(peak, ratio, upward=True, wanted=matters)
    whole = lowest.total + 1 + highest.total

    upward = share_below(noise) * whole < lowest.total + 0.5
    target = jnp.where(upward, share_below(noise), share_above(noise)) * whole
    mass = jnp.where(upward, lowest.mass, highest.mass)
    tail = _Position(k=jnp.where(upward, lowest.k, highest.k), mass=mass, total=mass)

    def falls_short(here: _Position, there: _Position) -> Array:
        from_below = (here.total <= target) & (here.k < mode)
        from_above = (here.total < target) & (here.k > mode)
        return jnp.where(upward, from_below, from_above)

    return _walk(tail, ratio, upward=upward, wanted=falls_short).k.astype(jnp.int32)
