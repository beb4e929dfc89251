"""Each measure beside plain `vmap` and `scan` computing the same, and the memory of 10,000 x 100,000 totals.

`python benchmarks/measures.py` gives the times, and `python benchmarks/measures.py memory` the peak memory.
"""

import resource
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
from common import once, race, show
from jax import Array

import pacjax as pj
from pacjax.measures import AbstractMeasure, CVaR, Mean, Quantile, Ratio

KEY = jax.random.key(0)
LEVEL = 0.95
Plain = Callable[[Array, dict[str, Array]], Array]


def step(stock: Array, target: Array, u: Array) -> tuple[Array, Array, dict[str, Array]]:
    """Lost sales, with at most 12 units delivered a day."""
    stock = stock + jnp.clip(target - stock, 0, 12)
    demand = jnp.floor(20 * u)
    sold = jnp.minimum(stock, demand)
    return stock - sold, stock - sold + 4 * (demand - sold), {"sold": sold, "demand": demand}


def plain_cvar(cost: Array, metrics: dict[str, Array]) -> Array:
    quantile = jnp.quantile(cost, LEVEL, axis=-1)
    return quantile + jnp.maximum(cost - quantile[:, None], 0).mean(-1) / (1 - LEVEL)


SHOP = pj.Simulator(lambda u: 0.0, step, discount=1.0, cost=True)
CASES: list[tuple[AbstractMeasure, Plain]] = [
    (Mean("sold"), lambda cost, metrics: metrics["sold"].mean(-1)),
    (Ratio("sold", "demand"), lambda cost, metrics: metrics["sold"].mean(-1) / metrics["demand"].mean(-1)),
    (Quantile(LEVEL), lambda cost, metrics: jnp.quantile(cost, LEVEL, axis=-1)),
    (CVaR(LEVEL), plain_cvar),
]


def rules(targets: Array) -> pj.policies.Function:
    return pj.policies.Function(lambda target, stock: target, targets, batch_ndim=1)


def plain_totals(targets: Array, key: Array, n: int, horizon: int) -> tuple[Array, dict[str, Array]]:
    noise = jax.random.uniform(key, (horizon, n))

    def episode(target: Array, us: Array) -> tuple[Array, dict[str, Array]]:
        def advance(carry: tuple, u: Array) -> tuple[tuple, None]:
            stock, totals = carry
            stock, *paid = step(stock, target, u)
            return (stock, jax.tree.map(jnp.add, totals, tuple(paid))), None

        (_, totals), _ = jax.lax.scan(advance, (0.0, (0.0, {"sold": 0.0, "demand": 0.0})), us)
        return totals

    return jax.vmap(jax.vmap(episode, (None, 1)), (0, None))(targets, noise)


def compare(measure: AbstractMeasure, of_table: Plain, policies: int, n: int, horizon: int) -> dict[str, str]:
    targets = jnp.linspace(10, 30, policies)

    def ours(targets: Array, key: Array) -> tuple[Array, Array]:
        result = pj.evaluate(SHOP, rules(targets), pj.Scenarios(key, n, horizon), measures=[measure], progress=False)
        return result.value, result.measures[measure].value

    @jax.jit
    def plain(targets: Array, key: Array) -> tuple[Array, Array]:
        cost, metrics = plain_totals(targets, key, n, horizon)
        return cost.mean(-1), of_table(cost, metrics)

    jitted = jax.jit(ours)
    calls = {"eager": ours, "under jit": jitted, "vmap and scan": plain}
    first, best = race({name: lambda call=call: call(targets, KEY) for name, call in calls.items()}, rounds=2)
    # The two draw different noise.
    assert jnp.allclose(ours(targets, KEY)[1], plain(targets, KEY)[1], rtol=0.05)
    times = {f"{name}, ms (first call)": f"{1e3 * best[name]:.0f} ({1e3 * first[name]:.0f})" for name in calls}
    return {"measure": repr(measure), "policies x scenarios x steps": f"{policies:,} x {n:,} x {horizon}", **times}


def times() -> None:
    sizes = [(256, 4096, 100), (8, 100_000, 30)]
    show("measures", [compare(measure, of_table, *size) for size in sizes for measure, of_table in CASES])


def memory() -> None:
    measures = [measure for measure, _ in CASES]
    scenarios = pj.Scenarios(KEY, 100_000, horizon=2)
    many = rules(jnp.linspace(10, 30, 10_000))
    seconds = once(lambda: pj.evaluate(SHOP, many, scenarios, measures=measures, progress=False))
    # Linux counts kilobytes, and macOS bytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    row = {"call": "all four measures, 10,000 x 100,000 x 2", "seconds": f"{seconds:.0f}"}
    show("measures-memory", [row | {"peak MB of the process": f"{peak / 1e6:,.0f}", "MB of the whole table": "12,000"}])


if __name__ == "__main__":
    memory() if "memory" in sys.argv[1:] else times()
