"""POMDP files: solving beside SARSOP's recorded bounds, simulating controllers beside other loops, and loading."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from common import HEADLINE, once, public_file, race, show, skipping
from rivals.controllers import HORIZON, NODES, POLICIES, numba_loop, pomdp_py_loop, tables, usual_jax

import pacjax as pj


class Peer(NamedTuple):
    """SARSOP's bounds after 30 s on one thread of an EPYC, as recorded, and the lower bounds to time."""

    lower: float
    upper: float
    goals: tuple[float, ...]


SARSOP = {
    "hallway.POMDP": Peer(0.991, 1.209, goals=(0.991,)),
    "hallway2.POMDP": Peer(0.343, 0.906, goals=(0.343, 0.47)),
    "TagAvoid.pomdp": Peer(-6.20, -1.94, goals=(-6.37, -6.20)),  # It has -6.37 after 1 s.
}
SMALL = "tiger.95", "paint.95", "shuttle.95", "cheese.95", "4x4.95", "mini-hall2", "4x3.95", "network"


def first_solve(name: str, seconds: float) -> None:
    """Print a row for the first `solve` of this process, and for a simulation of its policy."""
    peer = SARSOP[name]
    model = pj.load(public_file(name))
    began = time.perf_counter()
    solution = pj.solve(model, seconds=seconds, progress=False)
    # Whatever the call took outside the solver's own clock counts toward every goal.
    times = solution.history.seconds + (time.perf_counter() - began - solution.history.seconds[-1])
    reached = [(goal, times[solution.history.lower >= goal]) for goal in peer.goals]

    began = time.perf_counter()
    simulated = jax.block_until_ready(pj.evaluate(model, solution.policy, pj.Scenarios(jax.random.key(0), 4096)))
    row = {
        "model": name,
        "lower bound reached": ", ".join(f"{goal} in {at[0]:.2f} s" for goal, at in reached if len(at)),
        f"bounds in {seconds:g} s": f"{solution.lower:.3f}, {solution.upper:.3f}",
        "SARSOP in 30 s": f"{peer.lower}, {peer.upper}",
        "vectors": f"{len(solution.policy.vectors):,}",
        "4,096 episodes": f"{simulated.value:.3f} ± {simulated.stderr:.3f} in {time.perf_counter() - began:.1f} s",
    }
    print(json.dumps(row))


def solving(seconds: float) -> None:
    rows = []
    for name in SARSOP:
        with skipping(name):
            public_file(name)
            command = [sys.executable, __file__, "--first-solve", name, "--seconds", str(seconds)]
            rows.append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
    show("pomdp-solving", rows)


def closing() -> None:
    rows = []
    for name in SMALL:
        with skipping(name):
            model = pj.load(public_file(f"{name}.POMDP"))
            began = time.perf_counter()
            solution = pj.solve(model, progress=False)
            row = {"model": name, "states": model.num_states, "seconds": f"{time.perf_counter() - began:.2f}"}
            rows.append(row | {"lower": f"{solution.lower:.5f}", "gap": f"{solution.gap:.1e}"})
    show("pomdp-closing", rows)


def controllers(name: str, stochastic: bool, n: int) -> dict[str, Any]:
    model, rng = pj.load(public_file(name)), np.random.default_rng(0)
    arrays, on_cpu = tables(model), jax.default_backend() == "cpu"
    own = [
        rng.dirichlet(np.ones(size), shape).astype(np.float32)
        if stochastic
        else rng.integers(size, size=shape, dtype=np.int32)
        for size, shape in ((model.num_actions, (POLICIES, NODES)), (NODES, (POLICIES, NODES, model.num_observations)))
    ]
    job = model, pj.policies.Controller(*own), pj.Scenarios(jax.random.key(0), n, HORIZON)
    calls = {"pacjax": partial(pj.evaluate, *job), "in jit": partial(jax.jit(pj.evaluate), *job)}
    calls["usual JAX"] = partial(usual_jax, *jax.device_put((arrays, *own)), n // 4)
    steps = {"usual JAX": POLICIES * (n // 4), "pomdp-py": 500}
    if on_cpu:
        calls |= {"Numba": numba_loop(arrays, *own, n, False), "Numba, early exit": numba_loop(arrays, *own, n, True)}
        with skipping("pomdp-py"):
            calls["pomdp-py"] = pomdp_py_loop(arrays, own[0][0], own[1][0], 500)
    first, best = race(calls, 3)
    ours = calls["pacjax"]()
    for rival in {"usual JAX", "Numba", "Numba, early exit"} & set(calls):
        assert abs((calls[rival]() - ours.value).mean()) < 10 * ours.stderr.mean(), rival
    rates = {rival: steps.get(rival, POLICIES * n) * HORIZON / seconds / 1e6 for rival, seconds in best.items()}
    row = {"model": name, "controllers": "stochastic" if stochastic else "deterministic"}
    row |= {rival: f"{rates[rival]:,.0f}" for rival in ("pacjax", "in jit")}
    row |= {f"× {rival}": f"{rates['pacjax'] / rates[rival]:,.1f}" for rival in list(calls)[2:]}
    return row | {"first call, s": f"{first['pacjax']:.1f}"}


def loading() -> None:
    program = "import sys, time, pacjax; load = pacjax.load; t = time.time(); load(sys.argv[1]); print(time.time() - t)"
    rows = []

    def measure(path: Path) -> None:
        cold = float(subprocess.run([sys.executable, "-c", program, path], capture_output=True, check=True).stdout)
        pj.load(path)
        row = {"file": path.name, "MB": f"{path.stat().st_size / 1e6:.2f}", "in a new process, s": f"{cold:.2f}"}
        rows.append(row | {"again, s": f"{once(partial(pj.load, path)):.2f}"})

    for name in "1d.noisy.POMDP", "TagAvoid.pomdp", "mit.POMDP", "boxPushingUAI07.dpomdp":
        with skipping(f"loading {name}"):
            measure(public_file(name))
    with tempfile.TemporaryDirectory() as folder:
        for size in 10_000, 100_000:
            lines = [
                f"T: * : {s} : {(s + 1) % size} 1\nO: * : {s} : {s % 7} 1\nR: 0 : {s} : * : * 2\n" for s in range(size)
            ]
            path = Path(folder) / f"ring{size}.POMDP"
            path.write_text(f"discount: 0.9 states: {size} actions: 4 observations: 7\n" + "".join(lines))
            measure(path)
    show("pomdp-loading", rows)


def simulating(n: int) -> None:
    rows = []
    for name in "hallway2.POMDP", "TagAvoid.pomdp":
        with skipping(f"controllers on {name}"):
            rows.extend(controllers(name, stochastic, n) for stochastic in ([False] if HEADLINE else [False, True]))
    show("pomdp-controllers", rows)


if __name__ == "__main__":
    usual = ["solving", "closing", "controllers"] if HEADLINE else ["solving", "closing", "controllers", "loading"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=usual)
    parser.add_argument("-n", type=int, default=2048, help="scenarios for the controllers")
    parser.add_argument("--seconds", type=float, default=6 if HEADLINE else 30, help="the solver's budget")
    parser.add_argument("--first-solve", metavar="FILE", help=argparse.SUPPRESS)
    options = parser.parse_args()
    parts = {
        "solving": partial(solving, options.seconds),
        "closing": closing,
        "controllers": partial(simulating, options.n),
        "loading": loading,
    }
    if options.first_solve:
        first_solve(options.first_solve, options.seconds)
    else:
        for part in options.parts:
            parts[part]()
