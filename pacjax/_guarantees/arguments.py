"""Checks of the arguments that the verbs with a guarantee share."""

import math

from jaxtyping import PRNGKeyArray, Shaped

from pacjax._base.checks import ArrayInput, Numbers, as_key, is_traced, within
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.verbs import matched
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


def as_method(method: object, name: str = "method") -> AbstractBound | None:
    if isinstance(method, type) and issubclass(method, AbstractBound):
        raise TypeError(f"{name} is the class {method.__name__}. Add the brackets: {method.__name__}().")
    if method is not None and not isinstance(method, AbstractBound):
        raise TypeError(f"{name} must be one of pacjax.bounds, such as bounds.Hoeffding(), not {method!r}.")
    return method


def as_source(key: object) -> tuple[PRNGKeyArray, Scenarios | None]:
    """A verb's `key`, and the scenarios if those were given in its place."""
    if not isinstance(key, Scenarios):
        return as_key(key), None
    if not key.common:
        raise ValueError("A guarantee runs all policies on the same scenarios, so they cannot have common=False.")
    return key.key, key


def taking(model: AbstractModel, scenarios: Scenarios) -> AbstractModel:
    """The model, made to take the scenarios' data if they have any. A missing horizon is left to the guarantee."""
    if scenarios.source.entry is None:
        return model
    return matched(model, scenarios if scenarios.horizon else scenarios.like(horizon=1))[0]


def require_independent(bound: AbstractBound | None, scenarios: Scenarios | None) -> None:
    """Refuse dependent scenarios to a bound that assumes independent ones, as the default bounds do."""
    if getattr(scenarios, "replicates", None) is None or (bound is not None and bound.takes_replicates):
        return
    which = "A proved bound" if bound is None else f"The {bound.name} bound"
    raise ValueError(
        f"{which} needs independent scenarios, and Sobol' points depend on each other. Leave out sobol=True, or "
        "pass method=pj.bounds.Normal() for an approximate answer."
    )
