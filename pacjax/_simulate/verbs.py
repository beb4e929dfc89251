"""`evaluate`, `returns` and `rollout`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from pacjax._base import report, schedule
from pacjax._models.average import AverageReward
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate import loop
from pacjax._simulate.job import AbstractOutput, Simulation
from pacjax._simulate.outputs import Everything, PrefixMoments
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Policies = AbstractPolicy | Callable[..., Any]


class Evaluation(report.AbstractReport):
    """Each policy's mean discounted return over `n` scenarios of `horizon` steps.

    Attributes:
        value: the means, with the batch shape of the policies, and for a game an axis of players.
        stderr: their standard errors, which are infinite for `n = 1`.
    """

    value: Float[Array, "*batch"]
    stderr: Float[Array, "*batch"]
    n: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    is_game: bool = eqx.field(static=True)
    quantity: str = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    def summary(self) -> str:
        return f"Mean {self.quantity} over {self.n:,} scenarios of {self.horizon:,} steps."

    def table(self) -> report.Table:
        return report.long_table(policy_axes(self.value.shape, self.is_game), value=self.value, stderr=self.stderr)

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """The values from highest to lowest, inside a band of two standard errors."""
        value, margin = np.asarray(self.value), 2 * np.asarray(self.stderr)
        return report.draw_ranked(ax, value, value - margin, value + margin, "value ± 2 standard errors", label)


def policy_axes(shape: tuple[int, ...], is_game: bool) -> dict[str, np.ndarray]:
    split = len(shape) - is_game
    return report.numbered("policy", shape[:split]) | report.numbered("player", shape[split:])


def quantity_of(model: AbstractModel) -> str:
    if isinstance(model, AverageReward):
        return "cost a step" if model.cost else "reward a step"
    return "discounted cost" if model.cost else "discounted return"


class Trajectories(eqx.Module):
    """Every step of every policy on every scenario. Arrays start with the axes (*batch, n, time).

    Attributes:
        states: `horizon + 1` states. After an episode ends, its last state repeats.
        observations: what the policy saw at each step.
        actions: the actions. Those after the end of an episode mean nothing.
        rewards: the undiscounted rewards, which are 0 after the end.
        alive: whether the step belongs to the episode.
        returns: the discounted returns, without a time axis.
    """

    states: PyTree
    observations: PyTree
    actions: PyTree
    rewards: Float[Array, "*batch n horizon"]
    alive: Bool[Array, "*batch n horizon"]
    returns: Float[Array, "*batch n"]


def evaluate(model: AbstractModel, policies: Policies, scenarios: Scenarios, *, progress: bool = True) -> Evaluation:
    """Estimate every policy's value on the same scenarios, in memory that does not grow with `n`.

    It works under `jit` and `vmap`. Outside them it uses every CPU core, and a call that takes
    more than two seconds shows a progress bar unless `progress` is false.
    """
    sizes = np.array(as_scenarios(scenarios).n, np.uint32)
    policies = as_policy(policies)
    value, stderr = _run(model, policies, scenarios, PrefixMoments(sizes), progress)
    is_game = value.ndim > len(policies.batch_shape)
    return Evaluation(value, stderr, scenarios.n, scenarios.horizon, is_game, quantity_of(model))


def returns(
    model: AbstractModel, policies: Policies, scenarios: Scenarios, *, progress: bool = True
) -> Float[Array, "*batch n"]:
    """The discounted return of every policy on every scenario."""
    return _run(model, policies, scenarios, Everything(n=as_scenarios(scenarios).n, records=0), progress)[0]


def rollout(model: AbstractModel, policies: Policies, scenarios: Scenarios, *, progress: bool = True) -> Trajectories:
    """The trajectories behind `returns`. They take memory in proportion to policies * n * horizon."""
    total, steps = recorded(model, policies, scenarios, progress)
    return Trajectories(steps.state, steps.observation, steps.action, steps.reward, steps.alive, total)


def recorded(
    model: AbstractModel, policies: Policies, scenarios: Scenarios, progress: bool, *, memory: bool = False
) -> tuple[Float[Array, "*batch n"], loop.Record]:
    output = Everything(n=as_scenarios(scenarios).n, records=loop.MEMORY if memory else loop.STEPS)
    return _run(model, policies, scenarios, output, progress)


def as_scenarios(scenarios: Any) -> Scenarios:
    if not isinstance(scenarios, Scenarios):
        raise TypeError(f"Expected Scenarios(key, n, horizon), not {type(scenarios).__name__}.")
    return scenarios


def _run(model: AbstractModel, policies: Policies, scenarios: Scenarios, output: AbstractOutput, progress: bool) -> Any:
    return schedule.run(Simulation(as_model(model), as_policy(policies), scenarios, output), progress=progress)
