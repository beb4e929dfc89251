"""Measures of risk: a quantile, and the mean beyond one."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, DTypeLike, Float

from pacjax._base.checks import ArrayInput, Numbers, is_traced, namespace
from pacjax._measures.columns import as_metric, column, named
from pacjax._measures.interface import AbstractMeasure, as_number, as_typed, shown
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.totals import Totals
from pacjax._stats.order import order_statistics, rank_of

_WINDOW = 2.0
"""A quantile's slope is read this many standard errors of its rank to either side (McKean and Schrader)."""


class QuantileAnchor(NamedTuple):
    quantile: Float[Numbers, "*policies"]
    slope: Float[Numbers, "*policies"]
    """Of the quantile against its level: one over the density. It is zero well inside an atom."""
    tie: Float[Numbers, "*policies"]
    """How much of a total that equals the quantile counts as below it."""
    reach: Float[Numbers, "*policies"]
    """Totals within this of the quantile are near it."""
    near: Float[Numbers, "*policies"]
    """The share of totals that are."""


class Quantile(AbstractMeasure):
    """The least number that a total is at or below with probability `level` or more.

    Its estimate is one of the totals, as with NumPy's `method="inverted_cdf"`. Its proved interval needs no range.

    Args:
        level: between 0 and 1, such as 0.95.
        metric: the metric's name, or `None` for the return.

    Raises:
        ValueError: if `level` is outside (0, 1).
        TypeError: if the arguments are swapped.

    Examples:
        >>> float(pj.measures.Quantile(0.95).estimate(pj.Totals(np.arange(1.0, 101.0), {})))
        95.0
    """

    level: Float[Numbers, ""]
    metric: str | None = eqx.field(static=True)

    def __init__(self, level: ArrayInput, metric: str | None = None) -> None:
        self.level = _as_level("Quantile", level)
        self.metric = as_metric("Quantile's metric", metric)

    @property
    def reads(self) -> tuple[str | None, ...]:
        return (self.metric,)

    @property
    def share(self) -> Float[Numbers, ""]:
        return namespace(self.level).minimum(self.level, 1 - self.level)

    @property
    def takes_ties(self) -> bool:
        return True

    def describe(self, quantity: str = "return") -> str:
        return f"{shown(100 * as_typed(self.level))}% quantile of {named(self.metric, quantity)}"

    def estimate(self, totals: Totals, anchor: QuantileAnchor | None = None) -> Float[Numbers, "*policies"]:
        return _quantile(column(totals, self.metric), self.level) if anchor is None else anchor.quantile

    @np.errstate(invalid="ignore")
    def anchor(self, totals: Totals) -> QuantileAnchor:
        values = column(totals, self.metric)
        n = values.shape[-1]
        xp = namespace(self.level)
        rank = rank_of(self.level, n)
        steps = xp.ceil(_WINDOW * xp.sqrt(n * self.level * (1 - self.level))).astype(np.int32)
        ranks = xp.clip(xp.stack([rank - steps, rank, rank + steps]), 0, n - 1)
        low, quantile, high = order_statistics(values, ranks)
        width = (xp.maximum(ranks[2] - ranks[0], 1) / n).astype(values.dtype)

        xp = namespace(values, self.level)
        offset = values - quantile[..., None]
        below = _share(values < quantile[..., None], values.dtype)
        tied = _share(values == quantile[..., None], values.dtype)
        reach = xp.minimum(high - quantile, quantile - low)
        return QuantileAnchor(
            quantile=quantile,
            slope=(high - low) / width,
            tie=(self.level.astype(values.dtype) - below) / xp.maximum(tied, 1 / n),
            reach=reach,
            near=_share(abs(offset) <= reach[..., None], values.dtype),
        )

    @np.errstate(invalid="ignore")
    def linearised(self, totals: Totals, anchor: QuantileAnchor) -> Float[Numbers, "*policies scenarios"]:
        values = column(totals, self.metric)
        xp = namespace(values, anchor, self.level)
        anchor = QuantileAnchor(*(field[..., None] for field in anchor))
        below = xp.where(values == anchor.quantile, anchor.tie, values < anchor.quantile)
        linear = anchor.quantile + anchor.slope * (self.level.astype(values.dtype) - below)
        if is_traced(values):
            linear = linear + _moving_with_neighbours(jnp.asarray(values), anchor)
        return xp.where(xp.isnan(values), xp.nan, linear)

    def slack(self, totals: Totals, limit: Float[Numbers, ""], sign: int) -> Float[Numbers, "..."]:
        values = column(totals, self.metric)
        xp = namespace(values, limit, self.level)
        limit = limit.astype(values.dtype)
        # A total that equals the limit is within it, from either side.
        below = values < limit if sign > 0 else values <= limit
        return xp.where(xp.isnan(values), xp.nan, sign * (self.level.astype(values.dtype) - below))

    def __repr__(self) -> str:
        return f"Quantile({_arguments(self.level, self.metric)})"


def _share(flags: Bool[Numbers, "*policies n"], dtype: DTypeLike) -> Float[Numbers, "*policies"]:
    return (flags.sum(-1, dtype=np.int32) / flags.shape[-1]).astype(dtype)


