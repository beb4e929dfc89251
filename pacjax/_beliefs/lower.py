"""The lower bound of a problem with no time limit.

Backups improve a working set of vectors. Each is the value of a real plan, but acting on the set need not earn as much,
because the plans that they link to are dropped in time. So each round closes the set: it links its plans to each other,
and evaluates that controller. Only this value is reported. The controller earns it, and so does acting greedily on its
vectors, since every vector is then backed by others in the set (Smith 2007, on uniform improvability).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from pacjax._beliefs.plans import (
    Envelope,
    Graph,
    Plans,
    Vectors,
    backup,
    best_links,
    reachable,
    spare_links,
    valuation,
    without_repeats,
)
from pacjax._beliefs.problem import Beliefs, Indices, Problem, distinct, normalised
from pacjax._beliefs.sweeps import Deadline, iterate
from pacjax._beliefs.visits import Greedy, Visits

_BATCHES = 16
"""A round's beliefs are backed up in this many batches, from the last step to the first."""
_SMALLEST_BATCH = 16
_LEAST_GAIN = 1e-9


class _Working(NamedTuple):
    """Vectors with their actions, a belief at which each was best, and the last round in which it was needed."""

    vectors: Float[np.ndarray, "K S"]
    actions: Int[np.ndarray, " K"]
    witnesses: Float[np.ndarray, "K S"]
    needed: Int[np.ndarray, " K"]

    def joined(self, other: "_Working") -> "_Working":
        return _Working(*map(np.concatenate, zip(self, other, strict=True)))

    def only(self, members: Indices) -> "_Working":
        return _Working(*(column[members] for column in self))


class EndlessLower:
    """A controller that improves from round to round.

    Attributes:
        graph: the best so far. At first it repeats the best single action.
    """

    def __init__(self, problem: Problem, tolerance: float, deadline: Deadline) -> None:
        self.problem = problem
        self.round = 0
        actions = np.arange(problem.num_actions)
        blind = Plans(actions, np.repeat(actions[:, None], problem.num_observations, axis=1))
        self.graph = self._evaluated(blind, problem.reward, tolerance, deadline)
        assert self.graph.vectors is not None
        witnesses = np.tile(problem.start, (len(actions), 1))
        self._keep(_Working(self.graph.vectors, actions, witnesses, np.zeros_like(actions)))

    def greedy_at(self, stage: int) -> Greedy:
        return Greedy(self.envelope, self.working.actions)

    def improve(self, visits: Visits, most_plans: int, tolerance: float, deadline: Deadline) -> None:
        """Back up at these beliefs, and keep the controller that results if it is the best so far."""
        self.round += 1
        unique = distinct(visits.beliefs)
        beliefs = visits.beliefs[unique[np.argsort(-visits.step[unique], stable=True)]]
        spare = spare_links(self.problem, self.envelope)
        size = max(_SMALLEST_BATCH, -(-len(beliefs) // _BATCHES))
        for first in range(0, len(beliefs), size):
            if deadline.has_passed:
                return
            self._back_up(beliefs[first : first + size], spare)
        self._prune(beliefs, most_plans)
        self._close(tolerance, deadline)

    def _keep(self, working: _Working) -> None:
        self.working = working
        self.envelope = Envelope(working.vectors)

    def _back_up(self, beliefs: Beliefs, spare: Int[np.ndarray, "A O"]) -> None:
        working = self.working
        plans, values = backup(self.problem, beliefs, self.envelope, spare)
        working.needed[plans.links] = self.round
        better = np.flatnonzero(values > self.envelope.best(beliefs).value + _LEAST_GAIN)
        if not len(better):
            return
        new = better[without_repeats(plans.only(better))]
        plans = plans.only(new)
        vectors = valuation(self.problem, plans, len(working.vectors))(working.vectors)
        needed = np.full(len(new), self.round)
        self._keep(working.joined(_Working(vectors, plans.actions, beliefs[new], needed)))

    def _prune(self, visited: Beliefs, most_plans: int) -> None:
        """Keep the vectors that are best at a visited belief or at a witness. If too many are, keep the latest."""
        working = self.working
        beliefs = np.concatenate([working.witnesses, visited])
        needed = np.append(working.needed, np.full(len(visited), self.round))
        winners = self.envelope.best(beliefs).index
        latest = np.full(len(working.needed), -1)
        np.maximum.at(latest, winners, needed)

        # A vector's new witness is the mean of the beliefs at which it was lately best.
        weights = 0.5 ** (latest[winners] - needed)
        sums = csr_array((weights, (winners, np.arange(len(beliefs)))), shape=(len(latest), len(beliefs))) @ beliefs
        wins = np.bincount(winners, weights, len(latest))
        order = np.lexsort((-wins, -latest))
        kept = order[: min(most_plans, np.count_nonzero(wins))]
        self._keep(_Working(working.vectors[kept], working.actions[kept], normalised(sums[kept]), latest[kept]))

    def _close(self, tolerance: float, deadline: Deadline) -> None:
        """Link the plans to each other, and evaluate those that can be reached from the start."""
        problem = self.problem
        working = self.working
        spare = spare_links(problem, self.envelope)
        plans, _ = best_links(problem, working.witnesses, working.actions, self.envelope, spare)
        members, closed = reachable(plans, int((working.vectors @ problem.start).argmax()))
        reached = working.only(members)
        graph = self._evaluated(closed, reached.vectors, tolerance, deadline)
        if graph.value > self.graph.value:
            self.graph = graph

        # An evaluation looks infinitely far ahead, so it can gain what would take many rounds of backups.
        gains = np.einsum("ks,ks->k", graph.vectors - reached.vectors, reached.witnesses)
        self._keep(working.joined(reached._replace(vectors=graph.vectors).only(np.flatnonzero(gains > _LEAST_GAIN))))

    def _evaluated(self, plans: Plans, guess: Vectors, tolerance: float, deadline: Deadline) -> Graph:
        problem = self.problem
        found = iterate(valuation(problem, plans, len(guess)), guess, tolerance, 100 * (self.round + 4), deadline)
        vectors = found.below(problem.reach)
        values = vectors @ problem.start
        return Graph(plans, int(values.argmax()), float(values.max()), vectors)
