"""`returns` and `rollout`, and the arguments that every simulation takes."""

from collections.abc import Callable
from typing import TypeAlias

from jaxtyping import Array, Float, PyTree

from pacjax._base import schedule
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.job import Simulation
from pacjax._simulate.lanes import Keep, Record
from pacjax._simulate.outputs import Everything
from pacjax._simulate.trajectories import Trajectories
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy

Policies: TypeAlias = AbstractPolicy | Callable[..., PyTree]
"""A batch of policies, or a function from an observation to an action."""


def returns(
    model: AbstractModel, policies: Policies, scenarios: Scenarios, *, progress: bool = True
) -> Float[Array, "..."]:
    """Simulate the return of every policy on every scenario.

    Args:
        model: any model.
        policies: a batch of policies, or a function from an observation to an action.
        scenarios: how many to simulate, and for how long.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The table, with the axes of the batch, then one for the scenarios, and in a game one for the players.

    Raises:
        ValueError: as `evaluate` does.
        TypeError: as `evaluate` does.

    Example:
        >>> pj.returns(pj.domains.lottery(discount=0.5), lambda state: 0, pj.Scenarios(key, 3)).tolist()
        [2.0, 2.0, 2.0]
    """
    table, _ = _everything(model, policies, scenarios, Keep.NOTHING, progress)
    return table


def rollout(model: AbstractModel, policies: Policies, scenarios: Scenarios, *, progress: bool = True) -> Trajectories:
    """Simulate the trajectories behind `returns`. They take memory in proportion to policies * n * horizon.

    Args:
        model: any model.
        policies: a batch of policies, or a function from an observation to an action.
        scenarios: how many to simulate, and for how long.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        Every state, observation, action and reward.

    Raises:
        ValueError: as `evaluate` does.
        TypeError: as `evaluate` does.

    Example:
        >>> counter = pj.Simulator(lambda u: 0, lambda count, action, u: (count + action, 1.0))
        >>> pj.rollout(counter, lambda count: 2, pj.Scenarios(key, 1, horizon=3)).states.tolist()
        [[0, 2, 4, 6]]
    """
    table, steps = recorded(model, policies, scenarios, progress)
    return Trajectories(
        states=steps.state,
        observations=steps.observation,
        actions=steps.action,
        rewards=steps.reward,
        alive=steps.alive,
        returns=table,
    )


def recorded(
    model: AbstractModel, policies: Policies, scenarios: Scenarios, progress: bool, *, memory: bool = False
) -> tuple[Float[Array, "..."], Record]:
    """The returns, and the record of every step, with the policy's memory if wanted."""
    return _everything(model, policies, scenarios, Keep.MEMORY if memory else Keep.STEPS, progress)


def _everything(model: AbstractModel, policies: Policies, scenarios: Scenarios, keep: Keep, progress: bool) -> PyTree:
    scenarios = scenarios_for(model, scenarios)
    output = Everything(n=scenarios.n, records=keep)
    return schedule.run(Simulation(model, as_policy(policies), scenarios, output), progress=progress)


def scenarios_for(model: object, scenarios: object) -> Scenarios:
    """A user's scenarios, with the model's horizon if they have none."""
    model = as_model(model)
    if not isinstance(scenarios, Scenarios):
        raise TypeError(f"Expected Scenarios(key, n, horizon), not {type(scenarios).__name__}.")
    if scenarios.horizon is not None:
        return scenarios
    return Scenarios(scenarios.key, scenarios.n, model.objective.default_horizon(), common=scenarios.common)
