"""The long-run reward a step of undiscounted chains.

A chain that stays put half of the time has the same gain and no period, so its powers converge.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from pacjax._base.checks import require
from pacjax._exact.callbacks import if_any, on_host
from pacjax._exact.chain import GAINS_DENSE_UP_TO, AbstractChain, Flags, Values
from pacjax._exact.host.failures import UnconvergedError
from pacjax._exact.precise import Precise

_SQUARINGS = 64
_MOST_SMOOTHING = 512
_TOLERANCE = 16
"""In units of the floats' epsilon."""


def gains(chain: AbstractChain, max_iterations: int) -> tuple[Values, Flags]:
    """The gain from each state, and whether each policy's converged."""
    if len(chain.reward) <= GAINS_DENSE_UP_TO:
        return _by_squaring(chain), jnp.ones(chain.reward.shape[1], bool)
    smoothed, have_met = _by_smoothing(chain, min(max_iterations, _MOST_SMOOTHING))
    fixed = jax.lax.stop_gradient(smoothed)

    def by_classes() -> tuple[Values, Flags]:
        return on_host(functools.partial(_by_classes, max_iterations=max_iterations), (fixed, have_met), chain)

    found, converged = if_any(jnp.logical_not(have_met), by_classes, lambda: (fixed, have_met))
    return _with_derivative_of(smoothed, found, have_met), converged


def _by_classes(chain: AbstractChain, max_iterations: int) -> tuple[np.ndarray, np.ndarray]:
    """For chains that mix slowly, or whose gains differ from state to state."""
    from pacjax._exact.host import chains, recurrence  # SciPy's sparse solvers are slow to import.

    reward = np.asarray(chain.reward)
    converged = np.ones(reward.shape[1], bool)
    stacked = chains.stacked(chain)
    try:
        return chains.as_columns(recurrence.LongRun(stacked, max_iterations).mean(stacked.reward), reward), converged
    except UnconvergedError:
        return np.zeros_like(reward), ~converged


@jax.custom_jvp
def _with_derivative_of(smoothed: Values, found: Values, have_met: Flags) -> Values:
    return found


@_with_derivative_of.defjvp
def _(primals: PyTree, tangents: PyTree) -> tuple[Values, Values]:
    _, found, have_met = primals
    change, _, _ = tangents
    message = f"Beyond {GAINS_DENSE_UP_TO} states, a gain has a derivative only if the chain mixes fast."
    return found, change * require(jnp.ones_like(found), have_met, message)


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
