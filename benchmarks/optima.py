"""`solve` for the total reward and the average reward, beside pymdptoolbox and QuantEcon. Words pick the cases."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from common import HEADLINE, once, show, skipping
from rivals import optima

import pacjax as pj

_RIGHT = 1e-4
"""A rival's answer counts if it is within this share of the truth."""


def grid(side: int, *, restarts: bool = False) -> pj.MDP:
    """From one corner to the other, where a tenth of the moves slip to each side."""
    row, column = np.divmod(np.arange(side**2), side)
    steps = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    aims = np.stack([np.clip(row + a, 0, side - 1) * side + np.clip(column + b, 0, side - 1) for a, b in steps], 1)
    after = np.stack([aims, np.roll(aims, 1, 1), np.roll(aims, -1, 1)], -1)
    chances = np.broadcast_to([0.8, 0.1, 0.1], after.shape)
    goal = np.arange(side**2) == side**2 - 1
    if restarts:
        after[-1] = 0
        return pj.MDP.from_successors(after, chances, 1.0 * goal, 1.0)
    return pj.MDP.from_successors(after, chances, np.ones(side**2), 1.0, terminal=goal, cost=True)


def random(states: int, goals: float = 0.0) -> pj.MDP:
    """Four actions with three random successors each, and random costs. This share of the states end an episode."""
    rng = np.random.default_rng(0)
    after = rng.integers(states, size=(states, 4, 3))
    chances = rng.dirichlet(np.ones(3), (states, 4))
    ends = np.arange(states) >= (1 - goals) * states if goals else None
    return pj.MDP.from_successors(after, chances, rng.random((states, 4)), 1.0, terminal=ends, cost=True)


def queue(size: int) -> pj.MDP:
    """Three speeds of service, and a cost for each customer who waits."""
    length = np.arange(size)[:, None]
    after = np.clip(np.broadcast_to(length[..., None] + np.array([-1, 0, 1]), (size, 3, 3)), 0, size - 1)
    chances = np.broadcast_to([[0.2, 0.5, 0.3], [0.4, 0.3, 0.3], [0.6, 0.1, 0.3]], after.shape)
    return pj.MDP.from_successors(after, chances, length + np.array([0, 5, 20]), 1.0, cost=True)


class Case(NamedTuple):
    build: Callable[[], pj.MDP]
    is_headline: bool = True
    has_rivals: bool = True
    """Whether they finish within minutes."""


CASES = {
    "total: random, 100,000 states": Case(partial(random, 10**5, 0.001)),
    "total: random, 1,000,000 states": Case(partial(random, 10**6, 0.001), is_headline=False),
    "total: grid, 10,000 states": Case(partial(grid, 100)),
    "total: grid, 90,000 states": Case(partial(grid, 300)),
    "total: grid, 1,000,000 states": Case(partial(grid, 1000), is_headline=False, has_rivals=False),
    "average: random, 10,000 states": Case(partial(random, 10**4)),
    "average: random, 100,000 states": Case(partial(random, 10**5)),
    "average: random, 1,000,000 states": Case(partial(random, 10**6), is_headline=False),
    "average: grid, 10,000 states": Case(partial(grid, 100, restarts=True), is_headline=False),
    "average: queue, 1,000 states": Case(partial(queue, 1000)),
    "average: queue, 1,000,000 states": Case(partial(queue, 10**6), is_headline=False, has_rivals=False),
}


def timed(call: Callable[[], float]) -> tuple[float, float, float]:
    """The answer, and the seconds of the first call and of the best. A long call is its own best."""
    began = time.perf_counter()
    answer = call()
    first = time.perf_counter() - began
    repeats = 0 if first > 3 else 1 if first > 0.7 else 3
    return answer, first, min([first, *(once(call) for _ in range(repeats))])


def measure(name: str, case: Case) -> dict[str, str]:
    mdp = case.build()
    model = mdp if mdp.terminates else pj.AverageReward(mdp)
    solutions = []

    def solve() -> float:
        solutions[:] = [pj.solve(model)]
        return float(solutions[0].value)

    value, first, best = timed(solve)
    width = (float(solutions[0].upper) - float(solutions[0].lower)) / abs(value)
    row = {"case": name, "solve, s": f"{best:.3g}", "first call, s": f"{first:.2g}", "bounds' width": f"{width:.0e}"}
    rivals = {"pymdptoolbox": optima.toolbox, "QuantEcon": optima.quantecon} if case.has_rivals else {}
    for label, rival in rivals.items():
        with skipping(f"{label} on {name}"):
            answer, _, seconds = timed(rival(mdp, 1e-6 * min(abs(value), 1)))
            row[f"× {label}"] = f"{seconds / best:.1f}" if abs(answer / value - 1) < _RIGHT else "wrong"
    print(*row.values(), sep=" | ", file=sys.stderr, flush=True)
    return row


if __name__ == "__main__":
    words = sys.argv[1:] or [""]
    chosen = {name: case for name, case in CASES.items() if any(word in name for word in words)}
    show("optima", [measure(name, case) for name, case in chosen.items() if case.is_headline or not HEADLINE])
