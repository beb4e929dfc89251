"""Time and samples to a decision: `select`, proved and approximate, beside Kim and Nelson and a plain `vmap`.

Each method must find a rule within ε of the best, with probability 0.95. A replication is one rule on one scenario.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from common import HEADLINE, show
from scipy import stats

import pacjax as pj

DELTA = 0.05
MOST = 3_000_000
"""Replications after which a peer is stopped."""
BUDGET = 10_000_000
"""For the proved race."""
FIRST_STAGES = (10, 20, 30, 64)
TILE = (64, 32)
"""The rules and scenarios in one call of the peers' simulation."""


class Problem(NamedTuple):
    name: str
    model: Any
    rule: Callable[..., Any]
    parameters: np.ndarray
    epsilons: tuple[float, ...]

    @property
    def policies(self) -> Any:
        return pj.policies.Function(self.rule, self.parameters, batch_ndim=1)


class Decision(NamedTuple):
    index: int
    replications: int
    finished: bool = True


def grid(*axes: Any) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def problems() -> list[Problem]:
    """The race's constants were chosen on the first, and on tables of random numbers. They never saw the others."""
    perishable = grid(np.arange(3, 13), np.arange(4, 14), np.linspace(0, 1, 5), np.arange(3, 9)).astype(np.float32)
    levels = grid(np.arange(30), np.arange(1, 41))
    domains = pj.domains
    return [
        Problem("perishable stock", domains.perishable(), domains.perishable_rule, perishable, (15.0, 0.3)),
        Problem("inventory", domains.inventory(), domains.reorder_rule, levels, (0.25,)),
        Problem("queue", domains.queue_admission(fee=40.0), domains.admission_rule, np.arange(1, 41), (0.5,)),
    ]


# The peers simulate with `vmap` and `scan`.


class Plain:
    """Tables of returns, signed so that more is better. Tiles have one shape, so it compiles once."""

    def __init__(self, problem: Problem) -> None:
        model = problem.model
        horizon = model.objective.default_horizon()
        weights = model.objective.sign * float(model.objective.discount) ** np.arange(horizon, dtype=np.float32)

        def episode(parameters: Any, noise: jax.Array) -> jax.Array:
            def step(carry: Any, inputs: Any) -> Any:
                state, total = carry
                bits, weight = inputs
                moved = model.step(state, problem.rule(parameters, model.observe(state)), bits)
                return (moved.state, total + weight * moved.reward), None

            return jax.lax.scan(step, (model.init(noise[0]), 0.0), (noise[1:], weights))[0][1]

        def tile(parameters: Any, key: jax.Array, number: int) -> jax.Array:
            noise = jax.random.bits(jax.random.fold_in(key, number), (horizon + 1, 1, TILE[1]))
            return jax.vmap(jax.vmap(episode, (None, 2)), (0, None))(parameters, noise)

        self.parameters = problem.parameters
        self.height = min(TILE[0], len(problem.parameters))
        self.tile = jax.jit(tile)

    def block(self, key: jax.Array, rows: np.ndarray, number: int) -> np.ndarray:
        """These rules on one of the blocks of scenarios."""
        groups = np.resize(rows, (math.ceil(len(rows) / self.height), self.height))
        tiles = [self.tile(self.parameters[group], key, number) for group in groups]
        return np.concatenate(tiles, dtype=float)[: len(rows)]


