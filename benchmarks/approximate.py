"""How often `bounds.Normal()` misses, how much narrower it is than a proved bound, and what it costs.

Miss rates are in units of delta = 0.05, among the samples that got finite limits. Where fewer than all did, that share
follows in brackets. The file is not named coverage.py, since Numba would import it in place of the package.
"""

import argparse
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from common import race, show
from scipy import special, stats

import pacjax as pj
from pacjax._stats.moments import Moments
from pacjax._stats.summary import merge, of_samples

DELTA = 0.05
NORMAL = pj.bounds.Normal()


class Law(NamedTuple):
    of: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """Of a uniform number, and the normal number with that probability below it."""
    mean: float
    std: float


def lognormal(sigma: float) -> Law:
    mean = math.exp(sigma**2 / 2)
    return Law(lambda u, z: np.exp(sigma * z), mean, mean * math.sqrt(math.expm1(sigma**2)))


def pareto(index: float) -> Law:
    mean = index / (index - 1)
    std = mean / math.sqrt(index * (index - 2)) if index > 2 else 3 * mean
    return Law(lambda u, z: (1 - u) ** (-1 / index), mean, std)


def rare(chance: float) -> Law:
    return Law(lambda u, z: 1.0 * (u > 1 - chance), chance, math.sqrt(chance))


LAWS = {
    "normal": Law(lambda u, z: z, 0, 1),
    "exponential": Law(lambda u, z: -np.log1p(-u), 1, 1),
    "lognormal, σ = 1": lognormal(1),
    "lognormal, σ = 2": lognormal(2),
    "Pareto, index 2.5": pareto(2.5),
    "Pareto, index 1.5": pareto(1.5),
    "event of chance 0.01": rare(0.01),
    "event of chance 0.001": rare(0.001),
    "0.01 of an exponential loss": Law(lambda u, z: np.maximum(-np.log(100 * (1 - u)), 0), 0.01, math.sqrt(0.02)),
    "lognormal, σ = 3": lognormal(3),
    "normal + 100 at chance 0.001": Law(lambda u, z: z + 100.0 * (u > 0.999), 0.1, math.sqrt(11)),
}


def goal(values: int, n: int, delta: float | None = None) -> pj.bounds.Goal:
    infinite = np.array(np.inf)
    level = np.array(NORMAL.level(DELTA, values))
    return pj.bounds.Goal(level, -infinite, infinite, infinite, n=np.array(float(n)), delta=delta and np.array(delta))


def history(summary: pj.bounds.Summary, **groups: Moments) -> pj.bounds.History:
    return pj.bounds.History(jax.tree.map(lambda x: x[None], summary), **groups)


def grouped(means: np.ndarray) -> Moments:
    return Moments(np.ones_like(means), means, np.zeros_like(means))


def rate(law: Law, interval: pj.bounds.Interval) -> str:
    """Of intervals with axes (runs, policies). A run counts if any of its intervals is finite."""
    finite = np.isfinite(interval.upper - interval.lower)
    missed = (finite & ((interval.lower > law.mean) | (interval.upper < law.mean))).any(1)
    runs = finite.any(1).sum()
    if runs < 100:
        return f"- ({finite.mean():.0%})"
    share = "" if finite.mean() > 0.995 else f" ({finite.mean():.0%})"
    return f"{missed.sum() / runs / DELTA:.2f}{share}"


def fixed(samples: np.ndarray) -> pj.bounds.Interval:
    """From samples with axes (runs, policies, n)."""
    _, policies, n = samples.shape
    summary = of_samples(samples)
    if policies == 1:
        return NORMAL.interval(history(summary), goal(1, n))
    means = samples[..., : n - n % 64].reshape(*samples.shape[:2], -1, 64).mean(2)

    def run(number: int) -> pj.bounds.Interval:
        own = history(jax.tree.map(lambda x: x[number], summary), groups=grouped(means[number].T))
        return NORMAL.interval(own, goal(policies, n, DELTA))

    return jax.tree.map(lambda *each: np.stack(each), *map(run, range(len(samples))))


def growing(samples: np.ndarray, epsilon: float) -> pj.bounds.Interval:
    """Stop at the first look at which all are within `epsilon`. `certify` never looks more often than this."""
    runs, policies, most = samples.shape
    found = pj.bounds.Interval(*np.full((3, runs, policies), np.inf))
    summary = of_samples(samples[..., :256])
    n = 256
    while True:
        now = NORMAL.interval(history(summary), goal(policies, n))
        reach = np.maximum(now.upper - now.value, now.value - now.lower).max(1, keepdims=True)
        stops = np.isinf(found.value) & ((reach <= epsilon) | (n == most))
        found = pj.bounds.Interval(*np.where(stops, now, found))
        if n == most:
            return found
        stop = min(math.ceil(1.2 * n), most)
        summary = merge(jax.tree.map(lambda *each: np.stack(each), summary, of_samples(samples[..., n:stop])), 0)
        n = stop


def evenly(samples: np.ndarray) -> pj.bounds.Interval:
    """From samples with axes (runs, 1, points, replicates)."""
    flat = samples.reshape(len(samples), 1, -1)
    replicates = grouped(np.moveaxis(samples.mean(2), -1, 0))
    return NORMAL.interval(history(of_samples(flat), replicates=replicates), goal(1, flat.shape[-1]))


