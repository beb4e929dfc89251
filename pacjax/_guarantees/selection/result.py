"""What `select` returns."""

import math
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Int

from pacjax._base import drawing, report
from pacjax._guarantees import claims
from pacjax._guarantees.premises import Premises
from pacjax._measures.aim import is_mean_return
from pacjax._measures.interface import AbstractMeasure, Constraint, shown
from pacjax._measures.means import Mean
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._names import Names

_STANDINGS = np.array(["no", "unknown", "yes"])


class RacedConstraint(eqx.Module):
    """One constraint of a race, with estimates of its measure. They carry no guarantee.

    Attributes:
        constraint: the constraint.
        value: the estimate for the selected policy, or if there is none, for the nearest.
        each: the estimate for each policy, from as many scenarios as it ran.

    Examples:
        >>> coins = pj.MDP(np.ones((1, 2, 1)), pj.rewards.bernoulli([[0.2, 0.7]]), discount=0.0)
        >>> modest = pj.measures.Mean().at_most(0.5)
        >>> result = pj.select(coins, pj.policies.Deterministic([[0], [1]]), key, subject_to=modest)
        >>> result.index, bool(result.constraints[0].value < 0.5)
        (0, True)
    """

    constraint: Constraint
    value: Float[Array, ""]
    each: Float[Array, "*batch"]


