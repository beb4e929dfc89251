"""`certify`: simultaneous confidence intervals for the values of a batch of policies."""

import dataclasses
import math
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from pacjax._base import schedule
from pacjax._base.checks import as_count, is_traced, namespace, real_dtype, require
from pacjax._exact.value import exact_value
from pacjax._guarantees import sampler as sampling
from pacjax._guarantees.certificate import FINITE, Certificate
from pacjax._guarantees.counting import Counting
from pacjax._guarantees.premises import Premises, horizon_for_radius, horizon_within, premises
from pacjax._guarantees.sampler import MOST_SCENARIOS, Reference, Sampler
from pacjax._models.average import AverageReward
from pacjax._models.interface import AbstractModel, as_model
from pacjax._models.mdp import MDP
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.verbs import Policies, quantity_of
from pacjax._stats.confidence import AbstractBound, Goal, Interval, least_size
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._tables import is_markov

_FIRST_ROUND = 32


def certify(
    model: AbstractModel,
    policies: Policies,
    key: PRNGKeyArray,
    n: int | None = None,
    delta: ArrayLike = 0.05,
    *,
    epsilon: float | None = None,
    baseline: Policies | None = None,
    method: AbstractBound | Counting | None = None,
    horizon: int | None = None,
    progress: bool = True,
) -> Certificate:
    """Intervals that hold every policy's value at once, with probability at least `1 - delta`.

    The value is that of all steps: what the horizon cuts off, the resolution of the sampler and rounding are
    counted in. Memory does not grow with the number of scenarios. With `n`, it works under `jit` and `vmap`.

    Args:
        model: a tabular model, whose tables give the range of a return, or a `Simulator` that declares it.
        policies: the batch. It must not depend on the scenarios that this key gives `certify`. Those are
            independent of those that `evaluate`, `select` and a search's training get from it.
        key: a JAX random key.
        n: the number of scenarios; by default 10,000.
        delta: the probability that any interval misses.
        epsilon: in place of `n`, sample until every limit is within this of its estimate.
        baseline: one policy. The intervals are then for each policy's value less the baseline's, from
            differences on common scenarios.
        method: one of `bounds`. The default is `Betting`, or for unbounded rewards `Catoni`.
        horizon: the steps to simulate; by default enough to make the rest negligible. With a discount of 1 and
            no time limit it is required, and the value is that of these steps.
        progress: show a bar in calls that take more than two seconds.
    """
    model, policies, delta = as_model(model), as_policy(policies), sampling.as_delta(delta)
    if n is not None and epsilon is not None:
        raise TypeError("Give n or epsilon, not both.")
    baseline = None if baseline is None else as_policy(baseline)
    if baseline is not None and baseline.batch_shape:
        raise ValueError(f"baseline must be one policy, not a batch of shape {baseline.batch_shape}.")
    batches, key = (policies,) if baseline is None else (policies, baseline), sampling.fresh_key(key)
    if epsilon is None:
        n = as_count("n", 10_000 if n is None else n)
        horizon = horizon_within(model, batches, min(1e-3, 1 / n)) if horizon is None else horizon
    else:
        if is_traced((model, batches, key, delta)):
            raise TypeError("Sampling until epsilon has no fixed size, so it cannot run under jit or vmap: give n.")
        epsilon = sampling.as_epsilon(epsilon)
        horizon = horizon_for_radius(model, batches, epsilon / len(batches)) if horizon is None else horizon
    horizon = as_count("horizon", horizon)

    whole_class = isinstance(method, Counting)
    known = premises(model, batches, horizon, policies.size * (n or 10_000) * horizon, only_these=not whole_class)
    known = _checked_mixing(model, batches, horizon, known)
    sampled = known if baseline is None else known.of_differences()
    bound = sampling.as_bound(method.fitted(model, policies, horizon) if whole_class else method, known)
    level = math.log(2 if whole_class else 2 * policies.size * known.low.size) - namespace(delta).log(delta)
    radius = None if epsilon is None else sampling.radius_within(sampled, epsilon)
    if radius is not None and not bound.anytime:
        n = _planned_size(bound, float(level), sampled, radius)

    def sampler_of(capacity: int) -> tuple[Sampler, Reference | None]:
        sampler = Sampler(model, policies, Scenarios(key, capacity, horizon), known, progress and n is not None)
        return sampler, None if baseline is None else sampler.baseline(baseline)

    if n is None:
        sampler, reference = sampler_of(sampling.round_capacity(policies.size, horizon))
        goal = sampling.goal_of(sampled, level, radius=radius)
        interval, used = _until_narrow(sampler, reference, bound, goal, sampled, progress)
    else:
        sampler, reference = sampler_of(n if baseline is None else min(n, sampling.LONGEST_REFERENCE))
        goal, used = sampling.goal_of(sampled, level, n=n), n
        interval = sampling.interval_of(bound, sampling.fixed_sample(sampler, bound, goal, n, reference), goal, sampled)

    subject = subject_of(model, horizon) + ("" if baseline is None else ", less the baseline's")
    if whole_class:
        assumed = "the class was chosen without these scenarios, and has this dimension in exact arithmetic"
        sampled = dataclasses.replace(sampled, assumptions=(assumed, *sampled.assumptions[1:]))
    scope = "The same margins hold for every policy of the class, on the same scenarios." if whole_class else FINITE
    sizes = used, horizon, policies.size
    return Certificate(
        *interval, namespace(delta).asarray(delta, real_dtype()), sampled, key, *sizes, bound.name, subject, scope
    )


