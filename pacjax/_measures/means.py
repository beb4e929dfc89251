"""The mean of a total, and the ratio of two means."""

from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from pacjax._base.checks import Numbers
from pacjax._measures.columns import as_metric, column, columns, named
from pacjax._measures.interface import AbstractMeasure
from pacjax._objectives.totals import Totals


class Mean(AbstractMeasure):
    """The expected total of a metric, or the expected return.

    Args:
        metric: the metric's name, or `None` for the return.

    Raises:
        TypeError: if `metric` is neither.

    Examples:
        >>> pj.measures.Mean("late").at_most(3).describe()
        'mean late ≤ 3'
    """

    metric: str | None = eqx.field(static=True)

    def __init__(self, metric: str | None = None) -> None:
        self.metric = as_metric("Mean's metric", metric)

    @property
    def reads(self) -> tuple[str | None, ...]:
        return (self.metric,)

    @property
    def is_mean(self) -> bool:
        return True

    def describe(self, quantity: str = "return") -> str:
        return f"mean {named(self.metric, quantity)}"

    def anchor(self, totals: Totals) -> None:
        return None

    def linearised(self, totals: Totals, anchor: None) -> Float[Numbers, "*policies scenarios"]:
        return column(totals, self.metric)

    def slack(self, totals: Totals, limit: Float[Numbers, ""], sign: int) -> Float[Numbers, "..."]:
        return sign * (column(totals, self.metric) - limit)

    def __repr__(self) -> str:
        return "Mean()" if self.metric is None else f"Mean({self.metric!r})"


class RatioAnchor(NamedTuple):
    ratio: Float[Numbers, "*policies"]
    denominator: Float[Numbers, "*policies"]
    """Its mean."""


class Ratio(AbstractMeasure):
    """One expected total over another, such as units sold over units demanded.

    This is not the mean of each scenario's ratio, and a scenario with a denominator of zero does no harm. If the
    denominator's mean is zero, the estimate is NaN or infinite. Constraints and proved intervals take that mean to
    be positive.

    Args:
        numerator: a metric's name, or `None` for the return.
        denominator: likewise.

    Raises:
        TypeError: if one is neither.

    Examples:
        >>> totals = pj.Totals(np.zeros(2), {"sold": np.array([0.0, 3.0]), "demand": np.array([0.0, 4.0])})
        >>> float(pj.measures.Ratio("sold", "demand").estimate(totals))
        0.75
    """

    numerator: str | None = eqx.field(static=True)
    denominator: str | None = eqx.field(static=True)

    def __init__(self, numerator: str | None, denominator: str | None) -> None:
        self.numerator = as_metric("Ratio's numerator", numerator)
        self.denominator = as_metric("Ratio's denominator", denominator)

    @property
    def reads(self) -> tuple[str | None, ...]:
        return (self.numerator, self.denominator)

    def describe(self, quantity: str = "return") -> str:
        return f"{named(self.numerator, quantity)} / {named(self.denominator, quantity)}"

    def estimate(self, totals: Totals, anchor: RatioAnchor | None = None) -> Float[Numbers, "*policies"]:
        return (anchor or self.anchor(totals)).ratio

    @np.errstate(all="ignore")
    def anchor(self, totals: Totals) -> RatioAnchor:
        numerator, denominator = (values.mean(-1) for values in columns(totals, self.reads))
        return RatioAnchor(numerator / denominator, denominator)

    @np.errstate(all="ignore")
    def linearised(self, totals: Totals, anchor: RatioAnchor) -> Float[Numbers, "*policies scenarios"]:
        ratio = anchor.ratio[..., None]
        numerator, denominator = columns(totals, self.reads)
        return ratio + (numerator - ratio * denominator) / anchor.denominator[..., None]

    def slack(self, totals: Totals, limit: Float[Numbers, ""], sign: int) -> Float[Numbers, "..."]:
        numerator, denominator = columns(totals, self.reads)
        return sign * (numerator - limit * denominator)

    def divisor(self, totals: Totals) -> Float[Numbers, "*policies scenarios"]:
        _, denominator = columns(totals, self.reads)
        return denominator

    def __repr__(self) -> str:
        return f"Ratio({self.numerator!r}, {self.denominator!r})"
