"""`search`: improve a policy, then certify it on scenarios that it has never met."""

import functools
from collections.abc import Callable

from jaxtyping import Array, Float

from pacjax._base.checks import ArrayInput, Numbers, is_traced, require, to_device, to_host
from pacjax._base.compiling import one_call
from pacjax._guarantees.arguments import as_delta, as_method, as_source, require_independent
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios
from pacjax._search.choice import Winner
from pacjax._search.cross_entropy import CrossEntropy
from pacjax._search.horizons import is_self_limiting
from pacjax._search.judging import Judge
from pacjax._search.loop import Search
from pacjax._search.noise import seed_from
from pacjax._search.optimum import Bounds, optimum_of
from pacjax._search.protocol import Task
from pacjax._search.result import SearchResult
from pacjax._search.supply import Seed
from pacjax._search.training import Training, train
from pacjax._simulate.verbs import Policies
from pacjax._stats.confidence import AbstractBound


@one_call
def search(
    model: AbstractModel,
    policy: Policies,
    key: Array | Scenarios,
    *,
    minimize: object = None,
    maximize: object = None,
    subject_to: object = None,
    scenarios: object = None,
    method: object = None,
    restarts: ArrayInput | None = None,
    steps: ArrayInput | None = None,
    n: ArrayInput | None = None,
    horizon: ArrayInput | None = None,
    fresh: bool = True,
    held_out: object = None,
    delta: ArrayInput = 0.05,
    bound: object = None,
    progress: bool = True,
) -> SearchResult:
    """Search for a good policy of the same kind as `policy`, and certify its value.

    Restarts run side by side. Each one's last policy, its greedy form and the start are then compared on
    separate scenarios, or by exact values. The winner is certified on a third, independent set. None of the three is
    among those that `evaluate`, `certify` or `select` get from the same key. Under constraints the winner is placed
    just inside the limits, and the third set tells whether it meets them.

    Args:
        model: any model, or a game whose players share their reward.
        policy: where to start. Each member of a batch starts a restart.
        key: a JAX random key, or the `scenarios`, whose key is then used.
        minimize: a measure to make low, in place of the model's own objective.
        maximize: or one to make high.
        subject_to: a constraint, such as `Ratio("sold", "demand").at_least(0.97)`, or several.
        scenarios: the kind to train on: Sobol' points, records or a bootstrap. Unless they are records, their `n` is
            the default of `n`. Of data, the first 40% train, the next 30% choose the winner, and the rest judge it.
        method: one of `methods`, or your own. `Search` describes the default.
        restarts: how many searches to run side by side. This and the next two default to the method's `budget`.
        steps: how many steps each takes.
        n: the scenarios in each step.
        horizon: the steps of a training scenario. The comparison and the result count all the steps that the model's
            discount or time limit does, and these only if it has neither. Under constraints, so does training.
        fresh: whether each step draws new scenarios. If not, the return is a fixed function, as in PEGASUS.
        held_out: the number of scenarios behind the certificate: by default 10,000; with a measure or a constraint
            100,000, or more for constraints over a few steps. Or those scenarios themselves, such as later records.
        delta: the probability that the certificate, or the interval of any constraint, is false.
        bound: the `method` of `certify`. `bounds.Normal()` is approximate, and needs no declared range.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The best policy, its certificate, how it meets each constraint, and the history of the search. For a model with
        tables, also how far it is from the optimum.

    Raises:
        TypeError: if the policy has no parameters, players' rewards differ, or the method cannot move this policy or
            estimate this measure.
        ValueError: if the method that was given never moved, no policy has a finite value, a metric is unknown, there
            is too little data, or an argument is out of range.

    Examples:
        >>> model = pj.Simulator(lambda u: 0, lambda state, order, u: (state, -abs(order - 4.0)), 0.5)
        >>> found = pj.search(model, pj.policies.Function(lambda w, state: jnp.round(w.sum()), jnp.zeros(2)), key)
        >>> print(found.method, jnp.round(found.policy.parameters.sum()))
        cross-entropy 4.0
    """
    key, in_place_of_key = as_source(key)
    if in_place_of_key is not None and scenarios is not None:
        raise TypeError("Give the scenarios once: in the place of the key, or as scenarios=.")
    seed = seed_from(key)
    delta = as_delta(delta)
    method, bound = _method_and_bound(method, bound)
    plan_with = functools.partial(
        Search,
        model,
        policy,
        minimize=minimize,
        maximize=maximize,
        subject_to=subject_to,
        scenarios=in_place_of_key or scenarios,
        restarts=restarts,
        steps=steps,
        n=n,
        horizon=horizon,
        fresh=fresh,
        held_out=held_out,
    )
    if isinstance(held_out, Scenarios):
        require_independent(bound, held_out)

    plan, training = _train(plan_with, method, seed, progress)
    winner = plan._choose(seed, training.parameters, training.penalties)
    judged = Judge(model, plan, seed, delta, bound, progress).judgement(winner.policy)
    return SearchResult(
        nearest=winner.policy,
        certificate=judged.certificate,
        training_value=to_device(_training_value(plan, seed, winner)),
        held_out_value=to_device(judged.value),
        history=training.history,
        method=plan.method.name,
        quantity=model.objective.quantity,
        cost=plan.goal.sign(model) < 0,
        uncertified=judged.uncertified,
        horizon=judged.horizon,
        improved=to_device(winner.improved),
        measure=plan.goal.measures[0],
        constraints=judged.constraints,
        metrics=judged.metrics,
        optimum=None if is_traced((model, winner)) else _optimum(plan),
        exact=not plan.method.needs_scenarios,
    )


def _training_value(plan: Search, seed: Seed, winner: Winner) -> Float[Numbers, ""]:
    if winner.value is not None and not plan.method.needs_scenarios:
        return winner.value
    last_trained_on = plan._training_scenarios(seed, plan.steps - 1, plan._valued_steps)
    return plan.goal.value(plan.method.value, plan.model, winner.policy, last_trained_on)


def _optimum(plan: Search) -> Bounds | None:
    """Solvers know only the best mean return, and no constraint."""
    if not plan.goal.needs_only_values or plan.goal.sign(plan.model) != plan.model.sign:
        return None
    return optimum_of(plan.model, None if is_self_limiting(plan.model) else plan._counted_steps)


def _method_and_bound(method: object, bound: object) -> tuple[object, AbstractBound | None]:
    """The other verbs take their bound as `method`, so this one accepts it there too."""
    if isinstance(method, AbstractBound) and bound is None:
        return None, method
    return method, as_method(bound, "bound")


def _train(plan_with: Callable[..., Search], method: object, seed: Seed, progress: bool) -> tuple[Search, Training]:
    """Run the restarts. If the method cannot move them, raise, or turn to another if the choice was ours."""
    plan = plan_with(method=method)
    training = train(plan, seed, progress)
    excuse = plan.method.why_stuck(Task(plan.model, plan.form, None, plan.goal))
    if excuse is None:
        return plan, training
    has_moved = to_host(training.has_moved).any()
    if method is not None:
        return plan, require(training, has_moved, excuse)
    if is_traced(has_moved) or has_moved:
        return plan, training
    return _train(plan_with, CrossEntropy(), seed, progress)
