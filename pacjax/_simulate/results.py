"""What `evaluate` returns."""

from collections.abc import Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from pacjax._base import drawing, report
from pacjax._base.checks import Numbers, is_traced
from pacjax._measures.aim import is_plain_mean
from pacjax._measures.interface import AbstractMeasure, Constraint
from pacjax._measures.means import Mean
from pacjax._models.metrics import require_metrics
from pacjax._simulate import tradeoff
from pacjax._simulate.estimates import Estimate
from pacjax.policies._names import Names

Subject = AbstractMeasure | str | None
"""A measure, a metric's name for its mean, or `None` for the mean return."""


class Estimates(eqx.Module):
    """The estimates of the measures that were asked for. Index it by a measure, or by its place among them.

    Examples:
        >>> tail = pj.measures.Quantile(0.9)
        >>> model = pj.domains.lottery(discount=0.5)
        >>> result = pj.evaluate(model, lambda state: 0, pj.Scenarios(key, 10), measures=[tail])
        >>> float(result.measures[tail].value), list(result.measures)
        (2.0, [Quantile(0.9)])
    """

    measures: tuple[AbstractMeasure, ...] = ()
    estimates: tuple[Estimate, ...] = ()

    def __getitem__(self, measure: AbstractMeasure | int) -> Estimate:
        place = measure if isinstance(measure, int) else self._place(measure)
        if place is None:
            known = ", ".join(map(repr, self.measures)) or "none"
            raise KeyError(f"{measure!r} was not estimated: pass it to evaluate in measures=. That had {known}.")
        return self.estimates[place]

    def __contains__(self, measure: object) -> bool:
        return self._place(measure) is not None

    def __iter__(self) -> Iterator[AbstractMeasure]:
        return iter(self.measures)

    def __len__(self) -> int:
        return len(self.measures)

    def items(self) -> list[tuple[AbstractMeasure, Estimate]]:
        """Pair each measure with its estimate.

        Returns:
            The pairs, in the order in which the measures were given.
        """
        return list(zip(self.measures, self.estimates, strict=True))

    def _place(self, wanted: object) -> int | None:
        """A measure that has been through `jit` or a file is another object, in another precision."""
        same = [place for place, measure in enumerate(self.measures) if measure is wanted]
        alike = [place for place, measure in enumerate(self.measures) if _alike(measure, wanted)]
        return next(iter(same + alike), None)


def _alike(measure: AbstractMeasure, other: object) -> bool:
    if type(other) is not type(measure) or is_traced((measure, other)):
        return False
    assert isinstance(other, AbstractMeasure)
    return other.reads == measure.reads and other.describe() == measure.describe()


