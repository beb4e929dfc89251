"""What `certify` returns."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Integer, PRNGKeyArray, PyTree

from pacjax._base import drawing, report
from pacjax._base.checks import ArrayInput, Numbers, as_real, is_traced, module_of, to_device
from pacjax._base.host import hosted
from pacjax._guarantees import claims
from pacjax._guarantees.advice import advice
from pacjax._guarantees.premises import Premises
from pacjax._sampling.scenarios import Scenarios
from pacjax._stats.confidence import Doubt, Interval
from pacjax.policies._names import Names

RANDOM = "random"
SOBOL = "sobol"
DATA = "data"
"""Where the scenarios came from."""
LESS_BASELINE = " less the baseline's"
"""How the subject of a comparison ends."""

_DOUBTS = {
    Doubt.NONE: "",
    Doubt.FEW: "too few",
    Doubt.EQUAL: "all equal",
    Doubt.SKEWED: "too skewed",
    Doubt.UNDEFINED: "undefined",
}


class Certificate(report.AbstractReport):
    """Intervals that all hold at once, with probability at least `1 - delta`, or about that if `approximate`.

    Attributes:
        value: the estimates, with the batch shape of the policies, and for a game an axis of players.
        lower: the lower limits.
        upper: the upper limits.
        delta: the probability that any interval misses.
        n: the number of scenarios used.
        horizon: the number of steps simulated in each.
        method: the name of the bound.
        subject: what the intervals are for.
        scope: which policies they are for.
        approximate: whether they rest on an approximation, and not on a proof.
        doubts: if so, a `bounds.Doubt` for each interval: 0, or why the approximation does not apply to its samples.
        names: the policies' parameters, by which tables and plots name them.

    Examples:
        >>> coin = pj.MDP(np.ones((1, 1, 1)), pj.rewards.bernoulli(0.5), discount=0.0)
        >>> result = pj.certify(coin, pj.policies.Deterministic([0]), key, 1000)
        >>> bool(result.lower < 0.5 < result.upper), result.n, result.method
        (True, 1000, 'betting')
    """

    value: Float[Array, "*batch"]
    lower: Float[Array, "*batch"]
    upper: Float[Array, "*batch"]
    delta: Float[Numbers, "..."]
    premises: Premises
    key: PRNGKeyArray
    n: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)
    method: str = eqx.field(static=True)
    subject: str = eqx.field(static=True)
    scope: str = eqx.field(static=True)
    approximate: bool = eqx.field(static=True, default=False)
    doubts: Integer[Numbers, "*batch"] | None = None
    quantity: str = eqx.field(static=True, default="value")
    of_means: bool = eqx.field(static=True, default=True)
    source: str = eqx.field(static=True, default=RANDOM)
    names: Names = Names()

    __repr__ = report.AbstractReport.__repr__

    @property
    def epsilon(self) -> Float[Array, ""]:
        """The most that any estimate can be off by."""
        return _held_like(self.value, _farthest(Interval(self.value, self.lower, self.upper)))

    @property
    def steps(self) -> int:
        """Policies times scenarios times horizon: the transitions simulated, if no episode ends early."""
        return self.batch_size * self.n * self.horizon

    @property
    def scenarios(self) -> Scenarios:
        """The scenarios behind the estimates. They are independent of `Scenarios(key, ...)`."""
        if self.source == DATA:
            raise ValueError(
                "A certificate does not keep the data that it was given. Its scenarios are "
                "yours.like(key=certificate.key, n=certificate.n, horizon=certificate.horizon)."
            )
        return Scenarios(self.key, self.n, self.horizon, sobol=self.source == SOBOL)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the intervals take on trust."""
        return self.premises.assumptions

    def covering(self, radius: ArrayInput, lipschitz: ArrayInput = 1.0) -> "Certificate":
        """Widen each interval to hold for every policy within `radius` of the one that it is for.

        If the batch is a net of a class at this radius, the result certifies the whole class.

        Args:
            radius: a distance between policies.
            lipschitz: two policies at distance d must differ by at most `lipschitz * d` in total variation, at every
                state or history. For mixtures and the L1 distance between weights, it is 1/2.

        Returns:
            The wider certificate.

        Raises:
            ValueError: if either number is negative or infinite, the model declares no range, or the intervals are
                not for means.
        """
        unbounded = not is_traced(self.premises) and not np.isfinite(self.premises.sensitivity).all()
        if unbounded or not self.of_means:
            raise ValueError("Only intervals for means, on a model that declares a range, can cover nearby policies.")
        # The policies' axes come after any that `vmap` has added, and before the players.
        first = self.delta.ndim
        policies = range(first, first + self.value.ndim - self.premises.sensitivity.ndim)
        factors = [
            as_real(name, number, lambda x: (x >= 0) & (x < math.inf), "at least 0 and finite")
            for name, number in (("radius", radius), ("lipschitz", lipschitz))
        ]
        limits = _widened(self.lower, self.upper, self.premises.sensitivity, tuple(policies), factors)
        lower, upper = _held_like(self.value, limits)
        return dataclasses.replace(
            self,
            lower=lower,
            upper=upper,
            premises=dataclasses.replace(
                self.premises, assumptions=(*self.assumptions, "the Lipschitz constant holds")
            ),
            scope="Each also holds for every policy within the covering radius of its own.",
        )

    def summary(self) -> str:
        """The claim, how it was reached, and what it assumes."""
        count = self.value.size
        which = "the interval holds" if count == 1 else f"all {count:,} intervals hold"
        return (
            f"{claims.confidence(self.delta, self.approximate)}, {which} {self.subject}. {self.scope}\n"
            f"{self._verdict()}"
            f"{claims.basis(self.premises, self.method, self.n, self.horizon)}{self._doubted()}{self._advice()}"
        )

    @property
    def _has_baseline(self) -> bool:
        return self.subject.endswith(LESS_BASELINE)

    def _verdict(self) -> str:
        """A line on what the intervals show of a comparison with a baseline."""
        if not self._has_baseline:
            return ""
        above = int((np.asarray(self.lower) > 0).sum())
        below = int((np.asarray(self.upper) < 0).sum())
        if self.value.size > 1:
            return f"They show a higher value than the baseline's for {above:,}, and a lower one for {below:,}.\n"
        if above:
            return "It lies above zero, so the policy's value is higher than the baseline's.\n"
        if below:
            return "It lies below zero, so the policy's value is lower than the baseline's.\n"
        return "It includes zero, so it does not show which value is higher.\n"

    def _advice(self) -> str:
        """A line on what would narrow a proved interval, if its premises make most of its width."""
        if self.approximate or not self.of_means:
            return ""
        return advice(self.premises, Interval(self.value, self.lower, self.upper), self.n, self.delta)

    def _doubted(self) -> str:
        """A line on the samples to which the approximation does not apply, if there are any."""
        if self.doubts is None or not np.asarray(self.doubts).any():
            return ""
        doubts = np.asarray(self.doubts)
        counts = {words: int((doubts == doubt).sum()) for doubt, words in _DOUBTS.items() if doubt}
        reasons = ", ".join(f"{words} for {count:,}" for words, count in counts.items() if count)
        line = f"\nThe approximation does not apply to every sample: {reasons} of {doubts.size:,}."
        is_finite = np.isfinite(np.asarray(self.lower)) & np.isfinite(np.asarray(self.upper))
        if is_finite[doubts > 0].any():
            line += " Finite limits there allow for an unseen outcome as large as the declared range, or those seen."
        if not is_finite.all():
            line += " Infinite limits need more scenarios: give a larger n, or epsilon to sample on."
        return line

    def table(self) -> report.Table:
        """Each estimate with its limits, and the reason if an approximation does not apply to it."""
        columns: dict[str, report.Column] = {"value": self.value, "lower": self.lower, "upper": self.upper}
        if self.doubts is not None and np.asarray(self.doubts).any():
            columns["doubt"] = np.array(list(_DOUBTS.values()))[np.asarray(self.doubts)]
        return report.marked(self.names.table(columns, is_game=self._is_game), self.approximate)

    @property
    def _is_game(self) -> bool:
        return self.premises.low.ndim > self.delta.ndim

    def plot(self, ax: drawing.Axes | None = None, *, label: str | None = None, **style: Any) -> drawing.Axes:
        """Draw the estimates and intervals: a curve over one parameter, a heat map over two, and else a ranking.

        Args:
            ax: the Matplotlib axes to draw on. The default is a new figure's.
            label: its name in the legend.
            **style: for Matplotlib's `plot`, such as `color`.

        Returns:
            The axes.
        """
        if self._stack_shape():
            return self._plot_stack(ax, label, **style)
        return self.names.plot(
            ax,
            self.value,
            self.lower,
            self.upper,
            quantity=self.quantity,
            band=self._band,
            label=label,
            is_game=self._is_game,
            approximate=self.approximate,
            zero="the baseline" if self._has_baseline else "",
            style=style,
        )

    @property
    def _band(self) -> str:
        return f"with intervals at δ = {claims.at_most(self.delta)}"

    def _stack_shape(self) -> tuple[int, ...]:
        return self.delta.shape


@hosted
def _farthest(interval: Interval) -> Float[Numbers, ""]:
    value, lower, upper = interval
    return module_of(interval).maximum(upper - value, value - lower).max()


@hosted
def _widened(
    lower: Numbers, upper: Numbers, sensitivity: Numbers, policy_axes: tuple[int, ...], factors: Sequence[Numbers]
) -> tuple[Numbers, Numbers]:
    xp = module_of(lower, sensitivity, factors)
    margin = xp.expand_dims(sensitivity, policy_axes)
    for factor in factors:
        margin = margin * xp.broadcast_to(factor.astype(margin.dtype), lower.shape)
    margin = margin * (1 + 16 * np.finfo(margin.dtype).eps)  # so that rounding moves no limit inward
    return lower - margin, upper + margin


def _held_like(value: Numbers, arrays: PyTree) -> PyTree:
    """As JAX's arrays, unless `value` is NumPy's. Those keep the precision of float64 that was loaded with x64 off."""
    return arrays if module_of(value) is np else to_device(arrays)
