"""How few scenarios `certify` and `select` need, how narrow the intervals are, and what they cost over `evaluate`.

The parts `samples` and `widths` take about three minutes together on two cores.
"""

import argparse
import math
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from common import endless, public_file, race, show, skipping
from scipy import optimize, stats

import pacjax as pj

DELTA = 0.05


def problems(count: int) -> Iterator[tuple[str, Any, Any]]:
    """On an MDP, each policy mixes an optimal policy with a random one, so that values cover their range."""
    key = jax.random.key(0)
    models = {name: endless(name) for name in ("FrozenLake8x8-v1", "Taxi-v4", "CliffWalkingSlippery-v1")}
    models |= {"jackpot_gridworld": pj.domains.jackpot_gridworld(), "river_swim": pj.domains.river_swim()}
    for name, model in models.items():
        share = np.random.default_rng(0).random((count, 1, 1))
        best = np.eye(model.num_actions)[np.asarray(pj.solve(model).policy.actions)]
        random = np.asarray(pj.policies.sample(model, key, count).probabilities)
        yield name, model, pj.policies.Tabular(share * best + (1 - share) * random)
    with skipping("hallway2"):
        model = pj.load(public_file("hallway2.POMDP"))
        yield "hallway2", model, pj.policies.sample(model, key, count, nodes=3)


def samples(model: Any, policies: Any) -> dict[str, Any]:
    key = jax.random.key(1)
    exact = np.asarray(pj.exact_value(model, policies, progress=False))
    mdp = model.dynamics
    rewards = np.asarray(mdp.outcome_reward)[np.asarray(mdp.probability) > 0]
    span = np.ptp(rewards) / (1 - float(mdp.discount))
    epsilon = float(np.ptp(exact)) / 20
    hoeffding = span**2 * math.log(2 * policies.size / DELTA) / (2 * epsilon**2)

    every = pj.certify(model, policies, key, epsilon=epsilon, progress=False)
    chosen = pj.select(model, policies, key, epsilon=epsilon, progress=False)
    assert ((every.lower <= exact) & (exact <= every.upper)).all()
    assert exact[chosen.index] >= exact.max() - epsilon
    return {
        "ε": f"{epsilon:.3g}",
        "n": f"{every.n:,}",
        "Hoeffding ÷ n": hoeffding / every.n,
        "certify ÷ select, steps": every.steps / chosen.steps,
    }


def widths(model: Any, policies: Any, n: int, shown: int) -> dict[str, Any]:
    """Of the first `shown` policies, each with the share of delta that it has in the whole batch."""
    some = policies[:shown]
    tail = DELTA / (2 * policies.size)
    result = pj.certify(model, some, jax.random.key(1), n, 2 * some.size * tail, progress=False)
    exact = np.asarray(pj.exact_value(model, some, progress=False))
    assert ((result.lower <= exact) & (exact <= result.upper)).all()

    returns = np.asarray(pj.returns(model, some, result.scenarios, progress=False), float)
    normal = 2 * stats.norm.isf(tail) * returns.std(1, ddof=1) / math.sqrt(n)
    each = result.premises.each
    ends = np.broadcast_arrays(np.asarray(each.low, float), np.asarray(each.high, float), normal)
    least = [
        least_reach(own - low, -math.log(tail)) + least_reach(high - own, -math.log(tail))
        for own, low, high, _ in zip(returns, *ends, strict=True)
    ]
    ratios = np.asarray(result.upper - result.lower) / normal
    floors = least / normal
    return {
        "width ÷ normal, median": f"{np.median(ratios):.2f}",
        "90%": f"{np.quantile(ratios, 0.9):.2f}",
        "KL-inf ÷ normal, median": f"{np.median(floors):.2f}",
        "KL-inf, 90%": f"{np.quantile(floors, 0.9):.2f}",
        "width ÷ KL-inf, 90%": f"{np.quantile(ratios / floors, 0.9):.2f}",
    }


def least_reach(sample: np.ndarray, level: float) -> float:
    """How far below the mean of a non-negative sample lies the m at which `n * KL-inf(m) = level`.

    KL-inf(m) is the least divergence from the sample's law to a non-negative one of mean m. By duality it is the growth
    rate of the best constant stake in hindsight. No bound from a likelihood ratio can reject a nearer m.
    """
    # Each bin's mean stands for its samples. By Jensen's inequality, that can only bring the limit nearer.
    counts, edges = np.histogram(sample, 2000)
    sums, _ = np.histogram(sample, edges, weights=sample)
    values = sums[counts > 0] / counts[counts > 0]
    counts = counts[counts > 0]

    def excess(m: float) -> float:
        def loss(stake: float) -> float:
            return -counts @ np.log1p(stake * (values / m - 1))

        return -optimize.minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-7}).fun - level

    mean = sample.mean()
    return mean - optimize.brentq(excess, 1e-9 * mean, mean) if excess(1e-9 * mean) > 0 else mean


def overhead(model: Any, policies: Any, n: int) -> dict[str, Any]:
    certify = partial(pj.certify, model, policies, jax.random.key(1), n, progress=False)
    evaluate = partial(pj.evaluate, model, policies, certify().scenarios, progress=False)
    seconds = race({"certify": certify, "evaluate": evaluate}, 2)[1]
    return {"certify ÷ evaluate, time": f"{seconds['certify'] / seconds['evaluate']:.2f}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", default="samples", choices=["samples", "widths", "time"])
    parser.add_argument("--policies", type=int, default=1000)
    parser.add_argument("--shown", type=int, default=40, help="how many of the policies have their widths measured")
    parser.add_argument("-n", type=int, help="scenarios: by default 100,000 for the widths and 2,048 for the time")
    options = parser.parse_args()
    parts = {
        "samples": samples,
        "widths": partial(widths, n=options.n or 100_000, shown=options.shown),
        "time": partial(overhead, n=options.n or 2048),
    }
    rows = [{"model": name} | parts[options.part](*problem) for name, *problem in problems(options.policies)]
    if options.part == "samples":
        ratios = "Hoeffding ÷ n", "certify ÷ select, steps"
        rows.append({"model": "median"} | {name: statistics.median(row[name] for row in rows) for name in ratios})
        rows = [row | {name: f"{row[name]:,.1f}" for name in ratios} for row in rows]
    show(f"certify-{options.part}", rows)
