"""`pj.evaluate` beside JAX as users write it, threaded Numba and QuantEcon, in million transitions a second.

Every rival gets its tables ready-made, outside the timing, as pacjax does. For deterministic policies
the rivals skip the draw of an action too.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from common import HEADLINE, race, show, skipping
from rivals import chains, rollout

import pacjax as pj

HORIZON = 100
KINDS = ("stochastic", "deterministic")


class Case(NamedTuple):
    states: int
    actions: int
    successors: int
    policies: int
    n: int


CASES = [
    Case(25, 4, 2, 256, 2048),
    Case(25, 4, 2, 10_000, 128),
    Case(100, 4, 64, 256, 2048),
    Case(100, 4, 64, 10_000, 128),
    Case(1000, 4, 8, 256, 2048),
    Case(1000, 4, 8, 10_000, 128),
    Case(1000, 4, 64, 256, 2048),
    Case(100_000, 4, 2, 256, 2048),
    Case(100_000, 4, 8, 256, 2048),
    Case(100_000, 4, 64, 256, 2048),
    Case(25, 4, 2, 1, 200_000),
    Case(1000, 4, 8, 1, 200_000),
    Case(1000, 4, 8, 16, 20_000),
]
HEADLINE_CASES = [0, 2, 4, 7]


class Entrant(NamedTuple):
    call: Callable[[], Any]
    episodes: int


def fresh_case(rng: np.random.Generator) -> Case:
    """A shape that nothing was tuned to, with about as many episodes as the listed ones."""

    def between(low: int, high: int) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    policies = between(256, 2000)
    return Case(between(20, 2000), between(2, 6), between(2, 20), policies, 2**19 // policies)


def entrants(case: Case, arrays: Any, table: np.ndarray, kind: str) -> dict[str, Entrant]:
    if kind == "deterministic":
        own = table.argmax(-1).astype(np.int32)
        policies = pj.policies.Deterministic(own)
        usual_jax, numba = chains.usual_jax_deterministic, chains.numba_deterministic
        first_policy = np.eye(case.actions)[own[0]]
    else:
        own = table
        policies = pj.policies.Tabular(own)
        usual_jax, numba = rollout.usual_jax, rollout.tuned_numba
        first_policy = own[0]
    model = pj.MDP.from_successors(*arrays, discount=rollout.DISCOUNT)
    scenarios = pj.Scenarios(jax.random.key(0), case.n, HORIZON)
    episodes = case.policies * case.n
    on_cpu = jax.default_backend() == "cpu"
    # On wide rows one call of the usual JAX would take seconds, so there it gets fewer scenarios.
    fewer = case.n // 8 if HEADLINE and on_cpu and case.successors > 16 else case.n
    found = {
        "pacjax": Entrant(partial(pj.evaluate, model, policies, scenarios), episodes),
        "in jit": Entrant(partial(jax.jit(pj.evaluate), model, policies, scenarios), episodes),
        "usual JAX": Entrant(partial(usual_jax, *jax.device_put((arrays, own)), fewer, HORIZON), case.policies * fewer),
    }
    if on_cpu:
        found["Numba"] = Entrant(numba(arrays, own, case.n, HORIZON), episodes)
    if on_cpu and not HEADLINE:
        with skipping("QuantEcon"):
            n = max(case.n, 20_000)
            found["QuantEcon"] = Entrant(chains.quantecon_one_policy(arrays, first_policy, n, HORIZON), n)
    return found


def compare(case: Case, field: dict[str, Entrant], rounds: int) -> dict[str, str]:
    first, best = race({name: entrant.call for name, entrant in field.items()}, rounds, burst=0.15)
    rates = {name: field[name].episodes * HORIZON / seconds / 1e6 for name, seconds in best.items()}
    eager = rates.pop("pacjax")
    in_jit = rates.pop("in jit")
    row = {name: f"{size:,}" for name, size in zip(("S", "A", "B", "policies", "n"), case, strict=True)}
    row |= {"pacjax": f"{eager:,.0f}", "in jit": f"{in_jit:,.0f}"}
    row |= {f"× {rival}": f"{eager / rate:.1f} ({in_jit / rate:.1f})" for rival, rate in rates.items()}
    return row | {"first call, s": f"{first['pacjax']:.1f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    listed = HEADLINE_CASES if HEADLINE else range(len(CASES))
    parser.add_argument("--cases", type=int, nargs="*", default=listed, help="positions in CASES")
    parser.add_argument("--fresh", type=int, default=1 if HEADLINE else 4, help="how many shapes to draw at random")
    parser.add_argument("--seed", type=int, default=0, help="for those shapes")
    parser.add_argument("--rounds", type=int, default=2 if HEADLINE else 3)
    parser.add_argument("--scale", type=int, default=1, help="multiply the scenarios, to fill a GPU")
    options = parser.parse_args()

    rng = np.random.default_rng(options.seed)
    cases = [CASES[position] for position in options.cases] + [fresh_case(rng) for _ in range(options.fresh)]
    rows = {kind: [] for kind in KINDS}
    for case in cases:
        case = case._replace(n=case.n * options.scale)
        arrays = rollout.random_model(case.states, case.actions, case.successors)
        table = rollout.random_policies(case.policies, case.states, case.actions)
        for kind in KINDS:
            rows[kind].append(compare(case, entrants(case, arrays, table, kind), options.rounds))
            print(kind, *rows[kind][-1].values(), sep=" | ", file=sys.stderr)
    for kind in KINDS:
        show(f"tables-{kind}", rows[kind])


if __name__ == "__main__":
    main()
