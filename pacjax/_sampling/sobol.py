"""Scrambled Sobol' points as a source of noise.

Digits are reversed until the last moment, so that the first digit of a point is the lowest bit. Arithmetic carries only
toward higher bits, and so each digit is changed by a function of those before it: Owen's nested scrambling, by a hash
(Burley, 2020).
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from pacjax._base.backend import rows, stage
from pacjax._sampling.directions import DIGITS, STEPS, directions
from pacjax._sampling.hashing import SCRAMBLING, Noise, derive, hash_pair
from pacjax._sampling.sources import AbstractSource

REPLICATES = 16

_SLOTS = {"model": (0, 1, 2), "policy": (3,)}
"""The dimensions of each step that the words of each side take, in turn."""
_STIRS = (0x9E3779B6, 0x6A09E66A, 0xBB67AE86)
"""Even multipliers, from the golden ratio and the roots of 2 and 3."""


class Sobol(AbstractSource):
    """Scenario i is point `i // replicates` of the independent scrambling `i % replicates`.

    A word's dimension depends only on its step, its side and its place there. The dimensions cover 256 steps of three
    words for the model and one for the policy. Later steps and further words use them again, with the points in
    another random order (Owen's Latin supercube sampling).

    Every word is offset by a random word of its own. So it is exactly uniform, and the words of one scenario are
    independent.
    """

    @property
    def replicates(self) -> int:
        return REPLICATES

    def noise(self, seed: UInt32[Array, "2"], i: Array, t: Array, policy_draws: int, model_draws: int) -> Noise:
        """The policy's and the model's words for scenarios `i` at steps `t`, which broadcast together."""
        i = i.astype(jnp.uint32)
        t = t.astype(jnp.uint32)
        rank = max(i.ndim, t.ndim)
        i = jax.lax.broadcast_to_rank(i, rank)
        t = jax.lax.broadcast_to_rank(t, rank)
        return Noise(policy=_words(seed, i, t, "policy", policy_draws), model=_words(seed, i, t, "model", model_draws))


@partial(jax.jit, static_argnames=("side", "draws"))
def _words(seed: UInt32[Array, "2"], i: Array, t: Array, side: str, draws: int) -> UInt32[Array, "..."]:
    """One side's words, with the draws along the first axis."""
    if draws == 0:
        return jnp.zeros((0, *jnp.broadcast_shapes(i.shape, t.shape)), jnp.uint32)
    slots = _SLOTS[side][:draws]
    table = jnp.asarray(np.concatenate([directions(slot) for slot in slots]))
    replicate = i % REPLICATES
    # The replicate fills the index's highest bits, which gives each its own orders.
    index = stage(_reversed(i // REPLICATES) + replicate)
    position = t + 1  # The first state's step wraps to 0.

    own_seed = derive(seed, SCRAMBLING, jnp.uint32(0))

    def keys(channel: Array, owner: Array, when: Array) -> tuple[Array, Array]:
        """Two random words. Their owner is a replicate, or `REPLICATES` for all of them."""
        return hash_pair(own_seed, channel * (REPLICATES + 1) + owner, when)

    def word(draw: UInt32[Array, ""]) -> Array:
        # Words that go round the slots together share an order.
        turn, place = jnp.divmod(draw, np.uint32(len(_SLOTS[side])))
        order = keys(turn, jnp.uint32(REPLICATES), position // STEPS)
        numbers = stage(rows(table, place * STEPS + position % STEPS))
        point = _point(numbers, _scrambled(index, *order))
        channel = 2 * draw + (side == "model")
        return _reversed(_scrambled(point, *keys(channel, replicate, t)))

    return stage(jax.vmap(word)(jnp.arange(draws, dtype=jnp.uint32)))


def _point(numbers: UInt32[Array, "... digits"], index: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """The XOR of the direction numbers that the bits of a reversed index select."""
    point = jnp.zeros((), jnp.uint32)
    for digit in range(DIGITS):
        is_set = (index & np.uint32(2 ** (DIGITS - 1 - digit))) != 0
        point = jnp.where(is_set, point ^ numbers[..., digit], point)
    return point


def _scrambled(digits: UInt32[Array, "..."], factor: Array, offset: Array) -> UInt32[Array, "..."]:
    """A nested permutation, given two random words.

    The first line gives any two points the joint law that Owen's scrambling does, and so the same variance. Left
    linear, it would make the error tiny most of the time and now and then large, which a standard error would miss.
    """
    digits = digits * (factor | 1) + offset
    for stir in _STIRS:
        digits = digits ^ (digits * np.uint32(stir))
    return digits


def _reversed(word: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    for width in (16, 8, 4, 2, 1):
        low = np.uint32((2**32 - 1) // (2**width + 1))  # the lower half of every field of twice this width
        word = (word >> width & low) | (word & low) << width
    return word
