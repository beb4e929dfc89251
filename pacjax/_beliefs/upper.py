"""The upper bound: the fast informed bound of a model whose states are beliefs (Poupart, Kim and Kim 2011).

The nodes are the states and some further beliefs, called points. A pair of a node and an action is expanded by writing
the belief after each observation as a mixture of nodes. That is as if the agent were told, one step late, which node of
the mixture it was in, which can only help it. So whatever the mixtures, the values of this finite problem are at least
the optimal ones. Each round expands the pairs that its optimal policy uses most, and makes points of the beliefs whose
mixtures give away most.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse import csr_array

from pacjax._beliefs.informed import largest
from pacjax._beliefs.mixtures import mixtures
from pacjax._beliefs.problem import Beliefs, Branch, Indices, Problem, Values, as_keys, groups
from pacjax._beliefs.sweeps import Deadline, iterate
from pacjax._beliefs.visits import Greedy, Visits

_MOST_ENTRIES = 2**23
"""The points and their mixtures stop growing when either holds this many numbers."""
_MOST_CANDIDATES = 1024
"""How many points, of those in most use, the beliefs after one observation may be mixed from."""
_MEMORY = 0.8
"""What a round leaves of a node's use."""
_OTHER_ACTIONS = 0.3
"""The share of a node's flow that counts for actions which might be best there, but are not so far."""
_GAP_SHARE = 0.002
"""The share of a child's gap that counts as lost by its mixture, since a poor lower bound shows no loss at all."""
_NEW_SHARE = 0.1
"""New points for each pair that is expanded."""


class _Children(NamedTuple):
    """Beliefs that follow expanded pairs on one observation, at one stage, and how they are mixed."""

    pair: Int[np.ndarray, " n"]
    stage: int
    states: Int[np.ndarray, " D"]
    beliefs: Float[np.ndarray, "n D"]
    chance: Float[np.ndarray, " n"]
    weights: csr_array
    lower: Float[np.ndarray, " n"]


