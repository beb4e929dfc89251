"""Checks of the arguments that the verbs with a guarantee share."""

import math

from jaxtyping import Shaped

from pacjax._base.checks import ArrayInput, Numbers, is_traced, within
from pacjax._stats.confidence import AbstractBound


def as_delta(delta: ArrayInput) -> Shaped[Numbers, ""]:
    value = within("delta", delta, lambda x: (x >= 1e-30) & (x < 1), "in [1e-30, 1)")
    if value.ndim:
        raise ValueError("delta must be one number.")
    return value


def as_epsilon(epsilon: ArrayInput) -> float:
    if is_traced(epsilon):
        raise TypeError("epsilon decides when to stop, so it cannot be traced.")
    value = within("epsilon", epsilon, lambda x: (x > 0) & (x < math.inf), "positive and finite")
    if value.ndim:
        raise ValueError("epsilon must be one number.")
    return float(value)


def as_method(method: object) -> AbstractBound | None:
    if method is not None and not isinstance(method, AbstractBound):
        raise TypeError(f"method must be one of pacjax.bounds, such as bounds.Hoeffding(), not {method!r}.")
    return method
