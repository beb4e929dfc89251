"""The gamma and beta densities, in coordinates where they are log-concave for all shapes.

The coordinate d is the logarithm of a gamma variable, or the log-odds of a beta one, less its mode. The density is
scaled to 1 at d = 0. It is written as a sum of terms of one sign, so huge shapes lose no digits.
"""

import math
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

_LARGEST_EXPONENT = 80.0
"""Its exponential fits float32."""


class Side(NamedTuple):
    """How a density ends: further out than `start` it is exponential, to the working precision."""

    start: Array
    """A distance from the mode, outwards. It is negative if the mode is on this straight part."""
    rate: Array


class Density(Protocol):
    """A log-concave density with its mode at 0. It is a pytree of its shapes."""

    def log(self, d: Array) -> Array: ...

    def slope(self, d: Array) -> Array:
        """The derivative of `log`."""
        ...

    def sides(self) -> tuple[Side, Side]:
        """The lower and the upper."""
        ...

    def least_shape(self) -> Array:
        """The law is about as wide as its inverse if it is below 1, and else as its inverse square root."""
        ...


class Gamma(NamedTuple):
    """x^a exp(-x), at x = a exp(d)."""

    a: Array

    def log(self, d: Array) -> Array:
        return -self.a * _excess(jnp.minimum(d, self._end()))

    def slope(self, d: Array) -> Array:
        return -self.a * jnp.expm1(d)

    def sides(self) -> tuple[Side, Side]:
        lower = Side(jnp.log(self.a) + _digits(self.a), self.a)
        # The upper side never gets straight, but by this point nothing is left of it.
        upper = Side(self._end(), jnp.ones_like(self.a))
        return lower, upper

    def least_shape(self) -> Array:
        return self.a

    def value(self, d: Array) -> Array:
        return self.a * jnp.exp(d)

    def _end(self) -> Array:
        return _LARGEST_EXPONENT - jnp.log(jnp.maximum(self.a, 1))


class Beta(NamedTuple):
    """x^a (1 - x)^b, at x / (1 - x) = exp(d) a / b."""

    a: Array
    b: Array

    def log(self, d: Array) -> Array:
        total = self.a + self.b
        p = self.a / total
        q = self.b / total
        # Past the cap one exponential is all that counts, so its logarithm goes on in a straight line.
        beyond = jnp.maximum(jnp.maximum(-p * d, q * d) - _LARGEST_EXPONENT, 0)
        return -total * (jnp.log1p(q * _excess(-p * d - beyond) + p * _excess(q * d - beyond)) + beyond)

    def slope(self, d: Array) -> Array:
        fall = jnp.exp(-abs(d))
        weight = jnp.where(d < 0, self.a * fall + self.b, self.a + self.b * fall)
        return jnp.sign(d) * jnp.expm1(-abs(d)) * self.a * (self.b / weight)

    def sides(self) -> tuple[Side, Side]:
        mode = jnp.log(self.a) - jnp.log(self.b)
        bend = jnp.log(jnp.maximum(self.a + self.b, 1)) + _digits(self.a)
        return Side(bend + mode, self.a), Side(bend - mode, self.b)

    def least_shape(self) -> Array:
        return jnp.minimum(self.a, self.b)

    def value(self, d: Array) -> Array:
        fall = jnp.exp(jnp.where(d < 0, d, -d))
        successes = self.a * jnp.where(d < 0, fall, 1)
        failures = self.b * jnp.where(d < 0, 1, fall)
        # From the nearer end, so that rounding keeps the order.
        least = jnp.minimum(successes, failures) / (successes + failures)
        return jnp.where(successes < failures, least, 1 - least)


def _digits(like: Array) -> float:
    """The precision of an array, in natural logarithms."""
    return -math.log(np.finfo(like.dtype).eps)


def _excess(t: Array) -> Array:
    """exp(t) - 1 - t, without cancellation near 0."""
    is_small = abs(t) < 0.5
    small = jnp.where(is_small, t, 0)
    series = 0.0
    for order in range(8 if t.dtype == np.float32 else 15, 1, -1):
        series = series * small + 1 / math.factorial(order)
    return jnp.where(is_small, series * small * small, jnp.exp(t) - 1 - t)
