"""More rivals on the models of rollout.py: for deterministic policies, with no draw of an action, and QuantEcon."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numba
import numpy as np
from scipy import sparse

from .rollout import DISCOUNT


@partial(jax.jit, static_argnums=(2, 3))
def usual_jax_deterministic(model: Any, actions: jax.Array, n: int, horizon: int) -> jax.Array:
    next_state, probability, reward = model

    def episode(policy: jax.Array, key: jax.Array) -> jax.Array:
        def step(carry: Any, key: jax.Array) -> Any:
            s, weight, total = carry
            j = jax.random.choice(key, next_state.shape[-1], p=probability[s, policy[s]])
            return (next_state[s, policy[s], j], weight * DISCOUNT, total + weight * reward[s]), None

        return jax.lax.scan(step, (jnp.int32(0), 1.0, 0.0), jax.random.split(key, horizon))[0][2]

    keys = jax.random.split(jax.random.key(0), n)
    return jax.vmap(jax.vmap(episode, (None, 0)), (0, None))(actions, keys).mean(1)


def numba_deterministic(model: Any, actions: np.ndarray, n: int, horizon: int) -> Callable[[], np.ndarray]:
    width, discount = model[0].shape[-1], np.float32(DISCOUNT)

    @numba.njit(parallel=True, fastmath=True)
    def values(actions: Any, cdf: Any, next_state: Any, reward: Any, noise: Any) -> np.ndarray:
        means = np.zeros(len(actions))
        for m in numba.prange(len(actions)):
            states, totals, weight = np.zeros(n, np.int32), np.zeros(n, np.float32), np.float32(1)
            for u in noise:
                for i in range(n):
                    s, outcome = states[i], 0
                    a = actions[m, s]
                    for q in range(width - 1):
                        outcome += u[i] >= cdf[s, a, q]
                    totals[i] += weight * reward[s]
                    states[i] = next_state[s, a, outcome]
                weight *= discount
            means[m] = totals.mean()
        return means

    tables, rng = (actions, model[1].cumsum(-1), model[0], model[2]), np.random.default_rng(0)
    return lambda: values(*tables, rng.random((horizon, n), dtype=np.float32))


def quantecon_one_policy(model: Any, policy: np.ndarray, n: int, horizon: int) -> Callable[[], float]:
    """QuantEcon simulates one chain at a time, so one policy gives its rate."""
    from quantecon import MarkovChain

    next_state, probability, reward = model
    states = len(next_state)
    weights = (policy[..., None] * probability.astype(float)).reshape(states, -1)
    weights /= weights.sum(1, keepdims=True)
    matrix = sparse.csr_matrix((weights.ravel(), (np.arange(states).repeat(weights.shape[1]), next_state.ravel())))
    matrix.resize(states, states)
    matrix.eliminate_zeros()
    chain = MarkovChain(matrix if matrix.nnz < states**2 // 2 else matrix.toarray())
    discounts = DISCOUNT ** np.arange(horizon)
    return lambda: (reward[chain.simulate(horizon, init=0, num_reps=n)] @ discounts).mean()
