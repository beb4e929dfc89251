"""Simulators as a user writes them, beside the same problems in an expert's JAX, and lost sales in Numba too.

Usage: python benchmarks/own_simulator.py [--rules 8 256] [words in a problem's name]
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from common import HEADLINE, race, show
from jax import Array
from rivals import lost_sales, simulations

import pacjax as pj

KEY = jax.random.key(0)
Rival = Callable[[Any, int, int], Any]


class Problem(NamedTuple):
    model: pj.AbstractModel
    rule: Callable[[Any, Any], Any]
    parameters: Any
    horizon: int
    lanes: int
    """The number of rules times that of scenarios."""
    expert: Rival
    numba: Rival | None = None


def sell(stock: Array, u: Array) -> tuple[Array, Array]:
    """What is left, and the period's cost."""
    demand = pj.inverse_cdf.poisson(u, 5.0)
    sold = jnp.minimum(stock, demand)
    return stock - sold, stock - sold + lost_sales.PENALTY * (demand - sold)


def step_of_tuple(pipeline: tuple, order: Array, u: Array) -> tuple:
    left, cost = sell(pipeline[0], u)
    return (left + pipeline[1], *pipeline[2:], order), cost


def step_of_vector(pipeline: Array, order: Array, u: Array) -> tuple:
    left, cost = sell(pipeline[0], u)
    return jnp.append(pipeline[1:], order).at[0].add(left), cost


def base_stock(level: Array, pipeline: Any) -> Array:
    return jnp.maximum(level - sum(pipeline), 0)


def balance(x: Array, wanted: Array, u: Array) -> tuple:
    force = jnp.clip(wanted, -simulations.MOST_FORCE, simulations.MOST_FORCE)
    x = simulations.DYNAMICS @ x + simulations.PUSH * force + simulations.GUST * pj.inverse_cdf.normal(u)
    fell = abs(x[2]) > simulations.FALLEN
    return x, x @ x + 0.01 * force**2 + 100 * fell, fell


def network(weights: tuple[Array, Array], x: Array) -> Array:
    first, second = weights
    return jnp.tanh(x @ first) @ second


def problems(rules: int) -> dict[str, Problem]:
    rng = np.random.default_rng(0)
    levels = (24 + np.arange(rules) % 8).astype(np.int32)
    settings = rng.uniform([3, 7, 0, 3], [7, 12, 1, 8], (rules, 4)).astype(np.float32)
    # These gains keep the pole up, so no one gains from stopping early. Near the origin, each network equals one.
    gains = (np.array([1, 2.3, 28, 7]) * rng.uniform(0.8, 1.2, (rules, 4))).astype(np.float32)
    first = rng.normal(0, 0.5, (rules, 4, 16)).astype(np.float32)
    weights = first, np.einsum("phi,pi->ph", np.linalg.pinv(first), gains)

    shop = pj.Simulator(lambda u: (0, 0, 0, 0), step_of_tuple, 1.0, cost=True)
    vector_shop = pj.Simulator(lambda u: jnp.zeros(4, int), step_of_vector, 1.0, cost=True)
    pole = pj.Simulator(lambda u: jnp.zeros(4), balance, simulations.DISCOUNT, cost=True)
    domains = pj.domains
    rivals = lost_sales.expert_jax, lost_sales.tuned_numba
    return {
        "Lost sales": Problem(shop, base_stock, levels, 1152, 2**19, *rivals),
        "Lost sales, as a vector": Problem(vector_shop, base_stock, levels, 1152, 2**19, *rivals),
        "Queue": Problem(domains.queue_admission(), domains.admission_rule, levels - 22, 500, 2**20, simulations.queue),
        "Perishable stock": Problem(
            domains.perishable(), domains.perishable_rule, settings, 500, 2**19, simulations.perishable
        ),
        "Pole, by gains": Problem(pole, jnp.dot, gains, 400, 2**17, simulations.pole_by_gains),
        "Pole, by networks": Problem(pole, network, weights, 400, 2**15, simulations.pole_by_network),
    }


def row(name: str, problem: Problem, rules: int) -> dict[str, str]:
    n = problem.lanes // rules

    def ours(key: Array, parameters: Any) -> pj.Evaluation:
        policies = pj.policies.Function(problem.rule, parameters, batch_ndim=1)
        return pj.evaluate(problem.model, policies, pj.Scenarios(key, n, problem.horizon), progress=False)

    calls = {
        "eager": partial(ours, KEY, problem.parameters),
        "expert": partial(problem.expert, problem.parameters, n, problem.horizon),
    }
    if problem.numba is not None:
        calls["numba"] = partial(problem.numba, problem.parameters, n, problem.horizon)
    if not HEADLINE:
        calls["jit"] = partial(jax.jit(ours), KEY, problem.parameters)
    first, best = race(calls, rounds=2 if HEADLINE else 4)
    result = calls["eager"]()
    assert (abs(result.value - calls["expert"]()) < 8 * result.stderr).all()

    def rate(way: str) -> str:
        return f"{problem.lanes * problem.horizon / best[way] / 1e6:,.0f}"

    cells = {
        "Problem": name,
        "Rules": str(rules),
        "Million steps/s": rate("eager"),
        "× expert JAX": f"{best['expert'] / best['eager']:.1f}",
        "× Numba": f"{best['numba'] / best['eager']:.1f}" if "numba" in best else "",
    }
    if HEADLINE:
        return cells
    # A later number of rules may find its program compiled.
    return cells | {"In jit, million steps/s": rate("jit"), "First call, s": f"{first['eager']:.1f}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rules", type=int, nargs="+", default=[8, 256])
    options = parser.parse_args()
    rows = [
        row(name, problem, rules)
        for rules in options.rules
        for name, problem in problems(rules).items()
        if not options.words or any(word in name for word in options.words)
    ]
    show("own-simulator", rows)
