"""What `solve` gives for an MDP."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from pacjax._base import drawing, report
from pacjax._base.checks import to_host
from pacjax.policies._combined import NonStationary
from pacjax.policies._tables import Deterministic


class Solution(report.AbstractReport):
    """An optimal policy of an MDP and its values, as `solve` gives them.

    The four bounds are given for a total reward at a discount of 1, and for `AverageReward`; otherwise they are
    `None`. Both the optimum and the value of `policy` are proved to lie between them, with room for the rounding of
    the model's tables.

    Attributes:
        value: the optimal value from the start. For `AverageReward`, values are gains.
        policy: `Deterministic`, or over finitely many steps `NonStationary`. The `actions` of either are those of
            the first step.
        q: optimal action values at the first step, of shape `(S, A)`. Masked actions have `-inf`, or `inf` in a cost
            model. For `AverageReward`: the reward, less the gain, plus the expected bias of the next state.
        state_values: the optimal value of each state.
        quantity: what the values are the expectations of, unless that is a discounted sum.
        lower: a bound on `value` from below.
        upper: one from above.
        state_lower: bounds on `state_values` from below.
        state_upper: those from above.
        bias: for `AverageReward`, the expected sum under `policy` of each reward less the gain; else `None`. Its
            long-run mean is zero.

    Examples:
        >>> solution = pj.solve(pj.MDP(np.ones((1, 2, 1)), [[1.0, 3.0]], 0.5))
        >>> solution.q.tolist(), solution.policy.actions.tolist()
        ([[4.0, 6.0]], [1])
    """

    value: Float[Array, "*models"]
    policy: Deterministic | NonStationary
    q: Float[Array, "*models S A"]
    state_values: Float[Array, "*models S"]
    quantity: str | None = eqx.field(static=True, default=None)
    lower: Float[Array, "*models"] | None = None
    upper: Float[Array, "*models"] | None = None
    state_lower: Float[Array, "*models S"] | None = None
    state_upper: Float[Array, "*models S"] | None = None
    bias: Float[Array, "*models S"] | None = None

    __repr__ = report.AbstractReport.__repr__

    @property
    def gain(self) -> Float[Array, "*models S"] | None:
        """For `AverageReward`, the best long-run reward a step from each state; else `None`."""
        return None if self.bias is None else self.state_values

    def summary(self) -> str:
        """The optimal value, how many steps it counts if not all, and any bounds on it."""
        value = np.array2string(np.asarray(self.value), precision=6).removesuffix(".")
        subject = "value" if self.quantity is None else f"{self.quantity},"
        if self.quantity is None and isinstance(self.policy, NonStationary):
            subject = f"value of episodes cut off at step {self.policy.stages.batch_shape[-1]:,},"
        text = f"Optimal {subject} from the start: {value}."
        if self.lower is None or self.upper is None or self.value.ndim:
            return text
        digits = min(report.digits_between(self.lower, self.upper), 9)
        lower = report.rounded_down(self.lower, digits)
        return f"{text} It is proved to lie in [{lower}, {report.rounded_up(self.upper, digits)}]."

    def table(self) -> dict[str, np.ndarray]:
        """Columns with each state's first action and its value, and any bounds and bias."""
        axes = report.numbered("model", self.value.shape) | {"state": np.arange(self.q.shape[-2])}
        actions = to_host(self.policy).actions
        further = {"lower": self.state_lower, "upper": self.state_upper, "bias": self.bias}
        given = {name: column for name, column in further.items() if column is not None}
        return report.long_table(axes, action=actions, value=self.state_values, **given)

    def plot(self, ax: drawing.Axes | None = None, *, label: str | None = None, **style: Any) -> drawing.Axes:
        """Draw the optimal value of each state, or else its bias, shaded as far as its worst action's.

        Args:
            ax: the Matplotlib axes to draw on. The default is a new figure's.
            label: its name in the legend.
            **style: for Matplotlib's `plot`, such as `color`.

        Returns:
            The axes.
        """
        quantity = "optimal value" if self.quantity is None else f"optimal {self.quantity}"
        values = np.asarray(self.state_values)
        if self.bias is not None:
            quantity = "bias of the optimal policy"
            values = np.asarray(self.bias)
        picture = drawing.Picture(ax, label, style, quantity, "shaded to the worst first action")
        q = np.ma.masked_invalid(np.asarray(self.q))
        states = np.arange(values.shape[-1])
        marker = "o" if len(states) <= drawing.MOST_MARKED else None
        for at in np.ndindex(self.value.shape):
            name = picture.part(f"model {list(at)}") if at else None
            line = picture.line(states, values[at], name, marker=marker, markersize=4)
            picture.band(line, q[at].min(-1).filled(np.nan), q[at].max(-1).filled(np.nan))
        picture.ax.locator_params("x", integer=True, min_n_ticks=1)
        return picture.finish("state")
