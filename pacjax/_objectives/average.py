"""The mean reward a step."""

import math

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, UInt32

from pacjax._base.checks import is_traced, real_dtype
from pacjax._objectives.discount import Discount
from pacjax._objectives.interface import AbstractObjective

_DEFAULT_SHARE = 1e-4


class Average(AbstractObjective):
    """The mean of the rewards after a burn-in. Its limit as the horizon grows is the gain.

    Attributes:
        mixing: `(C, rho)`, if the law of step t is known to be within `C * rho^t` of the stationary law.
        fixed_burn_in: the steps to leave out; `None` for a quarter of the horizon.
    """

    mixing: Float[Array, "2"] | None
    fixed_burn_in: int | None = eqx.field(static=True)
    cost: bool = eqx.field(static=True)

    @property
    def discount(self) -> Discount:
        return Discount.of(1.0)

    @property
    def time_limit(self) -> None:
        return None

    @property
    def quantity(self) -> str:
        return "cost a step" if self.cost else "reward a step"

    @property
    def needs_horizon(self) -> bool:
        return False

    def burn_in(self, horizon: int) -> int:
        """How many first steps of the horizon are left out."""
        steps = horizon // 4 if self.fixed_burn_in is None else self.fixed_burn_in
        if steps >= horizon:
            raise ValueError(f"A burn-in of {steps} steps leaves nothing of a horizon of {horizon}.")
        return steps

    def weights(self, t: UInt32[Array, " steps"], horizon: int) -> Float[Array, " steps"]:
        burn_in = self.burn_in(horizon)
        return (t >= burn_in).astype(real_dtype()) / (horizon - burn_in)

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
        return self.horizon(_DEFAULT_SHARE)

    def subject(self, horizon: int) -> str:
        return f"the long-run {self.quantity}"
