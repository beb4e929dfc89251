"""Baselines for a user's own simulator: base-stock rules on Zipkin's lost-sales problem.

Poisson demand of mean 5, a lead time of 4, holding cost 1 and penalty 9, from an empty shop, with no discount.
All rules meet the same demands. A level of 28 costs about 7.43 a period over 1,152 periods.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numba
import numpy as np
from scipy import stats

CDF = stats.poisson.cdf(np.arange(31), 5).astype(np.float32)
PENALTY = 9
BLOCK = 256


@partial(jax.jit, static_argnums=(1, 2))
def expert_jax(levels, n, horizon):
    """JAX as an expert writes it: one scan over all lanes, with demand drawn once for all rules."""

    def step(carry, key):
        pipeline, total = carry
        demand = jnp.searchsorted(CDF, jax.random.uniform(key, (n,)), method="compare_all").astype(jnp.int32)
        order = jnp.maximum(levels[:, None] - sum(pipeline), 0)
        sold = jnp.minimum(demand, pipeline[0])
        left = pipeline[0] - sold
        return ((left + pipeline[1], *pipeline[2:], order), total + left + PENALTY * (demand - sold)), None

    empty = jnp.zeros((len(levels), n), jnp.int32)
    start = (empty,) * 4, jnp.zeros(empty.shape)
    return jax.lax.scan(step, start, jax.random.split(jax.random.key(0), horizon))[0][1].mean(1)


@numba.njit(fastmath=True, inline="always")
def _draw_demands(counters, uniforms, demands):
    for i in range(BLOCK):  # SplitMix64
        counters[i] += np.uint64(0x9E3779B97F4A7C15)
        z = counters[i]
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        uniforms[i] = np.float32(np.int32(z >> np.uint64(40))) * np.float32(2.0**-24)
        demands[i] = 0
    for k in range(len(CDF)):
        for i in range(BLOCK):
            demands[i] += uniforms[i] >= CDF[k]


@numba.njit(parallel=True, fastmath=True)
def tuned_numba(levels, n, horizon):
    """A threaded loop that compiles to vector instructions. `n` is a multiple of BLOCK."""
    means = np.zeros((n // BLOCK, len(levels)))
    for block in numba.prange(n // BLOCK):
        pipelines = np.zeros((len(levels), 4, BLOCK), np.int32)
        totals = np.zeros((len(levels), BLOCK), np.float32)
        demands, uniforms = np.zeros(BLOCK, np.int32), np.zeros(BLOCK, np.float32)
        lanes = np.arange(BLOCK).astype(np.uint64) + np.uint64(block * BLOCK)
        counters = lanes * np.uint64(0x9E3779B97F4A7C15) * np.uint64(1_000_003)
        for _ in range(horizon):
            _draw_demands(counters, uniforms, demands)
            for m in range(len(levels)):
                stock, first, second, third = pipelines[m, 0], pipelines[m, 1], pipelines[m, 2], pipelines[m, 3]
                total, level = totals[m], levels[m]
                for i in range(BLOCK):
                    order = max(np.int32(level - stock[i] - first[i] - second[i] - third[i]), np.int32(0))
                    sold = min(demands[i], stock[i])
                    left = np.int32(stock[i] - sold)
                    total[i] += np.float32(left) + np.float32(PENALTY) * np.float32(np.int32(demands[i] - sold))
                    stock[i], first[i], second[i], third[i] = left + first[i], second[i], third[i], order
        for m in range(len(levels)):
            means[block, m] = totals[m].mean()
    return means.sum(0) / len(means)
