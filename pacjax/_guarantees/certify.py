"""`certify`: simultaneous confidence intervals for the values of a batch of policies."""

from jaxtyping import Array

from pacjax._base.checks import ArrayInput, as_count, is_traced, namespace, real_dtype, to_device
from pacjax._base.compiling import one_call
from pacjax._base.functions import replaced
from pacjax._guarantees import certificate, keys, linearised, means, measured
from pacjax._guarantees.arguments import as_delta, as_epsilon, as_method, as_source, require_independent, taking
from pacjax._guarantees.certificate import Certificate
from pacjax._guarantees.intervals import Sampled
from pacjax._guarantees.request import DEFAULT_N, Answer, Request
from pacjax._guarantees.sampler import MOST_SCENARIOS
from pacjax._measures.aim import as_measure, is_mean_return
from pacjax._measures.interface import AbstractMeasure
from pacjax._measures.means import Mean
from pacjax._models.interface import AbstractModel, as_model
from pacjax._sampling.scenarios import Scenarios
from pacjax._simulate.load import metric_names
from pacjax._simulate.verbs import Policies
from pacjax._stats.confidence import AbstractBound
from pacjax.policies._functions import as_policy
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._names import Names


@one_call
def certify(
    model: AbstractModel,
    policies: Policies,
    key: Array | Scenarios,
    n: int | None = None,
    delta: ArrayInput = 0.05,
    *,
    epsilon: float | None = None,
    baseline: Policies | None = None,
    measure: AbstractMeasure | str | None = None,
    method: AbstractBound | None = None,
    horizon: int | None = None,
    progress: bool = True,
) -> Certificate:
    """Intervals that hold every policy's value at once, with probability at least `1 - delta`.

    The value is that of all steps, up to any time limit: what the horizon cuts off, the resolution of the sampler and
    rounding are counted in. Memory does not grow with the number of scenarios. With `n`, it works under `jit` and
    `vmap`. With `method=bounds.Normal()` the probability is approximate, and the result says so.

    Args:
        model: a model with tables, or one that declares bounds on its rewards. With `bounds.Normal()`, any model.
        policies: the batch.
        key: a JAX random key. The scenarios come from it and from the policies, so a policy that was picked from
            another batch, or by any other verb, meets new ones under the same key. Or `Scenarios`, for records
            or Sobol' points: they then give `n` and `horizon`, and with `epsilon` their `n` is the most to use.
        n: the number of scenarios; by default 10,000. Choose it once: calling again with a larger `n` until the
            answer pleases voids the guarantee. To sample until the intervals are narrow, give `epsilon`.
        delta: the probability that any interval misses.
        epsilon: in place of `n`, sample until every limit is within this of its estimate.
        baseline: one policy. The intervals are then for each policy's value less the baseline's, from
            differences on common scenarios.
        measure: one of `pj.measures`, to certify in place of the mean return, or a metric's name for its mean. A
            proved interval for a quantile needs no range. Others need that of each total which they read.
        method: a `bounds.AbstractBound`. The default is `Betting`, or for unbounded rewards `Catoni`.
            `bounds.Normal()` needs no range and is often far narrower, but is approximate.
        horizon: the steps to simulate; by default enough to make the rest negligible. With a discount of 1 and
            no time limit it is required, and the value is that of these steps.
        progress: show a bar in calls that take more than two seconds.

    Returns:
        The certificate.

    Raises:
        ValueError: if the model does not bound its rewards, the samples refute what it declares, `epsilon` is out
            of reach, the records run out, or a proved bound is given Sobol' points.
        TypeError: if both `n` and `epsilon` are given, or `epsilon` is given under `jit` or `vmap`.

    Examples:
        >>> coins = pj.MDP(np.ones((1, 2, 1)), pj.rewards.bernoulli([[0.2, 0.7]]), discount=0.0)
        >>> result = pj.certify(coins, pj.policies.Deterministic([[0], [1]]), key, epsilon=0.02)
        >>> [round(value, 1) for value in result.value.tolist()], bool(result.epsilon <= 0.02)
        ([0.2, 0.7], True)
    """
    request = request_of(
        model,
        policies,
        key,
        n,
        delta,
        epsilon=epsilon,
        baseline=baseline,
        method=method,
        horizon=horizon,
        progress=progress,
    )
    if measure is not None:
        names = metric_names(request.model, request.batches[0])
        measure = as_measure("measure", measure, request.model.objective, names)
    return certificate_of(request, _answer(request, measure), measure)


