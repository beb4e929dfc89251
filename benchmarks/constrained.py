"""A constrained search and a CVaR search, eagerly and under jit, beside plain `vmap` and `scan` that do the same.

The model is lost sales with a lead time of two periods, and the rule has a base-stock level and a cap on the order.
The plain search simulates as many policies on as many scenarios in each stage: cross-entropy, two stages that refine
a short list, and a held-out estimate. It has no intervals, and it ranks by feasibility first in place of a penalty.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from common import race, show
from jax import Array
from scipy import stats

import pacjax as pj

HORIZON = 48
FILL = 0.97
LEVEL = 0.95
START = jnp.array([12.0, 8.0])
RESTARTS, POPULATION, ELITE, STEPS = 4, 64, 10, 40
SHORT_LIST = 16
HELD_OUT = 100_000
CDF = jnp.asarray(stats.poisson.cdf(np.arange(22), 5.0), jnp.float32)


State = tuple[Array, Array]


def init(u: object) -> State:
    return jnp.float32(10), jnp.float32(5)


def step(state: State, order: Array, u: Array) -> tuple[State, Array, dict[str, Array]]:
    stock, arriving = state
    demand = (u > CDF).sum().astype(jnp.float32)
    sold = jnp.minimum(stock, demand)
    cost = stock - sold + 4 * (demand - sold)
    return (stock - sold + arriving, order), cost, {"sold": sold, "demand": demand}


def rule(parameters: Array, state: State) -> Array:
    return jnp.clip(parameters[0] - state[0] - state[1], 0, jnp.maximum(parameters[1], 0))


class Sums(NamedTuple):
    cost: Array
    sold: Array
    demand: Array


def simulate(parameters: Array, key: Array, n: int) -> Sums:
    """Every policy on the same `n` scenarios."""

    def one_policy(parameters: Array, state: State, sums: Sums, u: Array) -> tuple[State, Sums]:
        state, cost, metrics = jax.vmap(lambda state, u: step(state, rule(parameters, state), u))(state, u)
        return state, Sums(sums.cost + cost, sums.sold + metrics["sold"], sums.demand + metrics["demand"])

    def period(carry: tuple[State, Sums], key: Array) -> tuple[tuple[State, Sums], None]:
        return jax.vmap(one_policy, (0, 0, 0, None))(parameters, *carry, jax.random.uniform(key, (n,))), None

    zeros = jnp.zeros((len(parameters), n))
    first = tuple(zeros + part for part in init(None)), Sums(zeros, zeros, zeros)
    (_, sums), _ = jax.lax.scan(period, first, jax.random.split(key, HORIZON))
    return sums


def constrained_loss(sums: Sums) -> Array:
    shortfall = FILL - sums.sold.sum(-1) / sums.demand.sum(-1)
    return jnp.where(shortfall > 0, 1e4 * (1 + shortfall), sums.cost.mean(-1))


def cvar_loss(sums: Sums) -> Array:
    return jax.lax.top_k(sums.cost, round((1 - LEVEL) * sums.cost.shape[-1]))[0].mean(-1)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def plain_search(loss: Callable[[Sums], Array], n: int, trials: int, key: Array) -> tuple[Array, Array, Sums, Sums]:
    def generation(carry: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], None]:
        mean, spread = carry
        noise_key, scenario_key = jax.random.split(key)
        moves = spread[:, None] * jax.random.normal(noise_key, (RESTARTS, POPULATION, 2))
        losses = loss(simulate((mean[:, None] + moves).reshape(-1, 2), scenario_key, n))
        _, elite = jax.lax.top_k(-losses.reshape(RESTARTS, -1), ELITE)
        best = jnp.take_along_axis(moves, elite[..., None], 1)
        return (mean + best.mean(1), 0.3 * spread + 0.7 * jnp.sqrt((best**2).mean(1))), None

    def refine(parents: Array, key: Array, count: int, n: int, rounds: int) -> Array:
        def one_round(parents: Array, round_key: Array) -> tuple[Array, None]:
            noise = jax.random.normal(round_key, (count, 2)).at[0].set(0)
            tried = parents[jnp.arange(count) % len(parents)] + 0.1 * noise
            return tried[jnp.argsort(loss(simulate(tried, key, n)))[: len(parents)]], None

        return jax.lax.scan(one_round, parents, jax.random.split(key, rounds))[0]

    training_key, rough_key, fine_key, held_out_key = jax.random.split(key, 4)
    means = jnp.tile(START, (RESTARTS, 1))
    (means, _), _ = jax.lax.scan(generation, (means, means / 2), jax.random.split(training_key, STEPS))
    short_list = refine(jnp.tile(means, (SHORT_LIST // RESTARTS, 1)), rough_key, trials, HELD_OUT // 48, 4)
    best = refine(short_list, fine_key, SHORT_LIST, HELD_OUT // 4, 2)[0]
    sums = simulate(best[None], held_out_key, HELD_OUT)
    return best, loss(sums), jax.tree.map(jnp.mean, sums), jax.tree.map(jnp.std, sums)


def main() -> None:
    model = pj.Simulator(init, step, discount=1.0, time_limit=HORIZON, cost=True)
    start = pj.policies.Function(rule, START)
    key = jax.random.key(0)
    fill = pj.measures.Ratio("sold", "demand")
    problems = {
        f"cost, fill rate ≥ {FILL}": ({"subject_to": fill.at_least(FILL)}, constrained_loss, 53),
        f"CVaR({LEVEL}) of cost": ({"minimize": pj.measures.CVaR(LEVEL)}, cvar_loss, 48),
    }
    rows = []
    for name, (goal, loss, trials) in problems.items():

        def ours(key: Array, goal: dict = goal) -> tuple[Array, pj.SearchResult]:
            found = pj.search(model, start, key, progress=False, **goal)
            return found.nearest.parameters, found

        n = pj.Search(model, start, **goal).n
        calls = {
            "pacjax": functools.partial(ours, key),
            "pacjax under jit": functools.partial(jax.jit(ours), key),
            "vmap and scan": functools.partial(plain_search, loss, n, trials, key),
        }
        first, best = race(calls, rounds=2)
        for how, call in calls.items():
            sums = simulate(call()[0][None], jax.random.key(1), 200_000)
            rows.append(
                {
                    "problem": name,
                    "by": how,
                    "first call (s)": f"{first[how]:.2f}",
                    "later (s)": f"{best[how]:.3f}",
                    "cost": f"{sums.cost.mean():.1f}",
                    "CVaR": f"{cvar_loss(sums)[0]:.1f}",
                    "fill rate": f"{sums.sold.sum() / sums.demand.sum():.4f}",
                }
            )
    show("constrained", rows)


if __name__ == "__main__":
    main()
