"""Where the noise of scenarios comes from. The loop does not know which source it reads."""

import abc
import math

import equinox as eqx
from jaxtyping import Array, DTypeLike, PRNGKeyArray, UInt32

from pacjax._sampling import hashing
from pacjax._sampling.hashing import Noise


class AbstractSource(eqx.Module):
    """Gives the noise of any scenario at any step, whatever else is asked of it."""

    @abc.abstractmethod
    def noise(self, seed: UInt32[Array, "2"], i: Array, t: Array, policy_draws: int, model_draws: int) -> Noise:
        """What the policy and the model receive in scenarios `i` at steps `t`, which broadcast together."""

    def first_noise(self, seed: UInt32[Array, "2"], i: Array, t: Array, policy_draws: int, model_draws: int) -> Noise:
        """The same for the first state, where `t` is `RESET`."""
        return self.noise(seed, i, t, policy_draws, model_draws)

    @property
    def replicates(self) -> int | None:
        """`None` if scenarios are independent. Otherwise scenario i belongs to the independent set `i % replicates`."""
        return None

    @property
    def available(self) -> int | None:
        """How many scenarios exist, if there is a limit."""
        return None

    @property
    def longest(self) -> int | None:
        """How many steps they have, if there is a limit."""
        return None

    @property
    def entry(self) -> tuple[tuple[int, ...], DTypeLike] | None:
        """The shape and type of the data that a step receives in place of random words, if it does."""
        return None

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What a guarantee from these scenarios takes on trust, as clauses to print."""
        return ()

    def worth(self, horizon: int) -> float:
        """How many independent scenarios of this horizon the data holds. More draws than that add no knowledge."""
        return math.inf

    def resampled(self, key: PRNGKeyArray, n: int) -> "AbstractSource":
        """A source whose first `n` scenarios, under this key, are a random sample of this one's."""
        return self

    def split(self, share: float) -> tuple["AbstractSource", "AbstractSource"]:
        """Two sources that share no data. The first has about this share of it."""
        return self, self


class Threefry(AbstractSource):
    """Independent random words."""

    def noise(self, seed: UInt32[Array, "2"], i: Array, t: Array, policy_draws: int, model_draws: int) -> Noise:
        return hashing.noise(seed, i, t, policy_draws, model_draws)
