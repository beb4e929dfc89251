"""The long run of a chain that never ends: its gain and its bias.

In each closed class one state is the anchor. The chain that stops at anchors surely ends, so `linear` solves it, and
a class's mean of anything is its total over a round trip from the anchor, divided by the trip's length. Periods do
not matter.
"""

import numpy as np
from jaxtyping import Float

from pacjax._exact.host import graphs
from pacjax._exact.host.linear import Equations
from pacjax._exact.host.process import Indices, Process, StateFloats

ClassFloats = Float[np.ndarray, " classes"]

_SETTLING_STEPS = 16
_RARE = 100
"""An anchor is given up for a state that is visited this many times as often."""


class LongRun:
    """A chain, split into closed classes and the transient states that lead to them."""

    def __init__(self, chain: Process, max_iterations: int) -> None:
        self.chain = chain
        self.max_iterations = max_iterations
        self.classes = graphs.closed_classes(chain)
        self.recurrent = np.flatnonzero(self.classes != graphs.TRANSIENT)

        # The way back to a state that is seldom visited can be so long that its equations are all but singular.
        self._anchor_at(_settled(chain))
        if self.equations.is_direct:
            visits = np.abs(self.equations.visits(self.departures.moves.sum(0)))
            if visits.max() > _RARE:
                self._anchor_at(visits)
        self.trip_lengths = self._round_trips(np.ones(chain.num_states))

    def _anchor_at(self, scores: StateFloats) -> None:
        """Make each class's state with the highest score its anchor."""
        classes = self.classes[self.recurrent]
        highest = np.full(classes.max() + 1, -np.inf)
        np.maximum.at(highest, classes, scores[self.recurrent])
        is_highest = scores[self.recurrent] == highest[classes]
        self.anchors: Indices = np.empty(len(highest), int)
        self.anchors[classes[is_highest]] = self.recurrent[is_highest]
        self.is_anchor = np.zeros(len(scores), bool)
        self.is_anchor[self.anchors] = True
        self.departures = self.chain.at(self.anchors)
        self.equations = Equations(self.chain.stopped_at(self.is_anchor), self.max_iterations)

    def _round_trips(self, reward: StateFloats) -> ClassFloats:
        counted = np.where(self.is_anchor | (self.classes == graphs.TRANSIENT), 0, reward)
        return reward[self.anchors] + self.departures.moves @ self.equations.solve(counted)

    def mean(self, reward: StateFloats) -> StateFloats:
        """The long-run mean of these rewards, from each state."""
        means = self._round_trips(reward) / self.trip_lengths
        if means.min() == means.max():
            return np.full_like(reward, means[0])
        prizes = np.zeros_like(reward)
        prizes[self.anchors] = means
        return np.where(self.classes == graphs.TRANSIENT, self.equations.solve(prizes), means[self.classes])

    def bias(self, gain: StateFloats) -> StateFloats:
        """The expected total of the rewards less the gain. Its long-run mean is zero."""
        until_anchor = self.equations.solve(np.where(self.is_anchor, 0, self.chain.reward - gain))
        return until_anchor - self.mean(until_anchor)


def _settled(chain: Process) -> StateFloats:
    """Where the chain is after a few steps from everywhere, if it stays put half of the time."""
    into = chain.moves.T
    mass = np.ones(chain.num_states)
    for _ in range(_SETTLING_STEPS):
        mass = mass + (into @ mass - chain.leaving * mass) / 2
    return mass
