"""The law of the observations in a model that hides its state."""

from types import ModuleType

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from pacjax._base.backend import take
from pacjax._base.checks import ArrayInput, Numbers, as_array, module_of, namespace, owned, real_dtype
from pacjax._models import tables
from pacjax._sampling import distribution
from pacjax._sampling.distribution import Distribution


class Sensor(eqx.Module):
    """For each action and end state, C possible observations. The first axis is 1 if the action is irrelevant.

    With `blind_start` nothing is observed before the first action, and policies see `num_observations`.
    """

    signal: Int[Array, "A S C"]
    chances: Distribution
    num_observations: int = eqx.field(static=True)
    blind_start: bool = eqx.field(static=True)

    @classmethod
    def sparse(cls, signal: Numbers, probability: Numbers, num_observations: int, blind_start: bool) -> "Sensor":
        """From the possible observations of each row, and their probabilities."""
        row = "action {}, end state {}" if blind_start else "state {1}"
        chances = distribution.checked(probability, f"The observation probabilities of {row}")
        return cls(owned(signal, np.int32), chances, num_observations, blind_start)

    @classmethod
    def dense(cls, observations: ArrayInput, states: int, actions: int) -> "Sensor":
        """From a user's probabilities, of shape (S, O) or (A, S, O)."""
        table = as_array("observations", observations)
        if table.shape[:-1] not in ((states,), (actions, states)):
            raise ValueError(
                f"observations must have shape ({states}, O) or ({actions}, {states}, O), not {table.shape}."
            )
        count = table.shape[-1]
        rows = table.reshape(-1, states, count)
        columns = tables.support(rows)
        signal = np.broadcast_to(np.arange(count), rows.shape) if columns is None else np.sort(columns)
        probability = namespace(rows).take_along_axis(rows, signal, -1)
        return cls.sparse(signal, probability, count, blind_start=table.ndim == 3)

    @classmethod
    def transparent(cls, states: int, xp: ModuleType = np) -> "Sensor":
        """Shows the state. Its arrays are those of `xp`."""
        signal = xp.arange(states, dtype=np.int32)[None, :, None]
        return cls(signal, distribution.certain((1, states), xp), states, blind_start=False)

    def first(self) -> tuple[Int[Array, "1 S C"], Float[Array, "1 S C"]]:
        """The possible observations before the first action, and their probabilities."""
        if not self.blind_start:
            return self.signal, self.chances.probability
        shape = (1, self.signal.shape[1], 1)
        xp = module_of(self)
        return xp.full(shape, self.num_observations, np.int32), xp.ones(shape, real_dtype())

    def draw(self, action: ArrayLike, state: Int[Array, ""], bits: UInt32[Array, ""]) -> Int[Array, ""]:
        """The observation on reaching `state` by `action`."""
        actions, states, _ = self.signal.shape
        row = state if actions == 1 else jnp.asarray(action, jnp.int32) * states + state
        return take(self.signal, self.chances.draw(row, bits))

    def likelihood(self, action: ArrayLike, observation: Array) -> Float[Array, " S"]:
        """The probability of this observation in each end state."""
        row = 0 if len(self.signal) == 1 else action
        return jnp.where(self.signal[row] == observation, self.chances.probability[row], 0).sum(-1)
