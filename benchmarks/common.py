"""Timing and reporting shared by the benchmarks."""

import contextlib
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
from tabulate import tabulate

import pacjax as pj
from pacjax._base.backend import cores

# Whether to run the short set whose tables stand in docs/performance.md. Scripts' own parsers never see the flag.
HEADLINE = "--headline" in sys.argv
if HEADLINE:
    sys.argv.remove("--headline")

POMDP_FILES = "https://github.com/JuliaPOMDP/POMDPFiles.jl, in test or test/sources"
OTHER_SOURCES = {
    "TagAvoid.pomdp": "https://github.com/trey0/zmdp, as pomdpModels/tagAvoid-orig.pomdp",
    "boxPushingUAI07.dpomdp": "https://github.com/MADPToolbox/MADP, as problems/boxPushingUAI07.dpomdp.gz",
}


class MissingFile(FileNotFoundError):
    """A case needs a public file that is not on this machine."""


def public_file(name: str) -> Path:
    """The file of this name anywhere in the folder PACJAX_CORPUS. Call it within `skipping`."""
    folder = os.environ.get("PACJAX_CORPUS")
    found = sorted(Path(folder).rglob(name)) if folder else []
    if not found:
        source = OTHER_SOURCES.get(name, POMDP_FILES)
        raise MissingFile(f"it needs {name}. Get it from {source}, and set PACJAX_CORPUS to its folder")
    return found[0]


@contextlib.contextmanager
def skipping(case: str) -> Iterator[None]:
    """Leave out a case that needs a public file or a package that is not here, and say how to get it."""
    try:
        yield
    except MissingFile as error:
        print(f"Skipped {case}: {error}.", flush=True)
    except ModuleNotFoundError as error:
        if error.name is None or error.name.partition(".")[0] in ("pacjax", "rivals"):
            raise
        print(f'Skipped {case}: it needs the package {error.name}. See pip install ".[benchmark]".', flush=True)


def endless(name: str, discount: float = 0.99) -> pj.MDP:
    """A Gymnasium environment without its time limit, which is the problem that the peers solve."""
    import gymnasium

    return pj.from_gymnasium(gymnasium.make(name).unwrapped, discount)


def once(call: Callable[[], Any], burst: float = 0) -> float:
    """The seconds of a call. A short one is repeated for `burst` seconds, and the best counts."""
    time.sleep(0.15)  # BLAS and Numba threads spin for a while after their own call
    times = []
    while not times or sum(times) < burst:
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return min(times)


def race(
    calls: dict[str, Callable[[], Any]], rounds: int = 5, burst: float = 0
) -> tuple[dict[str, float], dict[str, float]]:
    """The seconds of each first call, and the best of later ones. Rounds interleave, to share any drift."""
    first = {name: once(call) for name, call in calls.items()}
    best = {name: once(call, burst) for name, call in calls.items()}
    for _ in range(rounds - 1):
        for name, call in calls.items():
            if best[name] < 2:  # A call of several seconds averages its own noise.
                best[name] = min(best[name], once(call, burst))
    return first, best


def show(name: str, rows: list[dict[str, Any]]) -> None:
    """Print a table with its hardware and versions. Under headline.py it also goes to the page, as table `name`."""
    if not rows:
        return
    table = tabulate(rows, "keys", "github", disable_numparse=True, stralign="right")
    text = f"{table}\n\n{_machine()}.\n"
    print(f"\n{name}\n\n{text}", flush=True)
    if folder := os.environ.get("PACJAX_TABLES"):
        Path(folder, f"{name}.md").write_text(text, "utf-8")


def _machine() -> str:
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = named[1]
    hardware = f"{cores()} cores of {processor}"
    if jax.default_backend() != "cpu":
        hardware = f"{jax.devices()[0].device_kind} and {hardware}"
    return f"Measured on {hardware}, with jax {jax.__version__} and Python {platform.python_version()}"
