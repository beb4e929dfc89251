"""How few scenarios `certify` and `select` need, how narrow the intervals are, and what they cost over `evaluate`."""

import argparse
import math
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from common import CORPUS, endless, race, show
from scipy import stats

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
    model = pj.load(next(CORPUS.rglob("hallway2.POMDP")))
    yield "hallway2", model, pj.policies.sample(model, key, count, nodes=3)


def measure(model: Any, policies: Any, n: int) -> dict[str, Any]:
    key, exact = jax.random.key(1), np.asarray(pj.exact_value(model, policies, progress=False))
    mdp = model.dynamics
    rewards = np.asarray(mdp.outcome_reward)[np.asarray(mdp.probability) > 0]
    span, epsilon = np.ptp(rewards) / (1 - float(mdp.discount)), float(np.ptp(exact)) / 20
    hoeffding = span**2 * math.log(2 * policies.size / DELTA) / (2 * epsilon**2)
    every = pj.certify(model, policies, key, epsilon=epsilon, progress=False)
    chosen = pj.select(model, policies, key, epsilon=epsilon, progress=False)

    large = pj.certify(model, policies, key, n, progress=False)
    normal = pj.evaluate(model, policies, large.scenarios, progress=False).stderr * stats.norm.isf(
        DELTA / 2 / exact.size
    )
    widths = np.asarray((large.upper - large.lower) / (2 * normal))
    assert all(((c.lower <= exact) & (exact <= c.upper)).all() for c in (every, large))
    assert exact[chosen.index] >= exact.max() - epsilon
    return {
        "ε": f"{epsilon:.3g}",
        "n": f"{every.n:,}",
        "Hoeffding ÷ n": hoeffding / every.n,
        "width ÷ normal, median": f"{np.median(widths):.2f}",
        "90%": f"{np.quantile(widths, 0.9):.2f}",
        "certify ÷ select, steps": every.steps / chosen.steps,
    }


def overhead(model: Any, policies: Any, n: int) -> dict[str, Any]:
    certify = partial(pj.certify, model, policies, jax.random.key(1), n, progress=False)
    evaluate = partial(pj.evaluate, model, policies, certify().scenarios, progress=False)
    seconds = race({"certify": certify, "evaluate": evaluate}, 2)[1]
    return {"certify ÷ evaluate, time": f"{seconds['certify'] / seconds['evaluate']:.2f}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["samples", "time"])
    parser.add_argument("--policies", type=int, default=1000)
    parser.add_argument("-n", type=int, help="scenarios: by default 100,000 for the widths and 2,048 for the time")
    options = parser.parse_args()
    part, n = (measure, 100_000) if options.part == "samples" else (overhead, 2048)
    rows = [{"model": name} | part(*problem, options.n or n) for name, *problem in problems(options.policies)]
    ratios = ("Hoeffding ÷ n", "certify ÷ select, steps") if options.part == "samples" else ()
    rows += [{"model": "median"} | {name: statistics.median(row[name] for row in rows) for name in ratios}] * bool(
        ratios
    )
    show([row | {name: f"{row[name]:,.1f}" for name in ratios} for row in rows])
