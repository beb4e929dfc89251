"""Timing and reporting shared by the benchmarks."""

import importlib.util
import os
import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
from tabulate import tabulate

import pacjax as pj
from pacjax._base.backend import cores

SHARED = Path(__file__).resolve().parents[2] / "shared"
CORPUS = Path(os.environ.get("PACJAX_CORPUS", SHARED / "corpus"))


def baseline(name: str) -> ModuleType:
    """A reference program from the folder PACJAX_BASELINES, by default ../shared/baselines."""
    path = Path(os.environ.get("PACJAX_BASELINES", SHARED / "baselines")) / f"{name}.py"
    spec = importlib.util.spec_from_file_location(f"baseline_{name}", path)
    if not path.exists() or spec is None or spec.loader is None:
        sys.exit(f"{path} is missing: set PACJAX_BASELINES to the folder of reference programs.")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def endless(name: str, discount: float = 0.99) -> pj.MDP:
    """A Gymnasium environment without its time limit, which is the problem that the peers solve."""
    import gymnasium

    return pj.from_gymnasium(gymnasium.make(name).unwrapped, discount)


def once(call: Callable[[], Any]) -> float:
    time.sleep(0.15)  # BLAS and Numba threads spin for a while after their own call
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def race(calls: dict[str, Callable[[], Any]], rounds: int = 5) -> tuple[dict[str, float], dict[str, float]]:
    """The seconds of each first call, and the best of later ones. Rounds interleave, to share any drift."""
    first = {name: once(call) for name, call in calls.items()}
    best = {name: once(call) for name, call in calls.items()}
    for _ in range(rounds - 1):
        # A call of several seconds averages its own noise.
        best = {name: best[name] if best[name] > 2 else min(best[name], once(call)) for name, call in calls.items()}
    return first, best


def show(rows: list[dict[str, Any]]) -> None:
    device = jax.devices()[0]
    versions = f"jax {jax.__version__}, Python {platform.python_version()}"
    print(f"\n{device.device_kind}, {cores()} CPU cores, {versions}\n")
    print(tabulate(rows, "keys", "github", disable_numparse=True, stralign="right"), flush=True)
