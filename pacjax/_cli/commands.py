"""What each command does."""

import dataclasses
import itertools
import math
from argparse import Namespace
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from matplotlib.figure import Figure

import pacjax as pj
from pacjax._base import report
from pacjax._exact.product import hidden_parts
from pacjax._exact.value import has_exact_value
from pacjax._guarantees.horizon import default_horizon


@dataclasses.dataclass
class Outcome:
    """Reports to draw on one pair of axes, by legend label, and the text and table that go with them."""

    pictures: dict[str | None, report.AbstractReport]
    summary: str
    table: report.Table


def run(options: Namespace) -> None:
    commands: dict[str, Callable[..., Outcome]] = {"curve": curve, "evaluate": evaluate, "explore": explore}
    outcome = commands[options.command](options, load_model(options), *jax.random.split(jax.random.key(options.seed)))
    print(f"{outcome.summary}\n{report.render(outcome.table, 'simple')}")
    for path in options.out or unused_names(options.command):
        if path.suffix.lower() in (".csv", ".json"):
            report.save(outcome.table, outcome.summary, path)
        else:
            figure = Figure(layout="constrained")
            figure.suptitle(report.literal(Path(options.model).name))
            ax = figure.add_subplot()
            for label, result in outcome.pictures.items():
                result.plot(ax, label=label)
            figure.savefig(path, dpi=130)
        print(f"Wrote {path}")


def unused_names(command: str) -> list[Path]:
    stems = itertools.chain([command], (f"{command}-{number}" for number in itertools.count(2)))
    pairs = ([Path(f"{stem}.png"), Path(f"{stem}.csv")] for stem in stems)
    return next(pair for pair in pairs if not any(path.exists() for path in pair))


def load_model(options: Namespace) -> Any:
    name = options.model.lower().replace("-", "_")
    if name in pj.domains.__all__:
        model = getattr(pj.domains, name)()
        if not model.is_tabular:
            raise ValueError(f"{name} has no tables, so it can be used only from Python.")
    elif Path(options.model).suffix.lower() in (".pomdp", ".mdp", ".dpomdp") or Path(options.model).is_file():
        model = pj.load(options.model)
    else:
        try:
            model = pj.from_gymnasium(options.model)
        except (ValueError, ImportError) as error:
            raise ValueError(f"{error}\nThe built-in domains are {', '.join(pj.domains.__all__)}.") from None
    return model if options.discount is None else model.with_discount(options.discount)


def load_policies(options: Namespace, model: Any, key: PRNGKeyArray) -> pj.policies.AbstractPolicy:
    if not isinstance(model, pj.MarkovGame):
        return load_class(options, model, key, options.policies)
    each, keys = math.ceil(options.policies ** (1 / model.num_players) - 1e-9), jax.random.split(key, model.num_players)
    return pj.policies.Profile(*(load_class(options, model.player(i), own, each) for i, own in enumerate(keys)))


def load_class(options: Namespace, model: Any, key: PRNGKeyArray, count: int) -> pj.policies.AbstractPolicy:
    name = options.policy
    if name is None:
        return pj.policies.sample(model, key, count, deterministic=options.deterministic, nodes=options.nodes)
    if name.lower() == "optimal":
        return pj.solve(model, options.horizon if getattr(model, "discount", 0) == 1 else None).policy
    if name.lower() == "uniform":
        return pj.policies.Tabular(model.available / model.available.sum(-1, keepdims=True))
    if not Path(name).suffix:
        raise ValueError(f"--policy must be a file, 'optimal' or 'uniform', not {name!r}.")
    return pj.load_policy(name, model, start=options.start_node)


def sampled(options: Namespace, model: Any) -> pj.AbstractModel:
    return pj.InducedChain(model) if options.sampler == "chain" else model


def horizon_of(options: Namespace, model: Any) -> int:
    if options.horizon is None and model.discount == 1:
        raise ValueError("The discount is 1, so give --horizon.")
    return options.horizon or default_horizon(model)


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


def explore(options: Namespace, model: Any, policy_key: PRNGKeyArray, key: PRNGKeyArray) -> Outcome:
    if model.discount == 1:
        raise ValueError("Exploration needs a --discount below 1.")
    mdp = hidden_parts(model)[0]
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
