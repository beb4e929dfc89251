"""Intervals for mean returns, from any bound."""

from pacjax._guarantees import intervals, keys
from pacjax._guarantees.copies import with_copies_exact
from pacjax._guarantees.problem import Problem
from pacjax._guarantees.request import DEFAULT_N, Answer, Request
from pacjax._guarantees.rewards import with_mean_rewards
from pacjax._stats.confidence import Interval


def answer(request: Request) -> Answer:
    """Stream the returns, or their differences from the baseline's, through the bound."""
    policies, *baseline = request.batches
    n = request.n
    epsilon = request.epsilon
    most = request.scenarios.n

    # What is known before sampling.
    model = with_mean_rewards(request.model, policies, request.method)
    problem = Problem.of(model, request.batches, request.method)
    horizon = request.scenarios.horizon or default_horizon(problem, request)
    setup = problem.setup(horizon, request.method, n or DEFAULT_N, request.scenarios.key, keys.Purpose.CERTIFICATE)
    bound = setup.bound
    known = setup.known.of_differences() if baseline else setup.known
    if baseline and bound.approximate:
        known = with_copies_exact(known, policies, *baseline)
    level = setup.level(request.delta)
    if epsilon is not None and not bound.anytime:
        n = intervals.planned_size(bound, known, float(level), epsilon, most)

    # The sample.
    scenarios = request.scenarios.like(key=setup.key, horizon=horizon)
    source = setup.sampler(scenarios, progress=request.progress and n is not None)
    if baseline:
        source = source.less(*baseline)
    if n is None:
        assert epsilon is not None
        sampled = intervals.sample_until(
            source, bound, known, level, epsilon, request.progress, most=most, delta=request.delta
        )
    else:
        sampled = intervals.sample_fixed(source, bound, known, level, n, request.delta)

    def among(count: int) -> Interval:
        level = bound.level(request.delta, count)
        if n is not None or bound.approximate:
            goal = intervals.goal_of(known, level, n=sampled.n)
            return intervals.interval_of(bound, sampled.history, goal, known)
        assert epsilon is not None
        goal = intervals.goal_of(known, level, radius=intervals.radius_within(known, epsilon))
        return intervals.interval_of(bound, intervals.steadied(bound, sampled.history), goal, known)

    return Answer(sampled, known, scenarios, bound.name, setup.subject, bound.scope, among=among)


def default_horizon(problem: Problem, request: Request) -> int:
    """Steps whose tail is small beside the width that is to be expected."""
    if request.epsilon is None:
        return problem.horizon_for_size(request.scenarios.n)
    # A difference has two tails.
    return problem.horizon_for_radius(request.epsilon / len(request.batches))
