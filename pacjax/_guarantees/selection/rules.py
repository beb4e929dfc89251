"""What is settled before a race: its horizon and scenarios, and the statistics that will judge it."""

import math
from typing import NamedTuple

import numpy as np

from pacjax._base.checks import Numbers
from pacjax._base.functions import replaced
from pacjax._guarantees import claims, intervals, keys, measured
from pacjax._guarantees.premises import Premises
from pacjax._guarantees.problem import Problem, Setup
from pacjax._guarantees.rewards import with_mean_rewards
from pacjax._guarantees.selection import approximate, proved
from pacjax._guarantees.selection.columns import Columns
from pacjax._guarantees.selection.judges import AbstractCheck, AbstractContest
from pacjax._guarantees.selection.lattice import WithJumps
from pacjax._guarantees.selection.separate import Limits, SeparateCheck, SeparateContest
from pacjax._guarantees.undeclared import is_random, sees_all, undeclared
from pacjax._guarantees.watched import watched
from pacjax._measures.aim import Aim, is_mean_return, is_plain_mean
from pacjax._measures.interface import AbstractMeasure, Constraint
from pacjax._measures.tails import Quantile
from pacjax._models.interface import AbstractModel
from pacjax._objectives.totals import Totals
from pacjax._sampling.scenarios import Scenarios
from pacjax._stats.confidence import AbstractBound
from pacjax._stats.refutation import Declaration
from pacjax.policies._interface import AbstractPolicy

_USUAL_SAMPLES = 1000
_FOR_TAIL = 0.1
"""The most of epsilon that an approximate race gives to the steps beyond a short horizon."""
_MOST_FOR_A_TABLE = 2**24
"""Scenarios, if a measure needs them all at hand or is a quantile, which no sample is sure to decide."""


class Entry(NamedTuple):
    """What `select` is asked, once its arguments are checked."""

    model: AbstractModel
    policies: AbstractPolicy
    scenarios: Scenarios
    """With the user's key, and no horizon unless one was given. Their `n` is the most to use."""
    aim: Aim
    epsilon: float | None
    delta: float
    method: AbstractBound | None

    @property
    def delta_of_objective(self) -> float:
        return self.delta / 2 if self.aim.constraints else self.delta

    @property
    def delta_of_a_constraint(self) -> float:
        return self.delta / (2 * len(self.aim.constraints))


class Rules(NamedTuple):
    model: AbstractModel
    """The one to simulate."""
    scenarios: Scenarios
    declared: Declaration | None
    """What its returns must bear out."""
    contest: AbstractContest
    checks: list[AbstractCheck]
    unit: int
    """The scenarios in the first round."""
    known: Premises
    method: str
    subject: str
    is_certain: bool = False
    """Whether an approximate race may take all scenarios to be alike."""


def rules_for(entry: Entry) -> Rules:
    if all(map(is_plain_mean, entry.aim.measures)):
        entry = entry._replace(model=with_mean_rewards(entry.model, entry.policies, entry.method))
    is_approximate = entry.method is not None and entry.method.approximate
    rules = _approximate(entry) if is_approximate else _proved(entry)
    if rules.known.low.ndim and not entry.model.is_tabular:
        raise TypeError("Only tables show that players share a reward. Pay a team one number, or use certify_nash.")
    assumptions = dict.fromkeys((*rules.known.assumptions, *entry.scenarios.assumptions))
    return rules._replace(known=replaced(rules.known, assumptions=tuple(assumptions)))


def _approximate(entry: Entry) -> Rules:
    model, policies, scenarios, aim, *_, method = entry
    assert method is not None
    problem = Problem.of(model, (policies,), method)
    horizon = scenarios.horizon or problem.horizon_for_size(_USUAL_SAMPLES)
    setup = problem.setup(horizon, method, _USUAL_SAMPLES, scenarios.key, keys.Purpose.RACE)
    known, subject = setup.known, setup.subject
    bias = float(np.max(np.asarray(known.above) - np.asarray(known.below)))
    if not is_mean_return(aim.measure) or bias > _FOR_TAIL * (entry.epsilon or 0):
        # The return's range tells nothing of another measure, and a loose one would leave no room for epsilon.
        steps = "" if sees_all(problem.objective, horizon) else claims.only_first(horizon)
        subject = f"the {aim.measure.describe(model.objective.quantity)}{steps}"
        known = replaced(undeclared(model, policies).known, assumptions=known.assumptions)
        bias = 0.0

    def columns() -> Columns:
        return Columns(policies.size, scenarios.replicates)

    def check(constraint: Constraint) -> AbstractCheck:
        delta = entry.delta_of_a_constraint / 2  # for each of its two verdicts
        if _has_slack(constraint):
            return approximate.NormalSlackCheck(constraint, columns(), columns(), delta)
        return approximate.NormalCheck(constraint, columns(), delta)

    contest = approximate.NormalContest(aim.measure, aim.sign, columns(), entry.delta_of_objective, bias)
    if isinstance(aim.measure, Quantile):
        contest = WithJumps(contest, aim.measure, aim.sign, policies.size, entry.delta_of_objective)
    has_quantile = any(measure.takes_ties for measure in aim.measures)
    most = min(scenarios.n, _MOST_FOR_A_TABLE) if has_quantile else scenarios.n
    return Rules(
        model=watched(model),
        scenarios=scenarios.like(key=setup.key, n=most, horizon=horizon),
        declared=setup.declared,
        contest=contest,
        checks=list(map(check, aim.constraints)),
        unit=approximate.first_round(policies.size, _steps_that_count(problem, horizon), scenarios.replicates),
        known=known,
        method=method.name,
        subject=subject,
        is_certain=not is_random(model, (policies,)),
    )


