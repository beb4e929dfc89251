"""Random rewards for tabular models. Pass one wherever an array of rewards is accepted.

Parameters are scalars, or tables of any shape that the model accepts for rewards. Tables share their first axes: one
of shape `(S,)` beside one of shape `(S, A)` has an entry for each state.
"""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, UInt32

from pacjax import inverse_cdf
from pacjax._base.checks import (
    ArrayInput,
    Numbers,
    as_array,
    as_switch,
    is_traced,
    namespace,
    real_dtype,
    require,
    within,
)
from pacjax._base.compiling import compiled
from pacjax._base.functions import Pure, assemble
from pacjax._stats import quadrature

__all__ = ["Random", "bernoulli", "normal", "pareto", "symmetric_pareto", "uniform"]

_EVALUATIONS = 2**22
"""About how often the check of a user's law calls its quantile function, over all the entries of its tables."""


class Random(eqx.Module):
    """The reward `quantile(u, *parameters)`, with `u` uniform on (0, 1). It may be unbounded.

    Exact values rest on `mean`. Certificates rest on `bounds`, or without them simulate `mean` in place of the reward.
    Those that must draw it use `variance`. Unless a table is traced, each entry of these is tested against the quantile
    function, on a grid that spans the noise. For up to 1,000 entries the grid shows an error in the mean of about a
    thousandth of the reward's range; for more it is coarser.

    Args:
        quantile: the inverse CDF, as a pure JAX function of scalars.
        parameters: its parameters.
        mean: the expected reward.
        variance: the reward's variance or a bound on it, if known.
        bounds: `(low, high)`, if the reward is bounded. Certificates then draw the reward, and use these.
        bits: hand `quantile` raw `uint32` bits, as `Simulator` can.

    Attributes:
        mean: the expected reward.
        std: the square root of `variance`, or `None`.
        bounds: `(low, high)`, or `None`.

    Raises:
        ValueError: if the quantile function contradicts `mean`, `variance` or `bounds`, or the tables' first axes
            differ.

    Examples:
        >>> squared = pj.rewards.Random(lambda u, top: top * u**2, 6.0, mean=2.0, bounds=(0, 6))
        >>> print(pj.solve(pj.MDP([[[1.0]]], squared, discount=0.5)).value)
        4.0
        >>> pj.rewards.Random(lambda u, top: top * u**2, 6.0, mean=3.0)
        Traceback (most recent call last):
        ValueError: mean is too high: the quantile function gives at most 2.00...
    """

    quantile: Pure
    parameters: tuple[Numbers, ...]
    mean: Numbers
    std: Numbers | None
    bounds: tuple[Numbers, Numbers] | None
    bits: bool = eqx.field(static=True)

    def __init__(
        self,
        quantile: Callable[..., ArrayLike],
        *parameters: ArrayInput,
        mean: ArrayInput,
        variance: ArrayInput = None,
        bounds: ArrayInput = None,
        bits: bool = False,
    ) -> None:
        self.quantile = Pure("quantile", quantile)
        self.parameters = tuple(_as_table("A reward parameter", parameter) for parameter in parameters)
        self.mean = _as_table("mean", mean)
        self.std = None if variance is None else _root_of(variance)
        self.bounds = None if bounds is None else _as_bounds(bounds)
        self.bits = as_switch("bits", bits)
        _common_shape(*self.parameters, self.mean, self.std, *(self.bounds or ()))
        _check_declarations(self)

    @property
    def variance(self) -> Numbers | None:
        """The square of `std`, or `None`."""
        return None if self.std is None else self.std**2


def normal(mean: ArrayInput, std: ArrayInput) -> Random:
    """Gaussian rewards.

    Args:
        mean: the expected reward.
        std: its standard deviation.

    Returns:
        Rewards for a tabular model.

    Raises:
        ValueError: if `std` is negative.

    Examples:
        >>> bandit = pj.MDP([[[1.0], [1.0]]], pj.rewards.normal([[1.0, 3.0]], 10.0), discount=0.0)
        >>> print(pj.solve(bandit).q)
        [[1. 3.]]
    """
    centre = _as_table("mean", mean)
    spread = _as_size("std", std)
    return _built_in(inverse_cdf.normal, (centre, spread), mean=centre, std=abs(spread), bounds=None, bits=True)


def uniform(mean: ArrayInput, width: ArrayInput) -> Random:
    """Rewards uniform on an interval.

    Args:
        mean: the interval's centre.
        width: its length.

    Returns:
        Rewards for a tabular model.

    Raises:
        ValueError: if `width` is negative.

    Examples:
        >>> print(*pj.rewards.uniform(mean=1, width=4).bounds)
        -1.0 3.0
    """
    centre = _as_table("mean", mean)
    spread = _as_size("width", width)
    shape = _common_shape(centre, spread)
    middle = _aligned(centre, shape)
    half = _aligned(spread, shape) / 2
    bounds = middle - half, middle + half
    return _built_in(_uniform, (centre, spread), mean=centre, std=spread / math.sqrt(12), bounds=bounds, bits=False)


