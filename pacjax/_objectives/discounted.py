"""The discounted sum of rewards, over all steps or up to a time limit."""

import equinox as eqx
from jaxtyping import Array, Float, UInt32

from pacjax._base.checks import as_count, as_switch, is_traced
from pacjax._objectives.discount import Discount, steps_until
from pacjax._objectives.interface import AbstractObjective

_LONGEST = 2**31 - 1
_DEFAULT_SHARE = 1e-4
_DEFAULT_AT_LEAST = 100
"""So few steps are cheap, and with a small discount they leave nothing out."""
_BELOW_ROUNDING = 2.0**-24


class AbstractSum(AbstractObjective):
    """The sum over t of `discount ** t * reward`."""

    @property
    def quantity(self) -> str:
        return "discounted cost" if self.cost else "discounted return"

    def weights(self, t: UInt32[Array, " steps"], horizon: int) -> Float[Array, " steps"]:
        return self.discount.power(t)


class Discounted(AbstractSum):
    """The sum over all steps. With a discount of 1, it is over those of the horizon."""

    discount: Discount
    cost: bool = eqx.field(static=True)
    time_limit: None = eqx.field(static=True, default=None)

    @property
    def needs_horizon(self) -> bool:
        return not is_traced(self.discount.value) and float(self.discount) == 1

    def horizon(self, share: float) -> int:
        if self.needs_horizon:
            raise ValueError(
                "With a discount of 1 no horizon makes the rest negligible: choose one and pass horizon=, "
                "or give the model a time_limit."
            )
        return min(steps_until(float(self.discount), share), _LONGEST)

    def default_horizon(self) -> int:
        steps = self.horizon(_DEFAULT_SHARE)
        if steps == _LONGEST:
            raise ValueError(
                f"A discount of {float(self.discount)!r} needs more than {_LONGEST:,} steps: pass horizon=."
            )
        return max(steps, _DEFAULT_AT_LEAST)

    def subject(self, horizon: int) -> str:
        if is_traced(self.discount.value):
            return f"the expected {self.quantity} of all steps, or of {horizon:,} if the discount is 1"
        if self.needs_horizon:
            return f"the expected {self.quantity} of {horizon:,} steps"
        return f"the expected {self.quantity} of all steps"


class TimeLimited(AbstractSum):
    """The sum over the first `time_limit` steps."""

    discount: Discount
    cost: bool = eqx.field(static=True)
    time_limit: int = eqx.field(static=True)

    @property
    def needs_horizon(self) -> bool:
        return False

    def horizon(self, share: float) -> int:
        if is_traced(self.discount.value) or float(self.discount) == 1:
            return self.time_limit
        return min(steps_until(float(self.discount), share), self.time_limit)

    def default_horizon(self) -> int:
        return max(self.horizon(_BELOW_ROUNDING), min(_DEFAULT_AT_LEAST, self.time_limit))

    def subject(self, horizon: int) -> str:
        return f"the expected {self.quantity} up to the time limit of {self.time_limit:,} steps"


def discounted_sum(discount: Discount, *, cost: object, time_limit: object) -> Discounted | TimeLimited:
    """The objective that a model's arguments describe."""
    is_cost = as_switch("cost", cost)
    if time_limit is None:
        return Discounted(discount=discount, cost=is_cost)
    return TimeLimited(discount=discount, cost=is_cost, time_limit=as_count("time_limit", time_limit))
