"""What the built-in methods ask about a task before they begin. Each answer depends on shapes and programs alone."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from pacjax._base.compiling import compiled
from pacjax._base.functions import as_parameters
from pacjax._exact.chain import GAINS_DENSE_UP_TO
from pacjax._exact.value import exact_work, has_exact_value
from pacjax._measures.aim import is_mean_return
from pacjax._models.capabilities import num_actions_of
from pacjax._models.interface import AbstractModel
from pacjax._models.steps import checked_step
from pacjax._objectives.average import Average
from pacjax._search.estimates import Measures
from pacjax._search.flow import Flow, flow_through, joined
from pacjax._search.form import Form, Parameters
from pacjax._search.score import Path, chances_along, has_score
from pacjax._search.sweeps import Size, size_of
from pacjax._simulate.lanes import acts_discretely
from pacjax._simulate.load import first_lane
from pacjax.policies._combined import NonStationary
from pacjax.policies._interface import AbstractPolicy, behaves_as
from pacjax.policies._tables import Softmax, Tabular

_MOST_EXACT_WORK = 2**24


class Survey(NamedTuple):
    is_drawn: bool
    """Whether the policy draws its actions from known probabilities."""
    exact_work: int | None
    """About how many operations one exact value takes; `None` if there is none."""
    sees_all: bool
    """Whether the policy is a table over an MDP's states, or one for each stage."""
    suits_exact: bool
    """Whether exact gradients exist, and cost less than simulation."""
    chain: Size | None = None
    """Of the states and the nodes, if the tables hide the state and the parameters are all logits."""


@compiled
def survey(model: AbstractModel, form: Form) -> Survey:
    policy = form.build(_first(form), ())
    tables = model.tables()
    if tables is None or not has_exact_value(model, policy):
        return Survey(has_score(policy), exact_work=None, sees_all=False, suits_exact=False)
    rule = policy.stages if isinstance(policy, NonStationary) else policy
    sees_all = tables.shows_state and behaves_as(rule, Tabular, Softmax)
    work = exact_work(model, policy)
    if isinstance(model.objective, Average):  # Only small chains' gains can be differentiated.
        suits_exact = sees_all and tables.dynamics.num_states <= GAINS_DENSE_UP_TO
    else:
        suits_exact = sees_all or work <= _MOST_EXACT_WORK
    is_drawn = has_score(policy)
    has_chain = is_drawn and not tables.shows_state and all(form.are_logits)
    return Survey(is_drawn, work, sees_all, suits_exact, size_of(tables, policy) if has_chain else None)


def flow_to_measures(model: AbstractModel, form: Form, measures: Measures) -> Flow:
    """How the parameters act on all of these, or on the first that they move where no gradient sees it."""
    flows = [_flow_to_totals(model, form, measure.reads) for measure in measures]
    for measure, flow in zip(measures, flows, strict=True):
        is_blind = not flow.smooth and (flow.breaks or len(measures) == 1)
        if is_blind:
            return flow if is_mean_return(measure) else dataclasses.replace(flow, into=measure.describe())
    return joined(flows)


@compiled
def _flow_to_totals(model: AbstractModel, form: Form, metrics: tuple[str | None, ...]) -> Flow:
    """How the parameters act on these metrics and on the end of an episode, with the noise held fixed."""
    policy = form.build(_first(form), ())

    def step(parameters: Parameters, carry: PyTree) -> tuple[PyTree, PyTree]:
        state, memory = carry
        action, memory = _act(form.build(parameters, ()), memory, model.observe(state))
        outcome, _ = checked_step(model, state, action, jnp.zeros(model.draws, jnp.uint32))
        later = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), (outcome.state, memory), carry)
        terms = [outcome.reward if metric is None else outcome.metrics[metric] for metric in metrics]
        return later, (terms, outcome.done)

    _, lane = first_lane(model, policy)
    if acts_discretely(model, policy, lane):
        return Flow(breaks=frozenset({"an integer action"}))
    return flow_through(step, _first(form), (lane.state, lane.memory))


@compiled
def flow_to_chances(model: AbstractModel, form: Form) -> Flow:
    """How the parameters act on the probabilities that the policy draws from."""
    if all(form.are_logits):
        return Flow(smooth=True)
    policy = form.build(_first(form), ())
    _, lane = first_lane(model, policy)
    observation = model.observe(lane.state)
    action, _ = _act(policy, lane.memory, observation)
    path = Path(_repeated(lane.memory, 2), _repeated(observation, 1), _repeated(action, 1))

    def step(parameters: Parameters, path: Path) -> tuple[Path, PyTree]:
        return path, chances_along(form.build(parameters, ()), path, num_actions_of(model))

    return flow_through(step, _first(form), path)


def _first(form: Form) -> Parameters:
    return [array[0] for array in form.given]


def _act(policy: AbstractPolicy, memory: PyTree, observation: PyTree) -> tuple[PyTree, PyTree]:
    return as_parameters(policy.step(memory, observation, jnp.zeros(policy.draws, jnp.uint32)))


def _repeated(tree: PyTree, steps: int) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.stack([leaf] * steps), tree)
