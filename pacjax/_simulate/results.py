"""What `evaluate` returns."""

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from pacjax._base import report


class Evaluation(report.AbstractReport):
    """Each policy's mean return over `n` scenarios of `horizon` steps.

    Attributes:
        value: the means, with the batch shape of the policies, and for a game an axis of players.
        stderr: their standard errors, which are infinite for `n = 1`.
        n: the number of scenarios.
        horizon: their steps: the number given, or else the one that the model chose.
        is_game: whether the last axis is for the players.
        quantity: what a return is called.

    Example:
        >>> print(pj.evaluate(pj.domains.lottery(discount=0.5), lambda state: 0, pj.Scenarios(key, 10)).summary())
        Mean discounted return over 10 scenarios of 100 steps.
    """

    value: Float[Array, "*batch"]
    stderr: Float[Array, "*batch"]
    n: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    is_game: bool = eqx.field(static=True)
    quantity: str = eqx.field(static=True)

    __repr__ = report.AbstractReport.__repr__

    def summary(self) -> str:
        return f"Mean {self.quantity} over {self.n:,} scenarios of {self.horizon:,} steps."

    def table(self) -> report.Table:
        return report.long_table(policy_axes(self.value.shape, self.is_game), value=self.value, stderr=self.stderr)

    def plot(self, ax: report.Axes | None = None, *, label: str | None = None) -> report.Axes:
        """Draw the values from highest to lowest, inside a band of two standard errors.

        Args:
            ax: the axes to draw on; by default those of a new figure.
            label: the name in the legend.

        Returns:
            The axes.
        """
        value = np.asarray(self.value)
        margin = 2 * np.asarray(self.stderr)
        return report.draw_ranked(ax, value, value - margin, value + margin, "value ± 2 standard errors", label)


def policy_axes(shape: tuple[int, ...], is_game: bool) -> dict[str, np.ndarray]:
    """The coordinates of a table of values: the policies' places, and in a game the players."""
    split = len(shape) - is_game
    return report.numbered("policy", shape[:split]) | report.numbered("player", shape[split:])
