"""A small MDP as a crowd steps it: with one lookup for the whole draw."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, UInt, UInt32

from pacjax._base.backend import stage
from pacjax._models.built_in import AbstractWrapper
from pacjax._models.interface import AbstractModel, Step
from pacjax._models.tables import STATE_BITS
from pacjax._sampling import crowd
from pacjax.rewards import Random

if TYPE_CHECKING:
    from pacjax._models.mdp import MDP


class Resolved(AbstractWrapper):
    """Draws the outcome of every row, which all the policies on one scenario then share.

    An outcome is one short word. From its high bits to its low ones, it holds the next state, the terminal flag and the
    outcome's column. The last two are there only if the model needs them.
    """

    model: AbstractModel

    def __init__(self, model: AbstractModel) -> None:
        self.model = model

    @property
    def _mdp(self) -> "MDP":
        return self.model  # pyright: ignore[reportReturnType]

    @property
    def _width(self) -> int:
        return self._mdp.successor.shape[-1]

    @property
    def _column_bits(self) -> int:
        rewards = self._mdp.rewards
        tables = rewards.parameters if isinstance(rewards, Random) else (rewards,)
        return crowd.halvings(self._width) if any(table.ndim == 3 for table in tables) else 0

    @property
    def _low_bits(self) -> int:
        return self._column_bits + self._mdp.terminates

    @property
    def _dtype(self) -> np.dtype:
        return np.min_scalar_type((self._mdp.num_states << self._low_bits) - 1)

    def pays(self, policies: int) -> bool:
        """Whether this form exists, and is the faster for so many policies."""
        if self._width > crowd.MOST_PARTS or self._mdp.wide is not None:
            return False
        rows = self._mdp.num_states * self._mdp.num_actions
        return crowd.pays(rows, self._width, self._dtype, saved=crowd.halvings(self._width), policies=policies)

    def _words(self) -> UInt[Array, "rows B"]:
        successor = self._mdp.successor.reshape(-1, self._width)
        words = (successor & STATE_BITS) << self._low_bits
        if self._mdp.terminates:
            words |= (successor < 0).astype(jnp.int32) << self._column_bits
        if self._column_bits:
            words |= jnp.arange(self._width, dtype=jnp.int32)[None]
        return words.astype(self._dtype)

    def step(self, state: PyTree, action: PyTree, noise: UInt32[Array, " draws"]) -> Step:
        mdp = self._mdp
        row = mdp._row(state, action)
        cuts = mdp.moves.thresholds.reshape(-1, self._width)[:, :-1]
        word = crowd.chosen(cuts, self._words(), row, noise[0]).astype(jnp.int32)
        if self._low_bits:
            word = stage(word)
        column = word & (2**self._column_bits - 1)
        _, reward = mdp.outcome(row, row * self._width + column, noise, state)
        done = (word >> self._column_bits) & 1 == 1 if mdp.terminates else None
        return Step(word >> self._low_bits, reward, done)
