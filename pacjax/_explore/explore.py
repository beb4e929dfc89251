"""`explore`: many independent runs of a learning agent."""

from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from pacjax._base import report, schedule
from pacjax._base.checks import as_count, as_key, require
from pacjax._exact.solve import solve
from pacjax._explore.agent import AbstractAgent, AbstractTabularAgent, Problem
from pacjax._explore.runs import Runs, example_state
from pacjax._explore.tabular import greedy_policy
from pacjax._models.average import AverageReward
from pacjax._models.game import MarkovGame
from pacjax._models.interface import AbstractModel, as_model
from pacjax._models.mdp import MDP, AbstractMDPView
from pacjax._models.pomdp import POMDP
from pacjax.policies._interface import AbstractPolicy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_QUANTITIES = {
    "returns": "discounted return of the episode",
    "greedy_value": "exact value of the greedy policy",
    "cost": "cost of exploration so far",
}


class Exploration(report.AbstractReport):
    """What happened in each run. A sweep's axes come first. With several agents, figures are per agent.

    Attributes:
        returns: each episode's discounted return.
        steps: each episode's length.
        cost: each episode's cost of exploration, for a tabular model: the sum over its steps t of
            `(V*(s) - Q*(s, a)) * (1 + discount + ... + discount^t)`. Its expectation is that of the sum
            of `V*(s) - V(s)` over the episode, with V the value of the learning agent itself. That is
            Definition 2.2 of Pazis, Parr and How, with three differences: ε is 0, so every loss counts;
            V is measured along the path taken, and is right only on average; and the agent is credited
            with optimal play after its episode is cut off.
        greedy_value: for a tabular model, the exact value of the greedy policy at each checkpoint.
        q: the final values.
        optimal_value: the optimal value of a tabular model.
        checkpoints: the number of episodes completed at each checkpoint.
    """

    returns: Float[Array, "*sweep runs episodes"]
    steps: Float[Array, "*sweep runs episodes"]
    cost: Float[Array, "*sweep runs episodes"] | None
    greedy_value: Float[Array, "*sweep runs checkpoints"] | None
    q: Float[Array, "*sweep runs S A"]
    unit_policy: AbstractPolicy | None
    optimal_value: Float[Array, ""] | None
    checkpoints: tuple[int, ...] = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    @property
    def policy(self) -> AbstractPolicy:
        """Each run's final greedy policy, as a batch for `evaluate`."""
        return self.unit_policy or greedy_policy(self.q)

    def summary(self) -> str:
        runs, episodes = self.returns.shape[-2:]
        optimum = "" if self.optimal_value is None else f" The optimal value is {self.optimal_value:.6g}."
        return f"Means over {runs:,} runs of {episodes:,} episodes.{optimum}"

    def table(self) -> report.Table:
        """Means over the runs at each checkpoint. `return` is the mean since the checkpoint before."""
        ends = np.array(self.checkpoints)
        starts = np.r_[0, ends[:-1]]
        returns = np.add.reduceat(np.asarray(self.returns), starts, -1) / (ends - starts).astype(self.returns.dtype)
        columns: report.Table = dict(zip(("return", "return_stderr"), _over_runs(returns), strict=True))
        if self.cost is not None:
            columns["greedy_value"] = _over_runs(self.greedy_value)[0]
            columns["total_cost"] = _over_runs(np.cumsum(self.cost, -1)[..., ends - 1])[0]
        return report.long_table(report.numbered("setting", self.returns.shape[:-2]) | {"episode": ends}, **columns)

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None, quantity: str = "returns") -> "Axes":
        """The mean of `"returns"`, `"greedy_value"` or total `"cost"`, inside a band of two standard errors."""
        if quantity not in _QUANTITIES or getattr(self, quantity) is None:
            known = [name for name in _QUANTITIES if getattr(self, name) is not None]
            raise ValueError(f"quantity must be one of {known}, not {quantity!r}.")
        values = np.asarray(getattr(self, quantity))
        mean, stderr = _over_runs(values.cumsum(-1) if quantity == "cost" else values)
        episodes = self.checkpoints if quantity == "greedy_value" else np.arange(1, values.shape[-1] + 1)
        for setting in np.ndindex(mean.shape[:-1]):
            name = f"{label or 'setting'} {', '.join(map(str, setting))}" if setting else label
            middle, margin = mean[setting], 2 * stderr[setting]
            ax = report.draw_band(ax, episodes, middle, middle - margin, middle + margin, label=name)
        assert ax is not None
        if quantity != "cost" and self.optimal_value is not None:
            ax.axhline(float(self.optimal_value), color="black", linestyle=":", linewidth=1)
        ax.set(xlabel="episode", ylabel=_QUANTITIES[quantity])
        return ax


