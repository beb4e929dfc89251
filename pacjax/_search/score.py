"""The score-function gradient, for policies whose choices are discrete draws."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base.checks import refuse_gradient
from pacjax._base.compiling import compiled
from pacjax._base.functions import call
from pacjax._measures.interface import AbstractMeasure
from pacjax._models.capabilities import num_actions_of
from pacjax._models.interface import AbstractModel, as_model
from pacjax._objectives.totals import Totals
from pacjax._sampling.scenarios import Scenarios
from pacjax._search.estimates import Measures, shared_totals, shared_value
from pacjax._simulate.lanes import Keep, Record
from pacjax._simulate.verbs import Policies, everything, matched
from pacjax.policies._combined import NonStationary, OneOf
from pacjax.policies._controller import Controller
from pacjax.policies._functions import Function, Recurrent, as_policy
from pacjax.policies._interface import AbstractPolicy, Shared, behaves_as, map_batched, over_policies
from pacjax.policies._profile import Profile
from pacjax.policies._tables import AbstractReactivePolicy, Deterministic, follows_probabilities

NO_SCORE = (
    "A score function needs a policy that draws its actions from probabilities, such as Softmax or Categorical, "
    "and whose class does not override act or step."
)
ActionCount = int | tuple[int, ...] | None


def score_function_value(model: AbstractModel, policies: Policies, scenarios: Scenarios) -> Float[Array, "*batch"]:
    """The estimate of `evaluate`, in a form whose `jax.grad` is an unbiased estimate of the value's gradient.

    That gradient is the mean over scenarios of `sum_t (G_t - b_t) * grad log P(choices at step t)`. G_t is the
    discounted reward from step t on, and the baseline b_t is its mean over the other scenarios still running.
    All the trajectories are held in memory.

    Args:
        model: any model.
        policies: policies that draw their actions from probabilities: tables, mixtures, controllers, `Categorical`,
            `Recurrent` with `logits=True`, or your own `AbstractReactivePolicy`.
        scenarios: the scenarios. Without a horizon they get the model's default.

    Returns:
        Each policy's mean return, and for a game an axis of players.

    Raises:
        TypeError: for any other policy, or for a gradient with respect to the model.

    Examples:
        >>> bandit = pj.MDP(np.ones((1, 2, 1)), [[0.0, 1.0]], 0.0)
        >>> def value(logits):
        ...     return pj.score_function_value(bandit, pj.policies.Softmax(logits), pj.Scenarios(key, 4000, 1))
        >>> print(jax.grad(value)(jnp.zeros((1, 2))).round(2))
        [[-0.25  0.25]]
    """
    model = as_model(model)
    policies = as_policy(policies)
    if not has_score(policies):
        raise TypeError(NO_SCORE)
    model, scenarios = matched(model, scenarios)
    model = refuse_gradient(model, "score_function_value has a gradient with respect to the policies only.")
    return _surrogate(model, policies, scenarios)


class Path(NamedTuple):
    """What a policy met and did on one trajectory. Arrays start with the time, and `memory` has one more step."""

    memory: PyTree
    observation: PyTree
    action: PyTree


def _simulated(model: AbstractModel, flat: AbstractPolicy, scenarios: Scenarios) -> tuple[Totals, Record]:
    """Totals and steps that carry no gradient."""
    arrays, rest = eqx.partition(flat, eqx.is_inexact_array)
    fixed = eqx.combine(jax.lax.stop_gradient(arrays), rest)
    return everything(model, fixed, scenarios, Keep.MEMORY, progress=False)


def _scores(model: AbstractModel, policy: AbstractPolicy, record: Record) -> Float[Array, "n T"]:
    """Zeros, with the gradient of the log-probability of each step's choices."""
    paths = Path(record.memory, record.observation, record.action)
    chances = jax.vmap(lambda path: chances_along(policy, path, num_actions_of(model)))(paths)
    # Steps after the end of an episode may hold choices that were never possible.
    score = jnp.log(jnp.where(chances > 0, chances, 1)).sum(1)
    return jnp.where(record.alive, score - jax.lax.stop_gradient(score), 0)


