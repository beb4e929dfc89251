"""Median-PAC beside the usual baselines, as the tails of the rewards get heavier.

Every agent tries twelve settings on the same runs, and keeps the one with the least regret. That one is then measured
on other runs, which all agents share. Regret is exact, so the noise reaches it only through what an agent does.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from common import show

import pacjax as pj

TUNING_KEY, REPORTED_KEY = jax.random.split(jax.random.key(0))
TUNING_RUNS = 32
STEPS = 3000
SHAPES = 8.0, 2.5, 1.5, 1.1
"""A tail falls as x^-shape. From 2 down the variance is infinite."""
NOISES = "two-sided", "upward", "upward on the best actions"
BASELINES = "Q-learning", "Optimistic Q", "UCBVI", "PSRL"
PROBLEMS = {
    "deep-sea": pj.domains.deep_sea(6),
    "river-swim": pj.domains.river_swim(discount=1.0).with_time_limit(20),
}


class Grid(NamedTuple):
    """Settings to try: `make` takes one entry of each, or all of them as a sweep."""

    make: Callable[..., pj.AbstractAgent]
    settings: dict[str, np.ndarray]


def grids(model: pj.MDP) -> dict[str, list[Grid]]:
    """Twelve settings for each agent. All are told the range of a mean reward, and nothing of the noise."""
    reward = float(model.outcome_reward.max())
    q_max = reward * model.time_limit

    def median_pac(k_m: int, bonuses: int) -> Grid:
        make = partial(pj.MedianPAC, 256 * k_m if k_m > 1 else STEPS, k_m, q_max, q_max / 1000, accumulate=True)
        return Grid(make, {"epsilon_b": reward * np.geomspace(0.03, 10, bonuses)})

    epsilon, rate, initial = np.meshgrid([0.01, 0.1], [0.03, 0.1, 0.3], [reward, q_max])
    q_learning = {"epsilon": epsilon.ravel(), "rate": rate.ravel(), "initial": initial.ravel()}
    return {
        "Median-PAC": [median_pac(3, bonuses=6), median_pac(9, bonuses=6)],
        "Average-PAC": [median_pac(1, bonuses=12)],
        "Q-learning": [Grid(pj.agents.QLearning, q_learning)],
        "Optimistic Q": [Grid(pj.agents.OptimisticQLearning, {"bonus": np.geomspace(0.003, 3, 12)})],
        "UCBVI": [Grid(pj.agents.UCBVI, {"bonus": np.geomspace(0.01, 10, 12)})],
        "PSRL": [Grid(pj.agents.PSRL, {"noise": np.geomspace(0.01, 10, 12)})],
    }


def noisy(model: pj.MDP, noise: str, shape: float) -> pj.MDP:
    """The model with noise of mean zero. At any shape, half of a tail lies within an eighth of the best mean reward."""
    scale = float(model.expected_reward.max()) / 8 / (2 ** (1 / shape) - 1)
    everywhere = np.full((model.num_states, model.num_actions), scale)
    is_best = np.arange(model.num_actions) == best_actions(model)[:, None]
    upward = {"two-sided": 0 * everywhere, "upward": everywhere, "upward on the best actions": is_best * scale}
    # Both laws are always laid over it, one of them at a scale of zero, so that all cases share their programs.
    model = pj.domains.with_noise(model, pj.rewards.symmetric_pareto(0, shape, scale * (noise == "two-sided")))
    return pj.domains.with_noise(model, pj.rewards.pareto(0, shape, upward[noise]))


def best_actions(model: pj.MDP) -> np.ndarray:
    """With a whole episode still to go."""
    return np.asarray(pj.solve(model).policy.actions)


def regret(model: pj.MDP, agent: pj.AbstractAgent, key: jax.Array, runs: int) -> np.ndarray:
    """Each run's, in percent of what the best policy earns."""
    episodes = STEPS // model.time_limit
    result = pj.explore(model, agent, key, episodes, runs=runs, checkpoints=1, progress=False)
    return 100 * np.asarray(result.regret, float).mean(-1) / float(result.optimal_return)


def tuned(model: pj.MDP, tried: list[Grid]) -> pj.AbstractAgent:
    scores = [regret(model, grid.make(**grid.settings), TUNING_KEY, TUNING_RUNS).mean(-1) for grid in tried]
    best_grid, best_place = np.unravel_index(np.argmin(scores), np.shape(scores))
    make, settings = tried[best_grid]
    return make(**{name: values[best_place] for name, values in settings.items()})


def case(model: pj.MDP, noise: str, shape: float, runs: int) -> dict[str, Any]:
    tried = grids(model)
    model = noisy(model, noise, shape)
    agents = {name: tuned(model, each) for name, each in tried.items()}
    regrets = {name: regret(model, agent, REPORTED_KEY, runs) for name, agent in agents.items()}
    rival = min(BASELINES, key=lambda name: regrets[name].mean())
    excess = regrets["Median-PAC"] - regrets[rival]
    margin = 2 * excess.std(ddof=1) / runs**0.5
    verdict = "loses" if excess.mean() > 0 else "wins"
    return {
        "noise": noise,
        "shape": f"{shape:g}",
        **{name: f"{values.mean():.1f}" for name, values in regrets.items()},
        "median less best baseline": f"{excess.mean():+.1f} ± {margin:.1f}",
        "the median": verdict if abs(excess.mean()) > margin else "ties",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--runs", type=int, default=256)
    options = parser.parse_args()
    for problem in options.problems:
        rows = [case(PROBLEMS[problem], noise, shape, options.runs) for noise in NOISES for shape in SHAPES]
        show(f"tails-{problem}", rows)
