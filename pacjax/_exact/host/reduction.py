"""Sparse elimination without a subtraction, for chains that take more steps to end than float64 can count.

This is the elimination of Grassmann, Taksar and Heyman, as in `_exact.elimination`. Each round removes many states at
once, no two of which are neighbours.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pacjax._exact.host.failures import TOO_RARE, UnconvergedError
from pacjax._exact.host.process import Indices, Process, StateFlags, StateFloats

_MOST_ENTRIES = 2**28
"""Over all rounds."""


class _Round(NamedTuple):
    removed: Indices
    kept: Indices
    leaving: np.ndarray
    into: sparse.csr_array
    """The chances of going from the kept states to the removed ones."""
    onward: sparse.csr_array
    """Where the removed states lead, once they are left."""


class Reduction:
    """The states of a chain that surely ends, removed in rounds."""

    def __init__(self, chain: Process) -> None:
        self.rounds: list[_Round] = []
        moves = chain.moves
        ending = chain.ending
        self.rounding = 0.0
        """A bound on the relative errors that all the rounds add to the chances."""
        entries = 0
        while len(ending):
            is_removed = _independent(moves)
            removed = np.flatnonzero(is_removed)
            kept = np.flatnonzero(~is_removed)
            out = moves[removed][:, kept]
            leaving = out.sum(1) + ending[removed]
            entries += moves.nnz
            if entries > _MOST_ENTRIES or leaving.min() < np.finfo(float).tiny:
                raise UnconvergedError(TOO_RARE)

            self.rounding += (2 * np.diff(moves.indptr).max() + 4) * np.finfo(float).eps
            onward = sparse.csr_array(sparse.diags_array(1 / leaving) @ out)
            staying = moves[kept]
            into = staying[:, removed]
            self.rounds.append(_Round(removed, kept, leaving, into, onward))
            ending = ending[kept] + into @ (ending[removed] / leaving)
            moves = staying[:, kept] + into @ onward
            moves = moves - sparse.diags_array(moves.diagonal())  # This only drops the loops.

    @np.errstate(all="ignore")
    def solve(self, reward: StateFloats) -> StateFloats:
        """The expected total of these rewards."""
        per_visit = []
        for step in self.rounds:
            per_visit.append(reward[step.removed] / step.leaving)
            reward = reward[step.kept] + step.into @ per_visit[-1]
        values = np.zeros(0)
        for step, own in zip(reversed(self.rounds), reversed(per_visit), strict=True):
            earlier = np.empty(len(step.removed) + len(step.kept))
            earlier[step.kept] = values
            earlier[step.removed] = own + step.onward @ values
            values = earlier
        if not np.isfinite(values).all():
            raise UnconvergedError(TOO_RARE)
        return values


def _independent(moves: sparse.csr_array) -> StateFlags:
    """The states whose removal adds fewer entries than that of any neighbour."""
    size = len(moves.indptr) - 1
    outward = np.diff(moves.indptr)
    sources = np.arange(size).repeat(outward)
    targets = moves.indices
    # Ties are broken in no regular order, or a path would lose one state a round.
    added = outward * np.bincount(targets, minlength=size) + np.random.default_rng(0).random(size)
    is_least = np.ones(size, bool)
    is_least[np.where(added[sources] > added[targets], sources, targets)] = False
    return is_least