def _mean_of_others(
    values: Float[Array, "n T"], alive: Bool[Array, "n T"], scenarios: Scenarios
) -> Float[Array, "n T"]:
    """At each step, over the other scenarios still running. The values of the rest are zero."""
    if scenarios.replicates is None:
        others = jnp.maximum(alive.sum(0).astype(values.dtype) - 1, 1)
        return (values.sum(0) - values) / others

    # Sobol' points of one scrambling depend on each other, so a baseline from them would bias the gradient.
    replicate = jnp.arange(len(values)) % scenarios.replicates

    def outside(x: Float[Array, "n T"]) -> Float[Array, "n T"]:
        return x.sum(0) - jax.ops.segment_sum(x, replicate, scenarios.replicates)[replicate]

    return outside(values) / jnp.maximum(outside(alive.astype(values.dtype)), 1)


@compiled
def _surrogate(model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios) -> Float[Array, "*batch"]:
    flat = policies.reshape(-1)
    totals, records = _simulated(model, flat, scenarios)
    weights = model.weights(jnp.arange(scenarios.steps, dtype=jnp.uint32), scenarios.steps)

    def correction(policy: AbstractPolicy, record: Record) -> Float[Array, "*players"]:
        """Zero, with the gradient of the value."""
        scores = _scores(model, policy, record)

        def of_player(rewards: Float[Array, "n T"]) -> Float[Array, ""]:
            ahead = jax.lax.cumsum(rewards * weights, 1, reverse=True)
            return (scores * (ahead - _mean_of_others(ahead, record.alive, scenarios))).sum(1).mean()

        is_game = record.reward.ndim == 3
        return jax.vmap(of_player, -1)(record.reward) if is_game else of_player(record.reward)

    value = totals.returns.mean(1) + over_policies(correction, flat, (0,))(records)
    return value.reshape(*policies.batch_shape, *value.shape[1:])


@compiled
def score_function_measures(
    model: AbstractModel, policies: AbstractPolicy, scenarios: Scenarios, measures: Measures
) -> Float[Array, "measures *batch"]:
    """Estimates of any measures, with the score-function gradients of their linearisations.

    A step is credited with how much more its scenario counted than it would have if, from that step on, it had gone as
    the others did on average. For a mean return, that is the gradient of `score_function_value`.
    """
    flat = policies.reshape(-1)
    totals, records = _simulated(model, flat, scenarios)
    weights = model.weights(jnp.arange(scenarios.steps, dtype=jnp.uint32), scenarios.steps)

    def of_policy(policy: AbstractPolicy, totals: Totals, record: Record) -> Float[Array, " measures"]:
        scores = _scores(model, policy, record)

        def if_ordinary(terms: Float[Array, "n T"], total: Float[Array, " n"]) -> Float[Array, "n T"]:
            ahead = jax.lax.cumsum(terms * weights, 1, reverse=True)
            return total[:, None] - ahead + _mean_of_others(ahead, record.alive, scenarios)

        terms = Totals(shared_value(record.reward, record.alive.shape), dict(record.metrics))
        ordinary = jax.tree.map(if_ordinary, terms, totals)

        def estimate(measure: AbstractMeasure) -> Float[Array, ""]:
            anchor = measure.anchor(totals)
            counted = jnp.asarray(measure.linearised(totals, anchor))
            expected = jax.vmap(lambda totals: measure.linearised(totals, anchor), 1, 1)(ordinary)
            credit = jnp.where(record.alive, counted[:, None] - expected, 0)
            credit = credit - _mean_of_others(credit, record.alive, scenarios)
            return counted.mean() + (scores * credit).sum(1).mean()

        return jnp.stack([estimate(measure) for measure in measures])

    estimates = over_policies(of_policy, flat, (0, 0))(shared_totals(totals, flat.batch_shape), records)
    return estimates.T.reshape(len(measures), *policies.batch_shape)


