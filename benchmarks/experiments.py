"""The experiments in docs/median-pac.md: Figure 1 of Pazis, Parr and How, and four studies beside it."""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from common import show
from matplotlib.figure import Figure

import pacjax as pj

KEY = jax.random.key(0)
GRID = pj.domains.jackpot_gridworld()


def paper(k: int, k_m: int) -> pj.MedianPAC:
    return pj.MedianPAC(k, k_m, q_max=5000.0, epsilon_a=0.01, epsilon_b=50.0, accumulate=True)


def figure_one(path: Path) -> None:
    agents = {f"Average-PAC, k = {k}": paper(k, 1) for k in (9, 105)}
    agents |= {f"Median-PAC, k = {k}, k_m = {k_m}": paper(k, k_m) for k, k_m in ((9, 3), (105, 21))}
    figure, rows = Figure((11, 4), layout="constrained"), []
    left, right = figure.subplots(1, 2, sharey=True)
    for name, agent in (agents | {"Random walk": pj.RandomWalk()}).items():
        result = pj.explore(GRID, agent, KEY, episodes=40, episode_length=1000, runs=1000, progress=False)
        result.plot(left), result.plot(right, label=name, quantity="greedy_value")
        final = np.asarray(result.greedy_value[:, -1])
        row = {"agent": name, "final greedy value": f"{final.mean():.2f} ± {final.std() / 1000**0.5:.2f}"}
        rows.append(row | {"optimal runs": f"{(final > result.optimal_value - 1e-3).mean():.1%}"})
    right.get_legend().remove()
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=90)
    show("figure-1", rows)


def lottery() -> None:
    sizes, columns = [40, 160, 640, 2560], {}
    for name, k_m in ("Median-PAC, k_m = 5", 5), ("Average-PAC", 1):
        agent = pj.MedianPAC(sizes, k_m, q_max=100.0, epsilon_a=0.5, accumulate=True)
        result = pj.explore(pj.domains.lottery(), agent, KEY, 6, 1000, 1000, progress=False)
        columns[name] = (result.greedy_value[..., -1] > 19).mean(-1)
    show(
        "lottery",
        [{"k": k} | {name: f"{share[i]:.1%}" for name, share in columns.items()} for i, k in enumerate(sizes)],
    )


def concurrency() -> None:
    rows = []
    for agents, delay in (1, 0), (4, 0), (16, 0), (64, 0), (16, 19):
        options = {"agents": agents, "delay": delay, "checkpoints": 300 // agents + 10, "progress": False}
        result = pj.explore(GRID, paper(105, 21), KEY, 3000 // agents + 30, 10, 64, **options)
        short = np.flatnonzero(np.asarray(result.greedy_value).mean(0) < 0.99 * result.optimal_value)
        rows.append({"agents": agents, "delay": delay, "steps an agent": 10 * result.checkpoints[short[-1] + 1]})
    show("concurrency", rows)


def corridor() -> None:
    def distance(x: jax.Array, a: jax.Array, y: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(a == b, 10 * abs(x - y), jnp.inf)

    model, fresh = pj.domains.noisy_corridor(), pj.Scenarios(jax.random.key(1), 20_000, 80)
    agent = pj.ContinuousMedianPAC(pj.MedianPAC(320, 5, 10.0, 0.01, 2.0), distance, radius=0.8, max_units=28)
    learnt = pj.explore(model, agent, KEY, 150, 40, 32, num_actions=2, progress=False).policy
    policies = {"learnt": learnt, "always right": lambda x: 1, "always left": lambda x: 0}
    show(
        "corridor",
        [{name: f"{pj.evaluate(model, p, fresh, progress=False).value.mean():.2f}" for name, p in policies.items()}],
    )


def mountain_car() -> None:
    def distance(state: jax.Array, a: jax.Array, other: jax.Array, b: jax.Array) -> jax.Array:
        apart = jnp.linalg.norm((state - other) / jnp.array([1.8, 0.14]))
        return jnp.where(a == b, 100 * apart, jnp.inf)

    model = pj.domains.mountain_car()
    each_unit = pj.MedianPAC(k=12, k_m=3, q_max=0.0, epsilon_a=0.1, epsilon_b=0.0, accumulate=True)
    rows = []
    for hold in 1, 5, 10, 20:
        agent = pj.ContinuousMedianPAC(each_unit, distance, radius=5.0, max_units=512, hold=hold)
        result = pj.explore(model, agent, KEY, episodes=150, runs=16, progress=False)
        last = np.asarray(result.steps[:, -20:])
        arrives = last < model.time_limit
        rows.append(
            {
                "hold": hold,
                "episodes that reach the goal": f"{arrives.mean():.0%}",
                "runs that mostly do": f"{(arrives.mean(-1) > 0.5).sum()} of {len(last)}",
                "steps": f"{last.mean():.0f}",
                "units": f"{np.asarray(result.policy.centres.count).mean():.0f}",
            }
        )
    show("mountain-car", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", type=Path, default=Path("figure1.png"))
    figure_one(parser.parse_args().figure), lottery(), concurrency(), corridor(), mountain_car()
