"""`select`: a nearly best policy, by racing the others against a leader."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array

from pacjax._base.checks import as_count, is_traced, real_dtype
from pacjax._base.compiling import one_call
from pacjax._guarantees.arguments import as_delta, as_epsilon, as_method, as_source, require_independent, taking
from pacjax._guarantees.draws import Stretches
from pacjax._guarantees.sampler import MOST_SCENARIOS
from pacjax._guarantees.selection.pace import Pace
from pacjax._guarantees.selection.race import Race
from pacjax._guarantees.selection.result import RacedConstraint, Selection
from pacjax._guarantees.selection.rules import Entry, Rules, rules_for
from pacjax._guarantees.selection.track import Track
from pacjax._measures.aim import aim_of
from pacjax._measures.interface import AbstractMeasure, Constraint
from pacjax._models.capabilities import require_one_reward
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.load import metric_names
from pacjax._simulate.verbs import Policies
from pacjax._stats.confidence import AbstractBound
from pacjax.policies._functions import as_policy
from pacjax.policies._names import Names

_DEFAULT_EPSILON = 0.1


@one_call
def select(
    model: AbstractModel,
    policies: Policies,
    key: Array | Scenarios,
    epsilon: float | None = None,
    delta: float = 0.05,
    *,
    minimize: AbstractMeasure | str | None = None,
    maximize: AbstractMeasure | str | None = None,
    subject_to: Constraint | Sequence[Constraint] | None = None,
    budget: int | None = None,
    method: AbstractBound | None = None,
    horizon: int | None = None,
    progress: bool = True,
) -> Selection:
    """Find a policy within `epsilon` of the best in the batch, with probability at least `1 - delta`.

    Policies race a leader on common scenarios, and each stops as soon as it is known to be no more than `epsilon`
    better, or to miss a constraint. Memory is linear in their number. In a cost model the best policy is the cheapest.

    Args:
        model: as for `certify`.
        policies: the batch.
        key: a JAX random key. As for `certify`, the scenarios come from it and from the policies. Or `Scenarios`, for
            records or Sobol' points. Their `n` is the most that the race may use.
        epsilon: how much worse than the best the winner may be. By default 0.1, unless there is a `budget`.
        delta: the probability that it is worse still, or misses a constraint by more than its tolerance.
        minimize: a measure, or the name of a metric for its mean, to make least in place of the model's objective.
        maximize: one to make largest.
        subject_to: one constraint or several, such as `measures.Ratio("sold", "demand").at_least(0.97)`.
        budget: the replications to spend, of which one is one policy on one scenario. The result's `epsilon` is then
            the gap that they could show. With `epsilon` too, the race stops at whichever comes first.
        method: as for `certify`. A proved bound must be `anytime`. `bounds.Normal()` needs no range and far fewer
            samples, but is approximate.
        horizon: as for `certify`.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The winner, and how the race went. If no policy is feasible it says so, and holds the nearest.

    Raises:
        ValueError: as `certify` does, or if there is no batch, the bound needs a sample of fixed size, or the budget
            is less than two replications for each policy.
        TypeError: under `jit` or `vmap`, or for players with different rewards.

    Examples:
        >>> coins = pj.MDP(np.ones((1, 2, 1)), pj.rewards.bernoulli([[0.2, 0.7]]), discount=0.0)
        >>> pj.select(coins, pj.policies.Deterministic([[0], [1]]), key, epsilon=0.1).index
        1
    """
    model = as_model(model)
    policies = as_policy(policies)
    key, given = as_source(key)
    method = as_method(method)
    require_independent(method, given)
    if is_traced((model, policies, key, given, delta, minimize, maximize, subject_to)):
        raise TypeError(
            "A race has no fixed size, so select cannot run under jit or vmap. Call it outside, where it compiles "
            "its own work. Inside, use evaluate, or certify with n."
        )
    if not policies.batch_shape:
        raise ValueError("select needs a batch of policies to choose from, not one policy.")
    require_one_reward(model)
    if epsilon is None and budget is None:
        epsilon = _DEFAULT_EPSILON
    epsilon = None if epsilon is None else as_epsilon(epsilon)
    replications = _as_budget(budget, policies.size)

    scenarios = (given or Scenarios(key, MOST_SCENARIOS)).like(horizon=horizon)
    model = taking(model, scenarios)
    names_measures = any(argument is not None for argument in (minimize, maximize, subject_to))
    metrics = metric_names(model, policies) if names_measures else ()
    aim = aim_of(model.objective, metrics, minimize=minimize, maximize=maximize, subject_to=subject_to)

    entry = Entry(model, policies, scenarios, aim, epsilon, float(as_delta(delta)), method)
    rules = rules_for(entry)
    pace = Pace.of(epsilon, replications, policies.size, rules.scenarios, rules.unit, rules.is_certain)
    track = Track(Stretches(rules.model, policies, rules.scenarios, aim.metrics), rules.declared)
    race = Race(track, policies.size, aim, rules.contest, rules.checks, pace)
    race.run(progress)
    return _result(entry, rules, race)


def _as_budget(budget: object, policies: int) -> float:
    if budget is None:
        return math.inf
    replications = as_count("budget", budget, most=2**62)
    if replications < 2 * policies:
        raise ValueError(
            f"budget={replications:,} is too small for {policies:,} policies. It counts replications in all, and "
            "each policy needs at least two."
        )
    return replications


def _result(entry: Entry, rules: Rules, race: Race) -> Selection:
    shape = entry.policies.batch_shape
    flat = race.nearest() if race.leader is None else race.leader
    place = tuple(map(int, np.unravel_index(flat, shape)))

    def per_policy(values: np.ndarray, dtype: type[np.integer] | None = None) -> Array:
        return jax.device_put(values.reshape(shape).astype(dtype or real_dtype()))

    def raced(constraint: Constraint, values: np.ndarray) -> RacedConstraint:
        return RacedConstraint(constraint, jax.device_put(np.asarray(values[flat], real_dtype())), per_policy(values))

    objective, *limited = (estimates.value for estimates in race.estimates)
    is_reached = race.is_decided and race.leader is not None
    selection = Selection(
        nearest=entry.policies[place],
        nearest_index=place[0] if len(place) == 1 else place,
        value=per_policy(objective),
        samples=per_policy(race.samples, np.int32),
        premises=rules.known,
        epsilon=entry.epsilon if is_reached and entry.epsilon else race.gap,
        delta=entry.delta,
        n=race.n,
        horizon=rules.scenarios.steps,
        method=rules.method,
        subject=rules.subject,
        feasible=race.leader is not None,
        approximate=entry.method is not None and entry.method.approximate,
        undefined=int(race.undefined.sum()),
        quantity=entry.model.objective.quantity,
        sign=entry.aim.sign,
        measure=entry.aim.measure,
        constraints=tuple(map(raced, entry.aim.constraints, limited)),
        standing=per_policy(race.standing, np.int8) if entry.aim.constraints else None,
        names=Names.of(entry.policies),
    )
    if race.is_decided:
        return selection
    ran_out = "scenarios" if race.n == race.pace.most else "budget"
    return dataclasses.replace(selection, ran_out=ran_out, asked=entry.epsilon)