# Each kind of policy answers two questions. A subclass that changes how it acts has no score, since these functions
# would give the chances of its base class.


@functools.singledispatch
def has_score(policy: AbstractPolicy) -> bool:
    """Whether the policy draws its choices from probabilities that `chances_along` knows."""
    return False


@functools.singledispatch
def chances_along(policy: AbstractPolicy, path: Path, num_actions: ActionCount) -> Float[Array, "draws T"]:
    """The probability of each draw that one policy made at each step."""
    raise TypeError(NO_SCORE)


@has_score.register
def _(policy: AbstractReactivePolicy) -> bool:
    return follows_probabilities(policy) and not isinstance(policy, Deterministic | Function | OneOf)


@chances_along.register
def _(policy: AbstractReactivePolicy, path: Path, num_actions: int | None) -> Float[Array, "1 T"]:
    laws = jax.vmap(lambda observation: policy.probabilities_at(observation, num_actions))(path.observation)
    return _chosen(laws, path.action)


@has_score.register
def _(policy: NonStationary) -> bool:
    return behaves_as(policy, NonStationary) and has_score(policy.stages)


@chances_along.register
def _(policy: NonStationary, path: Path, num_actions: int | None) -> Float[Array, "1 T"]:
    def law(stage: Int[Array, ""], observation: PyTree) -> Float[Array, " A"]:
        return map_batched(lambda array: array[stage], policy.stages).probabilities_at(observation, num_actions)

    return _chosen(jax.vmap(law)(path.memory[:-1], path.observation), path.action)


@has_score.register
def _(policy: Recurrent) -> bool:
    # The noise of a cell is not recorded, so its logits could not be computed again.
    return behaves_as(policy, Recurrent) and policy.logits and policy.cell.noise is None


@chances_along.register
def _(policy: Recurrent, path: Path, num_actions: int | None) -> Float[Array, "1 T"]:
    # The recorded memories have no gradient, so they are computed again.
    def step(memory: PyTree, observation: PyTree) -> tuple[PyTree, Float[Array, " A"]]:
        cell = policy.cell
        logits, later = call("The policy", cell.held, cell.parameters, memory=memory, observation=observation)
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), later, memory), logits

    first = jax.tree.map(lambda memories: memories[0], path.memory)
    _, logits = jax.lax.scan(step, first, path.observation)
    return _chosen(jax.nn.softmax(logits), path.action)


@has_score.register
def _(policy: Controller) -> bool:
    return behaves_as(policy, Controller)


@chances_along.register
def _(policy: Controller, path: Path, num_actions: int | None) -> Float[Array, "3 T"]:
    nodes = path.memory // policy.remembered_actions
    links = policy.links.value if isinstance(policy.links, Shared) else policy.links
    link = path.memory[:-1] * (policy.num_observations + 1) + path.observation
    started = _entries(policy.start, jnp.zeros(1, jnp.int32), nodes[:1])
    moved = _entries(links, link, nodes[1:])
    played = _entries(policy.output, nodes[1:], path.action)
    return jnp.stack([jnp.ones_like(moved).at[:1].set(started), moved, played])


@has_score.register
def _(policy: Profile) -> bool:
    return behaves_as(policy, Profile) and all(map(has_score, policy.classes.value))


@chances_along.register
def _(policy: Profile, path: Path, num_actions: tuple[int, ...] | None) -> Float[Array, "draws T"]:
    members = policy.members
    counts = num_actions or (None,) * len(members)
    return jnp.concatenate(list(map(chances_along, members, map(Path, *path), counts)))


def _entries(table: AbstractPolicy, row: Array, column: Array) -> Float[Array, " T"]:
    if isinstance(table, Deterministic):
        return jnp.ones(row.shape)
    return table.probabilities[row, column]  # pyright: ignore[reportAttributeAccessIssue]


def _chosen(laws: Float[Array, "T A"], action: Array) -> Float[Array, "1 T"]:
    return jnp.where(action[:, None] == jnp.arange(laws.shape[-1]), laws, 0).sum(-1)[None]
