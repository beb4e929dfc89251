"""The long-run reward a step of undiscounted chains.

A chain that stays put half of the time has the same gain and no period, so its powers converge.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pacjax._exact.chain import GAINS_DENSE_UP_TO, AbstractChain, Flags, Values
from pacjax._exact.precise import Precise

_SQUARINGS = 64
_TOLERANCE = 16
"""In units of the floats' epsilon."""


def gains(chain: AbstractChain, max_iterations: int) -> tuple[Values, Flags]:
    """The gain from each state, and whether each policy's converged."""
    if len(chain.reward) <= GAINS_DENSE_UP_TO:
        return _by_squaring(chain), jnp.ones(chain.reward.shape[1], bool)
    return _by_smoothing(chain, max_iterations)


def _by_squaring(chain: AbstractChain) -> Values:
    """Nothing is subtracted, so even the least entry of the limit is accurate."""

    def square(_: Array, power: Float[Array, "P N N"]) -> Float[Array, "P N N"]:
        power = jnp.matmul(power, power, precision="highest")
        return power / power.sum(-1, keepdims=True)

    lazy = (jnp.eye(len(chain.reward), dtype=chain.reward.dtype) + chain.transitions()) / 2
    limit = jax.lax.fori_loop(0, _SQUARINGS, square, lazy)
    return jnp.einsum("pij,jp->ip", limit, chain.reward, precision="highest")


class _Smoothing(NamedTuple):
    steps: Int[Array, ""]
    rewards: Precise
    """The expected reward after so many steps."""


def _by_smoothing(chain: AbstractChain, most: int) -> tuple[Values, Flags]:
    """Every gain lies between the least and the largest expected reward of any step, so wait for them to meet."""
    floats = jnp.finfo(chain.reward.dtype)
    vanished = floats.tiny / floats.eps

    def have_met(rewards: Values) -> Flags:
        low = rewards.min(0)
        high = rewards.max(0)
        return high - low <= _TOLERANCE * floats.eps * jnp.abs(high) + vanished

    def smooth(state: _Smoothing) -> _Smoothing:
        return _Smoothing(state.steps + 1, state.rewards.plus(chain.drift(state.rewards.rounded) / 2))

    def unfinished(state: _Smoothing) -> Array:
        return (state.steps < most) & ~have_met(state.rewards.rounded).all()

    start = _Smoothing(jnp.int32(0), Precise.of(chain.reward))
    rewards = jax.lax.while_loop(unfinished, smooth, start).rewards.rounded
    return jnp.where(jnp.abs(rewards) <= vanished, 0, rewards), have_met(rewards)
