"""The two ways in which a search estimates what policies are worth: by their mean return, or by any measures."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pacjax._base.checks import Numbers, namespace
from pacjax._measures.interface import AbstractMeasure
from pacjax._models.interface import AbstractModel
from pacjax._objectives.totals import Totals
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.verbs import returns
from pacjax.policies._interface import AbstractPolicy

Measures = tuple[AbstractMeasure, ...]
Valuer = Callable[[AbstractModel, AbstractPolicy, Scenarios | None], Float[Array, "..."]]
Measurer = Callable[[AbstractModel, AbstractPolicy, Scenarios, Measures], Float[Array, "measures *batch"]]


def shared_value(values: Float[Numbers, "..."], batch: tuple[int, ...]) -> Float[Numbers, "*batch"]:
    """Drop the axis of players, if there is one: in a team all have the same value. Outside `jit` it is NumPy's."""
    return namespace(values).asarray(values).reshape(*batch, -1)[..., 0]


def shared_totals(totals: Totals, batch: tuple[int, ...]) -> Totals:
    """The same for a table of policies by scenarios."""
    lanes = totals.returns.shape[: len(batch) + 1]
    return totals._replace(returns=shared_value(totals.returns, lanes))


def totals_of(model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios) -> Totals:
    return shared_totals(returns(model, policies, scenarios, metrics=True, progress=False), policies.batch_shape)


def linearised(measure: AbstractMeasure, totals: Totals) -> Float[Array, "*batch n"]:
    """A value for each scenario. Their mean is the measure, and has its standard error and its pathwise gradient."""
    return jnp.asarray(measure.linearised(totals, measure.anchor(jax.lax.stop_gradient(totals))))


def measured(
    model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios, measures: Measures
) -> Float[Array, "measures *batch"]:
    """Estimate several measures from one simulation."""
    totals = totals_of(model, policies, scenarios)
    return jnp.stack([linearised(measure, totals).mean(-1) for measure in measures])


class Estimator(NamedTuple):
    """How a method estimates each. Estimates that agree may still differ in their gradients."""

    value: Valuer
    measure: Measurer = measured