def kim_nelson(plain: Plain, first: int, epsilon: float, key: jax.Array) -> Decision:
    """Procedure KN (Kim and Nelson, 2001). Only the replications that it asks for are counted, not whole blocks."""
    rows = np.arange(len(plain.parameters))
    table = np.concatenate([plain.block(key, rows, number) for number in range(math.ceil(first / TILE[1]))], 1)
    h_squared = (first - 1) * ((2 * DELTA / (len(rows) - 1)) ** (-2 / (first - 1)) - 1)
    covariance = np.cov(table[:, :first])
    variance = np.diag(covariance)[:, None] + np.diag(covariance) - 2 * covariance
    intercept = h_squared * variance / (2 * epsilon)
    sums = table[:, :first].sum(1)
    table = table[:, -TILE[1] :]
    n = first
    spent = first * len(rows)
    while True:
        allowance = np.maximum(intercept - epsilon * n / 2, 0)
        stays = (sums[:, None] >= sums - allowance).all(1)
        if not stays.all():
            rows, sums, table = rows[stays], sums[stays], table[stays]
            intercept = intercept[np.ix_(stays, stays)]
        # Once every allowance is zero, only exact ties are left.
        finished = intercept.max() <= epsilon * n / 2
        if finished or spent >= MOST:
            return Decision(int(rows[sums.argmax()]), spent, finished)
        if n % TILE[1] == 0:
            table = plain.block(key, rows, n // TILE[1])
        sums = sums + table[:, n % TILE[1]]
        n += 1
        spent += len(rows)


def t_intervals(plain: Plain, epsilon: float, key: jax.Array) -> Decision:
    """Run every rule, and double the sample until paired t intervals with a union put none ε above the best."""
    rows = np.arange(len(plain.parameters))
    blocks = [plain.block(key, rows, 0)]
    while True:
        table = np.concatenate(blocks, 1)
        n = table.shape[1]
        best = int(table.mean(1).argmax())
        differences = table - table[best]
        margin = stats.t.isf(DELTA / (len(rows) - 1), n - 1) * differences.std(1, ddof=1) / math.sqrt(n)
        finished = (differences.mean(1) + margin).max() <= epsilon
        if finished or table.size >= MOST:
            return Decision(best, table.size, finished)
        blocks += [plain.block(key, rows, number) for number in range(len(blocks), 2 * len(blocks))]


def selected(problem: Problem, method: Any, epsilon: float, key: jax.Array) -> Decision:
    budget = BUDGET if method is None else None
    result = pj.select(problem.model, problem.policies, key, epsilon, budget=budget, method=method, progress=False)
    return Decision(int(result.index), result.replications, not result.ran_out)


# The table


def losses(problem: Problem) -> np.ndarray:
    """How much worse than the best each rule is. The best tenth, or 40, are run on many more scenarios."""

    def of(rows: np.ndarray, n: int) -> np.ndarray:
        scenarios = pj.Scenarios(jax.random.key(2**20), n)
        value = pj.evaluate(problem.model, problem.policies[rows], scenarios, progress=False).value
        merit = problem.model.objective.sign * np.asarray(value, float)
        return merit.max() - merit

    loss = of(np.arange(len(problem.parameters)), 512)
    top = np.argsort(loss)[: max(40, len(loss) // 10)]
    loss[top] = of(top, 2**22 // len(top))
    return loss


def measure(decide: Callable[[jax.Array], Decision], keys: int, seconds: float) -> tuple[list[Decision], list[float]]:
    """The first call compiles. More keys are run until the time is up."""
    jax.clear_caches()
    decisions, times = [], []
    least = 2 if HEADLINE else 1
    while len(times) < least or (len(times) < keys and sum(times[1:] or times) < seconds):
        start = time.perf_counter()
        decisions.append(decide(jax.random.key(len(times))))
        times.append(time.perf_counter() - start)
    return decisions, times


def median_replications(decisions: list[Decision]) -> float:
    return statistics.median(decision.replications for decision in decisions)


def rows_of(problem: Problem, keys: int, seconds: float) -> list[dict[str, str]]:
    loss = losses(problem)
    plain = Plain(problem)
    rows = []
    for epsilon in problem.epsilons[: 1 if HEADLINE else None]:
        runs = {
            "select, proved": measure(partial(selected, problem, None, epsilon), keys, seconds / 2),
            "select, approximate": measure(partial(selected, problem, pj.bounds.Normal(), epsilon), keys, seconds),
        }
        stages = {
            first: measure(partial(kim_nelson, plain, first, epsilon), keys, seconds / 4) for first in FIRST_STAGES
        }
        best_stage = min(stages, key=lambda first: median_replications(stages[first][0]))
        runs[f"Kim and Nelson, first stage {best_stage}"] = stages[best_stage]
        runs["vmap and t intervals"] = measure(partial(t_intervals, plain, epsilon), keys, seconds / 3)
        for method, (decisions, times) in runs.items():
            over = "" if all(decision.finished for decision in decisions) else "over "
            correct = sum(loss[decision.index] <= epsilon for decision in decisions)
            row = {
                "problem": f"{problem.name}, {len(loss):,} rules",
                "ε": f"{epsilon:g}",
                "method": method,
                "replications": f"{over}{median_replications(decisions):,.0f}",
                "most": f"{max(decision.replications for decision in decisions):,}",
                "first call, s": f"{over}{times[0]:.2f}",
                "later calls, s": f"{statistics.median(times[1:]):.2f}" if times[1:] else "",
                "correct": f"{correct} of {len(decisions)}",
            }
            rows.append(row)
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help="the starts of their names; by default all")
    parser.add_argument("--keys", type=int, default=10 if HEADLINE else 100, help="the most for each method")
    parser.add_argument(
        "--seconds", type=float, default=1 if HEADLINE else 10, help="after which `select` starts no further key"
    )
    options = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    jnp.zeros(()).block_until_ready()  # so that no first call pays for starting JAX
    starts = options.problems or ["inventory" if HEADLINE else ""]
    chosen = [problem for problem in problems() if problem.name.startswith(tuple(starts))]
    show("decisions", [row for problem in chosen for row in rows_of(problem, options.keys, options.seconds)])
