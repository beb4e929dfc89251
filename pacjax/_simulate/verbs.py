"""`returns` and `rollout`, and the arguments that every simulation takes."""

from collections.abc import Callable
from typing import Literal, TypeAlias, cast, overload

from jaxtyping import Array, Float, PyTree

from pacjax._base import schedule
from pacjax._base.checks import as_switch, is_key
from pacjax._base.compiling import one_call
from pacjax._models.interface import AbstractModel, as_model
from pacjax._models.replay import fed_by
from pacjax._objectives.totals import Totals
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.job import Simulation
from pacjax._simulate.lanes import Keep
from pacjax._simulate.outputs import Everything
from pacjax._simulate.trajectories import Trajectories
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy

Policies: TypeAlias = AbstractPolicy | Callable[..., PyTree]
"""A batch of policies, or a function from an observation to an action."""


@overload
def returns(
    model: AbstractModel,
    policies: Policies,
    scenarios: Scenarios,
    *,
    metrics: Literal[False] = False,
    progress: bool = True,
) -> Float[Array, "..."]: ...


@overload
def returns(
    model: AbstractModel, policies: Policies, scenarios: Scenarios, *, metrics: Literal[True], progress: bool = True
) -> Totals: ...


@one_call
def returns(
    model: AbstractModel, policies: Policies, scenarios: Scenarios, *, metrics: bool = False, progress: bool = True
) -> Float[Array, "..."] | Totals:
    """Simulate the return of every policy on every scenario.

    Args:
        model: any model.
        policies: a batch of policies, or a function from an observation to an action.
        scenarios: how many to simulate, and for how long.
        metrics: give such a table for each of the model's metrics too.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The table, with the axes of the batch, then one for the scenarios, and in a game one for the players. With
        `metrics`, a `Totals` of that table and the metrics'.

    Raises:
        ValueError: as `evaluate` does.
        TypeError: as `evaluate` does.

    Examples:
        >>> pj.returns(pj.domains.lottery(discount=0.5), lambda state: 0, pj.Scenarios(key, 3)).tolist()
        [2.0, 2.0, 2.0]
    """
    metrics = as_switch("metrics", metrics)
    totals, _ = everything(model, policies, scenarios, Keep.NOTHING, progress=progress, metrics=metrics)
    return totals if metrics else cast(Array, totals.returns)


@one_call
def rollout(model: AbstractModel, policies: Policies, scenarios: Scenarios, *, progress: bool = True) -> Trajectories:
    """Simulate the trajectories behind `returns`. They take memory in proportion to policies * n * horizon.

    Args:
        model: any model.
        policies: a batch of policies, or a function from an observation to an action.
        scenarios: how many to simulate, and for how long.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        Every state, observation, action, reward and metric.

    Raises:
        ValueError: as `evaluate` does.
        TypeError: as `evaluate` does.

    Examples:
        >>> counter = pj.Simulator(lambda u: 0, lambda count, action, u: (count + action, 1.0))
        >>> pj.rollout(counter, lambda count: 2, pj.Scenarios(key, 1, horizon=3)).states.tolist()
        [[0, 2, 4, 6]]
    """
    totals, steps = everything(model, policies, scenarios, Keep.STEPS, progress=progress)
    return Trajectories(
        states=steps.state,
        observations=steps.observation,
        actions=steps.action,
        rewards=steps.reward,
        alive=steps.alive,
        returns=cast(Array, totals.returns),
        metrics=steps.metrics,
        metric_totals=cast(dict[str, Array], totals.metrics),
    )


def everything(
    model: AbstractModel, policies: Policies, scenarios: Scenarios, keep: Keep, *, progress: bool, metrics: bool = True
) -> tuple[Totals, PyTree]:
    """The totals of every policy on every scenario, and the `Record` of their steps if any is kept."""
    model, scenarios = matched(model, scenarios)
    output = Everything(n=scenarios.n, records=keep, metrics=None if metrics else ())
    return schedule.run(Simulation(model, as_policy(policies), scenarios, output), progress=progress)


def matched(model: object, scenarios: object) -> tuple[AbstractModel, Scenarios]:
    """A user's model and scenarios, fitted to each other: it takes their data, and they have a horizon."""
    model = as_model(model)
    if not isinstance(scenarios, Scenarios):
        found = "a key" if is_key(scenarios) else type(scenarios).__name__
        raise TypeError(f"Expected Scenarios(key, n, horizon), not {found}. Pass pj.Scenarios(key, 1000), say.")
    if scenarios.horizon is None:
        scenarios = scenarios.like(horizon=model.objective.default_horizon())
    if scenarios.source.entry is not None:
        model = fed_by(model, scenarios.source)
        scenarios._require(scenarios.n, model.time_limit or 1)
    return model, scenarios