def _over_runs(values: Array | np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and its standard error."""
    table = np.asarray(values)
    runs, mean = table.shape[-2], table.mean(-2, dtype=float).astype(table.dtype)
    return mean, table.std(-2, ddof=1) / runs**0.5 if runs > 1 else np.full_like(mean, np.nan)


def explore(
    model: AbstractModel,
    agent: AbstractAgent,
    key: PRNGKeyArray,
    episodes: int = 40,
    episode_length: int = 1000,
    runs: int = 100,
    *,
    agents: int = 1,
    delay: int = 0,
    checkpoints: int = 40,
    num_states: int | None = None,
    num_actions: int | None = None,
    progress: bool = True,
) -> Exploration:
    """Let an agent learn a model from scratch, in many independent runs.

    Learning carries over between episodes, while the state and the discount start afresh. A run's
    noise depends only on the key and its number, so the settings of a sweep share it.

    Args:
        model: an `MDP`; a `POMDP`, whose observations the agent takes for states; or a `Simulator`
            with integer actions. In a cost model the agent is paid minus the cost, so `q_max` and `q` have
            that sign.
        agent: the agent. If its settings are arrays, each combination gets `runs` runs.
        key: a JAX random key.
        episodes: episodes in a run.
        episode_length: the steps after which an episode is cut off.
        runs: the number of runs.
        agents: concurrent agents in each run. They walk their own copies of the model in step, and
            share one learner, which takes in all their samples before it updates its values.
        delay: how many further steps the agents take between updates of the values.
        checkpoints: how many times, evenly spaced, to compute the greedy policy's exact value.
        num_states: for a tabular agent on a `Simulator`, the number of its observations.
        num_actions: for a `Simulator` that does not tell it, the number of actions.
        progress: show a bar in calls that take more than two seconds.
    """
    model = model.mdp if isinstance(model, AbstractMDPView) else as_model(model)
    if isinstance(model, AverageReward):
        raise TypeError("The agents learn discounted values, so explore does not take AverageReward.")
    if not isinstance(agent, AbstractAgent):
        raise TypeError(f"Expected an agent, such as MedianPAC, not {type(agent).__name__}.")
    episodes, episode_length = as_count("episodes", episodes), as_count("episode_length", episode_length, most=2**24)
    episode_length = min(episode_length, model.time_limit or episode_length)
    runs, agents, delay = as_count("runs", runs), as_count("agents", agents), as_count("delay", delay, least=0)
    if max(episodes * episode_length, delay + 1) * agents >= 2**31:
        raise ValueError("A run may take at most 2^31 - 1 steps: episodes * episode_length * agents is more.")
    count = min(episodes, as_count("checkpoints", checkpoints))
    marks = tuple(episodes * number // count for number in range(1, count + 1))

    optimum = shortfall = None
    if isinstance(model, MDP):
        problem = Problem.of_model(model)
        if model.mask is not None and not isinstance(agent, AbstractTabularAgent):
            require(None, model.mask, "Approximation units do not support masks: state {}, action {} is masked.")
        solution = solve(model)
        lost = model.sign * (solution.state_values[:, None] - solution.q)
        optimum, shortfall = solution.value, jnp.where(model.available, jnp.maximum(lost, 0), 0)
    elif isinstance(model, POMDP):
        problem = Problem.of_sizes(np.int32(0), len(model.available), model.num_actions, model.discount)
    elif isinstance(model, MarkovGame):
        raise TypeError("explore runs one learner, so it cannot play a game.")
    elif (num_actions := num_actions or getattr(model, "num_actions", None)) is None:
        raise TypeError("explore needs num_actions for a model without tables.")
    else:
        problem = Problem.of_sizes(model.observe(example_state(model)), num_states, num_actions, model.discount)
    job = Runs(model, agent, problem, as_key(key), shortfall, runs, episode_length, marks, agents, delay)
    returns, steps, cost, greedy_value, q, policy = schedule.run(job, progress=progress)
    return Exploration(returns, steps, cost, greedy_value, q, policy, optimum, marks)
