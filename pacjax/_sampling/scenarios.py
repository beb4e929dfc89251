"""Scenarios: all the randomness of a simulation, as a function of a key and counters."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from pacjax._base.backend import stage
from pacjax._base.checks import as_count, as_key, as_switch, real_dtype

RESET = np.uint32(2**32 - 1)
"""The step number whose noise draws the first state."""


class Noise(NamedTuple):
    """Words of 32 random bits, with the draws along the first axis."""

    policy: UInt32[Array, "..."]
    model: UInt32[Array, "..."]


class Scenarios(eqx.Module):
    """`n` independent scenarios of `horizon` steps, t = 0 .. horizon - 1.

    Nothing is stored. The noise of scenario i at step t is a hash of (key, i, t, channel), so
    more scenarios, a longer horizon or other policies never change a trajectory.

    Args:
        key: a JAX random key.
        n: the number of scenarios.
        horizon: the number of rewards in a return. By default the model decides: its time limit, or the steps that
            hold all but 1e-4 of its discount's weight, and no fewer than 100. A result tells what it used.
        common: whether all policies meet the same noise. If false, each position in the batch of
            policies gets independent noise.

    Attributes:
        key: the key.
        n: the number of scenarios.
        horizon: their steps, or `None` if the model is to decide.
        common: whether the policies share their noise.

    Raises:
        TypeError: if `key` is not one JAX key, or a size is not a whole number.
        ValueError: if a size is below 1, or 2^31 or more.

    Example:
        >>> patient = pj.domains.lottery(discount=0.99)
        >>> pj.evaluate(patient, lambda state: 0, pj.Scenarios(key, 10)).horizon
        917
    """

    key: PRNGKeyArray
    n: int = eqx.field(static=True)
    horizon: int | None = eqx.field(static=True)
    common: bool = eqx.field(static=True)

    def __init__(self, key: PRNGKeyArray, n: int, horizon: int | None = None, *, common: bool = True) -> None:
        self.key = as_key(key)
        self.n = as_count("n", n)
        self.horizon = None if horizon is None else as_count("horizon", horizon)
        self.common = as_switch("common", common)

    @property
    def steps(self) -> int:
        """The horizon, which must have been given."""
        if self.horizon is None:
            raise ValueError("These scenarios leave their horizon to a model. Pass one: Scenarios(key, n, horizon).")
        return self.horizon

    def noise(
        self, *, policy_draws: int = 1, model_draws: int = 1
    ) -> tuple[UInt32[Array, "n horizon policy_draws"], UInt32[Array, "n horizon model_draws"]]:
        """The raw bits that the policy and the model receive at each step, under common noise.

        Args:
            policy_draws: how many words the policy takes a step.
            model_draws: how many the model takes.

        Returns:
            The policy's words and the model's, with axes (n, horizon, draws).

        Raises:
            ValueError: if no horizon was given.
        """
        i = jnp.arange(self.n, dtype=jnp.uint32)
        t = jnp.arange(self.steps, dtype=jnp.uint32)
        policy, model = noise(seed_of(self.key), i[:, None], t[None], policy_draws, model_draws)
        return jnp.moveaxis(policy, 0, -1), jnp.moveaxis(model, 0, -1)


def seed_of(key: PRNGKeyArray) -> UInt32[Array, "2"]:
    """The 64 bits that key the hash."""
    return jax.random.bits(key, (2,), jnp.uint32)


@jax.jit
def hash_pair(seed: UInt32[Array, "2"], first: Array, second: Array) -> tuple[Array, Array]:
    """Two independent random words for each pair of counters: Threefry-2x32, bit for bit as in JAX.

    On CPU, JAX's primitive is a loop that copies its arrays. Unrolled, it runs two to three times as fast.
    """
    keys = (seed[0], seed[1], seed[0] ^ seed[1] ^ np.uint32(0x1BD11BDA))
    x = first.astype(jnp.uint32) + keys[0]
    y = second.astype(jnp.uint32) + keys[1]
    for turn in range(1, 6):
        for shift in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ (y << shift | y >> (32 - shift))
        x = x + keys[turn % 3]
        y = y + keys[(turn + 1) % 3] + np.uint32(turn)
    return stage((x, y))


def derive(seed: UInt32[Array, "2"], purpose: int, index: Array) -> UInt32[Array, "2 ..."]:
    """Independent seeds, one for each `index`."""
    return jnp.stack(hash_pair(seed, jnp.uint32(purpose), index))


CHANNEL, POLICY, REPETITION, REFERENCE, EXPLORATION = range(5)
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
