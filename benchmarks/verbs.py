"""Every verb, on every kind of model and policy, small and large, beside its fastest peer where it has one.

Each case runs in a new process, which gives its first call and peak memory. Words pick the cases to run.
With --against, each also runs on another checkout of pacjax, to show what a change gains or loses.
With --headline it shows only what the compiler costs: first calls, sweeps of a setting, and commands run twice.
"""

import argparse
import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from common import HEADLINE, endless, once, public_file, race, show, skipping
from scipy import sparse

import pacjax as pj
from pacjax import policies
from pacjax.domains import garnet

KEY = jax.random.key(0)


class Case(NamedTuple):
    call: partial
    """Its positional arguments are traced in the test under jit."""
    peers: Callable[[Any], dict[str, Callable[[], Any]]] = lambda peers: {}
    jits: bool = True


def tabular(model: pj.MDP, count: int, n: int, horizon: int = 100, rows: Any = None) -> Case:
    batch = policies.sample(model, KEY, count)

    def rivals(peers: Any) -> dict[str, Any]:
        table, (moves, rewards) = np.asarray(batch.probabilities), rows or peers.rows_of(model)
        calls = {"Numba, by episode": peers.episode_loop(moves, rewards, float(model.discount), table, n, horizon)}
        if rows is None and not model.terminates:
            from rivals import rollout as reference

            arrays = np.asarray(model.next_state), np.asarray(model.probability), rewards[:, 0].astype(np.float32)
            calls["Numba, branch-free"] = reference.tuned_numba(arrays, table, n, horizon)
            if count * n * horizon <= 10**8:
                calls["usual JAX"] = partial(
                    reference.usual_jax, jax.device_put(arrays), batch.probabilities, n, horizon
                )
        return calls

    return Case(partial(pj.evaluate, model, batch, pj.Scenarios(KEY, n, horizon)), rivals)


def one_wide_row() -> Case:
    base = garnet(10_000, 4, 2)
    row = np.arange(40_000).repeat(2)
    moves = sparse.csr_array((np.ravel(base.probability).astype(float), (row, np.ravel(base.next_state))))
    moves = sparse.vstack([sparse.csr_array(np.full((1, 10_000), 1e-4)), moves[1:]]).tocsr()
    rewards = np.asarray(base.expected_reward)
    return tabular(pj.from_sparse(moves, rewards), 256, 2048, rows=(moves, rewards))


def ending_early() -> Case:
    base = garnet(100, 4, 3)
    chances = np.concatenate([0.95 * np.asarray(base.probability), np.full((100, 4, 1), 0.05)], -1)
    later, ends = np.pad(base.next_state, [(0, 0), (0, 0), (0, 1)]), np.broadcast_to(np.arange(4) == 3, chances.shape)
    return tabular(pj.MDP.from_successors(later, chances, base.rewards, 0.99, terminal=ends), 256, 16_384, 1000)


def exact(model: pj.MDP, count: int) -> Case:
    batch = policies.sample(model, KEY, count)
    return Case(
        partial(pj.exact_value, model, batch),
        lambda peers: peers.evaluators(model, np.asarray(batch.probabilities, float)),
    )


def solved(model: pj.MDP) -> Case:
    return Case(partial(pj.solve, model), lambda peers: peers.solvers(model))


def simulated(model: Any, make: Callable[[Any], Any], verb: Any = pj.evaluate, n: int = 2048) -> Case:
    return Case(partial(verb, model, make(model), pj.Scenarios(KEY, n, 100)))


def random(count: int, **options: Any) -> Callable[[Any], Any]:
    return lambda model: policies.sample(model, KEY, count, **options)


def keyed(verb: Any, model: Any, make: Callable[[Any], Any], jits: bool = True, **options: Any) -> Case:
    batch = make(model)
    return Case(partial(lambda key: verb(model, batch, key, **options), KEY), jits=jits)


def corpus(name: str) -> Any:
    return pj.load(public_file(name))


def profiles(game: pj.MarkovGame) -> Any:
    return policies.Profile(*(random(16)(game.player(seat)) for seat in range(2)))


