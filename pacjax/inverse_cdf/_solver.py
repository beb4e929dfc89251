"""Quantiles of a log-concave density whose shapes are traced.

The mass of a tail is a Gauss-Legendre sum, whose cost does not depend on the shapes, as that of a series or a continued
fraction would. Its logarithm is concave, and Halley's method solves for it in two or three steps. `sign` is 1 for what
lies above a point, and -1 for what lies below.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pacjax._base.backend import on_cpu
from pacjax.inverse_cdf._densities import Density, Side

_MOST_STEPS = 30
_BISECTIONS = 9
"""They find a distance to within a few percent."""


class _Precision(NamedTuple):
    nodes: int
    depth: float
    """A tail is summed until its log density has fallen by this much."""
    residual: float
    """The search ends with the step from a log mass that is this close. What is left is about its cube."""


_PRECISIONS = {np.dtype("float32"): _Precision(24, 16.0, 1e-2), np.dtype("float64"): _Precision(96, 34.0, 1e-4)}


def log_tail(density: Density, d: Array, sign: Array) -> Array:
    """The logarithm of the mass on one side of `d`."""
    precision = _PRECISIONS[d.dtype]
    lower, upper = density.sides()
    ahead = Side(*(jnp.where(sign > 0, *pair) for pair in zip(upper, lower, strict=True)))
    behind = Side(*(jnp.where(sign > 0, *pair) for pair in zip(lower, upper, strict=True)))

    # From here on, positions are counted in the direction of the tail. Any cuts would do, so they have no gradient.
    start = sign * d
    top = jnp.maximum(start, 0)
    bend_start = jax.lax.stop_gradient(jnp.maximum(start, -behind.start))
    bend_end = jax.lax.stop_gradient(jnp.maximum(start, ahead.start))
    peak = jax.lax.stop_gradient(density.log(sign * top))
    faded = top + _distance(jax.lax.stop_gradient(density), sign * top, sign, peak - precision.depth)
    length = jnp.maximum(jnp.minimum(bend_end, faded) - bend_start, 0)

    # The straight parts on either side of the bend have closed forms. They are two more nodes, one at each end.
    rising = -jnp.expm1(-behind.rate * (bend_start - start)) / behind.rate
    falling = 1 / ahead.rate

    def add(total: Array, node: _Node) -> tuple[Array, None]:
        position = jnp.where(node.is_last, bend_end, bend_start + length * node.place)
        weight = jnp.where(node.is_first, rising, jnp.where(node.is_last, falling, length * node.weight))
        return total + weight * jnp.exp(density.log(sign * position) - peak), None

    nodes = _nodes(precision.nodes, d.dtype)
    total, _ = jax.lax.scan(add, jnp.zeros_like(length), nodes, unroll=1 if on_cpu() else 13)
    return peak + jnp.log(total)


def log_halves(density: Density) -> tuple[Array, Array]:
    """The logarithms of the masses below and above the mode."""
    least = density.least_shape()
    signs = jnp.array([-1, 1], least.dtype)
    below, above = jax.vmap(lambda sign: log_tail(density, jnp.zeros_like(least), sign))(signs)
    return below, above


@jax.custom_jvp
def quantile(density: Density, share: Array, sign: Array) -> Array:
    """The point with this share of the mass on the side of `sign`. The share is in (0, 1/2]."""
    below, above = log_halves(density)
    target = jnp.log(share) + jnp.logaddexp(below, above)
    residual = _PRECISIONS[share.dtype].residual

    def improve(search: _Search) -> _Search:
        mass = log_tail(density, search.d, sign)
        gap = mass - target
        hazard = jnp.exp(density.log(search.d) - mass)
        curvature = 1 + sign * density.slope(search.d) / hazard
        # Far from the root, Halley's correction is limited so that the step stays near Newton's.
        step = gap / hazard / jnp.clip(1 + gap * curvature / 2, 0.5, 2)
        d = jnp.where(search.is_open, search.d + sign * step, search.d)
        return _Search(d, search.is_open & (abs(gap) > residual), search.steps + 1)

    def goes_on(search: _Search) -> Array:
        return search.is_open.any() & (search.steps < _MOST_STEPS)

    first = _first_guess(density, share, sign, odds=sign * (above - below))
    return jax.lax.while_loop(goes_on, improve, _Search(first, jnp.ones(first.shape, bool), jnp.int32(0))).d


@quantile.defjvp
def _(primals: tuple[Density, Array, Array], tangents: tuple[Density, Array, Array]) -> tuple[Array, Array]:
    """By the implicit function theorem: the point moves so that its tail keeps its share."""
    density, share, sign = primals
    density_change, share_change, _ = tangents
    d = quantile(density, share, sign)

    def log_share(density: Density) -> tuple[Array, Array]:
        mass = log_tail(density, d, sign)
        return mass - jnp.logaddexp(*log_halves(density)), mass

    # Each partial derivative is taken forwards, so that a backward pass stores one array for it, and not one a node.
    shapes, structure = jax.tree.flatten(density)
    surplus = -share_change / share
    mass = None
    for index, change in enumerate(jax.tree.leaves(density_change)):
        unit = structure.unflatten(jnp.full_like(shape, place == index) for place, shape in enumerate(shapes))
        _, partial, mass = jax.jvp(log_share, (density,), (unit,), has_aux=True)
        surplus = surplus + partial * change
    return d, surplus * sign * jnp.exp(mass - density.log(d))


class _Search(NamedTuple):
    d: Array
    is_open: Array
    """A finished entry stays where it is, so that its result does not depend on the others."""
    steps: Array


class _Node(NamedTuple):
    place: np.ndarray
    weight: np.ndarray
    is_first: np.ndarray
    is_last: np.ndarray


def _nodes(count: int, dtype: np.dtype) -> _Node:
    """Gauss-Legendre on (0, 1), between two nodes that stand for the straight parts."""
    places, weights = np.polynomial.legendre.leggauss(count)
    order = np.arange(count + 2)
    return _Node(
        np.pad((places + 1) / 2, 1).astype(dtype), np.pad(weights / 2, 1).astype(dtype), order == 0, order > count
    )


def _first_guess(density: Density, share: Array, sign: Array, odds: Array) -> Array:
    """Where the density has fallen as much as the mass beyond must. That is exact for an exponential tail.

    `odds` is the logarithm of the mass on the mode's side of `sign`, over that on its other side.
    """
    outwards = -jax.nn.softplus(-odds) - jnp.log(share)
    backwards = -jax.nn.softplus(odds) - jnp.log1p(-share)
    side = jnp.where(outwards > 0, sign, -sign)
    fall = jnp.where(outwards > 0, outwards, backwards)
    return side * _distance(density, jnp.zeros_like(fall), side, -fall)


def _distance(density: Density, start: Array, sign: Array, level: Array) -> Array:
    """A little more than the distance from `start` to where the log density falls to `level`."""
    log_shape = jnp.log(density.least_shape())
    nearest = -jnp.maximum(log_shape / 2, 0) - 5
    furthest = -jnp.minimum(log_shape, log_shape / 2) + math.log(800)

    def halve(turn: Array, log_distance: Array) -> Array:
        nearer = log_distance - (furthest - nearest) / (2 << turn)
        return jnp.where(density.log(start + sign * jnp.exp(nearer)) <= level, nearer, log_distance)

    return jnp.exp(jax.lax.fori_loop(0, _BISECTIONS, halve, jnp.broadcast_to(furthest, level.shape)))