def bernoulli(p: ArrayInput) -> Random:
    """Rewards of 1 or 0.

    Args:
        p: the probability of 1.

    Returns:
        Rewards for a tabular model.

    Raises:
        ValueError: if `p` is outside [0, 1].

    Examples:
        >>> print(pj.rewards.bernoulli(0.5).variance)
        0.25
    """
    chance = within("p", _as_table("p", p), lambda x: (x >= 0) & (x <= 1), "in [0, 1]")
    std = namespace(chance).sqrt(chance * (1 - chance))
    return _built_in(_bernoulli, (chance,), mean=chance, std=std, bounds=_as_bounds((0, chance > 0)), bits=True)


def pareto(mean: ArrayInput, shape: ArrayInput, scale: ArrayInput = 1.0) -> Random:
    """Rewards with a heavy tail: `mean + scale * (X - E[X])`, where P(X > x) = x^-shape.

    Draws reach the quantile 1 - 2^-33. The rarer ones, which would take billions of draws to meet, hold a share
    `2^(-33 (1 - 1 / shape))` of E[X]: 0.05% at a shape of 1.5.

    Args:
        mean: the expected reward.
        shape: one number above 1. Up to 2 the variance is infinite.
        scale: the size of the noise. A negative one gives rare large losses.

    Returns:
        Rewards for a tabular model.

    Raises:
        ValueError: if `shape` is not one number above 1.

    Examples:
        >>> print(f"{pj.rewards.pareto(0, shape=3).variance:.2f}", pj.rewards.pareto(0, shape=2).variance)
        0.75 inf
    """
    tail = _as_tail(shape)
    centre = _as_table("mean", mean)
    size = _as_table("scale", scale)
    xp = namespace(tail, size)
    has_variance = tail > 2
    std_of_x = xp.sqrt(tail / xp.where(has_variance, tail - 2, 1)) / (tail - 1)
    std = xp.where(has_variance | (size == 0), abs(size) * std_of_x, xp.inf)
    return _built_in(_pareto, (centre, tail, size), mean=centre, std=std, bounds=None, bits=True)


def symmetric_pareto(mean: ArrayInput, shape: ArrayInput, scale: ArrayInput = 1.0) -> Random:
    """Rewards with two heavy tails: `mean ± scale * (X - 1)` with either sign as likely, where P(X > x) = x^-shape.

    Unlike those of `pareto`, their median is their mean.

    Args:
        mean: the expected reward.
        shape: one number above 1. Up to 2 the variance is infinite.
        scale: the size of the noise.

    Returns:
        Rewards for a tabular model.

    Raises:
        ValueError: if `shape` is not one number above 1, or `scale` is negative.

    Examples:
        >>> print(f"{pj.rewards.symmetric_pareto(0, shape=3).variance:.2f}")
        1.00
    """
    tail = _as_tail(shape)
    centre = _as_table("mean", mean)
    size = _as_size("scale", scale)
    xp = namespace(tail, size)
    has_variance = tail > 2
    unit_std = xp.sqrt(2 / xp.where(has_variance, (tail - 1) * (tail - 2), 1))
    std = xp.where(has_variance | (size == 0), size * unit_std, xp.inf)
    return _built_in(_symmetric_pareto, (centre, tail, size), mean=centre, std=std, bounds=None, bits=True)


def _uniform(u: Float[Array, ""], mean: Float[Array, ""], width: Float[Array, ""]) -> Float[Array, ""]:
    return mean + width * (u - 0.5)


def _bernoulli(bits: UInt32[Array, ""], p: Float[Array, ""]) -> Bool[Array, ""]:
    """`inverse_cdf.bernoulli`, without its test of `p` at every step."""
    return jnp.where(p < 0.5, inverse_cdf.uniform(~bits) <= p, inverse_cdf.uniform(bits) >= 1 - p)


def _pareto(
    bits: UInt32[Array, ""], mean: Float[Array, ""], shape: Float[Array, ""], scale: Float[Array, ""]
) -> Float[Array, ""]:
    return mean + scale * (inverse_cdf.pareto(bits, shape) - shape / (shape - 1))


def _symmetric_pareto(
    bits: UInt32[Array, ""], mean: Float[Array, ""], shape: Float[Array, ""], scale: Float[Array, ""]
) -> Float[Array, ""]:
    is_above = bits >> 31 == 1
    from_centre = jnp.where(is_above, bits, ~bits) << 1
    distance = scale * (inverse_cdf.pareto(from_centre, shape) - 1)
    return mean + jnp.where(is_above, distance, -distance)


def _built_in(
    quantile: Callable[..., Array],
    parameters: tuple[Numbers, ...],
    *,
    mean: Numbers,
    std: Numbers,
    bounds: tuple[Numbers, Numbers] | None,
    bits: bool,
) -> Random:
    """A law whose moments are known in closed form, and so need no test."""
    _common_shape(*parameters)
    function = Pure("quantile", quantile)
    return assemble(Random, quantile=function, parameters=parameters, mean=mean, std=std, bounds=bounds, bits=bits)


