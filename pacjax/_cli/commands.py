"""What each command does."""

import contextlib
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

import pacjax as pj
from pacjax._base import report
from pacjax._cli import inputs
from pacjax._cli.arguments import BOUNDS, METHODS, WHOLE_RESULT
from pacjax._cli.outputs import Outcome, side_by_side, unused_names, write_all
from pacjax._exact.value import has_exact_value
from pacjax._explore.agent import AbstractAgent
from pacjax._models.built_in import AbstractSummed
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel
from pacjax.policies._interface import AbstractPolicy

_CONTROLLER_NODES = 8
_PLAYER_NODES = 3


class _Keys(NamedTuple):
    policies: PRNGKeyArray
    simulation: PRNGKeyArray


def run(options: Namespace) -> None:
    """Run a command, write its files and print its table."""
    if _compares_several(options) and any(path.suffix.lower() == WHOLE_RESULT for path in options.out or ()):
        raise ValueError("A .npz file holds one result, and this command compares several. Write .csv or .json.")
    model = inputs.load_model(options)
    keys = _Keys(*jax.random.split(inputs.key_for(options.seed)))
    with pj.checkpoint(options.checkpoint) if options.checkpoint else contextlib.nullcontext():
        outcome = _COMMANDS[options.command](options, model, keys)

    paths = options.out or unused_names(options.command)
    failures = {}
    try:
        # The files come first, so that a closed pipe loses none of them.
        failures = write_all(outcome, paths, title=Path(options.model).name)
        wrote = [f"Wrote {path}" for path in paths if path not in failures]
        print(outcome.text(), *wrote, sep="\n")
    except KeyboardInterrupt:
        print(outcome.text())
        raise
    finally:
        if failures:
            raise OSError("\n".join(failures.values()))


def _compares_several(options: Namespace) -> bool:
    if options.command == "curve":
        return options.noise == "both"
    return options.command == "explore" and len(set(options.agent)) > 1


def _curve(options: Namespace, model: AbstractSummed, keys: _Keys) -> Outcome:
    horizon = inputs.given_horizon(options, model)
    policies = inputs.load_policies(options, model, keys.policies)
    curves = {}
    for noise in ["common", "independent"] if options.noise == "both" else [options.noise]:
        curves[noise] = pj.error_curve(
            inputs.sampled(options, model),
            policies,
            keys.simulation,
            sizes=options.sizes,
            repetitions=options.repetitions,
            horizon=horizon,
            common=noise == "common",
        )
    return Outcome(
        reports={f"{noise} noise, slope {curve.slope:.2f}": curve for noise, curve in curves.items()},
        summary="\n".join(curve.summary() for curve in curves.values()),
        table=side_by_side(curves, shared="n"),
    )


def _evaluate(options: Namespace, model: AbstractSummed, keys: _Keys) -> Outcome:
    scenarios = pj.Scenarios(keys.simulation, options.n, inputs.given_horizon(options, model))
    policies = inputs.load_policies(options, model, keys.policies)
    result = pj.evaluate(inputs.sampled(options, model), policies, scenarios)
    outcome = Outcome.of(result)
    if has_exact_value(model, policies):
        _add_exact_values(outcome, "exact", model, policies, result.horizon)
        if not model.objective.needs_horizon:
            _add_exact_values(outcome, "exact_untruncated", model, policies, horizon=None)
    return outcome


def _add_exact_values(
    outcome: Outcome, column: str, model: AbstractModel, policies: AbstractPolicy, horizon: int | None
) -> None:
    try:
        outcome.table[column] = np.ravel(pj.exact_value(model, policies, horizon))
    except ValueError as error:  # The estimates stand without them.
        outcome.summary += f"\nThe column {column} is left out. {error}"


def _certify(options: Namespace, model: AbstractSummed, keys: _Keys) -> Outcome:
    horizon = inputs.given_horizon(options, model)
    baseline = inputs.named_policy(options.baseline, options, model) if options.baseline else None
    method = getattr(pj.bounds, BOUNDS[options.method])() if options.method else None
    certificate = pj.certify(
        inputs.sampled(options, model),
        inputs.load_policies(options, model, keys.policies),
        keys.simulation,
        n=options.n,
        delta=options.delta,
        epsilon=options.epsilon,
        baseline=baseline,
        method=method,
        horizon=horizon,
    )
    return Outcome.of(certificate)


