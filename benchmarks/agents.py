"""The baselines in `explore`, against an expert's `vmap` and `scan`, plain NumPy and rlberry.

All of them go through the public `AbstractAgent`, as a user's agent does. rlberry needs an older Gymnasium than pacjax:
install rlberry and rlberry-scool into another environment, and set RLBERRY_PYTHON to its Python.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from common import HEADLINE, race, show
from rivals import agents_jax, agents_numpy

import pacjax as pj
from pacjax._base.backend import cores

KEY = jax.random.key(0)
HERE = Path(__file__).resolve().parent
RUNS = 1000
SECONDS_FOR_ONE_RUN = 0.2


class Method(NamedTuple):
    ours: pj.AbstractAgent
    expert: Callable[..., jax.Array]
    plain: type
    discount: float = 1.0


METHODS = {
    "Q-learning": Method(pj.agents.QLearning(), agents_jax.q_learning, agents_numpy.QLearning, 0.95),
    "optimistic Q-learning": Method(
        pj.agents.OptimisticQLearning(), agents_jax.optimistic_q_learning, agents_numpy.OptimisticQLearning
    ),
    "UCBVI": Method(pj.agents.UCBVI(), agents_jax.ucbvi, agents_numpy.UCBVI),
    "PSRL": Method(pj.agents.PSRL(), agents_jax.psrl, agents_numpy.PSRL),
}


class Tables(NamedTuple):
    """A model as the rivals take it."""

    moves: np.ndarray
    rewards: np.ndarray
    start: np.ndarray

    @classmethod
    def of(cls, model: pj.MDP) -> "Tables":
        moves = np.zeros((model.num_states, model.num_actions, model.num_states))
        state, action, _ = np.indices(model.next_state.shape)
        np.add.at(moves, (state, action, np.asarray(model.next_state)), np.asarray(model.probability))
        rewards = np.asarray(model.expected_reward, float)
        start = np.asarray(model.initial_probability, float)
        return cls(moves / moves.sum(-1, keepdims=True), rewards, start / start.sum())

    def model(self, discount: float) -> pj.MDP:
        return pj.MDP(self.moves, self.rewards, discount, self.start)


def random_tables(states: int, actions: int, successors: int) -> Tables:
    rng = np.random.default_rng(0)
    shape = states, actions, successors
    outcomes = rng.integers(states, size=shape), rng.dirichlet(np.ones(successors), shape[:2])
    return Tables.of(pj.MDP.from_successors(*outcomes, rng.random(shape[:2])))


def numpy_speed(method: Method, tables: Tables, horizon: int) -> float:
    """Steps a second of one run."""
    agent = method.plain(*tables.rewards.shape, method.discount, horizon, (0, tables.rewards.max()))
    rng = np.random.default_rng(0)
    start = time.perf_counter()
    steps = 0
    while time.perf_counter() - start < SECONDS_FOR_ONE_RUN:
        steps += horizon * len(agents_numpy.run(agent, *tables, rng, 20, horizon))
    return steps / (time.perf_counter() - start)


def rlberry_speeds(tables: Tables, horizon: int) -> dict[str, float]:
    """Steps a second of one run, for the agents that rlberry has."""
    python = os.environ.get("RLBERRY_PYTHON")
    if not python:
        print("Skipped rlberry: set RLBERRY_PYTHON to a Python that has rlberry and rlberry-scool.")
        return {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tables.npz")
        np.savez(path, **tables._asdict())
        script = HERE / "rivals" / "agents_rlberry.py"
        command = [python, "-W", "ignore", script, path, str(horizon), str(SECONDS_FOR_ONE_RUN)]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def speed_row(name: str, tables: Tables, episodes: int, horizon: int, rlberry: float | None) -> dict[str, str]:
    method = METHODS[name]
    model = tables.model(method.discount)
    # The expert's PSRL spends nearly all its time on Dirichlet draws, so a tenth of the episodes tells its speed.
    expert_episodes = episodes // 10 if name == "PSRL" else episodes
    calls = {
        "pacjax": lambda: pj.explore(model, method.ours, KEY, episodes, horizon, RUNS, checkpoints=1, progress=False),
        "expert": lambda: method.expert(*tables, KEY, runs=RUNS, episodes=expert_episodes, horizon=horizon),
    }
    first, best = race(calls, rounds=1 if HEADLINE else 3)
    ours = RUNS * episodes * horizon / best["pacjax"]
    expert = RUNS * expert_episodes * horizon / best["expert"]

    def against(one_run: float | None) -> str:
        """As if the rival ran on every core without loss."""
        return "" if one_run is None else f"{ours / (cores() * one_run):,.0f}x"

    return {
        "runs × steps": f"{RUNS:,} × {episodes * horizon:,}",
        "first call": f"{first['pacjax']:.1f} s",
        "million steps/s": f"{ours / 1e6:.1f}",
        "vs expert JAX": f"{ours / expert:.1f}x",
        "vs NumPy": against(numpy_speed(method, tables, horizon)),
        "vs rlberry": against(rlberry),
    }


def manuals_agent() -> Callable[..., pj.AbstractAgent]:
    """The agent that docs/extending.md writes."""
    page = (HERE.parent / "docs" / "extending.md").read_text("utf-8")
    (block,) = [code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "class Hopeful" in code]
    names: dict[str, Any] = {"__name__": "manual", "pj": pj, "jax": jax, "jnp": jax.numpy}
    exec(block, names)
    return names["Hopeful"]


def speeds() -> None:
    cases = [("RiverSwim", Tables.of(pj.domains.river_swim()), 20)]
    if not HEADLINE:
        cases.append(("random, 40 × 4", random_tables(40, 4, 3), 30))
    rows = []
    for problem, tables, horizon in cases:
        rlberry = rlberry_speeds(tables, horizon)
        for name in METHODS:
            steps = 10_000 if "Q-learning" in name else 24_000 // len(tables.start)
            figures = speed_row(name, tables, steps // horizon, horizon, rlberry.get(name))
            rows.append({"agent": name, "model": problem, **figures})
    show("agents", rows)


def comparisons(picture: Path | None) -> None:
    hopeful = manuals_agent()
    baselines = {"UCBVI": pj.agents.UCBVI(), "PSRL": pj.agents.PSRL()}
    on_river = {"manual's": hopeful(2e4), "Median-PAC": pj.MedianPAC(96, 3, 2e5, 1.0, 2e4, accumulate=True)}
    on_sea = {"manual's": hopeful(1.0), "Median-PAC": pj.MedianPAC(3, 3, 1.0, 1e-3, 0.0)}
    cases = {
        "RiverSwim": (pj.domains.river_swim(), on_river, 200, 30),
        "DeepSea 8": (pj.domains.deep_sea(8), on_sea, 200, 8),
    }
    rows = []
    results = {}
    for problem, (model, own, episodes, horizon) in cases.items():
        start = time.perf_counter()
        results[problem] = pj.explore(model, own | baselines, KEY, episodes, horizon, RUNS, progress=False)
        seconds = time.perf_counter() - start
        table = results[problem].table()
        regrets = zip(table["agent"], table["regret"], table["regret_stderr"], strict=True)
        rows.append(
            {
                "model": problem,
                "runs × episodes × steps": f"{RUNS:,} × {episodes} × {horizon}",
                "one call, with compiling": f"{seconds:.0f} s",
                **{name: f"{regret:,.1f} ± {stderr:,.1f}" for name, regret, stderr in regrets},
            }
        )
    show("agents-regret", rows)
    if picture is not None:
        draw(results, picture)


def draw(results: dict[str, pj.Comparison], path: Path) -> None:
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, len(results), figsize=(10, 3.8), layout="constrained")
    for ax, (problem, comparison) in zip(panels, results.items(), strict=True):
        comparison.plot(ax).set_title(problem, loc="left")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, help="a file to draw the comparisons in")
    options = parser.parse_args()
    comparisons(options.picture)
    speeds()
