"""Metrics, records, a bootstrap, keys and a window on a lost-sales simulator, beside plain `vmap` and `scan`.

Usage: python benchmarks/variants.py [--rules 8 256] [words in a case's name]
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from common import race, show
from jax import Array
from scipy import stats

import pacjax as pj

HORIZON = 360
WARM_UP = 60
BLOCK = 30
LANES = 2**19
CHANCES = stats.poisson.pmf(np.arange(31), 5)
DEMAND = pj.inverse_cdf.Table(CHANCES / CHANCES.sum())
CDF = CHANCES.cumsum().astype(np.float32)
EMPTY = (0, 0, 0, 0)


def base_stock(level: Array, pipeline: tuple) -> Array:
    return jnp.maximum(level - sum(pipeline), 0)


def sell(pipeline: tuple, order: Array, demand: Array) -> tuple:
    stock, first, second, third = pipeline
    sold = jnp.minimum(stock, demand)
    left = stock - sold
    metrics = {"sold": sold, "demand": demand, "left": left}
    return (left + first, second, third, order), left + 9.0 * (demand - sold), metrics


def draw(key: Array) -> Array:
    """The quickest way to draw this demand in plain JAX. `jax.random.poisson` is many times slower."""
    return jnp.searchsorted(CDF, jax.random.uniform(key), method="compare_all").astype(jnp.int32)


def plain(demands: Array, levels: Array, *, metrics: bool = False, warm_up: int = 0) -> list:
    """Means and standard errors. `demands` has the axes (time, scenario), and is drawn once for all rules."""

    def episode(level: Array, path: Array) -> list:
        def step(carry: tuple, inputs: tuple) -> tuple:
            pipeline, totals = carry
            demand, weight = inputs
            pipeline, cost, named = sell(pipeline, base_stock(level, pipeline), demand)
            terms = [cost, *named.values()] if metrics else [cost]
            return (pipeline, [total + weight * term for total, term in zip(totals, terms, strict=True)]), None

        weights = (jnp.arange(HORIZON) >= warm_up) / (HORIZON - warm_up) if warm_up else jnp.ones(HORIZON)
        (_, totals), _ = jax.lax.scan(step, (EMPTY, [0.0] * (4 if metrics else 1)), (path, weights))
        return totals

    totals = jax.vmap(jax.vmap(episode, (None, 1)), (0, None))(levels, demands)
    return [(total.mean(1), total.std(1) / demands.shape[1] ** 0.5) for total in totals]


class Case(NamedTuple):
    model: pj.AbstractModel
    scenarios: pj.Scenarios
    rival: Callable[[Any], Any]


def cases(n: int) -> dict[str, Case]:
    key = jax.random.key(0)
    records = jnp.asarray(np.random.default_rng(0).poisson(5, (n, HORIZON)))
    series = records.ravel()[:3000]

    def shop(demand_of: Callable[[Array], Array], *, metrics: bool = False, **options: Any) -> pj.Simulator:
        def step(pipeline: tuple, order: Array, u: Array) -> tuple:
            return sell(pipeline, order, demand_of(u))[: 3 if metrics else 2]

        return pj.Simulator(lambda u: EMPTY, step, 1.0, cost=True, **options)

    @partial(jax.jit, static_argnames=("metrics", "warm_up"))
    def drawn(key: Array, levels: Array, **options: Any) -> list:
        demands = jnp.searchsorted(CDF, jax.random.uniform(key, (HORIZON, n)), method="compare_all")
        return plain(demands.astype(jnp.int32), levels, **options)

    @jax.jit
    def keyed(key: Array, levels: Array) -> list:
        return plain(jax.vmap(jax.vmap(draw))(jax.random.split(key, (HORIZON, n))), levels)

    @jax.jit
    def replayed(records: Array, levels: Array) -> list:
        return plain(records.T, levels)

    @jax.jit
    def resampled(key: Array, series: Array, levels: Array) -> list:
        starts = jax.random.randint(key, (HORIZON // BLOCK, 1, n), 0, len(series))
        places = (starts + jnp.arange(BLOCK)[:, None]).reshape(HORIZON, n)
        return plain(series[places % len(series)], levels)

    random = pj.Scenarios(key, n, HORIZON)
    replay = shop(lambda demand: demand)
    bootstrap = pj.Scenarios.bootstrap(series, key, n, HORIZON, block=BLOCK)
    window = pj.Windowed(shop(DEMAND), HORIZON - WARM_UP, warm_up=WARM_UP)
    return {
        "no metrics": Case(shop(DEMAND), random, partial(drawn, key)),
        "three metrics": Case(shop(DEMAND, metrics=True), random, partial(drawn, key, metrics=True)),
        "records": Case(replay, pj.Scenarios.recorded(records), partial(replayed, records)),
        "bootstrap": Case(replay, bootstrap, partial(resampled, key, series)),
        "keys": Case(shop(draw, noise="key"), random, partial(keyed, key)),
        "window": Case(window, random, partial(drawn, key, warm_up=WARM_UP)),
    }


def row(name: str, case: Case, rules: int) -> dict[str, str]:
    levels = jnp.asarray(20 + np.arange(rules) % 16)

    def ours(scenarios: pj.Scenarios, levels: Array) -> pj.Evaluation:
        policies = pj.policies.Function(base_stock, levels, batch_ndim=1)
        return pj.evaluate(case.model, policies, scenarios, progress=False)

    calls = {
        "eager": partial(ours, case.scenarios, levels),
        "jit": partial(jax.jit(ours), case.scenarios, levels),
        "plain": partial(case.rival, levels),
    }
    first, best = race(calls, rounds=3)
    (expected, stderr), *_ = calls["plain"]()
    assert (abs(calls["eager"]().value - expected) < 8 * stderr).all()
    return {
        "case": name,
        "rules": str(rules),
        **{f"{way}, ms": f"{1e3 * seconds:.0f}" for way, seconds in best.items()},
        "plain / eager": f"{best['plain'] / best['eager']:.2f}",
        "plain / jit": f"{best['plain'] / best['jit']:.2f}",
        "first call, s": f"{first['eager']:.1f} (plain {first['plain']:.1f})",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rules", type=int, nargs="+", default=[8, 256])
    options = parser.parse_args()
    rows = []
    for rules in options.rules:
        for name, case in cases(LANES // rules).items():
            if not options.words or any(word in name for word in options.words):
                rows.append(row(name, case, rules))
    show("variants", rows)
