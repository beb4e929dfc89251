"""Laws on 0, 1, ...: a table for constant parameters, and a walk along the masses for traced ones."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from pacjax._base.checks import ArrayInput, Numbers, is_traced, namespace, real_dtype, require
from pacjax.inverse_cdf._continuous import unit_exponential
from pacjax.inverse_cdf._negative_binomial import solved_negative_binomial
from pacjax.inverse_cdf._noise import as_bits, discrete_noise
from pacjax.inverse_cdf._parameters import as_constant, broadcasting, discrete_parameter, is_share, probability, tested
from pacjax.inverse_cdf._steps import Steps, stairs_from_ratio, steps_of
from pacjax.inverse_cdf._walk import Ratio, invert_unimodal

_LARGEST_COUNT = 2**24
"""Counts are held in floats, and float32 has every integer up to here."""
_LARGEST_INT32 = 2.0**31 - 128
"""The largest that float32 holds."""
_MOST_TABLES = 256
_MOST_ENTRIES = 2**20
"""Laws that are more, or whose tables would be larger, are treated as if they were traced."""


@broadcasting
def geometric(u: ArrayInput, p: ArrayInput) -> Int[Array, "..."]:
    """The number of trials up to and including the first success.

    Args:
        u: the noise.
        p: the probability of success.

    Returns:
        One of 1, 2, ...

    Raises:
        ValueError: if `p` is outside [2e-8, 1]. Below that, draws would not fit in 32 bits.

    Examples:
        >>> print(pj.inverse_cdf.geometric([0.4, 0.9], 0.5))
        [1 4]
    """
    noise = discrete_noise(u, p)
    chance = discrete_parameter("p", p, _is_success_chance, "in [2e-8, 1]")
    wait = unit_exponential(noise) / -jnp.log1p(-chance)
    # At u = 1 the wait is infinite, and the count must not wrap.
    return 1 + jnp.floor(jnp.minimum(wait, _LARGEST_INT32)).astype(jnp.int32)


@broadcasting
def poisson(u: ArrayInput, rate: ArrayInput) -> Int[Array, "..."]:
    """A Poisson count. If `rate` is traced, a draw takes time of the order of its square root.

    Args:
        u: the noise.
        rate: the mean.

    Returns:
        One of 0, 1, ...

    Raises:
        ValueError: if `rate` is outside [0, 1e7].

    Examples:
        >>> print(pj.inverse_cdf.poisson([0.01, 0.5, 0.99], 4))
        [0 4 9]
    """
    noise = discrete_noise(u, rate)
    rates = _Parameter("rate", rate, _is_poisson_rate, "in [0, 1e7]")
    steps = _table(_poisson_law, rates)
    if steps is not None:
        return steps.draw(as_bits(noise))
    return _walked(_poisson_law, noise, discrete_parameter(*rates))


@broadcasting
def binomial(u: ArrayInput, trials: ArrayInput, p: ArrayInput) -> Int[Array, "..."]:
    """The number of successes. With traced parameters, a draw takes time of the order of its standard deviation.

    Args:
        u: the noise.
        trials: the number of trials.
        p: the probability that one succeeds.

    Returns:
        One of 0 .. trials.

    Raises:
        ValueError: if `p` is outside [0, 1], or `trials` is not a whole number from 0 to 2^24 - 1.

    Examples:
        >>> print(pj.inverse_cdf.binomial([0.01, 0.5, 0.99], 10, 0.5))
        [1 5 9]
    """
    noise = discrete_noise(u, trials, p)
    counts = _Parameter("trials", trials, _is_count, "a whole number below 2^24")
    steps = _table(_binomial_law, counts, _Parameter("p", p, is_share, "in [0, 1]"))
    if steps is not None:
        return steps.draw(as_bits(noise))
    return _walked(_binomial_law, noise, tested(*counts), probability(p))


@broadcasting
def negative_binomial(u: ArrayInput, successes: ArrayInput, p: ArrayInput) -> Int[Array, "..."]:
    """The number of failures before so many successes: a count that varies more than a Poisson one.

    For a mean m and a variance v > m, `p` is m / v and `successes` is m^2 / (v - m). They are SciPy's `n` and `p`.

    Args:
        u: the noise.
        successes: it need not be whole.
        p: the probability that a trial succeeds.

    Returns:
        One of 0, 1, ...

    Raises:
        ValueError: if `successes` is outside [0, 1e15], `p` is outside [1e-6, 1], or the mean is above 1e7.

    Examples:
        >>> print(pj.inverse_cdf.negative_binomial([0.01, 0.6, 0.99], 4, 0.5))
        [ 0  4 13]
    """
    noise = discrete_noise(u, successes, p)
    sizes = _Parameter("successes", successes, _is_dispersion, "in [0, 1e15]")
    chances = _Parameter("p", p, _is_trial_chance, "in [1e-6, 1]")
    if is_traced((successes, p)):
        size, chance = _with_mean_in_range(discrete_parameter(*sizes), discrete_parameter(*chances))
        return solved_negative_binomial(noise, size, chance, 1 - chance)

    size, chance = _with_mean_in_range(as_constant(*sizes), as_constant(*chances))
    steps = _constant_table(_negative_binomial_law, size, chance)
    if steps is not None:
        return steps.draw(as_bits(noise))
    return solved_negative_binomial(noise, *(np.asarray(x, real_dtype()) for x in (size, chance, 1 - chance)))


class _Parameter(NamedTuple):
    name: str
    value: ArrayInput
    good: Callable[[Numbers], Numbers]
    wanted: str


class _Law(NamedTuple):
    """Masses that rise up to `mode`, and then fall."""

    mode: Numbers
    ratio: Ratio


def _poisson_law(rate: Numbers) -> _Law:
    return _Law(namespace(rate).floor(rate), lambda k: (rate, k + 1))


def _binomial_law(trials: Numbers, p: Numbers) -> _Law:
    xp = namespace(trials, p)
    return _Law(xp.minimum(xp.floor((trials + 1) * p), trials), lambda k: ((trials - k) * p, (k + 1) * (1 - p)))


def _negative_binomial_law(successes: Numbers, p: Numbers) -> _Law:
    mode = np.floor(np.maximum(successes - 1, 0) * (1 - p) / p)
    return _Law(mode, lambda k: ((k + successes) * (1 - p), k + 1))


@functools.partial(jax.jit, static_argnums=0)
def _walked(law: Callable[..., _Law], noise: Array, *parameters: Array) -> Int[Array, "..."]:
    mode, ratio = law(*parameters)
    return invert_unimodal(noise, jnp.asarray(mode), ratio)


def _table(law: Callable[..., _Law], *parameters: _Parameter) -> Steps | None:
    """The table, if the parameters are constants. They are rounded as they would be if they were traced."""
    if is_traced([parameter.value for parameter in parameters]):
        return None
    return _constant_table(law, *(as_constant(*parameter).astype(real_dtype()) for parameter in parameters))


def _constant_table(law: Callable[..., _Law], *parameters: Numbers) -> Steps | None:
    arrays = np.broadcast_arrays(*parameters)
    if not 0 < arrays[0].size <= _MOST_TABLES:
        return None
    return _cached_table(law, tuple(zip(*(array.ravel().tolist() for array in arrays), strict=True)), arrays[0].shape)


@functools.lru_cache(maxsize=64)
def _cached_table(
    law: Callable[..., _Law], rows: tuple[tuple[float, ...], ...], shape: tuple[int, ...]
) -> Steps | None:
    laws = []
    for row in rows:
        mode, ratio = law(*map(np.float64, row))
        stairs = stairs_from_ratio(int(mode), ratio, most=_MOST_ENTRIES // len(rows))
        if stairs is None:
            return None
        laws.append(stairs)
    return steps_of(laws, shape)


def _with_mean_in_range(successes: Numbers, p: Numbers) -> tuple[Numbers, Numbers]:
    mean = successes * (1 - p) / p
    return require((successes, p), mean <= 1e7, "The mean must be at most 1e7, not {value:g}.", mean)


def _is_dispersion(successes: Numbers) -> Numbers:
    return (successes >= 0) & (successes <= 1e15)


def _is_trial_chance(p: Numbers) -> Numbers:
    return (p >= np.float32(1e-6)) & (p <= 1)


def _is_success_chance(p: Numbers) -> Numbers:
    return (p >= 2e-8) & (p <= 1)


def _is_poisson_rate(rate: Numbers) -> Numbers:
    return (rate >= 0) & (rate <= 1e7)


def _is_count(trials: Numbers) -> Numbers:
    return (trials >= 0) & (trials < float(_LARGEST_COUNT)) & (trials % 1 == 0)
