"""What each command does."""

import contextlib
import dataclasses
import itertools
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

import pacjax as pj
from pacjax._base import report
from pacjax._cli.inputs import horizon_of, load_model, load_policies, named_policy, sampled
from pacjax._cli.main import BOUNDS, METHODS
from pacjax._exact.product import dynamics
from pacjax._exact.value import has_exact_value


@dataclasses.dataclass
class Outcome:
    """Reports to draw on one pair of axes, by legend label, and the text and table that go with them."""

    pictures: dict[str | None, report.AbstractReport]
    summary: str
    table: report.Table


def run(options: Namespace) -> None:
    command = {function.__name__: function for function in (curve, evaluate, certify, select, search, explore)}
    several = getattr(options, "noise", "") == "both" or len(getattr(options, "agent", ())) > 1
    if several and any(path.suffix.lower() == ".npz" for path in options.out or ()):
        raise ValueError("A .npz file holds one result, and this command compares several. Write .csv or .json.")
    with pj.checkpoint(options.checkpoint) if options.checkpoint else contextlib.nullcontext():
        outcome = command[options.command](
            options, load_model(options), *jax.random.split(jax.random.key(options.seed))
        )
    paths = options.out or unused_names(options.command)
    try:
        write(outcome, paths, Path(options.model).name)
    finally:  # last, so that a closed pipe loses no file, and always, so that a full disk loses no result
        print(f"{outcome.summary}\n{report.render(outcome.table, 'simple')}")
    print(*(f"Wrote {path}" for path in paths), sep="\n")


def write(outcome: Outcome, paths: list[Path], title: str) -> None:
    for path in paths:
        if path.suffix.lower() in (".csv", ".json"):
            report.save(outcome.table, outcome.summary, path)
        elif path.suffix.lower() == ".npz":
            pj.save(next(iter(outcome.pictures.values())), path)
        else:
            from matplotlib.figure import Figure

            figure = Figure(layout="constrained")
            figure.suptitle(report.literal(title))
            ax = figure.add_subplot()
            for label, result in outcome.pictures.items():
                result.plot(ax, label=label)
            figure.savefig(path, dpi=130)


def unused_names(command: str) -> list[Path]:
    suffixes = ["npz"] * (command in ("select", "search")) + ["png", "csv"]
    stems = itertools.chain([command], (f"{command}-{number}" for number in itertools.count(2)))
    names = ([Path(f"{stem}.{suffix}") for suffix in suffixes] for stem in stems)
    return next(paths for paths in names if not any(path.exists() for path in paths))


def alone(result: report.AbstractReport) -> Outcome:
    return Outcome({None: result}, result.summary(), result.table())


def side_by_side(reports: Mapping[str, report.AbstractReport], shared: str) -> report.Table:
    """One table of several, whose other columns are told apart by a prefix."""
    return {
        name if name == shared or len(reports) == 1 else f"{prefix}_{name}": column
        for prefix, result in reports.items()
        for name, column in result.table().items()
    }


def curve(options: Namespace, model: Any, policy_key: PRNGKeyArray, key: PRNGKeyArray) -> Outcome:
    horizon = horizon_of(options, model)
    job = sampled(options, model), load_policies(options, model, policy_key), key, options.sizes, options.repetitions
    kinds = ["common", "independent"] if options.noise == "both" else [options.noise]
    curves = {kind: pj.error_curve(*job, horizon=horizon, common=kind == "common") for kind in kinds}
    pictures: dict[Any, Any] = {f"{kind} noise, slope {result.slope:.2f}": result for kind, result in curves.items()}
    return Outcome(pictures, "\n".join(result.summary() for result in curves.values()), side_by_side(curves, "n"))


