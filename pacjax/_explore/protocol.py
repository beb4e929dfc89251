"""What an agent is: three pure methods, and optional ones that open further figures."""

import abc
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree, UInt32

from pacjax._base.checks import ArrayInput, is_key
from pacjax._base.functions import replaced
from pacjax._base.jobs import AbstractStagedJob

if TYPE_CHECKING:
    from pacjax._explore.trial import Trial

_HOLDS_A_WORD = np.uint32(0x9E3779B9)
"""The second half of the keys that `explore` hands to `act`."""


class AbstractAgent(eqx.Module):
    """A learning agent, written for one run. Its fields are its settings, and what it learns is a separate state.

    A subclass gives `init`, `act` and `update` as pure JAX functions, and `explore` then runs it thousands of times at
    once. The state is any pytree whose arrays keep their shapes.

    Fields that are arrays broadcast together into a sweep, and in each run the methods see one number for each. So do
    those of an agent inside a field. Arrays inside anything else, such as a tuple or a network, reach every run whole.

    If `act` or `update` has a parameter `step`, `explore` passes it the number of the step within the episode, from 0.

    Examples:
        >>> class Greedy(pj.AbstractAgent):
        ...     hope: float
        ...
        ...     def init(self, num_states, num_actions, discount, **facts):
        ...         return jnp.full((num_states, num_actions), self.hope)
        ...
        ...     def act(self, state, observation, key):
        ...         return state[observation].argmax()
        ...
        ...     def update(self, state, observation, action, reward, next_observation, terminated=False):
        ...         return state.at[observation, action].set(reward)
        >>> bandit = pj.MDP(np.ones((1, 2, 1)), [[1.0, 3.0]], discount=1.0, time_limit=1)
        >>> pj.explore(bandit, Greedy(hope=jnp.array([0.0, 9.0])), key, episodes=3, runs=1).regret.tolist()
        [[[2.0, 2.0, 2.0]], [[2.0, 0.0, 0.0]]]
    """

    # The core. Agents differ in the facts that they take, so a type checker is told nothing of `init`'s parameters.

    if TYPE_CHECKING:

        @abc.abstractmethod
        def init(self, *arguments: Any, **facts: Any) -> PyTree: ...

    else:

        @abc.abstractmethod
        def init(self, num_states: int | None, num_actions: int | None, discount: ArrayInput, **facts: Any) -> PyTree:
            """Start learning.

            Args:
                num_states: the number of observations; `None` unless they are known to be the integers from 0 up.
                num_actions: the same for actions.
                discount: in [0, 1].
                facts: by keyword, those of the following that this method names, or all if it takes `**facts`. One that
                    is not known is `None`.

                    - `episode_length`, `episodes`, `agents` and `time_limit`: Python integers.
                    - `horizon`: with a discount of 1, the steps that a return counts.
                    - `observation`: an example of their shapes and types.
                    - `mask`: `(S, A)` flags for the actions that exist.
                    - `reward_range`: `(low, high)` for a reward, or for the mean of an unbounded one.
                    - `key`: the run's own JAX random key.
                    - `branching` and `successors`: the most places that an action can lead to from one state, and
                      an `(S, A, B)` list of them, with S for the end. They are for sizing storage, and an agent that
                      plans with them has been told part of the model.

            Returns:
                The state before any step.
            """

    @abc.abstractmethod
    def act(self, state: PyTree, observation: PyTree, key: ArrayInput) -> PyTree:
        """Choose an action.

        Args:
            state: what has been learnt.
            observation: where the agent is.
            key: a fresh JAX random key.

        Returns:
            The action.
        """

    @abc.abstractmethod
    def update(
        self,
        state: PyTree,
        observation: PyTree,
        action: PyTree,
        reward: ArrayInput,
        next_observation: PyTree,
        terminated: ArrayInput = False,
    ) -> PyTree:
        """Learn from one step.

        Args:
            state: what has been learnt.
            observation: where the agent was.
            action: what it did.
            reward: what it was paid. In a cost model it is minus the cost.
            next_observation: where it arrived.
            terminated: whether the episode ended there. Being cut off is no termination.

        Returns:
            The new state.
        """

    # Optional.

    def start_episode(self, state: PyTree, key: PRNGKeyArray) -> PyTree:
        """Prepare for an episode, before its first action.

        Args:
            state: what has been learnt.
            key: a fresh JAX random key.

        Returns:
            The new state; by default the same.
        """
        return state

    def end_episode(self, state: PyTree) -> PyTree:
        """Conclude an episode that has terminated or been cut off, after its last update.

        Args:
            state: what has been learnt.

        Returns:
            The new state; by default the same.
        """
        return state

    def policy(self, state: PyTree) -> PyTree:
        """Give the current policy, which `explore` needs for its result's `greedy_value` and `policy`.

        Args:
            state: what has been learnt.

        Returns:
            Integer actions of shape `(S,)`, probabilities of shape `(S, A)`, or one of `pacjax.policies`. Either table
            may have a first axis over the steps of an episode. Unless these reach the model's time limit, the first
            step's table is used at every step. By default `None`.
        """
        return None

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the sweep."""
        shapes = {name: value.shape for name, value in settings_of(self).items() if eqx.is_array(value)}
        try:
            return np.broadcast_shapes(*shapes.values())
        except ValueError:
            raise ValueError(
                f"The array fields of {type(self).__name__} are a sweep, but their shapes {shapes} do not broadcast. "
                "Put an array that is no setting inside a tuple."
            ) from None

    def _specialise(self, trial: "Trial") -> AbstractStagedJob | None:
        """A job that gives the same runs as these methods do, but faster; if there is one."""
        return None


def settings_of(agent: AbstractAgent) -> dict[str, Any]:
    """The fields that are arrays or Python floats, by their dotted names. Static fields are no settings."""
    nodes = jax.tree.leaves_with_path(agent, is_leaf=lambda node: not isinstance(node, AbstractAgent))
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): node
        for path, node in nodes
        if isinstance(node, float) or (eqx.is_array(node) and not is_key(node))
    }


def with_settings(agent: AbstractAgent, settings: dict[str, Any]) -> Any:
    """A copy with other values for some of `settings_of(agent)`."""
    for name, value in settings.items():
        field, _, inner = name.partition(".")
        new = with_settings(getattr(agent, field), {inner: value}) if inner else value
        agent = replaced(agent, **{field: new})
    return agent


def key_of(word: UInt32[Array, " L"]) -> PRNGKeyArray:
    """Keys for `act`, one from each of the random words that a fast path uses as they are."""
    return jax.random.wrap_key_data(jnp.stack([word, jnp.full_like(word, _HOLDS_A_WORD)], -1), impl="threefry2x32")


def word_of(key: PRNGKeyArray) -> UInt32[Array, " 1"]:
    """32 random bits: the very word that `key_of` was given, or a draw from any other key."""
    data = jax.random.key_data(key)
    return jnp.where(data[-1] == _HOLDS_A_WORD, data[:1], jax.random.bits(key, (1,), jnp.uint32))
