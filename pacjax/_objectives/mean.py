"""What the objectives that take a mean over steps share."""

import abc
import math

import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from pacjax._base.checks import Numbers, module_of, real_dtype
from pacjax._objectives.discount import Discount
from pacjax._objectives.interface import AbstractObjective
from pacjax._objectives.ranges import Range, RewardRanges, Scales


class AbstractMean(AbstractObjective):
    """The mean of the rewards of some consecutive steps. Those after the end of an episode are 0."""

    @abc.abstractmethod
    def counted(self, horizon: int) -> range:
        """The steps that count in a simulation of `horizon` steps. It raises if that is too short."""

    @abc.abstractmethod
    def _sensitivity(self, span: Float[Numbers, "..."]) -> Float[Numbers, "..."]:
        """`Scales.sensitivity`, for rewards of this span."""

    @property
    def discount(self) -> Discount:
        return Discount.of(1.0)

    @property
    def quantity(self) -> str:
        return "cost a step" if self.cost else "reward a step"

    @property
    def needs_horizon(self) -> bool:
        return False

    def weights(self, t: UInt32[Array, " steps"], horizon: int) -> Float[Array, " steps"]:
        counted = self.counted(horizon)
        counts = (counted.start <= t) & (t < counted.stop)
        return counts.astype(real_dtype()) / len(counted)

    def remainder(self, rewards: RewardRanges, start: int | Int[Numbers, ""], horizon: int) -> Range:
        counted = self.counted(horizon)
        left = counted.stop - module_of(start).clip(start, counted.start, counted.stop)
        whole = range_of_one(rewards).times(left / len(counted))
        if rewards.going is None or rewards.ending is None:
            return whole
        # The reward of an ending is paid at most once.
        going_on = rewards.going.hull(Range.zero()).times(left / len(counted))
        last = rewards.ending.hull(Range.zero()).times(1 / len(counted))
        return whole.meet(going_on.plus(last))

    def scales(self, rewards: RewardRanges, horizon: int) -> Scales:
        each = range_of_one(rewards)
        counted = self.counted(horizon)
        return Scales(
            absolute_sum=each.size,
            weight=np.ones((), real_dtype()),
            noise_gain=np.asarray(1 / math.sqrt(len(counted)), real_dtype()),
            span=each.span,
            # Two coupled episodes can part at any step, counted or not.
            drift=np.asarray(counted.stop, real_dtype()),
            sensitivity=self._sensitivity(each.span),
        )


def range_of_one(rewards: RewardRanges) -> Range:
    """The range of what one step counts for. Failing that of a reward it is that of sums, since it is one too."""
    each = rewards.sums if rewards.going is None else rewards.going
    assert each is not None
    if not rewards.can_end:
        return each
    return each.hull(rewards.ending or each).hull(Range.zero())
