"""A queue, perishable stock and a control problem, in JAX as an expert writes them.

Each is one scan over all lanes. Its state is a tuple of arrays with the axes (rules, scenarios), its constants are
compiled in, and its noise is drawn once for all rules. Each returns the rules' mean returns.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

DISCOUNT = 0.99
PERISHABLE_CDF = stats.gamma.cdf(np.arange(31) + 0.5, 4).astype(np.float32)

# A cart and an upright pole, linearised, with steps of 0.05 s. The state is (position, speed, angle, angular speed).
DYNAMICS = np.eye(4) + 0.05 * np.array([[0, 1, 0, 0], [0, -0.1, -0.7, 0], [0, 0, 0, 1], [0, 0.15, 15.8, 0]])
PUSH = 0.05 * np.array([0, 1, 0, -1.5])
GUST = np.array([0, 0.02, 0, 0.05])
MOST_FORCE = 10.0
FALLEN = 0.5


def _mean_return(step: Callable[..., Any], state: Any, shape: tuple[int, int], horizon: int) -> Array:
    def advance(carry: tuple, inputs: tuple) -> tuple:
        state, total = carry
        key, weight = inputs
        state, reward = step(state, key)
        return (state, total + weight * reward), None

    inputs = jax.random.split(jax.random.key(0), horizon), DISCOUNT ** jnp.arange(horizon)
    (_, total), _ = jax.lax.scan(advance, (state, jnp.zeros(shape)), inputs)
    return total.mean(1)


@partial(jax.jit, static_argnums=(1, 2))
def queue(limits: Array, n: int, horizon: int) -> Array:
    """Naor's queue, at a load of 1.2 and a fee of 10."""

    def step(length: Array, key: Array) -> tuple:
        arrives = jax.random.uniform(key, (n,)) < 1.2 / 2.2
        joins = arrives & (length < limits[:, None])
        length = jnp.maximum(length + joins - ~arrives, 0)
        return length, jnp.where(joins, jnp.maximum(10.0 - length, -10), 0)

    shape = len(limits), n
    return _mean_return(step, jnp.zeros(shape, jnp.int32), shape, horizon)


@partial(jax.jit, static_argnums=(1, 2))
def perishable(settings: Array, n: int, horizon: int) -> Array:
    """The stock of De Moor, Gijsbrechts and Boute, with a life of 2. A rule is (s, S, weight of old stock, cap)."""
    point, target, weight, cap = settings.T[:, :, None]

    def step(stock: tuple, key: Array) -> tuple:
        fresh, old = stock
        demand = jnp.searchsorted(PERISHABLE_CDF, jax.random.uniform(key, (n,)), method="compare_all")
        position = fresh + weight * old
        wanted = jnp.where(position <= point, jnp.minimum(target - position, cap), 0)
        order = jnp.clip(jnp.round(wanted), 0, 10).astype(jnp.int32)
        spoilt = jnp.maximum(old - demand, 0)
        rest = jnp.maximum(demand - old, 0)
        kept = jnp.maximum(fresh - rest, 0)
        return (order, kept), 3 * order + 5 * jnp.maximum(rest - fresh, 0) + 7 * spoilt + kept

    shape = len(settings), n
    return _mean_return(step, (jnp.zeros(shape, jnp.int32),) * 2, shape, horizon)


def _pole(force_at: Callable[[tuple], Array], shape: tuple[int, int], horizon: int) -> Array:
    """A quadratic cost, and 100 more if the pole falls, which ends the episode."""

    def step(carry: tuple, key: Array) -> tuple:
        x, alive = carry
        force = jnp.clip(force_at(x), -MOST_FORCE, MOST_FORCE)
        gust = jax.random.normal(key, shape[1:])
        rows = np.column_stack([DYNAMICS, PUSH, GUST]).tolist()
        x = tuple(sum(a * b for a, b in zip(row, (*x, force, gust), strict=True) if a) for row in rows)
        fell = abs(x[2]) > FALLEN
        cost = sum(part**2 for part in x) + 0.01 * force**2 + 100 * fell
        return (x, alive & ~fell), jnp.where(alive, cost, 0)

    return _mean_return(step, ((jnp.zeros(shape),) * 4, jnp.ones(shape, bool)), shape, horizon)


@partial(jax.jit, static_argnums=(1, 2))
def pole_by_gains(gains: Array, n: int, horizon: int) -> Array:
    """The pole under linear feedback. The products are written out, which is faster than a matrix product."""
    return _pole(lambda x: sum(gains[:, i, None] * x[i] for i in range(4)), (len(gains), n), horizon)


@partial(jax.jit, static_argnums=(1, 2))
def pole_by_network(weights: tuple[Array, Array], n: int, horizon: int) -> Array:
    """The pole under networks with one hidden layer, whose weights have the axes (rules, 4, H) and (rules, H)."""
    first, second = weights

    def force_at(x: tuple) -> Array:
        hidden = jnp.tanh(jnp.einsum("pih,pin->phn", first, jnp.stack(x, 1)))
        return jnp.einsum("ph,phn->pn", second, hidden)

    return _pole(force_at, (len(first), n), horizon)
