"""Read a law through either of SciPy's two interfaces, without the slow import of `scipy.stats`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pacjax._base.checks import is_traced

Function = Callable[[np.ndarray], np.ndarray]


class Law(NamedTuple):
    """One law of one variable."""

    name: str
    support: tuple[float, float]
    is_discrete: bool
    below: Function
    """The quantile with this share below it."""
    above: Function
    cdf: Function
    survival: Function
    pmf: Function
    listed: tuple[np.ndarray, np.ndarray] | None = None
    """The values and their masses, for a law that was given by them."""


def read_laws(law: Any) -> tuple[list[Law], tuple[int, ...]]:
    """The laws that an array of parameters stands for, flat, and the array's shape."""
    if hasattr(law, "freeze"):
        if law.numargs:
            raise TypeError(f"Give the law its parameters first, as in scipy.stats.{law.name}({law.shapes}).")
        law = law.freeze()
    if hasattr(law, "dist") and hasattr(law, "isf"):
        read = _from_frozen
        if is_traced((law.args, law.kwds)):
            raise TypeError(
                "SciPy builds the table, so the law's parameters cannot be traced. Shift and scale the draw."
            )
    elif hasattr(law, "iccdf"):
        read = _from_variable
    else:
        raise TypeError(f"law must be a SciPy law of one variable, such as scipy.stats.t(5), not {type(law).__name__}.")

    low, high = np.broadcast_arrays(*law.support())
    if low.size == 0:
        raise ValueError("The law's parameters are empty.")
    laws = [read(law, low.shape, index, (float(low[index]), float(high[index]))) for index in np.ndindex(low.shape)]
    for each in laws:
        if np.isnan(each.support).any():
            raise ValueError(f"SciPy finds the parameters of {each.name} invalid.")
    return laws, low.shape


def _from_frozen(law: Any, shape: tuple[int, ...], index: tuple[int, ...], support: tuple[float, float]) -> Law:
    def pick(value: Any) -> Any:
        # In float32, SciPy would compute in float32.
        array = np.asarray(value, float)
        return np.broadcast_to(array, shape)[index] if shape else array

    arguments = [pick(value) for value in law.args]
    keywords = {name: pick(value) for name, value in law.kwds.items()}

    def method(name: str) -> Function:
        return lambda x: getattr(law.dist, name)(x, *arguments, **keywords)

    shown = [*map(str, arguments), *(f"{name}={value}" for name, value in keywords.items())]
    name = f"{law.dist.name}({', '.join(shown)})"
    listed = None
    if hasattr(law.dist, "xk") and not shape:
        shift = support[0] - law.dist.xk[0]
        listed = (law.dist.xk + (int(shift) if shift.is_integer() else shift), law.dist.pk)
    below, above, cdf, survival, pmf = map(method, ("ppf", "isf", "cdf", "sf", "pmf"))
    return Law(name, support, hasattr(law.dist, "pmf"), below, above, cdf, survival, pmf, listed)


def _from_variable(law: Any, shape: tuple[int, ...], index: tuple[int, ...], support: tuple[float, float]) -> Law:
    def call(name: str, x: np.ndarray) -> np.ndarray:
        # Its parameters cannot be taken apart, so all its laws are asked.
        return np.asarray(getattr(law, name)(x.reshape(x.shape + (1,) * len(shape))), float)[..., *index]

    below, above, cdf, survival, pmf = (
        functools.partial(call, name) for name in ("icdf", "iccdf", "cdf", "ccdf", "pmf")
    )
    is_discrete = hasattr(law, "pmf") and bool(pmf(below(np.array(0.5))) > 0)
    return Law(str(law), support, is_discrete, below, above, cdf, survival, pmf)
