"""What `certify` returns."""

import dataclasses
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from pacjax._base import report
from pacjax._base.checks import within
from pacjax._guarantees.premises import Premises
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.verbs import policy_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FINITE = "It says nothing of policies outside the batch."


class Certificate(report.AbstractReport):
    """Intervals that all hold at once, with probability at least `1 - delta`.

    Attributes:
        value: the estimates, with the batch shape of the policies, and for a game an axis of players.
        lower: the lower limits.
        upper: the upper limits.
        n: the number of scenarios used.
        horizon: the number of steps simulated in each.
        method: the name of the bound.
        subject: what the intervals are for.
        scope: which policies they are for.
    """

    value: Float[Array, "*batch"]
    lower: Float[Array, "*batch"]
    upper: Float[Array, "*batch"]
    delta: Float[Array, ""]
    premises: Premises
    key: PRNGKeyArray
    n: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)
    method: str = eqx.field(static=True)
    subject: str = eqx.field(static=True)
    scope: str = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    @property
    def epsilon(self) -> Float[Array, ""]:
        """The most that any estimate can be off by."""
        return abs(self.upper - self.value).clip(min=self.value - self.lower).max()

    @property
    def steps(self) -> int:
        """Policies times scenarios times horizon: the transitions simulated, if no episode ends early."""
        return self.batch_size * self.n * self.horizon

    @property
    def scenarios(self) -> Scenarios:
        """The scenarios behind the estimates. They are independent of `Scenarios(key, ...)`."""
        return Scenarios(self.key, self.n, self.horizon)

    @property
    def assumptions(self) -> tuple[str, ...]:
        return self.premises.assumptions

    def covering(self, radius: ArrayLike, lipschitz: ArrayLike = 1.0) -> "Certificate":
        """Widen each interval to hold for every policy within `radius` of the one that it is for.

        Two policies at distance d must differ by at most `lipschitz * d` in total variation, at every state or
        history. For mixtures and the L1 distance between weights, `lipschitz` is 1/2. If the batch is a net of a
        class at this radius, the result certifies the whole class.
        """
        numbers = [within(*x, lambda x: x >= 0, "at least 0") for x in (("radius", radius), ("lipschitz", lipschitz))]
        margin = self.premises.sensitivity * (numbers[0] * numbers[1]).astype(self.value.dtype)
        assumed = *self.assumptions, "the Lipschitz constant holds"
        return dataclasses.replace(
            self,
            lower=self.lower - margin,
            upper=self.upper + margin,
            premises=dataclasses.replace(self.premises, assumptions=assumed),
            scope="Each also holds for every policy within the covering radius of its own.",
        )

    def summary(self) -> str:
        count = self.value.size
        which = "the interval holds" if count == 1 else f"all {count:,} intervals hold"
        return (
            f"{confidence(self.delta)}, {which} {self.subject}. {self.scope}\n"
            f"{basis(self.premises, self.method, self.n, self.horizon)}"
        )

    def table(self) -> report.Table:
        axes = policy_axes(self.value.shape, self.premises.low.ndim > 0)
        return report.long_table(axes, value=self.value, lower=self.lower, upper=self.upper)

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """The estimates from highest to lowest, each inside its interval."""
        ylabel = f"value and interval, δ = {float(self.delta):g}"
        return report.draw_ranked(ax, self.value, self.lower, self.upper, ylabel, label)


def confidence(delta: Any) -> str:
    chance = float(np.max(delta))
    return "With probability at least " + (f"{1 - chance:g}" if chance >= 1e-4 else f"1 - {chance:g}")


def basis(known: Premises, method: str, n: int, horizon: int) -> str:
    """Two lines on how a statement was reached, and what it assumes."""
    low, high, std = np.min(known.low), np.max(known.high), np.max(known.std)
    spread = f"in [{low:.4g}, {high:.4g}]" if known.bounded else f"of standard deviation at most {std:.4g}"
    return (
        f"By {method}, from {n:,} scenarios of {horizon:,} steps and samples {spread}. "
        f"Truncation and rounding, at most {np.max(known.bias):.2g}, are counted in.\n"
        f"It assumes that {'; '.join(known.assumptions)}."
    )
