"""Trace an agent through one step of a model, to learn the shapes that a loop must carry, before anything compiles."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from pacjax._base.checks import real_dtype
from pacjax._base.compiling import compiled
from pacjax._base.functions import as_parameters
from pacjax._explore.calls import Caller, Form, widened
from pacjax._explore.current import read_policy
from pacjax._explore.episodes import example_state, observation_of
from pacjax._explore.problem import reward_range_of
from pacjax._explore.protocol import key_of
from pacjax._explore.sweep import in_lanes
from pacjax._explore.trial import Trial
from pacjax._models.steps import checked_step
from pacjax.policies._indices import is_index


@dataclasses.dataclass(frozen=True)
class Shapes:
    """What a rehearsal finds.

    Attributes:
        learnt: the form of the agent's state.
        policy: that of its policy, if it gives one.
        place: that of the model's state.
        can_end: whether episodes can terminate, so that runs fall out of step.
        has_values: whether the agent gives a policy that has an exact value.
    """

    learnt: Form
    policy: Form | None
    place: Form
    observation: Form
    can_end: bool
    has_values: bool


def first_state(caller: Caller, trial: Trial, discount: Any, observation: PyTree, key: PRNGKeyArray) -> PyTree:
    """The agent's `init`, told all that is known of its task."""
    problem = trial.problem
    episodes = trial.episodes
    sizes = {"num_states": problem.num_states, "num_actions": problem.num_actions}
    facts = {
        "episode_length": episodes.length,
        "episodes": episodes.count,
        "agents": episodes.agents,
        "time_limit": episodes.objective.time_limit,
        "horizon": problem.horizon,
        "observation": observation,
        "mask": problem.mask,
        "reward_range": reward_range_of(episodes.model),
        "branching": None if trial.mdp is None else min(trial.mdp.max_width, trial.mdp.num_states + 1),
        "successors": problem.successors,
        "key": key,
    }
    try:
        return caller("init", *sizes.values(), discount, **facts)
    except TypeError as error:
        unknown = " and ".join(name for name, size in sizes.items() if size is None)
        if not unknown or "None" not in str(error):
            raise
        raise TypeError(
            f"{caller.name}.init failed, and was given None for {unknown}, which the model does not tell. "
            f"If they are integers from 0 up, pass {unknown} to explore."
        ) from error


def chosen(caller: Caller, trial: Trial, state: PyTree, observation: PyTree, key: PRNGKeyArray, step: Array) -> PyTree:
    """The agent's `act`."""
    action = caller("act", state, observation, key, step=step)
    if action is None:
        raise TypeError(f"{caller.name}.act returned None. It must return an action.")
    if trial.problem.num_actions is None:
        return action
    if not is_index(action):
        kind = jax.tree.map(lambda part: jax.typeof(part) if hasattr(part, "dtype") else part, action)
        raise TypeError(f"{caller.name}.act must return one integer action, not {kind}.")
    return action


@compiled
def rehearse(caller: Caller, trial: Trial, discount: Any, batch_shape: tuple[int, ...]) -> Shapes:
    """It gives no array, and so compiles nothing."""
    settings = in_lanes(caller.settings, batch_shape, jnp.zeros(1, jnp.int32))
    caller = dataclasses.replace(caller, settings={name: value.reshape(()) for name, value in settings.items()})
    model = trial.episodes.model
    key = key_of(jnp.zeros(1, jnp.uint32))[0]
    tick = jnp.zeros((), jnp.int32)

    action = jnp.zeros((), jnp.int32)
    if trial.problem.num_actions is None:
        # The model's types follow from the agent's action, and the agent's from the model's observation.
        observation = observation_of(model, as_parameters(model.init(jnp.zeros(model.init_draws, jnp.uint32))))
        action = chosen(caller, trial, first_state(caller, trial, discount, observation, key), observation, key, tick)
    place = example_state(model, action)
    observation = observation_of(model, place)
    step, _ = checked_step(model, place, action, jnp.zeros(model.draws, jnp.uint32))

    sample = observation, action, jnp.zeros((), real_dtype()), observation, jnp.asarray(False)
    arguments = {"start_episode": (key,), "update": sample, "end_episode": ()}
    state = first_state(caller, trial, discount, observation, key)
    # A wider type can make the next call's wider still, so this goes on until none changes.
    form = None
    while form != Form.of(state):
        form = Form.of(state)
        for method in "update", *caller.hooks:
            offered = {"step": tick} if method == "update" else {}
            state = widened(state, caller(method, state, *arguments[method], **offered), f"{caller.name}.{method}")
    chosen(caller, trial, state, observation, key, tick)

    given = caller("policy", state)
    current = None if given is None else read_policy(given, trial, f"{caller.name}.policy")
    return Shapes(
        learnt=Form.of(state),
        policy=None if current is None else Form.of(current.policy),
        place=Form.of(place),
        observation=Form.of(observation),
        can_end=step.done is not None,
        has_values=current is not None and current.probabilities is not None,
    )
