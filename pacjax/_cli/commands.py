"""What each command does."""

import contextlib
import dataclasses
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

import pacjax as pj
from pacjax._base import report
from pacjax._base.checks import to_host
from pacjax._cli import aims, inputs, solving
from pacjax._cli.arguments import BOUNDS, METHODS, WHOLE_RESULT
from pacjax._cli.outputs import Outcome, side_by_side, unused_names, write_all
from pacjax._cli.scenarios import AMPLE_SIZE, TRAINING_SIZE, USUAL_SIZE, special_scenarios
from pacjax._cli.user_files import UserFiles, user_files
from pacjax._exact.value import has_exact_value
from pacjax._measures.aim import is_plain_mean
from pacjax._models.capabilities import tables_of
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._stats.confidence import AbstractBound
from pacjax.policies._interface import AbstractPolicy

_CONTROLLER_NODES = 8
_PLAYER_NODES = 3


class _Call(NamedTuple):
    """What every command starts from."""

    options: Namespace
    files: UserFiles
    model: AbstractModel
    key: PRNGKeyArray
    policy_key: PRNGKeyArray

    def policies(self, count: int = 100) -> AbstractPolicy:
        return inputs.load_policies(self.options, self.model, self.files, self.policy_key, count)

    def scenarios(self, n: int | None, usual: int) -> Scenarios | None:
        return special_scenarios(self.options, self.model, self.key, n, usual)

    def horizon(self, scenarios: Scenarios | None = None) -> int | None:
        """The `horizon` for a verb. Scenarios that it is given have their own."""
        return inputs.given_horizon(self.options, self.model) if scenarios is None else None

    @property
    def sampled(self) -> AbstractModel:
        return inputs.sampled(self.options, self.model)

    @property
    def bound(self) -> AbstractBound | None:
        return getattr(pj.bounds, BOUNDS[self.options.bound])() if self.options.bound else None


def run(options: Namespace) -> bool:
    """Run a command, write its files and print its table. Returns false if it found no feasible policy."""
    if _compares_several(options) and any(path.suffix.lower() == WHOLE_RESULT for path in options.out or ()):
        raise ValueError("A .npz file holds one result, and this command compares several. Write .csv or .json.")
    with user_files() as files:
        model = inputs.load_model(options, files)  # First, since the user's file may configure JAX.
        policy_key, key = jax.random.split(inputs.key_for(options.seed))
        call = _Call(options, files, model, key, policy_key)
        with pj.checkpoint(options.checkpoint) if options.checkpoint else contextlib.nullcontext():
            outcome = _COMMANDS[options.command](call)
        _deliver(outcome, options)
    return outcome.is_feasible


def _deliver(outcome: Outcome, options: Namespace) -> None:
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


def _curve(call: _Call) -> Outcome:
    options = call.options
    horizon = call.horizon()
    policies = call.policies()
    curves = {}
    for noise in ["common", "independent"] if options.noise == "both" else [options.noise]:
        curves[noise] = pj.error_curve(
            call.sampled,
            policies,
            call.key,
            sizes=options.sizes,
            repetitions=options.repetitions,
            horizon=horizon,
            common=noise == "common",
            sobol=options.sobol,
        )
    return Outcome(
        reports={f"{noise} noise, slope {curve.slope:.2f}": curve for noise, curve in curves.items()},
        summary="\n".join(curve.summary() for curve in curves.values()),
        table=side_by_side(curves, shared="n"),
    )


def _evaluate(call: _Call) -> Outcome:
    options = call.options
    model = call.model
    scenarios = call.scenarios(options.n, USUAL_SIZE)
    if scenarios is None:
        scenarios = pj.Scenarios(call.key, options.n or USUAL_SIZE, call.horizon())
    policies = call.policies()
    tradeoff = [aims.measure_or_constraint(text, call.files) for text in options.tradeoff or ()]
    # A constraint stands for its measure, and every mean is estimated anyway.
    axes = [getattr(axis, "measure", axis) for axis in tradeoff]
    measures = aims.measures(options.measure, call.files) + [axis for axis in axes if not is_plain_mean(axis)]
    result = pj.evaluate(call.sampled, policies, scenarios, measures=measures)
    outcome = Outcome.of(result)
    if tradeoff:
        outcome.picture = lambda ax: result.plot_tradeoff(*tradeoff, ax=ax)
    if has_exact_value(model, policies):
        _add_exact_values(outcome, "exact", model, policies, result.horizon)
        if not model.objective.needs_horizon:
            _add_exact_values(outcome, "exact_untruncated", model, policies, horizon=None)
    return outcome


