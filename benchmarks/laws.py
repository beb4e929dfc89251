"""The speed of the laws in `inverse_cdf`, and of another library's environment under `noise="key"`.

Run `python benchmarks/laws.py`, or name some of its parts: constant, traced, environment. The last needs pgx.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import HEADLINE, race, show, skipping
from jax import Array, random
from scipy import stats

import pacjax as pj
from pacjax import inverse_cdf as laws

KEY = random.key(0)
Draw = Callable[..., Array]


def lost_sales(demand_at: Draw) -> pj.Simulator:
    """Zipkin's problem, with a lead time of 4. Stock is a float, so that every law meets the same model."""

    def step(pipeline: tuple[Array, ...], order: Array, u: Array) -> tuple[tuple[Array, ...], Array]:
        demand = demand_at(u)
        sold = jnp.minimum(demand, pipeline[0])
        left = pipeline[0] - sold
        return (left + pipeline[1], *pipeline[2:], order), left + 9 * (demand - sold)

    return pj.Simulator(lambda u: (0.0,) * 4, step, 1.0, cost=True)


def base_stock(level: Array, pipeline: tuple[Array, ...]) -> Array:
    return jnp.maximum(level - sum(pipeline), 0)


def constant() -> None:
    """Laws with constant parameters, beside a `Table`."""
    demands = {
        "Table": laws.Table(stats.poisson.pmf(np.arange(31), 5)),
        "poisson": partial(laws.poisson, rate=5),
        "binomial": partial(laws.binomial, trials=20, p=0.25),
        "negative_binomial": partial(laws.negative_binomial, successes=5, p=0.5),
        "gamma": partial(laws.gamma, shape=4, scale=1.25),
        "beta": lambda u: 10 * laws.beta(u, 2, 2),
        "lognormal": partial(laws.lognormal, mu=1.5, sigma=0.5),
        "weibull": partial(laws.weibull, shape=2.2, scale=5.6),
        "triangular": partial(laws.triangular, low=0, mode=4, high=11),
        "Empirical": laws.Empirical(np.random.default_rng(0).poisson(5, 1000)),
        "SciPyTable": laws.SciPyTable(stats.rayleigh(scale=4)),
    }
    if HEADLINE:
        demands = {name: demands[name] for name in ("Table", "poisson", "binomial", "gamma", "lognormal")}
    rows = {name: {"Demand": name} for name in demands}
    for count in 8, 256:
        rules = pj.policies.Function(base_stock, 24.0 + np.arange(count) % 8, batch_ndim=1)
        scenarios = pj.Scenarios(KEY, 2**19 // count, 1152)
        calls = {name: partial(pj.evaluate, lost_sales(law), rules, scenarios) for name, law in demands.items()}
        _, best = race(calls, rounds=2)
        for name, row in rows.items():
            row[f"{count} rules, ms"] = f"{1e3 * best[name]:.0f}"
            row[f"÷ Table's, {count} rules"] = f"{best[name] / best['Table']:.2f}"
    show("constant-laws", list(rows.values()))


def plain(init: Draw, step: Callable[..., tuple[Any, ...]], n: int, horizon: int) -> Callable[[], Array]:
    """The mean return by `vmap` and `scan`, where `step(state, key)` gives the next state and the reward."""

    def episode(key: Array) -> Array:
        def advance(carry: tuple[Any, Array], key: Array) -> tuple[tuple[Any, Array], None]:
            state, total = carry
            state, reward = step(state, key)
            return (state, total + reward), None

        keys = random.split(key, horizon + 1)
        (_, total), _ = jax.lax.scan(advance, (init(keys[0]), 0.0), keys[1:])
        return total

    return partial(jax.jit(lambda key: jax.vmap(episode)(random.split(key, n)).mean()), KEY)


def compare(baseline: Callable[[], Array], model: pj.Simulator, policy: Any, n: int, horizon: int) -> dict[str, str]:
    """Seconds of the first call and of a later one."""

    def value(key: Array) -> Array:
        return pj.evaluate(model, policy, pj.Scenarios(key, n, horizon)).value

    calls = {"vmap + scan": baseline, "pacjax": partial(value, KEY), "Under jit": partial(jax.jit(value), KEY)}
    first, best = race(calls, rounds=2)
    times = {f"{name}: first, later s": f"{first[name]:.2f}, {best[name]:.3f}" for name in calls}
    return times | {"Means": f"{baseline():.4g}, {value(KEY):.4g}"}


def negative_binomial(key: Array, successes: Array) -> Array:
    """With p = 1/2, as a Poisson count whose rate has a gamma law."""
    first, second = random.split(key)
    return random.poisson(first, random.gamma(second, successes))


def feedback(draw: Draw, size: Array, noise: Array) -> tuple[Array, Array]:
    """Each draw sets the parameter of the next."""
    x = 1.0 * draw(noise, size)
    return 2 + x / 2, x


def traced() -> None:
    """Laws whose parameter depends on the state, beside JAX's own samplers."""
    pairs: dict[str, tuple[Draw, Draw]] = {
        "gamma": (laws.gamma, random.gamma),
        "beta": (partial(laws.beta, b=2), partial(random.beta, b=2.0)),
        "negative_binomial": (partial(laws.negative_binomial, p=0.5), negative_binomial),
    }
    n, horizon = 8192, 100
    rows = []
    for name, (ours, theirs) in pairs.items():
        baseline = plain(lambda key: 4.0, partial(feedback, theirs), n, horizon)
        model = pj.Simulator(lambda u: 4.0, lambda size, action, u, ours=ours: feedback(ours, size, u), 1.0)
        rows.append({"Law": name} | compare(baseline, model, lambda size: 0, n, horizon))
    show("traced-laws", rows)


def environment() -> None:
    """Random legal moves in pgx's 2048."""
    import pgx

    env = pgx.make("2048")

    def act(state: Any, key: Array) -> Array:
        return random.categorical(key, jnp.where(state.legal_action_mask, 0.0, -jnp.inf))

    def step(state: Any, action: Array, key: Array) -> tuple[Any, Array, Array]:
        state = env.step(state, action, key)
        return state, state.rewards[0], state.terminated

    def own_step(state: Any, key: Array) -> tuple[Any, Array]:
        """pgx pays nothing after the end."""
        for_policy, for_model = random.split(key)
        state, reward, _ = step(state, act(state, for_policy), for_model)
        return state, reward

    n, horizon = 1024, 100
    model = pj.Simulator(env.init, step, 1.0, noise="key")
    policy = pj.policies.Function(act, noise="key")
    show("pgx", [{"Environment": "2048"} | compare(plain(env.init, own_step, n, horizon), model, policy, n, horizon)])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (constant, traced, environment)}
    for name in sys.argv[1:] or (["constant"] if HEADLINE else parts):
        with skipping(name):
            parts[name]()
