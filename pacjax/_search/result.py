"""What `search` returns."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float

from pacjax._base import drawing, report
from pacjax._base.checks import Numbers, namespace, require
from pacjax._guarantees import claims
from pacjax._guarantees.certificate import Certificate
from pacjax._measures.aim import is_mean_return
from pacjax._measures.interface import AbstractMeasure
from pacjax._measures.means import Mean
from pacjax._search.held_out import HeldOutConstraint, interval_text, limits_of
from pacjax._simulate.estimates import Estimate
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._names import Names

_NONE_FEASIBLE = (
    "The search found no policy that meets its constraints. The result's summary tells which one is missed, "
    "and `.nearest` is the policy that came nearest."
)
_ROUNDING = 1e-5
"""The share of the optimum by which two exact values of one policy may differ."""


class SearchResult(report.AbstractReport):
    """The best policy that a search found.

    Attributes:
        nearest: that policy, or if none met the constraints, the one that came nearest. See `policy`.
        certificate: an interval for its value, from new scenarios. It does not claim that the policy is optimal.
            It is `None` for a model that does not bound its rewards, and `uncertified` then says what is missing.
        measure: what was optimised. Here "value" means this measure, which by default is the mean return.
        constraints: for each, its estimate and interval on the new scenarios, and whether it is met there.
        metrics: by its name, the mean total of each of the model's metrics there, as a `value` and a `stderr`.
        cost: whether a lower value is better.
        training_value: its value on the last scenarios that it was trained on, or its exact value.
        held_out_value: its value on the new scenarios.
        history: each restart's estimated value before each step.
        method: the name of the method.
        horizon: the steps that simulated values count; `None` if both values are exact.
        improved: whether the policy beat the start. If not, it is the start. Meeting the constraints comes first.
        exact: whether `training_value` was computed from tables, and not simulated.
        optimum: a lower and an upper bound on the best value of any policy, of whatever kind. They meet for an MDP.
            It is `None` without tables or if they are very large, for other measures or constraints, and under `jit`.

    Examples:
        >>> bandit = pj.MDP(np.ones((1, 2, 1)), [[0.0, 1.0]], 0.0)
        >>> found = pj.search(bandit, pj.policies.Deterministic([0]), key)
        >>> print(found.policy.actions, found.improved, found.history.shape)
        [1] True (1, 300)
        >>> print(found.optimum, found.shortfall)
        [1. 1.] 0.0
    """

    nearest: AbstractPolicy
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
    measure: AbstractMeasure = Mean()
    constraints: tuple[HeldOutConstraint, ...] = ()
    metrics: dict[str, Estimate] = eqx.field(default_factory=dict)
    optimum: Float[Numbers, "*stack 2"] | None = None
    exact: bool = eqx.field(static=True, default=False)

    __repr__ = report.AbstractReport.__repr__

    @property
    def policy(self) -> AbstractPolicy:
        """The best policy. Reading it raises a `ValueError` if it does not meet the constraints."""
        return require(self.nearest, self.feasible, _NONE_FEASIBLE)

    @property
    def feasible(self) -> Bool[Numbers, "*stack"]:
        """Whether every constraint is met on the new scenarios, to within its tolerance."""
        feasible = np.ones(self._stack_shape(), bool)
        for constraint in self.constraints:
            feasible = feasible & constraint.met
        return feasible

    @property
    def approximate(self) -> bool:
        """Whether its intervals are approximate, and not proved."""
        return any(certificate.approximate for certificate in self._certificates())

    def _certificates(self) -> list[Certificate]:
        every = [self.certificate, *(constraint.certificate for constraint in self.constraints)]
        return [certificate for certificate in every if certificate is not None]

    @property
    def gap(self) -> Float[Array, "*stack"]:
        """How much better the policy did in training than on new scenarios."""
        excess = self.training_value - self.held_out_value
        return -excess if self.cost else excess

    @property
    def shortfall(self) -> Float[Numbers, "*stack"] | None:
        """The most by which it falls short of `optimum`. Unless `exact`, this goes by its value on new scenarios."""
        return None if self.optimum is None else self._shortfalls().max(-1)

    def _shortfalls(self) -> Float[Numbers, "*stack 2"]:
        """From each bound on the optimum."""
        value = self.training_value if self.exact else self.held_out_value
        xp = namespace(self.optimum, value)
        excess = xp.asarray(self.optimum) - xp.asarray(value)[..., None]
        return xp.maximum(-excess if self.cost else excess, 0)

    def _stack_shape(self) -> tuple[int, ...]:
        return self.history.shape[:-2]

    def summary(self) -> str:
        """What was searched, the policy, its values, how it meets each constraint, and the certified interval."""
        if self._stack_shape():
            return self._whole_summary()
        lines = [
            self._outcome(),
            *self._distance(),
            *(constraint.summary(self.quantity) for constraint in self.constraints),
        ]
        if self.metrics:
            means = [f"{name} {mean.value:.6g} ± {mean.stderr:.2g}" for name, mean in self.metrics.items()]
            lines.append(f"Its mean metrics there, with standard errors: {', '.join(means)}.")
        return "\n".join([*lines, *self._guarantee()])

    @property
    def _subject(self) -> str:
        return self.quantity if is_mean_return(self.measure) else self.measure.describe(self.quantity)

    def _outcome(self) -> str:
        restarts, steps = self.history.shape
        which = f"The best of {restarts} restarts" if restarts > 1 else "One search"
        sentences = [f"{which} of {report.in_steps(steps)}, by {self.method}."]
        name = Names.of(self.nearest).words()
        if not self.feasible:
            sentences.insert(0, "No feasible policy was found.")
            sentences.append(f"The nearest has {name}." if name else "What follows is about the nearest.")
        elif self.improved is not None and not self.improved:
            sentences.append("It found nothing better than its start, and returns that.")
        if name and self.feasible:
            sentences.append(f"The policy has {name}.")
        counted = "" if self.horizon is None else f" over {report.in_steps(self.horizon)}"
        sentences.append(
            f"Its {self._subject}{counted} is {self.training_value:.6g} in training "
            f"and {self.held_out_value:.6g} on new scenarios."
        )
        return " ".join(sentences)

    def _distance(self) -> list[str]:
        """How far the policy is from the optimum, if anything is known of that."""
        if self.optimum is None:
            return []
        lower, upper = np.asarray(self.optimum).tolist()
        least, most = sorted(self._shortfalls().tolist())
        if self.exact and most <= _ROUNDING * abs(lower if self.cost else upper):
            return ["No policy does better, to within rounding."]
        if lower == upper:
            amount = f"{most:.3g}"
        elif least == 0:
            amount = f"at most {report.rounded_up(most, 3)}"
        else:
            amount = f"{report.rounded_down(least, 3)} to {report.rounded_up(most, 3)}"
        estimated = "" if self.exact else ", going by its estimate on new scenarios"
        return [
            f"The optimum over all policies is {_bounds_text(lower, upper)}. It falls short by {amount}{estimated}."
        ]

    def _guarantee(self) -> list[str]:
        if self.certificate is None:
            lines = [f"{'The objective' if self.constraints else 'It'} has no certificate. {self.uncertified}"]
        else:
            kind = "approximate" if self.certificate.approximate else "certified"
            whose = f"The {kind} interval of the objective" if self.constraints else f"Its {kind} interval"
            lines = [f"{whose} is {interval_text(self.certificate)}. {self.certificate.summary()}"]
        return [*lines, *self._about_constraints()]

    def _about_constraints(self) -> list[str]:
        """Why any has no interval, and what the intervals of the rest claim."""
        lines = []
        told = {self.uncertified}
        assumed = () if self.certificate is None else self.certificate.assumptions
        for held in self.constraints:
            name = held.constraint.measure.describe(self.quantity)
            if held.certificate is None and held.uncertified not in told:
                told.add(held.uncertified)
                lines.append(f"There is no interval for {name}. {held.uncertified}")
            elif held.certificate is not None:
                clauses = [clause for clause in held.certificate.assumptions if clause not in assumed]
                assumes = f", and assumes that {'; '.join(clauses)}" if clauses else ""
                lines.append(f"The interval for {name} is by {held.certificate.method}{assumes}.")
        if any(held.certificate is not None for held in self.constraints):
            # To six digits, which drops the rounding of the shares.
            delta = float(f"{sum(float(certificate.delta) for certificate in self._certificates()):.6g}")
            lines.append(f"{claims.confidence(delta, self.approximate)}, all the intervals above hold at once.")
        return lines

    def table(self) -> report.Table:
        """The best and the median restart at each step. Results stacked by `vmap` have a column to number them."""
        history = np.asarray(self.history)
        better = np.fmin if self.cost else np.fmax
        axes = report.numbered("search", self._stack_shape()) | {"step": np.arange(history.shape[-1])}
        table = report.long_table(axes, best=better.reduce(history, -2), median=np.median(history, -2))
        return report.marked(table, self.approximate)

    def plot(self, ax: drawing.Axes | None = None, *, label: str | None = None, **style: Any) -> drawing.Axes:
        """Draw the best restart in training, shaded to the median one, and at the end the value on new scenarios.

        A dotted line marks the optimum, or the bound that no policy betters.

        Args:
            ax: the Matplotlib axes to draw on. The default is a new figure's.
            label: its name in the legend.
            **style: for Matplotlib's `plot`, such as `color`.

        Returns:
            The axes.
        """
        if self._stack_shape():
            return self._plot_stack(ax, label, **style)
        band = "best restart, shaded to the median" if len(self.history) > 1 else ""
        picture = drawing.Picture(ax, label, style, self._subject, band, self.approximate)
        table = self.table()
        line = picture.line(table["step"], table["best"], picture.label or "in training")
        picture.band(line, table["median"], table["best"])
        self._draw_held_out(picture, line)
        if self.optimum is not None:
            lower, upper = np.asarray(self.optimum).tolist()
            picture.reference(lower if self.cost else upper, "optimum" if lower == upper else "bound on the optimum")
        if not self.feasible:
            drawing.note(picture.ax, picture.part("no feasible policy was found"))
        picture.ax.locator_params("x", integer=True)
        return picture.finish("step of the search")

    def _draw_held_out(self, picture: drawing.Picture, line: drawing.Line2D) -> None:
        name = "on new scenarios"
        if self.certificate is not None:
            name += ", approximate" if self.certificate.approximate else ", certified"
        end = self.history.shape[-1]
        look = {"marker": "D", "linestyle": "none"}
        dot = picture.companion(line, end, float(self.held_out_value), picture.part(name), **look)
        picture.step_aside(dot, "x")
        if self.certificate is not None:
            picture.bars(dot, *limits_of(self.certificate), capsize=3)


def _bounds_text(lower: float, upper: float) -> str:
    if lower == upper:
        return f"{lower:.6g}"
    if lower == -np.inf:
        return f"at most {report.rounded_up(upper)}"
    if upper == np.inf:
        return f"at least {report.rounded_down(lower)}"
    return f"in [{report.rounded_down(lower)}, {report.rounded_up(upper)}]"