def subject_of(model: AbstractModel, horizon: int) -> str:
    if isinstance(model, AverageReward):
        return f"the long-run {quantity_of(model)}"
    if model.time_limit is not None:
        return f"the expected {quantity_of(model)} up to the time limit of {model.time_limit:,} steps"
    if is_traced(model.discount):
        return f"the expected {quantity_of(model)} of all steps, or of {horizon:,} if the discount is 1"
    return f"the expected {quantity_of(model)} of {'all' if float(model.discount) < 1 else f'{horizon:,}'} steps"


def _planned_size(bound: AbstractBound, level: float, known: Premises, radius: np.ndarray) -> int:
    """For a bound whose width is known before sampling."""
    each = zip(*map(np.ravel, (known.high - known.low, known.std, radius)), strict=True)
    n = max(least_size(lambda n, x=x: bound.radius(n, level, *map(float, x[:2])), 0.999 * x[2]) for x in each)
    if n > MOST_SCENARIOS:
        raise _too_many(n)
    return int(n)


def _until_narrow(
    sampler: Sampler, reference: Reference | None, bound: AbstractBound, goal: Goal, known: Premises, progress: bool
) -> tuple[Interval, int]:
    bias, radius = np.asarray(known.bias), np.asarray(goal.radius)
    history, n, size = None, 0, _FIRST_ROUND
    with schedule.bar(progress) as bar:
        while True:
            tilt = sampling.tilt_for(bound, sampling.padded(history), goal)
            history, n = sampling.extended(history, sampler.draw(np.array([n, size]), tilt, reference, None)), size
            interval = sampling.interval_of(bound, sampling.padded(history), goal, known)
            value, lower, upper = map(np.asarray, interval)
            excess = float(((np.maximum(upper - value, value - lower) - bias) / radius).max())
            if excess <= 1:
                return interval, n
            # No bound narrows faster than 1 / n, or than the central limit theorem allows.
            segments = history.segments
            variance = segments.squares.sum(0, dtype=float) / n if known.bounded else np.asarray(known.std) ** 2
            needed = max(n * excess, float((float(goal.level) * variance / radius.astype(float) ** 2).max()))
            if n == MOST_SCENARIOS or (needed > MOST_SCENARIOS and n > 10_000):
                raise _too_many(needed)
            size = min(math.ceil(min(max(1.02 * needed, 1.04 * n), 2 * n)), MOST_SCENARIOS)
            bar.update(max(0, n / (2 * needed - n) - bar.n))


def _too_many(needed: float) -> ValueError:
    return ValueError(f"This epsilon needs more than {needed:.2g} scenarios, and the limit is {MOST_SCENARIOS:,}.")


def _checked_mixing(model: Any, batches: tuple[AbstractPolicy, ...], horizon: int, known: Premises) -> Premises:
    """On a small MDP, test what is drawn from a stated mixing bound against exact values."""
    if not (isinstance(model, AverageReward) and isinstance(model.model, MDP) and model.model.num_states <= 64):
        return known
    for batch in filter(is_markov, batches):
        gap = abs(exact_value(model, batch) - exact_value(model, batch, horizon))
        message = "The mixing bound is false: the mean over the horizon is {value:g} from a policy's gain."
        known = require(known, gap <= 2 * known.bias, message, gap)
    return known
