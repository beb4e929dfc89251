"""What `explore` returns."""

from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from pacjax._base import report
from pacjax._base.checks import Numbers
from pacjax._explore.tabular import greedy_policy
from pacjax._objectives.discount import NEGLIGIBLE_SHARE
from pacjax.policies._interface import AbstractPolicy

_AXIS_LABELS = {
    "returns": "discounted return of the episode",
    "greedy_value": "exact value of the greedy policy",
    "cost": "cost of exploration so far",
}


class Exploration(report.AbstractReport):
    """What happened in each run. A sweep's axes come first. With several agents, figures are per agent.

    Attributes:
        returns: each episode's discounted return, or for `Windowed` its mean over the window.
        steps: each episode's length.
        cost: each episode's cost of exploration, for an MDP: the sum over its steps t of
            `(V*(s) - Q*(s, a)) * (1 + discount + ... + discount^t)`, with the optimal values of episodes that are never
            cut off. Its expectation is that of the sum of `V*(s) - V(s)` over the episode, with V the value of the
            learning agent itself. That is Definition 2.2 of Pazis, Parr and How, with three differences: ε is 0, so
            every loss counts; V is measured along the path taken, and is right only on average; and the agent is
            credited with optimal play after its episode is cut off.
        greedy_value: for an MDP, `exact_value` of the greedy policy at each checkpoint, up to any time limit.
        q: the final values, of shape `(*sweep, runs, S, A)`; with units, one value a unit.
        unit_policy: for an agent with units, what `policy` gives.
        optimal_value: for an MDP, `solve(model).value`: the best that `greedy_value` could be.
        checkpoints: the number of episodes completed at each checkpoint.
        optimal_return: for an MDP, the best that the mean of `returns` could be. It is `optimal_value`, unless
            episodes are cut off before their rewards have ceased to count.
        episode_length: the steps after which episodes were cut off.
        time_limit: the model's time limit, if it has one.
        quantity: for `Windowed`, what returns and values are; else `None`. `cost` and `q` are discounted even then.

    Example:
        >>> model = pj.domains.lottery(discount=0.5)
        >>> result = pj.explore(model, pj.RandomWalk(), key, episodes=3, episode_length=2, runs=8)
        >>> print(result.summary())
        Means over 8 runs of 3 episodes of at most 2 steps. The optimal value is 4.
        Values count later steps too, but returns do not: the best expected return is 3.
    """

    returns: Float[Array, "*sweep runs episodes"]
    steps: Float[Array, "*sweep runs episodes"]
    cost: Float[Array, "*sweep runs episodes"] | None
    greedy_value: Float[Array, "*sweep runs checkpoints"] | None
    q: Float[Array, "..."]
    unit_policy: AbstractPolicy | None
    optimal_value: Float[Array, "..."] | None
    checkpoints: tuple[int, ...] = eqx.field(static=True)
    optimal_return: Float[Array, "..."] | None = None
    episode_length: int | None = eqx.field(static=True, default=None)
    time_limit: int | None = eqx.field(static=True, default=None)
    quantity: str | None = eqx.field(static=True, default=None)

    __repr__ = report.AbstractReport.__repr__

    @property
    def policy(self) -> AbstractPolicy:
        """Each run's final greedy policy, as a batch for `evaluate`."""
        return greedy_policy(self.q) if self.unit_policy is None else self.unit_policy

    def summary(self) -> str:
        runs, episodes = self.returns.shape[-2:]
        length = "" if self.episode_length is None else f" of at most {self.episode_length:,} steps"
        text = f"Means over {runs:,} runs of {episodes:,} episodes{length}."
        if self.quantity is not None:
            optimum = "" if self.optimal_value is None else f" The optimal value is {self.optimal_value:.6g}."
            learnt = "Agents learn discounted values, and any cost of exploration is against that optimum."
            return f"{text}\nA return is the {self.quantity}.{optimum}\n{learnt}"
        if self.optimal_value is None:
            return text
        limit = "" if self.time_limit is None else f" up to the time limit of {self.time_limit:,} steps"
        lines = [f"{text} The optimal value{limit} is {self.optimal_value:.6g}."]
        best = self._optimum_of("returns")
        if not np.isclose(best, float(self.optimal_value), rtol=NEGLIGIBLE_SHARE, atol=0):
            lines.append(f"Values count later steps too, but returns do not: the best expected return is {best:.6g}.")
        if self.time_limit is not None:
            lines.append("Agents learn the values of episodes with no limit, and their cost is against that optimum.")
        return "\n".join(lines)

    def table(self) -> report.Table:
        """Take means over the runs at each checkpoint.

        Returns:
            The columns. `return` is the mean since the checkpoint before.
        """
        ends = np.array(self.checkpoints)
        starts = np.r_[0, ends[:-1]]
        returns = np.asarray(self.returns)
        since_last = _over_runs(np.add.reduceat(returns, starts, -1) / (ends - starts).astype(returns.dtype))
        columns = {"return": since_last.mean, "return_stderr": since_last.stderr}
        if self.cost is not None and self.greedy_value is not None:
            columns["greedy_value"] = _over_runs(self.greedy_value).mean
            columns["total_cost"] = _over_runs(_so_far(self.cost)[..., ends - 1]).mean
        axes = report.numbered("setting", returns.shape[:-2]) | {"episode": ends}
        return report.long_table(axes, **columns)

    def plot(
        self, ax: report.Axes | None = None, *, label: str | None = None, quantity: str = "returns"
    ) -> report.Axes:
        """Draw a mean over the runs inside a band of two standard errors, with a dotted line at the best it could be.

        Args:
            ax: the axes to draw on; by default those of a new figure.
            label: for the legend.
            quantity: `"returns"`, `"greedy_value"`, or `"cost"` for the total so far.

        Returns:
            The axes.

        Raises:
            ValueError: if the result has no such quantity.
        """
        known = [name for name in _AXIS_LABELS if getattr(self, name) is not None]
        if quantity not in known:
            raise ValueError(f"quantity must be one of {known}, not {quantity!r}.")
        values = getattr(self, quantity)
        curves = _over_runs(_so_far(values) if quantity == "cost" else values)
        episodes = self.checkpoints if quantity == "greedy_value" else np.arange(1, values.shape[-1] + 1)
        ax = report.axes(ax)
        for setting in np.ndindex(curves.mean.shape[:-1]):
            mean = curves.mean[setting]
            margin = 2 * curves.stderr[setting]
            report.draw_band(ax, episodes, mean, mean - margin, mean + margin, label=_legend(label, setting))
        if quantity != "cost" and self.optimal_value is not None:
            ax.axhline(self._optimum_of(quantity), color="black", linestyle=":", linewidth=1)
        labels = _AXIS_LABELS | {"returns": self.quantity or _AXIS_LABELS["returns"]}
        ax.set(xlabel="episode", ylabel=labels[quantity])
        return ax

    def _optimum_of(self, quantity: str) -> float:
        assert self.optimal_value is not None
        if quantity == "returns" and self.optimal_return is not None:
            return float(self.optimal_return)
        return float(self.optimal_value)

    def _stack_shape(self) -> tuple[int, ...]:
        # Without an optimum, the axes that `vmap` adds read as a sweep's.
        return () if self.optimal_value is None else self.optimal_value.shape


class _Estimate(NamedTuple):
    mean: np.ndarray
    stderr: np.ndarray


def _over_runs(values: Numbers) -> _Estimate:
    """Sums are taken in float64, in which squares cannot overflow."""
    table = np.asarray(values, np.float64)
    runs = table.shape[-2]
    mean = table.mean(-2)
    stderr = table.std(-2, ddof=1) / runs**0.5 if runs > 1 else np.full_like(mean, np.nan)
    return _Estimate(mean.astype(values.dtype), stderr.astype(values.dtype))


def _so_far(cost: Numbers) -> np.ndarray:
    return np.asarray(cost, np.float64).cumsum(-1).astype(cost.dtype)


def _legend(label: str | None, setting: tuple[int, ...]) -> str | None:
    if not setting:
        return label
    return f"{label or 'setting'} {', '.join(map(str, setting))}"