def request_of(
    model: AbstractModel,
    policies: Policies,
    key: Array | Scenarios,
    n: int | None,
    delta: ArrayInput,
    *,
    epsilon: float | None,
    baseline: Policies | None,
    method: AbstractBound | None,
    horizon: int | None,
    progress: bool,
) -> Request:
    """Check the arguments of `certify`."""
    model = as_model(model)
    policies = as_policy(policies)
    baseline = _as_baseline(baseline)
    key, given = as_source(key)
    delta = as_delta(delta)
    method = as_method(method)
    require_independent(method, given)
    batches = (policies,) if baseline is None else (policies, baseline)
    n = None if n is None else as_count("n", n)
    horizon = None if horizon is None else as_count("horizon", horizon)
    if epsilon is not None:
        if n is not None:
            raise TypeError("Give n or epsilon, not both.")
        if is_traced((model, batches, key, given, delta)):
            raise TypeError("Sampling until epsilon has no fixed size, so it cannot run under jit or vmap: give n.")
        epsilon = as_epsilon(epsilon)

    if given is None:
        scenarios = Scenarios(key, n or (DEFAULT_N if epsilon is None else MOST_SCENARIOS), horizon)
    else:
        scenarios = given.like(n=n, horizon=horizon)
        model = taking(model, scenarios)
    return Request(model, batches, scenarios, delta, epsilon, method, progress)


def certificate_of(request: Request, found: Answer, measure: AbstractMeasure | None = None) -> Certificate:
    """An answer, with all that is said of it."""
    model, (policies, *baseline), scenarios, delta, _, method, _ = request
    value, lower, upper = to_device(found.sampled.interval)
    quantity = (measure or Mean()).describe(model.objective.quantity)
    return Certificate(
        value=value,
        lower=lower,
        upper=upper,
        delta=namespace(delta).asarray(delta, real_dtype()),
        premises=replaced(found.known, assumptions=(*found.known.assumptions, *scenarios.assumptions)),
        key=found.scenarios.key,
        n=found.sampled.n,
        horizon=found.scenarios.steps,
        batch_size=policies.size,
        method=found.method,
        subject=found.subject + (f",{certificate.LESS_BASELINE}" if baseline else ""),
        scope=found.scope,
        approximate=method is not None and method.approximate,
        doubts=to_device(found.sampled.doubts),
        quantity=quantity + certificate.LESS_BASELINE if baseline else quantity,
        of_means=found.of_means,
        source=_source_of(scenarios),
        names=Names.of(policies),
    )


def _answer(request: Request, measure: AbstractMeasure | None) -> Answer:
    """A mean streams through the bound. Other measures need each policy's whole row of totals."""
    if measure is None or is_mean_return(measure):
        return means.answer(request)
    method = request.method
    is_approximate = method is not None and method.approximate
    paying = measured.as_return(request.model, measure)
    # With no range to go by, it is the proof that says which is missing.
    if paying is not None and (is_approximate or paying.reward_bounds() is not None):
        found = means.answer(request._replace(model=paying))
        return found._replace(subject=f"the {measure.describe()}, summed like {found.subject}")
    if method is not None and is_approximate:
        return linearised.answer(request, measure, method)
    return _proved(request, measure)


def _proved(request: Request, measure: AbstractMeasure) -> Answer:
    model = request.model
    batches = request.batches
    horizon = request.scenarios.horizon or measured.horizon_for(measure, model, batches, request.n, request.epsilon)
    work = batches[0].size * (request.n or DEFAULT_N) * horizon
    proof = measured.proof_for(measure, model, batches, horizon, request.method, work=work)
    key = keys.key_for(keys.Purpose.CERTIFICATE, request.scenarios.key, model, batches)
    scenarios = request.scenarios.like(key=key, horizon=horizon)
    interval, n = measured.sample(
        proof, batches, scenarios, request.delta, n=request.n, epsilon=request.epsilon, progress=request.progress
    )
    sampled = Sampled(interval, None, n)
    return Answer(sampled, proof.known, scenarios, proof.name, proof.subject, proof.bound.scope, of_means=False)


def _source_of(scenarios: Scenarios) -> str:
    if scenarios.source.entry is not None:
        return certificate.DATA
    return certificate.RANDOM if scenarios.replicates is None else certificate.SOBOL


def _as_baseline(baseline: object) -> AbstractPolicy | None:
    if baseline is None:
        return None
    policy = as_policy(baseline)
    if policy.batch_shape:
        raise ValueError(f"baseline must be one policy, not a batch of shape {policy.batch_shape}.")
    return policy
