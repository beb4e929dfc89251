"""The interface of learning agents: pure functions of an explicit state."""

import abc
import os
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from pacjax._base.checks import Fault, as_array, as_count, as_key, raise_faults, real_dtype, require
from pacjax._base.functions import as_parameters
from pacjax._explore import record
from pacjax._explore.learner import AbstractSpace, Learner, Sample
from pacjax._explore.rule import Rule
from pacjax._explore.tabular import tabular_space
from pacjax._models import tables
from pacjax._models.interface import as_discount
from pacjax._models.mdp import MDP
from pacjax.policies._interface import AbstractPolicy
from pacjax.policies._tables import is_index


class AgentState(eqx.Module):
    """All that an agent has learnt."""

    learner: Learner

    @property
    def q(self) -> Float[Array, "S A"]:
        """The optimistic action values, with `-inf` for masked actions; with units, one value a unit."""
        return self.learner.space.table(self.learner.q)[0]

    @property
    def samples(self) -> Int[Array, "S A"]:
        """The number of samples behind each value."""
        return self.learner.space.table(self.learner.used)[0]

    @property
    def policy(self) -> AbstractPolicy:
        """The greedy policy, which splits ties evenly."""
        return self.learner.space.greedy(self.learner)[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to one file, which replaces an older one only once it is complete."""
        record.write(path, self.learner)

    def load(self, path: str | os.PathLike[str]) -> "AgentState":
        """The state saved at `path`. Call it on `agent.init(...)`, with the agent and arguments used before."""
        return AgentState(record.read(path, self.learner))


class Problem(eqx.Module):
    """What an agent is told about its task."""

    discount: Float[Array, ""]
    example: PyTree
    """One observation."""
    mask: Bool[Array, "S A"] | None
    successors: Int[Array, "S A B"] | None
    num_actions: int = eqx.field(static=True)

    @classmethod
    def of_model(cls, model: MDP) -> "Problem":
        successors = None if model.wide else jnp.where(model.terminal, model.num_states, model.next_state)
        return cls(_below_one(model.discount), jnp.int32(0), model.available, successors, model.num_actions)

    @classmethod
    def of_sizes(cls, example: PyTree, states: Any, actions: Any, discount: ArrayLike, mask: Any = None) -> "Problem":
        actions = as_count("num_actions", actions, most=2**16)
        if states is not None:
            shape = as_count("num_states", states), actions
            mask = np.ones(shape, bool) if mask is None else tables.as_flags("mask", mask)
            if mask.shape != shape:
                raise ValueError(f"mask must have shape (S, A) = {shape}, not {mask.shape}.")
            mask = jnp.asarray(require(mask, mask.any(-1), "State {} has no available action."))
        return cls(_below_one(as_discount(discount)), as_parameters(example), mask, None, actions)


def _below_one(discount: Array) -> Array:
    return require(discount, discount < 1, "Optimistic value iteration needs a discount below 1.")


class AbstractAgent(eqx.Module):
    """An agent that acts greedily on optimistic values. No method changes its arguments.

    Every method works under `jit` and `vmap`. Numeric settings may be arrays, which broadcast
    together into a sweep for `explore`.
    """

    @abc.abstractmethod
    def rule(self, discount: Float[Array, ""]) -> Rule: ...

    @abc.abstractmethod
    def space(self, rule: Rule, problem: Problem, lanes: int) -> AbstractSpace: ...

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the sweep."""
        return jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(self)))

    def learner(self, problem: Problem, lanes: int) -> Learner:
        """Fresh learners, from settings that are scalars or have one entry for each lane."""
        rule = self.rule(problem.discount)
        return Learner.start(rule, self.space(rule, problem, lanes), lanes)

    def _init(self, problem: Problem) -> AgentState:
        if self.batch_shape:
            raise ValueError(f"This agent is a sweep of shape {self.batch_shape}, which only explore can run.")
        return AgentState(eqx.filter_jit(type(self).learner)(self, problem, 1))

    def act(self, state: AgentState, observation: PyTree, key: PRNGKeyArray) -> Int[Array, ""]:
        """A greedy action. `key` breaks ties uniformly."""
        return raise_faults(*_act(state.learner, observation, as_key(key)))

    def update(
        self,
        state: AgentState,
        observation: PyTree,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: PyTree,
        terminated: ArrayLike = False,
        *,
        plan: bool = True,
    ) -> AgentState:
        """Learn from one transition. A time limit is not a termination.

        With `plan=False` the sample is kept but the values stay as they are until the next call of
        `plan`, which is how to delay updates.
        """
        sample: Any = observation, action, reward, next_observation, terminated
        return _checked(*_ingest(state.learner, Sample(*sample), False, plan))

    def fit(
        self,
        state: AgentState,
        observations: PyTree,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_observations: PyTree,
        terminated: ArrayLike = False,
        *,
        plan: bool = True,
    ) -> AgentState:
        """Learn from a logged batch, in order along the first axis, and run value iteration once at the end."""
        observations, next_observations = (
            as_array("observations", x) if isinstance(x, list) else x for x in (observations, next_observations)
        )
        flags = as_array("terminated", terminated)
        sample = Sample(
            observations, as_array("actions", actions), as_array("rewards", rewards), next_observations, flags
        )
        return _checked(*_ingest(state.learner, sample, True, plan))

    def plan(self, state: AgentState) -> AgentState:
        """Repeat the optimistic backup, in one jitted loop, until no value moves by more than `epsilon_a`."""
        return _checked(*_settle(state.learner))

    def backup(self, state: AgentState, q: Float[ArrayLike, "S A"] | None = None) -> Float[Array, "S A"]:
        """One optimistic backup of `q`, by default the state's own, through the state's samples."""
        return _backup(state.learner, q)


