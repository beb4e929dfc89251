"""The mean reward a step over a fixed window."""

import equinox as eqx
from jaxtyping import Float

from pacjax._base.checks import Numbers
from pacjax._objectives.mean import AbstractMean
from pacjax._objectives.ranges import Range, RewardRanges


class WindowMean(AbstractMean):
    """The mean of the rewards of `steps` steps, after the first `warm_up`. The window's end is a time limit.

    Attributes:
        can_end: whether episodes may end sooner. The steps after that count as 0.
    """

    steps: int = eqx.field(static=True)
    warm_up: int = eqx.field(static=True)
    cost: bool = eqx.field(static=True)
    can_end: bool = eqx.field(static=True)

    @property
    def time_limit(self) -> int:
        return self.warm_up + self.steps

    @property
    def quantity(self) -> str:
        ends = " (0 once an episode has ended)" if self.can_end else ""
        if self.steps == 1:
            return f"{'cost' if self.cost else 'reward'} in step {self.warm_up:,}{ends}"
        return f"{super().quantity} in steps {self.warm_up:,} to {self.time_limit - 1:,}{ends}"

    def counted(self, horizon: int) -> range:
        if horizon < self.time_limit:
            raise ValueError(
                f"A window of {self.steps:,} steps after a warm-up of {self.warm_up:,} needs a horizon of "
                f"{self.time_limit:,}, not {horizon:,}. Leave that out, or change the window."
            )
        return range(self.warm_up, self.time_limit)

    def horizon(self, share: float) -> int:
        return self.time_limit

    def default_horizon(self) -> int:
        return self.time_limit

    def subject(self, horizon: int) -> str:
        return f"the expected {self.quantity}"

    def tail(self, rewards: RewardRanges, horizon: int) -> Range:
        return Range.zero()

    def _sensitivity(self, span: Float[Numbers, "..."]) -> Float[Numbers, "..."]:
        # The reward of step t follows t + 1 actions, at any of which two coupled episodes can part.
        mean_actions = self.warm_up + (self.steps + 1) / 2
        return mean_actions * span