def evaluate(options: Namespace, model: Any, policy_key: PRNGKeyArray, key: PRNGKeyArray) -> Outcome:
    scenarios = pj.Scenarios(key, options.n, horizon_of(options, model))
    policies = load_policies(options, model, policy_key)
    result = pj.evaluate(sampled(options, model), policies, scenarios)
    table = result.table()
    if has_exact_value(model, policies):
        table["exact"] = np.ravel(pj.exact_value(model, policies, scenarios.horizon))
        if model.discount < 1:
            table["exact_untruncated"] = np.ravel(pj.exact_value(model, policies))
    return Outcome({None: result}, result.summary(), table)


def given_horizon(options: Namespace, model: Any) -> int | None:
    """`--horizon`, which only a discount of 1 requires."""
    return horizon_of(options, model) if model.discount == 1 else options.horizon


def certify(options: Namespace, model: Any, policy_key: PRNGKeyArray, key: PRNGKeyArray) -> Outcome:
    job = sampled(options, model), load_policies(options, model, policy_key), key, options.n, options.delta
    baseline = options.baseline and named_policy(options.baseline, options, model)
    method = options.method and getattr(pj.bounds, BOUNDS[options.method])()
    horizon = given_horizon(options, model)
    return alone(pj.certify(*job, epsilon=options.epsilon, baseline=baseline, method=method, horizon=horizon))


def select(options: Namespace, model: Any, policy_key: PRNGKeyArray, key: PRNGKeyArray) -> Outcome:
    job = sampled(options, model), load_policies(options, model, policy_key), key, options.epsilon, options.delta
    return alone(pj.select(*job, horizon=given_horizon(options, model)))


def search(options: Namespace, model: Any, policy_key: PRNGKeyArray, key: PRNGKeyArray) -> Outcome:
    if options.nodes is None and isinstance(model, pj.POMDP | pj.MarkovGame):
        options.nodes = 8 if isinstance(model, pj.POMDP) else 3
    settings = {name: getattr(options, name) for name in ("restarts", "steps", "n", "held_out", "delta")}
    method = options.method and getattr(pj.methods, METHODS[options.method])()
    start, horizon = load_policies(options, model, policy_key), given_horizon(options, model)
    return alone(pj.search(model, start, key, method=method, horizon=horizon, fresh=not options.fixed, **settings))


def explore(options: Namespace, model: Any, policy_key: PRNGKeyArray, key: PRNGKeyArray) -> Outcome:
    if not model.is_tabular:
        raise ValueError("From the command line, exploration needs a tabular model.")
    if model.discount == 1:
        raise ValueError("Exploration needs a --discount below 1.")
    mdp = dynamics(model)
    rewards = model.sign * np.asarray(mdp.outcome_reward)[np.asarray(mdp.probability) > 0] / (1 - float(mdp.discount))
    q_max = max(rewards.max(), 0) if options.q_max is None else options.q_max
    scale = abs(q_max) or np.abs(rewards).max() or 1
    epsilon_a = scale / 500_000 if options.epsilon_a is None else options.epsilon_a
    epsilon_b = scale / 100 if options.epsilon_b is None else options.epsilon_b
    numbers = q_max, epsilon_a, epsilon_b
    makers = {
        "median": lambda: pj.MedianPAC(options.k, options.k_m, *numbers, accumulate=not options.fresh),
        "average": lambda: pj.MedianPAC(options.k, 1, *numbers, accumulate=not options.fresh),
        "rmax": lambda: pj.RMax(options.k, q_max, epsilon_a),
        "mbie": lambda: pj.MBIEEB(options.k, epsilon_b, q_max, epsilon_a),
        "random": pj.RandomWalk,
    }
    agents = {name: makers[name]() for name in options.agent}
    sizes = options.episodes, options.episode_length, options.runs
    results: dict[Any, Any] = {
        name: pj.explore(model, agent, key, *sizes, agents=options.agents, delay=options.delay)
        for name, agent in agents.items()
    }
    settings = (
        f"k={options.k}, k_m={options.k_m}, q_max={q_max:.6g}, epsilon_a={epsilon_a:.4g}, epsilon_b={epsilon_b:.4g}."
    )
    return Outcome(results, f"{results[options.agent[0]].summary()}\n{settings}", side_by_side(results, "episode"))
