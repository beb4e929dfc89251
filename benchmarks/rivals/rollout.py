"""Baselines for evaluating stochastic tabular policies.

A model is (next_state (S,A,B), probability (S,A,B), reward (S,)); episodes start in state 0.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numba
import numpy as np

DISCOUNT = 0.95


def random_model(states, actions, successors, seed=0):
    rng = np.random.default_rng(seed)
    rows = [np.sort(rng.choice(states, successors, replace=False)) for _ in range(states * actions)]
    next_state = np.reshape(rows, (states, actions, successors)).astype(np.int32)
    probability = rng.dirichlet(np.ones(successors), (states, actions)).astype(np.float32)
    return next_state, probability, rng.random(states, dtype=np.float32)


def random_policies(count, states, actions, seed=1):
    return np.random.default_rng(seed).dirichlet(np.ones(actions), (count, states)).astype(np.float32)


@partial(jax.jit, static_argnums=(2, 3))
def usual_jax(model, policies, n, horizon):
    """JAX as users write it: vmap, scan and random.choice, with keys shared by the policies."""
    next_state, probability, reward = model
    _, actions, successors = next_state.shape

    def episode(policy, key):
        def step(carry, key):
            s, weight, total = carry
            action_key, move_key = jax.random.split(key)
            a = jax.random.choice(action_key, actions, p=policy[s])
            j = jax.random.choice(move_key, successors, p=probability[s, a])
            return (next_state[s, a, j], weight * DISCOUNT, total + weight * reward[s]), None

        return jax.lax.scan(step, (jnp.int32(0), 1.0, 0.0), jax.random.split(key, horizon))[0][2]

    keys = jax.random.split(jax.random.key(0), n)
    return jax.vmap(jax.vmap(episode, (None, 0)), (0, None))(policies, keys).mean(1)


def tuned_numba(model, policies, n, horizon):
    """Return a call that runs a branch-free threaded loop compiled for this model's shape."""
    next_state, probability, reward = model
    _, actions, successors = next_state.shape

    @numba.njit(parallel=True, fastmath=True)
    def values(policy_cdf, move_cdf, next_state, reward, noise):
        out = np.zeros(len(policy_cdf))
        for m in numba.prange(len(policy_cdf)):
            state, total, weight = np.zeros(n, np.int32), np.zeros(n, np.float32), np.float32(1)
            for t in range(horizon):
                for i in range(n):
                    s, a, j = state[i], 0, 0
                    total[i] += weight * reward[s]
                    for q in range(actions - 1):
                        a += noise[t, 0, i] >= policy_cdf[m, s, q]
                    for q in range(successors - 1):
                        j += noise[t, 1, i] >= move_cdf[s, a, q]
                    state[i] = next_state[s, a, j]
                weight *= np.float32(DISCOUNT)
            out[m] = total.mean()
        return out

    tables = policies.cumsum(-1), probability.cumsum(-1), next_state, reward
    rng = np.random.default_rng(0)
    return lambda: values(*tables, rng.random((horizon, 2, n), dtype=np.float32))