def _as_table(name: str, value: ArrayInput) -> Numbers:
    """Floats, in which arithmetic cannot wrap. Concrete ones are copied to float64, where it cannot overflow."""
    table = as_array(name, value)
    return table.astype(real_dtype()) if is_traced(table) else np.array(table, np.float64)


def _as_size(name: str, value: ArrayInput) -> Numbers:
    return within(name, _as_table(name, value), lambda x: x >= 0, "at least 0")


def _as_tail(shape: ArrayInput) -> Numbers:
    tail = within("shape", _as_table("shape", shape), lambda x: x > 1, "above 1, for the mean to exist")
    if tail.ndim:
        raise ValueError("shape must be one number.")
    return tail


def _root_of(variance: ArrayInput) -> Numbers:
    """In float32 a variance spans only half the units that a reward does, so its root is what is kept."""
    # NaN passes, as in any entry that the model never uses.
    table = within("variance", _as_table("variance", variance), lambda x: ~(x < 0), "at least 0")
    return namespace(table).sqrt(table)


def _as_bounds(bounds: ArrayInput) -> tuple[Numbers, Numbers]:
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError("bounds must be a pair (low, high).")
    low, high = bounds
    return _as_table("bounds", low), _as_table("bounds", high)


def _common_shape(*tables: Numbers | None) -> tuple[int, ...]:
    """The longest of the tables' shapes, which must begin with each of the others."""
    shapes = [table.shape for table in tables if table is not None]
    longest = max(shapes, key=len, default=())
    for shape in shapes:
        if shape != longest[: len(shape)]:
            raise ValueError(
                f"The tables of a random reward must share their first axes, as (S,) and (S, A) do; "
                f"got {shape} and {longest}."
            )
    return longest


def _aligned(table: Numbers, shape: tuple[int, ...]) -> Numbers:
    """A table repeated along the last axes of `shape`, where NumPy would repeat it along the first."""
    padded = table.reshape(table.shape + (1,) * (len(shape) - table.ndim))
    return namespace(table).broadcast_to(padded, shape)


def _check_declarations(law: Random) -> None:
    """Raise if the quantile function proves the mean, the variance or the bounds wrong."""
    shape = _common_shape(*law.parameters)
    if is_traced(law) or 0 in shape:
        return
    with jax.ensure_compile_time_eval():
        parameters = tuple(jnp.asarray(_aligned(table, shape).ravel(), real_dtype()) for table in law.parameters)
        flat = _limits(law.quantile, parameters, math.prod(shape), law.bits)
    if is_traced(flat):  # the function closes over a tracer
        return
    found = jax.tree.map(lambda limit: np.asarray(limit, np.float64).reshape(shape), flat)

    _require_between("mean", law.mean, found.least_mean, found.greatest_mean)
    unlimited = np.asarray(np.inf)
    if law.variance is not None:
        _require_between("variance", law.variance, found.least_std**2, unlimited)
    if law.bounds is not None:
        low, high = law.bounds
        # The function's own rounding may take it a little past a true bound.
        rounding = 8 * np.finfo(real_dtype()).eps * np.maximum(abs(found.least_value), abs(found.greatest_value))
        rounding = np.where(np.isfinite(rounding), rounding, 0)
        _require_between("The lower bound", low, -unlimited, found.least_value + rounding)
        _require_between("The upper bound", high, found.greatest_value - rounding, unlimited)


def _require_between(name: str, declared: Numbers, least: Numbers, greatest: Numbers) -> None:
    """What is not finite passes: it may stand in an entry that is never used, and the model checks the others."""
    shape = _common_shape(declared, least, greatest)
    declared = np.where(np.isfinite(declared), declared, np.nan)
    declared, least, greatest = (_aligned(table, shape) for table in (declared, least, greatest))
    entry = f"{name} at [{', '.join(['{}'] * len(shape))}]" if shape else name
    require(None, ~(declared < least), f"{entry} is too low: the quantile function gives at least {{value:g}}.", least)
    message = f"{entry} is too high: the quantile function gives at most {{value:g}}."
    require(None, ~(declared > greatest), message, greatest)


@compiled
def _limits(quantile: Pure, parameters: tuple[Array, ...], entries: int, raw_bits: bool) -> quadrature.Limits:
    """What a grid shows of each entry's law."""
    bits = quadrature.grid(evenly_spaced=min(max(_EVALUATIONS // entries, 32), 4096))
    noise = jnp.asarray(bits) if raw_bits else inverse_cdf.uniform(bits)

    def of_entry(entry: Array) -> quadrature.Limits:
        own = [table[entry] for table in parameters]
        values = jax.vmap(lambda u: jnp.asarray(quantile(u, *own), real_dtype()))(noise)
        if values.ndim > 1:
            raise ValueError(f"quantile must return one number, not an array of shape {values.shape[1:]}.")
        return quadrature.limits(values, bits)

    return jax.lax.map(of_entry, jnp.arange(entries), batch_size=min(entries, _EVALUATIONS // len(bits)))
