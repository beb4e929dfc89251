"""The mean reward a step."""

import math

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Float

from pacjax._base.checks import Numbers, is_traced, module_of
from pacjax._objectives.discount import NEGLIGIBLE_SHARE
from pacjax._objectives.mean import AbstractMean, range_of_one
from pacjax._objectives.ranges import Range, RewardRanges


class Average(AbstractMean):
    """The mean of the rewards after a burn-in. Its limit as the horizon grows is the gain.

    Attributes:
        mixing: `(C, rho)`, if the law of step t is known to be within `C * rho^t` of the stationary law.
        fixed_burn_in: the steps to leave out; `None` for a quarter of the horizon.
    """

    mixing: Float[Numbers, "2"] | None
    fixed_burn_in: int | None = eqx.field(static=True)
    cost: bool = eqx.field(static=True)

    @property
    def time_limit(self) -> None:
        return None

    def burn_in(self, horizon: int) -> int:
        """How many first steps of the horizon are left out."""
        steps = horizon // 4 if self.fixed_burn_in is None else self.fixed_burn_in
        if steps >= horizon:
            raise ValueError(f"A burn-in of {steps} steps leaves nothing of a horizon of {horizon}.")
        return steps

    def counted(self, horizon: int) -> range:
        return range(self.burn_in(horizon), horizon)

    def horizon(self, share: float) -> int:
        if self.mixing is None:
            raise ValueError("The average reward has no discount to take a horizon from: pass horizon=.")
        if is_traced(self.mixing):
            raise TypeError(
                "A horizon fixes array shapes, so it cannot come from a traced mixing bound: pass horizon=."
            )
        constant, rate = np.asarray(self.mixing).tolist()

        def unseen(horizon: int) -> float:
            burn_in = self.burn_in(horizon)
            return constant * rate**burn_in / ((1 - rate) * (horizon - burn_in))

        # Multiples of 16, so that similar shares get the same program.
        horizon = 16 * ((self.fixed_burn_in or 0) // 16 + 1)
        while unseen(horizon) > share:
            horizon = 16 * math.ceil(1.2 * horizon / 16)
        return horizon

    def default_horizon(self) -> int:
        return self.horizon(NEGLIGIBLE_SHARE)

    def subject(self, horizon: int) -> str:
        return f"the long-run {self.quantity}"

    def tail(self, rewards: RewardRanges, horizon: int) -> Range:
        burn_in = self.burn_in(horizon)
        # The mean reward of step t is within span * C * rho^t of the gain.
        share = module_of(self).minimum(self._distances_from(burn_in) / (horizon - burn_in), 1)
        return Range.zero().widened(share * range_of_one(rewards).span)

    def _sensitivity(self, span: Float[Numbers, "..."]) -> Float[Numbers, "..."]:
        # How much more one state can earn than another, over all time.
        relative_values = 2 * span * self._distances_from(0)
        return span + relative_values

    @property
    def assumptions(self) -> tuple[str, ...]:
        return ("the mixing bound holds",)

    def distance_at(self, step: ArrayLike) -> Float[Numbers, ""]:
        """`C * rho^step`."""
        constant, rate = self._safe_mixing()
        return constant * rate**step

    def _distances_from(self, step: int) -> Float[Numbers, ""]:
        """The sum of `C * rho^t` from this step on."""
        _, rate = self._safe_mixing()
        return self.distance_at(step) / (1 - rate)

    def _safe_mixing(self) -> tuple[Float[Numbers, ""], Float[Numbers, ""]]:
        """C and rho. Rounding may have lowered rho, which near 1 would matter, so it is raised again."""
        assert self.mixing is not None
        constant, rate = self.mixing
        floats = np.finfo(rate.dtype)
        return constant, module_of(self).minimum(rate * (1 + floats.eps), 1 - floats.epsneg)
