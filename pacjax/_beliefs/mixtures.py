"""Write beliefs as mixtures of known points, by the simplex method on many beliefs at once.

The optimal value is convex, so at a mixture it is at most the mixture of the points' upper bounds. The states
themselves are points, and any other point p saves something on the mixture of its states. So the best mixture for a
belief b solves

    maximise  weights @ savings  subject to  weights @ points <= b  and  weights >= 0,

and leaves the rest of b to the states. The usual sawtooth bound takes one point. Taking many is what closes the gap on
small models, since the mixture is exact wherever its points share an optimal plan.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from pacjax._beliefs.problem import Beliefs, Values, fingerprints

_STATE = -1
_MOST_PIVOTS = 48
_LEAST_GAIN = 1e-8
_LEAST_PIVOT = 1e-9
_LEAST_CHANCE = 1e-40
_BATCH_ENTRIES = 2**18


def mixtures(beliefs: Beliefs, points: Beliefs, savings: Values) -> tuple[csr_array, Beliefs]:
    """The weights of the points in each belief, which sums to 1, and what they leave of it."""
    if not len(points):
        return csr_array((len(beliefs), 0)), beliefs
    chosen = np.full(beliefs.shape, _STATE)
    amounts = np.ones(beliefs.shape)
    # A belief that is a point stays that point. Else a new one, which saves nothing yet, would never be improved.
    nearest, is_point = _nearest(beliefs, points)
    chosen[is_point, 0] = nearest[is_point]
    others = np.flatnonzero(~is_point)
    batch = max(1, _BATCH_ENTRIES // max(len(points), 8 * beliefs.shape[1]))
    for first in range(0, len(others), batch):
        rows = others[first : first + batch]
        chosen[rows], amounts[rows] = _simplex(beliefs[rows], points, savings)
    row, place = np.nonzero((chosen != _STATE) & (amounts > 0))
    weights = csr_array((amounts[row, place], (row, chosen[row, place])), shape=(len(beliefs), len(points)))

    # The bound rests on this step alone: whatever rounding did to the pivots, the mixture must fit inside the belief.
    used = weights @ points
    room = np.divide(beliefs, used, out=np.ones_like(used), where=used > beliefs).min(1)
    weights.data *= np.repeat(room, np.diff(weights.indptr))
    return weights, np.maximum(beliefs - room[:, None] * used, 0)


def _nearest(beliefs: Beliefs, points: Beliefs) -> tuple[Int[np.ndarray, " n"], Bool[np.ndarray, " n"]]:
    """For each belief, a point, and whether only rounding tells them apart."""
    marks = fingerprints(points)
    order = np.argsort(marks)
    midpoints = (marks[order[1:]] + marks[order[:-1]]) / 2
    nearest = order[np.searchsorted(midpoints, fingerprints(beliefs))]
    return nearest, np.all(np.isclose(points[nearest], beliefs, rtol=1e-10, atol=0), axis=1)


def _simplex(
    beliefs: Beliefs, points: Beliefs, savings: Values
) -> tuple[Int[np.ndarray, "n D"], Float[np.ndarray, "n D"]]:
    """For each belief and each constraint, the point that is basic there, or `_STATE`, and its weight."""
    programs = _Programs.at_states(beliefs, points)
    priced = np.column_stack([-points, savings]).T
    basis = programs.basis.copy()
    weights = np.zeros(beliefs.shape)
    running = np.arange(len(beliefs))
    for done in range(_MOST_PIVOTS):
        entering = programs.entering(points, priced)
        moved = programs.pivot(entering, done)
        # Dropping the programs that are solved takes a copy of the rest, so it waits until they are many.
        is_last = done == _MOST_PIVOTS - 1 or not moved.any()
        if is_last or moved.mean() <= 0.6:
            basis[running] = programs.basis
            weights[running] = programs.amounts * np.take_along_axis(programs.shortness, programs.basis, 1)
            if is_last:
                break
            running = running[moved]
            programs = _Programs(*(part[moved] for part in programs))
    return basis, weights


class _Entering(NamedTuple):
    """For each program, the variable with the best gain, and its column of the constraints."""

    variable: Int[np.ndarray, " n"]
    gain: Float[np.ndarray, " n"]
    column: Float[np.ndarray, "n D"]


class _Programs(NamedTuple):
    """A linear program for each belief, whose arrays change in place.

    Each constraint is divided by its entry of the belief, and each column by its length. Then all right-hand sides
    are 1, and the first pivot is nearly the sawtooth's choice. A point with a state that the belief lacks has next to
    no gain for its length, so it is never chosen.

    The inverse of the basis is the identity plus, for each pivot, the outer product of a row of `left` and of `right`.
    """

    scale: Float[np.ndarray, "n D"]
    shortness: Float[np.ndarray, "n points"]
    basis: Int[np.ndarray, "n D"]
    amounts: Float[np.ndarray, "n D"]
    prices: Float[np.ndarray, "n D"]
    left: Float[np.ndarray, "n pivots D"]
    right: Float[np.ndarray, "n pivots D"]

    @classmethod
    def at_states(cls, beliefs: Beliefs, points: Beliefs) -> "_Programs":
        """The start, where no point has any weight."""
        count, width = beliefs.shape
        scale = 1 / np.maximum(beliefs, _LEAST_CHANCE)
        return cls(
            scale=scale,
            shortness=1 / np.sqrt(scale**2 @ (points**2).T),
            basis=np.full(beliefs.shape, _STATE),
            amounts=np.ones(beliefs.shape),
            prices=np.zeros(beliefs.shape),
            left=np.empty((count, _MOST_PIVOTS, width)),
            right=np.empty((count, _MOST_PIVOTS, width)),
        )

    def entering(self, points: Beliefs, priced: Float[np.ndarray, "terms points"]) -> _Entering:
        every = np.arange(len(self.scale))
        gains = np.column_stack([self.prices * self.scale, np.ones(len(every))]) @ priced
        gains *= self.shortness
        point = gains.argmax(1)
        column = points[point] * self.scale * self.shortness[every, point][:, None]

        # A state whose price has turned negative gains by coming back.
        state = self.prices.argmin(1)
        state_gain = -self.prices[every, state]
        returns = state_gain > gains[every, point]
        column[returns] = 0
        column[returns, state[returns]] = 1
        return _Entering(np.where(returns, _STATE, point), np.maximum(state_gain, gains[every, point]), column)

    def pivot(self, entering: _Entering, done: int) -> Bool[np.ndarray, " n"]:
        """Bring the variables in where they gain anything, and tell where that was."""
        every = np.arange(len(self.scale))
        left = self.left[:, :done]
        right = self.right[:, :done]
        direction = entering.column + ((right @ entering.column[:, :, None]).mT @ left)[:, 0]
        limits = np.divide(self.amounts, direction, out=np.full_like(direction, np.inf), where=direction > _LEAST_PIVOT)
        leaving = limits.argmin(1)
        moves = (entering.gain > _LEAST_GAIN) & (limits[every, leaving] < np.inf)

        # A program that is solved goes through the same steps with a factor of 0.
        factor = np.divide(1, direction[every, leaving], out=np.zeros(len(every)), where=moves)
        row = (left[every, :, leaving][:, None] @ right)[:, 0]
        row[every, leaving] += 1
        direction[every, leaving] -= 1
        change = -factor[:, None] * direction

        self.left[:, done] = change
        self.right[:, done] = row
        self.amounts[:] = np.maximum(self.amounts + change * self.amounts[every, leaving][:, None], 0)
        self.prices[:] += (entering.gain * factor)[:, None] * row
        self.basis[moves, leaving[moves]] = entering.variable[moves]
        return moves