class AbstractTabularAgent(AbstractAgent):
    def space(self, rule: Rule, problem: Problem, lanes: int) -> AbstractSpace:
        if problem.mask is None or not is_index(problem.example):
            raise TypeError("A tabular agent needs integer observations and num_states. See ContinuousMedianPAC.")
        return tabular_space(rule, problem.mask, problem.successors, lanes)

    def init(
        self,
        num_states: int | MDP,
        num_actions: int | None = None,
        discount: ArrayLike | None = None,
        *,
        mask: ArrayLike | None = None,
    ) -> AgentState:
        """The state before any sample: `init(num_states, num_actions, discount)`, or `init(model)`.

        From a model the agent takes the sizes, discount and mask, and the lists of possible
        successors, which only let it store counts in place of samples. It learns the same either way.
        """
        if isinstance(num_states, MDP) and num_actions is None and discount is None and mask is None:
            return self._init(Problem.of_model(num_states))
        if isinstance(num_states, MDP) or num_actions is None or discount is None:
            raise TypeError("Call init(num_states, num_actions, discount), or init(model) alone.")
        return self._init(Problem.of_sizes(np.int32(0), num_states, num_actions, discount, mask))


def _checked(learner: Learner, faults: list[Fault]) -> AgentState:
    return AgentState(replace(learner, q=raise_faults(learner.q, faults)))


@jax.jit
def _act(learner: Learner, observation: PyTree, key: PRNGKeyArray) -> tuple[Array, list[Fault]]:
    observation = jax.tree.map(lambda x: x[None], observation)
    faults = learner.space.check_observation(observation)
    return learner.choose(observation, jax.random.bits(key, (1,), jnp.uint32))[0], faults


@jax.jit(static_argnums=(2, 3))
def _ingest(learner: Learner, samples: Sample, batched: bool, plan: bool) -> tuple[Learner, list[Fault]]:
    samples = samples if batched else jax.tree.map(lambda x: x[None], samples)
    shape = samples.action.shape
    leading = {x.shape[:1] for x in jax.tree.leaves((samples.observation, samples.next_observation))}
    if len(shape) != 1 or leading != {shape} or samples.reward.shape != shape or samples.done.shape not in ((), shape):
        raise ValueError(f"Each transition needs one action, reward and flag; got {jax.tree.map(jnp.shape, samples)}.")
    action, done = as_array("actions", samples.action, "biu").astype(jnp.int32), samples.done.astype(bool)
    samples = samples._replace(
        action=action, reward=samples.reward.astype(real_dtype()), done=jnp.broadcast_to(done, shape)
    )

    def take_in(learner: Learner, sample: Sample) -> tuple[Learner, None]:
        return learner.record(jax.tree.map(lambda x: x[None], sample), jnp.ones(1, bool)).commit(), None

    for observations in samples.observation, samples.next_observation:
        jax.eval_shape(learner.space.check_observation, jax.tree.map(lambda x: x[:1], observations))
    learner = jax.lax.scan(take_in, learner, samples)[0]
    return _settle(learner) if plan else (learner, learner.faults())


@jax.jit
def _settle(learner: Learner) -> tuple[Learner, list[Fault]]:
    learner = learner.settle()
    return learner, learner.faults()


@jax.jit
def _backup(learner: Learner, q: Array | None) -> Array:
    if q is not None:
        wanted = learner.space.table(learner.q).shape[1:]
        if q.shape != wanted:
            raise ValueError(f"q must have shape {wanted}, not {q.shape}.")
        cells = q.T.reshape(-1, 1).astype(real_dtype())
        learner = replace(learner, q=jnp.where(learner.space.exists[:, None], cells, -jnp.inf))
    return learner.space.table(learner.backup())[0]
