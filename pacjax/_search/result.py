"""What `search` returns."""

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float

from pacjax._base import report
from pacjax._guarantees.certificate import Certificate
from pacjax.policies._interface import AbstractPolicy


class SearchResult(report.AbstractReport):
    """The best policy that a search found.

    Attributes:
        policy: that policy.
        certificate: an interval for its value, from new scenarios. It does not claim that the policy is optimal.
            It is `None` for a model that does not bound its rewards, and `uncertified` then says what is missing.
        training_value: its value on the last scenarios that it was trained on, or its exact value.
        held_out_value: its value on the new scenarios.
        history: each restart's estimated value before each step.
        method: the name of the method.
        horizon: the steps that simulated values count; `None` if both values are exact.
        improved: whether the policy beat the start. If not, it is the start.

    Example:
        >>> bandit = pj.MDP(np.ones((1, 2, 1)), [[0.0, 1.0]], 0.0)
        >>> found = pj.search(bandit, pj.policies.Deterministic([0]), key)
        >>> print(found.policy.actions, found.improved, found.history.shape)
        [1] True (1, 300)
    """

    policy: AbstractPolicy
    certificate: Certificate | None
    training_value: Float[Array, "*stack"]
    held_out_value: Float[Array, "*stack"]
    history: Float[Array, "*stack restarts steps"]
    method: str = eqx.field(static=True)
    quantity: str = eqx.field(static=True)
    cost: bool = eqx.field(static=True)
    uncertified: str = eqx.field(static=True)
    horizon: int | None = eqx.field(static=True, default=None)
    improved: Bool[Array, "*stack"] | None = None

    __repr__ = report.AbstractReport.__repr__

    @property
    def gap(self) -> Float[Array, "*stack"]:
        """How much better the policy did in training than on new scenarios."""
        excess = self.training_value - self.held_out_value
        return -excess if self.cost else excess

    def _stack_shape(self) -> tuple[int, ...]:
        return self.history.shape[:-2]

    def summary(self) -> str:
        """What was searched, the values, and the certified interval."""
        if self._stack_shape():
            return "\n".join(f"{list(at)} {self._member(at).summary()}" for at in np.ndindex(self._stack_shape()))
        return f"{self._outcome()}\n{self._guarantee()}"

    def _outcome(self) -> str:
        restarts, steps = self.history.shape
        which = f"The best of {restarts} restarts" if restarts > 1 else "One search"
        sentences = [f"{which} of {steps:,} steps, by {self.method}."]
        if self.improved is not None and not self.improved:
            sentences.append("It found nothing better than its start, and returns that.")
        counted = "" if self.horizon is None else f" over {self.horizon:,} steps"
        sentences.append(
            f"Its {self.quantity}{counted} is {self.training_value:.6g} in training "
            f"and {self.held_out_value:.6g} on new scenarios."
        )
        return " ".join(sentences)

    def _guarantee(self) -> str:
        if self.certificate is None:
            return f"It has no certificate. {self.uncertified}"
        lower, upper = _limits(self.certificate)
        digits = report.digits_between(lower, upper)
        interval = f"[{report.rounded_down(lower, digits)}, {report.rounded_up(upper, digits)}]"
        return f"Its certified interval is {interval}. {self.certificate.summary()}"

    def table(self) -> report.Table:
        """The best and the median restart at each step. Results stacked by `vmap` have a column to number them."""
        history = np.asarray(self.history)
        better = np.fmin if self.cost else np.fmax
        axes = report.numbered("search", self._stack_shape()) | {"step": np.arange(history.shape[-1])}
        return report.long_table(axes, best=better.reduce(history, -2), median=np.median(history, -2))

    def plot(self, ax: report.Axes | None = None, *, label: str | None = None) -> report.Axes:
        """Draw the best restart in training, shaded as far as the median one, and the certified interval at the end.

        Args:
            ax: the Matplotlib axes to draw on. The default is a new figure's.
            label: its name in the legend.

        Returns:
            The axes.
        """
        ax = report.axes(ax)
        if self._stack_shape():
            for at in np.ndindex(self._stack_shape()):
                self._member(at).plot(ax, label=f"{label or 'search'} {list(at)}")
            return ax
        table = self.table()
        label = label or "best restart, shaded to the median"
        report.draw_band(ax, table["step"], table["best"], table["median"], table["best"], label=label)
        if self.certificate is not None:
            lower, upper = _limits(self.certificate)
            value = float(np.clip(self.held_out_value, lower, upper))
            errors = [[value - lower], [upper - value]]
            ax.errorbar(len(table["step"]), value, errors, fmt="o", color="black", capsize=5, label="certified")
        ax.set(xlabel="step", ylabel=self.quantity)
        ax.legend()
        return ax


def _limits(certificate: Certificate) -> tuple[float, float]:
    """A team's certificate has an interval for each player, all for the same value."""
    return float(np.min(certificate.lower)), float(np.max(certificate.upper))
