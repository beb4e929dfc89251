"""What `search` finds with its defaults on public POMDPs, and what it compiles.

`--against CHECKOUT` also times the first calls of another version.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from common import HEADLINE, public_file, show, skipping

import pacjax as pj

KEY = jax.random.key(0)
NODES = 10
TUNED = ["hallway.POMDP", "hallway2.POMDP", "TagAvoid.pomdp"]
"""The defaults were chosen on these and on the tiger problems."""
OTHERS = [
    "4x3.95.POMDP",
    "aloha.10.POMDP",
    "cheese.95.POMDP",
    "mini-hall2.POMDP",
    "mit.POMDP",
    "network.POMDP",
    "paint.95.POMDP",
    "rock_sample_5_4.v2.pomdp",
    "shuttle.95.POMDP",
    "tiger-grid.POMDP",
]


def quality(name: str) -> dict[str, str]:
    from pacjax._beliefs.solve import qmdp

    model = pj.load(public_file(name))
    start = pj.policies.sample(model, KEY, 1, nodes=NODES)[0]
    began = time.perf_counter()
    found = pj.search(model, start, KEY, progress=False)
    seconds = time.perf_counter() - began
    heuristic = pj.evaluate(model, qmdp(model), pj.Scenarios(KEY, 300), progress=False)
    return {
        "model": name.rpartition(".")[0],
        f"{NODES} nodes": f"{found.training_value:.4g}",
        "seconds": f"{seconds:.1f}",
        "QMDP": f"{heuristic.value:.3g} ± {heuristic.stderr:.1g}",
        "optimum": "" if found.optimum is None else "{:.4g} to {:.4g}".format(*found.optimum),
    }


def shop() -> tuple[Any, Any]:
    return pj.domains.inventory(), pj.policies.Function(pj.domains.reorder_rule, (5, 15))


def river() -> tuple[Any, Any]:
    return pj.domains.river_swim(), pj.policies.Softmax(np.zeros((6, 2)))


def tiger() -> tuple[Any, Any]:
    model = pj.domains.tiger()
    return model, pj.policies.sample(model, KEY, 1, nodes=5)[0]


CALLS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "a rule in a simulator": shop,
    "a table in an MDP": river,
    "a controller in a POMDP": tiger,
}


def first_calls(name: str, sweeps: bool) -> dict[str, str]:
    """In a process that has not searched yet."""
    model, start = CALLS[name]()
    search = pj.search
    programs = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: programs.append(seconds) if "backend_compile" in event else None
    )

    def timed(*settings: dict[str, Any]) -> str:
        programs.clear()
        began = time.perf_counter()
        for options in settings:
            search(model, start, KEY, progress=False, **options).summary()
        return f"{time.perf_counter() - began:.2f} ({len(programs)})"

    row = {"search for": name, "first call, s (programs)": timed({})}
    if sweeps:
        row["again"] = timed({})
        row["five more n, steps and δ"] = timed(
            *({"n": 50 * k, "steps": 10 * k, "delta": k / 100} for k in range(1, 6))
        )
    return row


def in_new_process(name: str, checkout: Path, *flags: str) -> dict[str, str]:
    settings = os.environ | {"PYTHONPATH": str(checkout), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    arguments = [sys.executable, __file__, "--call", name, *flags]
    done = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, env=settings, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--call", help=argparse.SUPPRESS)
    parser.add_argument("--sweeps", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        print(json.dumps(first_calls(options.call, options.sweeps)))
        return

    rows = []
    for name in CALLS:
        row = in_new_process(name, Path(pj.__file__).parents[1], "--sweeps")
        if options.against:
            row["its first call"] = in_new_process(name, options.against)["first call, s (programs)"]
        rows.append(row)
    show("search-first-call", rows)

    rows = []
    for name in TUNED if HEADLINE else TUNED + OTHERS:
        with skipping(name):
            rows.append(quality(name))
    show("search-quality", rows)


if __name__ == "__main__":
    main()
