"""What a return is: how the rewards of an episode are weighed, and whether more is better."""

import abc

import equinox as eqx
from jaxtyping import Array, Float, Int, UInt32

from pacjax._objectives.discount import Discount
from pacjax._objectives.ranges import Range, RewardRanges, Scales


class AbstractObjective(eqx.Module):
    """Turns a sequence of rewards into one number.

    Attributes:
        cost: whether rewards are costs, so that the best policy has the least value.
        discount: the weight of each reward relative to the one before.
        time_limit: the number of steps after which every episode is cut off, if there is one.
    """

    discount: eqx.AbstractVar[Discount]
    cost: eqx.AbstractVar[bool]
    time_limit: eqx.AbstractVar[int | None]

    @property
    def sign(self) -> int:
        """The factor that makes a larger value better."""
        return -1 if self.cost else 1

    @property
    @abc.abstractmethod
    def quantity(self) -> str:
        """What a return is called."""

    @property
    @abc.abstractmethod
    def needs_horizon(self) -> bool:
        """Whether only a horizon says which steps count, as with a discount of 1 and no time limit."""

    @abc.abstractmethod
    def weights(self, t: UInt32[Array, " steps"], horizon: int) -> Float[Array, " steps"]:
        """What the rewards of steps `t` count for, in a simulation of `horizon` steps."""

    @abc.abstractmethod
    def horizon(self, share: float) -> int:
        """The fewest steps that leave at most this share of the range of values unseen."""

    @abc.abstractmethod
    def default_horizon(self) -> int:
        """The steps of scenarios that were given none: enough for a mean return to pass for the value."""

    @abc.abstractmethod
    def subject(self, horizon: int) -> str:
        """The value that a guarantee from simulations of `horizon` steps is about, in words."""

    # What a certificate needs. docs/proofs.md proves each objective's answers. They take NumPy's arrays too.

    @abc.abstractmethod
    def remainder(self, rewards: RewardRanges, start: int | Int[Array, ""], horizon: int) -> Range:
        """The range of what steps `start` onward add to a simulated return, in an episode that reaches them."""

    @abc.abstractmethod
    def tail(self, rewards: RewardRanges, horizon: int) -> Range:
        """The range of the value less the expected return of `horizon` steps."""

    @abc.abstractmethod
    def scales(self, rewards: RewardRanges, horizon: int) -> Scales:
        """How much each kind of error counts for."""

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What these answers take on trust."""
        return ()
