"""`certify`: simultaneous confidence intervals for the values of a batch of policies."""

from jaxtyping import Array

from pacjax._base.checks import ArrayInput, as_count, as_key, is_traced, namespace, real_dtype
from pacjax._base.compiling import one_call
from pacjax._guarantees import intervals, keys, sampler
from pacjax._guarantees.arguments import as_delta, as_epsilon, as_method
from pacjax._guarantees.certificate import Certificate
from pacjax._guarantees.problem import Problem
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.verbs import Policies
from pacjax._stats.confidence import AbstractBound
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy

_DEFAULT_N = 10_000


@one_call
def certify(
    model: AbstractModel,
    policies: Policies,
    key: Array,
    n: int | None = None,
    delta: ArrayInput = 0.05,
    *,
    epsilon: float | None = None,
    baseline: Policies | None = None,
    method: AbstractBound | None = None,
    horizon: int | None = None,
    progress: bool = True,
) -> Certificate:
    """Intervals that hold every policy's value at once, with probability at least `1 - delta`.

    The value is that of all steps, up to any time limit: what the horizon cuts off, the resolution of the sampler and
    rounding are counted in. Memory does not grow with the number of scenarios. With `n`, it works under `jit` and
    `vmap`.

    Args:
        model: a model with tables, or one that declares bounds on its rewards.
        policies: the batch.
        key: a JAX random key. The scenarios come from it and from the policies, so a policy that was picked from
            another batch, or by any other verb, meets new ones under the same key.
        n: the number of scenarios; by default 10,000. Choose it once: calling again with a larger `n` until the
            answer pleases voids the guarantee. To sample until the intervals are narrow, give `epsilon`.
        delta: the probability that any interval misses.
        epsilon: in place of `n`, sample until every limit is within this of its estimate.
        baseline: one policy. The intervals are then for each policy's value less the baseline's, from
            differences on common scenarios.
        method: a `bounds.AbstractBound`. The default is `Betting`, or for unbounded rewards `Catoni`.
        horizon: the steps to simulate; by default enough to make the rest negligible. With a discount of 1 and
            no time limit it is required, and the value is that of these steps.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The certificate.

    Raises:
        ValueError: if the model does not bound its rewards, the samples refute what it declares, or `epsilon` is
            out of reach.
        TypeError: if both `n` and `epsilon` are given, or `epsilon` is given under `jit` or `vmap`.

    Example:
        >>> coins = pj.MDP(np.ones((1, 2, 1)), pj.rewards.bernoulli([[0.2, 0.7]]), discount=0.0)
        >>> result = pj.certify(coins, pj.policies.Deterministic([[0], [1]]), key, epsilon=0.02)
        >>> [round(value, 1) for value in result.value.tolist()], bool(result.epsilon <= 0.02)
        ([0.2, 0.7], True)
    """
    model = as_model(model)
    policies = as_policy(policies)
    baseline = _as_baseline(baseline)
    key = as_key(key)
    delta = as_delta(delta)
    method = as_method(method)
    batches = (policies,) if baseline is None else (policies, baseline)
    if epsilon is None:
        n = as_count("n", _DEFAULT_N if n is None else n)
    elif n is not None:
        raise TypeError("Give n or epsilon, not both.")
    elif is_traced((model, batches, key, delta)):
        raise TypeError("Sampling until epsilon has no fixed size, so it cannot run under jit or vmap: give n.")
    else:
        epsilon = as_epsilon(epsilon)

    # What is known before sampling.
    problem = Problem.of(model, batches, method)
    horizon = _horizon(problem, horizon, n, epsilon)
    setup = problem.setup(horizon, method, n or _DEFAULT_N, key, keys.Purpose.CERTIFICATE)
    bound = setup.bound
    known = setup.known if baseline is None else setup.known.of_differences()
    level = setup.level(delta)
    if epsilon is not None and not bound.anytime:
        n = intervals.planned_size(bound, known, float(level), epsilon)

    # The sample.
    scenarios = Scenarios(setup.key, _capacity(policies, n, horizon, baseline), horizon)
    source = setup.sampler(scenarios, progress=progress and n is not None)
    subject = setup.subject
    if baseline is not None:
        source = source.less(baseline)
        subject += ", less the baseline's"
    if n is None:
        assert epsilon is not None
        sampled = intervals.sample_until(source, bound, known, level, epsilon, progress)
    else:
        sampled = intervals.sample_fixed(source, bound, known, level, n)

    return Certificate(
        value=sampled.interval.value,
        lower=sampled.interval.lower,
        upper=sampled.interval.upper,
        delta=namespace(delta).asarray(delta, real_dtype()),
        premises=known,
        key=setup.key,
        n=sampled.n,
        horizon=horizon,
        batch_size=policies.size,
        method=bound.name,
        subject=subject,
        scope=bound.scope,
    )


def _as_baseline(baseline: object) -> AbstractPolicy | None:
    if baseline is None:
        return None
    policy = as_policy(baseline)
    if policy.batch_shape:
        raise ValueError(f"baseline must be one policy, not a batch of shape {policy.batch_shape}.")
    return policy


def _horizon(problem: Problem, given: object, n: int | None, epsilon: float | None) -> int:
    if given is not None:
        return as_count("horizon", given)
    if epsilon is not None:
        # A difference has two tails.
        return problem.horizon_for_radius(epsilon / len(problem.batches))
    assert n is not None
    return problem.horizon_for_size(n)


def _capacity(policies: AbstractPolicy, n: int | None, horizon: int, baseline: AbstractPolicy | None) -> int:
    """How many scenarios one compiled simulation runs."""
    if n is None:
        return sampler.round_capacity(policies.size, horizon)
    return n if baseline is None else min(n, sampler.LONGEST_REFERENCE)
