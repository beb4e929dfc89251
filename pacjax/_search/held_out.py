"""How a search's policy meets one constraint, on scenarios that had no part in choosing it."""

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from pacjax._base import report
from pacjax._base.checks import Numbers, namespace
from pacjax._guarantees.certificate import Certificate
from pacjax._measures.interface import Constraint, shown
from pacjax._search.estimates import shared_value
from pacjax._simulate.estimates import Estimate


class HeldOutConstraint(eqx.Module):
    """One constraint of a search, measured on the held-out scenarios.

    Attributes:
        constraint: the constraint.
        value: the estimate of its measure.
        stderr: the standard error of that.
        certificate: an interval for the measure. It is `None` if the model declares too little for a proof, and
            `uncertified` then says what is missing.

    Examples:
        >>> shop = pj.Simulator(lambda u: 0, lambda state, order, u: (state, -order, {"short": u > order}), 0.0)
        >>> start = pj.policies.Function(lambda order, state: order, 0.5)
        >>> found = pj.search(shop, start, key, subject_to=pj.measures.Mean("short").at_most(0.1))
        >>> print(f"{found.constraints[0].value:.1f}", found.constraints[0].met)
        0.1 True
    """

    constraint: Constraint
    value: Float[Numbers, "*stack"]
    stderr: Float[Numbers, "*stack"]
    certificate: Certificate | None
    uncertified: str = eqx.field(static=True)

    @property
    def lower(self) -> Float[Numbers, "*stack"]:
        """The interval's lower limit; `-inf` if there is no certificate."""
        if self.certificate is None:
            return namespace(self.value).full_like(self.value, -np.inf)
        return self.certificate.lower.reshape(*self.value.shape, -1).min(-1)

    @property
    def upper(self) -> Float[Numbers, "*stack"]:
        """Its upper limit; `inf` if there is no certificate."""
        if self.certificate is None:
            return namespace(self.value).full_like(self.value, np.inf)
        return self.certificate.upper.reshape(*self.value.shape, -1).max(-1)

    @property
    def met(self) -> Bool[Numbers, "*stack"]:
        """Whether the estimate meets the limit, to within the tolerance."""
        return self._allows(self.value)

    @property
    def shown(self) -> Bool[Numbers, "*stack"]:
        """Whether the whole interval does."""
        return self._allows(self.lower) & self._allows(self.upper)

    def _allows(self, value: Float[Numbers, "*stack"]) -> Bool[Numbers, "*stack"]:
        return self.constraint.margin(value) >= -self.constraint.tolerance

    def summary(self, quantity: str = "return") -> str:
        """Say in a line whether the constraint is met.

        Args:
            quantity: what the model calls a return.

        Returns:
            The constraint, the verdict, the estimate and the interval.
        """
        if self.certificate is None:
            evidence = f"{self.value:.6g} on new scenarios, with a standard error of {self.stderr:.2g}"
        else:
            kind = "approximate" if self.certificate.approximate else "certified"
            evidence = f"{self.value:.6g} on new scenarios, {kind} interval {interval_text(self.certificate)}"
        return f"{self.constraint.describe(quantity)} {self._verdict()}: {evidence}."

    def _verdict(self) -> str:
        if not self.met:
            return "is NOT met"
        worst = self.value
        if self.shown:
            worst = self.lower if self.constraint.sign > 0 else self.upper
        verdict = "is met" if self.shown else "is met by the estimate, but not shown to hold"
        if self.constraint.margin(worst) < 0:
            return verdict.replace("is met", f"is met within its tolerance of {shown(self.constraint.tolerance)}")
        return verdict


def held_out(constraint: Constraint, seen: Estimate, certificate: Certificate | None, why: str) -> HeldOutConstraint:
    """The estimate is the certificate's if there is one, so that it lies in the interval."""
    value = seen.value if certificate is None else certificate.value
    return HeldOutConstraint(constraint, shared_value(value, ()), shared_value(seen.stderr, ()), certificate, why)


def limits_of(certificate: Certificate) -> tuple[float, float]:
    """A team's certificate has an interval for each player, all for the same value."""
    return float(np.asarray(certificate.lower).min()), float(np.asarray(certificate.upper).max())


def interval_text(certificate: Certificate) -> str:
    lower, upper = limits_of(certificate)
    digits = report.digits_between(lower, upper)
    return f"[{report.rounded_down(lower, digits)}, {report.rounded_up(upper, digits)}]"
