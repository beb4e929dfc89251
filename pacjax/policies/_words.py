"""A small table of actions, held in so few words that a step needs no lookup."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree, UInt32

from pacjax._base.backend import ceil_div, on_cpu, stage
from pacjax.policies._indices import as_row
from pacjax.policies._interface import AbstractPolicy, Noise

_MOST_WORDS = 16
"""To select among more takes about as long as a lookup."""


def _bits_for(most_actions: int) -> int:
    """A power of two, so that no action straddles two words."""
    return next(bits for bits in (1, 2, 4, 8, 16, 32) if most_actions <= 2**bits)


class InWords(AbstractPolicy):
    """One action for each state, in `bits` bits. A step selects the state's word and shifts it, all in vectors."""

    words: UInt32[Array, "*batch words"]
    bits: int = eqx.field(static=True)

    def __init__(self, actions: Int[Array, "*batch S"], most_actions: int) -> None:
        *batch_shape, states = actions.shape
        self.bits = _bits_for(most_actions)
        per_word = 32 // self.bits
        shifts = self.bits * (jnp.arange(states, dtype=jnp.uint32) % per_word)
        fields = actions.astype(jnp.uint32) << jnp.broadcast_to(shifts, actions.shape)
        fields = jnp.pad(fields, [(0, 0)] * len(batch_shape) + [(0, -states % per_word)])
        self.words = fields.reshape(*batch_shape, -1, per_word).sum(-1, dtype=jnp.uint32)

    @staticmethod
    def suits(states: int, most_actions: int) -> bool:
        return on_cpu() and ceil_div(states * _bits_for(most_actions), 32) <= _MOST_WORDS

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.words.shape[:-1]

    @property
    def is_lookup(self) -> bool:
        return True

    def step(self, memory: None, observation: PyTree, noise: Noise) -> tuple[Int[Array, ""], None]:
        place = as_row(observation).astype(jnp.uint32) * self.bits
        # Each further bit of the place halves the words that are left.
        words = list(self.words)
        bit = 32
        while len(words) > 1:
            is_odd = place & bit != 0
            pairs = [jnp.where(is_odd, odd, even) for even, odd in zip(words[::2], words[1::2], strict=False)]
            words = pairs + words[2 * len(pairs) :]
            bit *= 2
        action = words[0] >> (place & 31) & jnp.uint32(2**self.bits - 1)
        return stage(action.astype(jnp.int32)), None