class Evaluation(report.AbstractReport):
    """Each policy's mean return, metrics and measures over `n` scenarios of `horizon` steps.

    Attributes:
        value: the mean returns, with the batch shape of the policies, and for a game an axis of players.
        stderr: their standard errors, which are infinite for `n = 1`.
        n: the number of scenarios.
        horizon: their steps: the number given, or else the one that the model chose.
        is_game: whether the last axis is for the players.
        quantity: what a return is called.
        cost: whether a lower return is better.
        replicates: for Sobol' scenarios, the number of independent sets that the standard errors come from.
        metrics: by its name, the mean total of each of the model's metrics, as a `value` and a `stderr`.
        measures: the same for each measure that was asked for.

    Examples:
        >>> print(pj.evaluate(pj.domains.lottery(discount=0.5), lambda state: 0, pj.Scenarios(key, 10)).summary())
        Mean discounted return over 10 scenarios of 100 steps.
    """

    value: Float[Numbers, "*batch"]
    stderr: Float[Numbers, "*batch"]
    n: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    is_game: bool = eqx.field(static=True)
    quantity: str = eqx.field(static=True)
    cost: bool = eqx.field(static=True, default=False)
    replicates: int | None = eqx.field(static=True, default=None)
    metrics: dict[str, Estimate] = eqx.field(default_factory=dict)
    measures: Estimates = Estimates()
    names: Names = Names()

    __repr__ = report.AbstractReport.__repr__

    def summary(self) -> str:
        """What the numbers are."""
        text = f"Mean {self.quantity} over {report.plural(self.n, 'scenario')} of {report.in_steps(self.horizon)}."
        if self.metrics:
            text += " Metrics are summed over the same steps, with the same weights."
        if self.replicates is not None:
            text += f" Standard errors come from {min(self.replicates, self.n)} independent scramblings."
        return text

    def table(self) -> report.Table:
        """A row for each policy. Each metric and measure has a column, and another for its standard error."""
        columns: dict[str, report.Column] = {"value": self.value, "stderr": self.stderr}
        batch_shape = self.value.shape[: self.value.ndim - self.is_game]
        reserved = [*report.numbered("policy", batch_shape), "player", report.APPROXIMATE]
        measures = [(measure.describe(self.quantity), estimate) for measure, estimate in self.measures.items()]
        for name, estimate in [*self.metrics.items(), *measures]:
            name = report.unused(name, [*reserved, *columns], "metric")
            columns[name] = self._spread(estimate.value)
            columns[report.unused(f"{name}_stderr", columns, "metric")] = self._spread(estimate.stderr)
        return self.names.table(columns, is_game=self.is_game)

    def plot(
        self, ax: drawing.Axes | None = None, *, label: str | None = None, measure: Subject = None, **style: Any
    ) -> drawing.Axes:
        """Draw a curve over one parameter or a heat map over two, and else rank the policies.

        Args:
            ax: the axes to draw on; by default those of a new figure.
            label: the name in the legend.
            measure: what to draw in place of the mean return: one of `measures`, or a metric's name.
            **style: for Matplotlib's `plot`, such as `color`; or for a heat map, `cmap`, `vmin` and `vmax`.

        Returns:
            The axes. Curves and rankings have a band of two standard errors.

        Raises:
            KeyError: if the measure was not estimated.
        """
        measure = _as_measure(measure)
        value, stderr = map(np.asarray, self._estimate(measure))
        return self.names.plot(
            ax,
            value,
            value - 2 * stderr,
            value + 2 * stderr,
            quantity=measure.describe(self.quantity),
            band="± 2 standard errors",
            label=label,
            is_game=self.is_game and value.ndim == self.value.ndim,
            style=style,
        )

    def plot_tradeoff(
        self,
        x: Subject | Constraint,
        y: Subject | Constraint = None,
        ax: drawing.Axes | None = None,
        *,
        better: Sequence[str | None] = (None, None),
        label: str | None = None,
        **style: Any,
    ) -> drawing.Axes:
        """Draw each policy by two measures, with the frontier of those that no other beats in both.

        Args:
            x: one of `measures`, a metric's name, or `None` for the mean return. A constraint stands for its
                measure, and its limit is drawn.
            y: likewise.
            ax: the axes to draw on; by default those of a new figure.
            better: "higher" or "lower" for each axis. By default the model tells for a return, and a constraint for
                its measure. For a metric it is guessed from the values, and the axis says which was taken.
            label: the name in the legend.
            **style: for Matplotlib's `plot`, such as `color`.

        Returns:
            The axes. The frontier has bars of two standard errors.

        Raises:
            KeyError: if a measure was not estimated.
            ValueError: if `better` is not a pair of those words, or a measure is of a game's returns.
        """
        signs = tradeoff.as_signs(better)
        across, up = (self._axis(subject, sign) for subject, sign in zip((x, y), signs, strict=True))
        return tradeoff.draw(ax, across, up, self.names, label, style)

    def _axis(self, subject: Subject | Constraint, sign: int | None) -> tradeoff.Axis:
        limit = None
        if isinstance(subject, Constraint):
            limit = float(subject.limit)
            sign = sign or subject.sign
            subject = subject.measure
        measure = _as_measure(subject)
        if sign is None and measure.reads == (None,):
            sign = -1 if self.cost else 1
        if self.is_game and None in measure.reads:
            raise ValueError(f"In a game {measure!r} has a value for each player, and a trade-off needs just one.")
        value, stderr = (np.asarray(x, float) for x in self._estimate(measure))
        return tradeoff.Axis(measure.describe(self.quantity), value, stderr, sign, limit)

    def _estimate(self, measure: AbstractMeasure) -> Estimate:
        if not is_plain_mean(measure):
            return self.measures[measure]
        (metric,) = measure.reads
        require_metrics([metric], self.metrics)
        return Estimate(self.value, self.stderr) if metric is None else self.metrics[metric]

    def _spread(self, values: Float[Numbers, "..."]) -> np.ndarray:
        """With the shape of `value`. In a game, a metric is the same in every player's row."""
        values = np.asarray(values)
        return np.broadcast_to(values if values.ndim == self.value.ndim else values[..., None], self.value.shape)

    def _is_concrete(self) -> bool:
        # A user's own measure may hold leaves that are no arrays.
        leaves = jax.tree.leaves((self.value, self.stderr, self.metrics, self.measures.estimates, self.names))
        return bool(leaves) and all(map(eqx.is_array, leaves)) and not is_traced(self)


def _as_measure(subject: object) -> AbstractMeasure:
    if isinstance(subject, AbstractMeasure):
        return subject
    if subject is None or isinstance(subject, str):
        return Mean(subject)
    raise TypeError(f"Expected a measure, a metric's name, or None for the mean return, not {subject!r}.")
