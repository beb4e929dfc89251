"""Tails and quantiles of a log-concave density whose shapes are traced.

A march starts so far out that a rough estimate of the mass beyond will do, and adds Gauss-Legendre panels inwards.
Their number does not grow with the shapes, as the terms of a series or a continued fraction would. For a quantile,
Halley's method on the logarithm of the mass aims each panel, and three or four reach it.

`sign` is 1 for the mass above a point, and -1 for that below. A position is `sign * d`, so it grows outwards.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pacjax._base.backend import on_cpu
from pacjax._base.checks import refuse_gradient
from pacjax.inverse_cdf._densities import Bend, Density

_MOST_PANELS = 64
_NO_SECOND_DERIVATIVE = "A gamma or beta draw with traced shapes has only first derivatives."


class _Precision(NamedTuple):
    nodes: int
    depth: float
    """A march starts where the logarithm of the mass is this much below its goal's."""
    residual: float
    """It ends with Halley's step from a logarithm that is this close, which leaves about its cube."""


_PRECISIONS = {np.dtype("float32"): _Precision(8, 8.0, 1e-2), np.dtype("float64"): _Precision(16, 24.0, 1e-4)}


class _March(NamedTuple):
    position: Array
    log_mass: Array
    """Of all that is further out."""


class _Plan(NamedTuple):
    march: _March
    step: Array
    needs_panel: Array
    panels: Array
    """How many have been added."""


_Aim = Callable[[_March, Bend], tuple[Array, Array]]
"""Gives the step inwards that is wanted, and whether it needs no panel because it is the last."""


def log_share(density: Density, d: Array, sign: Array) -> Array:
    """The logarithm of the share of the law on one side of `d`. It can be differentiated forwards by the shapes."""
    goal = sign * d

    def aim(march: _March, bend: Bend) -> tuple[Array, Array]:
        return march.position - goal, march.position <= goal

    fall = -density.log(sign * jnp.maximum(goal, 0))
    start = _start(density, sign, fall + _PRECISIONS[d.dtype].depth + 2)
    # Only the straight part can start inside the goal, and there the mass is exponential too.
    log_mass = start.log_mass - density.straight(sign).rate * jnp.maximum(goal - start.position, 0)
    end = _march(density, sign, _March(jnp.maximum(goal, start.position), log_mass), aim)
    return end.log_mass - density.log_whole()


@jax.custom_jvp
def quantile(density: Density, share: Array, sign: Array) -> Array:
    """The point with this share of the law on the side of `sign`. The share is in (0, 1/2]."""
    precision = _PRECISIONS[share.dtype]
    log_whole = density.log_whole()
    goal = jnp.log(share) + log_whole

    def aim(march: _March, bend: Bend) -> tuple[Array, Array]:
        gap = goal - march.log_mass
        hazard = jnp.exp(density.log(sign * march.position) - march.log_mass)
        # Far from the goal, Halley's correction is limited so that the step stays near Newton's.
        correction = jnp.clip(1 - gap * (1 + sign * bend.slope / hazard) / 2, 0.5, 2)
        return gap / hazard / correction, abs(gap) < precision.residual

    # Outwards from the mode, the mass falls at least as fast as the density. A long other side may hold most of it.
    rate = density.straight(sign).rate
    other_side = jnp.maximum(log_whole + jnp.log(jnp.minimum(rate, 1)) - 1, 0)
    start = _start(density, sign, jnp.maximum(-jnp.log(share) - other_side, 0) + precision.depth)
    # Only the straight part can start inside the goal, and there the mass is exponential too.
    position = start.position + jnp.maximum(start.log_mass - goal, 0) / rate
    return sign * _march(density, sign, _March(position, jnp.minimum(start.log_mass, goal)), aim).position


