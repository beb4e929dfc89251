"""The gamma and beta densities, in coordinates where they are log-concave for all shapes.

The coordinate d is the logarithm of a gamma variable, or the log-odds of a beta one, less its mode. The density is
scaled to 1 at d = 0. Its logarithm is a sum of terms of one sign, so huge shapes lose no digits. `sign` is 1 for the
side above the mode, and -1 for the side below.
"""

import math
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

_LARGEST_EXPONENT = 80.0
"""Its exponential fits float32."""
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)


class Straight(NamedTuple):
    """The end of one side, where the density is exponential to the working precision."""

    start: Array
    """A distance from the mode, outwards. It is negative if the mode is on this part."""
    rate: Array


class Bend(NamedTuple):
    """The first derivative of a log density, and the size of its second."""

    slope: Array
    curvature: Array


class Gamma(NamedTuple):
    """x^a exp(-x), at x = a exp(d)."""

    a: Array

    def value(self, d: Array) -> Array:
        return self.a * jnp.exp(d)

    def log(self, d: Array) -> Array:
        return -self.a * _excess(d)

    def log_whole(self) -> Array:
        """The logarithm of the integral."""
        return _log_whole(self.a)

    def bend(self, d: Array) -> Bend:
        return Bend(-self.a * (d + _excess(d)), self.value(d))

    def straight(self, sign: Array) -> Straight:
        log_mode = jnp.log(self.a)
        # The upper side never gets straight, but by this point nothing is left of it.
        nothing_left = _LARGEST_EXPONENT - jnp.maximum(log_mode, 0)
        return Straight(jnp.where(sign > 0, nothing_left, log_mode + _digits(self.a)), jnp.where(sign > 0, 1, self.a))

    def beyond(self, fall: Array, sign: Array) -> Array:
        """A distance by which the log density has fallen at least this much."""
        return _beyond_excess(fall / self.a, sign)


class Beta(NamedTuple):
    """x^a (1 - x)^b, at x / (1 - x) = exp(d) a / b. It has the methods of `Gamma`."""

    a: Array
    b: Array

    def value(self, d: Array) -> Array:
        successes, failures = self._odds(d)
        # From the nearer end, so that rounding keeps the order.
        least = jnp.where(successes < failures, successes, failures) / (successes + failures)
        return jnp.where(successes < failures, least, 1 - least)

    def log(self, d: Array) -> Array:
        p, q = self._means()
        # Past the cap one exponential is all that counts, so its logarithm goes on in a straight line.
        past_cap = jnp.maximum(jnp.maximum(-p * d, q * d) - _LARGEST_EXPONENT, 0)
        excess = q * _excess(jnp.minimum(-p * d, _LARGEST_EXPONENT)) + p * _excess(
            jnp.minimum(q * d, _LARGEST_EXPONENT)
        )
        return -(self.a + self.b) * (jnp.log1p(excess) + past_cap)

    def log_whole(self) -> Array:
        return _log_whole(self.a) + _log_whole(self.b) - _log_whole(self.a + self.b)

    def bend(self, d: Array) -> Bend:
        successes, failures = self._odds(d)
        total = successes + failures
        slope = jnp.sign(d) * jnp.expm1(-abs(d)) * self.a * (self.b / total)
        return Bend(slope, (self.a + self.b) * (successes / total) * (failures / total))

    def straight(self, sign: Array) -> Straight:
        mode = jnp.log(self.a) - jnp.log(self.b)
        from_even_odds = jnp.log(jnp.maximum(self.a + self.b, 1)) + _digits(self.a)
        return Straight(from_even_odds - sign * mode, jnp.where(sign > 0, self.b, self.a))

    def beyond(self, fall: Array, sign: Array) -> Array:
        p, q = self._means()
        excess = jnp.expm1(fall / (self.a + self.b))
        # Either term of `log` is enough by itself.
        return jnp.minimum(_beyond_excess(excess / p, sign) / q, _beyond_excess(excess / q, -sign) / p)

    def _means(self) -> tuple[Array, Array]:
        """Of x and of 1 - x."""
        return self.a / (self.a + self.b), self.b / (self.a + self.b)

    def _odds(self, d: Array) -> tuple[Array, Array]:
        """Numbers in the proportion of x to 1 - x, which do not overflow."""
        fall = jnp.exp(jnp.where(d < 0, d, -d))
        return self.a * jnp.where(d < 0, fall, 1), self.b * jnp.where(d < 0, 1, fall)


Density: TypeAlias = Gamma | Beta


def _digits(like: Array) -> float:
    """The precision of an array, in natural logarithms."""
    return -math.log(np.finfo(like.dtype).eps)


def _excess(t: Array) -> Array:
    """exp(t) - 1 - t, without cancellation near 0."""
    series = 0.0
    for order in range(7 if t.dtype == np.float32 else 14, 1, -1):
        series = series * t + 1 / math.factorial(order)
    return jnp.where(abs(t) < 0.5, series * t * t, jnp.exp(t) - 1 - t)


def _beyond_excess(excess: Array, sign: Array) -> Array:
    """A distance from 0, a little more than it takes for `_excess` to reach this."""
    root = jnp.sqrt(2 * excess)
    return jnp.where(sign > 0, jnp.log1p(excess + root), excess + jnp.minimum(root, 1))


def _log_whole(a: Array) -> Array:
    """log(Gamma(a) exp(a) / a^a). `lgamma` would lose its digits to the other two factors."""
    shifts = 3 if a.dtype == np.float32 else 10
    correction = 0.0
    for coefficient in reversed(_STIRLING):
        correction = correction / (a + shifts) ** 2 + coefficient
    correction = correction / (a + shifts)
    # Stirling's series needs a large argument. Each of these terms takes it one back.
    for shift in range(1, shifts):
        correction = correction + (a + shift + 0.5) * jnp.log1p(1 / (a + shift)) - 1
    return correction + a * jnp.log1p(1 / a) - 1 + jnp.log(jnp.sqrt(2 * math.pi * (a + 1)) / a)