@np.errstate(invalid="ignore")
def misses() -> None:
    """Feed the bound samples from NumPy. The 20 policies are independent, which is the hardest case."""
    u = np.random.default_rng(0).random(8_000_000)
    z = special.ndtri(u)
    # In one dimension, a scrambled Sobol' set has one point in each of equal cells.
    even = (np.arange(64)[:, None] + u[: 2000 * 1024].reshape(-1, 1, 64, 16)) / 64
    rows = []
    for name, law in LAWS.items():
        x = law.of(u, z)
        columns = {
            "n = 100": fixed(x[:1_000_000].reshape(-1, 1, 100)),
            "n = 1,000": fixed(x[:4_000_000].reshape(-1, 1, 1000)),
            "20 policies, n = 1,000": fixed(x.reshape(-1, 20, 1000)),
            "ε = std / 8": growing(x.reshape(-1, 1, 8000), law.std / 8),
            "5 policies, ε = std / 4": growing(x.reshape(-1, 5, 3200), law.std / 4),
            "Sobol', n = 1,024": evenly(law.of(even, special.ndtri(even))),
        }
        rows.append({"returns": name} | {title: rate(law, interval) for title, interval in columns.items()})
    show("misses", rows)


def measures(runs: int = 1000) -> None:
    """Call `certify` on lognormal demand, for each measure."""

    def step(state: Any, stock: Any, u: Any) -> Any:
        demand = jnp.exp(jax.scipy.special.ndtri(u))
        return state, stock * demand, {"sold": jnp.minimum(demand, stock), "demand": demand}

    model = pj.Simulator(lambda u: 0, step, cost=True, time_limit=1)
    stocks = np.array([1.0, 2.0, 4.0])
    rules = pj.policies.Function(lambda stock, state: stock, stocks, batch_ndim=1)
    z = stats.norm.ppf(0.95)
    sold = math.exp(0.5) * stats.norm.cdf(np.log(stocks) - 1) + stocks * stats.norm.sf(np.log(stocks))
    truths = [
        (pj.measures.Ratio("sold", "demand"), sold / math.exp(0.5)),
        (pj.measures.Quantile(0.95), stocks * math.exp(z)),
        (pj.measures.CVaR(0.95), stocks * math.exp(0.5) * stats.norm.sf(z - 1) / 0.05),
    ]
    keys = jax.random.split(jax.random.key(0), runs)

    def missed(measure: Any, truth: np.ndarray, n: int, *, sobol: bool = False) -> str:
        def run(key: jax.Array) -> pj.Certificate:
            return pj.certify(model, rules, pj.Scenarios(key, n, sobol=sobol), measure=measure, method=NORMAL)

        found = jax.jit(lambda keys: jax.lax.map(run, keys))(keys)
        return rate(
            Law(np.add, truth, 0), pj.bounds.Interval(*map(np.asarray, (found.value, found.lower, found.upper)))
        )

    show(
        "widths",
        [
            {
                "measure": measure.describe("cost"),
                "n = 256": missed(measure, truth, 256),
                "n = 2,048": missed(measure, truth, 2048),
                "Sobol', n = 2,048": missed(measure, truth, 2048, sobol=True),
            }
            for measure, truth in truths
        ],
    )


def similar(count: int) -> Iterator[tuple[str, Any, Any]]:
    swim = pj.domains.river_swim()
    best = np.eye(swim.num_actions)[np.asarray(pj.solve(swim).policy.actions)]
    noise = np.asarray(pj.policies.sample(swim, jax.random.key(0), count).probabilities)
    for share in 0.002, 0.2:
        policies = pj.policies.Tabular((1 - share) * best + share * noise)
        yield f"River Swim, {share:.1%} random actions", swim.with_time_limit(100), policies

    def step(stock: Any, level: Any, u: Any) -> Any:
        left = level - 20 * u
        return jnp.maximum(left, 0), jnp.maximum(level - stock, 0) + jnp.maximum(left, -5 * left)

    shop = pj.Simulator(lambda u: 0.0, step, cost=True, time_limit=100, reward_range=(0, 45))
    levels = pj.policies.Function(lambda level, stock: level, np.linspace(15, 17, count), batch_ndim=1)
    yield "a shop, levels from 15 to 17", shop, levels


def widths(count: int = 1000, n: int = 2000) -> None:
    """The mean half-width for similar policies, and the time beside `evaluate`."""
    key = jax.random.key(0)
    rows = []
    for name, model, policies in similar(count):
        calls = {
            "evaluate": partial(pj.evaluate, model, policies, pj.Scenarios(key, n), progress=False),
            "proved": partial(pj.certify, model, policies, key, n, progress=False),
            "Normal": partial(pj.certify, model, policies, key, n, method=NORMAL, progress=False),
        }
        _, seconds = race(calls, 3)
        results = {title: call() for title, call in calls.items()}
        radii = {title: np.mean(results[title].upper - results[title].lower) / 2 for title in ("proved", "Normal")}
        radii["t with a union"] = stats.t.isf(DELTA / (2 * count), n - 1) * results["evaluate"].stderr.mean()
        row = {f"{count:,} policies": name} | {title: f"{float(radius):.3g}" for title, radius in radii.items()}
        rows.append(row | {f"{title}, s": f"{seconds[title]:.3f}" for title in calls})
    show("costs", rows)


if __name__ == "__main__":
    parts = {"misses": misses, "measures": measures, "widths": widths}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    for part in parser.parse_args().parts or parts:
        parts[part]()
