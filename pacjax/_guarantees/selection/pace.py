"""How long a race's rounds are, and when it must stop."""

import dataclasses
import math

from pacjax._guarantees.selection.blocks import LONGEST_ROUND
from pacjax._guarantees.selection.guarded import LONGEST_DOUBT
from pacjax._guarantees.selection.judges import Look
from pacjax._sampling.scenarios import Scenarios

_CHEAP = 2**15
"""Replications that take less time than compiling their simulation does."""


@dataclasses.dataclass(frozen=True)
class Pace:
    """What a race is after, and what it may spend.

    Attributes:
        epsilon: the gap at which it stops. With none, it spends its budget on the least gap that it can show.
        budget: the most replications, over all policies.
        most: the most scenarios.
        unit: the first round. Later ones are multiples of it, unless a limit cuts them short.
        doubles: whether the sample must double in each round, as Sobol' points do to stay balanced.
        is_certain: whether all scenarios are known to be alike.
    """

    epsilon: float | None
    budget: float
    most: int
    unit: int
    doubles: bool = False
    is_certain: bool = False

    @classmethod
    def of(
        cls, epsilon: float | None, budget: float, policies: int, scenarios: Scenarios, unit: int, is_certain: bool
    ) -> "Pace":
        """With a first round of `unit` scenarios, unless that would take most of the budget."""
        if budget < math.inf:
            unit = min(unit, max(2, int(budget) * 2 // (3 * policies)))
        if is_certain:
            unit = 2
        doubles = scenarios.replicates is not None
        return cls(epsilon, budget, scenarios.n, min(unit, scenarios.n), doubles, is_certain)

    def wanted(self, n: int, in_use: int, before: int) -> int:
        """The next round's size after `n` scenarios, if the comparisons use `in_use`, and had `before` to discard."""
        size = n if self.doubles else max(in_use // 3, before // 4)
        units = max(1, min(math.ceil(size / self.unit), LONGEST_ROUND // self.unit))
        return min(units * self.unit, self.most - n)

    def affordable(self, runners: int, spent: int) -> float:
        """How many more scenarios this many policies can run."""
        return (self.budget - spent) // runners if self.budget < math.inf else math.inf

    def look(self, number: int, n: int, spent: int) -> Look:
        is_cheap = spent < min(_CHEAP, self.budget / 8) and n < min(LONGEST_DOUBT, self.most)
        return Look(number, is_cheap, self.is_certain)
