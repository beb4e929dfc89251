"""What `explore` returns for several agents."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from pacjax._base import drawing, report
from pacjax._explore import curves
from pacjax._explore.curves import Curve, over_runs
from pacjax._explore.result import Exploration

_CONFIDENCE = 0.95


class Difference(NamedTuple):
    """A mean over paired runs, and an approximate 95% interval from Student's t."""

    value: float
    stderr: float
    lower: float
    upper: float

    def __repr__(self) -> str:
        interval = f"{report.rounded_down(self.lower)} to {report.rounded_up(self.upper)}"
        return f"{self.value:.5g} (approximate 95% interval: {interval})"


class Comparison(report.AbstractReport):
    """Several agents' runs on the same noise. Index it by an agent's name for that agent's `Exploration`.

    A row of its table, and a line of its picture, is one agent with one setting of its sweep. Run i of every row
    has the same noise, so differences are taken run by run.

    Attributes:
        agents: their names.
        results: their explorations.

    Examples:
        >>> bandit = pj.MDP(np.ones((1, 2, 1)), [[1.0, 3.0]], discount=0.0, time_limit=1)
        >>> agents = {"hopeful": pj.agents.QLearning(0.0, rate=1.0, initial=9.0), "UCBVI": pj.agents.UCBVI([0.0, 1.0])}
        >>> comparison = pj.explore(bandit, agents, key, episodes=2, runs=8)
        >>> comparison.rows, comparison["UCBVI"].regret.shape
        (('hopeful', 'UCBVI, bonus=0', 'UCBVI, bonus=1'), (2, 8, 2))
        >>> comparison.difference("hopeful", "UCBVI, bonus=0")
        0 (approximate 95% interval: 0 to 0)
    """

    agents: tuple[str, ...] = eqx.field(static=True)
    results: tuple[Exploration, ...]

    __repr__ = report.AbstractReport.__repr__

    def __getitem__(self, name: str) -> Exploration:
        if name not in self.agents:
            raise KeyError(f"There is no agent {name!r}. The agents are {list(self.agents)}.")
        return self.results[self.agents.index(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.agents)

    def __len__(self) -> int:
        return len(self.agents)

    def items(self) -> list[tuple[str, Exploration]]:
        """Each agent's name and exploration."""
        return list(zip(self.agents, self.results, strict=True))

    @property
    def rows(self) -> tuple[str, ...]:
        """The name of each agent with each setting of its sweep."""
        return tuple(str(curve.name) for curve in self._curves("returns"))

    def difference(self, first: str, second: str, quantity: str | None = None) -> Difference:
        """Take one row's figure less another's, run by run.

        Args:
            first: one of `rows`.
            second: another.
            quantity: the total of `"regret"`, `"mistakes"` or `"cost"`, the mean of `"returns"` over the episodes, or
                the last `"greedy_value"`. By default regret, or without an MDP, returns.

        Returns:
            Its `value`, `stderr`, and an approximate 95% interval from `lower` to `upper`.

        Raises:
            ValueError: if there is no such row, or it has no such quantity.
        """
        from scipy.special import stdtrit

        quantity = quantity or self._usual_quantity
        rows = self._curves(quantity)
        paired = _figure(_row(rows, first), quantity) - _figure(_row(rows, second), quantity)
        value, stderr = (float(part[0]) for part in over_runs(paired))
        margin = stderr * float(stdtrit(len(paired) - 1, (1 + _CONFIDENCE) / 2))
        return Difference(value, stderr, lower=value - margin, upper=value + margin)

    def summary(self) -> str:
        if self._usual_quantity == "regret":
            columns = (
                "Regret and mistakes are totals. extra_regret is taken run by run, against the row with the least."
            )
        else:
            columns = "extra_return is taken run by run, against the first row."
        return f"{self.results[0].summary()}\n{columns}"

    def table(self) -> report.Table:
        """Take means over the runs.

        Returns:
            The columns, with one row for each of `rows`. `return` is a mean over all the episodes.
        """
        if self._stack_shape():
            return self._stack_table()
        columns = {"agent": np.array(self.rows)}
        columns["return"], columns["return_stderr"] = over_runs(self._figures("returns"))
        usual = self._figures(self._usual_quantity)
        reference = 0
        if self._usual_quantity == "regret":
            columns["regret"], columns["regret_stderr"] = over_runs(usual)
            reference = int(columns["regret"].argmin())
        name = self._difference_column
        columns[name], columns[f"{name}_stderr"] = over_runs(usual - usual[:, reference, None])
        if self.results[0].mistakes is not None:
            columns["mistakes"] = over_runs(self._figures("mistakes")).mean
        return columns

    def plot(
        self,
        ax: drawing.Axes | None = None,
        *,
        label: str | None = None,
        quantity: str | None = None,
        versus: str | None = None,
        **style: Any,
    ) -> drawing.Axes:
        """Draw each row's mean over the runs, inside a band of two standard errors.

        Args:
            ax: the axes to draw on; by default those of a new figure.
            label: goes before each name in the legend.
            quantity: as for `Exploration.plot`. Agents that lack it are left out. By default regret, or without an MDP,
                returns.
            versus: one of `rows`, to draw the others' differences from it, taken run by run.
            **style: for Matplotlib's `plot`, such as `linewidth`.

        Returns:
            The axes.

        Raises:
            ValueError: if there is no such row, or no agent has the quantity.
        """
        if self._stack_shape():
            return self._plot_stack(ax, label, quantity=quantity, versus=versus, **style)
        quantity = quantity or self._usual_quantity
        rows = self._curves(quantity)
        axis = self.results[0]._axis_label(quantity)
        optimum = self.results[0]._drawn_optimum(quantity)
        if versus is not None:
            reference = _row(rows, versus)
            rows = [row._replace(values=row.values - reference.values) for row in rows]
            axis = f"{axis}, less that of {versus}"
            optimum = None
        if label is not None:
            rows = [row._replace(name=f"{label}: {row.name}") for row in rows]
        return curves.draw(ax, rows, label, style, axis, optimum)

    @property
    def _usual_quantity(self) -> str:
        return "returns" if self.results[0].regret is None else "regret"

    @property
    def _difference_column(self) -> str:
        return "extra_regret" if self._usual_quantity == "regret" else "extra_return"

    def _curves(self, quantity: str) -> list[Curve]:
        having = [(name, result) for name, result in self.items() if getattr(result, quantity, None) is not None]
        # If none has it, the first raises.
        return [curve for name, result in having or self.items() for curve in result._curves(quantity, name)]

    def _figures(self, quantity: str) -> Float[np.ndarray, "runs rows"]:
        return np.concatenate([_figure(curve, quantity) for curve in self._curves(quantity)], 1)

    def _stack_shape(self) -> tuple[int, ...]:
        return self.results[0]._stack_shape()


def _row(rows: list[Curve], name: str) -> Curve:
    for row in rows:
        if row.name == name:
            return row
    raise ValueError(f"There is no row {name!r} with this quantity. The rows are {[row.name for row in rows]}.")


def _figure(curve: Curve, quantity: str) -> Float[np.ndarray, "runs 1"]:
    """The one number of each run."""
    if quantity == "returns":
        return curve.values.mean(-1, np.float64, keepdims=True).astype(curve.values.dtype)
    return curve.values[:, -1:]