class Selection(report.AbstractReport):
    """A policy that is within `epsilon` of the best in the batch, with probability at least `1 - delta`.

    Under constraints, it meets them to within their tolerances, and "the best" is among the policies that meet them
    by more than those.

    Attributes:
        feasible: whether a policy was shown to meet the constraints. If not, `policy` and `index` raise.
        nearest: the selected policy, or if there is none, the one that came nearest to the constraints.
        nearest_index: its place in the batch.
        epsilon: the gap that was shown. It is the one asked for, unless the budget or the scenarios ran out first.
            It is infinite if none could be shown.
        value: an estimate of each policy's value, or of the measure that was optimised. It carries no guarantee.
        constraints: the estimates for each constraint.
        standing: for each policy, 1 if it was found to meet the constraints, -1 if to miss one, and else 0.
        samples: the number of scenarios that each policy ran. Their sum is the number of replications.
        n: the number of scenarios drawn.
        horizon: the number of steps simulated in each.
        approximate: whether the claim rests on the normal approximation, and is not proved.
        ran_out: "budget" or "scenarios" if the race ended for lack of these, and otherwise "".

    Examples:
        >>> coins = pj.MDP(np.ones((1, 2, 1)), pj.rewards.bernoulli([[0.2, 0.7]]), discount=0.0)
        >>> print(pj.select(coins, pj.policies.Deterministic([[0], [1]]), key, 0.1).summary())
        With probability at least 0.95, policy 1 is within 0.1 of the best of these 2 ...
    """

    nearest: AbstractPolicy
    value: Float[Array, "*batch"]
    samples: Int[Array, "*batch"]
    premises: Premises
    nearest_index: int | tuple[int, ...] = eqx.field(static=True)
    epsilon: float = eqx.field(static=True)
    delta: float = eqx.field(static=True)
    n: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    method: str = eqx.field(static=True)
    subject: str = eqx.field(static=True)
    feasible: bool = eqx.field(static=True, default=True)
    approximate: bool = eqx.field(static=True, default=False)
    ran_out: str = eqx.field(static=True, default="")
    asked: float | None = eqx.field(static=True, default=None)
    """The `epsilon` that was given, if the race could not reach it."""
    undefined: int = eqx.field(static=True, default=0)
    """How many policies were left out because a measure of theirs had no value."""
    quantity: str = eqx.field(static=True, default="return")
    sign: int = eqx.field(static=True, default=1)
    """1 if more of the measure is better, and -1 if less is."""
    measure: AbstractMeasure = Mean()
    constraints: tuple[RacedConstraint, ...] = ()
    standing: Int[Array, "*batch"] | None = None
    names: Names = Names()

    __repr__ = report.AbstractReport.__repr__

    @property
    def policy(self) -> AbstractPolicy:
        """The selected policy. Reading it raises a `ValueError` if none was shown to meet the constraints."""
        self._require_feasible()
        return self.nearest

    @property
    def index(self) -> int | tuple[int, ...]:
        """Its place, so that it is `policies[index]`: an integer, or a tuple for several batch axes."""
        self._require_feasible()
        return self.nearest_index

    @property
    def replications(self) -> int:
        """The sum of `samples`: how many times a policy ran a scenario."""
        return int(np.sum(np.asarray(self.samples), dtype=np.int64))

    @property
    def steps(self) -> int:
        """The replications times the horizon: the transitions simulated, if no episode ends early."""
        return self.replications * self.horizon

    def _require_feasible(self) -> None:
        if not self.feasible:
            raise ValueError(
                f"No policy was selected, as none was shown to be feasible. {self._about_nearest()} "
                "It is `.nearest`, at `.nearest_index`."
            )

    # Words

    def summary(self) -> str:
        """The claim, how it was reached, and what it assumes."""
        lines = [*self._shortage(), *(self._claim() if self.feasible else self._no_claim())]
        if self.undefined:
            lines.append(f"The race left out {self.undefined:,} for which a measure was undefined, as 0 / 0 is.")
        lines.append(f"The race took {self.steps:,} steps, in {self.replications:,} replications.")
        return "\n".join([*lines, claims.basis(self.premises, self.method, self.n, self.horizon)])

    def _claim(self) -> list[str]:
        winner = self.names.phrase(self.nearest_index)
        confidence = claims.confidence(self.delta, self.approximate)
        best = f"the best of these {self.value.size:,} in {self.subject}"
        meets = f"{confidence}, {winner} meets {self._limits_in_words()}"
        if self.epsilon == math.inf:
            lines = [f"No gap could be shown{self._caveat()}: {winner} only looks {best}."]
            if self.constraints:
                lines.append(f"{meets}.")
        elif self.constraints:
            among = "among those that are feasible by more than the tolerance"
            lines = [f"{meets},", f"and {self._gap_in_words()} {best}, {among}."]
        else:
            lines = [f"{confidence}, {winner} {self._gap_in_words()} {best}."]
        if self.constraints or not is_mean_return(self.measure):
            lines.append(f"It has {self._estimates()}.")
        return lines

    def _no_claim(self) -> list[str]:
        limits = self._limits_in_words()
        if self.ran_out:
            verdict = f"No policy was selected{self._caveat()}: none was shown to be feasible, though some may be."
            return [verdict, f"A feasible one meets {limits}.", self._about_nearest()]
        verdict = "No policy is feasible, so none was selected."
        if not self.constraints:
            return [verdict]
        confidence = claims.confidence(self.delta, self.approximate)
        claim = f"{confidence}, none of these {self.value.size:,} meets {limits} by more than the tolerance."
        return [verdict, claim, self._about_nearest()]

    def _caveat(self) -> str:
        return " by this approximate method" if self.approximate else ""

    def _shortage(self) -> list[str]:
        if self.asked is not None:
            return [f"The {self.ran_out} ran out before epsilon={claims.at_most(self.asked)} was reached."]
        return [] if self.feasible or not self.ran_out else [f"The {self.ran_out} ran out."]

    def _gap_in_words(self) -> str:
        if self.epsilon == 0:
            return "is"
        gap = report.rounded_up(self.epsilon, 3) if self.ran_out else claims.at_most(self.epsilon)
        return f"is within {gap} of"

    def _limits_in_words(self) -> str:
        limits = [raced.constraint for raced in self.constraints]
        return " and ".join(f"{c.describe(self.quantity)} (tolerance {shown(c.tolerance)})" for c in limits)

    def _estimates(self) -> str:
        values = {self.measure.describe(self.quantity): self.value[self.nearest_index]}
        values |= {raced.constraint.measure.describe(self.quantity): raced.value for raced in self.constraints}
        return "; ".join(f"{name} ≈ {float(value):.5g}" for name, value in values.items())

    def _about_nearest(self) -> str:
        return f"The nearest is {self.names.phrase(self.nearest_index)}: {self._estimates()}."

    # Tables and pictures

    def table(self) -> report.Table:
        """The selected or nearest policy, and then the others from the one that ran longest, the feasible first."""
        columns: dict[str, report.Column] = {"value": self.value}
        for raced in self.constraints:
            name = raced.constraint.measure.describe(self.quantity)
            columns[report.unused(name, [*columns, "feasible", "samples"], "constraint")] = raced.each
        if self.standing is not None:
            columns["feasible"] = _STANDINGS[np.asarray(self.standing) + 1]
        table = self.names.table(columns | {"samples": self.samples})
        lost = np.ones(self.value.shape, bool)
        lost[self.nearest_index] = False
        misses = ~self._seems_feasible()
        order = np.lexsort((-self.sign * np.ravel(self.value), misses.ravel(), -np.ravel(self.samples), lost.ravel()))
        return report.marked({name: column[order] for name, column in table.items()}, self.approximate)

    def plot(self, ax: drawing.Axes | None = None, *, label: str | None = None, **style: Any) -> drawing.Axes:
        """Draw each policy's estimate over its parameters, and mark the selected one.

        Policies with no parameters to name them are drawn by how long each stayed in the race.

        Args:
            ax: the Matplotlib axes to draw on. The default is a new figure's.
            label: its name in the legend.
            **style: for Matplotlib's `plot`, such as `color`.

        Returns:
            The axes.
        """
        ax = self.names.plot(
            ax,
            self.value,
            quantity=self.measure.describe(self.quantity),
            band="as estimated in the race",
            label=label,
            winner=self.nearest_index if self.feasible else None,
            feasible=self._seems_feasible(),
            approximate=self.approximate,
            samples=self.samples,
            style=style,
        )
        if not self.feasible:
            drawing.note(ax, "no policy was selected" if label is None else f"{label}: no policy was selected")
        return ax

    def _seems_feasible(self) -> np.ndarray:
        """A policy that was beaten before it was judged goes by its estimates."""
        seems = np.ones(self.value.shape, bool)
        for raced in self.constraints:
            seems &= raced.constraint.margin(np.asarray(raced.each)) >= 0
        if self.standing is None:
            return seems
        return np.where(np.asarray(self.standing) == 0, seems, np.asarray(self.standing) > 0)
