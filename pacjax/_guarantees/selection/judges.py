"""What a race asks of its statistics: who is ahead of whom, and who meets a constraint.

Policies are numbered as in the flattened batch. Every answer is about the scenarios that `add` has been given.
"""

import abc
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from pacjax._guarantees.selection.blocks import Block
from pacjax._guarantees.selection.track import Rows
from pacjax._measures.interface import Constraint

Each = Float[np.ndarray, " _"]
Flags = Bool[np.ndarray, " _"]


class Look(NamedTuple):
    """The moment after a round."""

    number: int
    """From 1."""
    is_cheap: bool
    """Whether the race has cost so little that a doubt is worth more samples."""
    is_certain: bool
    """Whether nothing in the model or the policies is random, so that equal samples hide nothing."""


class AbstractContest(abc.ABC):
    """Compares policies with a leader. Gaps are signed so that more is better.

    Attributes:
        has_reigns: whether a leader must be chosen before the scenarios that judge it. Policies may then leave the
            race and return, since each reign starts afresh.
    """

    has_reigns: ClassVar[bool] = False

    @abc.abstractmethod
    def add(self, block: Block) -> None:
        """Take in new scenarios. The leader, if there is one, comes first in a round."""

    @abc.abstractmethod
    def most_better(self, rows: Rows, leader: int, look: Look) -> Each:
        """An upper limit on how much better than the leader each policy is. It may be infinite."""

    def successor(self, rows: Rows, leader: int | None, merit: Each) -> int:
        """Which of these feasible policies should lead, given an estimate of how good each is."""
        return int(rows[merit.argmax()])

    def is_early(self, merit: Each, n: int) -> bool:
        """Whether `n` scenarios are still a small share of what any verdict between these policies will take."""
        return False

    def begin_reign(self, leader: int, scenarios: float) -> None:  # noqa: B027
        """Start the comparisons afresh. The budget allows about this many more `scenarios`."""


class Verdicts(NamedTuple):
    """A policy within the tolerance may get both. One with neither needs more scenarios."""

    met: Flags
    missed: Flags


class AbstractCheck(abc.ABC):
    """Judges one constraint."""

    @abc.abstractmethod
    def add(self, block: Block) -> None:
        """Take in new scenarios."""

    @abc.abstractmethod
    def verdicts(self, rows: Rows, look: Look) -> Verdicts:
        """Which policies are shown to meet its lenient limit, and which to miss its strict one."""


HOPELESS = 2**16
"""If a policy still runs after this many scenarios, and truncation leaves no room to decide, it never will be."""


def undecidable(constraint: Constraint) -> ValueError:
    return ValueError(
        f"{constraint!r} cannot be decided: truncation and rounding alone may cause an error as large as its "
        "tolerance. Use a longer horizon, a larger tolerance, or 64-bit floats."
    )


def share_of_turn(number: int) -> float:
    """Minus the logarithm of the share of a probability that goes to this turn. The shares of all turns sum to 1."""
    return float(np.log(number * (number + 1.0)))
