"""Median-PAC beside the threaded Numba reference, and its backup beside one written with `jnp.median`."""

import argparse
import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import HEADLINE, cores, endless, once, race, show, skipping
from rivals import explore as reference
from rivals import rollout

import pacjax as pj

KEY = jax.random.key(0)


def gridworld(runs: int) -> None:
    model = pj.domains.jackpot_gridworld()
    run = partial(pj.explore, episodes=40, episode_length=1000, runs=runs, progress=False)
    ways = {"pacjax": run} if HEADLINE else {"pacjax": run, "in jit": jax.jit(run)}
    reference.final_q(9, 3, 1, 1)
    rows = []
    totals = dict.fromkeys([*ways, "Numba"], 0.0)
    for k, k_m in reference.SETTINGS:
        agent = pj.MedianPAC(k, k_m, reference.Q_MAX, reference.EPSILON_A, reference.EPSILON_B, accumulate=True)
        first, best = race({name: partial(way, model, agent, KEY) for name, way in ways.items()}, 2)
        seconds = {name: took / runs for name, took in best.items()}
        # The reference's time is linear in its runs, so at its slow settings a few give its rate.
        few = runs if k < 100 else 8 * cores()
        seconds["Numba"] = once(partial(reference.final_q, k, k_m, few, 40)) / few
        totals = {name: totals[name] + seconds[name] for name in totals}
        rows.append(_row(f"k={k}, k_m={k_m}", seconds) | {"first call, s": f"{first['pacjax']:.1f}"})
    show("median-pac", [*rows, _row("all four", totals)])


def _row(setting: str, seconds: dict[str, float]) -> dict[str, Any]:
    row = {"setting": setting} | {f"{name}, ms a run": f"{1e3 * took:.2f}" for name, took in seconds.items()}
    row["× Numba"] = f"{seconds['Numba'] / seconds['pacjax']:.1f}"
    if "in jit" in seconds:
        row["× Numba in jit"] = f"{seconds['Numba'] / seconds['in jit']:.1f}"
    return row


@partial(jax.jit, static_argnums=3)
def usual_backup(q: jax.Array, rewards: jax.Array, successors: jax.Array, k_m: int) -> jax.Array:
    targets = rewards + 0.95 * q.max(-1)[successors]
    medians = jnp.median(targets.reshape(*q.shape, k_m, -1).mean(-1), -1)
    return jnp.minimum(20.0, 1 / np.sqrt(rewards.shape[-1]) + medians)


def backups() -> None:
    rng, rows, states = np.random.default_rng(0), [], 2500
    model = pj.MDP.from_successors(*rollout.random_model(states, 4, 2))
    for k, k_m in (9, 3), (105, 21), (202, 101):
        successors = np.take_along_axis(np.asarray(model.next_state), rng.integers(2, size=(states, 4, k)), -1)
        rewards, q = rng.standard_t(3, successors.shape).astype(np.float32), jnp.asarray(rng.random((states, 4)))
        agent = pj.MedianPAC(k, k_m, 20.0, 0.01, 1.0, accumulate=True)
        s, a, _ = np.indices(successors.shape)
        dealt = [x.reshape(states, 4, k_m, -1).swapaxes(-1, -2).ravel() for x in (s, a, rewards, successors)]
        steps = {"jnp.median": partial(usual_backup, rewards=rewards, successors=successors, k_m=k_m)}
        for name, empty in ("counts", agent.init(model)), ("samples", agent.init(states, 4, 0.95)):
            steps[name] = partial(agent.backup, agent.fit(empty, *dealt, plan=False))
            np.testing.assert_allclose(steps[name](q), steps["jnp.median"](q), atol=1e-4)
        loops = {
            name: jax.jit(lambda q, f=f: jax.lax.fori_loop(0, 30, lambda _, q: f(q), q)) for name, f in steps.items()
        }
        best = race({name: partial(loop, q) for name, loop in loops.items()}, 3)[1]
        row = {"k": k, "k_m": k_m, "jnp.median, ns a state-action": f"{best['jnp.median'] / 30 / q.size * 1e9:.1f}"}
        rows.append(
            row | {f"× with {name}": f"{best['jnp.median'] / best[name]:.1f}" for name in ("counts", "samples")}
        )
    show("median-pac-backup", rows)


def medians() -> None:
    rows = []
    for k_m in 3, 8, 21, 32, 33, 101, 400:
        samples = jax.random.normal(KEY, (2**20 // k_m, 4 * k_m))
        usual = jax.jit(lambda x, k_m=k_m: jnp.median(x.reshape(len(x), k_m, 4).mean(-1), -1))
        first, best = race({"pacjax": partial(pj.median_of_means, samples, k_m), "usual": partial(usual, samples)}, 3)
        row = {"k_m": k_m, "median_of_means, ns": f"{best['pacjax'] / len(samples) * 1e9:.1f}"}
        rows.append(
            row | {"× jnp.median": f"{best['usual'] / best['pacjax']:.1f}", "first call, s": f"{first['pacjax']:.1f}"}
        )
    show("median-of-means", rows)


def larger(runs: int) -> None:
    sparse = pj.MDP.from_successors(*rollout.random_model(10_000, 4, 4))
    agent = pj.MedianPAC(6, 3, 20.0, 0.05, 0.5)
    rows = []
    with skipping("Taxi"):
        rows.append(_timed("Taxi-v4", endless("Taxi-v4", 0.95), pj.MedianPAC(3, 3, 20.0, 0.01, 0.0), 500, 200, runs, 0))
    rows.append(_timed("10,000 states", sparse, agent, 2, 10_000, runs, 0))
    rows.append(_timed("10,000 states", sparse, agent, 100, 10_000, runs, 9999))
    show("median-pac-larger", rows)


def _timed(name: str, model: pj.MDP, agent: Any, episodes: int, length: int, runs: int, delay: int) -> dict[str, Any]:
    start = time.perf_counter()
    result = pj.explore(model, agent, KEY, episodes, length, runs, delay=delay, checkpoints=2, progress=False)
    row = {"model": name, "runs": runs, "delay": delay, "steps a run": f"{result.steps.sum() / runs:,.0f}"}
    row["first call, s"] = f"{time.perf_counter() - start:.1f}"
    return row | {"greedy value": f"{result.greedy_value[:, -1].mean():.3f}", "optimal": f"{result.optimal_value:.3f}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ["gridworld"] if HEADLINE else ["gridworld", "backups", "medians", "larger"]
    parser.add_argument("parts", nargs="*", default=usual)
    parser.add_argument("--runs", type=int, default=128)
    options = parser.parse_args()
    parts = {"gridworld": partial(gridworld, options.runs), "larger": partial(larger, options.runs // 8)}
    for part in options.parts:
        (parts | {"backups": backups, "medians": medians})[part]()
