"""Agents that act greedily on optimistic values, as pure functions of an explicit state."""

import abc
import math
from dataclasses import replace
from typing import Any, Self, overload

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from pacjax._base.backend import ceil_div
from pacjax._base.checks import (
    ArrayInput,
    as_array,
    as_count,
    as_key,
    is_traced,
    raise_faults,
    real_dtype,
    require,
    to_host,
)
from pacjax._base.compiling import compiled
from pacjax._base.functions import overrides, replaced
from pacjax._base.jobs import AbstractStagedJob
from pacjax._base.splitting import is_ours
from pacjax._explore import past_values, stepwise, transitions
from pacjax._explore.holding import Held
from pacjax._explore.learner import AbstractSpace, Learner
from pacjax._explore.problem import Problem
from pacjax._explore.protocol import AbstractAgent
from pacjax._explore.rule import Rule
from pacjax._explore.runs import Runs
from pacjax._explore.state import AgentState
from pacjax._explore.sweep import members
from pacjax._explore.tabular import tabular_depth, tabular_space
from pacjax._explore.trial import Trial
from pacjax._models.interface import AbstractModel
from pacjax._objectives.discount import Discount
from pacjax.policies._indices import is_index
from pacjax.policies._interface import AbstractPolicy

METHODS = "init", "act", "update", "fit", "plan", "backup"
"""What users call on an agent."""
_PROTOCOL = "init", "act", "update", "start_episode", "end_episode", "policy"
"""What the general loop of `explore` calls."""
_OTHER_FACTS = {
    "episode_length",
    "episodes",
    "time_limit",
    "observation",
    "mask",
    "reward_range",
    "branching",
    "successors",
    "key",
}
"""Those that `explore` offers to `init`, and that some or all of these agents have no use for."""