def _select(options: Namespace, model: AbstractSummed, keys: _Keys) -> Outcome:
    selection = pj.select(
        inputs.sampled(options, model),
        inputs.load_policies(options, model, keys.policies),
        keys.simulation,
        epsilon=options.epsilon,
        delta=options.delta,
        horizon=inputs.given_horizon(options, model),
    )
    return Outcome.of(selection)


def _search(options: Namespace, model: AbstractSummed, keys: _Keys) -> Outcome:
    options.nodes = options.nodes or _default_nodes(model)
    method = getattr(pj.methods, METHODS[options.method])() if options.method else None
    found = pj.search(
        model,
        inputs.load_policies(options, model, keys.policies),
        keys.simulation,
        method=method,
        restarts=options.restarts,
        steps=options.steps,
        n=options.n,
        horizon=inputs.given_horizon(options, model),
        fresh=not options.fixed,
        held_out=options.held_out,
        delta=options.delta,
    )
    return Outcome.of(found)


def _default_nodes(model: AbstractModel) -> int | None:
    """The memory that a search gives a policy: none if it sees the state."""
    tables = model.tables()
    if tables is None or tables.shows_state:
        return None
    return _PLAYER_NODES if tables.is_game else _CONTROLLER_NODES


class _AgentSettings(NamedTuple):
    k: int
    k_m: int
    q_max: float
    epsilon_a: float
    epsilon_b: float

    def summary(self) -> str:
        tolerances = f"epsilon_a={self.epsilon_a:.4g}, epsilon_b={self.epsilon_b:.4g}"
        return f"k={self.k}, k_m={self.k_m}, q_max={self.q_max:.6g}, {tolerances}."


def _explore(options: Namespace, model: AbstractSummed, keys: _Keys) -> Outcome:
    settings = _agent_settings(options, model)
    agents = {name: _agent(name, settings, accumulate=not options.fresh) for name in options.agent}
    results: dict[str, report.AbstractReport] = {}
    for name, agent in agents.items():
        results[name] = pj.explore(
            model,
            agent,
            keys.simulation,
            episodes=options.episodes,
            episode_length=options.episode_length,
            runs=options.runs,
            agents=options.agents,
            delay=options.delay,
        )
    return Outcome(
        reports=dict(results.items()),
        summary=f"{results[options.agent[0]].summary()}\n{settings.summary()}",
        table=side_by_side(results, shared="episode"),
    )


def _agent_settings(options: Namespace, model: AbstractModel) -> _AgentSettings:
    """The options, with defaults on the scale of the model's values."""
    mdp = tables_of(model, "From the command line, exploration").dynamics
    complement = float(model.objective.discount.complement)
    if complement == 0:
        raise ValueError("Exploration needs a --discount below 1.")
    # What each possible outcome would be worth if it came at every step.
    values = model.sign * np.asarray(mdp.outcome_reward, float)[np.asarray(mdp.probability) > 0] / complement
    q_max = max(values.max(), 0.0) if options.q_max is None else options.q_max
    scale = abs(q_max) or np.abs(values).max() or 1.0
    return _AgentSettings(
        k=options.k,
        k_m=options.k_m,
        q_max=q_max,
        epsilon_a=scale / 500_000 if options.epsilon_a is None else options.epsilon_a,
        epsilon_b=scale / 100 if options.epsilon_b is None else options.epsilon_b,
    )


def _agent(name: str, settings: _AgentSettings, *, accumulate: bool) -> AbstractAgent:
    k, k_m, q_max, epsilon_a, epsilon_b = settings
    match name:
        case "median":
            return pj.MedianPAC(k, k_m, q_max, epsilon_a, epsilon_b, accumulate=accumulate)
        case "average":  # The median of one block's mean is the plain mean.
            return pj.MedianPAC(k, 1, q_max, epsilon_a, epsilon_b, accumulate=accumulate)
        case "rmax":
            return pj.RMax(k, q_max, epsilon_a)
        case "mbie":
            return pj.MBIEEB(k, epsilon_b, q_max, epsilon_a)
        case _:
            return pj.RandomWalk()


_COMMANDS = {
    "curve": _curve,
    "evaluate": _evaluate,
    "certify": _certify,
    "select": _select,
    "search": _search,
    "explore": _explore,
}