def _moving_with_neighbours(values: Float[Array, "*policies n"], anchor: QuantileAnchor) -> Float[Array, "*policies n"]:
    """Zeros that carry the derivative of a quantile, which is the mean derivative of the totals near it."""
    near = jnp.where(abs(values - anchor.quantile) <= anchor.reach, values, 0)
    return (near - jax.lax.stop_gradient(near)) / jnp.where(anchor.near > 0, anchor.near, 1)


class CVaR(AbstractMeasure):
    """The mean of the totals beyond a quantile: the conditional value at risk, or expected shortfall.

    `CVaR(0.95)` is the mean of the highest 5%, as suits a cost. `CVaR(0.05)` is that of the lowest 5%, as suits a
    reward. Totals that tie with the quantile count just enough to make up that share (Rockafellar and Uryasev).

    Args:
        level: the quantile's level, between 0 and 1.
        metric: the metric's name, or `None` for the return.
        tail: "upper" for the totals above the quantile, or "lower" for those below. By default it is the smaller
            side. A verb refuses that default if it is the side of the best returns.

    Raises:
        ValueError: if `level` is outside (0, 1), or is 0.5 with no `tail`.
        TypeError: if the arguments are swapped.

    Examples:
        >>> float(pj.measures.CVaR(0.75).estimate(pj.Totals(np.arange(1.0, 9.0), {})))
        7.5
    """

    level: Float[Numbers, ""]
    metric: str | None = eqx.field(static=True)
    tail: str = eqx.field(static=True)
    tail_was_given: bool = eqx.field(static=True)

    def __init__(self, level: ArrayInput, metric: str | None = None, tail: str | None = None) -> None:
        self.level = _as_level("CVaR", level)
        self.metric = as_metric("CVaR's metric", metric)
        if tail not in (None, "upper", "lower"):
            raise ValueError(f"CVaR's tail must be 'upper' or 'lower', not {tail!r}.")
        self.tail = tail or _smaller_side(self.level)
        self.tail_was_given = tail is not None

    @property
    def reads(self) -> tuple[str | None, ...]:
        return (self.metric,)

    @property
    def side(self) -> int:
        """1 for the upper tail, and -1 for the lower."""
        return 1 if self.tail == "upper" else -1

    @property
    def share(self) -> Float[Numbers, ""]:
        """The probability of the tail."""
        return 1 - self.level if self.tail == "upper" else self.level

    @property
    def _percent(self) -> str:
        level = as_typed(self.level)
        return shown(100 * (1 - level if self.tail == "upper" else level))

    def describe(self, quantity: str = "return") -> str:
        end = "highest" if self.tail == "upper" else "lowest"
        return f"CVaR of the {end} {self._percent}% of {named(self.metric, quantity)}"

    def check(self, objective: AbstractObjective) -> None:
        if self.metric is not None or self.tail_was_given or self.side != objective.sign:
            return
        outcomes = "costs" if objective.cost else "returns"
        percent = self._percent
        raise ValueError(
            f"{self!r} is the mean of the best {percent}% of this model's {outcomes}. For the worst {percent}%, write "
            f"CVaR({shown(1 - as_typed(self.level))}). If the best are meant, pass tail={self.tail!r}."
        )

    def anchor(self, totals: Totals) -> Float[Numbers, "*policies"]:
        return _quantile(column(totals, self.metric), self.level)

    @np.errstate(invalid="ignore")
    def linearised(self, totals: Totals, anchor: Float[Numbers, "*policies"]) -> Float[Numbers, "*policies scenarios"]:
        values = column(totals, self.metric)
        xp = namespace(values, anchor, self.level)
        quantile = anchor[..., None]
        inside = self.side * values <= self.side * quantile
        return quantile + xp.where(inside, 0, values - quantile) / self.share.astype(values.dtype)

    def __repr__(self) -> str:
        tail = f", tail={self.tail!r}" if self.tail_was_given else ""
        return f"CVaR({_arguments(self.level, self.metric)}{tail})"


def _quantile(values: Float[Numbers, "*policies n"], level: Float[Numbers, ""]) -> Float[Numbers, "*policies"]:
    return order_statistics(values, rank_of(level, values.shape[-1])[None])[0]


def _as_level(measure: str, level: ArrayInput) -> Float[Numbers, ""]:
    if level is None or isinstance(level, str):
        raise TypeError(f"{measure} takes the level first, and then the metric: {measure}(0.95, {level!r}).")
    return as_number(f"{measure}'s level", level, lambda x: (x > 0) & (x < 1), "above 0 and below 1, such as 0.95")


def _smaller_side(level: Float[Numbers, ""]) -> str:
    if is_traced(level):
        raise TypeError("CVaR cannot choose a tail for a traced level: pass tail='upper' or tail='lower'.")
    if level == 0.5:
        raise ValueError("At a level of 0.5 neither tail of CVaR is the smaller: pass tail='upper' or tail='lower'.")
    return "upper" if level > 0.5 else "lower"


def _arguments(level: Float[Numbers, "..."], metric: str | None) -> str:
    return shown(level) if metric is None else f"{shown(level)}, {metric!r}"
