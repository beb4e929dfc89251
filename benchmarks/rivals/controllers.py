"""Controllers on a POMDP, simulated by JAX as users write it, by threaded Numba and by pomdp-py."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pacjax as pj

HORIZON, NODES, POLICIES = 100, 10, 256


def tables(model: pj.POMDP) -> tuple[np.ndarray, ...]:
    """The sparse tables that every rival is given."""
    mdp, sensor = model.mdp, model.sensor
    shape = mdp.num_actions, *sensor.signal.shape[1:]
    sensing = (np.broadcast_to(x, shape).copy() for x in (sensor.signal, sensor.chances.probability))
    return *map(np.array, (mdp.initial_probability, mdp.next_state, mdp.probability, mdp.outcome_reward)), *sensing


@partial(jax.jit, static_argnums=3)
def usual_jax(model: Any, actions: jax.Array, links: jax.Array, n: int) -> jax.Array:
    start, next_state, chance, reward, signal, seen = model

    def pick(key: jax.Array, row: jax.Array) -> jax.Array:
        return jax.random.choice(key, len(row), p=row) if row.ndim else row

    def episode(actions: jax.Array, links: jax.Array, key: jax.Array) -> jax.Array:
        def step(carry: Any, key: jax.Array) -> Any:
            (s, node, weight, total), keys = carry, jax.random.split(key, 4)
            a = pick(keys[0], actions[node])
            j = pick(keys[1], chance[s, a])
            after = next_state[s, a, j]
            o = signal[a, after, pick(keys[2], seen[a, after])]
            return (after, pick(keys[3], links[node, o]), 0.95 * weight, total + weight * reward[s, a, j]), None

        keys = jax.random.split(key, HORIZON + 1)
        return jax.lax.scan(step, (pick(keys[0], start), jnp.int32(0), 1.0, 0.0), keys[1:])[0][3]

    keys = jax.random.split(jax.random.key(0), n)
    return jax.vmap(jax.vmap(episode, (None, None, 0)), (0, 0, None))(actions, links, keys).mean(1)


def numba_loop(model: Any, actions: np.ndarray, links: np.ndarray, n: int, early: bool) -> Callable[[], np.ndarray]:
    """A threaded loop compiled for these shapes. Its scans are branch-free, or stop `early` at the outcome."""
    import numba

    start, next_state, chance, reward, signal, seen = model
    stochastic = actions.dtype.kind == "f"

    def scan(width: int) -> Any:
        @numba.njit(inline="always")
        def find(cdf: np.ndarray, row: int, u: float) -> int:
            j = 0
            if early:
                while j < width - 1 and u >= cdf[row, j]:
                    j += 1
            else:
                for q in range(width - 1):
                    j += u >= cdf[row, q]
            return j

        return find

    (states, choices, outcomes), inputs = next_state.shape, links.shape[2]
    act, move, sense, link = scan(choices), scan(outcomes), scan(signal.shape[-1]), scan(NODES)

    @numba.njit(parallel=True, fastmath=True)
    def values(
        output: Any, wires: Any, moves: Any, after: Any, paid: Any, senses: Any, shown: Any, first: Any, u: Any
    ) -> Any:
        means = np.zeros(POLICIES)
        for m in numba.prange(POLICIES):
            where, node, totals, weight = first.copy(), np.zeros(n, np.int32), np.zeros(n, np.float32), np.float32(1)
            for t in range(HORIZON):
                for i in range(n):
                    row = np.int64(m) * NODES + node[i]
                    a = act(output, row, u[t, 2, i]) if stochastic else np.int64(output[row, 0])
                    pair = where[i] * choices + a
                    j = move(moves, pair, u[t, 0, i])
                    totals[i] += weight * paid[pair, j]
                    where[i] = after[pair, j]
                    pair = a * states + where[i]
                    row = row * inputs + shown[pair, sense(senses, pair, u[t, 1, i])]
                    node[i] = link(wires, row, u[t, 3, i]) if stochastic else np.int64(wires[row, 0])
                weight *= np.float32(0.95)
            means[m] = totals.mean()
        return means

    own = [x.cumsum(-1) if stochastic else x[..., None] for x in (actions, links)]
    flat = [x.reshape(-1, x.shape[-1]) for x in (*own, chance.cumsum(-1), next_state, reward, seen.cumsum(-1), signal)]
    rng, start = np.random.default_rng(0), start.astype(float) / start.sum(dtype=float)
    noise = partial(rng.random, (HORIZON, 4 if stochastic else 2, n), np.float32)
    return lambda: values(*flat, rng.choice(states, n, p=start).astype(np.int32), noise())


def pomdp_py_loop(model: Any, actions: np.ndarray, links: np.ndarray, n: int) -> Callable[[], float]:
    """One controller, stepped through pomdp-py's environment with sparse models written for it."""
    import pomdp_py

    start, next_state, chance, reward, signal, seen = model
    states = [pomdp_py.SimpleState(s) for s in range(len(start))]
    choices = [pomdp_py.SimpleAction(str(a)) for a in range(chance.shape[1])]
    for index, choice in enumerate(choices):
        choice.data = index
    observations = [pomdp_py.SimpleObservation(o) for o in range(links.shape[1])]
    moves, senses, paid = chance.cumsum(-1).tolist(), seen.cumsum(-1).tolist(), (chance * reward).sum(-1).tolist()
    next_state, signal = next_state.tolist(), signal.tolist()
    own = [(x.cumsum(-1) if x.dtype.kind == "f" else x).tolist() for x in (actions, links)]

    def pick(row: Any) -> int:
        return row if isinstance(row, int) else random.choices(range(len(row)), cum_weights=row)[0]

    class Moves(pomdp_py.TransitionModel):
        def sample(self, s: Any, a: Any) -> Any:
            return states[next_state[s.data][a.data][pick(moves[s.data][a.data])]]

    class Senses(pomdp_py.ObservationModel):
        def sample(self, s: Any, a: Any) -> Any:
            return observations[signal[a.data][s.data][pick(senses[a.data][s.data])]]

    class Rewards(pomdp_py.RewardModel):
        def sample(self, s: Any, a: Any, after: Any) -> float:
            return paid[s.data][a.data]

    def run() -> float:
        total, sensor = 0.0, Senses()
        for first in random.choices(states, start, k=n):
            env, node = pomdp_py.Environment(first, Moves(), Rewards()), 0
            for t in range(HORIZON):
                action = choices[pick(own[0][node])]
                total += 0.95**t * env.state_transition(action, execute=True)
                node = pick(own[1][node][env.provide_observation(sensor, action).data])
        return total / n

    return run
