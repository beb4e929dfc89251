"""Random words as a hash of a seed and counters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped, UInt32

from pacjax._base.backend import stage
from pacjax._base.checks import Numbers, real_dtype

RESET = np.uint32(2**32 - 1)
"""The step number whose noise draws the first state."""


class Noise(NamedTuple):
    """Words of 32 random bits, with the draws along the first axis."""

    policy: UInt32[Array, "..."]
    model: Shaped[Array, "..."]
    """Where data is replayed, its numbers take the place of these words."""


def seed_of(key: PRNGKeyArray) -> UInt32[Array, "2"]:
    """The 64 bits that key the hash."""
    return jax.random.bits(key, (2,), jnp.uint32)


def seed_on_host(key: PRNGKeyArray) -> UInt32[np.ndarray, "2"]:
    """The same for a key that is not traced. For the usual kind of key, it compiles nothing."""
    if jax.random.key_impl(key) != "threefry2x32" or not jax.threefry_partitionable.value:
        with jax.ensure_compile_time_eval():  # A caller's `jit` would else make a tracer of it.
            return np.asarray(seed_of(key))
    first, second = threefry(np.asarray(jax.random.key_data(key)), np.zeros(2, np.uint32), np.arange(2))
    return np.asarray(first ^ second)


@jax.jit
def hash_pair(seed: UInt32[Array, "2"], first: Array, second: Array) -> tuple[Array, Array]:
    """Two independent random words for each pair of counters: Threefry-2x32, bit for bit as in JAX.

    On CPU, JAX's primitive is a loop that copies its arrays. Unrolled, it runs two to three times as fast.
    """
    x, y = threefry(seed, first, second)
    return stage((jnp.asarray(x), jnp.asarray(y)))


def threefry(seed: UInt32[Numbers, "2"], first: Numbers, second: Numbers) -> tuple[Numbers, Numbers]:
    """The rounds of that hash, in NumPy or JAX."""
    keys = (seed[0], seed[1], seed[0] ^ seed[1] ^ np.uint32(0x1BD11BDA))
    x = first.astype(np.uint32) + keys[0]
    y = second.astype(np.uint32) + keys[1]
    for turn in range(1, 6):
        for shift in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ (y << shift | y >> (32 - shift))
        x = x + keys[turn % 3]
        y = y + keys[(turn + 1) % 3] + np.uint32(turn)
    return x, y


def derive(seed: UInt32[Array, "2"], purpose: int, index: Array) -> UInt32[Array, "2 ..."]:
    """Independent seeds, one for each `index`."""
    return jnp.stack(hash_pair(seed, jnp.uint32(purpose), index))


CHANNEL, POLICY, REPETITION, REFERENCE, EXPLORATION, RESAMPLING, SCRAMBLING = range(7)
"""Purposes for `derive`."""


def noise(seed: UInt32[Array, "2"], i: Array, t: Array, policy_draws: int, model_draws: int) -> Noise:
    """The policy's and the model's words for scenarios `i` at steps `t`, which broadcast together.

    Most simulations need one word on each side, so these two share a hash. Further words come
    in pairs, from odd channels for the policy and even ones for the model.
    """
    shape = jnp.broadcast_shapes(i.shape, t.shape)

    def channel(number: Array) -> Array:
        return jnp.stack(hash_pair(derive(seed, CHANNEL, number), i, t))

    shared = channel(jnp.uint32(0))

    def side(half: int, draws: int) -> Array:
        if draws <= 1:
            return shared[half : half + draws]
        more = jax.vmap(channel)(1 + half + 2 * jnp.arange(draws // 2, dtype=jnp.uint32))
        return jnp.concatenate([shared[half][None], more.reshape(-1, *shape)])[:draws]

    return Noise(policy=side(0, policy_draws), model=side(1, model_draws))


def uniform(bits: UInt32[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The midpoint of the bits' cell of (0, 1). In float32, values near 1 resolve only 2^-24."""
    dtype = real_dtype()
    return jnp.minimum((bits.astype(dtype) + 0.5) * 2.0**-32, 1 - np.finfo(dtype).epsneg)
