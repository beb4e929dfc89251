"""`pj.evaluate` beside JAX as users write it, threaded Numba and QuantEcon, in million transitions a second.

Every rival gets its tables ready-made, outside the timing, as pacjax does. For deterministic policies
the Numba and JAX columns are the faster of the reference program and one that skips the action draw.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numba
import numpy as np
from common import race, show
from rivals import rollout as reference
from scipy import sparse

import pacjax as pj

HORIZON, ACTIONS = 100, 4

# States, successors, policies, scenarios.
CASES = [
    (25, 2, 256, 2048),
    (25, 2, 10_000, 128),
    (100, 64, 256, 2048),
    (100, 64, 10_000, 128),
    (1000, 8, 256, 2048),
    (1000, 8, 10_000, 128),
    (1000, 64, 256, 2048),
    (100_000, 2, 256, 2048),
    (100_000, 8, 256, 2048),
    (100_000, 64, 256, 2048),
    (25, 2, 1, 200_000),
    (1000, 8, 1, 200_000),
    (1000, 8, 16, 20_000),
]


@partial(jax.jit, static_argnums=2)
def usual_jax_deterministic(model: Any, actions: jax.Array, n: int) -> jax.Array:
    next_state, probability, reward = model

    def episode(policy: jax.Array, key: jax.Array) -> jax.Array:
        def step(carry: Any, key: jax.Array) -> Any:
            s, weight, total = carry
            j = jax.random.choice(key, next_state.shape[-1], p=probability[s, policy[s]])
            return (next_state[s, policy[s], j], weight * reference.DISCOUNT, total + weight * reward[s]), None

        return jax.lax.scan(step, (jnp.int32(0), 1.0, 0.0), jax.random.split(key, HORIZON))[0][2]

    keys = jax.random.split(jax.random.key(0), n)
    return jax.vmap(jax.vmap(episode, (None, 0)), (0, None))(actions, keys).mean(1)


def numba_deterministic(model: Any, actions: np.ndarray, n: int) -> Callable[[], np.ndarray]:
    width, discount = model[0].shape[-1], np.float32(reference.DISCOUNT)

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
    return lambda: values(*tables, rng.random((HORIZON, n), dtype=np.float32))


def quantecon_one_policy(model: Any, policy: np.ndarray, n: int) -> Callable[[], float]:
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
    discounts = reference.DISCOUNT ** np.arange(HORIZON)
    return lambda: (reward[chain.simulate(HORIZON, init=0, num_reps=n)] @ discounts).mean()


def compare(states: int, successors: int, count: int, n: int, deterministic: bool, rounds: int) -> dict[str, Any]:
    arrays = reference.random_model(states, ACTIONS, successors)
    table = reference.random_policies(count, states, ACTIONS)
    actions = table.argmax(-1).astype(np.int32)
    table = np.eye(ACTIONS, dtype=np.float32)[actions] if deterministic else table
    model = pj.MDP.from_successors(*arrays, discount=reference.DISCOUNT)
    policies = pj.policies.Deterministic(actions) if deterministic else pj.policies.Tabular(table)
    scenarios = pj.Scenarios(jax.random.key(0), n, HORIZON)
    on_device, on_cpu = jax.device_put(arrays), jax.default_backend() == "cpu"
    calls = {
        "pacjax": partial(pj.evaluate, model, policies, scenarios),
        "in jit": partial(jax.jit(pj.evaluate), model, policies, scenarios),
        "usual JAX": partial(reference.usual_jax, on_device, jax.device_put(table), n, HORIZON),
    }
    if deterministic:
        calls["usual JAX*"] = partial(usual_jax_deterministic, on_device, jax.device_put(actions), n)
    if on_cpu:
        calls["Numba"] = reference.tuned_numba(arrays, table, n, HORIZON)
        calls["QuantEcon"] = quantecon_one_policy(arrays, table[0], max(n, 20_000))
    if on_cpu and deterministic:
        calls["Numba*"] = numba_deterministic(arrays, actions, n)

    first, best = race(calls, rounds)
    rates = {name: count * n * HORIZON / seconds / 1e6 for name, seconds in best.items()}
    if on_cpu:
        rates["QuantEcon"] *= max(n, 20_000) / (count * n)
    row = {"S": f"{states:,}", "B": successors, "policies": f"{count:,}", "n": f"{n:,}"}
    row |= {"pacjax": f"{rates['pacjax']:,.0f}", "in jit": f"{rates['in jit']:,.0f}"}
    for rival in ("usual JAX", "Numba", "QuantEcon") if on_cpu else ("usual JAX",):
        rate = max(rates[rival], rates.get(f"{rival}*", 0))
        row[f"× {rival}"] = f"{rates['pacjax'] / rate:.1f} ({rates['in jit'] / rate:.1f})"
    if "Numba*" in rates:
        row["× reference Numba"] = f"{rates['pacjax'] / rates['Numba']:.1f}"
    return row | {"first call, s": f"{first['pacjax']:.1f}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)), help="positions in CASES")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--scale", type=int, default=1, help="multiply the scenarios, to fill a GPU")
    options = parser.parse_args()
    for deterministic in (False, True):
        cases = [(*CASES[case][:3], CASES[case][3] * options.scale) for case in options.cases]
        rows = [compare(*case, deterministic, options.rounds) for case in cases]
        print("\nDeterministic" if deterministic else "\nStochastic", "policies; ratios inside jit are in brackets.")
        show("tables-deterministic" if deterministic else "tables-stochastic", rows)
