"""Plans and their vectors: the point-based backup (Pineau, Gordon and Thrun 2003).

A plan is an action, and a link to another plan for each observation. Its vector holds its value in each state, so its
value at a belief is their product.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from pacjax._beliefs.problem import Beliefs, Indices, Problem, Values, as_keys, groups

Vectors: TypeAlias = Float[np.ndarray, "_plans _states"]

_SCORES_IN_CACHE = 2**18
_MOST_ENTRIES = 2**21


class Plans(NamedTuple):
    actions: Int[np.ndarray, " K"]
    links: Int[np.ndarray, "K O"]

    def only(self, members: Indices) -> "Plans":
        return Plans(self.actions[members], self.links[members])


class Graph(NamedTuple):
    """Plans that link only to each other, so that they are a controller.

    Attributes:
        start: the plan to begin with.
        value: at most what that earns from the first belief.
        vectors: none is above its action's reward plus the vectors that it links to. `None` under a time limit.
    """

    plans: Plans
    start: int
    value: float
    vectors: Float[np.ndarray, "K S"] | None


class Best(NamedTuple):
    index: Int[np.ndarray, " n"]
    value: Float[np.ndarray, " n"]


class Envelope:
    """Finds the best of some vectors at many beliefs.

    This is most of the solver's work, so it is done in float32. No bound depends on it: a wrong choice is still a plan.
    """

    def __init__(self, vectors: Vectors) -> None:
        self.vectors = vectors
        self.top = vectors.max(0)
        # Less what they share, the vectors keep more of the digits that they differ in.
        self.shortfalls = np.maximum(vectors - self.top[None], -1e30).astype(np.float32).T

    def best(self, beliefs: Beliefs, states: Indices | slice = slice(None)) -> Best:
        """The best vector at each belief over these states, and its value there."""
        shortfalls = self.shortfalls[states]
        index = np.empty(len(beliefs), int)
        value = beliefs @ self.top[states]
        batch = max(64, _SCORES_IN_CACHE // len(self.vectors))
        for first in range(0, len(beliefs), batch):
            rows = slice(first, first + batch)
            scores = beliefs[rows].astype(np.float32) @ shortfalls
            index[rows] = scores.argmax(1)
            value[rows] += scores[np.arange(len(scores)), index[rows]]
        return Best(index, value)


def spare_links(problem: Problem, later: Envelope) -> Int[np.ndarray, "A O"]:
    """Where to go after an observation that a plan's own belief rules out: what suits all the states that give it."""
    return np.stack([later.best(likelihood, states).index for states, likelihood in problem.signals], axis=1)


def best_links(
    problem: Problem, beliefs: Beliefs, actions: Indices, later: Envelope, spare: Int[np.ndarray, "A O"]
) -> tuple[Plans, Values]:
    """For each belief and its action, the best plan that goes on with one of the `later` vectors, and its value."""
    links = spare[actions]
    values = np.einsum("ns,ns->n", beliefs, problem.reward[actions])
    for branch in problem.branches(problem.predicted(beliefs, actions), actions):
        best = later.best(branch.beliefs, branch.states)
        links[branch.rows, branch.observation] = best.index
        values[branch.rows] += best.value
    return Plans(actions, links), values


def backup(problem: Problem, beliefs: Beliefs, later: Envelope, spare: Int[np.ndarray, "A O"]) -> tuple[Plans, Values]:
    """The same, with the best action."""
    count = len(beliefs)
    actions = np.repeat(np.arange(problem.num_actions), count)
    belief_of = np.tile(np.arange(count), problem.num_actions)
    links = np.empty((len(actions), problem.num_observations), int)
    values = np.empty(len(actions))
    batch = max(1, _MOST_ENTRIES // problem.num_states)
    for first in range(0, len(actions), batch):
        rows = slice(first, first + batch)
        plans, values[rows] = best_links(problem, beliefs[belief_of[rows]], actions[rows], later, spare)
        links[rows] = plans.links
    chosen = values.reshape(-1, count).argmax(0) * count + np.arange(count)
    return Plans(actions[chosen], links[chosen]), values[chosen]


def without_repeats(plans: Plans) -> Indices:
    """The first place of each different plan."""
    _, first = np.unique(as_keys(np.column_stack(plans)), return_index=True)
    return first


def reachable(plans: Plans, start: int) -> tuple[Indices, Plans]:
    """The places of the plans that some observations lead to, and those plans with their links renumbered."""
    reached = np.zeros(len(plans.actions), bool)
    frontier = np.array([start])
    while len(frontier):
        reached[frontier] = True
        targets = np.unique(plans.links[frontier])
        frontier = targets[~reached[targets]]
    members = np.flatnonzero(reached)
    return members, Plans(plans.actions[members], np.searchsorted(members, plans.links[members]))


def valuation(problem: Problem, plans: Plans, num_later: int) -> Callable[[Vectors], Vectors]:
    """The function from the vectors that these plans link to, to their own."""
    num_states = problem.num_states
    parts = []
    for action, members in groups(plans.actions):
        # One sparse matrix follows the links and weighs them by the observations, for each plan and end state.
        sensor = problem.sensors[action]
        state = np.repeat(np.arange(num_states, dtype=np.int32), np.diff(sensor.indptr))
        columns = plans.links[members].astype(np.int32)[:, sensor.indices] * np.int32(num_states) + state[None]
        starts = np.arange(len(members), dtype=np.int32)[:, None] * sensor.nnz + sensor.indptr[None, :-1]
        entries = np.tile(sensor.data, len(members)), columns.ravel(), np.append(starts, columns.size).astype(np.int32)
        following = csr_array(entries, shape=(len(members) * num_states, num_later * num_states))
        parts.append((action, members, following))
    reward = problem.reward - problem.slack

    def vectors_from(later: Vectors) -> Vectors:
        vectors = np.empty((len(plans.actions), num_states))
        for action, members, following in parts:
            on_arrival = (following @ later.ravel()).reshape(-1, num_states)
            vectors[members] = reward[action][None] + (problem.products[action] @ on_arrival.T).T
        return vectors

    return vectors_from
