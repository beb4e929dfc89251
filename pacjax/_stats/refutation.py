"""Tests of what was declared about samples. A true declaration passes them however heavy its tails are.

Samples are declared to be `X = M + N`, with M in `[low, high]`, and N of mean 0 and standard deviation at most
`noise`. In units of `noise`, each of these has a mean of at most 1, for any rate c > 0 and stake s in [0, 1]:

    exp(psi(c * (X - high)) - c^2 / 2)    since X - high <= N, and exp(psi(z)) <= 1 + z + z^2 / 2
    exp(psi(c * (low - X)) - c^2 / 2)     likewise
    1 - s + s * D^2                       with D the distance from X to [low, high], which is at most |N|

So has a product over independent samples. By Markov's inequality it reaches `exp(level)` with probability at most
`exp(-level)`.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from pacjax._base.checks import Numbers, module_of
from pacjax._stats.summary import influence

FALSE_ALARM = 1e-10
"""The most probability with which one round of samples refutes a true declaration."""
_PRODUCTS = 4
_LEVEL = math.log(_PRODUCTS / FALSE_ALARM)
_LEAST_RATE = 1 / 32
"""With smaller rates, a huge sample would notice that noise of 32 bits is not quite the declared law."""


class Declaration(NamedTuple):
    """Samples lie in `[low, high]`, but for noise of at most this standard deviation if there is any."""

    low: Float[Numbers, "*players"]
    high: Float[Numbers, "*players"]
    noise: Float[Numbers, "*players"] | None


class LogProducts(NamedTuple):
    """The logarithms of the products above. The last has two stakes."""

    too_high: Float[Numbers, "..."]
    too_low: Float[Numbers, "..."]
    often_far: Float[Numbers, "..."]
    seldom_very_far: Float[Numbers, "..."]


class Evidence(NamedTuple):
    """What samples say against a declaration. That of no samples is all zero."""

    outside: Float[Numbers, "..."]
    """How far a sample lay outside the values that are possible: infinitely far, if it was not finite."""
    logs: LogProducts | None

    @np.errstate(all="ignore")
    def merged(self, axis: int) -> "Evidence":
        """The evidence of the samples along an axis, together."""
        return Evidence(self.outside.max(axis), jax.tree.map(lambda log: log.sum(axis), self.logs))


@np.errstate(all="ignore")
def evidence_of(
    samples: Float[Numbers, "..."], counted: Bool[Numbers, "..."], declared: Declaration, n: Float[Numbers, ""]
) -> Evidence:
    """The evidence of each sample alone. The tests are tuned for `n` samples in all, and valid for any number."""
    xp = module_of(samples, counted, declared, n)
    distance = xp.maximum(xp.maximum(declared.low - samples, samples - declared.high), 0)
    if declared.noise is None:
        each = Evidence(xp.where(xp.isfinite(samples), distance, np.inf), None)
    else:
        logs = _log_factors(samples, distance, declared, declared.noise, n)
        each = Evidence(xp.where(xp.isfinite(samples), xp.zeros_like(samples), np.inf), logs)
    return jax.tree.map(lambda x: xp.where(counted, x, 0), each)


def _log_factors(samples: Numbers, distance: Numbers, declared: Declaration, noise: Numbers, n: Numbers) -> LogProducts:
    xp = module_of(samples, declared, n)
    # One part in a hundred is for rounding. A noise of zero is refuted by any distance.
    noise = xp.maximum(1.01 * noise, np.finfo(samples.dtype).tiny)
    rate = xp.clip(xp.sqrt(2 * _LEVEL / n), _LEAST_RATE, 1)
    excess = (distance / noise) ** 2 - 1
    return LogProducts(
        too_high=xp.asarray(influence(rate * ((samples - declared.high) / noise))) - rate**2 / 2,
        too_low=xp.asarray(influence(rate * ((declared.low - samples) / noise))) - rate**2 / 2,
        often_far=xp.log1p(rate / 2 * excess),
        seldom_very_far=xp.log1p(xp.minimum(_LEVEL / n, 0.5) * excess),
    )


def refuting_level(means: int) -> float:
    """The logarithm at which a product refutes the declaration, when this many means are tested at once."""
    return _LEVEL + math.log(means)