class Upper:
    """Action values of nodes, which only ever fall. Node `stage * S + s` is a state, and the points come after those.

    Attributes:
        value: at least the optimal value from the first belief, which is the first point.
    """

    def __init__(self, problem: Problem, informed: Float[np.ndarray, "stages S A"]) -> None:
        self.problem = problem
        self.first_point = problem.num_stages * problem.num_states
        self.points = problem.start[None]
        self.stages = np.zeros(1, int)
        self.q = np.vstack([informed.reshape(self.first_point, -1), self.points @ informed[0]])
        self.value = float(self.q[-1].max())
        # A point's action values are at most those of the mixture that it was made from.
        self.origins = csr_array(self.points, shape=self.points.shape)
        self.origins.resize(1, len(self.q))

        # Pair `node * A + action`, once it is expanded, has a row of `successors` for each observation.
        self.reward = np.full(self.q.shape, np.nan)
        self.successors = csr_array((0, len(self.q)))
        self.owner = np.zeros(0, int)

        self.turns = 0
        self.flow = self._flow()
        self.use = np.zeros(len(self.q))
        self.due = np.zeros(self.q.shape)
        self.children_per_pair = float(problem.num_observations)

    def improve(self, count: int, greedy_at: Callable[[int], Greedy], tolerance: float, deadline: Deadline) -> int:
        """Mix up to about `count` beliefs anew, make points of some, and solve. Returns how many were mixed."""
        self.turns += 1
        lower = self._lower_at_nodes(greedy_at)
        node_flow = self.flow.sum(1)
        self.use = _MEMORY * self.use + node_flow
        interest = self.flow + _OTHER_ACTIONS * node_flow[:, None]
        self.due += interest * np.maximum(self.q - lower[:, None], 0)
        urgency = self.due * np.where(np.isnan(self.reward), 4, 1)
        most_pairs = min(count / self.children_per_pair, _MOST_ENTRIES / 8 / self.problem.num_states)
        pairs = _highest(urgency.ravel(), 1 + int(most_pairs))
        if not len(pairs):
            return 0

        beliefs, stages = self._beliefs_at(pairs // self.problem.num_actions)
        families = []
        for family in self._children(pairs, beliefs, stages, greedy_at):
            if deadline.has_passed:
                return 0
            families.append(family)
        reward = (self.problem.reward + self.problem.slack)[pairs % self.problem.num_actions]
        self.reward.flat[pairs] = np.einsum("ns,ns->n", beliefs, reward)
        self.due.flat[pairs] = 0
        if families:
            self._expand(pairs, families, interest.ravel(), lower, 1 + int(_NEW_SHARE * most_pairs))
        self._solve(tolerance, deadline)
        self.flow = self._flow()
        return sum(len(family.pair) for family in families)

    def visits(self, count: int) -> Visits:
        """The beliefs that the optimistic policy holds most. The gap closes only if the lower bound is good there."""
        return Visits(*self._beliefs_at(_highest(self.flow.sum(1), count)))

    def _beliefs_at(self, nodes: Indices) -> tuple[Beliefs, Indices]:
        """Some nodes' beliefs and stages."""
        is_point = nodes >= self.first_point
        point = np.where(is_point, nodes - self.first_point, 0)
        stage, state = np.divmod(nodes, self.problem.num_states)
        beliefs = self.points[point] * is_point[:, None]
        beliefs[~is_point, state[~is_point]] = 1
        return beliefs, np.where(is_point, self.stages[point], stage)

    def _lower_at_nodes(self, greedy_at: Callable[[int], Greedy]) -> Values:
        at_points = np.empty(len(self.points))
        for stage, members in groups(self.stages):
            at_points[members] = greedy_at(stage).envelope.best(self.points[members]).value
        at_states = [greedy_at(stage).envelope.top for stage in range(self.problem.num_stages)]
        return np.concatenate([*at_states, at_points])

    def _children(
        self, pairs: Indices, beliefs: Beliefs, stages: Indices, greedy_at: Callable[[int], Greedy]
    ) -> Iterator[_Children]:
        problem = self.problem
        values = largest(self.q)
        actions = pairs % problem.num_actions
        priors = problem.predicted(beliefs, actions)
        for stage, members in groups(stages):
            after = problem.stage_after(stage)
            if after == problem.num_stages:
                continue
            first_state = after * problem.num_states
            nodes = self.first_point + np.flatnonzero(self.stages == after)
            points = self.points[nodes - self.first_point]
            savings = points @ values[first_state : first_state + problem.num_states] - values[nodes]
            support_sizes = np.count_nonzero(points, axis=1)

            for branch in problem.branches(priors[members], actions[members]):
                states, children, chance = _trimmed(branch)
                fits = np.count_nonzero(points[:, states], axis=1) == support_sizes
                usable = _highest(self.use[nodes] * fits, _MOST_CANDIDATES)
                on_points, on_states = mixtures(children, points[np.ix_(usable, states)], savings[usable])
                weights = _spread(on_points, nodes[usable], len(self.q))
                weights += _spread(csr_array(on_states), first_state + states, len(self.q))
                lower = greedy_at(after).envelope.best(children, states).value
                yield _Children(pairs[members[branch.rows]], after, states, children, chance, weights, lower)

    def _expand(
        self, pairs: Indices, families: list[_Children], interest: Values, lower: Values, most_new: int
    ) -> None:
        """Give these pairs their new rows. The children that lose most by their mixtures become points instead."""
        owner = np.concatenate([family.pair for family in families])
        chance = np.concatenate([family.chance for family in families])
        own_lower = np.concatenate([family.lower for family in families])
        weights = csr_array(sparse.vstack([family.weights for family in families]))
        self.children_per_pair = len(owner) / len(pairs)

        # If the lower bound were the optimum, its own excess under a mixture would be just what that gives away.
        gap = largest(weights @ self.q) - own_lower
        loss = np.minimum(weights @ lower - own_lower + _GAP_SHARE * gap, gap)
        is_node = np.maximum.reduceat(weights.data, weights.indptr[:-1]) > 1 - 1e-9
        room = _MOST_ENTRIES // self.problem.num_states - len(self.points)
        wanted = min(most_new, room if self.successors.nnz < _MOST_ENTRIES else 0)
        worst = _highest(interest[owner] * chance * loss * ~is_node, wanted)
        weights = self._with_points(worst, families, weights, (interest[owner] * chance)[worst])

        weights.data *= np.repeat(chance, np.diff(weights.indptr))
        others = np.flatnonzero(~np.isin(self.owner, pairs))
        self.successors.resize(len(self.owner), len(self.q))
        self.successors = csr_array(sparse.vstack([self.successors[others], weights]))
        self.owner = np.concatenate([self.owner[others], owner])

    def _with_points(self, chosen: Indices, families: list[_Children], weights: csr_array, flow: Values) -> csr_array:
        """Make points of the chosen children, and return the weights with which each of them is that point."""
        ends = np.cumsum([len(family.pair) for family in families])
        beliefs = np.zeros((len(chosen), self.problem.num_states))
        stages = np.zeros(len(chosen), int)
        for index, members in groups(np.searchsorted(ends, chosen, "right")):
            family = families[index]
            beliefs[np.ix_(members, family.states)] = family.beliefs[chosen[members] - ends[index]]
            stages[members] = family.stage
        # Only children that are the same to the last digit may share a point.
        keys = as_keys(np.column_stack([beliefs, stages]))
        _, first, point = np.unique(keys, return_index=True, return_inverse=True)

        old = len(self.q)
        origins = weights[chosen[first]]
        self.points = np.vstack([self.points, beliefs[first]])
        self.stages = np.append(self.stages, stages[first])
        self.q = np.vstack([self.q, origins @ self.q])
        self.reward = np.pad(self.reward, ((0, len(first)), (0, 0)), constant_values=np.nan)
        self.due = np.pad(self.due, ((0, len(first)), (0, 0)))
        self.use = np.append(self.use, flow[first])
        self.origins = csr_array(sparse.vstack([self.origins, origins]))
        self.origins.resize(len(self.points), len(self.q))

        mixed = weights.tocoo()
        stays = ~np.isin(mixed.row, chosen)
        places = np.append(mixed.row[stays], chosen), np.append(mixed.col[stays], old + point)
        entries = np.append(mixed.data[stays], np.ones(len(chosen)))
        return csr_array((entries, places), shape=(ends[-1], len(self.q)))

    def _solve(self, tolerance: float, deadline: Deadline) -> None:
        """Lower the values of the expanded pairs to their fixed point."""
        pairs = np.flatnonzero(~np.isnan(self.reward))
        slot = np.searchsorted(pairs, self.owner)
        reward = self.reward.flat[pairs]
        known = self.q.flat[pairs]
        q = self.q.copy()

        def sweep(values: Values) -> Values:
            q.ravel()[pairs] = values
            return np.minimum(known, reward + np.bincount(slot, largest(self.successors @ q), len(pairs)))

        found = iterate(sweep, known, tolerance, 400, deadline)
        q.ravel()[pairs] = np.minimum(known, found.above(self.problem.reach))
        q[self.first_point :] = np.minimum(q[self.first_point :], self.origins @ q)
        self.q = q
        self.value = float(q[self.first_point].max())

    def _flow(self) -> Float[np.ndarray, "nodes A"]:
        """The discounted number of times that the optimistic policy uses each pair."""
        actions = self.problem.num_actions
        rows = np.repeat(np.arange(len(self.owner)), np.diff(self.successors.indptr))
        targets = self.successors.indices * actions + (self.successors @ self.q).argmax(1)[rows]
        step = sparse.coo_array((self.successors.data, (targets, self.owner[rows])), shape=(self.q.size,) * 2).tocsr()
        arriving = np.zeros(self.q.size)
        arriving[self.first_point * actions + self.q[self.first_point].argmax()] = 1
        # Flow stops at pairs that are not expanded. So that late stages need not wait, some starts there at first.
        late = np.arange(self.problem.num_states, self.first_point)
        arriving[late * actions + self.q[late].argmax(1)] = 1 / self.problem.num_states / (1 + self.turns) ** 2
        flow = arriving.copy()
        depth = self.problem.steps or min(int(4 * self.problem.reach), 64 + 2 * self.turns)
        for _ in range(depth):
            arriving = step @ arriving
            flow += arriving
        return flow.reshape(self.q.shape)


def _highest(scores: Values, count: int) -> Indices:
    """The places of at most `count` positive scores, the highest."""
    positive = np.flatnonzero(scores > 0)
    if len(positive) <= count:
        return positive
    return np.sort(positive[np.argpartition(-scores[positive], count)[:count]])


def _trimmed(branch: Branch) -> tuple[Indices, Beliefs, Values]:
    """The states that some belief of a branch holds, the beliefs over them with sums of 1, and their chances."""
    held = branch.beliefs.any(0)
    chance = branch.beliefs.sum(1)
    return branch.states[held], branch.beliefs[:, held] / chance[:, None], chance


def _spread(weights: csr_array, nodes: Indices, num_nodes: int) -> csr_array:
    """Weights over some nodes, as weights over all."""
    return csr_array((weights.data, nodes[weights.indices], weights.indptr), shape=(len(weights.indptr) - 1, num_nodes))
