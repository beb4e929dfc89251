"""What Sobol' scenarios gain in variance, and what they cost in time.

The variance of an estimate is measured over independent keys, and not taken from its own standard error. Its row has
the median over seven policies. Pass `variance` or `time` for that half of the table alone, or `queues` for how their
gain depends on the points in a replicate; each takes under a minute.
"""

import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from common import race, show
from jax import Array

import pacjax as pj
from pacjax.policies import Function

N = 4096
KEYS = 150
POINTS = 64, 256, 1024, 4096


def waiting(wait: Array, speed: Array, u: Array) -> tuple[Array, Array]:
    """Lindley's recursion for one server, whose speed costs."""
    wait = jnp.maximum(wait - jnp.log(u[0]) / speed + jnp.log(u[1]), 0)
    return wait, wait + speed


def drifting(x: Array, gain: Array, u: Array) -> tuple[Array, Array]:
    """A regulator whose cost is even in the noise, so that stratifying each step alone gains nothing."""
    x = (1 - gain) * x + pj.inverse_cdf.normal(u)
    return x, x * x


def constant(value: Array, observation: Array) -> Array:
    return value


def problems() -> dict[str, tuple[pj.AbstractModel, Function]]:
    """Each with 256 policies."""
    shop = pj.domains.inventory()
    steps = np.arange(256)
    levels = 18 + steps % 16
    base_stock = Function(pj.domains.reorder_rule, (levels - 1, levels), batch_ndim=1)
    batches = Function(pj.domains.reorder_rule, (10 + steps // 16, 30 + steps % 16), batch_ndim=1)
    limits = Function(pj.domains.admission_rule, 3 + steps % 16, batch_ndim=1)
    speeds = Function(constant, np.linspace(2, 4, 256), batch_ndim=1)
    gains = Function(constant, np.linspace(0.2, 1, 256), batch_ndim=1)
    server = pj.Simulator(lambda u: 0.0, waiting, 0.95, noise=2, cost=True)
    regulator = pj.Simulator(lambda u: 0.0, drifting, cost=True)
    return {
        "Inventory, base stock": (shop, base_stock),
        "Inventory, (s, S)": (shop, batches),
        "Queue, admission": (pj.domains.queue_admission(), limits),
        "Queue, waiting time": (server, speeds),
        "Inventory, base stock, window of 1,000": (pj.Windowed(shop, 1000, 200), base_stock),
        "Regulator, window of 1,000": (pj.Windowed(regulator, 1000, 200), gains),
    }


def variance_row(model: pj.AbstractModel, policies: Function) -> dict[str, str]:
    plain_key, *keys = jax.random.split(jax.random.key(1), 1 + KEYS)
    plain = pj.evaluate(model, policies, pj.Scenarios(plain_key, 8 * N), progress=False)
    results = [pj.evaluate(model, policies, pj.Scenarios(key, N, sobol=True), progress=False) for key in keys]
    variance = np.var([result.value for result in results], axis=0, ddof=1, dtype=float)
    stated = np.mean(np.square([result.stderr for result in results]), axis=0)
    gains = 8 * np.square(plain.stderr) / variance
    return {
        "steps": f"{plain.horizon:,}",
        "less variance": f"{np.median(gains):.0f}x",
        "least to most": f"{gains.min():.0f} to {gains.max():.0f}",
        "stated / true error": f"{np.sqrt(np.mean(stated / variance)):.2f}",
    }


def time_row(model: pj.AbstractModel, policies: Function) -> dict[str, str]:
    def call(sobol: bool) -> Callable[[], pj.Evaluation]:
        scenarios = pj.Scenarios(jax.random.key(0), N, sobol=sobol)
        return lambda: pj.evaluate(model, policies, scenarios, progress=False)

    first, best = race({"plain": call(False), "sobol": call(True)}, rounds=3)
    return {
        "ms, 256 policies": f"{1000 * best['plain']:.0f}",
        "with Sobol'": f"{best['sobol'] / best['plain']:.2f}x",
        "more s, first call": f"{first['sobol'] - first['plain']:.2f}",
    }


def by_points(model: pj.AbstractModel, policies: Function) -> dict[str, str]:
    """The gain of a single replicate. Each aligned run of its points is as evenly spread as the first."""
    tables = []
    for key in jax.random.split(jax.random.key(2), 4):
        scenarios = pj.Scenarios(key, 16 * POINTS[-1], sobol=True)
        table = np.asarray(pj.returns(model, policies, scenarios, progress=False), float)
        tables.append(table.reshape(len(table), POINTS[-1], 16))
    returns = np.concatenate(tables, -1)
    row = {}
    for points in POINTS:
        means = returns.reshape(len(returns), -1, points, returns.shape[-1]).mean(2)
        gains = returns.var((1, 2)) / points / means.var(-1, ddof=1).mean(-1)
        row[f"{points:,} points"] = f"{np.median(gains):.0f}x"
    return row


def queue_rows() -> list[dict[str, str]]:
    rows = []
    for name, (model, policies) in problems().items():
        if name.startswith("Queue"):
            assert isinstance(model, pj.Simulator)
            for queue in model, model.with_discount(0.9):
                rows.append({"problem": name, "discount": f"{queue.discount:.2f}"} | by_points(queue, policies[::101]))
    return rows


def main(parts: list[str]) -> None:
    if parts == ["queues"]:
        show("sobol-queues", queue_rows())
        return
    rows = []
    for name, (model, policies) in problems().items():
        row = {"problem": name}
        if "variance" in parts:
            row |= variance_row(model, policies[::37])
        if "time" in parts:
            row |= time_row(model, policies)
        rows.append(row)
    show("sobol", rows)


if __name__ == "__main__":
    main(sys.argv[1:] or ["variance", "time"])
