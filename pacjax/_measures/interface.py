"""What a measure is: one number that describes the law of a policy's totals. And a limit on one."""

import abc
import math

import equinox as eqx
import numpy as np
from jaxtyping import Float, PyTree, Real

from pacjax._base.checks import ArrayInput, Condition, Numbers, is_traced, namespace, within
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.totals import Totals

DEFAULT_TOLERANCE = 1e-3
"""As a share of the limit. A limit of zero has no scale, and gets this as it is."""


class AbstractMeasure(eqx.Module):
    """One number that describes what a policy's episodes add up to, such as a mean or a quantile.

    To add one, define `reads`, `describe`, `anchor` and `linearised`. They take a table of `Totals` whose last axis
    runs over scenarios. It holds JAX's arrays under `jit`, and may hold NumPy's outside it.

    Examples:
        >>> class Variance(pj.measures.AbstractMeasure):
        ...     reads = (None,)
        ...
        ...     def describe(self, quantity="return"):
        ...         return f"variance of {quantity}"
        ...
        ...     def anchor(self, totals):
        ...         return totals.returns.mean(-1)
        ...
        ...     def linearised(self, totals, anchor):
        ...         return (totals.returns - anchor[..., None]) ** 2
        >>> float(Variance().estimate(pj.Totals(np.array([1.0, 5.0]), {})))
        4.0
    """

    @property
    @abc.abstractmethod
    def reads(self) -> tuple[str | None, ...]:
        """The metrics that it depends on. `None` stands for the return."""

    @abc.abstractmethod
    def describe(self, quantity: str = "return") -> str:
        """Name the measure in words.

        Args:
            quantity: what the model calls a return, such as "discounted cost".

        Returns:
            A phrase such as "95% quantile of wait".
        """

    @abc.abstractmethod
    def anchor(self, totals: Totals) -> PyTree:
        """Estimate what `linearised` needs to know of each policy's law, such as the quantile itself.

        Args:
            totals: arrays of shape `(*policies, scenarios)`.

        Returns:
            Arrays of shape `policies`.
        """

    @abc.abstractmethod
    def linearised(self, totals: Totals, anchor: PyTree) -> Float[Numbers, "*policies scenarios"]:
        """Give each scenario a value, so that their mean is the measure to first order in the anchor's error.

        These are the measure plus its influence function. Standard errors, paired differences and gradients of the
        measure are those of this mean, with the anchor held fixed.

        Args:
            totals: arrays of shape `(*policies, scenarios)`.
            anchor: what `anchor` gave, for these scenarios or for others.

        Returns:
            The values. With the anchor of the same scenarios, their mean is `estimate(totals)`.
        """

    def estimate(self, totals: Totals, anchor: PyTree = None) -> Float[Numbers, "*policies"]:
        """Compute the measure of a sample.

        Args:
            totals: arrays of shape `(*policies, scenarios)`, as `returns(..., metrics=True)` gives them.
            anchor: that of the same totals, if it is at hand.

        Returns:
            The measure of each policy.
        """
        return self.linearised(totals, self.anchor(totals) if anchor is None else anchor).mean(-1)

    def slack(self, totals: Totals, limit: Float[Numbers, ""], sign: int) -> Float[Numbers, "..."] | None:
        """Turn a limit on the measure into a limit on one mean, where that can be done exactly.

        Args:
            totals: arrays of any one shape.
            limit: the limit.
            sign: 1 for "at least", and -1 for "at most".

        Returns:
            A value for each scenario. If their expectation is positive the limit is met, and if it is negative the
            limit is missed. By default there are none.
        """
        return None

    def divisor(self, totals: Totals) -> Float[Numbers, "*policies scenarios"] | None:
        """Give the totals whose mean the measure divides by. An approximate interval widens for that mean's error.

        Args:
            totals: arrays of shape `(*policies, scenarios)`.

        Returns:
            Those totals. By default there are none.
        """
        return None

    @property
    def is_mean(self) -> bool:
        """Whether it is the plain mean of `linearised`, which then ignores its anchor."""
        return False

    @property
    def share(self) -> float | Float[Numbers, ""]:
        """The share of scenarios that decide it, such as those in a tail. A standard error needs more than one."""
        return 1.0

    @property
    def takes_ties(self) -> bool:
        """Whether it is one of the totals' own values, so that a whole number may equal a limit exactly."""
        return False

    def check(self, objective: AbstractObjective) -> None:
        """Refuse a model for which the measure is unlikely to be what was meant. By default none is refused.

        Args:
            objective: the model's objective.

        Raises:
            ValueError: with the reason.
        """

    def at_least(self, limit: ArrayInput, tolerance: ArrayInput | None = None) -> "Constraint":
        """Require the measure to be `limit` or more.

        Args:
            limit: the least value allowed.
            tolerance: a policy within this of the limit may be judged either way. By default it is 0.1% of the
                limit, or 0.001 for a limit of zero.

        Returns:
            The constraint, for `subject_to=`.

        Raises:
            ValueError: if the limit is not finite, or the tolerance is not positive.
        """
        return _constraint(self, limit, tolerance, 1)

    def at_most(self, limit: ArrayInput, tolerance: ArrayInput | None = None) -> "Constraint":
        """Require the measure to be `limit` or less.

        Args:
            limit: the largest value allowed.
            tolerance: as in `at_least`.

        Returns:
            The constraint, for `subject_to=`.

        Raises:
            ValueError: as `at_least` does.
        """
        return _constraint(self, limit, tolerance, -1)