def networks(model: Any) -> Any:
    return policies.sample(lambda key: policies.Categorical(eqx.nn.MLP("scalar", 2, 16, 1, key=key)), KEY, 16)


def recurrent(model: Any) -> Any:
    def cell(weights: jax.Array, memory: jax.Array, seen: jax.Array) -> tuple[jax.Array, jax.Array]:
        memory = jax.numpy.tanh(weights[:8] @ memory + weights[8 + seen])
        return memory[:3], memory

    return policies.Recurrent(cell, np.zeros(8), jax.random.normal(KEY, (16, 11, 8)), batch_ndim=1, logits=True)


def levels(model: Any) -> Any:
    return policies.grid(lambda *s: policies.Function(pj.domains.reorder_rule, s), np.arange(20), np.arange(20, 40))


def identified() -> Case:
    model, scenarios = garnet(), pj.Scenarios(KEY, 2048, 100)
    batch = random(256)(model)
    return Case(partial(pj.identify, model, batch, scenarios, pj.returns(model, batch[0], scenarios)))


def first_of(make: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda model: make(model).reshape(-1)[0]


tiger = pj.domains.tiger
lake = partial(endless, "FrozenLake8x8-v1")
agent = pj.MedianPAC(105, 21, 5000.0, 0.01, 50.0, accumulate=True)
CASES: dict[str, Callable[[], Case]] = {
    "evaluate: 4 policies, n = 16": lambda: tabular(garnet(25, 4, 2), 4, 16, 20),
    "evaluate: 256 policies, n = 2,048": lambda: tabular(garnet(1000, 4, 8), 256, 2048),
    "evaluate: ten times the policies": lambda: tabular(garnet(1000, 4, 8), 2560, 2048),
    "evaluate: ten times the scenarios": lambda: tabular(garnet(1000, 4, 8), 256, 20_480),
    "evaluate: ten times the horizon": lambda: tabular(garnet(1000, 4, 8), 256, 2048, 1000),
    "evaluate: 1 policy, n = 1,000,000": lambda: tabular(garnet(), 1, 10**6),
    "evaluate: 100,000 policies, n = 64": lambda: tabular(garnet(25, 4, 4), 100_000, 64),
    "evaluate: 1,000,000 states": lambda: tabular(garnet(10**6), 8, 65_536),
    "evaluate: one row of 10,000": one_wide_row,
    "evaluate: horizon 100,000": lambda: tabular(garnet(), 16, 64, 100_000),
    "evaluate: episodes of 20 in 1,000 steps": ending_early,
    "evaluate: induced chain": lambda: simulated(pj.InducedChain(garnet()), random(256)),
    "evaluate: mixtures": lambda: simulated(
        garnet(), lambda m: policies.Mixture(random(3)(m), policies.simplex_grid(3, 21))
    ),
    "evaluate: Pareto rewards": lambda: simulated(pj.domains.noisy_chain(), random(256)),
    "evaluate: average reward": lambda: simulated(pj.AverageReward(garnet()), lambda m: random(256)(m.model)),
    "evaluate: hallway2, controllers": lambda: simulated(corpus("hallway2.POMDP"), random(256, nodes=10)),
    "evaluate: tiger, recurrent": lambda: simulated(tiger(), recurrent),
    "evaluate: tiger, alpha vectors": lambda: simulated(
        tiger(), lambda m: policies.AlphaVectors(m, [[0, 0], [-9, 1], [1, -9]], [0, 1, 2])
    ),
    "evaluate: game, profiles": lambda: simulated(pj.domains.fishery(), profiles),
    "evaluate: simulator, 4 rules, n = 16": lambda: simulated(pj.domains.inventory(), lambda m: levels(m)[0, :4], n=16),
    "evaluate: simulator, rules": lambda: simulated(pj.domains.inventory(), levels),
    "evaluate: simulator, networks": lambda: simulated(pj.domains.noisy_corridor(), networks),
    "returns: 256 policies": lambda: simulated(garnet(), random(256), pj.returns),
    "rollout: 16 policies": lambda: simulated(garnet(), random(16), pj.rollout),
    "exact_value: 25 states, 1 policy": lambda: exact(garnet(25), 1),
    "exact_value: FrozenLake8x8, 1,000 policies": lambda: exact(lake(), 1000),
    "exact_value: Taxi, 64 policies": lambda: exact(endless("Taxi-v4"), 64),
    "exact_value: 10,000 states, 64 policies": lambda: exact(garnet(10_000), 64),
    "exact_value: 1,000,000 states, 1 policy": lambda: exact(garnet(10**6), 1),
    "exact_value: hallway2, controllers": lambda: Case(
        partial(pj.exact_value, m := corpus("hallway2.POMDP"), random(16, nodes=5)(m))
    ),
    "solve: 25 states": lambda: solved(garnet(25)),
    "solve: FrozenLake8x8": lambda: solved(lake()),
    "solve: Taxi": lambda: solved(endless("Taxi-v4")),
    "solve: 10,000 states": lambda: solved(garnet(10_000)),
    "solve: 100,000 states, discount 0.99": lambda: solved(garnet(100_000, discount=0.99)),
    "solve: 1,000,000 states": lambda: solved(garnet(10**6)),
    "error_curve: 256 policies": lambda: keyed(pj.error_curve, garnet(), random(256), repetitions=8),
    "certify: 4 policies, n = 16": lambda: keyed(pj.certify, garnet(25), random(4), n=16),
    "certify: 256 policies, n = 10,000": lambda: keyed(pj.certify, garnet(), random(256)),
    "certify: to ε = 0.05": lambda: keyed(pj.certify, garnet(), random(256), False, epsilon=0.05),
    "certify_nash: 16 by 16": lambda: keyed(pj.certify_nash, pj.domains.fishery(), profiles, index=(0, 0)),
    "select: 1,000 policies": lambda: keyed(pj.select, garnet(), random(1000), False, epsilon=0.05),
    "identify: 256 policies": identified,
    "search: FrozenLake8x8": lambda: keyed(pj.search, lake(), first_of(random(1))),
    "search: tiger, 5 nodes": lambda: keyed(pj.search, tiger(), first_of(random(1, nodes=5))),
    "search: cheese, 8 nodes": lambda: keyed(pj.search, corpus("cheese.95.POMDP"), first_of(random(1, nodes=8))),
    "search: inventory": lambda: keyed(pj.search, pj.domains.inventory(), first_of(levels)),
    "explore: 1 run of 1,000 steps": lambda: keyed(
        pj.explore, pj.domains.jackpot_gridworld(), lambda m: agent, episodes=1, runs=1
    ),
    "explore: 128 runs of 40,000 steps": lambda: keyed(
        pj.explore, pj.domains.jackpot_gridworld(), lambda m: agent, runs=128
    ),
}
COMMANDS = [
    "evaluate tiger --policies 1 -n 100",
    "curve river_swim",
    "certify FrozenLake8x8-v1",
    "select inventory --policies 400 --epsilon 1",
    "search tiger",
    "explore jackpot_gridworld",
]
MORE_COMMANDS = ["solve tiger", "evaluate Taxi-v4", "curve FrozenLake8x8-v1 --policies 1000"]

SWEEPS = {
    "n": [1000, 100, 200, 300, 500, 700, 1500, 2500, 5000, 10_000],
    "horizon": [100, 10, 20, 35, 50, 75, 120, 150, 200, 300],
    "policies": [64, 2, 5, 10, 20, 37, 50, 100, 150, 256],
    "delta": [0.05, 0.3, 0.2, 0.1, 0.03, 0.01, 1e-3, 1e-4, 1e-6, 1e-9],
    "epsilon": [0.3, 1.0, 0.8, 0.6, 0.5, 0.4, 0.25, 0.2, 0.15, 0.1],
}
"""Each setting's value in a first call, and nine more."""


class Verb(NamedTuple):
    call: Callable[[Any, Any, argparse.Namespace], Any]
    """Of a model, a batch and the settings."""
    sweeps: tuple[str, ...]
    model: Callable[[], Any] = garnet
    batch: Callable[[Any, int], Any] = lambda model, count: policies.sample(model, KEY, count)


def certified(model: Any, batch: Any, at: argparse.Namespace, **options: Any) -> Any:
    return pj.certify(model, batch, KEY, at.n, at.delta, horizon=at.horizon, **options)


def order_up_to(model: Any, count: int) -> Any:
    return policies.Function(
        pj.domains.reorder_rule, (np.arange(count) % 20, 20 + np.arange(count) // 20), batch_ndim=1
    )


SIZES = "n", "horizon", "policies"
VERBS = {
    "evaluate": Verb(lambda model, batch, at: pj.evaluate(model, batch, pj.Scenarios(KEY, at.n, at.horizon)), SIZES),
    "certify": Verb(certified, (*SIZES, "delta")),
    "certify, simulator": Verb(certified, (*SIZES, "delta"), pj.domains.inventory, order_up_to),
    "certify, quantile": Verb(lambda *given: certified(*given, measure=pj.measures.Quantile(0.9)), (*SIZES, "delta")),
    "certify to ε": Verb(
        lambda model, batch, at: pj.certify(model, batch, KEY, delta=at.delta, epsilon=at.epsilon),
        ("policies", "delta", "epsilon"),
    ),
    "select": Verb(
        lambda model, batch, at: pj.select(model, batch, KEY, at.epsilon, at.delta), ("policies", "delta", "epsilon")
    ),
    "error_curve": Verb(
        lambda model, batch, at: pj.error_curve(model, batch, KEY, [at.n // 10, at.n], 2, horizon=at.horizon), SIZES
    ),
    "certify_nash": Verb(
        lambda game, batch, at: pj.certify_nash(game, batch, KEY, at.n, horizon=at.horizon, index=(0, 0)),
        ("n", "horizon"),
        pj.domains.fishery,
        lambda game, count: profiles(game),
    ),
    "identify": Verb(
        lambda model, batch, at: pj.identify(model, batch, pj.Scenarios(KEY, at.n, at.horizon), np.full(at.n, 5.0)),
        ("n", "policies"),
    ),
    "plan": Verb(lambda model, batch, at: pj.plan(model, batch, at.epsilon, at.delta), ("policies", "epsilon")),
}
HEADLINE_VERBS = ["evaluate", "certify", "certify, simulator", "certify to ε", "select", "error_curve"]


def least(call: Callable[[], Any]) -> float:
    """Seconds for a call that is too short to time after a pause."""
    times = []
    for _ in range(200):
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def measure(name: str, with_peers: bool) -> dict[str, str]:
    case = CASES[name]()
    first = once(case.call)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    calls: dict[str, Any] = {"eager": case.call}
    if case.jits:
        calls["jit"] = partial(jax.jit(case.call.func), *case.call.args)
    rivals = {}
    if with_peers:
        import peers

        rivals = case.peers(peers)
    best = race(calls | rivals, 2)[1]
    best = {label: least((calls | rivals)[label]) if seconds < 0.005 else seconds for label, seconds in best.items()}
    row = {
        "case": name,
        "eager, ms": f"{1e3 * best['eager']:,.4g}" if best["eager"] < 1 else f"{1e3 * best['eager']:,.0f}",
    }
    row["in jit"] = f"{best['jit'] / best['eager']:.1f}×" if case.jits else ""
    row |= {"first call, s": f"{first:.1f}", "peak, MiB": f"{peak:,.0f}"}
    rival = min(rivals, key=best.__getitem__, default="")
    return row | {"fastest peer": rival, "× peer": f"{best[rival] / best['eager']:.1f}" if rival else ""}


def first_call(name: str, with_sweeps: bool) -> dict[str, str]:
    """What a verb compiles in its first call, and then in nine more of each sweep. Tracing counts as compiling."""
    verb = VERBS[name]
    model = verb.model()
    usual = {setting: values[0] for setting, values in SWEEPS.items()}
    events: list[tuple[str, float]] = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, seconds, **_: events.append((event, seconds)))

    def prepared(**changes: float) -> Callable[[], Any]:
        settings = argparse.Namespace(**usual | changes)
        return partial(verb.call, model, jax.block_until_ready(verb.batch(model, settings.policies)), settings)

    def compiling() -> float:
        return sum(seconds for event, seconds in events if event.startswith("/jax/core/compile/"))

    call = prepared()
    events.clear()
    first = once(call)
    programs = sum(event.endswith("backend_compile_duration") for event, _ in events)
    row = {"verb": name, "programs": str(programs), "first call, s": f"{first:.2f}"}
    row["second, ms"] = f"{1e3 * once(call):.0f}"
    row |= dict.fromkeys(SWEEPS, "")
    for setting in verb.sweeps if with_sweeps else ():
        calls = [prepared(**{setting: value}) for value in SWEEPS[setting][1:]]
        events.clear()
        jax.block_until_ready([call() for call in calls])
        row[setting] = f"{compiling() / first:.1f}×"
    return row


def in_new_process(name: str, *flags: str, checkout: Path | None = None) -> dict[str, str]:
    arguments = [sys.executable, __file__, "--case", name, *flags]
    done = subprocess.run(arguments, capture_output=True, text=True, env=environment(checkout))
    *skipped, last = done.stdout.splitlines() or [""]
    if done.returncode or not last.startswith("{"):
        print(f"{name}:", *skipped, last, done.stderr[-600:], file=sys.stderr)
        return {}
    return json.loads(last)


def environment(checkout: Path | None = None) -> dict[str, str]:
    """With no cache of the user's, which would hide the compiler."""
    settings = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    return settings | {"PYTHONPATH": str(checkout or Path(__file__).resolve().parents[1])}


def table(names: list[str], flags: list[str], against: Path | None) -> list[dict[str, str]]:
    rows = []
    for name in names:
        row = in_new_process(name, *flags)
        if row and against:
            other = in_new_process(name, "--no-peers", "--no-sweeps", checkout=against)
            row |= {column: f"{row[column]} ({text})" for column, text in other.items() if text not in ("", name)}
        if row:
            rows.append(row)
            print(*row.values(), sep=" | ", file=sys.stderr, flush=True)
    return rows


def commands(lines: list[str]) -> list[dict[str, str]]:
    """Each command's first run, on an empty cache, and its second. The package has its bytecode, as pip leaves it."""
    with tempfile.TemporaryDirectory() as folder:
        compileall.compile_dir(shutil.copytree(Path(pj.__file__).parent, Path(folder, "pacjax")), quiet=1)

        def row(line: str) -> dict[str, str]:
            arguments = [sys.executable, "-m", "pacjax", *line.split()]
            settings = environment(Path(folder)) | {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=folder)}
            run = partial(subprocess.run, arguments, cwd=folder, env=settings, capture_output=True, check=True)
            return {"command": f"pacjax {line}", "first run, s": f"{once(run):.1f}", "second, s": f"{once(run):.1f}"}

        return list(map(row, lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--no-sweeps", action="store_true")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="show its figures in brackets")
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case in VERBS:
        print(json.dumps(first_call(options.case, not options.no_sweeps)))
        return
    if options.case:
        with skipping(options.case):
            print(json.dumps(measure(options.case, not options.no_peers)))
        return

    def picked(names: Iterable[str], kind: str) -> list[str]:
        return [name for name in names if any(word in f"{kind} {name}" for word in options.words)]

    flags = ["--no-peers"] * options.no_peers + ["--no-sweeps"] * options.no_sweeps
    show("first-calls", table(picked(HEADLINE_VERBS if HEADLINE else VERBS, "first"), flags, options.against))
    lines = COMMANDS if HEADLINE else COMMANDS + MORE_COMMANDS
    show("commands", commands(picked(lines, "command")))
    if not HEADLINE:
        show("verbs", table(picked(CASES, "case"), flags, options.against))


if __name__ == "__main__":
    main()