@quantile.defjvp
def _(primals: tuple[Density, Array, Array], tangents: tuple[Density, Array, Array]) -> tuple[Array, Array]:
    """By the implicit function theorem: the point moves so that its tail keeps its share."""
    density, share, sign = primals
    density_change, share_change, _ = tangents
    d = quantile(density, share, sign)
    density = refuse_gradient(density, _NO_SECOND_DERIVATIVE)
    point = refuse_gradient(d, _NO_SECOND_DERIVATIVE)
    surplus = -share_change / share
    # Each partial derivative is taken forwards, so that a backward pass need not go through the loop.
    for index, change in enumerate(density_change):
        unit = density._make(jnp.full_like(shape, place == index) for place, shape in enumerate(density))
        _, partial = jax.jvp(lambda density: log_share(density, point, sign), (density,), (unit,))
        surplus = surplus + partial * change
    return d, sign * surplus * jnp.exp(jnp.log(share) + density.log_whole() - density.log(d))


def _start(density: Density, sign: Array, fall: Array) -> _March:
    """Where the log density has fallen this much, or where it gets straight if that comes first."""
    straight = density.straight(sign)
    bound = jnp.minimum(density.beyond(fall, sign), straight.start)
    # On a concave function, Newton's step from outside stays outside.
    closer = bound + jnp.minimum(fall + density.log(sign * bound), 0) / abs(density.bend(sign * bound).slope)
    is_straight = ~(closer < straight.start) | (straight.start <= 0)
    position = jax.lax.stop_gradient(jnp.where(is_straight, straight.start, closer))

    # Birnbaum's estimate of a Gaussian's density over its tail, for the Gaussian with this slope and curvature.
    slope, curvature = density.bend(sign * position)
    hazard = jnp.where(is_straight, straight.rate, (abs(slope) + jnp.sqrt(slope**2 + 4 * curvature)) / 2)
    return _March(position, density.log(sign * position) - jnp.log(hazard))


def _march(density: Density, sign: Array, start: _March, aim: _Aim) -> _March:
    """Take the steps that `aim` wants, cut to what a panel can sum. A finished entry stays, whatever the others do."""
    straight_from = -density.straight(-sign).start

    def planned(march: _March, panels: Array) -> _Plan:
        bend = density.bend(sign * march.position)
        wanted, is_last = aim(march, bend)
        width = _width(bend, is_straight=march.position < straight_from)
        step = jax.lax.stop_gradient(jnp.where(is_last, wanted, jnp.minimum(wanted, width)))
        return _Plan(march, step, ~is_last & ~jnp.isnan(wanted), panels)

    def advance(plan: _Plan) -> _Plan:
        moved = _March(plan.march.position - plan.step, _add_panel(density, sign, plan.march, plan.step))
        return planned(jax.tree.map(functools.partial(jnp.where, plan.needs_panel), moved, plan.march), plan.panels + 1)

    def goes_on(plan: _Plan) -> Array:
        return plan.needs_panel.any() & (plan.panels < _MOST_PANELS)

    last = jax.lax.while_loop(goes_on, advance, planned(start, jnp.int32(0)))
    # No valid input is known to use up the panels. One that did must not pass for an answer.
    return _March(jnp.where(last.needs_panel, jnp.nan, last.march.position - last.step), last.march.log_mass)


def _width(bend: Bend, is_straight: Array) -> Array:
    """How long a panel may be. The limits are for an exponential, a Gaussian, and a curvature that grows as exp(d)."""
    curved = jnp.minimum(4 * jax.lax.rsqrt(bend.curvature), 2.5 + 0.5 * jnp.log1p(1 / bend.curvature))
    return jnp.minimum(11 / abs(bend.slope), jnp.where(is_straight, jnp.inf, curved))


def _add_panel(density: Density, sign: Array, march: _March, step: Array) -> Array:
    """The logarithm of the mass after a step inwards."""
    places, weights = np.polynomial.legendre.leggauss(_PRECISIONS[step.dtype].nodes)
    # The step as it is once the position is rounded.
    half = (march.position - (march.position - step)) / 2

    def add(total: Array, node: Array) -> tuple[Array, None]:
        place, weight = node
        return total + weight * jnp.exp(density.log(sign * (march.position - half * place)) - march.log_mass), None

    nodes = jnp.asarray(np.stack([places + 1, weights], 1), step.dtype)
    total, _ = jax.lax.scan(add, jnp.zeros_like(step), nodes, unroll=not on_cpu())
    return march.log_mass + jnp.log1p(half * total)
