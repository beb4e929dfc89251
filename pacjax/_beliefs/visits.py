"""The beliefs to improve the lower bound at: those that simulated episodes visit."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse import csr_array

from pacjax._beliefs.plans import Envelope
from pacjax._beliefs.problem import Beliefs, Indices, Problem, Values, normalised

_FEWEST_EPISODES = 16
_RANDOM_ACTIONS = 0.1
_GREEDY, _IN_STATE, _AT_BELIEF = range(3)
_SETTLED = 1e-7
"""A belief whose bounds are this close needs no more work, and nor do those after it."""


class Visits(NamedTuple):
    """Beliefs, each with the step at which it was held."""

    beliefs: Float[np.ndarray, "n S"]
    step: Int[np.ndarray, " n"]

    def joined(self, other: "Visits") -> "Visits":
        return Visits(np.concatenate([self.beliefs, other.beliefs]), np.concatenate([self.step, other.step]))


class Greedy(NamedTuple):
    """The policy of a lower bound at one stage."""

    envelope: Envelope
    actions: Int[np.ndarray, " K"]


class _Rows:
    """Draws a column from any row of each action's matrix."""

    def __init__(self, matrices: tuple[csr_array, ...], num_states: int) -> None:
        stacked = csr_array(sparse.vstack(matrices))
        self.num_states = num_states
        self.starts = stacked.indptr
        self.columns = np.append(stacked.indices, 0)  # An empty row draws something too, with a total of 0.
        self.running = np.append(0, np.cumsum(stacked.data))

    def draw(self, actions: Indices, states: Indices, rng: np.random.Generator) -> tuple[Indices, Values]:
        """The columns, and the totals of their rows."""
        rows = actions * self.num_states + states
        before = self.running[self.starts[rows]]
        total = self.running[self.starts[rows + 1]] - before
        places = np.searchsorted(self.running, before + total * rng.random(len(rows)), "right") - 1
        return self.columns[places], total


class Episodes:
    """Simulates the greedy policy, with some detours.

    A policy that only visited its own beliefs would never find a distant reward. So some episodes follow an upper
    bound instead: at the belief, or in the true state, as in forward search value iteration (Shani, Brafman and
    Shimony 2007).
    """

    def __init__(self, problem: Problem, optimistic: Float[np.ndarray, "stages S A"]) -> None:
        self.problem = problem
        self.optimistic = optimistic
        self.moves = _Rows(problem.moves, problem.num_states)
        self.sensors = _Rows(problem.sensors, problem.num_states)
        self.likelihoods = csr_array(sparse.vstack([sensor.T for sensor in problem.sensors]))
        # The bounds hold for any beliefs, so these draws need no key of the user's.
        self.rng = np.random.default_rng(0)

    def visits(self, count: int, greedy_at: Callable[[int], Greedy], guided_share: float) -> Visits:
        """About `count` beliefs, or fewer if they repeat."""
        problem = self.problem
        rng = self.rng
        episodes = max(min(_FEWEST_EPISODES, count // 4), int(count / problem.reach / 2), 1)
        beliefs = np.tile(problem.start, (episodes, 1))
        states = rng.choice(problem.num_states, episodes, p=problem.start)
        guides = rng.choice([_IN_STATE, _IN_STATE, _AT_BELIEF], episodes)
        guide = np.where(rng.random(episodes) < guided_share, guides, _GREEDY)
        # An episode ends once its weight has fallen below its own share, so few go as far as the discount reaches.
        life = 1 / ((np.arange(episodes) + 0.5) / episodes) ** 2

        found = []
        stage = 0
        while len(beliefs) and stage < problem.num_stages and sum(map(len, found)) < count:
            found.append(beliefs)
            greedy = greedy_at(stage)
            best = greedy.envelope.best(beliefs)
            hoped = beliefs @ self.optimistic[stage]
            # The noise breaks ties between actions.
            seeing = self.optimistic[stage, states] + 1e-9 * rng.random(hoped.shape)
            actions = np.choose(guide, [greedy.actions[best.index], seeing.argmax(1), hoped.argmax(1)])
            is_random = rng.random(len(actions)) < _RANDOM_ACTIONS
            actions[is_random] = rng.integers(problem.num_actions, size=is_random.sum())

            states, weight = self.moves.draw(actions, states, rng)
            observations, _ = self.sensors.draw(actions, states, rng)
            beliefs = self._updated(beliefs, actions, observations)
            life = life * weight
            goes_on = (life >= 1) & (is_random | (hoped.max(1) - best.value > _SETTLED)) & beliefs.any(1)
            beliefs = beliefs[goes_on]
            states = states[goes_on]
            guide = guide[goes_on]
            life = life[goes_on]
            stage = problem.stage_after(stage)
        return Visits(np.concatenate(found), np.repeat(np.arange(len(found)), list(map(len, found))))

    def _updated(self, beliefs: Beliefs, actions: Indices, observations: Indices) -> Beliefs:
        """Bayes' rule."""
        likelihood = self.likelihoods[actions * self.problem.num_observations + observations].toarray()
        return normalised(self.problem.predicted(beliefs, actions) * likelihood)
