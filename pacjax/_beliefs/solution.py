"""What `solve` gives for a POMDP."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from pacjax._base import drawing, report
from pacjax._base.checks import Numbers
from pacjax.policies._belief import AlphaVectors
from pacjax.policies._controller import Controller

_STOPS = {
    "gap": "Reached the gap",
    "seconds": "Time ran out",
    "rounds": "The rounds ran out",
    "interrupt": "Interrupted",
}
_PRINTED_ROUNDS = 6


class History(NamedTuple):
    """The bounds before the first round, and after each."""

    seconds: Float[Numbers, " rounds"]
    lower: Float[Numbers, " rounds"]
    upper: Float[Numbers, " rounds"]


class POMDPSolution(report.AbstractReport):
    """A policy for a POMDP, and bounds on the optimal value from the start, as `solve` gives them.

    The policy's value is between the bounds too. For a cost model the bounds are costs, so the policy costs at most
    `upper`.

    Attributes:
        policy: `AlphaVectors`, or `controller` if the plans depend on the steps left before a time limit.
        controller: the same plans as a `Controller`. It earns `value` too, where `policy` often earns a little more. It
            tracks no belief, so it simulates much faster, and `exact_value` takes it.
        history: the `seconds` spent and the bounds `lower` and `upper`, before the first round and after each.
        stopped: why it ended: `"gap"`, `"seconds"`, `"rounds"` or `"interrupt"`.
        cost: whether values are costs.
        horizon: the number of steps that count, or `None` if all do.

    Examples:
        >>> solution = pj.solve(pj.domains.tiger())
        >>> print(f"{solution.lower:.2f} {solution.upper:.2f} {solution.stopped}")
        19.37 19.37 gap
    """

    policy: AlphaVectors | Controller
    controller: Controller
    history: History
    stopped: str = eqx.field(static=True)
    cost: bool = eqx.field(static=True)
    horizon: int | None = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    @property
    def lower(self) -> float:
        """At most the optimal value."""
        return float(self.history.lower[-1])

    @property
    def upper(self) -> float:
        """At least the optimal value."""
        return float(self.history.upper[-1])

    @property
    def gap(self) -> float:
        """The most by which the policy can fall short of the optimum."""
        return self.upper - self.lower

    @property
    def value(self) -> float:
        """What the policy is sure to reach: `lower`, or for costs `upper`."""
        return self.upper if self.cost else self.lower

    def summary(self) -> str:
        """The bounds, what the policy earns, and why the solver stopped."""
        digits = report.digits_between(self.lower, self.upper)
        lower = report.rounded_down(self.lower, digits)
        upper = report.rounded_up(self.upper, digits)
        steps = "" if self.horizon is None else f" of {report.in_steps(self.horizon)}"
        promise = f"costs at most {upper}" if self.cost else f"earns at least {lower}"
        rounds = len(self.history.seconds) - 1
        effort = f"{report.plural(rounds, 'round')} and {self.history.seconds[-1]:.1f} s"
        return (
            f"The optimal {self._quantity}{steps} from the start is between {lower} and {upper}.\n"
            f"The policy {promise}, within {report.rounded_up(self.gap, 2)} of the optimum. "
            f"{_STOPS[self.stopped]} after {effort}."
        )

    def table(self) -> report.Table:
        """Columns with the seconds spent and both bounds, before the first round and after each."""
        seconds, lower, upper = map(np.asarray, self.history)
        return {"round": np.arange(len(seconds)), "seconds": seconds.round(3), "lower": lower, "upper": upper}

    def plot(self, ax: drawing.Axes | None = None, *, label: str | None = None, **style: Any) -> drawing.Axes:
        """Draw both bounds against time. The one that the policy is sure to reach is solid, and the other dashed.

        Args:
            ax: the Matplotlib axes to draw on. The default is a new figure's.
            label: its name in the legend.
            **style: for Matplotlib's `plot`, such as `color`.

        Returns:
            The axes.
        """
        picture = drawing.Picture(ax, label, style, f"{self._quantity} from the start")
        seconds, lower, upper = map(np.asarray, self.history)
        reached, hoped = (upper, lower) if self.cost else (lower, upper)
        promise = "the policy costs at most" if self.cost else "the policy earns at least"
        limit = "no policy costs less than" if self.cost else "no policy earns more than"
        solid = picture.line(seconds, reached, picture.part(promise), drawstyle="steps-post")
        dashes = ":" if solid.get_linestyle() == "--" else "--"
        picture.companion(solid, seconds, hoped, picture.part(limit), linestyle=dashes)
        picture.band(solid, lower, upper, step="post")
        picture.ax.set_xscale("log")
        return picture.finish("seconds")

    @property
    def _quantity(self) -> str:
        return "cost" if self.cost else "value"

    def _printed(self, table: report.Table) -> report.Table:
        """A few rounds, evenly spread."""
        rows = np.unique(np.linspace(0, len(table["round"]) - 1, _PRINTED_ROUNDS).round().astype(int))
        return {name: column[rows] for name, column in table.items()}