class Constraint(eqx.Module):
    """A limit on a measure. `at_least` and `at_most` make one.

    No sample can tell on which side of a limit a policy lies that is exactly on it. So a policy within `tolerance`
    of the limit may be judged either way.

    Attributes:
        measure: what is limited.
        limit: the limit.
        tolerance: in the measure's own unit.
        sign: 1 for "at least", and -1 for "at most".

    Examples:
        >>> pj.measures.Ratio("sold", "demand").at_least(0.97, tolerance=0.002).describe()
        'sold / demand ≥ 0.97'
    """

    measure: AbstractMeasure
    limit: Float[Numbers, ""]
    tolerance: Float[Numbers, ""]
    sign: int = eqx.field(static=True)

    def describe(self, quantity: str = "return") -> str:
        """State the constraint in words.

        Args:
            quantity: what the model calls a return.

        Returns:
            A phrase such as "sold / demand ≥ 0.97".
        """
        relation = "≥" if self.sign > 0 else "≤"
        return f"{self.measure.describe(quantity)} {relation} {shown(self.limit)}"

    @property
    def lenient(self) -> Float[Numbers, ""]:
        """A policy that is shown to meet this limit may be accepted."""
        return self.limit - self.sign * self.tolerance

    @property
    def strict(self) -> Float[Numbers, ""]:
        """A policy that is shown to miss this limit may be rejected."""
        if self.measure.takes_ties:  # A quantile of 5 meets "at most 5", and can be shown to.
            return self.limit
        return self.limit + self.sign * self.tolerance

    def margin(self, value: Float[Numbers, "*policies"]) -> Float[Numbers, "*policies"]:
        """Say how far inside the limit some values of the measure lie.

        Args:
            value: the values.

        Returns:
            Their distances from the limit, which are negative where it is missed.
        """
        return self.sign * (value - self.limit)

    def slack(self, totals: Totals, limit: Float[Numbers, ""] | None = None) -> Float[Numbers, "..."] | None:
        """Give each scenario a value whose expectation is positive if the constraint holds, and negative if not.

        Args:
            totals: arrays of any one shape.
            limit: another limit than its own, such as `lenient` or `strict`.

        Returns:
            The values, or `None` if the measure has no such form.
        """
        return self.measure.slack(totals, self.limit if limit is None else limit, self.sign)

    def __repr__(self) -> str:
        method = "at_least" if self.sign > 0 else "at_most"
        return f"{self.measure!r}.{method}({shown(self.limit)}, tolerance={shown(self.tolerance)})"


def _constraint(measure: AbstractMeasure, limit: ArrayInput, tolerance: ArrayInput | None, sign: int) -> Constraint:
    name = measure.describe()
    limit = as_number(f"The limit on {name}", limit, lambda x: abs(x) < np.inf, "finite")
    if tolerance is None:
        tolerance = DEFAULT_TOLERANCE * namespace(limit).where(limit == 0, 1, abs(limit))
    tolerance = as_number(f"The tolerance on {name}", tolerance, lambda x: (x > 0) & (x < np.inf), "positive")
    return Constraint(measure, limit, tolerance, sign)


def as_number(name: str, value: ArrayInput, good: Condition, wanted: str) -> Float[Numbers, ""]:
    """One float, as an array so that a new one compiles nothing. A concrete one keeps its precision."""
    if isinstance(value, str):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    # The name may hold a user's text, and the message is a template.
    number = within(name.replace("{", "{{").replace("}", "}}"), value, good, wanted)
    if number.ndim:
        raise ValueError(f"{name} must be one number, not an array of shape {number.shape}.")
    if is_traced(number):
        return number * 1.0
    return np.array(as_typed(number))


def as_typed(number: Real[Numbers, "..."]) -> float:
    """The number as it was written: a float32 of 0.95 is 0.95. It is NaN if traced, or if `vmap` has varied it."""
    if is_traced(number):
        return math.nan
    first, *others = np.unique(np.asarray(number) * 1.0)
    return math.nan if others else float(str(first))


def shown(number: float | Float[Numbers, "..."]) -> str:
    """A level or a limit in words, which under `jit` may be unknown."""
    typed = number if isinstance(number, int | float) else as_typed(number)
    return "?" if math.isnan(typed) else f"{typed:.7g}"
