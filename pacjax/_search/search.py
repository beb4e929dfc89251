"""`search`: improve a policy, then certify it on scenarios that it has never met."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from pacjax._base import schedule
from pacjax._base.checks import ArrayInput, Fault, as_count, as_key, find, is_traced, raise_faults, require
from pacjax._base.compiling import compiled, one_call
from pacjax._guarantees.arguments import as_delta
from pacjax._guarantees.certificate import Certificate
from pacjax._guarantees.certify import certify
from pacjax._guarantees.horizon import horizon_within
from pacjax._guarantees.rewards import Uncertifiable
from pacjax._models.interface import AbstractModel
from pacjax._sampling.scenarios import Scenarios, seed_of
from pacjax._search.cross_entropy import CrossEntropy
from pacjax._search.form import Form, Parameters
from pacjax._search.loop import Restarts, Search, Seed, Stream, Training
from pacjax._search.protocol import Task, shared_value
from pacjax._search.result import SearchResult
from pacjax._simulate.verbs import Policies
from pacjax.policies._interface import AbstractPolicy

_LEAST_VALIDATION = 1024


@one_call
def search(
    model: AbstractModel,
    policy: Policies,
    key: PRNGKeyArray,
    *,
    method: object = None,
    restarts: ArrayInput | None = None,
    steps: ArrayInput | None = None,
    n: ArrayInput | None = None,
    horizon: ArrayInput | None = None,
    fresh: bool = True,
    held_out: ArrayInput = 10_000,
    delta: ArrayInput = 0.05,
    progress: bool = True,
) -> SearchResult:
    """Search for a good policy of the same kind as `policy`, and certify its value.

    Restarts run in one compiled loop. Each one's last policy, its greedy form and the start are then compared on
    separate scenarios, or by exact values. The winner is certified on a third, independent set. None of the three is
    among those that `evaluate`, `certify` or `select` get from the same key.

    Args:
        model: any model, or a game whose players share their reward.
        policy: where to start. Each member of a batch starts a restart.
        key: a JAX random key.
        method: one of `methods`, or your own. `Search` describes the default.
        restarts: how many searches to run side by side. This and the next two default to the method's `budget`.
        steps: how many steps each takes.
        n: the scenarios in each step.
        horizon: the steps of a training scenario. The comparison and the result count all the steps that the model's
            discount or time limit does, and these only if it has neither.
        fresh: whether each step draws new scenarios. If not, the return is a fixed function, as in PEGASUS.
        held_out: the number of scenarios behind the certificate.
        delta: the probability that the certificate is false.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The best policy, its certificate, and the history of the search.

    Raises:
        TypeError: if the policy has no parameters, players' rewards differ, or the method cannot move this policy.
        ValueError: if the method that was given never moved, no policy has a finite value, or an argument is out
            of range.

    Example:
        >>> model = pj.Simulator(lambda u: 0, lambda state, order, u: (state, -abs(order - 4.0)), 0.5)
        >>> found = pj.search(model, pj.policies.Function(lambda w, state: jnp.round(w.sum()), jnp.zeros(2)), key)
        >>> print(found.method, jnp.round(found.policy.parameters.sum()))
        cross-entropy 4.0
    """
    seed = seed_of(as_key(key))
    held_out = as_count("held_out", held_out)
    delta = as_delta(delta)
    plan_with = functools.partial(
        Search, model, policy, restarts=restarts, steps=steps, n=n, horizon=horizon, fresh=fresh
    )

    plan, training = _train(plan_with, method, seed, progress)
    counted = _counted_steps(plan, held_out)
    winner = _choose(plan, training.parameters, seed, counted)
    test = _test(plan, winner.policy, seed, counted, held_out=held_out, delta=delta, progress=progress)
    last_trained_on = plan._training_key(seed, plan.steps - 1)
    return SearchResult(
        policy=winner.policy,
        certificate=test.certificate,
        training_value=_value(plan, winner.policy, _scenarios(plan, last_trained_on, plan.n, counted)),
        held_out_value=test.value,
        history=training.history,
        method=plan.method.name,
        quantity=model.objective.quantity,
        cost=model.cost,
        uncertified=test.uncertified,
        horizon=test.horizon,
        improved=winner.improved,
    )


def _train(plan_with: Callable[..., Search], method: object, seed: Seed, progress: bool) -> tuple[Search, Training]:
    """Run the restarts. If the method cannot move them, raise, or turn to another if the choice was ours."""
    plan = plan_with(method=method)
    training = schedule.run(Restarts(plan, seed), progress=progress)
    excuse = plan.method.why_stuck(Task(plan.model, plan.form, None))
    if excuse is None:
        return plan, training
    has_moved = training.has_moved.any()
    if method is not None:
        return plan, require(training, has_moved, excuse)
    if is_traced(has_moved) or has_moved:
        return plan, training
    return _train(plan_with, CrossEntropy(), seed, progress)


def _is_self_limiting(model: AbstractModel) -> bool:
    """Whether a time limit, or a discount that is known to be below 1, says how many steps matter."""
    discount = model.objective.discount
    return model.time_limit is not None or (not is_traced(discount.value) and float(discount) < 1)


def _counted_steps(plan: Search, held_out: int) -> int | None:
    """The horizon of all that follows training. `None` leaves it to the certificate."""
    if _is_self_limiting(plan.model):
        return horizon_within(plan.model, (), min(1e-3, 1 / held_out))
    return plan.horizon


def _scenarios(plan: Search, key: PRNGKeyArray, n: int, horizon: int | None) -> Scenarios | None:
    """What the method needs to value a policy: nothing, if it can count all the steps that matter exactly."""
    if horizon is None or (not plan.method.needs_scenarios and _is_self_limiting(plan.model)):
        return None
    return Scenarios(key, n, horizon)


def _value(plan: Search, policy: AbstractPolicy, scenarios: Scenarios | None) -> Float[Array, ""]:
    return shared_value(plan.method.value(plan.model, policy, scenarios), ())


class _Winner(NamedTuple):
    policy: AbstractPolicy
    improved: Bool[Array, ""]


def _choose(plan: Search, trained: Parameters, seed: Seed, horizon: int | None) -> _Winner:
    """The best of the starts and the restarts, on scenarios that none was trained on."""
    scenarios = _scenarios(plan, Stream.VALIDATION.key(seed), max(_LEAST_VALIDATION, 4 * plan.n), horizon)
    parameters, candidates = _candidates(plan.form, trained)
    values = shared_value(plan.method.value(plan.model, candidates, scenarios), candidates.batch_shape)
    return raise_faults(*_best(plan.form, parameters, plan.model.sign * values))


@compiled
def _candidates(form: Form, trained: Parameters) -> tuple[Parameters, AbstractPolicy]:
    """The starts come first, so that they win ties."""
    groups = [form.given, trained]
    if any(form.are_logits) and not form.must_harden:
        groups.append(form.sharpened(trained))
    parameters = [jnp.concatenate(arrays) for arrays in zip(*groups, strict=True)]
    return parameters, form.build(parameters, parameters[0].shape[:1], form.must_harden)


@compiled
def _best(form: Form, parameters: Parameters, gains: Float[Array, " candidates"]) -> tuple[_Winner, list[Fault]]:
    is_finite = jnp.isfinite(gains)
    place = jnp.where(is_finite, gains, -jnp.inf).argmax()
    fault = find(~is_finite.any(), "Every restart ended with a value that is not finite, as did the start.")
    policy = form.build([array[place] for array in parameters], (), form.must_harden)
    return _Winner(policy, improved=place >= len(form.given[0])), [fault]


class _Test(NamedTuple):
    """How the winner did on new scenarios."""

    value: Float[Array, ""]
    horizon: int | None
    certificate: Certificate | None
    uncertified: str


def _test(
    plan: Search,
    policy: AbstractPolicy,
    seed: Seed,
    horizon: int | None,
    *,
    held_out: int,
    delta: ArrayInput,
    progress: bool,
) -> _Test:
    key = Stream.HELD_OUT.key(seed)
    try:
        certificate = certify(plan.model, policy, key, held_out, delta, horizon=horizon, progress=progress)
    except Uncertifiable as reason:
        scenarios = _scenarios(plan, key, held_out, horizon)
        horizon = None if scenarios is None else scenarios.horizon
        return _Test(_value(plan, policy, scenarios), horizon, certificate=None, uncertified=str(reason))
    return _Test(shared_value(certificate.value, ()), certificate.horizon, certificate, uncertified="")
