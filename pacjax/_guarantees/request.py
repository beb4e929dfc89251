"""What `certify` is asked, once its arguments are checked, and what each way of answering gives back."""

from collections.abc import Callable
from typing import NamedTuple

from pacjax._base.checks import Numbers
from pacjax._guarantees.intervals import Sampled
from pacjax._guarantees.premises import Premises
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._stats.confidence import AbstractBound, Interval
from pacjax.policies._interface import AbstractPolicy

DEFAULT_N = 10_000


class Request(NamedTuple):
    model: AbstractModel
    batches: tuple[AbstractPolicy, ...]
    """The policies, and then their baseline if they have one."""
    scenarios: Scenarios
    """With the user's key, and no horizon unless one was given. With `epsilon`, their `n` is the most to use."""
    delta: Numbers
    epsilon: float | None
    method: AbstractBound | None
    progress: bool

    @property
    def n(self) -> int | None:
        """The size of the sample, if it is fixed."""
        return self.scenarios.n if self.epsilon is None else None


class Answer(NamedTuple):
    sampled: Sampled
    known: Premises
    scenarios: Scenarios
    """With the key and the horizon that were used."""
    method: str
    subject: str
    scope: str
    of_means: bool = True
    among: Callable[[int], Interval] | None = None
    """For means, the intervals from the same sample if only so many of them had to hold at once."""
