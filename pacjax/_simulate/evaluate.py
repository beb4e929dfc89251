"""`evaluate`: estimates with standard errors."""

import numpy as np

from pacjax._base import schedule
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.job import Simulation
from pacjax._simulate.outputs import PrefixMoments
from pacjax._simulate.results import Evaluation
from pacjax._simulate.verbs import Policies, matched
from pacjax.policies._functions import as_policy


def evaluate(model: AbstractModel, policies: Policies, scenarios: Scenarios, *, progress: bool = True) -> Evaluation:
    """Estimate every policy's value on the same scenarios, in memory that does not grow with their number.

    It works under `jit` and `vmap`. Outside them it uses every CPU core or device.

    Args:
        model: any model.
        policies: a batch of policies, or a function from an observation to an action.
        scenarios: how many to simulate, and for how long.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The mean returns and their standard errors.

    Raises:
        ValueError: if a policy does not fit the model, or neither the scenarios nor the model set a horizon.
        TypeError: if an argument is of the wrong kind, or the model's step returns something else than it should.

    Example:
        >>> safe_or_ticket = pj.policies.Deterministic([[0], [1]])
        >>> result = pj.evaluate(pj.domains.lottery(), safe_or_ticket, pj.Scenarios(key, 100_000))
        >>> result.value.round().tolist()
        [10.0, 20.0]
    """
    model, scenarios = matched(model, scenarios)
    policies = as_policy(policies)
    output = PrefixMoments(np.array(scenarios.n, np.uint32), scenarios.replicates)
    value, stderr = schedule.run(Simulation(model, policies, scenarios, output), progress=progress)
    return Evaluation(
        value,
        stderr,
        n=scenarios.n,
        horizon=scenarios.steps,
        is_game=value.ndim > len(policies.batch_shape),
        quantity=model.objective.quantity,
    )
