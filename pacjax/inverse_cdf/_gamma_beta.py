"""The gamma and beta laws: a table for constant shapes, and a solver for traced ones."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from pacjax._base.checks import ArrayInput, Numbers, is_traced, real_dtype
from pacjax.inverse_cdf._curve import Curve, Fitted, curve_of
from pacjax.inverse_cdf._densities import Beta, Gamma
from pacjax.inverse_cdf._fitting import fit
from pacjax.inverse_cdf._noise import continuous_noise, share_above, share_below
from pacjax.inverse_cdf._parameters import as_constant, broadcasting, is_size, or_nan
from pacjax.inverse_cdf._solver import quantile

_LEAST_SHAPE = 1e-15
_LARGEST_SHAPE = 1e15
_LARGEST_TABULATED = 1e5
"""Above this shape, SciPy's far tails lose digits."""
_MOST_TABLES = 32
"""An array of more laws than this goes to the solver, since each table takes milliseconds to build."""
_WORST_ERROR = 1e-6


@broadcasting
def gamma(u: ArrayInput, shape: ArrayInput, scale: ArrayInput = 1.0) -> Float[Array, "..."]:
    """The law with density proportional to x^(shape - 1) exp(-x / scale). Its mean is `shape * scale`.

    For a mean m and a coefficient of variation c, the shape is 1 / c^2 and the scale m c^2. A constant `shape` is drawn
    from a table, whatever `scale` is.

    Args:
        u: the noise.
        shape: at 0 the draw is 0.
        scale: the inverse of the rate.

    Returns:
        The quantile at `u`.

    Raises:
        ValueError: if `shape` is outside [0, 1e15], or `scale` is negative.

    Examples:
        >>> print(f"{pj.inverse_cdf.gamma(0.5, shape=4, scale=1):.3f}")
        3.672
    """
    unit = or_nan("scale", scale, is_size, "finite and at least 0")
    curve = _table(_GAMMA, u, shape=shape)
    if curve is not None:
        return unit * curve.draw(continuous_noise(u))
    return unit * solved_gamma(continuous_noise(u), or_nan("shape", shape, _GAMMA.is_shape, _GAMMA.shapes))


@broadcasting
def beta(u: ArrayInput, a: ArrayInput, b: ArrayInput) -> Float[Array, "..."]:
    """The law on [0, 1] with density proportional to x^(a - 1) (1 - x)^(b - 1). Its mean is a / (a + b).

    Args:
        u: the noise.
        a: the first shape.
        b: the second shape.

    Returns:
        The quantile at `u`.

    Raises:
        ValueError: if a shape is outside [1e-15, 1e15].

    Examples:
        >>> print(f"{pj.inverse_cdf.beta(0.5, a=2, b=5):.3f}")
        0.264
    """
    curve = _table(_BETA, u, a=a, b=b)
    if curve is not None:
        return curve.draw(continuous_noise(u))
    first = or_nan("a", a, _BETA.is_shape, _BETA.shapes)
    second = or_nan("b", b, _BETA.is_shape, _BETA.shapes)
    return _solved_beta(continuous_noise(u), first, second)


class _Family(NamedTuple):
    lower: Callable[..., np.ndarray]
    """From the shapes and the share below to the quantile."""
    upper: Callable[..., np.ndarray]
    greatest: float
    is_shape: Callable[[Numbers], Numbers]
    shapes: str


def _special(name: str) -> Callable[..., np.ndarray]:
    """One of SciPy's special functions, which are slow to load, and so wait for a first call."""
    return lambda *arguments: getattr(scipy.special, name)(*arguments)


_GAMMA = _Family(
    _special("gammaincinv"),
    _special("gammainccinv"),
    np.inf,
    lambda x: (x >= 0) & (x <= _LARGEST_SHAPE),
    "in [0, 1e15]",
)
_BETA = _Family(
    _special("betaincinv"),
    _special("betainccinv"),
    1.0,
    lambda x: (x >= _LEAST_SHAPE) & (x <= _LARGEST_SHAPE),
    "in [1e-15, 1e15]",
)


def _table(family: _Family, u: ArrayInput, **shapes: ArrayInput) -> Curve | None:
    """The table for these shapes, if they are a few constants and it is accurate at `u`."""
    if is_traced(shapes):
        return None
    arrays = np.broadcast_arrays(*(as_constant(*pair, family.is_shape, family.shapes) for pair in shapes.items()))
    if not 0 < arrays[0].size <= _MOST_TABLES or np.max(arrays) > _LARGEST_TABULATED:
        return None
    laws = tuple(zip(*(array.ravel().tolist() for array in arrays), strict=True))
    curve = _cached_table(family, laws, arrays[0].shape, real_dtype())
    return curve if curve is not None and curve.holds(u) else None


@functools.lru_cache(maxsize=256)
def _cached_table(
    family: _Family, laws: tuple[tuple[float, ...], ...], shape: tuple[int, ...], dtype: np.dtype
) -> Curve | None:
    def fitted(shapes: tuple[float, ...]) -> Fitted:
        # The lower half reaches the least float32, and the upper the last float below 1.
        lower = fit(functools.partial(family.lower, *shapes), 120, dtype)
        upper = fit(functools.partial(family.upper, *shapes), max(33, np.finfo(dtype).nmant + 1), dtype)
        return Fitted(lower, upper, (0.0, family.greatest))

    distinct = {shapes: fitted(shapes) for shapes in set(laws)}
    if any(law.error > _WORST_ERROR for law in distinct.values()):
        return None
    return curve_of([distinct[shapes] for shapes in laws], shape, dtype)


@jax.jit
def solved_gamma(noise: Array, shape: Array) -> Float[Array, "..."]:
    # With the least shape, every draw rounds to 0.
    value = _solved(Gamma(jnp.maximum(shape, _LEAST_SHAPE)), noise, greatest=jnp.inf)
    return jnp.where((shape == 0) & (value > 0), 0, value)


@jax.jit
def _solved_beta(noise: Array, a: Array, b: Array) -> Float[Array, "..."]:
    return _solved(Beta(a, b), noise, greatest=1.0)


def _solved(density: Gamma | Beta, noise: Array, greatest: float) -> Float[Array, "..."]:
    below = share_below(noise)
    above = share_above(noise)
    is_upper = above < below
    share = jnp.where(is_upper, above, below)
    is_end = share == 0
    d = quantile(density, jnp.where(is_end, 0.5, share), jnp.where(is_upper, 1, -1).astype(share.dtype))
    return jnp.where(is_end & ~jnp.isnan(d), jnp.where(is_upper, greatest, 0), density.value(d))