def _add_exact_values(
    outcome: Outcome, column: str, model: AbstractModel, policies: AbstractPolicy, horizon: int | None
) -> None:
    try:
        outcome.table[report.unused(column, outcome.table, "return")] = np.asarray(
            pj.exact_value(model, policies, horizon)
        ).ravel()
    except ValueError as error:  # The estimates stand without them.
        outcome.summary += f"\nThe column {column} is left out. {error}"


def _certify(call: _Call) -> Outcome:
    options = call.options
    scenarios = call.scenarios(options.n, USUAL_SIZE if options.epsilon is None else AMPLE_SIZE)
    horizon = call.horizon(scenarios)
    baseline = inputs.named_policy(options.baseline, options, call.model, call.files) if options.baseline else None
    certificate = pj.certify(
        call.sampled,
        call.policies(),
        scenarios or call.key,
        n=options.n if scenarios is None else None,
        delta=options.delta,
        epsilon=options.epsilon,
        baseline=baseline,
        method=call.bound,
        horizon=horizon,
        measure=aims.measure(options.measure, call.files),
    )
    return Outcome.of(certificate)


def _select(call: _Call) -> Outcome:
    options = call.options
    scenarios = call.scenarios(None, AMPLE_SIZE)
    selection = pj.select(
        call.sampled,
        call.policies(),
        scenarios or call.key,
        epsilon=options.epsilon,
        delta=options.delta,
        method=call.bound,
        horizon=call.horizon(scenarios),
        budget=options.budget,
        **aims.aim(options, call.files),
    )
    return dataclasses.replace(Outcome.of(selection), is_feasible=selection.feasible)


def _search(call: _Call) -> Outcome:
    options = call.options
    options.nodes = options.nodes or _default_nodes(call.model)
    method = getattr(pj.methods, METHODS[options.method])() if options.method else None
    scenarios = call.scenarios(None, TRAINING_SIZE)
    found = pj.search(
        call.model,
        call.policies(count=1),
        scenarios or call.key,
        method=method,
        restarts=options.restarts,
        steps=options.steps,
        n=options.n,
        horizon=call.horizon(scenarios),
        fresh=not options.fixed,
        held_out=options.held_out,
        delta=options.delta,
        bound=call.bound,
        **aims.aim(options, call.files),
    )
    return dataclasses.replace(Outcome.of(found), is_feasible=bool(found.feasible))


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


def _explore(call: _Call) -> Outcome:
    options = call.options
    settings = _agent_settings(options, call.model)
    agents = {name: _agent(name, settings, accumulate=not options.fresh) for name in options.agent}
    results: dict[str, report.AbstractReport] = {}
    for name, agent in agents.items():
        results[name] = pj.explore(
            call.model,
            agent,
            call.key,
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
    from pacjax._explore.problem import discount_of  # Other commands need not wait for it to load.

    mdp = to_host(tables_of(model, "From the command line, exploration").dynamics)
    complement = float(to_host(discount_of(model)).complement)
    steps = 1 / complement if complement else options.episode_length or model.time_limit
    if steps is None:
        raise ValueError("With a discount of 1, exploration needs an --episode-length or a --time-limit.")
    # What each possible outcome would be worth if it came at every step.
    values = model.sign * np.asarray(mdp.outcome_reward, float)[mdp.probability > 0] * steps
    q_max = max(values.max(), 0.0) if options.q_max is None else options.q_max
    scale = abs(q_max) or np.abs(values).max() or 1.0
    return _AgentSettings(
        k=options.k,
        k_m=options.k_m,
        q_max=q_max,
        epsilon_a=scale / 500_000 if options.epsilon_a is None else options.epsilon_a,
        epsilon_b=scale / 100 if options.epsilon_b is None else options.epsilon_b,
    )


def _agent(name: str, settings: _AgentSettings, *, accumulate: bool) -> "pj.AbstractAgent":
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
    "solve": lambda call: solving.solve(call.options, call.model),
    "explore": _explore,
}
