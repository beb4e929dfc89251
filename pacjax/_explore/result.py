"""What `explore` returns for one agent."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, PyTree

from pacjax._base import drawing, report
from pacjax._explore import curves
from pacjax._explore.curves import over_runs, so_far
from pacjax._explore.tabular import greedy_policy
from pacjax._objectives.discount import NEGLIGIBLE_SHARE
from pacjax.policies._interface import AbstractPolicy


class Exploration(report.AbstractReport):
    """What happened in each run. A sweep's axes come first. With concurrent agents, figures are per agent.

    Attributes:
        returns: each episode's discounted return, or for `Windowed` its mean over the window.
        steps: each episode's length.
        regret: for an MDP, what each episode's actions lost: the sum over its steps t of
            `discount^t * (V*_t(s) - Q*_t(s, a))`, with the exact optimal values of the steps that are left. Its
            expectation is that of `optimal_return - returns`, but it has none of the rewards' noise, is never negative,
            and is 0 for optimal play.
        regret_is_sampled: whether `regret` is just `optimal_return - returns`. That happens only if the optimal values
            of an episode are too many to keep, and do not settle.
        mistakes: for an MDP, each episode's number of steps that are not ε-optimal: those with
            `V*(s) - Q*(s, a) > epsilon`. Under a time limit these are the values of the steps that are left.
        epsilon: as it was passed to `explore`.
        cost: each episode's cost of exploration, for an MDP with a discount below 1: the sum over its steps t of
            `(V*(s) - Q*(s, a)) * (1 + discount + ... + discount^t)`, with the optimal values of episodes that are never
            cut off. Its expectation is that of the sum of `V*(s) - V(s)` over the episode, with V the value of the
            learning agent itself. That is Definition 2.2 of Pazis, Parr and How, with three differences: ε is 0, so
            every loss counts; V is measured along the path taken, and is right only on average; and the agent is
            credited with optimal play after its episode is cut off.
        greedy_value: for an MDP, `exact_value` of the agent's policy at each checkpoint, up to any time limit.
        q: for Median-PAC and its kin, the final values, of shape `(*sweep, runs, S, A)`; with units, one value a unit.
        last_policy: what `policy` gives, unless that follows from `q`.
        state: with `keep_state`, each run's last state, with the axes `(*sweep, runs)` first.
        settings: for a sweep, the values of each swept setting, in the sweep's shape.
        optimal_value: for an MDP, `solve(model).value`: the best that `greedy_value` could be.
        checkpoints: the number of episodes completed at each checkpoint.
        optimal_return: for an MDP, the best that the mean of `returns` could be. It is `optimal_value`, unless
            episodes are cut off before their rewards have ceased to count.
        episode_length: the steps after which episodes were cut off.
        time_limit: the model's time limit, if it has one.
        quantity: for `Windowed`, what returns and values are; else `None`. `cost` and `q` are discounted even then.

    Examples:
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
    q: Float[Array, "..."] | None
    last_policy: AbstractPolicy | None
    optimal_value: Float[Array, "..."] | None
    checkpoints: tuple[int, ...] = eqx.field(static=True)
    optimal_return: Float[Array, "..."] | None = None
    episode_length: int | None = eqx.field(static=True, default=None)
    time_limit: int | None = eqx.field(static=True, default=None)
    quantity: str | None = eqx.field(static=True, default=None)
    regret: Float[Array, "*sweep runs episodes"] | None = None
    regret_is_sampled: bool = eqx.field(static=True, default=False)
    mistakes: Float[Array, "*sweep runs episodes"] | None = None
    epsilon: Float[Array, "..."] | None = None
    settings: dict[str, Array] | None = None
    state: PyTree = None

    __repr__ = report.AbstractReport.__repr__

    @property
    def policy(self) -> AbstractPolicy:
        """Each run's final greedy policy, as a batch for `evaluate`."""
        if self.last_policy is not None:
            return self.last_policy
        if self.q is None:
            raise AttributeError("The agent gave no policy: write its optional method policy(state).")
        return greedy_policy(self.q)

    @property
    def unit_policy(self) -> AbstractPolicy | None:
        """For an agent with units, what `policy` gives."""
        return None if self.q is None else self.last_policy

    def summary(self) -> str:
        runs, episodes = self.returns.shape[-2:]
        length = "" if self.episode_length is None else f" of at most {report.in_steps(self.episode_length)}"
        text = f"Means over {report.plural(runs, 'run')} of {report.plural(episodes, 'episode')}{length}."
        if self.quantity is not None:
            optimum = "" if self.optimal_value is None else f" The optimal value is {self.optimal_value:.6g}."
            learnt = "Agents learn discounted values, and any cost of exploration is against that optimum."
            return f"{text}\nA return is the {self.quantity}.{optimum}\n{learnt}"
        if self.optimal_value is None:
            return text
        limit = "" if self.time_limit is None else f" up to the time limit of {report.in_steps(self.time_limit)}"
        lines = [f"{text} The optimal value{limit} is {self.optimal_value:.6g}."]
        best = self._optimum_of("returns")
        if not np.isclose(best, float(self.optimal_value), rtol=NEGLIGIBLE_SHARE, atol=0):
            lines.append(f"Values count later steps too, but returns do not: the best expected return is {best:.6g}.")
        if self.time_limit is not None and self.cost is not None:
            lines.append("The cost of exploration is against the optimum with no limit.")
        if self.regret_is_sampled:
            lines.append("Regret is the best expected return less the sampled one, so it has the rewards' noise.")
        if self.epsilon is not None and np.asarray(self.epsilon) > 0:
            lines.append(f"A mistake is an action that is more than {float(self.epsilon):g} worse than the best.")
        return "\n".join(lines)

    def table(self) -> report.Table:
        """Take means over the runs at each checkpoint.

        Returns:
            The columns. `return` is the mean since the checkpoint before, and totals run from the first episode.
        """
        ends = np.array(self.checkpoints)
        starts = np.r_[0, ends[:-1]]
        returns = np.asarray(self.returns)
        since_last = over_runs(np.add.reduceat(returns, starts, -1) / (ends - starts).astype(returns.dtype))
        columns = {"return": since_last.mean, "return_stderr": since_last.stderr}
        if self.greedy_value is not None:
            columns["greedy_value"] = over_runs(self.greedy_value).mean
        if self.cost is not None:
            columns["total_cost"] = over_runs(so_far(self.cost)[..., ends - 1]).mean
        if self.regret is not None:
            columns["total_regret"], columns["total_regret_stderr"] = over_runs(so_far(self.regret)[..., ends - 1])
        if self.mistakes is not None:
            columns["total_mistakes"] = over_runs(so_far(self.mistakes)[..., ends - 1]).mean

        axes = report.numbered("setting", returns.shape[:-2]) | {"episode": ends}
        shape = since_last.mean.shape
        settings = {
            report.unused(name, [*axes, *columns], "setting"): np.broadcast_to(np.asarray(values)[..., None], shape)
            for name, values in (self.settings or {}).items()
        }
        return report.long_table(axes, **settings, **columns)

    def plot(
        self, ax: drawing.Axes | None = None, *, label: str | None = None, quantity: str = "returns", **style: Any
    ) -> drawing.Axes:
        """Draw a mean over the runs inside a band of two standard errors, with a dotted line at the best it could be.

        Args:
            ax: the axes to draw on; by default those of a new figure.
            label: for the legend, which also names the settings of a sweep.
            quantity: `"returns"` or `"greedy_value"`; or for the total so far, `"regret"`, `"mistakes"` or `"cost"`.
            **style: for Matplotlib's `plot`, such as `color`.

        Returns:
            The axes.

        Raises:
            ValueError: if the result has no such quantity.
        """
        if self._stack_shape():
            return self._plot_stack(ax, label, quantity=quantity, **style)
        rows = self._curves(quantity, label)
        return curves.draw(ax, rows, label, style, self._axis_label(quantity), self._drawn_optimum(quantity))

    def _curves(self, quantity: str, label: str | None) -> list[curves.Curve]:
        """One for each member of the sweep."""
        known = [name for name in curves.AXIS_LABELS if getattr(self, name) is not None]
        if quantity not in known:
            raise ValueError(f"quantity must be one of {known}, not {quantity!r}.")
        values = np.asarray(getattr(self, quantity))
        if quantity in curves.TOTALS:
            values = so_far(values)
        episodes = np.array(self.checkpoints) if quantity == "greedy_value" else np.arange(1, values.shape[-1] + 1)
        members = np.ndindex(values.shape[:-2])
        names = curves.names(label, self.settings, values.shape[:-2])
        return [curves.Curve(name, episodes, values[member]) for name, member in zip(names, members, strict=True)]

    def _drawn_optimum(self, quantity: str) -> float | None:
        if quantity in curves.TOTALS or self.optimal_value is None:
            return None
        return self._optimum_of(quantity)

    def _axis_label(self, quantity: str) -> str:
        return self.quantity if quantity == "returns" and self.quantity else curves.AXIS_LABELS[quantity]

    def _optimum_of(self, quantity: str) -> float:
        assert self.optimal_value is not None
        if quantity == "returns" and self.optimal_return is not None:
            return float(self.optimal_return)
        return float(self.optimal_value)

    def _stack_shape(self) -> tuple[int, ...]:
        # Without an optimum, the axes that `vmap` adds read as a sweep's.
        return () if self.optimal_value is None else self.optimal_value.shape