def _steps_that_count(problem: Problem, horizon: int) -> int:
    discount = float(problem.objective.discount)
    steps = min(horizon, problem.objective.time_limit or horizon)
    return steps if discount == 1 else min(steps, round(1 / (1 - discount)))


def _proved(entry: Entry) -> Rules:
    model, policies, scenarios, aim, *_ = entry
    horizon = scenarios.horizon or _proved_horizon(entry)
    paying = measured.as_return(model, aim.measure)
    declared = None
    if paying is None:
        key = keys.key_for(keys.Purpose.RACE, scenarios.key, model, (policies,))
        proof = _proof(entry, aim.measure, horizon)
        known, method, subject = proof.known, proof.name, proof.subject
        if entry.epsilon is not None and len(aim.measure.reads) == 1:  # A ratio's tail is in other units.
            intervals.radius_within(known.of_differences(), entry.epsilon)
        contest = SeparateContest(Limits(proof, aim.sign, policies.size, entry.delta_of_objective))
    else:
        setup = _setup(entry, paying, horizon)
        key, known, method, subject = setup.key, setup.known, setup.bound.name, setup.subject
        contest = proved.PairedContest(
            aim.measure, aim.sign, setup.bound, known, policies.size, entry.epsilon, entry.delta_of_objective
        )
        known = known.of_differences()
        if is_mean_return(aim.measure):
            declared = setup.declared
        else:
            subject = _proof(entry, aim.measure, horizon).subject

    proofs = [_proof(entry, constraint.measure, horizon) for constraint in aim.constraints]
    checks = [_proved_check(entry, *pair) for pair in zip(aim.constraints, proofs, strict=True)]
    assumed = [clause for proof in proofs for clause in proof.known.assumptions]
    needs_tables = paying is None or any(isinstance(check, SeparateCheck) for check in checks)
    most = min(scenarios.n, _MOST_FOR_A_TABLE) if needs_tables else scenarios.n
    return Rules(
        model=watched(model),
        scenarios=scenarios.like(key=key, n=most, horizon=horizon),
        declared=declared,
        contest=contest,
        checks=checks,
        unit=proved.first_round(policies.size),
        known=replaced(known, assumptions=(*known.assumptions, *assumed)),
        method=method,
        subject=subject,
    )


def _proved_horizon(entry: Entry) -> int:
    batches = (entry.policies,)
    if entry.aim.constraints or not is_mean_return(entry.aim.measure):
        return max(measured.horizon_for(measure, entry.model, batches, None, 1.0) for measure in entry.aim.measures)
    problem = Problem.of(entry.model, batches)
    if entry.epsilon is None:
        return problem.horizon_within(1e-5)
    # Few policies are within a few epsilon of the best, so a tail of an eighth of it costs less than it saves.
    return problem.horizon_for_radius(2 * entry.epsilon)


def _setup(entry: Entry, paying: AbstractModel, horizon: int) -> Setup:
    if paying is not entry.model:
        _proof(entry, entry.aim.measure, horizon)  # for its error, which names the metric that has no range
    problem = Problem.of(paying, (entry.policies,))
    setup = problem.setup(horizon, entry.method, _USUAL_SAMPLES, entry.scenarios.key, keys.Purpose.RACE)
    _require_anytime(setup.bound)
    return setup


def _proof(entry: Entry, measure: AbstractMeasure, horizon: int) -> measured.Proof:
    work = entry.policies.size * _USUAL_SAMPLES * horizon
    return measured.proof_for(measure, entry.model, (entry.policies,), horizon, entry.method, work=work)


def _proved_check(entry: Entry, constraint: Constraint, proof: measured.Proof) -> AbstractCheck:
    count = entry.policies.size
    delta = entry.delta_of_a_constraint
    if constraint.measure.takes_ties or not _has_slack(constraint):
        return SeparateCheck(constraint, Limits(proof, constraint.sign, count, delta))
    _require_anytime(proof.bound)
    lenient = measured.slack_premises(proof, constraint.lenient, constraint.sign)
    strict = measured.slack_premises(proof, constraint.strict, constraint.sign)
    # Any policy may be accepted in error, but the only wrong rejection that does harm is that of the best.
    levels = math.log(2 * count / delta), math.log(2 / delta)
    return proved.SlackCheck(constraint, proof.bound, lenient, strict, count, levels)


def _has_slack(constraint: Constraint) -> bool:
    nothing = np.zeros((1, 1))
    metrics: dict[str, Numbers] = {name: nothing for name in constraint.measure.reads if name is not None}
    return constraint.slack(Totals(nothing, metrics)) is not None


def _require_anytime(bound: AbstractBound) -> None:
    if not bound.anytime:
        raise ValueError(
            f"A race stops as soon as it can, and the {bound.name} bound needs a sample size that is fixed "
            "beforehand. Use one whose `anytime` is true."
        )
