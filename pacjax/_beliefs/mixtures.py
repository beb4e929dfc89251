"""Write beliefs as mixtures of known points, by the simplex method on many beliefs at once.

The optimal value is convex, so at a mixture it is at most the mixture of the points' upper bounds. The states
themselves are points, and any other point p saves something on the mixture of its states. So the best mixture for a
belief b solves

    maximise  weights @ savings  subject to  weights @ points <= b  and  weights >= 0,

and leaves the rest of b to the states. The usual sawtooth bound takes one point. Taking many is what closes the gap on
small models, since the mixture is exact wherever its points share an optimal plan.
"""

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from pacjax._beliefs.problem import Beliefs, Values

_MOST_PIVOTS = 32
_LEAST_GAIN = 1e-10
_LEAST_PIVOT = 1e-9
_LEAST_CHANCE = 1e-40
_BATCH_ENTRIES = 2**17


def mixtures(beliefs: Beliefs, points: Beliefs, savings: Values) -> tuple[csr_array, Beliefs]:
    """The weights of the points in each belief, which sums to 1, and what they leave of it."""
    if not len(points):
        return csr_array((len(beliefs), 0)), beliefs
    batch = max(16, _BATCH_ENTRIES // max(len(points), 4 * beliefs.shape[1]))
    found = [_simplex(beliefs[first : first + batch], points, savings) for first in range(0, len(beliefs), batch)]
    chosen, amounts = map(np.concatenate, zip(*found, strict=True))
    row, place = np.nonzero((chosen >= 0) & (amounts > 0))
    weights = csr_array((amounts[row, place], (row, chosen[row, place])), shape=(len(beliefs), len(points)))

    # The bound rests on this step alone: whatever rounding did to the pivots, the mixture must fit inside the belief.
    used = weights @ points
    room = np.divide(beliefs, used, out=np.ones_like(used), where=used > beliefs).min(1)
    weights.data *= np.repeat(room, np.diff(weights.indptr))
    return weights, np.maximum(beliefs - room[:, None] * used, 0)


def _simplex(beliefs: Beliefs, points: Beliefs, savings: Values) -> tuple[np.ndarray, Float[np.ndarray, "n D"]]:
    """For each belief and each constraint, the point that is basic there and its weight. A state's number is negative.

    Each constraint is divided by its entry of the belief, and each column by its length. Then all right-hand sides
    are 1, and the first pivot is nearly the sawtooth's choice. A point with a state that the belief lacks has next to
    no gain for its length, so it is never chosen.
    """
    count, width = beliefs.shape
    every = np.arange(count)
    scale = 1 / np.maximum(beliefs, _LEAST_CHANCE)
    shortness = 1 / np.sqrt(scale**2 @ (points**2).T)
    basis = np.full((count, width), -1)
    amounts = np.ones((count, width))
    prices = np.zeros((count, width))
    # The inverse of the basis is the identity plus the sum of the outer products of these, one for each pivot.
    pivots = min(_MOST_PIVOTS, 2 * width + 4)
    left = np.zeros((count, pivots, width))
    right = np.zeros((count, pivots, width))
    priced = np.column_stack([-points, savings]).T
    ones = np.ones((count, 1))

    for done in range(pivots):
        gains = np.hstack([prices * scale, ones]) @ priced
        gains *= shortness
        point = gains.argmax(1)
        state = prices.argmin(1)
        frees_state = -prices[every, state] > gains[every, point]
        gain = np.where(frees_state, -prices[every, state], gains[every, point])
        if gain.max() <= _LEAST_GAIN:
            break
        column = points[point] * scale * shortness[every, point][:, None]
        column[frees_state] = 0
        column[frees_state, state[frees_state]] = 1

        direction = column + np.matmul(np.matmul(right[:, :done], column[:, :, None]).mT, left[:, :done])[:, 0]
        limits = np.divide(amounts, direction, out=np.full_like(amounts, np.inf), where=direction > _LEAST_PIVOT)
        leaving = limits.argmin(1)
        moves = (gain > _LEAST_GAIN) & (limits[every, leaving] < np.inf)
        # A belief that is finished goes through the same steps with a factor of 0.
        factor = np.divide(1, direction[every, leaving], out=np.zeros(count), where=moves)
        row = np.matmul(left[every, :done, leaving][:, None], right[:, :done])[:, 0]
        row[every, leaving] += 1
        direction[every, leaving] -= 1

        left[:, done] = -factor[:, None] * direction
        right[:, done] = row
        amounts = np.maximum(amounts + left[:, done] * amounts[every, leaving][:, None], 0)
        prices += (gain * factor)[:, None] * row
        basis[moves, leaving[moves]] = np.where(frees_state, -1, point)[moves]
    return basis, amounts * shortness[every[:, None], basis]