class AbstractOptimist(AbstractAgent):
    """An agent that acts greedily on optimistic values. No method changes its arguments.

    Every method works under `jit` and `vmap`. Numeric settings may be arrays, which broadcast
    together into a sweep for `explore`.
    """

    @abc.abstractmethod
    def _rule(self, discount: Float[Array, ""]) -> Rule: ...

    @abc.abstractmethod
    def _space(self, rule: Rule, problem: Problem, lanes: int) -> AbstractSpace: ...

    @abc.abstractmethod
    def _for_any_k(self, problem: Problem) -> Self:
        """The same agent with room to spare, so that other numbers of samples can use the same program."""

    @property
    def _hold(self) -> int:
        return 1

    def act(self, state: AgentState, observation: PyTree, key: ArrayInput, step: ArrayInput = None) -> Int[Array, ""]:
        """Choose a greedy action.

        Args:
            state: from `init`, `update` or `fit`.
            observation: where the agent is.
            key: a JAX random key, which breaks ties uniformly.
            step: the step's number within the episode, from 0. It is needed only with a horizon or held actions.

        Returns:
            The action.

        Raises:
            TypeError: if the observation is not of the kind that the agent takes, or `step` is needed.
            ValueError: if it is out of range.
        """
        observation = transitions.read_observation(observation)
        action = stepwise.act(state.learner, observation, as_key(key), transitions.read_step(state.learner, step))
        # A call that succeeds returns one array and no faults, which is quicker.
        if is_traced(action) or int(action) == stepwise.NO_ACTION:
            return raise_faults(action, stepwise.observation_faults(state.learner, observation))
        return action

    def update(
        self,
        state: AgentState,
        observation: PyTree,
        action: ArrayInput,
        reward: ArrayInput,
        next_observation: PyTree,
        terminated: ArrayInput = False,
        *,
        plan: bool = True,
        step: ArrayInput = None,
    ) -> AgentState:
        """Learn from one transition.

        Args:
            state: from `init`, `update` or `fit`.
            observation: where the agent was.
            action: the integer action that it took.
            reward: what it was paid. For a cost, pass its negative.
            next_observation: where it arrived.
            terminated: whether the episode ended there. A time limit is not a termination.
            plan: if false, the sample is kept but the values stay as they are until the next call of `plan`, which is
                how to delay updates.
            step: as it was given to `act`. It is needed only with held actions.

        Returns:
            The new state.

        Raises:
            TypeError: if an argument is of the wrong kind, such as a float for an action.
            ValueError: if one is out of range, or value iteration does not converge.
        """
        if plan:
            _refuse_bypassed(self, "update", "plan", "backup")
        sample = transitions.read_sample(observation, action, reward, next_observation, terminated)
        if state.learner.held is not None:
            sample = sample._replace(step=transitions.read_step(state.learner, step))
        return _checked(stepwise.update(state.learner, sample, bool(plan)))

    def policy(self, state: AgentState) -> AbstractPolicy:
        """Give the greedy policy.

        Args:
            state: from `init`, `update` or `fit`.

        Returns:
            `state.policy`.
        """
        return state.policy

    def fit(
        self,
        state: AgentState,
        observations: PyTree,
        actions: ArrayInput,
        rewards: ArrayInput,
        next_observations: PyTree,
        terminated: ArrayInput = False,
        *,
        plan: bool = True,
    ) -> AgentState:
        """Learn from a logged batch, in order along the first axis, and run value iteration once at the end.

        Args:
            state: from `init`, `update` or `fit`.
            observations: where the agent was.
            actions: the integer actions that it took.
            rewards: what it was paid.
            next_observations: where it arrived.
            terminated: whether each transition ended its episode, or one flag for all.
            plan: if false, the values stay as they are until the next call of `plan`.

        Returns:
            The new state.

        Raises:
            TypeError: if an argument is of the wrong kind, such as floats for actions, or if actions are held.
            ValueError: if the lengths differ, an entry is out of range, or value iteration does not converge.
        """
        if state.learner.held is not None:
            raise TypeError("fit takes each transition for a sample, but this agent holds its actions. Use update.")
        _refuse_bypassed(self, "fit", "update")
        if plan:
            _refuse_bypassed(self, "fit", "plan", "backup")
        observations = _stacked(observations)
        next_observations = _stacked(next_observations)
        samples = transitions.read_sample(observations, actions, rewards, next_observations, terminated)
        return _checked(stepwise.fit(state.learner, samples, bool(plan)))

    def plan(self, state: AgentState) -> AgentState:
        """Repeat the optimistic backup, in one compiled loop, until no value moves by more than `epsilon_a`.

        With a horizon it is one backup for each step, from the last to the first.

        Args:
            state: one whose samples were added with `plan=False`.

        Returns:
            The state with settled values.

        Raises:
            ValueError: if that takes more than `max_iterations` sweeps.
        """
        _refuse_bypassed(self, "plan", "backup")
        return _checked(stepwise.plan(state.learner))

    def backup(self, state: AgentState, q: ArrayInput = None) -> Float[Array, "..."]:
        """Apply the optimistic backup once, through the state's samples.

        Args:
            state: from `init`, `update` or `fit`.
            q: values of the shape of `state.q`, which is the default.

        Returns:
            The new values.

        Raises:
            ValueError: if `q` has another shape.
        """
        return stepwise.backup(state.learner, None if q is None else jnp.asarray(as_array("q", q), real_dtype()))

    def _start(self, problem: Problem, horizon: ArrayInput, agents: int = 1, **other_facts: object) -> AgentState:
        for name in other_facts.keys() - _OTHER_FACTS:
            raise TypeError(f"init got an unexpected keyword argument {name!r}.")
        if self.batch_shape:
            raise ValueError(f"This agent is a sweep of shape {self.batch_shape}, which only explore can run.")
        if horizon is not None:
            problem = replace(problem, horizon=as_count("horizon", horizon))
        return AgentState(_one_learner(self, self._suited(problem, agents)))

    def _suited(self, problem: Problem, agents: int) -> Problem:
        """The problem, if this agent can learn it."""
        if agents > 1 and self._hold > 1:
            raise ValueError("Concurrent agents cannot hold their actions: make hold or agents 1.")
        if problem.horizon is not None:
            return problem
        message = (
            "Optimistic value iteration needs a discount below 1, or else a horizon. Give init the steps of an episode "
            "as horizon=. explore finds them itself, unless a discount of 1 is traced."
        )
        return require(problem, to_host(problem.discount) < 1, message)

    def _learners(self, problem: Problem, setting: Int[Array, " L"]) -> Learner:
        """Fresh learners, each for one member of the flattened sweep."""
        lanes = len(setting)
        hold = self._hold
        agents = members(self, setting)
        rule = agents._rule(problem.discount**hold)
        stages = None if problem.horizon is None else ceil_div(problem.horizon, hold)
        held = None if hold == 1 else Held.none_yet(problem.example, problem.discount, hold, lanes)
        return Learner.start(rule, agents._space(rule, problem, lanes), lanes, stages=stages, held=held)

    def _specialise(self, trial: Trial) -> AbstractStagedJob | None:
        if trial.problem.num_actions is None:
            raise TypeError("explore needs num_actions for a model without tables.")
        if _overridden(self, *_PROTOCOL):
            return None
        refuse_overrides(self, "explore", *METHODS)
        has_table = isinstance(self, AbstractTabularAgent)
        if trial.mdp is not None and trial.mdp.mask is not None and not has_table:
            message = "Approximation units do not support masks: state {}, action {} is masked."
            trial = require(trial, trial.mdp.mask, message)
        problem = self._suited(trial.problem, trial.episodes.agents)
        keeps_past = has_table and past_values.suits(trial, trial.runs * math.prod(self.batch_shape))
        trial = replace(trial, problem=problem)
        return Runs(trial, self._for_any_k(problem), has_table, keeps_past)  # pyright: ignore[reportCallIssue]


