"""What a rule is: the way from a table of totals to an interval for one kind of measure."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx

from pacjax._guarantees.premises import Premises
from pacjax._objectives.totals import Totals
from pacjax._stats.confidence import AbstractBound, Interval, Level


class Plan(NamedTuple):
    """What is fixed before the sample is seen."""

    known: tuple[Premises, ...]
    """Of each total that the measure reads."""
    bound: AbstractBound
    """For the means, if the rule bounds any."""
    n: int
    level: Level
    """Each limit may fail with probability `exp(-level)`."""


class AbstractRule(eqx.Module):
    """A rule is made from a measure and a `Plan`, outside the compiled program, where these keep their precision.

    Attributes:
        name: what results call it; `None` if that is the bound's name.
        article: what comes before the measure's name in a sentence.
        needs_range: whether the totals must be bounded.
        of_means: whether the measure depends on the totals' means alone, and not on the rest of their law.
    """

    name: eqx.AbstractClassVar[str | None]
    article: ClassVar[str] = "the"
    needs_range: ClassVar[bool] = True
    of_means: eqx.AbstractClassVar[bool]

    @abc.abstractmethod
    def interval(self, totals: Totals) -> Interval:
        """Bound each policy's measure, from totals with axes (policies, *players, n), in NumPy or JAX."""
