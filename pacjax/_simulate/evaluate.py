"""`evaluate`: estimates with standard errors."""

from collections.abc import Sequence

import jax
import numpy as np

from pacjax._base import schedule
from pacjax._base.compiling import one_call
from pacjax._measures.aim import as_measure, is_plain_mean, several
from pacjax._measures.interface import AbstractMeasure
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.estimates import Found, Means, Measuring
from pacjax._simulate.job import Simulation
from pacjax._simulate.load import metric_names
from pacjax._simulate.outputs import Table
from pacjax._simulate.results import Estimates, Evaluation
from pacjax._simulate.rows import over_rows
from pacjax._simulate.verbs import Policies, matched
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._names import Names


@one_call
def evaluate(
    model: AbstractModel,
    policies: Policies,
    scenarios: Scenarios,
    *,
    measures: AbstractMeasure | Sequence[AbstractMeasure] | None = None,
    progress: bool = True,
) -> Evaluation:
    """Estimate every policy's value and metrics on the same scenarios, in memory that does not grow with their number.

    It works under `jit` and `vmap`. Outside them it uses every CPU core or device.

    Args:
        model: any model.
        policies: a batch of policies, or a function from an observation to an action.
        scenarios: how many to simulate, and for how long.
        measures: any of `pacjax.measures` to estimate as well. For one that is not a mean, the totals of a few
            policies are held at a time: some eight million, or one policy's if those are more.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The mean returns, the metrics' means and the measures, each with standard errors.

    Raises:
        ValueError: if a policy does not fit the model, a measure names an unknown metric, or neither the scenarios nor
            the model set a horizon.
        TypeError: if an argument is of the wrong kind, or the model's step returns something else than it should.

    Examples:
        >>> safe_or_ticket = pj.policies.Deterministic([[0], [1]])
        >>> result = pj.evaluate(pj.domains.lottery(), safe_or_ticket, pj.Scenarios(key, 100_000))
        >>> result.value.round().tolist()
        [10.0, 20.0]
    """
    model, scenarios = matched(model, scenarios)
    policies = as_policy(policies)
    wanted = _as_measures(measures, model, policies)
    found = _estimated(model, policies, scenarios, wanted, progress)
    return Evaluation(
        value=found.returns.value,
        stderr=found.returns.stderr,
        n=scenarios.n,
        horizon=scenarios.steps,
        is_game=found.returns.value.ndim > len(policies.batch_shape),
        quantity=model.objective.quantity,
        cost=model.objective.cost,
        replicates=scenarios.replicates,
        metrics=found.metrics,
        measures=Estimates(wanted, found.measures),
        names=Names.of(policies),
    )


def _as_measures(given: object, model: AbstractModel, policies: AbstractPolicy) -> tuple[AbstractMeasure, ...]:
    entries = several(given)
    known = metric_names(model, policies) if entries else ()
    return tuple(as_measure("measures", entry, model.objective, known) for entry in entries)


def _estimated(
    model: AbstractModel,
    policies: AbstractPolicy,
    scenarios: Scenarios,
    measures: tuple[AbstractMeasure, ...],
    progress: bool,
) -> Found:
    if all(map(is_plain_mean, measures)):
        output = Means(np.array(scenarios.n, np.uint32), scenarios.replicates)
        found = schedule.run(Simulation(model, policies, scenarios, output), progress=progress)
        means = found.metrics | {None: found.returns}
        return found._replace(measures=tuple(means[measure.reads[0]] for measure in measures))
    simulation = Simulation(model, policies, scenarios, Table(scenarios.n))
    found = over_rows(Measuring(measures, scenarios.replicates), simulation, progress=progress)
    return jax.device_put(found)