class AbstractTabularAgent(AbstractOptimist):
    """An agent whose observations are the integers from 0 up, with a value for each and each action."""

    depth: eqx.AbstractVar[int]

    def _space(self, rule: Rule, problem: Problem, lanes: int) -> AbstractSpace:
        return tabular_space(rule, _mask_of(problem), problem.successors, lanes)

    def _for_any_k(self, problem: Problem) -> Self:
        return replaced(self, depth=tabular_depth(self.depth, len(_mask_of(problem)), problem.successors))

    @overload
    def init(self, num_states: AbstractModel, /, *, horizon: ArrayInput = None) -> AgentState: ...

    @overload
    def init(
        self,
        num_states: int,
        num_actions: int,
        discount: ArrayInput,
        *,
        mask: ArrayInput = None,
        horizon: ArrayInput = None,
        **facts: Any,
    ) -> AgentState: ...

    def init(
        self,
        num_states: object,
        num_actions: object = None,
        discount: ArrayInput = None,
        *,
        mask: ArrayInput = None,
        horizon: ArrayInput = None,
        **facts: Any,
    ) -> AgentState:
        """Start learning: `init(num_states, num_actions, discount)`, or `init(model)` alone.

        From a model's tables the agent takes the sizes, discount and mask, and the lists of possible successors, which
        only let it store counts in place of samples. It learns the same either way.

        Args:
            num_states: the number of observations; or a model with tables.
            num_actions: the number of actions.
            discount: in [0, 1].
            mask: `(S, A)` flags for the actions that exist.
            horizon: the steps of an episode, for an agent that is to keep values for each step. A discount of 1 needs
                it, and takes a model's time limit by default. Without it, values are those of endless episodes.
            facts: the others that `explore` offers to any agent, so that a subclass can pass them on.

        Returns:
            The state before any sample.

        Raises:
            TypeError: if the arguments are neither of the two forms.
            ValueError: if the discount is 1 and there is no horizon, or the agent is a sweep.
        """
        stands_alone = num_actions is None and discount is None and mask is None
        if stands_alone and not np.isscalar(num_states):
            return self._start(Problem.of_model(num_states), horizon, **facts)
        if num_actions is None or discount is None:
            raise TypeError("Call init(num_states, num_actions, discount), or init(model) alone.")
        problem = Problem.of_sizes(np.int32(0), num_states, num_actions, Discount.of(discount), mask)
        return self._start(replace(problem, successors=facts.get("successors")), horizon, **facts)


def _mask_of(problem: Problem) -> Bool[Array, "S A"]:
    if problem.mask is None or not is_index(problem.example):
        raise TypeError("A tabular agent needs integer observations and num_states. See ContinuousMedianPAC.")
    return problem.mask


def _overridden(agent: AbstractOptimist, *methods: str) -> list[str]:
    """Those of these methods that a user's subclass replaces."""
    built_in = next(kind for kind in type(agent).__mro__ if is_ours(kind))
    return [name for name in methods if overrides(agent, built_in, name)]


def refuse_overrides(agent: AbstractOptimist, caller: str, *methods: str) -> None:
    """Raise if a user's subclass replaces a method that `caller` would ignore."""
    ignored = " and ".join(_overridden(agent, *methods))
    if ignored:
        raise TypeError(
            f"{type(agent).__name__} overrides {ignored}, which {caller} would ignore: it runs the built-in algorithm "
            "as one compiled loop. Call your agent's methods in a loop of your own."
        )


def _refuse_bypassed(agent: AbstractOptimist, caller: str, *methods: str) -> None:
    """The method `caller` does the work of `methods` without calling them. A subclass that replaces it knows that."""
    if not _overridden(agent, caller):
        refuse_overrides(agent, caller, *methods)


def _stacked(observations: PyTree) -> PyTree:
    """A list is a batch of observations, and not a pytree of them."""
    return as_array("observations", observations) if isinstance(observations, list) else observations


def _checked(learner: Learner) -> AgentState:
    """Raise what went wrong. Looking at the flags first spares a call that succeeds the making of its faults."""
    failures = learner.failures
    if is_traced(failures) or any(np.asarray(lanes).any() for lanes in failures.values()):
        learner = replace(learner, q=raise_faults(learner.q, learner.faults()))
    return AgentState(learner)


@compiled
def _one_learner(agent: AbstractOptimist, problem: Problem) -> Learner:
    return agent._learners(problem, jnp.zeros(1, jnp.int32))
