"""The discounted sum of rewards, over all steps or up to a time limit."""

import abc
from typing import cast

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from pacjax._base.checks import Numbers, as_count, as_switch, is_traced, module_of
from pacjax._base.report import in_steps
from pacjax._objectives.discount import NEGLIGIBLE_SHARE, Discount, steps_until
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.ranges import Range, RewardRanges, Scales

_LONGEST = 2**31 - 1
_DEFAULT_AT_LEAST = 100
"""So few steps are cheap, and with a small discount they leave nothing out."""
_BELOW_ROUNDING = 2.0**-24


class AbstractSum(AbstractObjective):
    """The sum over t of `discount ** t * reward`."""

    @property
    def quantity(self) -> str:
        if is_traced(self.discount.value) or float(self.discount) < 1:
            return "discounted cost" if self.cost else "discounted return"
        return "total cost" if self.cost else "total reward"

    def weights(self, t: UInt32[Array, " steps"], horizon: int) -> Float[Array, " steps"]:
        return cast(Array, self.discount.power(t))

    @abc.abstractmethod
    def _valued_steps(self, horizon: int) -> int | Float[Numbers, ""]:
        """How many steps the value counts. It may be infinite."""

    def _simulated_steps(self, horizon: int) -> int:
        return min(horizon, self.time_limit or horizon)

    def remainder(self, rewards: RewardRanges, start: int | Int[Numbers, ""], horizon: int) -> Range:
        steps = self._simulated_steps(horizon) - start
        return self._sum_over(rewards, steps).times(self.discount.power(start))

    def tail(self, rewards: RewardRanges, horizon: int) -> Range:
        simulated = self._simulated_steps(horizon)
        rest = self._sum_over(rewards, self._valued_steps(horizon) - simulated)
        if rewards.can_end:  # The episode may be over by then.
            rest = rest.hull(Range.zero())
        return rest.times(self.discount.power(simulated))

    def scales(self, rewards: RewardRanges, horizon: int) -> Scales:
        steps = self._valued_steps(horizon)
        weight = self.discount.total(steps)
        span = self._widest_span(rewards, steps)
        # The sum of discount^(2t) over H steps is that of discount^t over 2H, divided by 1 + discount.
        squared_weights = self.discount.total(2.0 * self._simulated_steps(horizon)) / (1 + self.discount.value)
        return Scales(
            absolute_sum=_absolute_sum(rewards, weight),
            weight=weight,
            noise_gain=module_of(self).sqrt(squared_weights),
            span=span,
            # Two coupled episodes that part at step t then differ by at most discount^t * span.
            drift=weight,
            sensitivity=weight * span,
        )

    def _sum_over(self, rewards: RewardRanges, steps: ArrayLike) -> Range:
        """The range of the discounted sum of up to this many steps, from any state."""
        xp = module_of(self, steps)
        known = rewards.sums
        if rewards.going is not None:
            by_steps = rewards.going.times(self.discount.total(steps))
            if rewards.ending is not None:
                # The sum is monotone in the time at which the episode ends. So its extremes end at once, or last.
                before_last = xp.maximum(xp.asarray(steps) - 1, 0)
                going_on = rewards.going.times(self.discount.total(before_last))
                ends_last = going_on.plus(rewards.ending.times(self.discount.power(before_last)))
                by_steps = by_steps.hull(rewards.ending).hull(ends_last)
            known = by_steps if known is None else known.meet(by_steps)
        assert known is not None
        return known.times(xp.asarray(steps) > 0)  # No steps sum to zero.

    def _widest_span(self, rewards: RewardRanges, steps: ArrayLike) -> Float[Numbers, "..."]:
        """The most by which two sums over the same number of steps differ, for any number up to `steps`."""
        longest = self._sum_over(rewards, steps)
        if not rewards.can_end and rewards.sums is None:
            return longest.span
        return longest.hull(self._sum_over(rewards, 1)).hull(Range.zero()).span


def _absolute_sum(rewards: RewardRanges, weight: Float[Numbers, ""]) -> Float[Numbers, "..."]:
    xp = module_of(rewards, weight)
    bound = np.inf
    if rewards.going is not None:
        last = 0 if rewards.ending is None else rewards.ending.size
        bound = weight * rewards.going.size + last
    if rewards.sums is not None:
        # A reward is a sum over one step. With both signs, every step may round a number as large as the sums.
        has_one_sign = (rewards.sums.low >= 0) | (rewards.sums.high <= 0)
        bound = xp.minimum(bound, rewards.sums.size * xp.where(has_one_sign, 1, 1 + weight))
    return xp.asarray(bound)


class Discounted(AbstractSum):
    """The sum over all steps. With a discount of 1, it is over those of the horizon."""

    discount: Discount
    cost: bool = eqx.field(static=True)
    time_limit: None = eqx.field(static=True, default=None)

    @property
    def needs_horizon(self) -> bool:
        return not is_traced(self.discount.value) and float(self.discount.value) == 1

    def horizon(self, share: float) -> int:
        discount = float(self.discount)
        if discount == 1:
            raise ValueError(
                "With a discount of 1 no horizon makes the rest negligible: choose one and pass horizon=, "
                "or give the model a time_limit."
            )
        return min(steps_until(discount, share), _LONGEST)

    def default_horizon(self) -> int:
        steps = self.horizon(NEGLIGIBLE_SHARE)
        if steps == _LONGEST:
            raise ValueError(
                f"A discount of {float(self.discount)!r} needs more than {_LONGEST:,} steps: pass horizon=."
            )
        return max(steps, _DEFAULT_AT_LEAST)

    def subject(self, horizon: int) -> str:
        if is_traced(self.discount.value):
            return f"the expected {self.quantity} of all steps, or of {horizon:,} if the discount is 1"
        if self.needs_horizon:
            return f"the expected {self.quantity} of {in_steps(horizon)}"
        return f"the expected {self.quantity} of all steps"

    def _valued_steps(self, horizon: int) -> Float[Numbers, ""]:
        return module_of(self).where(self.discount.value < 1, np.inf, float(horizon))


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
        return f"the expected {self.quantity} up to the time limit of {in_steps(self.time_limit)}"

    def _valued_steps(self, horizon: int) -> int:
        return self.time_limit


def discounted_sum(discount: Discount, *, cost: object, time_limit: object) -> Discounted | TimeLimited:
    """The objective that a model's arguments describe."""
    is_cost = as_switch("cost", cost)
    if time_limit is None:
        return Discounted(discount=discount, cost=is_cost)
    return TimeLimited(discount=discount, cost=is_cost, time_limit=as_count("time_limit", time_limit))
